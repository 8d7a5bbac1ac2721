"""A Databricks SQL warehouse, through databricks-sql-connector."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from tidegate.config.drivers import driver
from tidegate.config.fields import Secret, Text
from tidegate.errors import ConfigError
from tidegate.sources.sql.dialect import MICROSECONDS, Dialect
from tidegate.sources.sql.warehouse import Warehouse, WarehouseConnection
from tidegate.values.columns import Column, Kind

if TYPE_CHECKING:
    import pyarrow as pa

_KINDS: dict[str, Kind] = {
    "timestamp": "zoned",
    "timestamp_ntz": "naive",
    "date": "date",
    **dict.fromkeys(("tinyint", "smallint", "int", "bigint"), "integer"),
    "decimal": "decimal",
    "float": "float",
    "double": "float",
    "boolean": "boolean",
    "string": "text",
    "varchar": "text",
}


class DatabricksDialect(Dialect):
    string = "STRING"

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def name_parts(self, table: str) -> list[str]:
        # Spark reads csv.`/a/path` as a file, and replaces ${name} even inside quotes.
        if "/" in table or "${" in table:
            raise ConfigError(f"table: {table[:200]!r} is not a table's name. For SQL, use query.")
        return super().name_parts(table)

    def moment(self, reading: datetime, kind: Kind) -> str:
        return f"TIMESTAMP '{reading}+00:00'" if kind == "zoned" else f"TIMESTAMP_NTZ '{reading}'"

    def ticks(self, value: str, kind: Kind) -> tuple[str, int]:
        if kind == "zoned":
            return f"UNIX_MICROS({value})", MICROSECONDS
        # TIMESTAMPDIFF would pass through the session's zone, and lose its skipped hour.
        days = f"CAST({self.days(f'CAST({value} AS DATE)')} AS BIGINT)"
        minutes = f"({days} * 1440 + HOUR({value}) * 60 + MINUTE({value}))"
        rest = f"CAST(EXTRACT(SECOND FROM {value}) * {MICROSECONDS} AS BIGINT)"
        return f"({minutes} * {60 * MICROSECONDS} + {rest})", MICROSECONDS

    def days(self, value: str) -> str:
        return f"UNIX_DATE({value})"

    def divide(self, number: str, by: int) -> str:
        return f"({number} DIV {by})"

    def hash(self, value: str, column: Column) -> str:
        # An instant's text has no offset, so two would share it when the clocks go back.
        return super().hash(f"UNIX_MICROS({value})" if column.kind == "zoned" else value, column)

    def exact(self, value: str, column: Column) -> str:
        return f"CAST({value} AS BINARY)" if column.kind == "text" else value

    def median(self, value: str) -> str:
        return f"PERCENTILE({value}, 0.5)"

    def percentile(self, value: str, share: float, shares: Sequence[float]) -> str:
        return f"PERCENTILE({value}, ARRAY({', '.join(map(str, shares))}))[{shares.index(share)}]"


class DatabricksConnection(WarehouseConnection):
    type: Literal["databricks"]
    host: Text
    http_path: Text
    token: Secret = Field(repr=False)
    catalog: Text | None = None
    schema_name: Text | None = Field(default=None, alias="schema")


@DatabricksConnection.served_by
class Databricks(Warehouse[DatabricksConnection]):
    title = "Databricks"
    dialect = DatabricksDialect()

    def _size(self, table: str) -> Any:
        return self.first(f"DESCRIBE DETAIL {self.relation(table)}").get("sizeinbytes")

    def _connect(self) -> Any:
        config = self.config
        return driver("databricks.sql", "databricks").connect(
            server_hostname=config.host.removeprefix("https://").rstrip("/"),
            http_path=config.http_path,
            access_token=config.token,
            catalog=config.catalog,
            schema=config.schema_name,
            session_configuration={
                "STATEMENT_TIMEOUT": str(config.timeout),
                "TIMEZONE": self.zone or "UTC",
            },
            user_agent_entry="tidegate",
            enable_telemetry=False,
        )

    def _resume(self, connection: Any) -> None:
        self._fetch(connection, "SELECT 1")

    def _fetch(self, connection: Any, sql: str) -> "pa.Table":
        with connection.cursor() as cursor:
            cursor.execute(sql)
            return cursor.fetchall_arrow()

    def _columns(self, connection: Any, relation: str) -> list[Column]:
        # A cursor's description calls both kinds of timestamp by one name.
        rows = self._fetch(connection, f"DESCRIBE QUERY SELECT * FROM {relation}").to_pydict()
        return [
            Column(
                name, _KINDS.get(type_name.partition("(")[0].partition(" ")[0], "other"), type_name
            )
            for name, type_name in zip(rows["col_name"], rows["data_type"], strict=True)
        ]

    def _is_passing(self, error: BaseException) -> bool:
        if "Invalid SessionHandle" in str(error) or isinstance(error, ConnectionError):
            return True
        errors = driver("databricks.sql.exc", "databricks")
        # The driver has retried for minutes already, or has been refused for good.
        lasting = (errors.MaxRetryDurationError, errors.NonRecoverableNetworkError)
        status = getattr(error, "context", {}).get("http-code")
        refused = isinstance(error, lasting) or status in (400, 401, 403, 404)
        return isinstance(error, errors.RequestError) and not refused
