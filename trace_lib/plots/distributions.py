"""Distributions: of slowdown, delays, durations, downtimes, sizes and locality."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from trace_lib.errors import MissingDataError, check_choice
from trace_lib.plots import words
from trace_lib.plots.core import FEW, PALE, PALE_NOTE, Plot, known, melted, within
from trace_lib.plots.style import GUIDE, OUTCOME_COLORS, current
from trace_lib.plots.words import COMPARED, keys_of

SHARES = {outcome: f"{outcome.lower()}_share" for outcome in OUTCOME_COLORS}


def slowdown_tail(table: pd.DataFrame, ax: Axes | None, top: int) -> Axes:
    rows = known(table, "slowdown_from", "measured").sort_values("slowdown_from", ascending=False)
    if rows["slowdown_from"].max() <= 1:
        raise MissingDataError("No finished task was slowed down.")
    keys = [key for key in keys_of(table) if key != "slowdown_from"]
    tasks = within(rows, "measured", [*COMPARED, *keys])
    rows = rows.assign(_support=tasks.cumsum(), tail=tasks.cumsum() / tasks.transform("sum"))
    rows["slowdown_from"] = rows["slowdown_from"].clip(lower=1)
    if "largest_job" in rows:  # the part of a group's slowed tasks that one job has
        rows["_slowed"] = rows["measured"] * (rows["slowdown_from"] > 1)
        rows["_own"] = rows["_slowed"] * rows["largest_job_share"]
        rows["_own"] = within(rows, "_own", [*COMPARED, *keys, "largest_job"]).transform("sum")
        most = within(rows, "_own", [*COMPARED, *keys]).transform("max")
        rows["_one_job"] = most / within(rows, "_slowed", [*COMPARED, *keys]).transform("sum")
    is_slowed = within(rows, "slowdown_from", [*COMPARED, *keys]).transform("max") > 1
    plot = Plot(table, ax, rows[is_slowed], x="slowdown_from", hue=keys or COMPARED, top=top)
    if not is_slowed.all():
        plot.note("Groups without any slowdown are not drawn.")
    # A step that comes before each edge is exact at the edges, also across empty bins.
    plot.curves("tail", drawstyle="steps-pre")
    return plot.finish(
        "Slowdown", "Finished tasks at or above", "log", "log percent", xlim=(0.95, None)
    )


def scheduling_delay(table: pd.DataFrame, ax: Axes | None = None, *, top: int = 8) -> Axes:
    """`borg.scheduling_delay`: the share of the attempts that waited under each time."""
    keys = [key for key in keys_of(table) if key != "delay_s_from"]
    marks = {"overall_jobs": "_support", "overall_largest_job_share": "_one_job"}
    rows = _at_every_edge(table.rename(columns=marks), "delay_s", keys)
    plot = Plot(table, ax, rows, x="_edge", hue=keys or COMPARED, top=top)
    if "never_started" in table:
        never = within(table, "never_started", [*COMPARED, *keys]).first().sum()
        if (share := never / (never + table["attempts"].sum())) >= 0.01:
            plot.note(f"Another {never:,} attempts ({share:.0%}) never started.")
    if (share := np.sum(table.get("still_waiting", 0)) / table["attempts"].sum()) >= 0.01:
        plot.note(f"The {share:.0%} that still wait count with their wait so far.")
    return plot.curves("cumulative_share").finish(
        "Scheduling delay", "Attempts below", "duration", "whole"
    )


def job_durations(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """`borg.job_outcomes` by duration: for each outcome, the jobs that took under each time."""
    keys = [*(key for key in keys_of(table) if key != "duration_s_from"), "outcome"]
    rows = melted(known(table, "duration_s_from").sort_values("duration_s_from"), "outcome", SHARES)
    jobs = within(rows.assign(own=rows["value"] * rows["jobs"]), "own", [*COMPARED, *keys])
    rows = rows.assign(
        _support=jobs.transform("sum"), cumulative_share=jobs.cumsum() / jobs.transform("sum")
    )
    rows = _at_every_edge(rows.query("_support > 0.5"), "duration_s", keys)
    plot = Plot(table, ax, rows, x="_edge", hue=["outcome"])
    label = "Time from submission to end, with the wait"
    return plot.curves("cumulative_share").finish(label, "Ended jobs below", "duration", "whole")


def downtime(table: pd.DataFrame, ax: Axes | None = None, *, top: int = 6) -> Axes:
    """`borg.machine_availability` by downtime: the removals that were over within each time."""
    keys = [key for key in keys_of(table) if key != "downtime_s_from"]
    rows = _at_every_edge(table, "downtime_s", keys)
    plot = Plot(table, ax, rows, x="_edge", hue=[*COMPARED, *keys], top=top)
    return plot.curves("cumulative_share").finish(
        "Time since the removal", "Machines back", "duration", "whole"
    )


def time_to_termination(table: pd.DataFrame, ax: Axes | None = None, *, log: bool = False) -> Axes:
    """`borg.time_to_termination`: the share that has ended in each way, by running time."""
    unit = "attempts" if "attempts" in table else "jobs"
    rows = melted(known(table, "running_s").query("running_s > 0"), "outcome", SHARES)
    most = within(rows, "value", [*COMPARED, *keys_of(table), "outcome"]).transform("max")
    one_job = rows.get("most_unsuccessful_job_fraction", 0) * (rows["outcome"] != "FINISH")
    rows = rows.assign(_support=rows["jobs_at_risk"], _one_job=one_job * (most > 0.4))[most > 0]
    rows["value"] = rows["value"].mask(log & (rows["value"] == 0))
    plot = Plot(table, ax, rows, x="running_s", hue=["outcome"])
    scale = "log percent" if log else "whole"
    return plot.curves("value").finish("Running time", f"Share of {unit} ended", "duration", scale)


def job_usage(
    table: pd.DataFrame, ax: Axes | None = None, *, resource: str = "cpu", top: int = 6
) -> Axes:
    """`borg.job_usage`: the share of jobs that reach each number of hours of a `resource`."""
    check_choice("resource", resource, words.RESOURCES)
    rows = known(table, "resource", "hours").query(
        "resource == @resource and hours > 0 and job_share > 0"
    )
    keys = [key for key in keys_of(table) if key not in ("resource", "hours", "measure")]
    shares = within(rows, "job_share", [*COMPARED, *keys])
    rows = rows[
        shares.shift(-1).fillna(0) < 0.98 * shares.transform("max")
    ]  # without the flat start
    if len(rows) < 3:
        raise MissingDataError(f"Too few jobs hold any {words.RESOURCES[resource]} for a curve.")
    rows = rows.assign(_support=rows["jobs_at_least"], jobs=rows["overall_jobs"])
    plot = Plot(table, ax, rows, x="hours", hue=keys or COMPARED, merged=["resource"], top=top)
    label = f"{words.heading(resource)}-hours ({words.unit_of(table, resource)})"
    label = label.replace(" (CPUs)", "").replace(" (GPUs)", "")
    return plot.curves("job_share").finish(label, "Jobs at or above", "log", "log percent")


def concentration(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """`borg.concentration`: the share of each measure that the largest groups hold."""
    rows = known(table, "measure", "rank", "cumulative_share")
    ranked = table.columns[table.columns.get_loc("rank") + 1]
    names = {
        n: f"{n.split('_')[0].upper()} jobs" if n.endswith("_jobs") else words.heading(n)
        for n in rows["measure"]
    }
    rows = rows.assign(series=rows["measure"].map(names | {"jobs": "All jobs"}))
    plot = Plot(table, ax, rows, x="rank", hue=["series"], merged=["measure", ranked])
    plot.curves("cumulative_share", drawstyle="steps-post")
    return plot.finish(
        f"Number of {ranked}s, largest first", "Share that they hold", "log", "whole"
    )


def locality(table: pd.DataFrame, ax: Axes | None = None, *, min_tasks: int = 2) -> Axes:
    """`borg.locality`: its distribution by outcome, over the jobs of at least `min_tasks` tasks."""
    rows = known(table, "locality", "tasks").query("tasks >= @min_tasks")
    if rows.empty:
        raise MissingDataError(f"No job that was placed has {min_tasks} or more tasks.")
    plot = Plot(table, ax, rows.assign(jobs=1), x="locality", hue=["outcome"], merged=["job"])
    return raw_ecdf(plot).finish("Machines per task", "Jobs at or below", y="whole", xlim=(0, 2))


def machines_per_job(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """`borg.locality`: each job's machines against its tasks. Equal jobs share a dot."""
    import seaborn as sns

    rows = known(table, "tasks", "machines").query("machines > 0")
    plot = Plot(table, ax, rows.assign(jobs=1), x="tasks", hue=["outcome"], merged=["job"])
    for panel, own, look in plot.series():
        dots, style = own[["tasks", "machines"]].drop_duplicates().astype(float), look.point()
        mark = {"color": style["color"], "marker": style["marker"]}
        sns.scatterplot(
            dots,
            x="tasks",
            y="machines",
            ax=panel,
            s=6,
            lw=0,
            alpha=0.7,
            rasterized=len(dots) > 5000,
            zorder=2 - len(own) / len(rows),
            **mark,
        )
        panel.plot(*[[1, rows["tasks"].max()]] * 2, **GUIDE)
        plot.entry(plot.labels[own["_hue"].iloc[0]], Line2D([], [], linestyle="", **mark))
    plot.note("The dashed line is one machine per task.")
    return plot.finish("Tasks in the job", "Distinct machines", "log", "log")


def raw_ecdf(plot: Plot) -> Plot:
    """The cumulative distribution of each series' places."""
    import seaborn as sns

    for panel, own, look in plot.series():
        if is_few := len(own) < FEW and current().little_data:
            plot.note(PALE_NOTE)
        sns.ecdfplot(x=own["_x"].to_numpy(), ax=panel, alpha=PALE if is_few else 1, **look.line())
        plot.entry(plot.labels[own["_hue"].iloc[0]], Line2D([], [], **look.line()))
    return plot


def _at_every_edge(table: pd.DataFrame, name: str, keys: list[str]) -> pd.DataFrame:
    """Each group's cumulative share at every edge, also at those of bins that hold nothing."""
    rows = known(table, f"{name}_to", "cumulative_share")
    edges = np.unique(rows[[f"{name}_from", f"{name}_to"]].to_numpy(float))
    edges = edges[(edges > 0) & np.isfinite(edges)]
    if len(edges) < 2:
        raise MissingDataError("Too few different times were seen for a distribution.")
    parts = []
    for _, shares in within(rows, "cumulative_share", [*COMPARED, *keys]):
        own = rows.loc[shares.index].sort_values(f"{name}_to")
        last = np.searchsorted(own[f"{name}_to"], edges, side="right") - 1
        part = own.iloc[last.clip(0)].assign(_edge=edges)
        part.loc[last < 0, part.columns.str.startswith("cumulative_share")] = 0
        parts.append(part)
    rows = pd.concat(parts)
    rising = min(
        part["_edge"][part["cumulative_share"].diff() > 0.002].to_numpy().min(initial=edges[-1])
        for part in parts
    )
    return rows[rows["_edge"] >= edges[edges < rising].max(initial=edges[0])]
