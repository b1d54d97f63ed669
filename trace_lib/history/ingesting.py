"""Files in, store out: the store takes the rows, and then their histories are derived."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa

from trace_lib.errors import InputError, listed
from trace_lib.files import PathLike
from trace_lib.formats.discovery import find_sources
from trace_lib.formats.format import Format, Options, Source
from trace_lib.formats.logs.description import as_file
from trace_lib.formats.logs.listing import with_listings_placed
from trace_lib.formats.profile import Profile
from trace_lib.formats.schema import COLUMNS
from trace_lib.history import derived
from trace_lib.history.store import Store
from trace_lib.parallel import Engine, resolve_engine
from trace_lib.store.buckets import MAX_DEPTH
from trace_lib.store.ingestion import add_cell, add_sources
from trace_lib.store.journal import is_store, read_manifest
from trace_lib.store.manifest import DERIVED_FOLDER


def ingest(
    sources: PathLike | Iterable[PathLike] | pd.DataFrame,
    store: PathLike,
    *,
    cell: str | None = None,
    sample: float | None = None,
    buckets: int | None = None,
    engine: Engine | str | None = None,
    format: PathLike | Format | None = None,
    columns: str | Sequence[str] | None = None,
    timezone: str | None = None,
    anonymise: bool = False,
    capacity: PathLike | Mapping[str, float] | None = None,
    tiers: str | Mapping[str, int] | None = None,
) -> Store:
    """Read a trace's shards, or job logs, into a store, and open it.

    Each file enters whole or not at all. Files that the store already has are skipped, and one
    whose content has changed is replaced, so running an ingest again resumes it. That also mends a
    damaged store. Bad files raise `InputError` once all the good ones are in. Rows without a time
    or an id, or with a negative amount, are dropped and counted.

    Parameters
    ----------
    sources
        Files, or folders to search, or a DataFrame with a row per attempt.
    store
        The store's folder, new or existing.
    cell
        The cell's name, in place of the one found from the folder or the file.
    sample
        The fraction of all jobs to keep, each of them whole. A cell remembers its fraction.
    buckets
        The least number of buckets per table, a power of two. It changes no result.
    engine
        Where the work runs. By default, on this machine's cores.
    format
        A format's name, a `JobLog`, or a YAML file of one. By default it is told from the files.
    columns
        The names of the fields of a job log that has no header.
    timezone
        The IANA zone of a job log's local times. The default is UTC.
    anonymise
        Whether to replace a job log's users, accounts and job names before they are stored.
    capacity
        The size of a job log's cluster: an `sinfo` listing, or totals as in `{"cpu": 512}`.
    tiers
        The lowest priority of each tier of a job log.

    Examples
    --------
    >>> import tempfile, trace_lib as tl
    >>> folder = tempfile.mkdtemp()
    >>> tl.ingest(tl.write_sample(f"{folder}/shards", events=500), f"{folder}/store")
    <Store of cells sample-a, sample-b>
    """
    engine = resolve_engine(engine)  # under mpiexec, only one rank goes on from here
    check_sample(sample)
    if buckets is not None and buckets not in [2**depth for depth in range(MAX_DEPTH + 1)]:
        raise InputError(f"buckets must be a power of two up to {2**MAX_DEPTH}, not {buckets}.")
    name = None if cell is None else str(cell)
    options = Options(name, format, columns, timezone, anonymise, capacity, tiers)
    min_depth = (buckets or 1).bit_length() - 1
    if isinstance(sources, pd.DataFrame):
        with as_file(sources) as path:
            # A notebook's cell that is corrected and run again must not add to its first result.
            found = [replace(each, name="DataFrame") for each in find_sources([path], options)]
            return ingest_sources(found, store, sample, resolve_engine("local"), min_depth)
    paths = listed(sources)
    if not paths:
        raise InputError("Nothing to ingest: give at least one file or folder.")
    found = with_listings_placed(find_sources(paths, options, passed_over=is_store))
    return ingest_sources(found, store, sample, engine, min_depth)


def check_sample(sample: float | None) -> None:
    if sample is not None and not 0 < sample <= 1:
        raise InputError(f"sample is a fraction of jobs above 0 and up to 1, not {sample}.")


def ingest_sources(
    sources: list[Source], store: PathLike, sample: float | None, engine: Engine, min_depth: int = 0
) -> Store:
    """As `ingest`, once the files have been recognised."""
    folder = Path(store).expanduser().absolute()
    names = add_sources(sources, folder, sample, engine, min_depth)
    _derive(folder, names, engine)
    opened = Store([folder])
    for stored in opened.select(sorted(set(names) & set(opened.cell_names))):
        stored.warn_of_limits(COLUMNS)
    return opened


def write_cell(
    store: PathLike, cell: str, tables: Mapping[str, pa.Table], *, profile: Profile, origin: str
) -> Store:
    """Write tables that are already in the store's vocabulary as one cell, in one commit."""
    folder = Path(store).expanduser().absolute()
    add_cell(folder, cell, tables, profile=profile, origin=origin)
    _derive(folder, [cell], "local")
    return Store([folder])


def _derive(store: Path, names: list[str], engine: Engine | str) -> None:
    """Build the derived files of these cells, and delete those that no cell needs any more."""
    present = list((store / DERIVED_FOLDER).glob("*.parquet"))
    plans = {name: derived.plan(store, cell) for name, cell in read_manifest(store).cells.items()}
    needed = {path for units in plans.values() for unit in units for path in unit.files.values()}
    for path in set(present) - needed:
        path.unlink(missing_ok=True)
    derived.build([unit for name in names for unit in plans[name]], engine)
