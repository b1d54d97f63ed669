"""Slowdown from the thesis's intermediate `<cell>_state_changes.json.gz` files."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trace_lib.errors import InputError, check_choice, listed
from trace_lib.files import PathLike
from trace_lib.formats.json_text import read_json
from trace_lib.formats.schema import BORG_2019
from trace_lib.query.grouping import By, names_in
from trace_lib.query.scope import with_origins

_FINISH = 6
_COMPAT_COLUMNS = (
    *("priority", "n_fsh", "n_non", "finished%", "c_zero_end"),
    *("s_last", "m_last", "s_all", "m_all", "s_slow", "m_slow"),
)
_Priority = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]
_Code = Annotated[int, msgspec.Meta(ge=0, le=10)]


class _Document(msgspec.Struct):
    # Decoded one task at a time: as Python objects all at once they would fill the memory.
    val: dict[_Priority, msgspec.Raw]
    non: dict[_Priority, Annotated[int, msgspec.Meta(ge=0, lt=2**62)]]


class _Group(NamedTuple):
    """The tasks of one priority: those `listed` in `val`, and the `others`.

    The arrays cover those with a finishing slice. `total_us` sums the slices up to that one, and
    `whole_us` all their `slices`.
    """

    priority: int
    listed: int
    others: int
    last_us: NDArray[np.int64]
    total_us: NDArray[np.int64]
    whole_us: NDArray[np.int64]
    slices: NDArray[np.int64]


def slowdown_from_state_changes(
    files: PathLike | Iterable[PathLike],
    *,
    by: By = "priority",
    pool: bool = False,
    compat: bool = False,
) -> pd.DataFrame:
    """The `slowdown` table from state-changes files, one per cell and named by their prefix.

    A task's finishing slice is its last that ends in FINISH; later slices are ignored, and a task
    without one is not finished. The files do not show censoring, so `censored` is 0, nor where
    they came from, so `origin` is empty. A negative duration is an error.

    `compat` gives the thesis script's table of one file instead, with its faults
    (see docs/compat.md).

    Parameters
    ----------
    files
        One file or several.
    by
        "priority" or "tier".
    pool
        Give one set of rows, with cell "all".
    compat
        Give the thesis script's table.

    Examples
    --------
    >>> import pathlib
    >>> from trace_lib import borg
    >>> task = "[[3000000, [0, 3, 4]], [1000000, [0, 3, 6]]]"
    >>> path = pathlib.Path("a_state_changes.json")
    >>> _ = path.write_text('{"val": {"103": [' + task + ']}, "non": {}}')
    >>> borg.slowdown_from_state_changes(path)["mean_slowdown"].tolist()
    [4.0]
    """
    by = ",".join(names_in(by)) or "priority"
    check_choice("grouping", by, ("priority", "tier"))
    paths = list(map(Path, listed(files)))
    if compat:
        if len(paths) != 1 or by != "priority" or pool:
            raise InputError("--compat gives the table of one file, by priority and not pooled.")
        return _as_the_thesis_script(_read(paths[0], least_us=-(2**63)))
    cells = [re.sub(r"(_state_changes.*|\.json.*)", "", path.name) for path in paths]
    if not cells or len(set(cells)) < len(cells):
        raise InputError("Give one state-changes file per cell, named <cell>_state_changes.json.gz")
    labels = ["all"] * len(cells) if pool else cells
    groups = defaultdict(list)
    for path, label in zip(paths, labels, strict=True):
        for group in _read(path, least_us=0):
            if group.listed + group.others:
                groups[label, group.priority if by == "priority" else _tier(group)].append(group)
    if not groups:
        raise InputError(f"{paths[0]}: no task in `val` or `non`.")
    order = sorted(groups, key=lambda key: (key[1] is None, groups[key][0].priority))
    rows = [{"cell": cell, by: value, **_slowdown(groups[cell, value])} for cell, value in order]
    return with_origins(pd.DataFrame(rows), dict.fromkeys(labels))


def _tier(group: _Group) -> str | None:
    reached = [tier for tier, lowest in BORG_2019.tiers.items() if group.priority >= lowest]
    return reached[-1] if reached else None


def _slowdown(groups: list[_Group]) -> dict[str, float]:
    tasks = sum(group.listed + group.others for group in groups)
    lasts = np.concatenate([group.last_us for group in groups])
    last, total = lasts[lasts > 0], np.concatenate([group.total_us for group in groups])[lasts > 0]
    ratios, measured = np.sort(total / last), len(last) or math.nan
    ranks = [-(-percent * len(last) // 100) - 1 for percent in (50, 95)]
    median, p95 = ratios[ranks] if len(last) else (math.nan, math.nan)
    return {
        "tasks": tasks,
        "finished": len(lasts),
        "finished_share": len(lasts) / tasks,
        "censored": 0,
        "zero_length": len(lasts) - len(last),
        "measured": len(last),
        "mean_last_s": math.fsum(last) / 1e6 / measured,
        "mean_total_s": math.fsum(total) / 1e6 / measured,
        "mean_slowdown": math.fsum(ratios) / measured,
        "median_slowdown": median,
        "p95_slowdown": p95,
    }


def _read(path: Path, least_us: int) -> list[_Group]:
    document = read_json(path, type=_Document)
    microseconds: Any = Annotated[int, msgspec.Meta(ge=least_us)]
    decode_task = msgspec.json.Decoder(list[tuple[microseconds, list[_Code]]]).decode
    groups = []
    for priority in sorted(document.val.keys() | document.non.keys()):
        try:
            tasks = msgspec.json.decode(document.val.get(priority, b"[]"), type=list[msgspec.Raw])
            finishing = _finishing(map(decode_task, tasks))
        except (msgspec.DecodeError, OverflowError) as error:
            raise InputError(
                f"{path}: priority {priority}: {error}. A task is a list of "
                "[microseconds, [event codes from 0 to 10]], and no time is negative."
            ) from None
        groups.append(_Group(priority, len(tasks), document.non.get(priority, 0), *finishing))
    return groups


def _finishing(tasks: Iterable[list[tuple[int, list[int]]]]) -> NDArray[np.int64]:
    """The arrays of a `_Group`."""
    values = array("q")
    for task in tasks:
        elapsed, last, total = 0, None, 0
        for microseconds, codes in task:
            elapsed += microseconds
            if codes and codes[-1] == _FINISH:
                last, total = microseconds, elapsed
        if last is not None:
            values.extend([last, total, elapsed, len(task)])
    return np.frombuffer(values, np.int64).reshape(-1, 4).T


def _as_the_thesis_script(groups: list[_Group]) -> pd.DataFrame:
    rows = []
    carried_slowdown = 0.0
    for group in groups:
        tasks, finishing = group.listed + group.others, len(group.last_us)
        row: list[float] = [group.priority, group.listed, group.others]
        row.append(group.listed / tasks if tasks else math.nan)
        if finishing:
            positive = group.last_us > 0
            # Added one at a time, as the script does, so that the last digits agree.
            ratios = group.whole_us[positive] / group.last_us[positive]
            carried_slowdown = np.cumsum(np.append(carried_slowdown, ratios))[-1]
            last, whole = sum(group.last_us.tolist()), sum(group.whole_us.tolist())
            row += [float(finishing - positive.sum()), float(last), last / finishing]
            row += [float(whole), whole / group.slices.sum()]
            row += [carried_slowdown, carried_slowdown / finishing]
        rows.append(row + [math.nan] * (len(_COMPAT_COLUMNS) - len(row)))
    return pd.DataFrame(rows, columns=_COMPAT_COLUMNS)
