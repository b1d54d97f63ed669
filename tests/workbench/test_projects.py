"""The project file, `init`, and `figures --check`."""

import shutil
from pathlib import Path

import pytest

import trace_lib as tl
from tests.shards import history, store_of
from tests.workbench.building import SAVE, write_notebook

COUNT = (
    "import trace_lib as tl\nsave(n=scale * tl.open_store(store).summary()['task_events'].sum())"
)


def test_one_command_builds_a_project_from_any_folder_and_a_copy_checks(cli, tmp_path, monkeypatch):
    store = store_of(tmp_path, task_events=history("SUBMIT@1 SCHEDULE@2", job=1)).paths[0]
    shutil.copytree(store, "one/data/store")
    write_notebook("one/notebooks/count.ipynb", "store: list[str] = []\nscale = 1", SAVE, COUNT)
    table = (
        "import pandas as pd, trace_lib as tl\ntl.save_table(pd.DataFrame({'y': [x * scale]}), 't')"
    )
    write_notebook("one/models/line.ipynb", "x = 0.0\nscale = 1", table)
    Path("one/trace-lib.toml").write_text(
        'store = "data/store"\n[parameters]\nscale = 2\n[notebooks.count]\nscale = 10\n'
        '[sweeps.slope]\nnotebook = "models/line.ipynb"\ngrid = { x = [1, 2] }\n'
    )
    monkeypatch.chdir("one/notebooks")
    assert (done := cli("figures", "--workers", 2)).exit_code == 0, done.stderr
    monkeypatch.chdir(shutil.copytree(tmp_path / "one", tmp_path / "two"))
    assert Path("figures/count/result.csv").read_text() == "n\n20\n"
    assert list(tl.read_sweep("sweeps/slope")["y"]) == [2, 4]
    assert Path("figures/slope/sweep_1.pdf").exists()
    assert tl.open_store().paths == (tmp_path / "two/data/store",)
    counted = cli("sql", "SELECT count(*) AS n FROM task_events")
    assert (counted.stdout, counted.stderr) == ("n\n2\n", "")  # of the project's store
    assert "would run (" not in cli("figures", "--dry-run").stderr
    assert "count: would run (parameter" in cli("figures", "--dry-run", "-p", "scale=3").stderr

    assert (done := cli("figures", "--check", "--workers", 2)).exit_code == 0, done.stderr
    assert "Not checked" not in done.stderr
    assert "Not checked: " in cli("figures", "count", "--check").stderr
    Path("figures/count/result.csv").write_text("n\n21\n")
    done = cli("figures", "count", "--check")
    assert done.exit_code == 1 and done.stderr.endswith("\n  figures/count/result.csv\n")
    assert Path("figures/count/result.csv").read_text() == "n\n21\n"


def test_the_sample_replaces_real_results_only_on_request(cli, tmp_path):
    store = store_of(tmp_path, task_events=history("SUBMIT@1", job=1)).paths[0]
    write_notebook("notebooks/count.ipynb", "store: list[str] = []\nscale = 1", SAVE, COUNT)
    assert cli("figures", "--store", store).exit_code == 0
    for flags in ([], ["--force"]):
        assert "holds results from your data" in cli("figures", *flags).stderr
    assert Path("figures/count/result.csv").read_text() == "n\n1\n"
    assert "would run" in cli("figures", "--replace", "--dry-run").stderr


def test_a_forgotten_workload_replaces_no_real_result(cli):
    code = """import pandas as pd, trace_lib as tl
origin = "simulated" if log else "synthetic"
tl.save_table(pd.DataFrame({"n": [len(log)], "origin": origin}), "t")"""
    write_notebook("notebooks/n.ipynb", "log = ''", code)
    assert cli("figures", "-p", "log=kth").exit_code == 0
    for _ in "ab":
        done = cli("figures")
        assert done.exit_code == 1 and "would replace those of your data" in done.stderr
        assert Path("figures/n/t.csv").read_text() == "n,origin\n3,simulated\n"
    assert cli("figures", "--replace").exit_code == 0
    assert Path("figures/n/t.csv").read_text() == "n,origin\n0,synthetic\n"
    Path("figures/n/run.json").write_text("<<<<<<< a merge conflict")
    assert cli("figures").exit_code == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stores = []", "Did you mean 'store'"),
        ("store = 3", "Expected `str | array`, got `int` - at `store`"),
        ("\nstore = data", "line 2"),
        ("[style]\nmonochrom = true", "[style]: Unknown key 'monochrom'"),
        ("[style]\nvenue = 'iee'", "Did you mean 'ieee'"),
        ("[parameters]\nsead = 1", "[parameters]: Unknown parameter 'sead'"),
        ("[parameters]\nseed = 'a'", "seed must be int"),
        ("[notebooks.alpah]", "Did you mean 'alpha'"),
        ("[notebooks.alpha]\nsead = 1", "Did you mean 'seed'"),
        ("[sweeps.s]\nnotebook = 'alpha'\ngird = {}", "Did you mean 'grid'"),
        ("[sweeps.s]\nnotebook = 'alpha'\ngrid = {sead = [1]}", "[sweeps.s]: alpha.ipynb"),
    ],
)
def test_a_wrong_project_file_is_refused_before_anything_runs(cli, text, message):
    write_notebook("notebooks/alpha.ipynb", "seed = 0")
    Path("trace-lib.toml").write_text(text)
    result = cli("figures")
    assert result.exit_code == 1 and "trace-lib.toml" in result.stderr and message in result.stderr
    assert not Path("figures").exists()


def test_with_a_store_no_shipped_demonstration_runs_unless_it_is_named(cli, sample_store):
    def planned(*arguments):
        lines = cli("figures", "--dry-run", *arguments).stderr.splitlines()
        return {line.partition(":")[0] for line in lines}

    store = ("--store", sample_store.paths[0])
    assert {"tour", "cluster_policies", "what_if"} <= planned()
    assert {"tour", "cluster_policies", "what_if"} & planned(*store) == {"tour"}
    assert cli("init", "--add", "cluster_policies").exit_code == 0
    write_notebook("notebooks/mine.ipynb", "")
    assert planned(*store) == {"mine", "cluster_policies"}


def test_init_overwrites_nothing(cli):
    assert cli("init", "mine").exit_code == 0
    assert "\nmatplotlib==" in Path("mine/requirements.txt").read_text()
    edited, removed, *others = sorted(Path("mine/notebooks").glob("*.ipynb"))
    edited.write_text("my work")
    removed.unlink()
    assert tl.init_notebooks("mine") == [removed]
    assert edited.read_text() == "my work" and len(others) == 9
