"""Reduces a scan's rows to partial totals, by slice and dimension values."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tidegate import frames
from tidegate.metrics import Metric, long_sums
from tidegate.metrics.grouping import Grouping
from tidegate.metrics.partials import Cells, Partials, concat, sum_column
from tidegate.metrics.slices import SLICE, Slices
from tidegate.sources.base import limit_series
from tidegate.sources.files.scanning.projection import TIME, Projection
from tidegate.sources.files.scanning.scan import Rows
from tidegate.sources.spill import Spill
from tidegate.values.arrays import mask

_MERGED_BYTES = 64 * 2**20
_TABLE_ROWS = 50_000
_RUNAWAY_SERIES = 250_000
"""A slice with this many, and too many, fails its part at once. Others fail only their chunk."""


class Tally:
    """Any thread may reduce a batch. The results are merged in the order that they are added.

    With `only` some of the metrics, it works beside a tally of all, which sees to `max_series`.
    """

    def __init__(
        self, projection: Projection, slices: Slices, totals: Spill, only: Sequence[Metric] = ()
    ) -> None:
        stream = self._stream = projection.stream
        self._slices, self._totals, self._limited = slices, totals, not only
        self._partials = Partials(only or stream.parsed_metrics, stream.max_series)
        self._aliases = {
            (metric.name, column): alias
            for metric, aliased in zip(stream.measured_metrics, projection.metrics, strict=True)
            for column, alias in zip(metric.columns, aliased.columns, strict=True)
        }
        self._flags = projection.flags
        self._held: list[pa.Table] = []
        self._bytes = 0

    def reduced(self, rows: Rows) -> pa.Table:
        micros = rows.values[TIME].to_numpy() if TIME in rows.values else None

        @cache
        def cells(alias: str) -> Cells:
            return Cells(rows.values[alias], rows.places.get(alias, 0), micros=micros)

        meeting = {where: mask(rows.values[alias]) for where, alias in self._flags.items()}
        columns = self._partials.of_cells(
            lambda m: cells(self._aliases[m.name, m.column or ""]), rows.length, meeting, rows.won
        )
        grouping = Grouping([rows.slices, *rows.dimensions], rows.length)
        table = self._table(grouping, columns)
        long = (m for m in self._stream.measured_metrics if m.column in rows.unrounded)
        for name, metric in {sum_column(metric): metric for metric in long}.items():
            if name in columns:
                values = rows.unrounded[metric.column or ""]
                for taken in (meeting.get(metric.where or ""), rows.won):
                    if taken is not None:
                        values = pc.if_else(taken, values, pa.scalar(None, values.type))
                exact = long_sums.of_rows(values, grouping.of_row, grouping.size)
                sums, remainders = (pa.array(each[grouping.present]) for each in exact)
                table = table.set_column(table.column_names.index(name), name, sums)
                table = table.append_column(long_sums.remainder_of(name), remainders)
        return table

    def add(self, table: pa.Table) -> None:
        self._held.append(table)
        self._bytes += table.get_total_buffer_size()
        if self._bytes > _MERGED_BYTES:
            self._held = [merged := self._merged()]
            self._bytes = merged.get_total_buffer_size()
            if 2 * self._bytes > _MERGED_BYTES:
                self._emit(merged)

    def flush(self) -> None:
        """Add all that is held to the totals, in the order of the slices."""
        if self._held:
            self._emit(self._merged() if self._held[1:] else self._held[0])

    def _merged(self) -> pa.Table:
        table, keys = concat(self._held), 1 + len(self._stream.dimensions)
        grouping = Grouping([table.column(0).to_numpy(), *table.columns[1:keys]], len(table))
        return self._table(grouping, {n: table[n].to_numpy() for n in table.column_names[keys:]})

    def _table(self, grouping: Grouping, columns: dict[str, np.ndarray]) -> pa.Table:
        keys = {str(i): values for i, values in enumerate(grouping.keys)}
        return pa.table(keys | grouping.merged(self._partials, columns))

    def _emit(self, table: pa.Table) -> None:
        self._held, self._bytes = [], 0
        names, numbers = self._stream.dimensions, table.column(0).to_numpy()
        if (
            self._limited
            and (sizes := np.bincount(numbers - numbers.min())).max() > _RUNAWAY_SERIES
        ):
            start = self._slices.edges[numbers.min() + sizes.argmax()]
            limit_series(self._stream, start, int(sizes.max()), "at least ")
        table = table.set_column(0, SLICE, pa.array(self._slices.edges[numbers]))
        table = table.add_column(
            1, frames.DIMENSIONS, spelled(names, table.columns[1:], len(table))
        )
        table = table.drop_columns([str(i + 1) for i in range(len(names))])
        if len(table) <= _TABLE_ROWS:
            self._totals.add(table)
            return
        for first in range(0, len(table), _TABLE_ROWS):
            # A copy, since a slice would be spilled with all the rest.
            self._totals.add(table.take(np.arange(first, min(first + _TABLE_ROWS, len(table)))))


def spelled(names: Sequence[str], columns: Sequence[pa.Array], length: int) -> pa.Array:
    return frames.dimension_keys(dict(zip(names, columns, strict=False)), length)
