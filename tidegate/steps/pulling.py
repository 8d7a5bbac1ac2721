"""Pulls a stream's new messages into the store, whose totals a poll then reads as it would a table.

A step's totals, its position and its message ids are stored in one transaction. So a kill at any
moment loses nothing, and counts nothing twice.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import groupby
from operator import attrgetter

from tidegate import frames
from tidegate.clock import iso
from tidegate.config import digests
from tidegate.errors import Fenced, StoreError
from tidegate.metrics import partials
from tidegate.rules.durations import MINUTE
from tidegate.rules.policy import Bucket
from tidegate.rules.settle import Entry, State
from tidegate.rules.spans import END
from tidegate.sources.base import Result, Source
from tidegate.sources.events.base import MOST_NAMED, Measured, MessageSource, Pull, Pulled
from tidegate.sources.events.finishing import finished
from tidegate.sources.events.records import Batch
from tidegate.sources.events.versions import first_to_merge, fits
from tidegate.steps import vanishing
from tidegate.steps.sourcing import record_rejects
from tidegate.steps.takeover import take_over
from tidegate.store import (
    Store,
    StreamRecord,
    inbox,
    leases,
    ledger,
    notices,
    staging,
    streams,
    totals,
)
from tidegate.store.inbox import Inbox
from tidegate.store.leases import Lease
from tidegate.store.notices import Notice

_LEASE_SECONDS = 15
_FULL_SEGMENT = 16 * 2**20
"""One of so many bytes is not merged again, which would hold the stream's lock for too long."""
_IDS_KEPT = 20 * MINUTE
"""Twice the longest that Pub/Sub waits for an acknowledgement before it delivers again."""


@contextmanager
def turn(store: Store, stream_id: int) -> Iterator[Lease]:
    """Wait to be the only one who pulls a stream."""
    while not (lease := leases.acquire(store, f"pull/{stream_id}", _LEASE_SECONDS)):
        time.sleep(0.2)
    try:
        with leases.kept_alive(store, lease):
            yield lease
    finally:
        with suppress(StoreError):
            leases.release(store, lease)


def so_far(
    store: Store, record: StreamRecord, buckets: Sequence[Bucket], doubt: str = ""
) -> Result:
    """Measure the messages that are stored for some open buckets."""
    parts = totals.of_buckets(store, record.id, {bucket.snap for bucket in buckets})
    losses = inbox.get(store, record.id).losses | ({doubt: END} if doubt else {})
    tables = ((snap, totals.to_merge(own)) for snap, own in parts.items())
    return finished(record.config, buckets, tables, losses)


def whole_as_of(record: StreamRecord, box: Inbox) -> float | None:
    """Return the time that the totals speak for, unless they are being added to or made anew."""
    is_stale = record.config.can.read_again and box.basis != _basis(record)
    return None if box.pulling or is_stale else box.caught_up_at


def _basis(record: StreamRecord) -> str:
    return f"{record.generation}/{digests.meaning(record.config)}"


class Puller:
    def __init__(
        self, store: Store, record: StreamRecord, source: Source, lease: Lease, now: float
    ) -> None:
        assert isinstance(source, MessageSource)
        self._store, self._record, self._source = store, record, source
        self._lease, self._now, self._doubt = lease, now, ""
        self.late_rows = self.rejected_rows = 0

    def catch_up(self, oldest: int, *, closing: bool) -> None:
        """Store all that the source has by now. `oldest` is the first bucket that is open."""
        store, record = self._store, self._record
        since = record.config.policy.bucket(oldest).start
        with self._locked() as box:
            self._begin(box, oldest, since)
            box.pulling = True
        stored = partial(inbox.stored_ids, store, record.id)
        for pulled in self._source.pull(Pull(box.position, since, self._now, closing, stored)):
            with self._locked() as box:
                self._keep(box, pulled)
        with self._locked() as box:
            box.caught_up_at, box.pulling = self._now, False
            inbox.forget_ids(store, record.id, _IDS_KEPT)

    def read(self, buckets: Sequence[Bucket]) -> Result:
        return so_far(self._store, self._record, buckets, self._doubt)

    @contextmanager
    def closing(self, buckets: Sequence[Bucket]) -> Iterator[None]:
        """Let a block stage the buckets, with no message stored between its read and its write."""
        store, stream_id = self._store, self._record.id
        with self._locked():
            yield
            due = {bucket.snap for bucket in buckets}
            entries = ledger.entries(store, stream_id, min(due), max(due) + 1) if due else []
            rows = {
                e.snap: e.rows for e in entries if e.snap in due and e.state is not State.WAITING
            }
            totals.mark_merged(store, stream_id, list(rows))
            ledger.set_column(store, stream_id, "pulled", rows)

    @contextmanager
    def _locked(self) -> Iterator[Inbox]:
        store, record = self._store, self._record
        with store.write():
            fresh = streams.lock(store, record.id, record.generation)
            if not leases.renew(store, self._lease) or fresh.config != record.config:
                raise Fenced("Another poll has taken this one's place.")
            self._record, box = fresh, inbox.get(store, record.id)
            yield box
            inbox.save(store, record.id, box)

    def _begin(self, box: Inbox, oldest: int, since: int) -> None:
        record = self._record
        take_over(box, record.config, None, self._now)
        box.losses = {why: until for why, until in box.losses.items() if until > since}
        basis = _basis(record)
        if record.config.can.read_again and (box.basis != basis or oldest < (box.first or 0)):
            # After a reset, a change of metrics, or a backfill that left older buckets open.
            totals.clear(self._store, record.id)
            vars(box).update(vars(Inbox(basis=basis, first=oldest)))

    def _keep(self, box: Inbox, pulled: Pulled) -> None:
        store, record, measured = self._store, self._record, pulled.measured
        box.position, self._doubt = pulled.position, pulled.doubt
        box.losses |= pulled.losses
        inbox.add_ids(store, record.id, pulled.ids)
        self._report_rejects(box, measured)
        vanishing.record_events(store, record, measured.presence, self._now)
        if not (batches := sorted(measured.batches, key=attrgetter("snap"))):
            return
        found = ledger.entries(store, record.id, batches[0].snap, batches[-1].snap + 1)
        entries, opened, late = {entry.snap: entry for entry in found}, {}, {}
        for snap, own in groupby(batches, attrgetter("snap")):
            entry = entries.get(snap)
            is_open = entry.state is State.WAITING if entry else snap >= record.live_cursor
            if not is_open:
                late[snap] = sum(batch.rows for batch in own)
            elif box.first is None or snap >= box.first:
                opened[snap] = list(own)
        self._add(opened)
        if record.config.can.read_again:
            self._count_late(box, {entries[s]: rows for s, rows in late.items() if s in entries})
        else:
            self._report_late(late)

    def _add(self, batches: Mapping[int, list[Batch]]) -> None:
        if self._record.config.unique_key:
            for snap, own in batches.items():
                self._append(snap, own)
            return
        before, merged = totals.of_buckets(self._store, self._record.id, batches), {}
        for snap, own in batches.items():
            so_far = before[snap].get(totals.PULLED)
            earlier = [] if so_far is None else [Batch(snap, 0, so_far)]
            merged[snap] = self._source.intake.merge([*earlier, *own])
        totals.put(self._store, self._record.id, totals.PULLED, merged)

    def _append(self, snap: int, batches: Sequence[Batch]) -> None:
        """Store versions as the last segment, with those before it that they have come to match."""
        merge, config = self._source.intake.merge, self._record.config
        place, new = (self._store, self._record.id, totals.PULLED, snap), merge(batches)
        sizes = totals.segment_sizes(*place)
        full = max((n + 1 for n, size in enumerate(sizes) if size > _FULL_SEGMENT), default=0)
        first = full + first_to_merge([*sizes[full:], len(partials.to_bytes(new))])
        older = totals.segments(*place, first)
        if older and all(fits(config, table) for table in older):
            new = merge([Batch(snap, 0, table) for table in (*older, new)])
        else:
            first = len(sizes)
        totals.put_segment(*place, first, new)

    def _count_late(self, box: Inbox, late: Mapping[Entry, int]) -> None:
        """Count late rows on the ledger, as for a table, so that a repair clears them.

        A backfill or a repair may have read further than live collection has, and the first poll
        reads old messages too. So only what is known to be new counts.
        """
        store, record, snaps = self._store, self._record, [entry.snap for entry in late]
        if box.caught_up_at is None or not late:
            return
        pulled = inbox.pulled_rows(store, record.id, min(snaps), max(snaps) + 1)
        if record.config.unique_key:
            # A read's rows do not tell how many messages it took in, so they add to the count.
            pulled = {
                e.snap: e.rows + e.late_rows
                for e in late
                if e.snap in pulled or e.read_at <= box.caught_up_at
            }
        seen = {
            entry.snap: pulled.get(entry.snap, entry.rows) + rows
            for entry, rows in late.items()
            if entry.snap in pulled or entry.read_at <= box.caught_up_at
        }
        ledger.set_column(store, record.id, "pulled", seen)
        more = {e: seen[e.snap] for e in late if seen.get(e.snap, 0) > e.rows + e.late_rows}
        self.late_rows += sum(rows - e.rows - e.late_rows for e, rows in more.items())
        rows = {entry.snap: rows for entry, rows in more.items()}
        staging.stage_live(store, record, [], frames.empty([]), self._now, rows)

    def _report_rejects(self, box: Inbox, measured: Measured) -> None:
        """A backfill may have met the same messages, and names them in the same words."""
        store, record, now = self._store, self._record, self._now
        named = measured.rejects[: max(0, MOST_NAMED - box.named)]
        box.named += len(named)
        result = Result(frames.empty([]), rejected=len(named), rejects=named)
        self.rejected_rows += record_rejects(store, record, result, now)
        if more := measured.rejected - len(named):
            last = measured.rejects[-1]
            detail = f"More messages were left out, such as {last.file}: {last.reason}"
            notice = Notice("rejected", detail, now, more, "more messages")
            self.rejected_rows += notices.record(store, record.id, [notice], adding=True)

    def _report_late(self, late: Mapping[int, int]) -> None:
        policy = self._record.config.policy
        detail = "An event for the bucket from {}: its bucket was closed already."
        found = [
            Notice("late", detail.format(iso(policy.bucket(snap).start)), self._now, rows)
            for snap, rows in late.items()
        ]
        self.late_rows += notices.record(self._store, self._record.id, found, adding=True)
