"""The outbox from which a sink that asks for estimates takes them, apart from the points."""

from abc import abstractmethod
from collections.abc import Iterator

import pyarrow as pa

from tidegate.frames import INSTANT
from tidegate.rules.spans import END, Span
from tidegate.sinks.base import Outbox, seconds

ESTIMATES = pa.schema(
    [
        *((name, pa.string()) for name in ("metric", "dimensions")),
        *((name, INSTANT) for name in ("start", "end")),
        ("age_seconds", pa.int64()),
        *((name, pa.float64()) for name in ("seen", "estimate", "lower", "upper")),
    ]
)


class EstimateOutbox(Outbox):
    """Its `points` are estimates, and a bucket changes when it gains some.

    So a sink that holds a copy follows it as it does any other. One that appends takes `reads`.
    """

    schema = ESTIMATES

    def removed_before(self) -> int | None:
        """The store keeps only some weeks of estimates, whatever the stream's `retention`."""
        if self.seq == 0 and sum(1 for _ in self.changes()) == self.newest_seq:
            return None
        oldest = next(self.points(Span(-END, END)), None)
        return int(self.now if oldest is None else seconds(oldest["start"])[0])

    @abstractmethod
    def reads(self) -> Iterator[tuple[int, pa.Table]]:
        """Yield each new read's estimates, with the age that it was made for.

        A new sink starts an hour back. To ask for the next read says that one is delivered.
        """
