"""Live collection's source: a splittable DoFn, bounded for one tick and unbounded for streaming."""

import gc
import uuid
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from dataclasses import replace
from functools import partial
from itertools import count, takewhile
from typing import Any

import apache_beam as beam
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.timestamp import Duration, Timestamp

from tidegate.clock import Clock
from tidegate.config.fields import is_url
from tidegate.config.site import Site
from tidegate.rules.branches import SHARDS
from tidegate.rules.lanes import Lane
from tidegate.rules.order import MOST_HELD
from tidegate.rules.policy import Policy
from tidegate.rules.readings import Reading
from tidegate.steps import live
from tidegate.steps.shards import AT_ONCE, Shard
from tidegate.store import Store, streams
from tidegate.store.retries import with_store
from tidegate.transforms import counters
from tidegate.transforms.coders import RangeCoder
from tidegate.transforms.windows import allowed_lateness

_FOR_EVER = 2**62
_JUST_BEFORE = Duration(micros=1000)
_WATERMARK_LAG = 30
"""A bucket's last read comes as its window expires, and needs this long to get there."""

_shards_here: dict[tuple[str, Policy, int], Shard] = {}
"""A runner may hand a shard's next round to another copy of the DoFn."""


class _StreamRestrictions(beam.RestrictionProvider):
    """A restriction is a range of positions in a list of stream ids."""

    def initial_restriction(self, stream_ids: list[int]) -> OffsetRange:
        return OffsetRange(0, len(stream_ids))

    def create_tracker(self, restriction: OffsetRange) -> OffsetRestrictionTracker:
        return OffsetRestrictionTracker(restriction)

    def split(self, stream_ids: list[int], restriction: OffsetRange) -> Iterator[OffsetRange]:
        yield from restriction.split(max(4 * AT_ONCE, restriction.size() // SHARDS))

    def restriction_size(self, stream_ids: list[int], restriction: OffsetRange) -> int:
        return int(restriction.size())


class _RoundTracker(OffsetRestrictionTracker):
    def is_bounded(self) -> bool:
        return False

    def try_split(self, fraction_of_remainder: float) -> Any:
        # Later rounds cannot run beside this one, so only a checkpoint is allowed.
        return None if fraction_of_remainder else super().try_split(0)


class RoundRestrictions(beam.RestrictionProvider):
    """A restriction is the rounds of polling that a shard has yet to make."""

    def initial_restriction(self, shard: int) -> OffsetRange:
        return OffsetRange(0, _FOR_EVER)

    def create_tracker(self, restriction: OffsetRange) -> OffsetRestrictionTracker:
        return _RoundTracker(restriction)

    def restriction_coder(self) -> beam.coders.Coder:
        return RangeCoder()

    def restriction_size(self, shard: int, restriction: OffsetRange) -> int:
        # Rounds in the future are no backlog, and must not make the runner add workers.
        return 1

    def truncate(self, shard: int, restriction: OffsetRange) -> None:
        """Stop on drain. Open buckets stay open in the store, for the next job to settle."""


class _Watermarks(beam.WatermarkEstimatorProvider):
    """Like Beam's own provider, but its state is not pickled."""

    def initial_estimator_state(self, shard: int, restriction: OffsetRange) -> None:
        return None

    def create_watermark_estimator(self, state: Timestamp | None) -> ManualWatermarkEstimator:
        return ManualWatermarkEstimator(state)

    def estimator_state_coder(self) -> beam.coders.Coder:
        return beam.coders.NullableCoder(beam.coders.coders.TimestampCoder())


_STREAMS = beam.DoFn.RestrictionParam(_StreamRestrictions())
_ROUNDS = beam.DoFn.RestrictionParam(RoundRestrictions())
_WATERMARK = beam.DoFn.WatermarkEstimatorParam(_Watermarks())


class _Poller(beam.DoFn):
    def __init__(self, site: Site, clock: Clock, branch: Policy) -> None:
        super().__init__()
        self._site, self._clock, self._branch = site, clock, branch

    def _offer(self, poll: live.Poll | None) -> Iterator[Any]:
        """Offer every bucket of a polled stream that is not yet published."""
        if poll is None:
            return
        counters.buckets_retried.inc(poll.retried)
        counters.late_rows.inc(poll.late_rows)
        counters.rejected_rows.inc(poll.rejected_rows)
        counters.failed_reads.inc(poll.failed)
        for reading in _readings(poll.after)[:MOST_HELD]:
            yield TimestampedValue(reading, self._stamp(reading))

    def _stamp(self, reading: Reading) -> Timestamp:
        return Timestamp.of(self._branch.due(reading.snap)) - _JUST_BEFORE


def _readings(state: live.LiveState) -> list[Reading]:
    record, opened = state.record, state.opened
    positions = [*(entry.snap for entry in opened), state.first_unread]
    return [
        Reading(
            *(str(record.id), Lane.LIVE, entry.snap, following, positions[0], entry.state),
            *(entry.start, entry.end, entry.rows, entry.attempts, record.epoch),
            standing=True,
        )
        for entry, following in zip(opened, positions[1:], strict=True)
    ]


class PollOnceFn(_Poller):
    """Polls each of a list of streams once, side by side, as a poll mostly waits for a warehouse.

    The next stream is claimed only once there is room for it, so the rest can still be split off.
    """

    def process(self, stream_ids: list[int], tracker: Any = _STREAMS) -> Iterator[Reading]:
        running: set[Future[live.Poll | None]] = set()
        with ThreadPoolExecutor(AT_ONCE, "tidegate-poll") as pool:
            for n in takewhile(tracker.try_claim, count(tracker.current_restriction().start)):
                if with_store(self._site, partial(_on_local_disk, stream_ids[n])):
                    # It waits for nothing, and threads would only compete for the interpreter.
                    yield from self._offer(self._poll(stream_ids[n]))
                    continue
                running.add(pool.submit(self._poll, stream_ids[n]))
                if len(running) == AT_ONCE:
                    running.remove(finished := next(as_completed(running)))
                    yield from self._offer(finished.result())
            for finished in as_completed(running):
                yield from self._offer(finished.result())

    def _poll(self, stream_id: int) -> live.Poll | None:
        site, clock = self._site, self._clock
        return with_store(site, lambda store: live.poll(site, store, stream_id, clock.now()))


def _on_local_disk(stream_id: int, store: Store) -> bool:
    record = streams.get(store, stream_id)
    path = record.config.path if record else None
    return path is not None and not is_url(path)


class PollForEverFn(_Poller):
    """Polls one shard of a branch's streams as they fall due, those added later included.

    The watermark goes by the clock alone. So all shards agree on it, which matters where a runner
    keeps only one estimate, and a failing source keeps no window open. A reading whose own window
    has expired travels in the present one. Whatever is lost all the same is offered again.
    """

    def __init__(
        self,
        site: Site,
        clock: Clock,
        branch: Policy,
        only: Sequence[str] = (),
        job: str | None = None,
    ) -> None:
        super().__init__(site, clock, branch)
        self._only, self._job = frozenset(only), job or uuid.uuid4().hex

    def setup(self) -> None:
        # As the command does: with Beam loaded, the default pace costs a large share of the time.
        gc.set_threshold(50_000, 3, 3)

    @beam.DoFn.unbounded_per_element()
    def process(
        self, shard: int, tracker: Any = _ROUNDS, estimator: Any = _WATERMARK
    ) -> Iterator[Reading]:
        if not tracker.try_claim(tracker.current_restriction().start):
            return
        key = self._job, self._branch, shard
        if key not in _shards_here:
            _shards_here[key] = Shard(self._site, self._clock, *key, self._only)
        found = _shards_here[key].round()
        for state in found.overdue:
            run = _readings(state)[: len(state.settled)]
            reading = replace(run[0], following=run[-1].following, overdue=True)
            yield TimestampedValue(reading, self._stamp(reading))
        for poll in found.polls:
            yield from self._offer(poll)
        watermark = estimator.current_watermark()
        reached = Timestamp.of(self._clock.now() - _WATERMARK_LAG)
        if watermark is None or reached > watermark:
            estimator.set_watermark(reached)
        tracker.defer_remainder(Duration(found.pause))

    def _stamp(self, reading: Reading) -> Timestamp:
        now = self._clock.now()
        expiry = self._branch.due(reading.snap) + allowed_lateness(self._branch)
        # Half of the lag is left for the way there, and for workers whose clocks differ.
        return super()._stamp(reading) if now < expiry + _WATERMARK_LAG / 2 else Timestamp.of(now)


class PollBuckets(beam.PTransform):
    """Yields a `Reading` for each open bucket, stamped just before its due time.

    With `stream_ids` it polls those once. Without, it polls all of the branch's streams, or those
    named in `only`, until the job ends, and leaves heartbeats under the key `job`.
    """

    def __init__(
        self,
        site: Site,
        clock: Clock,
        branch: Policy,
        stream_ids: Sequence[int] | None = None,
        only: Sequence[str] = (),
        job: str | None = None,
    ) -> None:
        super().__init__()
        self._site, self._clock, self._branch = site, clock, branch
        self._stream_ids, self._only, self._job = stream_ids, only, job

    def expand(self, pipeline: beam.Pipeline) -> beam.PCollection:
        poller: _Poller
        if self._stream_ids is None:
            # Not `Create`, which names a step after a line of Beam's source.
            shards = pipeline | "Start" >> beam.Impulse() | "Shards" >> beam.FlatMap(_shards)
            poller = PollForEverFn(self._site, self._clock, self._branch, self._only, self._job)
        else:
            shards = pipeline | "Shards" >> beam.Create([list(self._stream_ids)], reshuffle=False)
            poller = PollOnceFn(self._site, self._clock, self._branch)
        return shards | "Poll" >> beam.ParDo(poller)


def _shards(_: bytes) -> Iterable[int]:
    return range(SHARDS)
