"""Turns reads into estimates, with no store: each metric by the model that suits it."""

from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tidegate.config.stream import StreamConfig
from tidegate.estimates import LARGEST, estimate
from tidegate.estimates.averages import Seen, estimate_average
from tidegate.frames import ROWS
from tidegate.metrics import Metric
from tidegate.steps.estimating.columns import Columns, Layout
from tidegate.steps.estimating.evidence import expected, with_standing_series
from tidegate.store.early import Evidence, Read
from tidegate.store.estimates import SCHEMA
from tidegate.values.arrays import Floats

Ranges = dict[Read, Floats]
"""For each read: the lower bound, the estimate and the upper bound, as [series, 3]."""

_PARTS = {"estimate": 1, "lower": 0, "upper": 2}
_PUBLISHED = "published_{}"
_AT_ONCE = 1024


def estimated(stream: StreamConfig, new: Sequence[Read], known: Evidence) -> list[pa.Table]:
    """Return the estimates of reads that were made together, and are among those `known`.

    `known` must hold nothing that was read later. Each table has `store.estimates.SCHEMA`, and
    further columns for `of_published` if the bucket has yet to be published and then rechecked.
    """
    known = with_standing_series(stream, known)
    targets = dict(zip(("{}", _PUBLISHED), columns_for(stream, new, known.reads), strict=False))
    listed = {read: np.flatnonzero(expected(stream, read, known)) for read in new}
    series = np.unique(np.concatenate([*listed.values()]))
    parts: dict[Read, list[pa.Table]] = {read: [] for read in new}
    for metric in stream.parsed_metrics:
        model = _Model(metric, known, series)
        found = {label: model.ranges(columns) for label, columns in targets.items()}
        for read, own in listed.items():
            values = {"seen": known.values[metric.name][known.reads.index(read), own]}
            for label, ranges in found.items():
                if label != _PUBLISHED or _precedes_publishing(stream, read):
                    whole = ranges.get(read, np.full((len(series), 3), np.nan))
                    mine = whole[np.searchsorted(series, own)]
                    values |= {label.format(name): mine[:, i] for name, i in _PARTS.items()}
            keys = {"metric": pa.repeat(metric.name, len(own)), "dimensions": known.keys.take(own)}
            numbers = {name: pa.array(v, mask=np.isnan(v)) for name, v in values.items()}
            parts[read].append(pa.table(keys | numbers))
    return [pa.concat_tables(parts[read] or [SCHEMA.empty_table()]) for read in new]


def of_published(table: pa.Table) -> pa.Table:
    """Return an open bucket's estimates of what will be published, whatever a recheck adds."""
    names = [_PUBLISHED.format(name) if name in _PARTS else name for name in SCHEMA.names]
    has_both = set(names) <= set(table.column_names)
    return table.select(names).rename_columns(SCHEMA.names) if has_both else table


def columns_for(
    stream: StreamConfig, new: Collection[Read], reads: Sequence[Read]
) -> list[Columns]:
    """Compare reads towards the final value, and towards the published one if that is another."""
    found = [Columns(stream, new, reads, stream.ages[-1])]
    if unpublished := [read for read in new if _precedes_publishing(stream, read)]:
        found.append(Columns(stream, unpublished, reads, stream.due_age))
    return found


def _precedes_publishing(stream: StreamConfig, read: Read) -> bool:
    return read.kind == "early" and stream.ages[-1] > stream.due_age


def _adds_up(metric: Metric) -> bool:
    return metric.formula.zero_when_empty and not metric.formula.combines


def _is_average(metric: Metric) -> bool:
    if metric.ratio:
        return all(map(_adds_up, metric.ratio))
    return metric.function == "mean" or (
        metric.formula.is_percentage and not metric.formula.combines
    )


class _Model:
    """Estimates one metric, for some of the known series."""

    def __init__(self, metric: Metric, known: Evidence, series: NDArray[np.intp]) -> None:
        self._metric, self._series, self._reads = metric, series, known.reads
        self._values, self._rows = known.values[metric.name], known.values[ROWS]

    def ranges(self, columns: Columns) -> Ranges:
        if not (_adds_up(self._metric) or _is_average(self._metric)):
            return {}
        closed = {read: self._as_seen(read) for read in columns.closing}
        return closed | (self._of_open(columns) if columns.own or columns.between else {})

    def _as_seen(self, read: Read) -> Floats:
        return np.repeat(self._values[self._reads.index(read), self._series, None], 3, 1)

    def _of_open(self, columns: Columns) -> Ranges:
        late, metric = columns.between, self._metric
        layout = columns.lay(columns.own | {read: ages.before for read, ages in late.items()})
        found = self._run(layout)
        if not late:
            return found
        later = {read: ages.after for read, ages in late.items() if ages.after}
        after = self._run(columns.lay(columns.own | later)) if later else {}
        usual = self._run(_without_arrivals(layout)) if _adds_up(metric) else {}
        for read, ages in late.items():
            other = after.get(read, self._as_seen(read))
            found[read] = _between(found[read], other, ages.way, usual.get(read))
        return found

    def _run(self, layout: Layout) -> Ranges:
        found = {read: np.empty((len(self._series), 3)) for read in layout.places}
        cuts = -(-len(self._series) // _AT_ONCE)
        for lo, hi in pairwise(np.linspace(0, len(self._series), cuts + 1).astype(int)):
            for read, ranges in self._of_some(layout, self._series[lo:hi]).items():
                found[read][lo:hi] = ranges
        return found

    def _of_some(self, layout: Layout, series: NDArray[np.intp]) -> Ranges:
        values, rows = (a.take(series, 1)[layout.cells] for a in (self._values, self._rows))
        values[layout.cells < 0] = rows[layout.cells < 0] = np.nan
        values[abs(values) > LARGEST] = np.nan
        if _is_average(self._metric):
            return {
                read: estimate_average(
                    Seen(values[bucket, age], rows[bucket, age]),
                    Seen(values[:, age], rows[:, age]),
                    Seen(values[:, -1], rows[:, -1]),
                    self._metric.whole,
                )
                for read, (bucket, age) in layout.places.items()
            }
        values[layout.cells == _NOTHING] = 0
        # The buckets before a series began would say that nothing ever comes.
        unborn = ~np.logical_or.accumulate((rows > 0).any(1))
        np.copyto(values, np.nan, where=unborn[:, None])
        found = estimate(layout.times, layout.ages, values.transpose(2, 0, 1))
        return {read: found[:, bucket] for read, (bucket, _) in layout.places.items()}


_NOTHING = -2
"""In a layout's cell: a read that is taken to have seen 0."""


def _without_arrivals(layout: Layout) -> Layout:
    """Keep only the final values, so that the estimates are those of the past alone."""
    cells = np.column_stack([np.full(len(layout.cells), _NOTHING), layout.cells[:, -1]])
    return layout._replace(ages=layout.ages[[0, -1]], cells=cells)


def _between(before: Floats, after: Floats, way: float, usual: Floats | None) -> Floats:
    """Join the estimates that a read would have had at two ages, since rows came at unknown times.

    The estimate supposes a steady flow, as far as the `usual` range and those two allow.
    """
    a, b = before[:, 1], after[:, 1]
    middle = a + way * (b - a)
    if usual is not None:
        with np.errstate(all="ignore"):
            middle = np.where(a * b > 0, a * b / (b + way * (a - b)), middle)
        middle = np.fmin(np.fmax(middle, usual[:, 0]), usual[:, 2])
        middle = np.clip(middle, np.minimum(a, b), np.maximum(a, b))
        middle = np.where((a == np.rint(a)) & (b == np.rint(b)), np.rint(middle), middle)
    return np.column_stack(
        [np.minimum(before, after)[:, 0], middle, np.maximum(before, after)[:, 2]]
    )
