"""History of a source in parts. Beam carries only their names: what is read is in the store."""

from collections.abc import Iterable, Iterator

import apache_beam as beam

from tidegate.rules.readings import Reading
from tidegate.steps.history_parts import PartWorker
from tidegate.transforms.chunks import Chunk, JobFn, ReadChunks, enumerated, reading_of, spread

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


class ReadPartFn(_PartsFn):
    """Stores each part as it is read, ahead of the shuffle, so a killed job keeps it."""

    def process(self, part: Named) -> Iterator[Named]:
        stream_id, name = part
        if name != _NO_PART:
            self._work(lambda: self._worker.read(self._jobs[stream_id], name))
        yield part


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
