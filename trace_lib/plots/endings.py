"""How tasks, attempts and jobs end, and what that costs."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from trace_lib.errors import MissingDataError, check_choice
from trace_lib.plots import words
from trace_lib.plots.core import FEW, Plot, known, melted, within
from trace_lib.plots.distributions import SHARES
from trace_lib.plots.questions import composition
from trace_lib.plots.words import COMPARED, keys_of

_MEANS = {outcome: f"mean_{outcome.lower()}" for outcome in SHARES}
_COINCIDENCES = {"higher_priority": "Higher priority", "removal": "Removal", "neither": "Neither"}
_TRAITS = {
    "duration_s_from": "Time from submission to end",
    "concurrency_from": "Other tasks on the machine",
    "tasks_from": "Tasks in the job",
    "locality_from": "Machines per task",
    "has_parent": "Job",
}


def outcomes(
    table: pd.DataFrame, ax: Axes | None = None, *, top: int = 12, sizes: bool = False
) -> Axes:
    """`borg.task_outcomes` or `job_outcomes`: how each group ends, and what has not ended."""
    known(table, "finish_share")
    unit, keys = "attempts" if "attempts" in table else "jobs", keys_of(table)
    bins = [key for key in keys if key.endswith("_from")]
    x = (bins or keys)[-1:] or COMPARED
    rows = table.assign(**{unit: table[unit] + table.get("not_ended", 0)})
    total, trait = rows[unit].sum(), words.heading(x[0])
    rows = known(rows, *bins, need=f"{trait} is unknown for all {unit}.")
    counts = sorted(rows.groupby(x[0])[unit].sum()) if bins else []
    if len(counts) == 1 or (len(counts) == 2 and counts[0] < FEW and counts[1] > FEW**2):
        raise MissingDataError(f"{trait} is in one bin for nearly all {unit}.")
    ended = 1 - rows.get("not_ended", 0) / rows[unit]
    rows = rows.assign(**{share: rows[share] * ended for share in SHARES.values() if share in rows})
    failing = (ended - rows["finish_share"] > 0.1) * rows.get("most_unsuccessful_job_fraction", 0)
    rows["_one_job"] = (ended * rows.get("largest_job_share", 0)).clip(lower=failing)
    parts = melted(rows.assign(_alive=1 - ended), "outcome", {**SHARES, None: "_alive"})
    plot = Plot(table, ax, parts, x=x, hue=["outcome"], top=top).bars("value").sizes(sizes)
    if (unknown := 1 - rows[unit].sum() / total) >= 0.01:
        plot.note(f"{trait} is unknown for another {unknown:.0%} of {unit}.")
    return plot.finish(_TRAITS.get(x[0], ""), f"Share of {unit}", y="whole")


def finished_share(
    table: pd.DataFrame, ax: Axes | None = None, *, top: int = 12, sizes: bool = False
) -> Axes:
    """`borg.slowdown`: the tasks that finished, ended otherwise and have not ended, per group."""
    rows = known(table, "finished_share")
    alive, x = rows.get("not_ended", 0) / rows.get("tasks", 1), keys_of(table)[-1:] or COMPARED
    rows = _three_ends(rows, rows["finished_share"], alive)
    plot = Plot(table, ax, rows, x=x, hue=["outcome"], top=top, size="tasks")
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
    rows = known(table, "event", "count").query("event == @event and count <= @max_count")
    if not rows["count"].any():
        raise MissingDataError(f"No task that ended has any {names[event].lower()}.")
    tasks = rows.get("tasks", 1) + rows.get("not_ended", 0)
    ended = rows.get("tasks", 1) / tasks
    rows = rows.assign(tasks=tasks, _support=FEW * tasks / few_tasks)
    rows["_one_job"] = ended * rows.get("largest_job_share", 0)
    rows = _three_ends(rows, rows["success_share"] * ended, 1 - ended)
    plot = Plot(table, ax, rows, x=["count"], hue=["outcome"], merged=["event"]).bars("value")
    return plot.sizes(sizes).finish(f"{names[event]} of the task", "Share of tasks", y="whole")


def _three_ends(rows: pd.DataFrame, finished: pd.Series, alive: pd.Series) -> pd.DataFrame:
    ends = {"FINISH": finished, "ended otherwise": 1 - finished - alive, None: alive}
    return pd.concat(rows.assign(outcome=name, value=share) for name, share in ends.items())


def task_terminations(table: pd.DataFrame, ax: Axes | None = None, *, sizes: bool = False) -> Axes:
    """`borg.task_terminations`: the mean terminations of each kind, by the task's outcome."""
    if known(table, "mean_terminations")["mean_terminations"].max() < 1.05:
        raise MissingDataError("Hardly any task that ended was retried.")
    rows = melted(table, "termination", _MEANS)
    plot = Plot(table, ax, rows, x=["outcome"], hue=["termination"]).bars("value").sizes(sizes)
    return plot.finish("Outcome of the task", "Terminations per task", y="zero")


def job_terminations(table: pd.DataFrame, ax: Axes | None = None, *, sizes: bool = False) -> Axes:
    """`borg.job_terminations`: the mean terminations of a job's tasks, by the job's outcome."""
    rows = melted(known(table, "mean_terminations"), "termination", _MEANS).query("value > 0")
    plot = Plot(table, ax, rows, x=["outcome"], hue=["termination"]).points("value", dodge=0.5)
    return plot.sizes(sizes).finish("Outcome of the job", "Task terminations per job", y="log")


def job_sizes(table: pd.DataFrame, ax: Axes | None = None, *, sizes: bool = False) -> Axes:
    """`borg.job_terminations`: the mean and 95th percentile of a job's tasks, by its outcome."""
    if known(table, "mean_tasks")["mean_tasks"].max() < 1.05:
        raise MissingDataError("Hardly any job has more than one task.")
    rows = melted(table, "series", {"Mean": "mean_tasks", "95th percentile": "p95_tasks"})
    rows["_one_job"] = (rows["series"] == "Mean") * rows.get("largest_job_tasks_fraction", 0)
    plot = Plot(table, ax, rows, x=["outcome"], hue=["series"]).points("value", dodge=0.3)
    return plot.sizes(sizes).finish("Outcome of the job", "Tasks per job", y="log")


def eviction_causes(table: pd.DataFrame, ax: Axes | None = None, *, top: int = 8) -> Axes:
    """`borg.eviction_causes`: what coincided with each group's evictions, and would by chance."""
    rows = known(table, "coincidence", "share").assign(_support=table["evictions"])
    parts = [rows[rows["coincidence"] == c].assign(series=n) for c, n in _COINCIDENCES.items()]
    x = keys_of(table, "coincidence")[-1:] or COMPARED
    plot = Plot(table, ax, pd.concat(parts), x=x, hue=["series"], merged=["coincidence"], top=top)
    chance: Any = {"color": "black", "mfc": "white", "ms": 2.5, "mew": 0.7, "clip_on": False}
    for panel, own, _ in plot.bars("share", stacked=False).series(0.75):
        tested = own[own["coincidence"] != "neither"]
        marks = panel.plot(tested["_x"], tested["chance_share"], "D", in_layout=False, **chance)
    plot.note("Chance is the same test halfway through each run.").entry("By chance", *marks)
    return plot.finish(ylabel="Share of evictions", y="whole")


def time_waste(table: pd.DataFrame, ax: Axes | None = None, *, relative: bool = False) -> Axes:
    """`borg.time_waste`: the hours in each phase by how they ended, or their `relative` shares."""
    end = "termination" if "termination" in table else "outcome"
    rows = known(table, "phase", "seconds").assign(hours=table["seconds"] / 3600, _support=None)
    totals = within(rows, "hours", [*keys_of(table, "phase"), end]).transform("sum")
    rows["share"] = rows["hours"] / totals
    rows["_one_job"] = rows["share"] * rows.get("largest_job_share", 0)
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
    name, parts = words.RESOURCES.get(resource, "resource"), []
    for own in words.RESOURCES if resource == "all" else [resource]:
        if (column := f"{measure}_{own}_h") in table and table[column].any():
            part = "share" if column == "requested_cpu_h" else f"{measure}_{own}_fraction"
            marks = {
                "value": table[column],
                "largest_job_share": table.get(f"largest_job_{part}", 0),
            }
            parts.append(table.assign(resource=words.heading(own), **marks))
    if not parts:
        raise MissingDataError(f"The store states no {measure} {name}-hours.")
    rows, label = pd.concat(parts), f"Share of {measure} {name}-hours"
    rows.attrs["by"] = [*keys_of(table), "resource"]
    end = "termination" if "termination" in table else "outcome"
    return composition(rows, ax, column="value", part=end, top=top, label=label)
