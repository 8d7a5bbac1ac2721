"""Has a read's one GROUP BY give each series' values by age too, as further aggregates.

The rows and the groups stay as they are, and so does the order in which floats are added.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tidegate.rules.policy import Bucket
from tidegate.sources.sql.clauses import named
from tidegate.sources.sql.dialect import Dialect
from tidegate.sources.sql.timeline import Timeline
from tidegate.values.columns import NUMBERS

ARRIVED, DISPLACED = "tg_arrived", "tg_displaced"
"""The positions at which a row came, and at which one came that beats it under `unique_key`."""
UNTIMED = -(2**62)
"""Stands for a NULL arrival time, which is before any other."""


class _Line(NamedTuple):
    """From the bucket `number` on, a value that rises evenly."""

    number: int
    value: int
    rise: int


def flag_of(age: int) -> str:
    """Name the column that is 1 in the rows which a read at this age would have counted."""
    return f"tg_at{age}"


def arrived_by(arrival: Timeline, dialect: Dialect, now: float) -> str:
    position = arrival.rounded_up(dialect)
    if arrival.kind in NUMBERS:
        # NaN, or a number that is far too large, would fail the cast, and with it the read.
        sound = f"{arrival.sql} >= 0 AND {arrival.reached(dialect, now)}"
        position = f"CASE WHEN {sound} THEN {position} END"
    return f"COALESCE({position}, {UNTIMED})"


def flagged(
    rows: str,
    numbered: Sequence[tuple[int, Bucket]],
    ages: Sequence[int],
    arrival: Timeline,
    dialect: Dialect,
    *,
    keyed: bool,
) -> str:
    """Add a flag for each age to `rows`. It is NULL before the first of the `numbered` buckets."""
    flags = {}
    for age in ages:
        limits = [(n, arrival.position(bucket.end + age + 1) - 1) for n, bucket in numbered]
        limit = _by_bucket(_lines(limits), dialect)
        tests = [f"tg_bucket >= {numbered[0][0]}", f"{ARRIVED} <= {limit}"]
        tests += [f"({DISPLACED} IS NULL OR {DISPLACED} > {limit})"] * keyed
        flags[flag_of(age)] = f"CASE WHEN {' AND '.join(tests)} THEN 1 END"
    return f"SELECT *,\n  {named(flags)}\nFROM (\n{rows}\n) AS tg_arrivals"


def _lines(points: Sequence[tuple[int, int]]) -> list[_Line]:
    lines: list[_Line] = []
    for number, value in points:
        if lines and number == (last := lines[-1]).number + 1:
            lines[-1] = last._replace(rise=value - last.value)
        elif not lines or value != last.value + last.rise * (number - last.number):
            lines.append(_Line(number, value, 0))
    return lines


def _by_bucket(lines: Sequence[_Line], dialect: Dialect) -> str:
    if half := len(lines) // 2:
        early, late = _by_bucket(lines[:half], dialect), _by_bucket(lines[half:], dialect)
        return f"CASE WHEN tg_bucket < {lines[half].number} THEN {early} ELSE {late} END"
    number, value, rise = lines[0]
    steps = f"CAST(tg_bucket - {number} AS {dialect.bigint})"
    return f"{value} + {rise} * {steps}" if rise else str(value)
