"""Tables over time: their steps, and telling a quiet step from an unknown one."""

from collections import Counter
from collections.abc import Mapping
from numbers import Real

import pandas as pd

from trace_lib.errors import InputError
from trace_lib.formats.schema import HOUR, SECOND
from trace_lib.history.caveats import Caveat
from trace_lib.history.clock import hour_zero
from trace_lib.history.periods import Span, covers
from trace_lib.query.grouping import columns_of, with_first
from trace_lib.query.scope import Scope

Step = str | float | None

MOST_STEPS = 100_000
_MOST_ROWS = 5_000_000
_MINUTE, _WEEK = 60 * SECOND, 168 * HOUR


def choose_step(scope: Scope, step: Step) -> int:
    """In microseconds. By default it is the nearest to an hour that gives 24 to 1,500 steps."""
    longest = max(closes - opens for opens, closes in (cell.window for cell in scope.stored))
    if step is None:
        finer = (n * _MINUTE for n in (60, 15, 5) if longest >= 24 * n * _MINUTE)
        coarser = (n * HOUR for n in (1, 6, 24) if longest <= 1500 * n * HOUR)
        length = next(finer, _MINUTE) if longest < 24 * HOUR else next(coarser, _WEEK)
    else:
        try:
            seconds = step if isinstance(step, Real) else pd.Timedelta(step).total_seconds()
            length = round(seconds * SECOND)
        except (ValueError, OverflowError):
            length = 0
    if not _MINUTE <= length <= _WEEK:
        raise InputError(f"step is from a minute to a week, such as '15min' or '1D', not {step!r}.")
    if longest > MOST_STEPS * length:
        raise InputError(
            f"A cell spans {longest // HOUR:,} hours, and a table stops at {MOST_STEPS:,} steps. "
            "Give a longer step. Are its times microseconds since the start of the trace?"
        )
    scope.attrs["step_h"] = length / HOUR
    return length


def step_sql(time: str, length: int) -> str:
    """The number of the step that holds a time of the window. The last holds its end too."""
    last = "greatest(clipped(0), clipped(after_window()) - 1)"
    return f"((least({time}, {last}) - hour_zero()) // {length})"


def start_sql(step: str, length: int) -> str:
    """When the observed part of a step begins."""
    return f"clipped(hour_zero() + ({step}) * {length})"


def observed_steps(scope: Scope, length: int, **known: Mapping[str, list[Span]]) -> pd.DataFrame:
    """A row per label and `step` in which no job is missing, with its `observed_s` seconds.

    Each of `known` gives the time that some input covers in each cell. Its column says whether that
    is the whole step, in every cell of the label. `whole` says so of the window itself.
    """
    rows, lacking = list[list[object]](), {}
    for cell in scope.stored:
        (opens, closes), zero = cell.window, hour_zero(cell.record)
        complete, before = scope.coverage[cell.name].complete, len(rows)
        if complete != [cell.window]:
            scope.caveats.append(Caveat("period", "the time in which no job is missing", cell.name))
        for step in range((opens - zero) // length, (max(opens, closes - 1) - zero) // length + 1):
            span = max(opens, zero + step * length), min(closes, zero + (step + 1) * length)
            if any(first <= span[0] and span[1] <= last for first, last in complete):
                seconds = (span[1] - span[0]) / SECOND
                covered = (covers(spans.get(cell.name, []), span) for spans in known.values())
                rows.append([scope.labels[cell.name], step, seconds, seconds > 0, *covered])
        if len(rows) == before:
            lacking[cell.name] = (
                f"Cell {cell.name} has no step of {length / HOUR:.3g} h in which no job is "
                "missing. Give a shorter step."
            )
    scope.leave_out_cells(lacking)
    columns = ["cell", "step", "observed_s", "whole", *known]
    steps = pd.DataFrame(rows, columns=columns).groupby(["cell", "step"])
    cells = steps.size().index.get_level_values("cell").map(Counter(scope.labels.values()))
    everywhere = steps[["whole", *known]].sum().eq(cells, axis=0)
    return everywhere.assign(observed_s=steps["observed_s"].min()).reset_index()


def at_every_step(
    scope: Scope, table: pd.DataFrame, steps: pd.DataFrame, zeros: list[str]
) -> pd.DataFrame:
    """The table with a row for each group at each of the `steps`, which begins at its `hour`."""
    names = columns_of(scope.by)
    groups = (table if scope.by else steps)[names].drop_duplicates()
    filled = zero_filled(table, steps, groups, [*names, "step"], zeros)
    hours = scope.attrs["step_h"]
    filled["hour"] = filled.pop("step") * (int(hours) if hours.is_integer() else hours)
    return with_first(filled, "cell", "hour", *names[1:], "observed_s")


def zero_filled(
    table: pd.DataFrame, outer: pd.DataFrame, inner: pd.DataFrame, on: list[str], zeros: list[str]
) -> pd.DataFrame:
    """The table with a row for each pair of rows of `outer` and `inner` that are of one cell.

    New rows have 0 in those of the columns `zeros` that their cell knows anywhere.
    """
    size = (outer["cell"].value_counts() * inner["cell"].value_counts()).sum()
    if size > _MOST_ROWS:
        raise InputError(
            f"The table would have {size:,.0f} rows, and the limit is {_MOST_ROWS:,}. "
            "Group more coarsely, or select with where."
        )
    grid = outer.merge(inner, on="cell").merge(table, on=on, how="left", indicator=True)
    is_new = grid.pop("_merge") == "left_only"
    for name in zeros:
        unknown = table.groupby("cell")[name].count().loc[lambda counts: counts == 0].index
        grid[name] = grid[name].mask(is_new & ~grid["cell"].isin(unknown), 0)
    return grid.astype(table[zeros].dtypes.to_dict())


def blanked(table: pd.DataFrame, rows: pd.Series, *parts: str) -> pd.DataFrame:
    """The table without values in these rows, in each column whose name holds one of `parts`."""
    if rows.any():
        for name in table.columns:
            if any(part in name for part in parts):
                is_count = pd.api.types.is_integer_dtype(table[name])
                table[name] = (table[name].astype("Int64") if is_count else table[name]).mask(rows)
    return table
