"""A stream whose rows are in a table, or come from a query."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from tidegate import frames
from tidegate.clock import iso
from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError, SourceError, suggest
from tidegate.rules.policy import Bucket
from tidegate.rules.spans import Span
from tidegate.sources import by_age, cautions
from tidegate.sources.base import Arrivals, Changes, Reject, Result, Schema, Source
from tidegate.sources.sql import partition_time
from tidegate.sources.sql.builder import Builder, Query
from tidegate.sources.sql.computed import computed_columns
from tidegate.sources.sql.epochs import other_units
from tidegate.sources.sql.feed import TableFeed
from tidegate.sources.sql.timeline import Timeline
from tidegate.sources.sql.times import NO_TIME, TimeColumn, UnknownSpelling, time_column
from tidegate.sources.sql.warehouse import Warehouse
from tidegate.values.columns import NUMBERS, Caution, Column, find_column
from tidegate.values.sql_text import enclosed
from tidegate.values.time_formats import EPOCH_FORMATS

_MOST_REJECTS = 100
_MOST_OVERLAPPING = 16
_MISSING = re.compile("does(?: not|n't) exist|not.found", re.IGNORECASE)
# The year 2200: an estimate counts the rows that have yet to arrive.
_ALL_ARRIVED = 7_258_118_400
# January and July 2024: a zone's offset in winter, and in summer.
_SEASONS = (1_704_067_200, 1_719_792_000)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Layout:
    """What was learnt by looking at the columns."""

    builder: Builder
    timestamp: TimeColumn
    arrival: TimeColumn | None
    updated: TimeColumn | None
    columns: Sequence[Column]

    @property
    def known(self) -> bool:
        return all(each.known for each in (self.timestamp, self.arrival, self.updated) if each)


class TableSource(Source):
    def __init__(self, stream: StreamConfig, warehouse: Warehouse[Any]) -> None:
        super().__init__(stream)
        self._warehouse = warehouse
        self._layout: _Layout | None = None

    def check(self) -> None:
        try:
            self._layout = self._look()
        except SourceError as error:
            self._layout = None
            raise SourceError(f"{error}{self._near_table(str(error))}") from None
        with self._looked_up() as layout:
            stream, relation, timestamp = self.stream, layout.builder.relation, layout.timestamp
            for condition, setting in stream.conditions.items():
                self._check_where(relation, timestamp.timeline, enclosed(condition), setting)
            if (
                stream.table
                and not (stream.where or stream.snapshot)
                and self._warehouse.has_nulls(relation, timestamp.column)
            ):
                _log.warning(
                    "%s: rows whose %s is NULL are in no bucket. If that is meant, say so with "
                    "where: %s IS NOT NULL",
                    stream.name,
                    timestamp.column.name,
                    timestamp.column.name
                    if timestamp.column.sql
                    else self._warehouse.dialect.quote(timestamp.column.name),
                )

    def read(self, buckets: Sequence[Bucket], now: float) -> Result:
        return self._read(buckets, now)

    def read_by_age(self, buckets: Sequence[Bucket], now: float) -> Result | None:
        ages = by_age.ages_of(self.stream)
        return self._read(buckets, now, ages) if ages else None

    def _read(self, buckets: Sequence[Bucket], now: float, ages: Sequence[int] = ()) -> Result:
        with self._looked_up() as layout:
            if not layout.timestamp.known:
                return Result(frames.empty(self.stream.metrics))
            relation, column = layout.builder.relation, layout.timestamp.column
            self._warehouse.check_buckets(relation, column, buckets, reading=True)
            queries = (self._query(layout, lot, now, ages) for lot in self._lots(buckets))
            result = _joined([query.result(self._warehouse.fetch(query.sql)) for query in queries])
            result = replace(result, cautions=self._cautions(layout))
            if not result.rejected:
                return result
            unreadable, rejects = self._unreadable(layout) if layout.timestamp.parsed else (0, [])
            others = self._in_other_units(layout, buckets, result)
            others += self._on_no_day(layout, buckets, result)
            rejected = unreadable + sum(reject.rows for reject in others)
            return replace(result, rejected=rejected, rejects=[*rejects, *others])

    def explain(self, buckets: Sequence[Bucket], now: float) -> str:
        with self._looked_up() as layout:
            return self._query(layout, buckets, now).sql

    def estimate(self, buckets: Sequence[Bucket]) -> int | None:
        return self._warehouse.estimate(self.stream.table, self.explain(buckets, _ALL_ARRIVED))

    def arrivals(self, buckets: Sequence[Bucket], now: float) -> Arrivals | None:
        if self.stream.arrival_column is None:
            return None
        with self._looked_up() as layout:
            query = layout.builder.arrivals(buckets, now)
            table = query.arrivals(self._warehouse.fetch(query.sql))
        return Arrivals(table, f"the column {self.stream.arrival_column}")

    def changes(self, wanted: Span, memory: Mapping[str, str], now: float, unread: bool) -> Changes:
        with self._looked_up() as layout:
            if not (layout.updated and layout.timestamp.known and layout.updated.known):
                return Changes()
            arrival = layout.arrival.timeline if layout.arrival else None
            times = layout.timestamp.timeline, layout.updated.timeline, arrival
            place = self._warehouse, layout.builder.relation, layout.columns
            return TableFeed(self.stream, *place, *times).changes(wanted, memory, now)

    def cautions(self, buckets: Sequence[Bucket]) -> Sequence[Caution]:
        with self._looked_up() as layout:
            return self._cautions(layout)

    def column_names(self, now: float) -> list[str]:
        return [column.name for column in self.schema(now).columns]

    def schema(self, now: float) -> Schema:
        columns = self._warehouse.columns(self._relation())
        return Schema([column for column in columns if column is not partition_time.COLUMN])

    def may_be_view(self) -> bool:
        return self.stream.table is not None and self._warehouse.may_be_view(self.stream.table)

    def close(self) -> None:
        self._warehouse.close()

    @contextmanager
    def _looked_up(self) -> Iterator[_Layout]:
        """Keep the layout for the next call, unless this one fails: the table may have changed."""
        layout, self._layout = self._layout or self._look(), None
        yield layout
        self._layout = layout if layout.known else None

    def _cautions(self, layout: _Layout) -> Sequence[Caution]:
        dated = layout.timestamp.timeline.kind == "date" and not self.stream.snapshot
        return cautions.of_dates(self.stream) if dated else ()

    def _lots(self, buckets: Sequence[Bucket]) -> list[Sequence[Bucket]]:
        """A median holds a value once for each bucket that it is in, so few may share a query."""
        size = _MOST_OVERLAPPING
        deep = len(buckets) > size and buckets[size].start < buckets[0].end
        bounded = all(metric.formula.bounded for metric in self.stream.measured_metrics)
        if self._warehouse.in_process and deep and not bounded:
            return [buckets[i : i + size] for i in range(0, len(buckets), size)]
        return [buckets]

    def _near_table(self, message: str) -> str:
        if self.stream.table and _MISSING.search(message):
            with suppress(SourceError):
                return suggest(self.stream.table, self._warehouse.tables())
        return ""

    def _check_where(self, relation: str, timeline: Timeline, where: str, setting: str) -> None:
        never = self._never(timeline)
        try:
            self._warehouse.fetch(
                f"SELECT 1 AS n FROM {relation} WHERE {never} AND {where} LIMIT 0"
            )
        except SourceError as error:
            # If the table still answers, the fault is in the condition.
            self._warehouse.columns(relation)
            raise ConfigError(f"{setting}: {error}") from None

    def _never(self, timeline: Timeline | None) -> str:
        """Return a condition that no row meets. Some tables demand that it bound the time."""
        return f"1 = 0 AND {timeline.reached(self._warehouse.dialect, 0)}" if timeline else "1 = 0"

    def _relation(self) -> str:
        if self.stream.query:
            return f"{enclosed(self.stream.query)} AS tg_query"
        return self._warehouse.relation(self.stream.table or "")

    def _look(self) -> _Layout:
        stream, warehouse, relation = self.stream, self._warehouse, self._relation()
        columns = warehouse.columns(relation)
        is_computed = stream.computed.name_of(stream.timestamp)
        stored = None if is_computed else self._timestamp(relation, columns)
        never, expressions = (
            self._never(stored.timeline if stored else None),
            stream.computed.expressions,
        )
        columns += computed_columns(warehouse, relation, columns, expressions, never)
        timestamp = stored or self._timestamp(relation, columns)
        arrival = None
        if stream.arrival_column:
            arrived = find_column(columns, stream.arrival_column, "arrival_column")
            arrival = self._arrival(relation, arrived)
        updated = self._updated(relation, columns)
        builder = Builder(
            stream,
            warehouse.dialect,
            relation,
            columns,
            timestamp.timeline,
            arrival.timeline if arrival else None,
            updated=updated.timeline if updated else None,
        )
        return _Layout(builder, timestamp, arrival, updated, columns)

    def _timestamp(self, relation: str, columns: Sequence[Column]) -> TimeColumn:
        if self.stream.snapshot:
            return NO_TIME
        stream, warehouse = self.stream, self._warehouse
        column = find_column(columns, stream.timestamp or "", "timestamp")
        seasons = [b for at in _SEASONS for b in stream.policy.buckets(at, _ALL_ARRIVED, most=3)]
        warehouse.check_buckets(relation, column, seasons, reading=False)
        return time_column(warehouse, stream, relation, column, stream.timestamp_format)

    def _arrival(self, relation: str, column: Column) -> TimeColumn:
        """Go by the timestamp's format, unless the column's own values say otherwise."""
        stream, warehouse = self.stream, self._warehouse
        formats = [stream.timestamp_format, None]
        if stream.timestamp_format not in EPOCH_FORMATS or column.kind == "text":
            # Nothing checks a pattern against the values, so it comes second.
            formats.reverse()
        try:
            return time_column(warehouse, stream, relation, column, formats[0])
        except ConfigError:
            if stream.timestamp_format is None:
                raise
            return time_column(warehouse, stream, relation, column, formats[1])

    def _updated(self, relation: str, columns: Sequence[Column]) -> TimeColumn | None:
        if not self.stream.updated_column:
            return None
        column = find_column(columns, self.stream.updated_column, "updated_column")
        try:
            return self._arrival(relation, column)
        except ConfigError as error:
            reason = str(error)
            if isinstance(error, UnknownSpelling) and column.kind in NUMBERS:
                reason = (
                    f"{column.name!r} holds numbers that are not epoch times. In a table it must "
                    "tell when a row changed, which a version number does not."
                )
            raise ConfigError(f"updated_column: {reason}") from None

    def _query(
        self, layout: _Layout, buckets: Sequence[Bucket], now: float, ages: Sequence[int] = ()
    ) -> Query:
        timestamp = layout.timestamp
        others = other_units(self._warehouse.dialect, timestamp, layout.arrival, buckets)
        strays = [f"{timestamp.timeline.sql} IS NULL"] if timestamp.parsed else []
        strays += [other.condition for other in others]
        if impossible := timestamp.timeline.impossible(self._warehouse.dialect, buckets):
            strays.append(impossible)
        return layout.builder.read(buckets, now, stray=" OR ".join(strays) or None, ages=ages)

    def _in_other_units(
        self, layout: _Layout, buckets: Sequence[Bucket], result: Result
    ) -> list[Reject]:
        """Name the epochs in another unit. They are judged by bucket, lest old rows dilute them."""
        stream, warehouse, rejects = self.stream, self._warehouse, []
        place, lost = stream.table or "the query", Counter[int]()
        for other in other_units(warehouse.dialect, layout.timestamp, layout.arrival, buckets):
            query = layout.builder.count(buckets, other.timestamp, other.condition)
            for snap, rows in sorted(query.counts(warehouse.fetch(query.sql)).items()):
                lost[snap] += rows
                total = lost[snap] + result.rows.get(snap, 0)
                bucket = f"the bucket from {iso(stream.policy.bucket(snap).start)}"
                if lost[snap] > stream.max_rejected * total:
                    raise SourceError(
                        f"{other.reason}, in {rows:,} of the {total:,} rows of {bucket}. "
                        f"Bring {place} to one unit, in the table or in a query."
                    )
                rejects.append(Reject(place, None, f"{other.reason}, in {bucket}", rows))
        return rejects

    def _on_no_day(
        self, layout: _Layout, buckets: Sequence[Bucket], result: Result
    ) -> list[Reject]:
        """Name the dates that are in no calendar, though they sort among the buckets' own."""
        stream, dialect, timeline = self.stream, self._warehouse.dialect, layout.timestamp.timeline
        if not (impossible := timeline.impossible(dialect, buckets)):
            return []
        found = self._warehouse.first(
            f"SELECT COUNT(*) AS n, MAX(CAST({timeline.sql} AS {dialect.string})) AS v "
            f"FROM {layout.builder.relation} "
            f"WHERE {impossible} AND {enclosed(stream.condition or '1 = 1')}"
        )
        rows, total = found["n"], found["n"] + sum(result.rows.values())
        reason = f"{layout.timestamp.column.name} is on no day of the calendar, as in {found['v']}"
        if rows > stream.max_rejected * total:
            raise SourceError(
                f"{reason}, in {rows:,} of the {total:,} rows read, which is above max_rejected "
                f"({stream.max_rejected:g}). Correct them, or leave them out with where."
            )
        return [Reject(stream.table or "the query", None, reason, rows)] if rows else []

    def _unreadable(self, layout: _Layout) -> tuple[int, list[Reject]]:
        """Count and name unreadable times. They are in no bucket, so their share is of all rows."""
        stream, warehouse, timestamp = self.stream, self._warehouse, layout.timestamp
        name = timestamp.column.name
        rows = f"FROM {layout.builder.relation} WHERE {enclosed(stream.condition or '1 = 1')}"
        found = warehouse.first(
            f"SELECT COUNT(*) AS n, COUNT({timestamp.timeline.sql}) AS m {rows}"
        )
        total, rejected = found["n"], found["n"] - found["m"]
        values = warehouse.fetch(
            f"SELECT {warehouse.dialect.reference(timestamp.column)} AS v {rows} "
            f"AND {timestamp.timeline.sql} IS NULL LIMIT {_MOST_REJECTS}"
        )["v"].to_pylist()
        reasons = [
            f"{name} is NULL"
            if value is None
            else f"{name} {str(value)[:60]!r} is not a time in the column's format"
            for value in values
        ]
        place = stream.table or "the query"
        if rejected > stream.max_rejected * total:
            raise SourceError(
                f"{rejected:,} of the {total:,} rows of {place} have no readable time, "
                f"which is above max_rejected ({stream.max_rejected:g}): {'; '.join(reasons[:1])}. "
                "Set timestamp_format, or leave them out with where."
            )
        return rejected, [Reject(place, None, reason) for reason in reasons]


def _joined(results: Sequence[Result]) -> Result:
    """Join the results for different buckets. `rejected` tells only whether there are strays."""
    return replace(
        results[0],
        rejected=max(result.rejected for result in results),
        frame=frames.concat([result.frame for result in results]),
        rows={snap: n for result in results for snap, n in result.rows.items()},
        nonfinite={snap: n for result in results for snap, n in result.nonfinite.items()},
        keyless={snap: n for result in results for snap, n in result.keyless.items()},
        by_age=by_age.joined([result.by_age for result in results if result.by_age]),
    )
