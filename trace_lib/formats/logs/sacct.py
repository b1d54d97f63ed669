"""Slurm's accounting, as `sacct` exports it."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from trace_lib.errors import InputError
from trace_lib.files import open_text
from trace_lib.formats.delimited import TOP_LINES, Layout, top_rows
from trace_lib.formats.format import Options
from trace_lib.formats.logs import sacct_amounts, values
from trace_lib.formats.logs.fields import Fields, holds
from trace_lib.formats.logs.log_format import Export, column_names
from trace_lib.formats.logs.reading import Reading
from trace_lib.formats.logs.records import SLURM_STATES
from trace_lib.formats.logs.sacct_text import delimited_rows, fixed_width_rows

FIELDS = (
    "JobID,Cluster,User,Account,Partition,QOS,Priority,State,Submit,Eligible,Start,End,Elapsed,"
    "Suspended,Timelimit,NNodes,NCPUS,ReqTRES,AllocTRES,NodeList,TotalCPU,JobName"
)
ADVICE = (
    "For a good export, run: TZ=UTC SLURM_BITSTR_LEN=0 sacct -a -D -P --noconvert "
    f"-S 2025-01-01 -E now -o {FIELDS}"
)
_ALTERNATIVES = "JobIDRaw,ElapsedRaw,TimelimitRaw,AllocCPUS,ReqCPUS,AllocNodes,ReqMem,ReqGRES,Group"
_SPELLINGS = {name.lower(): name for name in f"{FIELDS},{_ALTERNATIVES}".split(",")}
_NEEDED = [
    ("JobID", "JobIDRaw"),
    ("State",),
    ("Submit",),
    ("Start",),
    ("End", "Elapsed", "ElapsedRaw"),
]
_ATTRIBUTES = ("Partition", "QOS", "Account", "Group", "Cluster")
_LABELS = ("User", "JobName", *_ATTRIBUTES)
_HEADERLESS = re.compile(rf"(?=.*\|.*\|)(?=.*\d{{4}}-\d\d-\d\dT).*\b({'|'.join(SLURM_STATES)})\b")
_ID = r"^(?P<job>\d{1,12})(?:[_+](?P<task>\d{1,9})|_\[(?P<tasks>[^%]+)(?:%\d+)?\])?$"
_STEP_OR_HEADER = r"^\d[\d_+]*\.(\D|[\d+]*$)|^JobID"
_MOST_UNSTARTED_TASKS = 2_000_000


def open_sacct(path: Path, options: Options) -> Export | None:
    with open_text(path) as stream:
        head = [stream.readline(2**16) for _ in range(TOP_LINES)]
    if re.match(r'(?is)\s*\{(?=.*"(meta|plugin)")(?=.*slurm)|\s*\{\s*"jobs"\s*:', "".join(head)):
        raise InputError(f"{path}: sacct's JSON changes with every version of Slurm. {ADVICE}")
    layout, ruler = _layout(path, head, column_names(options))
    header = layout.header or []
    # Many a CSV file has a user and a state, so other delimiters need sacct's own name for the id.
    own = ruler or layout.delimiter == "|" or {"jobid", "jobidraw"} & set(header)
    if options.format is None and not (own and sum(name in _SPELLINGS for name in header) >= 3):
        if not any(map(_HEADERLESS.match, head)):
            return None
        layout = Layout("|", 0, 0)
    if not any(name in _SPELLINGS for name in layout.header or []):
        raise InputError(
            f"{path} has no header of sacct's. Name its fields with --columns JobID,... {ADVICE}"
        )
    if missing := [names[0] for names in _NEEDED if not {n.lower() for n in names} & set(header)]:
        raise InputError(f"{path} lacks the fields {', '.join(missing)}. {ADVICE}")
    places = {name: header.index(name) for name in header if name in _SPELLINGS}
    blocks = (
        partial(fixed_width_rows, ruler, layout.skip, places)
        if ruler
        else partial(delimited_rows, layout, places)
    )
    rows = partial(_rows, blocks, bool(ruler))
    return Export("sacct", rows, advice=ADVICE, cell=_cluster(head, layout, ruler))


def _layout(path: Path, head: list[str], given: list[str] | None) -> tuple[Layout, str]:
    """The layout, with names in lower case; and the line of dashes, if the widths are fixed."""
    for number, line in enumerate(head[1:], 2):
        if re.fullmatch(r"-+( -+)+\s*", line):
            names = head[number - 2].lower().split()
            return Layout(" ", len(names), number, names), line
    rows = top_rows(path)
    if given:
        names = [name.lower().partition("%")[0] for name in given]
        widths = {line.count("|") + 1 for line in head if line.strip()}
        if len(names) + 1 in widths and all(line.strip()[-1:] in "|" for line in head):
            names.append("-")
        elif len(names) not in widths and any(map(_HEADERLESS.match, head)):
            raise InputError(
                f"{path}: --columns names {len(names)} fields, but its rows have {min(widths)}."
            )
        return Layout("|", len(names), 0, names, quoted=False), ""
    for number, delimiter, cells in rows:
        names = [cell.lower() or "-" for cell in cells]
        if sum(name in _SPELLINGS for name in names) >= 2:
            # sacct quotes nothing, but a spreadsheet that saved its output does.
            quoted = delimiter != "|" or head[number - 1].startswith('"')
            return Layout(delimiter, len(names), number, names, quoted=quoted), ""
    return Layout("|", 0, 0), ""


def _cluster(head: list[str], layout: Layout, ruler: str) -> str | None:
    """The cluster that the first rows name, if they agree."""
    if ruler or "cluster" not in (layout.header or []) or not layout.header:
        return None
    rows = [line.rstrip("\n").split(layout.delimiter) for line in head[layout.skip :]]
    names = {row[layout.header.index("cluster")] for row in rows if len(row) == layout.width}
    return names.pop().strip(' "') if len(names) == 1 else None


def _rows(
    blocks: Callable[[Reading], Iterator[Fields]], fixed: bool, reading: Reading
) -> Iterator[pd.DataFrame]:
    tasks = []
    for fields in blocks(reading):
        name = "jobid" if "jobid" in fields else "jobidraw"
        is_step_or_header = pc.match_substring_regex(fields.text(name), _STEP_OR_HEADER)
        fields = fields.only(~holds(is_step_or_header))
        rows = _attempts(_without_cut_values(fields) if fixed else fields, name)
        tasks.append(
            rows["job_id"].astype("int64[pyarrow]").to_numpy("int64") << 22
            ^ rows["task"].to_numpy("int64")
        )
        yield rows
    seen = np.sort(np.concatenate([np.zeros(0, np.int64), *tasks]))
    if len(seen) and not (seen[1:] == seen[:-1]).any():
        reading.remarks.append(
            "no job has two records. If sacct ran without -D, earlier attempts are missing, and a "
            "job that was preempted and requeued looks like a clean success"
        )


def _attempts(fields: Fields, id_field: str) -> pd.DataFrame:
    job, task, ranges = _ids(fields, id_field)
    elapsed = fields.seconds("elapsed" if "elapsed" in fields else "elapsedraw")
    times = fields.attempt_times("submit", "start", "end", run=elapsed)
    nodes = fields.text("nodelist")
    unplaced = holds(pc.starts_with(nodes, "None"))
    times["start"][unplaced], times["run"][unplaced] = np.nan, np.nan
    suspended = np.nan_to_num(fields.seconds("suspended"))
    drift = np.abs(times["end"] - times["start"] - elapsed - suspended)
    fields.reading.count(
        "the Elapsed of {} jobs is an hour off their Start and End, so a clock change was missed. "
        "Give the zone of the export with --timezone",
        (np.abs(drift - 3600) <= 1).sum(),
    )
    earliest, latest = fields.times("eligible")
    cpu_time = fields.seconds("totalcpu")
    limit = "timelimit" if "timelimit" in fields else "timelimitraw"
    rows = fields.frame(
        {
            "job_id": job,
            "task": task,
            "ranges": ranges,
            # Slurm's own key of a record is its job and its time of submission.
            "serial": 0,
            "state": fields.text("state"),
            **times,
            "ready": np.where(earliest < times["submit"], latest, earliest),
            "placed": holds(nodes.is_valid()) & ~unplaced,
            "node_list": pc.if_else(unplaced, None, nodes),
            **sacct_amounts.amounts(fields),
            # TotalCPU is summed from steps. It is zero where they were not exported or recorded.
            "cpu_time_s": np.where(cpu_time > 0, cpu_time, np.nan),
            "time_limit_s": fields.seconds(limit, unit_s=60),
            "priority": fields.numbers("priority"),
            "user": fields.text("user"),
            "program": fields.text("jobname"),
            **{name: fields.text(name) for name in map(str.lower, _ATTRIBUTES) if name in fields},
        }
    )
    return _one_per_task(rows)


def _ids(fields: Fields, name: str) -> tuple[pa.Array, pa.Array, pa.Array]:
    """The job, the task and the ranges of tasks in each JobID."""
    ids = fields.text(name)
    fields.reject(
        ~holds(pc.match_substring_regex(ids, _ID)), "have an unreadable or cut JobID", name
    )
    # Taking a text apart is slow, and most ids are plain numbers.
    composite = pc.invert(pc.ascii_is_decimal(ids)).fill_null(False)
    parts = pc.extract_regex(ids.filter(composite), _ID)
    blank = pa.repeat("", len(ids))
    job, task, ranges = (
        pc.replace_with_mask(plain, composite, pc.struct_field(parts, part))
        for plain, part in ((ids, "job"), (blank, "task"), (blank, "tasks"))
    )
    fields.replace("list of array tasks", ranges)
    counts = fields.numbers(
        "list of array tasks", lambda text: sum(map(len, values.ranges_in(text)))
    )
    if np.nansum(counts) > _MOST_UNSTARTED_TASKS:
        raise InputError(
            f"{fields.place(counts > 0)}: the arrays from here on list {np.nansum(counts):,.0f} "
            f"unstarted tasks, and the limit is {_MOST_UNSTARTED_TASKS:,}. Remove those rows."
        )
    return job, pc.utf8_lpad(task, 1, "0").cast(pa.int32()), ranges


def _one_per_task(rows: pd.DataFrame) -> pd.DataFrame:
    """A row such as `37_[1-5,8]` stands for several tasks that have not started."""
    ranges = rows.pop("ranges")
    several = (ranges != "").to_numpy(bool)
    if not several.any():
        return rows
    tasks = [np.concatenate(values.ranges_in(text)) for text in ranges[several]]
    spread = rows.iloc[np.repeat(np.flatnonzero(several), list(map(len, tasks)))]
    return pd.concat([rows[~several], spread.assign(task=np.concatenate(tasks).astype(np.int32))])


def _without_cut_values(fields: Fields) -> Fields:
    """A cut value ends in a plus. A name stays as it is, a state is completed, and others go."""
    for field, name in _SPELLINGS.items():
        text = fields.text(field)
        cut = holds(pc.ends_with(text, "+"))
        if not cut.any() or name.startswith("JobID"):
            continue
        if name == "State":
            for state in SLURM_STATES:
                stems = [f"{state[:length]}+" for length in range(5, len(state) + 1)]
                starts = pc.or_(pc.is_in(text, pa.array(stems)), pc.starts_with(text, f"{state} "))
                text = pc.if_else(starts, state, text)
            fields.replace(field, text)
        elif name in ("Submit", "Start", "End"):
            fields.reject(cut, f"have a cut {name}", field)
        else:
            result = "names may be confused" if name in _LABELS else "it is ignored there"
            fields.reading.count(
                f"{name} is cut short in {{}} rows, so {result}; sacct -P cuts nothing", cut.sum()
            )
            if name not in _LABELS:
                fields.replace(field, pc.if_else(cut, None, text))
    return fields
