"""A sink's outbox, kept in the store."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa

from tidegate.clock import iso
from tidegate.frames import plain_totals
from tidegate.rules import spans
from tidegate.rules.lanes import Change
from tidegate.rules.settle import Entry
from tidegate.rules.spans import END, Span
from tidegate.sinks.base import Outbox, seconds
from tidegate.steps.delivery.targets import Target
from tidegate.steps.delivery.watch import audible, news, overdue, unmuted
from tidegate.steps.problems import Problem
from tidegate.store import (
    JobState,
    Store,
    StreamRecord,
    identity,
    jobs,
    ledger,
    log,
    mutes,
    notices,
    points,
    streams,
)
from tidegate.store.leases import Lease

_CHANGES_A_PAGE = 10_000

_log = logging.getLogger(__name__)


class StoredOutbox(Outbox):
    def __init__(
        self,
        store: Store,
        record: StreamRecord,
        target: Target,
        lease: Lease,
        now: float,
        problems: Mapping[int, Sequence[Problem]],
    ) -> None:
        self._problems = problems.get(record.id, ())
        self._store, self._name, self._lease = store, target.cursor, lease
        self._target = target
        with store.read():
            self.record = record = streams.get(store, record.id) or record
            job = jobs.get(store, record.id)
            self._saved = log.cursor(store, record.id, self._name)
            newest = target.newest(store, record)
        state = {"first_seen": now, **_copy(self._saved.state)}
        wanted = job.spans if job and job.state is not JobState.REJECTED else ()
        passed = [Span(-END, record.history_cursor), Span(record.live_first, END)]
        super().__init__(
            *(record.config, record.metrics, now, self._saved.seq, newest, state),
            pending=spans.subtract((Span(*s) for s in state.pop("pending", ())), record.pruned),
            history_to_come=spans.subtract(wanted, passed),
            history_failed=job is not None and job.state is JobState.FAILED,
            pruned_before=record.pruned_before,
        )

    @cached_property
    def store_id(self) -> str:
        return identity.store_id(self._store)

    @cached_property
    def _mutes(self) -> list[mutes.Mute]:
        return mutes.periods(self._store, [self.record])[self.record.id]

    def unmarked_copies(self) -> list[str]:
        return identity.unmarked_copies(self._store, self.stream.name)

    def changes(self) -> Iterator[Change]:
        for seq in range(self.seq, self.newest_seq, _CHANGES_A_PAGE):
            through = min(seq + _CHANGES_A_PAGE, self.newest_seq)
            yield from log.since(self._store, self.record.id, seq, through)

    def points(self, span: Span) -> Iterator[pa.Table]:
        if self._target.of_totals:
            return map(plain_totals, points.batches(self._store, self.record, *span, part="totals"))
        part = "series" if self._target.kind.overwrites else None
        return points.batches(self._store, self.record, *span, part=part)

    def anomalies(self, span: Span) -> pa.Table:
        found = points.anomalies(self._store, self.record, *span)
        for period in self._mutes:
            starts, ends = seconds(found["start"]), seconds(found["end"])
            found = found.filter((ends <= period.start) | (starts >= period.until))
        return found

    def gaps(self, span: Span) -> list[Entry]:
        found = ledger.entries(self._store, self.record.id, *span, where=[ledger.IS_GAP])
        return unmuted(found, self._mutes)

    def partial(self, span: Span) -> list[Entry]:
        if not self.stream.complete_when:
            return []
        found = ledger.entries(self._store, self.record.id, *span, where=[ledger.IS_PARTIAL])
        return unmuted(found, self._mutes)

    def unsettled(self, overdue_after: int | None) -> tuple[list[Entry], list[Entry]]:
        opened = ledger.open_to_live(self._store, self.record.id).get(self.record.id, [])
        return opened, overdue(self.record, opened, overdue_after, self.now, self._mutes)

    def news(self) -> tuple[Sequence[tuple[str, str, float | None]], dict[str, Any]]:
        problems = audible(self._problems, self._mutes, self.now)
        return news(self.record, problems, self.state.get("problems", {}), self.now)

    def note(self, detail: str, count: int, key: str) -> None:
        detail = f"{self._name.removeprefix('sink/')}: {detail}"
        notice = notices.Notice("sink", detail, self.now, count, f"{self._name}/{key}")
        notices.record(self._store, self.record.id, [notice])

    def save(self, error: str | None = None) -> None:
        missed = self.state.pop(log.MISSED_BEFORE, None)
        if missed is not None and not self._target.of_estimates:
            until = iso(self.stream.policy.bucket(missed).start)
            detail = f"retention removed buckets before {until} that this sink never got."
            _log.warning("%s: %s: %s", self.record.name, self._name.removeprefix("sink/"), detail)
            self.note(detail, 1, f"missed/{missed}")
        cursor = log.Cursor(self.seq, _copy({**self.state, "pending": self.pending}), error)
        if cursor != self._saved:
            log.save_cursor(self._store, self.record.id, self._name, cursor, self._lease)
            self._saved = cursor


def _copy(state: Any) -> Any:
    return json.loads(json.dumps(state))
