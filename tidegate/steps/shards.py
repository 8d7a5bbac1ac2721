"""One shard of a streaming job's poller: which streams are due, and the polls that are under way.

Polls run on threads that outlive the runner's bundle, since a checkpoint waits for every bundle and
must not wait for a warehouse. A poll stages what it read, so nothing is lost with the process.
"""

import math
import threading
from collections.abc import Collection
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial

from tidegate.clock import Clock
from tidegate.rules.branches import branch_of, label, shard_of
from tidegate.rules.policy import Policy
from tidegate.steps import admission, early, live
from tidegate.steps.aside import Aside, origin
from tidegate.steps.live import Poll
from tidegate.steps.sourcing import Sources
from tidegate.steps.standing import LiveState, standings
from tidegate.store import Store, leases, streaming_jobs
from tidegate.store.retries import with_store
from tidegate.store.streaming_jobs import Part

LONGEST_PAUSE = 10.0
"""How often a shard looks for new streams, and leaves its heartbeat."""
PUBLISH_PATIENCE = 10.0
"""How long a settled bucket may be on its way through the graph before it is offered again."""
ROUND_SECONDS = 0.05
"""How long a round waits for the polls that it has started."""

_SHORTEST_PAUSE = 0.1
_BUSY_PAUSE = 1.0
"""Polls that end meanwhile go down the graph together, and a runner's cost is by the bundle."""


@dataclass(frozen=True)
class Round:
    polls: list[Poll]
    """Those that have ended since the last round."""
    overdue: list[LiveState]
    """The streams whose settled buckets should have been published by now."""
    pause: float


class Shard:
    """If a runner moves a shard to another process, a poll under way may be made twice."""

    def __init__(
        self,
        sources: Sources,
        clock: Clock,
        job: str,
        branch: Policy,
        number: int,
        only: Collection[str],
    ) -> None:
        self._sources, self._site, self._clock, self._job = sources, sources.site, clock, job
        self._branch, self._number, self._only = branch, number, only
        self._aside = Aside()
        self._under_way: dict[int, Future[Poll | None]] = {}
        self._next_look = self._next_check = -math.inf
        self._lock = threading.Lock()

    def round(self) -> Round:
        """Start the polls that are due, and hand over those that have ended."""
        with self._lock:
            now, overdue = self._clock.now(), []
            # Some runners resume a shard early, and a pinned clock never reaches the next look.
            if now >= self._next_look or self._clock.pinned is not None:
                overdue = with_store(self._site, lambda store: self._look(store, now))
                wait(self._under_way.values(), ROUND_SECONDS)
            ended = [stream for stream, poll in self._under_way.items() if poll.done()]
            polls = [poll for stream in ended if (poll := self._under_way.pop(stream).result())]
            self._next_look = min([self._next_look, *(poll.after.next_read for poll in polls)])
            pause = max(_SHORTEST_PAUSE, self._next_look - self._clock.now())
            return Round(polls, overdue, min(pause, _BUSY_PAUSE) if self._under_way else pause)

    def _look(self, store: Store, now: float) -> list[LiveState]:
        mine, overdue = (
            [s for s in standings(store, self._job).values() if self._is_mine(s)],
            [],
        )
        if now >= self._next_check or self._clock.pinned is not None:
            streaming_jobs.beat(store, self._job, Part(label(self._branch), self._number))
            overdue = [s for s in mine if s.settled_at + PUBLISH_PATIENCE <= now]
            self._next_check = now + LONGEST_PAUSE
        records = [state.record for state in mine]
        early.start(self._site, store, self._clock, records)
        self._next_look = min(self._next_check, early.next_age(records, now))
        in_parts = leases.held(store, leases.READS) if any(s.next_read <= now for s in mine) else ()
        for state in mine:
            if state.record.id in self._under_way:
                continue
            if leases.read_lease(state.record.id) in in_parts:
                self._next_look = min(self._next_look, now + _BUSY_PAUSE)
            elif state.next_read <= now:
                record, poll = state.record, partial(self._poll, state.record.id)
                self._under_way[record.id] = self._aside.submit(
                    origin(record.config), poll, failing=bool(record.error)
                )
            else:
                self._next_look = min(self._next_look, state.next_read)
        return overdue

    def _is_mine(self, state: LiveState) -> bool:
        record = state.record
        return (
            shard_of(record.name) == self._number
            and branch_of(record.config.policy) == self._branch
            and (not self._only or record.name in self._only)
        )

    def _poll(self, stream_id: int) -> Poll | None:
        def poll(store: Store) -> Poll | None:
            clock = self._clock
            return live.poll(self._sources, store, stream_id, clock.now(), spread=True, clock=clock)

        with admission.turn():
            return with_store(self._site, poll)
