"""What an open bucket will come to. docs/estimates.md describes the method."""

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tidegate.estimates.blend import remainders
from tidegate.estimates.grid import Grid

__all__ = ["estimate"]

_POOL, _CELLS = 128, 4_000_000
"""The most series, and the most values, that are worked on together."""
LARGEST = 1e30
"""The work is in single precision, and adds values up."""


def estimate(
    starts: ArrayLike,
    ages: ArrayLike,
    seen: ArrayLike,
    quantiles: ArrayLike = (0.025, 0.5, 0.975),
) -> NDArray[np.float64]:
    """Return quantiles of each bucket's value at the last age, as [series, bucket, quantile].

    `seen[series, bucket, age]` is a count or a sum as it stood at that age, and NaN where it was
    not read. A bucket that has its last read gets that value. One with no read, or with too
    little past to learn from, gets NaN.
    """
    times, waits = _rising("starts", starts, "datetime64"), _rising("ages", ages, "timedelta64")
    values, levels = _numbers("seen", seen), _numbers("quantiles", quantiles)
    if not len(waits) or waits[0] < 0:
        raise ValueError("ages must have at least one age, and none below zero")
    if values.shape[1:] != (len(times), len(waits)):
        raise ValueError(
            f"seen must have the shape (series, {len(times)} starts, {len(waits)} ages), "
            f"not {values.shape}"
        )
    if any(abs(float(f.reduce(values, None, initial=0))) > LARGEST for f in (np.fmin, np.fmax)):
        raise ValueError(f"seen must be NaN or between -{LARGEST} and {LARGEST}")
    if levels.ndim != 1 or not len(levels) or not ((levels > 0) & (levels < 1)).all():
        raise ValueError("quantiles must be a list of numbers above 0 and below 1")

    found = np.empty((*values.shape[:2], len(levels)))
    found[:] = values[..., -1:]
    if min(len(times), len(waits)) < 2 or not len(values):
        return found
    grid = Grid(times, waits)
    blocks = -(-len(values) // max(1, min(_POOL, _CELLS // (grid.size * len(waits)))))
    for first, end in pairwise(np.arange(blocks + 1) * len(values) // blocks):
        block = values[first:end, grid.skipped :]
        for age, series, places, more in remainders(grid, grid.lay(block), levels):
            buckets = grid.buckets(places)
            found[first + series, buckets] = values[first + series, buckets, age, None] + more
    return found


def _rising(name: str, given: ArrayLike, kind: str) -> NDArray[np.int64]:
    """Return times or durations in microseconds."""
    array = np.asarray(given)
    if array.ndim != 1 or not np.issubdtype(array.dtype, kind) or array.dtype == "timedelta64":
        raise ValueError(f"{name} must be a list of numpy.{kind}, with a unit")
    ticks = array.astype(f"{kind}[us]").astype(np.int64)
    if np.isnat(array).any() or (np.diff(ticks) <= 0).any():
        raise ValueError(f"{name} must rise, with no repeat and no NaT")
    return ticks


def _numbers(name: str, given: ArrayLike) -> NDArray[np.float64]:
    array = np.asarray(given)
    if array.dtype.kind not in "fiu":
        raise ValueError(f"{name} must hold numbers, not {array.dtype}")
    return array
