"""Small random traces with every table, in which histories repeat, break off and tie."""

import random

from tests.shards import at, history

ENDINGS = ["EVICT", "FAIL", "FINISH", "FINISH", "KILL"]


def random_trace(seed, jobs=30):
    """Rows by table. An alloc set, which no table counts, holds the window open for three hours."""
    rng = random.Random(seed)
    tables = {
        "task_events": history("SUBMIT@0 KILL@10800", job=999, alloc_set=True),
        "job_events": [],
        "task_usage": [{"start_time": at(0), "end_time": at(10800), "job": 999, "alloc_set": True}],
        "machine_events": [
            row for m in (1, 2, 3) for row in history("ADD@before", machine=m, cpu=1.0, memory=1.0)
        ],
    }
    tables["task_usage"] += [
        {"start_time": at(0), "end_time": at(10800), "job": 0, "cpu": 0.1, "memory": 0.1}
    ]
    for job in range(1, jobs + 1):
        traits = {
            "job": job,
            "priority": rng.choice([0, 25, 103, 200]),
            "scheduling_class": rng.choice([0, 1]),
        }
        submitted = rng.randrange(7000)
        ending = rng.choice([f"{name}@{submitted + 3000}" for name in ENDINGS[1:]] + [""])
        opening = rng.choice(["SUBMIT", "QUEUE"])
        owner = {"user": f"user {rng.randrange(3)}", "collection_logical_name": f"p{job % 4}"}
        tables["job_events"] += history(f"{opening}@{submitted} {ending}", **traits, **owner)
        for task in range(rng.randint(1, 4)):
            _add_task(tables, rng, submitted, opening, {**traits, "task": task})
    return tables


def _add_task(tables, rng, now, opening, traits):
    for _ in range(rng.randint(1, 3)):
        placed = {"machine": rng.randint(1, 3), "cpu": rng.random() / 9, "memory": 0.01}
        start, end = now + rng.randrange(40), now + 40 + rng.randrange(900)
        events = [f"{opening}@{now}", f"SCHEDULE@{start}", f"{rng.choice(ENDINGS)}@{end}"]
        events = events[: rng.choice([1, 2, *[3] * 9])]
        tables["task_events"] += history(" ".join(events), **traits, **placed)
        if len(events) == 2:
            row = {"start_time": at(start), "end_time": at(10800), "cpu": 0.01, "memory": 0.01}
            tables["task_usage"].append({"job": traits["job"], "task": traits["task"], **row})
        if len(events) < 3:
            return
        resized = {**placed, "cpu": rng.random() / 9}
        tables["task_events"] += history(f"UPDATE_RUNNING@{start + 1}", **traits, **resized)
        row = {"start_time": at(start), "end_time": at(end), **placed, "cpu": rng.random() / 20}
        tables["task_usage"].append({"job": traits["job"], "task": traits["task"], **row})
        now, opening = end + rng.randrange(3), "SUBMIT"


def only_jobs(tables, jobs):
    kept = {*jobs, 0, 999, None}
    return {name: [row for row in rows if row.get("job") in kept] for name, rows in tables.items()}
