"""Counts move in whole steps, and small ones vary by chance more than in proportion."""

import numpy as np

from tidegate.thresholds import windows as w
from tidegate.thresholds.calendar import HOUR, Calendar
from tidegate.thresholds.windows import Floats, Mask

_DEVIATIONS = 3.3


def inferred(values: Floats) -> Mask:
    """Where every earlier value could be a count."""
    result: Mask = w.seen((values < 0) | (values > np.floor(values))) == 0
    return result


def room(
    values: Floats, expected: Floats, usual: Mask, calendar: Calendar, factor: float
) -> tuple[Floats, Floats]:
    """Bounds that leave room for Poisson noise, as far as the series has shown any.

    A job that writes 100 rows a day, give or take one, is no Poisson process, and 125 is news.
    """
    # On Anscombe's scale, Poisson noise has a standard deviation of one half at any rate.
    root = np.sqrt(expected + 0.375)
    error = np.sqrt(values + 0.375) - root
    chance = usual | (np.abs(values - expected) <= 3)
    deviation = w.filled(np.sqrt(w.mean(w.only(error**2, chance), 90 * calendar.per_day)))
    width = _DEVIATIONS * np.minimum(1.15 * deviation, 0.5)
    # A timetable stands still and then moves by a few. Unless a count has hardly ever moved, a
    # change within its square root is no news.
    width = factor * np.maximum(width, np.minimum(20 * deviation, 0.5))
    if calendar.per_day > 1:
        # The shorter the buckets, the more chances they have to raise a false alarm.
        width *= 1.2 if calendar.step >= HOUR else 1.5
    lower = np.maximum(root - width, 0) ** 2 - 0.375
    upper = (root + width) ** 2 - 0.375
    # One more or one fewer is never news, except for the last one.
    lower = np.minimum(lower, np.maximum(expected - 1.5, expected / 2))
    return lower, np.maximum(upper, expected + 1.5)
