"""Methods that note each epoch that they train, in the file that ``WITNESS`` names."""

import json
import os
import time
from pathlib import Path

from trainables.methods.base import Method, Params, log_range
from trainables.methods.bl_just import BlJust

VARIABLE = "WITNESS"


def note(pack, started):
    entry = {"worker": os.getpid(), "trials": list(pack.trials), "span": [started, time.time()]}
    with Path(os.environ[VARIABLE]).open("a") as file:
        file.write(json.dumps(entry) + "\n")


def witnessed(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


class Witnessed(BlJust):
    def train_epoch(self, pack, task, epoch):
        started = time.time()
        super().train_epoch(pack, task, epoch)
        note(pack, started)


class Dawdling(Witnessed):
    """Takes its time without using a core, and more while a file beside the witness asks for it."""

    def train_epoch(self, pack, task, epoch):
        super().train_epoch(pack, task, epoch)
        time.sleep(3 if Path(os.environ[VARIABLE]).with_suffix(".slow").exists() else 0.2)


class SleepingParams(Params):
    per_member = Params.per_member | {"lr", "a", "b", "c", "d", "e"}

    lr: float = 0.01
    a: float = 0.5
    b: float = 0.5
    c: float = 0.5
    d: float = 0.5
    e: float = 0.5
    sleep: float = 0.0


class Sleeping(Method):
    """Searches seven numbers, as BL-JUST does. One real step an epoch sets its trials apart."""

    params = SleepingParams

    def space(self, dataset):
        unused = {name: {"low": 0, "high": 1} for name in "abcde"}
        return unused | {"lr": log_range(1e-3, 1), "weight_decay": log_range(1e-3, 1)}

    def steps(self, params):
        return params.epochs

    def train_epoch(self, pack, task, epoch):
        for live in pack.phase("step", epoch, [1] * len(pack)):
            live.record(
                "supervised_loss", live.accumulate(task.supervised_loss, task.labeled(live))
            )
            live.step(live.scalar("lr"))
        started = time.time()
        time.sleep(pack.shared.sleep)
        note(pack, started)
