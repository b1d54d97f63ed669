"""Tables kept in the cache folder. Each is named for all that it depends on, so none is stale."""

import hashlib
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import duckdb
import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
from isal import isal_zlib

from trace_lib.errors import InputError
from trace_lib.files import cache_folder, replacing
from trace_lib.history.store import Store

# A table, and what its reader is to be told.
Result = tuple[pd.DataFrame, list[str]]

_PACKAGE = Path(__file__).parents[1]
_ROOMS = ("formats", "store", "history", "query", "borg", "replay")


def _code_digest() -> bytes:
    digest = hashlib.sha256(repr([m.__version__ for m in (duckdb, np, pd, pa)]).encode())
    for path in sorted(path for room in _ROOMS for path in (_PACKAGE / room).rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


# Taken on import, since a file that is edited later does not change the code that runs.
_CODE = _code_digest()


def kept(store: Store, question: object, compute: Callable[[], Result]) -> Result:
    """The kept answer to a question about a store, or else a new one, which is then kept."""
    if not (limit := _limit_bytes()):
        return compute()
    path = _path(store, question)
    with suppress(OSError):
        content = memoryview(path.read_bytes())
        if content[:4] == _checksum(content[4:]):
            result: Result = pickle.loads(content[4:])
            with suppress(OSError):
                path.touch()
            return result
    result = compute()
    # An ingest may have ended meanwhile. A cache that cannot be written only costs time.
    if result[0].memory_usage().sum() < limit / 10 and path == _path(store, question):
        with suppress(OSError):
            pickled = pickle.dumps(result)
            with replacing(path) as temporary:
                temporary.write_bytes(_checksum(pickled) + pickled)
            _drop_oldest(path.parent, limit)
    return result


def name_for(*inputs: object) -> str:
    """A file's name that stands for these values and for the library's code."""
    key = _CODE + msgspec.json.encode(inputs)
    return hashlib.sha256(key).hexdigest()[:32]


def _path(store: Store, question: object) -> Path:
    cells = [(cell.name, cell.record) for cell in store.select()]
    return cache_folder() / "answers" / name_for(cells, repr([store.selection, question]))


def _checksum(content: bytes | memoryview) -> bytes:
    return isal_zlib.crc32(content).to_bytes(4, "little")


def _limit_bytes() -> float:
    text = os.environ.get("TRACE_LIB_ANSWERS_MB", "1000")
    if not text.isdecimal():
        raise InputError(
            f"TRACE_LIB_ANSWERS_MB is {text!r}. Give a whole number, or 0 to keep none."
        )
    return int(text) * 1e6


def _drop_oldest(folder: Path, limit: float) -> None:
    """Keep the answers that were used last, up to the limit."""
    files = [(path.stat(), path) for path in folder.iterdir()]
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        limit -= status.st_size
        if limit < 0:
            path.unlink(missing_ok=True)
