"""Chooses which points of a long series to draw, so that nothing telling is lost."""

import numpy as np
from numpy.typing import NDArray

from tidegate.values.arrays import Floats, Integers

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


def ranges(starts: Integers, stops: Integers, chosen: NDArray[np.bool_]) -> list[list[float]]:
    """Return the runs of the chosen buckets. With too many, each stretch has its share of them."""
    joined = chosen[1:] & chosen[:-1] & (starts[1:] == stops[:-1])
    first, last = chosen & ~np.r_[False, joined], chosen & ~np.r_[joined, False]
    if first.sum() <= STRETCHES:
        return [list(run) for run in zip(starts[first].tolist(), stops[last].tolist(), strict=True)]
    found = []
    for part in np.array_split(np.arange(len(starts)), STRETCHES):
        if len(some := part[chosen[part]]):
            start, stop = int(starts[part[0]]), int(stops[part[-1]])
            share = (stops[some] - starts[some]).sum() / (stop - start)
            found.append([start, stop, float(f"{share:.3g}")])
    return found


def _lowest(stretch: NDArray[np.intp], score: Floats) -> NDArray[np.intp]:
    known = np.flatnonzero(~np.isnan(score))
    order = known[np.lexsort((score[known], stretch[known]))]
    return order[np.unique(stretch[order], return_index=True)[1]]
