import numpy as np
import pandas as pd
import pytest

from tests.plots.test_trace_figures import legend_of, notes, table_of, ticks
from trace_lib import InputError, MissingDataError, plots, sim


def boxes(ax):
    return [path.get_extents() for path in ax.collections[0].get_paths()]


@pytest.fixture(scope="module")
def run():
    return sim.simulate(sim.generate_workload(4, seed=1))


def test_gantt_boxes_have_the_area_of_the_work_and_never_overlap():
    schedule = sim.simulate(sim.generate_workload(40, kind="batch", seed=1), "sjf").schedule
    drawn = boxes(plots.gantt(schedule))
    work = schedule.eval("cpu * (end - start)").sum()
    assert sum(box.width * box.height for box in drawn) == pytest.approx(work)
    assert max(box.y1 for box in drawn) <= 128
    assert all(sum(box.fully_overlaps(other) for other in drawn) == 1 for box in drawn)


def test_a_large_gantt_stacks_its_largest_jobs_and_the_others():
    # Machine 0 is full throughout, and machine 1 is half full for the first half.
    rows = [(0, 0, 0, 10, 1)] * 4000 + [(1 + n % 20, 1, 0, 5, 1) for n in range(2000)]
    ax = plots.gantt(pd.DataFrame(rows, columns=["job", "machine", "start", "end", "cpu"]))
    stairs = [patch.get_data() for patch in ax.patches]
    areas = [np.sum((top - floor) * np.diff(edges)) for top, edges, floor in stairs]
    assert legend_of(ax) == [*(f"Job {n}" for n in range(6)), "others"]
    assert np.divide(areas, areas[0]) == pytest.approx([1, *[1 / 80] * 5, 15 / 80], rel=0.01)


def test_a_ranking_has_the_largest_first_with_their_values():
    table = table_of(["user"], user=[*"abc"], cpu_h=[10, 3000, 200], jobs=1)
    ax = plots.ranking(table, column="cpu_h", top=2)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["b", "c"]
    assert [text.get_text().strip() for text in ax.texts] == ["3k", "200"]
    with pytest.raises(MissingDataError, match="User is unknown"):
        plots.ranking(table[:1].assign(user=None), column="cpu_h")


def test_a_moldable_gantt_sets_gpus_apart_and_shows_idle_lanes():
    blocks = pd.DataFrame(
        [("$a$", "cpu", 1, 2, 0, 4), ("b", "gpu", 0, 1, 1, 5)],
        columns=["task", "device", "first_unit", "units", "start", "end"],
    )
    ax = plots.gantt(blocks, cores=4, gpus=2)
    on_cores, on_gpu = boxes(ax)
    assert on_cores.extents.tolist() == [0, 1, 4, 3]
    assert on_gpu.y0 > 4
    assert [label.get_text() for label in ax.get_yticklabels()][-3:] == ["Core 3", "GPU 0", "GPU 1"]
    assert ax.texts[0].get_text() == r"\$a\$"


def test_plots_over_time_draw_the_timeline_and_its_origin(run):
    timeline = run.timeline(steps=7)
    for plot, column in [
        (plots.utilisation, "cpu_utilisation"),
        (plots.queue_length, "queue_length"),
    ]:
        ax = plot(timeline)
        assert ax.lines[0].get_ydata()[:-1].tolist() == timeline[column].tolist()
        assert ax.texts[0].get_text() == "Synthetic data"


def test_the_slowdown_distribution_has_a_line_per_policy():
    jobs = pd.DataFrame({"policy": ["a", "a", "b"], "bounded_slowdown": [4, 1, 2]})
    lines = plots.slowdown_distribution(jobs).lines
    assert lines[0].get_xydata().tolist()[1:] == [[1, 0.5], [4, 1]]
    assert len(lines) == 2


def test_differences_are_drawn_best_first():
    runs = sim.compare([sim.generate_workload(5, seed=s) for s in (1, 2)], ["first_fit", "sjf"])
    summary = sim.paired_differences(runs)
    points = plots.policy_differences(summary).lines[0]
    assert list(points.get_xdata()) == sorted(summary["difference"])


def test_the_wrong_table_is_refused(run):
    with pytest.raises(InputError, match="Unknown column 'start'"):
        plots.gantt(run.jobs)


def test_a_gantt_chart_marks_failures_and_outages_in_hours():
    tasks = pd.DataFrame({"job": [1, 2], "submit": 0, "duration": 36_000, "gpu": 8})
    jobs = sim.Workload(tasks.assign(fail_after=[[3600], []]), cluster=sim.Cluster(3, gpu=8))
    outages = pd.DataFrame({"machine": [1], "down": [7200], "up": [None]})
    ax = plots.gantt(sim.simulate(jobs, outages=outages).schedule, outages=outages)
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels == ["Evicted", "Failed", "Machine down"]
    assert [line.get_xydata().tolist() for line in ax.lines] == [[[7200, 1]], [[3600, 0]]]
    assert (7200, "2 h") in zip(ax.get_xticks(), ticks(ax), strict=True)


def test_a_run_on_gpus_alone_draws_their_utilisation():
    run = sim.simulate(sim.generate_workload(5, kind="gpu", seed=1))
    assert plots.utilisation(run.timeline()).get_ylabel() == "GPU in use"


def test_moldable_algorithms_are_drawn_at_their_means():
    runs = pd.DataFrame({"algorithm": [*"aab"], "makespan_over_bound": [1, 2, 1.25], "tasks": 9})
    assert list(plots.moldable_makespans(runs).lines[0].get_xdata()) == [1.5, 1.25]
    assert list(plots.moldable_makespans(runs, by="tasks").lines[0].get_ydata()) == [1.5]


def test_a_shared_axis_holds_the_slowdowns_of_every_panel():
    axes = plots.subplots(1, 2, sharex=True)[1]
    for ax, worst in zip(axes, (3, 500), strict=True):
        plots.slowdown_distribution(pd.DataFrame({"policy": "a", "bounded_slowdown": [worst]}), ax)
    assert axes[0].get_xlim()[1] >= 500


def test_a_schedule_with_shared_gpus_is_drawn_by_machine():
    tasks = pd.DataFrame({"job": ["a", "b"], "submit": 0, "duration": 9, "cpu": 1, "gpu": 0.5})
    run = sim.simulate(sim.Workload(tasks, cluster=sim.Cluster(1, gpu=1)))
    ax = plots.gantt(run.schedule)
    assert ax.get_ylabel() == "GPUs"
    assert sorted(text.get_text() for text in ax.texts) == ["a", "b"]  # and no label of origin


def test_a_short_queue_stays_visible_beside_a_long_one():
    steps = pd.DataFrame({"policy": ["first_fit", "easy"], "start": 0, "end": 9})
    assert plots.queue_length(steps.assign(queue_length=[30, 9])).get_yscale() == "linear"
    ax = plots.queue_length(steps.assign(queue_length=[900, 9]))
    assert ax.get_yscale() == "symlog"
    assert legend_of(ax) == ["EASY", "First fit"]


def test_seconds_are_shown_in_a_unit_that_suits_the_view():
    ax = plots.measure(table_of(["user"], user=["a"], mean_wait_s=36_000), column="mean_wait_s")
    assert ax.get_ylabel() == "Mean wait"
    for top, tick in ((37_000, (36_000, "10 h")), (1300, (1200, "20 min"))):
        ax.set_ylim(0, top)
        assert tick in [(y.get_position()[1], y.get_text()) for y in ax.get_yticklabels()]


def test_what_a_plot_moves_or_drops_is_in_its_caption():
    levels = {"p5": 0, "p25": 2, "median": 3, "p75": 4, "p95": 5, "largest_job_share": 0.9}
    said = notes(plots.spread(table_of(["user"], user=["a"], **levels), label="Wait", seconds=True))
    assert "drawn at 1 s" in said and "mostly one job" in said
    changes = {"change": [0.1, None], "change_low": 0, "change_high": 0.2, "measure": "mean_wait_s"}
    effects = table_of(["tier", "scenario"], tier=["free", "batch"], scenario="more", **changes)
    assert "not drawn" in notes(plots.what_if(effects))
    assert "not drawn" not in notes(plots.what_if(effects[:1]))


def test_a_sweep_names_its_metrics_and_parts_its_whiskers():
    points = {"load": [1, 2] * 4, "policy": list("aabb") * 2, "d": 1, "d_low": 0, "d_high": 2}
    table = table_of(["metric", "policy"], metric=["makespan"] * 4 + ["utilisation"] * 4, **points)
    ax = plots.sweep_response(table, x="load", y="d", hue="policy")
    assert ax.get_title() == "Makespan (s)"
    assert [own.get_segments()[0][0, 0] for own in ax.collections] == pytest.approx(
        [0.9625, 1.0375]
    )


def test_a_sweep_of_paired_differences_says_what_changes_and_against_what():
    points = {"load": [1, 2] * 4, "policy": ["fcfs", "fcfs", "sjf", "sjf"] * 2, "difference": 1.0}
    metrics = ["makespan"] * 4 + ["utilisation"] * 4
    table = table_of(["policy", "metric"], metric=metrics, baseline="fcfs", **points)
    ax = plots.sweep_response(table, x="load", y="difference")
    labels = [each.get_ylabel() for each in ax.figure.axes]
    assert labels == ["Change in makespan (s)", "Change in utilisation"]
    assert notes(ax) == "The baseline is FCFS."
