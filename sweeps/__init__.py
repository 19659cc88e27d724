"""Runs hyperparameter sweeps for semi-supervised training.

Most functions do what the command of the same name does. They are imported on first use,
which keeps ``semisweep --help`` quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from trainables.errors import InputError, TrainingFailed

if TYPE_CHECKING:
    from sweeps.commands.check import check
    from sweeps.commands.delete import delete
    from sweeps.commands.export import export
    from sweeps.commands.init import init
    from sweeps.commands.inspecting import study, trials
    from sweeps.commands.list_sweeps import list_sweeps
    from sweeps.commands.load import load
    from sweeps.commands.logs import logs
    from sweeps.commands.report import report
    from sweeps.commands.resume import resume
    from sweeps.commands.run import run
    from sweeps.commands.status import status
    from sweeps.commands.stop import stop
    from sweeps.commands.submit import submit
    from sweeps.commands.suggest import suggest
    from sweeps.commands.train import train
    from sweeps.results.summary import Summary, SweepFailed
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
    "load",
    "logs",
    "predict",
    "report",
    "resume",
    "run",
    "status",
    "stop",
    "study",
    "submit",
    "suggest",
    "train",
    "trials",
]

_NOT_IN_COMMANDS = {
    "predict": "trainables.serving.files",
    "study": "sweeps.commands.inspecting",
    "trials": "sweeps.commands.inspecting",
    "Summary": "sweeps.results.summary",
    "SweepFailed": "sweeps.results.summary",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'sweeps' has no attribute {name!r}")
    return getattr(import_module(_NOT_IN_COMMANDS.get(name, f"sweeps.commands.{name}")), name)
