"""One live poll of one stream: read what is due, judge it, and stage it."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile

from tidegate import frames
from tidegate.clock import Clock
from tidegate.errors import Fenced, StoreError, describe
from tidegate.rules import polling
from tidegate.rules.gathering import PartRef
from tidegate.rules.policy import Bucket
from tidegate.rules.settle import Entry, State
from tidegate.sources.base import Result
from tidegate.sources.parts import PartedSource
from tidegate.steps import completeness, live_reads, snapshots
from tidegate.steps.completeness import Answers
from tidegate.steps.silence import watched
from tidegate.steps.sourcing import Sources, annotated, record_rejects
from tidegate.steps.standing import LiveState, standing
from tidegate.store import Store, StreamRecord, ledger, staging, streams

MOST_AT_A_SCAN = 200_000
"""A poll of files that are scanned whole takes in this many more buckets than its first chunk."""

_WATCHED_FOR_LATE_ROWS = 3

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Poll:
    after: LiveState
    retried: int = 0
    late_rows: int = 0
    rejected_rows: int = 0
    failed: bool = False
    parts: Mapping[str, PartRef] = field(default_factory=dict)
    """Those of a read that it has only planned, by their place."""


def poll(
    sources: Sources,
    store: Store,
    stream_id: int,
    now: float,
    *,
    spread: bool = False,
    clock: Clock | None = None,
) -> Poll | None:
    """Poll a stream, or return None if it was dropped.

    With `spread`, a large read is only planned, and its parts are left to other workers.
    `clock` is the one that gave `now`, if it may have moved on since.
    """
    step = partial(_poll, sources, store, now=now, spread=spread, clock=clock or Clock(now))
    return guarded(store, stream_id, now, step)


def guarded(
    store: Store, stream_id: int, now: float, step: Callable[[LiveState], Poll | None]
) -> Poll | None:
    """Run a step on a stream as it stands. A failed read is recorded, and changes no bucket."""
    before = standing(store, stream_id)
    if before is None:
        return None
    failed = False
    try:
        with watched(store, stream_id, before.record.config):
            return step(before)
    except Fenced:
        pass  # The next poll reads under the new settings.
    except StoreError:
        raise
    except Exception as error:
        failed = True
        _record_failure(store, before.record, describe(error), now)
    after = standing(store, stream_id)
    return Poll(after, failed=failed) if after else None


def _poll(
    sources: Sources, store: Store, before: LiveState, now: float, spread: bool, clock: Clock
) -> Poll | None:
    record, stream, policy = before.record, before.record.config, before.record.config.policy
    if record.config.can.messages:
        return _pull(sources, store, record.id, now)
    if record.config.snapshot and snapshots.give_up_missed(store, before, now):
        if (after := standing(store, record.id)) is None or after.record.config != record.config:
            return Poll(after) if after else None
        if after.first_unread < policy.last_due(now):
            return Poll(after)
        before, record = after, after.record
    due = _to_read(record, before.opened, record.live_cursor, now)
    ahead = polling.not_yet_due(policy, before.first_unread, now) if stream.closes_early else []
    asked = completeness.ask(sources.site, stream, [*due, *ahead], now)
    if ahead:
        due = _to_read(record, before.opened, record.live_cursor, now, asked)
    if not due:
        return stage(store, before, now, [], [], lambda _: Result(frames.empty([])))
    closed = recently_closed(store, before, due[0].snap)
    wanted = [*(Bucket(e.snap, e.start, e.end) for e in closed), *due]
    with sources.of(store, record) as source:
        if record.config.snapshot:
            snapshots.require_affordable(source, due)
        scans = isinstance(source, PartedSource) and not source.skips
        if scans and due[-1].snap >= before.first_unread:
            more = policy.buckets(due[-1].snap + 1, policy.last_due(now) + 1, MOST_AT_A_SCAN)
            wanted += more
            asked = {**asked, **completeness.ask(sources.site, stream, more, now)}
        if asked and stream.arrival_column:
            # The rows that it was told of may have arrived while it was asking.
            now = max(now, clock.now())
        if not isinstance(source, PartedSource):
            return stage(store, before, now, wanted, closed, lambda b: source.read(b, now), asked)
        # With a clock that was set back, the read would seem overtaken when its parts met.
        spread &= all(entry.read_at <= now for entry in before.opened)
        begun = live_reads.begun(store, record, source, wanted, due[0].snap, now, spread, asked)
        with begun as (read, parts):
            if parts:
                return Poll(before, parts=parts)
            return stage(store, before, now, read.request.buckets, closed, read.result, asked)


def _pull(sources: Sources, store: Store, stream_id: int, now: float) -> Poll | None:
    from tidegate.steps import pulling

    with pulling.turn(store, stream_id) as lease:
        if (before := standing(store, stream_id)) is None:
            return None
        record = before.record
        due = _to_read(record, before.opened, record.live_cursor, now)
        asked = completeness.ask(sources.site, record.config, due, now)
        with sources.of(store, record) as source:
            puller = pulling.Puller(store, record, source, lease, now)
            puller.catch_up(before.first_open, closing=bool(due))
        with puller.closing(due):
            poll = stage(store, before, now, due, [], puller.read, asked)
    rejected = puller.rejected_rows + (poll.rejected_rows if poll else 0)
    return poll and replace(poll, late_rows=puller.late_rows, rejected_rows=rejected)


def stage(
    store: Store,
    before: LiveState,
    now: float,
    wanted: Sequence[Bucket],
    closed: Sequence[Entry],
    read: Callable[[Sequence[Bucket]], Result],
    asked: Answers | None = None,
) -> Poll | None:
    """Judge and stage the open buckets of a read of `wanted`, a chunk at a time.

    `closed` are the entries whose late rows it counts. `asked` is what a marker or a query said
    before the read began.
    """
    record, stream, snaps = before.record, before.record.config, {b.snap for b in wanted}
    waited = {entry.snap for entry in before.opened if entry.state is State.WAITING}
    opened, cursor, poll = before.opened, record.live_cursor, Poll(before)
    closed = [entry for entry in closed if entry.snap in snaps]
    while True:
        due = _to_read(record, opened, cursor, now, asked)
        buckets = [*takewhile(lambda b: b.snap in snaps, due)]
        again = [Bucket(e.snap, e.start, e.end) for e in closed]
        result = read([*again, *buckets]) if buckets else Result(frames.empty([]))
        marks = _fingerprints(record, result) if stream.wait else None
        entries = polling.settle(
            *(stream.policy, opened, buckets, result.rows, now),
            fingerprints=marks,
            seed=record.name,
            answers=completeness.answers(store, record, asked or {}, buckets, result.rows, now),
        )
        if stream.snapshot and buckets:
            entry, result = snapshots.taken(store, record, buckets[-1], result, now)
            entries = [entry]
        seen = {entry.snap: result.rows.get(entry.snap, 0) for entry in closed if buckets}
        cursor = max(
            polling.first_unread(stream.policy, some, cursor) for some in (opened, entries)
        )
        # What is lost is read again, and publishing syncs it.
        with store.write(synced=False):
            taken = staging.stage_live(
                store, record, annotated(entries, result), result.frame, now, seen
            )
            late = sum(max(0, seen.get(e.snap, 0) - e.rows - e.late_rows) for e in closed)
            poll = replace(
                poll,
                retried=poll.retried + sum(entry.snap in waited for entry in taken),
                late_rows=poll.late_rows + late,
                rejected_rows=poll.rejected_rows + record_rejects(store, record, result, now),
            )
            streams.update(store, record.id, polled_at=now, error=None, failures=0, retry_at=None)
            if cursor not in snaps or not taken or len(taken) < len(entries):
                after = standing(store, record.id)
                return replace(poll, after=after) if after else None
        # Data in the next chunk may give up an empty bucket of this one.
        advances = stream.on_newer_data == "advance"
        opened = [e for e in entries if advances and e.state is State.WAITING and not e.rows]
        closed, waited = [], set()


def _to_read(
    record: StreamRecord,
    opened: Sequence[Entry],
    cursor: int,
    now: float,
    asked: Answers | None = None,
) -> list[Bucket]:
    stream = record.config
    chunk, files, answers = stream.chunk, stream.reads_files, asked if stream.closes_early else None
    return polling.to_read(
        stream.policy, opened, cursor, now, chunk=chunk, files=files, answers=answers
    )


def recently_closed(store: Store, before: LiveState, first: int) -> list[Entry]:
    """Return the closed buckets that this poll also covers, in order to count their late rows.

    That is done where rows are known to trickle, or where the same files are scanned anyway.
    """
    record, stream = before.record, before.record.config
    if not stream.wait and (not stream.reads_files or stream.has_date_codes or stream.snapshot):
        return []
    if record.failures:
        # The fault may lie in a closed bucket's file, which must not hold up the open ones.
        return []
    lo = stream.policy.grid.step(first, -_WATCHED_FOR_LATE_ROWS)
    return ledger.published_since_reset(store, record, lo, first)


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
