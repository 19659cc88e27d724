"""How many workers a sweep plans for."""

import sys

import pytest
import torch

from dashboards.live import PlainView
from sweeps.execution.embedded_ray import ray_session
from sweeps.execution.resources import Node, allocate
from sweeps.spec.loading import load_spec
from sweeps.spec.preparing import prepare
from tests.helpers.sweeps import QUICK


def prepared(**resources):
    return prepare(load_spec(QUICK | {"resources": resources}, {"search.trials": 64}))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a usable GPU")
@pytest.mark.slow
def test_a_gpu_that_pytorch_cannot_use_leaves_a_worker_to_each_core(monkeypatch, capsys):
    from sweeps.execution.capacity import Capacity

    def planned(**resources):
        found = Capacity(prepared(**resources), PlainView(), lambda: True).allocation
        return found.workers, found.cpus, found.gpus

    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 10, "GPU": 1}')
    with ray_session():
        assert planned() == (10, 1, 0)
        assert ("has a GPU that PyTorch" in capsys.readouterr().err) == (sys.platform != "darwin")
        monkeypatch.setattr("sweeps.execution.nodes._HAS_NO_CUDA", True)
        assert (planned(workers=4), capsys.readouterr().err) == ((4, 2, 0), "")


@pytest.mark.parametrize(
    ("node", "resources", "workers", "unstarted", "more"),
    [
        (Node(4, 1), {}, 1, None, 0),
        (Node(4, 1), {"pack": 8}, 1, 56, 7),
        (Node(4, 1), {"pack": 8}, 1, 7, 0),
        (Node(4, 1), {"pack": 8}, 0, 0, 1),
        (Node(4, 0), {}, 4, 60, 12),
        (Node(4, 0), {"workers": 3}, 1, 60, 2),
        (Node(4, 0), {"workers": 3}, 1, 0, 0),
    ],
)
def test_no_more_nodes_are_asked_for_than_would_pay(node, resources, workers, unstarted, more):
    allocation = allocate(prepared(**resources), [node], shared=True)
    assert allocation.worth_adding(workers, unstarted) == more


def test_a_worker_must_fit_on_one_node():
    found = allocate(prepared(), [Node(0, 0), Node(32, 0), Node(4, 2), Node(16, 1)], shared=True)
    assert (found.workers, found.cpus, found.gpus) == (3, 2, 1)
    assert found.workers_that_fit([Node(8, 8), Node(1, 1)]) == 4
