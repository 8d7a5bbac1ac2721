"""Rechecks, scoring and sinks as steps, for a job that outlives its launcher."""

import logging
from collections.abc import Collection, Iterable, Iterator

import apache_beam as beam
from apache_beam.transforms import trigger

from tidegate.clock import Clock
from tidegate.config.site import Site
from tidegate.rules.policy import Policy
from tidegate.steps import followup, live
from tidegate.store import open_store, streams
from tidegate.transforms.poll import branch_of

_SHARDS = 4
"""Few, because the streams that are followed up together share their BigQuery statements."""
_LEFT_ALONE = 300
"""How long a due bucket must stay unread before it is clear that no other collector has it."""
_NO_BRANCH = (
    "Nothing is collecting it: the streaming job has no branch for its interval, time zone, delay "
    "and backfill_policy. Launch the job again with --update."
)

_log = logging.getLogger(__name__)


class FollowUp(beam.PTransform):
    """Takes stream ids, and brings those streams' rechecks, scores and sinks up to date.

    It stands behind a shuffle of its own, so a slow sink delays no bucket and costs no job its
    lease. The ids that come in while a shard is busy are served together.
    """

    def __init__(self, site: Site, clock: Clock, *, rechecks: bool, streaming: bool) -> None:
        super().__init__()
        self._fn, self._streaming = FollowUpFn(site, clock, rechecks=rechecks), streaming

    def expand(self, stream_ids: beam.PCollection) -> beam.PCollection:
        if self._streaming:
            stream_ids |= "At once" >> beam.WindowInto(
                beam.window.GlobalWindows(),
                trigger=trigger.Repeatedly(trigger.AfterCount(1)),
                accumulation_mode=trigger.AccumulationMode.DISCARDING,
            )
        return (
            stream_ids
            | "Key by shard" >> beam.Map(_by_shard)
            | "Gather" >> beam.GroupByKey()
            | "Follow" >> beam.ParDo(self._fn)
        )


def _by_shard(stream_id: int) -> tuple[int, int]:
    return stream_id % _SHARDS, stream_id


class FollowUpFn(beam.DoFn):
    """A follower's fault is logged, and kept in the store for `status`."""

    def __init__(self, site: Site, clock: Clock, *, rechecks: bool) -> None:
        super().__init__()
        self._site, self._clock, self._rechecks = site, clock, rechecks

    def process(self, shard: tuple[int, Iterable[int]]) -> None:
        store, now = open_store(self._site), self._clock.now()
        followed = followup.follow_up(self._site, store, shard[1], now, rechecks=self._rechecks)
        for error in followed.errors:
            _log.error("%s", error)


class FindBehindFn(beam.DoFn):
    """At each impulse, yields the streams that have a recheck due or a sink to catch up."""

    def __init__(self, site: Site, clock: Clock, only: Collection[str] = ()) -> None:
        super().__init__()
        self._site, self._clock, self._only = site, clock, frozenset(only)

    def process(self, _: object) -> Iterator[int]:
        store = open_store(self._site)
        records = [
            record
            for name, record in streams.everything(store).items()
            if record.config.enabled and (not self._only or name in self._only)
        ]
        yield from followup.behind(self._site, store, records, self._clock.now(), rechecks=True)


class FlagUncollectedFn(beam.DoFn):
    """At each impulse, gives an error to the overdue streams that the job has no branch for.

    The stream's next successful poll, by any collector, clears it.
    """

    def __init__(
        self, site: Site, clock: Clock, branches: Collection[Policy], only: Collection[str] = ()
    ) -> None:
        super().__init__()
        self._site, self._clock = site, clock
        self._branches, self._only = list(branches), frozenset(only)

    def process(self, _: object) -> None:
        store, now = open_store(self._site), self._clock.now()
        for standing in live.standings(store).values():
            record = standing.record
            if (
                (not self._only or record.name in self._only)
                and branch_of(record.config.policy) not in self._branches
                and standing.next_poll + _LEFT_ALONE < now
                and record.error is None
            ):
                _log.error("%s: %s", record.name, _NO_BRANCH)
                streams.update(store, record.id, error=_NO_BRANCH)
