"""Columns, values and units, as a reader would say them."""

import math
import re
from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.ticker import EngFormatter

from trace_lib.plots.style import NOT_ENDED, current

COMPARED = ("selection", "cell")
RESOURCES = {"cpu": "CPU", "memory": "memory", "gpu": "GPU"}
IN_SECONDS = ("makespan", "wait", "completion", "span")  # the simulator's metrics
_UNITS = {"s": "s", "ms": "ms", "us": "\N{MICRO SIGN}s", "h": "h", "mb": "MB", "gb": "GB"}
_SHORT_WORDS = re.compile(r"\b(cpu|gpu|id|ci|qos|vc|cv|auc|fcfs|sjf|srtf|drf)(?=s?\b)")
_STEPS = {"tasks_from": 1, "concurrency_from": 1, "locality_from": 0.1}  # between their values
_HASHED = re.compile(r"(?=.*\d)[A-Za-z0-9+/]{22,}=*")


def keys_of(table: pd.DataFrame, *without: str) -> list[str]:
    """The columns that group a table's rows. Without `attrs["by"]`, those that hold text."""
    texts = table.select_dtypes(exclude=["number", "bool"]).columns
    by = table.attrs.get("by", [n for n in texts if n != "origin" and not str(n).endswith("_job")])
    names = dict.fromkeys(f"{key}_from" if f"{key}_from" in table else key for key in by)
    return [name for name in names if name in table and name not in (*COMPARED, *without)]


def varying(table: pd.DataFrame, keys: Sequence[str]) -> list[str]:
    return [key for key in keys if key in table and table[key].nunique(dropna=False) > 1]


def heading(name: str) -> str:
    """`mean_wait_s` becomes "Mean wait (s)". A name with capitals or spaces is left alone."""
    if name in current().labels or not re.fullmatch(r"[a-z0-9_]{2,}", name):
        return current().labels.get(name, name)
    name = re.sub(r"(cpu|memory|gpu)_h$", r"\1-hours", name).replace("pct_", "%_")
    name = re.sub(r"^(reserved|used)_(\w+_from)", r"\1 fraction of the machine's \2", name)
    *words, last = re.sub(r"(_s)?_from$", "", name).replace("per_h", "per_hour").split("_")
    text = " ".join([*words, f"({_UNITS[last]})" if words and last in _UNITS else last]).strip()
    return capital(_SHORT_WORDS.sub(lambda word: word[0].upper(), text))


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def shortened(text: str) -> str:
    return text if len(text) <= 40 else f"{text[:30]}…{text[-8:]}"


def alias(value: Any) -> Any:
    """The start of a long hashed name, and any other value as it is."""
    return value[:6] if isinstance(value, str) and _HASHED.fullmatch(value) else value


def name_of(key: str, value: Any) -> str:
    """One value of a grouping column, under any label that the style gives it."""
    if pd.isna(value):
        text = NOT_ENDED if key in ("outcome", "termination", "state") else "unknown"
    elif key == "metric":
        text = heading(f"{value}{'_s' * str(value).endswith(IN_SECONDS)}")
    elif key in ("policy", "baseline", "cause", "measure", "resource", "coincidence"):
        text = str(value).upper() if value in ("easy", "las") else heading(str(value))
    elif key == "has_parent":
        text = "with a parent" if value else "without a parent"
    elif key.endswith("_s_from") and value:
        units = ((86400, "d"), (3600, "h"), (60, "min"))
        size, unit = next(((n, u) for n, u in units if value % n == 0), (1, "s"))
        text = f"{value / size:.3g} {unit}"
    else:
        text = f"{value:.15g}" if isinstance(value, float) else str(alias(value))
    return current().labels.get(str(value), current().labels.get(text, text))


def names_of(rows: pd.DataFrame, key: str) -> list[str]:
    """Each row's value of `key`. A bin is named by both of its edges."""
    if key.endswith("_from") and (upper := f"{key[:-5]}_to") in rows:
        return [_bin_name(key, *edges) for edges in rows[[key, upper]].to_numpy(float)]
    return [name_of(key, value) for value in rows[key]]


def _bin_name(key: str, low: float, high: float) -> str:
    """Such as "<2", "[2, 5)" or "≥5". Counts go by first and last, and times need no bracket."""
    if pd.isna(low) or high == math.inf:
        return "≥" * bool(high == math.inf) + name_of(key, low)
    if (step := _STEPS.get(key)) and round(low / step, 6) % 1 == round(high / step, 6) % 1 == 0:
        low, high = max(low, int(key == "tasks_from")), round(high - step, 6)
    elif low <= 0 < high:
        return f"<{name_of(key, high)}"
    ends = dict.fromkeys([name_of(key, low), name_of(key, high)])
    return "\N{EN DASH}".join(ends) if step or "_s_" in key else f"[{', '.join(ends)})"


def plain(text: object) -> str:
    """A user's text as a label that mathtext leaves alone."""
    return current().labels.get(str(text), str(text)).replace("$", r"\$")


def short_count(number: float) -> str:
    """About three digits at most: 950, 1.2k, 35k, 4.1M."""
    rounded = float(f"{number:.3g}")
    return EngFormatter(sep="").format_eng(rounded) if abs(rounded) >= 1000 else f"{rounded:g}"


def unit_of(table: pd.DataFrame, resource: str) -> str:
    """A resource's unit, such as "GiB". Borg's is "normalised", to the largest machine."""
    stated, cells = table.attrs.get("units", {}), table.get("cell", pd.Series([""])).unique()
    units = {(stated.get(cell) or {}).get(resource) or "normalised" for cell in cells}
    return units.pop() if len(units) == 1 else "each cell's unit"


def with_unit(label: str, table: pd.DataFrame, resource: str) -> str:
    """CPUs and GPUs that are counted need no unit."""
    unit = unit_of(table, resource)
    return re.sub("PU$", "PUs", label) if unit in ("CPUs", "GPUs") else f"{label} ({unit})"
