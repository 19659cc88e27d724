"""One safetensors file a trial, so that members can be regrouped and loading runs no code.

Tensors under ``state/`` continue training. Once a trial is done, those under ``model/`` are its
network's ``state_dict``.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from trainables.jobs import Curve
from trainables.storage import StoragePath


@dataclass
class History:
    """How far a trial has come. It travels with the weights, so the two always agree."""

    curve: Curve = field(default_factory=dict)
    seconds: float = 0.0
    state: dict[str, Tensor] = field(default_factory=dict)
    """As it was read, until `restore` has put it in a pack."""

    @property
    def epoch(self) -> int:
        return max(self.curve, default=0)

    def restore(self, state: Mapping[str, Tensor], member: int) -> None:
        for key, tensor in state.items():
            tensor[member] = self.state[f"state/{key}"]
        self.state = {}


def save(place: StoragePath, tensors: Mapping[str, Tensor], history: History, config: Any) -> None:
    notes = json.dumps([json.dumps(config, sort_keys=True), history.curve, history.seconds])
    own = {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}
    # A tensor, for safetensors gives no metadata when it loads from bytes.
    own["history"] = torch.frombuffer(bytearray(notes.encode()), dtype=torch.uint8)
    place.write(safetensors.torch.save(own))


def read(place: StoragePath, config_at: Callable[[int], Any]) -> History:
    """Empty if the file is missing, damaged or another config's: training then starts over."""
    try:
        tensors = safetensors.torch.load(place.read())
        config, curve, seconds = json.loads(tensors.pop("history").numpy().tobytes())
    except (FileNotFoundError, SafetensorError, KeyError, ValueError):
        return History()
    history = History({int(epoch): point for epoch, point in curve.items()}, seconds, tensors)
    return history if config == json.dumps(config_at(history.epoch), sort_keys=True) else History()
