"""Halving, siblings, samplers, confirmation and baselines, on invented results."""

import itertools
import statistics
from collections import Counter

import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweeps import InputError
from sweeps.search.samplers import identity
from sweeps.search.warm_start import earlier_winners
from sweeps.spec.loading import load_spec, to_yaml
from sweeps.spec.preparing import prepare
from sweeps.store.ranking import find_winner, leaders
from sweeps.store.record import Record
from tests.helpers.fake_results import (
    DEFAULT_SEARCH,
    answer,
    drive,
    error_of,
    open_scheduler,
    searched,
)
from tests.helpers.sweeps import QUICK
from trainables.jobs import Progress
from trainables.methods import METHODS, get_method

ALONE = DEFAULT_SEARCH | {"search.baselines": [], "search.confirm": False}


@settings(max_examples=15)
@given(st.sampled_from(list(METHODS)), st.integers(1, 40), st.integers(1, 8), st.integers(1, 5))
def test_any_search_ends_with_its_exact_count_and_a_tested_winner(
    tmp_path_factory, method, trials, pack, workers
):
    folder = tmp_path_factory.mktemp("any")
    overrides = DEFAULT_SEARCH | {
        "method": method,
        "search.trials": trials,
        "search.sampler": "random",
    }
    scheduler, record = open_scheduler(folder, overrides, pack)
    jobs = drive(scheduler, folder, workers)
    assert max(len(job.members) for job in jobs) <= pack
    assert all(trial.state in ("complete", "pruned") for trial in record.trials.values())
    winners = []
    for name in {method, "supervised"}:
        assert (
            len({identity(t.params) for t in searched(record, name)})
            == len(searched(record, name))
            == trials
        )
        winners += [run.number for run in find_winner(record.trials, name).runs]
    assert sorted(n for job in jobs if job.test for n in job.members) == sorted(winners)


def test_halving_prunes_the_worse_keeps_packs_full_and_breaks_ties_by_loss(tmp_path):
    overrides = ALONE | {"method": "meta-semi", "search.trials": 128, "search.sampler": "random"}
    scheduler, record = open_scheduler(tmp_path, overrides)
    # Errors are rounded to two places, so at this scale only the losses differ.
    jobs = drive(scheduler, tmp_path, 2, lambda params, seed: error_of(params) / 1000)
    trials = sorted(searched(record, "meta-semi"), key=lambda trial: trial.params["lr"])
    assert [trial.state for trial in trials[:3]] == ["complete"] * 3
    reached = Counter(trial.epoch for trial in trials)
    assert reached.keys() == {4, 8, 18}
    assert reached[4] > 30 and reached[18] < 45
    assert statistics.mean(len(job.members) for job in jobs if job.until != 4 and not job.test) > 3
    states = [trial.state for trial in record.study("meta-semi").trials]
    assert states.count(optuna.trial.TrialState.PRUNED) == 128 - reached[18]


def test_no_worker_idles_while_a_trial_waits(tmp_path):
    scheduler, record = open_scheduler(tmp_path, DEFAULT_SEARCH | {"search.trials": 40})
    running = []
    while not scheduler.finished:
        while len(running) < 6 and (job := scheduler.next_job()):
            running.append(job)
        if len(running) < 6:
            unfinished = {n for n, trial in record.trials.items() if trial.state == "running"}
            assert unfinished <= {number for job in running for number in job.members}
        job = running.pop(0)
        scheduler.report(job, answer(job, tmp_path))


@pytest.mark.parametrize(
    ("method", "params", "epochs"),
    [
        ("bl-just", {}, [8]),
        ("bl-just", {"n2": 0}, []),
        ("bl-just", {"epochs": 2}, []),
        ("pretrain-finetune", {}, []),
        ("pretrain-finetune", {"finetune": "each_epoch"}, [8]),
        ("meta-semi", {"epochs": 90}, [20, 40]),
    ],
)
def test_no_rung_falls_before_the_supervised_head_has_trained(method, params, epochs):
    rungs = get_method(method).rungs(get_method(method).params(**params))
    assert [rung.epoch for rung in rungs] == epochs


def test_siblings_share_their_trunk_and_are_charged_only_for_their_own_steps(tmp_path):
    scheduler, record = open_scheduler(tmp_path, ALONE | {"search.trials": 64})
    drive(scheduler, tmp_path, 2)
    siblings = [trial for trial in searched(record) if trial.parent is not None]
    assert len(searched(record)) == 64
    assert 16 <= len(siblings) <= 36
    assert max(Counter(trial.parent for trial in siblings).values()) == 4
    for sibling in siblings:
        trunk = record.trials[sibling.parent]
        assert (
            {"tau"}
            <= {k for k, v in sibling.params.items() if v != trunk.params[k]}
            <= {"tau", "n3"}
        )
        assert (sibling.state, sibling.steps) == ("complete", sibling.params["n3"])


@pytest.mark.parametrize("sampler", ["tpe", "gp"])
def test_samplers_learn_from_pruned_trials(tmp_path, sampler):
    """Half of the first 18 trials are pruned, and the sampler must learn from those too."""
    space = {"alpha": {"low": 1e-6, "high": 1, "log": True}, "n1": 1, "n2": 1, "n3": 1}
    space |= {"gamma_max": 1, "rho": 0.1, "tau": 0.1, "noise": 0.4, "balance": 1, "epochs": 18}
    later_errors = {sampler: [], "random": []}
    for kind, seed in itertools.product(later_errors, range(3)):
        (folder := tmp_path / f"{kind}-{seed}").mkdir()
        search = {"search.trials": 36, "search.sampler": kind, "search.seed": seed}
        scheduler, record = open_scheduler(folder, ALONE | {"params": space} | search, pack=6)
        drive(scheduler, folder)
        assert sum(trial.state == "pruned" for trial in searched(record)[:18]) >= 9
        # A pack's first draw exploits. The others keep their distance from it.
        later_errors[kind] += [error_of(trial.params) for trial in searched(record)[18::6]]
    assert statistics.median(later_errors[sampler]) < 0.6 * statistics.median(
        later_errors["random"]
    )


def test_the_default_setting_is_tried_first_within_the_users_ranges(tmp_path):
    scheduler, _ = open_scheduler(tmp_path, {"params.n2": {"low": 50, "high": 90, "step": 10}})
    first, default = scheduler.next_job().members[0], get_method("bl-just").params()
    assert (first["epochs"], first["n1"], first["n2"]) == (2, 8, 50)
    for name in ("gamma_max", "alpha", "rho", "tau", "n3", "noise", "balance"):
        assert first[name] == getattr(default, name)


GRID = {
    "gamma_max": {"low": 0.1, "high": 0.3, "step": 0.1},
    "finetune": ["end", "each_epoch"],
    "n3": {"options": [1, 2], "when": {"finetune": "each_epoch"}},
    "epochs": 2,
}


def test_a_grid_visits_each_point_once_across_an_extension(tmp_path):
    overrides = {"params": GRID, "search": {"sampler": "grid", "confirm": False, "baselines": []}}
    for trials in ({"search.trials": 4}, {}):
        scheduler, record = open_scheduler(tmp_path, overrides | trials)
        drive(scheduler, tmp_path)
    points = [tuple(t.params[k] for k in ("gamma_max", "finetune", "n3")) for t in searched(record)]
    ends = [("end", 20), ("each_epoch", 1), ("each_epoch", 2)]
    assert sorted(points) == sorted(
        (g, *end) for g, end in itertools.product([0.1, 0.2, 0.3], ends)
    )
    assert {trial.params["alpha"] for trial in searched(record)} == {0.003}


@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_a_small_space_is_exhausted_without_repeats(tmp_path, sampler):
    fixed = {"alpha": 0.1, "rho": 0.1, "tau": 0.1, "n1": 1, "n2": 1, "noise": 0.4, "balance": 1}
    fixed |= {"weight_decay": 0.1, "forest_weight": 0}
    overrides = {"params": GRID | fixed, "search.sampler": sampler, "search.trials": 30}
    scheduler, record = open_scheduler(tmp_path, overrides)
    drive(scheduler, tmp_path)
    assert len({identity(t.params) for t in searched(record)}) == len(searched(record)) == 9


@pytest.mark.parametrize("batch_norm", [False, True])
def test_a_condition_may_name_a_setting_of_the_model_that_is_not_searched(tmp_path, batch_norm):
    entry = {"low": 0.1, "high": 0.5, "when": {"model.batch_norm": False}}
    overrides = {"params.clip_norm": entry, "model.batch_norm": batch_norm}
    scheduler, record = open_scheduler(tmp_path, overrides, pack=2)
    drive(scheduler, tmp_path)
    assert {t.params["clip_norm"] == 0 for t in searched(record)} == {batch_norm}


def test_a_conditional_parameter_is_drawn_only_when_it_applies(tmp_path):
    entry = {"low": 0.1, "high": 0.5, "when": {"optimizer": "sgd"}}
    overrides = {
        "params.clip_norm": entry,
        "params.optimizer": ["adamw", "sgd"],
        "search.trials": 30,
    }
    scheduler, record = open_scheduler(tmp_path, overrides, pack=2)
    drive(scheduler, tmp_path)
    seen = {
        (t.params["optimizer"], "clip_norm" in t.params) for t in record.study("bl-just").trials
    }
    assert seen == {("adamw", False), ("sgd", True)}
    assert all(
        (t.params["clip_norm"] > 0) == (t.params["optimizer"] == "sgd") for t in searched(record)
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"search.sampler": "grid", "params.alpha": {"low": 0.1, "high": 1}}, "Give alpha a step"),
        ({"search.time_limit": 30}, "a time with its unit"),
        ({"search.baselines": ["fixmach"]}, "search.baselines.* Did you mean 'fixmatch'"),
        ({"search.baselines": {"supervised": {"rho": 1}}}, "supervised has no parameter 'rho'"),
        ({"search.confirm": {"seed": 2}}, "Did you mean 'seeds'"),
        (
            {"params.n1": {"options": [1], "when": {"alpha": 1}}},
            "'alpha' is no parameter with options",
        ),
        (
            {"params.n1": {"options": [1], "when": {"optimizer": "sdg"}}},
            "params.optimizer: .* 'sdg'",
        ),
        ({"params.n1": {"options": [1, 2], "when": {"n1": 1}}}, "depend on each other"),
    ],
)
def test_bad_searches_are_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        prepare(load_spec(QUICK, overrides))


def test_the_winner_is_chosen_on_fresh_seeds_not_on_its_lucky_score(tmp_path):
    def lucky(params, seed):
        return error_of(params) if seed == 0 else 0.5 - error_of(params) + seed / 100

    scheduler, record = open_scheduler(tmp_path, {"search.confirm": {"top": 3, "seeds": 2}})
    jobs = drive(scheduler, tmp_path, error_of=lucky)
    best, third = (
        find_winner(record.trials, "bl-just"),
        leaders(record.trials.values(), "bl-just")[2],
    )
    assert (best.trial, [run.seed for run in best.runs]) == (third, [1, 2])
    assert best.validation == pytest.approx(0.515 - error_of(third.params), abs=0.006)
    assert [len(job.members) for job in jobs if job.seed and not job.test] == [3, 3]
    assert [job.test for job in jobs[-3:]] == [False, True, True]


def test_a_finalist_that_diverges_on_a_fresh_seed_does_not_win(tmp_path):
    scheduler, record = open_scheduler(tmp_path, {"search.confirm": True})
    while job := scheduler.next_job():
        reports = answer(job, tmp_path)
        if job.seed == 2 and not job.test:
            reports[0] = Progress(reports[0].trial, "diverged", reason="NaN")
        scheduler.report(job, reports)
    assert (
        find_winner(record.trials, "bl-just").trial == leaders(record.trials.values(), "bl-just")[1]
    )


@pytest.fixture(scope="module")
def whole_journal(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    drive(open_scheduler(folder, DEFAULT_SEARCH | {"search.trials": 16})[0], folder, 2)
    return (folder / "journal.log").read_bytes()


@settings(max_examples=15)
@given(fraction=st.floats(0, 1))
def test_a_journal_cut_at_any_byte_resumes_to_the_exact_count(
    tmp_path_factory, whole_journal, fraction
):
    folder = tmp_path_factory.mktemp("cut")
    (folder / "journal.log").write_bytes(whole_journal[: int(fraction * len(whole_journal))])
    scheduler, record = open_scheduler(folder, DEFAULT_SEARCH | {"search.trials": 16})
    ended = {n: trial for n, trial in record.trials.items() if trial.state != "running"}
    trained = {n for job in drive(scheduler, folder) if not job.test for n in job.members}
    after = Record(folder / "journal.log")
    for method in ("bl-just", "supervised"):
        assert len({identity(t.params) for t in searched(after, method)}) == 16
        assert len(find_winner(after.trials, method).runs) == 3
    assert len(after.trials) == 2 * (16 + 9)
    assert ended.items() <= after.trials.items()
    assert not trained & ended.keys()


def test_restarting_before_every_job_leaves_the_same_rungs(tmp_path):
    overrides = ALONE | {"method": "meta-semi", "search.trials": 32}
    outcomes = []
    for name in ("unbroken", "broken"):
        (folder := tmp_path / name).mkdir()
        scheduler, record = open_scheduler(folder, overrides)
        while job := scheduler.next_job():
            scheduler.report(job, answer(job, folder))
            if name == "broken":
                scheduler, record = open_scheduler(folder, overrides)
        outcomes.append([(t.params, t.state, t.epoch) for t in record.trials.values()])
    assert outcomes[0] == outcomes[1]


def test_a_warm_start_tries_an_earlier_sweeps_winners_first(tmp_path):
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
    scheduler, old = open_scheduler(tmp_path / "old")
    drive(scheduler, tmp_path / "old")
    (tmp_path / "old/spec.yaml").write_text(to_yaml(QUICK))
    overrides = {"search.warm_start": str(tmp_path / "old"), "params.n1": {"low": 30, "high": 40}}
    scheduler, record = open_scheduler(tmp_path / "new", overrides)
    record.put("warm_start", earlier_winners(load_spec(QUICK, overrides)))
    expected = [trial.params | {"n1": 30} for trial in leaders(old.trials.values(), "bl-just")[:4]]
    assert list(scheduler.next_job().members.values()) == expected


def test_a_warm_start_takes_a_config_of_the_same_method(tmp_path):
    (tmp_path / "config.yaml").write_text(to_yaml(QUICK | {"params": {"alpha": 0.0123}}))
    overrides = {"search.warm_start": str(tmp_path / "config.yaml")}
    assert earlier_winners(load_spec(QUICK, overrides))["bl-just"][0]["alpha"] == 0.0123
    with pytest.raises(InputError, match="no finished trial of meta-semi; found bl-just"):
        earlier_winners(load_spec(QUICK, overrides | {"method": "meta-semi"}))


def test_baselines_get_the_same_model_augmentation_and_budget_and_lengths_to_match():
    params = {"augment": {"low": 0, "high": 2}, "model.dropout": [0, 0.2], "epochs": 50}
    params |= {
        "n1": {"low": 0, "high": 200},
        "n2": {"low": 9, "high": 300},
        "n3": {"low": 0, "high": 1111},
    }
    params |= {"alpha": {"low": 1e-5, "high": 1e-3, "log": True}}
    names = ["supervised", "pretrain-finetune", "just", "alternating", "fixmatch"]
    prepared = prepare(load_spec(QUICK, {"params": params, "search.baselines": names}))
    assert prepared.budgets == dict.fromkeys(["bl-just", *names], 8)
    for name in names:
        plain = prepared.spaces[name].plain()
        assert (plain["augment"], plain["model.dropout"], plain["epochs"]) == (
            params["augment"],
            [0, 0.2],
            50,
        )
        assert prepared.spaces[name].model == prepared.spec.model
    supervised = prepared.spaces["supervised"]
    # The longest trial has 25,911 steps in 50 epochs, and the default space's 771 in 18.
    # That is 12.1 times as many an epoch, where the baselines' defaults are 4 to 74, and 55.
    assert supervised.extremes("n2") == (49, 897)
    assert supervised.extremes("alpha") == (1e-5, 0.02)
    assert prepared.spaces["fixmatch"].fixed["steps_per_epoch"] == 667


@pytest.mark.parametrize("losses", ["self-labels", ["self-labels", "infonce"], "infonce"])
def test_pretraining_gets_a_loss_that_it_can_learn_from(losses):
    changes = {"params.unsupervised_loss": losses, "search.baselines": ["pretrain-finetune"]}
    space = prepare(load_spec(QUICK, changes)).spaces["pretrain-finetune"]
    assert space.extremes("unsupervised_loss") == ("infonce",)


def test_a_baseline_that_can_take_the_users_losses_gets_them():
    changes = {"params.unsupervised_loss": ["self-labels", "infonce"], "search.baselines": ["just"]}
    space = prepare(load_spec(QUICK, changes)).spaces["just"]
    assert space.extremes("unsupervised_loss") == ("self-labels", "infonce")


WITH_SELF_LABELS = {"unsupervised_loss": ["self-labels", "self-labels+best-rq", "self-labels+cpc"]}
BALANCE = {"low": 0.3, "high": 10, "log": True}


@pytest.mark.parametrize(
    ("params", "balance"),
    [
        ({}, BALANCE),
        ({"unsupervised_loss": "infonce"}, 3),
        (
            {"unsupervised_loss": ["infonce", "self-labels"]},
            BALANCE | {"when": WITH_SELF_LABELS},
        ),
        (
            {
                "flip": [False, True],
                "unsupervised_loss": {"options": ["infonce"], "when": {"flip": True}},
            },
            BALANCE | {"when": WITH_SELF_LABELS},
        ),
    ],
    ids=["always", "never", "by choice", "by default"],
)
def test_balance_is_searched_only_under_self_labels(params, balance):
    changes = {"params": params, "search.baselines": ["just", "pretrain-finetune"]}
    prepared = prepare(load_spec(QUICK, changes))
    found = {name: space.plain()["balance"] for name, space in prepared.spaces.items()}
    assert found == {"bl-just": balance, "just": balance, "pretrain-finetune": 3}
    assert prepare(load_spec(prepared.spec.plain(), resuming=True)).spec == prepared.spec
