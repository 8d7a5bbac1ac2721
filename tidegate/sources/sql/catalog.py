"""Looks at a connection's tables before there is a stream for them."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from typing import Any

from tidegate.config.plugins import ConnectionConfig
from tidegate.errors import ConfigError, SourceError
from tidegate.sources.sql.warehouse import Warehouse, WarehouseConnection
from tidegate.values.columns import TIMES, Column, find_column

# A glance at a table should cost next to nothing.
MOST_BYTES = 10**10


@dataclass(frozen=True)
class TableDescription:
    columns: Sequence[Column]
    timestamp: Column | None = None
    """The column that was asked for, or else the first that holds timestamps or dates."""
    earliest: date | float | str | None = None
    """Its lowest value as it is stored. None if it has none, or if it cost too much to find."""
    latest: date | float | str | None = None


def list_tables(connection: ConnectionConfig) -> list[str]:
    """Return the tables and views, each spelt as a stream's `table` takes it."""
    with opened(connection) as warehouse:
        return warehouse.tables()


def describe_table(
    connection: ConnectionConfig,
    table: str,
    timestamp: str | None = None,
    *,
    span: bool = True,
    pattern: str | None = None,
) -> TableDescription:
    """Return a table's columns and, with `span`, the range of its time column.

    `pattern` is how the column spells its times: 31/01/2024 comes before 01/02/2024.
    """
    with opened(connection) as warehouse:
        relation = warehouse.relation(table)
        columns = warehouse.columns(relation)
        column = next((column for column in columns if column.kind in TIMES), None)
        if timestamp is not None:
            column = find_column(columns, timestamp, "timestamp")
        if column is None or not span:
            return TableDescription(columns, column)
        name = warehouse.dialect.quote(column.name)
        ends = f"MIN({name}) AS lo, MAX({name}) AS hi"
        if pattern and column.kind not in TIMES:
            if (parsed := warehouse.dialect.parse_time(name, pattern, "naive")) is None:
                return TableDescription(columns, column)
            ends = f"MIN_BY({name}, {parsed}) AS lo, MAX_BY({name}, {parsed}) AS hi"
        try:
            try:
                row = warehouse.first(f"SELECT {ends} FROM {relation}")
            except OverflowError:
                # It ends at infinity, or in a year that Python lacks.
                near = f"{name} BETWEEN DATE '0001-01-02' AND DATE '9999-12-31'"
                row = warehouse.first(f"SELECT {ends} FROM {relation} WHERE {near}")
            if (row["lo"] is None) != (row["hi"] is None):
                # A zero date wins MIN. Leaving it out takes a scan, where an index had sufficed.
                value = warehouse.dialect.value(column)
                row = warehouse.first(
                    f"SELECT MIN({value}) AS lo, MAX({value}) AS hi FROM {relation}"
                )
        except SourceError:
            # A table may demand a partition filter. Its columns still help.
            return TableDescription(columns, column)
        return TableDescription(columns, column, row["lo"], row["hi"])


def misfit_time(connection: ConnectionConfig, table: str, name: str, pattern: str) -> str | None:
    """Return one of a column's first values, if a strftime pattern fails on most of them."""
    with opened(connection) as warehouse:
        if (parsed := warehouse.dialect.parse_time("v", pattern, "naive")) is None:
            return None
        value = warehouse.dialect.quote(name)
        some = f"SELECT {value} AS v FROM {warehouse.relation(table)} WHERE {value} IS NOT NULL"
        try:
            row = warehouse.first(
                f"SELECT COUNT(*) AS n, COUNT({parsed}) AS fit, "
                f"MIN(CASE WHEN {parsed} IS NULL THEN v END) AS v FROM ({some} LIMIT 1000) AS s"
            )
        except SourceError:
            # A stream's own check tells a pattern that is none from a table that is out of reach.
            return None
        return str(row["v"]) if 2 * row["fit"] < row["n"] else None


def opened(connection: ConnectionConfig, timeout: int | None = None) -> closing[Warehouse[Any]]:
    """Open a connection, whose own time-out `timeout` may shorten."""
    if not isinstance(connection, WarehouseConnection):
        raise ConfigError(f"A {connection.type} connection has no tables to look at.")
    if timeout is not None and timeout < connection.timeout:
        connection = connection.model_copy(update={"timeout": timeout})
    return closing(connection.engine(connection, "catalog", MOST_BYTES))
