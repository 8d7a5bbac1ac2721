"""The steps that take events through a policy's windows.

events → Batch ─ totals ──→ Window → Combine ─ first panes ─┬→ Settle → readings, late
               └ receipts ──────────────────────────────────┘
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.options.pipeline_options import StandardOptions
from apache_beam.pvalue import TaggedOutput
from apache_beam.transforms.trigger import AccumulationMode
from apache_beam.transforms.window import GlobalWindows
from apache_beam.typehints.typehints import normalize
from apache_beam.utils.timestamp import Timestamp

from tidegate.config.stream import StreamConfig
from tidegate.metrics import partials
from tidegate.metrics.fill import gap_frame
from tidegate.metrics.partials import Partials
from tidegate.rules.durations import DAY
from tidegate.rules.readings import Reading
from tidegate.steps.events.intake import Intake
from tidegate.steps.events.records import Batch, EventStream, Late, Rejected
from tidegate.steps.events.settling import END
from tidegate.transforms import counters
from tidegate.transforms.coders import TablesCoder
from tidegate.transforms.panes import PanesSoFar, stamp_of
from tidegate.transforms.settling import LATE, READINGS, SettleAllFn, SettleFn, WatchForDrainFn

PANES, REJECTED = "panes", "rejected"

_TOTALS, _RECEIPTS = "totals", "receipts"
_BATCH_ROWS = 20_000
_MOST_UNMERGED = 32


class BatchFn(beam.DoFn):
    """Aggregates a bundle's events in Arrow. Each batch is stamped just before its due time."""

    def __init__(self, event_stream: EventStream, *, streaming: bool) -> None:
        super().__init__()
        self._event_stream, self._streaming = event_stream, streaming

    def start_bundle(self) -> None:
        self._events: list[Any] = []
        self._micros: list[int] = []

    def process(self, event: Any, timestamp: Any = beam.DoFn.TimestampParam) -> Any:
        # Not a generator, which would cost more than all else that is done for an event.
        if type(event) is not dict and isinstance(event, pa.Table | pa.RecordBatch):
            return self._take(pa.table(event), [timestamp.micros] * len(event))
        self._events.append(event)
        self._micros.append(timestamp.micros)
        return self.finish_bundle() if len(self._events) >= _BATCH_ROWS else None

    def finish_bundle(self) -> Any:
        events, micros = self._events, self._micros
        self.start_bundle()
        return self._take(events, micros)

    def _take(self, events: Any, micros: list[int]) -> Iterator[Any]:
        event_stream, latest, now = self._event_stream, None, self._event_stream.clock.now()
        if self._streaming:
            # A pipeline of the user's own may be a test that runs ahead of the clock.
            latest = now + (DAY if event_stream.stored else 366 * DAY)
        intake = Intake(
            event_stream.stream, latest, keep_events=self._streaming and not event_stream.stored
        )
        for found in intake.take(events, micros):
            if isinstance(found, Rejected):
                counters.rejected_rows.inc()
                # Its own timestamp may be what is wrong with it.
                yield TaggedOutput(REJECTED, GlobalWindows.windowed_value(found, Timestamp.of(now)))
                continue
            stamp = stamp_of(found, event_stream)
            yield GlobalWindows.windowed_value((found.snap, replace(found, events=b"")), stamp)
            if self._streaming:
                receipt = replace(found, totals=None)
                yield TaggedOutput(_RECEIPTS, GlobalWindows.windowed_value(receipt, stamp))


class MergeFn(beam.CombineFn):
    """Merges a bucket's batches, many at a time."""

    def __init__(self, stream: StreamConfig) -> None:
        super().__init__()
        self._partials = Partials(stream.parsed_metrics, stream.max_series)

    def create_accumulator(self) -> list[Any]:
        return []

    def add_input(self, parts: list[Any], batch: Any) -> list[Any]:
        parts.append(batch.totals)
        return self.compact(parts) if len(parts) > _MOST_UNMERGED else parts

    def merge_accumulators(self, accumulators: Iterable[list[Any]]) -> list[Any]:
        merged: list[Any] = []
        for parts in accumulators:
            merged += parts
            merged = self.compact(merged) if len(merged) > _MOST_UNMERGED else merged
        return merged

    def compact(self, parts: list[Any]) -> list[Any]:
        return [self._partials.merge(parts)] if len(parts) > 1 else parts

    def extract_output(self, parts: list[Any]) -> Any:
        return [self._partials.merge(parts)] if parts else []

    def get_accumulator_coder(self) -> beam.coders.Coder:
        return TablesCoder()


class FinishFn(beam.DoFn):
    """Turns a reading's totals into its frame."""

    def __init__(self, stream: StreamConfig) -> None:
        super().__init__()
        self._metrics = stream.parsed_metrics
        self._partials = Partials(self._metrics, stream.max_series)

    def process(self, reading: Reading) -> Iterator[Any]:
        if reading.points is None:
            counters.buckets_given_up.inc()
            yield replace(reading, points=gap_frame(self._metrics))
            return
        done = self._partials.finish(reading.points, reading.snap)
        counters.buckets_collected.inc()
        counters.nonfinite_values.inc(done.nonfinite)
        yield replace(reading, points=done.frame, rows=done.rows)
        if done.overflow:
            counters.rejected_rows.inc(done.overflow)
            yield TaggedOutput(
                REJECTED, Rejected(None, self._partials.overflow_reason, done.overflow)
            )


class _StartAndDrain(beam.PTransform):
    """Yields one element at the start, so that the ledger is kept even if no event ever comes, and
    another when a drain begins. Of its input it takes only the watermark.
    """

    def expand(self, receipts: beam.PCollection) -> beam.PCollection:
        start = receipts.pipeline | "Start" >> beam.Impulse() | "No rows" >> beam.Map(_no_rows)
        drain = (
            [start, receipts | "Watermark only" >> beam.FlatMap(_nothing)]
            | "Join" >> beam.Flatten()
            | "Key by stream" >> beam.Map(_by_stream)
            | "Watch" >> beam.ParDo(WatchForDrainFn()).with_output_types(Batch)
        )
        return [start, drain] | "Both" >> beam.Flatten()


class _AtTheEnd(beam.PTransform):
    """Yields one element once the input has ended, and holds the watermark until then.

    Timers hold no watermark on Beam's bundle-based runner. Without this, a test's `assert_that`
    would close before the last buckets came out.
    """

    def expand(self, panes: beam.PCollection) -> beam.PCollection:
        return (
            panes
            | "Stamp" >> beam.Map(_after_the_end)
            | "Window" >> beam.WindowInto(beam.window.FixedWindows(1))
            | "Wait" >> beam.CombinePerKey(sum)
            | "Leave window" >> _unwindowed()
            | "No rows" >> beam.Map(_no_rows)
        )


def window_events(
    events: beam.PCollection, event_stream: EventStream, windows: Callable[[Any], beam.WindowInto]
) -> dict[str, beam.PCollection]:
    """Return the outputs of `WindowByPolicy`. For a store, readings keep their totals.

    `windows` gives the policy's windows in an accumulation mode.
    """
    options = events.pipeline.options.view_as(StandardOptions)
    if not events.is_bounded:
        # Other runners see to this themselves. The bundle-based one would fire the wrong panes.
        options.streaming = True
    streaming = event_stream.stored or options.streaming
    if not events.windowing.is_default():
        events = events | "Leave own windows" >> _unwindowed()
    batch = beam.ParDo(BatchFn(event_stream, streaming=streaming))
    batches = events | "Batch" >> batch.with_outputs(_RECEIPTS, REJECTED, main=_TOTALS)
    totals = _typed(batches[_TOTALS], tuple[int, Batch])
    # A batch needs no watermark, and Prism would drop the rows that one had passed.
    if streaming:
        # On Prism, a window that accumulates holds the watermark back until it expires.
        totals = totals | "Window" >> windows(AccumulationMode.DISCARDING)
    panes = (
        totals
        | "Combine" >> beam.CombinePerKey(MergeFn(event_stream.stream))
        | "Panes" >> beam.FlatMapTuple(_as_pane).with_output_types(Batch)
    )
    if streaming:
        settled = _settled(panes, _typed(batches[_RECEIPTS], Batch), event_stream)
    else:
        # Nothing bounded is late. Nor may timers be used: FnApiRunner fires them too soon.
        every = panes | "Key by stream" >> beam.Map(_by_stream) | "Gather" >> beam.GroupByKey()
        settled = every | "Settle" >> beam.ParDo(SettleAllFn(event_stream)).with_outputs(
            LATE, main=READINGS
        )
    readings, rejected = _typed(settled[READINGS], Reading), _typed(batches[REJECTED], Rejected)
    late = _typed(settled[LATE], Late) | "Count late" >> beam.Map(_counted)
    if event_stream.stored:
        return {READINGS: readings, LATE: late, REJECTED: rejected}
    finish = beam.ParDo(FinishFn(event_stream.stream)).with_outputs(REJECTED, main=READINGS)
    done = readings | "Finish" >> finish
    so_far = PanesSoFar(event_stream, windows(AccumulationMode.ACCUMULATING), streaming=streaming)
    return {
        READINGS: _typed(done[READINGS], Reading),
        PANES: panes | "Panes so far" >> so_far,
        LATE: late,
        REJECTED: [rejected, _typed(done[REJECTED], Rejected)] | "Join rejected" >> beam.Flatten(),
    }


def _settled(panes: beam.PCollection, receipts: beam.PCollection, event_stream: EventStream) -> Any:
    arrivals = panes | "First panes" >> beam.FlatMap(_if_first) | "Leave windows" >> _unwindowed()
    joined = [arrivals, receipts, receipts | "Start and drain" >> _StartAndDrain()]
    if not event_stream.stored:
        joined.append(arrivals | "At the end" >> _AtTheEnd())
    keyed = joined | "Join" >> beam.Flatten() | "Key by stream" >> beam.Map(_by_stream)
    return keyed | "Settle" >> beam.ParDo(SettleFn(event_stream)).with_outputs(LATE, main=READINGS)


def _unwindowed() -> beam.WindowInto:
    return beam.WindowInto(GlobalWindows())


def _typed(elements: beam.PCollection, element_type: Any) -> beam.PCollection:
    """Name a tagged output's type, which picks its coder."""
    elements.element_type = normalize(element_type)
    return elements


def _as_pane(snap: Any, merged: Any) -> Any:
    return [Batch(snap, partials.rows(table), table) for table in merged]


def _if_first(batch: Batch, pane: Any = beam.DoFn.PaneInfoParam) -> list[Batch]:
    """Only the first pane collects a bucket, whichever of them a runner would deliver first."""
    return [] if pane.index > 0 else [batch]


def _after_the_end(_: Batch) -> tuple[int, int]:
    return beam.window.TimestampedValue((0, 0), END + 1)  # type: ignore[no-any-return]


def _nothing(_: Batch) -> list[Batch]:
    return []


def _no_rows(_: Any) -> Batch:
    return Batch(0, 0)


def _by_stream(batch: Batch) -> tuple[int, Batch]:
    return 0, batch


def _counted(late: Late) -> Late:
    # Not in the settler: a local runner loses the counters of a timer's callback.
    counters.late_rows.inc(late.rows)
    return late
