"""Hyperparameter sweeps for semi-supervised training.

Each function does what the command of the same name does. They are imported on first use,
which keeps ``semisweep --help`` quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from trainables.errors import InputError, TrainingFailed

if TYPE_CHECKING:
    from sweeps.managing import (
        delete,
        export,
        list_sweeps,
        logs,
        report,
        resume,
        status,
        stop,
        submit,
    )
    from sweeps.preflight import check
    from sweeps.runner import run
    from sweeps.starter import init
    from sweeps.summary import Summary, SweepFailed
    from sweeps.training import train
    from trainables.serving.files import predict

__all__ = [
    "InputError",
    "Summary",
    "SweepFailed",
    "TrainingFailed",
    "check",
    "delete",
    "export",
    "init",
    "list_sweeps",
    "logs",
    "predict",
    "report",
    "resume",
    "run",
    "status",
    "stop",
    "submit",
    "train",
]

_HOMES = {
    "check": "sweeps.preflight",
    "init": "sweeps.starter",
    "predict": "trainables.serving.files",
    "run": "sweeps.runner",
    "train": "sweeps.training",
    "Summary": "sweeps.summary",
    "SweepFailed": "sweeps.summary",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'sweeps' has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, "sweeps.managing")), name)
