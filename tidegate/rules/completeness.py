"""What `complete_when` says of a bucket."""

from math import ceil, isnan
from typing import NamedTuple


class Answer(NamedTuple):
    met: bool
    why: str
    """What the bucket lacks, or else what shows that it is complete."""
    declared: bool = False
    """Whether its producer says that it is complete, by a marker or a query."""


def by_producer(complete: bool, why: str) -> Answer:
    return Answer(complete, why, complete)


def by_count(rows: int, least: int) -> Answer:
    if rows < least:
        return Answer(False, f"it has {rows:,} of the {least:,} rows that complete_when asks for")
    return Answer(True, f"it has at least {least:,} row(s)")


def by_band(rows: int, lower: float) -> Answer:
    """`lower` is the bottom of the band of the bucket's row count, or NaN if it has none."""
    if isnan(lower):
        return Answer(True, "there is no band yet, so `rows: expected` could not hold it back")
    if rows < lower:
        return Answer(False, f"it has {rows:,} row(s), and at least {ceil(lower):,} are expected")
    return Answer(True, "it has as many rows as expected")
