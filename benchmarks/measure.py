"""Runs a whole command, and measures its time and memory."""

import contextlib
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from sweeps.execution.embedded_ray import private_settings
from sweeps.tracking.tracker import PRIVACY

ROOT = Path(__file__).parent.parent


def timed(command, folder, variables=None):
    """Return the wall seconds, and the peak sum of its processes' resident memory in GB.

    That sum counts shared libraries once a process, so it overstates.
    """
    log, peak = Path(folder) / "output.log", 0
    with log.open("w") as output, tempfile.TemporaryDirectory() as scratch:
        # The peers' Ray is kept off the network just as ours is, but gets none of our tuning.
        private, _ = private_settings(Path(scratch), os.environ)
        private = {k: v for k, v in private.items() if not re.search("MALLOC|worker_", k)}
        environment = os.environ | private | PRIVACY | {"PYTHONPATH": str(ROOT)} | (variables or {})
        started = time.perf_counter()
        process = psutil.Popen(command, stdout=output, stderr=output, cwd=folder, env=environment)
        waiting = True
        while waiting:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            with contextlib.suppress(psutil.TimeoutExpired):
                code, waiting = process.wait(0.5), False
        seconds = time.perf_counter() - started
    if code:
        raise subprocess.SubprocessError(f"{command} exited {code}:\n{log.read_text()[-3000:]}")
    return seconds, peak / 1e9


def resumable_options(parser, name):
    """Add ``--results``, parse the arguments, and keep semisweep's home in that folder."""
    parser.add_argument("--results", type=Path, default=ROOT / "benchmarks/results" / name)
    options = parser.parse_args()
    options.results = options.results.absolute()
    options.results.mkdir(parents=True, exist_ok=True)
    os.environ["SEMISWEEP_HOME"] = str(options.results / "home")
    return options
