"""The `panes` output: all of a bucket's rows so far, each time that more have come."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import apache_beam as beam
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.userstate import ReadModifyWriteStateSpec, TimerSpec, on_timer
from apache_beam.transforms.window import GlobalWindows, TimestampedValue
from apache_beam.utils.timestamp import Duration, Timestamp
from apache_beam.utils.windowed_value import PaneInfo, WindowedValue

from tidegate.metrics import partials
from tidegate.rules.readings import Reading
from tidegate.rules.settle import State
from tidegate.steps.events.records import Batch, EventStream
from tidegate.steps.events.settling import reading_of
from tidegate.transforms.coders import TablesCoder

Pane = tuple[Batch, tuple[bool, bool, int, int, int]]
"""A pane with the fields of its `PaneInfo`, which a change of windows would lose."""


def stamp_of(batch: Batch, event_stream: EventStream) -> Timestamp:
    """Return the last instant of the batch's window, which ends at its bucket's due time."""
    return Timestamp.of(event_stream.stream.policy.due(batch.snap)) - Duration(micros=1000)


class AccumulateFn(beam.DoFn):
    """Adds each pane of a bucket to those before it, until its window has expired.

    It works in the global window: Prism drops another's state at its end, whatever its lateness.
    """

    SO_FAR = ReadModifyWriteStateSpec("so_far", TablesCoder())
    EXPIRY = TimerSpec("expiry", TimeDomain.WATERMARK)
    _SO_FAR, _EXPIRY = beam.DoFn.StateParam(SO_FAR), beam.DoFn.TimerParam(EXPIRY)

    def __init__(self, event_stream: EventStream, lateness: Duration) -> None:
        super().__init__()
        self._event_stream, self._lateness = event_stream, lateness

    def process(
        self, pane: tuple[int, Pane], so_far: Any = _SO_FAR, expiry: Any = _EXPIRY
    ) -> Iterator[tuple[int, Pane]]:
        snap, (batch, info) = pane
        merged = _partials(self._event_stream).merge([*(so_far.read() or ()), batch.totals])
        so_far.write([merged])
        expiry.set(stamp_of(batch, self._event_stream) + self._lateness + 1)
        yield snap, (Batch(snap, partials.rows(merged), merged), info)

    @on_timer(EXPIRY)
    def forget(self, so_far: Any = _SO_FAR) -> None:
        so_far.clear()


class PanesSoFar(beam.PTransform):
    """Takes panes that hold only their new rows, and gives `Reading`s in `windows`."""

    def __init__(
        self, event_stream: EventStream, windows: beam.WindowInto, *, streaming: bool
    ) -> None:
        super().__init__()
        self._event_stream, self._windows, self._streaming = event_stream, windows, streaming

    def expand(self, panes: beam.PCollection) -> beam.PCollection:
        event_stream, windows = self._event_stream, self._windows
        panes = panes | "Key by bucket" >> beam.Map(_by_bucket)
        if self._streaming:
            panes = (
                panes
                | "Leave windows" >> beam.WindowInto(GlobalWindows())
                | beam.ParDo(AccumulateFn(event_stream, windows.windowing.allowed_lateness))
            )
        else:
            panes = panes | "Stamp" >> beam.Map(_stamped, event_stream)
        return panes | "Window" >> windows | "Finish" >> beam.Map(_finished, event_stream)


def _partials(event_stream: EventStream) -> partials.Partials:
    return partials.Partials(event_stream.stream.parsed_metrics, event_stream.stream.max_series)


def _by_bucket(batch: Batch, pane: Any = beam.DoFn.PaneInfoParam) -> tuple[int, Pane]:
    info = pane.is_first, pane.is_last, pane.timing, pane.index, pane.nonspeculative_index
    return batch.snap, (batch, info)


def _stamped(pane: tuple[int, Pane], event_stream: EventStream) -> tuple[int, Pane]:
    return TimestampedValue(pane, stamp_of(pane[1][0], event_stream))  # type: ignore[no-any-return]


def _finished(
    pane: tuple[int, Pane],
    event_stream: EventStream,
    at: Any = beam.DoFn.TimestampParam,
    window: Any = beam.DoFn.WindowParam,
) -> Reading:
    snap, (batch, fields) = pane
    done, info = _partials(event_stream).finish(batch.totals, snap), PaneInfo(*fields)
    reading = reading_of(event_stream, snap, snap, State.HELD, None)
    reading = replace(reading, points=done.frame, rows=done.rows, attempt=max(0, info.index) + 1)
    return WindowedValue(reading, at, [window], info)  # type: ignore[no-any-return]
