"""Measures what a search costs, and what it finds: ``python -m benchmarks.search.cost DATA``.

Every contender has 64 trials of the same space, splits and training code, and chooses on
validation data alone. Each result is saved as it comes, so this can be stopped and run again.
"""

import argparse
import json
import multiprocessing
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import optuna
import torch

from benchmarks.search.tables import METHODS, SETS, table_spec
from sweeps.results.summarise import summarise
from sweeps.search.samplers import suggest
from sweeps.search.scheduler import Scheduler
from sweeps.spec.preparing import prepare
from sweeps.store.folder import Folder, write_text
from sweeps.store.ranking import leaders
from sweeps.store.record import Record
from tests.helpers.training import train_here
from trainables.jobs import Job
from trainables.process import configured_torch
from trainables.storage import StoragePath
from trainables.tasks.task import Task
from trainables.worker import run_job, start_pack

TRIALS = 64
ROWS = {
    "tpe": "TPE, full length",
    "random": "Random, full length",
    "pruner": "TPE, Optuna's halving pruner",
    "unconfirmed": "semisweep, before confirmation",
    "semisweep": "semisweep",
}


def peer(kind, prepared, task, seed):
    """Search with stock Optuna, with four trials running at a time."""
    spec, data = prepared.spec, prepared.dataset
    space = prepared.spaces[spec.method]
    sampler = (optuna.samplers.RandomSampler if kind == "random" else optuna.samplers.TPESampler)(
        seed=seed
    )
    pruner = (
        optuna.pruners.SuccessiveHalvingPruner() if kind == "pruner" else optuna.pruners.NopPruner()
    )
    study, steps, best = optuna.create_study(sampler=sampler, pruner=pruner), 0, None
    size = 16 if kind == "random" else 4  # random draws are the same in any batches
    for _ in range(TRIALS // size):
        trials = {trial.number: trial for trial in (study.ask() for _ in range(size))}
        members = {number: suggest(trial, space) for number, trial in trials.items()}
        pack = start_pack(Job(spec.method, spec.model, seed, "error", members), task, members)
        last = space.method.last_epoch(pack.shared)
        for epoch in range(1, last + 1):
            space.method.train_epoch(pack, task, epoch)
            pack.take_records()
            going = []
            for member, (score, loss) in enumerate(task.score(pack, data.validation, "error")):
                trial, value = (
                    trials[pack.trials[member]],
                    score.value + 1e-6 * min(loss, 100),
                )
                trial.report(value, epoch)
                if not np.isfinite(value):
                    study.tell(trial, 1.0)
                elif epoch == last:
                    study.tell(trial, value)
                    if best is None or value < best[0]:
                        best = value, pack.select([member])
                elif trial.should_prune():
                    study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                else:
                    going.append(member)
                    continue
                steps += int(pack.state["steps"][member])
            if not going:
                break
            pack = pack.select(going) if len(going) < len(pack) else pack
    [(score, _)] = task.score(best[1], data.test, "error")
    return {kind: {"steps": steps, "test": score.value}}


def ours(prepared, task):
    """Run the default search, as two workers would run it."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, spec = Folder(Path(scratch)), prepared.spec
        folder.journal.touch()
        record = Record(folder.journal)
        scheduler = Scheduler(prepared, record, StoragePath.of(folder.path))
        scheduler.resize(1, 8)
        train_here(scheduler, task, folder.path, workers=2)
        record.put("status", "finished")
        trials = record.trials.values()
        leader = leaders(trials, spec.method)[0]
        job = Job(
            spec.method, spec.model, leader.seed, "error", {leader.number: leader.params}, True
        )
        [[own]] = list(run_job(job, task, folder.path))[-1:]
        return {
            "unconfirmed": {
                "steps": sum(t.steps for t in trials if t.role == "search"),
                "test": own.test.value,
            },
            "semisweep": {
                "steps": sum(t.steps for t in trials),
                "test": summarise(prepared, record, folder).best.test,
            },
        }


@configured_torch(1)
def contend(case):
    root, path, (seed, name, method, kind) = case
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    overrides = {"id": "benchmark", "seed": 10 * seed, "search.seed": seed, "search.baselines": []}
    prepared = prepare(table_spec(root, name, method, overrides | {"search.trials": TRIALS}))
    task = Task(prepared.dataset, torch.device("cpu"))
    found = ours(prepared, task) if kind == "semisweep" else peer(kind, prepared, task, 10 * seed)
    write_text(path, json.dumps(found))


def report(paths, seeds, sets):
    print("| Data | Method | Search | Steps over TPE's | Test error, % | Against TPE, points |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name, method in product(sets, METHODS):
        runs = [{} for _ in seeds]
        for (seed, *case, _), path in paths.items():
            if case == [name, method]:
                runs[seed] |= json.loads(path.read_text())
        steps, test = (
            {row: np.array([run[row][key] for run in runs]) for row in ROWS}
            for key in ("steps", "test")
        )
        for row, label in ROWS.items():
            gap = 100 * (test[row] - test["tpe"])
            against = f"{gap.mean():+.2f} ± {gap.std(ddof=1) / len(gap) ** 0.5:.2f}" * (
                row != "tpe"
            )
            fraction = steps[row].sum() / steps["tpe"].sum()
            print(
                f"| {name} | {method} | {label} | {fraction:.2f} | {100 * test[row].mean():.2f} "
                f"| {against} |"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument(
        "--results", type=Path, default=Path(__file__).parents[1] / "results/search"
    )
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)
    cases = product(
        range(options.seeds), options.sets, METHODS, ("semisweep", "tpe", "random", "pruner")
    )
    paths = {case: options.results / f"{'-'.join(map(str, case))}.json" for case in cases}
    waiting = [(options.data, path, case) for case, path in paths.items() if not path.exists()]
    with multiprocessing.get_context("spawn").Pool() as pool:
        for done, _ in enumerate(pool.imap_unordered(contend, waiting), 1):
            print(f"{done} of {len(waiting)}", file=sys.stderr, flush=True)
    report(paths, range(options.seeds), options.sets)


if __name__ == "__main__":
    main()
