"""What every source offers. A source aggregates where the data lives, and returns frames."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Protocol, Self

from tidegate.clock import iso
from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError, SourceError
from tidegate.rules.policy import Bucket
from tidegate.rules.presence import Presence
from tidegate.rules.spans import Span
from tidegate.sources.by_age import ByAge
from tidegate.values.columns import Caution, Column

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Reject:
    """An unreadable row. Lines count from 1, as an editor shows them."""

    file: str
    line: int | None
    reason: str
    rows: int = 1


SkipKind = Literal[
    "title", "footer", "totals", "comment", "header", "table", "quote", "sheet", "file"
]


@dataclass(frozen=True)
class Skip:
    """Lines, a quote or files that were left out on purpose. Unlike rejects, they are no fault."""

    kind: SkipKind
    file: str
    line: int
    count: int
    """How many lines from `line` on, or how many files."""
    text: str
    """The start of the first line, or the files' extension."""


@dataclass(frozen=True)
class Result:
    """One complete read. Anything less is a `SourceError`."""

    frame: "pa.Table"
    rows: Mapping[int, int] = field(default_factory=dict)
    """By snap: source rows, whatever points they make. A bucket with none is left out."""
    rejected: int = 0
    rejects: Sequence[Reject] = ()
    """The first hundred or so of the `rejected` rows."""
    nonfinite: Mapping[int, int] = field(default_factory=dict)
    """By snap: NaN and infinite values that were left out of numeric metrics."""
    versions: Mapping[int, str] = field(default_factory=dict)
    """By snap: what `Source.versions` would have said of the files that were read."""
    incomplete: Mapping[int, str] = field(default_factory=dict)
    """By snap: why the bucket may lack rows that the source once had."""
    presence: Mapping[str, Presence] | None = None
    """Of files: by column, which rows had it."""
    span: tuple[int, int] = (0, 0)
    """The times that `presence` speaks for."""
    continues: bool = False
    """Whether later buckets belong to the same read, whose rows may have what these lack."""
    keyless: Mapping[int, int] = field(default_factory=dict)
    """By snap: rows with a NULL in their `unique_key`, each of which counted by itself."""
    skipped: Sequence[Skip] = ()
    cautions: Sequence[Caution] = ()
    by_age: ByAge | None = None
    """The recent buckets' values by age, if the read was asked for them."""


@dataclass(frozen=True)
class Arrivals:
    """When the rows of some buckets became visible."""

    table: "pa.Table"
    """int64 columns `snap`, `arrived` (epoch seconds, rounded up) and `rows`."""
    evidence: str
    """Where the times came from, in words for the user."""


@dataclass(frozen=True)
class Changes:
    """What one look at a change feed found."""

    touched: Sequence[Span] = ()
    """At least the buckets whose rows have changed since the last look."""
    memory: Mapping[str, str | None] = field(default_factory=dict)
    """What the next look must know: keys to set, or with None to remove."""
    error: str | None = None
    """Why some of the source could not be looked at."""


@dataclass(frozen=True)
class Schema:
    columns: Sequence[Column]
    """One that declares no type, as in CSV, has an empty `type`."""
    complete: bool = True
    """False where rows name their own columns, so that one which is absent may come again."""


class SourceState(Protocol):
    """What a source learnt about a stream's data, kept between runs. Losing it must be safe."""

    def load(self) -> dict[str, str]:
        """A reset empties the values, and leaves the keys."""

    def save(self, changes: Mapping[str, str | None]) -> None:
        """Set these keys. None removes one."""


class Source(ABC):
    """One stream's data.

    Making a source does no I/O. It is used by one thread at a time, and may live for days.
    `buckets` are sorted and never empty. They may have holes between them, and overlap when
    `window` is wider than the interval: a row then counts in each bucket that holds it.
    `now` hides the rows whose `arrival_column` is later than it.
    """

    def __init__(self, stream: StreamConfig) -> None:
        self.stream = stream

    @abstractmethod
    def check(self) -> None:
        """Look at the columns, cheaply.

        Raises `ConfigError` if the settings do not fit the data (a missing column, an ambiguous
        date, no `timestamp_timezone`), and `SourceError` if the data cannot be reached.
        """

    @abstractmethod
    def read(self, buckets: Sequence[Bucket], now: float) -> Result:
        """Aggregate the buckets as they are at this moment, in one query."""

    @abstractmethod
    def explain(self, buckets: Sequence[Bucket], now: float) -> str:
        """Return the SQL that `read` would run."""

    def read_by_age(self, buckets: Sequence[Bucket], now: float) -> Result | None:
        """Do as `read` does, and give `by_age` from the same query. Return None if it cannot."""
        return None

    def prepare(self, buckets: Sequence[Bucket], now: float) -> None:  # noqa: B027
        """Announce that these buckets will be read chunk by chunk, all with the same `now`.

        A source that cannot skip to a time range scans once for all of them.
        """

    def column_names(self, now: float) -> list[str] | None:
        """Return the columns that `null_percentage(*)` stands for, if they can be known."""
        return None

    def schema(self, now: float) -> Schema | None:
        """Return the columns that it has now, with no scan, if they can be known."""
        names = self.column_names(now)
        return None if names is None else Schema([Column(name, "other") for name in names])

    def estimate(self, buckets: Sequence[Bucket]) -> int | None:
        """Return about how many bytes a read of the buckets scans, if that can be known."""
        return None

    def skipped(self, buckets: Sequence[Bucket]) -> Sequence[Skip]:
        """Return a sample of what a read of the buckets would leave out on purpose."""
        return ()

    def cautions(self, buckets: Sequence[Bucket]) -> Sequence[Caution]:
        """Return what a read of the buckets would warn of, as far as a cheap look shows."""
        return ()

    def versions(self, buckets: Sequence[Bucket]) -> Mapping[int, str] | None:
        """Digest, for each bucket, the name, size and version of the files that may feed it.

        An unchanged digest means that a read would give the same result.
        """
        return None

    def unchanged(self, read: Mapping[Bucket, str]) -> dict[int, str]:
        """Of buckets read at these versions, return today's version of those that are the same."""
        now = self.versions(list(read)) or {}
        return {b.snap: was for b, was in read.items() if was and was == now.get(b.snap)}

    def arrivals(self, buckets: Sequence[Bucket], now: float) -> Arrivals | None:
        """Return when the rows arrived, by `arrival_column` or else by their files' times."""
        return None

    def changes(self, wanted: Span, memory: Mapping[str, str], now: float, unread: bool) -> Changes:
        """Find which of the `wanted` buckets have changed, going by `updated_column`.

        With an empty `memory`, all that have rows did. While all are `unread`, to name more
        than those costs nothing.
        """
        raise ConfigError("This kind of connection cannot find changes. Remove updated_column.")

    def close(self) -> None:  # noqa: B027
        """Release connections and temporary files."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def limit_bytes(stream: StreamConfig, estimate: int | None) -> None:
    if estimate is not None and estimate > stream.max_bytes:
        raise SourceError(
            f"It would scan about {estimate:,} bytes, above max_bytes "
            f"({stream.max_bytes:,}). Raise max_bytes."
        )


def limit_series(stream: StreamConfig, start: int, combinations: int, about: str = "") -> None:
    """Raise if the bucket from `start`, with so many combinations, is over `max_series`."""
    metrics = len(stream.metrics)
    if combinations * metrics > stream.max_series:
        what = "combinations of dimensions" + " and totals" * bool(stream.levels)
        raise SourceError(
            f"The bucket from {iso(int(start))} has {about}{combinations * metrics:,} series "
            f"({combinations:,} {what} x {metrics} metrics), and "
            f"max_series is {stream.max_series:,}. Use fewer dimensions, or raise it."
        )
