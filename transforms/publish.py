"""The steps after ordering: publish what was released, and record what was refused."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import apache_beam as beam

from tidegate.clock import Clock, iso
from tidegate.config.site import Site
from tidegate.errors import Fenced
from tidegate.rules.lanes import Lane
from tidegate.rules.readings import Reading, Refusal
from tidegate.rules.spans import END
from tidegate.steps import admission, early, history, live
from tidegate.steps.history import Job
from tidegate.steps.sourcing import Sources
from tidegate.steps.standing import standing
from tidegate.store import Store, notices, publishing
from tidegate.store.notices import Notice
from tidegate.store.publishing import Published
from tidegate.store.retries import with_store
from tidegate.transforms import counters

_STREAMS_AT_ONCE = 50


class PublishHistoryFn(beam.DoFn):
    """Publishes each released chunk, ends the job at its last, and yields the stream's id then."""

    def __init__(self, site: Site, jobs: Sequence[Job]) -> None:
        super().__init__()
        self._site, self._jobs = site, {str(job.stream_id): job for job in jobs}

    def process(self, chunk: Reading) -> Iterator[int]:
        job = self._jobs[chunk.stream]
        until = chunk.snap if chunk.error else chunk.following
        _count(with_store(self._site, lambda s: history.conclude(s, job, until, chunk.error)))
        if chunk.following == END:
            yield job.stream_id


class PublishLiveFn(beam.DoFn):
    """Publishes a bundle's released buckets, and yields their streams' ids."""

    def __init__(self, site: Site, clock: Clock) -> None:
        super().__init__()
        self._site, self._clock = site, clock

    def start_bundle(self) -> None:
        self._until: dict[int, int] = {}

    def process(self, reading: Reading) -> None:
        stream_id = int(reading.stream)
        self._until[stream_id] = max(reading.following, self._until.get(stream_id, reading.snap))

    def finish_bundle(self) -> Iterator[Any]:
        if not self._until:
            return
        with admission.turn(urgent=True):
            ends = list(self._until.items())
            for i in range(0, len(ends), _STREAMS_AT_ONCE):
                for each in with_store(
                    self._site, partial(self._publish, ends[i : i + _STREAMS_AT_ONCE])
                ):
                    _count(each)
        yield from map(beam.window.GlobalWindows.windowed_value_at_end_of_window, self._until)

    def _publish(self, ends: Sequence[tuple[int, int]], store: Store) -> list[Published]:
        published, now = [], self._clock.now()
        # On SQLite a commit is the cost. Elsewhere, one stream's lock must not hold up the others.
        with store.write() if store.is_sqlite else nullcontext():
            for stream_id, until in ends:
                with suppress(Fenced):
                    published.append(publishing.publish(store, stream_id, Lane.LIVE, until, now))
        return published


class CatchUpFn(beam.DoFn):
    """Polls and publishes a stream until no due bucket is unread, reads early, and yields its id.

    One poll reads at most a chunk, and a batch job cannot loop back to its source.
    """

    def __init__(self, site: Site, clock: Clock) -> None:
        super().__init__()
        self._site, self._clock = site, clock

    def setup(self) -> None:
        self._sources = Sources(self._site)

    def teardown(self) -> None:
        self._sources.close()

    def process(self, stream: tuple[int, Iterable[int]]) -> Iterator[int]:
        with_store(self._site, partial(self._catch_up, stream[0], self._clock.now()))
        with_store(self._site, lambda s: early.read(self._site, s, stream[0], self._clock.now()))
        yield stream[0]

    def _catch_up(self, stream_id: int, now: float, store: Store) -> None:
        while True:
            # First of all, what the runner may have dropped on its way through the graph.
            with suppress(Fenced):
                _count(publishing.publish(store, stream_id, Lane.LIVE, END, now))
            state = standing(store, stream_id)
            if not state or not state.is_behind(now) or state.record.error:
                return
            if poll := live.poll(self._sources, store, stream_id, now):
                counters.late_rows.inc(poll.late_rows)
                counters.rejected_rows.inc(poll.rejected_rows)
                counters.failed_reads.inc(poll.failed)


class RecordRefusalFn(beam.DoFn):
    def __init__(self, site: Site, clock: Clock) -> None:
        super().__init__()
        self._site, self._clock = site, clock

    def process(self, refusal: Refusal) -> None:
        reading = refusal.reading
        what = f"bucket from {iso(reading.start)}" if reading.end else "chunk"
        notice = Notice("refused", f"A read of the {what}: {refusal.reason}.", self._clock.now())
        with suppress(Fenced):
            with_store(self._site, lambda s: notices.record(s, int(reading.stream), [notice]))


def _count(published: Published) -> None:
    counters.buckets_collected.inc(published.collected)
    counters.buckets_given_up.inc(published.gaps)
