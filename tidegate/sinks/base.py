"""What a sink is, and the outbox from which it takes one stream's changes."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import pyarrow as pa

from tidegate.config.plugins import SinkConfig
from tidegate.config.stream import StreamConfig
from tidegate.frames import POINTS
from tidegate.metrics import Metric
from tidegate.rules import spans
from tidegate.rules.lanes import Change
from tidegate.rules.settle import Entry
from tidegate.rules.spans import END, Span
from tidegate.values.arrays import Integers

C = TypeVar("C", bound=SinkConfig)
_POINTS_A_PIECE = 50_000


@dataclass
class Outbox(ABC):
    """One sink's place in one stream, and all that it may ask of the store.

    Changes up to `seq` are either delivered or noted in `pending`. A sink writes first and saves
    afterwards, so each of its writes must be safe to repeat.
    """

    stream: StreamConfig
    metrics: Mapping[str, Metric]
    now: float
    seq: int
    newest_seq: int
    state: dict[str, Any]
    pending: list[Span]
    history_to_come: list[Span]
    """The buckets that a backfill has yet to publish."""
    history_failed: bool
    pruned_before: int | None = None
    refusal: str | None = None
    """Why this stream alone was not written, in a delivery that went on with the others."""
    written: int = 0
    not_taken: int = 0
    refused: int = 0
    progressed_at: float = field(default_factory=time.monotonic)
    schema: ClassVar[pa.Schema] = POINTS

    @property
    @abstractmethod
    def store_id(self) -> str: ...

    @abstractmethod
    def unmarked_copies(self) -> list[str]:
        """Return the copies that the store wrote under the stream's name before it marked any."""

    @abstractmethod
    def changes(self) -> Iterator[Change]:
        """Yield the changes after `seq`, through `newest_seq`."""

    @abstractmethod
    def points(self, span: Span) -> Iterator[pa.Table]:
        """Yield published points in time order, in bounded tables of whole buckets.

        A copy gets either series or totals. Any other sink gets both, and totals keep their mark.
        """

    @abstractmethod
    def anomalies(self, span: Span) -> pa.Table:
        """Like the next four, this is for alerts, and leaves out what is muted."""

    @abstractmethod
    def gaps(self, span: Span) -> list[Entry]: ...

    @abstractmethod
    def partial(self, span: Span) -> list[Entry]:
        """Return the buckets that were published without meeting `complete_when`."""

    @abstractmethod
    def unsettled(self, overdue_after: int | None) -> tuple[list[Entry], list[Entry]]:
        """Return the buckets that live collection has open, and those of them that are overdue."""

    @abstractmethod
    def news(self) -> tuple[Sequence[tuple[str, str, float | None]], dict[str, Any]]:
        """Return the kind, detail and start of each problem to report, and what to keep under
        `problems` in the state once that is done."""

    @abstractmethod
    def note(self, detail: str, count: int, key: str) -> None:
        """Record that something was left out."""

    @abstractmethod
    def save(self, error: str | None = None) -> None: ...

    def removed_before(self) -> int | None:
        """Return the time before which the store can no longer give what it had."""
        if self.pruned_before is None:
            return None
        return self.stream.policy.bucket(self.pruned_before).start

    def catch_up(self) -> None:
        """Make every bucket that has changed in any way pending."""
        self.owe([change.span for change in self.changes()])
        self.seq = self.newest_seq

    def start_over(self, copy: str) -> None:
        """Make all that is stored pending, for the copy of that name, which is now empty."""
        self.seq, self.state["copy"] = 0, copy
        self.catch_up()
        if self.pruned_before is not None:
            self.pending = spans.subtract(self.pending, [Span(-END, self.pruned_before)])
        self.save()

    def owe(self, more: Sequence[Span]) -> None:
        self.pending = spans.merge([*self.pending, *more])

    def done(self, span: Span, written: int) -> None:
        self.pending = spans.subtract(self.pending, [span])
        self.written += written
        self.progressed_at = time.monotonic()

    def pieces(self, until: int = END) -> Iterator[tuple[Span, pa.Table]]:
        """Cut what is pending into bounded runs of whole buckets, each with all its points."""
        for lo, hi in spans.subtract(self.pending, [Span(until, END)]):
            parts: list[pa.Table] = []
            for part in self.points(Span(lo, hi)):
                if sum(map(len, parts)) >= _POINTS_A_PIECE:
                    cut = self.snap_ending(seconds(part["end"][:1])[0])
                    yield Span(lo, cut), pa.concat_tables(parts)
                    lo, parts = cut, []
                parts.append(part)
            yield Span(lo, hi), pa.concat_tables(parts or [self.schema.empty_table()])

    def snap_ending(self, end: float) -> int:
        """Return the bucket that has this end."""
        return self.stream.policy.snap_of(int(end) - 1)

    def starts(self, span: Span) -> tuple[int, int]:
        """Return the half-open range in which the `start` of these buckets lies."""
        bucket = self.stream.policy.bucket
        return bucket(span.lo).start, bucket(span.hi).start


class Sink(ABC, Generic[C]):
    def __init__(self, config: C) -> None:
        self.config = config

    @abstractmethod
    def deliver(self, outboxes: Sequence[Outbox]) -> None:
        """Bring the destination up to date, or raise. The outboxes are saved either way."""

    def close(self) -> None:
        """Let go of connections."""


def seconds(instants: Any) -> Integers:
    """Turn a column of instants into seconds since the epoch."""
    return np.asarray(instants.cast(pa.int64()).to_numpy(), np.int64) // 1_000_000
