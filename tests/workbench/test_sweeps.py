"""Sweeps with real kernels."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import psutil
import pytest

import trace_lib as tl
from tests.workbench.building import SAVE, processes_in, write_notebook
from trace_lib.workbench import runner

FIXTURE = Path(__file__).parents[1] / "fixtures" / "sweep-v1"


def test_values_arrive_unchanged_and_each_run_starts_clean(tmp_path):
    values = ['it\'s "q" \\n{x}\n', "../../up", "=1+1", "007"]
    write_notebook(
        "books/n.ipynb",
        "text = ''\npair = (0, 0)\ncount = 0",
        SAVE + "import builtins, sys, ipykernel, numpy",
        "leaked = hasattr(builtins, 'mark') or 'MARK' in os.environ or os.getcwd() == '/'\n"
        "builtins.mark = os.environ['MARK'] = '1'; os.chdir('/')",
        "save(seen=repr((text, pair, count)), leaked=leaked, draw=numpy.random.rand(), "
        "python=sys.executable, transport=ipykernel.get_connection_info(unpack=True)['transport'])",
        kernel="another-machine",
    )
    out = tmp_path / ("long {name} " * 12)
    runs = tl.sweep(
        "books/n.ipynb",
        grid={"text": np.array(values)},
        parameters={"pair": (1, 2), "count": np.int64(3)},
        out=out,
        engine=tl.Engine(workers=2),
    )
    results = tl.read_sweep(out)
    assert list(runs["status"]) == ["ok"] * 4
    assert list(results["text"]) == values
    assert list(results["seen"]) == [repr((value, (1, 2), 3)) for value in values]
    assert not results["leaked"].any()
    assert results["draw"].nunique() == 4
    assert set(results["python"]) == {sys.executable}
    assert set(results["transport"]) == {"ipc"}
    assert {path.name for path in tmp_path.iterdir()} == {"books", out.name}
    assert Path.cwd() == tmp_path
    assert "'=1+1" in (out / "runs.csv").read_text()
    executed = nbformat.read(out / runs["folder"][3] / "notebook.ipynb", 4)
    nbformat.validate(executed)
    assert executed.metadata.papermill.parameters == {"text": "007", "pair": [1, 2], "count": 3}
    provenance = json.loads((out / runs["folder"][3] / "run.json").read_text())
    assert provenance["versions"]["pandas"] == pd.__version__


def test_no_failure_looks_like_a_success_and_only_failures_run_again(cli, tmp_path):
    write_notebook(
        "n.ipynb",
        "how = ''",
        SAVE + "import sys, time\nsave(answer=42)\n"
        "if how != 'fine': os.posix_spawnp('sleep', ['sleep', '600'], os.environ, setsid=True)\n"
        "fate = 'fine' if os.access('mended', os.R_OK) else how",
        "if fate == 'raise': 1 / 0\nif fate == 'exit': sys.exit(0)\n"
        "if fate == 'quit': os._exit(0)\nif fate == 'kill': os.kill(os.getpid(), 9)",
        "done = True",
    )
    command = ("sweep", "n", "--grid", "how=raise,exit,quit,kill,fine", "--out", "out")
    result = cli(*command, "--workers", 3)
    assert result.exit_code == 1
    assert "how='raise': cell 4 (In [4]): ZeroDivisionError" in result.stderr
    runs = pd.read_csv("out/runs.csv")
    assert list(runs["status"]) == ["failed"] * 4 + ["ok"]
    causes = ["ZeroDivisionError", "sys.exit(0)", "exited early", "was killed"]
    for cause, error, folder in zip(causes, runs["error"], runs["folder"], strict=False):
        assert error.startswith("cell 4")
        assert cause in error
        cells = nbformat.read(f"out/{folder}/notebook.ipynb", 4).cells
        assert [cell.metadata.papermill.status for cell in cells[-2:]] == ["failed", "pending"]
    with pytest.warns(tl.TraceWarning, match="4 of 5 points failed"):
        assert tl.read_sweep("out").to_dict("records") == [{"how": "fine", "answer": 42}]
    assert processes_in(tmp_path) == []

    Path("mended").touch()
    result = cli(*command, "--workers", 3)
    assert result.exit_code == 0
    assert "4 to run, 1 up to date" in result.stderr
    assert len(pd.read_csv("out/tables/result.csv")) == 5


def test_a_timeout_fails_the_point_even_if_it_holds_the_interpreter():
    write_notebook("n.ipynb", "a = 0", "sum(range(10**12))")
    with pytest.raises(tl.TraceLibError, match=r"a=1: .*timed out after 0\.5 s"):
        tl.sweep("n", grid={"a": [1]}, out="out", timeout=0.5)


def test_a_point_that_an_engine_runs_again_starts_in_an_empty_folder(monkeypatch):
    launch = runner.launch
    monkeypatch.setattr(runner, "launch", lambda *both: [launch(*both), launch(*both)][-1])
    write_notebook(
        "n.ipynb",
        "a = 0",
        SAVE,
        "save(found=os.path.exists(os.environ['TRACE_LIB_OUT'] + '/result.csv'))",
    )
    tl.sweep("n", grid={"a": [1]}, out="out")
    assert list(tl.read_sweep("out")["found"]) == [False]


def start(*arguments):
    command = [sys.executable, "-m", "trace_lib", *arguments]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_sweep_leaves_no_process_and_resumes(cli, tmp_path, blow):
    write_notebook(
        "n.ipynb",
        "a = 0",
        SAVE + "with open('log', 'a') as log: print(a, file=log)",
        "if a > 1 and not os.access('go', os.R_OK):\n"
        "    os.popen(f'touch waiting{a}; sleep 600').read()",
        "save(square=a * a)",
    )
    command = ("sweep", "n", "--grid", "a=1..3", "--out", "out", "--workers", "2")
    with start(*command) as process:
        try:
            wait_until(lambda: len([*Path().glob("waiting*"), *Path().rglob("run.json")]) == 3)
            connections = [c for p in processes_in(tmp_path) for c in p.net_connections("inet")]
            assert {connection.laddr.ip for connection in connections} <= {"127.0.0.1"}
            process.send_signal(blow)
            assert "Traceback" not in process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode != 0
    wait_until(lambda: not processes_in(tmp_path))
    with pytest.warns(tl.TraceWarning, match="2 of 3 points have not run"):
        assert list(tl.read_sweep("out")["square"]) == [1]

    Path("go").touch()
    assert cli(*command).exit_code == 0
    assert sorted(Path("log").read_text().split()) == ["1", "2", "2", "3", "3"]
    assert list(tl.read_sweep("out")["square"]) == [1, 4, 9]
    assert not Path("out/.running").exists()


def test_two_sweeps_into_one_folder_take_turns():
    log = "with open('log', 'a') as log: print(a, file=log)"
    write_notebook("n.ipynb", "a = 0", SAVE, log, "save(square=a * a)")
    with start("sweep", "n", "--grid", "a=1,2", "--out", "out") as other:
        wait_until(Path("out/sweep.json").exists)
        tl.sweep("n", grid={"a": [1, 2]}, out="out")
        other.communicate(timeout=120)
    assert other.returncode == 0
    assert sorted(Path("log").read_text().split()) == ["1", "2"]
    assert Path("out/tables/result.csv").read_text() == "a,square\n1,1\n2,4\n"

    wider = tl.sweep("n", grid={"a": [1, 2, 3]}, out="out", dry_run=True)
    assert list(wider["action"]) == ["skip", "skip", "run"]
    with pytest.raises(tl.InputError, match="holds a sweep of n, not m"):
        tl.sweep(write_notebook("m.ipynb", "a = 0"), grid={"a": [1]}, out="out")


def test_an_unguarded_script_can_sweep():
    write_notebook("n.ipynb", "a = 0", SAVE + "save(a=a)")
    script = "import trace_lib as tl\nprint('begun')\ntl.sweep('n', grid={'a': [1]}, out='out')"
    Path("script.py").write_text(script)
    Path("random.py").touch()  # and a user's module does not stand in for the server's
    assert subprocess.check_output([sys.executable, "-P", "script.py"], text=True) == "begun\n"
    assert list(tl.read_sweep("out")["a"]) == [1]


def test_a_notebook_that_sweeps_another_is_built_once(cli):
    write_notebook("n.ipynb", "a = 0", SAVE + "save(a=a)")
    code = "tl.sweep('n', grid={'a': [4, 5]}, out='out')\nsave(a=tl.read_sweep('out')['a'].sum())"
    write_notebook("notebooks/outer.ipynb", "", SAVE + "import trace_lib as tl", code)
    assert (done := cli("figures")).exit_code == 0, done.stderr
    assert Path("figures/outer/result.csv").read_text() == "a\n9\n"
    assert "outer: up to date" in cli("figures", "--dry-run").stderr


def test_a_folder_with_the_users_own_files_is_not_overwritten():
    Path("runs.csv").write_text("mine")
    with pytest.raises(tl.InputError, match="which no sweep wrote"):
        tl.sweep(write_notebook("n.ipynb", "a = 0"), grid={"a": [1]}, out=".")
    assert Path("runs.csv").read_text() == "mine"


def test_a_forgotten_input_file_does_not_replace_a_sweeps_tables():
    write_notebook("n.ipynb", "a = 0\nlog = ''", SAVE + "save(real=bool(log))")
    Path("kth.swf").touch()
    tl.sweep("n", grid={"a": [1]}, parameters={"log": "kth.swf"}, out="out")
    with pytest.raises(tl.InputError, match=r"holds results of kth\.swf"):
        tl.sweep("n", grid={"a": [1]}, out="out")
    assert list(tl.read_sweep("out")["real"]) == [True]
    assert len(tl.sweep("n", grid={"a": [1]}, out="out", replace=True, dry_run=True)) == 1


def test_a_version_1_folder_opens():
    with pytest.warns(tl.TraceWarning, match="1 of 3 points failed"):
        results = tl.read_sweep(FIXTURE)
    assert results.to_dict("list") == {
        "size": [1, 1, 2, 2],
        "parameter_code": ["007"] * 4,
        "code": ["NA", "=1", "NA", "=1"],
        "id": [2**63 + 1] * 4,
        "share": [1 / 3, 0.1, 2 / 3, 0.1],
        "done": [True, False, True, False],
    }
    assert results.attrs == {"varied": ["size"], "fixed": ["parameter_code"]}
    assert list(tl.read_sweep(FIXTURE, "runs")["status"]) == ["ok", "ok", "failed"]


@pytest.mark.filterwarnings("ignore:.*points failed")
def test_a_damaged_newer_or_absent_sweep_is_refused():
    shutil.copytree(FIXTURE, "s")
    with pytest.raises(tl.InputError, match="Did you mean 'shares'"):
        tl.read_sweep("s", "share")
    os.truncate(next(Path("s/points").glob("*size=1*/shares.csv")), 30)
    with pytest.raises(tl.InputError, match="changed since its run"):
        tl.read_sweep("s")
    Path("s/sweep.json").write_text('{"trace_lib_format": 2}')
    with pytest.raises(tl.InputError, match="newer trace-lib"):
        tl.read_sweep("s")
    with pytest.raises(tl.InputError, match="Give the --out folder"):
        tl.read_sweep("nowhere")


def test_the_check_for_stray_processes_sees_one(tmp_path):
    with psutil.Popen(["sleep", "600"]) as process:
        found = processes_in(tmp_path)
        process.kill()
    assert [each.pid for each in found] == [process.pid]


ALIASES = ", ".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9 if n else 1}]" for n in range(12))


@pytest.mark.parametrize("value", ["long", "[" * 21 + "]" * 21, f"{{{ALIASES}}}"], ids=len)
def test_a_sweep_file_past_its_limits_is_refused(value):
    write_notebook("n.ipynb", "a = 0\nextra = None")
    value = value.replace("long", "x" * 2_000_000)
    Path("s.yaml").write_text(f"notebook: n\ngrid: {{a: [1]}}\nparameters: {{extra: {value}}}")
    with pytest.raises(tl.InputError, match=r"s\.yaml.*at most 2,000,000 characters"):
        tl.sweep("s.yaml", out="out")
