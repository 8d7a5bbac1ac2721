"""Stores the readings of a stream of events. Doing so twice changes nothing.

Pub/Sub has forgotten an event once a job has read it. So a drained job *parks* the totals of its
open buckets in the store, and they are merged in when the next job settles those buckets.
"""

from dataclasses import dataclass, replace

from tidegate import frames
from tidegate.clock import iso
from tidegate.config.stream import StreamConfig
from tidegate.metrics.partials import Finished, Partials
from tidegate.rules.readings import Reading
from tidegate.rules.settle import Entry, State
from tidegate.store import Store, StreamRecord, ledger, notices, staging, streams, totals
from tidegate.store.notices import Notice


@dataclass(frozen=True)
class Staged:
    reading: Reading
    """Without its points, and in the state that the ledger has for the bucket."""
    late_rows: int = 0
    rejected_rows: int = 0


def stage(store: Store, record: StreamRecord, reading: Reading, launch: str, now: float) -> Staged:
    """Store one of the settler's readings.

    `record` is the stream as the job was launched with it, and `launch` is unique to that job.
    """
    snap, key = reading.snap, f"{reading.snap}/{launch}"
    bare = replace(reading, points=None, standing=True)
    partials = Partials(record.config.parsed_metrics, record.config.max_series)
    with store.write():
        cursor = streams.lock(store, record.id, record.generation).live_cursor
        before = next(iter(ledger.entries(store, record.id, snap, snap + 1)), None)
        parked = totals.of_bucket(store, record.id, snap)
        if snap < cursor or (before and before.state is not State.WAITING):
            late = 0
            if reading.rows and launch not in parked and not (before and before.version == launch):
                detail = f"The bucket from {iso(reading.start)} was closed by another job first."
                notice = Notice("late", detail, now, reading.rows, key)
                late = notices.record(store, record.id, [notice])
            return Staged(replace(bare, state=State.HELD), late_rows=late)
        if reading.state is State.WAITING and reading.points is not None:
            totals.put(store, record.id, snap, launch, reading.points)
            return Staged(bare)

        tables = [part for part in (*parked.values(), reading.points) if part is not None]
        done = partials.finish(partials.merge(tables), snap) if tables else None
        entry = _judged(record.config, reading, before, done, any(parked.values()), now)
        frame, overflow = (
            (done.frame, done.overflow) if done else (frames.empty(record.config.metrics), 0)
        )
        totals.mark_merged(store, record.id, snap)
        if entry.state is not State.WAITING or before is None:
            # The version tells this job's repeat of the reading from another job's own.
            version = launch if reading.points is not None else ""
            staging.stage_live(store, record, [replace(entry, version=version)], frame, now)
        if overflow:
            detail = (
                f"Events from {iso(reading.start)} on were left out: {partials.overflow_reason}."
            )
            notices.record(store, record.id, [Notice("rejected", detail, now, overflow)])
        return Staged(replace(bare, state=entry.state), rejected_rows=overflow)


def _judged(
    stream: StreamConfig,
    reading: Reading,
    before: Entry | None,
    done: Finished | None,
    drained: bool,
    now: float,
) -> Entry:
    attempts, give_up = (before.attempts + 1 if before else 1), stream.policy.give_up(reading.snap)
    entry = Entry(reading.snap, reading.start, reading.end, reading.state, 0, attempts, "", now)
    if done:
        reason = "events came after it was due" if before else "collected from its events"
        if drained:
            reason += ", with those that a drained job left"
        if done.overflow:
            reason += f"; {done.overflow:,} beyond max_series were left out"
        for name in done.unmeasured:
            reason += f"; {name} has no point, since it was added after some of the events came"
        held = replace(entry, state=State.HELD, rows=done.rows, nonfinite=done.nonfinite)
        return replace(held, reason=reason)
    if reading.state is State.WAITING:
        reason = f"no events yet; open until the watermark reaches {iso(give_up)}"
    elif stream.on_newer_data == "advance":
        reason = (
            f"no events before a later bucket had data, or the watermark reached {iso(give_up)}"
        )
    else:
        reason = f"no events by the time the watermark reached {iso(give_up)}"
    return replace(entry, reason=reason)
