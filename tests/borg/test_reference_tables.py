"""The tables on real data, against answers computed elsewhere."""

import pandas as pd
import pytest

import trace_lib as tl
from trace_lib import borg

pytestmark = pytest.mark.filterwarnings("ignore::trace_lib.TraceWarning")


def assert_answer(table, answer, keys):
    expected = pd.read_csv(answer).sort_values(keys, ignore_index=True)
    found = table[expected.columns].sort_values(keys, ignore_index=True)
    pd.testing.assert_frame_equal(found, expected, rtol=1e-9, atol=0)


@pytest.mark.parametrize("excerpt", ["first-part", "seven-hours"])
@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("time_waste", ["outcome", "phase"]),
        ("task_terminations", ["outcome"]),
        ("success_probability", ["event", "count"]),
    ],
)
@pytest.mark.parametrize("compat", [False, True])
def test_2011_tables(real_store, reference, excerpt, name, keys, compat):
    answer = reference / f"expected/borg2011-{excerpt}/{'.' if compat else 'corrected'}/{name}.csv"
    assert_answer(borg.TABLES[name](real_store(excerpt), compat=compat), answer, keys)


def test_2011_machines(real_store, reference):
    answer = reference / "expected/borg2011-first-part/machines.csv"
    assert_answer(borg.machines(real_store("first-part")), answer, ["cpu", "memory"])


def test_2011_machine_shares_are_the_published_ones(real_store):
    published = borg.published("machines").dropna(subset="machine_share")
    ours = borg.machines(real_store("first-part")).head(len(published))
    assert list(ours["memory"].round(2)) == list(published["memory"])
    assert list(ours["machine_share"]) == pytest.approx(list(published["machine_share"]), abs=5e-4)


@pytest.mark.parametrize("form", ["machines-json", "machines-parquet"])
def test_cell_a_has_10001_machines(reference, tmp_path, form):
    store = tl.ingest(reference / "data/borg2019" / form, tmp_path, cell="a")
    assert borg.machines(store)["machines"].sum() == 10_001


def test_one_job_holds_most_terminations_of_seven_hours(real_store):
    table = borg.task_outcomes(real_store("seven-hours"), by="cpu_request", bins=[0])
    assert table["largest_job_share"].round(2).tolist() == [0.71]


def test_a_month_of_machine_events_gives_only_the_hours_that_have_tasks(real_store):
    table = borg.load(real_store("seven-hours"), step="1h", partial=True)
    assert table["hour"].unique().tolist() == list(range(327, 335))
    assert table["capacity_cpu"].between(6400, 6700).all()
    assert table["used_cpu_share"].isna().all()


def test_published_figures_are_copied_rightly(reference):
    source = pd.read_csv(reference / "expected/published.csv").query("cell == 'all'")

    def printed(artifact, year, metric):
        chosen = (source.artifact == artifact) & (source.trace == year) & (source.metric == metric)
        return source.loc[chosen, "value"]

    for year, by in ((2011, "priority"), (2019, "tier")):
        ours = borg.published("slowdown", by=by)
        theirs = [printed("slowdown", year, m) for m in ("pct_finished", "mean_slowdown")]
        pairs = zip((100 * ours["finished_share"]).round(2), ours["mean_slowdown"], strict=True)
        assert sorted(pairs) == sorted(zip(*theirs, strict=True))
    assert borg.published("task_terminations")["mean_terminations"].tolist() == [
        *printed("table_iii", 2011, "mean_events"),
        *printed("table_iii", 2019, "mean_events"),
    ]
    success = 100 * borg.published("success_probability")["success_share"]
    assert list(success) == pytest.approx(list(printed("figure_v", 2019, "p_success")))
    events = 100 * borg.published("machines")["event_share"].dropna()
    assert list(events) == pytest.approx(
        list(printed("machine_configs", 2019, "pct_machines")[1:6]), abs=1e-6
    )
