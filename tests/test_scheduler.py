"""The scheduler and the record, driven with invented results and no Ray."""

import math

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend

from sweeps.prepared import prepare
from sweeps.record import count_states
from sweeps.resources import allot
from sweeps.spec_files import load_spec
from sweeps.standings import leaders
from tests.invented import answer, drive, open_scheduler
from tests.sweeping import QUICK
from trainables.errors import InputError
from trainables.jobs import Progress


def test_a_pack_shares_all_but_its_per_member_parameters(tmp_path):
    overrides = {
        "params.optimizer": ["adamw", "sgd"],
        "params.model.dropout": {"low": 0, "high": 0.5},
    }
    scheduler, record = open_scheduler(tmp_path, overrides | {"search.trials": 24})
    jobs = [job for job in drive(scheduler, tmp_path) if not job.test]
    assert [len(job.members) for job in jobs] == [4] * 6
    for job in jobs:
        params = [record.trials[number].params for number in job.members]
        assert {(p["optimizer"], p["model.dropout"]) for p in params} == {
            (params[0]["optimizer"], job.model["dropout"])
        }
        assert len({p["alpha"] for p in params}) == 4
    assert len({job.model["dropout"] for job in jobs}) == 6


@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_extending_repeats_no_draw(tmp_path, sampler):
    for trials in (4, 8, 16):
        scheduler, record = open_scheduler(
            tmp_path, {"search.trials": trials, "search.sampler": sampler}
        )
        drive(scheduler, tmp_path)
    assert len({trial.params["alpha"] for trial in record.trials.values()}) == 16


def test_only_the_winner_is_tested_and_only_leaders_keep_checkpoints(tmp_path):
    scheduler, record = open_scheduler(tmp_path)
    jobs = drive(scheduler, tmp_path)
    ranked = [trial.number for trial in leaders(record.trials.values(), "bl-just")]
    assert [list(job.members) for job in jobs if job.test] == [ranked[:1]]
    assert {int(path.stem) for path in tmp_path.glob("*.safetensors")} == set(ranked[:3])


def test_a_diverged_trial_is_told_the_worst_score_and_never_wins(tmp_path):
    scheduler, record = open_scheduler(tmp_path)
    job = scheduler.next_job()
    perfect = {1: {"validation": 0.0, "validation_loss": 0.0}}
    scheduler.report(
        job, [Progress(0, "diverged", perfect, reason="NaN"), *answer(job, tmp_path)[1:]]
    )
    drive(scheduler, tmp_path)
    assert count_states(record.trials.values()) == {"complete": 7, "pruned": 0, "failed": 1}
    assert (record.trials[0].reason, record.trials[0].value) == ("NaN", None)
    # Read with Optuna's own backend: the journal is an ordinary one.
    storage = optuna.storages.JournalStorage(JournalFileBackend(str(tmp_path / "journal.log")))
    assert optuna.load_study(study_name="bl-just", storage=storage).trials[0].value == math.inf


@pytest.mark.parametrize(("reason", "stops"), [(lambda n: "the same", True), (str, False)])
def test_the_sweep_stops_if_the_first_trials_all_raise_alike(tmp_path, reason, stops):
    scheduler, record = open_scheduler(tmp_path, {"search.trials": 40})
    while job := scheduler.next_job():
        scheduler.report(job, [Progress(n, "raised", reason=reason(n)) for n in job.members])
    assert len(record.trials) == (8 if stops else 40)
    assert ("all raised the same" in (scheduler.failure or "")) == stops


def test_trials_of_a_dying_worker_are_retried_then_split_then_failed(tmp_path):
    scheduler, record = open_scheduler(tmp_path, {"search.trials": 4})
    sizes = []
    while job := scheduler.next_job():
        if 2 in job.members:
            sizes.append(len(job.members))
            scheduler.lose(job, "killed")
        else:
            scheduler.report(job, answer(job, tmp_path))
    assert sizes == [4, 4, 1]
    assert [t.state for t in record.trials.values()] == [
        "complete",
        "complete",
        "failed",
        "complete",
    ]


@pytest.mark.parametrize(
    ("resources", "cpus", "gpus", "expected"),
    [
        ({}, 2, 0, (2, 1, 0, 8)),
        ({}, 16, 1, (1, 4, 1, 16)),
        ({}, 16, 4, (4, 4, 1, 4)),
        ({"gpus_per_worker": 0.25}, 16, 1, (4, 4, 0.25, 4)),
        ({"gpus_per_worker": 0, "workers": 1, "pack": 3}, 8, 2, (1, 8, 0, 3)),
    ],
)
def test_gpus_are_used_unasked_and_cores_shared_out(resources, cpus, gpus, expected):
    prepared = prepare(load_spec(QUICK | {"resources": resources}, {"search.trials": 64}))
    assert tuple(vars(allot(prepared, cpus, gpus)).values()) == expected


def test_resources_that_are_not_there_are_refused():
    prepared = prepare(load_spec(QUICK | {"resources": {"gpus_per_worker": 1}}))
    with pytest.raises(InputError, match=r"1 GPU, but 2 core\(s\) and 0 GPU"):
        allot(prepared, 2, 0)
