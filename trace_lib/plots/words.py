"""Columns, values, counts and units, as a reader would say them."""

import math
import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

RESOURCE_NAMES = {"cpu": "CPU", "memory": "memory", "gpu": "GPU"}
MIXED_UNITS = "each cell's own unit"
RELATIVE_UNIT = "largest machine = 1"
NOT_ENDED = "not ended"
_LONGEST_NAME = 18


def plain(text: object) -> str:
    """A user's name as a label that mathtext leaves alone and a legend does not hide."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def shortened(text: str, length: int) -> str:
    """The text in at most `length` characters. Its end stays, since names often differ there."""
    return text if len(text) <= length else f"{text[: length - 4]}…{text[-3:]}"


def in_series(items: Sequence[str]) -> str:
    """Items within a sentence, such as "a, b and c"."""
    comma = "; " if any(", " in item for item in items) else ", "
    return " and ".join(filter(None, [comma.join(items[:-1]), items[-1]]))


def short_count(number: float) -> str:
    """About three digits at most: 950, 1.2k, 35k, 4.1M."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if number >= 0.9995 * size:
            return f"{number / size:.{1 if number < 9.95 * size else 0}f}{suffix}"
    return f"{float(f'{number:.3g}'):g}"


def span(values: pd.Series, style: str) -> str:
    """The least and the greatest value in this format, such as "1 to 24", or one if they agree."""
    return " to ".join(dict.fromkeys(format(end, style) for end in (values.min(), values.max())))


def heading(keys: Sequence[str]) -> str:
    """Column names as a label, such as "Tier, scheduling class"."""
    return plain(capital(words_of(keys)))


def words_of(keys: Sequence[str]) -> str:
    """Column names as words within a sentence."""
    text = ", ".join(re.sub("(_s)?_from$", "", key).replace("_", " ") for key in keys)
    return re.sub(r"\b(cpu|gpu|qos|vc)\b", lambda word: word[0].upper(), text)


def name_of(key: str, value: Any) -> str:
    """One value of a grouping column."""
    if pd.isna(value):
        return NOT_ENDED if key == "outcome" else f"no {words_of([key])}"
    if key == "has_parent":
        return "with a parent" if value else "without a parent"
    if key.endswith("_s_from") and math.isfinite(value):
        units = (86400, "d"), (3600, "h"), (60, "min")
        size, unit = next(((n, u) for n, u in units if value % n == 0), (1, "s"))
        return f"{value / size:g} {unit}" if value else "0"
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def labels(rows: pd.DataFrame, keys: Sequence[str]) -> list[str]:
    """Each row's values of `keys`, cut to fit and safe to draw."""
    columns = [_names(rows, key, short=True) for key in keys]
    return [plain(", ".join(parts)) for parts in zip(*columns, strict=True)] or ["all"] * len(rows)


def places(rows: pd.DataFrame, keys: Sequence[str]) -> list[str]:
    """Each row's `keys` and their values within a sentence, such as "tier batch, FAIL"."""

    def spoken(key: str, name: str) -> str:
        alone = key in ("outcome", "phase", "has_parent", "state") or name.startswith("no ")
        return name if alone else f"{words_of([key])} {name}"

    columns = [[spoken(key, name) for name in _names(rows, key, short=False)] for key in keys]
    return [", ".join(parts) for parts in zip(*columns, strict=True)] or ["the whole"] * len(rows)


def unit_of(table: pd.DataFrame, resource: str) -> str:
    """The unit of a resource in the table's cells, or "" if the table does not say."""
    stated = table.attrs.get("units", {})
    cells = table["cell"].unique() if "cell" in table else stated
    units = {
        stated[cell].get(resource, "") if stated[cell] else RELATIVE_UNIT
        for cell in cells
        if cell in stated
    } - {""}
    return MIXED_UNITS if len(units) > 1 else "".join(units)


def real_unit(table: pd.DataFrame, resource: str) -> str:
    """The unit of a resource if it is one such as "GiB", and otherwise ""."""
    unit = unit_of(table, resource)
    return "" if " " in unit else plain(unit)


def hours_of(table: pd.DataFrame, resource: str) -> str:
    """The name of a resource's hours, such as "CPU-hours" or "GiB-hours"."""
    return f"{real_unit(table, resource).removesuffix('s') or RESOURCE_NAMES[resource]}-hours"


def _names(rows: pd.DataFrame, key: str, *, short: bool) -> list[str]:
    texts = [name_of(key, value) for value in rows[key]]
    if key.endswith("_from") and (upper := f"{key[:-5]}_to") in rows:
        return [_bin_name(key, text, end) for text, end in zip(texts, rows[upper], strict=True)]
    if short and key not in ("cell", "has_parent", "state"):
        return [text if len(text) <= _LONGEST_NAME else shortened(text, 10) for text in texts]
    return texts


def _bin_name(key: str, start: str, end: Any) -> str:
    if pd.isna(end):
        return start
    return f"{start} and up" if math.isinf(end) else f"{start} to {name_of(key, end)}"
