"""The ways into the model: they check the input and lay it on an unbroken run of buckets."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tidegate.thresholds.bands import SENSITIVITIES, bands, least_history
from tidegate.thresholds.calendar import (
    DAY,
    MONTH,
    YEARS_NEED,
    Calendar,
    check_country,
    first_year,
    useful_history,
)
from tidegate.thresholds.windows import Floats, Ints, Mask

__all__ = ["Band", "check_country", "predict", "predict_many", "useful_history", "walk"]

# Series go through the model in batches of about this many points, to stay in the CPU's cache.
_BATCH_POINTS = 40_000


@dataclass(frozen=True)
class Band:
    """A value below `lower` or above `upper` is an anomaly. NaN in all three means no band."""

    lower: NDArray[np.float64]
    expected: NDArray[np.float64]
    upper: NDArray[np.float64]


def predict(
    times: ArrayLike,
    values: ArrayLike,
    next_times: ArrayLike,
    *,
    sensitivity: str = "medium",
    country: str | None = None,
) -> Band:
    """The band of one series at each of `next_times`, learnt from the points before that time.

    Args:
        times: local bucket starts as `datetime64`, in any order. Buckets may be missing.
        values: one for each of `times`. NaN and infinity mean no data.
        next_times: the local bucket starts that need a band.
        sensitivity: "low", "medium" or "high". A higher one gives a narrower band.
        country: whose public holidays to allow for, such as "US" or "DE-BY".

    Raises:
        ValueError: if an argument is not as described.
    """
    series = _numbers(values, dimensions=1)[None]
    band = predict_many(times, series, next_times, sensitivity=sensitivity, country=country)
    return Band(band.lower[0], band.expected[0], band.upper[0])


def predict_many(
    times: ArrayLike,
    values: ArrayLike,
    next_times: ArrayLike,
    *,
    sensitivity: str = "medium",
    country: str | None = None,
    counts: ArrayLike | None = None,
) -> Band:
    """`predict` for values[series, time], giving a band of [series, next time].

    `counts` says for each series whether it is a count. Without it, a series is taken for one
    while its values are whole and not negative.
    """
    targets = _seconds(next_times, "next_times")
    return _run(_seconds(times, "times"), values, targets, sensitivity, country, counts, None)


def walk(
    times: ArrayLike,
    values: ArrayLike,
    start: int,
    *,
    sensitivity: str = "medium",
    country: str | None = None,
    counts: ArrayLike | None = None,
    lookback: np.timedelta64 | None = None,
) -> Band:
    """The bands of values[:, start:], each from earlier points no older than `lookback`."""
    seconds = _seconds(times, "times")
    if not 0 <= start <= len(seconds):
        raise ValueError(f"start must be from 0 to {len(seconds)}, not {start}")
    limit = None if lookback is None else int(lookback / np.timedelta64(1, "s"))
    if limit is not None and limit <= 0:
        raise ValueError(f"lookback must be positive, not {lookback}")
    return _run(seconds, values, seconds[start:], sensitivity, country, counts, limit)


def _run(
    seconds: Ints,
    values: ArrayLike,
    targets: Ints,
    sensitivity: str,
    country: str | None,
    counts: ArrayLike | None,
    lookback: int | None,
) -> Band:
    if not isinstance(sensitivity, str) or sensitivity not in SENSITIVITIES:
        raise ValueError(f"unknown sensitivity {sensitivity!r}: use low, medium or high")
    check_country(country)
    table = _numbers(values, dimensions=2)
    if table.shape[1] != len(seconds):
        raise ValueError(f"there are {len(seconds)} times but {table.shape[1]} values")
    known = None if counts is None else np.asarray(counts, dtype=bool)
    if known is not None and known.shape != (len(table),):
        raise ValueError(f"there are {len(table)} series but {known.size} entries in counts")

    out = np.full((3, len(table), len(targets)), np.nan)
    distinct = np.unique(seconds)
    if len(distinct) < 2:
        return Band(*out)
    origin, step = _grid(distinct)
    # To the nearest bucket, so that a start moved by a clock change keeps its place.
    have, want = ((moments - origin + (step - 1) // 2) // step for moments in (seconds, targets))
    reach = useful_history(step)
    if lookback is not None:
        reach = min(reach, lookback // step)
    if reach < least_history(step):
        return Band(*out)

    # Like series share a batch, so that most batches skip the work that only sparse ones need.
    order = np.lexsort((np.fmax.reduce(table, axis=1), (table == 0).sum(axis=1)))
    for first, last, asked in _spans(have, want, reach, step):
        used = np.flatnonzero((have >= first) & (have < last))
        columns, places = last - first + 1, want[asked] - first
        calendar = Calendar.of(origin + first * step, step, columns, country)
        batch = max(1, _BATCH_POINTS // columns)
        for row in range(0, len(table), batch):
            rows = order[row : row + batch]
            is_count = None if known is None else known[rows]
            with np.errstate(all="ignore"):  # NaN stands for "unknown" throughout
                laid = _lay(table[rows[:, None], used], have[used] - first, columns)
                found = bands(laid, calendar, sensitivity, is_count, int(places.min()))
            out[:, rows[:, None], np.flatnonzero(asked)] = found[:, :, places]
    return Band(*out)


def _seconds(times: ArrayLike, name: str) -> Ints:
    array = np.asarray(times)
    if array.ndim != 1:
        raise ValueError(f"{name} must have one dimension, not {array.ndim}")
    if array.size and array.dtype.kind != "M":
        raise ValueError(f"{name} must be datetime64 local bucket starts, not {array.dtype}")
    array = array.astype("datetime64[s]")
    if np.isnat(array).any():
        raise ValueError(f"{name} holds NaT, at position {np.isnat(array).argmax()}")
    return array.astype(np.int64)


def _numbers(values: ArrayLike, dimensions: int) -> Floats:
    try:
        array = np.ma.asarray(values, dtype=np.float64).filled(np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"values must be numbers: {error}") from None
    if array.ndim != dimensions:
        raise ValueError(f"values must be {dimensions}-dimensional, not of shape {array.shape}")
    return np.asarray(array)


def _grid(distinct: Ints) -> tuple[int, int]:
    """The start of some bucket, and the interval, that most of these sorted times agree with."""
    gaps, uses = np.unique(np.diff(distinct), return_counts=True)
    step = int(gaps[uses.argmax()])
    if months := _calendar_months(gaps, step):
        return int(distinct[-1]), months * MONTH
    # Where most buckets are missing, the commonest gap is a multiple of the interval.
    step = int(gaps[(step % gaps == 0) & (uses * 4 >= uses.max())][0])
    phases, uses = np.unique(distinct % step, return_counts=True)
    return int(phases[uses.argmax()]), step


def _calendar_months(gaps: Ints, commonest: int) -> int:
    """The interval in months, if the gaps are near whole months and uneven, as those are."""
    days = np.rint(gaps / DAY)
    months = round(commonest / MONTH)
    if not months or abs(commonest - months * MONTH) > 3 * DAY:
        return 0
    if not (days % round(commonest / DAY)).any():
        return 0
    return int(np.gcd.reduce(np.rint(gaps / MONTH).astype(int)))


def _spans(have: Ints, want: Ints, reach: int, step: int) -> list[tuple[int, int, Mask]]:
    """The first and last bucket of each pass of the model, and the targets that it serves.

    No target sees further back than `reach`. Targets share a pass while the earliest of them
    still sees three quarters of what it might, and all the years if it might see those.
    """
    spans, years = [], YEARS_NEED // step
    have, pending = np.unique(have), np.unique(want)
    while len(pending):
        oldest = np.searchsorted(have, pending[0] - reach)
        if oldest == len(have) or have[oldest] >= pending[0]:
            pending = pending[1:]
            continue
        # A short reach has nothing to spare: the earliest target would be left with no band.
        seen = pending[0] - have[oldest]
        spare = min(seen // 4, max(0, seen - 24))
        if reach >= years:
            spare = min(spare, max(0, seen - years))
        taken = np.searchsorted(pending, have[oldest] + spare + reach, side="right")
        if oldest == 0 and pending[0] - have[0] < reach // 2:
            taken = np.searchsorted(pending, have[0] + reach, side="right")
        last = int(pending[taken - 1])
        first = int(have[np.searchsorted(have, last - reach)])
        asked, edge = (want >= pending[0]) & (want <= last), first + first_year(step)
        # Targets within the first year are on another scale than those after it.
        parts = asked & (want <= edge), asked & (want > edge)
        spans += [(first, int(want[part].max()), part) for part in parts if part.any()]
        pending = pending[taken:]
    return spans


def _lay(values: Floats, places: Ints, columns: int) -> Floats:
    """Values in their buckets. Two in one, as in the repeated autumn hour, give their mean."""
    laid = np.full((len(values), columns), np.nan)
    finite = np.isfinite(values)
    if (np.diff(places) > 0).all():
        laid[:, places] = np.where(finite, values, np.nan)
        return laid
    order = np.argsort(places, kind="stable")
    distinct, starts = np.unique(places[order], return_index=True)
    sums = np.add.reduceat(np.where(finite, values, 0)[:, order], starts, axis=1)
    means = sums / np.add.reduceat(finite[:, order], starts, axis=1, dtype=int)
    # The mean of two counts must not make the series look like something other than a count.
    whole = np.logical_and.reduceat(~(values % 1 > 0)[:, order], starts, axis=1)
    laid[:, distinct] = np.where(whole, np.round(means), means)
    return laid
