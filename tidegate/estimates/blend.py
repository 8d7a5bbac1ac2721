"""Weighs the guesses by their past errors, and sets ranges by the past errors of the blend."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidegate.estimates.grid import Floats, Grid, Indices
from tidegate.estimates.guesses import TINY, Guesses, guesses

_LEAST_ERRORS = 8
_FLOOR = 0.1
"""The part of a series' usual size that is added to a size before dividing by it."""
_MEMORY = 30
"""Buckets over which an error loses half its say in the weights."""
_LATELY = 5
"""A third of a guess's loss has this shorter memory, so that a new pattern soon takes over."""
_BACKLOG, _LEAST_BACKLOG = 4, 0.4
"""A backlog is so many times the third largest step at its age, both in size and as growth. It is
at least this share of what its bucket had and what others have, taken together."""
_SHARPNESS = 3
"""A guess's weight is its loss to the power of minus this."""
_BORROWING = 1.5
"""The loss of a guess that borrows from other series counts this many times."""
_SLACK = 0.03
"""The share of a bucket that must usually have arrived for that part to say much."""
_SHORTFALL, _EXCESS = 7, 12
"""How many times its usual distance from the arrivals the blend may be, before it yields: if
too little has come, and if too much."""
_POWER = 0.9
"""How errors grow with what is still to come."""
_CAUTION = 1.5
"""Ranges widen by this over the root of the number of past errors."""
_SKEW = 0.25
"""How much longer a range is on the side to which the series grows, and shorter opposite."""
_PRIOR = 20
"""How many errors the Laplace distribution counts for, beside a series' own."""
_THIN = 0.7
"""A series is thin at an age if nothing more comes in this share of its buckets."""
_TAKE_OFF = 3
"""No proof is needed in a bucket that has, or is to get, this many times the usual amount."""
_PROOF = 2.5, 0.9
"""By how many standard errors a thin series' quantile must have beaten "nothing more": in buckets
for which little was expected, and in the others."""


def remainders(
    grid: Grid, seen: Floats, levels: NDArray[np.float64]
) -> Iterator[tuple[int, Indices, Indices, NDArray[np.float64]]]:
    """For each age, yield the series and places last read then, and quantiles of what is to come.

    Later ages go first, since a bucket learns from the estimates of those just before it.
    """
    least, whole = _bounds(seen)
    _forget_backlogs(seen)
    finals = np.repeat(seen[-1:], len(seen), 0)
    best = grid.back(seen[-1]).copy()
    settled, doubt = ~np.isnan(best), np.zeros_like(best)
    for age in reversed(range(len(seen) - 1)):
        now = grid.back(seen[age])
        came = best - now
        with np.errstate(all="ignore"):
            past = _Past(came, doubt)
            guessed = guesses(grid, age, seen[age], finals, came, _SLACK)
            np.maximum(guessed.values, least, out=guessed.values)
            middle, scale = _blend(guessed, now, past)
            shape = _shape((past.came - middle) / scale, past, levels)
        middle[:, np.isnan(shape[:, 0])] = np.nan
        grid.back(finals[age])[:] = now + middle

        places, series = last = np.nonzero(~settled & ~np.isnan(now))
        best[last], doubt[last], settled[last] = now[last] + middle[last], past.usual[series], True
        spread = _Spread(middle, scale, shape, least, whole)
        with np.errstate(all="ignore"):
            proven = _proven(spread, past, now, guessed.grain, levels, last)
        yield age, series, places, np.sort(spread.at(*last) * proven)[:, levels.argsort().argsort()]


class _Spread(NamedTuple):
    """The quantiles of what is to come after the reads at one age."""

    middle: Floats
    scale: Floats
    shape: NDArray[np.float64]
    least: Floats
    whole: NDArray[np.bool_]

    def at(self, places: Indices | slice, series: Indices) -> NDArray[np.float64]:
        centre, scale = self.middle[places, series, None], self.scale[places, series, None]
        more = np.maximum(centre + scale * self.shape[series], self.least[series, None])
        # Rounding to the nearest would widen narrow ranges by much, so it leans to the centre.
        rounded = np.rint(more - np.clip(more - centre, -0.25, 0.25))
        return np.where(self.whole[series, None], rounded, more)


def _proven(
    spread: _Spread,
    past: "_Past",
    now: Floats,
    grain: Floats,
    levels: NDArray[np.float64],
    last: tuple[Indices, ...],
) -> NDArray[np.bool_]:
    """Tell which quantiles may expect more. In a thin series, they must have paid off before."""
    places, series = last
    proven = np.ones((2, *spread.shape.shape), bool)
    some = past.mean((abs(past.came) > grain / 2).astype(np.float32))
    typical = np.fmax(grain, np.nan_to_num(past.usual / some, posinf=0))
    sizes = abs(spread.middle) / typical
    if len(thin := np.flatnonzero(some < 1 - _THIN)):
        came = past.came[:, thin, None]
        plain, own = (
            np.maximum(levels * e, (levels - 1) * e)
            for e in (came, came - spread.at(slice(None), thin))
        )
        gains = np.nan_to_num(plain - own) * past.weights(3 * _MEMORY)[:, thin, None]
        for much, proof in enumerate(_PROOF):
            alike = gains * ((sizes[:, thin, None] > 0.5) == much)
            proven[much, thin] = alike.sum(0) > proof * np.sqrt(np.square(alike).sum(0))
    size, seen = sizes[places, series], abs(now)
    took_off = np.fmax(size, (seen * past.mean(np.sign(seen)) / past.mean(seen))[last]) > _TAKE_OFF
    free: NDArray[np.bool_] = proven[(size > 0.5).astype(np.intp), series] | took_off[:, None]
    return free


def _forget_backlogs(seen: Floats) -> None:
    """Blank the reads before a step like no other, which would else be expected for months."""
    before = seen[0].copy()
    for age in range(1, len(seen)):
        steps = np.fmax(abs(seen[age] - before), 0)
        largest = steps.max(0) / _BACKLOG
        odd = np.flatnonzero((largest > 0) & ((steps >= largest).sum(0, np.int32) < 3))
        if len(odd):
            steps, sizes = steps[:, odd], np.fmax(abs(before[:, odd]), 0)
            usual = sizes.sum(0) / np.maximum(1, (sizes > 0).sum(0, np.float32))
            both = np.stack([steps, steps / np.where(usual > 0, sizes + usual, np.inf)])
            is_lone = both > _BACKLOG * np.partition(both, -3, axis=1)[:, -3, None]
            places, which = np.nonzero(is_lone.all(0) & (both[1] > _LEAST_BACKLOG))
            seen[:age, places, odd[which]] = np.nan
        np.copyto(before, seen[age], where=~np.isnan(seen[age]))


def _bounds(seen: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """For each series, the least that can come, and whether it comes in whole numbers."""
    highest, fell = seen[0], np.zeros(seen.shape[1:], bool)
    for read in seen[1:]:
        fell |= read < highest
        highest = np.fmax(highest, read)
    least = np.where(fell.any(0), -np.inf, 0).astype(np.float32)
    return least, np.count_nonzero(abs(seen - np.rint(seen)) > 0, (0, 1)) == 0


class _Past:
    """What came after the reads at one age, and how far each figure can be trusted."""

    def __init__(self, came: Floats, doubt: Floats) -> None:
        self.came, self._unknown = came, np.isnan(came)
        self._count = len(came) - self._unknown.sum(0, dtype=np.float32)
        self.usual = self.mean(abs(came)) + TINY
        # A bucket that is still open counts as far as its rows have come since this age.
        self.trust = self.known(np.maximum(0, 1 - doubt / self.usual))

    def known(self, values: Floats) -> Floats:
        return np.where(self._unknown, 0, values)

    def mean(self, values: Floats) -> Floats:
        mean: Floats = self.known(values).sum(0) / self._count
        return mean

    def weights(self, half_life: float) -> Floats:
        back = np.arange(len(self.came), dtype=np.float32)[::-1, None]
        weights: Floats = self.trust * 0.5 ** (back / half_life)
        weights /= weights.sum(0)
        return weights


def _blend(guessed: Guesses, now: Floats, past: _Past) -> tuple[Floats, Floats]:
    """Return what is expected to come, and a size in proportion to which that errs."""
    found = guessed.values
    errors = found - past.came
    np.fmax(np.abs(errors, out=errors), 0, out=errors)
    # A bucket that every guess missed widely must not decide between them.
    size = errors.mean(0)
    size += _FLOOR * past.mean(size) + TINY
    errors /= size**0.75
    recency = past.weights(_MEMORY)
    errors *= errors
    overall, lately = (
        np.einsum("gps,ps->gs", errors, w) + TINY for w in (recency, past.weights(_LATELY))
    )
    losses = overall * np.cbrt(lately / overall)
    losses[guessed.pooled] *= _BORROWING

    def weighted(values: Floats) -> Floats:
        own = losses[: len(values)]
        weights = (own.min(0) / own) ** _SHARPNESS
        mean: Floats = np.einsum("gps,gs->ps", values, weights / weights.sum(0))
        return mean

    middle, arrivals = weighted(found), weighted(found[guessed.by_arrivals])
    # However regular a series has been, rows that fail to come must show.
    total = abs(now + middle)
    gap = abs(arrivals - middle) / (total + _FLOOR * past.mean(total) + TINY) ** _POWER
    # Earlier faults must not make the next one look usual.
    gap /= past.mean(np.minimum(gap, 5 * past.mean(gap))) + TINY
    short = abs(arrivals) < abs(middle)
    odds = np.square(np.square(gap / np.where(short, np.float32(_SHORTFALL), np.float32(_EXCESS))))
    kept = 1 / (1 + np.where(short, odds * odds * odds, odds))

    def size_of(centre: Floats, values: Floats) -> Floats:
        away = values - centre
        return abs(centre) + weighted(np.abs(away, out=away))

    # The guesses that it gives up no longer set the width.
    own = size_of(arrivals, found[guessed.by_arrivals])
    floor = _FLOOR * (past.known(abs(past.came)) * recency).sum(0) + guessed.grain / 2
    scale = own + (size_of(middle, found) - own) * kept + floor
    return arrivals + (middle - arrivals) * kept, scale**_POWER


def _shape(errors: Floats, past: _Past, levels: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the quantiles of each series' scaled errors, with the median at zero."""
    sizes, usable = past.known(abs(errors)), past.trust > 0.5
    count, cover = usable.sum(0)[:, None], abs(2 * levels - 1)
    usual = past.mean(sizes)[:, None]
    lately = (sizes * past.weights(3 * _MEMORY)).sum(0)[:, None]
    ranked = np.sort(np.where(usable, sizes, np.inf).T.copy())
    ranks = np.minimum((cover * count).astype(np.intp), count - 1)
    own = np.take_along_axis(ranked, ranks, 1) / (usual + TINY)
    # Few errors say little about the tails.
    width = (own * count - np.log1p(-cover) * _PRIOR) / (count + _PRIOR)
    width *= (usual + lately) / 2 * (1 + _CAUTION / np.sqrt(count))
    side, growth = np.sign(levels - 0.5), (past.mean(past.came) / past.usual)[:, None]
    return np.where(count < _LEAST_ERRORS, np.nan, side * width * (1 + _SKEW * side * growth))
