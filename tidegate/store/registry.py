"""Creates streams and applies changes to them, along with the jobs that these call for."""

import json
import logging
import uuid
from dataclasses import replace

from sqlalchemy import delete, select

from tidegate.clock import iso
from tidegate.config import digests
from tidegate.config.changes import added_settings, bucketing, changed_meaning, check_change
from tidegate.config.checks import NO_HISTORY as NO_CHECK_HISTORY
from tidegate.config.snapshots import NO_HISTORY
from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError
from tidegate.rules import spans
from tidegate.rules.spans import Span
from tidegate.store import (
    additions,
    checks,
    early_progress,
    faults,
    feed,
    jobs,
    leases,
    ledger,
    log,
    schema,
    source_state,
    streams,
)
from tidegate.store.database import Store, insert_for, upsert
from tidegate.store.records import JobRecord, JobState, Origin, StreamRecord

_log = logging.getLogger(__name__)


def check(store: Store, stream: StreamConfig, *, hard_reset: bool = False) -> None:
    """Raise if `sync` would refuse these settings."""
    with store.read():
        record = streams.named(store, stream.name)
        if record and record.config != stream and not ledger.is_empty(store, record.id):
            check_change(record.config, stream, record.metrics.values(), hard_reset=hard_reset)


def sync(store: Store, stream: StreamConfig, origin: Origin, now: float) -> StreamRecord:
    """Make the store's stream match these settings. Doing it twice changes nothing more."""
    record = streams.named(store, stream.name)
    if record and (record.config, record.origin) == (stream, origin):
        return record
    with store.write():
        record = _apply(store, stream, origin, now, hard_reset=False)
        _plan(store, record)
        return streams.lock(store, record.id)


def retry(
    store: Store, stream: StreamConfig, origin: Origin, now: float, *, hard_reset: bool = False
) -> StreamRecord:
    """Put the stream's job back to PENDING: for what it lacks, or for all that is stored."""
    with store.write():
        record = _apply(store, stream, origin, now, hard_reset=hard_reset)
        if hard_reset:
            if not stream.can.read_again:
                raise ConfigError(f"{stream.name}: {stream.why_read_once}.")
            if reason := objection(stream, record.created_at, record.created_snap):
                raise ConfigError(f"{stream.name}: nothing was reset. {reason}")
            record = _new_generation(store, record)
            _discard_open_live(store, record)
            additions.abandon(store, record.id)
        _plan(store, record, afresh=hard_reset)
        return streams.lock(store, record.id)


def restart(store: Store, stream_id: int, *, history: bool) -> None:
    """Shut out the reads that are under way. With `history`, the job has buckets to read again."""
    with store.write():
        record = _new_generation(store, streams.lock(store, stream_id))
        job = jobs.get(store, stream_id)
        _plan(store, record, afresh=history or bool(job and job.active))


def reject(store: Store, stream_id: int, lease: leases.Lease, reason: str) -> None:
    """End a claimed job as REJECTED."""
    with store.write():
        _plan(store, jobs.fence(store, stream_id, lease), reason=reason)


def objection(stream: StreamConfig, created_at: float, created_snap: int) -> str | None:
    """Return why the stream's history is rejected, where its settings alone decide that."""
    if stream.history is None:
        return None
    if not stream.backfill:
        return "history_start is set, but so is backfill: false."
    if stream.can.only_checks:
        return f"{NO_CHECK_HISTORY} Remove history_start, or the assertion's backfill_config."
    if stream.snapshot:
        return f"{NO_HISTORY} Remove history_start."
    if not stream.can.history:
        return "Its source has no history to read. Remove history_start."
    return stream.history.objection(stream.policy, created_at, created_snap)


def effect_of_additions(store: Store, record: StreamRecord, stream: StreamConfig) -> str | None:
    """Say what becomes of the series that these settings add to a stream with stored buckets."""
    added, stored = added_settings(record.config, stream), ledger.count(store, record.id)
    if not (added and stored):
        return None
    effect = f"The backfill adds its series to {stored:,} stored bucket(s), and changes no other"
    if not stream.can.read_again:
        effect = f"Its series start with the next bucket, since {stream.why_read_once}"
    elif not stream.backfill:
        effect = "Its series have no history while backfill is false"
    elif objection(stream, record.created_at, record.created_snap):
        effect = "Its series have no history while the backfill is REJECTED"
    said = f"New: {', '.join(added)}. {effect}."
    if set(stream.dimensions) - set(record.config.dimensions):
        said += (
            " The series by the earlier dimensions end, and keep their points, so a sum over all "
            f"series counts those rows twice. `tidegate retry {stream.name} --hard-reset` removes "
            "them."
        )
    return said


def _apply(
    store: Store, stream: StreamConfig, origin: Origin, now: float, *, hard_reset: bool
) -> StreamRecord:
    found = streams.named(store, stream.name)
    record = streams.lock(store, found.id if found else _create(store, stream, origin, now))
    old, afresh = record.config, hard_reset
    values: dict[str, object] = {"definition": json.dumps(stream.definition()), "origin": origin}
    values["metrics"] = streams.encode_metrics([*record.metrics.values(), *stream.parsed_metrics])
    if not ledger.is_empty(store, record.id):
        check_change(old, stream, record.metrics.values(), hard_reset=hard_reset)
        if not hard_reset:
            _add_series(store, record, stream)
        if (
            old.has_wildcard
            and stream.has_wildcard
            and (gone := [m for m in old.metrics if m not in stream.metrics])
        ):
            _log.warning("%s: %s will have no more points.", stream.name, ", ".join(gone))
    elif bucketing(old) != bucketing(stream) or changed_meaning(old, stream):
        afresh = True
        _new_generation(store, record)
        leases.revoke(store, leases.job_lease(record.id))
        last = stream.policy.last_due(record.created_at)
        values.update(created_snap=last, live_first=last, live_cursor=last)
    _warn_of_pruned(record, stream, hard_reset=hard_reset)
    if (digests.meaning(old), old.max_rejected) != (digests.meaning(stream), stream.max_rejected):
        source_state.forget(store, record.id)
    if (stream.table or stream.query) and not (old.table or old.query):
        # Only a read of files or messages would clear these.
        for kind in (faults.COLUMN, faults.REJECTED):
            faults.clear(store, record.id, kind)
    if stream.is_scored and not old.is_scored:
        # What was published before is history to the scorer, and must raise no alert.
        scorer = log.cursor(store, record.id, log.SCORER)
        log.save_cursor(store, record.id, log.SCORER, replace(scorer, seq=record.seq))
    checks.reconcile(store, record, stream, now)
    feed.reconcile(store, record, stream, afresh=afresh)
    early_progress.reconcile(store, record, stream, afresh=afresh)
    if stream.allow_empty:
        faults.clear(store, record.id, ledger.EMPTY)
    if old != stream:
        values.update(failures=0, retry_at=None)
    streams.update(store, record.id, **values)
    return streams.lock(store, record.id)


def _add_series(store: Store, record: StreamRecord, stream: StreamConfig) -> None:
    if not (effect := effect_of_additions(store, record, stream)):
        found = [name for name in stream.metrics if name not in record.config.metrics]
        if found:
            _log.warning("%s: %s will start with the next bucket.", stream.name, ", ".join(found))
        return
    _log.warning("%s: %s", stream.name, effect)
    if stream.can.read_again:
        additions.keep_bands(store, record, stream)
        additions.begin(store, record)
        _new_generation(store, record)
        _write_job(store, record, [], None, exists=False)


def _warn_of_pruned(record: StreamRecord, stream: StreamConfig, *, hard_reset: bool) -> None:
    if record.pruned_before is None:
        return
    policy = stream.policy
    new = stream.history if stream.history != record.config.history else None
    asked = new.span(policy, record.created_at, record.created_snap) if new else None
    if hard_reset or (asked and asked.lo < record.pruned_before):
        _log.warning(
            "%s: retention has removed the buckets before %s. They are not read again, and sinks "
            "keep them as they were. A stream of another name can read them.",
            *(stream.name, iso(policy.bucket(record.pruned_before).start)),
        )


def _create(store: Store, stream: StreamConfig, origin: Origin, now: float) -> int:
    """Return the new stream's id, or that of the one which another process has just created."""
    with store.write() as db:
        last = stream.policy.last_due(now)
        query = insert_for(db.dialect.name, schema.streams).values(
            uid=uuid.uuid4().hex,
            name=stream.name,
            definition=json.dumps(stream.definition()),
            metrics=streams.encode_metrics(stream.parsed_metrics),
            origin=origin,
            created_at=now,
            **dict.fromkeys(("created_snap", "live_first", "live_cursor", "history_cursor"), last),
            **dict.fromkeys(("generation", "epoch", "seq", "failures"), 0),
        )
        db.execute(query.on_conflict_do_nothing())
        created = select(schema.streams.c.id).where(schema.streams.c.name == stream.name)
        return int(db.execute(created).scalar_one())


def _new_generation(store: Store, record: StreamRecord) -> StreamRecord:
    streams.update(store, record.id, generation=record.generation + 1, epoch=record.epoch + 1)
    source_state.forget(store, record.id)
    return streams.lock(store, record.id)


def _plan(
    store: Store, record: StreamRecord, *, afresh: bool = False, reason: str | None = None
) -> None:
    """Bring the job in line with the stream. One that failed or was rejected gets another try."""
    stream, grid = record.config, record.config.policy.grid
    reason = reason or objection(stream, record.created_at, record.created_snap)
    asked = None
    if stream.history and not reason:
        asked = stream.history.span(stream.policy, record.created_at, record.created_snap)
    record = _place_live(store, record, asked)
    stale = ledger.snaps(store, record.id, schema.ledger.c.generation < record.generation)
    # What an earlier job left open stays wanted, even where history no longer reaches it.
    tail = ledger.snaps(store, record.id, schema.IS_OPEN, schema.ledger.c.snap < record.live_first)
    wanted = spans.runs(grid, [*stale, *tail])
    lacking = [] if reason else jobs.lacking(store, record)
    wanted = spans.merge([*wanted, *lacking])
    if asked:
        history = Span(asked.lo, min(asked.hi, record.live_first))
        wanted = spans.subtract([*wanted, history], record.pruned)

    job = jobs.get(store, record.id)
    afresh |= bool(lacking and job and job.state is JobState.COMPLETE)
    again = bool(stale or lacking)
    if job and not afresh and not reason and _still_serves(job, wanted, resetting=again):
        return
    leases.revoke(store, leases.job_lease(record.id))
    streams.update(
        store,
        record.id,
        epoch=record.epoch + 1,
        history_cursor=wanted[0].lo if wanted else record.live_first,
    )
    _write_job(store, record, wanted, reason, exists=stream.history is not None or bool(wanted))


def _still_serves(job: JobRecord, wanted: list[Span], *, resetting: bool) -> bool:
    if job.state in (JobState.FAILED, JobState.REJECTED):
        return False
    if job.state is JobState.COMPLETE or resetting:
        # What a reset has replaced is no longer wanted, yet still counts towards its progress.
        return not spans.subtract(wanted, job.spans)
    return list(job.spans) == wanted


def _write_job(
    store: Store, record: StreamRecord, wanted: list[Span], reason: str | None, *, exists: bool
) -> None:
    with store.write() as db:
        if not exists:
            db.execute(delete(schema.jobs).where(schema.jobs.c.stream_id == record.id))
            return
        grid = record.config.policy.grid
        left = jobs.missing(store, record, tuple(wanted))
        if reason:
            # A rejected job that has read its tail leaves that to live collection.
            left = spans.subtract(left, jobs.lacking(store, record))
        read, total = spans.subtract(wanted, left), spans.count(grid, wanted)
        row = {
            "stream_id": record.id,
            "state": JobState.REJECTED if reason else JobState.PENDING,
            "spans": json.dumps(wanted),
            "total": total,
            "done": total - spans.count(grid, left),
            "last_evaluated": grid.step(read[-1].hi, -1) if read else None,
            "error": reason,
            "remote": False,
            "runner_job_id": None,
        }
        upsert(db, schema.jobs, [row])


def _place_live(store: Store, record: StreamRecord, history: Span | None) -> StreamRecord:
    """Give the last bucket due at creation to one lane or the other, while neither has read it."""
    last = record.created_snap
    if not ledger.is_empty(store, record.id, last):
        return record
    first = history.hi if history and history.lo <= last < history.hi else last
    streams.update(store, record.id, live_first=first, live_cursor=first, epoch=record.epoch + 1)
    return replace(record, live_first=first, live_cursor=first, epoch=record.epoch + 1)


def _discard_open_live(store: Store, record: StreamRecord) -> None:
    """Forget the live lane's unpublished buckets, which its next poll then reads anew."""
    gone = ledger.snaps(store, record.id, schema.IS_OPEN, schema.ledger.c.snap >= record.live_first)
    if not gone:
        return
    from tidegate import frames
    from tidegate.store import blocks

    with store.write() as db:
        for span in spans.runs(record.config.policy.grid, gone):
            db.execute(delete(schema.ledger).where(ledger.within(record.id, *span)))
        blocks.replace(store, record.id, "points", gone, frames.empty([]))
