"""Fitting the model to the first part of a window, and measuring its error on the rest."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from trace_lib.display import progress
from trace_lib.errors import InputError, MissingDataError
from trace_lib.history.opening import StoreLike
from trace_lib.parallel import Engine
from trace_lib.replay import tables
from trace_lib.replay.replaying import Replay, replay_window
from trace_lib.replay.window import Window
from trace_lib.sim.simulation import Policy

_WAITS = ["median_wait_s", "p90_wait_s"]
MEASURES = [*_WAITS, "backlog", "evictions_per_h"]
SIZES = ["submissions", "largest_job", "largest_job_share"]
_LARGEST_JOBS = {
    **dict.fromkeys(_WAITS, ("largest_job", "largest_job_share")),
    "backlog": ("most_waiting_job", "most_waiting_job_fraction"),
    "evictions_per_h": ("most_evicted_job", "most_evicted_job_fraction"),
}
FEWEST_SUBMISSIONS = 30  # a tier with fewer has no say in the fit

_OVERCOMMIT_STEPS = np.arange(-5, 3) * 0.03
# A factor is plausible if it fits no worse than if one more measure were off by a factor of two.
_PLAUSIBLE_LOSS = np.log(2)


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """What `calibrate` returns, and `what_if` takes.

    Attributes
    ----------
    options
        The fitted model, as keywords of `replay`.
    plausible_overcommit
        The lowest and highest factor that the fitted part does not rule out.
    errors
        A row per `part` ("fitted" or "held out"), tier and `measure`, with the `observed` and the
        `simulated` value, their difference as `error`, and their `ratio`. `submissions`,
        `largest_job` and `largest_job_share` say what the observed value rests on.
    trials
        Every set of parameters that was tried on the fitted part, with its `loss`.
    """

    options: dict[str, Any]
    plausible_overcommit: tuple[float, float]
    errors: pd.DataFrame
    trials: pd.DataFrame
    _window: Window

    def replay(self, **changes: Any) -> Replay:
        """The whole window under the fitted model, with the changes of a `what_if` scenario."""
        return replay_window(self._window, **{**self.options, "seed": self._window.seed, **changes})

    def __repr__(self) -> str:
        fitted, (low, high) = self.options, self.plausible_overcommit
        return (
            f"<Calibration of cell {self._window.name}: overcommit "
            f"{fitted['overcommit']:g} ({low:g} to {high:g}), latency {fitted['latency_s']:.3g} s, "
            f"{fitted['decision_s']:g} s per decision>"
        )


def calibrate(
    store: StoreLike = None,
    *,
    cell: str | None = None,
    where: str | list[str] | None = None,
    start_h: float = 0,
    hours: float | None = None,
    sample: float | None = None,
    fit_share: float = 0.5,
    policy: Policy | None = None,
    preempt: bool | None = None,
    seed: int = 0,
    engine: Engine | str | None = None,
) -> Calibration:
    """Fit `replay` to the first part of a window, and measure its error on the rest.

    The latency is the lower quartile of the observed waits. The other two parameters come from
    short grids, by the least sum over tiers of |log((simulated + 1) / (observed + 1))|. For the
    time per decision that is of `replay_summary`'s `median_wait_s` and `p90_wait_s`, and then for
    the overcommit also of `backlog` and `evictions_per_h`. A job log has neither evictions nor a
    time per decision, and its overcommit is the usable share of the cluster.

    The held-out part is replayed once, from its own observed start, and has no say in the fit.

    Parameters
    ----------
    store, cell, where, start_h, hours, sample, seed, engine
        The window, as for `replay`.
    fit_share
        The share of its length to fit on.
    policy, preempt
        The scheduler that the cluster is taken to run, as for `replay`.

    Examples
    --------
    >>> from trace_lib import sim
    >>> model = sim.calibrate(cell="sample-a", hours=2)
    >>> model.errors["part"].unique().tolist()
    ['fitted', 'held out']
    """
    if not isinstance(fit_share, Real) or not 0 < fit_share < 1:
        raise InputError(f"fit_share is {fit_share!r}. Give a share between 0 and 1, such as 0.5.")
    whole = Window(store, cell, where, start_h, hours, sample, seed, engine)
    whole.require_machines()
    length = whole.seconds / 3600
    fitted = whole.reopened(hours=length * fit_share)
    given = {"policy": policy, "preempt": preempt}
    options, trials = _fit(fitted, {x: value for x, value in given.items() if value is not None})

    held_out = whole.reopened(start_h=start_h + length * fit_share, hours=length * (1 - fit_share))
    parts = {"fitted": fitted, "held out": held_out}
    errors = [_errors(part, options, part=name) for name, part in parts.items()]
    return Calibration(
        options=options,
        plausible_overcommit=_plausible(trials[trials["decision_s"] == options["decision_s"]]),
        errors=whole.with_caveats(pd.concat(errors, ignore_index=True)),
        trials=trials,
        _window=whole,
    )


def measured(window: Window, attempts: pd.DataFrame, name: str, **labels: object) -> pd.DataFrame:
    """A row per tier and `measure`, with its value in the column `name`."""
    table = tables.summary(window, attempts, **labels)
    kept, parts = ["cell", *labels, window.group, "submissions", "origin"], []
    for measure, (job, share) in _LARGEST_JOBS.items():
        # A log's requeues are copied from it, so they are no test of the model.
        if measure != "evictions_per_h" or window.site.evicts:
            columns = {measure: name, job: "largest_job", share: "largest_job_share"}
            parts.append(table[[*kept, *columns]].rename(columns=columns).assign(measure=measure))
    return pd.concat(parts, ignore_index=True)


def _errors(window: Window, options: dict[str, Any], **labels: object) -> pd.DataFrame:
    simulated = replay_window(window, **options, seed=window.seed).simulated
    table = measured(window, simulated, "simulated", **labels).drop(columns=SIZES)
    observed = measured(window, window.observed, "observed").drop(columns="origin")
    table = table.merge(observed, on=["cell", window.group, "measure"])
    table["error"] = table["simulated"] - table["observed"]
    table["ratio"] = table["simulated"] / table["observed"].where(table["observed"] > 0)
    columns = ["measure", "observed", "simulated", "error", "ratio", *SIZES, "origin"]
    return table[["cell", *labels, window.group, *columns]]


def _fit(window: Window, given: dict[str, Any]) -> tuple[dict[str, Any], pd.DataFrame]:
    """The best options, and all trials. It is given nothing but the fitted part."""
    waits = tables.submission_waits(window, window.observed)
    if not len(waits):
        raise MissingDataError(
            f"Cell {window.name} shows no wait in the part to fit on, so there is "
            "nothing to calibrate against. Choose a longer window, or a log that records waits."
        )
    fixed = {**given, "keep_start": True, "latency_s": float(np.quantile(waits, 0.25).round(3))}
    first_guess, most = window.site.overcommit(), window.site.most_overcommit
    tried: dict[tuple[float, float], pd.DataFrame] = {}

    def best(factors: Any, decisions: Any, measures: list[str]) -> tuple[float, float]:
        trials = [(round(float(x), 2), seconds) for x in factors for seconds in decisions]
        for factor, seconds in progress("Calibrating", [x for x in trials if x not in tried]):
            model = {**fixed, "overcommit": factor, "decision_s": seconds}
            tried[factor, seconds] = _errors(window, model)
        return min(trials, key=lambda x: (_loss(tried[x], measures), abs(x[0] - first_guess)))

    _, decision = best([first_guess], window.site.decision_seconds, _WAITS)
    factors = first_guess + _OVERCOMMIT_STEPS
    coarse, _ = best(factors - max(0, factors.max() - most), [decision], MEASURES)
    nearby = np.clip(coarse + np.array([-0.01, 0, 0.01]), 0, most)
    factor, _ = best(nearby, [decision], MEASURES)
    trials = pd.DataFrame(
        [(*x, _loss(tried[x], _WAITS), _loss(tried[x], MEASURES)) for x in sorted(tried)],
        columns=["overcommit", "decision_s", "loss_of_waits", "loss"],
    )
    return {**fixed, "overcommit": factor, "decision_s": decision}, trials


def _loss(errors: pd.DataFrame, measures: list[str]) -> float:
    errors = errors[errors["measure"].isin(measures)]
    rows = errors[errors["submissions"] >= min(FEWEST_SUBMISSIONS, errors["submissions"].max())]
    return round(float((np.log1p(rows["simulated"]) - np.log1p(rows["observed"])).abs().sum()), 6)


def _plausible(trials: pd.DataFrame) -> tuple[float, float]:
    """The range of the factors that fit about as well as the best, and of the best's neighbours."""
    factors, losses = trials["overcommit"].to_numpy(), trials["loss"].to_numpy()
    neighbours = np.abs(np.arange(len(losses)) - losses.argmin()) <= 1
    kept = factors[(losses <= losses.min() + _PLAUSIBLE_LOSS) | neighbours]
    return float(kept.min()), float(kept.max())
