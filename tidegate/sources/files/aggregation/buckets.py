"""Merges the partial totals of slices into those of buckets."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tidegate.config.stream import StreamConfig
from tidegate.frames import DIMENSIONS
from tidegate.metrics.grouping import Grouping
from tidegate.metrics.partials import Partials, concat
from tidegate.metrics.slices import SLICE, Slices
from tidegate.sources import batching
from tidegate.sources.base import limit_series


def by_bucket(stream: StreamConfig, tables: Iterable[pa.Table], slices: Slices) -> pa.Table | None:
    """Return the buckets' totals, sorted, and with their snaps in the column `slice`.

    Floats are added in the order of `tables`.
    """
    partials = Partials(stream.parsed_metrics, stream.max_series, stream.levels)
    if (totals := _gathered(partials, tables, slices)) is None:
        return None
    starts = totals[SLICE].to_numpy()
    one_each = np.array_equal(starts, slices.starts) and not stream.levels
    if one_each and np.array_equal(slices.ends, slices.edges[1:]):
        # Each bucket has one slice and one series, as most live reads do.
        limit_series(stream, starts[0], 1)
        return totals.set_column(0, SLICE, pa.array(slices.snaps))
    distinct = pc.unique(totals[DIMENSIONS]).sort()
    series = pc.index_in(totals[DIMENSIONS], distinct).to_numpy()
    columns = {name: totals[name].to_numpy() for name in totals.column_names[2:]}
    found = []
    for rows, buckets in slices.spread(starts, batching.ROWS_AT_ONCE):
        grouping = Grouping([buckets, series[rows]], len(rows))
        positions, codes = grouping.keys
        merged = grouping.merged(partials, {name: values[rows] for name, values in columns.items()})
        keys = {SLICE: slices.snaps[positions], DIMENSIONS: distinct.take(codes)}
        found.append(partials.rolled_up(pa.table(keys | merged)))
        snaps, sizes = np.unique(found[-1][SLICE].to_numpy(), return_counts=True)
        largest = slices.snaps.searchsorted(snaps[sizes.argmax()])
        limit_series(stream, slices.starts[largest], int(sizes.max()))
    return pa.concat_tables(found) if found else None


def by_slice(partials: Partials, tables: Iterable[pa.Table], slices: Slices) -> pa.Table | None:
    """Return the totals of each slice in range, with no limit on their series."""
    totals = _gathered(partials, tables, slices)
    return None if totals is None else partials.rolled_up(_merged(partials, totals))


def _gathered(partials: Partials, tables: Iterable[pa.Table], slices: Slices) -> pa.Table | None:
    """Join the rows in range. Merging them now and then keeps their number near that of series."""

    def in_range(table: pa.Table) -> pa.Table:
        starts = table[SLICE].to_numpy()
        inside = (starts >= slices.edges[0]) & (starts < slices.edges[-1])
        return table if inside.all() else table.filter(inside)

    held = batching.compacted(map(in_range, tables), lambda some: [_merged(partials, concat(some))])
    return concat(held) if any(map(len, held)) else None


def _merged(partials: Partials, totals: pa.Table) -> pa.Table:
    grouping = Grouping(totals.columns[:2], len(totals))
    slices, dimensions = (key.dictionary_decode() for key in grouping.keys)
    columns = {name: totals[name].to_numpy() for name in totals.column_names[2:]}
    return pa.table({SLICE: slices, DIMENSIONS: dimensions} | grouping.merged(partials, columns))
