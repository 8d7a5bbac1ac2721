"""Audits each bucket as it reaches the ages in `recheck`, which count from the bucket's end."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import pyarrow as pa

from tidegate import frames
from tidegate.config.site import Site
from tidegate.errors import Fenced, SourceError, StoreError, describe
from tidegate.rules import spans
from tidegate.rules.durations import DAY, HOUR, MINUTE
from tidegate.rules.settle import Entry
from tidegate.rules.spans import END, Span
from tidegate.steps.late.audit import examine
from tidegate.store import Store, StreamRecord, early, leases, ledger, log, streams

CURSOR = "recheck"
"""Its state holds, for each age, the next bucket to reach it; and the back-off after a failure."""

# A new age looks back this far, so that setting one does not read all the stream's past again.
_FIRST_LOOK = 28 * DAY


def behind(store: Store, records: Collection[StreamRecord], now: float) -> set[str]:
    """Return the names of the streams for which `run` has work."""
    records = [record for record in records if _is_rechecked(record)]
    if not records:
        return set()
    cursors, opened = log.all_cursors(store), ledger.open_to_live(store)
    names = set()
    for record in records:
        cursor = cursors.get((record.id, CURSOR), log.Cursor())
        if not _is_resting(cursor, now) and _due(record, cursor, opened.get(record.id, ()), now):
            names.add(record.name)
    return names


def run(site: Site, store: Store, record: StreamRecord, now: float) -> None:
    """Audit the buckets that have come of age, and repair them if the stream says so.

    After a failure, this raises the same error without touching the source until it has rested.
    """
    cursor = log.cursor(store, record.id, CURSOR)
    if _is_resting(cursor, now):
        raise SourceError(cursor.state["error"])
    if not behind(store, [streams.get(store, record.id) or record], now):
        return
    with leases.holding(store, f"{CURSOR}/{record.id}") as lease:
        fresh = streams.get(store, record.id)
        if lease and fresh:
            _recheck(site, store, fresh, lease, now)


def first_owed(store: Store, record: StreamRecord) -> int:
    """Return the oldest bucket that a recheck may still turn to."""
    reached = log.cursor(store, record.id, CURSOR).state.get("next", {})
    ages = record.config.recheck if _is_rechecked(record) else ()
    return min((int(reached.get(str(age), -END)) for age in ages), default=END)


def _recheck(
    site: Site, store: Store, record: StreamRecord, lease: leases.Lease, now: float
) -> None:
    stream, cursor = record.config, log.cursor(store, record.id, CURSOR)
    due = _due(record, cursor, ledger.open_to_live(store, record.id).get(record.id, ()), now)
    # A read that was made at that age or later, as a backfill's is, has seen it all already.
    owed = {
        entry.snap
        for age, span in due.items()
        for entry in ledger.published(store, record.id, *span)
        if entry.read_at < entry.end + age
    }
    try:
        if owed:
            wanted = spans.runs(stream.policy.grid, owed)
            witness = partial(_keep_as_early_reads, store, record, now) if stream.early else None
            repaired_by = "a recheck" if stream.repair else None
            examine(site, store, record, wanted, now, repaired_by, witness=witness)
    except (Fenced, StoreError):
        raise
    except Exception as error:
        failures = cursor.state.get("failures", 0) + 1
        retry_at = now + min(MINUTE * 2 ** min(failures - 1, 10), HOUR)
        rest = {"failures": failures, "retry_at": retry_at, "error": describe(error)}
        with suppress(Fenced):
            state = {**cursor.state, **rest}
            log.save_cursor(store, record.id, CURSOR, replace(cursor, state=state), lease)
        raise
    kept = {a: s for a, s in cursor.state.get("next", {}).items() if int(a) in stream.recheck}
    state = {"next": kept | {str(age): span.hi for age, span in due.items()}}
    log.save_cursor(store, record.id, CURSOR, log.Cursor(state=state), lease)


def _keep_as_early_reads(
    store: Store, record: StreamRecord, now: float, entries: Sequence[Entry], frame: pa.Table
) -> None:
    """Store what each bucket had, under the latest of the ages that it has reached."""
    stream, found, seen = record.config, frames.by_snap(frame), []
    for entry in entries:
        age = max((age for age in stream.recheck if entry.end + age <= now), default=0)
        if age > stream.due_age:
            read = early.Read(entry.snap, entry.start, entry.end, age, "recheck", now)
            seen.append((read, found.get(entry.snap, frames.empty(stream.metrics))))
    early.save(store, record, seen, now)


def _due(
    record: StreamRecord, cursor: log.Cursor, opened: Sequence[Entry], now: float
) -> dict[int, Span]:
    """Return, by age, the buckets that have reached it, short of the first one still open."""
    policy, due = record.config.policy, {}
    closed_until = opened[0].snap if opened else record.live_cursor
    for age in record.config.recheck:
        hi = min(closed_until, policy.snap_of(now - age))
        lo = cursor.state.get("next", {}).get(str(age), policy.grid.floor(hi - _FIRST_LOOK))
        if lo < hi:
            due[age] = Span(lo, hi)
    return due


def _is_rechecked(record: StreamRecord) -> bool:
    return bool(record.config.recheck) and record.config.enabled and record.config.can.read_again


def _is_resting(cursor: log.Cursor, now: float) -> bool:
    return bool(now < cursor.state.get("retry_at", now))
