"""One live poll of one stream: read what is due, judge it, and stage it."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile

from tidegate import frames
from tidegate.config.site import Site
from tidegate.errors import Fenced, StoreError, describe
from tidegate.rules import polling
from tidegate.rules.policy import Bucket
from tidegate.rules.settle import Entry, State
from tidegate.sources.base import Result
from tidegate.steps.sourcing import annotated, record_rejects, source_of
from tidegate.store import Store, StreamRecord, ledger, staging, streams

_WATCHED_FOR_LATE_ROWS = 3

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LiveState:
    """A stream, and the unpublished entries that live collection must settle, at one moment."""

    record: StreamRecord
    opened: Sequence[Entry] = ()

    @property
    def first_unread(self) -> int:
        return polling.first_unread(self.record.config.policy, self.opened, self.record.live_cursor)

    @property
    def settled(self) -> list[Entry]:
        """The entries at the front, which wait for nothing but to be published."""
        return list(takewhile(lambda entry: entry.state is not State.WAITING, self.opened))

    @property
    def settled_at(self) -> float:
        """When the first of those was settled, or infinity if there is none."""
        return settled[0].read_at if (settled := self.settled) else math.inf

    @property
    def next_poll(self) -> float:
        """When a poll is next worth making, with retry waits and a failing source's back-off."""
        at = polling.next_poll(self.record.config.policy, self.opened, self.record.live_cursor)
        return max(at, self.record.retry_at or at)

    @property
    def next_read(self) -> float:
        """Like `next_poll`, where settled buckets are on their way to being published."""
        if len(self.opened) >= polling.MOST_NEW_BUCKETS and self.settled:
            return math.inf
        at = polling.next_read(self.record.config.policy, self.opened, self.record.live_cursor)
        return max(at, self.record.retry_at or at)

    @property
    def waiting_since(self) -> float:
        """Since when a collector has had a read or a publish to make. It may lie ahead."""
        return min(self.settled_at, max(self.next_read, self.record.polled_at or 0))

    def is_behind(self, now: float) -> bool:
        """Whether a due bucket has never been read."""
        return self.record.config.policy.due(self.first_unread) <= now

    def has_work(self, now: float) -> bool:
        """Whether a poll that ignores all waits would do anything."""
        due = self.record.config.policy.due
        return self.is_behind(now) or any(due(entry.snap) <= now for entry in self.opened)


@dataclass(frozen=True)
class Poll:
    after: LiveState
    retried: int = 0
    late_rows: int = 0
    rejected_rows: int = 0
    failed: bool = False


def standings(store: Store) -> dict[int, LiveState]:
    """Return every polled stream that is enabled, by id."""
    with store.read():
        records, opened = streams.everything(store).values(), ledger.open_to_live(store)
    return {
        record.id: LiveState(record, opened.get(record.id, ()))
        for record in records
        if record.config.enabled and record.config.can.poll
    }


def standing(store: Store, stream_id: int) -> LiveState | None:
    with store.read():
        record = streams.get(store, stream_id)
        opened = ledger.open_to_live(store, stream_id).get(stream_id, ())
    return LiveState(record, opened) if record else None


def poll(site: Site, store: Store, stream_id: int, now: float) -> Poll | None:
    """Poll a stream, or return None if it was dropped.

    A failed read is recorded on the stream and changes no bucket.
    """
    before = standing(store, stream_id)
    if before is None:
        return None
    failed = False
    try:
        return _read_and_stage(site, store, before, now)
    except Fenced:
        pass  # The next poll reads under the new settings.
    except StoreError:
        raise
    except Exception as error:
        failed = True
        _record_failure(store, before.record, describe(error), now)
    after = standing(store, stream_id)
    return Poll(after, failed=failed) if after else None


def _read_and_stage(site: Site, store: Store, before: LiveState, now: float) -> Poll | None:
    record, stream = before.record, before.record.config
    buckets = polling.to_read(
        stream.policy,
        before.opened,
        record.live_cursor,
        now,
        chunk=stream.chunk,
        files=stream.path is not None,
    )
    if not buckets:
        streams.update(store, record.id, polled_at=now, error=None, failures=0, retry_at=None)
        after = standing(store, record.id)
        return Poll(after) if after else None
    closed = _recently_closed(store, before, buckets[0].snap)
    with source_of(site, store, record) as source:
        result = source.read([*(Bucket(e.snap, e.start, e.end) for e in closed), *buckets], now)
    rows = result.rows
    marks = _fingerprints(record, result) if stream.wait else None
    entries = polling.settle(
        stream.policy, before.opened, buckets, rows, now, fingerprints=marks, seed=record.name
    )
    seen = {entry.snap: rows.get(entry.snap, 0) for entry in closed}
    with store.write():
        taken = staging.stage_live(
            store, record, annotated(entries, result), result.frame, now, seen
        )
        rejected = record_rejects(store, record, result, now)
        streams.update(store, record.id, polled_at=now, error=None, failures=0, retry_at=None)
        after = standing(store, record.id)
    waited = {entry.snap for entry in before.opened if entry.state is State.WAITING}
    late = sum(max(0, seen[entry.snap] - entry.rows - entry.late_rows) for entry in closed)
    retried = sum(entry.snap in waited for entry in taken)
    return Poll(after, retried, late, rejected) if after else None


def _recently_closed(store: Store, before: LiveState, first: int) -> list[Entry]:
    """Return the closed buckets that this poll also covers, in order to count their late rows.

    That is done where rows are known to trickle, or where the same files are scanned anyway.
    """
    record, stream = before.record, before.record.config
    if not stream.wait and (stream.path is None or stream.has_date_codes):
        return []
    if record.failures:
        # The fault may lie in a closed bucket's file, which must not hold up the open ones.
        return []
    lo = stream.policy.grid.step(first, -_WATCHED_FOR_LATE_ROWS)
    current = ledger.read_since_reset(record)
    found = ledger.entries(store, record.id, lo, first, where=[current])
    return [entry for entry in found if entry.published]


def _fingerprints(record: StreamRecord, result: Result) -> dict[int, str]:
    # A file's version speaks for one bucket only where its name puts it in that bucket.
    versions = result.versions if record.config.timestamp is None else {}
    buckets = frames.by_snap(result.frame).items()
    return {snap: frames.fingerprint(frame) + versions.get(snap, "") for snap, frame in buckets}


def _record_failure(store: Store, record: StreamRecord, error: str, now: float) -> None:
    _log.error("%s: %s", record.name, error)
    with suppress(Fenced), store.write():
        failures = streams.lock(store, record.id, record.generation).failures + 1
        retry_at = now + polling.back_off(record.config.policy, failures)
        streams.update(store, record.id, error=error, failures=failures, retry_at=retry_at)
