import pandas as pd
import pytest
from matplotlib.figure import Figure

from trace_lib import InputError, plots

RUNS = pd.DataFrame(
    [("dask", 4, 3.0, 0.7), ("dask", 1, 12.0, 1.0), ("dask", 4, 4.0, 0.6), ("dask", 4, 9.0, 0.2)],
    columns=["engine", "workers", "wall_s", "efficiency"],
)


def lines(ax):
    return {line.get_label(): line.get_xydata().tolist() for line in ax.lines}


def test_speedup_is_of_median_times():
    drawn = lines(plots.speedup(RUNS, Figure().subplots()))
    assert drawn == {"ideal": [[1, 1], [4, 4]], "dask": [[1, 1], [4, 3]]}


def test_speedup_needs_a_run_on_one_worker():
    with pytest.raises(InputError, match="dask engine on one worker"):
        plots.speedup(RUNS[RUNS.workers > 1])


def test_efficiency_is_the_median():
    assert lines(plots.parallel_efficiency(RUNS, Figure().subplots())) == {
        "dask": [[1, 1], [4, 0.6]]
    }


def test_timeline_has_a_bar_per_unit_on_its_workers_row():
    table = pd.DataFrame({"worker": [1, 2, 1], "start_s": [3, 1, 0], "end_s": [4, 3, 3]})
    ax = plots.worker_timeline(table, Figure().subplots())
    boxes = [path.get_extents() for row in ax.collections for path in row.get_paths()]
    assert [(round(b.y0 + 0.4), b.x0, b.x1) for b in boxes] == [(1, 0, 3), (1, 3, 4), (2, 1, 3)]
