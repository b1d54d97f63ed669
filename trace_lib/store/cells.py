"""What a cell keeps from one ingest to the next. Nothing that results rest on changes unasked."""

from msgspec import structs

from trace_lib.errors import InputError
from trace_lib.formats.format import Source
from trace_lib.formats.profile import Profile
from trace_lib.store.manifest import Cell, Manifest, Shard

_REMEDY = (
    "That would change its earlier results. Add --replace if it should, or use another --cell."
)


def open_cell(
    manifest: Manifest, name: str, profile: Profile, origin: str, fraction: float | None
) -> Cell:
    """The cell of this name, new if need be. One cell never mixes formats, samples or keys."""
    if not name.strip() or not name.isprintable() or len(name) > 100 or name == "all":
        raise InputError(
            f"{name!r} cannot name a cell: use 1 to 100 printable characters, other than "
            "'all', which stands for pooled rows. Choose a name with --cell."
        )
    if name not in manifest.cells and not profile.name:
        raise InputError(f"The store has no cell {name}. Ingest its jobs together with its nodes.")
    cell = manifest.cells.setdefault(name, Cell(profile, origin, fraction or 1.0))
    known = cell.profile
    if fraction not in (None, cell.sampling_fraction):
        raise InputError(
            f"Cell {name} holds a fraction {cell.sampling_fraction:g} of all jobs, not "
            f"{fraction:g}. Use another store or cell for another sample."
        )
    if profile.name not in ("", known.name) or profile.source_names != known.source_names:
        raise InputError(
            f"Cell {name} holds {known.name} data and cannot take {profile.name or 'a log of'} "
            "data. Ingest each trace under its own --cell."
        )
    if "simulated" in (cell.origin, origin):
        take_origin(name, cell, {origin})
    if known.anonymised != profile.anonymised:
        raise InputError(
            f"Cell {name} was ingested {'with' if known.anonymised else 'without'} "
            "--anonymise. Do the same for all its files, or use another store."
        )
    if len({known.key_check, profile.key_check} - {""}) > 1:
        raise InputError(
            f"Cell {name} was anonymised with another key, so each user would get two codes. "
            "Set TRACE_LIB_SECRET to the key that was used, or use another store."
        )
    return cell


def take_origin(name: str, cell: Cell, origins: set[str]) -> None:
    """A cell takes the origin of its first shards, which may show only in their rows."""
    origins = origins | ({cell.origin} if any(map(cell.has, cell.tables)) else set())
    if len(origins) > 1:
        raise InputError(
            f"Cell {name} cannot hold both {' and '.join(sorted(origins))} data. Ingest each trace "
            "under its own --cell."
        )
    cell.origin = min(origins, default=cell.origin)


def take_profile(name: str, cell: Cell, new: Profile, may_replace: bool) -> None:
    """Add what a further file tells of the cell."""
    known = cell.profile
    resized = [r for r, total in new.capacity.items() if known.capacity.get(r, total) != total]
    if resized and not may_replace:
        old, given = known.capacity[resized[0]], new.capacity[resized[0]]
        raise InputError(
            f"Cell {name} has a capacity of {resized[0]}={old:g}, not {given:g}. {_REMEDY}"
        )
    if known.tiers and new.tiers and known.tiers != new.tiers and not may_replace:
        raise InputError(f"Cell {name} has the tiers {known.tiers}, not {new.tiers}. {_REMEDY}")
    # Totals that agree with a listing of nodes add nothing to it.
    tells_more = resized or new.nodes or new.capacity.keys() - known.capacity.keys()
    sized = new if tells_more else known
    cell.profile = structs.replace(
        known,
        key_check=new.key_check or known.key_check,
        shapes=sized.shapes,
        nodes=sized.nodes,
        configuration=known.configuration | new.configuration,
        stated=tuple(sorted({*known.stated, *new.stated})),
        tiers=new.tiers or known.tiers,
        units=known.units | new.units,
        attributes=tuple(dict.fromkeys(known.attributes + new.attributes)),
    )


def take_readings(
    name: str, cell: Cell, profiles: list[Profile], is_all: bool, may_replace: bool
) -> None:
    """Add what the rows of these files showed. If they are all of a log, nothing earlier holds."""
    if is_all and profiles:
        fresh = {"stated": (), "attributes": (), "units": {}, "dated": profiles[0].dated}
        cell.profile = structs.replace(cell.profile, **fresh)
    for profile in profiles:
        if profile.dated != cell.profile.dated:
            raise InputError(
                f"Cell {name} cannot hold both dates and times that count from the start of a log. "
                "Give each log its own --cell."
            )
        take_profile(name, cell, profile, may_replace)


def take_zone(source: Source, cell: Cell, shard: Shard, may_replace: bool) -> None:
    """Let the zone that a shard was read in be the cell's, where that moves no earlier hour."""
    name, known = source.cell, cell.profile
    if not (zone := source.timezone or ("" if known.timezone_known else shard.timezone)):
        return
    if zone != known.timezone and not may_replace:
        shards = (one for table in cell.tables.values() for one in table.shards.values())
        if not known.timezone_known and any(s.facts.local_times and not s.timezone for s in shards):
            raise InputError(
                f"Cell {name} has local times that were read as UTC. If they are in {zone} too, "
                "give their files again, with this --timezone and --replace. If they are in UTC, "
                "add --replace alone."
            )
        if known.timezone_known and shard.facts.local_times:
            return  # an export in another zone is still of the same cluster
        if known.timezone_known:
            raise InputError(f"Cell {name} is in the zone {known.timezone}, not {zone}. {_REMEDY}")
    cell.profile = structs.replace(known, timezone=zone, timezone_known=True)
