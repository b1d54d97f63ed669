"""Sorting and encoding, at the extremes that real ids and times reach."""

import duckdb
import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from trace_lib.history.runs import Runs, packed_key
from trace_lib.store.segments import parquet_writer


def integers(bits):
    lowest, highest = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    return st.sampled_from([lowest, -1, 0, 1, highest]) | st.integers(lowest, highest)


ROWS = st.lists(st.tuples(integers(64), integers(32), integers(64)), min_size=1, max_size=300)


@settings(max_examples=100)
@given(ROWS, st.sampled_from([0, 33, 60]))
def test_two_keys_sort_as_in_python_whether_or_not_they_fit_in_one(rows, narrowing):
    pairs = [(job >> narrowing, task) for job, task, _ in rows]
    jobs, tasks = zip(*pairs, strict=True)
    order = np.argsort(packed_key(np.array(jobs, np.int64), np.array(tasks, np.int32)))
    assert [pairs[row] for row in order] == sorted(pairs)


@given(ROWS)
def test_duckdb_reads_back_any_whole_numbers(tmp_path_factory, rows):
    jobs, tasks, times = zip(*rows, strict=True)
    times = [time or None for time in times]
    table = pa.table(
        {
            "job": pa.array(jobs, pa.int64()),
            "task": pa.array(tasks, pa.int32()),
            "time": pa.array(times, pa.int64()),
        }
    )
    path = tmp_path_factory.mktemp("numbers") / "rows.parquet"
    with parquet_writer(path, table.schema) as writer:
        writer.write_table(table)
    assert duckdb.read_parquet(str(path)).fetchall() == list(zip(jobs, tasks, times, strict=True))


def test_runs_on_paper():
    runs = Runs(np.array([1, 0, 0, 1, 1, 0], bool))
    marked = np.array([0, 1, 1, 0, 1, 0], bool)
    assert runs.first_where(marked).tolist() == [1, -1, 4]
    assert runs.last_where(marked).tolist() == [2, -1, 4]
    # The running total overflows, and the sums do not.
    assert runs.sum(np.array([0, 1, 2, 2**63 - 1, 2**62, 5])).tolist() == [3, 2**63 - 1, 2**62 + 5]
