"""When buckets are read early, and for how long what was seen is kept. Ages count from the end."""

from collections.abc import Sequence

from tidegate.rules.durations import DAY, MINUTE, WEEK
from tidegate.rules.policy import Bucket, Policy

ON_TIME = MINUTE + 15
"""A read that is no later than this counts as one at its age."""

_REPLAYED, _MOST_KEPT = 176, 2_500


def reached(policy: Policy, ages: Sequence[int], since: float, now: float) -> dict[Bucket, int]:
    """Return the buckets that reached an age in `(since, now]`, each with the latest of them."""
    found: dict[Bucket, int] = {}
    for age in sorted(ages):
        lo, hi = policy.snap_of(since - age), policy.snap_of(now - age)
        found |= dict.fromkeys(policy.buckets(lo, hi), age)
    return dict(sorted(found.items()))


def next_reached(policy: Policy, ages: Sequence[int], since: float) -> int:
    """Return the first time after `since` at which a bucket reaches one of the ages."""
    return min(policy.bucket(policy.snap_of(since - age)).end + age for age in ages)


def first_kept(policy: Policy, last_age: int, now: float) -> int:
    """Return the oldest bucket that the model learns from.

    It replays its newest estimates, and each of those looks back on some weeks.
    """
    step = policy.grid.usual()
    weeks = 13 if step >= DAY // 2 else 5
    past = _REPLAYED * step + weeks * WEEK + last_age
    return policy.grid.floor(max(0, now - last_age - min(past, _MOST_KEPT * step)))
