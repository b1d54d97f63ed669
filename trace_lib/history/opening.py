"""Opening stores, and the built-in sample that stands in when none is given."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from trace_lib.display import say
from trace_lib.errors import InputError
from trace_lib.files import PathLike, cache_folder
from trace_lib.history.selection import Selection
from trace_lib.history.store import Store
from trace_lib.project import read_project
from trace_lib.store.manifest import MANIFEST_NAME

StoreLike = Store | PathLike | Iterable[Store | PathLike] | None

# Raise this whenever the generator gives other events for the same seed.
_GENERATOR_VERSION = 3


def open_store(store: StoreLike = None) -> Store:
    """Open a store's folder, or several as one.

    With none (None, "" or an empty list) it opens the store of trace-lib.toml, or else the
    synthetic sample. A wrong path or a newer format raises `InputError`.

    Parameters
    ----------
    store
        A folder made by `ingest`, a `Store`, or a list of them.

    Examples
    --------
    >>> import trace_lib as tl
    >>> tl.open_store().cell_names
    ['sample-a', 'sample-b']
    """
    members = [store] if isinstance(store, Store | str | os.PathLike) else list(store or [])
    paths = [
        Path(path).expanduser().resolve()
        for member in members
        for path in (member.paths if isinstance(member, Store) else [member])
        if path != ""
    ]
    paths = paths or [Path(path).resolve() for path in read_project().store]
    selections = [
        member.selection if isinstance(member, Store) else Selection() for member in members
    ]
    if any(selection != selections[0] for selection in selections):
        raise InputError("These stores have different selections. Open them as one, then select.")
    return Store(list(dict.fromkeys(paths)) or [_sample_store()], next(iter(selections), None))


def _sample_store() -> Path:
    from filelock import FileLock

    from trace_lib.history.ingesting import ingest
    from trace_lib.sample.sample import DEFAULT_EVENTS, write_sample

    store = cache_folder() / f"sample-v{_GENERATOR_VERSION}-seed0-{DEFAULT_EVENTS}"
    if not (store / MANIFEST_NAME).exists():
        with FileLock(store.with_suffix(".lock")), tempfile.TemporaryDirectory() as shards:
            if not (store / MANIFEST_NAME).exists():
                say("Building the synthetic sample, once.")
                ingest(write_sample(shards), store, engine="local")
    return store
