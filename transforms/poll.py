"""Live collection's source: a splittable DoFn, bounded for one tick and unbounded for streaming."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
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
from tidegate.rules.lanes import Lane
from tidegate.rules.order import MOST_HELD
from tidegate.rules.policy import Policy
from tidegate.rules.readings import Reading
from tidegate.steps import live
from tidegate.store import Store, open_store, streams
from tidegate.transforms import counters
from tidegate.transforms.coders import RangeCoder
from tidegate.transforms.windows import allowed_lateness

SHARDS = 8
"""How many pollers share a branch's streams in a streaming job. An update must not change it."""
AT_ONCE = 4
"""How many streams one poller reads at a time."""

_FOR_EVER = 2**62
_JUST_BEFORE = Duration(micros=1000)
_LONGEST_PAUSE = 10.0
_PUBLISH_PATIENCE = 60.0


def branch_of(policy: Policy) -> Policy:
    """Return the part of a policy that windows carry. Streams that share it share a branch."""
    return Policy(policy.grid, delay=policy.delay, backfill_policy=policy.backfill_policy)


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

    def _poll(
        self, store: Store, stream_ids: Iterable[int], watermark: Timestamp | None
    ) -> Iterator[Any]:
        """Poll streams side by side, since a poll mostly waits for a warehouse.

        The next id is taken only once there is room for it, so the rest can still be split off.
        """

        def poll(stream_id: int) -> live.Poll | None:
            return live.poll(self._site, store, stream_id, self._clock.now())

        running: set[Future[live.Poll | None]] = set()
        with ThreadPoolExecutor(AT_ONCE, "tidegate-poll") as pool:
            for stream_id in stream_ids:
                if _on_local_disk(store, stream_id):
                    # It waits for nothing, and threads would only compete for the interpreter.
                    yield from self._offer(poll(stream_id), watermark)
                    continue
                running.add(pool.submit(poll, stream_id))
                if len(running) == AT_ONCE:
                    running.remove(finished := next(as_completed(running)))
                    yield from self._offer(finished.result(), watermark)
            for finished in as_completed(running):
                yield from self._offer(finished.result(), watermark)

    def _offer(self, poll: live.Poll | None, watermark: Timestamp | None) -> Iterator[Any]:
        """Offer every bucket of a polled stream that is not yet published."""
        if poll is None:
            return
        counters.buckets_retried.inc(poll.retried)
        counters.late_rows.inc(poll.late_rows)
        counters.rejected_rows.inc(poll.rejected_rows)
        counters.failed_reads.inc(poll.failed)
        record, opened = poll.after.record, poll.after.opened
        positions = [*(entry.snap for entry in opened), poll.after.first_unread]
        for entry, following in zip(opened[:MOST_HELD], positions[1:], strict=False):
            reading = Reading(
                *(str(record.id), Lane.LIVE, entry.snap, following, positions[0], entry.state),
                *(entry.start, entry.end, entry.rows, entry.attempts, record.epoch),
                standing=True,
            )
            stamp = Timestamp.of(self._branch.due(entry.snap)) - _JUST_BEFORE
            if watermark is not None and watermark > self._hold(entry.snap):
                # Its window expired before this poller knew of it: a new stream, or a job's tail.
                stamp = watermark
            yield TimestampedValue(reading, stamp)

    def _hold(self, snap: int) -> Timestamp:
        """Return the highest watermark at which the bucket's window is safely open."""
        return Timestamp.of(self._branch.due(snap) + allowed_lateness(self._branch) - 1)


def _on_local_disk(store: Store, stream_id: int) -> bool:
    record = streams.get(store, stream_id)
    path = record.config.path if record else None
    return path is not None and not is_url(path)


class PollOnceFn(_Poller):
    """Polls each of a list of streams once."""

    def process(self, stream_ids: list[int], tracker: Any = _STREAMS) -> Iterator[Reading]:
        claimed = takewhile(tracker.try_claim, count(tracker.current_restriction().start))
        yield from self._poll(open_store(self._site), (stream_ids[n] for n in claimed), None)


class PollForEverFn(_Poller):
    """Polls one shard of a branch's streams as they fall due, those added later included.

    The watermark follows the clock, but stays below the expiry of the oldest unsettled bucket's
    window. So no read is dropped as late, however long a source is down or keeps trickling.
    """

    def __init__(self, site: Site, clock: Clock, branch: Policy, only: Sequence[str] = ()) -> None:
        super().__init__(site, clock, branch)
        self._only = frozenset(only)

    @beam.DoFn.unbounded_per_element()
    def process(
        self, shard: int, tracker: Any = _ROUNDS, estimator: Any = _WATERMARK
    ) -> Iterator[Reading]:
        if not tracker.try_claim(tracker.current_restriction().start):
            return
        store, now = open_store(self._site), self._clock.now()
        watermark = estimator.current_watermark()
        mine = self._mine(store, shard)
        due = (s.record.id for s in mine if s.next_poll_in_flight(_PUBLISH_PATIENCE) <= now)
        yield from self._poll(store, due, watermark)
        # From before the polls: what they settled is still on its way to the windows.
        reached = min([Timestamp.of(now), *(self._hold(s.oldest_unsettled) for s in mine)])
        if watermark is None or reached > watermark:
            estimator.set_watermark(reached)
        wakes = [s.next_poll_in_flight(_PUBLISH_PATIENCE) for s in self._mine(store, shard)]
        pause = min([now + _LONGEST_PAUSE, *wakes]) - self._clock.now()
        tracker.defer_remainder(Duration(max(0.1, pause)))

    def _mine(self, store: Store, shard: int) -> list[live.LiveState]:
        return [
            standing
            for standing in live.standings(store).values()
            if zlib.crc32(standing.record.name.encode()) % SHARDS == shard
            and branch_of(standing.record.config.policy) == self._branch
            and (not self._only or standing.record.name in self._only)
        ]


class PollBuckets(beam.PTransform):
    """Yields a `Reading` for each open bucket, stamped just before its due time.

    With `stream_ids` it polls those once. Without, it polls all of the branch's streams, or those
    named in `only`, until the job is drained.
    """

    def __init__(
        self,
        site: Site,
        clock: Clock,
        branch: Policy,
        stream_ids: Sequence[int] | None = None,
        only: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self._site, self._clock, self._branch = site, clock, branch
        self._stream_ids, self._only = stream_ids, only

    def expand(self, pipeline: beam.Pipeline) -> beam.PCollection:
        poller: _Poller
        if self._stream_ids is None:
            # Not `Create`, which names a step after a line of Beam's source.
            shards = pipeline | "Start" >> beam.Impulse() | "Shards" >> beam.FlatMap(_shards)
            poller = PollForEverFn(self._site, self._clock, self._branch, self._only)
        else:
            shards = pipeline | "Shards" >> beam.Create([list(self._stream_ids)], reshuffle=False)
            poller = PollOnceFn(self._site, self._clock, self._branch)
        return shards | "Poll" >> beam.ParDo(poller)


def _shards(_: bytes) -> Iterable[int]:
    return range(SHARDS)
