"""The step that settles the buckets of events by the watermark."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.userstate import ReadModifyWriteStateSpec, TimerSpec, on_timer

from tidegate.rules.readings import Reading
from tidegate.steps.events.records import Batch, EventStream, Late
from tidegate.steps.events.settling import END, Settler
from tidegate.transforms.coders import BooksCoder

READINGS, LATE = "readings", "late"


class SettleFn(beam.DoFn):
    """Takes panes and receipts, and yields readings and late rows.

    A DoFn cannot see the watermark, so alarms tell how far it has come. They only note that, and
    set another timer to act on it. So those that fall due together are all heard first, and the
    leap to the end of the input is not taken for the passing of time.
    """

    BOOKS = ReadModifyWriteStateSpec("books", BooksCoder())
    ALARMS = TimerSpec("alarms", TimeDomain.WATERMARK)
    SETTLE = TimerSpec("settle", TimeDomain.WATERMARK)
    _BOOKS, _AT = beam.DoFn.StateParam(BOOKS), beam.DoFn.TimestampParam
    _ALARMS, _SETTLE = beam.DoFn.TimerParam(ALARMS), beam.DoFn.TimerParam(SETTLE)

    def __init__(self, event_stream: EventStream) -> None:
        super().__init__()
        self._event_stream = event_stream

    def process(
        self, element: tuple[int, Batch], state: Any = _BOOKS, alarms: Any = _ALARMS
    ) -> Iterator[Any]:
        batch, kept = element[1], state.read()
        settler = Settler(self._event_stream, kept)
        before = settler.alarms() if kept else {}
        if batch.snap == END:
            settler.state.draining = True
        yield from _tagged(settler.take(batch) if batch.rows else settler.settle())
        state.write(settler.state)
        if kept is None:
            alarms.set(END, dynamic_timer_tag="end")
        for name, at in settler.alarms().items() - before.items():
            alarms.set(at, dynamic_timer_tag=name)

    @on_timer(ALARMS)
    def note(self, at: Any = _AT, state: Any = _BOOKS, settle: Any = _SETTLE) -> None:
        settler = Settler(self._event_stream, state.read())
        settler.reach(at.micros // 1_000_000)
        state.write(settler.state)
        settle.set(at)

    @on_timer(SETTLE)
    def settle(self, state: Any = _BOOKS, alarms: Any = _ALARMS) -> Iterator[Any]:
        settler = Settler(self._event_stream, state.read())
        yield from _tagged(settler.settle())
        state.write(settler.state)
        for name, at in settler.alarms().items():
            alarms.set(at, dynamic_timer_tag=name)


class WatchForDrainFn(beam.DoFn):
    """Tells the settler of a drain, from ahead of the windows.

    Here the watermark leaps to the end. Behind them it rises in steps, as each open window fires.
    """

    END_TIMER = TimerSpec("end", TimeDomain.WATERMARK)
    _END = beam.DoFn.TimerParam(END_TIMER)

    def process(self, _: tuple[int, Batch], end: Any = _END) -> None:
        end.set(END)

    @on_timer(END_TIMER)
    def at_end(self) -> Iterator[Batch]:
        yield Batch(END, 0)


class SettleAllFn(beam.DoFn):
    """Settles all the panes of a bounded input at once."""

    def __init__(self, event_stream: EventStream) -> None:
        super().__init__()
        self._event_stream = event_stream

    def process(self, element: tuple[int, Iterable[Batch]]) -> Iterator[Any]:
        settler = Settler(self._event_stream)
        for pane in element[1]:
            yield from _tagged(settler.take(pane))
        settler.reach(END)
        yield from _tagged(settler.settle())


def _tagged(outputs: Iterable[Reading | Late]) -> Iterator[Any]:
    for output in outputs:
        yield beam.pvalue.TaggedOutput(LATE, output) if isinstance(output, Late) else output
