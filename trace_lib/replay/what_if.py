"""What-if answers, given only where the record is reproduced."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from trace_lib.display import progress
from trace_lib.errors import InputError, MissingDataError, check_count, check_number
from trace_lib.history.opening import StoreLike
from trace_lib.replay.replaying import Replay, open_window
from trace_lib.replay.window import Window

_FEWEST_SUBMISSIONS = 30  # a tier with fewer has no say in the fit
_WAITS, _PRESSURE = ["median_wait_s", "p90_wait_s"], ["backlog", "evictions_per_h"]
_VERDICT = ["ratio", "verdict", "submissions", "origin"]


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """What `calibrate` returns, and `what_if` takes.

    `options` are the model, as keywords of `replay`. `errors` has the rows of `Replay.errors` for
    each `part`: "held out" and, for a Borg cell, "fitted".
    """

    options: dict[str, Any]
    errors: pd.DataFrame
    _window: Window

    def replay(self, **changes: Any) -> Replay:
        """The whole window under the model, with the changes of a `what_if` scenario."""
        return Replay(self._window, self.options | changes)

    def __repr__(self) -> str:
        return f"<Calibration of cell {self._window.name}: {self.options}>"


def calibrate(store: StoreLike = None, *, fit_share: float = 0.5, **options: Any) -> Calibration:
    """Measure how well a replay reproduces the record, on jobs that nothing was fitted to.

    On a job log nothing is fitted, so the whole window is held out. On a Borg cell, the first part
    gives `latency_s`, `decision_s` and `overcommit`. Each is kept only if it lowers the sum of
    |log((simulated + 1) / (observed + 1))| over tiers and measures there.

    Parameters
    ----------
    store, **options
        As for `replay`. What you give is not fitted.
    fit_share
        The share of a Borg window to fit on.

    Examples
    --------
    >>> from trace_lib import sim
    >>> sim.calibrate(cell="sample-a", hours=2).errors["part"].unique().tolist()
    ['fitted', 'held out']
    """
    check_number("fit_share", fit_share, 0.001, 0.999)
    whole, options = open_window(store, **options)
    whole.scope.require("waits")
    if whole.log:
        errors = {"held out": Replay(whole, options).errors}
    else:
        first, rest = whole.part(0, fit_share, whole.seed), whole.part(fit_share, 1, whole.seed)
        options = _fit(first, options)
        errors = {"fitted": Replay(first, options).errors, "held out": Replay(rest, options).errors}
    table = pd.concat(errors, names=["part"]).reset_index("part").reset_index(drop=True)
    return Calibration(options, whole.with_caveats(table), whole)


def what_if(
    calibration: Calibration,
    scenarios: Mapping[str, Mapping[str, Any]],
    *,
    seeds: int = 3,
    starts: int = 3,
) -> pd.DataFrame:
    """Replay a window under each scenario: a row per run, `scenario`, group and `measure`.

    A row has the measure's `value`, and its value in the same run left `unchanged`. The `value` is
    empty where the `verdict` is "not reproduced": the held-out replay was more than a factor of two
    from the record. `varied` says how the run differs from the central one.

    Parameters
    ----------
    calibration
        What `calibrate` returned.
    scenarios
        By name, the options of `replay` to change, such as `machine_share`, `weights` or `limits`.
    seeds
        How many draws of the machines, of a log's order of nodes, and of the sample.
    starts
        How many starting times, spread over the first half of the window. All runs end with it.

    Examples
    --------
    >>> from trace_lib import sim
    >>> model = sim.calibrate(cell="sample-a", hours=2)
    >>> runs = sim.what_if(model, {"half": {"machine_share": 0.5}}, seeds=2, starts=2)
    >>> runs["varied"].unique().tolist()
    ['nothing', 'seed', 'start']
    """
    if not isinstance(calibration, Calibration):
        raise InputError("A what-if needs the model's error. Give it sim.calibrate(store) first.")
    changes = scenarios.values() if isinstance(scenarios, Mapping) else ()
    if not changes or not all(isinstance(change, Mapping) for change in changes):
        raise InputError('Give the scenarios by name: {"smaller": {"machine_share": 0.9}}.')
    check_count("The number of seeds", seeds, 1, 1000)
    check_count("The number of starts", starts, 1, 1000)
    whole, parts = calibration._window, []
    keys = ["cell", whole.group, "measure"]
    runs = [("nothing", whole.seed, 0), *(("seed", whole.seed + i, 0) for i in range(1, seeds))]
    runs += [("start", whole.seed, share) for share in np.linspace(0, 0.5, starts)[1:]]
    for varied, seed, share in progress("Replaying", runs):
        redrawn = share or (seed != whole.seed and whole.sample)
        window = whole.part(share, 1, seed) if redrawn else whole
        model = calibration.options | {"seed": seed}
        unchanged = window.measured(Replay(window, model).simulated, "unchanged")
        unchanged = unchanged.assign(varied=varied, seed=seed, start_h=window.start_h)
        for name, change in scenarios.items():
            changed = Replay(window, {**model, **change}).simulated
            values = window.measured(changed, "value")[[*keys, "value"]]
            parts.append(unchanged.merge(values).assign(scenario=name))
    held_out = calibration.errors.query("part == 'held out'")[[*keys, "ratio", "reproduced"]]
    table = pd.concat(parts, ignore_index=True).merge(held_out, "left", keys)
    table = table.merge(whole.measured(whole.observed, "observed")[[*keys, "observed"]], "left")
    earned = table["reproduced"].eq(True)
    table["value"] = table["value"].where(earned)
    table["verdict"] = np.where(earned, "reproduced", "not reproduced")
    columns = ["cell", "scenario", "varied", "seed", "start_h", *keys[1:], "observed", "unchanged"]
    return whole.with_caveats(table[[*columns, "value", *_VERDICT]])


def what_if_effects(runs: pd.DataFrame) -> pd.DataFrame:
    """A row per `scenario`, group and `measure` of `what_if`, from its central run.

    The `effect` is the `value` less the `unchanged` one, and `change` is that as a share. Their
    `_low` and `_high` are the extremes over all runs. All are empty if "not reproduced".

    Parameters
    ----------
    runs
        What `what_if` returned.

    Examples
    --------
    >>> from trace_lib import sim
    >>> runs = sim.what_if(sim.calibrate(cell="sample-a", hours=2), {"same": {}}, seeds=1, starts=1)
    >>> float(sim.what_if_effects(runs)["effect"].abs().max())
    0.0
    """
    if not isinstance(runs, pd.DataFrame) or not {"varied", "unchanged", "start_h"} <= set(runs):
        raise InputError("Give the table that sim.what_if returned.")
    keys = ["cell", "scenario", *runs.loc[:, "start_h":"measure"].columns[1:]]
    table = runs.assign(effect=runs["value"] - runs["unchanged"])
    table["change"] = table["effect"] / table["unchanged"].where(table["unchanged"] > 0)
    columns, over_runs = [*keys, "observed", "unchanged"], table.groupby(keys, dropna=False)
    for name in ("value", "effect", "change"):
        table[f"{name}_low"] = over_runs[name].transform("min")
        table[f"{name}_high"] = over_runs[name].transform("max")
        columns += [name, f"{name}_low", f"{name}_high"]
    central = table[table["varied"] == "nothing"].reset_index(drop=True)
    return central[[*columns, *_VERDICT]]


def _fit(window: Window, given: dict[str, Any]) -> dict[str, Any]:
    """One parameter after another, starting from the unfitted model, which wins any tie."""
    if (waits := window.waits(window.observed)).empty:
        raise MissingDataError(f"Cell {window.name} shows no wait to fit on. Take a longer window.")

    def loss(options: dict[str, Any], judged: list[str]) -> float:
        rows = Replay(window, options | given).errors
        enough = rows["submissions"] >= min(_FEWEST_SUBMISSIONS, rows["submissions"].max())
        rows = rows[enough & (rows[window.group] != "all") & rows["measure"].isin(judged)]
        errors = np.log1p(rows["simulated"]) - np.log1p(rows["observed"])
        return round(float(errors.abs().sum()), 6)

    best = {"keep_start": True, "latency_s": 0.0, "decision_s": 0.0}
    best["overcommit"] = window.site.overcommit()
    steps = [
        ("latency_s", [0, waits.quantile(0.25)], _WAITS),
        ("decision_s", [0, 0.001, 0.003, 0.01, 0.03], _WAITS),
        ("overcommit", np.array([0, -5, -4, -3, -2, -1, 1, 2]) * 0.03, _WAITS + _PRESSURE),
        ("overcommit", [0, -0.01, 0.01], _WAITS + _PRESSURE),
    ]
    for name, changes, judged in progress("Calibrating", [x for x in steps if x[0] not in given]):
        trials = [best | {name: round(float(best[name] + change), 3)} for change in changes]
        best = min(trials, key=partial(loss, judged=judged))
    return best | given
