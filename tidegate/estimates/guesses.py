"""Simple guesses of what is still to come, each from what was known at the time."""

from typing import NamedTuple

import numpy as np

from tidegate.estimates.grid import Floats, Grid

TINY = np.float32(1e-20)


class Guesses(NamedTuple):
    values: Floats
    """By guess, place and series."""
    by_arrivals: slice
    """Those that scale what has arrived. The others go by earlier buckets alone."""
    pooled: slice
    """Those that borrow from the other series."""
    grain: Floats
    """For each series, what chance alone may add: about a row, where often none comes."""


def guesses(
    grid: Grid, age: int, seen: Floats, finals: Floats, came: Floats, slack: float
) -> Guesses:
    """`seen` is as read at `age`, and `finals` has the estimates made at each later age.

    `came` is what followed each read, as far as is known now.
    """
    now, sizes = grid.back(seen), abs(seen)
    size = grid.back(sizes)
    grain, growth = _grain(size, abs(grid.back(finals[-1]) - now)), _Growth(grid, age, seen, finals)

    def grown(more: Floats, base: Floats) -> tuple[Floats, Floats]:
        """Scale what has arrived by the series' own rate of growth, and by that of all series."""
        # Where next to nothing has come by this age, it says nothing of the rest.
        extra = slack * abs(more) + grain
        base, padded = base + extra, size + extra
        known = ~np.isnan(more)
        shared = more.sum(-1, where=known, keepdims=True) / base.sum(-1, where=known, keepdims=True)
        return more / base * padded, shared * padded

    means = [growth.means(lags, sizes) for lags in grid.lags[age]]
    own, pooled = map(list, zip(*(grown(*each) for each in means), strict=True))
    if len(own) > 1:
        own.append(_corrected(grid, grid.lags[age][0], own[-1], growth, grain))
    nearest = dict.fromkeys(tuple(lags[:3]) for lags in grid.lags[age])
    firsts = ([growth.final(lag) for lag in lags] for lags in nearest)
    by_past = [value - now for past in firsts for value in (past[0], _middle(*past))]
    by_past.append(means[-1][0])

    values = np.stack([*own, *pooled, now * 0, *by_past])
    # Where reads are missing, the recent rate stands in, and for that the rate of all buckets.
    known = ~np.isnan(came)
    overall, _ = grown(
        *(np.where(known, v, 0).sum(0) / known.sum(0, np.float32) for v in (came, size))
    )
    np.copyto(values[0], overall, where=np.isnan(values[0]))
    np.copyto(values[1:], values[0].copy(), where=np.isnan(values[1:]))
    pool = slice(len(own), len(own) + len(pooled))
    return Guesses(values, slice(-len(by_past)), pool, grain)


def _grain(size: Floats, came: Floats) -> Floats:
    """Take it from finished buckets alone, since an estimate may be any fraction of a row."""
    empty = ((came == 0).sum(0) / np.maximum(1, (came >= 0).sum(0))).astype(np.float32)
    smallest = np.fmin(*(np.where(v > 0, v, np.inf).min(0) for v in (came, size)))
    grain: Floats = np.nan_to_num(smallest, posinf=0) * np.sqrt(empty) + TINY
    return grain


class _Growth:
    """What followed the reads at one age in earlier buckets, as it was known at each place."""

    def __init__(self, grid: Grid, age: int, seen: Floats, finals: Floats) -> None:
        self._grid, self._age, self._seen, self._finals = grid, age, seen, finals

    def final(self, lag: int) -> Floats:
        return self._grid.back(self._finals[self._grid.reached(self._age, lag)], lag)

    def means(self, lags: list[int], bases: Floats) -> tuple[Floats, Floats]:
        """Average the growth and the `bases` of some earlier buckets, where both are known."""
        back = self._grid.back
        more, base, count = np.zeros((3, *back(bases).shape), np.float32)
        for lag in lags:
            grew, was = self.final(lag) - back(self._seen, lag), back(bases, lag)
            known = ~np.isnan(grew + was)
            np.add(more, grew, out=more, where=known)
            np.add(base, was, out=base, where=known)
            count += known
        return more / count, base / count


def _corrected(
    grid: Grid, lags: list[int], guess: Floats, growth: _Growth, grain: Floats
) -> Floats:
    """Take out of a seasonal guess half of the factor by which it missed the recent buckets."""
    padded = np.full((grid.size, guess.shape[1]), np.nan, np.float32)
    grid.back(padded)[:] = abs(guess)
    more, guessed = growth.means(lags, padded)
    corrected: Floats = guess * np.sqrt(np.clip((abs(more) + grain) / (guessed + grain), 0.25, 4))
    return corrected


def _middle(a: Floats, b: Floats, c: Floats) -> Floats:
    return np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
