"""The ways in which logs write sizes, lists and times, and the clock changes that those hide.

Each parser of one value raises `ValueError` for other text.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trace_lib.errors import InputError
from trace_lib.formats.fields import Fields, Mask, Numbers, amount, first_known, holds, without

GIB_PER_UNIT = {"B": 2**-30, "KiB": 2**-20, "MiB": 2**-10, "GiB": 1.0, "TiB": 2**10, "PiB": 2**20}
HOUR_S, DAY_S = 3600, 86400
_CLOCK = (
    r"^(?:(?P<days>\d{1,6})(?:-| days?,? ))?(?:(?P<hours>\d{1,6}):)?"
    r"(?P<minutes>\d{1,6}):(?P<seconds>\d\d(?:\.\d+)?)$"
)
_NUMBER = r"^[0-9]{1,18}(\.[0-9]+)?$"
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
    texts = fields.text(name).dictionary_encode()
    clocks = pc.extract_regex(texts.dictionary, _CLOCK)
    days, hours, minutes, rest = (
        pc.utf8_lpad(part, 1, "0").cast(pa.float64()).to_numpy(zero_copy_only=False)
        for part in clocks.flatten()
    )
    lengths = (hours * 60 + minutes) * 60 + rest
    if in_minutes:
        lengths[holds(pc.equal(pc.struct_field(clocks, "hours"), ""))] *= 60
    lengths = pa.array(days * DAY_S + lengths).take(texts.indices).to_numpy(zero_copy_only=False)
    is_unlimited = pc.is_in(pc.ascii_lower(texts.dictionary), pa.array(_UNLIMITED))
    others = without(texts.dictionary, pc.or_(clocks.is_valid(), is_unlimited)).take(texts.indices)
    return first_known(lengths, fields.with_columns({name: others}).numbers(name) * unit_s)


def moments(
    fields: Fields, name: str | None, unit_s: float = 1, pattern: str | None = None
) -> tuple[Numbers, Numbers]:
    """Unix seconds, earliest and latest: they differ in the hour that a clock change repeats.

    A time is ISO 8601, or follows `pattern`, or is a number of `unit_s`.
    """
    facts, zone = fields.reading.facts, fields.reading.profile.timezone

    def parse(fold: int, text: str) -> float:
        if pattern is None and re.match(_NUMBER, text):
            return float(text) * unit_s
        time = datetime.strptime(text, pattern) if pattern else datetime.fromisoformat(text)
        facts.local_times |= time.tzinfo is None
        return time.replace(tzinfo=time.tzinfo or ZoneInfo(zone), fold=fold).timestamp()

    def quickly(fold: int, texts: pa.Array) -> pa.Array:
        texts = without(texts, pc.is_in(texts, pa.array(["Unknown", "None"])))
        if _are_numbers(texts[:100]) and _are_numbers(texts):  # dates are spared the search
            return pc.multiply(texts.cast(pa.float64()), unit_s)
        times, choice = texts.cast(pa.timestamp("us")), ("earliest", "latest")[fold]
        facts.local_times = True
        if zone != "UTC":
            times = pc.assume_timezone(times, zone, ambiguous=choice, nonexistent="latest")
        return pc.divide(times.cast(pa.int64()).cast(pa.float64(), safe=False), 1e6)

    def read(fold: int) -> Numbers:
        return fields.numbers(
            name, partial(parse, fold), None if pattern else partial(quickly, fold)
        )

    earliest = read(0)
    return earliest, read(1) if facts.local_times and zone != "UTC" else earliest


def _are_numbers(texts: pa.Array) -> bool:
    return not pc.match_substring_regex(texts, _NUMBER).false_count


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
