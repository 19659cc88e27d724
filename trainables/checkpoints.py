"""Each trial has one safetensors file, so members can be regrouped and loading runs no code.

The tensors under ``state/`` resume training. Once a trial is done, those under ``model/`` are its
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
    """This records a trial's progress. It is saved with the weights, so the two always agree."""

    curve: Curve = field(default_factory=dict)
    seconds: float = 0.0
    state: dict[str, Tensor] = field(default_factory=dict)
    """This holds the checkpoint's tensors until `restore` has copied them into a pack."""

    @property
    def epoch(self) -> int:
        return max(self.curve, default=0)

    def restore(self, state: Mapping[str, Tensor], member: int) -> None:
        for key, tensor in state.items():
            tensor[member] = self.state[f"state/{key}"]
        self.state = {}


def serialise(tensors: Mapping[str, Tensor], history: History, config: Any) -> bytes:
    metadata = json.dumps([json.dumps(config, sort_keys=True), history.curve, history.seconds])
    copies = {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}
    # The history is a tensor, because safetensors returns no metadata when it loads from bytes.
    copies["history"] = torch.frombuffer(bytearray(metadata.encode()), dtype=torch.uint8)
    return safetensors.torch.save(copies)


def read(path: StoragePath, config_at: Callable[[int], Any]) -> History:
    """Return a checkpoint's history, which is empty if it is missing, damaged or another config's.

    Training then starts over from the first epoch.
    """
    try:
        tensors = safetensors.torch.load(path.read())
        config, curve, seconds = json.loads(tensors.pop("history").numpy().tobytes())
    except (FileNotFoundError, SafetensorError, KeyError, ValueError):
        return History()
    history = History({int(epoch): point for epoch, point in curve.items()}, seconds, tensors)
    return history if config == json.dumps(config_at(history.epoch), sort_keys=True) else History()
