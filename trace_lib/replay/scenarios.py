"""What-if answers, with their sensitivity and beside the model's error."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from trace_lib.display import progress
from trace_lib.errors import InputError, check_choice, check_count
from trace_lib.query.grouping import LIKE_TIERS
from trace_lib.replay.calibration import SIZES, Calibration, measured
from trace_lib.replay.replaying import replay_window
from trace_lib.replay.window import Window

_CHANGES = (
    *("machine_share", "policy", "preempt", "overcommit", "cluster", "latency_s", "decision_s"),
    "hold_backlog",
)


def what_if(
    calibration: Calibration,
    scenarios: Mapping[str, Mapping[str, Any]],
    *,
    seeds: int = 3,
    starts: int = 3,
) -> pd.DataFrame:
    """Replay the calibrated window under each scenario, and again with each assumption varied.

    A row per run, `scenario`, tier and `measure` holds its `value`, and its value in the same run
    left `unchanged`. `varied` says how the run differs from the central one: in "nothing", or in
    its "seed", its "start" or its "overcommit", which goes to each end of the plausible range.
    `model_error` is the size of the calibration's held-out error. `submissions` are those of
    the unchanged run, and `largest_job` has most of the `value`. `what_if_effects` sums this up.

    Parameters
    ----------
    calibration
        What `calibrate` returned.
    scenarios
        By name, the options of `replay` to change: `machine_share`, `policy`, `preempt`,
        `overcommit`, `cluster`, `latency_s`, `decision_s` or `hold_backlog`. Here a share of the
        machines is of those that carry the sample, if there is one.
    seeds
        How many draws of the machines to remove, and of the sample.
    starts
        How many starting times, spread over the first half of the window. All runs end with it.

    Examples
    --------
    >>> from trace_lib import sim
    >>> model = sim.calibrate(cell="sample-a", hours=2)
    >>> runs = sim.what_if(model, {"half": {"machine_share": 0.5}}, seeds=2, starts=2)
    >>> runs["varied"].unique().tolist()
    ['nothing', 'seed', 'start', 'overcommit']
    """
    _check(calibration, scenarios, seeds, starts)
    whole, parts = calibration._window, []
    keys = ["cell", whole.group, "measure"]
    for varied, window, model in progress(
        "Replaying", _runs(calibration, seeds, starts), total=seeds + starts + 1
    ):
        run = {"varied": varied, "seed": model["seed"], "start_h": window.start_h}
        run["overcommit"] = model["overcommit"]
        unchanged = measured(window, replay_window(window, **model).simulated, "unchanged")
        for name, changes in scenarios.items():
            simulated = replay_window(window, **model | dict(changes)).simulated
            table = measured(window, simulated, "value", scenario=name, **run)
            table = table.drop(columns="submissions")
            parts.append(table.merge(unchanged[[*keys, "unchanged", "submissions"]], on=keys))
    errors = calibration.errors[calibration.errors["part"] == "held out"]
    runs = (
        pd.concat(parts, ignore_index=True)
        .merge(measured(whole, whole.observed, "observed")[[*keys, "observed"]], "left", keys)
        .merge(errors[keys].assign(model_error=errors["error"].abs()), "left", keys)
    )
    columns = ["cell", "scenario", *run, whole.group, "measure", "value", "unchanged", "observed"]
    return whole.with_caveats(runs[[*columns, "model_error", *SIZES, "origin"]])


def what_if_effects(runs: pd.DataFrame) -> pd.DataFrame:
    """A row per `scenario`, tier and `measure` of `what_if`: the answer, and how far it holds.

    `value`, `unchanged` and their difference, the `effect`, are those of the central run.
    Their `_low` and `_high` are the extremes over all runs, and `most_sensitive_to` names
    the assumption that moves the effect furthest. The `verdict` is "clear" if every run's effect
    has one sign and is larger than `model_error`, "within error" if none is larger, "uncertain" if
    the runs disagree, and "untested" where the held-out part gave no error.

    Parameters
    ----------
    runs
        What `what_if` returned.

    Examples
    --------
    >>> from trace_lib import sim
    >>> model = sim.calibrate(cell="sample-a", hours=2)
    >>> runs = sim.what_if(model, {"same": {}}, seeds=1, starts=1)
    >>> float(sim.what_if_effects(runs)["effect"].abs().max())
    0.0
    """
    if not isinstance(runs, pd.DataFrame) or not {"varied", "unchanged"} <= set(runs):
        raise InputError("Give the table that sim.what_if returned.")
    group = next(name for name in ("tier", *LIKE_TIERS) if name in runs)
    keys = ["cell", "scenario", group, "measure"]
    table = runs.assign(effect=runs["value"] - runs["unchanged"]).reset_index(drop=True)
    answer = table.groupby(keys, observed=True, dropna=False, sort=False).ngroup()

    def over_runs(values: pd.Series, statistic: str) -> pd.Series:
        return values.groupby(answer).transform(statistic)

    effect, error, is_central = table["effect"], table["model_error"], table["varied"] == "nothing"
    low, high = over_runs(effect, "min"), over_runs(effect, "max")
    moved = (effect - over_runs(effect.where(is_central), "max")).abs()
    furthest = (moved > 0) & (moved == over_runs(moved, "max"))
    verdicts = {
        "untested": error.isna() | effect.isna(),
        "clear": (low > error) | (high < -error),
        "within error": (low >= -error) & (high <= error),
    }
    table = table.assign(
        value_low=over_runs(table["value"], "min"),
        value_high=over_runs(table["value"], "max"),
        effect_low=low,
        effect_high=high,
        most_sensitive_to=over_runs(table["varied"].where(furthest), "first"),
        verdict=np.select(list(verdicts.values()), list(verdicts), "uncertain"),
    )
    columns = ["observed", "unchanged", "value", "value_low", "value_high"]
    columns += ["effect", "effect_low", "effect_high"]
    columns += ["model_error", "verdict", "most_sensitive_to", *SIZES, "origin"]
    table = table.loc[is_central, [*keys, *columns]].reset_index(drop=True)
    table.attrs = runs.attrs
    return table


def _runs(
    calibration: Calibration, seeds: int, starts: int
) -> Iterator[tuple[str, Window, dict[str, Any]]]:
    """What is varied, the window and the model, for one change at a time."""
    whole = calibration._window
    model, hours = {**calibration.options, "seed": whole.seed}, whole.seconds / 3600
    yield "nothing", whole, model
    is_sample = whole.fraction < whole.record.sampling_fraction
    for seed in range(whole.seed + 1, whole.seed + seeds):
        yield "seed", whole.reopened(seed=seed) if is_sample else whole, model | {"seed": seed}
    for later in np.linspace(0, hours / 2, starts)[1:].tolist():
        yield "start", whole.reopened(start_h=whole.start_h + later, hours=hours - later), model
    for factor in sorted(set(calibration.plausible_overcommit) - {model["overcommit"]}):
        yield "overcommit", whole, model | {"overcommit": factor}


def _check(calibration: object, scenarios: object, seeds: int, starts: int) -> None:
    if not isinstance(calibration, Calibration):
        raise InputError("A what-if needs the model's error. Give it sim.calibrate(store) first.")
    if not (
        isinstance(scenarios, Mapping)
        and scenarios
        and all(isinstance(changes, Mapping) for changes in scenarios.values())
    ):
        raise InputError('Give the scenarios by name: {"smaller": {"machine_share": 0.9}}.')
    for changes in scenarios.values():
        for option in changes:
            check_choice("option", option, _CHANGES)
    check_count("The number of seeds", seeds, 1, 1000)
    check_count("The number of starts", starts, 1, 1000)
