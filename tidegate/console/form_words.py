"""What the forms call their fields, and errors in those words."""

import re
from dataclasses import dataclass

from tidegate.client.drafts import FieldError
from tidegate.errors import ConfigError, TidegateError, describe

LABELS = {
    "connection": "Connection",
    "table": "Table",
    "column": "Column to watch",
    "metric": "Metric",
    "further_columns": "Together with",
    "comparison": "Comparison",
    "value": "Value",
    "divisor": "Column to divide by",
    "freshness": "Oldest that the newest row may be",
    "other_stream": "Stream to compare with",
    "tolerance": "Tolerance",
    "timestamp": "Timestamp column",
    "timestamp_format": "Format of the times",
    "timestamp_timezone": "Zone of the column's values",
    "unit": "Bucket size",
    "timezone": "Time zone",
    "sensitivity": "Sensitivity",
    "start": "Start date",
    "dimensions": "Split by",
    "delay": "Delay",
    "early": "Early reads",
    "complete_rows": "Rows of a complete bucket",
    "display_name": "Display name",
    "name": "Stream name",
}

_REWORDED = {
    "Set timestamp_format to": "Give",
    "Set timestamp_timezone to": "Give",
    "timestamp_format says": "It says",
    "early has": "It has",
    "delay or recheck": "delay",
    "under `columns`, or in a view": "in a view",
    "in a query": "in a view",
    "differ in interval": "differ in bucket size",
    "timezone.": "time zone.",
    "Give both the same dimensions": "Split both by the same columns",
    "set totals: true on": "add totals to",
}
# What is in quotes is the person's own text.
_PHRASE = re.compile("|".join([r"'[^']*'", *map(re.escape, _REWORDED)]))


@dataclass(frozen=True)
class Problem:
    text: str
    field: str | None
    status: int

    @classmethod
    def of(cls, error: TidegateError) -> "Problem":
        text = _PHRASE.sub(lambda found: _REWORDED.get(found[0], found[0]), describe(error))
        field = error.field if isinstance(error, FieldError) and error.field in LABELS else None
        return cls(text, field, 400 if isinstance(error, ConfigError) else 502)
