"""A series' points, laid out for drawing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tidegate.client.views import strip, thinning
from tidegate.frames import DIMENSIONS, values
from tidegate.rules.settle import Entry, State
from tidegate.store import Store, StreamRecord, points
from tidegate.values.arrays import Floats

_PARTS = ("value", "expected", "lower", "upper")


@dataclass(frozen=True)
class Chart:
    """One metric of one series. The lists are aligned with `start`, and None breaks a line."""

    metric: str
    start: list[int]
    value: list[float | None]
    expected: list[float | None]
    lower: list[float | None]
    upper: list[float | None]
    marked: list[int]
    """The positions of the anomalies."""
    gaps: list[list[int]]
    anomalies: int
    thinned: bool
    latest: float | None


def charts(
    store: Store,
    record: StreamRecord,
    entries: Sequence[Entry],
    anomalies: pa.Table,
    keys: Sequence[str],
    metrics: Sequence[str],
) -> dict[str, list[Chart]]:
    """Return each series' charts over these buckets, given the stream's anomalies in them."""
    lo, hi, one = entries[0].snap, entries[-1].snap + 1, keys[0] if len(keys) == 1 else None

    def wanted(table: pa.Table) -> pa.Table:
        mine = pc.field(DIMENSIONS).isin(keys) & pc.field("metric").isin(metrics)
        return table.filter(mine)

    found = [wanted(part) for part in points.batches(store, record, lo, hi, dimensions=one)]
    # The anomalies come last: they alone hold the 0 that a missing volume is judged as.
    table, axis = pa.concat_tables([*found, wanted(anomalies)]), _Axis(record, entries)
    by_series = {key: table.filter(pc.equal(table[DIMENSIONS], key)) for key in keys}
    return {
        key: [axis.chart(m, own.filter(pc.equal(own["metric"], m))) for m in metrics]
        for key, own in by_series.items()
    }


class _Axis:
    """A place for every bucket, and an empty one after each stretch that unread buckets follow."""

    def __init__(self, record: StreamRecord, entries: Sequence[Entry]) -> None:
        pieces = strip.unbroken(record.config.policy.grid, entries)
        breaks = [piece[-1].start + 1 for piece in pieces[:-1]]
        self._start = np.unique([*(entry.start for entry in entries), *breaks])
        gaps = [(entry.start, entry.end) for entry in entries if entry.state is State.GAP]
        starts, ends = np.array(gaps, np.int64).reshape(-1, 2).T
        pixel = (entries[-1].end - entries[0].start) / thinning.MOST_POINTS
        self._gaps = thinning.merged(starts, ends, pixel if len(gaps) > thinning.STRETCHES else 0)

    def chart(self, metric: str, found: pa.Table) -> Chart:
        at = np.searchsorted(self._start, found["start"].cast(pa.int64()).to_numpy() // 1_000_000)
        parts = np.full((len(_PARTS), len(self._start)), np.nan)
        parts[:, at] = [values(found, part) for part in _PARTS]
        value, _, lower, upper = parts
        flagged, excess = at[values(found, "anomaly") == 1], np.full(len(value), np.nan)
        excess[flagged] = np.where(value > upper, value - upper, value - lower)[flagged]
        kept, known = thinning.thin(value, excess), value[np.isfinite(value)]
        # A band needs no more digits than a screen can tell apart.
        spread = float(np.ptp(known)) if len(known) else 0.0
        digits = max(2, 4 - int(np.log10(spread))) if 1e-12 < spread < 1e15 else None
        expected, low, high = (_listed(part, digits) for part in parts[1:, kept])
        return Chart(
            metric,
            self._start[kept].tolist(),
            _listed(value[kept], None),
            *(expected, low, high),
            marked=np.flatnonzero(~np.isnan(excess[kept])).tolist(),
            gaps=self._gaps,
            anomalies=int((~np.isnan(excess)).sum()),
            thinned=len(kept) < len(value),
            latest=float(known[-1]) if len(known) else None,
        )


def _listed(numbers: Floats, digits: int | None) -> list[float | None]:
    pairs = zip(numbers.tolist(), np.isfinite(numbers).tolist(), strict=True)
    return [
        None if not finite else n if digits is None else round(n, digits) for n, finite in pairs
    ]
