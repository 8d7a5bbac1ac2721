"""History: a splittable DoFn that enumerates a job's chunks, and the step that reads each."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import apache_beam as beam
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker

from tidegate.config.site import Site
from tidegate.rules.lanes import Lane
from tidegate.rules.readings import Reading
from tidegate.rules.spans import END
from tidegate.steps.history import ChunkReader, Job
from tidegate.store import Store, leases
from tidegate.store.retries import with_store
from tidegate.transforms import counters

Chunk = tuple[int, int]
"""A stream's id, and a position among its job's chunks."""


class ChunkRestrictions(beam.RestrictionProvider):
    """A restriction is a range of positions among a job's chunks."""

    def initial_restriction(self, job: Job) -> OffsetRange:
        # A job with nothing left to read still has what it staged to publish, and an end to reach.
        return OffsetRange(0, max(1, len(job.chunks)))

    def create_tracker(self, restriction: OffsetRange) -> OffsetRestrictionTracker:
        return OffsetRestrictionTracker(restriction)

    def split(self, job: Job, restriction: OffsetRange) -> Iterator[OffsetRange]:
        yield from restriction.split(1) if job.parallel else [restriction]

    def restriction_size(self, job: Job, restriction: OffsetRange) -> int:
        """Return the seconds of history that are left, which is what the work grows with."""
        return sum(hi - lo for lo, hi in job.chunks[restriction.start : restriction.stop])


_CHUNKS = beam.DoFn.RestrictionParam(ChunkRestrictions())


class EnumerateChunksFn(beam.DoFn):
    """Claims one chunk at a time, so a runner can split or checkpoint between any two."""

    def process(self, job: Job, tracker: Any = _CHUNKS) -> Iterator[Chunk]:
        position = tracker.current_restriction().start
        while tracker.try_claim(position):
            yield job.stream_id, position
            position += 1


class ReadChunkFn(beam.DoFn):
    """Stages each chunk as it is read, ahead of the shuffle, so a killed job keeps its progress.

    A chunk's error travels on as data, so that the other jobs in the pipeline go on.
    """

    def __init__(self, site: Site, jobs: Sequence[Job]) -> None:
        super().__init__()
        self._site, self._jobs = site, {job.stream_id: job for job in jobs}

    def start_bundle(self) -> None:
        self._store = with_store(self._site, lambda store: store)
        self._reader = ChunkReader(self._site, self._store)

    def process(self, chunk: Chunk) -> Iterator[Reading]:
        job, position = self._jobs[chunk[0]], chunk[1]
        error = None
        if job.chunks:
            with ExitStack() as leases_in_force:
                # A job that waits its turn, or waits at the shuffle, has no worker of its own.
                for lease in with_store(self._site, self._renew_leases):
                    leases_in_force.enter_context(leases.kept_alive(self._store, lease))
                error, rejected = self._reader.read(job, job.chunks[position])
            counters.rejected_rows.inc(rejected)
            counters.failed_reads.inc(error is not None)
        line = [*([span.lo for span in job.chunks] or [0]), END]
        stream = str(job.stream_id)
        yield Reading(
            stream, Lane.HISTORY, line[position], line[position + 1], line[0], error=error
        )

    def finish_bundle(self) -> None:
        self._reader.close()

    def _renew_leases(self, store: Store) -> list[leases.Lease]:
        return [job.lease for job in self._jobs.values() if leases.renew(store, job.lease)]


class ReadHistory(beam.PTransform):
    """Reads the missing chunks of claimed jobs, and yields a `Reading` for each."""

    def __init__(self, site: Site, jobs: Sequence[Job]) -> None:
        super().__init__()
        self._site, self._jobs = site, jobs

    def expand(self, pipeline: beam.Pipeline) -> beam.PCollection:
        return (
            pipeline
            | "Jobs" >> beam.Create(self._jobs, reshuffle=False)
            | "EnumerateChunks" >> beam.ParDo(EnumerateChunksFn())
            | "ReadChunk" >> beam.ParDo(ReadChunkFn(self._site, self._jobs))
        )
