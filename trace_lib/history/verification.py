"""Checking a whole store."""

from pathlib import Path

import pandas as pd

from trace_lib.display import progress
from trace_lib.files import PathLike
from trace_lib.history import derived
from trace_lib.history.store import Store
from trace_lib.store.checksums import is_sealed
from trace_lib.store.journal import read_manifest
from trace_lib.store.manifest import DERIVED_FOLDER, SEGMENTS_FOLDER
from trace_lib.store.soundness import is_sound

_COLUMNS = ["cell", "table", "file", "fault", "remedy"]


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
                if not is_sound(folder, table, segment, again=True):
                    path = folder / SEGMENTS_FOLDER / segment.file
                    fault = "damaged" if path.exists() else "missing"
                    faults.append((name, table, str(path), fault, "ingest the shards again"))
            for unit in progress("Verifying derived files", derived.plan(folder, cell)):
                faults += [
                    (name, unit.table, str(path), "damaged", "it is rebuilt when next used")
                    for path in (folder / DERIVED_FOLDER / one.name for one in unit.files.values())
                    if path.exists() and not is_sealed(path, again=True)
                ]
    # Empty buckets share their derived files.
    return pd.DataFrame(faults, columns=_COLUMNS).drop_duplicates("file", ignore_index=True)
