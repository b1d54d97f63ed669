import matplotlib.pyplot as plt
import pandas as pd
import pytest

import trace_lib as tl
from trace_lib.plots.sweeps import sweep_panels, sweep_response


@pytest.fixture
def results():
    table = pd.DataFrame(
        {
            "seed": [0, 1, 0, 0],
            "policy": ["_a$", "_a$", "_a$", "b"],
            "load": [1, 1, 100, 1],
            "jobs": 5,
            "wait_s": [1.0, 4.0, 6.0, 7.0],
        }
    )
    table.attrs = {"varied": ["seed", "policy", "load"], "fixed": ["jobs"]}
    yield table
    plt.close("all")


def test_only_seeds_share_a_marker(results):
    results["metric"] = ["wait", "wait", "wait", "makespan"]
    panels = list(sweep_panels(results))
    assert [list(rows["wait_s"]) for rows, _ in panels] == [[1, 4, 6], [7]]
    assert panels[1][1] == {"x": "load", "y": "wait_s", "hue": "metric", "title": "policy = b"}
    with pytest.raises(tl.InputError, match="Did you mean 'wait_s'"):
        next(sweep_panels(results, y=["wait"]))


def test_markers_are_means_and_bars_are_ranges(results):
    ax = sweep_response(results, x="load", y="wait_s", hue="policy")
    assert [line.get_xydata().tolist() for line in ax.lines] == [[[1, 2.5], [100, 6]], [[1, 7]]]
    assert ax.collections[0].get_segments()[0].tolist() == [[1, 1], [1, 4]]
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "linear")
    assert len(ax.get_legend().get_texts()) == 2


def test_names_stand_in_the_order_of_the_sweep(results):
    ax = sweep_response(results, x="policy", y="wait_s")
    assert [label.get_text() for label in ax.get_xticklabels()] == [r" _a\$", "b"]
    assert list(ax.lines[0].get_ydata()) == [11 / 3, 7]


def test_a_line_does_not_join_across_a_missing_result():
    runs = pd.DataFrame({"load": [1, 2, 3, 4, 4], "wait_s": [1, 2, None, 3, 5], "policy": "easy"})
    ax = sweep_response(runs, x="load", y="wait_s", hue="policy")
    assert [line.get_xydata().tolist() for line in ax.lines] == [[[1, 1], [2, 2]], [[4, 4]]]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["easy"]
