"""A backfill job in parts: plan them, read and store each, review them, and gather each chunk.

The worker that stores a chunk's last part also stages the chunk, so that progress shows before the
shuffle. A part that turns out to have rows for a staged chunk takes that back. Series that were
added to a bucket cannot be taken back, so a job that adds any stages nothing before the review.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from tidegate.config.site import Site
from tidegate.errors import Fenced
from tidegate.objects import Changed
from tidegate.rules import spans
from tidegate.rules.spans import END
from tidegate.sources.by_age import ages_of
from tidegate.sources.parts import Part, PartedSource, Read, Request
from tidegate.steps.history import Job, Progress, attempt, stage
from tidegate.steps.shelf import StoredShelf, serves
from tidegate.steps.sourcing import source_for
from tidegate.store import Store, StreamRecord, jobs, reads, staging, streams
from tidegate.store.leases import Lease
from tidegate.store.reads import ReadRecord
from tidegate.store.retries import with_store

_FEW_CHUNKS = 4


def plan(store: Store, record: StreamRecord, job: Job, source: PartedSource[Any]) -> Job:
    """List a job's parts into the store. Those that an earlier run read are kept, if unchanged."""
    wanted, earlier = spans.merge(job.chunks), reads.get(store, record.id, "history")
    read = ReadRecord(
        record.id, "history", job.lease.token, record.generation, record.config, wanted, job.now, 0
    )
    work = _JobRead(store, job, record, read, source)
    stored = work.shelf.parts() if earlier and serves(earlier, record, wanted) else []
    work.read.adopt(work.read.list_parts([part for part in stored if part.done]))
    return replace(job, in_parts=True)


class PartWorker:
    """Does the steps for one worker thread, which keeps each job's source open until it closes."""

    def __init__(self, site: Site) -> None:
        self._site, self._open = site, dict[Lease, _JobRead]()

    def owned(self, job: Job, position: int) -> list[str]:
        """Name the unread parts whose first chunk this is."""

        def names(store: Store) -> list[str]:
            with suppress(Fenced):
                return self._of(store, job).owned(position)
            return []

        return with_store(self._site, names)

    def read(self, job: Job, name: str, scanned: Callable[[], None]) -> Progress:
        """Read a part and store it. `scanned` may be called in between."""
        return attempt(self._site, job, lambda store: self._of(store, job).read_part(name, scanned))

    def review(self, job: Job) -> Progress:
        return attempt(self._site, job, lambda store: self._of(store, job).review())

    def gather(self, job: Job, position: int) -> Progress:
        return attempt(self._site, job, lambda store: self._of(store, job).gather(position))

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].read.source.close()

    def _of(self, store: Store, job: Job) -> "_JobRead":
        if job.lease not in self._open:
            with store.read():
                record = streams.get(store, job.stream_id)
                read = reads.get(store, job.stream_id, "history")
            if record is None or read is None or read.id != job.lease.token:
                raise Fenced(f"{job.name}: the job has ended, or has passed to another run.")
            source = source_for(self._site, store, read)
            self._open[job.lease] = _JobRead(store, job, record, read, source)
        return self._open[job.lease]


class _JobShelf(StoredShelf):
    def __init__(
        self, work: "_JobRead", store: Store, read: ReadRecord, source: PartedSource[Any]
    ) -> None:
        super().__init__(
            store, read, source, partial(jobs.fence, store, read.stream_id, work.job.lease)
        )
        self._work = work

    def _was_put(self, before: Part, after: Part) -> None:
        work = self._work
        for position in sorted({*work.fed_by(after)} - {*work.fed_by(before)}):
            for span in spans.subtract([work.job.chunks[position]], work.job.lacking):
                staging.unstage(self._store, work.record, span)


class _JobRead:
    def __init__(
        self,
        store: Store,
        job: Job,
        record: StreamRecord,
        read: ReadRecord,
        source: PartedSource[Any],
    ) -> None:
        self._store, self.job, self.record = store, job, record
        self._chunks = [read.config.policy.buckets(*chunk) for chunk in job.chunks]
        self._starts, self._ends = zip(
            *((c[0].start, c[-1].end) for c in self._chunks), strict=True
        )
        self.shelf = _JobShelf(self, store, read, source)
        request = Request(self._chunks, job.now, history=True, ages=ages_of(read.config))
        self.read = Read(source, request, self.shelf)

    def fed_by(self, part: Part) -> range:
        """Return the positions of the chunks that a part may feed."""
        return range(bisect_right(self._ends, part.first), bisect_right(self._starts, part.last))

    def owned(self, position: int) -> list[str]:
        bounds = (-END, *self._ends[:-1], END)
        return reads.unread(self._store, self.shelf.read, *bounds[position : position + 2])

    def read_part(self, name: str, scanned: Callable[[], None]) -> Progress:
        """Read and store a part, unless it is stored. One that has changed is left to `review`."""
        if (error := self._begin()) or (part := self.shelf.part(name)) is None or part.done:
            return Progress(error)
        if self.shelf.read.parts == 1:
            return self._read_alone(part)
        rejected = 0
        with suppress(Changed):
            self.read.read_part(part, read=scanned)
            # A whole job is too much for one worker. The step after the shuffle shares it.
            few = len(fed := self.fed_by(part)) <= max(_FEW_CHUNKS, len(self._chunks) - 1)
            if few and not self.job.lacking:
                for position in self._ready(fed):
                    rejected += self._finish(position) or 0
        return Progress(None, rejected)

    def review(self) -> Progress:
        """Once all have reported, read the parts that were misread, changed or lost."""
        error, reviewed = self._begin(), None
        wanted, policy = tuple(spans.merge(self.job.chunks)), self.shelf.read.config.policy
        while not error and (missing := jobs.missing(self._store, self.record, wanted)) != reviewed:
            for span in (reviewed := missing):
                self.read.settle(policy.buckets(*span))
        return Progress(error)

    def gather(self, position: int) -> Progress:
        """Stage a chunk, unless it is. In a job that has failed, it needs all its parts."""
        while self._is_missing(position):
            if (error := self._begin()) and not self._ready(range(position, position + 1)):
                return Progress(error)
            if (rejected := self._finish(position)) is not None:
                return Progress(None, rejected)
        return Progress()

    def _read_alone(self, part: Part) -> Progress:
        """The only part needs no shelf but this worker's."""
        rejected = 0
        with closing(Read(self.read.source, self.read.request)) as read:
            read.adopt([part])
            for position, buckets in enumerate(self._chunks):
                if self._is_missing(position):
                    rejected += stage(
                        self._store, self.job, self.record, buckets, read.result(buckets)
                    )
        return Progress(None, rejected)

    def _finish(self, position: int) -> int | None:
        """Stage a chunk, and return its new rejected rows. None means that its parts changed."""
        store, buckets = self._store, self._chunks[position]
        result = self.read.finish(buckets, parts := self.read.complete(buckets))
        with store.write():
            record = jobs.fence(store, self.job.stream_id, self.job.lease)
            if self.read.feeding(buckets) == parts:
                return stage(store, self.job, record, buckets, result)
        return None

    def _ready(self, positions: range) -> Sequence[int]:
        if not positions:
            return []
        first, last = self._starts[positions[0]], self._ends[positions[-1]] - 1
        awaited = reads.awaited(self._store, self.shelf.read, first, last)
        return [
            n
            for n in positions
            if not any(lo < self._ends[n] and hi >= self._starts[n] for lo, hi in awaited)
            and self._is_missing(n)
        ]

    def _is_missing(self, position: int) -> bool:
        return bool(jobs.missing(self._store, self.record, (self.job.chunks[position],)))

    def _begin(self) -> str | None:
        return jobs.begin_chunk(self._store, self.job.stream_id, self.job.lease)[1]
