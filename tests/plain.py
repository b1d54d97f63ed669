"""A slow, plain reading of the history rules, sharing no code with the library."""

import gzip
import json
import math
from collections import defaultdict

from tests.shards import AFTER_WINDOW, EVENTS, FILES, KEYS, MACHINE_EVENTS

TERMINATIONS = ["EVICT", "FAIL", "FINISH", "KILL", "LOST"]
ORDER = ["SUBMIT", "QUEUE", "ENABLE", "UPDATE_PENDING", "SCHEDULE", "UPDATE_RUNNING", *TERMINATIONS]


def read_rows(cell_folder, table):
    """A table's JSON shards as dicts in the store's column names. Absent keys stay absent."""
    name, record_name = FILES[table]
    columns = {key: column for column, key in KEYS.items()}
    events = {c: e for e, c in MACHINE_EVENTS.items()} if table == "machine_events" else EVENTS
    rows = []
    for path in sorted(cell_folder.glob(f"{name}-*.json.gz")):
        for record in map(json.loads, gzip.decompress(path.read_bytes()).splitlines()):
            row = {columns.get(k, k): int(v) for k, v in record.items() if str(v).isdigit()}
            if "event" in row:
                row["event"] = events[row["event"]]
            if amounts := record.get(record_name):
                row |= {"cpu": amounts["cpus"], "memory": amounts["memory"]}
            rows.append(row)
    return rows


def histories(rows, alloc_sets=False):
    """The ordered events of each (job, task). Job events have task 0."""
    merged = defaultdict(dict)
    for row in rows:
        if bool(row.get("alloc_set")) == alloc_sets:
            event = merged[row["job"], row.get("task") or 0].setdefault(
                (row["time"], row["event"]), {}
            )
            for column, value in row.items():
                if value is not None and (column, value) != ("machine", 0):
                    event[column] = max(value, event.get(column, value))
    return {key: _ordered(events) for key, events in merged.items()}


def _ordered(events):
    first_time = min(time for time, _ in events)

    def place(key):
        time, name = key
        reopens = (time, "SUBMIT") in events or (time, "QUEUE") in events
        closes = name in TERMINATIONS and reopens and time != first_time
        return time, not closes, ORDER.index(name)

    ordered, is_running = [], False
    for event in (events[key] for key in sorted(events, key=place)):
        if is_running and event["event"] == "QUEUE":
            ordered.append({**event, "event": "EVICT"})
        ordered.append(event)
        if event["event"] in ("SCHEDULE", "QUEUE", *TERMINATIONS):
            is_running = event["event"] == "SCHEDULE"
    return ordered


def attempts(events):
    """The runs of events that end in a termination."""
    runs, run = [], []
    for event in events:
        run.append(event)
        if event["event"] in TERMINATIONS:
            runs.append(run)
            run = []
    return runs


def outcome(events, compat=False):
    """The last termination. Unless `compat`, a history that shows life after it has none."""
    signs = [*TERMINATIONS, *([] if compat else ["SUBMIT", "QUEUE", "ENABLE", "SCHEDULE"])]
    last = next((event["event"] for event in reversed(events) if event["event"] in signs), None)
    return last if last in TERMINATIONS else None


def last_run(runs):
    earlier = [place for place, run in enumerate(runs[:-1]) if run[-1]["event"] == "FINISH"]
    return runs[earlier[-1] + 1 :] if earlier else runs


def requests(run, resource):
    """The (since, until, amount) of each request that an attempt held while it ran."""
    start = next((place for place, event in enumerate(run) if event["event"] == "SCHEDULE"), None)
    running = [] if start is None else run[start:]
    ends = [*(event["time"] for event in running[1:]), AFTER_WINDOW]
    return [
        (event["time"], until, event[resource])
        for event, until in zip(running, ends, strict=False)
        if event["event"] not in TERMINATIONS
    ]


def priority(events):
    return next((event["priority"] for event in events if "priority" in event), None)


def nearest_rank(values, percent):
    return sorted(values)[-(-percent * len(values) // 100) - 1] if values else math.nan


def slowdown(task_events, job_events=(), compat=False):
    """Per priority: tasks, finished, censored, zero_length, measured, mean, median and p95."""
    groups = defaultdict(list)
    jobs = histories(job_events)
    for (job, _), events in histories(task_events).items():
        groups[priority(events + jobs.get((job, 0), []))].append(events)
    table = {}
    for level, tasks in groups.items():
        finished = [attempts(events) for events in tasks if outcome(events, compat) == "FINISH"]
        finished = finished if compat else list(map(last_run, finished))
        seen = [
            [run[-1]["time"] - run[0]["time"] for run in runs]
            for runs in finished
            if runs[0][0]["event"] in ("SUBMIT", "QUEUE")
            and runs[0][0]["time"] > 0
            and runs[-1][-1]["time"] < AFTER_WINDOW
        ]
        ratios = [sum(responses) / responses[-1] for responses in seen if responses[-1]]
        counts = [len(tasks), len(finished), len(finished) - len(seen), len(seen) - len(ratios)]
        mean = math.fsum(ratios) / len(ratios) if ratios else math.nan
        table[level] = [*counts, len(ratios), mean, *(nearest_rank(ratios, p) for p in (50, 95))]
    return table


def locality(task_events, job_events):
    """Per job: outcome, tasks and machines."""
    tasks = defaultdict(list)
    for (job, _), events in histories(task_events).items():
        tasks[job].append(events)
    table = {}
    for (job, _), events in histories(job_events).items():
        if job in tasks:
            scheduled = [e for task in tasks[job] for e in task if e["event"] == "SCHEDULE"]
            machines = {e["machine"] for e in scheduled if e.get("machine", 0) > 0}
            table[job] = (outcome(events), len(tasks[job]), len(machines))
    return table
