"""The source compiles for real cards, and launches are checked."""

import ctypes
import os
import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from kmbackend.backends.cuda.module import OPTIONS, VARIANTS, Kernels, SearchVariant, TensorVariant, signatures

# Slow, and they need NVRTC. Once asked for, they fail if it is missing.
thorough = pytest.mark.skipif(not os.environ.get("KMB_TEST_COMPILERS"), reason="KMB_TEST_COMPILERS is not set")


def compile_with_nvrtc(source, options):
    """The PTX and the log. Machine code is made too, if the options name a real architecture."""
    folders = find_spec("nvidia").submodule_search_locations  # PyTorch may have brought a second NVRTC
    path = max((path for top in folders for path in Path(top).rglob("libnvrtc.so.*")), key=lambda path: path.name)
    for builtins in path.parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))
    nvrtc, program = ctypes.CDLL(str(path)), ctypes.c_void_p()
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernels.cu", 0, None, None) == 0
    status = nvrtc.nvrtcCompileProgram(
        program, len(options), (ctypes.c_char_p * len(options))(*map(str.encode, options))
    )

    def fetch(what):
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, text)
        return text.value.decode()

    assert status == 0, fetch("ProgramLog")
    return fetch("PTX"), fetch("ProgramLog")


def as_cupy_does(architecture):
    return [*OPTIONS, f"-arch={architecture}", "-ftz=true", "--device-as-default-execution-space"]


@thorough
@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_89", "sm_90"])
@pytest.mark.parametrize("d", [16, 128, 300, 352, 384, 768])
def test_the_tensor_screen_keeps_its_rows_in_registers(d, architecture):
    source = TensorVariant.for_width("float", d).source()
    ptx, log = compile_with_nvrtc(source, [*as_cupy_does(architecture), "--ptxas-options=-v"])
    assert "mma.sync" in ptx
    assert re.findall(r"(\d+) bytes spill stores", log) == ["0"] * 3


@thorough
def test_the_float32_screen_keeps_its_sums_in_registers():
    log = compile_with_nvrtc(VARIANTS[0].source(), [*as_cupy_does("sm_90"), "--ptxas-options=-v"])[1]
    assert re.findall(r"properties for screen\n.*?(\d+) bytes spill stores", log) == ["0"]


@thorough
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("variant", [*VARIANTS, SearchVariant(), TensorVariant.for_width("double", 40)], ids=str)
def test_nvrtc_compiles_what_the_host_code_launches(variant, architecture):
    ptx, log = compile_with_nvrtc(variant.source(), as_cupy_does(architecture))
    assert not log
    entries = re.findall(r"\.entry (\w+)\((.*?)\)", ptx, re.DOTALL)
    sizes = {name: [int(bits) // 8 for bits in re.findall(r"\.param \.\w(\d+)", listed)] for name, listed in entries}
    assert sizes == {
        name: [8 if parameter.pointer else parameter.dtype.itemsize for parameter in signature.parameters]
        for name, signature in signatures(variant).items()
    }
    # Only operations with an explicit rounding are safe from being fused by the assembler.
    assert not re.search(r"\s(add|sub|mul)\.f64", ptx)
    assert ptx.count("cvt.f64.f32") > 0 or variant.value == "double"


@pytest.mark.parametrize(
    "values",
    [np.zeros((2, 1), np.float32), np.zeros((2, 2))[:, :1], [[0.0], [0.0]]],
    ids=["type", "strides", "library"],
)
def test_a_launch_refuses_an_array_that_a_kernel_would_misread(values):
    kernels = Kernels(VARIANTS[0], None, np.ndarray)
    with pytest.raises(TypeError, match="add_lines: values must be a C-ordered float64 array"):
        kernels.blocks("add_lines", 1, values, 2, 0, 1, np.zeros(1))
