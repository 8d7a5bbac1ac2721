"""Completeness against delay."""

from dataclasses import dataclass
from fractions import Fraction
from math import ceil

import numpy as np

from tidegate.rules.durations import DAY, HOUR, MINUTE
from tidegate.rules.spans import END
from tidegate.steps.late.evidence import Evidence
from tidegate.values.arrays import Integers

ROUND_DELAYS = (
    *(0, 10, 30),
    *(minutes * MINUTE for minutes in (1, 5, 15, 30)),
    *(hours * HOUR for hours in (1, 2, 4, 8, 12)),
    *(days * DAY for days in (1, 2, 4, 7, 14, 28)),
)


@dataclass(frozen=True)
class Step:
    """The share of rows, and of whole buckets, that a first read after this delay would find."""

    delay_seconds: int
    row_share: float
    bucket_share: float


class Curve:
    """That of the buckets whose snaps lie in `[lo, hi)`, of which one at least must have rows."""

    def __init__(self, evidence: Evidence, lo: int = -END, hi: int = END) -> None:
        some = slice(*np.searchsorted(evidence.snaps, [lo, hi]))
        snaps, self._rows = evidence.snaps[some], evidence.rows[some]
        # A delay counts from the snap, which is the bucket's end unless `latency` sets it back.
        lateness = np.maximum(evidence.arrived[some] - snaps, 0)
        self._by_bucket: Integers = lateness
        order = np.argsort(lateness, kind="stable")
        self._lateness, self._taken = lateness[order], np.cumsum(self._rows[order])
        self.snaps, self._firsts = np.unique(snaps, return_index=True)
        self.first_rows: Integers = lateness[self._firsts]
        self._last_rows = np.maximum.reduceat(lateness, self._firsts)
        self.rows = int(self._taken[-1])

    def delay_for(self, target: float) -> int:
        # In floats, 0.07 of 100 rows is a little more than 7.
        needed = ceil(Fraction(str(target)) * self.rows)
        return int(self._lateness[np.searchsorted(self._taken, needed)])

    def own_delays(self, target: float) -> Integers:
        """Return the delay that each bucket needs, to have that share of its own rows."""
        taken, whole = np.cumsum(self._rows), np.add.reduceat(self._rows, self._firsts)
        needed = np.cumsum(whole) - whole + np.ceil(whole * target).astype(np.int64)
        places: Integers = np.searchsorted(taken, needed)
        return self._by_bucket[places]

    def at(self, delay: int) -> Step:
        arrived = np.searchsorted(self._lateness, delay, "right")
        rows = int(self._taken[arrived - 1]) if arrived else 0
        return Step(delay, rows / self.rows, float(np.mean(self._last_rows <= delay)))

    def steps(self, *delays: int) -> list[Step]:
        longest = self.delay_for(1)
        # Seconds are of no interest where rows are hours late.
        useful = [d for d in ROUND_DELAYS if d < longest and (not d or d * 200 >= delays[-1])]
        return [self.at(delay) for delay in sorted({*useful, *delays, longest})]
