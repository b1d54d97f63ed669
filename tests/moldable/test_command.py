import subprocess
import sys

import pytest


@pytest.fixture
def problem(tmp_path):
    path = tmp_path / "problem.in"
    path.write_text("{meta: {n: 1, m: 2, k: 1}, cpudata: {t1: [8, 5]}, gpudata: {t1: 6.5}}")
    return path


@pytest.mark.parametrize(
    ("flags", "lines"),
    [
        ([], ["prio: lpt", "seq_only: 0", "makespan: 5.0"]),
        (["-s", "-p", "ratio"], ["prio: ratio", "seq_only: 1", "makespan: 6.5"]),
        (["--compat"], ["prio: None", "seq_only: 0", "makespan: 5.0"]),
        (["--algorithm", "best"], ["makespan: 5.0"]),
    ],
)
def test_the_printed_lines(cli, problem, flags, lines):
    first, *rest = cli("moldable", "-i", problem, *flags).stdout.splitlines()
    assert float(first.removeprefix("total_solve_time: ")) >= 0
    assert rest == [*lines, "lower_bound: 5.0"]


def test_the_time_limit_is_reported_on_standard_error(cli, problem):
    result = cli("moldable", "-i", problem, "--algorithm", "approx32", "--time-limit", 1e-9)
    assert result.exit_code == 0
    assert "time limit" in result.stderr
    assert len(result.stdout.splitlines()) == 3


def test_bad_input(cli, problem):
    problem.write_text(problem.read_text().replace("6.5", "-1"))
    result = cli("moldable", "-i", problem)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "Task t1" in result.stderr


def test_the_instance_is_never_overwritten(cli, problem):
    before = problem.read_text()
    assert "different files" in cli("moldable", "-i", problem, "--csv", problem).stderr
    assert problem.read_text() == before


@pytest.mark.skipif(sys.platform == "win32", reason="calls the C library by its POSIX name")
def test_what_the_solver_prints_stays_out_of_the_output(problem):
    script = """
import ctypes
from trace_lib.cli import main
from trace_lib.moldable import approximations
milp = approximations.milp
approximations.milp = lambda *a, **k: ctypes.CDLL(None).puts(b"stray") and milp(*a, **k)
main()
"""
    command = [sys.executable, "-c", script, "moldable", "-i", problem, "--algorithm", "approx32"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [line.split(":")[0] for line in lines] == ["total_solve_time", "makespan", "lower_bound"]
