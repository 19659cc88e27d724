"""Layers that are written for speed, against PyTorch's own."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import max_pool2d

from benchmarks.peers import plain_conformer
from tests.helpers.training import assert_close
from trainables.models.conformer import Conformer
from trainables.models.convolutional import Halve
from trainables.models.layers import Dropout, length_mask, log_softmax


@given(st.lists(st.integers(1, 120) | st.just(450), min_size=1, max_size=4))
def test_the_conformer_equals_one_that_computes_its_padding(lengths):
    torch.manual_seed(0)
    settings = {"width": 8, "blocks": 2, "heads": 2, "kernel": 5, "stride": 3, "dropout": 0}
    ours, plain = (cls(4, **settings).double() for cls in (Conformer, plain_conformer.Conformer))
    plain.load_state_dict(ours.state_dict())
    given = torch.randn(len(lengths), max(lengths), 4).double(), torch.tensor(lengths)
    results = []
    for network in (ours, plain):
        frames, kept = network(*given)
        real = frames[length_mask(kept, frames.shape[1])]
        real.sin().mean().backward()
        results.append([real, kept, {name: w.grad for name, w in network.named_parameters()}])
    assert_close(*results, 1e-4)  # the positions are float32


@given(st.integers(2, 9), st.integers(2, 9))
def test_halving_without_a_gradient_is_max_pooling(height, width):
    maps = torch.randn(2, 3, height, width, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        assert torch.equal(Halve()(maps), max_pool2d(maps, 2))


@pytest.mark.parametrize("fraction", [0.01, 0.1, 0.5, 0.9])
def test_dropout_drops_its_fraction_at_random_and_keeps_the_mean(fraction):
    torch.manual_seed(0)
    outputs = Dropout(fraction)(torch.ones(100_001, 7))
    dropped = (outputs == 0).double()
    assert dropped.mean(0).tolist() == pytest.approx([fraction] * 7, abs=0.006)
    assert outputs.mean() == pytest.approx(1, abs=0.02)
    assert_close(dropped.T.corrcoef(), torch.eye(7).double(), 0.02)


@pytest.mark.parametrize("classes", [2, 15, 16])
def test_log_shares_is_a_log_softmax(classes):
    scores = torch.randn(3, 5, classes, generator=torch.Generator().manual_seed(0)).double()
    assert_close(log_softmax(scores), scores.log_softmax(-1))
