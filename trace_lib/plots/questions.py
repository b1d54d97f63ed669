"""Figures of any table with a row per group, such as the answer to a user's own question."""

import pandas as pd
from matplotlib.axes import Axes

from trace_lib.errors import InputError
from trace_lib.plots import marks, scales, words
from trace_lib.plots.chart import Chart
from trace_lib.plots.docstrings import draws
from trace_lib.plots.groups import (
    grouping,
    require_rows,
    telling,
)

_UNITS = {"s": "s", "h": "h", "us": "µs"}


@draws('borg.task_outcomes(by="tier", ci=0.95)', column="evict_share")
def measure(
    table: pd.DataFrame,
    ax: Axes | None = None,
    *,
    column: str,
    size: str = "jobs",
    log: bool = False,
    top: int = 12,
) -> Axes:
    """One column of any table, as a point for each group and cell, with its interval.

    The table has a row per group, as the answer to a `Question` has. Without `attrs["by"]`, its
    attributes and its columns of text are taken as the grouping.

    Parameters
    ----------
    column
        The column to draw. A name that ends in `_share` is drawn in percent.
    size
        The column that is written above each point, and that ranks the groups.
    log
        Use a logarithmic axis.
    """
    _require_one_row_each(table, column)
    keys, label = grouping(table, column), words.capital(_words(table, column))
    chart = Chart(table, ax, column).categories(keys or telling(table, ["cell"]), size, top)
    chart = chart.flagged(_counted(table)).colored(["cell"] if keys else []).dodged()
    marks.points(chart, column)
    if log:
        scales.log_y(chart.ax, label)
    else:
        low, high = chart.ax.get_ylim()
        scales.linear_y(chart.ax, label, min(low, -0.03 * high), 1.05 * high)
    if column.endswith("_share"):
        scales.percent(chart.ax.yaxis)
    marks.sizes(chart, size)
    return chart.finish()


@draws('borg.totals(by=["tier", "state"])', column="attempts", part="state")
def composition(
    table: pd.DataFrame,
    ax: Axes | None = None,
    *,
    column: str,
    part: str,
    size: str = "",
    top: int = 12,
) -> Axes:
    """One bar per cell and group: a count or a sum, split by `part`, with the total beside it.

    The table has a row per group and part, as in `measure`.

    Parameters
    ----------
    column
        The count or sum.
    part
        The grouping column that splits each bar, such as a job log's `state`.
    size
        The column that ranks the groups, if not `column`. Panels that share it share their order.
    """
    _require_one_row_each(table, column, part)
    job, of = f"largest_job_{column.removesuffix('_h')}", _words(table, column)
    star = (of, job) if job in table else (_counted(table), "largest_job")
    chart = Chart(table, ax)
    return split_bars(chart, column, part, of=of, star=star, size=size or column, top=top).finish()


def split_bars(
    chart: Chart, column: str, part: str, *, of: str, star: tuple[str, str], size: str, top: int
) -> Chart:
    """Draw the bars of `composition`. `of` names what `column` holds.

    `star` says what a starred job holds most of, and which column names that job.
    """
    by = grouping(chart.table, part, column)
    keys, ax = telling(chart.rows, ["cell", *by]), chart.ax
    chart = _with_shares_of_cell(chart, column).largest(by, size, top)
    chart = chart.at(chart.groups_within_cells(), *keys)
    scales.lanes_y(ax, words.labels(chart.rows.sort_values("_x").drop_duplicates("_x"), keys))
    for lane, total in enumerate(chart.totals(column)[column]):
        marks.label_lane(chart, lane, total, "No data")
    # Divided by a group's total, which varies too, the interval of a share would be wrong.
    if across_groups := bool(by) and chart.has_interval("_share"):
        of = f"the {'selection' if chart.table.attrs.get('where') else 'cell'}'s {of}"
    else:
        chart = chart.assign(_share=chart.column(column) / chart.place_total(column))
    chart = chart.colored([part], size).flagged(*star, where=chart["_share"] >= marks.VISIBLE)
    texts = [f"{share:.0%}" if share >= 0.12 else "" for share in chart["_share"]]
    chart = chart.assign(_width=0.7, _text=texts)
    marks.stacks(chart, "_share", horizontal=True, crowded=across_groups)
    chart.note("Right: total", "Beside each bar is its total.")
    ax.set(xlim=(-0.03 * across_groups, 1), xlabel=f"Share of {of}", ylabel=words.heading(keys))
    ax.grid(across_groups, axis="y")
    scales.percent(ax.xaxis)
    return chart


def _with_shares_of_cell(chart: Chart, column: str) -> Chart:
    """Each row's `_share` of its cell, with the table's interval if it has one of just that."""
    amounts, stated = chart.column(column), f"{column.removesuffix('_h')}_share"
    shares = amounts / amounts.groupby(chart.rows.get("cell", chart["_series"])).transform("sum")
    agree = (chart.column(stated) - shares).abs().max() < 1e-6
    return (chart.with_interval("_share", stated) if agree else chart).assign(_share=shares)


def _require_one_row_each(table: pd.DataFrame, column: str, *parts: str) -> None:
    """Refuse a table in which two values would be drawn in one place."""
    rows = require_rows(table, column)
    require_rows(table, *parts)
    keys = [*telling(rows, ["cell"]), *grouping(table, column, *parts), *parts]
    if rows.duplicated(keys).any() if keys else len(rows) > 1:
        raise InputError(
            f"This plot needs one row for each {', '.join(keys) or 'group'}. Select rows, or name "
            'the grouping columns in table.attrs["by"].'
        )


def _counted(table: pd.DataFrame) -> str:
    """What a question's `largest_job` has the most of."""
    return next((name for name in ("attempts", "tasks") if name in table), "rows")


def _words(table: pd.DataFrame, column: str) -> str:
    """A column's name as words, with its unit."""
    stem, _, suffix = column.rpartition("_")
    if suffix == "h" and stem in words.RESOURCE_NAMES:
        return words.hours_of(table, stem)
    text = f"{stem} ({_UNITS[suffix]})" if stem and suffix in _UNITS else column
    return words.plain(text.replace("_", " "))
