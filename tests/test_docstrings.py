"""Each public function lists its parameters, and has an example that runs."""

import doctest
import inspect
from importlib import import_module
from importlib.util import find_spec

import matplotlib.pyplot as plt
import pytest

from tests.test_docs import MODULES


def public(module):
    package = import_module(f"trace_lib{module}")
    names = [name for name in package.__all__ if name != "SchedulingEnv" or find_spec("gymnasium")]
    return {name: getattr(package, name) for name in names if callable(getattr(package, name))}


# All plots take a table and an Axes, so their docstrings name only the table and their options.
@pytest.mark.parametrize("module", [module for module in MODULES if module != ".plots"])
def test_functions_have_parameters_and_examples(module):
    lacking = [
        name
        for name, function in public(module).items()
        if inspect.isfunction(function) and inspect.signature(function).parameters
        if "pool" not in inspect.signature(function).parameters  # help(borg) has a table's options
        if not ("Parameters\n" in function.__doc__ and ">>>" in function.__doc__)
    ]
    assert lacking == []


@pytest.mark.parametrize("module", MODULES)
@pytest.mark.filterwarnings("ignore::trace_lib.TraceWarning")
def test_examples_run(module, tmp_path, monkeypatch):
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for name, member in public(module).items():
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        for example in doctest.DocTestFinder().find(member, name, globs=public(module)):
            runner.run(example)
        plt.close("all")
    assert runner.tries > 0
    assert runner.failures == 0
