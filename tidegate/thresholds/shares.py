"""The band of a share, which is as wide as chance makes it in a bucket of that many rows.

The rows that count are taken to be beta-binomial: chance, and a rate that itself varies a little.
"""

import numpy as np

from tidegate.thresholds import windows as w
from tidegate.thresholds.calendar import DAY
from tidegate.thresholds.windows import Floats

_DEVIATIONS = 3.05
# A rate that varies has longer tails than chance, so it gets up to this share more of them.
_TAILS = 0.2
# A point is wild if it is this many deviations out, and more than slightly off the usual share.
_WILD, _SLIGHT = 3.5, 0.045
# Wild points are a habit in this share of buckets.
_HABIT = 0.05
# Where a share varies this many times more than chance would make it, the learnt band counts too.
_BEYOND_CHANCE = 10.0


def window(step: int, lookback: int) -> int:
    """How many buckets a share learns from: enough to meet each slot of the week."""
    return max(1, min(max(120, 8 * DAY // step), lookback // step))


def band(
    shares: Floats, sizes: Floats, learnt: Floats, window: int, factor: float, *, exact: bool = True
) -> Floats:
    """Expected, lower and upper for shares[series, bucket], each of so many rows as `sizes` says.

    `learnt` is the same from the model that knows levels and seasons, but nothing of rows.
    Unless they are `exact`, the sizes are only about in proportion to the true ones.
    """
    with np.errstate(all="ignore"):
        sizes, forecast = w.only(sizes, sizes > 0), learnt[0].clip(0, 1)
        shares = _tamed(w.only(shares, (shares <= 1) & (sizes > 0)), sizes, forecast, window, exact)
        pooled, rows = _pooled(shares, sizes, window)
        # The forecast is followed as far as it has been a better guide than the pooled share.
        lead = w.filled(forecast - pooled)
        gain = _total(sizes * lead * (shares - pooled), window)
        trust = gain / (_total(sizes * lead**2 + 0 * shares, window) + 4 * pooled * (1 - pooled))
        trust = trust.clip(0, 1)
        centre = _possible(pooled + trust * lead, rows)

        # The first buckets have too little before them to be measured against it.
        errors = w.only(shares - centre, w.count(shares) >= 3)
        ratio, usual = _dispersion(errors, centre, sizes, window)
        known = np.maximum(_total(0 * errors + 1, window), 1)
        deviations = factor * _DEVIATIONS * (1 + 3 / known + _TAILS * (1 - 1 / ratio).clip(0))
        lower, upper = _bounds(centre, sizes, ratio * (1 + sizes / rows), deviations)
        wide = usual > _BEYOND_CHANCE
        lower = np.where(wide, np.minimum(lower, learnt[1]), lower)
        upper = np.where(wide, np.maximum(upper, learnt[2]), upper)
        # What is shown leaves out the imagined half rows.
        seen = _total(shares * sizes, window) / rows
        expected = (seen + trust * (forecast - seen)).clip(lower, upper)
    return w.only(np.stack([expected, lower, upper]).clip(0, 1), ~np.isnan(forecast))


def _total(x: Floats, window: int) -> Floats:
    """The sum over the last columns. Single precision would lose a few rows among millions."""
    return w.total(w.filled(x), window, float)


def _tamed(shares: Floats, sizes: Floats, forecast: Floats, window: int, exact: bool) -> Floats:
    """Leave out the wild points, so that one incident does not hide the next.

    Where they keep coming they are the series' habit, and stay.
    """
    # On this scale, chance has a variance of a quarter over the rows, at any share.
    missed = np.abs(np.arcsin(np.sqrt(shares)) - np.arcsin(np.sqrt(forecast))) - 0.5 / sizes**0.5
    beyond = w.quantiles(missed.astype(np.float32), 120, 0.75, every=6)[0]
    ratio, kept = 1 + 4 * sizes * w.filled(beyond).clip(0) ** 2, shares
    for _ in range(2):
        pooled, rows = _pooled(kept, sizes, window)
        ends = np.minimum(pooled, forecast), np.maximum(pooled, forecast)
        lower, upper = (
            _bounds(_possible(end, rows), sizes, ratio * (1 + sizes / rows), _WILD)[side]
            for side, end in enumerate(ends)
        )
        wild = ((shares < lower) | (shares > upper)) & (np.abs(shares - pooled) > _SLIGHT)
        kept = w.only(shares, ~wild)
    episodes = w.total(wild & (w.since(wild) > 1), window)
    rare = 2 + _HABIT * w.total(~np.isnan(shares), window)
    return np.where(episodes > exact * rare, shares, kept)


def _pooled(shares: Floats, sizes: Floats, window: int) -> tuple[Floats, Floats]:
    """The share of all recent rows, and their number."""
    rows = _total(sizes + 0 * shares, window)
    # Half a row more on each side, so that a share of 0 is never taken for a certainty.
    return (_total(shares * sizes, window) + 0.5) / (rows + 1), rows


def _possible(share: Floats, rows: Floats) -> Floats:
    return share.clip(0.5 / (rows + 1), 1 - 0.5 / (rows + 1))


def _dispersion(
    errors: Floats, centre: Floats, sizes: Floats, window: int
) -> tuple[Floats, Floats]:
    """The variance as a multiple of that of chance: in this bucket, and in a usual one."""
    squares, chance = errors**2, centre * (1 - centre) / sizes + 0 * errors

    def multiple(weights: Floats) -> Floats:
        # Two rows' worth of pure chance is assumed, for a share that has had no time to show any.
        prior = 2 * _total(weights / sizes**2 + 0 * errors, window) / _total(0 * errors + 1, window)
        found = _total(squares * weights, window) + prior
        return w.filled(found / (_total(chance * weights, window) + prior), 1)

    # A rate that varies shows most in large buckets. Rows that come in clumps show in all.
    usual, clumped = multiple(sizes), multiple(sizes**0)
    mean_size = _total(sizes + 0 * errors, window) / _total(0 * errors + 1, window)
    varying = 1 + (usual - 1).clip(0) * w.filled(sizes / mean_size, 1)
    # A share that has moved far less than chance would have it is not a matter of chance.
    return np.maximum(varying, clumped) * np.minimum(4 * usual, 1), usual


def _bounds(
    centre: Floats, sizes: Floats, ratio: Floats, deviations: Floats | float
) -> tuple[Floats, Floats]:
    """Quantiles from the first three moments, worked out for the rarer kind of row."""
    rare = np.minimum(centre, 1 - centre)
    deviation = np.sqrt(rare * (1 - rare) * ratio / sizes)
    skew = (1 - 2 * rare) * np.maximum(2 * ratio - 1, ratio) / sizes / deviation
    # Cornish and Fisher's expansion for the long tail, and Wilson and Hilferty's for the short.
    far = deviation * (deviations + skew * (deviations**2 - 1) / 6)
    # The first overshoots where hardly a row is expected. There, a power of the count is normal.
    power = (1 + deviations * skew * 2 / 3) ** 1.5
    far = np.fmin(far, deviation * ((power - 1) / skew + skew / 2))
    t = np.maximum(-deviations / 6 - skew / 36, -1 / skew)
    near = -deviation * (6 * t + 6 * skew * t**2 + 2 * skew**2 * t**3)
    is_low = centre <= 0.5
    return centre - np.where(is_low, near, far), centre + np.where(is_low, far, near)
