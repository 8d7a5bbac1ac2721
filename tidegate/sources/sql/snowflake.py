"""Snowflake, through snowflake-connector-python."""

from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, model_validator

from tidegate.config.drivers import driver
from tidegate.config.fields import Port, Secret, Text
from tidegate.errors import ConfigError
from tidegate.metrics.bins import HASHES
from tidegate.sources.sql.dialect import MICROSECONDS, Dialect
from tidegate.sources.sql.warehouse import (
    CONNECT_TIMEOUT,
    Warehouse,
    WarehouseConnection,
    empty_result,
    no_rows,
)
from tidegate.values.columns import Column, Kind

if TYPE_CHECKING:
    import pyarrow as pa

_KINDS: dict[str, Kind] = {
    "REAL": "float",
    "TEXT": "text",
    "DATE": "date",
    "TIMESTAMP": "naive",
    "TIMESTAMP_NTZ": "naive",
    "TIMESTAMP_LTZ": "zoned",
    "TIMESTAMP_TZ": "zoned",
    "BOOLEAN": "boolean",
}
# The session is gone or has expired, or the connection was closed.
_PASSING_CODES = (390111, 390112, 390114, 250002)
_PASSING_ERRORS = (
    "OperationalError",
    "InternalServerError",
    "ServiceUnavailableError",
    "GatewayTimeoutError",
    "BadGatewayError",
    "TooManyRequests",
    "OtherHTTPRetryableError",
)
_PLAIN_SETTINGS = {"account", "user", "password", "token", "warehouse", "role", "database"}


class SnowflakeDialect(Dialect):
    def fold(self, name: str) -> str:
        return name.upper()

    def moment(self, reading: datetime, kind: Kind) -> str:
        # A plain TIMESTAMP means whatever the account's TIMESTAMP_TYPE_MAPPING says.
        if kind == "zoned":
            return f"CAST('{reading}+00:00' AS TIMESTAMP_TZ)"
        return f"CAST('{reading}' AS TIMESTAMP_NTZ)"

    def ticks(self, value: str, kind: Kind) -> tuple[str, int]:
        return f"DATE_PART(epoch_microsecond, {value})", MICROSECONDS

    def divide(self, number: str, by: int) -> str:
        # A quotient is rounded to six places, which would move a bucket's last rows to the next.
        return f"CAST(({number} - MOD({number}, {by})) / {by} AS BIGINT)"

    def hash(self, value: str, column: Column) -> str:
        # The text of a float or a time is cut short, by the account's formats.
        return f"CASE WHEN {value} IS NOT NULL THEN MOD(ABS(HASH({value})), {HASHES}) END"

    def exact(self, value: str, column: Column) -> str:
        return f"TO_BINARY({value}, 'UTF-8')" if column.kind == "text" else value

    def summand(self, value: str, column: Column) -> str:
        return f"CAST({value} AS NUMBER(38, {column.type.rstrip(')').rpartition(',')[2]}))"


class SnowflakeConnection(WarehouseConnection):
    type: Literal["snowflake"]
    account: Text
    user: Text
    password: Secret | None = Field(default=None, repr=False)
    token: Secret | None = Field(default=None, repr=False)
    private_key: Secret | None = Field(default=None, repr=False)
    private_key_passphrase: Secret | None = Field(default=None, repr=False)
    warehouse: Text | None = None
    role: Text | None = None
    database: Text | None = None
    # `schema` is taken by pydantic.
    schema_name: Text | None = Field(default=None, alias="schema")
    host: Text | None = None
    port: Port | None = None
    protocol: Literal["https", "http"] = "https"

    @model_validator(mode="after")
    def _one_way_in(self) -> Self:
        if sum(map(bool, (self.password, self.token, self.private_key))) != 1:
            raise ConfigError("Give one of private_key, token and password.")
        return self


@SnowflakeConnection.served_by
class Snowflake(Warehouse[SnowflakeConnection]):
    title = "Snowflake"
    dialect = SnowflakeDialect()

    def _size(self, table: str) -> Any:
        *_, database, schema, name = None, None, *self.dialect.name_parts(table)
        catalog = f"{self.dialect.quote(database)}." if database else ""
        return self.first(
            f"SELECT bytes FROM {catalog}information_schema.tables "
            f"WHERE table_name = {_literal(name)} "
            f"AND table_schema = {_literal(schema) if schema else 'CURRENT_SCHEMA()'}"
        ).get("bytes")

    def _connect(self) -> Any:
        connector, config = driver("snowflake.connector", "snowflake"), self.config
        settings = config.model_dump(
            include={*_PLAIN_SETTINGS, "schema_name", "host", "port", "protocol"},
            exclude_none=True,
            by_alias=True,
        )
        if config.token:
            settings["authenticator"] = "PROGRAMMATIC_ACCESS_TOKEN"
        if config.private_key:
            from cryptography.hazmat.primitives.serialization import load_pem_private_key

            phrase = config.private_key_passphrase
            pem = config.private_key.replace("\\n", "\n").encode()
            settings["private_key"] = load_pem_private_key(pem, phrase.encode() if phrase else None)
        return connector.connect(
            **settings,
            login_timeout=CONNECT_TIMEOUT,
            network_timeout=config.timeout + CONNECT_TIMEOUT,
            arrow_number_to_decimal=True,
            # The driver would otherwise probe each cloud's metadata address.
            platform_detection_timeout_seconds=0.0,
            session_parameters={
                "QUERY_TAG": f"tidegate {self.label}",
                "STATEMENT_TIMEOUT_IN_SECONDS": config.timeout,
                "TIMEZONE": self.zone or "UTC",
            },
        )

    def _resume(self, connection: Any) -> None:
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1", timeout=CONNECT_TIMEOUT)

    def _fetch(self, connection: Any, sql: str) -> "pa.Table":
        import pyarrow as pa

        with connection.cursor() as cursor:
            # The session may have been opened for another stream.
            tag = {"QUERY_TAG": f"tidegate {self.label}"}
            cursor.execute(sql, timeout=self.config.timeout, _statement_params=tag)
            # `fetch_arrow_all` needs pandas, and fails on chunks that differ in their types.
            if chunks := list(cursor.fetch_arrow_batches(force_microsecond_precision=True)):
                # Each has the smallest integer type that its own values fit.
                return pa.concat_tables(chunks, promote_options="permissive")
            return empty_result([field.name for field in cursor.description])

    def _columns(self, connection: Any, relation: str) -> list[Column]:
        type_names = driver("snowflake.connector.constants", "snowflake").FIELD_ID_TO_NAME
        with connection.cursor() as cursor:
            fields = cursor.execute(no_rows(relation), timeout=self.config.timeout).description
        columns = []
        for field in fields:
            name = type_names[field.type_code]
            kind = _KINDS.get(name, "other")
            if name == "FIXED":
                kind = "decimal" if field.scale else "integer"
                name = f"NUMBER({field.precision},{field.scale or 0})"
            columns.append(Column(field.name, kind, name))
        return columns

    def _is_passing(self, error: BaseException) -> bool:
        return (
            type(error).__name__ in _PASSING_ERRORS
            or getattr(error, "errno", None) in _PASSING_CODES
            or isinstance(error, ConnectionError)
        )


def _literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"
