"""PostgreSQL, through psycopg."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from tidegate.config.drivers import driver
from tidegate.config.postgres import PostgresAccess, answering, explain
from tidegate.errors import SourceError
from tidegate.metrics.bins import HASH_DIGITS
from tidegate.metrics.records import End
from tidegate.rules.durations import format_duration
from tidegate.sources.sql import reuse
from tidegate.sources.sql.dialect import Dialect
from tidegate.sources.sql.warehouse import (
    CONNECT_TIMEOUT,
    Catalog,
    Warehouse,
    WarehouseConnection,
    empty_result,
    no_rows,
)
from tidegate.values.columns import MONEY, TIMES, UNNAMED_TYPE, Column, Kind
from tidegate.values.sql_text import literal

if TYPE_CHECKING:
    import pyarrow as pa

_REAL, _NUMERIC = 700, 1700
_TYPES: dict[int, tuple[Kind, str]] = {
    16: ("boolean", "boolean"),
    20: ("integer", "bigint"),
    21: ("integer", "smallint"),
    23: ("integer", "integer"),
    25: ("text", "text"),
    _REAL: ("float", "real"),
    701: ("float", "double precision"),
    790: ("decimal", MONEY),
    # CHAR(n) is not "text", so that the cast drops its padding.
    1042: ("other", "char"),
    1043: ("text", "varchar"),
    1082: ("date", "date"),
    1083: ("other", "time"),
    1114: ("naive", "timestamp"),
    1184: ("zoned", "timestamptz"),
    1186: ("other", "interval"),
    _NUMERIC: ("decimal", "numeric"),
    17: ("other", "bytea"),
    114: ("other", "json"),
    2950: ("other", "uuid"),
    3802: ("other", "jsonb"),
}
# SQLSTATE classes and codes: connection lost, rolled back, too many connections, shutting down.
PASSING_STATES = ("08", "40", "53300", "57P")
_LOCK_TIMEOUT = "55P03"
_BATCH = 2000

# With the stock 4 MB, the planner sorts a chunk's rows on disk rather than hash its groups.
_MEMORY = """
SELECT set_config(name, '32MB', true) FROM pg_settings
WHERE name = 'work_mem' AND source = 'default'
"""
_SIZE = """
WITH RECURSIVE tree AS (
  SELECT oid FROM pg_class WHERE oid = to_regclass(%s) AND relkind IN ('r', 'm', 'p')
  UNION ALL SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid
) SELECT SUM(pg_relation_size(oid)) FROM tree
"""
_NULLS = """
SELECT 1 FROM pg_stats, pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE pg_class.oid = to_regclass(%s) AND (schemaname, tablename) = (nspname, relname)
  AND attname = %s AND null_frac > 0
"""
_CATALOG = """
SELECT nspname::text, relname::text, CASE
  WHEN NOT (has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT'))
    THEN 'closed'
  WHEN c.oid IN (SELECT inhrelid FROM pg_inherits) THEN 'partition'
  WHEN relkind IN ('v', 'f') THEN 'view' ELSE 'table' END
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p', 'm', 'v', 'f') AND nspname !~ '^(pg_|information_schema$)'
  AND %s IN ('', current_database()::text)
"""
_PARTITION_COLUMN = """
SELECT attname::text FROM pg_partitioned_table
JOIN pg_attribute ON (attrelid, attnum) = (partrelid, partattrs[0])
WHERE partrelid = to_regclass(%s)
"""
# Only this mode stops a SELECT, and it does so already while it is waited for.
_LOCKS = """
SELECT DISTINCT relation::regclass::text, pid FROM pg_locks JOIN pg_class ON oid = relation
WHERE mode = 'AccessExclusiveLock' AND relkind IN ('r', 'p', 'v', 'm', 'f')
  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
ORDER BY 1, 2 LIMIT 5
"""


class PostgresDialect(Dialect):
    double = "DOUBLE PRECISION"
    string = "TEXT"

    def fold(self, name: str) -> str:
        return "".join(letter.lower() if letter.isascii() else letter for letter in name)

    def value(self, column: Column) -> str:
        is_amount = (column.kind, column.type) == ("decimal", MONEY)
        return f"CAST({self.reference(column)} AS NUMERIC)" if is_amount else self.reference(column)

    def dimension(self, column: Column) -> Column:
        # Stores hold series under the server's own text for money.
        return replace(column, kind="other") if column.type == MONEY else column

    def ticks(self, value: str, kind: Kind) -> tuple[str, int]:
        # EXTRACT gives a NUMERIC, which is several times slower.
        return f"DATE_PART('epoch', {value})", 1

    def finite(self, value: str, column: Column) -> str | None:
        if column.kind == "float":
            # NaN sorts above infinity here.
            return f"ABS({value}) < 'Infinity'"
        if column.kind in TIMES:
            return f"ISFINITE({value})"
        # NaN and infinity have no scale.
        return f"SCALE({value}) IS NOT NULL" if column.kind == "decimal" else None

    def before_grouping(self, select: str) -> str:
        # Seeing the timestamp behind the bucket, the planner expects a group for each row, and
        # sorts them all. A WITH hides it, and unlike OFFSET 0 leaves the scan parallel.
        return f"WITH tg_fence AS (SELECT 1)\n{select}"

    def summand(self, value: str, column: Column) -> str:
        return value

    def median(self, value: str) -> str:
        return f"PERCENTILE_CONT(0.5) WITHIN GROUP (ORDER BY {value})"

    def at_end(self, value: str, time: str, end: End) -> str:
        return f"({end}(ARRAY[{time}, {value}]) FILTER (WHERE {value} IS NOT NULL))[2]"

    def count_distinct(self, values: Mapping[str, Column], test: str) -> str:
        return f"COUNT(DISTINCT CASE WHEN {test} THEN ROW({', '.join(values)}) END)"

    def hash(self, value: str, column: Column) -> str:
        # One column can hold both 1.5 and 1.50.
        return super().hash(f"TRIM_SCALE({value})" if column.kind == "decimal" else value, column)

    def exact(self, value: str, column: Column) -> str:
        # The cast is for citext, which ignores case under any collation.
        return f'CAST({value} AS TEXT) COLLATE "C"' if column.kind == "text" else value

    def digest(self, text: str) -> str:
        digits = f"'x' || SUBSTR(MD5({text}), 1, {HASH_DIGITS})"
        return f"CAST(CAST({digits} AS BIT({4 * HASH_DIGITS})) AS BIGINT)"


class PostgresConnection(PostgresAccess, WarehouseConnection):
    type: Literal["postgres"]


@PostgresConnection.served_by
class Postgres(Warehouse[PostgresConnection]):
    title = "PostgreSQL"
    dialect = PostgresDialect()

    def estimate(self, table: str | None, sql: str) -> int | None:
        if table is None:
            return None
        names = [self.relation(table)]
        [size] = self._attempt(
            lambda connection: self._execute(connection, _SIZE, names).fetchone()
        )
        return None if size is None else int(size)

    def has_nulls(self, relation: str, column: Column) -> bool:
        names = [relation, column.name]
        return bool(self._attempt(lambda c: self._execute(c, _NULLS, names).fetchone()))

    def catalog(self, database: str | None = None, schema: str | None = None) -> Catalog:
        # The standard catalog lacks materialized views, and takes a partition for a table.
        rows = self._attempt(lambda c: self._execute(c, _CATALOG, [database or ""]).fetchall())
        return {(schema, name): kind for schema, name, kind in rows}

    def partition_column(self, relation: str) -> str | None:
        row = self._attempt(lambda c: self._execute(c, _PARTITION_COLUMN, [relation]).fetchone())
        return row[0] if row else None

    def _resume(self, connection: Any) -> None:
        with answering(connection, CONNECT_TIMEOUT):
            connection.execute("")

    def _connect(self) -> Any:
        name = "tidegate" if reuse.current.get() else f"tidegate {self.label}"
        connection = self.config.connect(name, CONNECT_TIMEOUT)
        from tidegate.sources.sql.postgres_times import load_as_numbers

        load_as_numbers(connection)
        return connection

    def _execute(
        self, connection: Any, sql: str, values: Sequence[str] | None = None, tuning: str = ""
    ) -> Any:
        """Run a query under the time-outs. Its cursor holds all the rows, and no lock."""
        config = self.config
        with answering(connection, config.timeout + CONNECT_TIMEOUT):
            # Local to a transaction, so that nothing stays behind on a pooler's shared connection.
            connection.execute(
                f"BEGIN READ ONLY; SET LOCAL statement_timeout = {config.timeout * 1000}; "
                f"SET LOCAL lock_timeout = {config.lock_timeout * 1000}; "
                f"SET LOCAL TimeZone = {literal(self.zone or 'UTC')}; SET LOCAL DateStyle = 'ISO'; "
                f"SET LOCAL extra_float_digits = 3; {tuning}"
            )
            try:
                # Binary results are exact, and their protocol takes no second statement.
                cursor = connection.execute(sql, values, binary=True)
            except Exception as error:
                if getattr(error, "sqlstate", None) != _LOCK_TIMEOUT:
                    raise
                connection.rollback()
                raise self._locked(connection.execute(_LOCKS).fetchall()) from None
            connection.rollback()
            return cursor

    def _locked(self, locks: Sequence[tuple[str, int]]) -> SourceError:
        held = ", ".join(f"{table} by process {pid}" for table, pid in locks)
        return SourceError(
            f"{self.title}: a table stayed locked for longer than the connection's lock_timeout "
            f"({format_duration(self.config.lock_timeout)}).{held and f' Locked now: {held}.'}"
        )

    def _fetch(self, connection: Any, sql: str) -> "pa.Table":
        return to_table(self._execute(connection, sql, tuning=_MEMORY))

    def _columns(self, connection: Any, relation: str) -> list[Column]:
        fields = self._execute(connection, no_rows(relation)).description
        return [column_of(field.name, field.type_code) for field in fields]

    def _is_passing(self, error: BaseException) -> bool:
        if not isinstance(error, driver("psycopg", "postgres").OperationalError):
            return False
        if state := getattr(error, "sqlstate", None):
            return bool(state.startswith(PASSING_STATES))
        # A refusal while connecting comes with no code. Retrying a password could lock an account.
        return not any(word in str(error) for word in ("password", "does not exist", "pg_hba"))

    def _explain(self, error: Exception) -> str:
        return explain(error, self._time_limit())


def column_of(name: str, oid: int) -> Column:
    return Column(name, *_TYPES.get(oid, ("other", UNNAMED_TYPE)))


def to_table(cursor: Any) -> "pa.Table":
    """Fetch a result in batches: Python's tuples take many times the room of Arrow's columns."""
    import pyarrow as pa

    types = {20: pa.int64(), 25: pa.string(), _REAL: pa.float32(), 701: pa.float64()}
    types |= {1082: pa.date32(), 1114: pa.timestamp("us"), 1184: pa.timestamp("us", "UTC")}

    def array(values: Sequence[Any], oid: int) -> pa.Array:
        if oid == _NUMERIC:
            # Arrow's decimals have no NaN, and a limited precision.
            return pa.array([None if v is None else str(v) for v in values], pa.string())
        return pa.array(values, types.get(oid))

    names, oids = zip(*((field[0], field[1]) for field in cursor.description), strict=True)
    batches = []
    while rows := cursor.fetchmany(_BATCH):
        batches.append(pa.table(list(map(array, zip(*rows, strict=True), oids)), list(names)))
    if not batches:
        return empty_result(names)
    return pa.concat_tables(batches, promote_options="default").combine_chunks()
