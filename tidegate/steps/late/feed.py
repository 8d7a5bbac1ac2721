"""Follows `updated_column`: finds the buckets whose rows have changed, and audits only those.

A *look* stores the buckets that it finds as owed, in one transaction with what the source must
remember. A bucket stays owed until it has been audited, so no kill or failure loses a change.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any

from tidegate.config.site import Site
from tidegate.errors import Fenced, SourceError, StoreError, describe
from tidegate.rules import spans
from tidegate.rules.durations import HOUR, MINUTE
from tidegate.rules.spans import END, Span
from tidegate.steps.late.audit import examine
from tidegate.steps.silence import told_if_silent
from tidegate.steps.sourcing import source_of
from tidegate.store import JobState, Store, StreamRecord, feed, jobs, leases, ledger, log, streams
from tidegate.store.feed import CURSOR, OWED

_SKEW = MINUTE
"""How far a collector's clock may be ahead of this one."""


def behind(
    store: Store, records: Collection[StreamRecord], now: float, *, at_once: bool = False
) -> set[str]:
    """Return the names of the streams for which `run` has work. `at_once` ignores their waits."""
    records = [record for record in records if _has_feed(record)]
    cursors = log.all_cursors(store) if records and not at_once else {}
    return {
        record.name
        for record in records
        if _has_work(record, cursors.get((record.id, CURSOR), log.Cursor()), now)
    }


def run(
    site: Site, store: Store, record: StreamRecord, now: float, *, at_once: bool = False
) -> list[str]:
    """Look, if that is due, and audit what is owed. Return the error, which the cursor keeps."""
    with suppress(Fenced), leases.holding(store, f"{CURSOR}/{record.id}") as lease:
        if lease and (fresh := streams.get(store, record.id)) and _has_feed(fresh):
            return _Run(site, store, fresh, lease, now).follow(at_once)
    return []


def prime(site: Site, store: Store, record: StreamRecord, now: float) -> None:
    """Make the first look ahead of a job's first read, so that its buckets are not read twice.

    The caller holds the job. If this fails, the next look finds every bucket changed.
    """
    if not _has_feed(record) or not _is_unread(store, record):
        return
    # A look that is under way would take the job's buckets to have been read.
    leases.revoke(store, name := f"{CURSOR}/{record.id}")
    with suppress(SourceError, Fenced), leases.holding(store, name) as lease:
        if lease:
            _Run(site, store, record, lease, now).look(job_waits=True)


def first_owed(store: Store, record: StreamRecord) -> int:
    owed = _owed(log.cursor(store, record.id, CURSOR)) if _has_feed(record) else []
    return owed[0].lo if owed else END


@dataclass(frozen=True)
class _Run:
    site: Site
    store: Store
    record: StreamRecord
    lease: leases.Lease
    now: float

    def follow(self, at_once: bool) -> list[str]:
        stream, cursor, problem = self.record.config, self._cursor(), None
        try:
            with told_if_silent(stream, "The change feed", self._save_error, lambda _: None):
                if at_once or cursor.error or _is_due(self.record, cursor.state, self.now):
                    problem = self.look()
                self._audit()
        except (Fenced, StoreError):
            raise
        except Exception as error:
            problem = describe(error)
        if problem is None:
            self._save_error(None, failures=0, retry_at=None)
            return []
        failures = cursor.state.get("failures", 0) + 1
        rest = min(MINUTE * 2 ** min(failures - 1, 10), HOUR)
        problem = f"Changes by {stream.updated_column} cannot be followed: {problem}"
        self._save_error(problem, failures=failures, retry_at=self.now + rest)
        return [f"{stream.name}: {problem}"]

    def look(self, *, job_waits: bool = False) -> str | None:
        """Return why some of the source could not be looked at, if so."""
        store, record, began = self.store, self.record, monotonic()
        memory, wanted = feed.memory(store, record.id), self._reach()
        job = jobs.get(store, record.id)
        pending = job_waits or (job is not None and job.state is JobState.PENDING)
        unread = pending and not memory and _is_unread(store, record)
        with source_of(self.site, store, record) as source:
            found = source.changes(wanted, memory, self.now, unread)
        with store.write():
            fresh = self._lock()
            touched = spans.merge([*_owed(self._cursor()), *found.touched])
            owed = self._maybe_read(fresh, touched, self.now + monotonic() - began, job_waits)
            feed.remember(
                store, record.id, {k: v for k, v in found.memory.items() if v != memory.get(k)}
            )
            self._save({OWED: owed, "at": self.now})
        return found.error

    def _audit(self) -> None:
        store, record, stream = self.store, self.record, self.record.config
        owed = _owed(self._cursor())
        with store.read():
            ready = [e for span in owed for e in ledger.published_since_reset(store, record, *span)]
            # They were found while `repair` was off.
            stale = [ledger.IS_STALE, ledger.read_since_reset(record)]
            ready += ledger.entries(store, record.id, where=stale) if stream.repair else []
        snaps = (e.snap for e in ready if not stream.arrival_column or e.read_at <= self.now)
        if wanted := spans.runs(stream.policy.grid, snaps):
            by = "the change feed" if stream.repair else None
            examine(self.site, store, record, wanted, self.now, by, guarded=True)
        if owed:
            self._save({OWED: spans.subtract(owed, wanted)}, seq=record.seq)

    def _reach(self) -> Span:
        """Return the buckets that have been read or may soon be."""
        store, record, policy = self.store, self.record, self.record.config.policy
        job = jobs.get(store, record.id)
        ends = [record.live_first, *(ledger.bounds(store, record.id) or ())]
        ends += (span.lo for span in (job.spans[:1] if job else ()))
        newest = max(*ends, policy.grid.after(self.now + _SKEW))
        return Span(max(min(ends), record.pruned_before or -END), policy.grid.step(newest, 2))

    def _maybe_read(
        self, record: StreamRecord, touched: Sequence[Span], now: float, job_waits: bool
    ) -> list[Span]:
        """Leave out the buckets whose read has yet to begin, and so will see the change."""
        store, policy = self.store, record.config.policy
        current = ledger.read_since_reset(record)
        each = (
            ledger.snaps(store, record.id, ledger.within(record.id, *s), current) for s in touched
        )
        read = spans.runs(policy.grid, (snap for snaps in each for snap in snaps))
        last = policy.last_due(now + _SKEW + policy.delay * record.config.closes_early)
        under_way = [Span(record.live_cursor, policy.grid.after(last))]
        if not job_waits and (job := jobs.get(store, record.id)) and job.active:
            under_way += job.spans
        return spans.merge([*read, *spans.subtract(touched, spans.subtract(touched, under_way))])

    def _cursor(self) -> log.Cursor:
        return log.cursor(self.store, self.record.id, CURSOR)

    def _lock(self) -> StreamRecord:
        fresh = streams.lock(self.store, self.record.id, self.record.generation)
        if fresh.config != self.record.config:
            raise Fenced("The stream's settings changed.")
        return fresh

    def _save(self, state: Mapping[str, Any], **fields: Any) -> None:
        with self.store.write():
            self._lock()
            cursor = self._cursor()
            after = replace(cursor, state={**cursor.state, **state}, **fields)
            log.save_cursor(self.store, self.record.id, CURSOR, after, self.lease)

    def _save_error(self, error: str | None, **state: Any) -> None:
        if error or self._cursor().error:
            self._save(state, error=error)


def _has_feed(record: StreamRecord) -> bool:
    return record.config.enabled and feed.has_feed(record.config)


def _is_unread(store: Store, record: StreamRecord) -> bool:
    """Whether its history has yet to be read, for the first time or since a hard reset."""
    history = ledger.within(record.id, hi=record.live_first), ledger.read_since_reset(record)
    return ledger.bounds(store, record.id, *history) is None


def _owed(cursor: log.Cursor) -> list[Span]:
    return [Span(*span) for span in cursor.state.get(OWED, ())]


def _has_work(record: StreamRecord, cursor: log.Cursor, now: float) -> bool:
    if cursor.error and (retry_at := cursor.state.get("retry_at")):
        return not retry_at - HOUR <= now < retry_at
    # What is owed may have been published since.
    waited = bool(cursor.state.get(OWED)) and cursor.seq != record.seq
    return waited or _is_due(record, cursor.state, now)


def _is_due(record: StreamRecord, state: Mapping[str, Any], now: float) -> bool:
    """Look whenever a bucket falls due, and at least hourly."""
    if (at := state.get("at")) is None:
        return True
    last_due = record.config.policy.last_due
    return bool(not -_SKEW < now - at < HOUR or last_due(now) > last_due(at))
