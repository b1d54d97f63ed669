"""Reading a store's manifest, whatever its version."""

import codecs
from pathlib import Path

import msgspec

from trace_lib.errors import InputError
from trace_lib.store.manifest import (
    FORMAT,
    FORMAT_VERSION,
    INCOMING_FOLDER,
    MANIFEST_NAME,
    SEGMENTS_FOLDER,
    Manifest,
    check_file_names,
    verified,
)
from trace_lib.store.upgrade import upgraded


def is_store(folder: Path) -> bool:
    """Whether the folder is a store, or one whose first ingest has begun."""
    has_rows = (folder / MANIFEST_NAME).is_file() and (folder / SEGMENTS_FOLDER).is_dir()
    return has_rows or (folder / INCOMING_FOLDER).is_dir()


def read_manifest(store: Path) -> Manifest:
    """What the store holds now. A damaged record, or one of a newer format, raises `InputError`."""
    path = store / MANIFEST_NAME
    if not path.is_file():
        cause = f"not a store: it has no {MANIFEST_NAME}" if store.exists() else "no such folder"
        if is_store(store):
            cause = "its first ingest has not ended"
        raise InputError(
            f"{store}: {cause}. Make a store from shards with: trace-lib ingest SHARDS --store DIR"
        )
    try:
        document = msgspec.json.decode(path.read_bytes().removeprefix(codecs.BOM_UTF8))
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise InputError(f"{path}: not the manifest of a trace-lib store.")
        if (version := document["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{path}: the store has format version {version}, newer than this "
                f"trace-lib's {FORMAT_VERSION}. Upgrade trace-lib."
            )
        check_file_names(document := verified(document))
        if version < FORMAT_VERSION:
            return upgraded(store, document)
        return msgspec.convert(document, Manifest)
    except InputError:
        raise
    except (msgspec.DecodeError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: the file is damaged ({error}). Restore it from a copy, or ingest the "
            "shards into a new store."
        ) from None
