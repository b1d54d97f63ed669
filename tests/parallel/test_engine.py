import re
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from trace_lib import Engine, InputError, TraceLibError, map_reduce
from trace_lib.cli.engine_options import engine_options
from trace_lib.parallel import Report, resolve_engine
from trace_lib.parallel.unit import Span


def test_the_innermost_with_block_is_the_default():
    lasting = resolve_engine(None)
    assert resolve_engine("local") is lasting
    with Engine(workers=3) as outer:
        with Engine(workers=1) as inner:
            assert resolve_engine(None) is resolve_engine("local") is inner
            assert resolve_engine(outer) is outer
        assert resolve_engine(None) is outer
    assert resolve_engine(None) is lasting


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "dsak"}, "Did you mean 'dask'"),
        ({"workers": 0}, "at least 1, not 0"),
        ({"workers": "2"}, "not '2'"),
        ({"address": "tcp://127.0.0.1:1"}, "local engine takes no address"),
        ({"kind": "dask", "address": "tcp://127.0.0.1:1", "client": object()}, "not both"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        Engine(**options)


def test_a_bare_client_is_told_how_to_be_wrapped():
    with pytest.raises(InputError, match="client=client"):
        map_reduce(abs, [1], engine=object())


@pytest.mark.parametrize(
    ("kind", "package"), [("dask", "distributed"), ("mpi", "mpi4py"), ("spark", "pyspark")]
)
def test_a_missing_extra_gives_its_install_command(monkeypatch, kind, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(TraceLibError, match=rf"pip install 'trace-lib\[{kind}\]'"):
        Engine(kind)


def test_work_in_the_caller_imports_no_engine():
    program = "import sys, trace_lib; trace_lib.map_reduce(abs, [1]); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert not loaded & {"cloudpickle", "dask", "loky", "mpi4py", "numpy", "pyspark", "tqdm"}


def test_a_report_checked_on_paper():
    spans = [
        ("c", Span("north", 7, 1, 103.0, 1.0)),
        ("a", Span("north", 7, 1, 100.0, 3.0)),
        ("b", Span("south", 7, 1, 101.0, 2.0)),
    ]
    report = Report("", "dask", 2, 4.0, 100.0, spans)
    assert (report.units, report.busy_s, report.efficiency) == (3, 6, 0.75)
    assert report.timeline.values.tolist() == [
        ["a", 1, "north", 0, 3],
        ["b", 2, "south", 1, 3],
        ["c", 1, "north", 3, 4],
    ]


@pytest.mark.parametrize(
    ("workers", "expected"),
    [("1", ""), ("2", r"6 units on 2 local workers in [\d.]+ s, \d+% efficiency\n")],
)
def test_commands_report_efficiency_when_work_was_spread(workers, expected):
    @click.command()
    @engine_options
    def command(engine):
        for _ in range(2):
            click.echo(sum(map_reduce(abs, [-1, -2, -3], engine=engine, releases_gil=True)))

    result = CliRunner().invoke(command, ["--workers", workers], catch_exceptions=False)
    assert result.stdout == "6\n6\n"
    assert re.fullmatch(expected, result.stderr)
