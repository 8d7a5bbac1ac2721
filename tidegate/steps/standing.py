"""Where live collection stands with each stream, and when it next has work."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from tidegate.rules import polling
from tidegate.rules.settle import Entry, State
from tidegate.store import Store, StreamRecord, ledger, streaming_jobs, streams

PULL_SECONDS = 30
"""How often messages are pulled between due times, so that none waits long at its source."""


@dataclass(frozen=True)
class LiveState:
    """A stream, and the unpublished entries that live collection must settle, at one moment."""

    record: StreamRecord
    opened: Sequence[Entry] = ()

    @property
    def first_unread(self) -> int:
        return polling.first_unread(self.record.config.policy, self.opened, self.record.live_cursor)

    @property
    def first_open(self) -> int:
        """The oldest bucket that may still take rows."""
        return next((e.snap for e in self.opened if e.state is State.WAITING), self.first_unread)

    @property
    def settled(self) -> list[Entry]:
        """The entries at the front, which wait for nothing but to be published."""
        return list(takewhile(lambda entry: entry.state is not State.WAITING, self.opened))

    @property
    def settled_at(self) -> float:
        """When the first of those was settled, or infinity if there is none."""
        return settled[0].read_at if (settled := self.settled) else math.inf

    @property
    def next_poll(self) -> float:
        """When a poll is next worth making, with retry waits and a failing source's back-off."""
        at = polling.next_poll(self.record.config.policy, self.opened, self.record.live_cursor)
        return self._rested(min(at, self._next_pull, self._next_question))

    @property
    def next_read(self) -> float:
        """Like `next_poll`, where settled buckets are on their way to being published."""
        return self._rested(min(self._next_bucket, self._next_pull, self._next_question))

    @property
    def waiting_since(self) -> float:
        """Since when a collector has had a bucket to read or to publish. It may lie ahead."""
        at = max(self._rested(self._next_bucket), self.record.polled_at or 0)
        return min(self.settled_at, at)

    def is_behind(self, now: float) -> bool:
        """Whether a due bucket has never been read."""
        return self.record.config.policy.due(self.first_unread) <= now

    def has_work(self, now: float) -> bool:
        """Whether a poll that ignores all waits would do anything."""
        stream = self.record.config
        due = any(stream.policy.due(entry.snap) <= now for entry in self.opened)
        may_close = stream.closes_early and self.first_unread <= now
        return due or may_close or stream.can.messages or self.is_behind(now)

    @property
    def _next_bucket(self) -> float:
        if len(self.opened) >= polling.MOST_NEW_BUCKETS and self.settled:
            return math.inf
        return polling.next_read(self.record.config.policy, self.opened, self.record.live_cursor)

    @property
    def _next_pull(self) -> float:
        pulls = self.record.config.can.messages
        return (self.record.polled_at or 0) + PULL_SECONDS if pulls else math.inf

    @property
    def _next_question(self) -> float:
        """When to ask whether a bucket is complete before its delay is over."""
        if not (record := self.record).config.closes_early:
            return math.inf
        policy = record.config.policy
        return polling.next_question(policy, self.first_unread, record.polled_at, record.name)

    def _rested(self, at: float) -> float:
        return max(at, self.record.retry_at or at)


def standings(store: Store, job: str = "") -> dict[int, LiveState]:
    """Return, by id, the enabled streams to poll: not those pushed to `job` or to one that runs."""
    with store.read():
        records, opened = streams.everything(store).values(), ledger.open_to_live(store)
        any_pushed = any(record.config.can.pushed for record in records)
        pushed = streaming_jobs.pushed(store, job) if any_pushed else {}
    return {
        record.id: LiveState(record, opened.get(record.id, ()))
        for record in records
        if record.config.enabled and record.config.can.poll and record.name not in pushed
    }


def standing(store: Store, stream_id: int) -> LiveState | None:
    with store.read():
        record = streams.get(store, stream_id)
        opened = ledger.open_to_live(store, stream_id).get(stream_id, ())
    return LiveState(record, opened) if record else None
