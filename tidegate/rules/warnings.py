"""When an early warning stands, and why it ends."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tidegate.rules.durations import HOUR
from tidegate.rules.grid import Grid
from tidegate.rules.policy import Policy


@dataclass(frozen=True)
class Warned:
    """An unpublished bucket whose estimate lies outside its band."""

    snap: int
    text: str
    dismissed: bool = False
    subject: Mapping[str, str] = field(default_factory=dict)


def taken_in(grid: Grid, known: Sequence[Warned], found: Iterable[Warned]) -> list[Warned]:
    """A bucket keeps its first warning. A dismissal passes on to the buckets that follow it."""
    by_snap = {each.snap: each for each in known}
    for each in sorted(found, key=lambda each: each.snap):
        before = by_snap.get(grid.step(each.snap, -1))
        by_snap.setdefault(each.snap, replace(each, dismissed=bool(before and before.dismissed)))
    return [by_snap[snap] for snap in sorted(by_snap)]


def has_lapsed(policy: Policy, snap: int, now: float) -> bool:
    """Whether a bucket should long since have been published, or the clock was set back."""
    return not policy.bucket(snap).end - HOUR <= now <= policy.due(snap) + policy.lateness + HOUR
