"""Small notebooks written for a test, and finding the processes that their runs left."""

import json
import os
from pathlib import Path

import psutil

# Saves a table without importing pandas, which keeps a run at a fraction of a second.
SAVE = """
import csv, os
def save(**row):
    with open(os.path.join(os.environ["TRACE_LIB_OUT"], "result.csv"), "w", newline="") as file:
        csv.writer(file).writerows([row, row.values()])
"""


def write_notebook(path, parameters, *code, tag="parameters", kernel="python3", title="A question"):
    """Cell 1 is the title, cell 2 the parameters, and `code` starts at cell 3."""

    def cell(source, tags=()):
        fields = {"outputs": [], "execution_count": None, "metadata": {"tags": list(tags)}}
        return {"cell_type": "code", "source": source, **fields}

    cells = [
        {"cell_type": "markdown", "source": f"# {title}", "metadata": {}},
        cell(parameters, [tag] if tag else []),
        *map(cell, code),
    ]
    document = {
        "nbformat": 4,
        "nbformat_minor": 5,
        "metadata": {"kernelspec": {"name": kernel, "display_name": kernel, "language": "python"}},
        "cells": [{**each, "id": f"c{number}"} for number, each in enumerate(cells)],
    }
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def processes_in(folder):
    """Other live processes whose working folder is `folder`, as a run's all are."""
    return [
        process
        for process in psutil.process_iter(["cwd", "cmdline"])
        if process.info["cwd"] == str(folder)
        and process.pid != os.getpid()
        and "resource_tracker" not in str(process.info["cmdline"])  # one serves this process
    ]
