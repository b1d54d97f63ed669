"""Running a policy of any kind to the end on the compiled engine."""

from collections.abc import Callable
from typing import Any

import numpy as np

from trace_lib.errors import InputError
from trace_lib.sim.compiled import state as layout
from trace_lib.sim.compiled.backfill import MOST_RESERVATIONS, backfill, empty_plan
from trace_lib.sim.compiled.builtin import serve
from trace_lib.sim.compiled.setup import initial_state, with_more_attempts
from trace_lib.sim.compiled.state import DECIDE, FULL, NONE, PAUSED, Array, State
from trace_lib.sim.compiled.stepping import observe, step
from trace_lib.sim.history import FINISH, RUNNING, History
from trace_lib.sim.policies import EpisodePolicy, View
from trace_lib.sim.results import Run
from trace_lib.sim.rules.backfilling import too_crowded
from trace_lib.sim.rules.placement import ask
from trace_lib.sim.rules.viewing import ViewFunction, checked_choice
from trace_lib.sim.scenario import Scenario
from trace_lib.sim.scheduler import Scheduler

# Conservative backfilling may take this many steps, and so many more for each task that arrived.
FREE_STEPS, STEPS_PER_TASK = 4e10, 1e5


def final_state(scenario: Scenario, policy: Any, keys: Array) -> State:
    """The state in which a policy ends that `accelerated` has allowed, with the keys it gave."""
    if isinstance(policy, Scheduler):
        return run_rules(scenario, policy, keys)
    if isinstance(policy, EpisodePolicy):
        return policy.run_episode(scenario)
    return _run_function(scenario, policy)


def run_rules(scenario: Scenario, rules: Scheduler, keys: Array = ()) -> State:
    state = initial_state(scenario, rules, keys)
    if rules.backfill in ("easy", "conservative"):
        return _backfill(state, rules.backfill == "conservative")
    run, in_order = state.run[0], rules.backfill == "none"
    while (status := serve(state, in_order)) in (PAUSED, FULL, DECIDE):
        if status == FULL:
            state = with_more_attempts(state)
        elif status == DECIDE:
            run["answer"] = _answer(scenario, rules.place, state, state.tasks[run["asked"]])
    return state


def _run_function(scenario: Scenario, function: ViewFunction) -> State:
    state = initial_state(scenario)
    view = viewer(state, scenario)
    status = step(state, NONE, NONE)
    while status == DECIDE:
        queue, seen = view(state)
        choice = checked_choice(function, seen, scenario)
        number, machine = (queue[choice[0]], choice[1]) if choice else (NONE, NONE)
        while (status := step(state, number, machine)) == FULL:
            state = with_more_attempts(state)
    return state


def check_not_stalled(state: State, scenario: Scenario, policy: str) -> None:
    """Raise `InputError` if a final state has work left that no horizon cut off."""
    run = state.run[0]
    if run["unfinished"] and not run["halted"]:
        first = state.tasks["row"][np.argmax(state.tasks["queue"] != layout.NOT_QUEUED)]
        sign = "nothing runs or will arrive"
        raise scenario.stall_error(first, policy, run["now"], sign, run["unfinished"])


def finished_run(state: State, scenario: Scenario, policy: str) -> Run:
    check_not_stalled(state, scenario, policy)
    run, row = state.run[0], state.tasks["row"].copy()
    tasks, attempts = state.tasks.take(np.argsort(row)), state.attempts[: run["placed"]]
    useful = (tasks["instances"] - tasks["unfinished"]) * tasks["duration"]
    if run["halted"]:
        cut = np.flatnonzero(attempts["outcome"] == RUNNING)
        attempts["end"][cut] = run["now"]
        np.add.at(useful, row[attempts["task"][cut]], run["now"] - attempts["start"][cut])
    history = History(
        attempts=attempts,
        row_of_task=row,
        end=float(run["now"]),
        first_start=np.where(tasks["started"], tasks["first_start"], np.nan),
        last_end=np.where(tasks["unfinished"], np.nan, tasks["last_end"]),
        outcome=np.where(tasks["unfinished"], RUNNING, FINISH),
        busy=useful + tasks["lost"],
        useful=useful,
        lost=tasks["lost"].copy(),
        evictions=tasks["evictions"].copy(),
        failures=np.zeros(len(tasks), np.int64),
    )
    return Run(scenario, policy, history)


def viewer(state: State, scenario: Scenario) -> Callable[[State], tuple[Array, View]]:
    """A function from a later state of this run to its queue's task numbers and its `View`."""
    rows, arrays, scale = state.tasks["row"].copy(), scenario.workload._arrays, scenario.scale[:3]
    job, submit, estimate = arrays.job[rows], arrays.submit[rows], arrays.estimate[rows]
    priority = arrays.priority[rows]
    # Demands as the engine rounded them, so that comparing them with `free` agrees with `fits`.
    demand = scenario.demand[rows, :3] / scale

    def view(state: State) -> tuple[Array, View]:
        queue, waiting, fits, running = observe(state)
        running_task = state.attempts["task"][running]
        return queue, View(
            now=float(state.run["now"][0]),
            fits=fits,
            task=rows[queue],
            job=job[queue],
            submit=submit[queue],
            estimate=estimate[queue],
            priority=priority[queue],
            waiting=waiting,
            demand=np.asarray(demand.take(queue, axis=0)),
            free=np.maximum(state.room[0], 0) / scale,
            capacity=scenario.limits[:, :3].copy(),
            running_job=job[running_task],
            running_machine=state.attempts["machine"][running],
            running_end=state.attempts["start"][running] + estimate[running_task],
            running_demand=demand.take(running_task, axis=0),
        )

    return view


def _answer(scenario: Scenario, place: Any, state: State, task: Array) -> int:
    """Where the user's function puts a task: as things are, or else with ever more evicted."""
    row = task["row"]
    demand, rooms = scenario.demand[row], state.room[: task["level"] + 1]
    for room in rooms:
        fits = len(rooms) == 1 or (room >= demand).all(axis=1).any()
        if fits and (machine := ask(scenario, place, row, demand, room)) is not None:
            return machine
    return NONE


def _backfill(state: State, conservative: bool) -> State:
    plan, run, steps = empty_plan(len(state.attempts)), state.run[0], 0
    while (status := backfill(state, plan, conservative)) == PAUSED:
        steps += run["work"]
        if conservative and steps > FREE_STEPS + STEPS_PER_TASK * run["arrived"]:
            queued = state.tasks["queue"] != layout.NOT_QUEUED
            raise too_crowded(run["now"], state.tasks["waiting"][queued].sum())
    if status == layout.TOO_CROWDED:
        raise InputError(
            f"At {run['now']:g} s more than {MOST_RESERVATIONS:,} instances wait, "
            "which is the limit for conservative. Use easy, or a larger pool."
        )
    return state
