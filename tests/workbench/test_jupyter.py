"""The library in a kernel, as JupyterLab and plain papermill drive it."""

import json
import os
import sys
import time
from pathlib import Path

import pytest
from jupyter_client import KernelManager

from tests.workbench.building import write_notebook

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


class Session:
    def __init__(self, manager):
        self.manager, self.client = manager, manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(120)

    def run(self, code, *, cell=None, attended=True, interrupt=False):
        """The cell's outputs, as (type, content). `interrupt` follows its first one."""
        content = {"code": code, "silent": False, "allow_stdin": attended, "stop_on_error": False}
        request = self.client.session.msg("execute_request", content, metadata={"cellId": cell})
        self.client.shell_channel.send(request)
        outputs = []
        while True:
            message = self.client.get_iopub_msg(timeout=120)
            kind, content = message["msg_type"], message["content"]
            if message["parent_header"].get("msg_id") != request["header"]["msg_id"]:
                continue
            if content.get("execution_state") == "idle":
                return outputs
            if kind not in ("status", "execute_input"):
                outputs.append((kind, content))
                if interrupt and len(outputs) == 1:
                    time.sleep(1)
                    self.manager.interrupt_kernel()


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A kernel whose cache is empty."""
    folder = tmp_path_factory.mktemp("lab")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    manager = KernelManager(transport="ipc", ip=str(folder / "k"))
    env = os.environ | {"TRACE_LIB_CACHE": str(folder), "PATH": path, "MPLBACKEND": ""}
    manager.start_kernel(cwd=folder, env=env)
    try:
        session = Session(manager)
        yield session
        session.client.stop_channels()
    finally:
        manager.shutdown_kernel(now=True)


def test_the_first_tour_shows_nothing_red_and_leaves_no_widget_or_bar(lab):
    cells = json.loads((NOTEBOOKS / "tour.ipynb").read_text())["cells"]
    code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    outputs = [output for source in code for output in lab.run(source)]
    assert any("image/png" in content.get("data", {}) for _, content in outputs)
    for kind, content in outputs:
        assert kind not in ("error", "comm_open") and content.get("name") != "stderr", content


def test_a_bar_is_text_that_erases_itself(lab):
    code = "from trace_lib.display import progress\nfor _ in progress('Work', 'ab', delay=0): pass"
    *lines, last, _ = "".join(content["text"] for _, content in lab.run(code)).split("\r")
    assert lines[1].startswith("Work") and last.isspace()
    assert lab.run(code, attended=False) == []


def test_a_notice_shows_once_and_again_only_if_its_own_cell_is_rerun(lab):
    code = "import warnings, trace_lib as tl\nfor _ in 'ab': warnings.warn('<3', tl.TraceWarning)"
    for cell, times in (("a", 1), ("b", 0), ("a", 1)):
        shown = [content["data"] for _, content in lab.run(code, cell=cell)]
        assert [data["text/plain"] for data in shown] == ["Note: <3"] * times
        assert all("&lt;3" in data["text/html"] for data in shown)


def test_an_error_shows_its_message_first_and_only_the_users_lines(lab):
    [(_, error)] = lab.run("import trace_lib as tl\ntl.open_store('nowhere')")
    message, place = error["traceback"]
    assert "InputError" in message and "nowhere" in message
    assert place == "  from line 2: tl.open_store('nowhere')"


def test_a_saved_table_shows_as_in_the_paper_and_others_as_pandas_likes(lab):
    lab.run("import pandas as pd, trace_lib as tl\nt = pd.DataFrame({'fail_share': [0.25]})")
    (_, said), (_, shown) = lab.run("tl.save_table(t, 't')")
    assert said["text"] == "Saved figures/t.tex\n" and "25.0%" in shown["data"]["text/html"]
    assert "<td>0.25</td>" in lab.run("t")[0][1]["data"]["text/html"]


ENDLESS = (
    "SELECT count(*) FROM range(10000000) a, range(10000000) b WHERE hash(a.range + b.range) = 1"
)


@pytest.mark.parametrize(
    "call",
    [
        "store.sql(endless)",
        "table(store, engine=tl.Engine(workers=1))",
        "table(store, engine=tl.Engine(workers=2))",
    ],
)
def test_interrupt_stops_a_query_and_the_kernel_goes_on(lab, sample_store, call):
    lab.run(f"import trace_lib as tl\nstore = tl.open_store({str(sample_store.paths[0])!r})")
    lab.run(f"endless = {ENDLESS!r}\ntl.borg.slowdown(store)")
    lab.run("table = tl.query.Question('tasks', n=tl.query.Count(f'({endless}) > 0'))")
    outputs = lab.run(f"print(flush=True)\n{call}", interrupt=True)
    assert [own["traceback"] for kind, own in outputs if kind == "error"] == [["Interrupted."]]
    assert lab.run("int(store.sql('SELECT 42').iat[0, 0])")[0][1]["data"]["text/plain"] == "42"
    working = "[t for t in threading.enumerate() if t.name.startswith('trace-lib')]"
    assert (
        lab.run(f"import threading\nfor t in {working}: t.join(60); assert not t.is_alive()") == []
    )


@pytest.mark.parametrize(
    ("injected", "expected"),
    [
        ('pool = "false"\nresources = "cpu"', "(False, ['cpu'], '')"),
        ('resources = ["a,b"]', "(True, ['a,b'], '')"),
        ('pol = "false"', "Did you mean 'pool'"),
        ("code = 7", "use -r"),
    ],
)
def test_values_from_plain_papermill_are_converted_or_refused(lab, injected, expected):
    lab.run("pool: bool = True\nresources = ['cpu', 'memory']\ncode = ''", attended=False)
    lab.run(f"# Parameters\n{injected}\n", attended=False)
    code = "import trace_lib as tl\ntl.check_parameters()\npool, resources, code"
    [(_, content)] = lab.run(code, attended=False)
    assert expected in (content.get("evalue") or content["data"]["text/plain"])


def test_papermill_points_save_apart(lab):
    for load in (0.5, 0.9):
        lab.run("load = 0.1", attended=False)
        lab.run(f"# Parameters\nload = {load}\n", attended=False)
        [(_, said)] = lab.run("import trace_lib as tl\ntl.save_number(load, 'n');", attended=False)
        assert said["text"].startswith(f"Saved figures/load={load}-")


def test_a_notebook_run_by_hand_finds_its_project(lab, tmp_path, sample_store):
    notebook = write_notebook("notebooks/mine.ipynb", "top = 1").absolute()
    store = sample_store.paths[0]
    Path("trace-lib.toml").write_text(f"store = '{store}'\n[notebooks.mine]\ntop = 7")
    lab.run(f"%cd {notebook.parent}\n__session__, top = '{notebook}', 1\nimport trace_lib as tl")
    lab.run("tl.check_parameters()\ntl.save_number(f'{top} {tl.open_store().paths[0]}', 'n')")
    assert Path("figures/mine/n.csv").read_text() == f"n\n7 {store}\n"
