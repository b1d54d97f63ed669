"""Downloading a cell's tables from Google's public buckets."""

import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import click
from filelock import FileLock, Timeout
from tqdm import tqdm

from trace_lib.display import counted, progress, say
from trace_lib.download.gcs import PublicBucket, Remote
from trace_lib.errors import InputError, TraceLibError, check_choice, listed
from trace_lib.files import PathLike
from trace_lib.formats.borg_shards import TABLE_OF_NAME, Listing, find_borg, read_listing
from trace_lib.formats.format import Options, Source
from trace_lib.formats.schema import BORG_2011, BORG_2019
from trace_lib.history.ingesting import ingest_sources
from trace_lib.parallel import Engine, map_reduce
from trace_lib.parallel.resources import cores
from trace_lib.store.ingestion import Settings
from trace_lib.store.manifest import MANIFEST_NAME, Table
from trace_lib.store.opening import incoming_folder, read_manifest
from trace_lib.store.staging import read_staged

ASK_ABOVE_BYTES = 10**9
_AT_ONCE = 4
_ARRIVALS_FOLDER = ".arriving"
_CELLS = (*"abcdefgh", "2011")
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
    if form := form and form.lower():
        check_choice(f"form of cell {cell}", form, ["csv"] if is_2011 else ["json", "parquet"])
    if store is None and (out is None or sample is not None):
        needs = "a folder to download to (--out), or" if sample is None else "for --sample"
        raise InputError(f"fetch needs {needs} a store to ingest into (--store).")
    settings = Settings(Engine(workers=min(max(cores(), 2), _AT_ONCE)), sample)
    names = [name.lower() for name in listed(tables or _EVENT_TABLES)]
    for name in names:
        check_choice("table", name, TABLE_OF_NAME)
    own_name = (BORG_2011 if is_2011 else BORG_2019).source_names
    bucket = PublicBucket("clusterdata-2011-2" if is_2011 else f"clusterdata_2019_{cell}", endpoint)
    target = None if store is None else Path(store).expanduser().absolute()
    stored, stamps = _held_in(target, cell) if target else ({}, set())
    parent = target / _ARRIVALS_FOLDER if target and out is None else Path(out or "").expanduser()
    folder = parent / bucket.name

    say(f"Listing gs://{bucket.name}")
    counts, wanted = {}, []
    for table in dict.fromkeys(TABLE_OF_NAME[name] for name in names):
        forms = _list_shards(bucket, name := own_name[table], is_2011)
        chosen = _choose_form(name, forms, form, folder, stored.get(table))
        say(f"  {name} ({chosen}): {_describe(forms[chosen])}")
        counts[name] = {one: len(files) for one, files in forms.items()}
        wanted += forms[chosen]
    missing = [
        shard
        for shard in progress("Checking", wanted, unit="file")
        if shard.stamp not in stamps and not shard.is_at(folder / shard.name)
    ]
    say(f"To download: {_describe(missing)}. Already here: {len(wanted) - len(missing):,}.")
    sizes = sorted(shard.size for shard in missing)
    _check_room(folder.absolute(), sum(sizes[-_AT_ONCE:] if target else sizes))
    if sum(sizes) > ASK_ABOVE_BYTES and not yes:
        _ask(sum(sizes))

    with _sole_fetch(folder, is_temporary=out is None):
        Listing(shards=read_listing(folder).shards | counts).write(folder)
        if target is None:
            _download(bucket, missing, folder)
        else:
            # Google's names tell the table and the shard's number, so nothing is downloaded yet.
            sources: list[Source] = []
            for remote in wanted:
                (path := folder / remote.name).parent.mkdir(exist_ok=True)
                [source] = find_borg(path, Options(cell))
                sources.append(_RemoteSource(**vars(source), bucket=bucket, remote=remote))
            ingest_sources(sources, target, settings)
    return target or folder


@dataclass(frozen=True, kw_only=True)
class _RemoteSource(Source):
    """A shard in a bucket. It is at `path` only while it is read, unless it was there before."""

    bucket: PublicBucket
    remote: Remote

    def size(self) -> int:
        return self.remote.size

    def stamp(self) -> str:
        return self.remote.stamp

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        with ExitStack() as afterwards:
            if not self.remote.is_at(self.path):
                self.bucket.copy(self.remote, self.path)
                afterwards.callback(self.path.unlink, missing_ok=True)
            yield self.path


def _held_in(store: Path, cell: str) -> tuple[dict[str, Table], set[str]]:
    """A cell's tables, and the stamps of its shards, with those of an ingest that did not end."""
    cells = read_manifest(store).cells if (store / MANIFEST_NAME).exists() else {}
    tables = cells[cell].tables if cell in cells else {}
    shards = [shard for table in tables.values() for shard in table.shards.values()]
    staged = filter(None, map(read_staged, incoming_folder(store, cell).glob("*.json")))
    return tables, {shard.stamp for shard in (*shards, *(one.shard for one in staged))}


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
        for left_by_a_kill in _partial_files(folder):
            left_by_a_kill.unlink()
        yield
    finally:
        if is_temporary:
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):  # another cell's shards may be arriving
                folder.parent.rmdir()
        lock.release()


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


def _partial_files(folder: Path) -> list[Path]:
    return list(folder.rglob(f".{'[0-9a-f]' * 32}.tmp"))


def _check_room(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free
    if needed > free + sum(path.stat().st_size for path in _partial_files(folder)):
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


def _download(bucket: PublicBucket, shards: list[Remote], folder: Path) -> None:
    total = sum(shard.size for shard in shards)
    with progress("Downloading", total=total, unit="B", unit_scale=True) as bar:
        map_reduce(
            lambda shard: bucket.copy(shard, folder / shard.name),
            shards,
            engine=Engine(workers=_AT_ONCE),
            on_result=lambda shard, _: bar.update(shard.size),
            releases_gil=True,
        )


def _describe(shards: list[Remote]) -> str:
    return f"{counted(len(shards), 'file')}, {_size(sum(shard.size for shard in shards))}"


def _size(count: int) -> str:
    return str(tqdm.format_sizeof(count, "B")) if count >= 1000 else f"{count}B"
