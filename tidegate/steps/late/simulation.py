"""Runs the rules of live collection over known arrivals, jumping from poll to poll."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import ceil, inf
from typing import NamedTuple

from tidegate.config.stream import StreamConfig
from tidegate.rules import polling
from tidegate.rules.completeness import Answer
from tidegate.rules.grid import Grid
from tidegate.rules.policy import Bucket, Policy
from tidegate.rules.settle import Entry, State
from tidegate.steps.late.evidence import Evidence


class Publication(NamedTuple):
    entry: Entry
    at: float


@dataclass(frozen=True)
class Run:
    published: list[Publication]
    queries: int
    early_queries: int = 0


def simulate(
    stream: StreamConfig,
    evidence: Evidence,
    now: float,
    every: int | None = None,
    *,
    met_at: Mapping[int, float] | None = None,
    skip_idle_polls: bool = True,
) -> Run:
    """Collect the evidence's buckets, from when the first is due until `now` at the latest.

    That is done as a running `collect` would, or as `collect --once` would `every` so often.
    `met_at` says from when each bucket met `complete_when`.
    """
    if not len(evidence.buckets):
        return Run([], 0)
    collector = _Collector(stream, evidence, every, met_at)
    at: float = collector.first_tick
    while at <= now and collector.cursor <= collector.last:
        collector.poll(at)
        at = collector.next_poll(at)
        if skip_idle_polls and collector.cursor <= collector.last:
            at = collector.skip_idle_polls(at, now)
    return Run(collector.published, collector.queries, collector.early_queries(now))


class _Collector:
    def __init__(
        self,
        stream: StreamConfig,
        evidence: Evidence,
        every: int | None,
        met_at: Mapping[int, float] | None,
    ) -> None:
        self.stream, self.policy, self.every = stream, _remembering(stream.policy), every
        self.cursor, self.last = int(evidence.buckets[0]), int(evidence.buckets[-1])
        self.evidence, self.met_at = evidence, met_at
        self.closes_early = stream.closes_early and met_at is not None
        self.first_tick = self.cursor if self.closes_early else self.policy.due(self.cursor)
        self.opened: list[Entry] = []
        self.published: list[Publication] = []
        self.queries = 0

    def poll(self, at: float) -> None:
        policy, stream = self.policy, self.stream
        ahead = polling.not_yet_due(policy, self._unread(), at) if self.closes_early else []
        buckets = polling.to_read(
            policy,
            self.opened,
            self.cursor,
            at,
            chunk=stream.chunk,
            files=stream.reads_files,
            answers=self._answers(ahead, at),
        )
        rows = {bucket.snap: self.evidence.rows_by(bucket.snap, at) for bucket in buckets}
        answers = self._answers(buckets, at)
        read = polling.settle(
            policy, self.opened, buckets, rows, at, seed=stream.name, answers=answers
        )
        self.queries += bool(buckets)
        self.opened = list({entry.snap: entry for entry in (*self.opened, *read)}.values())
        while self.opened and self.opened[0].state is not State.WAITING:
            entry = self.opened.pop(0)
            self.cursor = policy.grid.after(entry.snap)
            if entry.snap <= self.last:
                self.published.append(Publication(entry, at))

    def next_poll(self, at: float) -> float:
        if self.every is None:
            then = polling.next_poll(self.policy, self.opened, self.cursor)
            if self.closes_early:
                asked = polling.next_question(self.policy, self._unread(), at, self.stream.name)
                then = min(then, asked)
            return max(at, then)
        if (due := self._next_due()) <= at:
            return at
        return at + self.every if self.opened or self.closes_early else self._tick(due)

    def early_queries(self, now: float) -> int:
        """Count the moments at which some of the published buckets were read early."""
        due_age, ages = self.stream.due_age, self.stream.own_early_ages
        reads = ((e, age, self._tick(e.end + age)) for e, _ in self.published for age in ages)
        return len(
            {at for e, age, at in reads if at <= now and (at < e.read_at) == (age < due_age)}
        )

    def _tick(self, at: int) -> int:
        """Return when the collector first runs, from `at` on."""
        if self.every is None:
            return at
        return self.first_tick + ceil((at - self.first_tick) / self.every) * self.every

    def skip_idle_polls(self, at: float, now: float) -> float:
        """Count, without judging them, the polls from `at` on that can settle nothing.

        They are nearly all of them. The last one is left, as the rules say when its successor is.
        """
        waiting = [entry for entry in self.opened if entry.state is State.WAITING]
        if not waiting or self.closes_early or (self.met_at is not None and self.policy.wait):
            return at
        times = self._poll_times(waiting, at, min(now, self._next_due(), *map(self._turn, waiting)))
        if not (skipped := len(times) - 1):
            return at
        self.queries += skipped
        self.opened = [
            self._after(entry, times[:skipped]) if entry.state is State.WAITING else entry
            for entry in self.opened
        ]
        return float(times[skipped])

    def _turn(self, entry: Entry) -> float:
        """Return a time before which the rules do nothing with a waiting bucket but wait."""
        policy, due = self.policy, self.policy.due(entry.snap)
        if entry.changed_at is not None:
            return min(entry.changed_at + policy.quiet_spell, due + (policy.max_wait or inf))
        met_at = inf if self.met_at is None else self.met_at.get(entry.snap, inf)
        first_row = inf if entry.rows else self.evidence.time_of(entry.snap, 1)
        waves_end = due + policy.quiet_spell
        turn = min(first_row, met_at, policy.give_up(entry.snap))
        return min(turn, waves_end) if entry.read_at < waves_end else turn

    def _poll_times(self, waiting: Sequence[Entry], at: float, turn: float) -> Sequence[float]:
        """Return `at`, and the times of the polls that follow it before `turn`."""
        policy = self.policy
        retried = [
            entry
            for entry in waiting
            if entry.changed_at is None
            and entry.read_at >= policy.due(entry.snap) + policy.quiet_spell
        ]
        if at == int(at) and (self.every or not retried):
            return range(int(at), max(int(at) + 1, ceil(turn)), self.every or policy.wave)
        times, wave = [at], policy.wave if len(retried) < len(waiting) else inf
        while True:
            wait = policy.retry_wait(f"{self.stream.name}/{float(at)}") if retried else inf
            if (at := at + min(wave, wait)) >= turn:
                return times
            times.append(at)

    def _after(self, entry: Entry, times: Sequence[float]) -> Entry:
        """Return a waiting entry as it stands after idle polls at these times."""
        rows, changed_at = self.evidence.rows_by(entry.snap, times[-1]), entry.changed_at
        if rows > entry.rows and changed_at is not None:
            changed_at = times[bisect_left(times, self.evidence.time_of(entry.snap, rows))]
        attempts, mark = entry.attempts + len(times), str(rows) if rows else ""
        return replace(entry, rows=rows, attempts=attempts, changed_at=changed_at, fingerprint=mark)

    def _answers(self, buckets: Sequence[Bucket], at: float) -> dict[int, Answer]:
        if self.met_at is None or self.stream.complete_when is None:
            return {}
        asks = self.stream.complete_when.asks
        met = {bucket.snap: self.met_at.get(bucket.snap, inf) <= at for bucket in buckets}
        return {snap: Answer(is_met, "unmet", is_met and asks) for snap, is_met in met.items()}

    def _unread(self) -> int:
        return polling.first_unread(self.policy, self.opened, self.cursor)

    def _next_due(self) -> int:
        return self.policy.due(self._unread())


def _remembering(policy: Policy) -> Policy:
    """Return the same rules, keeping the answers of their slow time-zone arithmetic."""
    grid: Grid = replace(policy.grid)
    policy = replace(policy, grid=grid)
    for rules, names in ((grid, ("offset", "after")), (policy, ("bucket", "give_up"))):
        for name in names:
            object.__setattr__(rules, name, lru_cache(4096)(getattr(rules, name)))
    return policy
