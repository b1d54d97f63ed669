"""Map-reduce over an existing engine. Knows nothing of traces."""

from trace_lib.parallel.engine import ENGINES, Engine, Report, resolve_engine
from trace_lib.parallel.mapping import map_reduce
from trace_lib.parallel.unit import interruptible

__all__ = ["ENGINES", "Engine", "Report", "interruptible", "map_reduce", "resolve_engine"]
