"""Which of the files found an ingest has to read, and what each then adds to its table."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from trace_lib.display import say
from trace_lib.errors import InputError
from trace_lib.files import open_bytes
from trace_lib.formats.blocks import is_compressed
from trace_lib.formats.format import Source
from trace_lib.store.manifest import Cell, Shard, Table
from trace_lib.store.staging import Staged, Staging


@dataclass
class Arrival:
    """What one ingest brings to one table. No stored row of a `damaged` table can stay."""

    cell_name: str
    cell: Cell
    name: str
    damaged: bool
    work: list[Staging] = field(default_factory=list)
    new: dict[str, Staged] = field(default_factory=dict)

    @property
    def table(self) -> Table:
        return self.cell.tables[self.name]


def choose_sources(arrival: Arrival, sources: list[Source], may_replace: bool) -> list[Source]:
    """One file for each shard, all of one form. They may replace no more shards than they are."""
    stored = arrival.table.form if arrival.cell.has(arrival.name) else None
    forms = sorted({source.form for source in sources})
    if stored and stored not in forms and may_replace and len(sources) >= len(arrival.table.shards):
        say(f"These files replace the {stored} form of {arrival.name} in cell {arrival.cell_name}.")
        stored = None
    form = stored or max(forms, key=lambda form: _completeness(sources, form))
    if others := [source for source in sources if source.form != form]:
        # Google ships each table twice, cut differently. Other files may hold other rows.
        if any(source.number is None for source in sources):
            raise InputError(
                f"{others[0].path}: cell {arrival.cell_name} takes {arrival.name} as {form}, and "
                "the same rows in two forms would count twice. Give all of it in one form."
            )
        say(f"Skipped {len(others):,} files, such as {others[0].path}: the {form} form is read.")
    if stored is None:
        arrival.cell.tables[arrival.name] = Table(form)
    by_name = defaultdict(list)
    for source in sources:
        if source.form == form:
            by_name[source.name].append(source)
            arrival.table.expected_shards = source.expected or arrival.table.expected_shards
    return [same[0] if len(same) == 1 else _original(same) for same in by_name.values()]


def plan(arrival: Arrival, sources: list[Source], folder: Path, depth: int) -> None:
    """Note the sources that have to be read, each in the time zone that holds for it."""
    cell = arrival.cell
    for source in sources:
        stored = arrival.table.shards.get(source.name)
        zone = source.timezone or (stored and stored.timezone)
        zone = zone or (cell.profile.timezone if cell.profile.timezone_known else None)
        is_same = stored is not None and (
            stored.settings == source.settings
            and (source.timezone in (None, stored.timezone) or not stored.facts.local_times)
            and not arrival.damaged
        )
        if not (stored and is_same and stored.stamp == source.stamp()):
            reusable = stored if is_same else None
            unit = Staging(
                replace(source, timezone=zone), folder, depth, cell.sampling_fraction, reusable
            )
            arrival.work.append(unit)


def admit(arrival: Arrival, results: list[Staged], may_replace: bool) -> None:
    """Enter the shards that were read in the table's record, and those with new rows in `new`."""
    shards = arrival.table.shards
    read = [(unit.source, staged) for unit, staged in zip(arrival.work, results, strict=True)]
    others = [(source, staged) for source, staged in read if source.name not in shards]
    for source, staged in [pair for pair in read if pair[0].name in shards]:
        _put(arrival, source, source.name, staged, may_replace)
    names = {digest: name for name, shard in shards.items() for digest in _digests(shard)}
    for source, staged in others:
        twin = next((names[digest] for digest in _digests(staged.shard) if digest in names), None)
        if twin and _is_held(arrival, twin, staged.shard):
            say(f"Skipped {source.path}: it is a copy of {twin}.")
            continue
        if twin:
            staged.shard.number = shards[twin].number
        _put(arrival, source, twin or source.name, staged, may_replace)
        names |= dict.fromkeys(_digests(staged.shard), twin or source.name)


def _put(arrival: Arrival, source: Source, name: str, staged: Staged, may_replace: bool) -> None:
    old, new = arrival.table.shards.get(name), staged.shard
    if old and (staged.pieces is None or _is_held(arrival, name, new)):
        new.id = old.id
    else:
        arrival.new[name] = staged
        if old and old.fingerprint != new.fingerprint and not _was_read_by_old_rules(old, new):
            how = "other options or another zone" if old.sha256 == new.sha256 else "other rows"
            if not may_replace:
                raise InputError(
                    f"{_named(source)}: cell {source.cell} already has {name}, with {how}. To put "
                    "this in its place, add --replace (replace=True). To keep both, use another "
                    "name or cell."
                )
            say(f"{_named(source)} replaces {name} in cell {source.cell}.")
    arrival.table.shards[name] = new


def _is_held(arrival: Arrival, name: str, shard: Shard) -> bool:
    is_sound = not arrival.damaged or name in arrival.new
    return is_sound and arrival.table.shards[name].fingerprint == shard.fingerprint


def _was_read_by_old_rules(old: Shard, new: Shard) -> bool:
    is_same_zone = not new.facts.local_times or (old.timezone or "UTC") == (new.timezone or "UTC")
    return not old.fingerprint and old.sha256 == new.sha256 and is_same_zone


def _named(source: Source) -> object:
    return "This DataFrame" if source.name == "DataFrame" else source.path


def _digests(shard: Shard) -> Iterable[str]:
    return filter(None, (shard.fingerprint, shard.sha256) if shard.rows else ())


def _completeness(sources: list[Source], form: str) -> tuple[float, int]:
    files = [source for source in sources if source.form == form]
    share = len({source.name for source in files}) / (files[0].expected or float("inf"))
    return share, sum(source.size() for source in files)


def _original(namesakes: list[Source]) -> Source:
    """Of several files that are one shard, a compressed one, since it has a checksum."""
    first, *others = sorted(namesakes, key=lambda source: not is_compressed(source.path))
    for other in others:
        if _unpacked_digest(first.path) != _unpacked_digest(other.path):
            raise InputError(
                f"{first.path} and {other.path} differ, but would be the same shard of cell "
                f"{other.cell}. Remove or rename one, or ingest each under its own --cell."
            )
    return first


def _unpacked_digest(path: Path) -> bytes:
    with open_bytes(path) if is_compressed(path) else path.open("rb") as file:
        digest = hashlib.sha256()
        while block := file.read(2**20):
            digest.update(block)
    return digest.digest()
