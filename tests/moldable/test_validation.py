import math

import pandas as pd
import pytest

from trace_lib import InputError
from trace_lib.moldable import Instance, validate

INSTANCE = Instance([[8, 5, 4], [4, 3, 2], [6, 6, 6]], [3, 4, 1], gpus=2)
VALID = [(1, "cpu", 0, 1, 0, 5), (1, "cpu", 2, 1, 0, 5), (2, "cpu", 0, 3, 5, 7)]
LAST = (3, "gpu", 1, 1, 0, 1)


def table(blocks):
    return pd.DataFrame(blocks, columns=["task", "device", "first_unit", "units", "start", "end"])


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ([], "t3 never runs"),
        ([LAST, (3, "gpu", 1, 1, 1, 2)], "t3 runs more than once"),
        ([LAST, (4, "gpu", 0, 1, 0, 1)], "t4 is not in the instance"),
        ([(3, "gpu", 2, 1, 0, 1)], "t3 holds 1 gpu units from unit 2"),
        ([(3, "cpu", 2, 2, 7, 13)], "t3 holds 2 cpu units from unit 2"),
        ([(3, "cpu", -1, 1, 7, 13)], "from unit -1"),
        ([(3, "gpu", 0, 2, 0, 1)], "more than a task can"),
        ([(3, "gpu", 0, 1, 0, 2)], "t3 runs for 2.0 but needs 1.0"),
        ([(3, "gpu", 0, 1, -1, 0)], "before time 0"),
        ([(3, "gpu", 0, 1, 0, math.nan)], "t3 has a missing"),
        ([(3, "gpu", 0.5, 1, 0, 1)], "fraction"),
        ([(3, "tpu", 0, 1, 0, 1)], "is on 'tpu'"),
        ([(3, "cpu", 1, 1, 0, 6)], "t3 and t2 overlap on cpu unit 1"),
        ([(3, "cpu", 1, 1, 7, 13)] * 2, "t3 and t3 overlap"),
    ],
)
def test_each_fault_is_named(last, message):
    validate(table([*VALID, LAST]), INSTANCE)
    with pytest.raises(InputError, match=message):
        validate(table(VALID + last), INSTANCE)


def test_tolerance_allows_for_printed_times():
    rounded = table([*VALID, (3, "gpu", 0, 1, 0, 1.0000004)])
    validate(rounded, INSTANCE, tolerance=1e-6)
    with pytest.raises(InputError, match="t3 runs for"):
        validate(rounded, INSTANCE)


def test_tables_that_are_no_schedule():
    with pytest.raises(InputError, match=r"DataFrame with .* end"):
        validate(table(VALID).drop(columns="end"), INSTANCE)
    with pytest.raises(InputError, match="t1 never runs"):
        validate(table([]), INSTANCE)
