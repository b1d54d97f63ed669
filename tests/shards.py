"""Hand-made traces: rows as dicts in the store's column names, written as 2019 shards."""

import gzip
import json

import trace_lib as tl
from trace_lib.store.opening import read_manifest

EVENTS = ["SUBMIT", "QUEUE", "ENABLE", "SCHEDULE", "EVICT", "FAIL", "FINISH", "KILL", "LOST"]
EVENTS += ["UPDATE_PENDING", "UPDATE_RUNNING"]
MACHINE_EVENTS = {"ADD": 1, "REMOVE": 2, "UPDATE": 3}
AFTER_WINDOW = 2**63 - 1
FILES = {
    "task_events": ("instance_events", "resource_request"),
    "job_events": ("collection_events", None),
    "machine_events": ("machine_events", "capacity"),
    "task_usage": ("instance_usage", "average_usage"),
}
KEYS = {
    "event": "type",
    "job": "collection_id",
    "task": "instance_index",
    "machine": "machine_id",
    "alloc_set": "collection_type",
    "alloc_job": "alloc_collection_id",
    "parent": "parent_collection_id",
}


def at(seconds):
    """The trace time, in microseconds, this many seconds after the window opens."""
    return round((600 + seconds) * 1e6)


def history(text, **columns):
    """Events from "SUBMIT@0 SCHEDULE@5 FINISH@after": seconds into the window, before or after."""
    sentinels = {"before": 0, "after": AFTER_WINDOW}
    return [
        {
            "time": sentinels[when] if when in sentinels else at(float(when)),
            "event": name,
            **columns,
        }
        for name, when in (word.split("@") for word in text.split())
    ]


def record_2019(table, row):
    codes = MACHINE_EVENTS if table == "machine_events" else {e: i for i, e in enumerate(EVENTS)}
    record = {}
    for column, value in row.items():
        if value is None:
            continue
        if column in ("cpu", "memory"):
            record.setdefault(FILES[table][1], {})["cpus" if column == "cpu" else column] = value
        elif column in ("user", "collection_logical_name"):
            record[column] = value
        else:
            record[KEYS.get(column, column)] = str(int(codes.get(value, value)))
    return record


def write_2019(folder, *, shards=1, **tables):
    """Deal each table's rows over `shards` files in `folder`, and return the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    for table, rows in tables.items():
        lines = [json.dumps(record_2019(table, row)) + "\n" for row in rows]
        for number in range(shards):
            path = folder / f"{FILES[table][0]}-{number:012}.json.gz"
            path.write_bytes(gzip.compress("".join(lines[number::shards]).encode(), 1, mtime=0))
    return folder


def store_of(tmp_path, *, cell="x", shards=1, buckets=None, **tables):
    """Ingest these rows as one cell of the store in tmp_path/store."""
    folder = write_2019(tmp_path / f"shards-{cell}", shards=shards, **tables)
    return tl.ingest(folder, tmp_path / "store", cell=cell, buckets=buckets)


def cell_of(store):
    """What the manifest says of the store's first cell."""
    return next(iter(read_manifest(store.paths[0]).cells.values()))


def facts_of(store, table="job_records"):
    """What ingest found out about the last file of that cell's table."""
    return cell_of(store).tables[table].facts[-1]
