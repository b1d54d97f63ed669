"""Which views a query reads."""

import pytest

from trace_lib.history.views import views_read_by


@pytest.mark.parametrize(
    ("query", "views"),
    [
        ("SELECT * FROM attempts a, jobs j WHERE a.job = j.job", "attempts jobs"),
        ('FROM (FROM Tasks WHERE job IN (1, 2)) AS t, "jobs"', "tasks jobs"),
        ("FROM attempts JOIN tasks USING (job, task), job_sizes", "attempts tasks job_sizes"),
        ("SELECT job, tasks FROM job_sizes GROUP BY job, tasks ORDER BY job, tasks", "job_sizes"),
        ("FROM job_sizes SELECT machines IS DISTINCT FROM tasks, tasks", "job_sizes"),
        ("FROM attempts -- it's not from usage\n WHERE program = 'from jobs'", "attempts"),
        ("FROM /* all of the */ tasks", "tasks"),
    ],
)
def test_views_are_told_from_columns_texts_and_comments(query, views):
    assert views_read_by(query) == views.split()
