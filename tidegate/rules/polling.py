"""What a live poll reads, and when the next one is worth making.

`opened` is a stream's unpublished entries, oldest first, and `cursor` its live lane's cursor.
"""

from collections.abc import Mapping, Sequence

from tidegate.rules.completeness import Answer
from tidegate.rules.durations import Length
from tidegate.rules.policy import Bucket, Policy
from tidegate.rules.settle import Entry, State, advance, judge, overtake

MOST_NEW_BUCKETS = 2_000
"""A poll reads at most this many buckets for the first time, and at most a chunk of them."""


def first_unread(policy: Policy, opened: Sequence[Entry], cursor: int) -> int:
    return max(cursor, policy.grid.after(opened[-1].snap)) if opened else cursor


def next_poll(policy: Policy, opened: Sequence[Entry], cursor: int) -> float:
    """Return when there is next something to read or to publish."""
    if opened and opened[0].state is not State.WAITING:
        return opened[0].read_at
    return next_read(policy, opened, cursor)


def next_read(policy: Policy, opened: Sequence[Entry], cursor: int) -> float:
    retries = [
        max(policy.due(entry.snap), entry.next_read or 0)
        for entry in opened
        if entry.state is State.WAITING
    ]
    return min([policy.due(first_unread(policy, opened, cursor)), *retries])


def next_question(policy: Policy, unread: int, polled_at: float | None, seed: str) -> float:
    """Return when to ask whether the first unread bucket is complete, though it is not due."""
    if polled_at is None:
        return unread
    return max(unread, polled_at + max(1.0, policy.retry_wait(f"{seed}/{float(polled_at)}")))


def not_yet_due(policy: Policy, unread: int, now: float) -> list[Bucket]:
    """Return the unread buckets that only their delay keeps from being due."""
    first = max(unread, policy.grid.after(policy.last_due(now)))
    return policy.buckets(first, policy.grid.floor(now) + 1, MOST_NEW_BUCKETS)


def to_read(
    policy: Policy,
    opened: Sequence[Entry],
    cursor: int,
    now: float,
    *,
    chunk: Length,
    files: bool,
    answers: Mapping[int, Answer] | None = None,
) -> list[Bucket]:
    """Return the buckets of one poll: all that are waiting, and the next ones that are due.

    For files, the range slides from the oldest waiting bucket on, so it takes in held ones too.
    The buckets that are `not_yet_due` follow, for as far as `answers` declare each one complete.
    """
    grid, last = policy.grid, policy.last_due(now)
    again: list[int] = []
    for entry in opened:
        slides = files and policy.wait is None and entry.state is State.HELD and bool(again)
        if entry.snap <= last and (entry.state is State.WAITING or slides):
            again.append(entry.snap)
    first = first_unread(policy, opened, cursor)
    for bucket in not_yet_due(policy, first, now) if answers else ():
        if not (answers and bucket.snap in answers and answers[bucket.snap].declared):
            break
        last = bucket.snap
    most = min(MOST_NEW_BUCKETS, grid.steps_in(chunk))
    return [*policy.buckets_at(again), *policy.buckets(first, last + 1, most)]


def settle(
    policy: Policy,
    opened: Sequence[Entry],
    buckets: Sequence[Bucket],
    rows: Mapping[int, int],
    now: float,
    *,
    fingerprints: Mapping[int, str] | None = None,
    seed: str = "",
    answers: Mapping[int, Answer] | None = None,
) -> list[Entry]:
    """Judge a successful poll of `buckets`, which found `rows` in each.

    `answers` are those of `complete_when`, by snap.
    """
    before, marks = {entry.snap: entry for entry in opened}, fingerprints or {}
    read = [
        judge(
            policy,
            bucket,
            before.get(bucket.snap),
            rows.get(bucket.snap, 0),
            now,
            fingerprint=marks.get(bucket.snap, ""),
            seed=seed,
            answer=answers.get(bucket.snap) if answers else None,
        )
        for bucket in buckets
    ]
    after = before | {entry.snap: entry for entry in read}
    read = overtake(policy, read, after.values())
    return advance(policy, read, max((s for s, e in after.items() if e.rows), default=None))


def back_off(policy: Policy, failures: int) -> float:
    """Return how long to leave a source alone after this many failed reads in a row."""
    return float(min(2 ** min(failures, 20), 300, max(2, policy.grid.usual())))
