"""MySQL and MariaDB, through PyMySQL."""

import logging
import re
import ssl
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, field_validator

from tidegate.config.drivers import driver
from tidegate.config.fields import Duration, Secret, Text
from tidegate.config.stream import Capabilities, StreamConfig
from tidegate.errors import ConfigError, SourceError, describe
from tidegate.rules.durations import HOUR, format_duration
from tidegate.sources.sql.mysql_dialect import MySQLDialect, column_of, to_array
from tidegate.sources.sql.mysql_url import Address
from tidegate.sources.sql.warehouse import (
    CONNECT_TIMEOUT,
    Catalog,
    Warehouse,
    WarehouseConnection,
    empty_result,
    no_rows,
    table_kind,
)
from tidegate.values.columns import Column

if TYPE_CHECKING:
    import pyarrow as pa

_PASSING = {
    *(2003, 2006, 2013, 1158, 1159, 1160, 1161, 1927, 4031),  # The connection failed or was ended.
    *(1040, 1203, 1226),  # Too many connections.
    *(1047, 1053),  # A cluster's node is not ready, or the server is shutting down.
    *(1213, 1412),  # A deadlock, or a table that was altered meanwhile.
}
_LOCKED, _TIMED_OUT = 1205, (1969, 3024)
# Mere warnings, though GROUP_CONCAT was cut, a long value became NULL, or the scan was stopped.
_INCOMPLETE = (1260, 1301, 1931)
# The server's other modes stay, since `query` and `where` were written for them.
_UNFIT_MODES = ("PAD_CHAR_TO_FULL_LENGTH", "EMPTY_STRING_IS_NULL")
_BATCH = 2000

_SESSION = {
    "time_zone": "'+00:00'",
    # A server's own limit would cut results short, silently.
    "sql_select_limit": 2**64 - 1,
    # MariaDB groups by only so many bytes of a value. The buffer must hold 15 rows of keys.
    "max_sort_length": 2**16,
    "sort_buffer_size": "CAST(GREATEST(@@sort_buffer_size, 16777216) AS UNSIGNED)",
}
_TABLES = """
SELECT table_schema, table_name, table_type FROM information_schema.tables
WHERE table_type <> 'SEQUENCE'
  AND table_schema NOT IN ('information_schema', 'mysql', 'performance_schema', 'sys')
"""
_SIZE = """
SELECT data_length FROM information_schema.tables
WHERE table_schema = COALESCE(%s, DATABASE()) AND table_name = %s AND table_type <> 'VIEW'
"""

_log = logging.getLogger(__name__)
_warned: set[tuple[str, int]] = set()


class MySQLConnection(WarehouseConnection):
    type: Literal["mysql"]
    url: Text = Field(repr=False)
    password: Secret | None = Field(default=None, repr=False)
    lock_timeout: Annotated[Duration, Field(gt=0, le=48 * HOUR)] = 15
    """How long a query may wait for a table that is locked."""

    @field_validator("url")
    @classmethod
    def _readable(cls, url: str) -> str:
        Address.parse(url)
        return url

    @classmethod
    def capabilities(cls, stream: StreamConfig) -> Capabilities:
        # A TIMESTAMP compares by the session's clock, on which an hour a year occurs twice.
        if stream.session_timezone not in (None, "UTC"):
            raise ConfigError(
                "session_timezone: MySQL is always read in UTC. For a local time in your SQL, "
                f"write CONVERT_TZ(column, '+00:00', '{stream.session_timezone}'), and set "
                "session_timezone: UTC."
            )
        return cls.can


@MySQLConnection.served_by
class MySQL(Warehouse[MySQLConnection]):
    title = "MySQL"
    dialect = MySQLDialect()

    def catalog(self, database: str | None = None, schema: str | None = None) -> Catalog:
        if database:
            raise ConfigError("MySQL names a table as DATABASE.TABLE, with no third part.")
        own = "" if schema else " AND COALESCE(table_schema = DATABASE(), TRUE)"
        listed = zip(*self.fetch(_TABLES + own).to_pydict().values(), strict=True)
        return {(schema, name): table_kind(kind) for schema, name, kind in listed}

    def _size(self, table: str) -> Any:
        *_, schema, name = None, *self.dialect.name_parts(table)
        _, found = self._attempt(lambda c: self._execute(c, _SIZE, (schema, name)))
        return found[0][0].as_py() if len(found) else None

    def _connect(self) -> Any:
        connection = driver("pymysql", "mysql").connect(
            **Address.parse(self.config.url).arguments(self.config.password),
            charset="utf8mb4",
            # Or else a connection that is kept would never see new rows.
            autocommit=True,
            program_name="tidegate",
            connect_timeout=CONNECT_TIMEOUT,
            read_timeout=CONNECT_TIMEOUT,
            write_timeout=CONNECT_TIMEOUT,
        )
        try:
            self._set_up(connection.cursor())
        except BaseException:
            connection.close()
            raise
        return connection

    def _set_up(self, cursor: Any) -> None:
        cursor.execute("SELECT VERSION(), @@sql_mode")
        version, modes = cursor.fetchone()
        if "MariaDB" in version:
            oldest, limit = (10, 5, 0), {"max_statement_time": self.config.timeout}
        else:
            oldest, limit = (8, 0, 17), {"max_execution_time": 1000 * self.config.timeout}
        if tuple(map(int, re.findall(r"\d+", version)[:3])) < oldest:
            raise SourceError(
                f"The server is version {version}. Tidegate needs MySQL 8.0.17 or MariaDB 10.5."
            )
        settings = _SESSION | limit | {"lock_wait_timeout": self.config.lock_timeout}
        assignments = ", ".join(f"{name} = {value}" for name, value in settings.items())
        kept = ",".join(mode for mode in modes.split(",") if mode not in _UNFIT_MODES)
        cursor.execute(f"SET SESSION {assignments}, sql_mode = %s", [kept])
        cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY")

    def _resume(self, connection: Any) -> None:
        connection._read_timeout = CONNECT_TIMEOUT
        connection.ping(reconnect=False)

    def _fetch(self, connection: Any, sql: str) -> "pa.Table":
        return self._execute(connection, sql)[1]

    def _columns(self, connection: Any, relation: str) -> list[Column]:
        return self._execute(connection, no_rows(relation))[0]

    def _execute(
        self, connection: Any, sql: str, values: Sequence[str | None] | None = None
    ) -> tuple[list[Column], "pa.Table"]:
        # The driver has one time-out for every wait on its socket, and no way to change it.
        connection._read_timeout = self.config.timeout + CONNECT_TIMEOUT
        cursor = connection.cursor(driver("pymysql.cursors", "mysql").SSCursor)
        try:
            cursor.execute(sql, values)
            # `description` does not tell bytes from text, nor unsigned from signed.
            fields = cursor._result.fields
            rows = _to_table(cursor, fields)
        except BaseException as error:
            if result := connection._result:
                # Or else the driver would read on, from a connection that is about to be closed.
                result.unbuffered_active = False
            if isinstance(error.__context__, TimeoutError):
                raise TimeoutError from None
            raise
        if cursor.warning_count:
            self._heed(connection.show_warnings())
        return list(map(column_of, fields)), rows

    def _heed(self, warnings: Sequence[tuple[str, int, str]]) -> None:
        """Where other engines fail, as on comparing text with a number, this one only warns."""
        for level, code, message in warnings:
            text = describe(SourceError(message))
            if code in _INCOMPLETE:
                raise SourceError(f"{self.title} gave an incomplete result: {text}")
            if level != "Note" and (self.label, code) not in _warned:
                _warned.add((self.label, code))
                _log.warning("%s: %s warns: %s", self.label, self.title, text)

    def _is_passing(self, error: BaseException) -> bool:
        untrusted = isinstance(error.__context__, ssl.SSLCertVerificationError)
        return _report(error)[0] in _PASSING and not untrusted

    def _explain(self, error: Exception) -> str:
        code, message = _report(error)
        if code == _LOCKED:
            return (
                "a table stayed locked for longer than the connection's lock_timeout "
                f"({format_duration(self.config.lock_timeout)})."
            )
        return f"{message.rstrip('.')}.{f' {self._time_limit()}' if code in _TIMED_OUT else ''}"


def _report(error: BaseException) -> tuple[int | None, str]:
    """Return the code and the message of the server's or the driver's error."""
    match error.args:
        case (int(code), str(message)) if message:
            return code, describe(SourceError(message))
    return None, describe(error)


def _to_table(cursor: Any, fields: Sequence[Any]) -> "pa.Table":
    """Fetch a result in batches: Python's tuples take many times the room of Arrow's columns."""
    import pyarrow as pa

    names, batches = [field.name for field in fields], []
    while rows := cursor.fetchmany(_BATCH):
        batches.append(pa.table(list(map(to_array, zip(*rows, strict=True), fields)), names))
    return pa.concat_tables(batches).combine_chunks() if batches else empty_result(names)
