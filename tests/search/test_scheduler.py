"""The scheduler and the record, driven with invented results and no Ray."""

import json
import math
from collections import Counter

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend

from sweeps.execution.resources import Node, allocate
from sweeps.results.tables import write_tables
from sweeps.spec.loading import load_spec
from sweeps.spec.preparing import prepare
from sweeps.store.folder import Folder
from sweeps.store.ranking import leaders
from sweeps.store.record import count_states
from tests.helpers.fake_results import DEFAULT_SEARCH, answer, drive, open_scheduler
from tests.helpers.sweeps import QUICK, table_of
from trainables.errors import InputError
from trainables.jobs import Progress, SimpleJob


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
            scheduler.report_lost(job, "killed")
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
    found = allocate(prepared, [Node(cpus, gpus)])
    assert (found.workers, found.cpus, found.gpus, found.pack) == expected


def test_resources_that_are_not_there_are_refused():
    prepared = prepare(load_spec(QUICK | {"resources": {"gpus_per_worker": 1}}))
    with pytest.raises(InputError, match=r"1 GPU, but 2 core\(s\) and 0 GPU"):
        allocate(prepared, [Node(2, 0)])


def test_a_method_that_always_raises_stops_the_sweep_though_its_baseline_trains(tmp_path):
    scheduler, _ = open_scheduler(tmp_path, {"search": {"trials": 40}})
    while job := scheduler.next_job():
        raised = [Progress(n, "raised", reason="a bug") for n in job.members]
        scheduler.report(job, raised if job.method == "bl-just" else answer(job, tmp_path))
    assert scheduler.failure == "The first 8 trials of bl-just all raised a bug"


def test_a_death_frees_only_the_trials_that_the_job_still_has(tmp_path):
    search = {"trials": 4, "siblings": 0, "baselines": []}
    scheduler, _ = open_scheduler(tmp_path, {"search": search, "params.epochs": 18})
    first = scheduler.next_job()
    scheduler.report(first, answer(first, tmp_path)[:2])
    second = scheduler.next_job()
    scheduler.report_lost(first, "killed")
    assert (list(second.members), list(scheduler.next_job().members)) == ([0, 1], [2, 3])
    assert scheduler.next_job() is None


def test_trials_that_a_condition_sets_apart_do_not_share_a_job(tmp_path):
    temperature = {"low": 0.05, "high": 1, "when": {"n1": 10}}
    overrides = {"params.n1": [0, 10], "params.temperature": temperature, "search.trials": 16}
    for job in drive(open_scheduler(tmp_path, overrides)[0], tmp_path):
        assert len({params["temperature"] for params in job.members.values()}) == 1


def test_a_space_that_runs_out_still_ends_with_a_tested_winner(tmp_path):
    fixed = ("gamma_max", "alpha", "rho", "tau", "n1", "n2", "noise", "balance")
    params = dict.fromkeys(fixed, 1) | {"n3": [1, 2], "weight_decay": 0.1, "forest_weight": 0}
    params["clip_norm"] = {"low": 0, "high": 1, "when": {"optimizer": "sgd"}}
    scheduler, record = open_scheduler(tmp_path, {"params": params})
    assert drive(scheduler, tmp_path)[-1].test
    assert len(record.trials) == 2


def test_any_value_of_a_factorys_setting_reaches_the_table(tmp_path):
    layers = [[64, "M"], [32]]
    overrides = {
        "model": {"factory": "tests.helpers.user_code:dense"},
        "params.model.layers": layers,
    }
    scheduler, record = open_scheduler(tmp_path, overrides)
    drive(scheduler, tmp_path)
    write_tables(record, Folder(tmp_path))
    assert json.dumps(layers[0]) in {trial["model.layers"] for trial in table_of(tmp_path)}


def test_asking_whether_a_sweep_has_finished_creates_no_trial(tmp_path):
    drive(open_scheduler(tmp_path)[0], tmp_path)
    scheduler, record = open_scheduler(tmp_path, {"search.confirm": True})
    assert (scheduler.finished, len(record.trials)) == (False, 8)
    scheduler.advance_stages()
    assert (scheduler.finished, len(record.trials)) == (False, 8 + 9)


def test_a_machine_that_kills_every_worker_stops_the_sweep_and_spares_the_budget(tmp_path):
    scheduler, record = open_scheduler(tmp_path, {"search.trials": 64})
    while job := scheduler.next_job():
        scheduler.report_lost(job, "The GPU failed")
    assert scheduler.failure.endswith("whichever trial they have. The GPU failed")
    assert count_states(record.trials.values())["failed"] == 1


def test_folds_and_final_runs_are_trained_once_however_often_it_is_resumed(tmp_path):
    overrides = DEFAULT_SEARCH | {"search.trials": 4, "data.refit": True}
    while True:
        scheduler, record = open_scheduler(tmp_path, overrides)
        job = scheduler.next_job()
        if job.test:
            break
        scheduler.report(job, answer(job, tmp_path))
    scheduler, record = open_scheduler(tmp_path, overrides)
    assert all(job.test for job in drive(scheduler, tmp_path))
    roles = Counter((t.method, t.role) for t in record.trials.values())
    counts = {"search": 4, "confirm": 15, "final": 3}
    assert roles == {(m, role): n for m in ("bl-just", "supervised") for role, n in counts.items()}
    assert open_scheduler(tmp_path, overrides)[0].next_job() is None


def test_a_simple_model_that_keeps_killing_its_worker_is_left_out(tmp_path):
    scheduler, record = open_scheduler(tmp_path, {"search.simple_models": ["forest"]})
    deaths = 0
    while job := scheduler.next_job():
        if isinstance(job, SimpleJob):
            deaths += 1
            scheduler.report_lost(job, "Killed.")
        else:
            scheduler.report(job, answer(job, tmp_path))
    assert (deaths, scheduler.finished, scheduler.failure) == (3, True, None)
    assert "kept dying" in record.get("outcome")["failures"]["forest"]
