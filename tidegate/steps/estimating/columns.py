"""Lays reads out by bucket and age, so that each is compared only with reads of a like age."""

from collections.abc import Collection, Iterable, Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidegate.config.stream import StreamConfig
from tidegate.rules.early import ON_TIME
from tidegate.store.early import Read

_ENOUGH_PEERS, _RECENT_BUCKETS = 24, 168
_RECENT_READS = 9


class Age(NamedTuple):
    listed: int
    true: float

    @classmethod
    def of(cls, read: Read) -> "Age":
        return cls(read.age_seconds, read.read_at - read.end)

    def is_like(self, other: "Age") -> bool:
        least = min(self.true, other.true)
        near = abs(self.true - other.true) <= max(min(ON_TIME, least / 4), least / 50)
        return near or self.listed == other.listed


class Between(NamedTuple):
    """A late read with too few like it, which is taken for one at the age before, and after."""

    before: Age
    after: Age | None
    """None for the final age."""
    way: float
    """How far from the one to the other it was made."""


class Layout(NamedTuple):
    times: NDArray[np.datetime64]
    ages: NDArray[np.timedelta64]
    cells: NDArray[np.intp]
    """By bucket and age: a read's place among all that were given, or -1."""
    places: dict[Read, tuple[int, int]]
    """The bucket and the age of each read that is to be estimated."""


def finals(reads: Iterable[Read], age: int) -> dict[int, Read]:
    """Return, by bucket, the first read that stands for its value at a due or a recheck's age."""
    found: dict[int, Read] = {}
    for read in reads:
        overtook = read.kind != "gathered" and read.read_at - read.end >= age
        if read.kind != "early" and (read.age == age or overtook):
            found[read.snap] = min(found.get(read.snap, read), read, key=lambda r: r.read_at)
    return found


class Columns:
    """The ages at which some new reads are compared with the past, towards one final age."""

    def __init__(
        self, stream: StreamConfig, new: Collection[Read], reads: Sequence[Read], final_age: int
    ) -> None:
        self._stream, self._reads, self._final_age = stream, reads, final_age
        self.finals = finals(reads, final_age)
        self._open = {
            read: Age.of(read)
            for read in reads
            if (last := self.finals.get(read.snap)) is None or read.read_at < last.read_at
        }
        recent = set(sorted(self.finals)[-_RECENT_BUCKETS:])
        self._taught = [age for read, age in self._open.items() if read.snap in recent]
        self.own: dict[Read, Age] = {}
        self.between: dict[Read, Between] = {}
        self.closing = [read for read in new if self.finals.get(read.snap) == read]
        for read in new:
            if read in self._open:
                self._place(read)
        self._usual = [self._usual_age(age) for age in stream.ages if age < final_age]

    def used(self) -> set[Read]:
        """Return the reads that some layout may have."""
        around = (age for late in self.between.values() for age in late[:2] if isinstance(age, Age))
        ages = {*self.own.values(), *around, *self._usual}
        alike = {age for age in set(self._open.values()) if any(map(age.is_like, ages))}
        others = (read for read, age in self._open.items() if age in alike)
        return {*self.finals.values(), *self.own, *self.between, *others}

    def lay(self, taken_for: dict[Read, Age]) -> Layout:
        """Lay out the past, with each of some new reads as the newest of its bucket."""
        columns: list[Age] = []
        for age in (*taken_for.values(), *self._usual):
            if not any(map(age.is_like, columns)):
                columns.append(age)
        columns.sort()
        column_of = {
            age: next((i for i, column in enumerate(columns) if age.is_like(column)), None)
            for age in {*self._open.values(), *taken_for.values()}
        }
        times = self._times({read.snap for read in taken_for})
        bucket_of = {snap: i for i, snap in enumerate(times)}
        cells, places = np.full((len(times), len(columns) + 1), -1), {}
        for i, read in enumerate(self._reads):
            if (bucket := bucket_of.get(read.snap)) is None:
                continue
            if self.finals.get(read.snap) is read:
                cells[bucket, -1] = i
            elif read in self._open and (column := column_of[self._open[read]]) is not None:
                cells[bucket, column] = -1 if read in taken_for else i
        for read, age in taken_for.items():
            bucket, column = places[read] = bucket_of[read.snap], column_of[age] or 0
            cells[bucket, column:] = -1
            cells[bucket, column] = self._reads.index(read)
        ages = [column.listed for column in columns]
        ages.append(max([self._final_age, *(age + 1 for age in ages)]))
        return Layout(np.array([*times.values()], "M8[s]"), np.array(ages, "m8[s]"), cells, places)

    def _place(self, read: Read) -> None:
        own = Age.of(read)
        passed = [age for age in self._stream.ages if age <= own.listed]
        if not passed or passed[-1] >= self._final_age or passed[-1] == own.listed:
            self.own[read] = own
            return
        before = Age(passed[-1], passed[-1])
        peers, others = (sum(map(age.is_like, self._taught)) for age in (own, before))
        if peers >= min(_ENOUGH_PEERS, others):
            self.own[read] = own
            return
        later = self._stream.ages[len(passed)]
        after = Age(later, later) if later < self._final_age else None
        self.between[read] = Between(
            before, after, (own.true - before.true) / (later - before.true)
        )

    def _usual_age(self, age: int) -> Age:
        """Return the age at which the reads for a configured one have lately been made."""
        lately = [own for read, own in self._open.items() if read.age == age][-_RECENT_READS:]
        return median_low(lately) if lately else Age(age, age)

    def _times(self, needed: set[int]) -> dict[int, int]:
        """Return the buckets' ends on the local clock, without the first of a repeated hour."""
        grid, kept = self._stream.policy.grid, dict[int, int]()
        ends = dict(sorted({read.snap: read.end for read in self._reads}.items()))
        earliest = np.inf
        for snap, end in reversed(ends.items()):
            if (local := end + grid.offset(end)) < earliest:
                kept[snap] = earliest = local
        return dict(reversed(kept.items())) if needed <= kept.keys() else {s: s for s in ends}
