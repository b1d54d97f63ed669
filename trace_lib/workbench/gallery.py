"""index.html: every figure and table of a folder, with its provenance. It needs no network."""

from __future__ import annotations

import csv
import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from trace_lib.errors import InputError
from trace_lib.files import write_text
from trace_lib.workbench.records import EXECUTED, RECORD, Record

PAGE = "index.html"
_PREVIEW_ROWS = 8
_SIGNATURE = b'<meta name="generator" content="trace-lib">'
_PICTURES = (".png", ".svg", ".jpg", ".jpeg")


@dataclass
class Section:
    heading: str
    folder: Path
    record: Record
    outdated: str


def counted(records: list[Record]) -> str:
    counts = {kind: sum(len(r.saved(kind)) for r in records) for kind in ("figure", "table")}
    return " and ".join(f"{count} {kind}{'s' * (count != 1)}" for kind, count in counts.items())


def check_replaceable(out: Path) -> None:
    page = out / PAGE
    if page.is_file() and _SIGNATURE not in page.read_bytes():
        raise InputError(f"{page}: the gallery would replace this file. Use another folder.")


def write_gallery(out: Path, title: str, sections: list[Section]) -> None:
    import jinja2

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(Path(__file__).with_suffix(".html").read_text("utf-8"))
    page = template.render(
        title=title,
        summary=counted([s.record for s in sections if s.record.status == "ok"]),
        sections=[_view(section, out) for section in sections],
        executed=EXECUTED,
        provenance=RECORD,
    )
    write_text(out / PAGE, page.encode(errors="replace").decode() + "\n")


def _view(section: Section, out: Path) -> dict[str, Any]:
    record = section.record
    saved = record.saved("figure", "table")
    stems = {entry["stem"] for entry in saved}
    others = [f for f in record.files if f != EXECUTED and f.rpartition(".")[0] not in stems]
    return {
        **vars(section),
        "name": Path(record.notebook).name,
        "url": quote(section.folder.relative_to(out).as_posix(), errors="replace"),
        "origins": sorted({entry["origin"] for entry in saved} - {""}),
        "tables": [
            {**entry, "preview": _preview(section.folder / f"{entry['stem']}.csv", entry["types"])}
            for entry in record.saved("table")
        ],
        "pictures": [file for file in others if file.lower().endswith(_PICTURES)],
        "others": others,
    }


def _preview(path: Path, types: dict[str, str]) -> list[list[str]]:
    try:
        with path.open(encoding="utf-8", newline="") as stream:
            rows = list(itertools.islice(csv.reader(stream), 1, _PREVIEW_ROWS + 1))
        return [list(map(_cell, row, types.values())) for row in rows]
    except (OSError, ValueError, csv.Error):
        return []


def _cell(text: str, kind: str) -> str:
    if kind == "float" and text:
        number = float(text)
        return f"{number:,.0f}" if 1e4 <= abs(number) < 1e15 else f"{number:.4g}"
    return text if len(text) <= 60 else f"{text[:59]}…"
