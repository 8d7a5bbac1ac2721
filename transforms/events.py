"""The steps that take events through a policy's windows.

events → Batch ─ batches ──→ Window → Combine ─ panes ─┬→ Settle → readings, late
               └ receipts ─→ Sum receipts ─────────────┘

Until `Settle`, the bundles of one stream are dealt out over several keys.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache, reduce
from itertools import chain
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.options.pipeline_options import StandardOptions
from apache_beam.pvalue import TaggedOutput
from apache_beam.transforms.trigger import AccumulationMode
from apache_beam.transforms.window import GlobalWindows
from apache_beam.typehints.typehints import normalize
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import PaneInfoTiming

from tidegate.config.stream import StreamConfig
from tidegate.metrics import partials
from tidegate.metrics.fill import gap_frame
from tidegate.rules.durations import DAY, format_duration
from tidegate.rules.readings import Reading
from tidegate.sources.events.intake import LATEST, Intake
from tidegate.sources.events.records import Batch, Rejected
from tidegate.sources.events.versions import first_to_merge, keyless, merger_of
from tidegate.steps.events.records import EventStream, Late
from tidegate.transforms import counters
from tidegate.transforms.coders import BatchesCoder
from tidegate.transforms.early import ESTIMATES, estimates_of
from tidegate.transforms.outputs import Outputs
from tidegate.transforms.panes import PanesSoFar, stamp_of
from tidegate.transforms.settling import (
    LATE,
    READINGS,
    SettleAllFn,
    SettleFn,
    SumReceiptsFn,
    WatchForDrainFn,
)
from tidegate.transforms.streaming import AtTheEnd, unwindowed

BATCHES, PANES, REJECTED, PRESENCE = "batches", "panes", "rejected", "presence"
SHARDS = 8
"""An update of a job must not change it."""
MOST_UNMERGED = 24
"""A window fires early once one shard has so many batches: not all runners merge them in state."""

_RECEIPTS = "receipts"
_BATCH_ROWS = 20_000
_FEW_ROWS = 200


class _Dealer:
    """Stamps one bucket's batches, and deals them out over the shards."""

    def __init__(self, stamp: Timestamp) -> None:
        self.stamped, self._sent = GlobalWindows.windowed_value(None, stamp).with_value, 0

    def deal(self) -> tuple[int, Iterable[int]]:
        """Return the shard of the next batch, and those to open with an empty one.

        Flink may call a key's first pane on time, however late it is. So a shard is opened before
        it is used. A bucket's first two batches spare that cost, and go where every worker's do.
        """
        self._sent += 1
        return max(0, self._sent - 2) % SHARDS, range(1, SHARDS) if self._sent == 2 else ()


class BatchFn(beam.DoFn):
    """Makes batches of a bundle's events, each stamped just before its due time.

    Many are aggregated here, in Arrow. A few are only sorted, and aggregated with their pane.
    """

    def __init__(self, event_stream: EventStream, *, streaming: bool) -> None:
        super().__init__()
        self._event_stream, self._streaming = event_stream, streaming

    def setup(self) -> None:
        keeps_events = self._streaming and not self._event_stream.stored
        self._intake = Intake(self._event_stream.stream, keep_events=keeps_events)
        self._dealer = lru_cache(1000)(lambda snap: _Dealer(stamp_of(snap, self._event_stream)))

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
        return self._take(events, micros) if events else None

    def _take(self, events: Any, micros: list[int]) -> Iterator[Any]:
        event_stream, now = self._event_stream, self._event_stream.clock.now()
        # A pipeline of the user's own may be a test that runs ahead of the clock.
        latest = now + (DAY if event_stream.stored else 366 * DAY) if self._streaming else LATEST
        few = isinstance(events, list) and len(events) <= _FEW_ROWS
        noted: list[Any] = []
        note = noted.append if event_stream.stored else None
        found: Any = self._intake.sort(events, micros, latest, note) if few else None
        for each in (
            self._intake.take(events, micros, latest, note=note) if found is None else found
        ):
            if isinstance(each, Rejected):
                counters.rejected_rows.inc()
                # Its own timestamp may be what is wrong with it.
                yield TaggedOutput(REJECTED, GlobalWindows.windowed_value(each, Timestamp.of(now)))
                continue
            dealer = self._dealer(each.snap)
            batch = each if each.totals is None else replace(each, events=b"")
            shard, opened = dealer.deal() if self._streaming else (0, ())
            yield dealer.stamped(((each.snap, shard), batch))
            for other in opened:
                yield dealer.stamped(((each.snap, other), Batch(each.snap, 0)))
            if self._streaming:
                receipt = Batch(
                    each.snap, each.rows, None, b"" if event_stream.stored else each.events
                )
                yield TaggedOutput(_RECEIPTS, dealer.stamped((shard, receipt)))
        for each in noted:
            yield TaggedOutput(PRESENCE, GlobalWindows.windowed_value(each, Timestamp.of(now)))


class MergeFn(beam.CombineFn):
    """Merges a bucket's batches, many at a time, into a list of one or none."""

    def __init__(self, stream: StreamConfig) -> None:
        super().__init__()
        self._stream = stream

    def create_accumulator(self) -> list[Batch]:
        return []

    def add_input(self, batches: list[Batch], batch: Batch) -> list[Batch]:
        batches += [batch] if batch.rows else []
        return self.compact(batches) if len(batches) > 4 * MOST_UNMERGED else batches

    def merge_accumulators(self, accumulators: Iterable[list[Batch]]) -> list[Batch]:
        return reduce(self.add_input, chain.from_iterable(accumulators), self.create_accumulator())

    def compact(self, batches: list[Batch]) -> list[Batch]:
        large = 0
        if self._stream.unique_key and batches:
            # Versions grow with the keys, so the large ones are not merged again for every few.
            batches = sorted(batches, key=_size, reverse=True)
            large = first_to_merge(list(map(_size, batches)))
        if len(batches) - large < 2:
            return batches
        return [*batches[:large], *self.extract_output(batches[large:])]

    def extract_output(self, batches: list[Batch]) -> list[Batch]:
        if not batches:
            return []
        totals = Intake(self._stream).merge(batches)
        return [Batch(batches[0].snap, partials.rows(totals), totals)]

    def get_accumulator_coder(self) -> beam.coders.Coder:
        return BatchesCoder()


class FinishFn(beam.DoFn):
    """Turns a reading's totals into its frame."""

    def __init__(self, stream: StreamConfig) -> None:
        super().__init__()
        self._stream, self._metrics = stream, stream.parsed_metrics
        self._partials = merger_of(stream)

    def process(self, reading: Reading) -> Iterator[Any]:
        if reading.points is None:
            counters.buckets_given_up.inc()
            yield replace(reading, points=gap_frame(self._metrics))
            return
        done = self._partials.finish(reading.points, reading.snap)
        counters.buckets_collected.inc()
        counters.nonfinite_values.inc(done.nonfinite)
        if rows := keyless(self._stream, reading.points):
            counters.keyless_rows.inc(rows)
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


def window_events(
    events: beam.PCollection,
    event_stream: EventStream,
    windows: Callable[[Any], beam.WindowInto],
    *,
    with_panes: bool,
) -> Outputs:
    """Return the outputs of `WindowByPolicy`. For a store, readings keep their totals, and
    `batches` and the `presence` of fields are given too.

    `windows` gives the policy's windows in an accumulation mode.
    """
    options = events.pipeline.options.view_as(StandardOptions)
    if not events.is_bounded:
        # Other runners see to this themselves. The bundle-based one would fire the wrong panes.
        options.streaming = True
    streaming = event_stream.stored or options.streaming
    if not events.windowing.is_default():
        events = events | "Leave own windows" >> unwindowed()
    batch = beam.ParDo(BatchFn(event_stream, streaming=streaming))
    tags = [_RECEIPTS, REJECTED, *[PRESENCE] * event_stream.stored]
    batches = events | "Batch" >> batch.with_outputs(*tags, main=BATCHES)
    totals = keyed = _typed(batches[BATCHES], tuple[tuple[int, int], Batch])
    # A batch needs no watermark, and Prism would drop the rows that one had passed.
    if streaming:
        # On Prism, a window that accumulates holds the watermark back until it expires.
        totals = totals | "Window" >> windows(AccumulationMode.DISCARDING)
    # This step has the open windows. Its name makes a runner refuse an update that would move them.
    combine = f"Combine [delay {format_duration(event_stream.stream.delay)}]"
    if key := event_stream.stream.unique_key:
        combine += f" [key {', '.join(sorted(key))}; {event_stream.stream.updated_column}]"
    if (early := event_stream.stream.early) and not event_stream.stored:
        # Nor may one add an age, at which the open buckets would show only their newer rows.
        combine += f" [early {', '.join(map(format_duration, early))}]"
    panes = (
        totals
        | combine >> beam.CombinePerKey(MergeFn(event_stream.stream))
        | "Panes" >> beam.FlatMap(_as_pane).with_output_types(Batch)
    )
    if streaming:
        settled = _settled(panes, _typed(batches[_RECEIPTS], tuple[int, Batch]), event_stream)
    else:
        # Nothing bounded is late. Nor may timers be used: FnApiRunner fires them too soon.
        every = panes | "Key by stream" >> beam.Map(_by_stream) | "Gather" >> beam.GroupByKey()
        settled = every | "Settle" >> beam.ParDo(SettleAllFn(event_stream)).with_outputs(
            LATE, main=READINGS
        )
    readings, rejected = _typed(settled[READINGS], Reading), _typed(batches[REJECTED], Rejected)
    late = _typed(settled[LATE], Late) | "Count late" >> beam.Map(_counted)
    if event_stream.stored:
        presence = _typed(batches[PRESENCE], Any)
        return Outputs(
            readings=readings, late=late, rejected=rejected, batches=keyed, presence=presence
        )
    finish = beam.ParDo(FinishFn(event_stream.stream)).with_outputs(REJECTED, main=READINGS)
    done = readings | "Finish" >> finish
    outputs = {
        READINGS: _typed(done[READINGS], Reading),
        LATE: late,
        REJECTED: [rejected, _typed(done[REJECTED], Rejected)] | "Join rejected" >> beam.Flatten(),
    }
    if early:
        outputs[ESTIMATES] = estimates_of(
            keyed, outputs[READINGS], event_stream.stream, streaming=streaming
        )
    if with_panes:
        so_far = PanesSoFar(
            event_stream, windows(AccumulationMode.ACCUMULATING), streaming=streaming
        )
        outputs[PANES] = panes | "Panes so far" >> so_far
    return Outputs(outputs)


def _settled(panes: beam.PCollection, receipts: beam.PCollection, event_stream: EventStream) -> Any:
    arrivals = panes | "Leave windows" >> unwindowed()
    sums = receipts | "Sum receipts" >> beam.ParDo(SumReceiptsFn(event_stream))
    joined = [arrivals, sums, receipts | "Start and drain" >> _StartAndDrain()]
    if not event_stream.stored:
        joined.append(arrivals | "At the end" >> AtTheEnd(Batch))
    keyed = joined | "Join" >> beam.Flatten() | "Key by stream" >> beam.Map(_by_stream)
    return keyed | "Settle" >> beam.ParDo(SettleFn(event_stream)).with_outputs(LATE, main=READINGS)


def _typed(elements: beam.PCollection, element_type: Any) -> beam.PCollection:
    """Name a tagged output's type, which picks its coder."""
    elements.element_type = normalize(element_type)
    return elements


def _as_pane(merged: Any, pane: Any = beam.DoFn.PaneInfoParam) -> list[Batch]:
    return [replace(batch, late=pane.timing == PaneInfoTiming.LATE) for batch in merged[1]]


def _size(batch: Batch) -> int:
    return len(batch.totals or ())


def _nothing(_: Any) -> list[Batch]:
    return []


def _no_rows(_: Any) -> Batch:
    return Batch(0, 0)


def _by_stream(batch: Batch) -> tuple[int, Batch]:
    return 0, batch


def _counted(late: Late) -> Late:
    # Not in the settler: a local runner loses the counters of a timer's callback.
    counters.late_rows.inc(late.rows)
    return late
