"""A cell's clock: where its hours are counted from, and what time it was at the cluster."""

from bisect import bisect_left
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from trace_lib.formats.schema import AFTER_WINDOW, HOUR, SECOND
from trace_lib.store.manifest import Cell

DAY = 24 * HOUR
_MOST_DAYS = 20 * 366
_WEEKDAY_OF_1970 = 3  # a Thursday, where Monday is 0


def hour_zero(cell: Cell) -> int:
    """The store time from which hours and days are counted."""
    if cell.profile.opens is not None:
        return cell.profile.opens
    first = cell.window[0] if cell.window else 0
    return first - (first + _local_shift(cell, first)) % DAY


def date_of(cell: Cell, time: int) -> datetime:
    """A store time on the cluster's own clocks, to the second."""
    profile = cell.profile
    return datetime.fromtimestamp((profile.epoch + time) // SECOND, ZoneInfo(profile.timezone))


def clock_of(cell: Cell) -> dict[str, str | None]:
    """What an axis needs: the `zone`, and the date of `hour_zero` if the cell has real dates."""
    zero = date_of(cell, hour_zero(cell)).isoformat() if cell.profile.dated else None
    return {"zone": cell.profile.timezone, "hour_zero": zero}


def clock_sql(cell: Cell, time: str) -> str:
    """SQL for the attributes that place a time. They are NULL before and after the window."""
    time = f"if({time} > 0 AND {time} < {AFTER_WINDOW}, {time}, NULL)"
    local = f"({time} + {_local_shift_sql(cell, time)})"
    return f"""
        ({time} - {hour_zero(cell)}) / {HOUR} AS begin_h,
        floor(({time} - {hour_zero(cell)}) / {DAY})::INTEGER AS day,
        ({local} // {HOUR} % 24)::INTEGER AS hour_of_day,
        (({local} // {DAY} + {_WEEKDAY_OF_1970}) % 7)::INTEGER AS weekday"""


def _local_shift(cell: Cell, time: int) -> int:
    """What turns a store time into microseconds since 1970 on the cluster's own clocks."""
    offset = date_of(cell, time).utcoffset() or timedelta()
    return cell.profile.epoch + offset // timedelta(microseconds=1)


def _local_shift_sql(cell: Cell, time: str) -> str:
    """Clocks change only a few times in a window, and listing those is faster than a time zone."""
    first = hour_zero(cell) // SECOND * SECOND
    last = min(cell.window[1] if cell.window else first, first + _MOST_DAYS * DAY)
    shift, cases = _local_shift(cell, first), ""
    for day in range(first, last, DAY):
        if (later := _local_shift(cell, day + DAY)) != shift:
            seconds = range(day, day + DAY + SECOND, SECOND)
            change = bisect_left(seconds, True, key=lambda t: _local_shift(cell, t) == later)
            cases += f" WHEN {time} < {seconds[change]} THEN {shift}"
            shift = later
    return f"CASE{cases} ELSE {shift} END" if cases else str(shift)
