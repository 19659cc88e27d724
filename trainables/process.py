"""Sets a process up for quick and repeatable training."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


def configure_torch(threads: int) -> None:
    torch.set_num_threads(threads)
    torch.backends.cudnn.deterministic = True  # it costs a twentieth at most
    if _onednn_keeps_float32():
        # The only switch that sends float32 matmuls to oneDNN. On AMD's AVX-512 cores they run
        # twice as fast there as in MKL.
        torch.backends.mkldnn.matmul.fp32_precision = "bf16"  # type: ignore[attr-defined]


@contextmanager
def configured_torch(threads: int | None) -> Iterator[None]:
    """For training in a caller's process, whose settings and random state are put back after."""
    matmul: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, precision = torch.get_num_threads(), matmul.fp32_precision
    deterministic = torch.backends.cudnn.deterministic
    configure_torch(threads or before)
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count())):
            yield
    finally:
        torch.set_num_threads(before)
        matmul.fp32_precision, torch.backends.cudnn.deterministic = precision, deterministic


def _onednn_keeps_float32() -> bool:
    """The switch permits rounding to bfloat16, which x86 does only with AMX."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and not (
        torch.cpu._is_amx_tile_supported()
    )
