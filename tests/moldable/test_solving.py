import math
import warnings

import pytest
from scipy.optimize import OptimizeResult, milp

from tests.moldable.cases import makespan, rows, solve_each
from trace_lib import InputError, TraceWarning
from trace_lib.moldable import (
    Instance,
    approximations,
    compare,
    generate_instance,
    solve,
    validate,
)

INSTANCE = generate_instance(10, 4, 1, seed=0)


def test_the_table():
    schedule = solve(INSTANCE)
    assert " ".join(schedule) == "task device first_unit units start end set origin"
    assert set(schedule["origin"]) == {"synthetic"}
    assert set(schedule.attrs) == {"algorithm", "guarantee", "lambda", "timed_out", "solve_seconds"}


def test_comparing_agrees_with_solve():
    table = compare(INSTANCE, time_limit=math.inf).set_index("algorithm")
    variant = solve(INSTANCE, priority="ratio", sequential=True)
    assert rows(solve(INSTANCE, "heft-ratio-sequential")) == rows(variant)
    assert table["makespan"].to_dict() == {x: makespan(solve(INSTANCE, x)) for x in table.index}
    assert table["guarantee"]["best"] == 1.515


@pytest.mark.parametrize("algorithm", ["approx2", "approx32", "best"])
@pytest.mark.parametrize(
    ("times", "fault"), [([4, 5], "t2 takes longer on 2 cores"), ([4, 1], "t2 does less work")]
)
def test_a_lost_guarantee_is_reported(algorithm, times, fault):
    with pytest.warns(TraceWarning, match=f"not monotone .{fault}.*guarantee of {algorithm}"):
        schedule = solve(Instance([[2, 2], times], gpus=0), algorithm)
    assert schedule.attrs["guarantee"] is None


@pytest.mark.parametrize("function", [solve, compare])
def test_a_warning_points_at_the_callers_line(function):
    with pytest.warns(TraceWarning, match="not monotone") as caught:
        function(Instance([[4, 5]], gpus=0), "approx2")
    assert [warning.filename for warning in caught] == [__file__]


def test_no_warning_where_nothing_is_lost():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(solve_each(Instance([[4, 5]], gpus=0), ["heft", "pack"])) == 7
        linear = generate_instance(5, 50, 0, serial_range=(0, 0))
        assert solve(linear, "approx2").attrs["guarantee"] == 2.02


@pytest.mark.parametrize("algorithm", ["approx32", "best"])
def test_out_of_time_before_any_schedule(algorithm):
    with pytest.warns(TraceWarning, match=r"time limit.*2\.02 times"):
        schedule = solve(INSTANCE, algorithm, time_limit=1e-9)
    validate(schedule, INSTANCE)
    assert schedule.attrs["timed_out"]
    assert makespan(schedule) <= makespan(solve(INSTANCE, "approx2"))


@pytest.mark.parametrize(("status", "cause"), [(1, "time limit"), (4, "solver failure")])
def test_an_undecided_guess_is_no_rejection(monkeypatch, status, cause):
    answers = iter([milp])

    def first_only(*args, **options):
        give_up = lambda *_, **__: OptimizeResult(status=status, x=None)  # noqa: E731
        return next(answers, give_up)(*args, **options)

    monkeypatch.setattr(approximations, "milp", first_only)
    with pytest.warns(TraceWarning, match=f"{cause}.*no guarantee"):
        schedule = solve(INSTANCE, "approx32")
    validate(schedule, INSTANCE)
    assert schedule.attrs["guarantee"] is None


def test_an_assignment_found_before_the_limit_keeps_the_guarantee(monkeypatch):
    def late(*args, **options):
        result = milp(*args, **options)
        return OptimizeResult(status=result.status or 1, x=result.x)

    monkeypatch.setattr(approximations, "milp", late)
    with pytest.warns(TraceWarning, match=r"time limit.*1\.515 times"):
        assert solve(INSTANCE, "approx32").attrs["timed_out"]


def test_heft_options_elsewhere_are_reported():
    with pytest.warns(TraceWarning, match="pack ignores them"):
        solve(INSTANCE, "pack", sequential=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algorithm": "aprox2"}, "Did you mean 'approx2'"),
        ({"priority": "fifo"}, "Choose from: lpt, spt, ratio"),
        ({"time_limit": 0}, "time limit is"),
        ({"time_limit": math.nan}, "time limit is"),
        ({"seed": -1}, "at least 0"),
        ({"instance": "problem.in"}, "read_instance"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        solve(**{"instance": INSTANCE, **options})


def test_compare():
    instances = (Instance([[4, 3]] * 3, gpus=0, name=name) for name in "ab")
    table = compare(instances, iter(["heft", "pack"]))
    assert table["instance"].tolist() == ["a"] * 7 + ["b"] * 7
    ratios = table.groupby("algorithm")["makespan_over_bound"].mean()
    assert ratios[["heft-lpt", "heft-lpt-sequential"]].tolist() == pytest.approx([9 / 6, 8 / 6])
    assert table["guarantee"].isna().all()
    with pytest.raises(InputError, match="nothing to compare"):
        compare([])


def test_compare_takes_the_names_that_it_prints():
    whole = compare(INSTANCE, ["heft", "approx2"]).set_index("algorithm")["makespan"]
    for name, end in whole.items():
        assert compare(INSTANCE, name)[["algorithm", "makespan"]].to_numpy().tolist() == [
            [name, end]
        ]
        assert solve(INSTANCE, name)["end"].max() == end


def test_compare_takes_a_function():
    def late(instance):
        schedule = solve(instance, "approx2")
        return schedule.assign(start=schedule["start"] + 5, end=schedule["end"] + 5)

    table = compare(INSTANCE, {"theirs": "approx2", "mine": late}).set_index("algorithm")
    assert table["makespan"]["mine"] == table["makespan"]["theirs"] + 5
    assert table["guarantee"].isna().tolist() == [False, True]
    with pytest.raises(InputError, match=r"<lambda> on .*[Tt]ask"):
        compare(INSTANCE, lambda instance: solve(instance)[1:])
    with pytest.raises(InputError, match="Two algorithms are called <lambda>"):
        compare(INSTANCE, [lambda instance: 1, lambda instance: 2])
    with pytest.raises(InputError, match="is a DataFrame"):
        compare(INSTANCE, lambda instance: [])
