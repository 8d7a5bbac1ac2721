"""What a mean, a percentage or a ratio will come to, by how far it moved in earlier buckets."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_COVER = 0.95
_LEAST_MOVES, _MOST_MOVES = 20, 168
"""The greatest of 19 moves is the least evidence for a range of 95%."""


class Seen(NamedTuple):
    values: Floats
    rows: Floats
    """How many rows each value rests on."""


def estimate_average(now: Seen, past: Seen, finals: Floats, whole: float | None) -> Floats:
    """Return the lower bound, the estimate and the upper bound, as [series, 3].

    `now` is by series. `past`, as read at the same age, and `finals` are by bucket and series.
    A share lies between 0 and `whole`. The estimate is not drawn towards the series' usual value,
    so the range holds also in a bucket whose level has changed.
    """
    found = np.full((len(now.values), 3), np.nan)
    kept = np.flatnonzero(~np.isnan(finals - past.values).all(1))[-_MOST_MOVES:]
    if not len(kept):
        return found
    past, finals = Seen(past.values[kept], past.rows[kept]), finals[kept]
    moves = finals - past.values
    known = ~np.isnan(moves)
    count = known.sum(0)

    def ranked(values: Floats, ranks: NDArray[np.intp]) -> Floats:
        ranks = np.clip(ranks, 0, len(values) - 1)[:, None]
        return np.take_along_axis(np.sort(values.T), ranks, 1)[:, 0]

    with np.errstate(all="ignore"):
        usual_rows, level = (np.where(known, abs(v), 0).sum(0) / count for v in (past.rows, finals))

        def scale(seen: Seen) -> Floats:
            """Few rows make a value unsteady, but many do not make the later rows like them."""
            size = abs(seen.values) + level + np.finfo(float).tiny
            if whole:
                share = (np.clip(seen.values / whole, 0, 1) * seen.rows + 1) / (seen.rows + 2)
                size = np.sqrt(share * (1 - share))
            scaled: Floats = size * np.sqrt(1 / seen.rows + 0.25 / usual_rows)
            return scaled

        shift = (ranked(moves, (count - 1) // 2) + ranked(moves, count // 2)) / 2
        rank = np.ceil(_COVER * (count + 1)).astype(np.intp) - 1
        width = ranked(abs(moves - shift) / scale(past), rank) * scale(now)
        found = (now.values + shift)[:, None] + width[:, None] * [-1, 0, 1]
    found[(count < _LEAST_MOVES) | ~np.isfinite(found).all(1)] = np.nan
    signed = (finals < 0).any(0) | (now.values < 0)
    return np.clip(found, np.where(signed, -np.inf, 0)[:, None], whole or np.inf)
