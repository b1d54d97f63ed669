"""Comparing policies on the same workloads."""

import contextlib
import pickle
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from trace_lib.errors import InputError, check_choice, check_number, warn
from trace_lib.parallel import Engine, map_reduce
from trace_lib.parallel.unit import pack
from trace_lib.sim.results import HIGHER_IS_BETTER, check_trim
from trace_lib.sim.scenario import Scenario, scenarios_of
from trace_lib.sim.scheduler import Scheduler, policy_name
from trace_lib.sim.simulation import Policy, resolve_policy, run_policy, warn_of_idle_inputs
from trace_lib.sim.workload import Workload, makespan_bound

# Threads start at once but cannot be interrupted, so they get only runs that end quickly.
_MOST_INSTANCES_IN_A_THREAD = 100_000


def compare(
    workloads: Workload | Iterable[Workload],
    policies: Iterable[Policy] | Mapping[str, Policy],
    *,
    seeds: Iterable[int] = (0,),
    warmup: float = 0.0,
    cooldown: float = 0.0,
    engine: Engine | str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Simulate each workload with each seed under each policy: a row per run, in that order.

    The columns are `workload` (its position), `seed`, those of `Run.metrics`, `makespan_bound`,
    `offered_load`, `work_done` and `origin`. `work_done` is a checksum of which measured jobs
    started and which finished. Summarise the rows with `paired_differences`.

    Parameters
    ----------
    workloads
        One or several, such as the `windows` of a log.
    policies
        As for `simulate`. A mapping gives them names of your choice. Each run gets a fresh copy of
        a function or an object, so that none remembers another run.
    seeds
        For policies that draw lots.
    warmup, cooldown
        The shares of each workload's jobs that are not measured, as for `Run.trimmed`.
    engine
        Where the runs take place. The rows are the same for any.
    **options
        Those of `simulate`, such as `cluster` and `horizon`.

    Examples
    --------
    >>> from trace_lib import sim
    >>> jobs = sim.generate_workload(100, kind="batch", load=0.5)
    >>> sim.compare(jobs, ["fcfs", "easy"], warmup=0.1)["jobs"].tolist()
    [90, 90]
    """
    scenarios, named, seeds = scenarios_of(workloads, **options), _named(policies), list(seeds)
    if not (named and seeds) or len(set(seeds)) < len(seeds):
        raise InputError("Give at least one policy and one seed, and no seed twice.")
    check_trim(warmup, cooldown)
    largest = max(scenario.tasks["instances"].sum() for scenario in scenarios)
    results = map_reduce(
        _run_unit,
        [(i, scenario, seed) for i, scenario in enumerate(scenarios) for seed in seeds],
        shared=(named, (warmup, cooldown)),
        engine=engine,
        size=lambda unit: unit[1].tasks["instances"].sum(),
        name=lambda unit: f"workload {unit[0]}, seed {unit[2]}",
        progress="Simulating",
        releases_gil=largest * max(map(_effort, named.values())) <= _MOST_INSTANCES_IN_A_THREAD,
    )
    runs = pd.DataFrame([row for rows in results for row in rows])
    caveats = Counter(caveat for scenario in scenarios for caveat in scenario.caveats)
    runs.attrs["caveats"] = [
        caveat if count == len(scenarios) else caveat._replace(text=f"{caveat.text} in some runs")
        for caveat, count in caveats.items()
    ]
    warn_of_idle_inputs(scenarios[0], scenarios[0].start + runs["makespan"].max())
    return runs


def paired_differences(
    runs: pd.DataFrame,
    metric: str = "makespan",
    *,
    baseline: str | None = None,
    confidence: float = 0.95,
    higher_is_better: bool | None = None,
) -> pd.DataFrame:
    """How each policy in the rows of `compare` differs from `baseline` (default: the first).

    A pair is a workload, its seeds averaged, or a seed if there is only one workload. Seeds
    that change neither policy's result count as one pair, without an interval. A row has
    `policy, baseline, metric, pairs`, the metric's `mean`, the mean `difference` from the baseline
    and the ends of its Student's t interval, `difference_low` and `difference_high`. `better`,
    `equal` and `worse` count pairs. `lower_bound` is the mean makespan bound, and empty for other
    metrics.

    The interval treats pairs as independent and is not widened for comparing many policies. A
    policy that leaves other jobs unfinished than the baseline has not done the same work, so its
    row is empty, except for `unfinished`, a utilisation or a goodput.

    Parameters
    ----------
    runs
        The rows of `compare`, to which you may have added measures of your own.
    metric, baseline, confidence
        The column to compare, the policy to compare with, and the level of the interval.
    higher_is_better
        By default lower is better, except for a utilisation or a goodput.

    Examples
    --------
    >>> from trace_lib import sim
    >>> runs = sim.compare(sim.generate_workload(100, kind="batch", load=0.5), ["fcfs", "easy"])
    >>> sim.paired_differences(runs, "mean_wait")["better"].tolist()
    [0, 1]
    """
    from scipy.special import stdtrit

    check_choice("metric", metric, runs.select_dtypes("number").columns)
    policies = list(runs["policy"].unique())
    baseline = policies[0] if baseline is None else baseline
    check_choice("baseline", baseline, policies)
    check_number("The confidence", confidence, 0.001, 0.999999)
    pair = "workload" if runs["workload"].nunique() > 1 else "seed"
    values = runs.groupby([pair, "policy"])[metric].mean().astype(float).unstack()[policies]
    if values.isna().any(axis=None) or runs.duplicated(["workload", "seed", "policy"]).any():
        raise InputError(f"Pairing needs exactly one {metric} for each policy, workload and seed.")
    values[_other_work(runs, metric, baseline)] = np.nan
    differences = values.sub(values[baseline], axis=0)
    if pair == "seed":
        draws_no_lots = values.nunique().clip(values[baseline].nunique()) == 1
        differences.loc[values.index[1:], draws_no_lots] = np.nan
    margin = stdtrit(differences.count() - 1, (1 + confidence) / 2) * differences.sem()
    changed = ~np.isclose(values, values[[baseline]], rtol=1e-12, atol=0)
    if higher_is_better is None:
        higher_is_better = metric.endswith(HIGHER_IS_BETTER)
    gains = (differences if higher_is_better else -differences) * changed
    bound = runs["makespan_bound"].mean(skipna=False) if metric == "makespan" else np.nan
    summary = pd.DataFrame(
        {
            "baseline": baseline,
            "metric": metric,
            "pairs": differences.count(),
            "mean": values.mean(),
            "difference": differences.mean(),
            "difference_low": differences.mean() - margin,
            "difference_high": differences.mean() + margin,
            "better": (gains > 0).sum(),
            "equal": (gains == 0).sum(),
            "worse": (gains < 0).sum(),
            "lower_bound": bound,
            "origin": "synthetic" if (runs["origin"] == "synthetic").any() else "simulated",
        }
    )
    summary.attrs = {"ci": confidence, "caveats": runs.attrs.get("caveats", [])}
    return summary.rename_axis("policy").reset_index()


def _other_work(runs: pd.DataFrame, metric: str, baseline: str) -> list[str]:
    """The policies whose metric is of other jobs than the baseline's, in any run."""
    marks = runs.columns.intersection(["work_done", "unfinished"])
    if metric == "unfinished" or metric.endswith(HIGHER_IS_BETTER):
        return []
    work = runs.set_index(["policy", "workload", "seed"])[marks]
    differs = (work != work.loc[baseline].reindex(work.index.droplevel(0)).to_numpy()).any(axis=1)
    if policies := list(work.index[differs].unique("policy")):
        warn(
            f"The {metric} of {', '.join(policies)} is empty, since other jobs are left unfinished "
            f"than under {baseline}. Compare `unfinished` or `goodput`, or give a later horizon."
        )
    return policies


def _named(policies: Iterable[Policy] | Mapping[str, Policy]) -> dict[str, Policy]:
    if not isinstance(policies, Mapping):
        several = isinstance(policies, Iterable) and not isinstance(policies, str)
        given: list[Any] = list(policies) if several else [policies]
        policies = {policy_name(policy): policy for policy in given}
        if len(policies) < len(given):
            raise InputError("Two policies share a name. Give each once, or a {name: policy} dict.")
    return {name: resolve_policy(policy) for name, policy in policies.items()}


def _effort(policy: Policy) -> float:
    """Its time for an instance, roughly, over first-fit's. Python code holds the GIL."""
    if not isinstance(policy, Scheduler):
        return np.inf if hasattr(policy, "schedule") else 5
    if any(map(callable, vars(policy).values())):
        return np.inf
    return 100 if policy.backfill == "conservative" else 1


def _fresh(policy: Policy) -> Policy:
    """A copy that shares no state with the original, not even through a closure."""
    if _effort(policy) == np.inf:
        with contextlib.suppress(pickle.PicklingError, TypeError):  # it may hold an open file
            policy = pickle.loads(pack(policy))
    return policy


def _run_unit(unit: tuple[int, Scenario, int], shared: tuple[Any, ...]) -> list[dict[str, Any]]:
    (position, scenario, seed), (policies, trim), rows = unit, shared, []
    machines = {"cluster": scenario.cluster, "overcommit": scenario.overcommit}
    bound = makespan_bound(scenario.workload, **machines)
    for name, policy in policies.items():
        run = run_policy(scenario, _fresh(policy), seed).trimmed(*trim)
        row = {"workload": position, "seed": seed, **run._measures(), "policy": name}
        # The bound assumes that all the work is done, and all of it measured.
        row["makespan_bound"] = np.nan if any(trim) or row["unfinished"] else bound
        left = np.isnan([run._job_results[x][run._measured] for x in ("wait", "completion")])
        row |= {"offered_load": scenario.load, "work_done": zlib.crc32(left.data)}
        rows.append(row | {"origin": run._origin})
    return rows
