"""The figures of the trace tables: what they draw, and what they refuse to."""

import inspect

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import trace_lib as tl
from tests.shards import history, store_of
from trace_lib import borg, plots
from trace_lib.plots.notes import figure_notes

pytestmark = pytest.mark.filterwarnings("ignore::trace_lib.TraceWarning")

TABLE_OF_PLOT = {
    **{name: name for name in ("machines", "time_waste", "resource_waste", "load", "arrivals")},
    **{name: name for name in ("task_terminations", "job_terminations", "success_probability")},
    **{name: name for name in ("scheduling_delay", "job_usage")},
    **{name: name for name in ("slowdown", "locality")},
    "finished_share": "slowdown",
    "machines_per_job": "locality",
    "job_sizes": "job_terminations",
    "outcomes": "task_outcomes",
}


@pytest.fixture(scope="module")
def tables(sample_store):
    return {name: borg.TABLES[name](sample_store) for name in set(TABLE_OF_PLOT.values())}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def first_cell(table):
    return table[table["cell"] == "sample-a"]


def face(figure):
    (text,) = figure.texts
    return text.get_text().replace("\n", " ")


def legend_labels(owner):
    legend = owner.legends[0] if hasattr(owner, "legends") else owner.get_legend()
    return [text.get_text() for text in legend.get_texts()]


@pytest.mark.parametrize("name", TABLE_OF_PLOT)
def test_a_plot_draws_on_the_callers_axes_and_stays_inside_the_figure(tables, name):
    figure, ax = plots.subplots()
    assert getattr(plots, name)(first_cell(tables[TABLE_OF_PLOT[name]]), ax) is ax
    assert ax.has_data() and ax.get_xlabel() and ax.get_ylabel()
    assert face(figure).startswith("Synthetic data")
    figure.draw_without_rendering()
    drawn, page = figure.get_tightbbox(), figure.bbox_inches.padded(0.005)
    assert page.contains(*drawn.min) and page.contains(*drawn.max)
    if legend := ax.get_legend():
        assert not legend.get_window_extent().overlaps(ax.bbox)


@pytest.mark.parametrize("name", TABLE_OF_PLOT)
def test_an_empty_or_wrong_table_is_never_drawn(tables, name):
    with pytest.raises(tl.MissingDataError):
        getattr(plots, name)(tables[TABLE_OF_PLOT[name]][:0])
    with pytest.raises(tl.InputError):
        getattr(plots, name)(pd.DataFrame({"cell": ["a"]}))


def test_bins_stand_between_their_edges_with_their_sizes():
    table = pd.DataFrame(
        {
            "running_time_s_from": [0, 3600, None],
            "running_time_s_to": [60, float("inf"), None],
            "attempts": [12_345, 7, 5],
            "largest_job_share": [0.1, 0.9, 1],
            "evict_share": [0.25, 0, 1],
            "finish_share": [0.75, 1, 0],
            **dict.fromkeys(["fail_share", "kill_share", "lost_share"], 0.0),
        }
    )
    ax = plots.outcomes(table)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0", "1 min", "1 h", "∞"]
    bars = [(bar.get_center()[0], bar.get_y(), bar.get_height()) for bar in ax.patches]
    assert bars == [(0.5, 0, 0.25), (0.5, 0.25, 0.75), (2.5, 0, 1)]
    assert [text.get_text() for text in ax.texts] == ["12k", "7*"]


def test_absent_usage_is_a_note_and_not_a_zero(tables):
    for name in ("load", "resource_waste"):
        table = tables[name].copy()
        table.loc[table["cell"] == "sample-a", table.columns.str.startswith("used")] = None
        with pytest.raises(tl.MissingDataError, match="instance_usage"):
            getattr(plots, name)(first_cell(table), measure="used")
        figure = plots.per_cell(getattr(plots, name), table, measure="used")
        assert [text.get_text() for text in figure.axes[0].texts] == ["No data"]


def test_panels_share_a_scale_a_legend_and_a_true_label(tables):
    load = tables["load"]
    without_mid = first_cell(load).query("tier != 'mid'").assign(cell="2011", origin="real")
    figure = plots.per_cell(plots.load, pd.concat([without_mid, load]))
    assert legend_labels(figure) == ["free", "batch", "mid", "production", "monitoring"]
    assert len({ax.get_ylim() for ax in figure.axes}) == 1
    assert face(figure).startswith("Includes synthetic data")


def test_a_count_that_no_task_has_breaks_the_line():
    table = pd.DataFrame({"count": [0, 2], "tasks": [100, 3], "success_share": [0.9, 0.1]})
    line, hollow = plots.success_probability(table.assign(cell="$a", event="EVICT")).lines
    assert pd.isna(line.get_ydata()).tolist() == [False, True, False]
    assert (list(hollow.get_xdata()), line.get_label()) == ([2], r"\$a")


def test_published_figures_draw_beside_ours(tables):
    both = pd.concat([tables["success_probability"], borg.published("success_probability")])
    figure = plots.per_option(plots.success_probability, both, "event", ["EVICT", "KILL"])
    assert legend_labels(figure) == ["sample-a", "sample-b", "thesis 2019"]
    assert [ax.get_xlabel() for ax in figure.axes] == ["Evictions of the task", "Kills of the task"]


@pytest.fixture(scope="module")
def grouped(sample_store):
    own = {"task_outcomes": ["running_time"], "job_usage": ["used"]}
    options = {"ci": 0.9, "cells": ["sample-a"], "where": "priority > 0"}
    return {
        name: borg.TABLES[name](
            sample_store, by=["user", "scheduling_class", *own.get(name, [])], **options
        )
        for name in set(TABLE_OF_PLOT.values()) - {"machines"}
    }


@pytest.mark.parametrize("name", sorted(TABLE_OF_PLOT.keys() - {"machines"}))
def test_any_grouping_is_drawn_alike_with_and_without_attrs(grouped, name):
    table = grouped[TABLE_OF_PLOT[name]]
    bare = table.copy()
    bare.attrs = {}
    ours, theirs = (getattr(plots, name)(rows, top=3) for rows in (table, bare))
    assert "priority > 0" in face(ours.figure) and "priority > 0" not in face(theirs.figure)
    for ax in ours, theirs:
        assert "groups by" in face(ax.figure)
    assert ours.dataLim.bounds == pytest.approx(theirs.dataLim.bounds)
    assert legend_labels(ours) == legend_labels(theirs)


def test_the_face_and_the_caption_carry_every_caveat():
    table = pd.DataFrame(
        {
            "cell": "2011",
            "tier": ["batch", "free"],
            "attempts": [900, 100],
            "jobs": [40, 3],
            "largest_job": [6336594489, 5],
            "largest_job_share": [0.71, 0.4],
            "finish_share": [0.2, 1],
            "fail_share": [0.8, 0],
        }
    )
    table.attrs = {
        "where": "user != '$x'",
        "compat": True,
        "notes": {"2011": ["excerpt of 7 h"], "other": ["not drawn"]},
        "left_out": {"2011": {"attempts not ended": 142_830, "rows unmatched": 0}},
    }
    ax = plots.outcomes(table)
    assert face(ax.figure) == (
        "Excerpt of 7 h. Only user != '$x'. The thesis's rules (compat). Left out: 143k attempts "
        "not ended. Pale: under 10 jobs. Above: attempts. * Mostly one job (6336594489)."
    )
    caption = " ".join(figure_notes(ax.figure, table))
    assert "Job 6336594489 makes most of the attempts for tier batch (71%)." in caption
    assert "142,830 attempts not ended" in caption
    assert [text.get_text() for text in ax.texts] == ["100", "900*"]
    assert [bar.get_alpha() for bar in ax.patches if bar.get_center()[0] == 0] == [0.4]
    ax.figure.draw_without_rendering()
    assert not ax.figure.texts[0].get_window_extent().overlaps(ax.get_tightbbox())
    assert ax.figure.get_figwidth() == 3.33


def test_users_go_by_size_and_the_rest_are_counted():
    table = pd.DataFrame({"user": list("abcd"), "jobs": [10, 40, 20, 30], "wait_s": [1, 2, 3, 4]})
    table = table.assign(wait_s_low=table["wait_s"] - 0.5, wait_s_high=table["wait_s"] + 1)
    ax = plots.measure(table, column="wait_s", top=2)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["b", "d"]
    assert [line[:, 1].tolist() for line in ax.collections[0].get_segments()] == [
        [1.5, 3],
        [3.5, 5],
    ]
    assert ax.get_ylabel() == "Wait (s)"
    assert (
        "2 are not drawn. They are the smallest, and hold 30.0%"
        in figure_notes(ax.figure, table)[0]
    )
    with pytest.raises(tl.InputError, match="one row for each user"):
        plots.measure(pd.concat([table, table]), column="wait_s")


def test_no_line_joins_a_handful_to_its_neighbours():
    table = pd.DataFrame({"count": range(4), "tasks": 100, "jobs": [50, 50, 2, 50]})
    ax = plots.success_probability(table.assign(event="EVICT", success_share=0.5))
    assert pd.Series(ax.lines[0].get_xdata()).fillna(-1).tolist() == [0, 1, -1, 2, -1, 3]


def test_those_not_ended_stand_on_the_finished_share():
    table = pd.DataFrame({"tier": ["free"], "tasks": 200, "finished_share": 0.25, "not_ended": 100})
    bars = plots.finished_share(table).patches
    assert [(bar.get_y(), bar.get_height()) for bar in bars] == [(0, 0.25), (0.25, 0.5)]


def test_a_partial_hour_is_as_wide_as_it_was_seen():
    table = pd.DataFrame({"hour": [4, 5, 6], "observed_s": [1800, 3600, 900], "jobs_per_h": 8.0})
    ax = plots.arrivals(table)
    assert ax.lines[0].get_xdata().tolist() == [4.5, 5, 5, 6, 6, 6.25]
    assert [(span.get_x(), span.get_width()) for span in ax.patches] == [(4.5, 0.5), (6, 0.25)]


def test_a_log_is_drawn_in_its_own_units():
    table = pd.DataFrame({"cell": "log", "hour": [0, 1], "requested_gpu": [8.0, 4.0]})
    table.attrs["units"] = {"log": {"cpu": "CPUs", "memory": "GiB", "gpu": "GPUs"}}
    assert plots.load(table, resource="gpu").get_ylabel() == "Requested GPUs"
    waste = table.assign(outcome=["FAIL", "FINISH"], requested_memory_h=[1.0, 3.0])
    ax = plots.resource_waste(waste.drop(columns="hour"), resource="memory")
    assert ax.get_xlabel() == "Share of requested GiB-hours"
    assert [bar.get_width() for bar in ax.patches] == [0.25, 0.75]


def spans(ax):
    """The left and right end of each bar of a timeline, by its label."""
    return {
        bars.get_label(): [tuple(path.get_extents().intervalx) for path in bars.get_paths()]
        for bars in ax.collections
        if not bars.get_label().startswith("_")
    }


def test_a_timeline_shows_waits_runs_and_what_has_not_ended(tmp_path):
    events = history("SUBMIT@10 SCHEDULE@12 EVICT@20 SUBMIT@20 SCHEDULE@25", job=1)
    store = store_of(tmp_path, task_events=events + history("SUBMIT@40", job=2))
    drawn = {"waiting": [(0, 2), (10, 15)], "EVICT": [(2, 10)], "not ended": [(15, 30)]}
    assert spans(plots.job_timeline(store.job(1), task=0)) == drawn
    text = "SUBMIT@0 SCHEDULE@2 EVICT@10 SUBMIT@10 SCHEDULE@15 END@30"
    assert spans(plots.sketch({"task": text})) == drawn
    with pytest.raises(tl.InputError, match="no task 3"):
        plots.job_timeline(store.job(1), task=3)
    with pytest.raises(tl.InputError, match="SUBMT@0"):
        plots.sketch({"task": "SUBMT@0"})


def test_a_machine_has_as_many_lines_as_attempts_ran_at_once():
    hours = [0, 1, 2, 2, 3, 4, 4, 5]
    events = ["SCHEDULE", "SCHEDULE", "FINISH", "SCHEDULE", "FAIL", "EVICT", "REMOVE", "ADD"]
    jobs = [1, 2, 1, 3, 2, 3, None, None]
    table = pd.DataFrame(
        {"time_s": hours, "event": events, "job": jobs, "task": jobs, "machine": 9}
    )
    ax = plots.machine_timeline(table.assign(time_s=table["time_s"] * 3600))
    assert spans(ax) == {"EVICT": [(2, 4)], "FAIL": [(1, 3)], "FINISH": [(0, 2)]}
    assert ax.get_ylim() == (-0.6, 1.6)
    assert [(span.get_x(), span.get_width()) for span in ax.patches] == [(4, 1)]


def test_the_hours_in_which_a_log_is_incomplete_are_veiled():
    table = pd.DataFrame({"cell": "log", "hour": range(10), "jobs_per_h": 8.0})
    table.attrs["complete_h"] = {"log": (4, 9.5)}
    assert [(span.get_x(), span.get_width()) for span in plots.arrivals(table).patches] == [(0, 4)]


def test_a_long_log_is_drawn_by_day_and_its_idle_hours_count():
    table = pd.DataFrame({"hour": range(2400), "jobs_per_h": [6.0, 0] * 1200})
    assert set(plots.arrivals(table).lines[0].get_ydata()) == {3}


def test_panels_in_different_units_keep_their_own_scales():
    table = pd.DataFrame({"cell": ["log", "borg"], "hour": 0, "requested_cpu": [400.0, 5.0]})
    table["requested_cpu_share"] = [None, 0.5]
    table.attrs["units"] = {"log": {"cpu": "CPUs"}, "borg": {}}
    tops = [ax.get_ylim()[1] for ax in plots.per_cell(plots.load, table).axes]
    assert tops == pytest.approx([420, 0.525])


def test_slowdown_draws_the_groups_that_it_measured_and_owns_up_to_the_rest(tmp_path):
    events = history("SUBMIT@0 FINISH@9", job=1) + history("SUBMIT@before FINISH@9", job=1, task=1)
    events += history("SUBMIT@0", job=1, task=2)
    events += [row for task in range(5) for row in history("SUBMIT@0", job=2, task=task)]
    ax = plots.slowdown(borg.slowdown(store_of(tmp_path, task_events=events), by="job"), top=1)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["1"]
    assert "Grey numbers: not ended" in face(ax.figure)
    assert "seen only in part" in face(ax.figure)


def test_the_ticks_of_a_crash_loop_do_not_hide_its_colour():
    crashes = " ".join(f"SCHEDULE@{time} FAIL@{time + 1}" for time in range(200))
    events = [word.split("@") for word in crashes.split()]
    loop = pd.DataFrame(events, columns=["event", "time_s"]).astype({"time_s": float})
    ax = plots.job_timeline(loop.assign(job=1, task=0))
    runs, ticks = ax.collections
    assert "200 attempts drawn" in face(ax.figure)
    assert (ticks.get_colors() == runs.get_facecolor()).all()


def band(ax, number=0):
    """The lowest and the highest value of a band."""
    return ax.collections[number].get_paths()[0].get_extents().intervaly.tolist()


def test_hourly_rates_have_their_bands_unless_they_are_daily_means():
    rates = {"jobs_per_h": 8.0, "jobs_per_h_low": 5.0, "jobs_per_h_high": 12.0}
    assert band(plots.arrivals(pd.DataFrame({"hour": range(3), **rates}))) == [5, 12]
    daily = plots.arrivals(pd.DataFrame({"hour": range(2400), **rates}))
    assert not daily.collections and "No bands" in face(daily.figure)


def test_loads_are_stacked_unless_they_have_intervals():
    share = pd.Series([0.125, 0.25])
    table = pd.DataFrame({"hour": 0, "tier": ["free", "batch"], "requested_cpu_share": share})
    assert band(plots.load(table), 1) == [0.125, 0.375]
    ax = plots.load(table.assign(requested_cpu_share_low=share / 2, requested_cpu_share_high=0.5))
    heights = {line.get_label(): line.get_ydata()[0] for line in ax.lines[:3]}
    assert heights == {"free": 0.125, "batch": 0.25, "total": 0.375}
    assert band(ax, 1) == [0.125, 0.5] and ax.get_ylim()[1] > 0.5


def test_wasted_time_has_its_interval_in_hours():
    times = {"seconds": 7200, "seconds_low": 3600, "seconds_high": 18_000}
    ax = plots.time_waste(pd.DataFrame({"outcome": ["FAIL"], "phase": "running", **times}))
    assert ax.collections[0].get_segments()[0][:, 1].tolist() == [1, 5]


def test_groups_of_waste_are_drawn_as_the_shares_that_their_intervals_are_of():
    table = pd.DataFrame({"cell": "a", "tier": ["free", "batch"], "outcome": "FAIL"})
    table = table.assign(requested_cpu_h=[1.0, 3.0], requested_cpu_share=[0.25, 0.75])
    assert [bar.get_width() for bar in plots.resource_waste(table).patches] == [1, 1]
    table = table.assign(requested_cpu_share_low=[0.1, 0.6], requested_cpu_share_high=[0.4, 0.9])
    ax = plots.resource_waste(table)
    assert ax.get_xlabel() == "Share of the cell's requested CPU-hours"
    assert ax.lines[0].get_xdata().tolist() == [0.25, 0.75]
    whiskers = [line[:, 0].tolist() for line in ax.collections[0].get_segments()]
    assert whiskers == [[0.1, 0.4], [0.6, 0.9]]
    assert not plots.resource_waste(table[:1]).collections  # A part of the cell has other shares.
    table.attrs["where"] = "job != 7"
    assert "the selection's" in plots.resource_waste(table).get_xlabel()


@pytest.mark.parametrize("column", ["width", "x", "few"])
def test_a_users_columns_may_have_any_names(column):
    ax = plots.measure(pd.DataFrame({"group": ["p", "q"], column: [30.0, 50.0]}), column=column)
    assert ax.lines[0].get_ydata().tolist() == [30, 50]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["p", "q"]


def test_panels_keep_their_legends_where_a_colour_means_two_things():
    table = pd.DataFrame({"cell": list("aabb"), "user": ["ann", "bob"] * 2, "tasks": [9, 5, 5, 9]})
    table = table.assign(event="EVICT", count=0, success_share=0.5)
    figure = plots.per_cell(plots.success_probability, table)
    assert [legend_labels(ax) for ax in figure.axes] == [["ann", "bob"], ["bob", "ann"]]
    alike = plots.per_cell(plots.success_probability, table.assign(tasks=[9, 5, 9, 5]))
    assert legend_labels(alike) == ["ann", "bob"]


def test_a_legend_of_wide_names_stays_inside_the_figure():
    users = [f"WWW{letter}QQQ" for letter in "ABCDEF"]
    figure = plots.arrivals(pd.DataFrame({"hour": 0, "user": users, "new_tasks_per_h": 8.0})).figure
    figure.draw_without_rendering()
    assert figure.get_tightbbox().x1 <= figure.get_figwidth()


def test_help_explains_each_parameter_of_each_plot():
    for name in plots.__all__:
        if inspect.isfunction(plot := getattr(plots, name)):
            listed = inspect.getdoc(plot).split("Parameters\n----------\n")[-1].splitlines()
            explained = {word.strip("*") for line in listed for word in line.split(", ")}
            assert set(inspect.signature(plot).parameters) <= explained, name


@pytest.mark.parametrize("name", ["slowdown", "scheduling_delay", "job_usage"])
def test_nullable_columns_are_drawn_like_plain_ones(tables, name):
    table = first_cell(tables[name])
    plain, nullable = (getattr(plots, name)(rows) for rows in (table, table.convert_dtypes()))
    assert nullable.dataLim.bounds == pytest.approx(plain.dataLim.bounds)


def test_the_load_of_an_excerpt_is_said_to_be_too_low():
    table = pd.DataFrame({"cell": "a", "hour": [0, 1], "requested_cpu_share": [0.1, 0.2]})
    assert not plots.load(table).figure.texts
    table.attrs["notes"] = {"a": ["start of the trace missing"]}
    assert "Too low" in face(plots.load(table).figure)
