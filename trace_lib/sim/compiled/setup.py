"""From a scenario to the state in which a run begins."""

import numpy as np

from trace_lib.errors import InputError
from trace_lib.sim.acceleration import beyond_compiled
from trace_lib.sim.compiled import state as layout
from trace_lib.sim.compiled.builtin import start_pinned
from trace_lib.sim.compiled.search import STACK_SIZE
from trace_lib.sim.compiled.state import BLOCK_BITS, BLOCKED, NONE, Array, State
from trace_lib.sim.compiled.trees import ALL_MACHINES, COLUMNS, EMPTY
from trace_lib.sim.scenario import Scenario
from trace_lib.sim.scheduler import SCHEDULERS, Scheduler
from trace_lib.sim.workload import Workload

MOST_LEVELS_TIMES_MACHINES = 10_000_000
_MACHINE_RULES = {
    "best_fit": layout.TIGHTEST,
    "worst_fit": layout.LOOSEST,
    "aligned": layout.ALIGNED,
    "random": layout.RANDOM,
}


def initial_state(scenario: Scenario, rules: Scheduler | None = None, keys: Array = ()) -> State:
    """The state before the first arrival, with pinned tasks running.

    The queue is ordered by falling priority, then rising `keys` [key, task], then row. Without
    `rules`, the caller makes each decision through `stepping`.
    """
    preempt = scenario.preempt if rules is None else rules.preempt is not None
    workload, compat, pinned = scenario.workload, scenario.compat, scenario.pinned
    arrays, demand, capacity = workload._arrays, scenario.demand[:, :3], scenario.capacity[:, :3]
    if lacking := beyond_compiled(scenario):
        raise InputError(
            f"{'CloudSimPy' if compat else 'A learned policy'} knows nothing of {lacking}. "
            f"{'Leave out compat' if compat else 'Use a named policy or a sim.Scheduler'}."
        )
    if compat and (preempt or (pinned != NONE).any()):
        raise InputError("CloudSimPy has no preemption and no pinned tasks. Leave out compat.")

    priorities, level = np.unique(arrays.priority, return_inverse=True)
    levels = len(priorities) if preempt else 1
    if levels * len(capacity) > MOST_LEVELS_TIMES_MACHINES:
        raise InputError(
            f"Preemption among {levels:,} priorities on {len(capacity):,} machines passes the "
            f"limit of {MOST_LEVELS_TIMES_MACHINES:,} for their product. Group the priorities."
        )
    order = np.lexsort((*keys[::-1], -level))
    tasks = np.zeros(len(order), layout.TASK)
    tasks["row"], tasks["level"], tasks["pinned"] = order, level[order], pinned[order]
    tasks["cpu"], tasks["memory"], tasks["disk"] = demand[order].T
    tasks["job"] = arrays.job[order]
    tasks["duration"] = arrays.duration[order]
    tasks["estimate"] = np.maximum(arrays.estimate[order], 1e-9)  # learned policies take its log
    tasks["visible"] = (_visible_ticks(workload) if compat else arrays.submit)[order]
    instances = arrays.instances[order]
    tasks["instances"] = tasks["waiting"] = tasks["unfinished"] = instances
    tasks["first_instance"] = instances.cumsum() - instances
    tasks["retry"], tasks["queue"] = NONE, layout.NOT_QUEUED
    tasks["first_start"] = tasks["ended"] = np.inf
    tasks["blocked_slot"] = _slots_by_demand(tasks)

    run = np.zeros(1, layout.RUN)
    largest = capacity.max(axis=0)
    weights = np.ones(3) if compat else 1 / np.maximum(largest, 1)
    run["cpu_weight"], run["memory_weight"] = weights[:2]
    totals = np.where(largest > 0, capacity.sum(axis=0), 1)
    run["cpu_total"], run["memory_total"], run["disk_total"] = totals
    run["now"], run["unfinished"], run["head"] = arrays.submit[0], len(tasks), len(tasks)
    run["compat"], run["preempt"] = compat, preempt
    if compat and rules == SCHEDULERS["first_fit"]:  # CloudSimPy's takes the last machine that fits
        run["machine_rule"], run["pairwise"] = layout.LAST, True
    elif rules:
        run["machine_rule"] = _MACHINE_RULES.get(str(rules.place), layout.FIRST)
        run["asks"] = callable(rules.place)
        run["pairwise"], run["fair"] = rules.order == "alignment", rules.order == "dominant_share"
    run["stale_end"], run["stale_levels"] = len(capacity), levels  # `reindex` will fill the trees
    run["horizon"], run["decision_s"] = scenario.horizon, scenario.decision_s
    run["decision_due"], run["asked"], run["declined"] = np.inf, NONE, NONE
    run["random"] = np.random.SeedSequence(scenario.seed).generate_state(1, np.uint64)

    machines = np.zeros(len(capacity), layout.MACHINE)
    machines["newest"] = NONE
    trees = _trees(len(tasks), len(capacity), levels)
    state = State(
        run=run,
        tasks=tasks,
        jobs=_link_jobs(tasks),
        machines=machines,
        attempts=np.zeros(instances.sum(), layout.ATTEMPT),
        ends=np.zeros(instances.sum(), layout.EVENT),
        room=np.tile(capacity, (levels, 1, 1)),
        arrivals=np.argsort(tasks["visible"], kind="stable"),
        switches=_switches(scenario),
        children=_link_children(tasks, arrays.edges),
        queued_in_block=np.zeros((len(tasks) >> BLOCK_BITS) + 1, np.int64),
        fresh=np.zeros(len(tasks), np.int64),
        freed=np.zeros(len(capacity), np.int64),
        trees=trees,
        nodes=np.full((2 * trees["leaves"].sum(), COLUMNS), EMPTY),
        stack=np.zeros(STACK_SIZE, np.int64),
    )
    if (pinned != NONE).any():
        start_pinned(state)
    return state


def with_more_attempts(state: State) -> State:
    """The same run, with room for the attempts that evictions add."""
    extra = len(state.attempts) // 2 + 16
    return state._replace(
        attempts=np.concatenate([state.attempts, np.zeros(extra, layout.ATTEMPT)]),
        ends=np.concatenate([state.ends, np.zeros(extra, layout.EVENT)]),
    )


def _switches(scenario: Scenario) -> Array:
    machine, down, up = scenario.outages
    switches = np.zeros(2 * len(machine), layout.SWITCH)
    if not len(machine):
        return switches
    switches["time"], switches["machine"] = np.concatenate([down, up]), np.tile(machine, 2)
    switches["up"][len(machine) :] = True
    amounts = scenario.capacity[switches["machine"], :3] + 1
    switches["cpu"], switches["memory"], switches["disk"] = amounts.T
    return switches[np.argsort(switches["time"], kind="stable")]


def _visible_ticks(workload: Workload) -> Array:
    """CloudSimPy sees a job in the second of its submission only if it is "early"."""
    arrays = workload._arrays
    gap = np.diff(arrays.job_submit, prepend=arrays.job_submit[0])
    # After a gap of exactly 1 s, a job is as early as the one before it.
    decided_by = np.maximum.accumulate(np.where(gap == 1, 0, np.arange(len(gap))))
    return np.ceil(arrays.submit) + (gap[decided_by] < 2)[arrays.job]


def _slots_by_demand(tasks: Array) -> Array:
    """Slots along a Z-order curve, so that a subtree holds one priority and similar demands."""
    curve = np.zeros(len(tasks), np.int64)
    for axis, resource in enumerate(("cpu", "memory")):
        _, which, counts = np.unique(tasks[resource], return_inverse=True, return_counts=True)
        bits = ((counts.cumsum() - counts) << 16) // len(tasks)  # each demand's quantile
        for shift, mask in ((8, 0x00FF00FF), (4, 0x0F0F0F0F), (2, 0x33333333), (1, 0x55555555)):
            bits = (bits | bits << shift) & mask
        curve |= bits[which] << axis
    return _inverse(np.lexsort((tasks["disk"], curve | tasks["level"] << 32)))


def _inverse(order: Array) -> Array:
    place = np.empty_like(order)
    place[order] = np.arange(len(order))
    return place


def _link_jobs(tasks: Array) -> Array:
    by_job = np.argsort(tasks["job"], kind="stable")
    last = np.diff(tasks["job"][by_job], append=-1) != 0
    tasks["sibling"][by_job] = np.where(last, NONE, np.roll(by_job, -1))
    jobs = np.zeros(last.sum(), layout.JOB)
    jobs["first_task"] = by_job[np.roll(last, 1)]
    return jobs


def _link_children(tasks: Array, edges: Array) -> Array:
    parent, child = _inverse(tasks["row"].copy())[edges].T
    tasks["parents"] = 1 + np.bincount(child, minlength=len(tasks))
    children = np.bincount(parent, minlength=len(tasks))
    tasks["last_child"] = children.cumsum()
    tasks["first_child"] = tasks["last_child"] - children
    return child[np.argsort(parent, kind="stable")]


def _trees(tasks: int, machines: int, levels: int) -> Array:
    trees = np.zeros(2 + 2 * levels, layout.TREE)
    leaves = 1 << (machines - 1).bit_length()
    trees["leaves"][:2], trees["leaves"][2:] = 1 << (tasks - 1).bit_length(), leaves
    trees["offset"] = 2 * (trees["leaves"].cumsum() - trees["leaves"])
    trees["root"] = trees["leaves"]
    trees["root"][BLOCKED] = trees["root"][ALL_MACHINES::2] = 1
    return trees
