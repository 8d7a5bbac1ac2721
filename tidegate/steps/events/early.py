"""Early reads of a stream that is pushed to a job, from the running totals that it keeps stored.

They show all that has come by now, however far the watermark lags or has leapt. So the clock tells
their age, and the watermark only that a backlog has been worked off as far as that age.
"""

import logging
from contextlib import suppress

from tidegate import frames
from tidegate.config.stream import StreamConfig
from tidegate.errors import Fenced, StoreUnavailable, describe
from tidegate.rules.early import next_reached, reached
from tidegate.rules.settle import State
from tidegate.steps import pulling
from tidegate.store import Store, StreamRecord, early, early_progress, ledger, streams
from tidegate.store.early import Read
from tidegate.store.early_progress import Progress

_CLOCK_RETRY = 5

_log = logging.getLogger(__name__)


def next_alarm(stream: StreamConfig, watermark: float, now: float) -> int:
    """Return the next watermark at which there may be something to read."""
    since = max(min(watermark, now), now - stream.delay)
    at = next_reached(stream.policy, stream.own_early_ages, since)
    # The clock may be behind the watermark: by a little, or by ever more in a drain.
    return at if at > watermark else int(watermark + max(_CLOCK_RETRY, watermark - now))


def read(store: Store, record: StreamRecord, watermark: float, now: float) -> bool:
    """Store the reads that are owed, and return whether there were any. A failure is only noted.

    `record` is the stream as the job was launched with it.
    """
    made, error = False, None
    try:
        made = _read(store, record, watermark, now)
    except StoreUnavailable:
        raise
    except Fenced:
        return False
    except Exception as cause:
        error = f"an early read failed: {describe(cause)}"
        _log.error("%s: %s", record.name, error)
    with suppress(Fenced), store.write(synced=False):
        current = streams.lock(store, record.id, record.generation)
        early_progress.save(store, current, Progress(min(watermark, now), error=error))
    return made


def _read(store: Store, record: StreamRecord, watermark: float, now: float) -> bool:
    stream = record.config
    latest = reached(stream.policy, stream.own_early_ages, now - stream.delay, now)
    owed = {
        bucket: Read(*bucket, age, "early", now)
        for bucket, age in latest.items()
        if bucket.end + age <= watermark and now < stream.policy.due(bucket.snap)
    }
    if not owed:
        return False
    span = min(owed).snap, max(owed).snap + 1
    with store.read():
        done = {each.key for each in early.reads(store, record.id, *span)}
        entries = ledger.entries(store, record.id, *span)
        closed = {entry.snap for entry in entries if entry.state is not State.WAITING}
        owed = {b: r for b, r in owed.items() if r.key not in done and b.snap not in closed}
        result = pulling.so_far(store, record, list(owed))
    found, nothing = frames.by_snap(result.frame), frames.empty(stream.metrics)
    # The size of a bucket that may have lost rows would say nothing.
    whole = [each for each in owed.values() if each.snap not in result.incomplete]
    seen = [(each, found.get(each.snap, nothing)) for each in whole]
    return bool(seen and early.save(store, record, seen, now))
