"""The outbox of a sink that follows bands, kept in the store."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tidegate.rules.lanes import Change
from tidegate.rules.spans import Span
from tidegate.sinks.bands import BandOutbox
from tidegate.sinks.base import seconds
from tidegate.steps import scoring
from tidegate.steps.delivery.outbox import StoredOutbox
from tidegate.store import Store, points


class StoredBands(StoredOutbox, BandOutbox):
    def __init__(self, store: Store, *more: Any) -> None:
        # At one moment, or bands that were stored in between would be neither awaited nor owed.
        with store.read():
            super().__init__(store, *more)
            self.unscored = scoring.unscored(store, self.record)

    def changes(self) -> Iterator[Change]:
        return (change for change in super().changes() if change.kind == "score")

    def points(self, span: Span) -> Iterator[pa.Table]:
        lo = span.lo
        for part in super().points(span):
            hi = self.stream.policy.grid.after(self.snap_ending(seconds(part["end"][-1:])[0]))
            flagged = points.anomalies(self._store, self.record, lo, hi)
            yield pa.concat_tables([part, flagged]).sort_by("end")
            lo = hi
        if len(flagged := points.anomalies(self._store, self.record, lo, span.hi)):
            yield flagged
