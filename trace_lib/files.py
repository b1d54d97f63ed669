"""Opening users' files, and writing ours whole or not at all."""

from __future__ import annotations

import os
import uuid
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from trace_lib.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]


def open_bytes(path: PathLike) -> AbstractContextManager[IO[bytes]]:
    """Read a plain, gzip, bz2 or xz file. Reading to the end verifies its checksum."""
    return _open(path, "rb")


def open_text(path: PathLike) -> AbstractContextManager[IO[str]]:
    """As `open_bytes`, as UTF-8 text. A byte that is not becomes the replacement character."""
    return _open(path, "rt", encoding="utf-8-sig", errors="replace")


@contextmanager
def _open(path: PathLike, mode: Any, **options: Any) -> Iterator[Any]:
    import lzma

    from isal import isal_zlib
    from xopen import xopen

    isal_error: Any = isal_zlib.error  # its stub calls the class an instance

    try:
        if Path(path).is_file() and Path(path).stat().st_size == 0:
            raise InputError(f"{path}: the file is empty (0 bytes). Download or save it again.")
        with xopen(path, mode, threads=0, **options) as stream:
            yield stream
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Check the path.") from None
    except EOFError:
        raise InputError(f"{path}: the file is cut short. Download it again.") from None
    except (OSError, zlib.error, isal_error, lzma.LZMAError) as error:
        # Decompressors report damage as an OSError without an errno.
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
        raise InputError(f"{path}: the file is corrupt ({error}). Download it again.") from None


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` if the block succeeds, and vanishes if not."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def output_file(path: PathLike) -> Iterator[IO[bytes]]:
    """Write a file atomically, creating the folder. A link, pipe or device is written to."""
    target = Path(path)
    special = target.is_symlink() or (target.exists() and not target.is_file())
    with nullcontext(target) if special else replacing(target) as place, place.open("wb") as stream:
        yield stream


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text through `output_file`."""
    content = text.encode()
    with output_file(path) as stream:
        stream.write(content)


def cache_folder() -> Path:
    """Where rebuildable files go: TRACE_LIB_CACHE, or the user's cache folder."""
    from platformdirs import user_cache_dir

    return Path(os.environ.get("TRACE_LIB_CACHE") or user_cache_dir("trace-lib")).absolute()


def csv_text(table: pd.DataFrame, *, header: bool = True) -> str:
    """A table as CSV: no index, full precision, empty for missing.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    safe = table.rename(columns=_as_text)
    for column in safe.select_dtypes(exclude=["number", "bool"]):
        safe[column] = safe[column].astype(object).map(_as_text)
    # Python quotes a lone carriage return only if the line ending has one. Between quotes the
    # text is the user's, and elsewhere that ending becomes a newline again.
    pieces = safe.to_csv(index=False, header=header, lineterminator="\r\n").split('"')
    pieces[::2] = [piece.replace("\r\n", "\n") for piece in pieces[::2]]
    return '"'.join(pieces)


def _as_text(value: object) -> object:
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        try:
            float(value)
        except ValueError:
            return f"'{value}"
    return value
