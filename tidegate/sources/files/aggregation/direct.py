"""Lets DuckDB read local Parquet files by itself, where their types leave nothing to infer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import reduce
from math import floor
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from tidegate import objects
from tidegate.errors import ConfigError
from tidegate.objects import Changed, FileVersion
from tidegate.rules.durations import DAY
from tidegate.rules.grid import Grid
from tidegate.rules.policy import Bucket
from tidegate.sources.files.formats.base import format_by_name
from tidegate.sources.files.formats.pieces import MOST_REJECTS, Rejects
from tidegate.sources.files.listing.file_index import NEVER, Extent
from tidegate.sources.files.listing.pattern import File
from tidegate.sources.files.scanning.projection import Projection
from tidegate.sources.files.scanning.typed import kind_of
from tidegate.sources.sql.builder import Builder
from tidegate.sources.sql.embedded import DUCKDB, duckdb_columns
from tidegate.sources.sql.timeline import Timeline, epoch_unit
from tidegate.values.columns import TIMES, Column, find_column
from tidegate.values.sql_text import enclosed, literal
from tidegate.values.time_formats import EPOCH_FORMATS
from tidegate.values.where import column_uses

_MOST_FOOTERS = 20_000
_FEW_ROWS = 1_000_000


@dataclass(frozen=True)
class _Layout:
    """A schema, and where its times are."""

    schema: pq.ParquetSchema
    timestamp: tuple[int, Timeline]
    arrival: tuple[int, Timeline] | None
    columns: list[Column] = field(default_factory=list, compare=False)
    """As DuckDB sees them. Empty until it has been asked."""


@dataclass(frozen=True)
class _Footer:
    layout: _Layout
    groups: Sequence[tuple[int, Extent]]
    """Each row group's number of rows, and extent."""
    nulls: bool

    @property
    def extent(self) -> Extent:
        return reduce(Extent.joined, (extent for _, extent in self.groups), Extent())


@dataclass(frozen=True)
class Direct:
    """Files with one schema and with statistics on their times."""

    projection: Projection
    footers: dict[File, _Footer]

    @property
    def extents(self) -> list[tuple[File, Extent]]:
        return [(file, footer.extent) for file, footer in self.footers.items()]

    @property
    def rows(self) -> int:
        return sum(rows for footer in self.footers.values() for rows, _ in footer.groups)

    def within(self, buckets: Sequence[Bucket]) -> "Direct":
        """Leave out the files that have no row in range, except for one if that is all of them."""
        lo, hi = buckets[0].start, buckets[-1].end
        kept = [
            f for f, e in self.extents if (e.first < hi and e.last >= lo) or self.footers[f].nulls
        ]
        return Direct(
            self.projection, {file: self.footers[file] for file in kept or [*self.footers][:1]}
        )

    def prunes(self, buckets: Sequence[Bucket], size: int) -> bool:
        """Whether reading the buckets `size` at a time costs little more than one pass."""
        if self.rows < _FEW_ROWS or any(footer.nulls for footer in self.footers.values()):
            return False
        groups = [group for footer in self.footers.values() for group in footer.groups]

        def cost(some: Sequence[Bucket]) -> int:
            lo, hi = some[0].start, some[-1].end
            return sum(rows for rows, extent in groups if extent.first < hi and extent.last >= lo)

        chunks = [buckets[i : i + size] for i in range(0, len(buckets), size)]
        return len(chunks) <= 200 and sum(map(cost, chunks)) <= 1.25 * cost(buckets)

    def builder(self, connection: duckdb.DuckDBPyConnection, shown: int | None = None) -> Builder:
        """Return the builder of queries over the files. `shown` shortens their list, to print."""
        files, layout = list(self.footers), next(iter(self.footers.values())).layout
        if not layout.columns:
            layout.columns[:] = duckdb_columns(connection, _relation(files[:1]))
        relation = _relation(files[:shown])
        if shown and len(files) > shown:
            relation += f" /* and {len(files) - shown:,} more files */"
        arrival = layout.arrival[1] if layout.arrival else None
        stream, timestamp = self.projection.stream, layout.timestamp[1]
        return Builder(stream, DUCKDB, relation, layout.columns, timestamp, arrival)

    def rejects(self, connection: duckdb.DuckDBPyConnection) -> Rejects:
        """Find the rows that have no timestamp."""
        found, stream = Rejects(), self.projection.stream
        for file, footer in self.footers.items():
            if footer.nulls:
                rows = connection.execute(
                    f"SELECT file_row_number + 1, count(*) OVER () FROM {_relation([file])} "
                    f"WHERE {footer.layout.timestamp[1].sql} IS NULL "
                    f"AND {enclosed(stream.where or 'true')} ORDER BY 1 LIMIT {MOST_REJECTS}"
                ).fetchall()
                for row, _ in rows:
                    found.add(file.location, None, f"row {row}: {stream.timestamp!r} is empty")
                found.count += rows[0][1] - len(rows) if rows else 0
        return found

    def verify(self) -> None:
        """Raise `Changed` unless the files are still those whose footers were read."""
        for file in self.footers:
            try:
                same = objects.stat(file.location) == file.entry
            except FileNotFoundError:
                same = False
            if not same:
                raise Changed(f"{file.location} changed while it was read")


class Footers:
    """Reads the footer of each version of a file once."""

    def __init__(self, projection: Projection) -> None:
        self._projection, self._stream = projection, projection.stream
        self._footers: dict[FileVersion, _Footer | None] = {}
        self._last: _Layout | None = None

    def direct(self, files: Sequence[File]) -> Direct | None:
        """Return None if the files need a scan, which also words whatever is wrong with them."""
        stream = self._stream
        if not (files and stream.timestamp) or objects.is_remote(files[0].location):
            return None
        if any((stream.format or format_by_name(f.location)) != "parquet" for f in files):
            return None
        if len(self._footers) > max(_MOST_FOOTERS, 2 * len(files)):
            self._footers.clear()
        footers: dict[File, _Footer] = {}
        first = None
        for file in files:
            if file.entry not in self._footers:
                self._footers[file.entry] = self._read(file.location)
            if (footer := self._footers[file.entry]) is None:
                return None
            first, extent = first or footer.layout, footer.extent
            if footer.layout is not first and footer.layout != first:
                return None
            if file.period and (extent.first < file.period.start or extent.last >= file.period.end):
                return None
            footers[file] = footer
        return Direct(self._projection, footers)

    def _read(self, location: str) -> _Footer | None:
        try:
            metadata = pq.read_metadata(location)
            if self._last is None or not self._last.schema.equals(metadata.schema):
                self._last = self._layout(metadata)
            layout, groups, nulls = self._last, [], False
            for group in map(metadata.row_group, range(metadata.num_row_groups)):
                if group.num_rows:
                    first, last = _range(group, *layout.timestamp)
                    arrival = _range(group, *layout.arrival)[1] + 1 if layout.arrival else -NEVER
                    groups.append((group.num_rows, Extent(first, last, arrival)))
                    nulls |= group.column(layout.timestamp[0]).statistics.null_count != 0
            return _Footer(layout, groups, nulls)
        except (pa.ArrowException, OSError, OverflowError, ValueError):
            return None

    def _layout(self, metadata: pq.FileMetaData) -> _Layout:
        stream = self._stream
        columns = [Column(f.name, kind_of(f.type)) for f in metadata.schema.to_arrow_schema()]
        for name, use in column_uses(stream.where).items() if stream.where else ():
            if find_column(columns, name, "where").kind == "text" and use != "text":
                raise ValueError("`where` needs text to be parsed")
        paths = [metadata.schema.column(i).path for i in range(metadata.num_columns)]

        def located(name: str) -> tuple[int, Timeline]:
            column = find_column(columns, name, "timestamp")
            place, unit = paths.index(column.name), 1
            if column.kind not in TIMES:
                sample = metadata.num_row_groups and metadata.row_group(0).column(place).statistics
                unit = _unit(column, stream.timestamp_format, sample)
            return place, Timeline.of(stream, column, DUCKDB.quote(column.name), unit)

        arrival = located(stream.arrival_column) if stream.arrival_column else None
        return _Layout(metadata.schema, located(stream.timestamp or ""), arrival)


def _unit(column: Column, format: str | None, statistics: Any) -> int:
    unit = None
    if column.kind == "integer" and statistics and statistics.has_min_max:
        unit = EPOCH_FORMATS.get(format) if format else epoch_unit(statistics.min)
    if unit is None:
        raise ConfigError(f"{column.name} needs to be parsed.")
    return unit


def _range(group: Any, place: int, timeline: Timeline) -> tuple[int, int]:
    statistics = group.column(place).statistics
    if statistics is None or not statistics.has_min_max:
        raise ValueError("no statistics")
    return _second(statistics.min, timeline), _second(statistics.max, timeline)


def _second(value: date | int, timeline: Timeline) -> int:
    if isinstance(value, datetime):
        if value.tzinfo:
            return floor(value.timestamp())
        return Grid(DAY, timeline.zone).instant(datetime(*value.timetuple()[:6]))
    if isinstance(value, date):
        return Grid(DAY, timeline.zone).instant(datetime(value.year, value.month, value.day))
    # Outside 2001 to 2030, a number may be a date's digits, or be in another unit.
    if not 1e9 <= (second := value // timeline.per_second) < 1.9e9:
        raise ValueError("not plainly an epoch")
    return second


def _relation(files: Sequence[File]) -> str:
    names = (literal(re.sub(r"([*?[])", r"[\1]", file.location)) for file in files)
    return f"read_parquet([{', '.join(names)}], hive_partitioning = false)"
