"""Files in, store out: the store takes the rows, and then their histories are derived."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pyarrow as pa

from trace_lib.display import progress
from trace_lib.errors import listed
from trace_lib.files import PathLike
from trace_lib.formats.discovery import find_sources
from trace_lib.formats.format import IN_MEMORY, Format, Options, Source
from trace_lib.formats.logs.description import JobLog, as_file
from trace_lib.formats.schema import Profile
from trace_lib.history import derived
from trace_lib.history.store import Store
from trace_lib.parallel import Engine, resolve_engine
from trace_lib.store.checksums import is_sealed, is_sound
from trace_lib.store.ingestion import Settings, add_sources
from trace_lib.store.manifest import DERIVED_FOLDER, SEGMENTS_FOLDER
from trace_lib.store.opening import Transaction, is_store, read_manifest, writing


def ingest(
    sources: PathLike | Iterable[PathLike] | pd.DataFrame,
    store: PathLike,
    *,
    cell: str | None = None,
    sample: float | None = None,
    buckets: int | None = None,
    engine: Engine | str | None = None,
    format: PathLike | JobLog | Format | None = None,
    columns: str | Sequence[str] | None = None,
    timezone: str | None = None,
    anonymise: bool = False,
    capacity: PathLike | Mapping[str, float] | None = None,
    tiers: str | Mapping[str, int] | None = None,
    replace: bool = False,
) -> Store:
    """Read a trace's shards, or job logs, into a store, and open it.

    All files enter, or none. Those that the store already has are skipped, so running an ingest
    again resumes it, and mends a damaged store. Up to 1% of a file's rows, or a single one, may be
    unusable: they are left out and counted. More, or an unknown state, raises `InputError`.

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
        The IANA zone of a job log's cluster and of its local times. A cell remembers its zone.
    anonymise
        Whether to replace users, accounts, job names and ids of text before they are stored.
    capacity
        The size of a job log's cluster: an `sinfo` listing, or totals as in `{"cpu": 512}`.
    tiers
        The lowest priority of each tier of a job log.
    replace
        Whether a changed file, a second DataFrame, or another capacity, zone or set of tiers may
        take the place of what the cell has. Otherwise they are refused.

    Examples
    --------
    >>> import tempfile, trace_lib as tl
    >>> folder = tempfile.mkdtemp()
    >>> tl.ingest(tl.write_sample(f"{folder}/shards", events=500), f"{folder}/store")
    <Store of cells sample-a, sample-b>
    """
    # Under mpiexec, only one rank gets past its engine.
    settings = Settings(resolve_engine(engine), sample, buckets, replace)
    name = None if cell is None else str(cell)
    options = Options(name, False, columns, timezone, anonymise, capacity, tiers)
    if not isinstance(sources, pd.DataFrame):
        found = find_sources(listed(sources), format, options, passed_over=is_store)
        return ingest_sources(found, store, settings)
    with as_file(sources) as path:
        # A notebook's cell that is corrected and run again must not add to its first result.
        found = find_sources([path], format, options)
        found = [dataclasses.replace(source, name="DataFrame") for source in found]
        return ingest_sources(found, store, dataclasses.replace(settings, engine="local"))


def ingest_sources(sources: list[Source], store: PathLike, settings: Settings) -> Store:
    """As `ingest`, once the files have been recognised."""
    cells = {source.cell for source in sources}
    with writing(Path(store).expanduser().absolute(), cells) as transaction:
        add_sources(transaction, sources, settings)
        return _derive(transaction, cells, settings.engine)


def write_cell(
    store: PathLike,
    cell: str,
    tables: Mapping[str, pa.Table],
    *,
    profile: Profile,
    origin: str,
    replace: bool = False,
) -> Store:
    """Write tables in the store's vocabulary as one cell. Absent columns are null."""

    def source(name: str) -> Source:
        rows = [tables[name]]
        return Source(Path(), lambda _: rows, profile, name, cell, name, IN_MEMORY, origin)

    return ingest_sources(list(map(source, tables)), store, Settings(may_replace=replace))


def _derive(transaction: Transaction, names: set[str], engine: Engine | str) -> Store:
    """Build the derived files of these cells, and delete those that no cell needs any more."""
    store, cells = transaction.store, transaction.manifest.cells
    plans = {name: derived.plan(store, cell) for name, cell in cells.items()}
    needed = {path for units in plans.values() for unit in units for path in unit.files.values()}
    for path in set(store.glob(f"{DERIVED_FOLDER}/*")) - needed:
        with suppress(OSError):
            path.unlink()
    derived.build([unit for name in sorted(names) for unit in plans[name]], engine)
    return Store([store])


def verify(store: Store | PathLike) -> pd.DataFrame:
    """Read every file of a store, and return a row for each that is lost or damaged.

    The columns are `cell`, `table`, `file`, `fault` and `remedy`. Nothing in the store is changed.
    A derived file that was never made is no fault. A damaged manifest raises `InputError`.

    Parameters
    ----------
    store
        The store, or its folder.

    Examples
    --------
    >>> import trace_lib as tl
    >>> tl.verify(tl.open_store()).empty
    True
    """
    folders = store.paths if isinstance(store, Store) else [Path(store).expanduser().resolve()]
    faults = []
    for folder in folders:
        for name, cell in read_manifest(folder).cells.items():
            segments = [(table, s) for table in cell.tables for s in cell.tables[table].segments]
            for table, segment in progress(f"Verifying cell {name}", segments, unit="file"):
                if not is_sound(folder, segment, again=True):
                    path = folder / SEGMENTS_FOLDER / segment.file
                    fault = "damaged" if path.exists() else "missing"
                    faults.append((name, table, str(path), fault, "ingest the shards again"))
            for unit in progress("Verifying derived files", derived.plan(folder, cell)):
                faults += [
                    (name, unit.bucket.table, str(path), "damaged", "it is rebuilt when next used")
                    for path in (folder / DERIVED_FOLDER / one.name for one in unit.files.values())
                    if path.exists() and not is_sealed(path, again=True)
                ]
    # Empty buckets share their derived files.
    columns = ["cell", "table", "file", "fault", "remedy"]
    return pd.DataFrame(faults, columns=columns).drop_duplicates("file", ignore_index=True)
