"""Calibration, what-if answers and compaction."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

import trace_lib as tl
from tests.replay.test_replay import machines, task
from tests.shards import store_of
from trace_lib import plots, sim

pytestmark = pytest.mark.filterwarnings("ignore::trace_lib.TraceWarning")


def steady(folder, later_wait):
    """Every 10 s come two tasks that fill a machine each for 6 s. They wait 2 s until 200 s."""
    events = [*task(99, "SUBMIT@400")]
    for number in range(40):
        submit = 10 * number + 1
        start = submit + (2 if number < 20 else later_wait)
        for index in (0, 1):
            times = f"SUBMIT@{submit} SCHEDULE@{start} FINISH@{start + 6}"
            events += task(number + 1, times, cpu=1, machine=index + 1, index=index)
    return store_of(folder, task_events=events, machine_events=machines(1, 2))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return sim.calibrate(steady(tmp_path_factory.mktemp("steady"), later_wait=3))


def test_the_fit_and_its_held_out_error(model):
    fitted = {"keep_start": True, "latency_s": 2, "overcommit": 1, "decision_s": 0}
    assert model.options == fitted
    median = model.errors.query("measure == 'median_wait_s'").set_index("part")
    columns = ["observed", "simulated", "error", "submissions"]
    assert median.loc["fitted", columns].tolist() == [2, 2, 0, 40]
    assert median.loc["held out", columns].tolist() == [3, 2, -1, 40]


def test_the_held_out_part_has_no_say(model, tmp_path):
    other = sim.calibrate(steady(tmp_path, later_wait=0))
    assert other.options == model.options


@pytest.mark.parametrize(
    ("later_wait", "effect", "verdict"), [(3, 1.5, "reproduced"), (0, np.nan, "not reproduced")]
)
def test_an_effect_is_given_only_where_the_record_is_reproduced(
    tmp_path, later_wait, effect, verdict
):
    model = sim.calibrate(steady(tmp_path, later_wait))
    runs = sim.what_if(model, {"slower": {"latency_s": 3.5}}, seeds=2, starts=2)
    assert runs.groupby("varied")["start_h"].max()["start"] == pytest.approx(200 / 3600)
    effects = sim.what_if_effects(runs)
    row = effects.query("measure == 'median_wait_s'").squeeze()
    assert [row.effect, row.effect_high] == pytest.approx([effect] * 2, nan_ok=True)
    assert row.verdict == verdict
    if verdict == "reproduced":
        assert plots.what_if(effects, measure="median_wait_s").lines
        assert plots.model_error(model.errors).patches
        plt.close("all")
    else:
        with pytest.raises(tl.MissingDataError, match="factor of two"):
            plots.what_if(effects, measure="median_wait_s")


def test_a_fit_that_is_worse_than_none_is_not_kept(tmp_path):
    """Eight tasks queue for a machine. A latency of their lower quartile would add to the waits."""
    events = task(99, "SUBMIT@400")
    for job in range(32):
        start = job // 8 * 100 + 1 + job % 8 * 10
        times = f"SUBMIT@{job // 8 * 100 + 1} SCHEDULE@{start} FINISH@{start + 10}"
        events += task(job + 1, times, cpu=1)
    model = sim.calibrate(store_of(tmp_path, task_events=events, machine_events=machines(1)))
    assert model.options["latency_s"] == 0
    assert not model.errors["error"].any()


@pytest.mark.parametrize(
    ("scenarios", "message"),
    [({}, "by name"), ({"a": 0.5}, "by name"), ({"a": {"machines": 1}}, "machine_share")],
)
def test_bad_scenarios(model, scenarios, message):
    with pytest.raises(tl.InputError, match=message):
        sim.what_if(model, scenarios)


def test_compaction_on_paper(tmp_path):
    """Ten tasks of 0.4 at the peak, on ten machines: two fit a machine, or three at 1.25."""
    events = task(99, "SUBMIT@0 SCHEDULE@0 FINISH@10") + task(98, "SUBMIT@100")
    for job in range(1, 11):
        events += task(job, "SUBMIT@20 SCHEDULE@50 FINISH@60", cpu=0.4, machine=job)
    store = store_of(tmp_path, task_events=events, machine_events=machines(*range(1, 11)))
    table = sim.compaction(store, overcommit=[None, 1.25, 0.5], seeds=1)
    assert table["machine_share"].tolist() == [0.5, 0.4, 1]
    assert table["requested_share"].tolist() == pytest.approx([0.4, 0.32, 0.8])
    assert table["time_h"].tolist() == pytest.approx([50 / 3600] * 3)
    lenient = sim.compaction(store, pending_share=0.2, seeds=1)
    assert lenient[["machines", "pending_share"]].to_numpy().tolist() == [[4, 0.2]]
    assert plots.compaction(table).lines
    plt.close("all")
    with pytest.raises(tl.InputError, match="some may fit no machine"):
        sim.compaction(store, overcommit=0.3)
