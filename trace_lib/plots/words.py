"""Columns, values and units, as a reader would say them."""

import math
import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from trace_lib.plots.style import NOT_ENDED, current

COMPARED = ("selection", "cell")
RESOURCES = {"cpu": "CPU", "memory": "memory", "gpu": "GPU"}
IN_SECONDS = ("makespan", "wait", "completion", "span")  # the simulator's metrics
_UNITS = {"s": "s", "ms": "ms", "us": "\N{MICRO SIGN}s", "h": "h", "mb": "MB", "gb": "GB"}
_SHORT_WORDS = re.compile(r"\b(cpu|gpu|id|ci|qos|vc|auc|fcfs|sjf|srtf|drf)(?=s?\b)")
_HASHED = re.compile(r"(?=.*\d)[A-Za-z0-9+/]{22,}=*")


def keys_of(table: pd.DataFrame) -> list[str]:
    """The columns that group a table's rows. Without `attrs["by"]`, those that hold text."""
    texts = table.select_dtypes(exclude=["number", "bool"]).columns
    by = table.attrs.get("by", [n for n in texts if n != "origin" and not str(n).endswith("_job")])
    names = [f"{key}_from" if f"{key}_from" in table else key for key in by]
    return [name for name in dict.fromkeys(names) if name in table and name not in COMPARED]


def varying(table: pd.DataFrame, keys: Sequence[str]) -> list[str]:
    return [key for key in keys if key in table and table[key].nunique(dropna=False) > 1]


def heading(name: str) -> str:
    """`mean_wait_s` becomes "Mean wait (s)". A name with capitals or spaces is left alone."""
    if name in current().labels or not re.fullmatch(r"[a-z0-9_]{2,}", name):
        return current().labels.get(name, name)
    name = re.sub(r"(cpu|memory|gpu)_h$", r"\1-hours", name)
    *words, last = re.sub(r"(_s)?_from$", "", name).replace("per_h", "per_hour").split("_")
    text = " ".join([*words, f"({_UNITS[last]})" if words and last in _UNITS else last]).strip()
    return capital(_SHORT_WORDS.sub(lambda word: word[0].upper(), text))


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def alias(value: Any) -> Any:
    """The start of a long hashed name, and any other value as it is."""
    return value[:6] if isinstance(value, str) and _HASHED.fullmatch(value) else value


def name_of(key: str, value: Any) -> str:
    """One value of a grouping column, under any label that the style gives it."""
    if pd.isna(value):
        text = NOT_ENDED if key in ("outcome", "termination", "state") else "unknown"
    elif key == "metric":
        text = heading(f"{value}{'_s' * str(value).endswith(IN_SECONDS)}")
    elif key == "policy":
        text = str(value).upper() if value in ("easy", "las") else heading(str(value))
    elif key == "has_parent":
        text = "with a parent" if value else "without a parent"
    elif isinstance(value, float) and math.isinf(value):
        text = "∞"
    elif key.endswith("_s_from") and value:
        units = ((86400, "d"), (3600, "h"), (60, "min"))
        size, unit = next(((n, u) for n, u in units if value % n == 0), (1, "s"))
        text = f"{value / size:.3g} {unit}"
    else:
        text = f"{value:.15g}" if isinstance(value, float) else str(alias(value))
    return current().labels.get(str(value), current().labels.get(text, text))


def names_of(rows: pd.DataFrame, key: str) -> list[str]:
    """Each row's value of `key`. A bin is named by both of its edges."""
    names = [name_of(key, value) for value in rows[key]]
    if key.endswith("_from") and (upper := f"{key[:-5]}_to") in rows:
        pairs = zip(names, rows[upper], strict=True)
        return [name if pd.isna(end) else f"{name} to {name_of(key, end)}" for name, end in pairs]
    return names


def plain(text: object) -> str:
    """A user's text as a label that mathtext leaves alone."""
    return current().labels.get(str(text), str(text)).replace("$", r"\$")


def short_count(number: float) -> str:
    """About three digits at most: 950, 1.2k, 35k, 4.1M."""
    size, suffix = next(
        ((n, s) for n, s in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if abs(number) >= n), (1, "")
    )
    return f"{float(f'{number / size:.3g}'):g}{suffix}"


def unit_of(table: pd.DataFrame, resource: str) -> str:
    """A resource's unit, such as "GiB". Borg's is "normalised", to the largest machine."""
    stated, cells = table.attrs.get("units", {}), table.get("cell", pd.Series([""])).unique()
    units = {(stated.get(cell) or {}).get(resource) or "normalised" for cell in cells}
    return units.pop() if len(units) == 1 else "each cell's unit"
