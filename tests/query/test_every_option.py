"""What `where`, `by` and `ci` promise on every table, on random traces."""

import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.query.traces import only_jobs, random_trace
from tests.shards import store_of
from trace_lib import borg

pytestmark = pytest.mark.filterwarnings("ignore::trace_lib.TraceWarning")
few_traces = settings(max_examples=2, phases=[Phase.generate])
seeds = st.integers(1, 2**32)

# These read what other jobs did, which a selection does not hide.
WITH_CONTEXT = ("eviction_causes", "job_features", "wait_causes")
# For each table: its usual grouping, the columns that name a row, and those that add up.
ADDITIVE = {
    "slowdown": ("priority", "priority", "tasks finished not_ended censored measured"),
    "locality": ("", "job", "tasks machines"),
    "time_waste": ("", "outcome phase", "seconds share_of_cell"),
    "resource_waste": ("", "outcome", "requested_cpu_h used_cpu_h used_memory_share"),
    "task_terminations": ("", "outcome", "tasks jobs"),
    "job_terminations": ("", "outcome", "jobs"),
    "success_probability": ("", "event count", "tasks"),
    "task_outcomes": ("concurrency", "concurrency_from", "attempts jobs"),
    "job_outcomes": ("duration", "duration_s_from", "jobs"),
    "load": ("", "hour tier", "requested_cpu used_cpu_share"),
    "arrivals": ("", "hour", "jobs new_tasks resubmissions_per_h"),
    "scheduling_delay": ("tier", "tier delay_s_from", "attempts"),
    "job_usage": ("requested", "resource hours", "jobs_at_least"),
    "totals": ("", "", "jobs tasks attempts started cpu_h wait_h"),
}


@few_traces
@given(seeds, st.sets(st.integers(1, 30), min_size=8))
def test_a_selection_equals_a_store_of_only_those_jobs(tmp_path_factory, seed, jobs):
    tables = random_trace(seed)
    whole = store_of(tmp_path_factory.mktemp("whole"), **tables)
    alone = store_of(tmp_path_factory.mktemp("alone"), **only_jobs(tables, jobs))
    selected = whole.where(job=[0, *jobs])
    for name in borg.TABLES.keys() - WITH_CONTEXT:
        found, expected = (borg.TABLES[name](store, ci=0.9) for store in (selected, alone))
        pd.testing.assert_frame_equal(found, expected, check_exact=True, obj=name)


@few_traces
@given(seeds, st.sampled_from(["user", "program", "scheduling_class", "hour_of_day"]))
def test_groups_add_up_to_the_whole(tmp_path_factory, seed, attribute):
    store = store_of(tmp_path_factory.mktemp("groups"), **random_trace(seed))
    for name, (usual, keys, columns) in ADDITIVE.items():
        whole, groups = (borg.TABLES[name](store, by=by) for by in (usual, [usual, attribute]))
        assert groups[attribute].nunique() > 1, name
        found, expected = (
            table.groupby(["cell", *keys.split()], dropna=False)[columns.split()].sum()
            for table in (groups, whole)
        )
        pd.testing.assert_frame_equal(found, expected, rtol=1e-12, obj=name)


@few_traces
@given(seeds, st.sampled_from([2, 4]))
def test_intervals_are_the_same_for_any_bucket_count(tmp_path_factory, seed, buckets):
    tables = random_trace(seed, jobs=120)
    one = store_of(tmp_path_factory.mktemp("one"), **tables)
    many = store_of(tmp_path_factory.mktemp("many"), shards=2, buckets=buckets, **tables)
    for name in ADDITIVE:
        found, expected = (borg.TABLES[name](store, ci=0.95, seed=7) for store in (many, one))
        pd.testing.assert_frame_equal(found, expected, check_exact=True, obj=name)
        assert found.filter(regex="_low$").notna().any(axis=None) == (
            name not in ("locality", "totals")
        ), name
