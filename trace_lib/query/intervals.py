"""Confidence intervals whose independent units are whole jobs, users or machines.

Units come in the order of their hashes, so an interval is the same for any buckets and engine.
"""

from functools import lru_cache
from numbers import Real
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from trace_lib.errors import InputError

Values = NDArray[np.float64]

RESAMPLES = 799
FEWEST_UNITS = 10
# More units are first added up into this many random sets, which are as independent as they are.
_MOST_RESAMPLED = 512


def checked_ci(ci: float | None) -> float | None:
    if ci and not (isinstance(ci, Real) and 0.5 <= ci <= 0.99):
        raise InputError(f"ci is a confidence level from 0.5 to 0.99, such as 0.95, not {ci!r}.")
    return ci or None


def ratio(above: Values, below: Values) -> Values:
    return above / np.where(below == 0, np.nan, below)


def bootstrap_t(above: Values, below: Values | None, level: float, seed: int) -> Values:
    """The two ends for the ratio of two sums over units, or for one sum if nothing is `below`.

    They are unknown if the units are few, or if too few of them differ to show a spread.
    """
    counts = above != 0 if below is None else below != 0
    sets = np.arange(counts.sum()) % _MOST_RESAMPLED
    if len(sets) < FEWEST_UNITS:
        return np.full(2, np.nan)
    parts = np.bincount(sets, above[counts])
    sizes = np.ones(len(parts)) if below is None else np.bincount(sets, below[counts])
    scale = 1 if below is None else sizes.sum()
    estimate = parts.sum() / scale
    errors = parts - parts.sum() / sizes.sum() * sizes
    if below is None and len(sets) <= _MOST_RESAMPLED:
        errors = parts  # how many units there are is a matter of chance too
    terms = np.array([errors, sizes, errors**2, errors * sizes, sizes**2])
    # Not a matrix product, whose last bit depends on the number of threads.
    error, size, squares, mixed, size_squares = np.einsum(
        "tu,ur->tr", terms, _weights(seed)[: len(parts)]
    )
    shift = 0 if below is None else ratio(error, size)
    spread = np.sqrt((squares - 2 * shift * mixed + shift**2 * size_squares).clip(0))
    with np.errstate(divide="ignore", invalid="ignore"):
        t = (error - errors.sum()) / np.where(spread > 1e-6 * np.abs(error), spread, 0)
    ends = estimate - percentile_ends(t, level)[::-1] * np.sqrt(terms[2].sum()) / scale
    if not (np.isfinite(ends).all() and np.abs(errors).max() > 1e-12 * np.abs(parts).max()):
        return np.full(2, np.nan)
    return np.asarray(ends.clip(0) if above.min() >= 0 else ends)


def percentile_ends(resampled: Values, level: float) -> Values:
    """The ends of the middle `level` of the known values."""
    ordered = np.sort(resampled[~np.isnan(resampled)])
    beyond = max(round((1 - level) / 2 * (len(ordered) + 1)), 1) - 1
    return ordered[[beyond, -1 - beyond]] if len(ordered) else np.full(2, np.nan)


@lru_cache(maxsize=1)
def _weights(seed: int) -> Values:
    """How often each unit counts in each resample."""
    return np.random.default_rng(seed).poisson(1, (_MOST_RESAMPLED, RESAMPLES)).astype(float)


def effective_units(share: Values, total: Values, squares: Values) -> Values:
    """How many independent rows would tell as much of a share as its units do.

    With a unit's part a and size b, `total` is the sum of b, and `squares` has those of aa, ab and
    bb. Kish's number holds if all the rows of a unit fare alike. It is lowered where the units
    vary even more, as when the large ones are those that fail.
    """
    aa, ab, bb = squares
    variance = (aa - 2 * share * ab + share**2 * bb).clip(0)
    seen = ratio(share * (1 - share) * total**2, np.where(variance > 1e-12 * bb, variance, 0))
    return np.asarray(np.fmin(ratio(total**2, bb), seen))


def score_ends(share: Values, units: Values, level: float) -> Values:
    """Wilson's interval, which does not shrink to nothing where a share is 0 or 1."""
    pull = ratio(np.array(NormalDist().inv_cdf((1 + level) / 2) ** 2), units)
    reach = np.sqrt(pull * (share * (1 - share)).clip(0) + pull**2 / 4)
    low, high = ((share + pull / 2 + side * reach) / (1 + pull) for side in (-1, 1))
    return np.array([np.minimum(low.clip(0), share), np.maximum(high.clip(max=1), share)])
