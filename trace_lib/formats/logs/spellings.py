"""The ways in which logs write sizes, lists and times, and the clock changes that those hide.

Each parser of one value raises `ValueError` for other text.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_lib.errors import InputError
from trace_lib.formats.fields import Fields, Mask, Numbers, amount, amounts, without

GIB_PER_UNIT = {"B": 2**-30, "KiB": 2**-20, "MiB": 2**-10, "GiB": 1.0, "TiB": 2**10, "PiB": 2**20}
HOUR_S, DAY_S = 3600, 86400
_CLOCK = re.compile(r"(?:(\d+)(?:-| days?,? ))?(?:(\d+):)?(\d+):(\d\d(?:\.\d+)?)")
_PLAIN_CLOCK = r"^(([0-9]{1,6}-)?[0-9]{1,6}:)?[0-9]{1,6}:[0-9]{2}(\.[0-9]+)?$"
_SECONDS_FROM_THE_RIGHT = np.array([1, 60, HOUR_S, DAY_S])
_UNLIMITED = ("unlimited", "partition_limit", "invalid")
# Nearly every cluster that changes its clocks does so at the same local time as one of these.
_CHANGING_ZONES = (
    *("America/New_York", "Europe/London", "Europe/Berlin", "Europe/Helsinki"),
    *("Australia/Sydney", "Pacific/Auckland"),
)
_MOST_NODES = 10**6


def is_zone(name: str) -> bool:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return False
    return True


def gibibytes(text: str, unit: str = "MiB") -> float:
    """Memory such as `62.50G`, in powers of 1024. A bare number is in `unit`."""
    if suffix := re.search(r" ?([KMGTP])(i?B)?$", text):
        text, unit = text[: suffix.start()], f"{suffix[1]}iB"
    elif text.endswith("B"):
        text, unit = text[:-1], "B"
    return amount(text) * GIB_PER_UNIT[unit]


def gres_gpus(text: str) -> float:
    """The GPUs of Slurm's generic resources, such as `gpu:a100:4(S:0-1),nic:1`."""
    entries = [entry.split(":") for entry in re.sub(r"\(.*?\)", "", text).split(",")]
    return sum(
        int(entry[-1]) if entry[-1].isdigit() else 1 for entry in entries if entry[0] == "gpu"
    )


def ranges_in(text: str) -> list[range]:
    """The numbers of `1-3,8,20-30:5`."""
    spans = [re.fullmatch(r"(\d{1,9})(?:-(\d{1,9})(?::(\d+))?)?", part) for part in text.split(",")]
    ranges = [range(int(s[1]), int(s[2] or s[1]) + 1, int(s[3] or 1)) for s in spans if s]
    if len(ranges) < len(spans) or not all(ranges):
        raise ValueError(text)
    return ranges


def node_names(node_list: str) -> list[str]:
    """The names in a list such as `n[01-02],gpu7`."""
    names: list[str] = []
    for entry in re.findall(r"(?:\[[^\]]*\]|[^,\[])+", node_list):
        stems = [""]
        for place, piece in enumerate(re.split(r"\[([^\]]*)\]", entry)):
            ends = _padded(piece, _MOST_NODES // len(stems)) if place % 2 else [piece]
            stems = [stem + end for stem in stems for end in ends]
        names += stems
    return names


def _padded(text: str, most: int) -> list[str]:
    """The numbers of `08-10,7` with their leading zeros, if there are at most `most`."""
    ranges, widths = ranges_in(text), (len(part.split("-")[0]) for part in text.split(","))
    if sum(map(len, ranges)) > most:
        raise ValueError(text)
    return [f"{n:0{width}}" for numbers, width in zip(ranges, widths, strict=True) for n in numbers]


def seconds(
    fields: Fields, name: str | None, unit_s: float = 1, in_minutes: bool = False
) -> Numbers:
    """Lengths of time as `[D-][HH:]MM:SS`, or as numbers of `unit_s`. No limit is NaN.

    If `in_minutes`, a length of two parts is `HH:MM`.
    """
    parse = partial(_seconds, unit_s=unit_s, in_minutes=in_minutes)
    return fields.numbers(name, parse, None if in_minutes else partial(_plain_lengths, unit_s))


def moments(
    fields: Fields, name: str | None, unit_s: float = 1, pattern: str | None = None
) -> tuple[Numbers, Numbers]:
    """Unix seconds, earliest and latest: they differ in the hour that a clock change repeats.

    A time is ISO 8601, or follows `pattern`, or is a number of `unit_s`.
    """
    if pattern is None and name and name in fields:
        fields[name] = without(fields[name], pc.is_in(fields[name], pa.array(["Unknown", "None"])))
        with suppress(pa.ArrowInvalid):
            return _in_zone(fields, fields[name].cast(pa.timestamp("us")))
    local: dict[str, datetime] = {}

    def parse(text: str) -> float:
        if pattern is None and text.replace(".", "", 1).isdigit():
            return amount(str(float(text) * unit_s))
        time = datetime.strptime(text, pattern) if pattern else datetime.fromisoformat(text)
        if time.tzinfo is None:
            local[text] = time
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()

    stated = fields.numbers(name, parse, None if pattern else partial(_plain_numbers, unit_s))
    if not local:
        return stated, stated
    places = pc.index_in(fields.text(name), pa.array(local, pa.string()))
    earliest, latest = _in_zone(fields, pa.array(local.values(), pa.timestamp("us")).take(places))
    is_local = ~np.isnan(earliest)
    return np.where(is_local, earliest, stated), np.where(is_local, latest, stated)


def attempt_times(
    fields: Fields, *names: str | None, span: Numbers, unit_s: float = 1, pattern: str | None = None
) -> dict[str, Numbers]:
    """The submission, start and end in these columns, read so that they agree with `span`."""
    (submit, _), start, end = (moments(fields, name, unit_s, pattern) for name in names)
    began = np.where(start[0] < np.fmax(submit, end[0] - span - 60), start[1], start[0])
    ended = np.where(end[0] < np.fmax(submit, began + np.nan_to_num(span) - 60), end[1], end[0])
    profile = fields.reading.profile
    if fields.reading.facts.local_times:
        for shown in _clock_changes_shown(submit, began, ended, span, profile.timezone_known):
            if shown.any():
                other = f" that {profile.timezone} does not have" * profile.timezone_known
                raise InputError(
                    f"{fields.place(shown)}: these times span a clock change{other}. Give the "
                    "zone that they are in, as in --timezone Europe/Zurich or --timezone UTC."
                )
    return {"submit": submit, "start": began, "end": ended}


def _clock_changes_shown(
    submit: Numbers, start: Numbers, end: Numbers, span: Numbers, zone_known: bool
) -> Iterator[Mask]:
    """The rows that are, or may be, an hour off, by each kind of evidence."""
    drift = np.abs(end - start - span)
    hour_off, agrees = np.abs(drift - HOUR_S) <= 1, drift <= 60
    if not zone_known and hour_off.sum() > 2:
        yield hour_off
    years = np.unique(np.concatenate([submit, end]) // (365.2425 * DAY_S)) + 1970
    for year in years[(years >= 1970) & (years < 2200)]:
        for hour, is_skipped in _clock_changes(int(year)):
            if (agrees & (start < hour - DAY_S) & (end > hour + DAY_S)).any():
                continue
            yield hour_off & (start < hour + DAY_S) & (end > hour - DAY_S)
            if zone_known or (agrees & (start < hour) & (end >= hour + HOUR_S)).any():
                continue
            inside = [(time >= hour) & (time < hour + HOUR_S) for time in (submit, start, end)]
            if not is_skipped:
                yield inside[1] & ((inside[0] & (start < submit)) | (inside[2] & (end < start)))
            elif not np.any(inside):
                for since, until in ((submit, start), (start, end)):
                    yield (since < hour) & (until > hour) & (until - since < DAY_S)


@cache
def _clock_changes(year: int) -> set[tuple[float, bool]]:
    """Each local hour that is skipped or repeated, as if it were UTC, and whether it is skipped."""
    first = datetime(year, 1, 1)
    sundays = [first + timedelta(6 - first.weekday(), weeks=week) for week in range(52)]
    changes = set()
    for zone in map(ZoneInfo, _CHANGING_ZONES):
        for local in (sunday.replace(hour=hour) for sunday in sundays for hour in (1, 2, 3)):
            early, late = (local.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
            if early != late:
                changes.add((local.replace(tzinfo=UTC).timestamp(), late < early))
    return changes


def _seconds(text: str, unit_s: float, in_minutes: bool) -> float:
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, rest = clock.groups("0")
        length = (int(hours) * 60 + int(minutes)) * 60 + float(rest)
        return amount(str(int(days) * DAY_S + length * (60 if in_minutes and not clock[2] else 1)))
    return math.nan if text.lower() in _UNLIMITED else amount(text) * unit_s


def _plain_numbers(unit_s: float, texts: pa.Array) -> pa.Array:
    if pc.match_substring_regex(texts, r"^[0-9]{1,18}(\.[0-9]+)?$").false_count:
        raise pa.ArrowInvalid("not all plain")
    return pc.multiply(texts.cast(pa.float64()), unit_s)


def _plain_lengths(unit_s: float, texts: pa.Array) -> pa.Array:
    """Most of a log's lengths are plain, and are read without a call to Python for each."""
    encoded = texts.dictionary_encode()
    if pc.match_substring_regex(encoded.dictionary, _PLAIN_CLOCK).false_count:
        return amounts(_plain_numbers(unit_s, encoded.dictionary)).take(encoded.indices)
    parts = pc.split_pattern(pc.replace_substring(encoded.dictionary, "-", ":"), ":")
    row = pc.list_parent_indices(parts).to_numpy()
    from_the_right = parts.offsets.to_numpy()[row + 1] - 1 - np.arange(len(row))
    terms = parts.flatten().cast(pa.float64()).to_numpy() * _SECONDS_FROM_THE_RIGHT[from_the_right]
    return pa.array(np.bincount(row, terms)).take(encoded.indices)


def _in_zone(fields: Fields, local: pa.Array) -> tuple[Numbers, Numbers]:
    fields.reading.facts.local_times |= local.null_count < len(local)
    zone = fields.reading.profile.timezone
    readings = (
        local
        if zone == "UTC"
        else pc.assume_timezone(local, zone, ambiguous=choice, nonexistent="latest")
        for choice in ("earliest", "latest")
    )
    earliest, latest = (t.cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6 for t in readings)
    return earliest, latest
