"""Running one policy on one workload."""

import copy
import dataclasses
import os
from typing import Any

import pandas as pd

from trace_lib.errors import InputError, check_choice, warn
from trace_lib.sim.cluster import Cluster
from trace_lib.sim.generator import drawn_further
from trace_lib.sim.results import Run
from trace_lib.sim.scenario import Scenario
from trace_lib.sim.scheduler import SCHEDULERS, Scheduler, policy_name
from trace_lib.sim.workload import Workload

Policy = Any  # a name, a `Scheduler`, a scheduler object, a learned policy or the path of its file

_RULES_OF_AN_OBJECT = ("predict", "correct", "clairvoyant")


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
    offered load above 1 gets a warning and a caveat, since waits then grow with the workload.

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
    scenario = Scenario(workload, *model)
    run = run_policy(scenario, policy, seed)
    warn_of_idle_inputs(scenario, run._end)
    if (load := scenario.load) > 1:
        warn(
            f"The offered load is {load:.3g}: work arrives faster than the cluster can do it, so "
            "waits depend on how many jobs are simulated."
        )
    return run


def run_policy(scenario: Scenario, policy: Policy, seed: int = 0) -> Run:
    """`simulate` without its warnings."""
    run = _run(scenario, resolve_policy(policy), policy_name(policy), seed)
    outages = drawn_further(scenario.outages, scenario.cluster, run._end)
    if outages is None:
        return run
    return run_policy(dataclasses.replace(scenario, outages=outages), policy, seed)


def _run(scenario: Scenario, policy: Policy, name: str, seed: int) -> Run:
    from trace_lib.sim.engine.driver import Driver  # Numba takes a while to import

    if hasattr(policy, "schedule"):
        if scenario.decision_s or scenario.preempt or scenario.compat:
            raise InputError(
                f"The scheduler object {name} keeps its own time and chooses its own victims, so "
                "it cannot take decision_s, preempt or compat. Use state.wake_at or state.preempt."
            )
        if hasattr(policy, "reset"):
            policy.reset()
        else:
            policy = copy.deepcopy(policy)
        own = {x: getattr(policy, x) for x in _RULES_OF_AN_OBJECT if hasattr(policy, x)}
        rules = Scheduler(order="estimate", **own)
        return Driver(scenario, rules, name, seed, "object").serve_object(policy)
    if not isinstance(policy, Scheduler):
        run: Run = policy._play(scenario, name, seed)
        return run
    if scenario.compat and (policy.preempt or policy.backfill in ("easy", "conservative")):
        raise InputError(f"CloudSimPy's clock cannot run policy {name}. Leave out compat.")
    if scenario.preempt and not policy.preempt:
        policy = dataclasses.replace(policy, preempt="priority")
    uses = scenario.tasks.uses
    divided = len(scenario.cluster) > 1 and uses("partition") and uses("constraint")
    if divided and policy.backfill in ("easy", "none") and not policy.reserve_per:
        policy = dataclasses.replace(policy, reserve_per="partition")
    return Driver(scenario, policy, name, seed).serve()


def resolve_policy(policy: Policy) -> Policy:
    """The policy's rules or object, read if it is a path. A policy's name outranks a file's."""
    if isinstance(policy, str) and policy in SCHEDULERS:
        return SCHEDULERS[policy]
    is_object = hasattr(policy, "schedule") and not isinstance(policy, type)
    if isinstance(policy, Scheduler) or is_object or hasattr(policy, "_play"):
        return policy
    if callable(policy):
        raise InputError(
            "A function or a class is no policy. Make it a rule, as in sim.Scheduler(order="
            "function), or give an object with a method schedule(state)."
        )
    like_a_path = isinstance(policy, str) and ("." in policy or os.sep in policy)
    if not (like_a_path or isinstance(policy, os.PathLike) or os.access(str(policy), os.F_OK)):
        check_choice("policy", policy, SCHEDULERS)
    from trace_lib.sim.learning import load_policy

    return load_policy(policy)


def warn_of_idle_inputs(scenario: Scenario, end: float) -> None:
    """Say what was given and played no part in a run that lasted until `end`."""
    uses, outages = scenario.tasks.uses, scenario.outages
    if idle := [x for x in scenario.cluster._named if x not in scenario.named_demands]:
        warn(f"The cluster has {', '.join(idle)}, but no task demands any.")
    if uses("checkpoint_cost") and not uses("checkpoint_every"):
        warn("The column checkpoint_cost has no effect without a column checkpoint_every.")
    if scenario.kill_at_requested and not uses("requested"):
        warn("kill_at_requested has no effect: no task has a `requested` time.")
    given = outages is not None and len(outages) and "drawn" not in outages.attrs
    if given and not (scenario.downtime["down"] <= end).any():
        warn(f"No outage falls in the run, which lasts from {scenario.start:g} s to {end:g} s.")
    if scenario.misfit:
        warn(scenario.misfit)
