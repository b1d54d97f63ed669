"""Downloading a cell's tables from Google's public buckets."""

from __future__ import annotations

import json
import re
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click
from filelock import FileLock, Timeout
from tqdm import tqdm

from trace_lib.display import counted, progress, say
from trace_lib.download.gcs import PublicBucket, Remote
from trace_lib.download.streaming import remote_sources, stamp_of, stamps_held, stored_tables
from trace_lib.errors import InputError, TraceLibError, check_choice
from trace_lib.files import PathLike, write_text
from trace_lib.formats.borg.tables import LISTING_NAME, read_listing
from trace_lib.formats.schema import BORG_2019
from trace_lib.history.ingesting import ingest_sources
from trace_lib.parallel import Engine, map_reduce
from trace_lib.parallel.resources import cores
from trace_lib.store.ingestion import Settings
from trace_lib.store.manifest import Table

ASK_ABOVE_BYTES = 10**9
_AT_ONCE = 4
_ARRIVALS_FOLDER = ".arriving"
_CELLS = (*"abcdefgh", "2011")
_NAME_IN_2019 = BORG_2019.source_names
_NAME_IN_2011 = {new: old for old, new in _NAME_IN_2019.items()}
_EVENT_TABLES = ("instance_events", "collection_events", "machine_events")
# What follows the table's name. Only names that match become paths, so none leaves the folder.
_SHARD_2019 = re.compile(r"-[0-9]{12}\.(json|parquet)\.gz")
_SHARD_2011 = re.compile(r"/part-[0-9]{5}-of-[0-9]{5}\.(csv)\.gz")

_Forms = dict[str, list[Remote]]


def fetch(
    cell: str | int,
    out: PathLike | None = None,
    *,
    tables: str | Iterable[str] | None = None,
    form: str | None = None,
    endpoint: str | None = None,
    yes: bool = False,
    store: PathLike | None = None,
    sample: float | None = None,
) -> Path:
    """Download tables of a Borg cell. Returns the folder to ingest or, with `store`, the store's.

    Each file is checked against its CRC32C before it is used. Files that are already whole, or
    already in the store, are not downloaded, so a second call resumes the first.

    Parameters
    ----------
    cell
        "a" to "h" for the 2019 trace, or "2011".
    out
        The cell gets a folder inside this one.
    tables
        Either year's names. The default is the three event tables, without usage.
    form
        "json" or "parquet" for 2019. The default is the one already there, else JSON.
    endpoint
        Another server with the API of Google Cloud Storage.
    yes
        Whether to go ahead without asking when there is over 1 GB to download.
    store
        Ingest each shard into this store as it arrives, and then delete it. `out` is then needed
        only to hold the few shards on another disk.
    sample
        With `store`, the fraction of all jobs to keep.

    Examples
    --------
    >>> import trace_lib as tl
    >>> tl.fetch("a", store="data/store", sample=0.05, yes=True)  # doctest: +SKIP
    """
    cell = str(cell).lower()
    check_choice("cell", cell, _CELLS)
    is_2011 = cell == "2011"
    if form is not None:
        form = form.lower()
        check_choice(f"form of cell {cell}", form, ["csv"] if is_2011 else ["json", "parquet"])
    if store is None and (out is None or sample is not None):
        needs = "a folder to download to (--out), or" if sample is None else "for --sample"
        raise InputError(f"fetch needs {needs} a store to ingest into (--store).")
    engine = Engine(workers=min(max(cores(), 2), _AT_ONCE))
    settings = Settings(engine, sample)
    names = _table_names(tables, is_2011)
    bucket = PublicBucket("clusterdata-2011-2" if is_2011 else f"clusterdata_2019_{cell}", endpoint)
    target = None if store is None else Path(store).expanduser().absolute()
    stored = stored_tables(target, cell) if target else {}
    parent = target / _ARRIVALS_FOLDER if target and out is None else Path(out or "").expanduser()
    folder = parent / bucket.name

    say(f"Listing gs://{bucket.name}")
    listing = {table: _list_shards(bucket, table, is_2011) for table in names}
    wanted = []
    for table, forms in listing.items():
        chosen = _choose_form(table, forms, form, folder, stored.get(table))
        say(f"  {table} ({chosen}): {_describe(forms[chosen])}")
        wanted += forms[chosen]
    stamps = stamps_held(target, cell) if target else set()
    missing = [
        shard
        for shard in progress("Checking", wanted, unit="file")
        if stamp_of(shard) not in stamps and not shard.is_at(folder / shard.name)
    ]
    say(f"To download: {_describe(missing)}. Already here: {len(wanted) - len(missing):,}.")
    sizes = sorted(shard.size for shard in missing)
    room = sum(sizes[-_AT_ONCE:] if target else sizes)
    if _total(missing) > ASK_ABOVE_BYTES and not yes:
        _check_room(folder, room)
        _ask(_total(missing))

    with _sole_fetch(folder, is_temporary=out is None):
        _check_room(folder, room)
        _record(folder, listing)
        if target is None:
            _download(bucket, missing, folder)
        else:
            ingest_sources(remote_sources(bucket, wanted, folder, cell), target, settings)
    return target or folder


@contextmanager
def _sole_fetch(folder: Path, is_temporary: bool) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".fetch.lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise TraceLibError(
            f"{folder}: another fetch is writing here. Let it finish. If none is running, remove "
            f"{lock.lock_file}."
        ) from None
    try:
        for left_by_a_kill in folder.rglob(f".{'[0-9a-f]' * 32}.tmp"):
            left_by_a_kill.unlink()
        yield
    finally:
        if is_temporary:
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):  # another cell's shards may be arriving
                folder.parent.rmdir()
        lock.release()


def _table_names(tables: str | Iterable[str] | None, is_2011: bool) -> list[str]:
    asked = [tables] if isinstance(tables, str) else list(tables or _EVENT_TABLES)
    asked = [table.lower() for table in asked]
    for table in asked:
        check_choice("table", table, _NAME_IN_2011 | _NAME_IN_2019)
    renamed = _NAME_IN_2011 if is_2011 else _NAME_IN_2019
    return list(dict.fromkeys(renamed.get(table, table) for table in asked))


def _list_shards(bucket: PublicBucket, table: str, is_2011: bool) -> _Forms:
    prefix, pattern = (f"{table}/", _SHARD_2011) if is_2011 else (f"{table}-", _SHARD_2019)
    forms: _Forms = {}
    for remote in bucket.objects(prefix):
        if remote.name.startswith(table) and (match := pattern.fullmatch(remote.name, len(table))):
            if not remote.crc32c:
                raise TraceLibError(f"{remote.name} is listed without a CRC32C to verify it by.")
            forms.setdefault(match[1], []).append(remote)
    if not forms:
        raise TraceLibError(f"gs://{bucket.name} lists no shards of {table}.")
    return forms


def _choose_form(
    table: str, forms: _Forms, asked: str | None, folder: Path, stored: Table | None
) -> str:
    if stored and asked not in (None, stored.form):
        raise InputError(
            f"The store has {table} from its {stored.form} form, whose shards are cut differently. "
            f"Go on with --form {stored.form}, or use another store."
        )
    asked = stored.form if stored else asked
    if asked is None:
        return max(sorted(forms), key=lambda f: sum((folder / s.name).exists() for s in forms[f]))
    if asked not in forms:
        raise TraceLibError(f"The bucket has {table} only as {', '.join(forms)}, not as {asked}.")
    return asked


def _check_room(folder: Path, needed: int) -> None:
    folder = folder.absolute()
    free = shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free
    if needed > free:
        raise TraceLibError(
            f"{folder}: the download needs {_size(needed)} and the disk has {_size(free)} free. "
            "Make room, or choose another folder or fewer tables."
        )


def _ask(size: int) -> None:
    try:
        agreed = click.confirm(f"Download {_size(size)}?", err=True)
    except (click.Abort, NotImplementedError):  # a batch job or a papermill run cannot answer
        agreed = False
    if not agreed:
        raise TraceLibError("Nothing was downloaded. To go ahead unasked, pass --yes (yes=True).")


def _record(folder: Path, listing: dict[str, _Forms]) -> None:
    shards = dict(read_listing(folder).shards)
    for table, forms in listing.items():
        shards[table] = {form: len(files) for form, files in forms.items()}
    record = {"format_version": 1, "shards": shards}
    write_text(folder / LISTING_NAME, json.dumps(record, indent=2, sort_keys=True) + "\n")


def _download(bucket: PublicBucket, shards: list[Remote], folder: Path) -> None:
    total, counting = _total(shards), threading.Lock()
    with progress("Downloading", total=total, unit="B", unit_scale=True) as bar:

        def advance(count: int) -> None:
            with counting:
                bar.update(count)

        map_reduce(
            lambda shard: bucket.copy(shard, folder / shard.name, advance),
            shards,
            engine=Engine(workers=_AT_ONCE),
            name=lambda shard: shard.name,
            releases_gil=True,
        )


def _total(shards: list[Remote]) -> int:
    return sum(shard.size for shard in shards)


def _describe(shards: list[Remote]) -> str:
    return f"{counted(len(shards), 'file')}, {_size(_total(shards))}"


def _size(count: int) -> str:
    return str(tqdm.format_sizeof(count, "B")) if count >= 1000 else f"{count}B"
