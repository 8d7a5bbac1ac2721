"""One MERGE that replaces ranges of a table's points, for any number of streams.

It deletes the ranges and inserts their new rows in one step, so repeating it changes nothing.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa

from tidegate.clock import utc
from tidegate.frames import INSTANT, POINTS
from tidegate.rules import spans
from tidegate.rules.durations import DAY
from tidegate.rules.spans import Span
from tidegate.sinks.base import seconds

_TYPES = {
    pa.string(): "STRING",
    INSTANT: "TIMESTAMP",
    pa.float64(): "FLOAT64",
    pa.int64(): "INT64",
    pa.bool_(): "BOOL",
}

# BigQuery takes 10 MB in a request, and lets a job change 4,000 partitions.
MOST_BYTES = 6_000_000
MOST_DAYS = 3_000
_MOST_RANGES = 100
_MOST_SLICES = 5_000


class Key(NamedTuple):
    """A place in a stream's points. No `dimensions` comes before all others at that `start`."""

    start: int
    dimensions: str = ""


@dataclass
class Slice:
    """All the rows that a stream has from `lo` up to `hi`."""

    stream: str
    lo: Key
    hi: Key
    rows: list[str] = field(default_factory=list)
    size: int = 0


def columns_of(schema: pa.Schema) -> dict[str, str]:
    """Return the names and types of a table that holds such rows, for any number of streams."""
    return {"stream": "STRING", **{each.name: _TYPES[each.type] for each in schema}}


def slices(stream: str, lo: int, hi: int, table: pa.Table) -> Iterator[Slice]:
    """Cut the sorted points whose starts lie in `[lo, hi)` so that each part fits a statement."""
    columns = [
        seconds(table[name]).tolist() if kind == "TIMESTAMP" else table[name].to_pylist()
        for name, kind in list(columns_of(table.schema).items())[1:]
    ]
    part = Slice(stream, Key(lo), Key(hi))

    def cut(at: Key) -> Slice:
        nonlocal part
        done, part = part, Slice(stream, at, Key(hi))
        done.hi = at
        return done

    def cut_long_run(until: int) -> Iterator[Slice]:
        while until - part.lo.start > (MOST_DAYS - 2) * DAY:
            yield cut(Key(part.lo.start + (MOST_DAYS - 2) * DAY))

    for key, points in groupby(zip(*columns, strict=True), key=lambda row: Key(row[2], row[1])):
        rows = [json.dumps([stream, *map(_as_text, row)], separators=(",", ":")) for row in points]
        # The request is JSON too, so these characters are escaped once more.
        size = sum(len(row) + row.count('"') + row.count("\\") + 1 for row in rows)
        yield from cut_long_run(key.start + 1)
        if part.rows and part.size + size > MOST_BYTES:
            yield cut(key)
        part.rows += rows
        part.size += size
    yield from cut_long_run(hi)
    yield part


def _as_text(value: object) -> object:
    # As text, a float reaches CAST with every digit, whatever a JSON parser would make of it.
    return repr(value) if isinstance(value, float) else value


class Merge:
    def __init__(self, schema: pa.Schema = POINTS) -> None:
        self._columns = columns_of(schema)
        self.slices: list[Slice] = []
        self._size = 0
        self._streams: dict[tuple[Key, Key], list[str]] = defaultdict(list)
        self._days: list[Span] = []

    def has_room_for(self, part: Slice) -> bool:
        days = spans.merge([*self._days, _days(part)])
        return not self.slices or (
            self._size + part.size <= MOST_BYTES
            and len(self.slices) < _MOST_SLICES
            and len({*self._streams, (part.lo, part.hi)}) <= _MOST_RANGES
            and sum(hi - lo for lo, hi in days) <= MOST_DAYS * DAY
        )

    def add(self, part: Slice) -> None:
        self.slices.append(part)
        self._size += part.size
        self._streams[part.lo, part.hi].append(part.stream)
        self._days = spans.merge([*self._days, _days(part)])

    def statement(self, table: str) -> tuple[str, dict[str, Any]]:
        """Return the SQL and its parameters, which carry all that comes from users and data."""
        rows = ",".join(row for part in self.slices for row in part.rows)
        parameters: dict[str, Any] = {"points": f"[{rows}]"}

        def at_or_after(key: Key, name: str) -> str:
            if not key.dimensions:
                return f"t.start >= {instant(key.start)}"
            parameters[name] = key.dimensions
            same = f"t.start = {instant(key.start)} AND t.dimensions >= @{name}"
            return f"(t.start > {instant(key.start)} OR ({same}))"

        ranges = []
        for n, ((lo, hi), streams) in enumerate(self._streams.items()):
            parameters[f"streams{n}"] = streams
            within = f"{at_or_after(lo, f'lo{n}')} AND NOT ({at_or_after(hi, f'hi{n}')})"
            ranges.append(f"(t.stream IN UNNEST(@streams{n}) AND {within})")
        # Implied by the ranges, but only a plain condition on `start` prunes partitions.
        days = [f"(t.start >= {instant(lo)} AND t.start < {instant(hi)})" for lo, hi in self._days]
        names = self._columns
        fields = (f"{_field(n, kind)} AS `{name}`" for n, (name, kind) in enumerate(names.items()))
        sql = (
            f"MERGE `{table}` AS t\n"
            f"USING (SELECT {', '.join(fields)} FROM UNNEST(JSON_QUERY_ARRAY(@points)) AS p) AS s\n"
            "ON FALSE\n"
            f"WHEN NOT MATCHED BY SOURCE AND ({' OR '.join(days)})\n"
            f"  AND ({' OR '.join(ranges)}) THEN DELETE\n"
            f"WHEN NOT MATCHED THEN INSERT ({', '.join(f'`{name}`' for name in names)})\n"
            f"  VALUES ({', '.join(f's.`{name}`' for name in names)})"
        )
        return sql, parameters


def instant(moment: int) -> str:
    return f"TIMESTAMP '{utc(moment).isoformat(' ')}'"


def _days(part: Slice) -> Span:
    last = part.hi.start if part.hi.dimensions else part.hi.start - 1
    return Span(part.lo.start // DAY * DAY, (last // DAY + 1) * DAY)


def _field(index: int, kind: str) -> str:
    text = f"JSON_VALUE(p, '$[{index}]')"
    if kind == "TIMESTAMP":
        return f"TIMESTAMP_SECONDS(CAST({text} AS INT64))"
    return text if kind == "STRING" else f"CAST({text} AS {kind})"
