import pandas as pd
import pytest
from matplotlib.figure import Figure

from trace_lib import InputError
from trace_lib.plots.moldable_comparison import moldable_makespans, moldable_solve_times

TABLE = pd.DataFrame(
    [("pack", 100, 1.0, 3.0), ("pack", 10, 1.1, 1.0), ("pack", 10, 1.3, 2.0), ("x", 100, 2.0, 4.0)],
    columns=["algorithm", "tasks", "makespan_over_bound", "solve_seconds"],
).assign(origin="synthetic")


def test_a_dot_for_each_instance():
    ax = moldable_makespans(TABLE, Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["pack", "x"]
    assert ax.collections[0].get_offsets()[:, 0].tolist() == [1.0, 1.1, 1.3]
    assert [text.get_text() for text in ax.figure.texts] == ["Synthetic data"]


def test_a_line_through_the_means():
    ax = moldable_solve_times(TABLE, Figure().subplots(), by="tasks")
    assert [line.get_xydata().tolist() for line in ax.lines] == [[[0, 1.5], [1, 3]], [[1, 4]]]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["10", "100"]


def test_a_missing_column():
    with pytest.raises(InputError, match="no column 'gpus'"):
        moldable_makespans(TABLE, by="gpus")
