"""A kept answer is the one that would be computed now."""

import pandas as pd
import pytest

import trace_lib as tl
from tests.shards import history, store_of
from trace_lib import borg
from trace_lib.query import Count, Question, scope, table

RUN = history("SUBMIT@0 SCHEDULE@0 FINISH@10", job=1, priority=0)


@pytest.fixture
def work(tmp_path, monkeypatch):
    """The passes over buckets so far."""
    monkeypatch.setenv("TRACE_LIB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TRACE_LIB_ANSWERS_MB", "1")
    passes, run = [], scope.run_queries
    monkeypatch.setattr(scope, "run_queries", lambda *unit: passes.append(1) or run(*unit))
    return passes


def test_a_repeat_does_no_work_and_has_its_caveats_and_notices(tmp_path, work):
    store_of(tmp_path, cell="jobs", job_events=RUN)
    store = store_of(tmp_path, task_events=RUN)
    tables = []
    for _ in range(2):
        work.clear()
        with pytest.warns(tl.TraceWarning, match="Cell jobs has no instance_events"):
            tables.append(borg.slowdown(store, where="job = 1"))
    assert not work
    pd.testing.assert_frame_equal(*tables)
    assert tables[1].attrs == tables[0].attrs
    assert tables[1].attrs["caveats"][0].text == "where job = 1"


def test_other_options_selections_questions_and_rows_get_their_own(tmp_path, work):
    store = store_of(tmp_path, task_events=RUN + history("SUBMIT@0", job=2, priority=0))
    assert borg.totals(store)["jobs"][0] == 2
    assert borg.totals(store, by="job")["jobs"].tolist() == [1, 1]
    assert [borg.totals(store.where(job=job))["started"][0] for job in (1, 2)] == [1, 0]
    assert [Question("tasks", n=Count(f"job <= {n}"))(store)["n"][0] for n in (1, 2)] == [1, 2]
    store_of(tmp_path, job_events=history("SUBMIT@0", job=3))
    assert borg.totals(store)["jobs"][0] == 3


def test_what_reads_a_file_or_is_a_users_code_is_computed_again(tmp_path, work):
    store, ids = (
        store_of(tmp_path, task_events=RUN + history("SUBMIT@0", job=2)),
        tmp_path / "j.csv",
    )
    condition = f"job IN (FROM '{ids}')"
    for listed in ([1], [1, 2]):
        pd.DataFrame({"job": listed}).to_csv(ids, index=False)
        own = table(lambda scope: Question("tasks", n=Count()).answer(scope))
        work.clear()
        own(store)
        assert work
        assert Question("tasks", n=Count(condition))(store)["n"][0] == len(listed)
        assert borg.totals(store, where=condition)["jobs"][0] == len(listed)


def test_a_damaged_answer_is_computed_again(tmp_path, work):
    store = store_of(tmp_path, task_events=RUN)
    right = borg.slowdown(store)
    [path] = (tmp_path / "cache/answers").iterdir()
    content = path.read_bytes()
    for place in range(0, len(content), len(content) // 5):
        path.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        work.clear()
        pd.testing.assert_frame_equal(borg.slowdown(store), right)
        assert work


def test_the_answers_used_longest_ago_make_room(tmp_path, work):
    store, folder = store_of(tmp_path, task_events=RUN), tmp_path / "cache/answers"
    folder.mkdir(parents=True)
    (folder / "old").write_bytes(bytes(999_999))
    borg.totals(store)
    assert [path.name != "old" for path in folder.iterdir()] == [True]
