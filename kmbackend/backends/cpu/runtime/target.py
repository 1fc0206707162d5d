"""The vector instructions of the CPU that kernels are compiled for."""

from typing import Any

from llvmlite import binding
from numba import config


def _features() -> set[str]:
    """What Numba compiles for. `NUMBA_CPU_NAME` alone does not limit it; `NUMBA_CPU_FEATURES` does."""
    settings: Any = config  # its attributes are made at run time
    listed = binding.get_host_cpu_features().flatten() if settings.CPU_FEATURES is None else settings.CPU_FEATURES
    return {name[1:] for name in listed.split(",") if name.startswith("+")} if settings.ENABLE_AVX else set()


FEATURES = _features()
AVX512 = "avx512bw" in FEATURES
HAS_INT16 = AVX512 or "avx2" in FEATURES
HAS_VNNI = ("avx512vnni" if AVX512 else "avxvnni") in FEATURES
REGISTER = 16 if AVX512 else 8  # 32-bit lanes
