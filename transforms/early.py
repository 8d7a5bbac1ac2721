"""The steps for early reads of events. A stream without `early` has none of them.

With a store:  the watermark → Read, which stores what the running totals hold
Without:       batches → Read ─┬→ Estimate → estimates
               readings ───────┘

They branch off ahead of the windows, whose holds would turn the watermark's leap into steps.
"""

import logging
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.userstate import (
    BagStateSpec,
    ReadModifyWriteStateSpec,
    TimerSpec,
    on_timer,
)
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.timestamp import Timestamp

from tidegate.clock import Clock
from tidegate.config.site import Site
from tidegate.config.stream import StreamConfig
from tidegate.rules.readings import Reading
from tidegate.sources.events.records import Batch
from tidegate.steps.events import early, learning
from tidegate.steps.events.looking import Looker, LookerState
from tidegate.steps.events.records import Estimate, Seen
from tidegate.steps.events.settling import END
from tidegate.store import StreamRecord
from tidegate.store.retries import with_store
from tidegate.transforms import counters
from tidegate.transforms.coders import BatchCoder, JsonCoder, SeenCoder

ESTIMATES = "estimates"

_ALARM_AT = beam.DoFn.TimestampParam

_log = logging.getLogger(__name__)


class StoreEarlyReads(beam.PTransform):
    """Yields the stream's id when it has stored reads. It takes only its input's watermark."""

    def __init__(self, site: Site, clock: Clock, record: StreamRecord) -> None:
        super().__init__()
        self._fn = StoreReadsFn(site, clock, record)

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        start = batches.pipeline | "Start" >> beam.Impulse() | "Key" >> beam.Map(_only_key)
        return (
            [start, batches | "Watermark only" >> beam.FlatMap(_nothing)]
            | "Join" >> beam.Flatten()
            | "Read" >> beam.ParDo(self._fn).with_output_types(int)
        )


class StoreReadsFn(beam.DoFn):
    ALARM = TimerSpec("alarm", TimeDomain.WATERMARK)
    _ALARM = beam.DoFn.TimerParam(ALARM)

    def __init__(self, site: Site, clock: Clock, record: StreamRecord) -> None:
        super().__init__()
        self._site, self._clock, self._record = site, clock, record

    def process(self, _: tuple[int, int], alarm: Any = _ALARM) -> None:
        alarm.set(_just_before(early.next_alarm(self._record.config, -END, self._clock.now())))

    @on_timer(ALARM)
    def read(self, at: Any = _ALARM_AT, alarm: Any = _ALARM) -> Iterator[int]:
        record, watermark, now = self._record, _second(at), self._clock.now()
        if with_store(self._site, lambda store: early.read(store, record, watermark, now)):
            yield record.id
        if (following := early.next_alarm(record.config, watermark, now)) < END:
            alarm.set(_just_before(following))


def estimates_of(
    batches: beam.PCollection, readings: beam.PCollection, stream: StreamConfig, *, streaming: bool
) -> beam.PCollection:
    """Return the `Estimate`s of a pipeline that has no store. `readings` have the final values."""
    if not (streaming and stream.own_early_ages):
        return readings | "No estimates" >> beam.FlatMap(_no_estimates)
    seen = (
        batches
        | "Key early batches" >> beam.FlatMap(_ahead_of_timers).with_output_types(tuple[int, Batch])
        | "Read early" >> beam.ParDo(LookFn(stream)).with_output_types(Seen)
    )
    finals = readings | "Final values" >> beam.Map(_final, stream)
    return (
        [seen, finals]
        | "Join evidence" >> beam.Flatten()
        | "Key evidence" >> beam.Map(_by_stream)
        | "Estimate" >> beam.ParDo(EstimateFn(stream)).with_output_types(Estimate)
    )


class LookFn(beam.DoFn):
    """As in `SettleFn`, alarms are only noted, and another timer acts once all are heard."""

    BOOKS = ReadModifyWriteStateSpec("books", JsonCoder())
    PILE = BagStateSpec("pile", BatchCoder())
    RUNGS, ACT = TimerSpec("rungs", TimeDomain.WATERMARK), TimerSpec("act", TimeDomain.WATERMARK)
    _BOOKS, _PILE = map(beam.DoFn.StateParam, (BOOKS, PILE))
    _RUNGS, _ACT = map(beam.DoFn.TimerParam, (RUNGS, ACT))
    _TAG = beam.DoFn.DynamicTimerTagParam

    def __init__(self, stream: StreamConfig) -> None:
        super().__init__()
        self._stream = stream

    def process(
        self,
        element: tuple[int, Batch],
        books: Any = _BOOKS,
        pile: Any = _PILE,
        rungs: Any = _RUNGS,
    ) -> Iterator[Seen]:
        yield from self._step(element[1], books, pile, rungs)

    @on_timer(RUNGS)
    def note(
        self, rung: Any = _TAG, at: Any = _ALARM_AT, books: Any = _BOOKS, act: Any = _ACT
    ) -> None:
        state = LookerState(**books.read())
        Looker(self._stream, state).hear(int(rung), _second(at))
        books.write(vars(state))
        act.set(at)

    @on_timer(ACT)
    def act(self, books: Any = _BOOKS, pile: Any = _PILE, rungs: Any = _RUNGS) -> Iterator[Seen]:
        yield from self._step(None, books, pile, rungs)

    def _step(self, batch: Batch | None, books: Any, pile: Any, rungs: Any) -> Iterator[Seen]:
        state = LookerState(**books.read() or {})
        looker, before = Looker(self._stream, state, pile), state.rungs
        yield from looker.take(batch) if batch else looker.act()
        books.write(vars(state))
        for rung, at in enumerate(state.rungs[:-1] if state.rungs != before else ()):
            rungs.set(_just_before(at), dynamic_timer_tag=str(rung))


class EstimateFn(beam.DoFn):
    PAST = BagStateSpec("past", SeenCoder())
    ADDED = ReadModifyWriteStateSpec("added", JsonCoder())
    _PAST, _ADDED = map(beam.DoFn.StateParam, (PAST, ADDED))

    def __init__(self, stream: StreamConfig) -> None:
        super().__init__()
        self._stream = stream

    def process(
        self, element: tuple[int, Seen], past: Any = _PAST, added: Any = _ADDED
    ) -> Iterator[Estimate]:
        seen = element[1]
        if seen.read.kind == "early":
            yield from self._estimates(seen, list(past.read()))
        added.write(learning.remember(self._stream, seen, past, added.read() or 0))

    def _estimates(self, seen: Seen, past: list[Seen]) -> list[Estimate]:
        """A retry would fail again, and stop the points with it."""
        try:
            return list(learning.estimates(self._stream, seen, past))
        except Exception:
            _log.exception("%s: an early read has no estimates.", self._stream.name)
            counters.failed_reads.inc()
            return []


def _just_before(second: int) -> Timestamp:
    """Runners differ on whether a watermark fires a timer by reaching it, or by passing it."""
    return Timestamp(micros=second * 1_000_000 - 1000)


def _second(at: Timestamp) -> int:
    return int(-(-at.micros // 1_000_000))


def _ahead_of_timers(keyed: tuple[tuple[int, int], Batch]) -> list[Any]:
    """Prism hands over a key's elements and timers by their times, and not as they came."""
    return [TimestampedValue((0, keyed[1]), 0)] if keyed[1].rows else []


def _final(reading: Reading, stream: StreamConfig) -> Seen:
    return learning.final(stream, reading)


def _by_stream(seen: Seen) -> tuple[int, Seen]:
    return 0, seen


def _no_estimates(_: Reading) -> list[Estimate]:
    return []


def _only_key(_: bytes) -> tuple[int, int]:
    return 0, 0


def _nothing(_: Any) -> list[tuple[int, int]]:
    return []
