"""What a file's name, its folder and the `shards.json` beside it tell of a Borg table."""

import re
from pathlib import Path
from typing import Literal

import msgspec

from trace_lib.errors import InputError
from trace_lib.formats.gzip_json import read_json
from trace_lib.formats.profile import BORG_2019

LISTING_NAME = "shards.json"
TABLE_OF_NAME = {
    name: table
    for table, name_in_2019 in BORG_2019.source_names.items()
    for name in (table, name_in_2019)
}
TABLE_NAME = re.compile("|".join(TABLE_OF_NAME))
PART_2011 = re.compile(r"part-(\d{5})-of-(\d{5})")
SHARD_2019 = re.compile(r".*(?:events|usage)[-_]?(\d{12})")
_FILE = re.compile(r"(?P<name>.+?)\.(?P<form>(nd)?jsonl?|parquet|[ct]sv)(\.(gz|bz2|xz))?")


class Listing(msgspec.Struct):
    """How many shards each table has in each form, and where they came from."""

    format_version: int = 1
    origin: Literal["real", "synthetic", "simulated"] = "real"
    shards: dict[str, dict[str, int]] = {}


def read_listing(folder: Path) -> Listing:
    """The folder's listing, or an empty one if it has none."""
    path = folder / LISTING_NAME
    listing: Listing = read_json(path, type=Listing) if path.exists() else Listing()
    if listing.format_version > 1:
        raise InputError(f"{path}: written by a newer trace-lib. Upgrade trace-lib.")
    return listing


def listing_for(path: Path) -> Listing:
    return read_listing(path.parent if (path.parent / LISTING_NAME).exists() else cell_folder(path))


def name_and_form(path: Path) -> tuple[str, str]:
    """A file's name in lower case without its extensions, and "json", "csv", "parquet" or ""."""
    if not (match := _FILE.fullmatch(path.name.lower())) or path.name.endswith(".schema.json"):
        return "", ""
    form = match["form"]
    return match["name"], "json" if "json" in form else "csv" if form.endswith("sv") else form


def has_googles_name(path: Path) -> bool:
    return bool(SHARD_2019.match(path.name) or (PART_2011.match(path.name) and table_name_in(path)))


def table_name_in(path: Path) -> str | None:
    """Google's name for a table, if the file or its folder bears one. Spark's has an extension."""
    match = TABLE_NAME.search(path.name.lower()) or TABLE_NAME.fullmatch(path.parent.stem.lower())
    return match[0] if match else None


def cell_folder(path: Path) -> Path:
    """The nearest folder above a file that is not named for a table or a form."""
    passed = {*TABLE_OF_NAME, "json", "parquet", "csv"}
    return next(folder for folder in path.parents if folder.stem.lower() not in passed)
