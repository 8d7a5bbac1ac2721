"""Fails while the newest row is older than a limit.

The source is asked only once the newest row that is known has become too old.
"""

from itertools import pairwise
from math import ceil, floor
from typing import Any

from tidegate.clock import iso
from tidegate.config.checks import AUTO
from tidegate.config.stream import StreamConfig
from tidegate.rules import freshness
from tidegate.rules.durations import DAY, HOUR, WEEK, format_duration, format_length
from tidegate.rules.grid import seconds_in
from tidegate.rules.policy import Bucket
from tidegate.steps.checks.base import Memory, Subject, Verdict, counting
from tidegate.store import ledger, vitals

_STEPS = 1000
"""A read counts the rows in this many steps of the limit, and so finds the newest to one step."""
_LOOKS_WHILE_STALE = 12


def run(subject: Subject, before: Memory) -> Verdict:
    stream, now, memory = subject.record.config, subject.now, dict(before)
    if stream.checks.freshness != AUTO:
        memory["limit"] = seconds_in(stream.checks.freshness or 0)
    else:
        _learn(subject, memory)
    if not (limit := memory.get("limit")):
        return Verdict(memory, now + min(stream.policy.grid.usual(), HOUR))
    next_at = now + min(max(limit / _LOOKS_WHILE_STALE, 1), HOUR)
    if not asks_source(stream):
        after, memory["newest"] = _empty_in_ledger(subject, limit)
    else:
        after = _empty_in_source(subject, limit, memory)
        if after is None:
            next_at = max(memory["newest"] + limit, now + limit / _STEPS)
            next_at = min(next_at, memory.get("learn_at", next_at))
    if after is None:
        return Verdict(memory, next_at)
    # Rows may have come since the source was last asked, so this is only a bound.
    known = [memory.get("newest"), _empty_in_ledger(subject, limit)[1]]
    at = max((time for time in known if time and time <= after), default=None)
    seen = f" The last one is from {iso(at)} or later." if at else ""
    failure = (
        f"The newest row is older than {_limit(stream, memory)}: none has a time after "
        f"{iso(after)}.{seen} This clears when a newer row comes."
    )
    return Verdict(memory, next_at, failure)


def note(stream: StreamConfig, memory: Memory) -> str:
    if stream.checks.freshness == AUTO and not memory.get("limit"):
        return "No limit yet: it learns one from rows that span 14 buckets."
    return f"The newest row may be {_limit(stream, memory)} old."


def cost(stream: StreamConfig) -> str:
    limit = stream.checks.freshness or AUTO
    spelt = "a limit that is learnt" if limit == AUTO else format_length(limit)
    if not asks_source(stream):
        return f"{spelt}, judged by the stored buckets"
    return f"{spelt}; one read of that much time, whenever the newest row known gets that old"


def asks_source(stream: StreamConfig) -> bool:
    """Messages, and BigQuery's partitions, can be told apart only by the stream's own buckets."""
    return not stream.can.messages and (stream.timestamp or "").upper() != "_PARTITIONTIME"


def _limit(stream: StreamConfig, memory: Memory) -> str:
    limit = stream.checks.freshness or AUTO
    return f"{format_duration(memory['limit'])} (learnt)" if limit == AUTO else format_length(limit)


def _empty_in_source(subject: Subject, limit: int, memory: dict[str, Any]) -> int | None:
    """Return the time after which there is no row, if that is too long ago.

    Rows from the future do not count, or one of them would hide an outage for good.
    """
    start, end = ceil(subject.now - limit), floor(subject.now) + 1
    if start <= memory.get("newest", start - 1) < end:
        return None
    edges = [*range(start, end, ceil(limit / _STEPS)), end]
    steps = [Bucket(hi, lo, hi) for lo, hi in pairwise(edges)]
    rows = subject.read(counting(subject.record.config), steps).rows
    if filled := [step.start for step in steps if rows.get(step.snap)]:
        memory["newest"] = filled[-1]
        return None
    if memory.get("newest", 0) >= end:
        del memory["newest"]
    return start


def _empty_in_ledger(subject: Subject, limit: int) -> tuple[int | None, int | None]:
    """Return the same, and the start of the newest bucket that has rows."""
    store, record = subject.store, subject.record
    if (read := ledger.bounds(store, record.id)) is None:
        return None, None
    first, last = map(record.config.policy.bucket, read)
    filled = ledger.entries(store, record.id, where=[ledger.HAS_ROWS], last=1)
    after, newest = (filled[0].end, filled[0].start) if filled else (first.start, None)
    return after if last.end - after >= limit else None, newest


def _learn(subject: Subject, memory: dict[str, Any]) -> None:
    """Go by the ledger. Until that has enough, ask the source now and then."""
    store, record, now = subject.store, subject.record, subject.now
    stream, policy = record.config, record.config.policy
    if now < memory.get("learn_at", now) <= now + WEEK:
        return
    first, last = ledger.bounds(store, record.id, ledger.HAS_ROWS) or (0, 0)
    pauses = vitals.longest_pauses(
        store, record.id, last - freshness.reach(policy), freshness.PAUSES
    )
    sensitivity = stream.checks.sensitivity
    limit, rest = freshness.learn(policy, pauses, last - first, sensitivity), HOUR
    if asks_source(stream) and not (limit and last - first >= freshness.SETTLED):
        own = stream.policy.grid.usual() >= HOUR
        coarse = counting(stream) if own else counting(stream, interval="1h")
        until = coarse.policy.last_due(now)
        buckets = coarse.policy.buckets(until - freshness.reach(policy), until + 1)
        snaps = sorted(subject.read(coarse, buckets).rows) or [0]
        pauses = sorted((b - a for a, b in pairwise(snaps)), reverse=True)
        span = snaps[-1] - snaps[0]
        wide = policy if own else coarse.policy
        limit = freshness.learn(wide, pauses, span, sensitivity) or limit
        rest = WEEK if span >= freshness.SETTLED else DAY
    memory.update(limit=limit or memory.get("limit"), learn_at=now + rest)
