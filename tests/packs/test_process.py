import resource
import sys

import pytest
import torch

from trainables import process
from trainables.process import configured_torch


@pytest.mark.parametrize("knows_of_amx", [True, False])
def test_a_workers_matmul_keeps_float32_precision(monkeypatch, knows_of_amx):
    """Rounding the factors to bfloat16, as a CPU with AMX may, would be out by about 0.2."""
    monkeypatch.setattr(process, "_is_amd", lambda: True)
    if not knows_of_amx:
        monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    monkeypatch.setattr(process, "_onednn_keeps_float32", process._onednn_keeps_float32.__wrapped__)
    a, b = torch.randn(2, 8, 256, 256)
    with configured_torch(1):
        assert ((a @ b).double() - a.double() @ b.double()).abs().max() < 1e-3


@pytest.mark.skipif(sys.platform != "linux", reason="needs GNU OpenMP")
def test_threads_sleep_between_operations_though_pytorch_is_already_imported():
    """A thread that spins never gives up its core, and one that sleeps does so each time."""
    values = torch.ones(1 << 17)
    with configured_torch(2):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
        for _ in range(500):
            values.add_(sum(range(5000)))
        assert resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - before > 250
    assert torch.get_num_threads() == 1
