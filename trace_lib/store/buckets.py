"""Hash buckets of jobs, which keep each job's whole history together."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trace_lib.store.manifest import BUCKET_HASH, Segment

MAX_DEPTH = 14
_HASH_BITS = 31


def bucket_of(jobs: NDArray[np.int64], depth: int) -> NDArray[np.int64]:
    """The top `depth` bits of BUCKET_HASH, so one more bit splits each bucket in two."""
    return (jobs % 2147483647 * 1327217885 & 2147483647) >> (_HASH_BITS - depth)


def by_bucket(
    rows: pa.Table, jobs: NDArray[np.int64], depth: int
) -> Iterator[tuple[int, pa.Table]]:
    """The index and the rows of each bucket that has any. A record batch gives record batches."""
    buckets = bucket_of(jobs, depth).astype(np.uint16)  # NumPy sorts 16 bits in linear time
    rows = rows.take(np.argsort(buckets, kind="stable"))
    counts = np.bincount(buckets)
    for index in np.flatnonzero(counts):
        yield int(index), rows.slice(counts[:index].sum(), counts[index])


def bucket_filter(depth: int, index: int) -> str:
    return f"({BUCKET_HASH}) >> {_HASH_BITS - depth} = {index}"


def overlapping(segments: Iterable[Segment], depth: int, index: int) -> list[Segment]:
    """The segments that may hold rows of a bucket."""

    def overlaps(segment: Segment) -> bool:
        common = min(depth, segment.depth)
        return index >> (depth - common) == segment.index >> (segment.depth - common)

    return [segment for segment in segments if overlaps(segment)]
