"""Replacing people's names by codes that stay the same from one file to the next."""

import hmac
import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa
from filelock import FileLock
from msgspec import structs
from platformdirs import user_config_dir

from trace_lib.formats.format import Reading, Source
from trace_lib.formats.logs.records import job_numbers
from trace_lib.formats.schema import COLUMNS

_PERSONAL = ("user", "program", "logical_name", "job_id")
# Every other attribute is replaced, since nothing says that it is harmless.
_IMPERSONAL = ("partition", "queue", "qos", "cluster", "constraints")
_KIND_IN_ASSOC = {"user": "user"} | dict.fromkeys(("account", "par name", "parentname"), "account")


def secret() -> bytes:
    """The key of the codes. Without one, anyone could try a list of names against them."""
    if given := os.environ.get("TRACE_LIB_SECRET"):
        return given.encode()
    path = Path(user_config_dir("trace-lib"), "secret")
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists() or not path.read_bytes().strip():
            path.touch(mode=0o600)
            path.write_text(secrets.token_hex(32))
        return path.read_bytes().strip()


def anonymised(source: Source, key: bytes) -> Source:
    """The source with codes in its rows and in its cluster's configuration."""
    texts = dict(source.profile.configuration)
    if "assoc" in texts:
        texts["assoc"] = _coded_associations(key, texts["assoc"])
    if "partitions" in texts:
        texts["partitions"] = _coded_partitions(key, texts["partitions"])
    profile = structs.replace(
        source.profile, anonymised=True, key_check=_code(key, "key", ""), configuration=texts
    )
    rows = source.rows and partial(_coded_rows, key, source.table, source.rows)
    return replace(source, profile=profile, rows=rows)


def _code(key: bytes, kind: str, word: str) -> str:
    """A job's number and Slurm's top account name nobody."""
    if (kind, word) == ("account", "root") or (kind == "job_id" and word.isdecimal()):
        return word
    return f"{kind}-{hmac.digest(key, f'{kind}:{word}'.encode(), 'sha256').hex()[:12]}"


def _coded_rows(
    key: bytes, table: str, read: Callable[[Reading], Iterable[pa.Table]], reading: Reading
) -> Iterator[pa.Table]:
    for rows in read(reading):
        columns = dict(zip(rows.column_names, rows.columns, strict=True))
        for name in columns:
            if name in _PERSONAL or name not in (*COLUMNS[table].names, *_IMPERSONAL):
                words = columns[name].combine_chunks().dictionary_encode()
                codes = [_code(key, name, word) for word in words.dictionary.to_pylist()]
                columns[name] = pa.array(codes, pa.string()).take(words.indices)
        if "job_id" in columns:
            columns["job"] = job_numbers(columns["job_id"])
        yield pa.table(columns)


def _coded_associations(key: bytes, text: str) -> str:
    header, *lines = text.splitlines()
    kinds = [_KIND_IN_ASSOC.get(name.strip().lower()) for name in header.split("|")]
    rows = (zip(kinds, line.split("|"), strict=False) for line in lines)
    coded = (
        "|".join(_code(key, kind, word.strip()) if kind and word else word for kind, word in row)
        for row in rows
    )
    return "\n".join([header, *coded, ""])


def _coded_partitions(key: bytes, text: str) -> str:
    def coded(entry: re.Match[str]) -> str:
        names = (_code(key, entry[2].lower(), name) for name in entry[3].split(","))
        return entry[1] + ",".join(names)

    return re.sub(r"((?:Allow|Deny)(Account|Group)s=)(?!ALL(?!\S))(\S+)", coded, text)
