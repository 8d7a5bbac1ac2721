"""What travels between the steps for events, and what comes out of them."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar

import pyarrow as pa

from tidegate.clock import Clock
from tidegate.config.stream import StreamConfig
from tidegate.frames import INSTANT
from tidegate.store.early import Read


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
class Seen:
    """A bucket's frame at one age, in a pipeline that has no store."""

    read: Read
    frame: pa.Table


class _Row:
    """Lets Beam's writers take a record as they would a dict."""

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __contains__(self, name: object) -> bool:
        return name in vars(self)


@dataclass(frozen=True)
class Point(_Row):
    """One series' value in the bucket `[start, end)`. Times are in UTC.

    It is also a row of `Point.SCHEMA`: `points | WriteToParquet(path, Point.SCHEMA)`.
    """

    SCHEMA: ClassVar[pa.Schema] = pa.schema(
        [
            pa.field("metric", pa.string(), nullable=False),
            pa.field("dimensions", pa.map_(pa.string(), pa.string()), nullable=False),
            pa.field("start", INSTANT, nullable=False),
            pa.field("end", INSTANT, nullable=False),
            pa.field("value", pa.float64()),
        ]
    )

    metric: str
    dimensions: dict[str, str | None]
    start: datetime
    end: datetime
    value: float | None


@dataclass(frozen=True)
class Estimate(_Row):
    """What one series had `seen` of the open bucket `[start, end)`, `age_seconds` after its end.

    `estimate` is what its point will be, and 95% of points lie from `lower` to `upper`. With too
    little to learn from, those three are None. It is also a row of `Estimate.SCHEMA`.
    """

    SCHEMA: ClassVar[pa.Schema] = pa.schema(
        [
            *list(Point.SCHEMA)[:-1],
            pa.field("age_seconds", pa.int64(), nullable=False),
            *((name, pa.float64()) for name in ("seen", "estimate", "lower", "upper")),
        ]
    )

    metric: str
    dimensions: dict[str, str | None]
    start: datetime
    end: datetime
    age_seconds: int
    seen: float | None
    estimate: float | None
    lower: float | None
    upper: float | None


@dataclass(frozen=True)
class Late:
    """Rows that came after their bucket `[start, end)` had closed, and are in no point."""

    start: datetime
    end: datetime
    rows: int
    reason: str
    events: tuple[dict[str, Any], ...] = ()
    """Empty for rows that were under way at the very moment when the bucket closed."""
