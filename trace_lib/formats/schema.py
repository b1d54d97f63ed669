"""The one vocabulary of every format: the store's tables, and what a cell's numbers mean."""

from datetime import datetime

import pyarrow as pa
from msgspec import Struct, structs

SECOND = 1_000_000
HOUR = 3600 * SECOND
WINDOW_OPENS = 600 * SECOND
BEFORE_WINDOW = 0
AFTER_WINDOW = 2**63 - 1
# This share of a file's rows may be bad, and of the values behind a number unknown.
TOLERANCE = 0.01

TERMINATIONS = ("EVICT", "FAIL", "FINISH", "KILL", "LOST")
# What a job log's record has in place of a termination if the attempt goes on in another record,
# or on another cluster.
CONTINUED, MOVED = "CONTINUED", "MOVED"
# The order of one task's events at one instant.
EVENT_ORDER = (
    *("SUBMIT", "QUEUE", "ENABLE", "UPDATE_PENDING", "SCHEDULE", "UPDATE_RUNNING"),
    *TERMINATIONS,
)
# These are in the order of their codes.
EVENTS_2011 = ("SUBMIT", "SCHEDULE", *TERMINATIONS, "UPDATE_PENDING", "UPDATE_RUNNING")
EVENTS_2019 = ("SUBMIT", "QUEUE", "ENABLE", *EVENTS_2011[1:])
MACHINE_EVENTS = ("ADD", "REMOVE", "UPDATE")
CODE_OF_EVENT = {name: code for code, name in enumerate(EVENTS_2019)}

TIERS = ("free", "batch", "mid", "production", "monitoring")

# A column has one type in every table.
_COLUMNS_OF_TYPE = {
    pa.int64(): "job machine alloc_job parent serial run_us time "
    "submit_time ready_time start_time end_time last_time",
    pa.int32(): "task priority scheduling_class nodes",
    pa.float64(): "cpu memory gpu max_cpu max_memory used_memory time_limit_s cpu_time_s",
    pa.bool_(): "alloc_set synthesised wait_known",
    pa.string(): "user logical_name platform job_id state outcome program node_list",
    pa.dictionary(pa.int8(), pa.string()): "event",
}


def _table(columns: str, **exceptions: pa.DataType) -> pa.Schema:
    types = {name: kind for kind, names in _COLUMNS_OF_TYPE.items() for name in names.split()}
    return pa.schema((name, (types | exceptions)[name]) for name in columns.split())


COLUMNS = {
    "task_events": _table(
        "time event job task priority scheduling_class machine cpu memory alloc_set alloc_job "
        "synthesised user"
    ),
    "job_events": _table(
        "time event job priority scheduling_class parent user logical_name alloc_set alloc_job "
        "synthesised"
    ),
    "machine_events": _table("time event machine cpu memory platform"),
    "task_usage": _table(
        "start_time end_time job task machine cpu memory max_cpu max_memory alloc_set alloc_job"
    ),
    # A job log's rows as they were read. `job` is a number made from `job_id`, for the buckets.
    # A task's records differ in `submit_time` or `serial`; those that do not are forms of one.
    "job_records": _table(
        "job job_id task serial submit_time ready_time start_time end_time last_time run_us "
        "wait_known state outcome user program priority cpu memory gpu nodes node_list "
        "time_limit_s cpu_time_s used_memory",
        priority=pa.int64(),
    ),
}


class Shape(Struct, frozen=True):
    """Some machines of one size, or a whole cluster's totals if their number is None."""

    machines: int | None
    cpu: float | None = None
    memory: float | None = None
    gpu: float | None = None


class Node(Struct, frozen=True, omit_defaults=True):
    """A named machine of a job log's cluster. Memory is in GiB."""

    name: str
    cpu: float | None = None
    memory: float | None = None
    gpu: float | None = None
    partitions: tuple[str, ...] = ()
    features: tuple[str, ...] = ()


class Facts(Struct, omit_defaults=True):
    """What reading one file showed about its rows."""

    missing_columns: list[str] = []  # the store's columns that a Borg file lacks: null or false
    sampled_rows: bool = False  # they were drawn one by one, and so are not whole histories
    last_attempts_only: bool = False  # earlier ones may be absent, as from sacct without -D
    window: tuple[int, int] | None = None  # the store times that an export's record asks for
    local_times: bool = False  # its times have no offset
    raw_ids: bool = False  # an array's tasks have ids of their own
    assumed_failures: int = 0  # retried attempts without an outcome, which count as FAIL
    lost_ends: int = 0  # attempts that seem to run far past their limit, and are LOST at it


class Profile(Struct, frozen=True, kw_only=True):
    """All that tables know of a cell's format. The store keeps it with the cell."""

    name: str  # the format's name in labels, such as "2011" or "sacct"
    year: int | None = None  # of a Borg trace
    tiers: dict[str, int] = {}  # the lowest priority of each, in rising order
    units: dict[str, str] = {}  # without any, amounts are fractions of the largest machine
    opens: int | None = None  # the store time of hour 0, or else the midnight before any event
    epoch: int = 0  # the Unix time of store time 0, in microseconds
    timezone: str = "UTC"
    timezone_known: bool = True  # or else it only stands in
    dated: bool = True  # or else times only count from the start of the log
    sorted_shards: bool = False  # they follow each other in time, so some are a sound excerpt
    has_parents: bool = False  # jobs name the job that started them
    source_names: dict[str, str] = {}  # the source's name for each of the store's tables
    files: dict[str, str] = {}  # the files that give each table, for messages
    attributes: tuple[str, ...] = ()  # further columns of a log's records, such as the partition
    stated: tuple[str, ...] = ()  # the columns of a log's records that hold a value
    shapes: tuple[Shape, ...] = ()  # the size of a log's cluster
    nodes: tuple[Node, ...] = ()  # its machines, if a listing names them
    configuration: dict[str, str] = {}  # Slurm's "config", "partitions", "qos" and "assoc", as text
    anonymised: bool = False
    key_check: str = ""  # a code that tells the key of an anonymised cell from other keys

    @property
    def chosen_by(self) -> str:
        """What puts a job in a log's file: its "overlap" with a period, its "end" or "submission".

        It is empty where the format does not tell.
        """
        return {"sacct": "overlap", "pbs": "end", "swf": "submission"}.get(self.name, "")

    @property
    def is_export(self) -> bool:
        """Whether its files are Slurm's exports, which `trace-lib slurm` can make better."""
        return self.name == "sacct"

    @property
    def capacity(self) -> dict[str, float]:
        """The total of each resource that `shapes` state."""
        totals = {
            name: sum((shape.machines or 1) * (getattr(shape, name) or 0) for shape in self.shapes)
            for name in ("cpu", "memory", "gpu")
        }
        return {name: total for name, total in totals.items() if total}

    def tier_sql(self, priority: str = "priority") -> str:
        """SQL for the tier of a priority. It is NULL for a missing or negative one."""
        cases = [
            "WHEN {} >= {} THEN '{}'".format(priority, lowest, tier.replace("'", "''"))
            for tier, lowest in reversed(self.tiers.items())
        ]
        return f"CASE {' '.join(cases)} END" if cases else "NULL::TEXT"


def _epoch(window_opens: str) -> int:
    return int(datetime.fromisoformat(window_opens).timestamp()) * SECOND - WINDOW_OPENS


_NAMES_2019 = {
    "task_events": "instance_events",
    "job_events": "collection_events",
    "machine_events": "machine_events",
    "task_usage": "instance_usage",
}
_NAMES_2011 = {table: table for table in _NAMES_2019}
BORG_2011 = Profile(
    name="2011",
    year=2011,
    tiers={"free": 0, "batch": 2, "production": 9, "monitoring": 11},
    opens=WINDOW_OPENS,
    epoch=_epoch("2011-05-01T19:00-04:00"),
    timezone="America/New_York",
    sorted_shards=True,
    source_names=_NAMES_2011,
    files={table: f"{name}/part-*.csv.gz" for table, name in _NAMES_2011.items()},
)
BORG_2019 = Profile(
    name="2019",
    year=2019,
    tiers={"free": 0, "batch": 100, "mid": 116, "production": 120, "monitoring": 360},
    opens=WINDOW_OPENS,
    epoch=_epoch("2019-05-01T00:00-07:00"),
    timezone="America/Los_Angeles",
    timezone_known=False,
    has_parents=True,
    source_names=_NAMES_2019,
    files={table: f"{name}-*.json.gz" for table, name in _NAMES_2019.items()},
)
PROFILE_OF_YEAR = {2011: BORG_2011, 2019: BORG_2019}
_ZONE_OF_2019_CELL = {
    **dict.fromkeys("acd", "America/New_York"),
    **dict.fromkeys("bf", "America/Chicago"),
    "e": "Europe/Helsinki",
    "g": "Asia/Singapore",
    "h": "Europe/Brussels",
}


def profile_of_2019(cell: str) -> Profile:
    """The profile of a cell, with the time zone that Google gives for it if it is a to h."""
    zone = _ZONE_OF_2019_CELL.get(cell)
    return structs.replace(BORG_2019, timezone=zone, timezone_known=True) if zone else BORG_2019
