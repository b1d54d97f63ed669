"""index.html: every figure and table of a folder, picture first. It needs no network."""

import re
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from trace_lib import display
from trace_lib.errors import InputError
from trace_lib.files import write_text
from trace_lib.workbench.notebook import TEMPLATES
from trace_lib.workbench.runs import EXECUTED, RENDERED, SAVED, Run

PAGE = "index.html"
TOPICS = (
    *("Getting started", "Workload and machines", "Waiting and users", "Failures and waste"),
    *("Scheduling", "Moldable tasks", "Sweeps and engines"),
)
_EXTENSION = re.compile(r"(\.\w*caption)?\.\w+$")
_SIGNATURE = b'<meta name="generator" content="trace-lib">'


def counted(runs: list[Run]) -> str:
    counts = Counter(e["kind"] for r in runs if r.record and r.succeeded for e in r.record.saved())
    return ", ".join(display.counted(counts[kind], kind) for kind in SAVED if counts[kind])


def check_replaceable(out: Path) -> None:
    page = out / PAGE
    if page.is_file() and _SIGNATURE not in page.read_bytes():
        raise InputError(f"{page}: the gallery would replace this file. Use another folder.")


def write_gallery(out: Path, title: str, runs: list[Run]) -> None:
    topics: dict[str, list[Any]] = {topic: [] for topic in TOPICS}
    for run, record in ((run, run.record) for run in runs if run.record):
        stems = {"notebook", *(entry["stem"] for entry in record.saved())}
        folder, is_point = run.folder.relative_to(out).as_posix(), run.folder != run.area
        view = {
            "heading": run.label if is_point else record.title,
            "folder": folder,
            "url": f"./{quote(folder, errors='replace')}/",
            "record": record,
            "cells": sorted({cell for entry in record.saved() for cell in entry.get("cells", ())}),
            "page": RENDERED if (run.folder / RENDERED).exists() else EXECUTED,
            "outdated": run.reason if record.status == "ok" else "",
            "others": [name for name in record.files if _EXTENSION.sub("", name) not in stems],
        }
        topics.setdefault("Points" if is_point else record.topic or "Other", []).append(view)
    ordered = sorted(topics.items(), key=lambda item: item[0] == "Other")
    loader = jinja2.FileSystemLoader(TEMPLATES)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    page = environment.get_template("gallery.html").render(
        title=title, summary=counted(runs), topics={t: views for t, views in ordered if views}
    )
    write_text(out / PAGE, page.encode(errors="replace").decode() + "\n")
