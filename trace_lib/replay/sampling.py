"""A sample of whole jobs, and the share of the machines that gives it the cell's load."""

import numpy as np
import pandas as pd

from trace_lib.errors import warn

# Past any of these, a sample cannot stand for the cell.
_FEWEST_EFFECTIVE_JOBS = 100
_LARGEST_SHIFT_OF_A_TIER = 0.05


def draw(
    jobs: pd.DataFrame, fraction: float, capacity: pd.Series, seed: int
) -> tuple[pd.DataFrame, float]:
    """That fraction of the jobs, and their share of the demand for the scarcer resource.

    A few jobs make most of a cell's demand. So the jobs are ranked by tier and demand, and one is
    drawn from each run of 1 / fraction neighbours.
    """
    amounts = jobs[capacity.index].fillna(0)
    if capacity.any():
        amounts = (amounts / capacity.where(capacity > 0)).fillna(0)
    jobs = jobs.assign(demand=amounts.max(axis="columns").round(3))
    ranked = jobs.sort_values(["tier", "demand", "job"]).index
    runs = int(np.ceil(len(jobs) * fraction))
    places = (np.arange(runs) + np.random.default_rng(seed).random(runs)) / fraction
    chosen = jobs.loc[ranked[np.unique(places[places < len(jobs)].astype(int))]]
    if not chosen["demand"].any():
        return chosen, fraction
    _warn_if_unlike(chosen, jobs)
    return chosen, float(amounts.loc[chosen.index].sum().max() / amounts.sum().max())


def _warn_if_unlike(chosen: pd.DataFrame, jobs: pd.DataFrame) -> None:
    def by_tier(rows: pd.DataFrame) -> pd.Series:
        return rows.groupby("tier")["demand"].sum() / rows["demand"].sum()

    faults = []
    effective = chosen["demand"].sum() ** 2 / (chosen["demand"] ** 2).sum()  # Kish's sample size
    if effective < _FEWEST_EFFECTIVE_JOBS:
        faults.append(f"its demand is as uneven as that of {effective:.0f} equal jobs")
    whole = by_tier(jobs)
    sampled = by_tier(chosen).reindex(whole.index, fill_value=0)
    if (shift := (sampled - whole).abs()).max() > _LARGEST_SHIFT_OF_A_TIER:
        tier = shift.idxmax()
        faults.append(f"tier {tier} has {sampled[tier]:.0%} of its demand, not {whole[tier]:.0%}")
    if faults:
        warn(
            f"The sample of {len(chosen):,} jobs is too small to stand for the cell: "
            f"{', and '.join(faults)}. Take a larger one, or compare several seeds."
        )
