"""Running one policy on one workload."""

from __future__ import annotations

import dataclasses
import os
from typing import Any

import pandas as pd

from trace_lib.errors import InputError, check_choice, warn
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.faults import drawn_further
from trace_lib.sim.metrics import History
from trace_lib.sim.results import Run
from trace_lib.sim.scenario import Scenario
from trace_lib.sim.scheduler import SCHEDULERS, Scheduler, policy_name
from trace_lib.sim.workload import Workload

Policy = Any  # a name, a `Scheduler`, a scheduler object, a learned policy or the path of its file

_BYTES_PER_INSTANCE = 64  # at the least
_ALWAYS_FITS_BYTES = 100_000_000


def simulate(
    workload: Workload,
    policy: Policy = "first_fit",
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
    offered load above 1 gets a warning, since waits then grow with the length of the workload.

    Parameters
    ----------
    workload
        The jobs. `Workload` lists the columns for gangs, failures and checkpoints.
    policy
        A name in `SCHEDULERS`; a `Scheduler`; an object with a method `schedule(state)`, as under
        `ClusterState`; or a learned policy, or the path of its file.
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
    warn_of_scope(scenario, run._history.end)
    if (load := workload._load(run.cluster, overcommit)) > 1:
        warn(
            f"The offered load is {load:.3g}: work arrives faster than the cluster can do it, so "
            "waits depend on how many jobs are simulated."
        )
    return run


def simulate_quietly(
    workload: Workload, policy: Policy, outages: Any = None, **options: Any
) -> Run:
    """`simulate` without its warnings, for work that the library has made itself."""
    return run_policy(Scenario(workload, outage_table=outages, **options), policy)


def run_policy(scenario: Scenario, policy: Policy) -> Run:
    policy, name = resolve_policy(policy), policy_name(policy)
    instances = scenario.workload._instances
    advice = "Simulate a window of the jobs, or use a computer with more memory."
    too_large = InputError(f"There is too little memory for {instances:,} instances. {advice}")
    if instances * _BYTES_PER_INSTANCE > _ALWAYS_FITS_BYTES:
        from trace_lib.parallel.resources import memory_bytes

        if instances * _BYTES_PER_INSTANCE > memory_bytes():
            raise too_large
    while True:
        try:
            history = _history(scenario, policy, name)
        except MemoryError as error:
            raise too_large from error
        outages = drawn_further(scenario.outage_table, scenario.cluster, history.end)
        if outages is None:
            return Run(scenario, name, history)
        scenario = dataclasses.replace(scenario, outage_table=outages)


def _history(scenario: Scenario, policy: Policy, name: str) -> History:
    # Numba takes a while to import.
    from trace_lib.sim.cluster_state import run_object
    from trace_lib.sim.engine.driver import Driver

    if hasattr(policy, "schedule"):
        return run_object(scenario, policy, name)
    if not isinstance(policy, Scheduler):
        history: History = policy._play(scenario)
        return history
    if scenario.compat and (policy.preempt or policy.backfill in ("easy", "conservative")):
        raise InputError(f"CloudSimPy's clock cannot run policy {name}. Leave out compat.")
    if scenario.preempt and not policy.preempt:
        policy = dataclasses.replace(policy, preempt="priority")
    divided = len(scenario.cluster) > 1 and all(
        map(scenario.workload._uses, ("partition", "constraint"))
    )
    if divided and policy.backfill in ("easy", "none") and not policy.reserve_per:
        policy = dataclasses.replace(policy, reserve_per="partition")
    return Driver(scenario, policy, name).serve()


def resolve_policy(policy: Policy) -> Policy:
    """The policy's rules or object, read if it is a path. A policy's name outranks a file's."""
    if isinstance(policy, str) and policy in SCHEDULERS:
        return SCHEDULERS[policy]
    if isinstance(policy, type) and hasattr(policy, "schedule"):
        raise InputError(f"The policy is a class. Give an object of it: {policy.__name__}().")
    if isinstance(policy, Scheduler) or hasattr(policy, "schedule") or hasattr(policy, "_play"):
        return policy
    if callable(policy):
        raise InputError(
            "A function is no policy. Make it a rule, as in sim.Scheduler(order=function), or "
            "write an object with a method schedule(state)."
        )
    like_a_path = isinstance(policy, str) and ("." in policy or os.sep in policy)
    if not (like_a_path or isinstance(policy, os.PathLike) or os.access(str(policy), os.F_OK)):
        check_choice("policy", policy, SCHEDULERS)
    from trace_lib.sim.learning import load_policy

    return load_policy(policy)


def warn_of_scope(scenario: Scenario, end: float) -> None:
    """Say what was given and played no part in a run that lasted until `end`."""
    workload, uses, outages = scenario.workload, scenario.workload._uses, scenario.outage_table
    idle = [x for x in scenario.cluster._named if x not in scenario.named_demands]
    missed = outages is not None and len(outages) > 0 and "drawn" not in outages.attrs
    notes = {
        f"The cluster has {', '.join(idle)}, but no task demands any.": idle,
        "The column checkpoint_cost has no effect without a column checkpoint_every.": (
            uses("checkpoint_cost") and not uses("checkpoint_every")
        ),
        "The workload has no column `estimate`, so schedulers are told the true durations. To tell "
        'them the requests, use workload.assign(estimate="requested").': (
            uses("requested") and not workload._has_estimates
        ),
        "kill_at_requested has no effect: no task has a `requested` time.": (
            scenario.kill_at_requested and not uses("requested")
        ),
        f"The outages have no effect: none falls in the run, from {scenario.start:g} s to {end:g} "
        "s. Give them in seconds on the workload's clock.": (
            missed and not (scenario.outages.down <= end).any()
        ),
        scenario.misfit: scenario.misfit,
    }
    for note in filter(notes.get, notes):
        warn(note)
