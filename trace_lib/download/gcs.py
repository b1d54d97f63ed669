"""Listing and copying objects from a public Google Cloud Storage bucket, through gcsfs."""

import asyncio
import base64
import errno
import logging
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from trace_lib.errors import InputError, TraceLibError
from trace_lib.files import replacing
from trace_lib.parallel import interruptible

_CHECKSUM_TRIES = 3


class Remote(NamedTuple):
    """An object as listed. `crc32c` is big-endian, in base64."""

    name: str
    size: int
    crc32c: str | None

    @property
    def stamp(self) -> str:
        return f"{self.size}:crc32c:{self.crc32c}"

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
        if endpoint is not None and not re.fullmatch(r"https?://[^\s/:]\S*", endpoint):
            raise InputError(f"The endpoint must look like http://HOST:PORT, not {endpoint!r}.")
        # Even without credentials, gcsfs's telemetry may probe the cloud metadata server.
        os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")
        try:
            import google_crc32c  # noqa: F401
            from gcsfs.core import GCSFileSystem  # the default class also makes gRPC calls
        except ImportError:
            raise TraceLibError("Downloading is an extra: pip install 'trace-lib[fetch]'") from None
        logging.getLogger("gcsfs").addHandler(logging.NullHandler())  # it logs what it raises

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
            cause = _explained(error, "Check the network, and try again")
            raise TraceLibError(f"Cannot list {self._place}: {cause}.") from error
        return [
            Remote(item["name"].removeprefix(f"{self.name}/"), item["size"], item.get("crc32c"))
            for item in listed
            if item["type"] == "file"
        ]

    def copy(self, remote: Remote, path: Path) -> None:
        """Download to `path`, which appears only once verified."""
        try:
            with replacing(path) as temporary:
                for _ in range(_CHECKSUM_TRIES):
                    self._transfer(remote, temporary)
                    if remote.is_at(temporary):
                        return
                raise ValueError("its CRC32C checksum differs from the listing's")
        except Exception as error:
            raise TraceLibError(
                f"Cannot download {remote.name} from {self._place}: {_explained(error, 'Wait')}, "
                "then fetch again: finished files are kept."
            ) from error

    def _transfer(self, remote: Remote, path: Path) -> None:
        """gcsfs retries a refused or cut transfer. Unlike `get_file`, this one can be cancelled."""
        coroutine = self._copier._get_file(f"{self.name}/{remote.name}", str(path), concurrency=1)
        transfer = asyncio.run_coroutine_threadsafe(coroutine, self._copier.loop)
        try:
            with interruptible(transfer.cancel):
                transfer.result()
        finally:
            transfer.cancel()


def _explained(error: Exception, remedy: str) -> str:
    """The cause and its remedy. gcsfs raises some of HTTP's errors without their code."""
    cause = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return "the disk is full. Make room"
    if isinstance(error, FileNotFoundError) and error.errno is None:
        cause = "it is listed, but was not found (404)"
    if getattr(error, "code", 0) in (400, 401, 403) or re.match("Forbidden|Bad Request", cause):
        remedy = "The server answered, and refused. Check the endpoint and the bucket's access"
    return f"{cause}. {remedy}"
