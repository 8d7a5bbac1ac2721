"""What travels between the steps for events, and what comes out of them."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import pyarrow as pa

from tidegate.clock import Clock
from tidegate.config.stream import StreamConfig


@dataclass(frozen=True)
class EventStream:
    """A stream of events, and how a pipeline takes it."""

    stream: StreamConfig
    clock: Clock = field(default_factory=Clock)
    stream_id: int | None = None
    """Its id in the store, if it has one."""
    cursor: int | None = None
    """The store's first unpublished bucket. Without a store, the first with data leads."""

    @property
    def stored(self) -> bool:
        return self.stream_id is not None


@dataclass(frozen=True)
class Batch:
    """Some of one bucket's events.

    With `totals` it goes through the windows, and comes out merged as a *pane*. Without, it is
    a *receipt*, which goes round them, so that rows which no pane holds can be told.
    """

    snap: int
    rows: int
    totals: pa.Table | None = None
    events: bytes = b""
    """The events themselves, pickled, where the late output may need them."""


@dataclass(frozen=True)
class Point:
    """One series' value in the bucket `[start, end)`. Times are in UTC."""

    metric: str
    dimensions: dict[str, str | None]
    start: datetime
    end: datetime
    value: float | None


@dataclass(frozen=True)
class Late:
    """Rows that came after their bucket `[start, end)` had closed, and are in no point."""

    start: datetime
    end: datetime
    rows: int
    reason: str
    events: tuple[dict[str, Any], ...] = ()
    """Empty for rows that were under way at the very moment when the bucket closed."""


@dataclass(frozen=True)
class Rejected:
    """An event that could not be measured."""

    event: Any
    """As it came in. None stands for all the rows of the series beyond `max_series`."""
    reason: str
    rows: int = 1
