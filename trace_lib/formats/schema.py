"""The one vocabulary that the store uses for every format."""

import pyarrow as pa

SECOND = 1_000_000
HOUR = 3600 * SECOND
WINDOW_OPENS = 600 * SECOND
BEFORE_WINDOW = 0
AFTER_WINDOW = 2**63 - 1

TERMINATIONS = ("EVICT", "FAIL", "FINISH", "KILL", "LOST")
# What a job log's record has in place of a termination if the attempt goes on in another record,
# or on another cluster.
CONTINUED, MOVED = "CONTINUED", "MOVED"
# The order of one task's events at one instant.
EVENT_ORDER = (
    *("SUBMIT", "QUEUE", "ENABLE", "UPDATE_PENDING", "SCHEDULE", "UPDATE_RUNNING"),
    *TERMINATIONS,
)

TIERS = ("free", "batch", "mid", "production", "monitoring")

_EVENT = pa.dictionary(pa.int8(), pa.string())
COLUMNS = {
    "task_events": pa.schema(
        {
            "time": pa.int64(),
            "event": _EVENT,
            "job": pa.int64(),
            "task": pa.int32(),
            "priority": pa.int32(),
            "scheduling_class": pa.int32(),
            "machine": pa.int64(),
            "cpu": pa.float64(),
            "memory": pa.float64(),
            "alloc_set": pa.bool_(),
            "alloc_job": pa.int64(),
            "synthesised": pa.bool_(),
            "user": pa.string(),
        }
    ),
    "job_events": pa.schema(
        {
            "time": pa.int64(),
            "event": _EVENT,
            "job": pa.int64(),
            "priority": pa.int32(),
            "scheduling_class": pa.int32(),
            "parent": pa.int64(),
            "user": pa.string(),
            "logical_name": pa.string(),
            "alloc_set": pa.bool_(),
            "alloc_job": pa.int64(),
            "synthesised": pa.bool_(),
        }
    ),
    "machine_events": pa.schema(
        {
            "time": pa.int64(),
            "event": _EVENT,
            "machine": pa.int64(),
            "cpu": pa.float64(),
            "memory": pa.float64(),
            "platform": pa.string(),
        }
    ),
    "task_usage": pa.schema(
        {
            "start_time": pa.int64(),
            "end_time": pa.int64(),
            "job": pa.int64(),
            "task": pa.int32(),
            "machine": pa.int64(),
            "cpu": pa.float64(),
            "memory": pa.float64(),
            "max_cpu": pa.float64(),
            "max_memory": pa.float64(),
            "alloc_set": pa.bool_(),
            "alloc_job": pa.int64(),
        }
    ),
    # A job log's rows as they were read. `job` is a number made from `job_id`, for the buckets.
    # A task's records differ in `submit_time` or `serial`; those that do not are forms of one.
    "job_records": pa.schema(
        {
            "job": pa.int64(),
            "job_id": pa.string(),
            "task": pa.int32(),
            "serial": pa.int64(),
            "submit_time": pa.int64(),
            "ready_time": pa.int64(),
            "start_time": pa.int64(),
            "end_time": pa.int64(),
            "last_time": pa.int64(),
            "run_us": pa.int64(),
            "wait_known": pa.bool_(),
            "state": pa.string(),
            "outcome": pa.string(),
            "user": pa.string(),
            "program": pa.string(),
            "priority": pa.int64(),
            "cpu": pa.float64(),
            "memory": pa.float64(),
            "gpu": pa.float64(),
            "nodes": pa.int32(),
            "node_list": pa.string(),
            "time_limit_s": pa.float64(),
            "cpu_time_s": pa.float64(),
            "used_memory": pa.float64(),
        }
    ),
}

# The columns that give a shard's first and last time.
TIME_COLUMNS = {
    "task_events": ("time",),
    "job_events": ("time",),
    "machine_events": ("time",),
    "task_usage": ("start_time",),
    "job_records": ("submit_time", "start_time", "last_time"),
}
