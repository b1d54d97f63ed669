"""Sources in, store out: stage each file, shuffle each table, and commit."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from trace_lib.display import say
from trace_lib.errors import InputError, warn
from trace_lib.formats.format import IN_MEMORY, Source
from trace_lib.parallel import Engine, map_reduce
from trace_lib.store import cells
from trace_lib.store.checksums import check_segments, is_sound
from trace_lib.store.manifest import OUTDATED, Segment, Shard, Table
from trace_lib.store.opening import Transaction, incoming_folder
from trace_lib.store.segments import MAX_DEPTH, depth_for
from trace_lib.store.shuffle import Shuffle
from trace_lib.store.staging import Staged, Staging, stage

_FILES_NAMED = 5
_MOST_SEGMENTS_PER_BUCKET = 8
# About the size of a row, in a compressed file and in a plain one. A wrong guess costs only time.
_PACKED_ROW_BYTES, _PLAIN_ROW_BYTES = 24, 256


@dataclass(frozen=True)
class Settings:
    """The options of `ingest` that concern the store."""

    engine: Engine | str = "local"
    sample: float | None = None
    buckets: int | None = None
    may_replace: bool = False

    def __post_init__(self) -> None:
        sample, buckets = self.sample, self.buckets
        if sample is not None and not 0 < sample <= 1:
            raise InputError(f"sample is a fraction of jobs above 0 and up to 1, not {sample}.")
        if buckets not in (None, *(2**depth for depth in range(MAX_DEPTH + 1))):
            raise InputError(f"buckets must be a power of two up to {2**MAX_DEPTH}, not {buckets}.")


def add_sources(transaction: Transaction, sources: list[Source], settings: Settings) -> None:
    """Add all of the sources to the store, or raise `InputError` and add none."""
    for name in {source.cell for source in sources if source.form == IN_MEMORY}:
        cells.vacate(transaction.manifest, name, settings.may_replace)
    by_table = defaultdict(list)
    for source in sorted(sources, key=lambda source: source.rows is None):
        cell = cells.open_cell(transaction.manifest, source, settings.sample)
        cells.take_profile(source.cell, cell, source.profile, settings.may_replace)
        if source.rows:
            by_table[source.cell, source.table].append(source)
    arrivals = [_Arrival(transaction, group, settings) for group in by_table.values()]
    work = [unit for arrival in arrivals for unit in arrival.work]
    results = map_reduce(
        stage,
        work,
        engine=settings.engine,
        size=lambda unit: unit.source.size(),
        progress="Reading shards",
        needs=[transaction.store, *{unit.source.path.parent for unit in work}],
        releases_gil=True,
    )
    by_path = zip((unit.source.path for unit in work), results, strict=True)
    if refusals := {path: str(one) for path, one in by_path if isinstance(one, InputError)}:
        raise InputError(f"{_some(list(refusals.values()))}\nThe store is as it was.")
    staged = iter(results)
    for arrival in arrivals:
        arrival.add([next(staged) for _ in arrival.work])
    transaction.commit()
    if faults := [one.faults for arrival in arrivals for one in arrival.new.values() if one.faults]:
        warn(_some(faults))


class _Arrival:
    """What one ingest brings to one table. No stored row of a damaged table can stay."""

    def __init__(self, transaction: Transaction, sources: list[Source], settings: Settings) -> None:
        self.transaction, self.settings = transaction, settings
        self.cell_name, self.name = sources[0].cell, sources[0].table
        self.cell = transaction.manifest.cells[self.cell_name]
        if not self.cell.has(self.name):
            forms = sorted({source.form for source in sources})
            self.cell.tables[self.name] = Table(max(forms, key=partial(_completeness, sources)))
        self.table = self.cell.tables[self.name]
        self.sources = self._of_one_form(sources)
        for source in self.sources:
            self.table.expected_shards = source.expected or self.table.expected_shards
        self.is_damaged = not all(is_sound(transaction.store, s) for s in self.table.segments)
        self.work = list(self._to_read())
        self.new: dict[str, Staged] = {}

    def _of_one_form(self, sources: list[Source]) -> list[Source]:
        form = self.table.form
        if others := [source.path for source in sources if source.form != form]:
            # Google ships each table twice, cut differently. Other files may hold other rows.
            if any(source.number is None for source in sources):
                raise InputError(
                    f"{others[0]}: {self.name} in cell {self.cell_name} is read as {form}, and the "
                    "same rows in two forms would count twice. Give all of it in one form."
                )
            say(f"Skipped {len(others):,} files, such as {others[0]}: {form} is read.")
        return [source for source in sources if source.form == form]

    def _depth_for(self, rows: int) -> int:
        buckets = 1 if self.name == "machine_events" else self.settings.buckets or 1
        return max(self.table.depth, depth_for(self.name, rows), buckets.bit_length() - 1)

    def _to_read(self) -> Iterator[Staging]:
        """The sources that may differ from what is stored, each in the zone that holds for it."""
        profile, fraction = self.cell.profile, self.cell.sampling_fraction
        folder = incoming_folder(self.transaction.store, self.cell_name)
        depth = self._depth_for(int(fraction * sum(map(_rows_guessed, self.sources))))
        namesakes = Counter(source.name for source in self.sources)
        for source in self.sources:
            stored = self.table.shards.get(source.name)
            zone = source.timezone or (stored and stored.timezone)
            zone = zone or (profile.timezone if profile.timezone_known else None)
            is_outdated = stored and stored.settings == OUTDATED
            is_doubted = is_outdated or self.is_damaged or namesakes[source.name] > 1
            if stored and (is_doubted or not _is_read_alike(stored, source)):
                stored = None
            if not stored or stored.stamp != source.stamp():
                yield Staging(replace(source, timezone=zone), folder, depth, fraction, stored)

    def add(self, read: list[Staged]) -> None:
        """Take in the result of each unit of `work`."""
        may_replace, old = self.settings.may_replace, self.table.segments
        given = self._admit(read)
        for source in self.sources:
            shard = given.get(source.name) or self.table.shards[source.name]
            cells.take_zone(source, self.cell, shard, may_replace)
        lost = [name for name, s in self.table.shards.items() if s.rows and name not in self.new]
        if self.is_damaged and lost:
            names = ", ".join(lost[:_FILES_NAMED])
            lacking = f" This ingest lacks {len(lost):,} of them, under any file name: {names}."
            check_segments(self.transaction.store, self.name, old, lacking)
            self.is_damaged = False  # the fault has passed, and so the old rows can stay
        if (depth := self._depth_for(self.table.rows)) != self.table.depth or self.new:
            self.table.depth = depth
            self.table.segments = self._shuffled(old)
        if self.name == "job_records" and self.new and self._remove_corrected_exports():
            self.table.segments = self._shuffled(old)
        is_first = len(self.new) == sum(len(table.shards) for table in self.cell.tables.values())
        for staged in (staged for staged in read if staged.pieces is not None):
            cells.take_reading(self.cell_name, self.cell, staged, is_first, may_replace)
            is_first = False

    def _admit(self, read: list[Staged]) -> dict[str, Shard]:
        """Enter the shards in the table's record, each under its own name or that of its twin."""
        given: dict[str, tuple[Source, Staged]] = {}
        for unit, staged in zip(self.work, read, strict=True):
            first, its = given.setdefault(unit.source.name, (unit.source, staged))
            if its.shard.fingerprint != staged.shard.fingerprint:
                raise InputError(
                    f"{first.path} and {unit.source.path} differ, but would be the same shard of "
                    f"cell {first.cell}. Remove or rename one, or give each its own --cell."
                )
        shards = self.table.shards
        for name in filter(shards.__contains__, given):
            self._put(name, *given[name])
        names = {digest: name for name, shard in shards.items() for digest in _digests(shard)}
        for source, staged in (given[name] for name in given if name not in shards):
            name = next(filter(None, map(names.get, _digests(staged.shard))), source.name)
            if self._holds(name, staged.shard):
                say(f"Skipped {source.path}: it is a copy of {name}.")
                continue
            staged.shard.number = shards.get(name, staged.shard).number
            self._put(name, source, staged)
            names |= dict.fromkeys(_digests(staged.shard), name)
        return {name: staged.shard for name, (_, staged) in given.items()}

    def _holds(self, name: str, shard: Shard) -> bool:
        is_sound = name in (self.new if self.is_damaged else self.table.shards)
        return is_sound and self.table.shards[name].fingerprint == shard.fingerprint

    def _put(self, name: str, source: Source, staged: Staged) -> None:
        old, new = self.table.shards.get(name), staged.shard
        if old and self._holds(name, new):
            new.id = old.id
        else:
            self.new[name], new.id = staged, self.transaction.manifest.next_shard_id
            self.transaction.manifest.next_shard_id += 1
        # A later release may find other rows in the same file.
        is_same_file = old and old.sha256 == new.sha256 and _is_read_alike(old, source)
        if old and old.fingerprint != new.fingerprint and not is_same_file:
            given = "This DataFrame" if source.name == "DataFrame" else source.path
            how = "other options or another zone" if old.sha256 == new.sha256 else "other rows"
            if not self.settings.may_replace:
                raise InputError(
                    f"{given}: cell {source.cell} already has {name}, with {how}. To put this in "
                    "its place, add --replace (replace=True). To keep both, use another cell."
                )
            say(f"{given} replaces {name} in cell {source.cell}.")
        self.table.shards[name] = new

    def _shuffled(self, old: list[Segment]) -> list[Segment]:
        """New rows get segments of their own, unless the old ones must be written anew as well."""
        depth, pieces = self.table.depth, []
        staying = [shard for name, shard in self.table.shards.items() if name not in self.new]
        old = old if staying and not self.is_damaged else []
        further = dict.fromkeys(old[0].further if old else [])
        for staged in self.new.values():
            further |= dict.fromkeys(staged.profile.attributes)
            for piece in staged.pieces or []:
                piece.shard = staged.shard.id
                pieces.append(piece)
        store, lease = self.transaction.store, self.transaction.lease
        work = Shuffle(store, lease, self.name, depth, [*further], pieces)
        if (
            sum(segment.rows for segment in old) == sum(shard.rows for shard in staying)
            and all((segment.depth, segment.further) == (depth, work.further) for segment in old)
            and len(old) < _MOST_SEGMENTS_PER_BUCKET << depth
        ):
            return old + work.write(self.settings.engine)
        work.old, work.staying = old, [shard.id for shard in staying]
        return work.write(self.settings.engine)

    def _remove_corrected_exports(self) -> bool:
        """Refuse an export that contradicts another, unless it may take that one's place."""
        paths = {source.name: source.path for source in self.sources}
        found = cells.conflicts(self.transaction.store, self.table, list(self.new))
        for old, new, cause, is_correction in found:
            can_replace = is_correction and old not in self.new
            if not (can_replace and self.settings.may_replace):
                remedy = " To put it in the place of that, add --replace." * can_replace
                raise InputError(f"{paths.get(new, new)}: {cause}{remedy}")
            if self.table.shards.pop(old, None):
                say(f"{new} replaces {old} in cell {self.cell_name}.")
        return bool(found)


def _completeness(sources: list[Source], form: str) -> tuple[float, int]:
    files = [source for source in sources if source.form == form]
    share = len({source.name for source in files}) / (files[0].expected or float("inf"))
    return share, sum(source.size() for source in files)


def _rows_guessed(source: Source) -> float:
    is_packed = source.path.suffix in (".gz", ".bz2", ".xz", ".parquet")
    return source.size() / (_PACKED_ROW_BYTES if is_packed else _PLAIN_ROW_BYTES)


def _is_read_alike(stored: Shard, source: Source) -> bool:
    is_same_zone = source.timezone in (None, stored.timezone or "UTC")
    is_same_time = is_same_zone or not stored.facts.local_times
    return is_same_time and stored.settings in (source.settings, OUTDATED)


def _digests(shard: Shard) -> Iterator[str]:
    return filter(None, (shard.fingerprint, shard.sha256) if shard.rows else ())


def _some(lines: list[str]) -> str:
    more = len(lines) - _FILES_NAMED
    return "\n".join([*lines[:_FILES_NAMED], *[f"... and {more:,} more files."] * (more > 0)])
