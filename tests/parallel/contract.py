"""What every engine must do. The tests call these, also from a program under mpiexec."""

import operator
import os
import time
import warnings
from pathlib import Path

import numpy as np
import pytest

from trace_lib import InputError, TraceLibError, TraceWarning, map_reduce
from trace_lib.parallel import resolve_engine


def results_keep_input_order(engine, folder):
    seen = []
    results = map_reduce(
        lambda unit: unit * 2, "abcde", engine=engine, size=ord, on_result=lambda *p: seen.append(p)
    )
    assert results == ["aa", "bb", "cc", "dd", "ee"]
    assert sorted(seen) == list(zip("abcde", results, strict=True))


def sums_of_vectors_are_exact_in_input_order(engine, folder):
    # ((1e16 + 1) - 1e16) + 1 is 1; largest first, it would be 2.
    units = [1e16, 1.0, -1e16, 1.0]
    total = map_reduce(lambda x: np.full(3, x), units, operator.add, engine=engine, size=abs)
    assert total.tolist() == [1, 1, 1]


def definitions_from_a_cell_travel(engine, folder):
    cell = {"__name__": "__main__"}
    exec("class Box:\n    def __init__(self, x): self.x = x\nf = lambda b: Box(b.x + 1)", cell)
    boxes = map_reduce(cell["f"], [cell["Box"](1), cell["Box"](2)], engine=engine)
    assert [(type(box), box.x) for box in boxes] == [(cell["Box"], 2), (cell["Box"], 3)]


def shared_data_is_unpacked_once_per_worker(engine, folder):
    def arrive(log, data):
        with log.open("a") as stream:
            print(os.getpid(), file=stream)
        return data

    class Counted:
        def __init__(self, size):
            self.size = size

        def __reduce__(self):
            return arrive, (folder / f"arrivals-{self.size}", bytes(self.size))

    for size in (10, 1_000_000, 2_000_000):
        sizes = map_reduce(lambda _, data: len(data), range(6), shared=Counted(size), engine=engine)
        assert sizes == [size] * 6
        processes = (folder / f"arrivals-{size}").read_text().split()
        assert len(processes) == len(set(processes))


def both_workers_work_and_the_largest_start_first(engine, folder):
    def meet(unit):
        (folder / f"met-{os.getpid()}").touch()
        deadline = time.monotonic() + 60
        while len(list(folder.glob("met-*"))) < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(0.05)

    map_reduce(meet, [1, 2, 7, 3, 8, 4, 6, 5], engine=engine, size=float, progress="Meeting")
    report = engine.reports[-1]
    timeline = report.timeline
    assert (report.label, report.units, report.workers) == ("Meeting", 8, 2)
    assert timeline["worker"].nunique() >= 2
    # Engines queue a unit or so per worker, and may swap those.
    assert set(timeline["unit"][:2]) <= set("5678")
    busy_s = (timeline["end_s"] - timeline["start_s"]).sum()
    assert report.efficiency == pytest.approx(busy_s / (2 * report.wall_s))
    assert 0 < report.efficiency <= 1


def a_call_inside_a_unit_stays_on_its_worker(engine, folder):
    def outer(_):
        inner = [map_reduce(lambda _: os.getpid(), "ab", engine=e) for e in (None, "dask", "mpi")]
        return inner == [[os.getpid()] * 2] * 3 and resolve_engine(None).workers == 1

    assert map_reduce(outer, range(3), engine=engine) == [True] * 3


def warnings_reach_the_caller(engine, folder):
    with pytest.warns(TraceWarning, match="dropped") as caught:
        map_reduce(lambda _: warnings.warn("dropped", TraceWarning, 1), "abc", engine=engine)
    assert [str(warning.message) for warning in caught].count("dropped") == 3


def our_errors_keep_their_class_and_message(engine, folder):
    class LineError(InputError):
        def __init__(self, path, line):
            super().__init__(f"{path}, line {line}: no time")

    def read(unit):
        if unit == "b.csv":
            raise LineError(unit, 7)

    with pytest.raises(LineError, match=r"^b\.csv, line 7: no time$"):
        map_reduce(read, ["a.csv", "b.csv"], engine=engine)


def another_error_names_its_unit_and_stops_the_rest(engine, folder):
    def divide(unit):
        (folder / f"ran-{unit}").touch()
        time.sleep(0.2 if unit else 0)
        return 1 / unit

    with pytest.raises(TraceLibError, match=r"^Unit no\. 0 failed: ZeroDivisionError: div") as info:
        map_reduce(divide, range(200), engine=engine, name="no. {}".format)
    assert "in divide" in str(info.value.__cause__.__cause__)
    # Units left in a queue would run before these.
    assert map_reduce(abs, [-1, -2], engine=engine) == [1, 2]
    assert len(list(folder.glob("ran-*"))) < 100


def a_path_that_workers_cannot_see_is_an_error(engine, folder):
    # A real path that exists only in the caller: its own entry among its threads.
    private = Path(f"/proc/self/task/{os.getpid()}")
    if private.exists():
        with pytest.raises(TraceLibError, match=f"^{private}: a worker on .* cannot see this path"):
            map_reduce(lambda _: (folder / "ran").touch(), "ab", engine=engine, needs=[private])
        assert not (folder / "ran").exists()


CHECKS = [
    results_keep_input_order,
    sums_of_vectors_are_exact_in_input_order,
    definitions_from_a_cell_travel,
    shared_data_is_unpacked_once_per_worker,
    both_workers_work_and_the_largest_start_first,
    a_call_inside_a_unit_stays_on_its_worker,
    warnings_reach_the_caller,
    our_errors_keep_their_class_and_message,
    another_error_names_its_unit_and_stops_the_rest,
    a_path_that_workers_cannot_see_is_an_error,
]
