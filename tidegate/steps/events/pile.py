"""Keeps the batches of open buckets in state that is only added to, as a runner's bag is.

One cell that held them all would be written again for every pane.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Protocol, TypeVar

import pyarrow as pa

from tidegate.config.stream import StreamConfig
from tidegate.metrics import partials
from tidegate.sources.events.intake import Intake
from tidegate.sources.events.records import Batch
from tidegate.sources.events.versions import Versions

_ROWS_AT_A_WRITE = 100_000
_LEAST_TO_MERGE = 20_000
_ROWS_OF_A_PANE = 100
"""What a pane weighs by itself, so that small ones are merged too."""

T = TypeVar("T")


class Bag(Protocol[T]):
    def add(self, item: T, /) -> None: ...

    def read(self) -> Iterable[T]: ...

    def clear(self) -> None: ...


class ListBag(list[Batch]):
    add = list.append

    def read(self) -> Iterable[Batch]:
        return self


class Pile:
    """The caller keeps `sizes`: the rows when the bag was last merged, and those added since."""

    def __init__(self, stream: StreamConfig, bag: Bag[Batch], sizes: list[int]) -> None:
        self._stream, self._bag, self._sizes = stream, bag, sizes
        self._merged: dict[int, pa.Table] | None = None

    def add(self, pane: Batch) -> None:
        """Merge the bag whenever it has doubled, so that the work stays in step with the rows."""
        self._bag.add(pane)
        self._merged = None
        self._sizes[1] += (pane.rows if pane.totals is None else len(pane.totals)) + _ROWS_OF_A_PANE
        if self._sizes[1] > max(self._sizes[0], _LEAST_TO_MERGE):
            self.keep(self._by_snap())

    def snaps(self) -> set[int]:
        return set(self._by_snap())

    def whole(self, snap: int) -> pa.Table:
        return self._by_snap()[snap]

    def counts(self, snap: int) -> bool:
        return Versions(self._stream).counts(self.whole(snap))

    def keep(self, snaps: Collection[int]) -> None:
        """Drop all other buckets."""
        self._merged = {snap: table for snap, table in self._by_snap().items() if snap in snaps}
        self._bag.clear()
        for snap, table in self._merged.items():
            for first in range(0, len(table), _ROWS_AT_A_WRITE):
                some = table[first : first + _ROWS_AT_A_WRITE]
                self._bag.add(Batch(snap, partials.rows(some), some))
        self._sizes[:] = sum(map(len, self._merged.values())), 0

    def _by_snap(self) -> dict[int, pa.Table]:
        if self._merged is None:
            found, merge = defaultdict(list), Intake(self._stream).merge
            for batch in self._bag.read():
                found[batch.snap].append(batch)
            self._merged = {snap: merge(batches) for snap, batches in found.items()}
        return self._merged
