"""Totals a scan's rows a second time: as each bucket stood at each age.

A bucket at an age is a *slot*: a slice of its own, far beyond all real time. So its totals are
stored and merged as any others are, and never meet those of the points.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tidegate import frames
from tidegate.config.stream import StreamConfig
from tidegate.metrics.partials import Partials
from tidegate.metrics.slices import SLICE, Slices
from tidegate.rules.policy import Bucket
from tidegate.rules.spans import END
from tidegate.sources.by_age import metrics_by_age
from tidegate.sources.files.aggregation.buckets import by_slice
from tidegate.sources.files.aggregation.tally import Tally
from tidegate.sources.files.aggregation.winners import Winners
from tidegate.sources.files.scanning.projection import Projection
from tidegate.sources.files.scanning.scan import Rows
from tidegate.sources.spill import Spill
from tidegate.values.arrays import Integers
from tidegate.values.times import SECOND

_ORIGIN, _MOST_AGES = 2**50, 64
_PAIRS_AT_ONCE = 500_000


def slot(snap: int, position: int = 0) -> int:
    """Return the slice of a bucket at one of the ages."""
    return _ORIGIN + snap * _MOST_AGES + position


class AgeTally:
    """Takes the rows that a scan gives for `slices`, before `unique_key` has chosen among them."""

    def __init__(
        self,
        projection: Projection,
        slices: Slices,
        buckets: Sequence[Bucket],
        ages: Sequence[int],
        totals: Spill,
    ) -> None:
        self._edges, self._buckets = slices.edges, Slices(buckets)
        self._limits = self._buckets.ends[:, None] + np.array(ages)
        self._moments = np.unique(self._limits)
        self._first = np.full(len(slices.edges), END)
        starts = [slot(bucket.snap, n) for bucket in buckets for n in range(len(ages))]
        slots = [Bucket(start, start, start + 1) for start in starts]
        numbered = Slices(slots)
        self._slots = numbered.edges.searchsorted(starts).reshape(self._limits.shape)
        self._tally = Tally(projection, numbered, totals, metrics_by_age(projection.stream))
        self._winners = None
        if projection.stream.unique_key:
            self._winners = Winners(projection, slots, self._tally.reduced, self._tally.add)

    def add(self, rows: Rows) -> None:
        recent = self._edges[rows.slices] >= self._buckets.starts[0]
        if not recent.any():
            return
        rows = rows if recent.all() else rows.only(recent)
        assert rows.arrived is not None
        numbers = np.broadcast_to(rows.slices, rows.length)
        # As in any read, a row with no time of arrival was always there.
        arrived = -(-rows.arrived.fill_null(0).to_numpy() // SECOND)
        known = rows.arrived.is_valid().to_numpy(zero_copy_only=False)
        np.minimum.at(self._first, numbers[known], arrived[known])
        moments = self._moments.searchsorted(arrived)
        if self._winners:
            # A key may have another winner at each age.
            for some, slots in self._placed(numbers, moments):
                self._winners.add(self._winners.candidates(rows.take(some, slots)))
            return
        table = self._tally.reduced(replace(rows, dimensions=[*rows.dimensions, moments]))
        moments = table.column(last := 1 + len(rows.dimensions)).to_numpy()
        table = table.remove_column(last)
        for some, slots in self._placed(table.column(0).to_numpy(), moments):
            self._tally.add(table.take(some).set_column(0, table.column_names[0], [slots]))

    def flush(self) -> dict[int, int]:
        """Add all that is held to the totals, and return `ByAge.first`."""
        if self._winners:
            self._winners.flush()
        self._tally.flush()
        buckets = self._buckets
        los, his = self._edges.searchsorted(buckets.starts), self._edges.searchsorted(buckets.ends)
        firsts = (int(self._first[lo:hi].min(initial=END)) for lo, hi in zip(los, his, strict=True))
        return {s: at for s, at in zip(buckets.snaps.tolist(), firsts, strict=True) if at < END}

    def close(self) -> None:
        if self._winners:
            self._winners.close()

    def _placed(self, numbers: Integers, moments: Integers) -> Iterator[tuple[Integers, Integers]]:
        """Pair rows with the slots that see them. `moments` has the first by which each came."""
        for some, buckets in self._buckets.spread(self._edges[numbers], _PAIRS_AT_ONCE):
            came = np.append(self._moments, END)[moments[some]]
            for limits, slots in zip(self._limits.T, self._slots.T, strict=True):
                if (seen := came <= limits[buckets]).any():
                    yield some[seen], slots[buckets[seen]]


def frames_by_age(
    stream: StreamConfig, buckets: Sequence[Bucket], ages: Sequence[int], tables: Iterable[pa.Table]
) -> Mapping[int, pa.Table]:
    """Merge what `AgeTally` gave for the buckets into `ByAge.frames`."""
    metrics = metrics_by_age(stream)
    partials = Partials(metrics, stream.max_series, stream.levels)
    lo, hi = slot(buckets[0].snap), slot(buckets[-1].snap + 1)
    if (totals := by_slice(partials, tables, Slices([Bucket(lo, lo, hi)]))) is None:
        return dict.fromkeys(ages, frames.empty(metric.name for metric in metrics))
    snaps, positions = np.divmod(totals[SLICE].to_numpy() - _ORIGIN, _MOST_AGES)
    frame = partials.frame(totals, snaps)
    counted = frame[frames.ROWS].to_numpy() > 0
    return {age: frame.filter(counted & (positions == n)) for n, age in enumerate(ages)}
