"""Imports run one way, between modules and between packages."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "trace_lib"
FILES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imported_by(module):
    """The library's modules that one names anywhere, inside functions and for types too."""
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.ImportFrom) and node.module in FILES:
            for alias in node.names:
                inner = f"{node.module}.{alias.name}"
                yield inner if inner in FILES else node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in FILES)


@pytest.mark.parametrize("depth", [2, 9], ids=["packages", "modules"])
def test_there_is_no_import_cycle(depth):
    def unit(module):
        return ".".join(module.split(".")[:depth])

    graph = {unit(module): set() for module in FILES}
    for module in FILES.keys() - {"trace_lib.sim.traces"}:  # it only lends `sim` replay's names
        graph[unit(module)] |= set(map(unit, imported_by(module))) - {unit(module)}
    order = list(TopologicalSorter(graph).static_order())
    assert order.index(unit("trace_lib.history.views")) < order.index(unit("trace_lib.borg.load"))
