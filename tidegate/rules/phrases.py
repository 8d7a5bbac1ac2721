"""How alerts and incidents speak of times, numbers and anomalies."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from tidegate.rules.grid import Grid
from tidegate.rules.labels import series_label
from tidegate.rules.levels import MARK

_LONGEST_NAME, _DIGITS = 120, 6


def anomaly(grid: Grid, point: Mapping[str, Any]) -> str:
    """Describe a row of the listing of anomalies."""
    return _outside(grid, point, f"was {number(point['value'], _digits(point))}")


def early_warning(grid: Grid, point: Mapping[str, Any], others: int, *, adds_up: bool) -> str:
    """Describe a point whose `value` is an estimate, with its `range`."""
    value, lo, hi = (number(each, _digits(point)) for each in (point["value"], *point["range"]))
    said = [_outside(grid, point, f"is estimated at {value} ({lo} to {hi})")]
    if adds_up and _is_low(point) and point["lower"] > 0:
        said.append("The rows are either missing or late.")
    if others:
        said.append(f"That bucket has {others:,} more such estimate{'s' * (others > 1)}.")
    return " ".join(["Early warning:", *said])


def cause(dimensions: Mapping[str, object], share: float, *, quoted: bool = False) -> str:
    return f"{short(series_label(dimensions, quoted=quoted))} ({share:.0%})"


def _subject(metric: str, key: str) -> str:
    values = json.loads(key)
    series = short(series_label(values, quoted=True))
    return short(metric) + (f" ({series})" if MARK in values else series and f" where {series}")


def _is_low(point: Mapping[str, Any]) -> bool:
    return point["lower"] is not None and bool(point["value"] < point["lower"])


def _digits(point: Mapping[str, Any]) -> int:
    """Return how many it takes to tell a value from the bound that it has crossed."""
    value, bound = point["value"], point["lower" if _is_low(point) else "upper"]
    return next((n for n in range(_DIGITS, 17) if number(value, n) != number(bound, n)), 17)


def _outside(grid: Grid, point: Mapping[str, Any], what: str) -> str:
    side, bound = ("below", point["lower"]) if _is_low(point) else ("above", point["upper"])
    usual, digits = point["expected"], _digits(point)
    expected = "" if usual is None else f" (expected {number(usual, digits)})"
    return (
        f"{_subject(point['metric'], point['dimensions'])} {what} for "
        f"{when(grid, point['start'].timestamp())}, {side} {number(bound, digits)}{expected}."
    )


def short(text: str, longest: int = _LONGEST_NAME) -> str:
    line = " ".join(text.split())
    return line if len(line) <= longest else f"{line[: longest - 1]}…"


def number(value: float, digits: int = _DIGITS) -> str:
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:,.{digits}g}"


def when(grid: Grid, instant: float, *, exact: bool = False) -> str:
    local, day = grid.local(instant), grid.date_of(instant)
    if not exact and grid.in_days and day != grid.date_of(instant - 1):
        return day.isoformat()
    clock = local.isoformat(" ", "seconds" if local.second else "minutes")
    at = datetime.fromtimestamp(instant, ZoneInfo(grid.timezone))
    offset = f" {utc_offset(at)}" if repeats(at) else ""
    return f"{clock}{offset} {grid.timezone}"


def repeats(at: datetime) -> bool:
    """Whether the clocks of its zone show this time twice."""
    return at.replace(fold=0).utcoffset() != at.replace(fold=1).utcoffset()


def utc_offset(at: datetime) -> str:
    return f"UTC{at.isoformat(timespec='seconds')[19:]}"
