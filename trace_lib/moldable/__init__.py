"""Scheduling moldable tasks on m cores and k GPUs, to minimise the makespan."""

from trace_lib.moldable.bounds import lower_bound
from trace_lib.moldable.comparison import compare
from trace_lib.moldable.generator import generate_instance
from trace_lib.moldable.instance import Instance
from trace_lib.moldable.instance_files import read_instance, write_instance
from trace_lib.moldable.schedule_files import write_csv, write_jedule
from trace_lib.moldable.solving import solve, solve_all
from trace_lib.moldable.validation import validate

__all__ = [
    "Instance",
    "compare",
    "generate_instance",
    "lower_bound",
    "read_instance",
    "solve",
    "solve_all",
    "validate",
    "write_csv",
    "write_instance",
    "write_jedule",
]
