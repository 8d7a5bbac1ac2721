"""The room around the expected value in buckets shorter than a day, by the kind of series.

A regular series, whose course the forecast explains, is judged by the forecast's errors. In any
other, those errors say little, and only a value outside its envelope is news.
`python -m benchmarks.short_thresholds FOLDER --choose` cross-validates the public constants.
"""

import numpy as np

from tidegate.thresholds import forecast, spread
from tidegate.thresholds import windows as w
from tidegate.thresholds.calendar import HOUR, Calendar
from tidegate.thresholds.envelope import Envelope
from tidegate.thresholds.scale import Scale
from tidegate.thresholds.windows import Floats, Mask

# A series is regular while the forecast leaves less than this share of its variance unexplained.
UNEXPLAINED = 0.25
# A change by this factor alerts, if that is at least `FEWEST` deviations. A smaller one needs
# up to `_MOST`, since short buckets have many chances to raise a false alarm.
GROSS = 1.7
FEWEST = 2.75
_MOST = 5.0
# Above this deviation, `FEWEST` would not catch a halving anyway, and grows.
_NOISY = 0.25
# The same three for a regular count, which lacks the long tail that one large amount gives a sum.
COUNT_GROSS = 1.55
COUNT_FEWEST = 2.25
COUNT_NOISY = 0.35
# There is also room for this many times the error that seven days in ten stay within.
HABIT = 1.3

_DAYS = 28


def room(
    values: Floats,
    expected: Floats,
    errors: spread.Errors,
    scale: Scale,
    calendar: Calendar,
    factor: float,
) -> tuple[Floats, Floats]:
    """The room below and above `expected`, on the model's scale, at this sensitivity."""
    day, usual = calendar.per_day, errors.usual
    span = _DAYS * day
    size = w.only(np.abs(errors.near), usual)
    typical = w.mean(size, span) + 1e-12
    centre = scale.back(expected)
    thin = np.float32(1) if scale.linear else _thinness(size / typical, centre / scale.knee, day)
    slot, unit = spread.uncertainty(size / thin, typical, calendar, max(14, 3 * day), turns=24)
    slot, unit = slot * thin, unit * thin
    ahead = spread.ahead(errors, typical, w.since(~np.isnan(values)), span, day)
    deviation = np.sqrt(w.mean((size / unit) ** 2, span)) * unit * ahead
    deviation *= 1 + min(day, 24) / w.total(usual, span)

    gross = np.float32(np.log(GROSS))
    fewest = np.clip(FEWEST * deviation / _NOISY, FEWEST, _MOST)
    tight = np.minimum(np.maximum(gross, fewest * deviation), _MOST * deviation)
    loose = np.maximum(gross, _MOST * deviation)
    regular = _regular(scale.forward(values), errors.far, calendar)
    # Buckets shorter than an hour are too many to afford a count's narrower band.
    counted = regular & _is_whole(values, span) & (calendar.step >= HOUR)
    if counted.any():
        tight = np.where(counted, _count_width(deviation, size / unit / typical), tight)
    envelope = Envelope.of(values, calendar, factor)

    def side(sign: int) -> Floats:
        def distance(bound: Floats) -> Floats:
            return sign * (scale.forward(bound) - expected)

        habit = HABIT * _worst_of_day(sign * errors.near / slot, day) * slot * ahead
        # A count's own width is for its noise, so a habit adds to it only if it is more than that.
        habit = w.only(habit, ~counted | (habit > 1.5 * tight))
        width = factor * np.maximum(np.where(regular, tight, loose), w.filled(habit))
        # One wild spike widens the envelope for weeks, so the errors still have a say outside
        # of what the series is used to.
        width = np.where(regular, width, np.maximum(width, distance(envelope.habits[sign])))
        # The forecast may know of a peak that the envelope has not seen, such as a month's end.
        edge = sign * envelope.bound(sign, np.maximum(w.filled(slot), 1))
        edge = sign * np.maximum(edge, sign * centre + envelope.room / 2)
        result: Floats = np.minimum(width, w.filled(distance(edge), np.inf))
        return result

    return side(-1), side(1)


def _is_whole(values: Floats, span: int) -> Mask:
    """Where the series has been like a count. A stray fraction does not make it anything else."""
    return 20 * w.total(values > np.floor(values), span) <= w.total(values > 0, span)


def _count_width(deviation: Floats, error: Floats) -> Floats:
    """The room on either side of a count. `error` is in proportion to the one that was likely."""
    deviation = deviation * w.mean(np.minimum(error, 5), 4, prior=1, weight=1) ** 0.25
    fewest = np.clip(COUNT_FEWEST * (deviation / COUNT_NOISY) ** 3, COUNT_FEWEST, _MOST)
    gross = np.float32(np.log(COUNT_GROSS))
    result: Floats = np.minimum(np.maximum(gross, fewest * deviation), _MOST * deviation)
    return result


def _thinness(error: Floats, volume: Floats, day: int) -> Floats:
    """How errors at this volume compare with the typical one.

    A total of few rows is noisy by the root of their number. Past errors show how far that holds.
    """
    chance = ((1 + volume**2) ** -0.25).astype(np.float32)
    chance = w.filled(chance / w.mean(chance, 7 * day), 1.0) - 1
    known, span = w.only(chance, ~np.isnan(error)), _DAYS * day
    # The addition keeps a series whose volume hardly varies from finding a slope in its noise.
    slope = w.mean(known * (np.minimum(error, 5) - 1), span) / (w.mean(known**2, span) + 0.02)
    result: Floats = 1 + np.clip(w.filled(slope), 0, 0.9) * chance
    return result


def _regular(z: Floats, error: Floats, calendar: Calendar) -> Mask:
    """Where the forecast has lately done far better than the level alone."""
    day, columns = calendar.per_day, z.shape[1]
    plain = z - forecast.level(z, calendar)
    both = ~np.isnan(plain + error)

    def on_a_bad_day(x: Floats) -> Floats:
        # Not the worst, which may be an incident, nor the usual, which may have no burst.
        squares = w.blocks(w.only(x, both), day) ** 2
        sums = w.only(np.nansum(squares, axis=2), np.isfinite(squares).sum(axis=2) > 0)
        result: Floats = w.quantiles(sums, _DAYS // 2, 0.75)[0]
        return result

    return w.stretched(on_a_bad_day(error) / on_a_bad_day(plain), day, columns) < UNEXPLAINED


def _worst_of_day(error: Floats, day: int) -> Floats:
    """The error that seven recent days in ten stayed within."""
    worst = np.fmax.reduce(w.blocks(error, day), axis=2)
    return w.stretched(w.quantiles(worst, _DAYS, 0.7)[0], day, error.shape[1])
