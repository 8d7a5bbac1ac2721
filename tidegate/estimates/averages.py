"""What a mean, a percentage or a ratio will come to, by how far it moved in earlier buckets."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_COVER, _NOISE = 0.95, 1e-9
_LEAST_MOVES, _MOST_MOVES = 20, 168
"""The greatest of 19 moves is the least evidence for a range of 95%."""


class Seen(NamedTuple):
    values: Floats
    rows: Floats
    """How many rows each value rests on."""


def estimate_average(now: Seen, past: Seen, finals: Seen, whole: float | None) -> Floats:
    """Return the lower bound, the estimate and the upper bound, as [series, 3].

    `now` is by series. `past`, as read at the same age, and `finals` are by bucket and series.
    A share lies between 0 and `whole`. The estimate is not drawn towards the series' usual value,
    so that a bucket whose level has changed is not taken for a usual one.
    """
    kept = np.flatnonzero(~np.isnan(finals.values - past.values).all(1))[-_MOST_MOVES:]
    if not len(kept):
        return np.full((len(now.values), 3), np.nan)
    past, finals = (Seen(each.values[kept], each.rows[kept]) for each in (past, finals))
    moves = finals.values - past.values
    known = ~np.isnan(moves)
    count = known.sum(0)

    def ranked(values: Floats, ranks: NDArray[np.intp]) -> Floats:
        ranks = np.clip(ranks, 0, len(values) - 1)[:, None]
        return np.take_along_axis(np.sort(values.T), ranks, 1)[:, 0]

    with np.errstate(all="ignore"):
        level, rows, final_rows = (
            np.where(known, abs(each), 0).sum(0) / count
            for each in (finals.values, past.rows, finals.rows)
        )

        def scale(seen: Seen) -> Floats:
            """Few rows make a value unsteady, but many do not make the later rows like them."""
            away = abs(abs(seen.values) - level)
            size = level + 2 * away + np.finfo(float).tiny
            if whole:
                share = (seen.values / whole * seen.rows + 1) / (seen.rows + 2)
                size = np.sqrt(share * (1 - share)) + away / whole
            scaled: Floats = size * np.sqrt(1 / seen.rows + 0.25 / rows)
            return scaled

        shift = (ranked(moves, (count - 1) // 2) + ranked(moves, count // 2)) / 2
        rank = np.ceil(_COVER * (count + 1)).astype(np.intp) - 1
        width = ranked(abs(moves - shift) / scale(past), rank) * scale(now)
        # A value that has stood still says nothing of how it moves once it is another.
        to_come = np.maximum(0, 1 - rows / final_rows)
        if whole:
            chance = 2 * np.sqrt(now.values * (whole - now.values) * to_come / now.rows)
            width = np.maximum(width, chance)
        else:
            usual = ranked(np.where(known, finals.values, np.nan), count // 2)
            still = width <= _NOISE * (level + abs(now.values))
            width[still & (to_come > 0) & ~np.isclose(now.values, usual, _NOISE, 0)] = np.nan
        found = (now.values + shift)[:, None] + width[:, None] * [-1, 0, 1]
    found[(count < _LEAST_MOVES) | ~np.isfinite(found).all(1)] = np.nan
    signed = (finals.values < 0).any(0) | (now.values < 0)
    clipped: Floats = np.clip(found, np.where(signed, -np.inf, 0)[:, None], whole or np.inf)
    return clipped
