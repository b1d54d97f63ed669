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
from trace_lib.formats.delimited import TOP_LINES, Header, clusters_in, find_header, first_lines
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
_AS_WRITTEN = ("job_id", "task", "state", "user", *_ATTRIBUTES)
_TASKS = "list of array tasks"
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
    header, ruler = _header(path, head, options.column_names)
    names = header.cells
    places = {name: names.index(name) for name in names if name in _FIELDS}
    # Many a CSV file has a user and a state, so other delimiters need sacct's own name for the id.
    is_own = ruler or header.delimiter == "|" or {"jobid", "jobidraw"} & set(names)
    is_headed = is_own and len(places) >= 3
    if not (options.format_is_named or is_headed or any(map(_HEADERLESS.match, head))):
        return []
    if missing := [some[0] for some in _NEEDED if not {name.lower() for name in some} & set(names)]:
        cause = f"lacks the fields {', '.join(missing)}."
        if not is_headed:
            cause = "has no header of sacct's. Name its fields with --columns JobID,..."
        raise InputError(f"{path} {cause} {ADVICE}")
    blocks = partial(partial(fixed_width_rows, ruler) if ruler else delimited_rows, header, places)
    has_record = path.name.startswith("jobs.txt") and path.with_name(RECORD_NAME).exists()
    record = read_json(path.with_name(RECORD_NAME), type=_Record) if has_record else None
    zone = record.timezone if record and spellings.is_zone(record.timezone) else None
    is_split = "cluster" in places and not (ruler or options.cell)
    clusters = clusters_in(path, header, places["cluster"]) if is_split else []

    def source(cell: str) -> Source:
        rows = partial(_rows, blocks, header.quoted, record, {*clusters} - {cell})
        log = log_source(path, options, "sacct", rows, cell=cell, timezone=zone, settings=record)
        return replace(log, advice=ADVICE)

    return list(map(source, clusters or [""]))


def _header(path: Path, head: list[str], given: list[str]) -> tuple[Header, str]:
    """The header, with names in lower case; and the line of dashes, if the widths are fixed."""
    for number, line in enumerate(head[1:], 2):
        if re.fullmatch(r"-+( -+)+\s*", line):
            return Header(number, " ", head[number - 2].lower().split()), line
    if not given:
        header = find_header(path, _FIELDS, [])
        # sacct quotes nothing, but a spreadsheet that saved its output does.
        is_quoted = header.delimiter != "|" or head[header.line - 1].startswith('"')
        return header._replace(quoted=is_quoted), ""
    names = [name.lower().partition("%")[0] for name in given]
    widths = {line.count("|") + 1 for line in head if line.strip()}
    if len(names) + 1 in widths and all(line.strip()[-1:] in "|" for line in head):
        names.append("")
    elif len(names) not in widths and any(map(_HEADERLESS.match, head)):
        raise InputError(f"{path}: --columns names {len(names)} fields, not its {min(widths)}.")
    return Header(0, "|", names, quoted=False), ""


def _rows(
    blocks: Callable[[Reading], Iterator[Fields]],
    is_quoted: bool,
    record: _Record | None,
    other_clusters: set[str],
    reading: Reading,
) -> Iterator[Fields]:
    summaries, steps = [], 0
    for fields in blocks(reading):
        reading.facts.raw_ids = "jobid" not in fields
        fields.setdefault("jobid", fields["jobidraw"])
        steps += (is_step := _steps(fields, is_quoted)).sum()
        is_foreign = holds(pc.is_in(fields.text("cluster"), pa.array(other_clusters, "string")))
        attempts = _attempts(_one_per_task(fields.only(~is_step & ~is_foreign)))
        summaries.append(_summary(attempts))
        yield attempts
    if {"have an unreadable submit", "have an unreadable start"} & set(reading.dropped):
        cause = "A spreadsheet has rewritten its times, or the site sets SLURM_TIME_FORMAT."
        reading.advice = f"{cause} {ADVICE}"
    if steps and not reading.kept and not reading.dropped:
        raise reading.refusal("every JobID is that of a step, as 1.0 is. Save the ids as text")
    if record and not reading.facts.local_times:  # or else a file made by hand took its place
        reading.facts.window = record.since * SECOND, record.until * SECOND
        reading.facts.last_attempts_only = "-D" not in record.flags.split()
    elif summaries:
        whole = pd.concat(summaries, ignore_index=True)
        _refuse_truncation(whole, reading)
        reading.facts.last_attempts_only = not _has_retries(whole)


def _steps(fields: Fields, is_quoted: bool) -> Mask:
    """The rows that are steps or repeated headers. A spreadsheet saves the step `7.0` as `7`."""
    is_step = fields.matches("jobid", _STEP_OR_HEADER)
    if not is_quoted:
        return is_step
    repeats = fields.text("jobid").to_pandas().duplicated().to_numpy()
    if blank := [holds(fields.text(own).is_null()) for own in _OF_JOBS_ALONE if own in fields]:
        return np.asarray(is_step | (np.all(blank, axis=0) & (repeats | (len(blank) > 1))))
    never_waited = holds(pc.equal(fields.text("submit"), fields.text("start")))
    if is_step.any() and (doubtful := repeats & never_waited & ~is_step).any():
        raise InputError(
            f"{fields.place(doubtful)}: this is a further attempt, or a step whose id a "
            "spreadsheet has shortened from 7.0 to 7. Ingest sacct's own output."
        )
    return is_step


def _summary(attempts: Fields) -> pd.DataFrame:
    """Without a record of the export, only its rows can show `-D` or `-T`."""
    names = ("job_id", "task", "submit", "ready", "start", "end")
    cpu_time, cpu, run = map(attempts.floats, ("cpu_time_s", "cpu", "run"))
    state = attempts.text("state").to_pandas()
    summary = pd.DataFrame({name: attempts.floats(name) for name in names}).assign(
        is_last=~state.isin(["RESIZING", "REVOKED"]),
        # -T gives an end to a job that is running, and leaves the CPU time of one that it cuts.
        has_false_end=state.isin(["RUNNING"]) & holds(attempts["end"].is_valid()),
        has_spare_cpu_time=cpu_time > 1.05 * cpu * run + 60,
    )
    return summary[~attempts.rejected]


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
    attempts = rows[rows["is_last"] & rows["job_id"].duplicated(keep=False)].sort_values("submit")
    before = attempts.groupby(["job_id", "task"])[["submit", "end"]].shift()
    # A requeued job is submitted again at once. A later one only has the same id.
    pause = (attempts["submit"] - before["end"])[attempts["submit"] > before["submit"]]
    return bool((pause < DAY_S).any())


def _attempts(fields: Fields) -> Fields:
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
    return fields.with_columns(
        {
            **{name: fields[name] for name in _AS_WRITTEN if name in fields},
            **moments,
            **_amounts(fields),
            # Slurm's own key of a record is its job and its time of submission.
            "serial": np.zeros(len(run)),
            "run": run,
            "ready": np.where(earliest < moments["submit"], latest, earliest),
            "placed": holds(nodes.is_valid()) & ~unplaced,
            "node_list": pc.if_else(unplaced, None, nodes),
            # TotalCPU is summed from steps. It is zero where they were not exported or recorded.
            "cpu_time_s": np.where(cpu_time > 0, cpu_time, np.nan),
            "time_limit_s": seconds(fields, limit, unit_s=60),
            "priority": fields.numbers("priority"),
            "program": fields["jobname"],
        }
    )


def _one_per_task(fields: Fields) -> Fields:
    """The rows with a `job_id` and a `task`. `37_[1-5,8]` is several that have not started."""
    parts = pc.extract_regex(fields.text("jobid"), _ID)
    fields.reject(holds(parts.is_null()), "have an unreadable or cut JobID", "jobid")
    fields["job_id"], task, fields[_TASKS] = parts.flatten()
    fields["task"] = pc.utf8_lpad(task, 1, "0").cast(pa.int32())
    counts = fields.numbers(_TASKS, lambda text: sum(map(len, ranges_in(text))))
    if not (is_list := counts > 0).any():
        return fields
    if (total := counts[is_list].sum()) > _MOST_UNSTARTED_TASKS:
        raise InputError(
            f"{fields.place(is_list)}: the arrays from here on list {total:,.0f} unstarted tasks, "
            f"and the limit is {_MOST_UNSTARTED_TASKS:,}. Remove those rows."
        )
    lists = [np.concatenate(ranges_in(text)) for text in fields[_TASKS].filter(is_list).to_pylist()]
    rows = np.repeat(np.arange(len(counts)), np.where(is_list, counts, 1).astype(int))
    fields, tasks = fields.take(rows), pa.array(np.concatenate(lists), pa.int32())
    fields["task"] = pc.replace_with_mask(fields["task"], is_list[rows], tasks)
    return fields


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
