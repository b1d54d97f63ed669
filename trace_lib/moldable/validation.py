"""Checking a schedule against its instance, sharing no code with the algorithms."""

import numpy as np
import pandas as pd

from trace_lib.errors import InputError
from trace_lib.moldable.instance import Instance

_WHOLE = ["task", "first_unit", "units"]
_NUMERIC = [*_WHOLE, "start", "end"]


def validate(schedule: pd.DataFrame, instance: Instance, *, tolerance: float = 0.0) -> None:
    """Raise `InputError`, naming the task, unless the schedule is one that the machine can run.

    Every task must run once, from time 0 or later, on cores or on one GPU that exist, for the time
    that the instance gives; and no unit may hold two tasks at once. Floating-point rounding is
    allowed for.

    Parameters
    ----------
    schedule, instance
        A table like that of `solve`, and what it solves.
    tolerance
        A further error to allow, in the instance's time unit: 1e-6 suits six printed decimals.

    Examples
    --------
    >>> from trace_lib import moldable
    >>> instance = moldable.Instance([[4, 3], [4, 3]], gpus=0)
    >>> moldable.validate(moldable.solve(instance), instance)
    """
    blocks = _well_formed(schedule)
    _check_units(blocks, instance)
    _check_tasks(blocks, instance, tolerance)
    _check_overlaps(blocks, tolerance)


def _well_formed(schedule: pd.DataFrame) -> pd.DataFrame:
    if not isinstance(schedule, pd.DataFrame) or not {"device", *_NUMERIC} <= set(schedule):
        raise InputError(f"A schedule is a DataFrame with device, {', '.join(_NUMERIC)}.")
    blocks = schedule[_NUMERIC].apply(pd.to_numeric, errors="coerce").astype(float)
    blocks = blocks.assign(device=schedule["device"].to_numpy()).reset_index(drop=True)
    sound = np.isfinite(blocks[_NUMERIC]).all(axis=1) & (blocks[_WHOLE] % 1 == 0).all(axis=1)
    _refuse(blocks, ~sound, "has a missing or infinite number, or a fraction of a task or unit")
    _refuse(blocks, ~blocks["device"].isin(["cpu", "gpu"]), "is on {device!r}, not cpu or gpu")
    _refuse(blocks, blocks["start"] < 0, "starts at {start}, before time 0")
    return blocks


def _check_units(blocks: pd.DataFrame, instance: Instance) -> None:
    _refuse(blocks, ~blocks["task"].between(1, instance.tasks), "is not in the instance")
    available = np.where(blocks["device"] == "gpu", instance.gpus, instance.cores)
    first, units = blocks["first_unit"], blocks["units"]
    _refuse(
        blocks,
        (first < 0) | (units < 1) | (first + units > available),
        "holds {units:g} {device} units from unit {first_unit:g}, which the machine does not have",
    )


def _check_tasks(blocks: pd.DataFrame, instance: Instance, tolerance: float) -> None:
    tasks = blocks.groupby(["task", "device", "start", "end"], as_index=False)["units"].sum()
    _refuse(tasks, tasks["task"].duplicated(), "runs more than once")
    if len(absent := np.setdiff1d(np.arange(1, instance.tasks + 1), tasks["task"])):
        raise InputError(f"Invalid schedule: task t{absent[0]} never runs.")
    on_gpu = tasks["device"] == "gpu"
    too_wide = tasks["units"] > np.where(on_gpu, 1, instance.cores)
    _refuse(tasks, too_wide, "holds {units:g} {device} units, which is more than a task can")

    needed = instance.cpu_times[np.arange(instance.tasks), tasks["units"].astype(int) - 1]
    if instance.gpu_times is not None:
        needed = np.where(on_gpu, instance.gpu_times, needed)
    tasks = tasks.assign(needed=needed, given=tasks["end"] - tasks["start"])
    wrong = (tasks["given"] - needed).abs() > _slack(tasks["end"], tolerance)
    _refuse(tasks, wrong, "runs for {given} but needs {needed} on {units:g} {device} units")


def _check_overlaps(blocks: pd.DataFrame, tolerance: float) -> None:
    for device, on_device in blocks.groupby("device"):
        ordered = on_device.sort_values(["start", "end"])
        size = int((ordered["first_unit"] + ordered["units"]).max())
        free_at, holder = np.full(size, -np.inf), np.zeros(size, dtype=int)
        earliest = ordered["start"] + _slack(ordered["start"], tolerance)
        columns = (ordered[name].astype(int) for name in _WHOLE)
        for task, first, units, start, end in zip(*columns, earliest, ordered["end"], strict=True):
            held = slice(first, first + units)
            unit = first + int(free_at[held].argmax())
            if free_at[unit] > start or (holder[held] == task).any():
                raise InputError(
                    f"Invalid schedule: tasks t{holder[unit]} and t{task} overlap on {device} "
                    f"unit {unit}."
                )
            free_at[held], holder[held] = end, task


def _slack(times: pd.Series, tolerance: float) -> pd.Series:
    return tolerance + 1e-12 * times.abs()


def _refuse(rows: pd.DataFrame, faulty: pd.Series, fault: str) -> None:
    if faulty.any():
        row = rows[faulty].iloc[0]
        raise InputError(f"Invalid schedule: task t{row['task']:.15g} {fault.format(**row)}.")
