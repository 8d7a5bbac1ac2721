"""The outbox of a sink that follows estimates, kept in the store."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from tidegate import frames
from tidegate.frames import DIMENSIONS
from tidegate.rules.durations import HOUR
from tidegate.rules.lanes import Change, Lane
from tidegate.rules.spans import Span
from tidegate.sinks.estimates import ESTIMATES, EstimateOutbox
from tidegate.steps.delivery.outbox import StoredOutbox
from tidegate.store import estimates, points
from tidegate.store.early import Read

_ORDER = [(name, "ascending") for name in ("start", DIMENSIONS, "age_seconds", "metric")]


class StoredEstimates(StoredOutbox, EstimateOutbox):
    def changes(self) -> Iterator[Change]:
        after = self.stream.policy.grid.after
        for seq, read in self._new():
            yield Change(seq, Span(read.snap, after(read.snap)), Lane.LIVE, "publish", read.read_at)

    def points(self, span: Span) -> Iterator[pa.Table]:
        for made in estimates.batches(self._store, self.record.id, *span):
            if len(table := self._rows(made)):
                yield table.sort_by(_ORDER)

    def reads(self) -> Iterator[tuple[int, pa.Table]]:
        for seq, read in self._new():
            if read.read_at >= self.state["first_seen"] - HOUR:
                for each in estimates.since(self._store, self.record.id, seq - 1, 1):
                    if each.seq == seq and len(table := self._rows([each])):
                        yield read.age, table
                self.seq = seq
                self.save()
        self.seq, self.pending = self.newest_seq, []

    def _new(self) -> list[tuple[int, Read]]:
        found = estimates.index(self._store, self.record.id, self.seq)
        return [(seq, read) for seq, read in found if seq <= self.newest_seq]

    def _rows(self, made: Iterable[estimates.Estimates]) -> pa.Table:
        table = estimates.listed(made).select(ESTIMATES.names)
        if self._target.of_totals:
            return frames.plain_totals(points.part_of(table, self.record, "totals"))
        return points.part_of(
            table, self.record, "series" if self._target.kind.overwrites else None
        )
