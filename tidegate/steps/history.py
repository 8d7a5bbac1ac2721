"""A backfill job's steps: get it ready, read and stage a chunk, publish, and finish."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from tidegate.clock import Clock
from tidegate.config.site import Site
from tidegate.config.stream import StreamConfig
from tidegate.errors import Fenced, StoreError, describe
from tidegate.rules import spans
from tidegate.rules.lanes import Lane
from tidegate.rules.policy import Bucket
from tidegate.rules.settle import advance, judge_history, overtake
from tidegate.rules.spans import END, Span
from tidegate.sources.base import Result, Source
from tidegate.steps import by_age, completeness
from tidegate.steps.sourcing import annotated, record_rejects, source_of
from tidegate.store import (
    JobRecord,
    JobState,
    Store,
    StreamRecord,
    faults,
    jobs,
    leases,
    ledger,
    open_store,
    publishing,
    reads,
    staging,
    streams,
)
from tidegate.store.leases import Lease
from tidegate.store.retries import with_store


@dataclass(frozen=True)
class Job:
    """One run of a claimed job."""

    stream_id: int
    name: str
    lease: Lease
    chunks: tuple[Span, ...]
    """The chunks that are still to be read, oldest first."""
    now: float
    """The run's clock. Every chunk sees the source as of this time."""
    parallel: bool = False
    """Whether several workers gain by reading its chunks at once."""
    in_parts: bool = False
    """Whether it has a plan of parts in the store. Otherwise each chunk is one query."""
    lacking: tuple[Span, ...] = ()
    """The stored buckets to which it adds new series."""
    asked: completeness.Runs = ()
    """What a marker or a query said of its buckets, before any was read."""

    def buckets(self, stream: StreamConfig) -> list[Bucket]:
        return [b for span in spans.merge(self.chunks) for b in stream.policy.buckets(*span)]


def load_job(store: Store, stream_id: int, lease: Lease, now: float) -> Job:
    """Work out what a claimed job still has to read."""
    with store.write():
        record = jobs.fence(store, stream_id, lease)
        job = jobs.get(store, stream_id)
        missing = jobs.missing(store, record, job.spans if job else ())
        lacking = tuple(jobs.lacking(store, record))
    stream = record.config
    chunks = spans.split(stream.policy.grid, missing, stream.chunk)
    parallel = stream.max_concurrent_queries > 1
    return Job(stream_id, record.name, lease, tuple(chunks), now, parallel, lacking=lacking)


def with_answers(site: Site, stream: StreamConfig, job: Job, clock: Clock) -> Job:
    """Ask a marker or a query about the job's buckets. That must come before any listing."""
    if not (stream.complete_when and stream.complete_when.asks):
        return job
    asked = completeness.ask_for_job(site, stream, job.buckets(stream), job.now)
    # The rows that it was told of may have arrived while it was asking.
    return replace(job, asked=asked, now=clock.now() if stream.arrival_column else job.now)


def over_budget(source: Source, buckets: list[Bucket]) -> str | None:
    """Return why reading these buckets is refused by the cost guard, if it is."""
    estimate = source.estimate(buckets) if buckets else None
    if estimate is None or estimate <= source.stream.max_bytes:
        return None
    return (
        f"The backfill would scan about {estimate:,} bytes, above max_bytes "
        f"({source.stream.max_bytes:,}). Raise max_bytes, or set a later history_start."
    )


class Progress(NamedTuple):
    error: str | None = None
    """The job's."""
    rejected: int = 0
    """Rows that had not been reported before."""


def attempt(site: Site, job: Job, step: Callable[[Store], Progress]) -> Progress:
    """Run a step of a job. An error is recorded on the job, and returned."""
    try:
        return with_store(site, step)
    except Fenced as error:
        return Progress(describe(error))
    except Exception as error:
        reason = describe(error)
        with suppress(Fenced, StoreError):
            jobs.note(open_store(site), job.stream_id, job.lease, error=reason)
        return Progress(reason)


def stage(
    store: Store, job: Job, record: StreamRecord, buckets: Sequence[Bucket], result: Result
) -> int:
    """Judge and stage a chunk, and return its new rejected rows."""
    policy, rows = record.config.policy, result.rows
    said = completeness.answers_for_chunk(
        store, record, job.asked, job.chunks, buckets, rows, job.now
    )
    judge = partial(judge_history, policy, before=None, now=job.now, seed=job.name)
    entries = [judge(b, rows=rows.get(b.snap, 0), answer=said.get(b.snap)) for b in buckets]
    entries = overtake(policy, entries, entries)
    entries = annotated(advance(policy, entries, max(rows, default=None)), result)
    with store.write():
        staging.stage_chunk(store, job.stream_id, job.lease, entries, result.frame, job.now)
        by_age.keep(store, record, buckets, result, job.now)
        return record_rejects(store, record, result, job.now)


class ChunkReader:
    """Queries chunks for one worker thread, which keeps each job's source open until it closes."""

    def __init__(self, site: Site) -> None:
        self._site, self._open = site, dict[Lease, Source]()

    def read(self, job: Job, chunk: Span) -> Progress:
        """Read and stage a chunk. Once one has failed, those after it are not read."""
        return attempt(self._site, job, partial(self._read, job, chunk))

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def _read(self, job: Job, chunk: Span, store: Store) -> Progress:
        record, error = jobs.begin_chunk(store, job.stream_id, job.lease)
        if error or not jobs.missing(store, record, (chunk,)):
            return Progress(error)
        with _turn(store, job, record.config):
            if error := jobs.begin_chunk(store, job.stream_id, job.lease)[1]:
                return Progress(error)
            if job.lease not in self._open:
                self._open[job.lease] = source_of(self._site, store, record)
            source, buckets = self._open[job.lease], record.config.policy.buckets(*chunk)
            result = source.read_by_age(buckets, job.now) or source.read(buckets, job.now)
        return Progress(None, stage(store, job, record, buckets, result))


@contextmanager
def _turn(store: Store, job: Job, stream: StreamConfig) -> Iterator[None]:
    """Wait for one of the job's places at the warehouse, which all its workers share."""
    while True:
        for place in range(stream.max_concurrent_queries):
            with leases.holding(store, f"query/{job.lease.token}/{place}") as lease:
                if lease:
                    yield
                    return
        time.sleep(0.2)
        jobs.begin_chunk(store, job.stream_id, job.lease)


def conclude(store: Store, job: Job, until: int, error: str | None) -> publishing.Published:
    """Publish the staged chunks before `until`. At an error, or at `END`, the job is over."""
    with suppress(Fenced), store.write():
        record = jobs.fence(store, job.stream_id, job.lease)
        if until == END and record.config.on_newer_data == "advance":
            _advance_across_chunks(store, record, job.now)
        published = publishing.publish(store, job.stream_id, Lane.HISTORY, until, job.now)
        if error is not None:
            jobs.finish(store, job.stream_id, job.lease, JobState.FAILED, error)
        elif until == END:
            _complete(store, job)
        return published
    return publishing.Published()


def _advance_across_chunks(store: Store, record: StreamRecord, now: float) -> None:
    """Give up the empty buckets of this run whose later data lay in another chunk."""
    opened = ledger.entries(store, record.id, hi=record.live_first, where=[ledger.IS_OPEN])
    tail = [entry for entry in opened if entry.read_at == now]
    for newest in ledger.entries(store, record.id, where=[ledger.HAS_ROWS], last=1):
        ledger.write(store, record, advance(record.config.policy, tail, newest.snap))


def _complete(store: Store, job: Job) -> None:
    """Check against the ledger first, so that a chunk lost by the runner cannot pass unseen."""
    record, stored = streams.lock(store, job.stream_id), jobs.get(store, job.stream_id)
    if stored and (left := jobs.missing(store, record, stored.spans)):
        unread = spans.count(record.config.policy.grid, left)
        error = f"The pipeline ended with {unread:,} buckets unread. Run `tidegate retry`."
        jobs.finish(store, job.stream_id, job.lease, JobState.FAILED, error)
    else:
        # A repair or a live read may have done some of its work.
        jobs.update(store, job.stream_id, done=stored.total if stored else 0)
        jobs.finish(store, job.stream_id, job.lease, JobState.COMPLETE)
        reads.end(store, job.stream_id, "history")
        if stored and (why := emptiness(store, record, stored)):
            faults.record(store, record.id, ledger.EMPTY, why[0].upper() + why[1:], job.now)


def emptiness(store: Store, record: StreamRecord, job: JobRecord) -> str | None:
    """Return the warning for a complete job, if its stream has no row at all."""
    if (
        record.config.allow_empty
        or not job.total
        or ledger.bounds(store, record.id, ledger.HAS_ROWS)
    ):
        return None
    return (
        f"none of its {job.total:,} buckets has a row. If that is wrong, check the source, `where` "
        f"and history_start, then run `tidegate retry {record.name} --hard-reset`. If it is "
        "right, set `allow_empty: true`."
    )
