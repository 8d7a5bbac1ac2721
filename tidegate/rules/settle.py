"""What a read makes of a bucket: data to publish, a gap, or more waiting."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from tidegate.clock import iso
from tidegate.rules.completeness import Answer
from tidegate.rules.durations import format_duration
from tidegate.rules.policy import Bucket, Policy


class State(StrEnum):
    WAITING = "waiting"
    HELD = "held"
    """Has its data, and becomes `collected` once every earlier bucket is settled."""
    COLLECTED = "collected"
    GAP = "gap"


@dataclass(frozen=True, slots=True)
class Entry:
    """One bucket's row in the ledger."""

    snap: int
    start: int
    end: int
    state: State
    rows: int
    attempts: int
    reason: str
    read_at: float
    next_read: float | None = None
    """When a waiting bucket should be read again."""
    changed_at: float | None = None
    """When a trickling bucket last brought something new."""
    fingerprint: str = ""
    """A digest of what a trickling bucket held at its last probe."""
    version: str = ""
    """A digest of the files it was read from, so that an audit can skip it."""
    nonfinite: int = 0
    late_rows: int = 0
    """Source rows that were seen after it closed, and are not in its points."""
    anomalies: int = 0
    revision: int = 0
    """0 until the bucket is published, then 1, and one more for each change of its points."""
    incomplete: str = ""
    """Why it may lack rows that its source once had, if it may."""
    stale_at: float | None = None
    """When its source was last found to give other points, unless it has been repaired since."""
    unmet: str = ""
    """What it lacked of `complete_when` at its last read, if it had rows."""

    @property
    def published(self) -> bool:
        return self.revision > 0

    @property
    def partial(self) -> bool:
        """Whether it was closed with what it had, though it did not meet `complete_when`."""
        return bool(self.unmet) and self.state is not State.WAITING


def judge(
    policy: Policy,
    bucket: Bucket,
    before: Entry | None,
    rows: int,
    now: float,
    *,
    fingerprint: str = "",
    seed: str = "",
    answer: Answer | None = None,
) -> Entry:
    """Judge one successful read of a bucket. `seed` spreads different streams' retries.

    `answer` is that of `complete_when`. Only if it is `declared` may the bucket not be due yet.
    """
    entry = _judge_rows(policy, bucket, before, rows, now, fingerprint, seed)
    return _answered(policy, entry, answer, seed) if answer else entry


def _judge_rows(
    policy: Policy,
    bucket: Bucket,
    before: Entry | None,
    rows: int,
    now: float,
    fingerprint: str,
    seed: str,
) -> Entry:
    attempts = before.attempts + 1 if before else 1
    if rows and policy.wait is None:
        reason = "data found on the first read" if attempts == 1 else f"data on read {attempts}"
        return Entry(*bucket, State.HELD, rows, attempts, reason, now)
    if rows:
        return _judge_wave(policy, bucket, before, rows, now, fingerprint or str(rows))
    give_up = policy.give_up(bucket.snap)
    if now >= give_up:
        reason = f"no rows at its last read; it was given up from {iso(give_up)}"
        return Entry(*bucket, State.GAP, 0, attempts, reason, now)
    reason = f"no rows yet; retried until {iso(give_up)}"
    retry_at = _retry_at(policy, bucket.snap, now, seed)
    return Entry(*bucket, State.WAITING, 0, attempts, reason, now, retry_at)


def _retry_at(policy: Policy, snap: int, now: float, seed: str) -> float:
    if now < policy.due(snap) + policy.quiet_spell:
        pause = float(policy.wave)
    else:
        # One wait for the whole poll: the shortest of a wait for each bucket would be nearly none.
        pause = policy.retry_wait(f"{seed}/{float(now)}")
    return min(now + pause, policy.give_up(snap))


def _answered(policy: Policy, entry: Entry, answer: Answer, seed: str) -> Entry:
    """Amend what its rows alone make of a bucket. One that still trickles goes on waiting."""
    if not entry.rows:
        if not answer.declared:
            return entry
        return replace(entry, state=State.GAP, reason=f"no rows, and {answer.why}", next_read=None)
    if answer.met:
        return replace(entry, reason=f"{entry.reason}; {answer.why}")
    entry, give_up = replace(entry, unmet=answer.why), policy.give_up(entry.snap)
    if entry.read_at >= give_up:
        reason = f"given up from {iso(give_up)} with the rows that it had"
        return entry if entry.state is State.WAITING else replace(entry, reason=reason)
    return replace(
        entry,
        state=State.WAITING,
        reason=f"not complete yet: {answer.why}; retried until {iso(give_up)}",
        next_read=entry.next_read or _retry_at(policy, entry.snap, entry.read_at, seed),
    )


def judge_history(
    policy: Policy,
    bucket: Bucket,
    before: Entry | None,
    rows: int,
    now: float,
    *,
    seed: str = "",
    answer: Answer | None = None,
) -> Entry:
    """Judge a backfill's read. Only a recent bucket may still be trickling in."""
    attempts, due = before.attempts + 1 if before else 1, policy.due(bucket.snap)
    if now < due:
        # The job's range was fixed at creation, and `delay` may have been raised since.
        reason = f"read by the backfill before it was due; it is read again at {iso(due)}"
        return Entry(*bucket, State.WAITING, rows, attempts, reason, now, due)
    trickles_for = max(policy.quiet_spell, policy.max_wait or policy.grid.usual())
    if rows and (policy.wait is None or now >= due + trickles_for):
        entry = Entry(*bucket, State.HELD, rows, attempts, "read by the backfill", now)
        return _answered(policy, entry, answer, seed) if answer else entry
    return judge(policy, bucket, before, rows, now, seed=seed, answer=answer)


def advance(policy: Policy, entries: Sequence[Entry], newest_data: int | None) -> list[Entry]:
    """Apply `on_newer_data: advance` to entries that were just read.

    `newest_data` is the snap of the newest bucket that is known to have rows.
    """
    if policy.on_newer_data != "advance" or newest_data is None:
        return list(entries)
    reason = "no rows, and a later bucket has data (on_newer_data: advance)"
    return [
        replace(entry, state=State.GAP, reason=reason, next_read=None)
        if entry.state is State.WAITING
        and not entry.rows
        and entry.snap < newest_data
        and entry.read_at >= policy.due(entry.snap)
        else entry
        for entry in entries
    ]


def overtake(policy: Policy, entries: Sequence[Entry], known: Iterable[Entry]) -> list[Entry]:
    """Apply `on_newer_data: advance` to entries that have rows, and do not meet `complete_when`.

    They are given up once a later one of the `known` entries is complete, unless they trickle.
    """
    if policy.on_newer_data != "advance":
        return list(entries)
    whole = [e.snap for e in known if e.rows and not e.unmet and e.state is not State.WAITING]
    newest = max(whole, default=None)
    reason = "given up since a later bucket is complete (on_newer_data: advance)"
    return [
        replace(entry, state=State.HELD, reason=reason, next_read=None)
        if entry.state is State.WAITING
        and entry.unmet
        and newest is not None
        and entry.snap < newest
        and entry.read_at >= (entry.changed_at or 0) + policy.quiet_spell
        else entry
        for entry in entries
    ]


def _judge_wave(
    policy: Policy, bucket: Bucket, before: Entry | None, rows: int, now: float, fingerprint: str
) -> Entry:
    changed_at = now
    if before and before.changed_at is not None and before.rows == rows:
        # A backfill knows only the row count of the tail that it leaves.
        changed_at = before.changed_at if before.fingerprint in (fingerprint, str(rows)) else now
    quiet_at = changed_at + policy.quiet_spell
    limit = policy.due(bucket.snap) + policy.max_wait if policy.max_wait else quiet_at
    closes_at = min(quiet_at, limit)
    state, next_read = State.HELD, None
    if now >= quiet_at:
        reason = f"nothing new for {format_duration(policy.quiet_spell)}"
    elif now >= limit:
        reason = f"closed by max_wait, {format_duration(policy.max_wait or 0)} after it was due"
    else:
        state, next_read = State.WAITING, min(now + policy.wave, closes_at)
        reason = f"rows may still be arriving; closes at {iso(closes_at)} if no more do"
    attempts = before.attempts + 1 if before else 1
    return Entry(*bucket, state, rows, attempts, reason, now, next_read, changed_at, fingerprint)
