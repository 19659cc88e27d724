"""Models and a method as users would write them, for specs to name."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from trainables.methods.base import Method, Params, log_range
from trainables.settings import Positive


def dense(input_shape, width=16, layers=None):
    return nn.Sequential(nn.Linear(input_shape[0], width), nn.Tanh(), nn.Dropout(0.1))


def lenient(input_shape, **settings):
    return dense(input_shape)


class Awkward(nn.Module):
    """Tied, frozen, lazy and unused weights, and a branch on a value, which vmap refuses."""

    def __init__(self, input_shape):
        super().__init__()
        self.frozen = nn.Linear(input_shape[0], 24).requires_grad_(False)
        self.lazy, self.unused = nn.LazyLinear(24), nn.Linear(2, 2)
        self.first, self.second = nn.Linear(24, 24), nn.Linear(24, 24)
        self.second.weight = self.first.weight

    def forward(self, rows):
        hidden = self.second(self.first(self.lazy(self.frozen(rows))).tanh())
        return hidden if hidden.abs().max() < 1e6 else hidden.tanh()


class _Cube(torch.autograd.Function):
    @staticmethod
    def forward(context, values):
        context.save_for_backward(values)
        return values**3

    @staticmethod
    def backward(context, gradient):
        return gradient * 3 * context.saved_tensors[0] ** 2


class BackwardOnly(nn.Linear):
    def __init__(self, input_shape):
        super().__init__(input_shape[0], 16)

    def forward(self, rows):
        return _Cube.apply(super().forward(rows).tanh())


class Indexing(nn.Linear):
    """On a GPU, an ``index`` beyond its features trips a device-side assert."""

    def __init__(self, input_shape, index):
        super().__init__(input_shape[0], 16)
        self.index = index

    def forward(self, rows):
        hidden = super().forward(rows)
        index = torch.tensor([self.index * rows.is_cuda], device=rows.device)
        return hidden + hidden.index_select(1, index)


class Viewing(nn.Module):
    """``view`` needs the plain memory layout."""

    def __init__(self, input_shape):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(input_shape[0], 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3, 2)
        )

    def forward(self, images):
        return self.layers(images).view(len(images), -1)


class Recurrent(nn.Module):
    def __init__(self, input_shape):
        super().__init__()
        self.lstm = nn.LSTM(input_shape[0], 12, batch_first=True)

    def forward(self, frames, lengths):
        packed = pack_padded_sequence(frames, lengths.cpu(), batch_first=True, enforce_sorted=False)
        return pad_packed_sequence(self.lstm(packed)[0], batch_first=True)


def frozen_below(input_shape):
    frozen = nn.Sequential(nn.Linear(input_shape[0], 8), nn.BatchNorm1d(8, affine=False))
    parts = frozen.requires_grad_(False), nn.BatchNorm1d(8).requires_grad_(False)
    return nn.Sequential(*parts, nn.BatchNorm1d(8))


def unflattened(input_shape):
    return nn.Unflatten(1, (2, -1))


class EntropyParams(Params):
    per_member = Params.per_member | {"lr", "weight"}

    lr: Positive = 0.003
    weight: Positive = 0.1


def entropy(pack, batch):
    logits = pack.forward(batch)
    return -(logits.softmax(-1) * logits.log_softmax(-1)).sum(-1).mean(1)


class Entropy(Method):
    params = EntropyParams

    def space(self, dataset):
        return {"lr": log_range(1e-3, 1e-2), "weight": log_range(0.01, 1)}

    def steps(self, params):
        return 20 * params.epochs

    def train_epoch(self, pack, task, epoch):
        for live in pack.phase("train", epoch, [20] * len(pack)):
            live.record(
                "supervised_loss", live.accumulate(task.supervised_loss, task.labeled(live))
            )
            live.accumulate(entropy, task.unlabeled(live), live.scalar("weight"))
            live.step(live.scalar("lr"))
