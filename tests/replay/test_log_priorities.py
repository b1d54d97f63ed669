"""A batch system's priorities are its scheduler's doing, and must not overrule another policy."""

import pytest

import trace_lib as tl
from tests.logs.exports import HEADER, row
from trace_lib import sim


def ingested(folder, **options):
    """On one CPU, jobs of 50 s and 10 s wait for another. The long one went first."""
    jobs = [(1, 0, 0, 100, 5), (2, 1, 100, 150, 2000), (3, 2, 150, 160, 7)]
    rows = [f"{row(job, 'COMPLETED', *times)}|{priority}" for job, *times, priority in jobs]
    (folder / "jobs.txt").write_text("\n".join([f"{HEADER}|Priority", *rows, ""]))
    return tl.ingest(folder / "jobs.txt", folder / "store", capacity={"cpu": 1}, **options)


@pytest.mark.parametrize(
    ("options", "starts"),
    [({}, [0, 110, 100]), ({"tiers": {"high": 1000, "low": 0}}, [0, 100, 150])],
)
def test_only_a_logs_tiers_outrank_the_policy(tmp_path, options, starts):
    ingested(tmp_path, **options)
    replayed = sim.replay(tmp_path / "store", policy="sjf").simulated
    assert replayed["start"].tolist() == starts
    assert replayed["priority"].tolist() == [5, 2000, 7]
    workload = sim.read_workload(tmp_path / "store")
    assert sim.simulate(workload, "sjf").schedule.sort_values("job")["start"].tolist() == starts
    recorded = sim.Scheduler(order=lambda queue: -queue.recorded_priority)
    assert sim.simulate(workload, recorded).schedule["job"].tolist() == ["1", "2", "3"]
