"""Describing a table with a row per attempt, so that it can be read without any code."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import pandas as pd
import pyarrow.compute as pc

from trace_lib.errors import InputError, check_choice
from trace_lib.files import PathLike, open_text
from trace_lib.formats.delimited import Layout, read_text, top_rows
from trace_lib.formats.format import Batch, Options, Source
from trace_lib.formats.logs import values
from trace_lib.formats.logs.fields import Fields
from trace_lib.formats.logs.log_format import Export, LogFormat, column_names
from trace_lib.formats.logs.reading import Reading
from trace_lib.formats.logs.records import NOT_ENDED, SLURM_STATES, UNDATED_START
from trace_lib.formats.schema import COLUMNS, TERMINATIONS

_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600}
_NOT_COLUMNS = ("name", "memory_unit", "time_unit", "time_format", "timezone")
_EARLIEST_DATE = 1e8
_SPREADSHEET_DAYS = (33_000, 55_000)  # 1990 to 2050
# An attribute stands beside these columns in the views.
_TAKEN = re.compile(
    r"cell|origin|shard|submit|ready|start|end|run|ran|attempts?|tasks|jobs|machines?|tier|day|"
    r"weekday|hour_of_day|scheduling_class|since|until|parent|ended|not_ended|event|time|"
    r"stretch|used_cpu|"
    r"(first|last|task|run|previous|alloc)_.*|.*_(time|us|s|h|count)"
)


class JobLog(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The layout of a CSV file or a DataFrame that has a row per attempt, for `ingest`'s `format`.

    Most parameters name a column. Rows with the same `job` and `task` are attempts of one task.
    Without `task`, a job's rows are attempts if each broke off before the next began, and otherwise
    the tasks of an array. A YAML file with the same keys can take the place of this object.

    Parameters
    ----------
    job, submit, state
        The job's id, its time of submission, and how the attempt ended.
    start, end, wait, run_time
        Any that tell how long it ran. With `run_time` alone, waits are unknown.
    cpu, memory, gpu, nodes
        The totals that it held.
    task, user, program, priority, node_list, time_limit, cpu_time
        Further columns. `task` is a whole number, and `cpu_time` is summed over all its CPUs.
    attributes
        Names to select and group by, each with its column.
    states
        FINISH, FAIL, KILL, EVICT, LOST or NOT_ENDED for each state that is not one of Slurm's.
    memory_unit, time_unit
        The units of bare numbers. A number for a moment counts from 1970, or from the log's start.
    time_format
        A `strptime` pattern, for times that are not ISO 8601.
    timezone
        The cluster's IANA zone. The one given to `ingest` comes first.
    name
        The format's name in labels.
    version
        The version of these keys.

    Examples
    --------
    >>> import tempfile
    >>> import pandas as pd
    >>> import trace_lib as tl
    >>> jobs = pd.DataFrame(
    ...     {"id": ["a", "b"], "sent": [0, 5], "began": [10, 60], "took": 90, "end": ["ok", "oom"]}
    ... )
    >>> layout = tl.JobLog(
    ...     job="id", submit="sent", start="began", run_time="took", state="end",
    ...     states={"ok": "FINISH", "oom": "FAIL"},
    ... )
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     store = tl.ingest(jobs, folder, format=layout, cell="mine")
    ...     store.sql("SELECT job, outcome, wait_s FROM attempts ORDER BY job").values.tolist()
    [['a', 'FINISH', 10.0], ['b', 'FAIL', 55.0]]
    """

    job: str
    submit: str
    state: str
    start: str | None = None
    end: str | None = None
    wait: str | None = None
    run_time: str | None = None
    cpu: str | None = None
    memory: str | None = None
    gpu: str | None = None
    nodes: str | None = None
    task: str | None = None
    user: str | None = None
    program: str | None = None
    priority: str | None = None
    node_list: str | None = None
    time_limit: str | None = None
    cpu_time: str | None = None
    attributes: dict[str, str] = {}
    states: dict[str | int, str] = {}
    memory_unit: str = "GiB"
    time_unit: str = "s"
    time_format: str | None = None
    timezone: str | None = None
    name: str = "log"
    version: Literal[1] = 1

    def __post_init__(self) -> None:
        check_choice("memory_unit", self.memory_unit, values.GIB_PER_UNIT)
        check_choice("time_unit", self.time_unit, _SECONDS)
        for meaning in self.states.values():
            check_choice("meaning of a state", meaning, [*TERMINATIONS, NOT_ENDED])
        if not (self.run_time or (self.end and (self.start or self.wait))):
            raise InputError("A job log needs `run_time`, or `end` beside `start` or `wait`.")
        for name in self.attributes:
            taken = name in COLUMNS["job_records"].names or _TAKEN.fullmatch(name)
            if taken or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
                raise InputError(
                    f"{name!r} cannot name an attribute. Use small letters, digits and _, and no "
                    "name that the views already use."
                )

    def find(self, path: Path, options: Options) -> list[Source]:
        return LogFormat(self._open).find(path, options)

    def read(self, source: Source) -> Iterator[Batch]:
        return source.format.read(source)

    def _open(self, path: Path, options: Options) -> Export | None:
        named = {
            key: name for key, name in msgspec.structs.asdict(self).items() if isinstance(name, str)
        }
        needed = [name for key, name in named.items() if key not in _NOT_COLUMNS]
        needed += self.attributes.values()
        layout = _layout(path, needed, column_names(options))
        header = [name.lower() for name in layout.header or []]
        if missing := [name for name in needed if name.lower() not in header]:
            if options.format is None:
                return None
            raise InputError(
                f"{path} has no column {', '.join(missing)}. Its columns are: "
                f"{', '.join(layout.header or [])[:500]}. Without a header, give --columns."
            )
        if twice := [name for name in needed if header.count(name.lower()) > 1]:
            raise InputError(f"{path} has several columns named {twice[0]}. Rename all but one.")
        places = {name: header.index(name.lower()) for name in needed}
        own = {str(state): meaning for state, meaning in self.states.items()}
        return Export(
            self.name,
            partial(self._rows, layout, places),
            SLURM_STATES | dict(zip(TERMINATIONS, TERMINATIONS, strict=True)) | own,
            "A description can give `states`, `time_format` and `time_unit`.",
            timezone=self.timezone,
            settings=repr(self),
        )

    def _rows(
        self, layout: Layout, places: dict[str, int], reading: Reading
    ) -> Iterator[pd.DataFrame]:
        undated = None
        for text in read_text(reading.path, layout, places.values(), keep_misfits=True):
            reading.drop("have another number of fields", [line for line, _ in text.misfits])
            columns = {name: text.columns[str(place)] for name, place in places.items()}
            rows = self._parsed(Fields(columns, text.lines, reading))
            if undated is None and (undated := bool(rows["submit"].max() < _EARLIEST_DATE)):
                if rows["submit"].between(*_SPREADSHEET_DAYS).all() and (rows["submit"] % 1).any():
                    raise InputError(
                        f"{reading.path}: {self.submit} holds a spreadsheet's day numbers. Save "
                        "the times as text, such as 2024-01-31 12:00:00."
                    )
                reading.remarks.append("its times have no date, so weekdays and hours are made up")
            if self.task is None:
                reading.count(
                    "{} rows repeat an earlier row's id, submission and start, and count as "
                    "further tasks of its job",
                    rows.duplicated(["job_id", "submit", "start"]).sum(),
                )
            moments = rows[["submit", "start", "end"]]
            # Among real dates, 0 stands for a time that is not known.
            rows[moments.columns] = moments + UNDATED_START if undated else moments[moments != 0]
            yield rows

    def _parsed(self, fields: Fields) -> pd.DataFrame:
        unit_s = _SECONDS[self.time_unit]
        moments, run = (self.submit, self.start, self.end), fields.seconds(self.run_time, unit_s)
        times = fields.attempt_times(*moments, run=run, unit_s=unit_s, pattern=self.time_format)
        waited = times["submit"] + fields.seconds(self.wait, unit_s)
        task = fields.numbers(self.task, _index)
        texts = {"state": self.state, **self.attributes}
        texts |= {name: getattr(self, name) for name in ("user", "program", "node_list")}
        columns: dict[str, Any] = {
            **{name: fields.text(column) for name, column in texts.items()},
            # pandas writes whole numbers so once their column has had a gap.
            "job_id": pc.replace_substring_regex(fields.text(self.job), r"^(\d+)\.0$", r"\1"),
            **times,
            **{name: fields.numbers(getattr(self, name)) for name in ("cpu", "gpu", "nodes")},
            "start": np.where(np.isnan(times["start"]), waited, times["start"]),
            "task": np.nan_to_num(task) if self.task else task,
            "priority": fields.numbers(self.priority, _priority),
            "memory": fields.numbers(self.memory, partial(values.gibibytes, unit=self.memory_unit)),
            "time_limit_s": fields.seconds(self.time_limit, unit_s),
            "cpu_time_s": fields.seconds(self.cpu_time, unit_s),
        }
        return fields.frame(columns)


def read_description(path: PathLike) -> JobLog:
    with open_text(path) as stream:
        text = stream.read()
    try:
        return msgspec.yaml.decode(text, type=JobLog)
    except msgspec.DecodeError as error:
        keys = ", ".join(JobLog.__struct_fields__)
        raise InputError(f"{path}: {str(error).rstrip('.')}. The keys are: {keys}.") from None


@contextmanager
def as_file(jobs: pd.DataFrame) -> Iterator[Path]:
    """A DataFrame as a temporary CSV file, so that it is read by the same rules."""
    named_index = any(name is not None and name not in jobs for name in jobs.index.names)
    jobs = jobs.reset_index(drop=not named_index).convert_dtypes()
    with tempfile.TemporaryDirectory() as folder:
        jobs.to_csv(path := Path(folder, "jobs.csv"), index=False)
        yield path


def _layout(path: Path, needed: list[str], given: list[str] | None) -> Layout:
    """The header is the line near the top that has most of the names."""
    rows = top_rows(path)
    names = {name.lower() for name in needed}
    if not rows:
        return Layout(",", 0, 0)
    line, delimiter, cells = max(rows, key=lambda row: len(names & {c.lower() for c in row.cells}))
    has_header = bool(names & {cell.lower() for cell in cells})
    return Layout(delimiter, len(given or cells), line if has_header else 0, given or cells)


def _index(text: str) -> float:
    value = values.amount(text)
    if value % 1 or value >= 2**31:
        raise ValueError(text)
    return value


def _priority(text: str) -> float:
    return values.amount(text.removeprefix("-")) * (-1 if text.startswith("-") else 1)
