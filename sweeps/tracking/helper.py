"""Runs as the helper process of `sweeps.tracking.tracker.Tracker`, and answers in JSON lines."""

import json
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from sweeps.store.folder import Folder
from sweeps.tracking.tracker import TIMEOUT, stretched
from trainables.garbage import gc_frozen_imports

# Stopping a Ray job signals all of its processes, but this one must still send the final state.
signal.signal(signal.SIGTERM, signal.SIG_IGN)

with gc_frozen_imports():
    from sweeps.results.summary import Summary
    from sweeps.spec.loading import read_stored
    from sweeps.store.record import Record
    from sweeps.tracking.client import connect, is_permanent
    from sweeps.tracking.runs import Runs

_PAUSE_SECONDS, _RETRY_SECONDS = 0.5, 3.0
_LIVE_SECONDS = 3.0
"""Updates to a running trial wait this long, so that a short trial is sent only once."""


def main(folder: Folder) -> None:
    pipe, sys.stdout = sys.stdout, sys.stderr  # MLflow prints links of its own

    def say(**message: Any) -> None:
        with suppress(BrokenPipeError):
            os.write(pipe.fileno(), f"{json.dumps(message)}\n".encode())

    def announce(file: Path) -> None:
        """A server answers an upload only once it has passed the whole file on to its store."""
        size = file.stat().st_size
        os.environ[TIMEOUT] = str(round(stretched(timeout, size)))
        say(uploading=size)

    timeout, driver_gone = float(os.environ[TIMEOUT]), threading.Event()

    def wait_for_driver() -> None:
        os.read(sys.stdin.fileno(), 1)
        driver_gone.set()

    threading.Thread(target=wait_for_driver, daemon=True).start()
    spec, record = read_stored(folder.spec), Record(folder.journal)
    runs: Runs | None = None
    unsent: dict[int, float] = {}
    shown: Summary | None = None
    # A killed driver's helper may still be sending when the sweep is resumed.
    with FileLock(folder.tracking_lock):
        while True:
            running = not driver_gone.is_set()
            # The summary is read first, so that the record has every trial that it names.
            summary = Summary.model_validate_json(folder.summary.read_bytes())
            changed, now = record.follow(), time.monotonic()
            unsent = dict.fromkeys(changed, now + _LIVE_SECONDS) | unsent
            due = [n for n, at in unsent.items() if at < now or record.trials[n].state != "running"]
            try:
                if runs is None or not running:
                    due = list(record.trials)
                if runs is None:
                    with gc_frozen_imports():
                        runs = Runs(connect(), spec, record, folder)
                    runs.send_start()
                    ids = {"mlflow_run_id": runs.parent_id}
                    say(found=ids | {"mlflow_experiment_id": runs.experiment_id})
                for number in sorted(due):
                    runs.send_trial(record.trials[number], running)
                    unsent.pop(number, None)
                    say(sent=number)
                if due or summary != shown:
                    runs.send_standings(summary)
                    shown = summary
                if not running:
                    runs.send_end(summary, announce)
            except Exception as error:
                runs = None  # a failed request may still have arrived, so re-read what was sent
                say(
                    error=(str(error) or repr(error)).splitlines()[0], permanent=is_permanent(error)
                )
            if not running:
                break
            driver_gone.wait(_PAUSE_SECONDS if runs else _RETRY_SECONDS)
    say(done=True)


if __name__ == "__main__":
    main(Folder(Path(sys.argv[1])))
