"""Slurm's accounting, as `sacct` exports it."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from trace_lib.errors import InputError
from trace_lib.formats.delimited import TOP_LINES, Layout, first_lines, read_text, top_rows
from trace_lib.formats.fields import Fields, Mask, holds, without
from trace_lib.formats.format import Options, Reading, Source
from trace_lib.formats.gzip_json import read_json
from trace_lib.formats.logs import sacct_amounts, times
from trace_lib.formats.logs.cluster import RECORD_NAME
from trace_lib.formats.logs.records import SLURM_STATES
from trace_lib.formats.logs.sacct_text import delimited_rows, fixed_width_rows
from trace_lib.formats.logs.source import column_names, log_source
from trace_lib.formats.logs.spellings import is_zone, ranges_in
from trace_lib.formats.schema import SECOND

ADVICE = "For a good export, run `trace-lib slurm --since 2025-01-01 --out DIR` on a login node."
_FIELDS = (
    "JobID,Cluster,User,Account,Partition,QOS,Priority,State,Submit,Eligible,Start,End,Elapsed,"
    "Suspended,Timelimit,NNodes,NCPUS,ReqTRES,AllocTRES,NodeList,Constraints,TotalCPU,JobName"
)
_ALTERNATIVES = "JobIDRaw,ElapsedRaw,TimelimitRaw,AllocCPUS,ReqCPUS,AllocNodes,ReqMem,ReqGRES,Group"
_SPELLINGS = {name.lower(): name for name in f"{_FIELDS},{_ALTERNATIVES}".split(",")}
_NEEDED = [("JobID", "JobIDRaw"), ("State",), ("Submit",), ("End", "Elapsed", "ElapsedRaw")]
_ATTRIBUTES = ("partition", "qos", "account", "group", "cluster", "constraints")
_OF_JOBS_ALONE = ("user", "partition", "qos", "timelimit", "priority")
_HEADERLESS = re.compile(rf"(?=.*\|.*\|)(?=.*\d{{4}}-\d\d-\d\dT).*\b({'|'.join(SLURM_STATES)})\b")
_ID = r"^(?P<job>\d{1,12})(?:[_+](?P<task>\d{1,9})|_\[(?P<tasks>[^%]+)(?:%\d+)?\])?$"
_STEP_OR_HEADER = r"^\d[\d_+]*\.(\D|[\d+]*$)|^JobID"
_MOST_UNSTARTED_TASKS = 2_000_000
_MOST_CLUSTERS = 64


class _Record(msgspec.Struct):
    """What `trace-lib slurm` notes beside `jobs.txt`. Times are Unix seconds."""

    format_version: Literal[1]
    since: int
    until: int
    timezone: str
    flags: str


def find_sacct(path: Path, options: Options) -> list[Source]:
    head = first_lines(path)[:TOP_LINES]
    if not head and not options.format_is_named:
        return []
    if re.match(r'(?is)\s*\{(?=.*"(meta|plugin)")(?=.*slurm)|\s*\{\s*"jobs"\s*:', "".join(head)):
        raise InputError(f"{path}: sacct's JSON changes with every version of Slurm. {ADVICE}")
    layout, ruler = _layout(path, head, column_names(options))
    header = layout.header or []
    # Many a CSV file has a user and a state, so other delimiters need sacct's own name for the id.
    own = ruler or layout.delimiter == "|" or {"jobid", "jobidraw"} & set(header)
    if not options.format_is_named and not (
        own and sum(name in _SPELLINGS for name in header) >= 3
    ):
        if not any(map(_HEADERLESS.match, head)):
            return []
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
    has_record = path.name.startswith("jobs.txt") and path.with_name(RECORD_NAME).exists()
    record = read_json(path.with_name(RECORD_NAME), type=_Record) if has_record else None
    clusters = _clusters(path, layout) if not (ruler or options.cell) else []
    return [
        log_source(
            path,
            options,
            "sacct",
            partial(_rows, blocks, bool(ruler), record, set(clusters) - {cluster}, layout),
            cell=cluster,
            timezone=record.timezone if record and is_zone(record.timezone) else None,
            advice=ADVICE,
            settings=record,
        )
        for cluster in clusters or [""]
    ]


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


def _clusters(path: Path, layout: Layout) -> list[str]:
    """The values of the field Cluster, each of which is a cell."""
    if "cluster" not in (header := layout.header or []):
        return []
    names: set[str] = set()
    for text in read_text(path, layout, [header.index("cluster")], keep_misfits=True):
        names.update(map(str.strip, pc.unique(text.columns[0]).drop_null().to_pylist()))
        if len(names) > _MOST_CLUSTERS:
            raise InputError(f"{path}: over {_MOST_CLUSTERS} values in Cluster. Give --cell.")
    return sorted(names - {"", "Cluster"})


def _rows(
    blocks: Callable[[Reading], Iterator[Fields]],
    is_fixed: bool,
    record: _Record | None,
    other_clusters: set[str],
    layout: Layout,
    reading: Reading,
) -> Iterator[pd.DataFrame]:
    summaries, steps = [], 0
    for fields in blocks(reading):
        name = "jobid" if "jobid" in fields else "jobidraw"
        steps += (is_step := _steps(fields, name, layout)).sum()
        is_foreign = holds(pc.is_in(fields.text("cluster"), pa.array(other_clusters, "string")))
        fields = fields.only(~is_step & ~is_foreign)
        if layout.delimiter == ";":
            fields.refuse_thousands("ncpus", "alloccpus", "nnodes", "elapsedraw")
        rows = _attempts(_without_cut_values(fields) if is_fixed else fields, name)
        reading.facts.raw_ids = name == "jobidraw"
        summaries.append(_summary(rows))
        yield rows
    if {"have an unreadable submit", "have an unreadable start"} & set(reading.dropped):
        cause = "A spreadsheet has rewritten its times, or the site sets SLURM_TIME_FORMAT."
        reading.advice = f"{cause} {ADVICE}"
    if steps and not reading.kept and not reading.dropped:
        raise reading.refusal("every JobID is that of a step, as 1.0 is. Save the ids as text")
    if record and not reading.facts.local_times:  # or else a file made by hand took its place
        reading.facts.window = record.since * SECOND, record.until * SECOND
        reading.facts.last_attempts_only = "-D" not in record.flags.split()
    elif summaries:
        _judge_flags(pd.concat(summaries), reading)


def _steps(fields: Fields, name: str, layout: Layout) -> Mask:
    """The rows that are steps or repeated headers. A spreadsheet saves the step `7.0` as `7`."""
    ids = fields.text(name)
    is_step = holds(pc.match_substring_regex(ids, _STEP_OR_HEADER))
    if not layout.quoted:
        return is_step
    repeats = ids.to_pandas().duplicated().to_numpy()
    if blank := [holds(fields.text(own).is_null()) for own in _OF_JOBS_ALONE if own in fields]:
        return np.asarray(is_step | (np.all(blank, axis=0) & (repeats | (len(blank) > 1))))
    never_waited = holds(pc.equal(fields.text("submit"), fields.text("start")))
    if is_step.any() and (doubtful := repeats & never_waited & ~is_step).any():
        raise InputError(
            f"{fields.place(doubtful)}: this is a further attempt, or a step whose id a "
            "spreadsheet has shortened from 7.0 to 7. Ingest sacct's own output."
        )
    return is_step


def _summary(rows: pd.DataFrame) -> pd.DataFrame:
    job = rows["job_id"].astype("int64[pyarrow]").to_numpy("int64")
    is_last = ~rows["state"].isin(["RESIZING", "REVOKED"]).to_numpy(bool)
    task = job << 22 ^ rows["task"].to_numpy("int64")
    return rows[["submit", "start", "end"]].assign(task=task, is_last=is_last)


def _judge_flags(rows: pd.DataFrame, reading: Reading) -> None:
    """Without a record of the export, only its rows can show `-D` or `-T`."""
    first = rows["start"].min()
    earlier = rows["submit"][(rows["start"] == first) & (rows["submit"] < first)]
    if (jobs := earlier.nunique()) > 1:
        local = pd.Timestamp(first, unit="s", tz=reading.profile.timezone)
        # Unix times do not show which hour is the site's midnight.
        is_telling = jobs > 2 or not (reading.facts.local_times or first % times.HOUR_S)
        if local == local.normalize() or (is_telling and np.ptp(earlier) >= times.HOUR_S):
            raise reading.refusal(
                f"{len(earlier):,} jobs that were submitted earlier all start at its first "
                f"instant, {local:%Y-%m-%d %H:%M:%S}. sacct -T cuts times so: leave it out"
            )
    attempts = rows[rows["is_last"] & rows["task"].duplicated(keep=False)]
    attempts = attempts.sort_values(["task", "submit"])
    before = attempts.groupby("task").shift()
    # A requeued job is submitted again at once. A later one only has the same id.
    pause = (attempts["submit"] - before["end"])[attempts["submit"] > before["submit"]]
    reading.facts.last_attempts_only = not (pause < times.DAY_S).any()


def _attempts(fields: Fields, id_field: str) -> pd.DataFrame:
    job, task, ranges = _ids(fields, id_field)
    run = times.seconds(fields, "elapsed" if "elapsed" in fields else "elapsedraw")
    span = run + np.nan_to_num(times.seconds(fields, "suspended"))
    nodes = fields.text("nodelist")
    unplaced = holds(pc.starts_with(nodes, "None"))
    run[unplaced] = span[unplaced] = np.nan
    moments = times.attempt_times(fields, "submit", "start", "end", span=span)
    moments["start"][unplaced] = np.nan
    # A task's records differ in the second of their submission.
    is_cut = pc.match_substring_regex(fields.text("submit"), r"^[\d-]{10}[ T]\d\d:\d\d$").true_count
    are_round = not any((column % 60 > 0).any() for column in moments.values())
    drift = np.abs(moments["end"] - moments["start"] - span)
    if is_cut or (are_round and ((drift > 0) & (drift < 60)).any()):
        raise fields.reading.refusal("its times have lost their seconds, as in a spreadsheet")
    earliest, latest = times.moments(fields, "eligible")
    cpu_time = times.seconds(fields, "totalcpu")
    limit = "timelimit" if "timelimit" in fields else "timelimitraw"
    rows = fields.frame(
        {
            "job_id": job,
            "task": task,
            "ranges": ranges,
            # Slurm's own key of a record is its job and its time of submission.
            "serial": 0,
            "state": fields.text("state"),
            **moments,
            "run": run,
            "ready": np.where(earliest < moments["submit"], latest, earliest),
            "placed": holds(nodes.is_valid()) & ~unplaced,
            "node_list": pc.if_else(unplaced, None, nodes),
            **sacct_amounts.amounts(fields),
            # TotalCPU is summed from steps. It is zero where they were not exported or recorded.
            "cpu_time_s": np.where(cpu_time > 0, cpu_time, np.nan),
            "time_limit_s": times.seconds(fields, limit, unit_s=60),
            "priority": fields.numbers("priority"),
            "user": fields.text("user"),
            "program": fields.text("jobname"),
            **{name: fields.text(name) for name in _ATTRIBUTES if name in fields},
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
    fields["list of array tasks"] = ranges
    counts = fields.numbers("list of array tasks", lambda text: sum(map(len, ranges_in(text))))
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
    tasks = [np.concatenate(ranges_in(text)) for text in ranges[several]]
    spread = rows.iloc[np.repeat(np.flatnonzero(several), list(map(len, tasks)))]
    return pd.concat([rows[~several], spread.assign(task=np.concatenate(tasks).astype(np.int32))])


def _without_cut_values(fields: Fields) -> Fields:
    """A cut value ends in a plus. A state is completed, and any other value is unknown."""
    for field, name in _SPELLINGS.items():
        text = fields.text(field)
        cut = pc.ends_with(text, "+")
        if not cut.true_count or name.startswith("JobID"):
            continue
        if name == "State":
            for state in SLURM_STATES:
                stems = [f"{state[:length]}+" for length in range(5, len(state) + 1)]
                starts = pc.or_(pc.is_in(text, pa.array(stems)), pc.starts_with(text, f"{state} "))
                text = pc.if_else(starts, state, text)
            fields[field] = text
        elif name in ("Submit", "Start", "End"):
            fields.reject(holds(cut), f"have a cut {name}", field)
        else:
            fields[field] = without(text, cut)
    return fields
