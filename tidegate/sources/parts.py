"""A read in parts: list them, read each into partial totals, and merge those into buckets.

The parts may be read anywhere and in any order. They meet on a *shelf*, which is in this process
for a read that one worker makes, and otherwise in the store.
"""

import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Protocol, TypeVar

import pyarrow as pa

from tidegate.config.stream import StreamConfig
from tidegate.errors import SourceError
from tidegate.metrics.slices import Slices
from tidegate.objects import Changed
from tidegate.rules.policy import Bucket
from tidegate.rules.spans import END
from tidegate.sources.base import Result, Source
from tidegate.sources.spill import Spill, Spool

_PAUSES = (0.05, 0.2, 0.5)
"""The waits before starting over, when the data changed during a read."""
_MOST_REVIEWS = 4

T = TypeVar("T")


@dataclass(frozen=True)
class Request:
    """What a read is for."""

    chunks: Sequence[Sequence[Bucket]]
    """Its buckets, in the lots in which they will be finished."""
    now: float
    history: bool = False
    """Whether no earlier read led up to them."""
    arrivals: bool = False
    """Whether it asks when the rows arrived, in place of their metrics."""
    ages: tuple[int, ...] = ()
    """Those at which it also asks for the recent buckets' values."""

    @cached_property
    def buckets(self) -> list[Bucket]:
        return [bucket for chunk in self.chunks for bucket in chunk]

    @cached_property
    def slices(self) -> Slices:
        return Slices(self.buckets)


@dataclass(frozen=True)
class Part:
    """Some of a read's work. Each source adds what to read, and what was found there."""

    name: str
    first: int
    last: int
    """The seconds that it may have rows for. Reading it may widen them."""
    done: bool = False

    @property
    def place(self) -> str:
        """Where its data starts. Parts of other streams that start there too may share a scan."""
        return self.name

    @property
    def modified(self) -> float:
        """When its data was last written, as far as is known."""
        return END


P = TypeVar("P", bound=Part)
Tables = Callable[[Sequence[Part], int, int], Iterator[pa.Table]]
"""Yields the parts' totals in their order: at least those from the first slice to the last."""


class Shelf(Protocol):
    def parts(self, first: int = -END, last: int = END) -> list[Part]:
        """Return the parts that may have rows in these seconds."""

    def part(self, name: str) -> Part | None: ...

    def replace(self, parts: Sequence[Part]) -> None:
        """Make these the read's parts. Those that are done keep their totals."""

    def put(self, before: Part, after: Part, tables: Iterable[pa.Table]) -> None:
        """Record what a part gave, unless it is no longer `before`: the first to read it wins."""

    def tables(self, parts: Sequence[Part], first: int, last: int) -> Iterator[pa.Table]: ...


class PartedSource(Source, Generic[P]):
    """A source that workers can read side by side. Its methods may raise `Changed`."""

    def __init__(self, stream: StreamConfig) -> None:
        super().__init__(stream)
        self._prepared: tuple[Read, set[Bucket]] | None = None

    @property
    @abstractmethod
    def skips(self) -> bool:
        """Whether a read of a few buckets is known to cost less than one of many."""

    @abstractmethod
    def parts(self, request: Request, done: Sequence[P]) -> list[P]:
        """List the parts. `done` are from a read of at least these buckets, and may be kept."""

    @abstractmethod
    def read_part(self, request: Request, part: P, totals: Spill) -> P:
        """Add the part's partial totals to `totals`, and return it as done."""

    @abstractmethod
    def review(self, request: Request, parts: Sequence[P]) -> list[P]:
        """Return, amended, those of the done parts that the others show to be wrong."""

    @abstractmethod
    def finish(
        self, request: Request, buckets: Sequence[Bucket], parts: Sequence[P], tables: Tables
    ) -> Result:
        """Merge the parts that may feed some of the request's buckets."""

    @abstractmethod
    def encode(self, part: P) -> str: ...

    @abstractmethod
    def decode(self, encoded: str) -> P: ...

    def prepare(self, buckets: Sequence[Bucket], now: float) -> None:
        self._unprepare()
        size = self.stream.policy.grid.steps_in(self.stream.chunk)
        chunks = [buckets[i : i + size] for i in range(0, len(buckets), size)]
        self._prepared = Read(self, Request(chunks, now, history=True)), set(buckets)

    def read(self, buckets: Sequence[Bucket], now: float) -> Result:
        if self._prepared:
            read, left = self._prepared
            if read.request.now == now and left.issuperset(buckets):
                left.difference_update(buckets)
                return read.result(buckets)
        with closing(Read(self, Request([buckets], now))) as read:
            return read.result(buckets)

    def close(self) -> None:
        self._unprepare()

    def _unprepare(self) -> None:
        if self._prepared:
            self._prepared[0].close()
        self._prepared = None


class Read:
    """Sees a request through. Given a shelf, it takes the parts there as listed."""

    def __init__(
        self, source: PartedSource[Any], request: Request, shelf: Shelf | None = None
    ) -> None:
        self.source, self.request, self._spool = source, request, Spool()
        self.shelf: Shelf = shelf or _LocalShelf(self._spool)
        self._listed, self._settled = shelf is not None, False

    def list_parts(self, done: Sequence[Part] = ()) -> list[Part]:
        return steadily(self.source, lambda: self.source.parts(self.request, done))

    def adopt(self, parts: Sequence[Part]) -> None:
        self.shelf.replace(parts)
        self._listed = True

    def read_part(
        self, part: Part, amended: Part | None = None, read: Callable[[], None] = lambda: None
    ) -> None:
        """Read a part, call `read`, and put what it gave on the shelf."""
        with closing(Spill()) as totals:
            with worded(self.source):
                after = self.source.read_part(self.request, amended or part, totals)
            read()
            self.shelf.put(part, after, totals.tables())

    def feeding(self, buckets: Sequence[Bucket]) -> list[Part]:
        return self.shelf.parts(buckets[0].start, buckets[-1].end - 1)

    def complete(self, buckets: Sequence[Bucket]) -> list[Part]:
        """Return the parts that may feed the buckets, after reading those unread or misread."""
        parts = self.feeding(buckets)
        for _ in range(_MOST_REVIEWS):
            if not all(part.done for part in parts):
                for part in parts:
                    if not part.done:
                        self.read_part(part)
                parts = self.feeding(buckets)
            with worded(self.source):
                amended = {part.name: part for part in self.source.review(self.request, parts)}
            if not amended and all(part.done for part in parts):
                return parts
            for part in parts:
                if part.name in amended:
                    self.read_part(part, amended[part.name])
            parts = self.feeding(buckets)
        raise SourceError("The spelling of dates or numbers changed while they were read.")

    def settle(self, buckets: Sequence[Bucket]) -> None:
        """Complete the buckets' parts. If the data changes meanwhile, list it again."""

        def attempt() -> None:
            listed, self._listed = self._listed, False
            if not listed:
                done = [part for part in self.shelf.parts() if part.done]
                self.shelf.replace(self.source.parts(self.request, done))
            self.complete(buckets)

        steadily(self.source, attempt)
        self._listed = True

    def finish(self, buckets: Sequence[Bucket], parts: Sequence[Part]) -> Result:
        return self.source.finish(self.request, buckets, parts, self.shelf.tables)

    def result(self, buckets: Sequence[Bucket]) -> Result:
        """Return some buckets, having read the whole request first: any part may feed them."""
        if not self._settled:
            self.settle(self.request.buckets)
            self._settled = True
        return self.finish(buckets, self.feeding(buckets))

    def close(self) -> None:
        self._spool.close()


class _LocalShelf:
    def __init__(self, spool: Spool) -> None:
        self._spool, self._parts, self._totals = spool, dict[str, Part](), dict[str, Spill]()

    def parts(self, first: int = -END, last: int = END) -> list[Part]:
        return [part for part in self._parts.values() if part.first <= last and part.last >= first]

    def part(self, name: str) -> Part | None:
        return self._parts.get(name)

    def replace(self, parts: Sequence[Part]) -> None:
        self._parts = {part.name: part for part in parts}

    def put(self, before: Part, after: Part, tables: Iterable[pa.Table]) -> None:
        self._parts[after.name], self._totals[after.name] = after, Spill(self._spool)
        for table in tables:
            self._totals[after.name].add(table)

    def tables(self, parts: Sequence[Part], first: int, last: int) -> Iterator[pa.Table]:
        for part in parts:
            yield from self._totals[part.name].tables(first, last)


def steadily(source: Source, action: Callable[[], T]) -> T:
    """Run an action, and start it over if the data changes under it."""
    try:
        with worded(source):
            for pause in _PAUSES:
                with suppress(Changed):
                    return action()
                time.sleep(pause)
            return action()
    except Changed as error:
        raise SourceError(f"{error}, {len(_PAUSES) + 1} times in a row.") from None


@contextmanager
def worded(source: Source) -> Iterator[None]:
    """Turn any `OSError` but `Changed` into a `SourceError`."""
    try:
        yield
    except Changed:
        raise
    except OSError as error:
        what = error.filename or source.stream.path or source.stream.table
        raise SourceError(f"Could not read {what}: {error.strerror or error}") from error
