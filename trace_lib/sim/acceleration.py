"""Which runs the compiled engine takes. All that it does not model is named here."""

from typing import Any

from trace_lib.sim.policies import EpisodePolicy, Policy
from trace_lib.sim.rules.ordering import fixed_keys, named_keys
from trace_lib.sim.rules.placement import takes
from trace_lib.sim.scenario import Scenario
from trace_lib.sim.scheduler import CHOOSING_ORDERS, Scheduler


def beyond_compiled(scenario: Scenario) -> str:
    """The first thing in the scenario that the compiled engine does not model, or ""."""
    columns = ("gang", "fail_after", "checkpoint_every", "restart_cost")
    found = [f"the column {name}" for name in columns if scenario.workload._uses(name)]
    found += [f"the resource {name}" for name in scenario.named_demands]
    if scenario.kill_at_requested and scenario.workload._uses("requested"):
        found.append("kill_at_requested")
    if scenario.compat:
        found += ["outages"] * len(scenario.outages.machine[:1])
        found += ["decision_s"] * (scenario.decision_s > 0)
    return found[0] if found else ""


def accelerated(scenario: Scenario, policy: Policy) -> Any:
    """The keys by which the compiled engine sorts the tasks, or None if the plain one must run.

    Learned policies and compat have no other engine, and `setup` refuses what they cannot run.
    """
    if not isinstance(policy, Scheduler) and isinstance(policy, EpisodePolicy):
        return ()
    if not scenario.compat and beyond_compiled(scenario):
        return None
    arrays = scenario.workload._arrays
    outlived = bool((arrays.estimate < arrays.duration).any())
    if isinstance(policy, Scheduler):
        return _keys_of_rules(scenario, policy, outlived)
    same_view = not (outlived or scenario.cluster._named)
    return () if callable(policy) and (same_view or scenario.compat) else None


def _keys_of_rules(scenario: Scenario, rules: Scheduler, outlived: bool) -> Any:
    place, evicts = rules.place, rules.preempt is not None or len(scenario.outages.machine) > 0
    if rules.preempt not in (None, "priority") or rules.predict != "estimate" or rules.quantum:
        return None
    if rules.backfill in ("easy", "conservative"):
        in_real_time = scenario.decision_s > 0 or scenario._misfit
        if len(scenario.cluster) > 1 or evicts or outlived or in_real_time:
            return None
        if rules.backfill_order is not None or callable(place):
            return None
    if (rules.order == "alignment") != (place == "aligned"):
        return None
    if callable(place) and (takes(place, 3) or scenario.cluster._named):
        return None
    if rules.order in ("submit", *CHOOSING_ORDERS):
        return ()
    # What a task has attained changes when it runs, and so does an estimate that it outlives.
    changes = rules.order == "attained" or (
        outlived and rules.order not in ("critical_path", "random")
    )
    if evicts and changes:
        return None
    if not callable(rules.order):
        return [named_keys(rules.order, scenario)]
    # Two functions may share what they have seen, which no sample would show.
    return None if callable(place) else fixed_keys(rules.order, scenario, rules.clairvoyant)
