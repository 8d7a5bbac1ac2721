"""A series' points, laid out for drawing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tidegate.client.views import early, revised, strip, thinning
from tidegate.client.views.early import Estimate
from tidegate.client.views.revised import Earlier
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
    partial: list[int]
    """The positions of the points whose buckets did not meet `complete_when`."""
    revised: dict[int, list[Earlier]]
    """By position, the values that a point had before."""
    revisions_left_out: int
    estimates: list[Estimate]
    gaps: list[list[float]]
    """Ranges of starts. One that is not all gap has the share that is, as a third member."""
    overlap: int
    """How far a `window` takes a bucket's end past the next one's start."""
    anomalies: int
    thinned: bool
    latest: float | None
    latest_band: list[float | None]


def charts(
    store: Store,
    record: StreamRecord,
    span: tuple[int, int],
    entries: Sequence[Entry],
    anomalies: pa.Table,
    keys: Sequence[str],
    metrics: Sequence[str],
) -> dict[str, list[Chart]]:
    """Return each series' charts over a span of snaps, given its entries and its anomalies."""
    estimates = early.recent(store, record, entries, span, keys)
    if not entries and not estimates:
        return {}

    def wanted(table: pa.Table) -> pa.Table:
        mine = pc.field(DIMENSIONS).isin(keys) & pc.field("metric").isin(metrics)
        return table.filter(mine)

    one = keys[0] if len(keys) == 1 else None
    found = [wanted(part) for part in points.batches(store, record, *span, dimensions=one)]
    # The anomalies come last: they alone hold the 0 that a missing volume is judged as.
    table = pa.concat_tables([*found, wanted(anomalies)])
    layout = _Layout(record, entries, revised.OldValues(store, record, entries, keys), estimates)
    by_series = {key: table.filter(pc.equal(table[DIMENSIONS], key)) for key in keys}
    return {
        key: [layout.chart(key, m, own.filter(pc.equal(own["metric"], m))) for m in metrics]
        for key, own in by_series.items()
    }


class _Layout:
    """A place for every bucket, and an empty one after each stretch that unread buckets follow."""

    def __init__(
        self,
        record: StreamRecord,
        entries: Sequence[Entry],
        old: revised.OldValues,
        estimates: Mapping[tuple[str, str], list[Estimate]],
    ) -> None:
        policy, self._old, self._estimates = record.config.policy, old, estimates
        pieces = strip.unbroken(policy.grid, entries)
        starts = [entry.start for entry in entries]
        breaks = [piece[-1].start + 1 for piece in pieces[:-1]]
        estimated = [each.start for some in estimates.values() for each in some]
        self._start = np.unique([*starts, *breaks, *estimated])
        # A bucket's place on a chart ends where the next one starts, whatever its `window`.
        stops: list[int] = []
        for piece in pieces:
            following = policy.bucket(policy.grid.after(piece[-1].snap))
            stops += [*(entry.start for entry in piece[1:]), following.start]
        self._partial = [e.start for e in entries if e.partial and e.state is State.COLLECTED]
        is_gap = np.array([entry.state is State.GAP for entry in entries], bool)
        self._gaps = thinning.ranges(np.array(starts), np.array(stops), is_gap)
        snap = policy.snap_of(int(self._start[-1]))
        self._overlap = policy.bucket(snap).end - policy.bucket(policy.grid.after(snap)).start

    def chart(self, key: str, metric: str, found: pa.Table) -> Chart:
        at = np.searchsorted(self._start, found["start"].cast(pa.int64()).to_numpy() // 1_000_000)
        parts = np.full((len(_PARTS), len(self._start)), np.nan)
        parts[:, at] = [values(found, part) for part in _PARTS]
        value, _, lower, upper = parts
        flagged, excess = at[values(found, "anomaly") == 1], np.full(len(value), np.nan)
        excess[flagged] = np.where(value > upper, value - upper, value - lower)[flagged]
        was = self._changes(self._old.of(key, metric), value)
        estimates = self._estimates.get((key, metric), [])
        noted = [*self._partial[-thinning.MOST_POINTS :], *(each.start for each in estimates)]
        told = [*was, *np.searchsorted(self._start, noted)]
        kept = np.union1d(thinning.thin(value, excess), np.array(told, np.intp))
        last = np.flatnonzero(np.isfinite(value))[-1:]
        expected, low, high = (_listed(_rounded(part, value[kept])) for part in parts[1:, kept])
        return Chart(
            metric,
            self._start[kept].tolist(),
            *(_listed(value[kept]), expected, low, high),
            marked=np.flatnonzero(~np.isnan(excess[kept])).tolist(),
            partial=np.flatnonzero(np.isin(self._start[kept], self._partial)).tolist(),
            revised={int(np.searchsorted(kept, place)): each for place, each in was.items()},
            revisions_left_out=self._old.left_out,
            estimates=estimates,
            gaps=self._gaps,
            overlap=self._overlap,
            anomalies=int((~np.isnan(excess)).sum()),
            thinned=len(kept) < len(value),
            latest=float(value[last[0]]) if len(last) else None,
            latest_band=_listed(np.r_[lower[last], upper[last]]),
        )

    def _changes(self, old: Mapping[int, list[Earlier]], value: Floats) -> dict[int, list[Earlier]]:
        places = np.searchsorted(self._start, [*old]).tolist()
        changed = map(revised.changes, old.values(), _listed(value[places]))
        return {place: each for place, each in zip(places, changed, strict=True) if each}


def _rounded(part: Floats, value: Floats) -> Floats:
    """A band needs no more digits than a screen can tell apart, except right beside its value."""
    known = value[np.isfinite(value)]
    spread = float(np.ptp(known)) if len(known) else 0.0
    if not 1e-12 < spread < 1e15:
        return part
    digits = max(4, 5 - int(np.log10(spread)))
    rough = np.array([round(number, digits) for number in part.tolist()])
    return np.where(abs(rough - part) * 1000 < abs(value - part), rough, part)


def _listed(numbers: Floats) -> list[float | None]:
    pairs = zip(numbers.tolist(), np.isfinite(numbers).tolist(), strict=True)
    return [number if finite else None for number, finite in pairs]
