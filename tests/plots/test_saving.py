import csv
import io
import shutil
import subprocess
from pathlib import Path

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trace_lib as tl
from tests.plots.typesetting import measure_tables
from trace_lib.files import csv_text
from trace_lib.history.caveats import Caveat
from trace_lib.paper import saving
from trace_lib.plots import style

TABLE = pd.DataFrame({"x": [1, 2], "wait_s": [1 / 3, np.nan], "origin": "synthetic"})


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saving.ORIGINS_OPENED.clear()
    yield
    plt.close("all")


def test_a_figure_is_labelled_keeps_its_width_and_repeats_byte_for_byte(monkeypatch):
    for folder, now in (("a", "0"), ("b", "99999999")):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", now)
        ax = style.subplots()[1]
        ax.plot(TABLE["x"], TABLE["wait_s"], "o")
        with mpl.rc_context({"savefig.bbox": "tight", "pdf.fonttype": 3}):
            tl.save_figure(ax, "wait.v2", TABLE, out=folder)
    for extension in ("pdf", "svg", "png", "csv"):
        first, second = (Path(folder, f"wait.v2.{extension}").read_bytes() for folder in "ab")
        assert first == second
    assert b"/Type3" not in Path("a/wait.v2.pdf").read_bytes()
    assert "Synthetic data" in Path("a/wait.v2.svg").read_text()
    assert plt.imread("a/wait.v2.png").shape[1] == 832


def test_a_table_goes_to_the_runners_folder_else_to_figures(monkeypatch, tmp_path):
    assert tl.save_table(TABLE, "t") is TABLE
    assert Path("figures/t.csv").read_text() == (
        "x,wait_s,origin\n1,0.3333333333333333,synthetic\n2,,synthetic\n"
    )
    monkeypatch.setenv("TRACE_LIB_OUT", str(tmp_path / "run"))
    tl.save_table(TABLE, "t")
    assert Path("run/t.tex").read_text().splitlines() == [
        r"\begin{tabular}{@{}rr@{}}",
        r"\toprule",
        r"x & Wait (s) \\",
        r"\midrule",
        r"1 & 0.333 \\",
        r"2 & -- \\",
        r"\bottomrule",
        r"\multicolumn{2}{@{}l}{\footnotesize Synthetic data}",
        r"\end{tabular}",
    ]


def test_any_name_stays_inside_the_folder_and_apart_from_the_others():
    names = ["../x", "__/x", "/x", "..", "a\0", "é" * 300, "é" * 301]
    for name in names:
        tl.save_table(TABLE, name)
    assert [path.parent.name for path in Path().rglob("*.csv")] == ["figures"] * len(names)


def test_labels_in_the_index_are_kept():
    table = pd.DataFrame({"tier": ["a", "a"], "cpu": [1, 3]}).groupby("tier").agg(["min", "max"])
    tl.save_table(table, "t")
    assert Path("figures/t.csv").read_text() == "tier,cpu min,cpu max\na,1,3\n"


def latex_of(table, **options):
    tl.save_table(pd.DataFrame(table), "t", **options)
    return Path("figures/t.tex").read_text()


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("year", [2011], ["2011"]),
        ("tasks", [-1234567, 1234], ["$-$1,234,567", "1,234"]),
        ("job_id", [2**63 + 1], ["9223372036854775809"]),
        ("largest_job", [6254193594.0, np.nan], ["6254193594", "--"]),
        ("count", [3.0], ["3"]),
        ("mean", [1.0, 2.345678, 1234.5], ["1.00", "2.35", "1,234.50"]),
        ("mean", [0, 1e-9, 2.5, 3.5], ["0.00", "$<$0.01", "2.50", "3.50"]),
        ("fail_share", [0.5, 1, 1e-5], [r"50.0\%", r"100.0\%", r"$<$0.1\%"]),
        ("rate", [1.23456e-7], [r"$1.23 \times 10^{-7}$"]),
        ("rate", [np.inf], [r"$\infty$"]),
        ("done", [True], ["True"]),
        ("name", ["50% of é_1"], [r"50\% of é\_1"]),
    ],
)
def test_latex_cells(name, values, expected):
    rows = "".join(f"{cell} \\\\\n" for cell in expected)
    assert f"\\midrule\n{rows}\\bottomrule" in latex_of({name: values})


def test_columns_headings_and_formats_shape_the_latex_and_leave_the_csv_whole():
    table = {"n": [7], "mean": [0.5], "mean_low": [0.25], "mean_high": [0.75], "cpu_h": [12.0]}
    text = latex_of(
        table,
        columns=["cpu_h", "mean*"],
        headings={"mean": "Mean & more"},
        formats={"mean*": "{:.0%}", "cpu_h": lambda hours: f"{hours / 24} days"},
    )
    assert "CPU{-}hours & Mean \\& more \\\\\n\\midrule\n0.5 days & 50\\% {[}25, 75{]}" in text
    assert pd.read_csv("figures/t.csv").to_dict("list") == table
    with pytest.raises(tl.InputError, match="Did you mean 'mean'"):
        latex_of(table, columns=["meen"])
    with pytest.raises(tl.InputError, match="does not suit mean"):
        latex_of(table, formats={"mean": "{:d}"})


def test_latex_of_a_million_rows_is_short_and_says_so():
    text = latex_of({"n": range(10**6)})
    assert len(text.splitlines()) < 60
    assert "First 40 of 1,000,000 rows" in text


def caption_of(figure, table, caption=""):
    tl.save_figure(figure, "f", table, caption=caption)
    return Path("figures/f.caption.tex").read_text().removesuffix("%\n")


def shares(*caveats, **columns):
    table = pd.DataFrame({"tier": ["free", "batch"], "fail_share": [0.5, 0.1], **columns})
    table.attrs = {"by": ["tier"], "caveats": list(caveats)}
    return table


def test_a_caption_is_its_authors_and_then_the_scope():
    table = shares(Caveat("excerpt", "excerpt of 2 h"), Caveat("where", "only job < 5"))
    ax = tl.plots.measure(table, column="fail_share")
    assert caption_of(ax, table, "50%.") == r"50\%. Only job $<$ 5, excerpt of 2~h."
    assert caption_of(ax, table, tl.Latex(r"$s$~\cite{a}.")).startswith(r"$s$~\cite{a}. Only")
    assert [text.get_text() for text in (*ax.texts, *ax.figure.texts)] == []
    tl.save_table(table, "f", caption="Shares.")
    assert Path("figures/f.tablecaption.tex").read_text().startswith("Shares. Only job")


def test_a_caveat_belongs_to_its_selection_or_panel():
    excerpt, calm = Caveat("excerpt", "excerpt"), Caveat("where", "only job 7", selection="calm")
    table = shares(excerpt, calm, selection=["all", "calm"])
    ax = tl.plots.measure(table, column="fail_share")
    assert caption_of(ax, table) == "Calm: only job 7. Excerpt."
    figure, axes = style.subplots(1, 2)
    parts = {"All": shares(excerpt), "Calm": shares(excerpt, calm._replace(selection=None))}
    for ax, (title, part) in zip(axes, parts.items(), strict=True):
        tl.plots.measure(part, ax, column="fail_share").set_title(title)
    assert caption_of(figure, parts["Calm"]) == "Calm: only job 7. Excerpt."
    assert list(pd.read_csv("figures/f.panels.csv")["panel"]) == ["All", "All", "Calm", "Calm"]


def test_a_table_keeps_its_rows_labels_and_says_what_its_shares_are_of():
    table = shares(Caveat("where", "where job != 7"), termination=["FAIL", "KILL"], not_ended=5)
    tl.save_table(table, "t", values=["fail_share"])
    assert r"free & FAIL & 50.0\%" in Path("figures/t.tex").read_text()
    said = "All but job 7. Shares are of what has ended."
    assert Path("figures/t.tablecaption.tex").read_text() == f"{said}%\n"
    assert caption_of(tl.plots.measure(table, column="fail_share"), table) == said


def test_the_scope_has_at_most_forty_words_and_says_if_there_is_more():
    cells = [f"c{n}" for n in range(20)]
    table = pd.DataFrame({"cell": cells, "fail_share": 0.5, "origin": "synthetic"})
    table.attrs["caveats"] = [Caveat("excerpt", f"excerpt of {c} h", c) for c in cells]
    caption = caption_of(tl.plots.measure(table, column="fail_share"), table)
    assert len(caption.split()) <= 40
    assert caption.startswith("Synthetic data.") and caption.endswith("further limits.")


def test_what_an_author_removes_stays_removed():
    table = shares(cell=["a", "b"], origin="synthetic")
    ax = tl.plots.measure(table, column="fail_share")
    for artist in (ax.get_legend(), *ax.texts):
        artist.remove()
    assert caption_of(ax, table) == "Synthetic data."
    assert ax.get_legend() is None and "Synthetic" not in Path("figures/f.svg").read_text()


def test_an_empty_figure_is_refused():
    with pytest.raises(tl.InputError, match=r"plt\.show\(\)` closes"):
        tl.save_figure(plt.gcf(), "f", TABLE)


def test_synthetic_results_are_marked_and_replace_no_real_ones():
    for origin in ("real", "simulated"):
        tl.save_table(TABLE.assign(origin=origin), "t")
        with pytest.raises(tl.InputError, match="comes from your data"):
            tl.save_table(TABLE, "t")
    for _ in "ab":
        tl.save_table(TABLE.assign(simulated="real"), "made_up")
    saving.ORIGINS_OPENED.add("synthetic")
    tl.save_number(7, "n")
    assert Path("figures/n.tex").read_text() == "7\\textsuperscript{(synthetic)}%\n"
    tl.save_table(pd.DataFrame({"n": [1]}), "unlabelled")
    assert "Synthetic data" in Path("figures/unlabelled.tex").read_text()


def test_a_hashed_name_has_an_alias_whose_key_is_in_the_csv():
    name = "/fk1fVcVxZ6iM6gHZzqbIyq56m5zrmHfpdcZ/zzkq4c="
    assert "/fk1fV \\" in latex_of({"user": [name]})
    assert pd.read_csv("figures/t.csv").to_numpy().tolist() == [[name, "/fk1fV"]]


def test_describe_names_the_extremes_among_groups_of_ten_jobs():
    table = pd.DataFrame({"tier": [*"abc"], "fail_share": [0.2, 0.1, 0.9], "jobs": [10, 50, 9]})
    assert tl.describe(table, "fail_share").endswith("from 10.0% (tier b) to 20.0% (tier a).")
    assert tl.describe(table[:1], "fail_share") == "Fail share is 20.0%."


def test_a_number_is_saved_for_a_sentence():
    assert tl.save_number(-0.1234, "change", format="{:.1%}") == -0.1234
    assert Path("figures/change.tex").read_text() == "$-$12.3\\%%\n"
    assert Path("figures/change.csv").read_text() == "change\n-0.1234\n"
    with pytest.raises(tl.InputError, match="one value"):
        tl.save_number(TABLE["x"], "x")


@given(st.lists(st.text('a=,"\r\n', min_size=1), min_size=1, max_size=4))
def test_any_text_stays_in_its_csv_cell_and_is_no_formula(texts):
    rows = csv.reader(io.StringIO(csv_text(pd.DataFrame({"t": texts, "n": 1})), newline=""))
    guarded = [f"'{text}" if text[0] in "=\r" else text for text in texts]
    assert list(rows) == [["t", "n"], *([text, "1"] for text in guarded)]


def test_a_legend_beyond_the_edge_is_saved_whole():
    with mpl.rc_context({"figure.constrained_layout.use": False}):
        figure, ax = plt.subplots(figsize=(3.3, 2.2))
    ax.plot([1, 2], label="a long name of a policy")
    ax.set_xlabel("Load")
    ax.legend(loc="upper left", bbox_to_anchor=(1.02, 1))
    tl.save_figure(figure, "wide", TABLE[["x"]])
    picture = plt.imread("figures/wide.png")
    assert picture.shape[1] > 4 * 250
    assert all(edge.min() == 1 for edge in (picture[0], picture[-1], picture[:, 0], picture[:, -1]))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_six_columns_fit_a_column_of_the_paper():
    table = {"tier": ["production"], "tasks": [123_456], "finished_share": [0.5], "jobs": [4321]}
    latex_of(table | {"mean_slowdown": [1.25], "mean_wait_s": [12.5]}, width="column")
    [(wide, _)] = measure_tables([Path("figures/t.tex")])
    assert wide <= 3.33


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_any_text():
    every = "".join(map(chr, [*range(0x400), *range(0x2000, 0x2270), 0x4E2D, 0x1F600]))
    texts = ["[1]", "*", r"\input{x}", "^^M", *(every[i : i + 7] for i in range(0, len(every), 7))]
    tables = [
        pd.DataFrame({"[a]_&": texts[:150]}),
        pd.DataFrame({"#": texts[150:]}),
        pd.DataFrame({f"{i}": ["W" * 500, "中" * 500] for i in range(40)}),
        pd.DataFrame({"empty": []}),
        pd.DataFrame(),
    ]
    for number, table in enumerate(tables):
        tl.save_table(table, f"t{number}", caption="}\n\\bad")
    body = "".join(rf"\input{{figures/t{number}}}\newpage" for number in range(len(tables)))
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], capture_output=True)
    assert done.returncode == 0, done.stdout[-2000:]


def test_missing_data_leaves_a_note_and_no_half_drawn_figure():
    kept = plt.figure().number
    with pytest.warns(tl.TraceWarning, match="Skipped use: no usage"), tl.skip_if_missing("use"):
        plt.figure()
        raise tl.MissingDataError("no usage")
    assert plt.get_fignums() == [kept]
    with pytest.raises(tl.InputError), tl.skip_if_missing("use"):
        raise tl.InputError("other errors are not hidden")


@pytest.mark.parametrize(
    "generate",
    [lambda: tl.sim.generate_workload(3), lambda: tl.moldable.generate_instance(3, 2, 1)],
)
def test_a_number_of_a_synthetic_workload_is_marked(generate, tmp_path):
    tl.save_number(1, "before", out=tmp_path)
    generate()
    tl.save_number(1, "after", out=tmp_path)
    assert (tmp_path / "before.tex").read_text() == "1%\n"
    assert "(synthetic)" in (tmp_path / "after.tex").read_text()


def test_a_number_saved_by_hand_beside_a_build_of_real_data_is_kept(tmp_path):
    (tmp_path / "run.json").write_text('{"real_data": true}')
    tl.save_number(72, "share", origin="real", out=tmp_path)
    with pytest.raises(tl.InputError, match="comes from your data"):
        tl.save_number(15, "share", origin="synthetic", out=tmp_path)
    assert (tmp_path / "share.csv").read_text() == "share\n72\n"
    for value in (1, 2):
        tl.save_number(value, "made_up", origin="synthetic", out=tmp_path)
