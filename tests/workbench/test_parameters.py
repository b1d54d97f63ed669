"""Everything that is checked or converted before a kernel starts."""

import contextlib
import math
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trace_lib as tl
from tests.workbench.building import write_notebook
from trace_lib.project import Design
from trace_lib.workbench.notebook import read_notebook
from trace_lib.workbench.parameters import Untyped, convert, source_of
from trace_lib.workbench.sweeps import expand, read_sweep_file


def converted(declaration, value):
    return read_notebook(write_notebook("n.ipynb", declaration)).parameters.checked_value(
        "v", value
    )


@pytest.mark.parametrize(
    ("declaration", "value", "expected"),
    [
        ("v = True", Untyped("false"), False),
        ("v = True", Untyped("No"), False),
        ("v = [0]", Untyped("[1,2]"), [1, 2]),
        ("v = [0]", Untyped("1, 2"), [1, 2]),
        ("v = [0]", Untyped("3"), [3]),
        ("v = ''", Untyped("007"), "007"),
        ("v = ''", Untyped("no"), "no"),
        ("v = ''", Untyped("[1e3]"), "[1e3]"),
        ("v = 0", Untyped("010"), 10),
        ("v = 0", Untyped("1e3"), 1000),
        ("v = 0", Untyped("9007199254740993"), 9007199254740993),
        ("v = 0.5", Untyped("1e3"), 1000.0),
        ("v = float('inf')", Untyped("-.inf"), -math.inf),
        ("v: float = 1", Untyped("0.5"), 0.5),
        ("v: list[str] = []", Untyped("[007, no, 'a,b']"), ["007", "no", "a,b"]),
        ("v: list[str] = []", Untyped(""), []),
        ("v: list[str] = []", "a,b", ["a,b"]),
        ("v: str | list[str] = ''", Untyped("a,b"), "a,b"),
        ("v: str | list[str] = ''", Untyped("[a,b]"), ["a", "b"]),
        ("v: int | None = 1", Untyped("null"), None),
        ("v: int = None", Untyped("2"), 2),
        ("v: Optional[str] = None", "None", "None"),
        ("v: int | float = 1", 2.0, 2.0),
        ("v: Literal['a', 2] = 'a'", Untyped("2"), 2),
        ("v: tuple[str, int] = ('a', 1)", Untyped("(07, 7)"), ("07", 7)),
        ("v = {'a': 0.5}", Untyped("{b: 1}"), {"b": 1.0}),
        ("v = None", Untyped("007"), "007"),
        ("v = None", Untyped("[1, 2.5, true, no]"), [1, 2.5, True, "no"]),
        ("v = {'cpu': 1}", Untyped("{cpu: 0.5, memory: 1}"), {"cpu": 0.5, "memory": 1}),
        ("v = 24 * 3600", Untyped("60"), 60),
        ("import math, yours\nv = 2 * math.pi", Untyped("1"), 1.0),
        ("from typing import Literal as L\nv: L['a', 'b'] = 'a'", Untyped("b"), "b"),
        ("from pathlib import Path\nv = Path('a')", Untyped("b/c"), Path("b/c")),
        ("v: list[Path] | None = None", Untyped("a,b"), [Path("a"), Path("b")]),
        ("import datetime\nv = datetime.date(2019, 5, 1)", "2011-05-02", date(2011, 5, 2)),
        ("v: tuple[int, ...] = ()", Untyped("1,2,3"), (1, 2, 3)),
        ("v: Sequence[float] = ()", Untyped("(1,)"), [1.0]),
        ("v: Annotated[frozenset[int], 'x'] = frozenset()", Untyped("1"), frozenset({1})),
        ("v: Final[float] = 1", Untyped("2"), 2.0),
        ("v: np.ndarray = [0.5]", Untyped("2"), [2.0]),
        ("v: list[str] = []", Untyped("a IN (1, 2),b = 'x,y'"), ["a IN (1, 2)", "b = 'x,y'"]),
        ("v: list[str] = []", Untyped("(a OR b) AND (c)"), ["(a OR b) AND (c)"]),
        ("v: list[str] = []", Untyped("[\"u\" IN ('a', 'b'), c]"), ["\"u\" IN ('a', 'b')", "c"]),
        ("v: list[str] = []", Untyped("O'Neil,D'Arcy"), ["O'Neil", "D'Arcy"]),
        ("v = 0", np.int64(3), 3),
        ("v = 0", np.float64(3), 3),
        ("v = 0.0", np.float32(0.1), 0.1),
        ("v = False", np.True_, True),
        ("v = ''", np.str_("a"), "a"),
        ("v = ''", Path("a/b"), "a/b"),
        ("v = (0, 0)", (1, 2), (1, 2)),
        ("v = [0.0]", np.arange(2), [0.0, 1.0]),
        ("v = None", {"a": (np.int8(1),)}, {"a": (1,)}),
    ],
)
def test_values_take_the_declared_type(declaration, value, expected):
    assert repr(converted(declaration, value)) == repr(expected)
    assert repr(eval(source_of(expected, typed=True))) == repr(expected)


@pytest.mark.parametrize(
    ("declaration", "value"),
    [
        ("v = 0", Untyped("1.5")),
        ("v = 0", Untyped("1;2")),
        ("v = 0", Untyped("")),
        ("v = 0", Untyped("1e999999999")),
        ("v = 0", True),
        ("v = 0", math.nan),
        ("v = 0", math.inf),
        ("v = 0.5", Untyped("0,5")),
        ("v = True", Untyped("maybe")),
        ("v = ''", 7),
        ("v = ''", None),
        ("v = ''", ["a"]),
        ("v = [0]", Untyped("[1, a]")),
        ("v = [0]", Untyped("[1")),
        ("v: Literal['a'] = 'a'", Untyped("b")),
        ("v: tuple[int, int] = (1, 2)", (1, 2, 3)),
        ("v = None", object()),
        ("v = None", pd.DataFrame({"a": [1]})),
    ],
)
def test_a_mistyped_value_is_refused(declaration, value):
    with pytest.raises(tl.InputError, match="parameter v must be"):
        converted(declaration, value)


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
        lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(), inner),
        max_leaves=8,
    )
)
def test_injected_source_gives_back_the_value(value):
    assert repr(eval(source_of(convert(value, Any)))) == repr(value)


@pytest.mark.parametrize(
    ("notebook", "arguments", "message"),
    [
        (["seed = 0"], ["--grid", "sead=1,2"], "Did you mean 'seed'?"),
        (["seed = 0"], ["--grid", "SEED=1,2"], "Choose from: seed"),
        (["seed = 0"], ["--grid", "seed=1", "-p", "x=1"], "Unknown parameter 'x'"),
        (["seed = 0"], ["--grid", "seed=1,two"], "must be int, not 'two'"),
        (["seed = 0"], ["--grid", "seed="], "no values for seed"),
        (["seed = 0"], ["--grid", "seed"], "expected NAME=VALUE"),
        (["seed = 0"], ["--grid", "seed=1", "--grid", "seed=2"], "given twice"),
        (["seed = 0"], ["--grid", "seed=1", "-p", "seed=2"], "both fixed and in the grid"),
        (["seed = 0"], [], "needs either a grid"),
        (["seed = 0"], ["--grid", "seed=1", "--timeout", "0"], "above 0"),
        (["seed = 0"], ["--grid", "seed=1..999999999999"], "limit is 10,000"),
        (["a = 0\nb = 0"], ["--grid", "a=1..101", "--grid", "b=1..100"], "limit is 10,000"),
        (["cell = 'a'\npath = f'{cell}.gz'"], ["--grid", "cell=b"], "line 2 is `path = f"),
        (["import os\na = os.getpid()"], ["--grid", "a=2"], "line 2 is `a = os.getpid()`"),
        (["%time a = 1"], ["--grid", "a=2"], "only `name = literal`"),
        (["a = 1", "%matplotlib inline\na = 5"], ["--grid", "a=2"], "cell 3 sets a to a constant"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(cli, notebook, arguments, message):
    result = cli("sweep", write_notebook("n.ipynb", *notebook), *arguments, "--out", "out")
    assert result.exit_code != 0
    assert message in result.stderr
    assert not Path("out").exists()


def test_a_notebook_without_the_tag_is_refused():
    with pytest.raises(tl.InputError, match="tag 'parameters'"):
        tl.sweep(write_notebook("n.ipynb", "a = 1", tag=None), grid={"a": [2]}, out="out")


@pytest.mark.parametrize("text", ["{", "[]", '{"nbformat": 4}', '{"nbformat": 3}', "[" * 99999])
def test_a_file_that_is_no_notebook_is_refused(text):
    Path("n.ipynb").write_text(text)
    with pytest.raises(tl.InputError, match=r"n\.ipynb: not a notebook"):
        tl.figures("n.ipynb")


def points_of(text):
    write_notebook("n.ipynb", "code = ''\nrate = 1.0\nfast = True\nsizes = [1]")
    Path("s.yaml").write_bytes(text.encode())
    design = read_sweep_file(Path("s.yaml"))
    return expand(design, read_notebook(Path(design.notebook)).parameters)[1]


CLEAN = "notebook: n\ngrid:\n  code: [007, no, 1e3]\nparameters:\n  rate: 1e3\n  fast: no\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace("notebook", "Notebook").replace("grid", "GRID"),
        CLEAN.replace("[007, no, 1e3]", "007, no, 1e3"),
        "# My sweep\n---\nversion: 1\npoints:\n" + CLEAN,
    ],
)
def test_sweep_files_as_users_save_them(text):
    assert points_of(text) == [
        {"code": code, "rate": 1000.0, "fast": False} for code in ("007", "no", "1e3")
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("My sweep\n" + CLEAN, "(?s)title.*line 2"),
        (CLEAN.replace("  ", "\t"), "(?s)indent with spaces.*line 3"),
        (CLEAN.replace("grid", "grids"), "Did you mean 'grid'"),
        (CLEAN + "  rate: 2\n", "(?s)'rate' is given twice.*line 7"),
        (CLEAN + "points: [{code: a}]\n", "not both"),
        (CLEAN.replace("rate: 1e3", "rate: 1;2"), "rate must be float, not '1;2'"),
        (CLEAN.replace("notebook: n", "notebook: nn"), "Did you mean 'n'"),
        ("notebook: n\npoints: [1]", "Expected `object`"),
        ("grid: {code: [a]}", "missing required field `notebook`"),
        ("notebook: \0", "not valid YAML"),
        ("grid: " + "[" * 500, "20 levels"),
        ("grid: &a [*a]", "not valid YAML"),
    ],
    ids=lambda value: repr(value[-20:]),
)
def test_bad_sweep_files_name_the_cause(text, message):
    with pytest.raises(tl.InputError, match=message):
        points_of(text)


@given(st.text("ab01:,-[]{}&*!'\"\\#<|>?% \n", max_size=30))
def test_any_text_is_parsed_or_refused(text):
    with contextlib.suppress(ValueError):
        assert isinstance(convert(Untyped(text), list[Any] | dict[Any, Any]), list | dict)


def test_grid_text_splits_outside_brackets_and_counts_ranges():
    notebook = read_notebook(write_notebook("n.ipynb", "sizes = [1]\nseed = 0\nname = ''"))
    grid = {"sizes": "[1,2],[3]", "seed": "-1..1,5", "name": "1..2"}
    _, points = expand(
        Design(notebook.path, {n: Untyped(v) for n, v in grid.items()}), notebook.parameters
    )
    assert [tuple(point.values()) for point in points] == [
        (sizes, seed, "1..2") for sizes in ([1, 2], [3]) for seed in (-1, 0, 1, 5)
    ]


def test_dry_run_lists_distinct_points_and_writes_nothing():
    write_notebook("n.ipynb", "a = 0\nb = 'x'\nc = 0.5")
    Path("s.yaml").write_text("notebook: n\ngrid: {c: [1, 2]}\nparameters: {b: y}")
    plan = tl.sweep("s.yaml", points=pd.DataFrame({"a": [1, 2, 1]}), out="out", dry_run=True)
    assert plan.to_numpy().tolist() == [[a, "y", "run", "not run yet"] for a in (1, 2)]
    assert not Path("out").exists()
