"""Chooses which points of a long series to draw, so that nothing telling is lost."""

import numpy as np
from numpy.typing import NDArray

from tidegate.values.arrays import Floats

STRETCHES = 500
MOST_POINTS = 3 * STRETCHES


def thin(value: Floats, excess: Floats) -> NDArray[np.intp]:
    """Return the positions to draw. `excess` is how far outside its band a value is, or NaN.

    Each stretch keeps its lowest and highest value, and its first missing one, which breaks the
    line. Every anomaly is kept. Where there are more of them than a chart has pixels, each
    stretch keeps its worst on either side of the band.
    """
    if len(value) <= MOST_POINTS:
        return np.arange(len(value))
    stretch = np.arange(len(value)) * STRETCHES // len(value)
    missing = np.where(np.isnan(value), 0.0, np.nan)
    kept = [_lowest(stretch, score) for score in (value, -value, missing, excess, -excess)]
    if len(anomalies := np.flatnonzero(~np.isnan(excess))) <= MOST_POINTS:
        kept.append(anomalies)
    return np.unique(np.concatenate([*kept, np.array([0, len(value) - 1])]))


def merged(starts: NDArray[np.int64], ends: NDArray[np.int64], apart: float) -> list[list[int]]:
    """Join the ranges, which are in order, that lie no more than `apart` from each other."""
    if not len(starts):
        return []
    cuts = np.flatnonzero(starts[1:] - ends[:-1] > apart)
    ranges: list[list[int]] = np.c_[starts[np.r_[0, cuts + 1]], ends[np.r_[cuts, -1]]].tolist()
    return ranges


def _lowest(stretch: NDArray[np.intp], score: Floats) -> NDArray[np.intp]:
    known = np.flatnonzero(~np.isnan(score))
    order = known[np.lexsort((score[known], stretch[known]))]
    return order[np.unique(stretch[order], return_index=True)[1]]
