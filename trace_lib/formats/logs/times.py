"""Moments and lengths of time in a log, and the clock changes that local times hide."""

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
from trace_lib.formats.fields import Fields, Mask, Numbers, amount, holds, without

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
    if pattern is None:
        text = without(fields[name], pc.is_in(fields[name], pa.array(["Unknown", "None"])))
        with suppress(pa.ArrowInvalid):
            return _in_zone(fields, text.cast(pa.timestamp("us")))
        if holds(pc.match_substring_regex(text.drop_null(), r"^[0-9]{1,18}(\.[0-9]+)?$")).all():
            numbers = text.cast(pa.float64()).to_numpy(zero_copy_only=False) * unit_s
            return numbers, numbers
    # There are offsets, other spellings or mistakes, and so each value is read alone.
    local: dict[str, datetime] = {}

    def parse(text: str) -> float:
        if pattern is None and text.replace(".", "", 1).isdigit():
            return amount(str(float(text) * unit_s))
        time = datetime.strptime(text, pattern) if pattern else datetime.fromisoformat(text)
        if time.tzinfo is None:
            local[text] = time
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()

    stated = fields.numbers(name, parse)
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


def _plain_lengths(unit_s: float, texts: pa.Array) -> pa.Array:
    """Most of a log's lengths are plain, and are read without a call to Python for each."""
    encoded = texts.dictionary_encode()
    if pc.match_substring_regex(encoded.dictionary, r"^[0-9]{1,12}(\.[0-9]+)?$").false_count == 0:
        return pc.multiply(encoded.dictionary.cast(pa.float64()), unit_s).take(encoded.indices)
    if pc.match_substring_regex(encoded.dictionary, _PLAIN_CLOCK).false_count:
        raise pa.ArrowInvalid("not all plain")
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
