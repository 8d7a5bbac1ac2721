"""A new monitor as a form holds it, and the errors that belong to one of its fields."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace

from tidegate.client import arguments
from tidegate.config.checks import AUTO, MATCHES, OF_A_SOURCE
from tidegate.errors import ConfigError, suggest
from tidegate.values.columns import TIMES, Column

KINDS = ("volume", "column", "nulls", "share", "ratio", MATCHES, *OF_A_SOURCE)
METRICS = (*arguments.COLUMN_METRICS, "p1", "p5", "p25", "p75", "p90", "p95", "p99", "p99.9")
COMPARISONS = ("=", "<>", "<", "<=", ">", ">=")


@dataclass(frozen=True)
class Draft:
    """A field that does not apply to its `kind`, or to a snapshot, is passed over."""

    connection: str = ""
    table: str = ""
    kind: str = "volume"
    column: str = ""
    metric: str = "null_count"
    further_columns: Sequence[str] = ()
    """For a metric that goes by the combinations of several."""
    comparison: str = "="
    value: str = ""
    divisor: str = ""
    freshness: str = AUTO
    other_stream: str = ""
    tolerance: str = ""
    timestamp: str = ""
    """Empty for snapshots."""
    timestamp_format: str = ""
    timestamp_timezone: str = ""
    unit: str = "DAY"
    timezone: str = "UTC"
    sensitivity: str = "medium"
    backfill: bool = False
    start: str = ""
    dimensions: Sequence[str] = ()
    totals: bool = False
    delay: str = ""
    early: str = ""
    complete_rows: str = ""
    display_name: str = ""
    name: str = ""


def fitted(draft: Draft, columns: Sequence[Column], *, snapshot: bool) -> tuple[Draft, list[str]]:
    """Move a draft to another table. Also return the columns that it named and that this lacks.

    `snapshot` says that it has no timestamp by choice.
    """
    known = {column.name for column in columns}
    named = draft.timestamp, draft.column, draft.divisor, *draft.further_columns, *draft.dimensions
    first_time = next((column.name for column in columns if column.kind in TIMES), "")
    moved = replace(
        draft,
        timestamp=draft.timestamp if snapshot or draft.timestamp in known else first_time,
        column=draft.column if draft.column in known else "",
        divisor=draft.divisor if draft.divisor in known else "",
        further_columns=[name for name in draft.further_columns if name in known],
        dimensions=[name for name in draft.dimensions if name in known],
    )
    return moved, [name for name in dict.fromkeys(named) if name and name not in known]


class FieldError(ConfigError):
    """One field of a form is wrong."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


_FIELD_OF_SETTING = {
    **{field.name: field.name for field in fields(Draft)},
    **dict.fromkeys(("metrics", "new_values", "max_series"), "column"),
    "where": "value",
    "matches": "other_stream",
    "complete_when": "complete_rows",
    "interval": "unit",
    "history_start": "start",
}
_PATH = re.compile(r"([\w.]+): ")
# Errors that lead with no setting, and the field that mends each.
_TELLING = {
    "timestamp_format": "timestamp_format",
    "timestamp_timezone": "timestamp_timezone",
    "^early ": "early",
    "^The column .* (times|epoch)": "timestamp",
    r"^[\w.]+\(.*\)|^[\w.]+ needs a numeric": "metric",
}


def require(field: str, name: str, known: Sequence[str], what: str) -> None:
    if name not in known:
        said = f"There is no {what} {name[:200]!r}.{suggest(name, known)}"
        raise FieldError(field, said if name else f"Choose a {what}.")


@contextmanager
def blaming(field: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise FieldError(field, str(error)) from None


@contextmanager
def by_field(stream: str) -> Iterator[None]:
    """Lay an error in a stream's settings on the field that gave the setting."""
    try:
        yield
    except FieldError:
        raise
    except ConfigError as error:
        text = re.sub(rf"^streams\.{re.escape(stream)}(\.|: )", "", str(error))
        path = _PATH.match(text)
        for key in reversed(path[1].split(".") if path else []):
            if key in _FIELD_OF_SETTING:
                raise FieldError(_FIELD_OF_SETTING[key], text.partition(": ")[2]) from None
        for sign, field in _TELLING.items():
            if re.search(sign, text):
                raise FieldError(field, text) from None
        raise ConfigError(text) from None
