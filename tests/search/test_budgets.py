"""How many trials a sweep draws, and how it fits a time limit, on invented results and times."""

import bisect
import itertools
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dashboards.live import View
from sweeps.execution import timed_encoding
from sweeps.search import time_budget
from sweeps.search.shortening import shortened
from sweeps.spec.loading import load_spec
from sweeps.spec.preparing import prepare
from sweeps.store.ranking import find_winner
from tests.helpers.encoders import data_for
from tests.helpers.fake_results import DEFAULT_SEARCH, answer, drive, open_scheduler, searched
from tests.helpers.sweeps import QUICK
from trainables.jobs import Fitted, Pace, Progress, SimpleJob, TimingJob
from trainables.methods import METHODS, get_method

BOTH = ("bl-just", "supervised")


def counts(record):
    return [len(searched(record, method)) for method in BOTH]


def improving(method, by):
    """Give each new setting of one method an error that is less by so much."""
    seen = {}

    def error_of(params, seed):
        if ("gamma_max" in params) != (method == "bl-just"):
            return 0.5
        return max(0.9 - by * seen.setdefault(params["alpha"], len(seen)), 0)

    return error_of


@pytest.mark.parametrize(
    ("method", "by", "trials"),
    [("bl-just", 0.001, 16), ("bl-just", 0.015, 64), ("supervised", 0.015, 64)],
)
def test_both_methods_go_on_while_either_clearly_improves(tmp_path, method, by, trials):
    scheduler, record = open_scheduler(tmp_path, DEFAULT_SEARCH | {"search.sampler": "random"})
    drive(scheduler, tmp_path, 2, improving(method, by))
    assert counts(record) == [trials, trials]
    assert scheduler.rounds.is_settled == (trials < 64)
    assert sum(trial.role == "confirm" for trial in record.trials.values()) == 18


def test_a_settled_search_stays_so_until_more_trials_are_asked_for(tmp_path):
    for overrides, trials in (({}, 16), ({}, 16), ({"search.trials": 20}, 20)):
        scheduler, record = open_scheduler(tmp_path, DEFAULT_SEARCH | overrides)
        drive(scheduler, tmp_path, error_of=lambda params, seed: 0.1)
        assert counts(record) == [trials, trials]


def test_a_stored_spec_keeps_its_rounds_unless_it_is_given_a_count():
    stored = prepare(load_spec(QUICK, DEFAULT_SEARCH)).spec.plain()
    for changes, first in (({}, 16), ({"search.trials": 64}, 64)):
        prepared = prepare(load_spec(stored, changes, resuming=True))
        assert (prepared.first_budget("bl-just"), prepared.budgets["bl-just"]) == (first, 64)


def test_settings_known_to_be_good_are_never_pruned(tmp_path):
    scheduler, record = open_scheduler(tmp_path, DEFAULT_SEARCH | {"search.trials": 24})
    drive(scheduler, tmp_path, error_of=improving("bl-just", 0.01))
    states = [trial.state for trial in searched(record)]
    assert states[:4] == ["complete"] * 4 and "pruned" in states


@given(st.sampled_from(list(METHODS)), st.integers(1, 60), st.floats(0.02, 1))
def test_a_shortened_setting_is_valid_and_takes_its_fraction_of_the_steps(name, epochs, length):
    method = get_method(name)
    counted = (*method.params.epoch_lengths, *method.params.trial_lengths)
    values = method.params(epochs=epochs).model_dump()
    values |= {key: 500 for key in counted if key in values}
    whole, short = (
        method.steps(method.params.parse(each))
        for each in (values, shortened(values, method.params, length, length))
    )
    assert short == pytest.approx(length * whole, rel=0.1)


def steps_so_far(record, number):
    trial = record.trials[number]
    is_sibling = trial.role == "search" and trial.parent is not None
    if not is_sibling:
        return trial.steps
    method = get_method(trial.method)
    return method.steps(method.params.parse(trial.params)) - trial.params["n3"] + trial.steps


def race_the_clock(folder, overrides, workers, pack, step, slower=1.0):
    """Run a sweep whose steps take ``slower`` times as long as they were timed at.

    Like Tune, this asks every second whether a running job should stop.
    """
    clock, order, pace = SimpleNamespace(now=0.0), itertools.count(), Pace(step, step / 8)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time_budget, "time", SimpleNamespace(monotonic=lambda: clock.now))
        scheduler, record = open_scheduler(folder, overrides)
        scheduler.resize(workers, pack)
        running = []
        while not scheduler.finished:
            while len(running) < workers and (job := scheduler.next_job()):
                if isinstance(job, TimingJob):
                    reports, seconds = [pace], 0.2
                elif isinstance(job, SimpleJob):
                    reports, seconds = [Fitted(job.name, reason="It was fitted.")], 10
                else:
                    reports = answer(job, folder)
                    before = [record.trials[each.trial] for each in reports]
                    steps = [r.steps - steps_so_far(record, r.trial) for r in reports]
                    seconds = slower * pace.seconds(len(steps), sum(steps) / len(steps))
                    reports = [
                        replace(report, seconds=trial.seconds + seconds / len(steps))
                        for report, trial in zip(reports, before, strict=True)
                    ]
                bisect.insort(running, (clock.now + seconds, next(order), job, reports))
            if scheduler.finished:
                break
            clock.now = min(running[0][0], clock.now + 1)
            for entry in [e for e in running if e[0] <= clock.now or scheduler.is_overdue(e[2])]:
                running.remove(entry)
                end, _, job, reports = entry
                if end > clock.now:
                    reports = [Progress(r.trial, "running", {1: r.curve[1]}) for r in reports]
                scheduler.report(job, reports)
                scheduler.release(job)
    return clock.now, scheduler, record


@settings(max_examples=8)
@given(
    st.sampled_from([20, 60, 300]),
    st.sampled_from([1, 2, 16]),
    st.sampled_from([1, 8]),
    st.sampled_from([0.01, 0.05, 0.2]),
    st.booleans(),
)
def test_a_sweep_ends_within_its_limit_with_a_winner_for_each_method(
    tmp_path_factory, limit, workers, pack, step, refit
):
    overrides = {"search.trials": 48, "search.sampler": "random", "search.time_limit": f"{limit}s"}
    overrides = DEFAULT_SEARCH | overrides | {"data.refit": refit}
    seconds, scheduler, record = race_the_clock(
        tmp_path_factory.mktemp("limit"), overrides, workers, pack, step
    )
    assert seconds < 1.1 * limit + 2
    assert all(find_winner(record.trials, method) for method in BOTH)
    if scheduler.time_budget.has_cut_search:
        assert seconds > 0.5 * limit


def test_with_time_enough_trials_keep_their_length_and_are_confirmed(tmp_path):
    overrides = {"search.trials": 5000, "search.sampler": "random", "search.time_limit": "2m"}
    seconds, _, record = race_the_clock(tmp_path, DEFAULT_SEARCH | overrides, 1, 4, 0.005, 1.5)
    assert 100 < seconds < 132
    assert {trial.params["epochs"] for trial in record.trials.values()} == {18}
    assert abs(counts(record)[0] - counts(record)[1]) <= 8
    assert [len(find_winner(record.trials, method).runs) for method in BOTH] == [3, 3]


def test_simple_models_leave_the_networks_most_of_a_short_limit(tmp_path):
    overrides = {"search": {"time_limit": "30s", "simple_models": True}}
    *_, record = race_the_clock(tmp_path, overrides, 1, 4, 0.01)
    late = {k for k, reason in record.get("outcome")["failures"].items() if "time limit" in reason}
    assert late == {"kernel", "forest", "boosting"}


def test_shortened_trials_share_packs_and_only_an_unlimited_resume_repeats_them(tmp_path):
    overrides = DEFAULT_SEARCH | {"search.trials": 32, "search.confirm": False}
    overrides["search.siblings"] = 0
    limited = overrides | {"search.time_limit": "20s"}
    *_, record = race_the_clock(tmp_path, limited, 2, 8, 0.03)
    short = searched(record)
    assert all(trial.unshortened for trial in short)
    assert len({trial.params["epochs"] for trial in short}) == 1
    *_, record = race_the_clock(tmp_path, limited, 2, 8, 0.03)
    assert len(searched(record)) > len(short)
    assert [trial.drawn for trial in searched(record)].count(short[0].drawn) == 1
    scheduler, record = open_scheduler(tmp_path, overrides)
    drive(scheduler, tmp_path)
    assert short[0].drawn in [trial.params for trial in searched(record)]


def test_a_lost_timing_is_done_again(tmp_path):
    scheduler, _ = open_scheduler(tmp_path, {"search.time_limit": "1m"})
    scheduler.report_lost(lost := scheduler.next_job(), "Killed.")
    assert scheduler.next_job() == lost


def test_a_round_of_starts_alone_does_not_settle(tmp_path):
    overrides = {"search.min_trials": 4, "search.siblings": 0}
    scheduler, record = open_scheduler(tmp_path, DEFAULT_SEARCH | overrides)
    drive(scheduler, tmp_path, error_of=lambda params, seed: 0.1)
    assert counts(record) == [8, 8]


def test_an_encoders_features_are_not_pruned_unless_that_is_asked_for(tiny, tmp_path):
    spec = {"method": "bl-just", "data": data_for("image", tmp_path / "shapes")}
    spec["model"] = {"encoder": tiny("dinov2")}
    for changes, expected in (({}, "none"), ({"search.early_stopping": "asha"}, "asha")):
        assert prepare(load_spec(spec, changes)).spec.search.early_stopping == expected


def test_a_time_limit_bounds_the_pool_that_is_encoded(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(timed_encoding, "_SMALLEST_POOL", 5)
    spec = {"method": "bl-just", "data": data_for("image", tmp_path / "shapes")}
    spec = load_spec(spec | {"model": {"encoder": tiny("dinov2")}}, {"search.time_limit": "1h"})
    late = timed_encoding.with_affordable_pool(spec, View(), time.monotonic() - 3600)
    assert len(prepare(late).dataset.unlabeled) == late.model["max_unlabeled"] == 5
    assert timed_encoding.with_affordable_pool(spec, View(), time.monotonic()) == spec
