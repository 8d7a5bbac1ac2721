"""The SQL and the types that MySQL and MariaDB share."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import TYPE_CHECKING, Any

from tidegate.metrics.bins import HASH_DIGITS
from tidegate.sources.sql.dialect import MICROSECONDS, Dialect
from tidegate.values.columns import TIMES, Column, Kind

if TYPE_CHECKING:
    import pyarrow as pa

# By the protocol's type codes. The rest are strings.
_TYPES: dict[int, tuple[Kind, str]] = {
    1: ("integer", "tinyint"),
    2: ("integer", "smallint"),
    3: ("integer", "int"),
    4: ("float", "float"),
    5: ("float", "double"),
    6: ("other", "null"),
    7: ("zoned", "timestamp"),
    8: ("integer", "bigint"),
    9: ("integer", "mediumint"),
    10: ("date", "date"),
    11: ("other", "time"),
    12: ("naive", "datetime"),
    13: ("integer", "year"),
    16: ("integer", "bit"),
    245: ("other", "json"),
    246: ("decimal", "decimal"),
}
_BINARY_CHARSET, _UNSIGNED = 63, 32


class MySQLDialect(Dialect):
    """For a session in UTC, where a TIMESTAMP reads and compares as its instant."""

    bigint = "SIGNED"
    string = "CHAR"
    has_grouping_sets = False
    has_booleans = False

    def digest(self, text: str) -> str:
        # MySQL 9.6 has MD5 only in an optional component.
        digits = f"SUBSTR(SHA2({text}, 256), 1, {HASH_DIGITS})"
        return f"CAST(CONV({digits}, 16, 10) AS {self.bigint})"

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def value(self, column: Column) -> str:
        value = super().value(column)
        if column.kind in TIMES:
            return f"CASE WHEN {self.no_such_day(value)} THEN NULL ELSE {value} END"
        if column.kind in ("text", "other"):
            # A collation takes a, A, á and "a " for one value. Even a binary one ignores the space.
            text = f"HEX({value})" if column.type == "binary" else value
            return f"CAST(CONVERT({text} USING utf8mb4) AS BINARY)"
        if column.type in ("bit", "year"):
            return f"CAST({value} AS UNSIGNED)"
        # A FLOAT is sent with six digits, which two values may share.
        return f"CAST({value} AS DOUBLE)" if column.type == "float" else value

    def no_such_day(self, value: str) -> str:
        day = f"DAYOFMONTH({value})"
        overrun = f"{day} > 28 AND {day} > DAYOFMONTH(LAST_DAY({value}))"
        return f"({day} = 0 OR MONTH({value}) = 0 OR {overrun})"

    def moment(self, reading: datetime, kind: Kind) -> str:
        return f"TIMESTAMP '{reading}'"

    def ticks(self, value: str, kind: Kind) -> tuple[str, int]:
        # UNIX_TIMESTAMP ends at 1970 and 2038.
        return f"TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', {value})", MICROSECONDS

    def days(self, value: str) -> str:
        return f"DATEDIFF({value}, DATE '1970-01-01')"

    def divide(self, number: str, by: int) -> str:
        # `/` rounds to four decimals, which puts a bucket's last moments into the next.
        return f"({number} DIV {by})"

    def finite(self, value: str, column: Column) -> None:
        return None

    def zero_or_one(self, boolean: str) -> str:
        # It is a TINYINT(1), in which some tables keep other small numbers.
        return boolean

    def summand(self, value: str, column: Column) -> str:
        return value

    def median(self, value: str) -> None:
        return None

    def text(self, value: str, column: Column) -> str:
        if column.kind == "boolean":
            number = super().text(value, column)
            return f"CASE {value} WHEN 0 THEN 'false' WHEN 1 THEN 'true' ELSE {number} END"
        return value if column.kind == "other" else super().text(value, column)

    def descending(self, value: str, column: Column) -> str:
        # There is no NULLS LAST, and no need: NULL is the least value.
        return f"{value} DESC"

    def length(self, text: str) -> str:
        return f"CHAR_LENGTH(CONVERT({text} USING utf8mb4))"


def column_of(field: Any) -> Column:
    """Return the column that the server describes in a result."""
    kind, name = _TYPES.get(field.type_code, ("text", "text"))
    if kind == "text" and field.charsetnr == _BINARY_CHARSET:
        return Column(field.name, "other", "binary")
    if name in ("tinyint", "bit") and field.length == 1:
        # BOOLEAN is another name for TINYINT(1).
        return Column(field.name, "boolean", "boolean" if name == "tinyint" else name)
    return Column(field.name, kind, name)


def to_array(values: Sequence[Any], field: Any) -> "pa.Array":
    import pyarrow as pa

    kind = column_of(field).kind
    if kind in TIMES:
        moment = pa.timestamp("us", "UTC" if kind == "zoned" else None)
        # The driver leaves a zero date as text.
        days = [value if isinstance(value, date) else None for value in values]
        return pa.array(days, pa.date32() if kind == "date" else moment)
    if kind in ("integer", "boolean"):
        numbers = [int.from_bytes(v) if isinstance(v, bytes) else v for v in values]
        return pa.array(numbers, pa.uint64() if field.flags & _UNSIGNED else pa.int64())
    if kind == "float":
        return pa.array(values, pa.float64())
    # Decimals too: Arrow's have a limited precision.
    texts = [v if v is None or isinstance(v, bytes) else str(v) for v in values]
    return pa.array(texts, pa.string())
