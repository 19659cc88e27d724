"""One safetensors file a trial, so that members can be regrouped and loading runs no code.

Tensors under ``state/`` continue training. Once a trial is done, those under ``model/`` are its
network's ``state_dict``.
"""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from trainables.jobs import Curve


@dataclass
class History:
    """How far a trial has come. It travels with the weights, so the two always agree."""

    curve: Curve = field(default_factory=dict)
    seconds: float = 0.0

    @property
    def epoch(self) -> int:
        return max(self.curve, default=0)


def save(path: Path, tensors: Mapping[str, Tensor], history: History, config: Any) -> None:
    metadata = {
        "config": json.dumps(config, sort_keys=True),
        "curve": json.dumps(history.curve),
        "seconds": str(history.seconds),
    }
    partial = path.with_suffix(f".{os.getpid()}.partial")
    try:
        own = {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}
        save_file(own, partial, metadata)
        partial.replace(path)
    except SafetensorError as error:
        raise OSError(f"can't write {path}: {error}") from error
    finally:
        partial.unlink(missing_ok=True)


def read_history(path: Path, config_at: Callable[[int], Any]) -> History:
    """Empty if the file is missing, damaged or another config's: training then starts over."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
    except (FileNotFoundError, SafetensorError):
        return History()
    curve = {int(epoch): point for epoch, point in json.loads(metadata["curve"]).items()}
    history = History(curve, float(metadata["seconds"]))
    is_own = metadata["config"] == json.dumps(config_at(history.epoch), sort_keys=True)
    return history if is_own else History()


def restore(path: Path, state: Mapping[str, Tensor], member: int) -> None:
    with safe_open(path, "pt") as file:
        for key, tensor in state.items():
            tensor[member] = file.get_tensor(f"state/{key}")
