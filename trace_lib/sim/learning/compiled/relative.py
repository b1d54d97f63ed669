"""The default features, which are ratios, and their weighted sum. docs/learning.md defines them.

Each is a factor of the task times a factor of the machine, so scoring all pairs costs little more
than scoring the tasks. Stored policies depend on the definitions: add a new set, never change one.
"""

import numpy as np

from trace_lib.sim.compiled.jit import helper
from trace_lib.sim.compiled.state import Array, State
from trace_lib.sim.learning.compiled.workspace import MACHINE, PLACE, Workspace

TASK_FACTORS = (
    *("log_reach", "reach", "reach^4", "log_reach*pressure", "log_size", "log_waiting", "lean"),
    *("lean^2", "lean*queue_lean", "lean*queue_lean*reach", "lean*reach", "1"),
)
MACHINE_FACTORS = ("1", "free_lean", "surplus", "free")
_PRODUCTS = (
    *((factor, "1") for factor in TASK_FACTORS[:10]),
    *(("lean", "free_lean"), ("lean*queue_lean", "free_lean"), ("lean", "surplus")),
    *(("lean*queue_lean", "surplus"), ("lean*reach", "surplus"), ("lean", "free")),
    *(("1", "free"), ("reach", "free"), ("log_size", "free")),
)
FEATURES = tuple("*".join(name for name in pair if name != "1") for pair in _PRODUCTS)
TINY = 1e-12

_OF_TASK = tuple(TASK_FACTORS.index(task) for task, _ in _PRODUCTS)
_OF_MACHINE = tuple(MACHINE_FACTORS.index(machine) for _, machine in _PRODUCTS)
_TASK_FACTORS, _MACHINE_FACTORS = len(TASK_FACTORS), len(MACHINE_FACTORS)
_SPREAD = 4.0  # most leans are within a quarter of 0, and a search likes features of one size


@helper
def write_factors(state: State, workspace: Workspace, queued: int, count: int) -> None:
    """Factors for the listed pairs, from estimates and from tasks that have arrived."""
    run, tasks, facts, machines = state.run[0], state.tasks, workspace.facts, len(state.machines)
    cpu_work, memory_work, horizon = 0.0, 0.0, run.last_estimated_end - run.now
    for number in workspace.queue[:queued]:
        task, fact = tasks[number], facts[number]
        cpu_work += task.waiting * task.estimate * fact.cpu
        memory_work += task.waiting * task.estimate * fact.memory
        horizon = max(horizon, fact.path)
    drain = max(cpu_work, memory_work) / machines
    horizon = max(horizon, drain)
    log_horizon, per_horizon, pressure = np.log(horizon), 1 / horizon, drain / horizon
    queue_lean = _SPREAD * (memory_work - cpu_work) / max(memory_work + cpu_work, TINY)

    out = workspace.task_factors
    for i in range(workspace.pairs[0, PLACE], workspace.pairs[count - 1, PLACE] + 1):
        fact = facts[workspace.queue[i]]
        reach, log_reach = fact.path * per_horizon, fact.log_path - log_horizon
        lean = _SPREAD * fact.lean
        out[i, 0], out[i, 1], out[i, 2] = log_reach, _SPREAD * reach, _SPREAD * reach**4
        out[i, 3], out[i, 4] = log_reach * pressure, fact.log_size
        out[i, 5] = np.log(tasks[workspace.queue[i]].waiting) / _SPREAD
        out[i, 6], out[i, 7], out[i, 8] = lean, lean * fact.lean, lean * queue_lean
        out[i, 9], out[i, 10], out[i, 11] = lean * queue_lean * reach, lean * reach, 1.0

    out = workspace.machine_factors
    per_cpu, per_memory = machines / run.cpu_total, machines / run.memory_total
    for i in range(min(machines, count)):
        machine = i if machines <= count else workspace.pairs[i, MACHINE]
        cpu, memory = state.room[0, machine, 0] * per_cpu, state.room[0, machine, 1] * per_memory
        out[machine, 0], out[machine, 1] = 1.0, (memory - cpu) / max(memory + cpu, TINY)
        out[machine, 2], out[machine, 3] = _SPREAD * (memory - cpu), min(cpu, memory)


@helper
def write_features(workspace: Workspace, count: int, out: Array) -> None:
    for i in range(count):
        place, machine = workspace.pairs[i, PLACE], workspace.pairs[i, MACHINE]
        for j in range(len(_OF_TASK)):
            of_machine = workspace.machine_factors[machine, _OF_MACHINE[j]]
            out[i, j] = workspace.task_factors[place, _OF_TASK[j]] * of_machine


@helper
def highest_sum(workspace: Workspace, weights: Array, count: int) -> int:
    """The first pair whose features have the highest weighted sum."""
    tasks, machines, grid = workspace.task_factors, workspace.machine_factors, workspace.scratch
    for j in range(_TASK_FACTORS * _MACHINE_FACTORS):
        grid[j] = 0.0
    for j in range(len(_OF_TASK)):
        grid[_OF_TASK[j] * _MACHINE_FACTORS + _OF_MACHINE[j]] = weights[j]
    best, top, place = 0, -np.inf, -1
    a = b = c = d = 0.0
    for i in range(count):
        if workspace.pairs[i, PLACE] != place:
            place = workspace.pairs[i, PLACE]
            a = b = c = d = 0.0
            for j in range(_TASK_FACTORS):
                factor, row = tasks[place, j], j * _MACHINE_FACTORS
                a, b = a + factor * grid[row], b + factor * grid[row + 1]
                c, d = c + factor * grid[row + 2], d + factor * grid[row + 3]
        machine = workspace.pairs[i, MACHINE]
        score = a + b * machines[machine, 1] + c * machines[machine, 2] + d * machines[machine, 3]
        if score > top:
            best, top = i, score
    return best
