"""A backbone θ with its supervised head φ and, for some methods, its unsupervised head η."""

from typing import Any

from torch import Tensor, nn


class Network(nn.Module):
    def __init__(
        self, backbone: nn.Module, supervised: nn.Module, unsupervised: nn.Module | None
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.supervised = supervised
        self.unsupervised = unsupervised

    def forward(self, inputs: Tensor, head: str = "supervised") -> Any:
        return getattr(self, head)(self.backbone(inputs))
