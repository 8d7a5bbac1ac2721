"""Turns a draft into a stream's settings. No text of the person's becomes SQL or a path.

Each name must be one of the table's columns, and a value to compare with must be plain.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tidegate.client import arguments
from tidegate.client.assertions import check_title
from tidegate.client.drafts import COMPARISONS, KINDS, Draft, FieldError, blaming, require
from tidegate.config.checks import AUTO, FRESHNESS, MATCHES, NEW_VALUES, OF_A_SOURCE, SCHEMA
from tidegate.metrics import Metric
from tidegate.metrics.formulas import FORMULAS, percentile
from tidegate.values.columns import NUMBERS, TIMES, Column

Settings = dict[str, Any]

_NUMBER = r"-?[0-9]{1,30}(\.[0-9]{1,30})?"
# Engines differ in how they escape the first two, and Spark expands ${name} even inside quotes.
_UNSAFE = re.compile(r"['\\{}]")


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    quote: Callable[[str], str]
    """Spells a column's name in its engine's SQL."""

    def column(self, field: str, name: str) -> Column:
        require(field, name, [column.name for column in self.columns], "column")
        return next(column for column in self.columns if column.name == name)


def settings_of(draft: Draft, table: Table) -> tuple[str, Settings]:
    """Return a title for what it watches, and all settings but its source, names and history."""
    require("kind", draft.kind, KINDS, "kind of monitor")
    settings = _buckets(draft, table)
    if draft.kind in OF_A_SOURCE:
        title, own = _check(draft, table)
        return title, {**settings, **own, "allow_empty": True}
    title, own = _measure(draft, table)
    settings |= {**own, "detect": {"sensitivity": draft.sensitivity}}
    dimensions = [table.column("dimensions", name).name for name in draft.dimensions]
    settings |= {"dimensions": dimensions, "totals": draft.totals and bool(dimensions)}
    return title, settings | _waiting(draft)


def grid_of(unit: str, timezone: str) -> Settings:
    with blaming("unit"):
        interval = arguments.duration({"unit": unit}, "bucket_interval", least=1, months=True)
    return {"interval": interval, "timezone": timezone.strip()}


def _buckets(draft: Draft, table: Table) -> Settings:
    settings = grid_of(draft.unit, draft.timezone)
    if not draft.timestamp:
        if draft.kind == FRESHNESS:
            raise FieldError("timestamp", "Freshness needs a timestamp column.")
        return {**settings, "snapshot": True}
    column = table.column("timestamp", draft.timestamp)
    settings["timestamp"] = column.name
    if column.kind not in TIMES and (pattern := draft.timestamp_format.strip()):
        settings["timestamp_format"] = _plain("timestamp_format", pattern)
    if column.kind not in ("zoned", "date") and (zone := draft.timestamp_timezone.strip()):
        settings["timestamp_timezone"] = zone
    return settings


def _check(draft: Draft, table: Table) -> tuple[str, Settings]:
    if draft.kind == SCHEMA:
        return check_title(SCHEMA), {"checks": {SCHEMA: {}}}
    if draft.kind == NEW_VALUES:
        name = table.column("column", draft.column).name
        settings = {"dimensions": [name], "checks": {NEW_VALUES: [name]}}
        return check_title(NEW_VALUES, column=name), settings
    if draft.freshness.strip().lower() not in ("", AUTO):
        return check_title(FRESHNESS), {"checks": {FRESHNESS: draft.freshness}}
    checks = {FRESHNESS: AUTO, "sensitivity": draft.sensitivity}
    return check_title(FRESHNESS, learns=True), {"checks": checks}


def _measure(draft: Draft, table: Table) -> tuple[str, Settings]:
    if draft.kind == "volume":
        return "row_count", {}
    if draft.kind == "nulls":
        return "nulls", {"metrics": ["null_percentage(*)"]}
    if draft.kind == MATCHES:
        if not draft.other_stream:
            raise FieldError("other_stream", "Choose a stream.")
        check = {"stream": draft.other_stream, "tolerance": draft.tolerance.strip() or 0}
        return f"against {draft.other_stream}", {"checks": {MATCHES: check}}
    column = table.column("column", draft.column)
    if draft.kind == "share":
        test = f"{draft.comparison} {_literal(draft, column)}"
        where = f"{table.quote(column.name)} {test}"
        part = {"name": "matching_rows", "metric": "row_count", "where": where, "detect": False}
        share = {"name": "share", "ratio": ["matching_rows", "row_count"]}
        return f"share with {column.name} {test}", {"metrics": [share, part]}
    if draft.kind == "ratio":
        divisor = table.column("divisor", draft.divisor)
        sums = [_spelt("column", "sum", [column]), _spelt("divisor", "sum", [divisor])]
        return " over ".join(sums), {"metrics": [{"name": "ratio", "ratio": sums}]}
    metric = _spelt("metric", draft.metric, [column, *_further(draft, table)])
    return metric, {"metrics": [metric]}


def _further(draft: Draft, table: Table) -> list[Column]:
    if draft.metric not in FORMULAS or not FORMULAS[draft.metric].combines:
        return []
    names = (name for name in draft.further_columns if name != draft.column)
    return [table.column("further_columns", name) for name in names]


def _spelt(field: str, function: str, columns: Sequence[Column]) -> str:
    """Spell a metric as the file does, and as the SDK does if it has one column."""
    first = columns[0]
    if not (formula := percentile(function)):
        require(field, function, arguments.COLUMN_METRICS, "metric")
        formula = FORMULAS[function]
    if formula.input == "number" and first.kind not in (*NUMBERS, "boolean"):
        raise FieldError(field, f"{function} needs numbers, and {first.name!r} holds none.")
    model = function if function in FORMULAS else "sum"
    names = [arguments.column_metric(c.name, model)[len(model) + 1 : -1] for c in columns]
    with blaming(field):
        return Metric.parse(f"{function}({', '.join(names)})").name


def _literal(draft: Draft, column: Column) -> str:
    value = draft.value.strip()
    require("comparison", draft.comparison, COMPARISONS, "comparison")
    if column.kind == "text":
        return f"'{_plain('value', value)}'"
    if column.kind not in (*NUMBERS, "boolean"):
        raise FieldError("column", "Choose a column of numbers, text or booleans.")
    spelling, what = (_NUMBER, "a number, such as 500 or 0.5")
    if column.kind == "boolean":
        spelling, what = "true|false", "true or false"
    if not re.fullmatch(spelling, value.lower()):
        raise FieldError("value", f"To compare with {column.name!r}, give {what}.")
    return value.lower()


def _plain(field: str, text: str) -> str:
    if _UNSAFE.search(text) or not text.isprintable() or len(text) > 100:
        raise FieldError(field, "It takes up to 100 characters, and none of ' \\ { }.")
    return text


def _waiting(draft: Draft) -> Settings:
    settings: Settings = {"delay": draft.delay.strip() or 0}
    if draft.timestamp:
        settings["early"] = draft.early.replace(",", " ").split()
        if draft.complete_rows.strip():
            settings["complete_when"] = {"rows": draft.complete_rows}
    return settings
