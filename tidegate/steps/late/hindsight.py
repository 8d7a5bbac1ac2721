"""How close a stream's early estimates of its row count would have come."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tidegate.config.stream import StreamConfig
from tidegate.estimates import estimate
from tidegate.steps.late.evidence import Evidence

_MOMENTS = 100
"""The model is run at no more than this many moments for each age: the newest ones."""


class Accuracy(NamedTuple):
    age_seconds: int
    buckets: int
    """How many had an estimate."""
    seen_share: float
    error_share: float
    """The estimates' absolute errors, as a share of the final rows."""
    range_held: float


def accuracy(stream: StreamConfig, evidence: Evidence, now: float) -> list[Accuracy]:
    """Estimate the newest finished buckets again, each from what was known at the time."""
    policy, ages = stream.policy, np.array(stream.ages)
    snaps = [
        snap for snap in evidence.buckets.tolist() if policy.bucket(snap).end + ages[-1] <= now
    ]
    if not stream.early or not snaps:
        return []
    first = stream.first_evidence(snaps[-_MOMENTS:][0])
    buckets = policy.buckets_at(snap for snap in snaps if snap >= first)
    ends = np.array([bucket.end for bucket in buckets])
    read_at = ends[:, None] + ages
    seen = np.array(
        [[evidence.rows_by(b.snap, b.end + age) for age in stream.ages] for b in buckets], float
    )
    # The model counts hours and weekdays on the local clock, on which a repeated hour is one.
    local, own = np.unique([b.start + policy.grid.offset(b.start) for b in buckets], True)
    read_at, seen = read_at[own], seen[own]
    found = defaultdict(list)
    for moment in np.unique(read_at[-_MOMENTS:, np.isin(ages, stream.early)]):
        known = np.where(read_at <= moment, seen, np.nan)
        begun = int((read_at[:, 0] <= moment).sum())
        starts, waits = local[:begun].astype("datetime64[s]"), ages.astype("timedelta64[s]")
        ranges = estimate(starts, waits, known[None, :begun])[0]
        for place, age in zip(*np.nonzero(read_at == moment), strict=True):
            if place >= len(seen) - _MOMENTS and not np.isnan(ranges[place, 1]):
                found[int(ages[age])].append([seen[place, age], seen[place, -1], *ranges[place]])
    return [_summed_up(age, np.array(found[age])) for age in stream.early if found[age]]


def _summed_up(age: int, cases: np.ndarray) -> Accuracy:
    seen, final, lower, middle, upper = cases.T
    rows, held = max(1.0, float(final.sum())), (lower <= final) & (final <= upper)
    error = float(np.abs(middle - final).sum())
    return Accuracy(age, len(cases), float(seen.sum()) / rows, error / rows, float(held.mean()))
