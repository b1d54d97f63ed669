"""What all tables promise: equal results however they are computed, and honest gaps."""

import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trace_lib as tl
from tests.shards import at, history, store_of
from trace_lib import borg, sim
from trace_lib.borg.crowding import Moments
from trace_lib.query import machine_groups, quantiles, scope

pytestmark = pytest.mark.filterwarnings("ignore::trace_lib.TraceWarning")

QUESTIONS = [
    *[(name, {}) for name in borg.TABLES if name not in ("slowdown", "locality", "wait_causes")],
    *[("task_outcomes", {"by": by}) for by in ("concurrency", "reserved_memory", "used_cpu")],
]
every_table = pytest.mark.parametrize(("name", "options"), QUESTIONS, ids=str)
TASK = {"job": 1, "priority": 0, "machine": 1, "cpu": 0.5, "memory": 0.25}
RUN = history("SUBMIT@0 SCHEDULE@0 FINISH@7200", **TASK)
MACHINE = history("ADD@before", machine=1, cpu=1.0, memory=1.0)
USAGE = {"start_time": at(0), "end_time": at(7200), **TASK, "priority": None}


@pytest.fixture(scope="module")
def bucketed(sample_shards, tmp_path_factory):
    """Its jobs' events lie in one bucket, and its other rows in four."""
    store, shards = tmp_path_factory.mktemp("bucketed"), sorted(sample_shards.glob("sample-a/*.gz"))
    tl.ingest([path for path in shards if "collection" in path.name], store)
    return tl.ingest([path for path in shards if "collection" not in path.name], store, buckets=4)


@every_table
def test_buckets_and_machine_groups_change_no_bit(
    sample_store, bucketed, monkeypatch, name, options
):
    whole = borg.TABLES[name](sample_store, cells="sample-a", **options)
    monkeypatch.setattr(machine_groups, "EVENTS_PER_GROUP", 3000)
    monkeypatch.setattr(machine_groups, "_ROWS_AT_ONCE", 500)
    monkeypatch.setattr(scope, "_ROWS_BEFORE_MERGING", 10)
    monkeypatch.setattr(quantiles, "_MOST_EVENTS_LISTED", 0)
    pd.testing.assert_frame_equal(borg.TABLES[name](bucketed, **options), whole, check_exact=True)
    assert not list(bucketed.paths[0].glob(".scratch*"))


@pytest.fixture(scope="module")
def barren(tmp_path_factory):
    return store_of(
        tmp_path_factory.mktemp("barren"),
        task_events=history("SUBMIT@before", job=1),
        job_events=history("SUBMIT@before", job=1),
        machine_events=history("REMOVE@5", machine=1),
        task_usage=[{**USAGE, "alloc_set": 1}],
    )


@every_table
def test_a_trace_where_nothing_happens_gives_no_figures(barren, name, options):
    table = borg.TABLES[name](barren, **options)
    assert (table.columns[0], table.columns[-1]) == ("cell", "origin")
    with_a_row = ("machines", "machine_availability", "arrivals", "totals", "top_jobs")
    assert len(table) == (name in with_a_row)


def test_totals_agree_across_tables(sample_store):
    tasks = borg.task_terminations(sample_store, pool=True, compat=True)
    terminations = round((tasks["tasks"] * tasks["mean_terminations"]).sum())
    for by in ("priority", "running_time", "reserved_cpu"):
        table = borg.task_outcomes(sample_store, by=by, pool=True)
        assert table["attempts"].sum() == terminations
        shares = table.filter(like="_share").drop(columns="largest_job_share")
        assert list(shares.sum(axis=1)) == pytest.approx([1] * len(table))
    odds = borg.success_probability(sample_store, pool=True, compat=True)
    assert set(odds.groupby("event")["tasks"].sum()) == {tasks["tasks"].sum()}
    waste = borg.resource_waste(sample_store, pool=True)
    assert list(waste.filter(regex="(cpu|memory)_share").sum()) == pytest.approx([1] * 4)
    hourly = borg.load(sample_store, step="1h")
    used = (hourly["used_cpu"] * hourly["observed_s"]).sum() / 3600
    assert used == pytest.approx(waste["used_cpu_h"].sum())


def test_pooled_cells_keep_their_own_machines_and_jobs(tmp_path, rows):
    store_of(tmp_path, cell="0", task_events=RUN, machine_events=MACHINE, task_usage=[USAGE])
    store = store_of(tmp_path, cell="b", task_events=RUN, machine_events=MACHINE)
    crowded = borg.task_outcomes(store, by="concurrency", pool=True)
    assert rows(crowded, "cell concurrency_from attempts jobs") == [("all", 0, 2, 2)]
    assert rows(borg.machines(store, pool=True), "machines") == [(2,)]
    assert rows(borg.arrivals(store, pool=True, step="1h"), "jobs new_tasks_per_h") == [
        (None, 2),
        (None, 0),
    ]
    # Cell b has no usage, so the other's must not pass for the pool's.
    load = borg.load(store, pool=True, step="1h")
    assert rows(load, "requested_cpu requested_cpu_share used_cpu") == [(1, 0.5, None)] * 2
    assert rows(borg.resource_waste(store, pool=True), "requested_cpu_h used_cpu_h") == [(2, None)]
    assert rows(borg.resource_waste(store), "used_cpu_h") == [(1,), (None,)]


def test_a_missing_table_is_named(tmp_path, rows):
    store = store_of(tmp_path, task_events=RUN)
    for name, options, file in [
        ("machines", {}, "machine_events"),
        ("job_outcomes", {}, "collection_events"),
        ("job_usage", {}, "instance_usage"),
        ("task_outcomes", {"by": "reserved_cpu"}, "machine_events"),
    ]:
        with pytest.raises(tl.MissingDataError, match=rf"{file}-\*.json.gz"):
            borg.TABLES[name](store, **options)
    assert (
        rows(borg.load(store, step="1h"), "requested_cpu requested_cpu_share") == [(0.5, None)] * 2
    )


def test_a_trace_without_requests_is_not_an_idle_one(tmp_path, rows):
    events = history("SUBMIT@0 SCHEDULE@1 FINISH@9", job=1, machine=1)
    store = store_of(tmp_path, task_events=events, machine_events=MACHINE)
    assert rows(borg.task_outcomes(store, by="reserved_cpu"), "reserved_cpu_from") == [(None,)]
    assert rows(borg.resource_waste(store), "requested_cpu_h") == [(None,)]
    assert borg.load(store)["requested_cpu"].isna().all()


def test_hours_that_usage_does_not_cover_are_empty(tmp_path, rows):
    late = history("SUBMIT@5000 SCHEDULE@5000 KILL@6000", task=1, **TASK)
    usage = [{**USAGE, "end_time": at(4000)}]
    store = store_of(tmp_path, task_events=RUN + late, machine_events=MACHINE, task_usage=usage)
    assert rows(borg.load(store, step="1h"), "hour used_cpu_share") == [(0, 0.5), (1, None)]
    assert rows(borg.task_outcomes(store, by="used_cpu"), "used_cpu_from attempts") == [(None, 2)]


def test_hours_between_2011_parts_are_left_out(tmp_path, rows):
    folder = tmp_path / "trace/task_events"
    folder.mkdir(parents=True)
    for part, times in {0: (0, 3000), 1: (3300, 4000), 4: (10_000, 15_000)}.items():
        text = "".join(f"{at(time)},,1,{time},,0,u,0,0,0.1,0.1,0,0\n" for time in times)
        (folder / f"part-{part:05}-of-00500.csv.gz").write_bytes(gzip.compress(text.encode()))
    table = borg.arrivals(tl.ingest(folder.parent, tmp_path / "store"), step="1h", partial=True)
    assert rows(table, "hour observed_s new_tasks") == [(0, 3600, 3), (3, 3600, 0), (4, 600, 1)]


def simulated(folder, memory):
    tasks = pd.DataFrame(
        {"job": [1, 2, 3], "submit": 0, "duration": 1800, "cpu": 2, "memory": memory / 4}
    )
    cluster = sim.Cluster(1, cpu=4, memory=memory)
    return sim.write_store(sim.simulate(sim.Workload(tasks), cluster=cluster), folder)


def test_a_simulated_run_has_tables_in_its_own_units(tmp_path, rows):
    store = simulated(tmp_path, memory=1e6)
    assert rows(borg.load(store, step="1h"), "requested_cpu_share requested_memory") == [
        (0.75, 375_000)
    ]
    reserved = borg.task_outcomes(store, by="reserved_memory", bins=[0.25])
    assert rows(reserved, "reserved_memory_from attempts") == [(0, 1), (0.25, 2)]


def test_a_machine_can_be_measured_in_bytes(tmp_path, rows):
    reserved = borg.task_outcomes(simulated(tmp_path, 64e9), by="reserved_memory", bins=[0.25])
    assert rows(reserved, "reserved_memory_from attempts") == [(0, 1), (0.25, 2)]


def test_machine_traits_are_derived_once_and_again_if_damaged(tmp_path, monkeypatch):
    store = simulated(tmp_path, memory=1.0)
    before = set(store.paths[0].glob("derived/*"))
    expected = borg.task_outcomes(store, by="reserved_memory")
    [levels] = set(store.paths[0].glob("derived/*")) - before
    with monkeypatch.context() as patch:
        patch.setattr(machine_groups, "_scatter", None)
        assert borg.task_outcomes(store, by="concurrency", where="job >= 0")["attempts"].sum() == 3
    content = bytearray(levels.read_bytes())
    content[40] ^= 1
    levels.write_bytes(content)
    pd.testing.assert_frame_equal(borg.task_outcomes(store, by="reserved_memory"), expected)
    assert levels.read_bytes() != content


def test_2011_has_no_parents(real_store, sample_store):
    with pytest.raises(tl.MissingDataError, match="records no parents"):
        borg.job_outcomes(real_store("first-part"), by="parent")
    table = borg.job_outcomes([real_store("first-part"), sample_store], by="parent")
    assert set(table["cell"]) == {"sample-a", "sample-b"}


@pytest.mark.parametrize(
    ("by", "bins", "message"),
    [
        ("runing_time", None, "Did you mean 'running_time'"),
        ("priority", [1], "not binned"),
        ("running_time", [2, 1], "must rise"),
        ("running_time", [-1, 1], "must rise"),
        ("running_time", [float("nan")], "must rise"),
        ("running_time", "10", "list of numbers"),
        ("running_time", 10, "list of numbers"),
        ("running_time", range(1000), "limit is 200"),
    ],
)
def test_bad_groupings_are_refused(sample_store, by, bins, message):
    with pytest.raises(tl.InputError, match=message):
        borg.task_outcomes(sample_store, by=by, bins=bins)


def test_the_command_passes_by_and_bins(cli, sample_store):
    arguments = ["--store", sample_store.paths[0], "--by", "size", "--bins", "1,10,inf", "--pool"]
    lines = cli("table", "job_outcomes", *arguments).stdout.splitlines()
    assert [line.split(",")[:3] for line in lines[1:]] == [
        ["all", "1.0", "10.0"],
        ["all", "10.0", "inf"],
    ]


small = st.integers(0, 6)


@given(
    st.lists(st.tuples(small, small), min_size=1),
    st.lists(st.tuples(small, small, st.sampled_from([0, 1, 3, 2**62]), small), min_size=1),
)
def test_the_sweep_equals_a_pairwise_join(moments, spans):
    rows = [{"machine": m, "since": t, "until": t + n, "amount": x} for m, t, n, x in spans]
    found = Moments(*np.array(moments).T).levels([pa.Table.from_pylist(rows)], ["amount"])
    assert list(found["amount"]) == [
        sum(x for m, t, n, x in spans if m == machine and t <= time < t + n)
        for machine, time in moments
    ]
