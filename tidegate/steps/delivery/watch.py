"""Which of a stream's faults an alerting sink has yet to hear of."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tidegate.config.checks import KINDS as CHECKS
from tidegate.rules.durations import DAY, MINUTE
from tidegate.rules.settle import Entry, State
from tidegate.rules.symptoms import is_mutable
from tidegate.steps import problems as kinds
from tidegate.steps.problems import Problem
from tidegate.steps.standing import LiveState
from tidegate.store import StreamRecord
from tidegate.store.mutes import Mute, running

_TOLD_BY_BUCKET = {kinds.SOURCE, kinds.DRY}
"""These are reported as overdue buckets and as gaps."""


def overdue(
    record: StreamRecord,
    unsettled: Sequence[Entry],
    after: int | None,
    now: float,
    muted: Sequence[Mute] = (),
) -> list[Entry]:
    """Return the buckets that are still empty, or not complete, `after` their due time."""
    policy = record.config.policy
    after = after or min(max(policy.grid.usual(), 15 * MINUTE), DAY)
    if record.error:
        # A failed read leaves no entry. The first unread bucket stands for all that follow it.
        bucket = policy.bucket(LiveState(record, unsettled).first_unread)
        unsettled = [*unsettled, Entry(*bucket, State.WAITING, 0, 0, record.error, now)]
    elif record.config.allow_empty:
        unsettled = unmuted((entry for entry in unsettled if entry.unmet), muted)
    else:
        unsettled = unmuted(unsettled, muted)
    # Only a read can tell that a bucket is still empty, unless reads are failing.
    return [
        entry
        for entry in unsettled
        if entry.state is State.WAITING
        and (entry.unmet or not entry.rows)
        and (now if record.error else entry.read_at) >= policy.due(entry.snap) + after
        and (entry.snap >= record.live_first or entry.attempts > 1 or record.error)
    ]


def unmuted(entries: Iterable[Entry], periods: Sequence[Mute]) -> list[Entry]:
    return [e for e in entries if not any(period.covers(e.start, e.end) for period in periods)]


def audible(problems: Iterable[Problem], periods: Sequence[Mute], now: float) -> list[Problem]:
    """A mute silences failed checks while it lasts, but no failure to collect."""
    is_muted = running(periods, now) is not None
    return [problem for problem in problems if not (is_muted and is_mutable(problem.kind))]


def news(
    record: StreamRecord, problems: Iterable[Problem], seen: Mapping[str, Any], now: float
) -> tuple[list[Problem], dict[str, Any]]:
    """Return the problems to report now, and what the sink has seen once they are.

    That is, by kind, when it first saw the problem and whether it has reported it.
    """
    fresh, after = [], {}
    for problem in problems:
        if (kind := problem.kind) in after or kind in _TOLD_BY_BUCKET:
            continue
        if not kinds.is_reported(record, kind):
            continue
        first, told = seen.get(kind, (now, False))
        if kind in CHECKS and (problem.since or first) > first:
            # It has failed anew, or for more columns or values.
            first, told = max(now, problem.since or now), False
        due = told or kind not in kinds.PASSING or now >= first + kinds.LASTING
        after[kind] = [first, due]
        if due and not told:
            fresh.append(problem._replace(since=problem.since or first))
    return fresh, after
