"""What the plots draw, on tables that can be checked on paper, and that they take any grouping."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb

import trace_lib as tl
from tests.shards import history, store_of
from trace_lib import borg, plots
from trace_lib.plots.drawing import drawing_of


def table_of(by, **columns):
    table = pd.DataFrame(columns)
    table.attrs["by"] = by
    return table


def legend_of(ax):
    legend = ax.get_legend() or ax.figure.legends[0]
    return sorted(text.get_text() for text in legend.get_texts())


def heights(ax):
    return [[round(bar.get_height(), 6) for bar in bars] for bars in ax.containers]


def ticks(ax):
    return [label.get_text() for label in ax.get_xticklabels()]


def notes(ax):
    return " ".join(drawing_of(ax.figure).notes)


ENDS = table_of(
    ["tier"],
    tier=["production", "free"],
    attempts=[10, 40],
    not_ended=[90, 0],
    jobs=[20, 20],
    finish_share=[0.5, 0.25],
    fail_share=[0.5, 0.75],
)


def test_what_has_not_ended_is_a_part_of_the_bar():
    ax = plots.outcomes(ENDS)
    assert ticks(ax) == ["free", "production"]
    assert heights(ax) == [[0.25, 0.05], [0.75, 0.05], [0, 0.9]]
    assert legend_of(ax) == ["FAIL", "FINISH", "not ended"]
    assert not ax.texts and not ax.get_title() and not notes(ax)
    assert [text.get_text() for text in plots.outcomes(ENDS, sizes=True).texts] == ["40", "100"]


def test_stars_and_little_data_are_explained_and_can_be_turned_off():
    table = ENDS.assign(jobs=[9, 20], largest_job_share=0.9)
    ax = plots.outcomes(table)
    assert [(text.get_text(), text.xy) for text in ax.texts] == [("*", (0, 1))]
    assert [bar.get_alpha() for bar in ax.containers[0]] == [None, 0.35]
    assert "star" in notes(ax) and "Pale" in notes(ax)
    plots.use_style(stars=False, little_data=False)
    assert not notes(plots.outcomes(table))


def test_a_project_sets_widths_and_labels_which_keep_their_order_and_colour(tmp_path, monkeypatch):
    before = plots.outcomes(ENDS).containers[1][0].get_facecolor()
    monkeypatch.chdir(tmp_path)
    Path("trace-lib.toml").write_text(
        '[style]\nvenue = "ieee"\nlabels = {free = "Z", FAIL = "$x$"}'
    )
    plots.use_style()
    ax = plots.outcomes(ENDS)
    assert ax.figure.get_figwidth() == 3.48 and ticks(ax) == ["Z", "production"]
    assert r"\$x\$" in legend_of(ax) and ax.containers[1][0].get_facecolor() == before
    assert plots.subplots(width=3.5)[0].get_figwidth() == 3.5
    with pytest.raises(tl.InputError, match="Did you mean 'monochrome'"):
        plots.use_style(monochrom=True)
    monkeypatch.undo()


def test_outcomes_differ_without_colour():
    lightness = sorted(
        np.dot(to_rgb(c), (0.3, 0.59, 0.11)) for c in [*plots.OUTCOME_COLORS.values()][:4]
    )
    assert min(np.diff(lightness)) > 0.05
    plots.use_style(monochrome=True)
    table = ENDS.assign(kill_share=0.1, evict_share=0.1, lost_share=0.1)
    looks = {(b[0].get_facecolor()[:3], b[0].get_hatch()) for b in plots.outcomes(table).containers}
    assert len(looks) == 6 and all(len(set(color)) == 1 for color, _ in looks)


def test_without_colour_little_data_is_narrow_and_three_ends_differ():
    plots.use_style(monochrome=True)
    table = table_of(["tier"], tier=["free", "mid"], finished_share=0.5, tasks=50, jobs=[50, 9])
    ax = plots.finished_share(table)
    finished, other = ax.containers
    assert finished[0].get_facecolor() != other[0].get_facecolor()
    assert finished[1].get_width() < finished[0].get_width() / 2 and "Narrow" in notes(ax)


def test_a_priority_that_is_a_score_gets_no_bar_for_each_value():
    with pytest.raises(tl.MissingDataError, match="too many values"):
        plots.outcomes(table_of(["priority"], priority=range(99), jobs=50, finish_share=1.0))


def test_bins_are_named_by_their_edges_and_unknown_ones_are_counted():
    table = table_of(
        ["running_time_s"],
        running_time_s_from=[0, 60, np.nan],
        running_time_s_to=[60, np.inf, np.nan],
        attempts=[1, 1, 2],
        finish_share=1.0,
    )
    ax = plots.outcomes(table)
    assert ticks(ax) == ["<1 min", "≥1 min"]
    assert "50% of attempts" in notes(ax)
    for key, names in {"tasks": ["1", "2\N{EN DASH}4"], "cpu": ["[1, 2)", "[2, 5)"]}.items():
        bins = table_of([key], **{f"{key}_from": [1, 2], f"{key}_to": [2, 5]}, finish_share=1.0)
        assert ticks(plots.outcomes(bins.assign(jobs=500))) == names
    with pytest.raises(tl.MissingDataError, match="one bin for nearly all"):
        plots.outcomes(bins.assign(jobs=[500, 3]))


def test_the_largest_users_are_drawn_with_their_intervals():
    table = table_of(["user"], user=[*"abc"], jobs=[10, 30, 20], x=[1, 2, 3], x_low=0, x_high=5)
    ax = plots.measure(table, column="x", top=2)
    assert ticks(ax) == ["b", "c"] and list(ax.lines[0].get_ydata()) == [2, 3]
    assert ax.collections[0].get_segments()[1].tolist() == [[1, 0], [1, 5]]
    assert "largest groups" in notes(ax)
    with pytest.raises(tl.InputError, match="in one place"):
        plots.measure(table.assign(user="a"), column="x")


def test_a_series_may_lie_only_in_a_panel_that_is_not_drawn():
    table = table_of(
        ["user"], user=[*"abcdefg"], attempts=range(7, 0, -1), outcome=[*["KILL"] * 6, "FAIL"]
    )
    figure = plots.locality(table.assign(locality=1, tasks=2)).figure
    assert [ax.get_title() for ax in figure.axes] == [*"abcdef"]


def test_slowdown_is_a_distribution():
    table = table_of([], slowdown_from=[1, 2, 10], slowdown_to=[2, 3, 20], measured=[800, 150, 50])
    ax = plots.slowdown(table.assign(share_low=0.1, share_high=0.9))
    assert ax.lines[0].get_xydata().tolist() == [[1, 1], [2, 0.2], [10, 0.05]]
    assert not ax.collections  # a bin's interval is not that of the tail


def test_a_distribution_stays_level_across_empty_bins():
    table = table_of([], delay_s_from=[1, 100], delay_s_to=[10, 1000], attempts=[1, 3])
    line = plots.scheduling_delay(table.assign(cumulative_share=[0.25, 1])).lines[0]
    assert line.get_xydata().tolist()[:4] == [[1, 0], [10, 0.25], [100, 0.25], [1000, 1]]


def test_load_stacks_its_groups_leaves_gaps_and_names_its_clock():
    table = table_of(["tier"], cell="a", hour=[0, 0, 1, 30], tier=["free", "batch", "free", "free"])
    table.attrs["clocks"] = {"a": {"zone": "Europe/Zurich", "hour_zero": "2024-03-01T00:00+01:00"}}
    ax = plots.load(table.assign(requested_cpu=[1, 2, 3, 4]))
    values, edges, _ = ax.patches[1].get_data()
    np.testing.assert_array_equal(values, [3, 3, np.nan, 4])
    assert list(edges) == [0, 1, 2, 30, 31]
    assert ax.get_xlabel() == "Time from 1 Mar 2024 (Europe/Zurich)"
    assert dict(zip(ticks(ax), ax.get_xticks(), strict=True))["Mar 02"] == 24


def test_a_figure_with_nothing_to_say_is_skipped(tmp_path):
    store = store_of(tmp_path, task_events=history("SUBMIT@1 SCHEDULE@2 FINISH@3", job=1))
    tables = {
        plots.task_terminations: borg.task_terminations(store),
        plots.slowdown: borg.slowdown(store),
        plots.success_probability: borg.success_probability(store),
        plots.job_cycle: table_of([], hour_of_day=range(7), jobs_per_h=1, observed_h=1),
    }
    for plot, table in tables.items():
        with pytest.raises(tl.MissingDataError):
            plot(table)


def test_a_sweep_draws_its_value_with_its_interval_or_its_range_over_seeds():
    table = table_of([], load=[1, 2], n=[5, 6], y=[3.0, 4.0], y_low=[2, 1], y_high=[4, 9])
    table.attrs |= {"varied": ["load"], "value": "y"}
    ax = plots.sweep_response(table)
    assert ax.lines[0].get_xydata().tolist() == [[1, 3], [2, 4]]
    assert ax.collections[0].get_segments()[1].tolist() == [[2, 1], [2, 9]]
    seeds = table_of([], seed=[0, 1, 0], load=[1, 1, 2], y=[1.0, 3.0, 5.0])
    seeds.attrs["varied"] = ["seed", "load"]
    ax = plots.sweep_response(seeds)
    assert ax.lines[0].get_xydata().tolist() == [[1, 2], [2, 5]] and "range" in notes(ax)


PLOTS = {
    "outcomes": (borg.task_outcomes, ["running_time"]),
    "slowdown": (borg.slowdown, ["slowdown"]),
    "finished_share": (borg.slowdown, ["priority"]),
    "job_durations": (borg.job_outcomes, ["duration"]),
    "job_sizes": (borg.job_terminations, []),
    "job_usage": (borg.job_usage, ["requested"]),
    "machines_per_job": (borg.locality, []),
    "time_waste": (borg.time_waste, ["termination"]),
    **{
        name: (getattr(borg, name), [])
        for name in (
            *("arrivals", "load", "locality", "resource_waste", "scheduling_delay"),
            *("success_probability", "task_terminations", "job_terminations"),
            *("time_to_termination", "eviction_causes"),
        )
    },
}


@pytest.mark.parametrize("name", PLOTS)
def test_any_plot_takes_cells_groups_and_selections(sample_store, name):
    function, by = PLOTS[name]
    compared = {"all": sample_store, "some": sample_store.where("scheduling_class < 2")}
    table = function(compared, by=["tier", *by]).query("tier in ('free', 'batch')")
    figure = getattr(plots, name)(table).figure
    figure.draw_without_rendering()
    words = " ".join(text.get_text() for text in figure.findobj(lambda a: hasattr(a, "get_text")))
    assert all(word in words for word in ("some", "sample-b", "batch", "Synthetic data"))


def test_panels_by_hand_share_their_looks_and_leave_out_what_is_missing(sample_store):
    table = borg.scheduling_delay(sample_store, by="scheduling_class")
    left, right = plots.per_cell(plots.scheduling_delay, table).axes
    assert (left.get_title(), right.get_title()) == ("sample-a", "sample-b")
    assert left.lines[0].get_color() == right.lines[0].get_color()
    load = borg.load(sample_store, cells="sample-a")
    assert len(plots.per_option(plots.load, load, "resource", ["gpu", "cpu"]).axes) == 1


def test_timelines_draw_each_attempt(sample_store):
    ax = plots.sketch({"t": "SUBMIT@0 SCHEDULE@2 EVICT@6 SUBMIT@6 SCHEDULE@7 END@10"})
    assert sorted(text.get_text() for text in ax.texts) == ["1", "2", "3", "4"]
    assert legend_of(ax) == ["EVICT", "not ended", "waiting"]
    events = sample_store.job(borg.top_jobs(sample_store)["job"][0], cell="sample-a")
    machine = sample_store.machine(events["machine"].dropna().iloc[0], cell="sample-a")
    assert plots.job_timeline(events).collections and plots.machine_timeline(machine).collections
