"""import-linter compares siblings, so it misses a ring that runs through a package's own `__init__.py`."""

from graphlib import TopologicalSorter

import pytest

grimp = pytest.importorskip("grimp", reason="it comes with the extra `lint`")


def test_no_module_is_in_an_import_ring():
    graph = grimp.build_graph("kmbackend", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # raises CycleError, which names a ring
    assert order.index("kmbackend.backends.protocol") < order.index("kmbackend.engine.lloyd")
