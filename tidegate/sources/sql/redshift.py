"""Amazon Redshift, through redshift_connector. But for SUPER, the SQL is valid in PostgreSQL."""

from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, model_validator

from tidegate.config.drivers import driver
from tidegate.config.fields import Port, Secret, Text
from tidegate.config.postgres import CANCELLED
from tidegate.errors import ConfigError, SourceError, describe
from tidegate.metrics.bins import HASH_DIGITS
from tidegate.sources.sql.dialect import Dialect
from tidegate.sources.sql.postgres import PASSING_STATES, column_of, to_table
from tidegate.sources.sql.warehouse import (
    CONNECT_TIMEOUT,
    Warehouse,
    WarehouseConnection,
    no_rows,
)
from tidegate.values.columns import Column, Kind
from tidegate.values.sql_text import literal

if TYPE_CHECKING:
    import pyarrow as pa

_BLOCK = 2**20
_SUPER = 4000
_SIZE = """
SELECT MAX(size) FROM svv_table_info
WHERE "table" = %s AND "schema" = COALESCE(CAST(%s AS VARCHAR), "schema")
"""


class RedshiftDialect(Dialect):
    double = "DOUBLE PRECISION"
    string = "VARCHAR(65535)"
    # A lone bucket's number is a constant, which Redshift refuses in several kinds of key.
    has_grouping_sets = False

    def fold(self, name: str) -> str:
        return name.lower()

    def moment(self, reading: datetime, kind: Kind) -> str:
        if kind == "zoned":
            return f"CAST('{reading}+00:00' AS TIMESTAMPTZ)"
        return f"CAST('{reading}' AS TIMESTAMP)"

    def ticks(self, value: str, kind: Kind) -> tuple[str, int]:
        # Half seconds, odd for any fraction, so nothing depends on how 'epoch' treats fractions.
        value = f"({value} AT TIME ZONE 'UTC')" if kind == "zoned" else value
        second = f"DATE_TRUNC('second', {value})"
        fraction = f"CASE WHEN {value} > {second} THEN 1 ELSE 0 END"
        return f"(2 * DATE_PART('epoch', {second}) + {fraction})", 2

    def median(self, value: str) -> None:
        # Redshift's MEDIAN cannot stand beside another median, or beside COUNT(DISTINCT).
        return None

    def text(self, value: str, column: Column) -> str:
        if column.kind == "boolean":
            return f"CASE WHEN {value} THEN 'true' WHEN NOT {value} THEN 'false' END"
        cast = super().text(value, column)
        if column.type == "super":
            # The cast alone gives NULL for an object or an array.
            return (
                f"CASE JSON_TYPEOF({value}) WHEN 'string' THEN {cast} WHEN 'null' THEN NULL "
                f"ELSE JSON_SERIALIZE({value}) END"
            )
        return cast

    def in_order(self, value: str, kind: Kind) -> str:
        return value

    def count_distinct(self, values: Mapping[str, Column], test: str) -> str:
        # DISTINCT takes one value. Lengths keep ('a', 'bc') from ('ab', 'c').
        texts = (self.text(f"({v} + 0)" if c.kind == "float" else v, c) for v, c in values.items())
        joined = " || ".join(f"CAST(LENGTH({text}) AS VARCHAR) || ':' || {text}" for text in texts)
        return f"COUNT(DISTINCT CASE WHEN {test} THEN {joined} END)"

    def digest(self, text: str) -> str:
        return f"STRTOL(SUBSTRING(MD5({text}), 1, {HASH_DIGITS}), 16)"

    def identity(self, value: str, column: Column) -> str:
        return ", ".join(self._terms(value, column))

    def descending(self, value: str, column: Column) -> str:
        return ", ".join(f"{term} DESC NULLS LAST" for term in self._terms(value, column))

    def _terms(self, value: str, column: Column) -> list[str]:
        # Comparisons ignore trailing spaces, and letter case too where the database says so.
        more = [f"OCTET_LENGTH({value})", f"MD5({value})"] if column.kind == "text" else []
        return [value, *more]

    def varying(self, value: str, test: str) -> str:
        # Redshift refuses a constant here, such as a lone bucket's number, even from a subquery.
        return f"CASE WHEN {test} THEN {value} END"

    def partition(self, value: str, column: Column) -> str:
        return self.varying(value, "tg_rows >= 0")


class RedshiftConnection(WarehouseConnection):
    type: Literal["redshift"]
    host: Text
    port: Port = 5439
    database: Text
    user: Text | None = None
    password: Secret | None = Field(default=None, repr=False)
    iam: bool = False
    cluster_identifier: Text | None = None
    region: Text | None = None
    ssl: bool = True

    @model_validator(mode="after")
    def _one_way_in(self) -> Self:
        if not self.iam and not (self.user and self.password):
            raise ConfigError("Give a user and a password, or iam: true.")
        return self


@RedshiftConnection.served_by
class Redshift(Warehouse[RedshiftConnection]):
    title = "Redshift"
    dialect = RedshiftDialect()

    def _size(self, table: str) -> Any:
        *_, schema, name = None, *self.dialect.name_parts(table)
        [blocks] = self._attempt(lambda c: c.cursor().execute(_SIZE, (name, schema)).fetchone())
        return blocks and blocks * _BLOCK

    def _connect(self) -> Any:
        config = self.config
        settings = config.model_dump(exclude={"type", "timeout", "retries"}, exclude_none=True)
        if config.iam and config.user:
            settings["db_user"] = settings.pop("user")
        connection = driver("redshift_connector", "redshift").connect(
            **settings,
            application_name=f"tidegate {self.label}",
            timeout=CONNECT_TIMEOUT,
            # Each query is run once, and a kept one would hide a change of a column's type.
            max_prepared_statements=0,
        )
        connection.autocommit = True
        cursor = connection.cursor()
        cursor.execute(f"SET statement_timeout TO {config.timeout * 1000}")
        cursor.execute(f"SET timezone TO {literal(self.zone or 'UTC')}")
        self._be_patient(connection)
        return connection

    def _be_patient(self, connection: Any) -> None:
        # The driver has one time-out for every wait on its socket, and no way to change it.
        connection._usock.settimeout(self.config.timeout + CONNECT_TIMEOUT)

    def _resume(self, connection: Any) -> None:
        connection._usock.settimeout(CONNECT_TIMEOUT)
        connection.cursor().execute(f"SET application_name TO 'tidegate {self.label}'")
        self._be_patient(connection)

    def _fetch(self, connection: Any, sql: str) -> "pa.Table":
        return to_table(connection.cursor().execute(sql))

    def _columns(self, connection: Any, relation: str) -> list[Column]:
        fields = connection.cursor().execute(no_rows(relation)).description
        return [
            Column(name, "other", "super") if oid == _SUPER else column_of(name, oid)
            for name, oid, *_ in fields
        ]

    def _is_passing(self, error: BaseException) -> bool:
        if report := _report(error):
            return report.get("C", "").startswith(PASSING_STATES)
        module = driver("redshift_connector", "redshift")
        return isinstance(error, (module.InterfaceError, module.OperationalError, ConnectionError))

    def _explain(self, error: Exception) -> str:
        report = _report(error)
        message = describe(SourceError(report.get("M") or describe(error)))
        if report.get("C") == CANCELLED:
            # Redshift blames its own time-out on a "user's request".
            return f"{message.rstrip('.')}. {self._time_limit()} Waiting for a lock counts too."
        return message


def _report(error: BaseException) -> dict[str, str]:
    """Return the fields of the server's error: C is its code, and M its message."""
    return error.args[0] if error.args and isinstance(error.args[0], dict) else {}
