"""Checks of the numbers that the simulator takes as arguments."""

from math import inf
from numbers import Real

from trace_lib.errors import InputError


def check_factor(what: str, value: float) -> None:
    """Raise `InputError` unless `value` is a positive number of a sensible size."""
    if not isinstance(value, Real) or not 1e-6 <= value <= 1e6:
        raise InputError(f"{what} is {value!r}. Give a factor above 0, such as 1.2.")


def check_seconds(what: str, value: float, *, may_be_zero: bool = False) -> None:
    """Raise `InputError` unless `value` is a finite length of time."""
    if not isinstance(value, Real) or not (0 < value < inf or (may_be_zero and value == 0)):
        advice = "0 or more seconds" if may_be_zero else "a number of seconds above 0"
        raise InputError(f"{what} is {value!r}. Give {advice}.")
