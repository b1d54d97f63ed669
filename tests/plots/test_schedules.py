import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from trace_lib import InputError, TraceWarning, plots, sim


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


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


def test_a_large_gantt_is_one_image_that_shows_the_load():
    # Machine 0 is full throughout, and machine 1 is half full for the first half.
    rows = [(0, 0, 0, 10, 1)] * 4000 + [(1, 1, 0, 5, 1)] * 2000
    ax = plots.gantt(pd.DataFrame(rows, columns=["job", "machine", "start", "end", "cpu"]))
    busy = ax.images[0].get_array()[..., 3] > 0
    lower, upper = np.array_split(busy, 2)
    assert not ax.collections
    assert upper.sum() / lower.sum() == pytest.approx(1 / 4, abs=0.01)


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
        assert ax.patches[0].get_data().values.tolist() == timeline[column].tolist()
        assert ax.figure.texts[0].get_text() == "Synthetic data"


def test_the_slowdown_distribution_has_a_line_per_policy():
    jobs = pd.DataFrame({"policy": ["a", "a", "b"], "bounded_slowdown": [4, 1, 2]})
    lines = plots.slowdown_distribution(jobs).lines
    assert lines[0].get_xydata().tolist() == [[1, 0], [1, 0.5], [4, 1]]
    assert [line.get_label() for line in lines] == ["a", "b"]


def test_differences_are_drawn_with_the_bound():
    runs = sim.compare([sim.generate_workload(5, seed=s) for s in (1, 2)], ["first_fit", "sjf"])
    summary = sim.paired_differences(runs)
    _, points, bound = plots.policy_differences(summary).lines
    assert list(points.get_xdata()) == sorted(summary["difference"])
    assert bound.get_xdata()[0] == pytest.approx(summary["lower_bound"][0] - summary["mean"][0])


def test_the_wrong_table_is_refused(run):
    with pytest.raises(InputError, match=r"Run\.timeline"):
        plots.utilisation(run.schedule)
    with pytest.raises(InputError, match="no column 'machine'"):
        plots.gantt(run.jobs)


def test_a_gantt_chart_marks_failures_and_outages_in_hours():
    tasks = pd.DataFrame({"job": [1, 2], "submit": 0, "duration": 36_000, "gpu": 8})
    jobs = sim.Workload(tasks.assign(fail_after=[[3600], []]), cluster=sim.Cluster(3, gpu=8))
    outages = pd.DataFrame({"machine": [1], "down": [7200], "up": [None]})
    ax = plots.gantt(sim.simulate(jobs, outages=outages).schedule, outages=outages)
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels == ["Evicted", "Failed", "Machine down"]
    assert [line.get_xydata().tolist() for line in ax.lines] == [[[7200, 1]], [[3600, 0]]]
    assert (ax.get_xlabel(), ax.xaxis.get_major_formatter()(7200)) == ("Time (hours)", "2")


def test_a_run_on_gpus_alone_draws_their_utilisation():
    run = sim.simulate(sim.generate_workload(5, kind="gpu", seed=1))
    assert plots.utilisation(run.timeline()).get_ylabel() == "GPUs in use"


def test_a_gantt_chart_names_each_of_a_few_lanes_and_counts_what_it_cannot_draw():
    machines = [*range(10), 13]
    schedule = pd.DataFrame({"job": 1, "machine": machines, "start": 0, "end": 1, "gpu": machines})
    with pytest.warns(TraceWarning, match="1 of 11 attempts hold no gpu"):
        ax = plots.gantt(schedule)
    assert [int(label.get_text()) for label in ax.get_yticklabels()] == machines


def test_a_mean_of_runs_is_arithmetic_on_an_axis_that_is_already_logarithmic():
    ax = plots.subplots()[1]
    ax.set_yscale("log")
    runs = pd.DataFrame({"load": [1, 1, 2, 2, 2], "wait_s": [1, 100, 0.1, 0.1, 0.1]})
    plots.sweep_response(runs, ax, x="load", y="wait_s")
    assert ax.lines[0].get_ydata() == pytest.approx([50.5, 0.1])
    assert plots.sweep_response(runs, x="load", y="wait_s").lines[0].get_ydata()[1] == 0.1


def test_a_shared_axis_holds_the_slowdowns_of_every_panel():
    axes = plots.subplots(1, 2, sharex=True)[1]
    for ax, worst in zip(axes, (3, 500), strict=True):
        plots.slowdown_distribution(pd.DataFrame({"policy": "a", "bounded_slowdown": [worst]}), ax)
    assert axes[0].get_xlim()[1] >= 500
