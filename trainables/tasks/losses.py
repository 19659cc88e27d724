"""Losses over a pack's outputs. The leading dimension ``P`` counts its members."""

import torch
from torch import Tensor


def cross_entropy(logits: Tensor, probabilities: Tensor) -> Tensor:
    """``[P, B]``, from logits ``[P, B, C]`` and targets that broadcast to them."""
    return -(logits.log_softmax(-1) * probabilities).sum(-1)


def info_nce(views: Tensor, temperature: float) -> Tensor:
    """``[P]``: how badly each example finds its other view among the batch's, both ways round.

    ``views [P, 2B, D]`` holds every first view, then every second.
    """
    scale = (torch.linalg.vector_norm(views, dim=-1, keepdim=True) + 1e-20).reciprocal()
    first, second = (views * (scale * temperature**-0.5)).chunk(2, dim=1)
    similarity = torch.bmm(first, second.mT)
    forward = similarity.log_softmax(2).diagonal(dim1=1, dim2=2)
    backward = similarity.log_softmax(1).diagonal(dim1=1, dim2=2)
    return (forward + backward).mean(1) * -0.5
