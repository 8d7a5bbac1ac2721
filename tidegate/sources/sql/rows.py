"""A connection with no SQL of its own: it fetches rows, and DuckDB runs the GROUP BY."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import datetime
from typing import Any

import pyarrow as pa

from tidegate.clock import utc
from tidegate.config.plugins import ConnectionConfig
from tidegate.config.stream import StreamConfig
from tidegate.rules.policy import Bucket
from tidegate.sources.base import Arrivals, Result, Source
from tidegate.sources.sql.duckdb import DuckDB, DuckDBConnection
from tidegate.sources.sql.source import TableSource
from tidegate.values import engine
from tidegate.values.sql_text import literal


class RowConnection(ConnectionConfig):
    """The base of a source that can fetch the rows of a range of time. See docs/extending.md."""

    reads = ("table",)

    @abstractmethod
    def rows(self, table: str, start: datetime, end: datetime) -> pa.Table:
        """Return at least the rows in `[start, end)`, and every column with its type, or raise."""

    def open(self, stream: StreamConfig, state: object) -> Source:
        return _RowSource(stream, self)


class _Fetched(DuckDB):
    """Runs queries over the rows of one range, which it fetches when it first needs them."""

    def __init__(self, connection: RowConnection, stream: StreamConfig) -> None:
        config = DuckDBConnection(type="duckdb", path=connection.type)
        super().__init__(config, stream.name, zone=stream.session_timezone)
        self.title, self._from, self._table = connection.type, connection, stream.table or ""
        self._resources = ExitStack()
        self.cover([Bucket(0, 0, 0)])

    def cover(self, buckets: Sequence[Bucket]) -> None:
        self._range, self._rows = (utc(buckets[0].start), utc(buckets[-1].end)), None

    def relation(self, table: str) -> str:
        return engine.RELATION

    def tables(self) -> list[str]:
        return []

    def estimate(self, table: str | None, sql: str) -> None:
        return None

    def _connect(self) -> Any:
        if self._rows is None:
            self._rows = self._from.rows(self._table, *self._range)
        connection = self._resources.enter_context(engine.connect())
        if self.zone:
            connection.execute(f"SET SESSION TimeZone = {literal(self.zone)}")
            self._resources.callback(connection.execute, "SET SESSION TimeZone = 'UTC'")
        return connection.register(engine.RELATION, self._rows)


class _RowSource(TableSource):
    def __init__(self, stream: StreamConfig, connection: RowConnection) -> None:
        self._fetched = _Fetched(connection, stream)
        super().__init__(stream, self._fetched)

    def read(self, buckets: Sequence[Bucket], now: float) -> Result:
        self._fetched.cover(buckets)
        return super().read(buckets, now)

    def read_by_age(self, buckets: Sequence[Bucket], now: float) -> Result | None:
        self._fetched.cover(buckets)
        return super().read_by_age(buckets, now)

    def arrivals(self, buckets: Sequence[Bucket], now: float) -> Arrivals | None:
        self._fetched.cover(buckets)
        return super().arrivals(buckets, now)
