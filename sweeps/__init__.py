"""Hyperparameter sweeps for semi-supervised training.

Each function does what the command of the same name does. They are imported on first use,
which keeps ``semisweep --help`` quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from trainables.errors import InputError

if TYPE_CHECKING:
    from sweeps.preflight import check
    from sweeps.runner import resume, run
    from sweeps.starter import init
    from sweeps.summary import Summary, SweepFailed

__all__ = ["InputError", "Summary", "SweepFailed", "check", "init", "resume", "run"]

_HOMES = {
    "check": "preflight",
    "init": "starter",
    "resume": "runner",
    "run": "runner",
    "Summary": "summary",
    "SweepFailed": "summary",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sweeps' has no attribute {name!r}")
    return getattr(import_module(f"sweeps.{_HOMES[name]}"), name)
