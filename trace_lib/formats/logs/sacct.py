"""Slurm's accounting, as `sacct` exports it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from trace_lib.display import counted
from trace_lib.errors import InputError
from trace_lib.formats.delimited import TOP_LINES, Layout, clusters_in, first_lines, top_rows
from trace_lib.formats.fields import Fields, Mask, Numbers, amount, first_known, holds
from trace_lib.formats.format import Options, Reading, Source
from trace_lib.formats.json_text import read_json
from trace_lib.formats.logs import spellings
from trace_lib.formats.logs.cluster import RECORD_NAME
from trace_lib.formats.logs.records import SLURM_STATES, log_source
from trace_lib.formats.logs.sacct_text import delimited_rows, fixed_width_rows
from trace_lib.formats.logs.spellings import DAY_S, HOUR_S, gibibytes, ranges_in, seconds
from trace_lib.formats.schema import SECOND

ADVICE = "For a good export, run `trace-lib slurm --since 2025-01-01 --out DIR` on a login node."
_FIELDS = {
    *("jobid", "jobidraw", "cluster", "user", "group", "account", "partition", "qos", "priority"),
    *("state", "submit", "eligible", "start", "end", "elapsed", "elapsedraw", "suspended"),
    *("timelimit", "timelimitraw", "nnodes", "allocnodes", "ncpus", "alloccpus", "reqcpus"),
    *("reqmem", "reqgres", "reqtres", "alloctres", "totalcpu"),
    *("nodelist", "constraints", "jobname"),
}
_NEEDED = [("JobID", "JobIDRaw"), ("State",), ("Submit",), ("End", "Elapsed", "ElapsedRaw")]
_ATTRIBUTES = ("partition", "qos", "account", "group", "cluster", "constraints")
_OF_JOBS_ALONE = ("user", "partition", "qos", "timelimit", "priority")
_HEADERLESS = re.compile(rf"(?=.*\|.*\|)(?=.*\d{{4}}-\d\d-\d\dT).*\b({'|'.join(SLURM_STATES)})\b")
_ID = r"^(?P<job>\d{1,12})(?:[_+](?P<task>\d{1,9})|_\[(?P<tasks>[^%]+)(?:%\d+)?\])?$"
_STEP_OR_HEADER = r"^\d[\d_+]*\.(\D|[\d+]*$)|^JobID"
_MOST_UNSTARTED_TASKS = 2_000_000
_PER_CPU_FLAG_GIB = 2**31 / 1024
_GRES = ("gres/gpu", "gres/shard", "gres/mps")
_TRES = ("cpu", "node", "mem", *_GRES)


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
    layout, ruler = _layout(path, head, options.column_names)
    header = layout.header or []
    # Many a CSV file has a user and a state, so other delimiters need sacct's own name for the id.
    own = ruler or layout.delimiter == "|" or {"jobid", "jobidraw"} & set(header)
    known = [name for name in header if name in _FIELDS]
    if not options.format_is_named and not (own and len(known) >= 3):
        if not any(map(_HEADERLESS.match, head)):
            return []
        known = []
    if not known:
        raise InputError(
            f"{path} has no header of sacct's. Name its fields with --columns JobID,... {ADVICE}"
        )
    if missing := [names[0] for names in _NEEDED if not {n.lower() for n in names} & set(header)]:
        raise InputError(f"{path} lacks the fields {', '.join(missing)}. {ADVICE}")
    places = {name: header.index(name) for name in known}
    blocks = partial(delimited_rows, layout, places)
    if ruler:
        blocks = partial(fixed_width_rows, ruler, layout.skip, places)
    has_record = path.name.startswith("jobs.txt") and path.with_name(RECORD_NAME).exists()
    record = read_json(path.with_name(RECORD_NAME), type=_Record) if has_record else None
    zone = record.timezone if record and spellings.is_zone(record.timezone) else None
    is_split = "cluster" in places and not (ruler or options.cell)
    clusters = clusters_in(path, layout, places["cluster"]) if is_split else []

    def source(cell: str) -> Source:
        rows = partial(_rows, blocks, layout, record, {*clusters} - {cell})
        log = log_source(path, options, "sacct", rows, cell=cell, timezone=zone, settings=record)
        return replace(log, advice=ADVICE)

    return list(map(source, clusters or [""]))


def _layout(path: Path, head: list[str], given: list[str]) -> tuple[Layout, str]:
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
        if sum(name in _FIELDS for name in names) >= 2:
            # sacct quotes nothing, but a spreadsheet that saved its output does.
            quoted = delimiter != "|" or head[number - 1].startswith('"')
            return Layout(delimiter, len(names), number, names, quoted=quoted), ""
    return Layout("|", 0, 0), ""


def _rows(
    blocks: Callable[[Reading], Iterator[Fields]],
    layout: Layout,
    record: _Record | None,
    other_clusters: set[str],
    reading: Reading,
) -> Iterator[pd.DataFrame]:
    summaries, steps = [], 0
    for fields in blocks(reading):
        name = "jobid" if "jobid" in fields else "jobidraw"
        steps += (is_step := _steps(fields, name, layout)).sum()
        is_foreign = holds(pc.is_in(fields.text("cluster"), pa.array(other_clusters, "string")))
        rows = _attempts(fields.only(~is_step & ~is_foreign), name)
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
        whole = pd.concat(summaries)
        _refuse_truncation(whole, reading)
        reading.facts.last_attempts_only = not _has_retries(whole)


def _steps(fields: Fields, name: str, layout: Layout) -> Mask:
    """The rows that are steps or repeated headers. A spreadsheet saves the step `7.0` as `7`."""
    is_step = fields.matches(name, _STEP_OR_HEADER)
    if not layout.quoted:
        return is_step
    repeats = fields.text(name).to_pandas().duplicated().to_numpy()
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
    """Without a record of the export, only its rows can show `-D` or `-T`."""
    job = rows["job_id"].astype("int64[pyarrow]").to_numpy("int64")
    # -T gives an end to a job that is running, and leaves the CPU time of one that it cuts.
    return rows[["submit", "ready", "start", "end"]].assign(
        task=job << 22 ^ rows["task"].to_numpy("int64"),
        is_last=~rows["state"].isin(["RESIZING", "REVOKED"]),
        has_false_end=rows["state"].isin(["RUNNING"]) & rows["end"].notna(),
        has_spare_cpu_time=rows["cpu_time_s"] > 1.05 * rows["cpu"] * rows["run"] + 60,
    )


def _refuse_truncation(rows: pd.DataFrame, reading: Reading) -> None:
    """With `-T`, the jobs that were running as the export's window opened seem to start then."""
    first = rows["start"].min()
    earlier = rows[(rows["start"] == first) & (rows["submit"] < first)]
    if earlier.empty:
        return
    local = pd.Timestamp(first, unit="s", tz=reading.profile.timezone)
    jobs, spread = earlier["submit"].nunique(), np.ptp(earlier["submit"])
    # A job that was told to begin at midnight became eligible only then.
    at_midnight = local == local.normalize() and (jobs > 1 or not (earlier["ready"] >= first).all())
    # Unix times do not show which hour is the site's midnight.
    are_many = spread >= HOUR_S and (jobs > 2 or not (reading.facts.local_times or first % HOUR_S))
    is_marked = rows["has_false_end"].any() or earlier["has_spare_cpu_time"].any()
    if at_midnight or are_many or (is_marked and first % 60 == 0):
        raise reading.refusal(
            f"{counted(len(earlier), 'job')} submitted earlier would start at its first instant, "
            f"{local:%Y-%m-%d %H:%M:%S}. sacct -T cuts times so: leave it out"
        )


def _has_retries(rows: pd.DataFrame) -> bool:
    attempts = rows[rows["is_last"] & rows["task"].duplicated(keep=False)]
    attempts = attempts.sort_values(["task", "submit"])
    before = attempts.groupby("task")[["submit", "end"]].shift()
    # A requeued job is submitted again at once. A later one only has the same id.
    pause = (attempts["submit"] - before["end"])[attempts["submit"] > before["submit"]]
    return bool((pause < DAY_S).any())


def _attempts(fields: Fields, id_field: str) -> pd.DataFrame:
    job, task, ranges = _ids(fields, id_field)
    run = seconds(fields, "elapsed" if "elapsed" in fields else "elapsedraw")
    span = run + np.nan_to_num(seconds(fields, "suspended"))
    nodes = fields.text("nodelist")
    unplaced = holds(pc.starts_with(nodes, "None"))
    run[unplaced] = span[unplaced] = np.nan
    moments = spellings.attempt_times(fields, "submit", "start", "end", span=span)
    moments["start"][unplaced] = np.nan
    # A task's records differ in the second of their submission.
    is_cut = fields.matches("submit", r"^[\d-]{10}[ T]\d\d:\d\d$").any()
    are_round = not any((column % 60 > 0).any() for column in moments.values())
    drift = np.abs(moments["end"] - moments["start"] - span)
    if is_cut or (are_round and ((drift > 0) & (drift < 60)).any()):
        raise fields.reading.refusal("its times have lost their seconds, as in a spreadsheet")
    earliest, latest = spellings.moments(fields, "eligible")
    cpu_time = seconds(fields, "totalcpu")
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
            **_amounts(fields),
            # TotalCPU is summed from steps. It is zero where they were not exported or recorded.
            "cpu_time_s": np.where(cpu_time > 0, cpu_time, np.nan),
            "time_limit_s": seconds(fields, limit, unit_s=60),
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
    fields.reject(~fields.matches(name, _ID), "have an unreadable or cut JobID", name)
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


def _amounts(fields: Fields) -> dict[str, Numbers]:
    """Totals of CPUs, nodes, GiB and GPUs: what was allocated, or else what was requested."""

    def tres(name: str) -> dict[str, Numbers]:
        totals = fields.convert(name, pa.struct(dict.fromkeys(_TRES, pa.float64())), _in_tres)
        return {n: pc.struct_field(totals, n).to_numpy(zero_copy_only=False) for n in _TRES}

    def counts(*names: str) -> list[Numbers]:
        stated = [fields.numbers(name, _count) for name in names if name in fields]
        return [np.where(count > 0, count, np.nan) for count in stated]

    held, asked = tres("alloctres"), tres("reqtres")
    either = {name: first_known(held[name], asked[name]) for name in _TRES}
    cpu = first_known(held["cpu"], *counts("alloccpus", "ncpus"), asked["cpu"], *counts("reqcpus"))
    nodes = first_known(held["node"], *counts("allocnodes", "nnodes"), asked["node"])

    # Old versions give ReqMem per CPU or per node, and some mark the former by adding 2**31 MiB.
    size = fields.numbers("reqmem", lambda text: gibibytes(text.rstrip("cn?")))
    per_cpu = fields.matches("reqmem", "c$") | (size >= _PER_CPU_FLAG_GIB)
    units = np.select([per_cpu, fields.matches("reqmem", "n$")], [cpu, nodes], 1)
    memory = np.fmod(size, _PER_CPU_FLAG_GIB) * units
    memory = first_known(either["mem"], np.where(memory > 0, memory, np.nan))

    # Where GPUs are not among the TRES, old versions still give them per node in ReqGRES.
    gpu = np.fmax(either["gres/gpu"], fields.numbers("reqgres", spellings.gres_gpus) * nodes)
    gpu = np.nan_to_num(gpu) if "reqgres" in fields else gpu
    # A shard is a part of a GPU whose size the log does not give.
    gpu[either["gres/shard"] + either["gres/mps"] > 0] = np.nan
    return {"cpu": cpu, "nodes": nodes, "memory": memory, "gpu": gpu}


def _count(text: str) -> float:
    """Without --noconvert, 2048 nodes are written as `2K`. A pending job may give a range."""
    text = re.sub(r"-\d+K?$", "", text)
    return round(amount(text.removesuffix("K")) * (1024 if text.endswith("K") else 1))


@lru_cache(maxsize=2**16)
def _in_tres(text: str) -> dict[str, float]:
    """The two entries `gres/gpu=4,gres/gpu:a100=4` count the same GPUs."""
    entries = dict(entry.rsplit("=", 1) for entry in text.split(",") if entry)
    of_types = {
        name: sum(_count(entries[typed]) for typed in entries if typed.startswith(f"{name}:"))
        for name in _GRES
    }
    totals = (name for name in _TRES if name in entries)
    return of_types | {n: (gibibytes if n == "mem" else _count)(entries[n]) for n in totals}
