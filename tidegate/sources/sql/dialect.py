"""The few places where SQL engines differ. The defaults are standard SQL."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from tidegate.errors import ConfigError
from tidegate.metrics.bins import HASH_DIGITS
from tidegate.metrics.records import End
from tidegate.values.columns import Column, Kind

MICROSECONDS = 1_000_000

_DATE, _CLOCK = r"\d{4}-\d\d-\d\d", r"[T ]\d\d:\d\d(:\d\d(\.\d+)?)?"
ISO_SPELLINGS: dict[Kind, str] = {
    "date": _DATE,
    "naive": f"{_DATE}({_CLOCK})?",
    "zoned": rf"{_DATE}{_CLOCK}(Z| UTC|[+-]\d\d(:?\d\d)?| [A-Z][A-Za-z]+(/[A-Za-z0-9_+-]+)+)",
}

_NAME_PART = re.compile(r'"((?:[^"]|"")+)"|`((?:[^`]|``)+)`|([^."`]+)')


class Dialect:
    double = "DOUBLE"
    bigint = "BIGINT"
    string = "VARCHAR"
    has_grouping_sets = True
    has_booleans = True
    """If not, a condition gives 0 or 1."""

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def fold(self, name: str) -> str:
        """Return the name that the engine understands when it is written without quotes."""
        return name

    def name_parts(self, table: str) -> list[str]:
        """Split `schema.table`. A part in double quotes or backticks is taken as it stands."""
        matches = list(_NAME_PART.finditer(table))
        whole = ".".join(match[0] for match in matches) == table and table.isprintable()
        if not whole or not 0 < len(matches) <= 3 or not all(m[0].strip() for m in matches):
            raise ConfigError(
                f"table: {table[:200]!r} is not a table's name, such as shop.orders. "
                "For SQL, use query."
            )
        return [
            (match[1] or "").replace('""', '"')
            or (match[2] or "").replace("``", "`")
            or self.fold(match[3].strip())
            for match in matches
        ]

    def table(self, table: str) -> str:
        return ".".join(map(self.quote, self.name_parts(table)))

    def table_name(self, parts: Iterable[str]) -> str:
        """Undo `name_parts`, with quotes only where they are needed."""
        return ".".join(
            part if part.isidentifier() and self.fold(part) == part else Dialect().quote(part)
            for part in parts
        )

    def reference(self, column: Column) -> str:
        return column.sql or self.quote(column.name)

    def value(self, column: Column) -> str:
        """Read a column for a dimension or a metric, so that only equal values compare equal."""
        return self.reference(column)

    def dimension(self, column: Column) -> Column:
        """Return a column as a dimension takes it."""
        return column

    def no_such_day(self, value: str) -> str | None:
        """Return the test for a date such as 2024-03-00, or None if the engine holds none."""
        return None

    def moment(self, reading: datetime, kind: Kind) -> str:
        """Spell a timestamp. The reading is in UTC for the kind `zoned`."""
        if kind == "zoned":
            return f"TIMESTAMP WITH TIME ZONE '{reading}+00:00'"
        return f"TIMESTAMP '{reading}'"

    def ticks(self, value: str, kind: Kind) -> tuple[str, int]:
        """Return a timestamp as a number since 1970, and how many of its units make a second."""
        raise NotImplementedError

    def in_order(self, value: str, kind: Kind) -> str:
        """Return what sorts timestamps to the microsecond, and no finer."""
        return self.ticks(value, kind)[0]

    def days(self, value: str) -> str:
        """Return a date as days since 1970."""
        return f"({value} - DATE '1970-01-01')"

    def divide(self, number: str, by: int) -> str:
        """Divide a number that is not negative, and round down."""
        return f"CAST(FLOOR({number} / {by}) AS {self.bigint})"

    def finite(self, value: str, column: Column) -> str | None:
        """Return the test that NaN and infinity fail, or None if the type has neither."""
        return f"{value} - {value} = 0" if column.kind == "float" else None

    def zero_or_one(self, boolean: str) -> str:
        return f"CASE WHEN {boolean} THEN 1 WHEN NOT {boolean} THEN 0 END"

    def summand(self, value: str, column: Column) -> str:
        """Widen an integer or a decimal, so that its sum is exact and cannot overflow."""
        return f"CAST({value} AS DECIMAL(38, 0))" if column.kind == "integer" else value

    def median(self, value: str) -> str | None:
        """Return the exact median as an aggregate, or None to have it found by ranking values."""
        return f"MEDIAN({value})"

    def percentile(self, value: str, share: float, shares: Sequence[float]) -> str:
        """Return an exact, interpolated percentile, for an engine that has a `median`.

        `shares` are all that the query asks of this value, in case they can be found together.
        """
        return f"PERCENTILE_CONT({share}) WITHIN GROUP (ORDER BY {value})"

    def at_end(self, value: str, time: str, end: End) -> str | None:
        """Return the aggregate that finds the earliest or the latest double that is not NULL.

        Returns None to have it found by ranking values.
        """
        return None

    def count_distinct(self, values: Mapping[str, Column], test: str) -> str:
        """Count the combinations of several values, in the rows that pass a test."""
        first, *others = values
        return f"COUNT(DISTINCT CASE WHEN {test} THEN {first} END, {', '.join(others)})"

    def text(self, value: str, column: Column) -> str:
        return value if column.kind == "text" else f"CAST({value} AS {self.string})"

    def hash(self, value: str, column: Column) -> str:
        """Return a number below `bins.HASHES` that equal values share, or NULL for NULL."""
        # Adding zero makes 0 of -0.
        return self.digest(self.text(f"({value} + 0)" if column.kind == "float" else value, column))

    def digest(self, text: str) -> str:
        """Return the first `HASH_DIGITS` digits of the digest of UTF-8 text, as an integer."""
        return f"CAST(CONV(SUBSTR(MD5({text}), 1, {HASH_DIGITS}), 16, 10) AS {self.bigint})"

    def parse_time(self, text: str, pattern: str | None, kind: Kind) -> str | None:
        """Read text by a strftime pattern, or as ISO 8601, giving NULL where it does not fit.

        Returns None if the engine cannot.
        """
        return None

    def length(self, text: str) -> str:
        """Count characters, not bytes."""
        return f"LENGTH({text})"

    def exact(self, value: str, column: Column) -> str:
        """Return `value` so that text compares and sorts by its bytes, whatever its collation."""
        return value

    def identity(self, value: str, column: Column) -> str:
        """Return the terms of a PARTITION BY over rows, which only equal values share."""
        return self.exact(value, column)

    def descending(self, value: str, column: Column) -> str:
        """Return the terms of an ORDER BY that has NaN first and NULL last."""
        return f"{self.exact(value, column)} DESC NULLS LAST"

    def varying(self, value: str, test: str) -> str:
        """Return `value` in a form that a window takes. Only rows that pass `test` need it."""
        return value

    def before_grouping(self, select: str) -> str:
        """Return the SELECT that feeds GROUP BY, with any hint that the planner needs."""
        return select

    def partition(self, value: str, column: Column) -> str:
        """Return a group's key in a form that PARTITION BY takes. `tg_rows` counts the group."""
        return value
