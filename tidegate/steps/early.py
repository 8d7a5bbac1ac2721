"""Reads buckets at the ages in `early`. Pollers start these reads, and never wait for one.

They have their own threads, lease and back-off, and only look at the ledger and at what a source
has learnt. So neither their failure nor their slowness can reach a published point.
"""

import logging
import math
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from tidegate import frames
from tidegate.clock import Clock
from tidegate.config.site import Site
from tidegate.config.stream import StreamConfig
from tidegate.errors import Fenced, StoreError, describe
from tidegate.rules import polling
from tidegate.rules.early import next_reached, reached
from tidegate.rules.policy import Bucket
from tidegate.rules.settle import State
from tidegate.sources.base import Result
from tidegate.steps.aside import Aside, origin
from tidegate.steps.silence import told_if_silent
from tidegate.steps.sourcing import source_of
from tidegate.store import (
    Store,
    StreamRecord,
    early,
    early_progress,
    inbox,
    leases,
    ledger,
    streams,
)
from tidegate.store.early import Read
from tidegate.store.early_progress import Progress
from tidegate.store.retries import with_store

_log = logging.getLogger(__name__)


class Done(NamedTuple):
    buckets: int = 0
    error: str | None = None


_aside = Aside()
_under_way: dict[str, Future[Done]] = {}
"""By the stream's uid."""


def start(
    site: Site,
    store: Store,
    clock: Clock,
    records: Collection[StreamRecord],
    *,
    at_once: bool = False,
) -> dict[int, Future[Done]]:
    """Start the reads that are due, and return them by stream id. `at_once` ignores back-off."""
    wanted = [record for record in records if record.config.own_early_ages]
    known, now, started = early_progress.load(store) if wanted else {}, clock.now(), {}
    for record in wanted:
        progress, running = known.get(record.id, Progress()), _under_way.get(record.uid)
        is_free = (running is None or running.done()) and (at_once or progress.retry_at <= now)
        if is_free and _is_due(record, progress, now):
            work = partial(_read_now, site, clock, record.id)
            future = _aside.submit(origin(record.config), work, failing=bool(progress.failures))
            started[record.id] = _under_way[record.uid] = future
    return started


def next_age(records: Collection[StreamRecord], now: float) -> float:
    """Return when a bucket of these streams is next to be read early, or infinity."""
    timed = {(r.config.policy, ages) for r in records if (ages := r.config.own_early_ages)}
    return min((next_reached(policy, ages, now) for policy, ages in timed), default=math.inf)


def read(site: Site, store: Store, stream_id: int, now: float) -> Done:
    """Read a stream's buckets that have reached an age, unless another worker is at it."""
    record = streams.get(store, stream_id)
    if record and record.config.enabled and record.config.own_early_ages:
        with (
            suppress(Fenced),
            leases.holding(store, f"{early_progress.CURSOR}/{stream_id}") as lease,
        ):
            progress = early_progress.load(store, stream_id).get(stream_id, Progress())
            if lease and _is_due(record, progress, now):
                return _attempt(site, store, record, progress, now)
    return Done()


def _read_now(site: Site, clock: Clock, stream_id: int) -> Done:
    try:
        return with_store(site, lambda store: read(site, store, stream_id, clock.now()))
    except StoreError as error:
        _log.error("%s", describe(error))
        return Done(error=describe(error))


def _is_due(record: StreamRecord, progress: Progress, now: float) -> bool:
    stream = record.config
    if stream.can.messages:
        # Their totals are as new as the last poll, which is never far off.
        if record.polled_at is None:
            return False
        now = min(now, record.polled_at)
    since = progress.through
    return since is None or next_reached(stream.policy, stream.own_early_ages, since) <= now


def _attempt(site: Site, store: Store, record: StreamRecord, before: Progress, now: float) -> Done:
    def say(error: str) -> None:
        early_progress.save(store, record, replace(before, error=error))

    try:
        with told_if_silent(record.config, "An early read", say, lambda _: None):
            found = _look(site, store, record, before.through, now)
    except (Fenced, StoreError):
        raise
    except Exception as cause:
        error, failures = f"an early read failed: {describe(cause)}", before.failures + 1
        _log.error("%s: %s", record.name, error)
        retry_at = now + polling.back_off(record.config.policy, failures)
        early_progress.save(store, record, Progress(before.through, failures, retry_at, error))
        return Done(error=error)
    if found is None:
        return Done()
    through, seen = found
    with store.write(synced=False):
        early_progress.save(store, record, Progress(through))
        return Done(len(early.save(store, record, seen, now)))


def _look(
    site: Site, store: Store, record: StreamRecord, since: float | None, now: float
) -> tuple[float, list[tuple[Read, pa.Table]]] | None:
    """Return the time that was reached and what was seen, or None while messages are in flux."""
    stream, through, seen = record.config, now, list[tuple[Read, pa.Table]]()
    with store.read():
        if stream.can.messages:
            from tidegate.steps import pulling

            pulled_at = pulling.whole_as_of(record, inbox.get(store, record.id))
            if pulled_at is None or not (since or 0) <= pulled_at <= now:
                return None
            through = pulled_at
        ages = _wanted(store, record, since, through)
        if stream.can.messages:
            opened = {bucket: age for bucket, age in ages.items() if age < stream.due_age}
            seen += _reads(stream, opened, pulling.so_far(store, record, list(opened)), through)
            # A closed bucket's totals are gone, so a later age is read as a recheck would be.
            ages = {bucket: age for bucket, age in ages.items() if bucket not in opened}
    if buckets := list(ages):
        with source_of(site, store, record, read_only=True) as source:
            # No read has led up to these buckets, so earlier files may have rows for them.
            source.prepare(buckets, now)
            seen += _reads(stream, ages, source.read(buckets, now), now)
    return through, seen


def _wanted(
    store: Store, record: StreamRecord, since: float | None, now: float
) -> dict[Bucket, int]:
    """Return the buckets whose latest age is an early one: at most a chunk, of the newest."""
    stream, policy = record.config, record.config.policy
    most = min(polling.MOST_NEW_BUCKETS, policy.grid.steps_in(stream.chunk))
    oldest = now - min(stream.ages[-1], policy.grid.longest(most))
    latest = reached(policy, stream.ages, max(since or oldest, oldest), now)
    ages = {bucket: age for bucket, age in latest.items() if age in stream.own_early_ages}
    if not ages:
        return {}
    found = ledger.entries(store, record.id, min(ages).snap, max(ages).snap + 1)
    known = {entry.snap for entry in found}
    closed_at = {entry.snap: entry.read_at for entry in found if entry.state is not State.WAITING}

    def is_news(bucket: Bucket, age: int) -> bool:
        if age < stream.due_age:
            return bucket.snap not in closed_at
        return bucket.snap in known and closed_at.get(bucket.snap, 0) < bucket.end + age

    return dict([each for each in ages.items() if is_news(*each)][-most:])


def _reads(
    stream: StreamConfig, ages: Mapping[Bucket, int], result: Result, at: float
) -> Iterator[tuple[Read, pa.Table]]:
    """Leave out a bucket that is known to have lost rows: its size would say nothing."""
    found, nothing = frames.by_snap(result.frame), frames.empty(stream.metrics)
    for bucket, age in ages.items():
        if bucket.snap not in result.incomplete:
            yield Read(*bucket, age, "early", at), found.get(bucket.snap, nothing)
