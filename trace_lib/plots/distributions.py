"""Distributions of slowdown, times, sizes and locality, and the curves of a backtest."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from trace_lib.errors import MissingDataError, check_choice
from trace_lib.plots import words
from trace_lib.plots.core import FEW, Plot, known, melted, within
from trace_lib.plots.style import GUIDE, OUTCOME_COLORS
from trace_lib.plots.words import COMPARED, keys_of

SHARES = {outcome: f"{outcome.lower()}_share" for outcome in OUTCOME_COLORS}


def slowdown(
    table: pd.DataFrame, ax: Axes | None = None, *, top: int = 12, sizes: bool = False
) -> Axes:
    """`borg.slowdown`: its distribution, if it is grouped by "slowdown". Else each group's mean."""
    column = "slowdown_from" if "slowdown_from" in table else "mean_slowdown"
    rows, keys = known(table, column), keys_of(table, column)
    if rows[column].max() <= 1:
        raise MissingDataError("No finished task was slowed down.")
    if column == "slowdown_from":
        return _slowdown_tail(table, ax, keys, top)
    one_job = (rows[column] > 1.01) * rows.get("slowest_job_fraction", 0)
    rows = rows.assign(_one_job=one_job, _support=rows.get("measured_jobs", FEW))
    rows = melted(rows, "series", {"Mean": column, "99th percentile": "p99_slowdown"})
    rows["_one_job"] *= rows["series"] == "Mean"
    plot = Plot(table, ax, rows, x=keys[-1:] or COMPARED, hue=["series"], top=top)
    scale = "log" if rows["value"].max() > 4 else ""
    return plot.points("value", dodge=0.4).sizes(sizes).finish(ylabel="Slowdown", y=scale)


def _slowdown_tail(table: pd.DataFrame, ax: Axes | None, keys: list[str], top: int) -> Axes:
    rows = known(table, "slowdown_from", "measured").sort_values("slowdown_from", ascending=False)
    tasks = within(rows, "measured", keys)
    rows = rows.assign(_support=tasks.cumsum(), tail=tasks.cumsum() / tasks.transform("sum"))
    rows["slowdown_from"] = rows["slowdown_from"].clip(lower=1)
    rows["_slowed"] = rows["measured"] * (rows["slowdown_from"] > 1)
    slowed = within(rows, "_slowed", keys).transform("sum")
    # The part of a group's slowed tasks that one job has.
    rows["_own"] = rows["_slowed"] * rows.get("largest_job_share", 0) / slowed
    rows["_own"] = within(rows, "_own", [*keys, "largest_job"]).transform("sum")
    rows["_one_job"] = within(rows, "_own", keys).transform("max")
    plot = Plot(table, ax, rows[slowed > 0], x="slowdown_from", hue=keys or COMPARED, top=top)
    if not slowed.all():
        plot.note("Groups without any slowdown are not drawn.")
    plot.curves("tail", drawstyle="steps-pre")  # which is exact at the edges, also of empty bins
    label = "Finished tasks at or above"
    return plot.finish("Slowdown", label, "log", "log percent", xlim=(0.95, None))


def scheduling_delay(table: pd.DataFrame, ax: Axes | None = None, *, top: int = 8) -> Axes:
    """`borg.scheduling_delay`: the share of the attempts that waited under each time."""
    marks = {"overall_jobs": "_support", "overall_largest_job_share": "_one_job"}
    keys = keys_of(table, "delay_s_from")
    plot = _cumulative(table, ax, table.rename(columns=marks), "delay_s", keys or COMPARED, top)
    never = within(table, "never_started", keys).first().sum() if "never_started" in table else 0
    if (share := never / (never + table["attempts"].sum())) >= 0.01:
        plot.note(f"Another {never:,} attempts ({share:.0%}) never started.")
    if (share := np.sum(table.get("still_waiting", 0)) / table["attempts"].sum()) >= 0.01:
        plot.note(f"The {share:.0%} that still wait count with their wait so far.")
    return plot.finish("Scheduling delay", "Attempts below", "duration", "whole")


def job_durations(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """`borg.job_outcomes` by duration: for each outcome, the jobs that took under each time."""
    rows = melted(known(table, "duration_s_from").sort_values("duration_s_from"), "outcome", SHARES)
    rows["own"] = rows["value"] * rows["jobs"]
    jobs = within(rows, "own", [*keys_of(table, "duration_s_from"), "outcome"])
    rows["_support"] = jobs.transform("sum")
    rows["cumulative_share"] = jobs.cumsum() / rows["_support"]
    plot = _cumulative(table, ax, rows, "duration_s", ["outcome"], 12)
    label = "Time from submission to end, with the wait"
    return plot.finish(label, "Ended jobs below", "duration", "whole")


def downtime(table: pd.DataFrame, ax: Axes | None = None, *, top: int = 6) -> Axes:
    """`borg.machine_availability` by downtime: the removals that were over within each time."""
    hue = [*COMPARED, *keys_of(table, "downtime_s_from")]
    plot = _cumulative(table, ax, table, "downtime_s", hue, top)
    return plot.finish("Time since the removal", "Machines back", "duration", "whole")


def _cumulative(
    table: pd.DataFrame,
    ax: Axes | None,
    rows: pd.DataFrame,
    name: str,
    hue: Sequence[str],
    top: int,
) -> Plot:
    """Curves through both edges of each bin, from where the first rises to the last edge."""
    low, high, keys = f"{name}_from", f"{name}_to", [*keys_of(table, f"{name}_from"), *hue]
    rows = known(rows, high, "cumulative_share").sort_values(high).reset_index(drop=True)
    shares = rows.filter(like="cumulative_share")
    starts = rows.assign(**{n: within(rows, n, keys).shift(fill_value=0) for n in shares})
    rising = rows[low][(rows["cumulative_share"] - starts["cumulative_share"] > 0.002)]
    points = pd.concat([starts.assign(_edge=rows[low]), rows.assign(_edge=rows[high])])
    points = points[points["_edge"] < np.inf].sort_index(kind="stable").reset_index(drop=True)
    least, most = rising[rising > 0].min(), points["_edge"].max()
    if not least < most:
        raise MissingDataError("Too few different times were seen for a distribution.")
    ends = points.loc[within(points, "_edge", keys).tail(1).index].assign(_edge=most)
    points = pd.concat([points.assign(_edge=points["_edge"].clip(least)), ends])
    plot = Plot(table, ax, points, x="_edge", hue=hue, top=top).curves("cumulative_share")
    plot.axes[0].margins(x=0)
    return plot


def time_to_termination(table: pd.DataFrame, ax: Axes | None = None, *, log: bool = False) -> Axes:
    """`borg.time_to_termination`: the share that has ended in each way, by running time."""
    rows = melted(known(table, "running_s").query("running_s > 0"), "outcome", SHARES)
    most = within(rows, "value", [*keys_of(table), "outcome"]).transform("max")
    one_job = rows.get("most_unsuccessful_job_fraction", 0) * (rows["outcome"] != "FINISH")
    rows = rows.assign(_support=rows["jobs_at_risk"], _one_job=one_job * (most > 0.4))[most > 0]
    rows["value"] = rows["value"].mask(log & (rows["value"] == 0))
    plot = Plot(table, ax, rows, x="running_s", hue=["outcome"]).curves("value")
    label = "Attempts ended" if "attempts" in table else "Jobs ended"
    scale = "log percent" if log else "whole"
    return plot.finish("Running time", label, "duration", scale, ylim=(None, 1.02))


def job_usage(
    table: pd.DataFrame, ax: Axes | None = None, *, resource: str = "cpu", top: int = 6
) -> Axes:
    """`borg.job_usage`: the share of jobs that reach each number of hours of a `resource`."""
    check_choice("resource", resource, words.RESOURCES)
    rows, keys = known(table, "resource", "hours"), keys_of(table, "resource", "hours", "measure")
    rows = rows.query("resource == @resource and hours > 0 and job_share > 0")
    shares = within(rows, "job_share", keys)
    rows = rows[shares.shift(-1).fillna(0) < 0.98 * shares.transform("max")]  # no flat start
    if len(rows) < 3:
        raise MissingDataError(f"Too few jobs hold any {words.RESOURCES[resource]} for a curve.")
    rows = rows.assign(_support=rows["jobs_at_least"], jobs=rows["overall_jobs"])
    plot = Plot(table, ax, rows, x="hours", hue=keys or COMPARED, merged=["resource"], top=top)
    label = words.with_unit(f"{words.heading(resource)}-hours", table, resource)
    return plot.curves("job_share").finish(label, "Jobs at or above", "log", "log percent")


def concentration(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """`borg.concentration`: the share of each measure that the largest groups hold."""
    rows = known(table, "measure", "rank", "cumulative_share")
    ranked = table.columns[table.columns.get_loc("rank") + 1]
    names = {f"{end.lower()}_jobs": f"{end} jobs" for end in OUTCOME_COLORS} | {"jobs": "All jobs"}
    rows = rows.assign(held=[names.get(name) or words.heading(name) for name in rows["measure"]])
    rows["_support"] = rows["total"].where(rows["measure"].str.endswith("jobs"))
    plot = Plot(table, ax, rows, x="rank", hue=["held"], merged=["measure", ranked])
    plot.curves("cumulative_share", drawstyle="steps-post")
    return plot.finish(f"Number of {ranked}s, largest first", "Share held", "log", "whole")


def locality(table: pd.DataFrame, ax: Axes | None = None, *, min_tasks: int = 2) -> Axes:
    """`borg.locality`: its distribution by outcome, over the jobs of at least `min_tasks` tasks."""
    rows = known(table, "locality", "tasks").query("tasks >= @min_tasks")
    if rows.empty:
        raise MissingDataError(f"No job that was placed has {min_tasks} or more tasks.")
    plot = Plot(table, ax, rows.assign(jobs=1), x="locality", hue=["outcome"], merged=["job"])
    return plot.ecdfs().finish("Machines per task", "Jobs at or below", y="whole", xlim=(0, 2))


def machines_per_job(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """`borg.locality`: each job's machines against its tasks. Equal jobs share a dot."""
    import seaborn as sns

    rows = known(table, "tasks", "machines").query("machines > 0")
    plot = Plot(table, ax, rows.assign(jobs=1), x="tasks", hue=["outcome"], merged=["job"])
    for panel, own, look in plot.series():
        dots = own[["tasks", "machines"]].drop_duplicates().astype(float)
        mark = {key: look.point()[key] for key in ("color", "marker")}
        layer = {"rasterized": len(dots) > 5000, "zorder": 2 - len(own) / len(rows), "alpha": 0.7}
        sns.scatterplot(dots, x="tasks", y="machines", ax=panel, s=6, lw=0, **mark, **layer)
        plot.entry(own, Line2D([], [], linestyle="", **mark))
    plot.guide(1, diagonal=True).note("The dashed line is one machine per task.")
    return plot.finish("Tasks in the job", "Distinct machines", "log", "log")


def roc(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """`Backtest.curves`: each predictor's recall by its false alarms."""
    return _trade_off(table, ax, false_alarm_share="False-positive rate", recall="Recall")


def precision_recall(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """`Backtest.curves`: each predictor's precision by its recall."""
    return _trade_off(table, ax, recall="Recall", precision="Precision")


def stopping_trade(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """`Backtest.curves`: the waste saved by stopping flagged jobs, by the good jobs stopped."""
    known(table, "saved_share", need="The tested jobs state no requests, so the saving is unknown.")
    return _trade_off(table, ax, good_stopped_share="Good jobs stopped", saved_share="Waste saved")


def _trade_off(table: pd.DataFrame, ax: Axes | None, **labels: str) -> Axes:
    x, y = labels
    rows = known(table, x).assign(**{y: within(table, y, ["predictor"]).bfill()})  # from recall 0
    plot = Plot(table, ax, rows, x=x, hue=["predictor"])
    plot.curves(y, drawstyle="steps-pre" if y == "precision" else "default")
    for panel, rows, look in plot.series():
        panel.plot(x, y, data=rows[rows["chosen"]], **look.point(), markersize=6, clip_on=False)
        chance = [rows["cases"].iloc[0] / rows["jobs"].iloc[0]] * 2 if y == "precision" else [0, 1]
        panel.plot([0, 1], chance, **GUIDE)
    plot.note("Markers are at the threshold, and the thin line is chance.")
    return plot.finish(labels[x], labels[y], "percent", "whole", xlim=(-0.02, 1))


def calibration(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """`Backtest.calibration`: how often the outcome came, by how likely it was said to be."""
    rows = known(table, "mean_score", "case_share").query("case_share > 0")
    plot = Plot(table, ax, rows.assign(_support=rows["cases"]), x="mean_score", hue=["predictor"])
    plot.points("case_share", dodge=0, joined=True).guide(1, diagonal=True)
    plot.note("The diagonal is perfect calibration. Only bins with a case are drawn.")
    return plot.finish("Predicted chance", "Observed share", "log percent", "log percent")
