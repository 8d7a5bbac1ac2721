"""Prunes what is older than a stream's `retention`, short of all that is still needed."""

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from tidegate.config.site import Site
from tidegate.errors import Fenced
from tidegate.rules.durations import HOUR, Length, Months
from tidegate.rules.grid import seconds_in
from tidegate.steps.delivery.targets import cursor_names
from tidegate.steps.late import feed, recheck
from tidegate.steps.scoring import unscored
from tidegate.steps.scoring.backlog import is_finished, training_reach
from tidegate.store import Store, StreamRecord, jobs, ledger, log, pruning, streams

CURSOR = "retention"
"""Its state holds when the stream was last pruned, and with which setting."""


def behind(store: Store, records: Collection[StreamRecord], now: float) -> set[str]:
    """Return the names of the streams that are due to be pruned."""
    limited = [record for record in records if record.config.retention]
    cursors = log.all_cursors(store) if limited else {}
    return {
        record.name
        for record in limited
        if _is_due(record, cursors.get((record.id, CURSOR), log.Cursor()), now)
    }


def run(site: Site, store: Store, records: Collection[StreamRecord], now: float) -> None:
    """Prune those of the streams that are due, each in one transaction."""
    due = behind(store, records, now)
    for stream_id in (record.id for record in records if record.name in due):
        with suppress(Fenced), store.write():
            record = streams.lock(store, stream_id)
            if retention := record.config.retention:
                _prune(site, store, record, retention, now)
                state = {"at": now, "retention": seconds_in(retention)}
                log.save_cursor(store, stream_id, CURSOR, log.Cursor(state=state))


def _is_due(record: StreamRecord, cursor: log.Cursor, now: float) -> bool:
    retention = seconds_in(record.config.retention or 0)
    if cursor.state.get("retention") != retention:
        return True
    return bool(abs(now - cursor.state["at"]) >= min(HOUR, retention / 4))


def _prune(site: Site, store: Store, record: StreamRecord, retention: Length, now: float) -> None:
    stream, stored = record.config, ledger.bounds(store, record.id, ledger.IS_PUBLISHED)
    # A clock that was set ahead, by `--now` or by mistake, must not take the past with it.
    now_at_most = min(now, time.time())
    since = (
        stream.policy.grid.back(int(now_at_most), retention)
        if isinstance(retention, Months)
        else now_at_most - retention
    )
    pruning.remove_notes(store, record.id, since)
    if not stored or not is_finished(jobs.get(store, record.id)):
        return
    first, newest = stored
    kept = stream.policy.snap_of(max(since, stream.policy.bucket(first).end - 1))
    scored = min(kept, newest, *(span.lo for span in unscored(store, record)))
    before = min(
        scored - (training_reach(stream) if stream.is_scored else 0),
        *(_first_owed(store, record, name) for name in cursor_names(site, stream)),
        *ledger.snaps(store, record.id, ledger.IS_OPEN)[:1],
        recheck.first_owed(store, record),
        feed.first_owed(store, record),
    )
    # Gaps are filled from the last bucket that had rows, and health counts from it.
    with_rows = ledger.entries(store, record.id, hi=before + 1, where=[ledger.HAS_ROWS], last=1)
    before = with_rows[0].snap if with_rows else stream.policy.grid.floor(max(before, first))
    if before > first:
        _mark_absent_sinks(store, record, before)
        pruning.remove_buckets(store, record, before, now)


def _first_owed(store: Store, record: StreamRecord, sink: str) -> int:
    cursor = log.cursor(store, record.id, sink)
    pending = (lo for lo, _ in cursor.state.get("pending", ()))
    return min([log.first_changed(store, record.id, cursor.seq), *pending])


def _mark_absent_sinks(store: Store, record: StreamRecord, before: int) -> None:
    """A sink that has left the file holds nothing back. If it returns, it says what it missed."""
    for name in log.followers(store, record.id, "sink/"):
        if _first_owed(store, record, name) < before:
            cursor = log.cursor(store, record.id, name)
            state = {**cursor.state, log.MISSED_BEFORE: before}
            log.save_cursor(store, record.id, name, replace(cursor, state=state))
