"""Writing the synthetic sample as shards in the 2019 format."""

import itertools
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from isal import igzip

from trace_lib.display import progress
from trace_lib.errors import InputError, check_count
from trace_lib.files import PathLike
from trace_lib.formats.borg_rows import SYNTHETIC, headings_of
from trace_lib.formats.borg_shards import LISTING_NAME, Listing, read_listing
from trace_lib.formats.schema import BORG_2019, CODE_OF_EVENT, MACHINE_EVENTS
from trace_lib.sample import synthetic

CELLS = ("sample-a", "sample-b")
DEFAULT_EVENTS = 300_000
_EVENTS_PER_SHARD = 500_000
_EVENTS_PER_POD = 160_000
_EVENTS_FOR_COPIES = 2_000_000
_CODES = CODE_OF_EVENT | {name: code for code, name in enumerate(MACHINE_EVENTS, 1)}


def write_sample(out: PathLike, *, events: int = DEFAULT_EVENTS, seed: int = 0) -> list[Path]:
    """Write a synthetic two-day trace of two cells as 2019 JSON shards; return the cells' folders.

    `events` counts instance events over both cells. Jobs are whole, so the count may be passed by
    a few percent. The same arguments give the same bytes. Memory does not grow with `events`.
    An earlier sample in `out` is replaced; other files never are.

    Parameters
    ----------
    out
        The folder to write into.
    events
        The number of instance events.
    seed
        Another seed gives another trace with the same habits.

    Examples
    --------
    >>> import trace_lib as tl
    >>> [folder.name for folder in tl.write_sample("shards", events=1000, seed=1)]
    ['sample-a', 'sample-b']
    """
    check_count("events", events, 100, 10**9)
    check_count("seed", seed, 0)
    folders = [Path(out) / cell for cell in CELLS]
    for folder in folders:
        if folder.exists() and not _holds_only_a_sample(folder):
            raise InputError(f"{folder} holds files that are not a sample. Choose another folder.")
    Path(out).mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix=".", dir=out) as scratch,
        progress("Synthetic sample", total=events, unit="event") as bar,
    ):
        for number, cell in enumerate(CELLS):
            rng = np.random.default_rng([seed, number])
            _write_cell(Path(scratch, cell), rng, (events + number) // len(CELLS), bar.update)
        for folder in folders:
            if folder.exists():
                shutil.rmtree(folder)
            Path(scratch, folder.name).rename(folder)
    return folders


def _holds_only_a_sample(folder: Path) -> bool:
    listing = read_listing(folder)
    ours = {LISTING_NAME} | {
        _shard_name(table, number)
        for table, forms in listing.shards.items()
        for number in range(forms.get("json", 0))
    }
    names = {path.name for path in folder.iterdir()}
    return not names or (listing.origin == "synthetic" and names <= ours)


def _shard_name(table: str, number: int) -> str:
    return f"{table}-{number:012}.json.gz"


def _write_cell(
    folder: Path, rng: np.random.Generator, events: int, advance: Callable[[int], object]
) -> None:
    folder.mkdir()
    many = min(max(2, events // _EVENTS_PER_SHARD), 64)
    shards = {"task_events": many, "task_usage": many // 2, "job_events": 1, "machine_events": 1}
    names = BORG_2019.source_names
    for table, rows in _draw_cell(rng, events):
        # As in the real trace, every history is scattered over all shards.
        lines = json_lines(table, rows.iloc[rng.permutation(len(rows))])
        edges = np.linspace(0, len(rows), shards[table] + 1).astype(np.int32)
        for number, text in enumerate(pc.binary_join(pa.ListArray.from_arrays(edges, lines), "")):
            with (folder / _shard_name(names[table], number)).open("ab") as shard:
                shard.write(igzip.compress(text.as_buffer(), compresslevel=1, mtime=0))
        if table == "task_events":
            advance(min(len(rows), events))
            events -= len(rows)
    counts = {names[table]: {"json": count} for table, count in shards.items()}
    Listing(origin="synthetic", shards=counts).write(folder)


def _draw_cell(rng: np.random.Generator, events: int) -> Iterator[tuple[str, pd.DataFrame]]:
    """A large cell is made of pods, each with its own machines and jobs, to bound the memory."""
    first_job, first_machine = 300_000_000_000 + int(rng.integers(10**10)), 20_000_000
    # Scheduling takes half of the time, so a very large cell repeats each pod under other ids.
    copies = 8 if events >= _EVENTS_FOR_COPIES else 1
    for number in itertools.count():
        if events <= 0:
            return
        if number % copies == 0:
            pod = _draw_pod(rng, min(events, _EVENTS_PER_POD))
        sizes = pod["task_events"].groupby("job").size()
        last_job = sizes.index[sizes.cumsum() - sizes < events].max()
        events -= sizes.loc[:last_job].sum()
        shifts = dict.fromkeys(("job", "parent", "alloc_job"), first_job + number * 10**6)
        shifts["machine"] = first_machine + number * 10**4
        for table, whole in pod.items():
            rows = whole[whole.job <= last_job] if "job" in whole else whole
            ids = {n: rows[n] + shifts[n] * (rows[n] > 0) for n in shifts if n in rows}
            yield table, rows.assign(**ids)


def _draw_pod(rng: np.random.Generator, events: int) -> dict[str, pd.DataFrame]:
    jobs = synthetic.draw_jobs(rng, events)
    machines = synthetic.draw_machines(rng, jobs)
    attempts = synthetic.run_jobs(rng, jobs, machines)
    return {
        "machine_events": synthetic.machine_events(machines),
        "task_events": synthetic.task_events(attempts),
        "job_events": synthetic.job_events(jobs, attempts),
        "task_usage": synthetic.task_usage(rng, attempts),
    }


def json_lines(table: str, rows: pd.DataFrame) -> pa.Array:
    """Rows as Google writes them: integers quoted, and absent values left out."""
    pieces: list[pa.Array] = []
    for column, (field, *_) in headings_of(2019, table).items():
        if column not in rows:
            continue
        record, _, part = field.partition(".")
        before, after = {
            "": (f'{"," if pieces else "{"}"{field}":"', '"'),
            "cpus": (f',"{record}":{{"cpus":', ""),
            "memory": (',"memory":', "}"),
        }[part]
        absent = (rows[column] == 0).to_numpy() if column in ("machine", "parent") else None
        # Most columns have few distinct values, so each value is written as text only once.
        values = pa.array(rows[column].to_numpy(), mask=absent, from_pandas=True)
        values = values.dictionary_encode()
        words = values.dictionary
        if column == "event":
            words = pa.array([_CODES[name] for name in words.to_pylist()])
        text = pc.binary_join_element_wise(before, words.cast("string"), after, "")
        pieces.append(text.take(values.indices))
    ending = f',"{SYNTHETIC}":true}}\n'  # the mark survives any copy, cut or filter of a shard
    return pc.binary_join_element_wise(*pieces, ending, "", null_handling="skip")
