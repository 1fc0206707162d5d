"""The CUDA back end with its real host code and its real kernels, built by g++ and run on the CPU."""

import ctypes
import hashlib
import os
import platform
import subprocess
import tempfile
import threading
from functools import cache
from pathlib import Path

import numpy as np

from kmbackend.backends.cuda.backend import KernelBackend
from kmbackend.backends.cuda.module import signatures
from tests.backends.cuda.device_arrays import DeviceArray, DeviceSparse, Namespace

HEADER = Path(__file__).with_name("cuda_on_cpu.h")
FLAGS = ["-std=c++17", "-O1", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-gnu-unique", "-shared", "-fPIC"]
FLAGS += ["-Wl,-Bsymbolic", *(["-march=native", "-fcf-protection=none"] if platform.machine() == "x86_64" else [])]
if os.environ.get("KMB_TEST_SANITIZE"):
    FLAGS += ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]

_one_launch = threading.Lock()


@cache
def _library(variant):
    """Builds are kept between runs, under a name that follows from all that goes into them."""
    launchers = "".join(f"LAUNCHER({name})\n" for name in signatures(variant))
    source = HEADER.read_text() + variant.source() + launchers
    folder = Path(tempfile.gettempdir()) / f"kmbackend-kernels-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    path = folder / f"{hashlib.sha256((source + str(FLAGS)).encode()).hexdigest()[:24]}.so"
    if not path.exists():
        draft = path.with_suffix(f".{os.getpid()}")
        plain = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        subprocess.run(["g++", *FLAGS, "-xc++", "-", "-o", draft], input=source, text=True, check=True, env=plain)
        draft.replace(path)
    return ctypes.CDLL(str(path))


def _by_value(argument):
    return np.array(np.uintp(argument.host.ctypes.data) if isinstance(argument, DeviceArray) else argument)


class EmulatedBackend(KernelBackend):
    name = "cuda:emulated"
    xp = Namespace()
    csr = DeviceSparse

    def to_host(self, array):
        return array.get() if isinstance(array, DeviceArray) else np.asarray(array)

    def function(self, variant, name):
        def launch(grid, block, arguments):
            values = [_by_value(argument) for argument in arguments]
            pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
            with _one_launch:
                launcher = getattr(_library(variant), f"launch_{name}")
                launcher.restype = ctypes.c_bool
                assert launcher(*grid, *block, pointers), f"threads of {name} wait at a barrier that others never reach"

        return launch


def emulated_backend():
    return EmulatedBackend()
