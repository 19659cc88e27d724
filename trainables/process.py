"""Configures PyTorch for quick and repeatable training."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch


@contextmanager
def configured_torch(threads: int | None) -> Iterator[None]:
    """Use ``threads``, or PyTorch's present number. The caller's settings are restored after."""
    matmul: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    cudnn, threads_before = torch.backends.cudnn, torch.get_num_threads()
    before, threads = (matmul.fp32_precision, cudnn.deterministic), threads or threads_before
    with ThreadPoolExecutor(1) as idle:
        try:
            if threads > 1 and "OMP_WAIT_POLICY" not in os.environ:
                idle.submit(_stop_openmp_spinning).result()
            torch.set_num_threads(threads)
            cudnn.deterministic = True  # it costs 5% at most
            if _is_amd() and _onednn_keeps_float32():
                # This is the only switch that sends float32 matmuls to oneDNN. On AMD's AVX-512
                # cores they run twice as fast there as in MKL. On Intel's they are slower.
                matmul.fp32_precision = "bf16"
            yield
        finally:
            torch.set_num_threads(threads_before)
            matmul.fp32_precision, cudnn.deterministic = before


def worker_device(gpus: float) -> torch.device:
    """Return the device of a worker that Ray gave ``gpus``. One that got none can still see one."""
    if not gpus or not torch.cuda.is_available():
        return torch.device("cpu")
    # Ray doesn't enforce GPU fractions, so cap the memory to protect the other workers.
    torch.cuda.set_per_process_memory_fraction(float(gpus))
    return torch.device("cuda")


@contextmanager
def borrowed_torch(threads: int | None) -> Iterator[None]:
    """Configure PyTorch to train in a caller's process, and restore its random state too."""
    with configured_torch(threads), torch.random.fork_rng(range(torch.cuda.device_count())):
        yield


def _stop_openmp_spinning() -> None:
    """Make waiting OpenMP threads sleep, for as long as the calling thread lives.

    By default they spin after every operation, which on busy cores starves the thread that they
    wait for. ``OMP_WAIT_POLICY`` is read only when PyTorch is imported, which a caller may have
    done. But GNU OpenMP also stops spinning while it has more threads than there are CPUs (see
    ``GOMP_SPINCOUNT`` in its manual), so this starts that many and leaves them idle.
    """
    torch.set_num_threads((os.cpu_count() or 1) + 1)
    torch.ones(1 << 16)


def _is_amd() -> bool:
    """Only AMD's processors have these instructions."""
    return bool(torch.cpu.get_capabilities().get("sse4a"))


@cache
def _onednn_keeps_float32() -> bool:
    """The switch permits rounding to bfloat16. oneDNN is known to do that only with AMX, and
    since that could change, a few products are checked too."""
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    if not has_avx512 or torch.cpu._is_amx_tile_supported():
        return False
    matmul: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        # Only the full 24 bits of float32 can tell this number from 1.
        shapes, value = ((64, 64), (256, 256), (8, 128, 128)), 1 + 2**-20
        factors = [(torch.full(s, value), torch.eye(s[-1]).expand(s).contiguous()) for s in shapes]
        return all(torch.equal(a @ identity, a) for a, identity in factors)
    finally:
        matmul.fp32_precision = before
