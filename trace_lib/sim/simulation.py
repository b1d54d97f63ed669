"""Running one policy on one workload, on whichever engine suits it."""

from __future__ import annotations

import copy
import dataclasses
import os
from typing import Any

import pandas as pd

from trace_lib.errors import InputError, check_choice, warn
from trace_lib.sim.acceleration import accelerated
from trace_lib.sim.cautions import warn_of_overload, warn_of_uncovered, warn_of_unused
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.engine import ClusterState
from trace_lib.sim.history import History
from trace_lib.sim.memory import check_memory, memory_errors_explained
from trace_lib.sim.policies import EpisodePolicy, Policy, PolicyOrPath, SchedulerObject
from trace_lib.sim.results import Run
from trace_lib.sim.rules.serving import Rules
from trace_lib.sim.rules.viewing import ViewRules
from trace_lib.sim.scenario import Scenario
from trace_lib.sim.scheduler import SCHEDULERS, Scheduler, policy_name
from trace_lib.sim.workload import Workload


def simulate(
    workload: Workload,
    policy: PolicyOrPath = "first_fit",
    *,
    cluster: Cluster | None = None,
    seed: int = 0,
    preempt: bool = False,
    overcommit: float = 1.0,
    compat: bool = False,
    outages: pd.DataFrame | None = None,
    kill_at_requested: bool = False,
    decision_s: float = 0.0,
    horizon: float | None = None,
) -> Run:
    """Schedule a workload on a cluster.

    At each instant come the completions and failures, then the outages, then the arrivals, and
    then the policy's decisions. Interference between tasks and the network are not modelled. An
    offered load above 1 gets a warning, and so does whatever was given and has no effect.

    Parameters
    ----------
    workload
        The jobs. `Workload` lists the columns for gangs, failures and checkpoints.
    policy
        A name in `SCHEDULERS`; a `Scheduler`; an object with a method `schedule(state)`, as under
        `ClusterState`; a function of a `View`; or a learned policy, or the path of its file.
    cluster
        The machines. The default is the workload's own.
    seed
        For policies that draw lots.
    preempt
        Lets a task that fits nowhere evict lower priorities, which queue again.
    overcommit
        Multiplies every machine's capacity.
    compat
        Uses CloudSimPy's clock and arithmetic.
    outages
        Rows of `machine`, `down` and `up`, in seconds. What runs there is evicted. An empty `up`
        means that the machine never returns.
    kill_at_requested
        Ends an attempt that has run for its `requested` time, for good and with the outcome KILL.
    decision_s
        The scheduler starts one instance or gang at a time, and each decision takes this long.
    horizon
        The time at which to stop, on the workload's clock. `Run.pending` has what still waits.

    Examples
    --------
    >>> from trace_lib import sim
    >>> jobs = sim.generate_workload(50, kind="batch", seed=1)
    >>> sim.simulate(jobs, sim.Scheduler(backfill="easy", name="EASY"))
    <Run of EASY: 50 jobs, 50 attempts>
    """
    model = (cluster, preempt, overcommit, compat, outages, kill_at_requested, decision_s, horizon)
    scenario = Scenario(workload, seed, *model)
    run = run_policy(scenario, policy)
    warn_of_unused(scenario)
    warn_of_uncovered(outages, scenario.start, run._history.end)
    warn_of_overload([workload._load(run.cluster, overcommit)])
    return run


def simulate_quietly(
    workload: Workload, policy: PolicyOrPath, *, accelerate: bool = True, **options: Any
) -> Run:
    """`simulate` without its warnings. Without `accelerate` it takes the plain engine."""
    return run_policy(Scenario(workload, **options), policy, accelerate)


def run_policy(scenario: Scenario, policy: PolicyOrPath, accelerate: bool = True) -> Run:
    policy = resolve_policy(policy)
    name = policy_name(policy)
    if isinstance(policy, str | Scheduler):
        policy = _rules_of(policy, scenario)
    keys = accelerated(scenario, policy) if accelerate else None
    check_memory(scenario.workload, compiled=keys is not None)
    with memory_errors_explained(scenario.workload):
        if keys is None:
            return Run(scenario, name, _run_plain(scenario, policy, name))
        from trace_lib.sim.compiled import driver  # Numba takes a while to import

        return driver.finished_run(driver.final_state(scenario, policy, keys), scenario, name)


def resolve_policy(policy: PolicyOrPath) -> Policy:
    """The policy, checked, and read if it is a path. A policy's name outranks a file's."""
    if isinstance(policy, str) and policy in SCHEDULERS:
        return policy
    if isinstance(policy, type) and hasattr(policy, "schedule"):
        raise InputError(f"The policy is a class. Give an object of it: {policy.__name__}().")
    if callable(policy) or isinstance(policy, Scheduler | SchedulerObject | EpisodePolicy):
        return policy
    if isinstance(policy, os.PathLike) or (
        isinstance(policy, str)
        and ("." in policy or os.sep in policy or os.access(policy, os.F_OK))
    ):
        from trace_lib.sim.learning import load_policy

        return load_policy(policy)
    check_choice("policy", policy, SCHEDULERS)
    return policy


def _rules_of(policy: str | Scheduler, scenario: Scenario) -> Scheduler:
    if policy in ("easy", "conservative"):
        if len(scenario.cluster) > 1:
            raise InputError(
                f"Policy {policy} needs a single pool, not {len(scenario.cluster):,} machines. "
                "Give one machine with all the processors. To backfill on many machines, use "
                f"sim.Scheduler(backfill={policy!r}), or --backfill {policy}."
            )
        if scenario.compat or scenario.preempt:
            option = "compat" if scenario.compat else "preempt"
            raise InputError(f"Policy {policy} cannot run with {option}.")
    rules = SCHEDULERS[policy] if isinstance(policy, str) else policy
    if scenario.preempt and not rules.preempt:
        return dataclasses.replace(rules, preempt="priority")
    return rules


def _run_plain(scenario: Scenario, policy: Any, name: str) -> History:
    if scenario.compat:
        raise InputError(f"CloudSimPy's clock cannot run policy {name}. Leave out compat.")
    if isinstance(policy, Scheduler) or callable(policy):
        rules = ViewRules(policy, scenario) if callable(policy) else Rules(policy, scenario)
        return ClusterState(scenario, rules, name)._run(rules.order.sorted)
    if scenario.decision_s:
        raise InputError(
            f"decision_s cannot slow down the scheduler object {name}, which keeps its own time. "
            "Let it call state.wake_at."
        )
    if scenario.preempt:
        warn(f"preempt=True has no effect on {name}, which chooses its own victims.")
    if hasattr(policy, "reset"):
        policy.reset()
    else:
        policy = copy.deepcopy(policy)
    return ClusterState(scenario, policy, name)._run()
