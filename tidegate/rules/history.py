"""Which buckets a backfill job covers, and when it is rejected."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta

from tidegate.rules.durations import DAY
from tidegate.rules.policy import Policy
from tidegate.rules.spans import Span

MAX_BUCKETS = 2_000_000


@dataclass(frozen=True)
class History:
    """The history that a stream asks for."""

    start: datetime
    end: datetime | None = None
    max_lookback: int | None = None

    def span(self, policy: Policy, last: int) -> Span:
        """Return the buckets from the one that holds `start` up to `end`, or through `last`.

        Each bucket is placed by the interval that leads up to its own end, so a wide `window`
        does not pull in buckets that end before `start`.
        """
        grid = policy.grid
        hi = grid.after(last)
        if self.end is not None:
            hi = min(hi, grid.after(policy.snap_of(grid.instant(self.end) - 1)))
        return Span(min(hi, policy.snap_of(grid.instant(self.start))), hi)

    def objection(self, policy: Policy, created_at: float, last: int) -> str | None:
        """Return why a job for this history is rejected, if it is."""
        grid = policy.grid
        first = grid.local(grid.instant(self.start)).date()
        if first < earliest_start(policy, created_at, self.max_lookback):
            needed = (grid.local(created_at).date() - first).days
            return (
                f"history_start {first} is {needed} days before the stream's creation, beyond the "
                f"lookback limit of {lookback_days(policy, self.max_lookback)} days. "
                f"Set max_lookback: {needed}d, or a later history_start."
            )
        lo, hi = self.span(policy, last)
        if (buckets := grid.count(lo, hi)) > MAX_BUCKETS:
            return (
                f"The history has {buckets:,} buckets, above the limit of {MAX_BUCKETS:,} for one "
                "job. Set a later history_start, or a longer interval."
            )
        return None


def lookback_days(policy: Policy, max_lookback: int | None) -> int:
    if max_lookback is not None:
        return max_lookback // DAY
    if policy.grid.in_weeks:
        return 156 * 7
    return 365 if policy.grid.usual() >= DAY else 90


def earliest_start(policy: Policy, created_at: float, max_lookback: int | None) -> date:
    """Return the earliest local date that `history_start` may name."""
    created = policy.grid.local(created_at).date()
    return created - timedelta(days=lookback_days(policy, max_lookback))
