"""A backfill job's steps: get it ready, read and stage a chunk, publish, and finish."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from tidegate.config.site import Site
from tidegate.config.stream import StreamConfig
from tidegate.errors import Fenced, StoreError, describe
from tidegate.rules import spans
from tidegate.rules.lanes import Lane
from tidegate.rules.policy import Bucket
from tidegate.rules.settle import advance, judge_history
from tidegate.rules.spans import END, Span
from tidegate.sources.base import Source
from tidegate.steps.sourcing import annotated, record_rejects, source_of
from tidegate.store import (
    JobState,
    Store,
    StreamRecord,
    jobs,
    leases,
    ledger,
    publishing,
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
    """Whether several workers gain by reading it at once."""

    def buckets(self, stream: StreamConfig) -> list[Bucket]:
        return [b for span in spans.merge(self.chunks) for b in stream.policy.buckets(*span)]


def load_job(store: Store, stream_id: int, lease: Lease, now: float) -> Job:
    """Work out what a claimed job still has to read."""
    with store.write():
        record = jobs.fence(store, stream_id, lease)
        job = jobs.get(store, stream_id)
        missing = jobs.missing(store, record, job.spans if job else ())
    stream = record.config
    chunks = spans.split(stream.policy.grid, missing, stream.chunk)
    # Files without date codes are scanned once for all chunks, which one worker does best.
    parallel = stream.has_date_codes if stream.path else stream.max_concurrent_queries > 1
    return Job(stream_id, record.name, lease, tuple(chunks), now, parallel)


def over_budget(source: Source, buckets: list[Bucket]) -> str | None:
    """Return why reading these buckets is refused by the cost guard, if it is."""
    estimate = source.estimate(buckets) if buckets else None
    if estimate is None or estimate <= source.stream.max_bytes:
        return None
    return (
        f"The backfill would scan about {estimate:,} bytes, above max_bytes "
        f"({source.stream.max_bytes:,}). Raise max_bytes, or set a later history_start."
    )


class ChunkReader:
    """Reads chunks for one worker thread, which keeps its source open from one to the next."""

    def __init__(self, site: Site, store: Store) -> None:
        self._site, self._store = site, store
        self._open: tuple[Lease, Source] | None = None

    def read(self, job: Job, chunk: Span) -> tuple[str | None, int]:
        """Read and stage a chunk. Return the job's error, if any, and the new rejected rows.

        Once a chunk has failed, those after it are not read.
        """
        try:
            return with_store(self._site, lambda _: self._read(job, chunk))
        except Fenced as error:
            return describe(error), 0
        except Exception as error:
            reason = describe(error)
            with suppress(Fenced, StoreError):
                jobs.note(self._store, job.stream_id, job.lease, error=reason)
            return reason, 0

    def close(self) -> None:
        if self._open:
            self._open[1].close()
            self._open = None

    def _read(self, job: Job, chunk: Span) -> tuple[str | None, int]:
        store = self._store
        record, error = jobs.begin_chunk(store, job.stream_id, job.lease)
        if error or not jobs.missing(store, record, (chunk,)):
            return error, 0
        stream, policy = record.config, record.config.policy
        with self._turn(job, stream):
            if stream.connection and (
                error := jobs.begin_chunk(store, job.stream_id, job.lease)[1]
            ):
                return error, 0
            if self._open is None or self._open[0] != job.lease:
                self.close()
                self._open = job.lease, source_of(self._site, store, record)
                self._open[1].prepare(job.buckets(stream), job.now)
            buckets = policy.buckets(*chunk)
            result = self._open[1].read(buckets, job.now)
        rows = result.rows
        entries = [
            judge_history(policy, bucket, None, rows.get(bucket.snap, 0), job.now, seed=job.name)
            for bucket in buckets
        ]
        entries = annotated(advance(policy, entries, max(rows, default=None)), result)
        with store.write():
            staging.stage_chunk(store, job.stream_id, job.lease, entries, result.frame, job.now)
            return None, record_rejects(store, record, result, job.now)

    @contextmanager
    def _turn(self, job: Job, stream: StreamConfig) -> Iterator[None]:
        """Wait for one of the job's places at the warehouse, which all its workers share."""
        if stream.connection is None:
            yield
            return
        while True:
            for place in range(stream.max_concurrent_queries):
                with leases.holding(self._store, f"query/{job.lease.token}/{place}") as lease:
                    if lease:
                        yield
                        return
            time.sleep(0.2)
            jobs.begin_chunk(self._store, job.stream_id, job.lease)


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
        jobs.finish(store, job.stream_id, job.lease, JobState.COMPLETE)
