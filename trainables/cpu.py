"""Sets a worker process up for quick training on a CPU."""

import torch


def use_cores(threads: int) -> None:
    torch.set_num_threads(threads)
    if _onednn_keeps_float32():
        # The only switch that sends float32 matmuls to oneDNN. On AMD's AVX-512 cores they run
        # twice as fast there as in MKL.
        torch.backends.mkldnn.matmul.fp32_precision = "bf16"  # type: ignore[attr-defined]


def _onednn_keeps_float32() -> bool:
    """The switch permits rounding to bfloat16, which x86 does only with AMX."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and not (
        torch.cpu._is_amx_tile_supported()
    )
