"""Judges buckets that are not published yet, by their estimates. Nothing is stored."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tidegate import frames
from tidegate.clock import utc
from tidegate.config.stream import StreamConfig
from tidegate.frames import DIMENSIONS, ROWS, SNAP
from tidegate.rules.spans import Span
from tidegate.steps.estimating.model import of_published
from tidegate.steps.scoring.batches import Layout
from tidegate.steps.scoring.lessons import Lessons
from tidegate.steps.scoring.metric import judge_metric
from tidegate.steps.scoring.panel import Panel, load_panel
from tidegate.steps.scoring.rules import lasting
from tidegate.store import Store, StreamRecord
from tidegate.store.points import BAND
from tidegate.values.arrays import Floats

_RANGE = ("estimate", "lower", "upper")
_FEW, _MISSES = 10, 20
"""So many series keep their ranges as they are, and a range misses once in so many times."""


class Open(NamedTuple):
    """An unpublished bucket: the frame that its newest read saw, and that read's estimates."""

    snap: int
    seen: pa.Table
    estimates: pa.Table


def outside(
    store: Store, record: StreamRecord, buckets: Sequence[Open]
) -> Iterator[dict[str, Any]]:
    """Yield each estimate whose whole range is an anomaly, as a point with `snap` and `range`.

    Estimates stand in for their buckets. So a band learns from about what the scorer's will, and
    `for` can count them.
    """
    stream, cursor = record.config, record.live_cursor
    frame, ranges = _side_by_side(stream, buckets)
    metrics = [m for m in stream.parsed_metrics if m.name in stream.rules]
    if not (metrics := [m for m in metrics if not np.isnan(ranges[m.name]).all()]):
        return
    published = load_panel(store, record, Span(cursor, cursor))
    panel, first = _extended(stream, published, frame, ranges), len(published.snaps)
    lessons, older = Lessons(stream, panel), np.full(len(published.rows), np.nan)
    batches = list(Layout(stream, panel).batches())
    for metric in metrics:
        found, judged = [], 0
        for batch in batches:
            start = max(first - batch.columns.start, 0)
            own = judge_metric(stream, panel, batch, metric, lessons.of(metric.name, batch), start)
            laid = [batch.laid(np.append(older, each), np.nan) for each in ranges[metric.name]]
            found.append((batch, start, own, np.array(laid)[:, :, start:]))
            judged += int((~np.isnan(laid[0])).any(axis=1).sum())
        out = sum(np.count_nonzero(_beyond(e, own.band, 1).any(axis=1)) for *_, own, e in found)
        # Among many series, some range always misses. Errors thin out as Laplace's do.
        stretch = 1 + np.log(max(1, judged / _FEW / max(out, 1))) / np.log(_MISSES)
        for batch, start, own, estimates in found:
            is_whole = pc.equal(panel.dimensions.take(batch.series), frames.GRAND_TOTAL)
            sure = _beyond(estimates, own.band, np.where(is_whole, 1, stretch)[:, None])
            # Whether the published buckets before these were outside too, `anomalous` knows.
            run = stream.rules[metric.name].buckets
            sure = lasting(np.pad(sure, ((0, 0), (run, 0)), constant_values=True), run)[:, run:]
            for row, column in np.argwhere(sure & own.anomalous):
                at, band = batch.columns.start + start + column, own.band[:, row, column].tolist()
                value, *ends = estimates[:, row, column].tolist()
                yield {
                    "snap": int(panel.snaps[at]),
                    "start": utc(int(panel.starts[at])),
                    "metric": metric.name,
                    "dimensions": panel.dimensions[batch.series[row]].as_py(),
                    "value": value,
                    "range": ends,
                    **{k: None if np.isnan(v) else v for k, v in zip(BAND, band, strict=True)},
                }


def _beyond(estimates: Floats, band: Floats, stretch: Any) -> Any:
    """Tell where a range lies wholly outside its band, also when stretched by a factor."""
    middle, lower, upper = estimates
    below = middle + (upper - middle) * stretch < band[1]
    return below | (middle - (middle - lower) * stretch > band[2])


def _side_by_side(
    stream: StreamConfig, buckets: Sequence[Open]
) -> tuple[pa.Table, dict[str, Floats]]:
    """Return a frame with no metrics, and each metric's estimate, lower and upper for its rows."""
    parts, ranges = [frames.empty(())], {name: [np.empty((3, 0))] for name in stream.metrics}
    for snap, seen, estimates in buckets:
        table, keys = of_published(estimates), pc.unique(estimates[DIMENSIONS]).sort()
        rows = seen[ROWS].take(pc.index_in(keys, seen[DIMENSIONS])).fill_null(0)
        parts.append(pa.table([np.full(len(keys), snap), keys, rows], schema=frames.schema(())))
        for name, found in ranges.items():
            own = table.filter(pc.equal(table["metric"], name))
            own = own.take(pc.index_in(keys, own[DIMENSIONS]))
            found.append(np.array([own[part].to_numpy() for part in _RANGE]))
    return pa.concat_tables(parts), {name: np.hstack(found) for name, found in ranges.items()}


def _extended(
    stream: StreamConfig, panel: Panel, frame: pa.Table, ranges: Mapping[str, Floats]
) -> Panel:
    """Add a column for each unpublished bucket. One with no estimate is not judged or learnt."""
    span = Span(panel.span.lo, stream.policy.grid.after(frame[SNAP].to_numpy().max().item()))
    snaps, starts, ends = np.array(stream.policy.buckets(*span), np.int64).T
    names = pc.unique(pa.chunked_array([panel.dimensions, *frame[DIMENSIONS].chunks])).sort()
    values = {name: ranges[name][0] for name in panel.values}
    counts = [values[metric.name] for metric in stream.parsed_metrics if metric.is_volume]
    # Without a row count's estimate, it is known only that a value needs some rows.
    some = np.any([np.nan_to_num(each) != 0 for each in values.values()], axis=0)
    rows = np.fmax(frame[ROWS].to_numpy(), np.rint(counts[0]) if counts else some)
    known = np.any([~np.isnan(each[0]) for each in ranges.values()], axis=0)
    places = np.searchsorted(snaps, frame[SNAP].to_numpy())
    renumbered = pc.index_in(panel.dimensions, names).to_numpy()[panel.series]
    return replace(
        panel,
        span=span,
        snaps=np.append(panel.snaps, snaps),
        starts=np.append(panel.starts, starts),
        ends=np.append(panel.ends, ends),
        dimensions=names,
        series=np.append(renumbered, pc.index_in(frame[DIMENSIONS], names).to_numpy()),
        columns=np.append(panel.columns, (places + len(panel.snaps)).astype(np.int32)),
        rows=np.append(panel.rows, rows.astype(np.int64)),
        values={name: np.append(own, values[name]) for name, own in panel.values.items()},
        nulls={name: np.pad(own, (0, len(frame))) for name, own in panel.nulls.items()},
        missed=[*panel.missed, *np.delete(snaps, places[known]).tolist()],
    )
