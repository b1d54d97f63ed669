"""Listing and copying objects from a public Google Cloud Storage bucket, through gcsfs."""

from __future__ import annotations

import asyncio
import base64
import errno
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from trace_lib.errors import InputError, TraceLibError
from trace_lib.files import replacing
from trace_lib.parallel import interruptible

_CHECKSUM_TRIES = 3
_REFUSED = "The server answered, and refused. Check the endpoint, and that the bucket is public"


class Remote(NamedTuple):
    """An object as listed. `crc32c` is big-endian, in base64."""

    name: str
    size: int
    crc32c: str | None

    def is_at(self, path: Path) -> bool:
        """Whether `path` is a whole and undamaged copy."""
        import google_crc32c

        if not path.is_file() or path.stat().st_size != self.size:
            return False
        checksum = google_crc32c.Checksum()
        with path.open("rb") as stream:
            while block := stream.read(1 << 20):
                checksum.update(block)
        return base64.b64encode(checksum.digest()).decode() == self.crc32c


class PublicBucket:
    """One bucket, read without an account, at Google or at `endpoint`."""

    def __init__(self, name: str, endpoint: str | None) -> None:
        if endpoint is not None and not _is_web_address(endpoint):
            raise InputError(f"The endpoint must look like http://HOST:PORT, not {endpoint!r}.")
        # Even without credentials, gcsfs's telemetry may probe the cloud metadata server.
        os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")
        try:
            import google_crc32c  # noqa: F401
            from gcsfs.core import GCSFileSystem  # the default class also makes gRPC calls
        except ImportError:
            raise TraceLibError("Downloading is an extra: pip install 'trace-lib[fetch]'") from None
        logger = logging.getLogger("gcsfs")
        if not logger.handlers:
            logger.addHandler(logging.NullHandler())  # it logs a traceback for errors it raises

        def client(**session: bool) -> Any:
            return GCSFileSystem(
                token="anon",
                endpoint_url=endpoint and endpoint.rstrip("/"),
                session_kwargs={"trust_env": endpoint is None, **session},
                skip_instance_cache=True,
                use_listings_cache=False,
            )

        self.name = name
        self._place = f"gs://{name}" + (f" at {endpoint}" if endpoint else "")
        self._lister = client()
        # The checksum is of the bytes as stored, also for an object marked as gzip-encoded.
        self._copier = client(auto_decompress=False)

    def objects(self, prefix: str) -> list[Remote]:
        """The objects whose names start with `prefix`. gcsfs pages and retries."""
        try:
            listed = self._lister.ls(self.name, detail=True, prefix=prefix)
        except FileNotFoundError:
            raise TraceLibError(f"There is no bucket {self._place}.") from None
        except Exception as error:
            remedy = _REFUSED if _is_refusal(error) else "Check the network, and try again"
            raise TraceLibError(f"Cannot list {self._place}: {_cause(error)}. {remedy}.") from error
        return [
            Remote(item["name"].removeprefix(f"{self.name}/"), item["size"], item.get("crc32c"))
            for item in listed
            if item["type"] == "file"
        ]

    def copy(self, remote: Remote, path: Path, advance: Callable[[int], object]) -> None:
        """Download to `path`, which appears only once verified. `advance` is told of each byte."""
        meter = _meter(advance)
        try:
            with replacing(path) as temporary:
                for _ in range(_CHECKSUM_TRIES):
                    self._transfer(remote, temporary, meter)
                    if remote.is_at(temporary):
                        return
                raise ValueError("its CRC32C checksum differs from the listing's")
        except Exception as error:
            raise self._failure(remote, path, error) from error

    def _transfer(self, remote: Remote, path: Path, meter: Any) -> None:
        """gcsfs retries a refused or cut transfer. Unlike `get_file`, this one can be cancelled."""
        source = f"{self.name}/{remote.name}"
        coroutine = self._copier._get_file(source, str(path), callback=meter, concurrency=1)
        transfer = asyncio.run_coroutine_threadsafe(coroutine, self._copier.loop)
        try:
            with interruptible(transfer.cancel):
                transfer.result()
        finally:
            transfer.cancel()

    def _failure(self, remote: Remote, path: Path, error: Exception) -> TraceLibError:
        code = getattr(error, "errno", None)
        if code in (errno.ENOSPC, errno.EDQUOT):
            problem = f"{path}: the disk is full. Make room"
        elif isinstance(error, FileNotFoundError) and code is None:
            problem = f"{remote.name} is listed in {self._place} but was not found (404). Wait"
        else:
            remedy = _REFUSED if _is_refusal(error) else "Wait"
            problem = f"Cannot download {remote.name} from {self._place}: {_cause(error)}. {remedy}"
        return TraceLibError(f"{problem}, then fetch again: finished files are kept.")


def _meter(advance: Callable[[int], object]) -> Any:
    from fsspec.callbacks import Callback  # type: ignore[import-untyped]

    class Meter(Callback):  # type: ignore[misc]
        def set_size(self, size: int | None) -> None:
            self.relative_update(-self.value)  # each try starts the file again

        def relative_update(self, inc: int = 1) -> None:
            super().relative_update(inc)
            advance(inc)

    return Meter()


def _is_web_address(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _is_refusal(error: Exception) -> bool:
    """HTTP 400, 401 or 403, some of which gcsfs raises without their code."""
    has_code = getattr(error, "code", None) in (400, 401, 403)
    return has_code or str(error).startswith(("Forbidden", "Bad Request"))


def _cause(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
