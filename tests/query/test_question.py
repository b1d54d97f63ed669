import inspect
import io
import math

import pandas as pd
import pytest

import trace_lib as tl
from tests.shards import history, store_of
from trace_lib import borg
from trace_lib.history.caveats import caveats_of
from trace_lib.query import Count, Distinct, Mean, Quantile, Question, Share, Sum

ODD_NAME = "x' OR 'a' = 'a"


@pytest.fixture(scope="module", params=[1, 4], ids="{} buckets".format)
def store(request, tmp_path_factory):
    """Job 1 has a task that begins on each of two days. Job 3 has no events of its own."""
    return store_of(
        tmp_path_factory.mktemp("questions"),
        buckets=request.param,
        task_events=[
            *history("SUBMIT@0 SCHEDULE@2 FAIL@12 SUBMIT@90000", job=1, cpu=0.5, machine=1),
            *history("SCHEDULE@90000 FINISH@90020", job=1, machine=2),
            *history("SUBMIT@90000 SCHEDULE@90005 FAIL@90035", job=1, task=1, machine=2),
            *history("QUEUE@3600 SCHEDULE@3600 KILL@3640", job=2, priority=200, machine=1),
            *history("SUBMIT@before SCHEDULE@before", job=3, priority=103, machine=1),
        ],
        job_events=[
            *history("SUBMIT@0 FAIL@90040", job=1, priority=0, user="ann", scheduling_class=2),
            *history("QUEUE@3600 KILL@3640", job=2, user=ODD_NAME, collection_logical_name="p"),
        ],
        machine_events=history("ADD@before REMOVE@3640 ADD@4000", machine=1, cpu=1.0, memory=1.0),
    )


RUNS = Question(
    "attempts",
    left_out={"not_ended": "not_ended"},
    attempts=Count(),
    failed=Count("outcome = 'FAIL' -- a comment ends with its line"),
    fail_share=Share("outcome = 'FAIL'"),
    running_h=Sum("running_s", per=3600),
    mean_wait_s=Mean("wait_s", where="outcome = 'FAIL'"),
    median_s=Quantile("running_s", 0.5),
    least_s=Quantile("-running_s", 0),
    machines=Distinct("machine"),
)


def test_every_measure_on_paper(store, rows):
    table = RUNS(store)
    columns = "attempts failed fail_share mean_wait_s median_s least_s machines not_ended"
    assert rows(table, columns) == [(4, 2, 0.5, 3.5, 20, -40, 2, 1)]
    assert table["running_h"][0] == 100 / 3600
    assert rows(table, "jobs largest_job largest_job_share") == [(2, 1, 0.75)]
    assert table.attrs["left_out"] == {"x": {"attempts not ended": 1}}


def test_rows_without_a_value_are_counted(store):
    table = Question("attempts", mean_s=Mean("running_s"))(store, by="tier")
    assert table.attrs["left_out"] == {"x": {"rows without a value for mean_s": 1}}


def test_a_question_groups_by_attributes_and_by_its_own_columns(store, rows):
    assert rows(RUNS(store, by="user,outcome"), "user outcome attempts") == [
        ("ann", "FAIL", 2),
        ("ann", "FINISH", 1),
        (ODD_NAME, "KILL", 1),
    ]
    binned = RUNS(store, by="running_s", bins=[30])
    assert rows(binned, "running_s_from running_s_to attempts") == [(0, 30, 2), (30, math.inf, 2)]


def test_histories_have_their_owners_and_their_clock(store, rows):
    columns = "job task user program scheduling_class priority tier begin_h day hour_of_day weekday"
    assert rows(store.sql("FROM tasks ORDER BY job, task"), columns) == [
        (1, 0, "ann", None, 2, 0, "free", 0, 0, 0, 2),
        (1, 1, "ann", None, 2, 0, "free", 25, 1, 1, 3),
        (2, 0, ODD_NAME, "p", None, 200, "production", 1, 0, 1, 2),
        (3, 0, None, None, None, 103, "batch", None, None, None, None),
    ]
    assert rows(store.sql("FROM jobs ORDER BY job"), "user priority") == [
        ("ann", 0),
        (ODD_NAME, 200),
    ]


def test_a_selection_takes_whole_tasks_or_whole_jobs(store, rows):
    early = store.where("day = 0")
    assert rows(RUNS(early, by="job"), "job attempts") == [(1, 2), (2, 1)]
    assert rows(borg.job_terminations(early), "outcome mean_tasks") == [("FAIL", 2), ("KILL", 1)]
    assert len(early.sql("FROM task_events")) == 9
    assert RUNS(early, where="job != 2").attrs["caveats"][0].text == "where day = 0 AND job != 2"


def test_a_machines_context_counts_every_task(store, rows):
    table = borg.task_outcomes(store.where(job=2), by="concurrency")
    assert rows(table, "concurrency_from attempts") == [(1, 1)]


@pytest.mark.parametrize(
    ("arguments", "keywords", "jobs"),
    [
        ([], {"user": ODD_NAME}, [2]),
        (["user = ? AND '?' != ?", [ODD_NAME, "é"]], {}, [2]),
        (["job IN $jobs -- ?", {"jobs": pd.Series([1, 3])}], {}, [1, 3]),
        ([["job = 1 OR job = 2", "job > 1"]], {}, [2]),
        ([], {"user": ["ann", None], "job": {"1", "2", "3"}}, [1, 3]),
        ([], {"priority": range(100, 201)}, [2, 3]),
    ],
)
def test_values_stay_values(store, arguments, keywords, jobs):
    found = store.where(*arguments, **keywords).sql("SELECT DISTINCT job FROM tasks ORDER BY job")
    assert found["job"].tolist() == jobs


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda s: s.where(usr="ann"), "Did you mean 'user'"),
        (lambda s: s.where("outcome = 'FAIL'"), "outcome.*attributes are: job, user"),
        (lambda s: s.where("job = 9"), "No task or job meets job = 9.*attributes are"),
        (lambda s: s.where(tier=[]), "No task or job meets"),
        (lambda s: s.where("job = 1) OR (true"), "not one SQL condition"),
        (lambda s: s.where("job = ?"), "1 placeholders"),
        (lambda s: borg.slowdown(s, by="usr"), "Choose from: job, user"),
        (lambda s: borg.slowdown([s.where(job=1), s]), "different selections"),
        (lambda s: s.sql("SELECT user FROM machine_events"), "no user column"),
        (lambda s: s.sql("FROM taks"), "The views are: jobs"),
        (lambda s: Question("FROM attempts USING SAMPLE 3"), r"hash\(job\)"),
        (lambda s: Question("attempts", n=Count("outcome = 'fail'")), "Choose from: EVICT"),
        (lambda s: Question("attempts", n=Count("tier = 'bach'"))(s), "Did you mean 'batch'"),
        (lambda s: Question("tasks", needs=["retry"])(s), "Did you mean 'retries'"),
        (lambda s: Question("attempt"), "Did you mean 'attempts'"),
        (lambda s: Question("tasks", n=Mean("colour"))(s), "colour.*The columns are: job"),
        (lambda s: Question("tasks", n="count(*)"), "no measure"),
        (lambda s: Question("tasks", tier=Count())(s, by="tier"), "two columns"),
        (lambda s: s.job(9), "no job 9"),
    ],
)
def test_mistakes_get_a_short_message(store, ask, message):
    with pytest.raises(tl.InputError, match=message) as refusal:
        ask(store)
    assert len(str(refusal.value)) < 700


def test_a_selection_is_checked_once_and_on_the_chosen_cells(tmp_path):
    for cell in "cb":
        events = history("SUBMIT@0", job=1, priority=0) + history("SUBMIT@0", job=2)
        store = store_of(tmp_path, cell=cell, task_events=events)
    with pytest.warns(tl.TraceWarning) as said:
        borg.totals(store, where="priority != 9", cells="b")
    undecided = [str(warning.message) for warning in said if "unknown" in str(warning.message)]
    assert [text[:6] for text in undecided] == ["Cell b"]


def test_a_view_that_only_a_measure_reads_is_needed_too(tmp_path):
    store = store_of(tmp_path, task_events=history("SUBMIT@0", job=1))
    with pytest.raises(tl.MissingDataError, match="collection_events"):
        Question("tasks", of_jobs=Count("job IN (SELECT job FROM jobs)"))(store)


def test_top_jobs(store, rows):
    assert rows(borg.top_jobs(store, n=2), "job user attempts fail share rank") == [
        (1, "ann", 3, 2, 0.6, 1),
        (2, ODD_NAME, 1, 0, 0.2, 2),
    ]
    assert rows(borg.top_jobs(store, by=["kill", "tier"]), "tier job share") == [
        ("production", 2, 1)
    ]


def test_totals(store, rows):
    columns = "jobs users tasks attempts started not_ended gpu_h"
    assert rows(borg.totals(store), columns) == [(3, 2, 4, 5, 5, 1, None)]
    table = borg.totals(store, by="state")
    assert rows(table, "state attempts") == [("FAIL", 2), ("FINISH", 1), ("KILL", 1), (None, 1)]
    # Only the first task of job 1 states a request.
    assert list(3600 * table["cpu_h"].fillna(-1 / 3600)) == pytest.approx([-1, 10, -1, -1])
    assert list(3600 * borg.totals(store, by="state", partial=True)["cpu_h"]) == [5, 10, 0, 0]
    assert list(3600 * table["wait_h"]) == pytest.approx([7, 0, 0, 0])


def test_one_jobs_and_one_machines_history(store, rows):
    assert rows(store.job(2), "time_s task event") == [
        (3600, None, "QUEUE"),
        (3600, 0, "QUEUE"),
        (3600, 0, "SCHEDULE"),
        (3640, None, "KILL"),
        (3640, 0, "KILL"),
    ]
    assert rows(store.machine(1), "time_s job event") == [
        (-math.inf, None, "ADD"),
        (-math.inf, 3, "SCHEDULE"),
        (2, 1, "SCHEDULE"),
        (12, 1, "FAIL"),
        (3600, 2, "SCHEDULE"),
        (3640, 2, "KILL"),
        (3640, None, "REMOVE"),
        (4000, None, "ADD"),
    ]


def test_sql_joins_a_frame_of_the_users(store):
    teams = pd.DataFrame({"user": ["ann"], "team": ["search"]})
    found = store.sql(
        "SELECT team, count(*) FROM tasks JOIN teams USING (user) GROUP BY 1", teams=teams
    )
    assert found.to_numpy().tolist() == [["search", 2]]


def test_the_commands_take_the_same_options(cli, store):
    place = ["--store", store.paths[0], "--where", "job != 3", "--where", "day < 9"]
    result = cli("table", "task_outcomes", *place, "--by", "tier,user", "--ci", "0.95")
    table = pd.read_csv(io.StringIO(result.stdout))
    assert table[["tier", "attempts"]].to_numpy().tolist() == [["free", 3], ["production", 1]]
    assert "fail_share_low" in table
    assert cli("sql", "SELECT count(*) AS n FROM tasks", *place).stdout == "n\n3\n"
    left_out = cli("table", "task_terminations", "--store", store.paths[0]).stderr
    assert "1 tasks not ended" in left_out


def test_a_share_is_of_the_rows_that_it_can_judge(store):
    table = Question("attempts", fail_share=Share("outcome = 'FAIL'"))(store)
    assert table["fail_share"][0] == 2 / 4
    assert table.attrs["left_out"] == {"x": {"rows without a value for fail_share": 1}}


def test_a_sum_with_unknown_values_is_empty(store):
    question = Question("attempts", seconds=Sum("running_s"))
    with pytest.warns(tl.TraceWarning, match="1 rows without a value for seconds"):
        assert math.isnan(question(store)["seconds"][0])
    taken = question(store, partial=True)
    assert (taken["seconds"][0], taken.attrs["caveats"][0].kind) == (100, "partial")


def test_a_mean_takes_a_weight(store):
    # Waits of 2, 0, 5 and 0 s, before runs of 10, 20, 30 and 40 s.
    table = Question("attempts", wait_s=Mean("wait_s", weight="running_s"))(store)
    assert table["wait_s"][0] == pytest.approx((2 * 10 + 5 * 30) / 100)


@pytest.mark.parametrize(
    ("query", "condition", "count"),
    [
        ("attempts", "running_s > (SELECT avg(running_s) FROM attempts)", 2),
        ("SELECT *, rank() OVER (ORDER BY running_s) AS place FROM attempts", "place = 1", 1),
        ("FROM attempts ORDER BY running_s LIMIT 3", "true", 3),
        ("SELECT DISTINCT ON (machine) * FROM attempts", "true", 2),
        (
            "SELECT a.* FROM attempts a JOIN attempts b USING (machine) WHERE a.job < b.job",
            "true",
            3,
        ),
        ("SELECT min(job) AS job FROM attempts", "true", 1),
    ],
)
def test_sql_that_compares_jobs_sees_the_whole_cell(store, query, condition, count):
    assert Question(query, n=Count(condition))(store)["n"].tolist() == [count]


def test_selections_lie_side_by_side_each_with_its_own_caveat(store, rows):
    table = RUNS({"all": store, "calm": store.where("job != 2")})
    assert rows(table, "selection attempts") == [("all", 4), ("calm", 3)]
    assert caveats_of(table[table["selection"] == "all"]) == []
    assert [caveat.text for caveat in caveats_of(table[1:])] == ["where job != 2"]


def test_tab_completion_sees_the_options_and_no_modules():
    assert {"by", "where", "ci", "pool"} <= {*inspect.signature(borg.slowdown).parameters}
    assert {"by", "where", "ci", "pool"} <= {*inspect.signature(RUNS).parameters}
    with pytest.raises(AttributeError, match=r"Did you mean .*task_outcomes"):
        borg.outcomes  # noqa: B018


def test_a_study_hands_its_options_to_each_table(store):
    options = {"cells": ["x"], "where": ["job < 3"], "ci": 0.9, "compat": True}
    study = tl.Study(store, by="user", **options)
    assert study.table(borg.slowdown, "tier").equals(
        borg.slowdown(store, by="user,tier", **options)
    )
    assert "outcome" in study.table(borg.locality)


def test_a_division_by_zero_is_named(store):
    with pytest.raises(tl.InputError, match="nullif"):
        Question("attempts", stretch=Mean("running_s / wait_s"))(store)
