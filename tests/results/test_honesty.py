"""Nothing is chosen on test data, and the verdict claims no more than the data shows."""

import dataclasses
import re

import numpy as np
import pyarrow.parquet
import pytest
from scipy.stats import beta

from dashboards.text import describe_outcome
from sweeps.results.choosing import compare
from sweeps.results.intervals import by_group, mean_interval
from sweeps.results.summarise import summarise
from sweeps.search.scheduler import Scheduler
from sweeps.spec.loading import load_spec, to_yaml
from sweeps.spec.preparing import prepare
from sweeps.store.folder import Folder
from sweeps.store.record import Record
from tests.helpers import samples
from tests.helpers.fake_results import (
    DEFAULT_SEARCH,
    answer,
    drive,
    error_of,
    open_scheduler,
    searched,
)
from tests.helpers.sweeps import QUICK
from tests.helpers.training import CPU, assert_close, job_of, saved, train, train_here
from trainables.data.sources import read_sheet
from trainables.jobs import Progress, checkpoint_path
from trainables.scoring.metrics import Score
from trainables.storage import StoragePath
from trainables.tasks.task import Task
from trainables.worker import run_job


def sweep_here(folder, prepared):
    folder.mkdir()
    Folder(folder).journal.touch()
    record = Record(Folder(folder).journal)
    scheduler = Scheduler(prepared, record, StoragePath.of(folder))
    scheduler.resize(1, 4)
    train_here(scheduler, Task(prepared.dataset, CPU), folder, workers=2)
    record.put("status", "finished")
    return record, summarise(prepared, record, Folder(folder))


@pytest.mark.parametrize("method", ["bl-just", pytest.param("meta-semi", marks=pytest.mark.slow)])
def test_scrambling_the_test_and_hidden_labels_changes_no_trial_and_not_the_winner(
    tmp_path, method
):
    table, outcomes = read_sheet("digits", None).table, []
    parts = {"source": table[:200], "unlabeled": table[200:1400], "test": table[1400:]}
    for scrambled in (False, True):
        data = {"validation": 100}
        for key, part in parts.items():
            if scrambled and key != "source":
                part = part.set_column(
                    64, "label", [np.random.default_rng(0).permutation(part["label"])]
                )
            data[key] = tmp_path / f"{key}-{scrambled}.parquet"
            pyarrow.parquet.write_table(part, data[key])
        overrides = {"id": "x", "method": method, "data": data, "params.epochs": 5}
        overrides["params.n2"] = {"low": 3, "high": 8}
        search = {"trials": 12, "confirm": {"top": 2, "seeds": 2}, "simple_models": ["linear"]}
        prepared = prepare(load_spec(QUICK, overrides | {"search": search}))
        record, summary = sweep_here(tmp_path / str(scrambled), prepared)
        outcomes.append(([(t.params, t.state, t.curve) for t in record.trials.values()], summary))
    (honest, first), (scrambled, second) = outcomes
    assert honest == scrambled
    assert {state for _, state, _ in honest} == {"complete", "pruned"}
    assert (first.best.trial, first.baselines["supervised"].trial) == (
        second.best.trial,
        second.baselines["supervised"].trial,
    )
    assert first.best.test < 0.5 < 0.8 < second.best.test


def test_labels_hidden_within_the_source_are_not_in_what_workers_get(digits):
    data = digits.dataset
    known = np.concatenate([split.rows for split in (data.labeled, data.validation, data.test)])
    assert not np.isin(data.unlabeled, known).any()
    assert (data.unlabeled.ndim, data.inputs.shape[1]) == (1, 64)


def test_a_sibling_equals_the_same_trial_trained_from_the_start(digits, tmp_path):
    trunk = {"epochs": 2, "n1": 2, "n2": 2, "precision": "float64"}
    sibling = trunk | {"tau": 0.01, "n3": 7}
    _, whole = train(job_of("bl-just", trunk, sibling), digits, tmp_path / "whole")
    for until, shared in ((2, True), (None, False)):  # a finished trial's weights must not be taken
        folder = tmp_path / str(until)
        train(job_of("bl-just", trunk, until=until), digits, folder)
        checkpoint_path(folder, 0).rename(checkpoint_path(folder, 1))
        job = dataclasses.replace(job_of("bl-just"), members={1: sibling})
        assert (list(next(run_job(job, digits, folder))[0].curve) == [1, 2]) == shared
        _, curves = train(job, digits, folder)
        assert curves[1][3] == pytest.approx(whole[1][3])
        assert_close(saved(folder, 1), saved(tmp_path / "whole", 1))


@pytest.mark.parametrize(("wrong", "size"), [(0, 40), (7, 100), (180, 359)])
def test_one_runs_interval_is_jeffreys(wrong, size):
    interval = mean_interval([Score(np.arange(size) < wrong, np.ones(size))])
    assert interval == pytest.approx(
        beta(wrong + 0.5, size - wrong + 0.5).interval(0.95), abs=0.005
    )


def test_mistakes_that_cluster_in_groups_widen_it():
    score, groups = Score(np.arange(400) < 80, np.ones(400)), np.arange(400) // 20
    by_example, by_groups = (np.ptp(mean_interval([by_group(score, g)])) for g in (None, groups))
    assert by_groups > 3 * by_example


def two_methods(rng, size, seeds, luck, quirk, lead=0.0):
    """Examples differ in difficulty, each method has its quirks, and each seed has its luck."""
    difficulty = rng.normal(-2.5, 1.5, size)
    for shift in (-lead, 0):
        own = difficulty + quirk * rng.normal(size=size) + shift
        logits = own + luck * rng.normal(size=(seeds, 1)) + 0.5 * rng.normal(size=(seeds, size))
        yield [Score((row > 0).astype(float), np.ones(size)) for row in logits]


@pytest.mark.parametrize(
    ("size", "seeds", "luck", "quirk"),
    [(60, 3, 0.1, 1), (400, 3, 0, 2), (400, 2, 0.3, 0.5), (4000, 3, 0.5, 0), (400, 1, 0.5, 1)],
)
def test_with_no_real_difference_the_verdict_claims_one_within_its_level(size, seeds, luck, quirk):
    rng = np.random.default_rng(0)
    outcomes = [
        compare(*two_methods(rng, size, seeds, luck, quirk), seeds).outcome for _ in range(400)
    ]
    assert 1 - outcomes.count("unclear") / 400 <= 0.05


def test_a_real_difference_is_found():
    rng = np.random.default_rng(0)
    outcomes = [
        compare(*two_methods(rng, 1000, 3, 0.05, 0.5, lead=0.8), 3).outcome for _ in range(50)
    ]
    assert outcomes.count("better") >= 45


@pytest.mark.parametrize(
    ("gap", "opening"),
    [
        (0.3, "The unlabelled data helped."),
        (-0.2, "The unlabelled data hurt."),
        (0, "The data can't tell"),
    ],
)
def test_the_verdict_in_words(tmp_path, gap, opening):
    overrides = DEFAULT_SEARCH | {
        "id": "x",
        "search.trials": 8,
        "params.alpha": {"low": 0.003, "high": 0.1},
    }
    scheduler, record = open_scheduler(tmp_path, overrides)

    def errors(params, seed):
        return 0.3 + error_of(params) / 1e4 + gap * ("rho" not in params)

    drive(scheduler, tmp_path, error_of=errors)
    record.put("status", "finished")
    text = summarise(prepare(load_spec(QUICK, overrides)), record, Folder(tmp_path)).verdict
    assert text.startswith(opening)
    assert f"30.0% with bl-just and {0.3 + gap:.1%} with supervised" in text
    assert ("a cut of 50%" in text) == (gap > 0)
    assert "It was given 50 labels, 100 more chose it, and 359 more tested it." in text
    assert re.search(r"The bl-just winner is at the edge of its range in [^;]*alpha \(low\)", text)


def test_a_winner_that_failed_on_a_fresh_seed_supports_no_claim(tmp_path):
    overrides = DEFAULT_SEARCH | {"id": "x", "search.trials": 8}
    scheduler, record = open_scheduler(tmp_path, overrides)
    while job := scheduler.next_job():
        reports = answer(job, tmp_path, lambda params, _: 0.1 if "rho" in params else 0.6)
        if (job.method, job.seed) == ("bl-just", 2):
            reports = [Progress(number, "diverged", reason="NaN") for number in job.members]
        scheduler.report(job, reports)
    record.put("status", "finished")
    text = summarise(prepare(load_spec(QUICK, overrides)), record, Folder(tmp_path)).verdict
    assert text.startswith("The data can't tell")
    assert "The bl-just winner failed on 1 fresh seed(s)" in text


def test_a_sweeps_own_spec_run_anew_carries_changes_to_its_baseline(tmp_path):
    (tmp_path / "spec.yaml").write_text(to_yaml(prepare(load_spec("digits-bl-just")).spec.plain()))
    again = prepare(load_spec(tmp_path / "spec.yaml", {"params.epochs": 200}))
    assert again.spaces["supervised"].fixed["epochs"] == 200


def test_failed_trials_do_not_count_as_tuning(tmp_path):
    overrides = DEFAULT_SEARCH | {"id": "x", "search.trials": 16, "search.confirm": False}
    scheduler, record = open_scheduler(tmp_path, overrides)
    while job := scheduler.next_job():
        reports = answer(job, tmp_path)
        if job.method == "supervised" and min(job.members) > searched(record, job.method)[3].number:
            reports = [Progress(number, "raised", reason=str(number)) for number in job.members]
        scheduler.report(job, reports)
    record.put("status", "finished")
    text = summarise(prepare(load_spec(QUICK, overrides)), record, Folder(tmp_path)).verdict
    assert "trials that didn't fail were bl-just 16 and supervised 4." in text


def invented_verdict(folder, overrides, errors):
    overrides = DEFAULT_SEARCH | {"id": "x", "search.trials": 8} | overrides
    scheduler, record = open_scheduler(folder, overrides)
    drive(scheduler, folder, error_of=lambda params, _: errors["rho" not in params])
    record.put("status", "finished")
    return summarise(prepare(load_spec(QUICK, overrides)), record, Folder(folder))


def test_when_the_method_loses_the_baseline_is_exported(tmp_path):
    summary = invented_verdict(tmp_path, {}, (0.4, 0.1))
    assert (summary.export.name, summary.export.test) == ("supervised", pytest.approx(0.1))


def test_a_clear_gap_on_one_seed_gives_that_as_the_reason_for_doubt(tmp_path):
    summary = invented_verdict(tmp_path, {"search.confirm": False}, (0.1, 0.4))
    assert summary.unlabeled_gain.interval[0] > 0
    assert re.match(r"The data can't tell.*rests on one seed.*Next,.*confirm", summary.verdict)


def test_a_score_of_all_wrong_names_no_winner_and_gives_no_advice_on_ranges(tmp_path):
    summary = invented_verdict(tmp_path, {}, (1.0, 1.0))
    assert summary.verdict.startswith("Nothing was learned.")
    assert "range" not in summary.verdict
    assert "Winner" not in " ".join(describe_outcome(summary.model_dump(), [], {}, ""))


def test_on_images_the_baseline_may_augment_as_strongly_as_self_labels_do(tmp_path):
    data = {"source": samples.picture_folder(tmp_path / "shapes"), "labeled": 6}
    spec = {"method": "bl-just", "data": data, "model": "cnn"}
    for strength in (1, 0.5):
        spaces = prepare(load_spec(spec, {"params.augment": strength})).spaces
        low, high = spaces["supervised"].extremes("augment")
        assert low < strength < 2 * strength < high
