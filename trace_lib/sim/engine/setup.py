"""From a scenario and its rules to the state in which a run begins."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from trace_lib.errors import InputError, check_count, listed
from trace_lib.parallel.resources import memory_bytes
from trace_lib.sim.engine import heap, queue, rooms
from trace_lib.sim.engine import state as st
from trace_lib.sim.engine.state import NONE, Array, State
from trace_lib.sim.requests import fixed_keys
from trace_lib.sim.scenario import Scenario
from trace_lib.sim.scheduler import CHOICES, SCHEDULERS, Limit, Multifactor, Scheduler, takes
from trace_lib.sim.tasks import Tasks

MOST_ROOM_CELLS = 20_000_000
_BYTES_PER_INSTANCE = 64  # at the least
_FEW_MACHINES = 64
_ORDERS = {
    "estimate": st.ESTIMATE,
    "longest": st.LONGEST,
    "remaining": st.REMAINING,
    "attained": st.ATTAINED,
    "dominant_share": st.DOMINANT_SHARE,
}


def rule_code(rule: str, given: object) -> int:
    """The constants of `state` are in the order of `CHOICES`."""
    return st.ASK if callable(given) else CHOICES[rule].index(given)


def initial_state(
    scenario: Scenario, rules: Scheduler, seed: int, agent: str
) -> tuple[State, Array]:
    """The state before the first arrival, and which of the cluster's resources it has columns for.

    An `agent`, "object" or "learner", makes the decisions in place of the rules.
    """
    check_count("The seed", seed, 0)
    given, machines = scenario.tasks, len(scenario.cluster)
    total = int(given["instances"].sum())
    if total > 1e6 and total * _BYTES_PER_INSTANCE > memory_bytes():
        raise InputError(
            f"There is too little memory for {total:,} instances. Simulate a window of the "
            "jobs, or use a computer with more memory."
        )
    tasks, links = _tasks(scenario)
    run = _run(scenario, rules, tasks, seed, agent)
    used, weights = _resources(scenario, rules, agent)
    demand, capacity = (_with_mixes(x[:, used], weights) for x in scenario.whole_amounts)
    if run.place in (st.BEST_FIT, st.WORST_FIT) and machines > _FEW_MACHINES:
        run.scores, spare = demand.shape[1], capacity[:, : used.sum()] * weights[rooms.SCORED]
        sign = -1 if run.place == st.BEST_FIT else 1
        demand = np.column_stack([demand, np.full(len(demand), -np.inf)])
        capacity = np.column_stack([capacity, sum(spare.T) * sign])
    if scenario.gpu_unit:
        run.gpu = used[: scenario.cluster.resources.index("gpu")].sum()
        devices = np.zeros((machines, int(capacity[:, run.gpu].max() // run.gpu_unit)))
        capacity = np.column_stack([capacity, capacity[:, run.gpu], devices])
    counters, headroom = _limit_counters(scenario, rules.limits)
    accounts = np.zeros(0, st.ACCOUNT)
    if run.order == st.MULTIFACTOR:
        accounts = _multifactor(scenario, rules.order, run, tasks)
    if run.order == st.DOMINANT_SHARE:
        by_job = np.argsort(given.job, kind="stable")
        first = np.flatnonzero(np.diff(given.job[by_job], prepend=NONE))
        tasks["sibling"][by_job] = np.roll(by_job, -1)
        tasks["sibling"][by_job[np.roll(first, -1) - 1]] = by_job[first]  # each job's form a ring
    if rules.reserve_per:
        tasks["lane"] = given.groups([rules.reserve_per])
    _number_kinds(scenario, rules, run, tasks, counters, agent)

    lanes = np.zeros(tasks["lane"].max() + 1, st.LANE)
    leaves = 1 << int(tasks["kind"].max()).bit_length()
    can_stop = agent == "object" or _can_stop(scenario, rules)
    run.log_mark = 0 if can_stop else total + 1
    queued = np.bincount(tasks["kind"], given["instances"] if run.one_by_one or can_stop else None)
    sizes = np.append([total + 2 * len(lanes) + len(accounts), total], queued).astype(int)
    heaps, requests = np.zeros(heap.KINDS + leaves, st.HEAP), np.zeros(total + 1, st.REQUEST)
    heaps["first"][: len(sizes)], lanes["head"] = sizes.cumsum() - sizes, NONE
    blank = requests[0]
    blank.start, blank.expected_end, blank.stopped, blank.promised = np.nan, np.nan, np.nan, np.inf
    all_rooms = _rooms(capacity, run, len(lanes), total)
    extremes = queue.LARGEST + (weights.shape[1] if run.pair_rule == st.ALIGNED else 0)
    state = State(
        run=run,
        tasks=tasks,
        requests=requests,
        instances=np.zeros(total, st.INSTANCE),
        attempts=np.zeros(total, st.ATTEMPT),
        machines=np.full(machines, np.array((NONE, 0), st.MACHINE)),
        switches=_switches(scenario.downtime),
        arrivals=_arrivals(tasks, run),
        links=links,
        failures=_failures(given, tasks),
        recent=np.full((tasks["user"].max() + 1, 2), -1.0),
        demand=demand,
        rooms=all_rooms,
        allowed=np.ascontiguousarray(_tree(scenario.allowed.T, np.maximum, False).T),
        weights=weights,
        heaps=heaps,
        entries=np.zeros(sizes.sum(), st.ENTRY),
        slots=np.zeros(total + 1, np.int64),
        keys=np.full((1 + (rules.backfill_order is not None), 2 * leaves, 3), np.inf),
        least=np.full((2 * leaves, demand.shape[1] + extremes), np.inf),
        common=_common(tasks, leaves),
        lanes=lanes,
        times=np.zeros(len(all_rooms) - rooms.FREE - 1),
        accounts=accounts,
        held=np.zeros((len(given.first), weights.shape[1] + 1)),
        counters=counters,
        headroom=headroom,
        lists=np.zeros((6, max(total, machines, len(all_rooms), 128)), np.int64),
    )
    return state, used


def _run(scenario: Scenario, rules: Scheduler, tasks: Array, seed: int, agent: str) -> st.Record:
    run = np.zeros(1, st.RUN)[0]
    for rule in ("place", "backfill", "preempt", "predict", "correct"):
        run[rule] = rule_code(rule, getattr(rules, rule))
    run.order, tasks["key"] = _order(scenario, rules, rules.order, seed)
    if rules.backfill_order is not None:
        order = _order(scenario, rules, rules.backfill_order, seed)
        run.backfill_order, tasks["backfill_key"] = order
    run.pair_rule = st.ALIGNED if rules.order == "alignment" else NONE
    if scenario.compat and rules == SCHEDULERS["first_fit"] and not agent:
        run.place = run.pair_rule = st.LAST_FIT
    if run.preempt == st.BY_PRIORITY:
        tasks["level"] = np.unique(tasks["priority"], return_inverse=True)[1][tasks["leader"]]
    if run.predict == st.LAST_TWO:
        if "user" not in scenario.tasks.table:
            raise InputError("The prediction last_two needs a column `user` in the workload.")
        tasks["user"] = pd.factorize(scenario.tasks.table["user"])[0]
    asked = (run.order, run.backfill_order, run.preempt, run.predict, run.correct)
    run.watched = agent == "object" or st.ASK in asked or takes(rules.place, 3)
    run.one_by_one = run.watched or run.backfill == st.CONSERVATIVE
    rescores = rules.order in ("alignment", "dominant_share") or rules.limits
    run.repeats = run.place in (st.FIRST_FIT, st.BEST_FIT, st.LAST_FIT) and not rescores
    run.now, run.horizon, run.decision_s = scenario.start, scenario.horizon, scenario.decision_s
    run.wake, run.decision_due, run.quantum = np.inf, np.inf, rules.quantum or 0
    run.compat, run.gpu_unit = scenario.compat, scenario.gpu_unit
    run.defers = run.backfill == st.GREEDY and run.pair_rule == NONE and not agent
    run.defers &= run.order != st.MULTIFACTOR
    run.levels, run.unfinished = tasks["level"].max() + 1, len(tasks)
    run.requests, run.spare, run.newcomer = 1, NONE, NONE
    run.random = np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]
    return run


def _order(scenario: Scenario, rules: Scheduler, order: object, seed: int) -> tuple[int, Array]:
    """An order's code, and each task's key if those never change."""
    given = scenario.tasks
    if isinstance(order, Multifactor):
        return st.MULTIFACTOR, -scenario.tasks.values(order.base or 0.0)
    if callable(order):
        low = _can_stop(scenario, rules) and (given["estimate"] < given["duration"]).any()
        steady = rules.predict == "estimate" and not (low or scenario.tasks.uses("gang"))
        # Two functions may share what they have seen, which no sample would show.
        alone = sum(map(callable, vars(rules).values())) == 1
        keys = fixed_keys(order, scenario, rules.clairvoyant, steady) if alone else None
        return (st.ASK, 0.0) if keys is None else (st.FIXED, keys)
    if order == "critical_path":
        return st.FIXED, -given.paths(given["estimate"])
    if order == "random":
        return st.FIXED, np.random.default_rng(seed).random(len(given))
    return _ORDERS.get(str(order), st.FIXED), given["submit"]


def _can_stop(scenario: Scenario, rules: Scheduler) -> bool:
    fails = scenario.tasks.uses("fail_after")
    return rules.preempt is not None or fails or len(scenario.downtime) > 0


def _arrivals(tasks: Array, run: st.Record) -> Array:
    """The pinned tasks in the queue's order, and then the others as they become visible."""
    rows = np.argsort(tasks["visible"], kind="stable")
    is_pinned = tasks["pinned"][rows] != NONE
    pinned, sign = rows[is_pinned], {st.ESTIMATE: 1, st.REMAINING: 1, st.LONGEST: -1}.get(run.order)
    key = sign * tasks["estimate"] if sign else tasks["key"]
    pinned = pinned[np.lexsort((key[pinned], -tasks["priority"][pinned]))]
    return np.append(pinned, rows[~is_pinned])


def _tasks(scenario: Scenario) -> tuple[Array, Array]:
    """The tasks' records, and their links: each one's children, and each gang's members."""
    given, tasks = scenario.tasks, np.zeros(len(scenario.tasks), st.TASK)
    for name in ("duration", "estimate", "priority", "instances", "requested", "max_retries"):
        tasks[name] = given[name]
    tasks["job"] = given.job
    tasks["limit"] = tasks["requested"] if scenario.kill_at_requested else np.inf
    tasks["every"], tasks["restart"] = given["checkpoint_every"], given["restart_cost"]
    tasks["pause"] = given["checkpoint_cost"] * (tasks["every"] > 0)
    tasks["visible"] = _visible_ticks(given) if scenario.compat else given["submit"]
    tasks["alive"], tasks["first_start"], tasks["ended"] = given["instances"], np.nan, np.inf
    tasks["pinned"], tasks["allowed"] = scenario.pinned, scenario.allowed_of_task
    gang = given.table.get("gang", False)
    tasks["leader"] = leader = np.where(gang, given.first[given.job], np.arange(len(tasks)))

    parent, child = given.edges.T
    children = np.bincount(parent, minlength=len(tasks))
    tasks["child"], tasks["child_end"] = children.cumsum() - children, children.cumsum()
    tasks["unmet"] = np.bincount(np.append(leader, child), minlength=len(tasks))
    links = child[np.argsort(parent, kind="stable")]
    if not given.uses("gang"):
        return tasks, links
    rows, (demand, capacity) = np.flatnonzero(gang), scenario.whole_amounts
    size = (demand[rows] / np.maximum(capacity.max(axis=0), 1)).max(axis=1)
    members = np.bincount(leader[rows], minlength=len(tasks))
    tasks["member_end"] = (len(links) + members.cumsum()) * (members > 0)
    tasks["member"] = tasks["member_end"] - members
    tasks["spread"] = given.table.get("spread", False)
    tasks["allowed"] = tasks["allowed"][leader]
    return tasks, np.append(links, rows[np.lexsort((-size, leader[rows]))])  # the largest first


def _visible_ticks(given: Tasks) -> Array:
    """CloudSimPy sees a job in the second of its submission only if it is "early"."""
    gap = np.diff(given["submit"][given.first], prepend=given["submit"][0])
    # After a gap of exactly 1 s, a job is as early as the one before it.
    decided_by = np.maximum.accumulate(np.where(gap == 1, 0, np.arange(len(gap))))
    return np.ceil(given["submit"]) + (gap[decided_by] < 2)[given.job]


def _failures(given: Tasks, tasks: Array) -> Array:
    if not given.uses("fail_after"):
        return np.zeros(0)
    cells = given.table["fail_after"].tolist()
    times = [x if isinstance(x, tuple) else () if np.isnan(x) else (x,) for x in cells]
    tasks["listed"] = [isinstance(x, tuple) for x in cells]
    tasks["failure_end"] = np.cumsum(counts := list(map(len, times)))
    tasks["failure"] = tasks["failure_end"] - counts
    return np.array([time for of_task in times for time in of_task], float)


def _switches(outages: pd.DataFrame) -> Array:
    switches, (machine, down, up) = np.zeros(2 * len(outages) + 1, st.SWITCH), outages.to_numpy().T
    switches["time"] = np.concatenate([down, up, [np.inf]])  # the last never comes
    switches["machine"][:-1], switches["up"][len(outages) :] = np.tile(machine, 2), True
    return switches[np.argsort(switches["time"], kind="stable")]


def _multifactor(scenario: Scenario, order: Array, run: st.Record, tasks: Array) -> Array:
    run.age_weight, run.max_age, run.share_weight = order.age, order.max_age, order.fair_share
    run.period, run.ranked_at, run.quantum = order.period, -np.inf, run.quantum or order.period
    run.decay = np.log(2) / order.half_life
    given, columns = scenario.tasks, listed(order.accounts) if order.fair_share else []
    if columns:
        tasks["charge"] = given.totals(given.values(order.charge))
    if columns and order.charge == "cpu" and not tasks["charge"].any():
        raise InputError('No task uses a CPU, so fair share needs another charge, such as "gpu".')
    group = given.groups(columns)
    examples = given.table[columns].take(np.unique(group, return_index=True)[1]).to_numpy()
    accounts, nodes = _account_tree([tuple(filter(pd.notna, row)) for row in examples], order)
    tasks["account"], accounts["since"] = nodes[group], scenario.start
    return accounts


def _account_tree(owners: list[tuple[object, ...]], order: Multifactor) -> tuple[Array, Array]:
    """The nodes, depth by depth from the root, and each owner's. All users lie at one depth."""
    shares, usage = (
        {path if isinstance(path, tuple) else (path,): x for path, x in given.items()}
        for given in (order.shares, order.usage)
    )
    paths = dict.fromkeys([*owners, *shares, *usage])
    inner = {path[:end] for path in paths for end in range(len(path))} - set(owners)
    depth = max(map(len, paths))
    users = {path: path + (None,) * (depth - len(path)) for path in paths if path not in inner}
    below = Counter(padded[:end] for end in range(depth + 1) for padded in users.values())
    number, tree = {node: i for i, node in enumerate(below)}, np.zeros(len(below), st.ACCOUNT)
    tree["parent"] = [number[node[:-1]] if node else NONE for node in below]
    tree["depth"], tree["users"] = list(map(len, below)), list(below.values())
    for path, padded in users.items():
        tree["usage"][[number[padded[:end]] for end in range(depth + 1)]] += usage.get(path, 0)
    share = pd.Series([shares.get(node, 1) for node in below])
    siblings = share.where(share < np.inf).groupby(tree["parent"]).transform("sum")
    tree["share"] = share / siblings.where(siblings > 0, 1)
    return tree, np.array([number[users[path]] for path in owners])


def _limit_counters(scenario: Scenario, limits: Sequence[Limit]) -> tuple[Array, Array]:
    """For each task and limit, its counter and what it takes; and each counter's headroom."""
    given, headroom = scenario.tasks, [np.inf]
    counters = np.zeros((len(given), len(limits), 2))
    for i, limit in enumerate(limits):
        most = given.values(limit.most, empty=np.inf)
        amount = given.totals(given.values(limit.of)) if limit.of else np.ones(len(most))
        rows = np.flatnonzero(most < np.inf)
        pairs = np.column_stack([given.groups(listed(limit.per)), most])[rows]
        groups, group = np.unique(pairs, axis=0, return_inverse=True)
        counters[rows, i] = np.column_stack([len(headroom) + group.ravel(), amount[rows]])
        headroom += list(groups[:, 1] * (1 + 1e-9))  # sums of fractions are not exact
        for row in np.flatnonzero((amount > most * (1 + 1e-9)) & (scenario.pinned < 0)):
            raise InputError(
                f"{given.name(row)} needs {amount[row]:g} {limit.of or 'jobs'}, and the limit "
                f"per {' and '.join(listed(limit.per))} is {most[row]:g}. Raise that limit."
            )
    return counters, np.array(headroom)


def _resources(scenario: Scenario, rules: Scheduler, agent: str) -> tuple[Array, Array]:
    """Which resources get a column, and their weights."""
    demand, capacity = scenario.whole_amounts
    position, demanded = np.arange(demand.shape[1]), demand.any(axis=0)
    # Machines are compared by CPU and memory or, if named resources are demanded, by all that is
    # demanded but disk.
    scored = demanded & (position != 2) if demanded[3:].any() else position < 2
    used = demanded | (position < (2 if agent == "learner" else 1))
    if agent or rules.place in ("best_fit", "worst_fit", "aligned") or rules.order == "alignment":
        used |= scored
    per_largest = 1 / np.maximum(capacity.max(axis=0), 1)
    scores = scored * (1.0 if scenario.compat else per_largest)
    totals = np.where(capacity.any(axis=0), capacity.sum(axis=0), 1)
    weights = np.array([totals, scores, scores])[:, used]
    if len(capacity) > _FEW_MACHINES and demanded[used].all() and used.sum() > 1:
        mixes = np.vstack([np.ones(used.sum()), 1 + 2 * np.eye(used.sum())])
        weights = np.vstack([weights, mixes * per_largest[used]])
    return used, np.ascontiguousarray(weights)


def _with_mixes(amounts: Array, weights: Array) -> Array:
    scarcest = (np.minimum.reduce((amounts * mix).T) for mix in weights[rooms.MIXES :])
    return np.ascontiguousarray(np.column_stack([amounts, *scarcest]))


def _rooms(capacity: Array, run: st.Record, lanes: int, instances: int) -> Array:
    tree = _tree(capacity, np.maximum, -1.0)
    if run.levels * len(capacity) > MOST_ROOM_CELLS / 2:
        raise InputError(
            f"Preemption among {run.levels:,} priorities on {len(capacity):,} machines passes the "
            f"limit of {MOST_ROOM_CELLS // 2:,} for their product. Group the priorities."
        )
    plans = lanes if run.backfill == st.EASY else 0
    if run.backfill == st.CONSERVATIVE:
        plans = min(4 * instances, MOST_ROOM_CELLS // capacity.size) + 2
    all_rooms = np.zeros((rooms.FREE + run.levels + plans, *tree.shape))
    all_rooms[: rooms.FREE + run.levels] = tree
    return all_rooms


def _tree(leaves: Array, combine: np.ufunc, missing: float) -> Array:
    """[node, column], with these rows as its first leaves."""
    width = 1 << (len(leaves) - 1).bit_length()
    tree = np.full((2 * width, leaves.shape[1]), missing)
    tree[width : width + len(leaves)] = leaves
    while width > 1:
        tree[width // 2 : width] = combine(*(tree[width + i : 2 * width : 2] for i in (0, 1)))
        width //= 2
    return tree


def _number_kinds(
    scenario: Scenario, rules: Scheduler, run: Array, tasks: Array, counters: Array, agent: str
) -> None:
    """Give one `kind` to tasks that can start or wait alike, and near numbers to similar kinds."""
    sorts_by_kind = rules.limits or rules.reserve_per or run.order == st.MULTIFACTOR
    if agent == "learner":  # it lists the tasks in the queue's order
        tasks["kind"][np.argsort(-tasks["priority"], kind="stable")] = np.arange(len(tasks))
        return
    if run.backfill in (st.STRICT, st.CONSERVATIVE) and not sorts_by_kind:
        return  # they try every request, or only the first
    demand = [amounts for amounts in scenario.whole_amounts[0].T if amounts.any()]
    curve = [_z_order(demand)] if len(demand) > 1 else []
    traits = [tasks["lane"], tasks["allowed"], tasks["level"], *curve, *demand]
    traits += [tasks["instances"] * (tasks["member_end"] > 0), tasks["spread"]]
    traits += list(counters.reshape(len(tasks), -1).T)
    apart = st.ASK in (run.place, run.preempt) or run.order == st.DOMINANT_SHARE
    if run.order == st.MULTIFACTOR:
        traits += [tasks["account"], tasks["key"]]
    if run.backfill == st.EASY:
        traits += [tasks[name] for name in ("estimate", "limit", "every", "pause")]
        apart |= _can_stop(scenario, rules) or run.predict != st.AS_GIVEN
        apart |= rules.backfill_order is not None
    in_parts = (tasks["member_end"] - tasks["member"] > 1) | apart
    traits = [x for x in (*traits, in_parts * np.arange(1, len(tasks) + 1)) if (x != x[0]).any()]
    if traits:
        order = np.lexsort(traits[::-1])
        differs = np.logical_or.reduce([x[1:] != x[:-1] for x in (x[order] for x in traits)])
        tasks["kind"][order[1:]] = differs.cumsum()


def _z_order(demand: list[Array]) -> Array:
    """Each task's place on a curve through its demands' quantiles, by interleaving their bits."""
    curve, axes = np.zeros(len(demand[0]), np.int64), min(len(demand), 6)
    for axis in range(axes):
        _, which, count = np.unique(demand[axis], return_inverse=True, return_counts=True)
        quantile, bit = ((count.cumsum() - count) << 10) // len(curve), np.arange(10)
        curve |= ((quantile[:, None] >> bit & 1) << bit * axes + axis).sum(axis=1)[which]
    return curve


def _common(tasks: Array, leaves: int) -> Array:
    """For each node of the queue: its tasks' lane or NONE, and their set of machines or 0."""
    if not (tasks["lane"].any() or tasks["allowed"].any()):
        return np.zeros((2 * leaves, 2), np.int64)
    own = np.zeros((leaves, 2), np.int64)
    own[tasks["kind"]] = np.column_stack([tasks["lane"], tasks["allowed"]])
    own[tasks["kind"].max() :] = own[tasks["kind"].max()]
    lowest, highest = (_tree(own, combine, 0) for combine in (np.minimum, np.maximum))
    return np.where(lowest == highest, lowest, [NONE, 0])
