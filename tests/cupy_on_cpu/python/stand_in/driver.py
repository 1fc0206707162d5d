"""The stand-in driver, as Python sees it. Tests get this module from the `stand_in` fixture."""

import ctypes
import mmap
import os
import re
import subprocess
from pathlib import Path

import numpy as np


class Counters(ctypes.Structure):
    """Totals since the process began. A wait is any call that holds the host until a card has caught up."""

    _fields_ = [(name, ctypes.c_longlong) for name in ("launches", "waits", "uploaded_bytes", "downloaded_bytes")]


library = ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
counters = Counters.in_dll(library, "counters")
card_bytes = ctypes.c_longlong.in_dll(library, "card_bytes")  # the memory of each card; its `value` may be set

MOVE_TO_R11 = b"\x49\xbb"
JUMP_TO_R11 = b"\x41\xff\xe3"


def redirect_runtime(runtime):
    """CuPy links the CUDA runtime statically, so each function's first bytes become a jump to the stand-in's."""
    path = str(Path(runtime.__file__).resolve())
    mappings = Path("/proc/self/maps").read_text().splitlines()
    base = min(int(line.partition("-")[0], 16) for line in mappings if line.endswith(path))
    symbols = subprocess.check_output(["nm", path], text=True, env={"PATH": os.environ["PATH"]})
    for offset, name in re.findall(r"^(\w+) t (cuda\w+)$", symbols, re.MULTILINE):
        if replacement := getattr(library, f"stand_in_{name}", None):
            _overwrite(base + int(offset, 16), MOVE_TO_R11 + bytes(replacement) + JUMP_TO_R11)


def _overwrite(address, code):
    within_page = address % mmap.PAGESIZE
    access = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
    if ctypes.CDLL(None).mprotect(ctypes.c_void_p(address - within_page), within_page + len(code), access):
        raise OSError("CuPy's copy of the CUDA runtime cannot be made writable")
    ctypes.memmove(address, code, len(code))


def host_view(pointer, shape, dtype):
    """A card's memory as a NumPy array, once the current stream has done its work."""
    import cupy

    library.finish_stream(ctypes.c_void_p(cupy.cuda.get_current_stream().ptr))
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(pointer), dtype).reshape(shape)
