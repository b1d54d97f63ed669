"""200M synthetic events, shaped like cell a, from shards to every table.

One cell holds a hundred copies of a sample cell, each with jobs and machines of its own. As in
cell a, a shard has about 18M events and every history is scattered over several. Each shard is
written just before it is read and deleted after, as `fetch --store` does.
"""

import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from isal import igzip

import trace_lib as tl
from tests.benchmarks import inputs
from tests.benchmarks.harness import Row, measure_process
from trace_lib.formats.borg_shards import find_borg
from trace_lib.formats.format import Options, Source
from trace_lib.history.ingesting import ingest_sources
from trace_lib.store.ingestion import Settings

COPIES = 100
SHARDS = {"instance_events": 11, "collection_events": 2, "instance_usage": 11, "machine_events": 1}
WRITING_CPU_S = []


@dataclass(frozen=True, kw_only=True)
class Copies(Source):
    """A shard made of sample shards, each with a number put before its ids."""

    parts: list[tuple[int, Path]]

    def size(self):
        return sum(path.stat().st_size for _, path in self.parts)

    @contextmanager
    def on_disk(self):
        start = time.thread_time()
        with igzip.open(self.path, "wb", compresslevel=1) as out:
            for number, path in self.parts:
                with igzip.open(path) as stream:
                    while text := stream.read(2**18) + stream.readline():
                        text = text.replace(b'n_id":"3', b'n_id":"%d3' % number)
                        out.write(text.replace(b'e_id":"2', b'e_id":"%d2' % number))
        WRITING_CPU_S.append(time.thread_time() - start)
        yield self.path
        self.path.unlink()


def ingest(store, sample):
    sources = []
    with tempfile.TemporaryDirectory() as folder:
        for table, count in SHARDS.items():
            cells = [sorted(cell.glob(f"{table}-*")) for cell in sorted(Path(sample).iterdir())]
            parts = [(100 + copy, path) for copy in range(COPIES) for path in cells[copy % 2]]
            for number in range(count):
                path = Path(folder, f"{table}-{number:012}.json.gz")
                (source,) = find_borg(path, Options("large"))
                sources.append(
                    Copies(**vars(source) | {"origin": "synthetic"}, parts=parts[number::count])
                )
        ingest_sources(sources, store, Settings(tl.Engine(workers=2)))
    print(sum(WRITING_CPU_S))


def run():
    with tempfile.TemporaryDirectory() as store:

        def step(name, *arguments):
            return measure_process(sys.executable, "-m", __name__, name, store, *arguments)

        def row(name, run, apart_s=0, limit=1):
            value = f"{run.cpu_seconds - apart_s:.0f} CPU s, {run.peak_mb:,.0f} MB"
            return Row(name, value, f"under {limit} GB", run.peak_mb < 1000 * limit)

        ingested = step("ingest", inputs.sample_shards(4_000_000))
        yield row("Ingest", ingested, apart_s=float(ingested.stdout), limit=2)
        counts = tl.open_store(store).summary().iloc[0]
        yield Row("Task events and usage rows", f"{counts.task_events:,} and {counts.task_usage:,}")
        for part in ("segments", "derived"):
            size = sum(path.stat().st_size for path in Path(store, part).iterdir())
            yield Row(f"Size of `{part}`", f"{size / 1e9:.1f} GB")
        yield row("`verify`", step("verify"))
        for name in (name for name in tl.borg.TABLES if name != "wait_causes"):
            yield row(f"`{name}`", step(name))
        yield row("`task_outcomes` by concurrency", step("task_outcomes", "concurrency"))


if __name__ == "__main__":
    name, store, *more = sys.argv[1:]
    if name == "ingest":
        ingest(store, *more)
    elif name == "verify":
        assert tl.verify(store).empty
    else:
        tl.borg.TABLES[name](store, engine=tl.Engine(workers=2), **({"by": more} if more else {}))
