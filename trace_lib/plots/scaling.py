"""How work scales with workers: speed-up, efficiency, and who ran what when."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from trace_lib.errors import InputError
from trace_lib.plots import scales
from trace_lib.plots.chart import Chart
from trace_lib.plots.docstrings import draws
from trace_lib.plots.estimates import estimates
from trace_lib.plots.groups import (
    require_columns,
)
from trace_lib.plots.style import MISSING_COLOR, PALETTE


@draws("timed runs")
def speedup(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Wall time on one worker over wall time on more, per engine, beside the ideal line.

    `table` has a row per run: `engine`, `workers` and `wall_s`. Repeated runs give their median.

    Examples
    --------
    >>> import pandas as pd
    >>> from trace_lib import plots
    >>> runs = pd.DataFrame({"engine": "local", "workers": [1, 2], "wall_s": [10, 6]})
    >>> ax = plots.speedup(runs)
    """
    require_columns(table, "engine", "workers", "wall_s")
    times = table.groupby(["engine", "workers"], sort=False, as_index=False)["wall_s"].median()
    alone = times[times["workers"] == 1].set_index("engine")["wall_s"]
    if lacking := [engine for engine in times["engine"] if engine not in alone]:
        raise InputError(f"Speed-up needs a run of the {lacking[0]} engine on one worker.")
    speedups = times.assign(speedup=alone[times["engine"]].to_numpy() / times["wall_s"])
    chart, ideal = Chart(table, ax).with_rows(speedups), [1, table["workers"].max()]
    chart.ax.plot(ideal, ideal, linestyle="--", color=MISSING_COLOR, label="ideal")
    return _by_engine(chart, "speedup", "Speed-up over one worker", None)


@draws("timed runs")
def parallel_efficiency(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Busy time over workers x wall time, per engine.

    `table` has a row per run: `engine`, `workers` and `efficiency`. Repeats give their median.

    Examples
    --------
    >>> import pandas as pd
    >>> from trace_lib import plots
    >>> runs = pd.DataFrame({"engine": "local", "workers": [1, 2], "efficiency": [1, 0.9]})
    >>> ax = plots.parallel_efficiency(runs)
    """
    ax = _by_engine(Chart(table, ax), "efficiency", "Efficiency", 1.05)
    scales.percent(ax.yaxis)
    return ax


@draws("`Report.timeline`")
def worker_timeline(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """A bar per unit, from its `start_s` to its `end_s`, on its `worker`'s row. Gaps are idle time.

    Examples
    --------
    >>> import pandas as pd
    >>> from trace_lib import plots
    >>> units = pd.DataFrame({"worker": [1, 2], "start_s": [0, 0], "end_s": [4, 3]})
    >>> ax = plots.worker_timeline(units)
    """
    chart = Chart(table, ax, width="page")
    ax = chart.ax
    for worker, units in table.sort_values("start_s").groupby("worker"):
        bars = list(zip(units["start_s"], units["end_s"] - units["start_s"], strict=True))
        # Two colours in turn part neighbours, where an outline would hide short units.
        ax.broken_barh(bars, (worker - 0.4, 0.8), facecolors=(PALETTE[0], PALETTE[4]))
    ax.set(xlabel="Time since the run began (s)", ylabel="Worker", xlim=(0, None))
    ax.set_ylim(max(table["worker"], default=1) + 0.5, 0.5)
    scales.whole_numbers(ax.yaxis, 10)
    return chart.finish()


def _by_engine(chart: Chart, value: str, label: str, high: float | None) -> Axes:
    require_columns(chart.rows, "engine", "workers", value)
    estimates(chart.split("engine").at(chart["workers"]), value, np.median)
    chart.ax.set_xlabel("Workers")
    scales.whole_numbers(chart.ax.xaxis, 10)
    scales.linear_y(chart.ax, label, high=high)
    return chart.finish()
