import duckdb
import pandas as pd
import pytest

import trace_lib as tl
from tests.shards import history, store_of
from trace_lib import borg

pytestmark = pytest.mark.filterwarnings("ignore:.*( of 500 shards|without `)")


@pytest.fixture
def store(tmp_path):
    def placed(job, task, machine, when=1, **more):
        return history(f"SCHEDULE@{when}", job=job, task=task, machine=machine, **more)

    task_events = [
        *(placed(1, 0, 7) + placed(1, 1, 7) + placed(1, 2, 8)),  # 2 / 3
        *(placed(2, 0, 7) + placed(2, 0, 8, when=2) + placed(2, 0, 5, when=2)),  # a tie counts once
        *(history("SUBMIT@0", job=3, machine=7) + placed(3, 1, -1)),  # never on a shared machine
        *placed(4, 0, 7),  # no job events
        *placed(5, 0, 7, alloc_set=True),
    ]
    job_events = [
        *history("SUBMIT@0 FAIL@3 SUBMIT@3 FINISH@9", job=1),
        *history("SUBMIT@0", job=2),
        *history("SUBMIT@0 KILL@9", job=3),
        *history("SUBMIT@0 KILL@9", job=5, alloc_set=True),
        *history("SUBMIT@0 KILL@9", job=6),  # no task events
    ]
    return store_of(tmp_path, task_events=task_events, job_events=job_events)


def test_on_paper(cli, store):
    assert cli("table", "locality", "--store", store.paths[0]).stdout.splitlines() == [
        "cell,job,outcome,tasks,machines,locality,origin",
        "x,1,FINISH,3,2,0.6,real",
        "x,2,,1,2,2.0,real",
        "x,3,KILL,2,0,,real",
    ]


def test_compat_is_headerless_with_codes(cli, store):
    result = cli("table", "locality", "--compat", "--store", store.paths[0])
    assert result.stdout.splitlines() == ["1,6,0.6", "2,-1,2.0", "3,7,-1"]


def test_without_job_events_it_names_the_files(tmp_path):
    store = store_of(tmp_path, task_events=history("SUBMIT@0", job=1))
    with pytest.raises(tl.MissingDataError, match=r"Ingest all of collection_events-\*"):
        borg.locality(store)


def test_the_same_answer_every_time_on_several_threads(sample_store):
    """With its default optimisers, DuckDB 1.5.1 lost machines in about one run of three."""
    query = "SELECT sum(machines) FROM (SELECT machines FROM jobs JOIN job_sizes USING (job))"
    answers = {borg.locality(sample_store, cells="sample-a").machines.sum() for _ in range(12)}
    assert answers == {sample_store.sql(query, cells="sample-a").iloc[0, 0]}
    assert answers != {0}


def assert_real_answer(table, reference, excerpt, name="locality"):
    expected = pd.read_csv(reference / f"expected/borg2011-{excerpt}/{name}.csv")
    found = table[expected.columns]
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-9, atol=0)


@pytest.mark.parametrize("excerpt", ["first-part", "seven-hours"])
def test_real_2011_answers(reference, real_store, excerpt):
    assert_real_answer(borg.locality(real_store(excerpt)), reference, excerpt)


@pytest.mark.parametrize(("excerpt", "form"), [("first-part", "parquet"), ("seven-hours", "json")])
def test_real_events_as_shuffled_2019_shards(reference, tmp_path, excerpt, form):
    database = duckdb.connect()

    def fields(table, **positions):
        parts = reference / "data/borg2011" / excerpt / table / "*"
        names = [f"c{i}" for i in range(13 if table == "task_events" else 8)]
        rows = database.read_csv(str(parts), header=False, names=names, all_varchar=True)
        code = f"['0','3','4','5','6','7','8','9','10'][c{positions.pop('type')}::INT + 1] AS type"
        kind = "'0' AS collection_type"
        return rows.select(", ".join([code, kind, *(f"c{i} AS {n}" for n, i in positions.items())]))

    common = {"time": 0, "collection_id": 2}
    tables = {
        "instance_events": fields(
            "task_events", **common, instance_index=3, machine_id=4, type=5, priority=8
        ),
        "collection_events": fields("job_events", **common, type=3),
    }
    for name, rows in tables.items():
        rows.order("hash(time, type, collection_id)").create(name)
        for shard in range(3):
            path = tmp_path / f"{name}-{shard:012}.{form}"
            database.sql(f"COPY (FROM {name} WHERE rowid % 3 = {shard}) TO '{path}'")
    store = tl.ingest(tmp_path, tmp_path / "store", buckets=4)
    assert_real_answer(borg.locality(store), reference, excerpt)
    assert_real_answer(borg.slowdown(store), reference, excerpt, "corrected/slowdown")
