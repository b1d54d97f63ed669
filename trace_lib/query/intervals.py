"""Confidence intervals from resampling whole jobs: the Poisson bootstrap.

In each resample a job counts a Poisson(1) number of times. Those weights follow from the job's id
and the seed alone, so the intervals are the same for any bucket count and engine.
"""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from trace_lib.errors import InputError
from trace_lib.query.measures import Values

RESAMPLES = 400
FEWEST_JOBS = 10
_MOST_SUMS = 200_000  # each takes 3 kB
_OFFSETS = 2**20
_JOBS_AT_ONCE = 2**9


def job_weights(hashes: NDArray[np.uint64], seed: int) -> Values:
    """A row of weights for each job: the stretch of one random sequence that its hash picks."""
    return np.asarray(_stretches(seed)[hashes % _OFFSETS], np.float64)


@lru_cache(maxsize=1)
def _stretches(seed: int) -> NDArray[np.uint8]:
    sequence = np.random.default_rng(seed).poisson(1, _OFFSETS + RESAMPLES).astype(np.uint8)
    return sliding_window_view(sequence, RESAMPLES)


def resampled_sums(
    group_of: NDArray[np.int64], hashes: NDArray[np.uint64], values: Values, groups: int, seed: int
) -> Values:
    """Totals by term, group and resample, from one row of `values` per group and job.

    The rows are sorted by group and then by hash, which fixes the order of every sum.
    """
    if groups * values.shape[1] > _MOST_SUMS:
        raise InputError(
            f"Intervals for {groups:,} rows would take too much memory. The limit for this table "
            f"is {_MOST_SUMS // values.shape[1]:,}: group more coarsely, or select with where."
        )
    sums = np.zeros((values.shape[1], groups, RESAMPLES))
    edges = np.searchsorted(group_of, np.arange(groups + 1))
    for group in range(groups):
        for first in range(edges[group], edges[group + 1], _JOBS_AT_ONCE):
            jobs = slice(first, min(first + _JOBS_AT_ONCE, edges[group + 1]))
            # Not a matrix product, whose last bit depends on the number of threads.
            sums[:, group] += np.einsum("jt,jr->tr", values[jobs], job_weights(hashes[jobs], seed))
    return sums


def ends(name: str, resampled: Values, level: float, jobs: ArrayLike) -> dict[str, Values]:
    """The columns for the ends of the middle `level` of each row's known values.

    A row that rests on few `jobs` has none.
    """
    ordered = np.sort(resampled, axis=1)
    known = np.isfinite(ordered).sum(axis=1)
    beyond = ((1 - level) / 2 * (known + 1)).astype(int).clip(1) - 1
    rows, enough = np.arange(len(ordered)), np.asarray(jobs) >= FEWEST_JOBS
    places = {f"{name}_low": beyond, f"{name}_high": known - 1 - beyond}
    return {end: np.where(enough, ordered[rows, place], np.nan) for end, place in places.items()}
