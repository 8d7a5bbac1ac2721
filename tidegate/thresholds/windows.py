"""Statistics of the past, for every column of a [series, bucket] array at once.

Column t of a result depends only on columns before t, and NaN is always skipped. The whole model
is built from these, which is why no point can train its own band.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike, NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.signedinteger[Any]]
Mask = NDArray[np.bool_]


def only(x: Floats, keep: Mask) -> Floats:
    return np.where(keep, x, np.nan)


def filled(x: Floats, default: Floats | float = 0.0) -> Floats:
    return np.where(np.isnan(x), default, x)


def lagged(x: Floats, by: int = 1) -> Floats:
    out = np.full_like(x, np.nan)
    out[:, by:] = x[:, :-by]
    return out


def seen(mask: Mask) -> Ints:
    """How many earlier columns are set."""
    result: Ints = mask.cumsum(axis=1, dtype=np.int32) - mask
    return result


def count(x: Floats) -> Floats:
    """How many earlier columns have a value."""
    return seen(~np.isnan(x)).astype(np.float32)


def since(mask: Mask) -> Ints:
    """How far back the last set column lies: 1 for the column before."""
    columns = np.arange(mask.shape[1], dtype=np.int32)
    last = np.full(mask.shape, -1, dtype=np.int32)
    last[:, 1:] = np.maximum.accumulate(np.where(mask, columns, -1), axis=1)[:, :-1]
    return columns - last


def total(x: Floats | Mask, size: int, dtype: DTypeLike = np.float32) -> Floats:
    """The sum over the last `size` columns, which must hold no NaN."""
    exact = np.int32 if x.dtype == bool else np.float64
    running = np.zeros(x.shape, dtype=exact)
    running[:, 1:] = x[:, :-1]
    running.cumsum(axis=1, dtype=exact, out=running)
    out: Floats = running.astype(dtype)
    out[:, size:] = running[:, size:] - running[:, :-size]
    return out


def mean(x: Floats, size: int, prior: Floats | float = 0.0, weight: float = 0.0) -> Floats:
    """The mean over the last `size` columns, with `weight` imagined points at `prior`."""
    present = ~np.isnan(x)
    result: Floats = total(np.where(present, x, 0), size) + weight * prior
    result /= total(present, size) + weight
    return result


def moments(x: Floats, size: int) -> tuple[Floats, Floats]:
    """The mean and the standard deviation over the last `size` columns, in double precision."""
    present = ~np.isnan(x)
    # Measured from the first value, or a large level would swallow a small deviation.
    first = np.take_along_axis(x, present.argmax(axis=1)[:, None], axis=1)
    moved, points = filled(x - first).astype(float), total(present, size)
    centre, square = (total(power, size, float) / points for power in (moved, moved**2))
    return first + centre, np.sqrt(np.maximum(square - centre**2, 0))


def highest(x: Floats, size: int) -> Floats:
    """The largest of the last `size` columns."""
    rows, columns = x.shape
    if size >= columns:
        return lagged(np.fmax.accumulate(x, axis=1))
    # A window is the end of one block and the start of the next.
    cut = blocks(x, size)
    starts = np.fmax.accumulate(cut, axis=2).reshape(rows, -1)
    ends = np.fmax.accumulate(cut[:, :, ::-1], axis=2)[:, :, ::-1].reshape(rows, -1)
    np.fmax(starts[:, size - 1 :], ends[:, : ends.shape[1] - size + 1], out=starts[:, size - 1 :])
    return lagged(starts[:, :columns])


def quantiles(x: Floats, size: int, *shares: float, every: int = 1) -> Floats:
    """Quantiles of the last `size` values, however old, as [share, series, bucket].

    They are worked out afresh only after `every` new values, which makes long windows affordable.
    """
    rows, columns = x.shape
    size = min(size, columns)
    present = ~np.isnan(x)
    before = seen(present)
    packed = np.full((rows, size + columns), np.inf, dtype=x.dtype)
    packed[:, size:][np.arange(columns) < (before[:, -1] + present[:, -1])[:, None]] = x[present]
    ordered = _sorted_windows(packed[:, : size + before.max()], size, every)

    runs = ordered.shape[2]
    below, above, part = _ranks(size, every, shares)
    found = np.empty((len(shares), rows, runs), dtype=x.dtype)
    for result, low, high, weight in zip(found, below, above, part, strict=True):
        result[:] = ordered[low[-1]] + (ordered[high[-1]] - ordered[low[-1]]) * weight[-1]
    short = np.arange(min(runs, below.shape[1]))  # windows that are not yet full
    low, high = ordered[below[:, :runs], :, short], ordered[above[:, :runs], :, short]
    found[:, :, : len(short)] = (low + (high - low) * part[:, :runs, None]).transpose(0, 2, 1)
    found[:, :, 0] = np.nan
    which = (before // every if every > 1 else before) + np.arange(0, rows * runs, runs)[:, None]
    return found.reshape(len(shares), -1).take(which, axis=1)


@lru_cache(maxsize=256)
def _ranks(size: int, every: int, shares: tuple[float, ...]) -> tuple[Ints, Ints, Floats]:
    """The two ranks that each quantile lies between, and how far, as the window fills."""
    rank = np.multiply.outer(shares, np.clip(np.arange(0, size + every, every), 1, size) - 1)
    return np.floor(rank).astype(int), np.ceil(rank).astype(int), (rank % 1).astype(np.float32)


def _sorted_windows(x: Floats, size: int, every: int) -> Floats:
    """Every run of `size` columns, sorted, as [rank, series, run]."""
    shape = (len(x), (x.shape[1] - size) // every + 1, size)
    windows = as_strided(x, shape, (x.strides[0], x.strides[1] * every, x.strides[1]))
    if size > 16 or windows.size < 4_000 * size:
        return np.sort(windows, axis=2).transpose(2, 0, 1)
    # NumPy sorts short rows one at a time. A sorting network does them all at once.
    ranks = windows.transpose(2, 0, 1).copy()
    spare = np.empty_like(ranks[0])
    for low, high in _network(size):
        np.minimum(ranks[low], ranks[high], out=spare)
        np.maximum(ranks[low], ranks[high], out=ranks[high])
        ranks[low] = spare
    return ranks


@cache
def _network(size: int) -> list[tuple[int, int]]:
    """The pairs that Batcher's odd-even merge sort compares."""
    pairs = []
    for power in range((size - 1).bit_length()):
        run = 1 << power
        for gap in (run >> halving for halving in range(power + 1)):
            for start in range(gap % run, size - gap, 2 * gap):
                for low in range(start, min(start + gap, size - gap)):
                    if low // (2 * run) == (low + gap) // (2 * run):
                        pairs.append((low, low + gap))
    return pairs


def median(x: Floats, size: int, every: int = 1) -> Floats:
    result: Floats = quantiles(x, size, 0.5, every=every)[0]
    return result


def blocks(x: Floats, size: int) -> Floats:
    """Columns cut into runs of `size`, as [series, block, column]; NaN pads the last."""
    rows, columns = x.shape
    padded = np.full((rows, columns + -columns % size), np.nan, dtype=x.dtype)
    padded[:, :columns] = x
    return padded.reshape(rows, -1, size)


def block_medians(x: Floats, size: int) -> Floats:
    """The median of each block. It is not of the past: use it only for later blocks."""
    ordered = np.sort(blocks(x, size), axis=2)
    count = size - np.isnan(ordered).sum(axis=2)
    first = np.arange(count.size).reshape(count.shape) * size
    low, high = (
        ordered.take(first + np.maximum(count - 1, 0) // 2),
        ordered.take(first + count // 2),
    )
    result: Floats = (low + high) / 2
    return result


def stretched(x: Floats, size: int, columns: int) -> Floats:
    """One value for each block, back as one for each column."""
    return np.repeat(x, size, axis=-1)[..., :columns]


@dataclass(frozen=True)
class Slots:
    """Groups the columns that are alike, such as Mondays, so that each has a past of its own."""

    columns: Ints  # [slot, turn]; spare turns at the end repeat column 0, and nothing follows them
    places: Ints  # where each column stands in the above, flattened

    @classmethod
    def of(cls, keys: Ints) -> Self:
        order = keys.argsort(kind="stable")
        ordered = keys[order]
        slot = np.zeros_like(order)
        slot[order[1:]] = (ordered[1:] != ordered[:-1]).cumsum()
        sizes = np.bincount(slot)
        turn = np.empty_like(order)
        turn[order] = np.arange(len(keys)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        columns = np.zeros((len(sizes), sizes.max()), dtype=np.intp)
        columns[slot, turn] = np.arange(len(keys))
        return cls(columns, slot * sizes.max() + turn)

    def __len__(self) -> int:
        return len(self.columns)

    def apply(self, statistic: Callable[[Floats], Floats], x: Floats) -> Floats:
        """A statistic of the past, taken within each column's own slot."""
        result = statistic(x.take(self.columns, axis=1).reshape(-1, self.columns.shape[1]))
        return result.reshape(*result.shape[:-2], len(x), -1).take(self.places, axis=-1)

    def quantiles(self, x: Floats, size: int, *shares: float) -> Floats:
        return self.apply(lambda folded: quantiles(folded, size, *shares), x)
