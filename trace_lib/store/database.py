"""DuckDB connections that stay within memory and off the network."""

import glob
import os
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from trace_lib.errors import TraceLibError
from trace_lib.parallel import interruptible
from trace_lib.parallel.resources import cores, memory_bytes

Connection = duckdb.DuckDBPyConnection
_UNIT_MEMORY = "400MB"
_WHOLE_STORE_SHARE = 0.6  # the rest is for the result, and what DuckDB does not count
# In DuckDB 1.5 the first loses rows now and then on several threads, and the others give wrong
# results or internal errors. They stay off in every version, so that all run the same plans.
_UNSAFE_OPTIMIZERS = "join_filter_pushdown,common_subplan,window_self_join"
_SLOW_OPTIMIZER = "compressed_materialization"  # on a bucket it costs more than it saves
_IDLE: dict[tuple[int, str], list[Connection]] = defaultdict(list)


@contextmanager
def connect(*, threads: int | None = 1, whole_store: bool = False) -> Iterator[Connection]:
    """An in-memory database that spills to the temporary folder.

    A unit of work gets TRACE_LIB_MEMORY (default 400MB). With `whole_store`, for queries that
    span all buckets, the limit is 60% of the memory that this process may use. `threads=None` uses
    every core that it may. Ctrl-C interrupts a query.

    Starting a database takes as long as a small query, so one of a single thread is used again.
    Whatever is created in it must therefore be TEMP.
    """
    memory = os.environ.get("TRACE_LIB_MEMORY", _UNIT_MEMORY)
    memory = f"{memory_bytes() * _WHOLE_STORE_SHARE:.0f}B" if whole_store else memory
    idle = _IDLE[os.getpid(), memory] if threads == 1 else []
    try:
        database = idle.pop()
    except IndexError:
        database = _start(threads or cores(), memory)
    with database.cursor() as connection, interruptible(connection.interrupt):
        connection.execute("SET enable_progress_bar = false")
        try:
            yield connection
        except duckdb.OutOfMemoryException as error:
            raise TraceLibError(
                f"{first_line(error)} Give each worker more, as in TRACE_LIB_MEMORY=2GB, "
                "or point TMPDIR at a larger disk."
            ) from None
    idle.append(database)


def _start(threads: int, memory: str) -> Connection:
    return duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            # DuckDB makes this folder when it needs it, and removes it when it closes.
            "temp_directory": f"{tempfile.gettempdir()}/trace-lib-{uuid.uuid4().hex}",
            "disabled_optimizers": f"{_UNSAFE_OPTIMIZERS},{_SLOW_OPTIMIZER}",
            # Left to itself, DuckDB counts the whole machine's cores and memory.
            "threads": threads,
            "memory_limit": memory,
        }
    )


def literal(text: str) -> str:
    """Text as an SQL string."""
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def file_list(paths: Iterable[Path]) -> str:
    """Paths as an SQL list. DuckDB would read `[`, `*` and `?` in them as patterns."""
    return "[" + ", ".join(literal(glob.escape(str(path))) for path in paths) + "]"


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
