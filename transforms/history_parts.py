"""History of a source in parts. Beam carries only their names: what is read is in the store."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import apache_beam as beam

from tidegate.rules.readings import Reading
from tidegate.steps.history import Progress
from tidegate.steps.history_parts import PartWorker
from tidegate.transforms.chunks import (
    Chunk,
    JobFn,
    ReadChunks,
    counted,
    enumerated,
    reading_of,
    spread,
)

Named = tuple[int, str]
"""A stream's id, and the name of one of its job's parts."""

_NO_PART = ""
"""Goes with each job, so that one with nothing to read is gathered too."""


class _PartsFn(JobFn):
    def setup(self) -> None:
        self._worker = PartWorker(self._site)

    def teardown(self) -> None:
        self._worker.close()


class ListPartsFn(_PartsFn):
    def process(self, chunk: Chunk) -> Iterator[Named]:
        stream_id, position = chunk
        names = self._worker.owned(self._jobs[stream_id], position)
        yield from ((stream_id, name) for name in [*names, *[_NO_PART] * (not position)])


class ReadPartFn(JobFn):
    """Stores each part as it is read, ahead of the shuffle, so a killed job keeps it.

    Storing uses one core, so two threads take turns: one scans a part while the other stores the
    one before. The bundle ends only once all are stored.
    """

    def setup(self) -> None:
        self._workers = deque(PartWorker(self._site) for _ in range(2))
        self._pool = ThreadPoolExecutor(len(self._workers), "tidegate-part")
        self._storing: list[Future[Progress]] = []

    def process(self, part: Named) -> Iterator[Named]:
        stream_id, name = part
        if name != _NO_PART:
            scanned = threading.Event()
            read = partial(self._workers[0].read, self._jobs[stream_id], name, scanned.set)
            future = self._pool.submit(self._under_leases, read)
            future.add_done_callback(lambda _: scanned.set())
            scanned.wait()
            self.finish_bundle()
            self._storing.append(future)
            self._workers.rotate()
        yield part

    def finish_bundle(self) -> None:
        while self._storing:
            counted(self._storing.pop().result())

    def teardown(self) -> None:
        self._pool.shutdown()
        for worker in self._workers:
            worker.close()


class ReviewPartsFn(_PartsFn):
    def process(self, parts: tuple[int, Iterable[str]]) -> Iterator[Chunk]:
        job = self._jobs[parts[0]]
        self._work(lambda: self._worker.review(job))
        yield from ((job.stream_id, position) for position in range(len(job.chunks)))


class GatherChunkFn(_PartsFn):
    def process(self, chunk: Chunk) -> Iterator[Reading]:
        job, position = self._jobs[chunk[0]], chunk[1]
        yield reading_of(job, position, self._work(lambda: self._worker.gather(job, position)))


class ReadParts(ReadChunks):
    """Reads the parts of some of the claimed jobs, and yields a `Reading` for each chunk."""

    def expand(self, pipeline: beam.Pipeline) -> beam.PCollection:
        given, chunks = (self._site, self._claimed), enumerated(pipeline, self._site, self._jobs)
        parts = chunks | "ListParts" >> beam.ParDo(ListPartsFn(*given))
        reviewed = (
            spread(parts, "parts", self._workers)
            | "ReadPart" >> beam.ParDo(ReadPartFn(*given))
            | "Wait for all parts" >> beam.GroupByKey()
            | "ReviewParts" >> beam.ParDo(ReviewPartsFn(*given))
        )
        gather = beam.ParDo(GatherChunkFn(*given))
        return spread(reviewed, "chunks", self._workers) | "GatherChunk" >> gather
