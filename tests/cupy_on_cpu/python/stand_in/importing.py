"""Changes CuPy's modules as they are imported, so that a process that needs no CuPy loads none."""

import sys
from importlib import import_module
from importlib.machinery import PathFinder
from pkgutil import resolve_name

PATCHES = {
    "cupy_backends.cuda.api.runtime": "stand_in.driver:redirect_runtime",
    "cupy_backends.cuda.libs": "stand_in.importing:replace_bindings",
    "cupy.cuda.compiler": "stand_in.compiler:patch_compiler",
    "cupy.cuda.thrust": "stand_in.thrust:patch_sorts",
    "cupyx.cusparse": "stand_in.sparse:patch_wrappers",
    "cupy": "stand_in.compiler:expose_allocations",
}


class StandInFinder:
    def find_spec(self, name, path, target=None):
        if name not in PATCHES or not (spec := PathFinder.find_spec(name, path)):
            return None
        execute = spec.loader.exec_module

        def execute_and_patch(module):
            execute(module)
            resolve_name(PATCHES[name])(module)

        spec.loader.exec_module = execute_and_patch
        return spec


def replace_bindings(libraries):
    for name in ("cublas", "cusparse"):
        binding = import_module(f"stand_in.{name}")
        sys.modules[f"{libraries.__name__}.{name}"] = binding
        setattr(libraries, name, binding)
