"""Builds CUDA source with g++, in place of NVRTC. Builds are kept between runs."""

import fcntl
import hashlib
import os
import re
import subprocess
from functools import cache
from pathlib import Path

SANITIZE = bool(os.environ.get("STAND_IN_SANITIZE"))
PACKAGES = Path(os.environ["STAND_IN_PACKAGES"])
INCLUDE = Path(__file__).parents[2] / "include"
CUPY_INCLUDE = PACKAGES / "cupy/_core/include"

FLAGS = ["-std=c++17", "-w", "-fpermissive", "-fPIC", "-march=native", "-fno-exceptions", "-fcf-protection=none"]
FLAGS += ["-ffp-contract=off", "-fno-strict-aliasing", "-fno-gnu-unique", "-fno-semantic-interposition", "-O1", "-pipe"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g1"]
STDIN = ["-xc++", "-"]
LINKING = ["-shared", "-Wl,-Bsymbolic"]
LEAN_LINKING = ["-nostdlib", "-lgcc"]  # quicker, and the driver has loaded the other libraries

KERNEL_NAME = re.compile(r"__global__\s+void\s+(?:__launch_bounds__\s*\(.*?\)\s*)?(\w+)\s*\(")
DYNAMIC_SHARED = re.compile(r"extern\s+__shared__\s+(?:__align__\(\w+\)\s+)?([\w :<>]+?)\s+(\w+)\[\];")


def patch_compiler(compiler):
    compiler._compile_module_with_cache = compile_module


def expose_allocations(cupy):
    """The address sanitizer sees where an array ends only if no pool stands between."""
    if SANITIZE:
        cupy.cuda.set_allocator(None)


def compile_module(source, options=(), *, name_expressions=None, **_):
    import cupy

    macros = [option for option in options if option.startswith("-D")]
    templates = {expression: f"instance_{number}" for number, expression in enumerate(name_expressions or ())}
    module = cupy.cuda.function.Module()
    module.load_file(str(_library(source, macros, templates)))
    module._set_mapping(templates)
    return module


def _library(source, macros, templates):
    if "cupy/carray.cuh" in source:  # one of CuPy's own
        flags = ["-include", _precompiled_header(), *LEAN_LINKING]
    else:
        flags = ["-include", "cuda_on_cpu.h", *(SANITIZERS if SANITIZE else LEAN_LINKING)]

    def build(path):
        kernels = templates or {name: name for name in _kernel_names(source, macros)}
        _gcc(*STDIN, *macros, *LINKING, *flags, "-o", path, source=_for_the_cpu(source, kernels))

    return _built(_folder() / f"{_digest(source, macros, templates, flags)}.so", build)


def _kernel_names(source, macros):
    without_includes = re.sub(r"^\s*#\s*include.*", "", source, flags=re.MULTILINE)
    return KERNEL_NAME.findall(_gcc(*STDIN, *macros, "-E", "-P", source=without_includes))


def _for_the_cpu(source, kernels):
    cooperative = int(bool(re.search(r"__sync|_sync\b", source)))
    text = DYNAMIC_SHARED.sub(r"\1* const \2 = (\1*)dynamic_shared_memory;", source)
    text = text.replace("static __shared__", "__shared__")
    return text + "".join(f"\nENTRY({name}, {cooperative}, {kernel})" for kernel, name in kernels.items())


@cache
def _precompiled_header():
    """The name to include. g++ takes the precompiled form that lies beside it."""
    header = _folder() / "with_cupy.h"
    _built(header.with_suffix(".h.gch"), lambda path: _gcc("-xc++-header", INCLUDE / header.name, "-o", path))
    return str(header)


@cache
def _folder():
    """Its name follows from all that goes into every build, the processor's features included."""
    headers = [path.read_text() for path in sorted(INCLUDE.rglob("*.h"))]
    predefined = _gcc(*STDIN, "-E", "-dM")
    folder = PACKAGES / f"kernels-{_digest(headers, Path(__file__).read_text(), predefined)}"
    folder.mkdir(exist_ok=True)
    return folder


def _digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def _built(path, build):
    """Calls `build` unless the file is there. Of processes that need the same file, one builds it."""
    if not path.exists():
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                build(path.with_suffix(".draft"))
                path.with_suffix(".draft").replace(path)
    return path


def _gcc(*arguments, source=""):
    folders = [f"-I{folder}" for folder in (INCLUDE, CUPY_INCLUDE, CUPY_INCLUDE / "cupy/_cccl/libcudacxx")]
    command = ["g++", *FLAGS, *folders, *arguments]
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    result = subprocess.run(command, input=source, env=environment, text=True, capture_output=True, check=False)
    if result.returncode:
        raise NotImplementedError(f"g++ cannot build this module for the stand-in:\n{result.stderr[:4000]}")
    return result.stdout
