"""A question either gives what one query on the whole store gives, or is refused."""

import pytest

import trace_lib as tl
from tests.query.traces import random_trace
from tests.shards import store_of
from trace_lib.query import Count, Distinct, Mean, Quantile, Question, Share

LONGEST = "SELECT job, max(running_s) AS longest FROM attempts GROUP BY job"
WITHIN_A_JOB = [
    "FROM attempts WHERE user != 'limit 3' ORDER BY cpu",
    "SELECT job, sum(cpu) AS cpu FROM job_attempts GROUP BY 1 HAVING count(*) > 2",
    'SELECT "JOB", outcome, count(*) FROM attempts GROUP BY ALL',
    "SELECT job, outcome FROM attempts GROUP BY job, ROLLUP (outcome)",
    "SELECT DISTINCT job, machine FROM attempts",
    "SELECT DISTINCT ON (job, task) * FROM attempts",
    "SELECT * EXCLUDE (cpu) REPLACE (job % 2 AS task) FROM attempts",
    "SELECT COLUMNS('cpu|memory'), job FROM attempts",
    "FROM attempts QUALIFY running_s > avg(running_s) OVER (PARTITION BY job)",
    "FROM attempts WINDOW w AS (PARTITION BY task, job) QUALIFY count(*) OVER w > 1",
    "SELECT attempts.* FROM attempts JOIN jobs USING (job) WHERE jobs.outcome = 'FAIL'",
    "FROM (SELECT job FROM jobs) FULL JOIN (SELECT job FROM tasks) USING (job)",
    "FROM (SELECT job FROM jobs) RIGHT JOIN (SELECT job FROM tasks) USING (job)",
    "FROM attempts ANTI JOIN (FROM jobs WHERE outcome = 'FAIL') USING (job)",
    f"FROM attempts NATURAL JOIN ({LONGEST}) WHERE running_s < longest",
    f"WITH l AS MATERIALIZED ({LONGEST}) FROM attempts JOIN l USING (job) WHERE wait_s < longest",
    f"WITH l(id, s) AS ({LONGEST}) FROM attempts LEFT JOIN l ON id = job AND running_s < s",
    "SELECT a.* FROM attempts a, attempts b WHERE a.job = b.job AND a.machine = b.machine",
    "SELECT a.* FROM attempts a JOIN attempts b ON (a.job, a.task) = (b.job, b.task)",
    "SELECT a.* FROM attempts a ASOF JOIN attempts b ON a.job = b.job AND a.attempt > b.attempt",
    """SELECT j.* FROM jobs j LEFT JOIN tasks t ON j.job = t.job
        LEFT JOIN attempts a ON a.job = t.job AND a.task = t.task""",
    "FROM attempts a WHERE running_s > (SELECT avg(running_s) FROM attempts WHERE job = a.job)",
    "FROM jobs WHERE NOT EXISTS (FROM attempts a WHERE a.job = jobs.job AND outcome = 'FAIL')",
    "FROM jobs j, LATERAL (SELECT task FROM tasks t WHERE t.job = j.job ORDER BY task LIMIT 2)",
    "FROM attempts WHERE job NOT IN (SELECT job FROM jobs WHERE outcome = 'FAIL')",
    "FROM attempts WHERE (job, task) IN (SELECT job, task FROM tasks WHERE outcome = 'FAIL')",
    "SELECT job FROM attempts UNION ALL SELECT job FROM jobs UNION SELECT job FROM tasks",
    "SELECT job, task FROM attempts UNION ALL BY NAME SELECT outcome, job FROM jobs",
    "SELECT job FROM tasks EXCEPT SELECT job FROM jobs WHERE outcome = 'FAIL'",
    "SELECT * EXCLUDE (id), id AS job FROM (SELECT * RENAME (job AS id) FROM jobs)",
    "SELECT * EXCLUDE (j.job) FROM jobs j JOIN tasks t ON j.job = t.job",
    "FROM (SELECT 1 AS n, job FROM jobs) UNION ALL SELECT 2, job FROM tasks",
    "FROM attempts, (VALUES (1), (2)) AS copies(copy), unnest([1, 2])",
    "FROM (VALUES (1), (2), (3)) AS wanted(job) JOIN attempts USING (job)",
    "FROM attempts JOIN (SELECT DISTINCT machine FROM machine_events) USING (machine)",
    "FROM attempts WHERE cpu < (SELECT max(cpu) FROM machine_events)",
    "FROM (SELECT job, outcome FROM attempts) PIVOT (count(*) FOR outcome IN ('FAIL', 'KILL'))",
    """WITH RECURSIVE r(job, n) AS (
        SELECT job, 0 FROM jobs UNION ALL SELECT job, n + 1 FROM r WHERE n < 2) FROM r""",
]
ACROSS_JOBS = [
    "FROM attempts WHERE running_s > (SELECT avg(running_s) FROM attempts)",
    "FROM attempts a WHERE cpu > (SELECT avg(cpu) FROM attempts b WHERE b.user = a.user)",
    "FROM attempts WHERE cpu > (SELECT avg(cpu) FROM attempts WHERE job = attempts.job)",
    "FROM attempts a WHERE EXISTS (FROM attempts b WHERE b.job = a.job OR b.cpu > a.cpu)",
    "FROM jobs WHERE parent IN (SELECT job FROM jobs)",
    "FROM jobs WHERE job IN (SELECT parent FROM jobs)",
    "FROM jobs WHERE job >= ALL (SELECT job FROM jobs)",
    "FROM attempts QUALIFY rank() OVER (ORDER BY cpu) < 9",
    "SELECT *, lag(outcome) OVER (PARTITION BY user ORDER BY job) AS before FROM jobs",
    "SELECT *, count(*) OVER (PARTITION BY job % 2) AS n FROM jobs",
    "SELECT job, sum(count(*)) OVER () AS n FROM attempts GROUP BY job",
    "SELECT user, count(*) AS n FROM attempts GROUP BY user",
    "SELECT user, min(job) AS job FROM attempts GROUP BY ALL",
    "SELECT job, count(*) AS n FROM attempts GROUP BY ROLLUP (job)",
    "SELECT DISTINCT machine AS job FROM attempts",
    "SELECT DISTINCT ON (user) * FROM jobs",
    "SELECT * REPLACE (parent AS job) FROM jobs",
    "SELECT parent AS job, * FROM jobs",
    "SELECT * EXCLUDE (job) RENAME (parent AS job) FROM jobs",
    "FROM attempts JOIN attempts b USING (machine)",
    "FROM attempts a JOIN attempts b ON a.job = a.job",
    "FROM attempts a JOIN attempts b ON a.job = b.job OR a.machine = b.machine",
    "FROM jobs child JOIN jobs parent ON child.parent = parent.job",
    "FROM jobs JOIN (SELECT parent, job FROM jobs) AS children(job, child) USING (job)",
    "FROM (FROM (SELECT job, parent FROM jobs)) AS children(child, job)",
    "SELECT * EXCLUDE (j.job) FROM jobs j LEFT JOIN tasks t ON j.job = t.job",
    "FROM attempts POSITIONAL JOIN (FROM range(9))",
    "FROM attempts a ASOF JOIN attempts b ON a.end_time > b.end_time WHERE a.job = b.job",
    "WITH m AS (SELECT avg(cpu) AS mean FROM attempts) FROM attempts, m WHERE cpu > mean",
    "WITH machine_states AS (FROM attempts) FROM attempts JOIN machine_states USING (machine)",
    "FROM machine_events LEFT JOIN attempts USING (machine)",
    "FROM attempts RIGHT JOIN machine_events USING (machine)",
    "SELECT t.job FROM jobs j LEFT JOIN tasks t ON j.job = t.job GROUP BY ALL",
    "FROM attempts, unnest((SELECT list(cpu) FROM attempts))",
    "FROM attempts, query('SELECT avg(cpu) FROM attempts')",
    "SELECT job FROM attempts UNION ALL SELECT 0",
    "SELECT job, parent FROM jobs UNION SELECT parent, job FROM jobs",
    "FROM attempts PIVOT (min(job) FOR outcome IN ('FAIL' AS job) GROUP BY user)",
    "WITH unused AS (FROM attempts) SELECT machine AS job FROM machine_events",
    "FROM (FROM attempts OFFSET 3)",
    "FROM attempts FETCH FIRST 3 ROWS ONLY",
    "(FROM attempts UNION ALL FROM attempts) LIMIT 10%",
    "FROM attempts TABLESAMPLE reservoir(3)",
    "FROM attempts WHERE random() < 0.5",
]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return store_of(tmp_path_factory.mktemp("within"), buckets=2, **random_trace(1))


@pytest.mark.parametrize("rows", WITHIN_A_JOB)
def test_a_query_within_jobs_equals_one_on_the_whole_store(store, rows):
    expected = store.sql(f"SELECT count(*) AS n, count(DISTINCT job) AS jobs FROM ({rows})")
    found = Question(rows, n=Count())(store)
    assert found[["n", "jobs"]].to_numpy().tolist() == expected.to_numpy().tolist()


@pytest.mark.parametrize("rows", ACROSS_JOBS)
def test_a_query_across_jobs_is_refused_whatever_the_store(rows):
    with pytest.raises(tl.InputError, match="each part of the store") as refusal:
        Question(rows, n=Count())
    assert len(str(refusal.value)) < 400


@pytest.mark.parametrize("sql", ["cpu > avg(cpu) OVER ()", "cpu > (SELECT avg(cpu) FROM attempts)"])
def test_measures_and_what_is_left_out_are_checked_too(sql):
    measures = [Count(sql), Share("true", where=sql), Mean(sql), Distinct(sql), Quantile(sql, 1)]
    for keywords in [{"left_out": {"large": sql}}, *({"value": m} for m in measures)]:
        with pytest.raises(tl.InputError, match=r"cannot compare different jobs.*Store\.sql"):
            Question("attempts", **keywords)


def test_a_measure_can_compare_the_rows_of_one_job(store):
    first = Count("row_number() OVER (PARTITION BY job) = 1")
    table = Question("attempts", first=first)(store)
    assert table["first"][0] == table["jobs"][0] > 1


def test_broken_sql_is_refused_at_once():
    with pytest.raises(tl.InputError, match="not valid SQL: syntax error"):
        Question("FROM attempts WHERE", n=Count())
