"""Runs the query of `complete_when`, for many buckets in one statement."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from tidegate.clock import iso
from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError
from tidegate.rules.completeness import Answer, by_producer
from tidegate.rules.grid import Grid
from tidegate.rules.policy import Bucket
from tidegate.sources.base import limit_bytes
from tidegate.sources.sql.warehouse import Warehouse
from tidegate.values.sql_text import enclosed

MOST_AT_ONCE = 50

_EDGE = re.compile(r"\{(start|end)\}")
_PLACE = re.compile(
    r"(?:\b(?P<type>(?i:date(?:time)?|timestamp(?:tz|_\w+|\s+with(?:out)?\s+time\s+zone)?))\s*)?"
    r"""(?P<quote>['"]?)\{(?P<edge>start|end)\}(?P=quote)"""
    r"""|--[^\n]*|/\*.*?\*/|'[^']*'|"[^"]*"|`[^`]*`""",
    re.DOTALL,
)
_NAIVE = re.compile("datetime|_ntz|without", re.IGNORECASE)
_ONE_BOOLEAN = "It must return one boolean, such as SELECT COUNT(*) > 0 FROM …."


class Question:
    def __init__(self, stream: StreamConfig, query: str, warehouse: Warehouse[Any]) -> None:
        self._stream, self._query, self._warehouse = stream, query, warehouse

    def sql(self, bucket: Bucket) -> str:
        """Spell the query for a bucket. Only Tidegate's own literals go into it."""
        edges = {"start": bucket.start, "end": bucket.end}

        def filled(found: re.Match[str]) -> str:
            if found["edge"]:
                return self._literal(edges[found["edge"]], found["type"] or "")
            return _EDGE.sub(lambda edge: iso(edges[edge[1]]), found[0])

        return _PLACE.sub(filled, self._query)

    def check(self, bucket: Bucket) -> None:
        """Raise a `ConfigError` unless it has one boolean column. No row is read."""
        warehouse = self._warehouse
        columns = warehouse.columns(f"{enclosed(self.sql(bucket))} AS tg_query")
        if len(columns) != 1:
            raise _unfit(f"{len(columns)} columns")
        kind = columns[0].kind
        if kind != "boolean" and (kind != "integer" or warehouse.dialect.has_booleans):
            raise _unfit(columns[0].type or kind)

    def answers(self, buckets: Sequence[Bucket]) -> dict[int, Answer]:
        """No row, and NULL, mean that a bucket is not complete."""
        spelt = {bucket.snap: self.sql(bucket) for bucket in buckets}
        distinct = list(dict.fromkeys(spelt.values()))
        lots = [distinct[i : i + MOST_AT_ONCE] for i in range(0, len(distinct), MOST_AT_ONCE)]
        if lots[1:] and not self._warehouse.in_process:
            # An engine's own limit holds for each statement alone.
            scanned = self._warehouse.estimate(None, _together(lots[0]))
            limit_bytes(self._stream, scanned and scanned * len(distinct) // MOST_AT_ONCE)
        complete = {query for lot in lots for query in self._true_of(lot)}
        return {
            snap: by_producer(True, "its query says that it is complete")
            if query in complete
            else by_producer(False, "its query does not say that it is complete")
            for snap, query in spelt.items()
        }

    def _true_of(self, queries: Sequence[str]) -> list[str]:
        table = self._warehouse.fetch(_together(queries))
        if table.num_columns != 2:
            raise _unfit(f"{table.num_columns - 1} columns")
        numbers, values = (column.to_pylist() for column in table.columns)
        if len(set(numbers)) < len(numbers):
            raise _unfit("several rows")
        as_number = not self._warehouse.dialect.has_booleans
        for value in values:
            if not (value is None or isinstance(value, bool) or (as_number and value in (0, 1))):
                raise _unfit(repr(value)[:40])
        return [queries[int(n)] for n, value in zip(numbers, values, strict=True) if value]

    def _literal(self, instant: int, type: str) -> str:
        stream, dialect = self._stream, self._warehouse.dialect
        if type.lower() == "date":
            return f"DATE '{stream.policy.grid.date_of(instant)}'"
        if _NAIVE.search(type):
            reading = Grid(1, stream.timestamp_timezone or stream.timezone).local(instant)
            return dialect.moment(reading.replace(tzinfo=None), "naive")
        return dialect.moment(datetime.fromtimestamp(instant, UTC).replace(tzinfo=None), "zoned")


def _together(queries: Sequence[str]) -> str:
    """One row more than there are queries is enough to show that one of them has too many."""
    each = (
        f"SELECT {n} AS tg_n, tg_query.* FROM {enclosed(query)} AS tg_query"
        for n, query in enumerate(queries)
    )
    every = "\nUNION ALL ".join(each)
    return f"SELECT * FROM ({every}) AS tg_answers LIMIT {len(queries) + 1}"


def _unfit(what: str) -> ConfigError:
    return ConfigError(f"complete_when.query returns {what}. {_ONE_BOOLEAN}")
