"""Submitted sweeps under random faults: ``python -m benchmarks.execution.faults``, as root.

The cluster is the manual's, on three hosts with an S3 store. Each sweep encodes new images,
searches, and fits its winner to every label. One that stops is resumed, as a user would.
"""

import argparse
import json
import os
import random
import shutil
import tempfile
import time
from collections import Counter
from itertools import count
from pathlib import Path

import sweeps
from benchmarks.execution import stand_ins
from benchmarks.execution.mischief import Mischief
from benchmarks.measure import ROOT, resumable_options
from sweeps.store.record import Record
from tests.helpers import samples
from tests.helpers.encoders import tiny_encoder
from tests.helpers.hosts import WORKERS, Hosts
from tests.helpers.stack import answers
from tests.helpers.sweeps import mlflow_runs, wait_until

TRIALS = 96
MOST_FAULTS = {"encoding": 7, "search": 44, "final fit": 7}
"""A sweep is left alone for the rest of a phase once it has met this many."""
WITNESS = "/tmp/home/witness"


def spec_of(folder, seed):
    names, pixels = zip(*samples.pictures(3200, 48, seed), strict=True)
    source = samples.hugging_face(
        folder / "a.parquet", "image", map(samples.png, pixels), label=names
    )
    return {
        "method": "benchmarks.execution.stand_ins:Dawdling",
        "data": {"source": source, "labeled": 30, "refit": True},
        "model": {"encoder": str(tiny_encoder(folder / "vit", "vit", seed)), "hidden": [16]},
        "params": {"epochs": 18, "n1": 2, "n2": 3, "n3": 3},
        "search": {"trials": TRIALS, "simple_models": ["linear"], "confirm": {"folds": 2}},
        "resources": {"pack": 2},
        "python_path": [str(ROOT)],
    }


class Victim:
    """Watches one sweep from outside, and remembers each trial as it first saw it ended."""

    def __init__(self, hosts, spec):
        self._hosts, self.seen, self.trials, self.resumes = hosts, {}, {}, 0
        self._witnesses = [hosts[name].home / Path(WITNESS).name for name in WORKERS]
        for path in self._witnesses:
            path.unlink(missing_ok=True)
        self.id = sweeps.submit(spec, address=hosts.address)
        self.folder = hosts.folder_of(self.id)

    def status(self):
        status = sweeps.status(self.id)["status"]
        if status in ("stopped", "failed"):
            self.resumes += 1
            try:
                sweeps.resume(self.id)
            except (OSError, sweeps.InputError) as error:
                print(f"  A resume failed, and is tried again: {error}", flush=True)
        return status

    def phase(self):
        self.trials = Record(self.folder / "journal.log").trials
        self.seen = {n: t for n, t in self.trials.items() if t.state != "running"} | self.seen
        if not self.trials:
            return "encoding"
        return "final fit" if any(t.role == "final" for t in self.trials.values()) else "search"

    def progress(self):
        pieces = self._hosts["head"].home.glob(".semisweep/cache/encodings/*/*.npy")
        return len(list(pieces)) + sum(p.stat().st_size for p in self._witnesses if p.exists())

    def slow_down(self, is_slow):
        for path in self._witnesses:
            mark = path.with_suffix(".slow")
            mark.touch() if is_slow else mark.unlink(missing_ok=True)

    def check(self, spec, scratch):
        """Require every trial once, in the journal and in MLflow, and a whole export."""
        self.phase()
        trials, log = self.trials, (self.folder / "log.txt").read_text()
        searched = Counter(t.method for t in trials.values() if t.role == "search")
        assert list(searched.values()) == [TRIALS, TRIALS], searched
        assert {t.state for t in trials.values()} == {"complete", "pruned"}, log
        assert all(trials[n] == trial for n, trial in self.seen.items()), "a trial was lost"
        for entry in (e for path in self._witnesses for e in stand_ins.witnessed(path)):
            again = [n for n in entry["trials"] if entry["span"][0] > trials[n].ended]
            assert not again, f"trials {again} were run again"
        client, parent, runs = mlflow_runs(self.folder, self._hosts.mlflow)
        closed = {"complete": "FINISHED", "pruned": "KILLED"}
        statuses = {n: run.info.status for n, run in runs.items()}
        assert statuses == {n: closed[t.state] for n, t in trials.items()}
        assert parent.info.status == sweeps.status(self.id)["status"].upper() == "FINISHED"
        export = client.download_artifacts(parent.info.run_id, "best", str(scratch))
        found = sweeps.predict(export, spec["data"]["source"]).to_pandas()
        assert (found.prediction == found.label).mean() > 0.6  # chance is a third


def survive(hosts, mischief, kinds, rng, left):
    """Strike one sweep until it ends, and return what it met.

    Faults come up to four at a time, and only once it has made progress since the last ones.
    """
    with tempfile.TemporaryDirectory() as scratch:
        spec, met = spec_of(Path(scratch), rng.randrange(1 << 30)), Counter()
        sweep = Victim(hosts, spec)
        progress, struck = sweep.progress(), Counter()
        while (status := sweep.status()) != "finished":
            phase = sweep.phase()
            may_strike = struck[phase] < MOST_FAULTS[phase] and struck.total() < left
            sweep.slow_down(may_strike and phase == "final fit")
            if may_strike and status == "running" and sweep.progress() != progress:
                for _ in range(min(rng.randint(1, 4), left - struck.total())):
                    kinds[:] = kinds or rng.sample(mischief.kinds, len(mischief.kinds))
                    if kind := next((kind for kind in kinds if mischief.strike(kind)), None):
                        kinds.remove(kind)
                        met[f"{phase}: {kind}"] += 1
                        struck[phase] += 1
                progress = sweep.progress()
            time.sleep(rng.uniform(0.5, 3) if phase == "search" else 0.5)
        mischief.wait()
        wait_until(lambda: answers(f"{hosts.mlflow}/health"))
        sweeps.resume(sweep.id)  # sends what MLflow missed, if it was down at the end
        list(sweeps.logs(sweep.id, follow=True))
        sweep.check(spec, Path(scratch))
    return {"trials": len(sweep.trials), "resumes": sweep.resumes, "faults": met}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=300)
    options = resumable_options(parser, "faults")
    (results := options.results / "sweeps.jsonl").touch()
    done = [json.loads(line) for line in results.read_text().splitlines()]
    met = sum((Counter(each["faults"]) for each in done), Counter())
    shutil.rmtree(disks := options.results / "hosts", ignore_errors=True)
    disks.mkdir()
    with Hosts(disks, {stand_ins.VARIABLE: WITNESS}, head_disk="300m") as hosts:
        os.environ["RAY_AUTH_TOKEN"], kinds = hosts.token, []
        for number in count(len(done)):
            if met.total() >= options.faults:
                break
            rng = random.Random(number)
            outcome = survive(hosts, Mischief(hosts, rng), kinds, rng, options.faults - met.total())
            with results.open("a") as file:
                print(json.dumps(outcome), file=file)
            print(
                f"{outcome['trials']} trials whole after {outcome['faults'].total()} faults",
                flush=True,
            )
            met += outcome["faults"]
    for part in (0, 1):
        print(dict(Counter(name.split(": ")[part] for name in met.elements())))
    print(f"{number} sweeps survived {met.total()} faults.")


if __name__ == "__main__":
    main()
