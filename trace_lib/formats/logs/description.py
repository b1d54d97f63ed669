"""Describing a table with a row per attempt, so that it can be read without any code."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import yaml

from trace_lib.errors import InputError, check_choice, errors_at, listed
from trace_lib.files import PathLike, open_text
from trace_lib.formats.delimited import Header, find_header, read_fields
from trace_lib.formats.fields import Fields, Numbers, amount, first_known, holds, signed
from trace_lib.formats.format import Options, Reading, Source
from trace_lib.formats.logs import records
from trace_lib.formats.logs.records import ANY_OTHER, NOT_ENDED, SLURM_STATES, UNDATED_START
from trace_lib.formats.logs.spellings import GIB_PER_UNIT, attempt_times, gibibytes, seconds
from trace_lib.formats.schema import COLUMNS, TERMINATIONS

_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600}
_NOT_COLUMNS = re.compile(r"name|.*_unit|time_format|timezone|.*states|attributes|version")
_ADVICE = "A description can give `states`, `other_states`, `time_format` and `time_unit`."
# Some jobs are suspended, and so run for less than the time between their start and end.
_MOST_SUSPENDED = 0.1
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
    job, submit
        The job's id, and its time of submission.
    state
        How the attempt ended. Without it, an attempt that has ended is LOST.
    start, end, wait, run_time
        Any that tell how long it ran. With `run_time` alone, waits are unknown.
    cpu, memory, gpu, nodes
        The totals that it held. A list of columns for `cpu` or `gpu` is their product.
    task, user, program, priority, node_list, time_limit, cpu_time
        Further columns. `task` is a whole number, and `cpu_time` is summed over all its CPUs.
    attributes
        Names to select and group by, each with its column.
    states, other_states
        FINISH, FAIL, KILL, EVICT, LOST or NOT_ENDED for each state that is not one of Slurm's,
        and for all the rest.
    cpu_unit, gpu_unit
        The CPUs and the GPUs that 1 stands for, such as 0.001.
    memory_unit, time_unit
        The units of bare numbers, GiB and s by default. A number for a moment counts from 1970,
        or from the log's start. `02:30` is 150 of `time_unit`, which must then be s or min.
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
    >>> import pandas as pd, trace_lib as tl
    >>> jobs = pd.DataFrame({"id": ["a", "b"], "sent": [0, 5], "took": 90, "end": ["ok", "oom"]})
    >>> states = {"ok": "FINISH", "oom": "FAIL"}
    >>> layout = tl.JobLog(job="id", submit="sent", run_time="took", state="end", states=states)
    >>> store = tl.ingest(jobs, "store", format=layout, cell="mine")
    >>> store.sql("SELECT job, outcome, running_s FROM attempts ORDER BY job").values.tolist()
    [['a', 'FINISH', 90.0], ['b', 'FAIL', 90.0]]
    """

    job: str
    submit: str
    state: str | None = None
    start: str | None = None
    end: str | None = None
    wait: str | None = None
    run_time: str | None = None
    cpu: str | list[str] | None = None
    memory: str | None = None
    gpu: str | list[str] | None = None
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
    other_states: str | None = None
    cpu_unit: float = 1
    gpu_unit: float = 1
    memory_unit: str = "GiB"
    time_unit: str | None = None
    time_format: str | None = None
    timezone: str | None = None
    name: str = "log"
    version: Literal[1] = 1

    def __post_init__(self) -> None:
        check_choice("memory_unit", self.memory_unit, GIB_PER_UNIT)
        check_choice("time_unit", self.time_unit or "s", _SECONDS)
        for meaning in [*self.states.values(), self.other_states or NOT_ENDED]:
            check_choice("meaning of a state", meaning, [*TERMINATIONS, NOT_ENDED])
        if not (0 < self.cpu_unit < 1e9 and 0 < self.gpu_unit < 1e9):
            raise InputError("`cpu_unit` and `gpu_unit` must be above 0, such as 0.001.")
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
        """Internal. The format that this describes."""
        keys = [key for key in self.__struct_fields__ if not _NOT_COLUMNS.fullmatch(key)]
        names = [name for key in keys for name in listed(getattr(self, key) or [])]
        names += self.attributes.values()
        header = find_header(path, {name.lower() for name in names}, options.column_names)
        for name in names:
            if (count := header.cells.count(name.lower())) != 1:
                raise InputError(
                    f"{path} has {'more than one' if count else 'no'} column {name}. Its columns "
                    f"are: {', '.join(header.cells)[:500]}. Without a header, give --columns."
                )
        places = {name: header.cells.index(name.lower()) for name in names}
        states = SLURM_STATES | dict(zip(TERMINATIONS, TERMINATIONS, strict=True))
        states |= {ANY_OTHER: self.other_states or ""} if self.state else {"UNKNOWN": "LOST"}
        states |= {str(state): meaning for state, meaning in self.states.items()}
        attempts = partial(self._attempts, header, places)
        options = replace(options, timezone=options.timezone or self.timezone)
        source = records.log_source(path, options, self.name, attempts, states, settings=self)
        return [replace(source, advice=_ADVICE)]

    def _attempts(
        self, header: Header, places: dict[str, int], reading: Reading
    ) -> Iterator[Fields]:
        undated = None
        for fields in read_fields(reading, header, places):
            is_header = [holds(pc.equal(fields[name], name)) for name in (self.job, self.submit)]
            fields = fields.only(~np.all(is_header, axis=0))
            times = self._times(fields)
            if undated is None and (undated := _is_undated(fields, times["submit"])):
                reading.learn(dated=False)
            state = _without_point_zero(fields.text(self.state))
            if not self.state:
                going_on = np.where(np.isnan(times["start"]), "PENDING", "RUNNING")
                state = np.where(np.isnan(times["end" if self.end else "run"]), going_on, "UNKNOWN")
            for name in ("submit", "start", "end"):
                # Among real dates, 0 stands for a time that is not known.
                times[name] += UNDATED_START if undated else np.where(times[name], 0, np.nan)
            yield fields.with_columns({"state": state, **times, **self._columns(fields)})

    def _times(self, fields: Fields) -> dict[str, Numbers]:
        unit_s, in_minutes = _SECONDS[self.time_unit or "s"], self.time_unit == "min"
        lengths = (self.run_time, self.wait, self.time_limit, self.cpu_time)
        run, wait, limit, cpu_time = (seconds(fields, n, unit_s, in_minutes) for n in lengths)
        names = (self.submit, self.start, self.end)
        moments = attempt_times(fields, *names, span=run, unit_s=unit_s, pattern=self.time_format)
        start = first_known(moments["start"], moments["submit"] + wait)
        self._check_lengths(fields, run, np.where(start > 0, moments["end"] - start, np.nan))
        return moments | {"start": start, "run": run, "time_limit_s": limit, "cpu_time_s": cpu_time}

    def _columns(self, fields: Fields) -> dict[str, Any]:
        task = fields.numbers(self.task, _index)
        texts = {"user": self.user, "program": self.program, "node_list": self.node_list}
        return {
            **{name: fields[column] for name, column in (self.attributes | texts).items()},
            "job_id": _without_point_zero(fields.text(self.job)),
            "task": np.nan_to_num(task) if self.task else task,
            "priority": fields.numbers(self.priority, signed),
            "cpu": _product(fields, self.cpu) * self.cpu_unit,
            "gpu": _product(fields, self.gpu) * self.gpu_unit,
            "nodes": fields.numbers(self.nodes, _index),
            "memory": fields.numbers(self.memory, partial(gibibytes, unit=self.memory_unit)),
        }

    def _check_lengths(self, fields: Fields, run: Numbers, span: Numbers) -> None:
        """`02:30` is minutes or hours, and a bare number may be in another unit than it seems."""
        compared = ~np.isnan(run - span) & (span > 0)
        differs = compared & (np.abs(run - span) > 60 + 0.01 * span)
        if differs.sum() > _MOST_SUSPENDED * compared.sum():
            raise InputError(
                f"{fields.place(differs)}: the columns disagree. {self.run_time} reads as "
                f"{run[differs][0]:,.0f} s, and the start and the end are {span[differs][0]:,.0f} "
                "s apart. Give `time_unit`, or leave `run_time` or `end` out of the description."
            )
        unchecked = [self.wait, self.time_limit, None if compared.any() else self.run_time]
        for name in [] if self.time_unit in ("s", "min") else filter(None, unchecked):
            two_parts = fields.matches(name, r"^\d+:\d\d$")
            if two_parts.any() and not fields.matches(name, ":.*:").any():
                raise InputError(
                    f"{fields.place(two_parts)}: {name} may be MM:SS or HH:MM. Say which, with "
                    "`time_unit: s` or `time_unit: min`."
                )


class _Loader(yaml.BaseLoader):
    """Keeps every value as it was typed, so that `010` and `NO` are states, and no key twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for place, (key, _) in enumerate(node.value):
            if key.value in keys[:place]:
                line = key.start_mark.line + 1
                raise InputError(f"line {line}: `{key.value}` is given twice. Keep one.")
        mapping = super().construct_mapping(node, deep)
        return {key: value for key, value in mapping.items() if value not in ("", "null", "~")}


def read_description(path: PathLike) -> JobLog:
    with open_text(path) as stream:
        text = stream.read()
    with errors_at(path):
        try:
            return msgspec.convert(yaml.load(text, _Loader), JobLog, strict=False)
        except (yaml.YAMLError, msgspec.ValidationError) as error:
            keys = ", ".join(JobLog.__struct_fields__)
            raise InputError(f"{str(error).rstrip('.')}. The keys are: {keys}.") from None


@contextmanager
def as_file(jobs: pd.DataFrame) -> Iterator[Path]:
    """A DataFrame as a temporary CSV file, so that it is read by the same rules."""
    named_index = any(name is not None and name not in jobs for name in jobs.index.names)
    jobs = jobs.reset_index(drop=not named_index).convert_dtypes()
    with tempfile.TemporaryDirectory() as folder:
        jobs.to_csv(path := Path(folder, "jobs.csv"), index=False)
        yield path


def _is_undated(fields: Fields, submit: Numbers) -> bool:
    days = submit[~np.isnan(submit)]
    if (days % 1).any() and _SPREADSHEET_DAYS[0] <= days.min() <= days.max() <= _SPREADSHEET_DAYS[
        1
    ]:
        raise InputError(
            f"{fields.reading.path}: its times are a spreadsheet's day numbers. Save them as text, "
            "such as 2024-01-31 12:00:00."
        )
    return len(days) > 0 and days.max() < records.EARLIEST_DATE


def _product(fields: Fields, names: str | list[str] | None) -> Numbers:
    factors = [fields.numbers(name) for name in listed(names or "")]
    return np.asarray(np.prod(factors, axis=0))


def _without_point_zero(text: pa.Array) -> pa.Array:
    """pandas writes whole numbers so once their column has had a gap."""
    return pc.replace_substring_regex(text, r"^(-?\d+)\.0$", r"\1")


def _index(text: str) -> float:
    value = amount(text)
    if value % 1 or value >= 2**31:
        raise ValueError(text)
    return value
