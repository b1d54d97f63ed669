"""SQL for the rows of a bucket, whatever files they lie in."""

from pathlib import Path

import pyarrow as pa

from trace_lib.traces.database import file_list
from trace_lib.traces.manifest import SEGMENTS_FOLDER, Segment
from trace_lib.traces.schema import COLUMNS
from trace_lib.traces.segments import bucket_filter, overlapping

_SQL_TYPES = {
    pa.int64(): "BIGINT",
    pa.int32(): "INTEGER",
    pa.float64(): "DOUBLE",
    pa.bool_(): "BOOLEAN",
}


def parquet_sql(paths: list[Path]) -> str:
    return f"read_parquet({file_list(paths)}, hive_partitioning = false)"


def stored_sql(store: Path, table: str, segments: list[Segment], depth: int, index: int) -> str:
    """A subquery for one bucket of a stored table. Depth 0 is all of it."""
    segments = overlapping(segments, depth, index)
    if not segments:
        nulls = (f'NULL::{_SQL_TYPES.get(f.type, "TEXT")} AS "{f.name}"' for f in COLUMNS[table])
        return f"(SELECT {', '.join(nulls)} WHERE false)"
    conditions = ["true"]
    if any(segment.depth < depth for segment in segments):
        conditions.append(bucket_filter(depth, index))
    if replaced := sorted({shard for segment in segments for shard in segment.without}):
        conditions.append(f"shard NOT IN ({', '.join(map(str, replaced))})")
    files = parquet_sql([store / SEGMENTS_FOLDER / segment.file for segment in segments])
    return f"(SELECT * EXCLUDE (shard) FROM {files} WHERE {' AND '.join(conditions)})"
