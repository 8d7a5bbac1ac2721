"""Mends a stream after a run whose clock was ahead: the ledger, the points and all who follow."""

from dataclasses import replace

from tidegate.config.site import Site
from tidegate.rules import spans
from tidegate.rules.spans import END, Span
from tidegate.steps.delivery import cursors
from tidegate.steps.incidents.memory import Memory
from tidegate.steps.late import recheck
from tidegate.steps.scoring.backlog import Backlog
from tidegate.steps.sourcing import annotated, source_of
from tidegate.store import Store, StreamRecord, incidents, ledger, log, revising, rewinding, streams


def take_back(site: Site, store: Store, record: StreamRecord, now: float) -> Span | None:
    """Take back the buckets that were closed before their time, and return them."""
    if rewinding.too_early(store, record, now) is None:
        return None
    with cursors.paused(site, store, record.name), store.write():
        record = streams.lock(store, record.id)
        if gone := rewinding.too_early(store, record, now):
            rewinding.take_back(store, record, gone, now)
            cursors.rewind(store, record, gone)
            _rewind_followers(store, record, gone)
        return gone


def has_rows_ahead(store: Store, record: StreamRecord, now: float) -> bool:
    """Whether a bucket that has not begun was published with rows, as no run ahead would find."""
    snaps = ledger.bounds(store, record.id, ledger.IS_PUBLISHED, ledger.HAS_ROWS)
    return snaps is not None and record.config.policy.bucket(snaps[1]).start >= now


def complete(site: Site, store: Store, record: StreamRecord, now: float) -> int:
    """Read again the buckets that have fallen due since such a run, and count those that grew.

    It saw the source up to its newest rows, so only their bucket and later ones can lack any.
    """
    early = ledger.entries(store, record.id, where=[ledger.IS_PUBLISHED, ledger.read_after(now)])
    if not early or not record.config.can.read_again:
        return 0
    stream, grown = record.config, 0
    newest = max((entry for entry in early if entry.rows), key=lambda e: e.snap, default=early[0])
    doubtful = spans.runs(stream.policy.grid, (e.snap for e in early if e.end > newest.start))
    with source_of(site, store, record) as source:
        for chunk in spans.split(stream.policy.grid, doubtful, stream.chunk):
            result = source.read(stream.policy.buckets(*chunk), now)
            reads = [
                replace(entry, rows=result.rows[entry.snap], attempts=entry.attempts + 1)
                for entry in ledger.published(store, record.id, *chunk)
                if result.rows.get(entry.snap, 0) > entry.rows
            ]
            if reads:
                reason = "read again by a rewind"
                revising.revise(store, record, annotated(reads, result), result.frame, reason, now)
                grown += len(reads)
    with store.write():
        streams.lock(store, record.id, record.generation)
        ledger.set_column(store, record.id, "read_at", {entry.snap: now for entry in early})
    return grown


def _rewind_followers(store: Store, record: StreamRecord, gone: Span) -> None:
    if (scorer := log.cursor(store, record.id, log.SCORER)).state:
        backlog, later = Backlog.of(scorer), [Span(gone.lo, END)]
        lists = backlog.stale, backlog.live, backlog.early, backlog.kept
        owed = (spans.subtract(own, later) for own in lists)
        cursor = Backlog(backlog.seq, backlog.settings, *owed).cursor()
        log.save_cursor(store, record.id, log.SCORER, cursor)
    if (known := log.cursor(store, record.id, incidents.CURSOR)).state:
        cursor = Memory.of(known).rewound(gone.lo).cursor()
        log.save_cursor(store, record.id, incidents.CURSOR, replace(cursor, error=known.error))
    if record.config.recheck:
        log.save_cursor(store, record.id, recheck.CURSOR, log.Cursor())
