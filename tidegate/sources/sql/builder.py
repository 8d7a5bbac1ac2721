"""Builds the one GROUP BY that answers a read, and turns its rows into a frame."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tidegate import frames
from tidegate.config.stream import StreamConfig
from tidegate.metrics import Metric, measured, ratios
from tidegate.rules.levels import MARK, TOTAL
from tidegate.rules.policy import Bucket
from tidegate.sources.base import Result, limit_series
from tidegate.sources.by_age import ByAge, metrics_by_age, newest, recent
from tidegate.sources.sql.ages import ARRIVED, UNTIMED, arrived_by, flag_of, flagged
from tidegate.sources.sql.clauses import counting, grouped, named
from tidegate.sources.sql.dialect import Dialect
from tidegate.sources.sql.keys import NO_KEY, WON, Keys
from tidegate.sources.sql.levels import LEVEL, at_each_level, in_grouping_sets
from tidegate.sources.sql.measures import Measures
from tidegate.sources.sql.placement import Placement, place
from tidegate.sources.sql.ranking import grouped_with_medians
from tidegate.sources.sql.timeline import Timeline
from tidegate.values.columns import Column, find_column
from tidegate.values.dimensions import as_text
from tidegate.values.sql_text import enclosed


@dataclass(frozen=True)
class Query:
    """Some SQL, and what it takes to understand the rows that it gives."""

    sql: str
    stream: StreamConfig
    dimensions: Sequence[Column]
    buckets: Sequence[Bucket]
    snaps: Sequence[int]
    arrival: Timeline | None = None
    ages: Sequence[int] = ()
    aged: Sequence[Bucket] = ()
    """The buckets of which it also has the values at those ages."""

    def with_snaps(self, rows: pa.Table) -> pa.Table:
        """Keep the rows of the buckets that were asked for, and add the column `snap`."""
        rows = rows.filter(pc.is_valid(rows["tg_bucket"]))
        snaps = np.asarray(self.snaps, np.int64)[_integers(rows, "tg_bucket")]
        rows = rows.append_column(frames.SNAP, pa.array(snaps))
        return frames.only(rows, (bucket.snap for bucket in self.buckets))

    def result(self, rows: pa.Table) -> Result:
        """Return the frame. Rows that `stray` kept out of every bucket count as rejected."""
        strays = rows.filter(pc.is_null(rows["tg_bucket"]))
        rows = self.with_snaps(rows)
        self._limit_series(rows)
        by_age = self._by_age(rows) if self.aged else None
        if _counts_losers(self.stream):
            # Rows that lost may make a series, but not a bucket.
            rows = frames.only(rows, _by_snap(rows, "tg_rows"))
        elif self.stream.unique_key and self.aged:
            rows = rows.filter(_integers(rows, "tg_rows") > 0)
        frame = _frame(rows, self._keys(rows), self.stream.parsed_metrics, "tg")
        rows = _series(rows)
        return Result(
            frame,
            _by_snap(rows, "tg_rows"),
            int(_integers(_series(strays), "tg_rows").sum()),
            nonfinite=_by_snap(rows, "tg_nonfinite"),
            keyless=_by_snap(rows, "tg_keyless"),
            by_age=by_age,
        )

    def counts(self, rows: pa.Table) -> Mapping[int, int]:
        """Return the number of rows, by snap."""
        return _by_snap(self.with_snaps(rows), "tg_rows")

    def arrivals(self, rows: pa.Table) -> pa.Table:
        """Return `Arrivals.table`. A row with no arrival time was there from its bucket's start."""
        assert self.arrival is not None
        rows = self.with_snaps(rows)
        known = rows[ARRIVED].cast(pa.int64()).fill_null(UNTIMED).to_numpy() != UNTIMED
        positions, which = np.unique(_integers(rows.filter(known), ARRIVED), return_inverse=True)
        snaps, starts, _ = np.array(self.buckets, np.int64).T
        arrived = starts[np.searchsorted(snaps, _integers(rows, frames.SNAP))]
        arrived[known] = np.array([*map(self.arrival.instant, positions.tolist())], np.int64)[which]
        counts = _integers(rows, "tg_rows")
        return pa.table({"snap": rows[frames.SNAP], "arrived": arrived, "rows": counts})

    def _by_age(self, rows: pa.Table) -> ByAge:
        assert self.arrival is not None
        buckets = newest(self.aged, rows, len(self.ages))
        rows = frames.only(rows, (bucket.snap for bucket in buckets))
        keys, metrics = self._keys(rows), metrics_by_age(self.stream)
        found = {age: _frame(rows, keys, metrics, flag_of(age)) for age in self.ages}
        times = pa.table({"snap": rows[frames.SNAP], "at": rows["tg_first_came"].cast(pa.int64())})
        firsts = times.drop_null().group_by("snap").aggregate([("at", "min")]).to_pylist()
        return ByAge(
            buckets,
            {age: frame.filter(pc.greater(frame[frames.ROWS], 0)) for age, frame in found.items()},
            {first["snap"]: self.arrival.instant(first["at_min"]) for first in firsts},
        )

    def _keys(self, rows: pa.Table) -> pa.Array:
        dimensions = {
            name: as_text(rows[f"tg_d{i}"], self.dimensions[i].kind)
            for i, name in enumerate(self.stream.dimensions)
        }
        keys = frames.dimension_keys(dimensions, len(rows))
        for number, level in enumerate(self.stream.levels, 1):
            own = _integers(rows, LEVEL) == number
            kept = {name: dimensions[name].filter(own) for name in level}
            totals = frames.dimension_keys({MARK: pa.repeat(TOTAL, own.sum()), **kept}, own.sum())
            keys = pc.replace_with_mask(keys, pa.array(own), totals)
        return keys

    def _limit_series(self, rows: pa.Table) -> None:
        if not len(rows):
            return
        sizes = _integers(rows, "tg_size") if self.dimensions else np.ones(1, np.int64)
        snap = rows[frames.SNAP][int(sizes.argmax())].as_py()
        start = next(bucket.start for bucket in self.buckets if bucket.snap == snap)
        limit_series(self.stream, start, int(sizes.max()))


class Builder:
    """Writes one stream's queries over one relation.

    `relation` is whatever may follow FROM. Making a builder checks the stream's metrics and
    dimensions against `columns`, and raises `ConfigError` if they do not fit. `metrics` are the
    stream's measured ones, where the relation has other names for their columns.
    """

    def __init__(
        self,
        stream: StreamConfig,
        dialect: Dialect,
        relation: str,
        columns: Sequence[Column],
        timestamp: Timeline,
        arrival: Timeline | None = None,
        metrics: Sequence[Metric] | None = None,
        updated: Timeline | None = None,
    ) -> None:
        self.stream, self.dialect, self.relation = stream, dialect, relation
        self.timestamp, self.arrival, self._columns = timestamp, arrival, columns
        self._dimensions = [
            dialect.dimension(find_column(columns, name, "dimensions"))
            for name in stream.dimensions
        ]
        metrics = metrics or stream.measured_metrics
        self._losers = _counts_losers(stream)
        won = WON if self._losers else None
        self._measures = Measures(metrics, columns, dialect, won, timestamp)
        self._key = None
        if stream.unique_key:
            self._key = Keys(stream, metrics, columns, dialect, timestamp, updated)
        self._bucket = dialect.partition("tg_bucket", Column("tg_bucket", "integer"))

    def read(
        self,
        buckets: Sequence[Bucket],
        now: float,
        *,
        stray: str | None = None,
        ages: Sequence[int] = (),
    ) -> Query:
        """Return the query for `Query.result`, with the recent buckets' values at the `ages`.

        Rows that meet the condition `stray` come back with a NULL `tg_bucket`, whatever their time.
        """
        stream, dialect, measures, losers = self.stream, self.dialect, self._measures, self._losers
        placement = place(buckets, self.timestamp, dialect, stream.policy)
        numbered = _numbered(placement, recent(stream, buckets, now)) if ages else []
        if numbered and self._key:
            # A row that lost may have been the winner at an earlier age.
            losers = True
            measures = Measures(
                stream.measured_metrics, self._columns, dialect, WON, self.timestamp
            )
        groups, series = {}, [self._bucket]
        for i, column in enumerate(self._dimensions):
            value = dialect.value(column)
            groups[f"tg_d{i}"] = dialect.text(value, column) if column.kind == "other" else value
            series.append(dialect.partition(f"tg_d{i}", column))
        inputs = {alias: value for value, alias in measures.inputs.items()}
        outputs = _outputs(measures, WON if losers else "*", "tg")
        if measures.nonfinite:
            outputs["tg_nonfinite"] = measures.nonfinite

        if numbered and self.arrival:
            inputs[ARRIVED] = arrived_by(self.arrival, dialect, now)
        rows = self._counted(
            placement, now, groups | inputs, stray, losers=losers, by_age=bool(numbered)
        )
        rows, carried = dialect.before_grouping(rows), list(inputs)
        if self._key:
            outputs["tg_keyless"], carried = f"COUNT({NO_KEY})", [*inputs, WON, NO_KEY]
        if numbered and self.arrival:
            rows = flagged(rows, numbered, ages, self.arrival, dialect, keyed=bool(self._key))
            outputs |= self._outputs_by_age(ages, measures)
            carried += map(flag_of, ages)
        keys = ["tg_bucket", *groups]
        alias = dict(zip(self.stream.dimensions, groups, strict=True))
        levels = [tuple(alias[name] for name in level) for level in self.stream.levels]
        in_sets = levels and dialect.has_grouping_sets and not measures.ranked
        if levels and not in_sets:
            rows = at_each_level(rows, list(groups), levels, carried)
            keys, series = [*keys, LEVEL], [*series, LEVEL]
        if in_sets:
            sql = in_grouping_sets(rows, list(groups), levels, outputs)
        elif measures.ranked:
            sql = grouped_with_medians(rows, keys, series, outputs, measures.ranked)
        else:
            sql = grouped(rows, keys, outputs)
        if self._dimensions:
            sql = self._bounded(sql, "NULLIF(tg_rows, 0)" if losers != self._losers else "*")
        by_age = ages, [bucket for _, bucket in numbered]
        return Query(sql, stream, self._dimensions, buckets, placement.snaps, self.arrival, *by_age)

    def arrivals(self, buckets: Sequence[Bucket], now: float) -> Query:
        """Return the query for `Query.arrivals`. A key arrives with the first of its rows."""
        assert self.arrival is not None
        placement = place(buckets, self.timestamp, self.dialect, self.stream.policy)
        position = self.arrival.rounded_up(self.dialect)
        values = {ARRIVED: f"COALESCE({position}, {UNTIMED})" if self._key else position}
        rows = self._counted(placement, now, values, earliest=values)
        sql = grouped(rows, ["tg_bucket", ARRIVED], {"tg_rows": "COUNT(*)"})
        return Query(sql, self.stream, (), buckets, placement.snaps, self.arrival)

    def count(self, buckets: Sequence[Bucket], timestamp: Timeline, condition: str) -> Query:
        """Return the query for `Query.counts`: rows that meet the condition, arrived or not."""
        placement = place(buckets, timestamp, self.dialect, self.stream.policy)
        placement = replace(placement, within=f"{placement.within} AND {condition}")
        rows = self._rows(placement, None, {}, self.stream.condition)
        sql = grouped(rows, ["tg_bucket"], {"tg_rows": "COUNT(*)"})
        return Query(sql, self.stream, (), buckets, placement.snaps)

    def _outputs_by_age(self, ages: Sequence[int], measures: Measures) -> dict[str, str]:
        metrics = measured(metrics_by_age(self.stream))
        outputs = {"tg_first_came": f"MIN(NULLIF({ARRIVED}, {UNTIMED}))"}
        for flag in map(flag_of, ages):
            own = Measures(metrics, self._columns, self.dialect, flag, inputs=measures.inputs)
            outputs |= _outputs(own, flag, flag)
        return outputs

    def _counted(
        self,
        placement: Placement,
        now: float,
        values: Mapping[str, str],
        stray: str | None = None,
        *,
        losers: bool = False,
        earliest: Iterable[str] = (),
        by_age: bool = False,
    ) -> str:
        """Do as `_rows` does, for the rows that `unique_key` and `where` leave."""
        if not self._key:
            return self._rows(placement, now, values, self.stream.condition, stray)
        rows = self._rows(placement, now, self._key.selected(values, by_age=by_age), None, stray)
        return self._key.winners(rows, values, losers=losers, earliest=earliest, by_age=by_age)

    def _rows(
        self,
        placement: Placement,
        now: float | None,
        values: Mapping[str, str],
        condition: str | None,
        stray: str | None = None,
    ) -> str:
        """Select `values` and `tg_bucket`, once for each bucket that holds a row."""
        conditions = [placement.within]
        if self.arrival is not None and now is not None:
            reached = self.arrival.reached(self.dialect, now)
            conditions.append(f"({reached} OR {self.arrival.sql} IS NULL)")
        if stray:
            conditions = [f"({' AND '.join(conditions)} OR {stray})"]
        if condition:
            conditions.append(enclosed(condition))

        def select(numbers: Mapping[str, str]) -> str:
            if stray:
                numbers = {
                    name: f"CASE WHEN {stray} THEN NULL ELSE {number} END"
                    for name, number in numbers.items()
                }
            where = "\n  AND ".join(conditions)
            return f"SELECT {named({**numbers, **values})}\nFROM {self.relation}\nWHERE {where}"

        if placement.last is None:
            return select({"tg_bucket": placement.first})
        source = f"(\n{select({'tg_first': placement.first, 'tg_last': placement.last})}\n) AS tg_a"
        bucket, once = "tg_first", "tg_first IS NULL"
        if placement.depth > 1:
            source += f"\nCROSS JOIN ({counting(placement.depth)}) AS tg_b"
            bucket, once = "tg_first + tg_k", "tg_first IS NULL AND tg_k = 0"
        where = f"{bucket} <= tg_last" + (f" OR {once}" if stray else "")
        names = ", ".join([f"{bucket} AS tg_bucket", *values])
        return f"SELECT {names}\nFROM {source}\nWHERE {where}"

    def _bounded(self, sql: str, counted: str) -> str:
        """Have a bucket with too many series send one row, which tells how many it has."""
        most = self.stream.max_series // len(self.stream.metrics)
        over = f"PARTITION BY {self._bucket} ORDER BY {self._bucket}"
        whole = "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"
        return (
            f"SELECT * FROM (\nSELECT *, COUNT({counted}) OVER ({over} {whole}) AS tg_size, "
            f"ROW_NUMBER() OVER ({over}) AS tg_place\nFROM (\n{sql}\n) AS tg_series\n"
            f") AS tg_sized\nWHERE tg_size <= {most} OR tg_place = 1 OR tg_bucket IS NULL"
        )


def _numbered(placement: Placement, buckets: Sequence[Bucket]) -> list[tuple[int, Bucket]]:
    """Pair buckets with their `tg_bucket`."""
    by_snap = {bucket.snap: bucket for bucket in buckets}
    return [(n, by_snap[snap]) for n, snap in enumerate(placement.snaps) if snap in by_snap]


def _counts_losers(stream: StreamConfig) -> bool:
    """Whether a metric takes the rows that `unique_key` leaves out."""
    return bool(stream.unique_key) and any(m.formula.as_they_came for m in stream.measured_metrics)


def _outputs(measures: Measures, counted: str, prefix: str) -> dict[str, str]:
    """Name the count of rows, and the metrics that are not the same as it."""
    outputs = {f"{prefix}_rows": (count := f"COUNT({counted})")}
    return outputs | {f"{prefix}_m{i}": a for i, a in enumerate(measures.aggregates) if a != count}


def _frame(rows: pa.Table, keys: pa.Array, metrics: Sequence[Metric], prefix: str) -> pa.Table:
    """Make a frame of the columns that `_outputs` named."""
    given, count = set(rows.column_names), f"{prefix}_rows"
    values = {
        metric.name: frames.values(rows, name if (name := f"{prefix}_m{i}") in given else count)
        for i, metric in enumerate(measured(metrics))
    }
    columns = [rows[frames.SNAP], keys, _integers(rows, count)]
    columns += [ratios.column_of(metric, values) for metric in metrics]
    return pa.table(columns, schema=frames.schema(metric.name for metric in metrics))


def _series(rows: pa.Table) -> pa.Table:
    """Leave out the totals, which count the same source rows again."""
    return rows.filter(_integers(rows, LEVEL) == 0) if LEVEL in rows.column_names else rows


def _by_snap(rows: pa.Table, name: str) -> dict[int, int]:
    """Add up a count, if the query has it."""
    given = name in rows.column_names
    return frames.sums_by_snap(rows[frames.SNAP], _integers(rows, name)) if given else {}


def _integers(rows: pa.Table, name: str) -> NDArray[np.int64]:
    return np.asarray(rows[name].cast(pa.int64()).to_numpy(), np.int64)
