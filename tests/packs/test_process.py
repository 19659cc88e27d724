import subprocess
import sys

PROGRAM = """
import torch
from trainables.process import configure_torch

configure_torch(1)
a, b = torch.randn(2, 8, 256, 256)
print(((a @ b).double() - a.double() @ b.double()).abs().max().item())
"""


def test_a_workers_matmul_keeps_float32_precision():
    """Rounding the factors to bfloat16 would be out by about 0.2."""
    error = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, check=True).stdout
    assert float(error) < 1e-3
