"""How tasks, attempts and jobs end, and what that costs."""

import pandas as pd
from matplotlib.axes import Axes

from trace_lib.errors import MissingDataError, check_choice
from trace_lib.plots import words
from trace_lib.plots.core import FEW, Plot, known, melted, within
from trace_lib.plots.distributions import SHARES, slowdown_tail
from trace_lib.plots.questions import split_bars
from trace_lib.plots.style import OUTCOME_COLORS
from trace_lib.plots.words import COMPARED, keys_of

_MEANS = {outcome: f"mean_{outcome.lower()}" for outcome in OUTCOME_COLORS}
_TRAITS = {
    "duration_s_from": "Time from submission to end",
    "concurrency_from": "Other tasks on the machine",
    "tasks_from": "Tasks in the job",
    "locality_from": "Machines per task",
    "has_parent": "Job",
    **{
        f"{measure}_{resource}_from": f"{measure.capitalize()} fraction of the machine's {name}"
        for measure in ("reserved", "used")
        for resource, name in words.RESOURCES.items()
    },
}


def outcomes(
    table: pd.DataFrame, ax: Axes | None = None, *, top: int = 12, sizes: bool = False
) -> Axes:
    """`borg.task_outcomes` or `job_outcomes`: how each group ends, and what has not ended."""
    known(table, "finish_share")
    unit, keys = "attempts" if "attempts" in table else "jobs", keys_of(table)
    rows = table.assign(_all=table[unit] + table.get("not_ended", 0))
    total, bins = rows["_all"].sum(), [key for key in keys if key.endswith("_from")]
    trait = words.heading(bins[0]) if bins else ""
    rows = known(rows, *bins, need=f"{trait} is unknown for all {unit}.")
    if keys and (bins or rows[keys[-1]].isna().all()) and rows[keys[-1]].nunique() < 2:
        raise MissingDataError(f"{words.heading(keys[-1])} is the same or unknown for all {unit}.")
    ended = rows[unit] / rows["_all"]
    rows = rows.assign(**{share: rows[share] * ended for share in SHARES.values() if share in rows})
    failing = (ended - rows["finish_share"] > 0.1) * rows.get("most_unsuccessful_job_fraction", 0)
    rows["_one_job"] = (ended * rows.get("largest_job_share", 0)).clip(lower=failing)
    parts = melted(rows.assign(_alive=1 - ended), "outcome", {**SHARES, None: "_alive"})
    parts = parts.assign(
        **{unit: parts["_all"]},
        _support=parts.get("jobs", 10) + parts.get("not_ended", 0) * (unit == "jobs"),
    )
    x = bins[-1:] or keys[-1:] or COMPARED
    plot = Plot(table, ax, parts, x=x, hue=["outcome"], top=top)
    if (unknown := 1 - rows["_all"].sum() / total) >= 0.01:
        plot.note(f"{unknown:.0%} of {unit} cannot be placed on this axis.")
    label = _TRAITS.get(x[0], "")
    if x[0].endswith("_request_from"):
        label = f"{trait} ({words.unit_of(table, x[0].split('_')[0])})"
    return plot.bars("value").sizes(sizes).finish(label, f"Share of {unit}", y="whole")


def finished_share(
    table: pd.DataFrame, ax: Axes | None = None, *, top: int = 12, sizes: bool = False
) -> Axes:
    """`borg.slowdown`: the tasks that finished, ended otherwise and have not ended, per group."""
    rows = known(table, "finished_share")
    alive = rows.get("not_ended", 0) / rows.get("tasks", 1)
    parts = _three_ends(rows, rows["finished_share"], alive)
    x = keys_of(table)[-1:] or COMPARED
    plot = Plot(table, ax, parts, x=x, hue=["outcome"], top=top, size="tasks")
    return plot.bars("value").sizes(sizes).finish(ylabel="Share of tasks", y="whole")


def success_probability(
    table: pd.DataFrame,
    ax: Axes | None = None,
    *,
    event: str = "EVICT",
    max_count: int = 10,
    few_tasks: int = 30,
    sizes: bool = False,
) -> Axes:
    """`borg.success_probability`: how tasks end, by their count of `event` up to `max_count`.

    A bar of under `few_tasks` tasks is pale.
    """
    names = {"EVICT": "Evictions", "FAIL": "Failures", "KILL": "Kills"}
    check_choice("event", event, names)
    rows = known(table, "event", "count")
    rows = rows[(rows["event"] == event) & (rows["count"] <= max_count)]
    if not rows["count"].any():
        raise MissingDataError(f"No task that ended has any {names[event].lower()}.")
    tasks = rows.get("tasks", 1) + rows.get("not_ended", 0)
    ended = rows.get("tasks", 1) / tasks
    rows = rows.assign(
        tasks=tasks,
        _support=10 * tasks / few_tasks,
        _one_job=ended * rows.get("largest_job_share", 0),
    )
    parts = _three_ends(rows, rows["success_share"] * ended, 1 - ended)
    plot = Plot(table, ax, parts, x=["count"], hue=["outcome"], merged=["event"])
    return (
        plot.bars("value")
        .sizes(sizes)
        .finish(f"{names[event]} of the task", "Share of tasks", y="whole")
    )


def slowdown(
    table: pd.DataFrame, ax: Axes | None = None, *, top: int = 12, sizes: bool = False
) -> Axes:
    """`borg.slowdown`: its distribution, if it is grouped by "slowdown". Else each group's mean."""
    if "slowdown_from" in table:
        return slowdown_tail(table, ax, top)
    rows = known(table, "mean_slowdown")
    if rows["mean_slowdown"].max() < 1.0001:
        raise MissingDataError("No finished task was slowed down.")
    rows = rows.assign(
        _one_job=(rows["mean_slowdown"] > 1.01) * rows.get("slowest_job_fraction", 0)
    )
    rows["_support"] = rows.get("measured_jobs", FEW)
    x, hue = (keys_of(table)[-1:], COMPARED) if keys_of(table) else (COMPARED, ())
    plot = Plot(table, ax, rows, x=x, hue=hue, top=top)
    for panel, own, look in plot.series(0.7) if "p99_slowdown" in table else ():
        low, color = own["median_slowdown"], look.line()["color"]
        panel.bar(own["_x"], own["p99_slowdown"] - low, 0.14, low, fill=False, ec=color, lw=0.6)
        panel.use_sticky_edges = False
        plot.note("Dots are means, and boxes run from the median to the 99th percentile.")
    is_wide = rows.filter(regex="^(mean|p99)_slowdown").max(axis=None) > 4
    return (
        plot.points("mean_slowdown").sizes(sizes).finish(ylabel="Slowdown", y="log" * int(is_wide))
    )


def task_terminations(table: pd.DataFrame, ax: Axes | None = None, *, sizes: bool = False) -> Axes:
    """`borg.task_terminations`: the mean terminations of each kind, by the task's outcome."""
    if known(table, "mean_terminations")["mean_terminations"].max() < 1.05:
        raise MissingDataError("Hardly any task that ended was retried.")
    parts = melted(table, "termination", _MEANS)
    plot = Plot(table, ax, parts, x=["outcome"], hue=["termination"])
    return (
        plot.bars("value")
        .sizes(sizes)
        .finish("Outcome of the task", "Terminations per task", y="zero")
    )


def job_terminations(table: pd.DataFrame, ax: Axes | None = None, *, sizes: bool = False) -> Axes:
    """`borg.job_terminations`: the mean terminations of a job's tasks, by the job's outcome."""
    parts = melted(known(table, "mean_terminations"), "termination", _MEANS).query("value > 0")
    plot = Plot(table, ax, parts, x=["outcome"], hue=["termination"])
    return (
        plot.points("value")
        .sizes(sizes)
        .finish("Outcome of the job", "Task terminations per job", y="log")
    )


def job_sizes(table: pd.DataFrame, ax: Axes | None = None, *, sizes: bool = False) -> Axes:
    """`borg.job_terminations`: the mean and 95th percentile of a job's tasks, by its outcome."""
    if known(table, "mean_tasks")["mean_tasks"].max() < 1.05:
        raise MissingDataError("Hardly any job has more than one task.")
    parts = melted(table, "series", {"Mean": "mean_tasks", "95th percentile": "p95_tasks"})
    parts["_one_job"] = (parts["series"] == "Mean") * parts.get("largest_job_tasks_fraction", 0)
    plot = Plot(table, ax, parts, x=["outcome"], hue=["series"])
    return (
        plot.points("value", dodge=0)
        .sizes(sizes)
        .finish("Outcome of the job", "Tasks per job", y="log")
    )


def time_waste(table: pd.DataFrame, ax: Axes | None = None, *, relative: bool = False) -> Axes:
    """`borg.time_waste`: the hours in each phase by how they ended, or their `relative` shares."""
    end = "termination" if "termination" in table else "outcome"
    rows = known(table, "phase", "seconds").assign(hours=table["seconds"] / 3600)
    bars = [key for key in (*COMPARED, *keys_of(table), end) if key != "phase"]
    share = rows["hours"] / within(rows, "hours", bars).transform("sum")
    rows = rows.assign(
        share=share, _support=None, _one_job=share * rows.get("largest_job_share", 0)
    )
    plot = Plot(table, ax, rows, x=[end], hue=["phase"], size="hours", horizontal=True)
    if relative:
        return plot.bars("share").finish("Share of the time", x="whole")
    return plot.bars("hours").finish("Task-hours", x="zero")


def resource_waste(
    table: pd.DataFrame,
    ax: Axes | None = None,
    *,
    resource: str = "cpu",
    measure: str = "requested",
    top: int = 12,
) -> Axes:
    """`borg.resource_waste`: the "requested" or "used" hours, split by how they ended.

    `resource` is "cpu", "memory", "gpu" or "all".
    """
    check_choice("resource", resource, [*words.RESOURCES, "all"])
    check_choice("measure", measure, ("requested", "used"))
    names = {name: own for own, name in words.RESOURCES.items() if resource in (own, "all")}
    columns = {words.capital(name): f"{measure}_{own}_h" for name, own in names.items()}
    columns = {
        name: column for name, column in columns.items() if column in table and table[column].any()
    }
    if not columns:
        raise MissingDataError(
            f"The store states no {measure} {resource.replace('all', 'resources')}."
        )
    parts = melted(table, "resource", columns)
    fractions = {
        n: f"largest_job_{c[:-2]}_fraction".replace("requested_cpu_fraction", "share")
        for n, c in columns.items()
    }
    parts["_one_job"] = melted(table.reindex(columns=fractions.values()), "resource", fractions)[
        "value"
    ]
    part = "termination" if "termination" in table else "outcome"
    label = f"Share of {measure} {next(iter(names)) if len(names) == 1 else 'resource'}-hours"
    return split_bars(table, ax, parts, part, label, top, ["resource"] * (resource == "all"))


def _three_ends(rows: pd.DataFrame, finished: pd.Series, alive: pd.Series) -> pd.DataFrame:
    rows = rows.assign(_finished=finished, _other=1 - finished - alive, _alive=alive)
    return melted(
        rows, "outcome", {"FINISH": "_finished", "ended otherwise": "_other", None: "_alive"}
    )
