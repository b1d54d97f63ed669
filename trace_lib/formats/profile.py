"""What a cell's numbers mean: its clock, tiers and units, and the source's own names."""

from datetime import datetime

from msgspec import Struct, structs

from trace_lib.formats.schema import SECOND, WINDOW_OPENS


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
    """What reading one file showed about its rows.

    Attributes
    ----------
    missing_columns
        The store's columns that a Borg file lacks, such as `alloc_set`. They are null or false.
    sampled_rows
        Whether its rows were drawn one by one, and so are not whole histories.
    last_attempts_only
        Whether earlier attempts may be absent, as from `sacct` with no proof of `-D`.
    window
        The store times between which an export was asked for jobs, if it has a record of them.
    local_times, raw_ids
        Whether its times have no offset, and whether an array's tasks have ids of their own.
    assumed_failures
        The attempts that have no outcome of their own, and count as FAIL as they were retried.
    lost_ends
        The attempts that are written as running far past their limit, and are LOST at that limit.
    """

    missing_columns: list[str] = []
    sampled_rows: bool = False
    last_attempts_only: bool = False
    window: tuple[int, int] | None = None
    local_times: bool = False
    raw_ids: bool = False
    assumed_failures: int = 0
    lost_ends: int = 0


class Profile(Struct, frozen=True, kw_only=True):
    """All that tables know of the format that a cell came from. The store keeps it with the cell.

    Attributes
    ----------
    name
        The format's name in labels, such as "2011" or "sacct".
    year
        The year of a Borg trace.
    tiers
        The lowest priority of each tier, in rising order.
    units
        The unit of each resource. Without any, amounts are fractions of the largest machine.
    opens
        The store time at which hour 0 begins. None is the local midnight before the first event.
    epoch
        The Unix time of store time 0, in microseconds.
    timezone, timezone_known
        The IANA name of the cluster's time zone, and whether that is known or only stands in.
    dated
        Whether times are real dates, and do not just count from the start of the log.
    sorted_shards
        Whether shards follow each other in time, so that some of them are still a sound excerpt.
    has_parents
        Whether jobs name the job that started them.
    source_names
        The source's name for each of the store's tables.
    files
        The files that give each table, for messages.
    attributes
        Further attributes of a job log's records, such as the partition.
    stated
        The columns of a job log's records that hold a value.
    shapes, nodes
        The size of a job log's cluster, and its machines if a listing names them.
    configuration
        The text of Slurm's "config", "partitions", "qos" and "assoc", where they were exported.
    anonymised, key_check
        Whether codes have replaced people's names, and a code that tells their key from others.
    """

    name: str
    year: int | None = None
    tiers: dict[str, int] = {}
    units: dict[str, str] = {}
    opens: int | None = None
    epoch: int = 0
    timezone: str = "UTC"
    timezone_known: bool = True
    dated: bool = True
    sorted_shards: bool = False
    has_parents: bool = False
    source_names: dict[str, str] = {}
    files: dict[str, str] = {}
    attributes: tuple[str, ...] = ()
    stated: tuple[str, ...] = ()
    shapes: tuple[Shape, ...] = ()
    nodes: tuple[Node, ...] = ()
    configuration: dict[str, str] = {}
    anonymised: bool = False
    key_check: str = ""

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
