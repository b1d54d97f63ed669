"""Questions that need whole machines, although buckets hold whole jobs.

They take three rounds. Each bucket scatters its rows by machine. Each group of machines is worked
on, and scatters its results by job. Then each bucket can join those to its own rows.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from trace_lib.history.views import views_read_by
from trace_lib.query.buckets import Bucket, open_bucket
from trace_lib.query.scope import Scope
from trace_lib.query.shuffle import Pieces, scatter, scratch_folder
from trace_lib.store.segments import MAX_DEPTH

# An attempt takes three events or more, so a group holds under a million.
EVENTS_PER_GROUP = 2**21
_ROWS_PER_BATCH = 2**19

# From a cell's name and the rows of each query on one group of machines, to rows with a `job`.
GroupFunction = Callable[[str, Mapping[str, Pieces]], pa.Table]


@contextmanager
def per_machine(scope: Scope, name: str, function: GroupFunction, **queries: str) -> Iterator[None]:
    """While this is open, the scope's buckets have a table `name`: what `function` gives.

    Each of the `queries` must give a positive `machine`.
    """
    buckets = {kind: scope.buckets(views_read_by(query)) for kind, query in queries.items()}
    with scratch_folder(scope.stored[0].store) as folder:
        scatters, groups, results = [], [], {}
        for number, cell in enumerate(scope.stored):
            events = cell.record.tables["task_events"].rows
            depth = min((events // EVENTS_PER_GROUP).bit_length(), MAX_DEPTH)
            files: dict[str, list[Path]] = {kind: [] for kind in queries}
            for kind, query in queries.items():
                for bucket in (unit for unit in buckets[kind] if unit.cell == cell.name):
                    files[kind].append(folder / f"{number}-{kind}-{bucket.index}.arrow")
                    scatters.append(_Scatter(bucket, query, depth, files[kind][-1]))
            job_depth = cell.depth(["task_events"])
            paths = [folder / f"{number}-{group}.arrow" for group in range(2**depth)]
            for group, path in enumerate(paths):
                rows = {kind: Pieces(files[kind], depth, group) for kind in queries}
                groups.append(_Group(cell.name, group, rows, job_depth, path))
            results[cell.name] = paths, job_depth
        scope.map(_scatter, scatters)
        scope.map(_work_on_group, groups, shared=function)
        scope.shuffled[name] = results
        try:
            yield
        finally:
            del scope.shuffled[name]


@dataclass
class _Scatter:
    bucket: Bucket
    query: str
    depth: int
    path: Path

    def __str__(self) -> str:
        return str(self.bucket)


@dataclass
class _Group:
    cell: str
    index: int
    rows: dict[str, Pieces]
    job_depth: int
    path: Path

    def __str__(self) -> str:
        return f"machine group {self.index} of cell {self.cell}"


def _scatter(unit: _Scatter) -> None:
    with open_bucket(unit.bucket) as connection:
        rows = connection.sql(unit.bucket.sql(unit.query)).to_arrow_reader(_ROWS_PER_BATCH)
        scatter(rows, rows.schema, "machine", unit.depth, unit.path)


def _work_on_group(unit: _Group, function: GroupFunction) -> None:
    result = function(unit.cell, unit.rows).combine_chunks()
    scatter(result.to_batches(), result.schema, "job", unit.job_depth, unit.path)
