"""When a stream's anomalous and empty buckets are one spell of trouble, and when that is over."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tidegate.rules import spans
from tidegate.rules.durations import DAY, WEEK
from tidegate.rules.grid import Grid
from tidegate.rules.policy import Policy
from tidegate.rules.spans import END, Span

LASTING = 3
"""An episode of so many buckets is critical, and may have taught the model a new level."""
LEARNT_FROM = 5 * WEEK
MOST_SERIES = 100

_MOST_RECENT = 1000
_MOST_PATIENCE, _RELAPSE = 8, 4
_SOON = 3 * DAY
_LOST_FOR = 2 * WEEK
_SPARSE = 4
_NO_ROWS = ""


@dataclass(frozen=True)
class Lead:
    """The anomaly that speaks for an episode."""

    strength: float
    text: str
    causes: Sequence[Mapping[str, Any]] = ()
    subject: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Episode:
    """A stream's present spell of trouble, if it has one, and what earlier ones leave behind."""

    anomalous: Sequence[Span] = ()
    empty: Sequence[Span] = ()
    lead: Lead | None = None
    lost: Sequence[str] = ()
    """Series that went without rows, and have had none since."""
    held_through: int = -END
    """It lasts at least until a later bucket has come."""
    patience: int = 1
    """Multiplies the healthy buckets that end it. It doubles when the same trouble is soon back."""
    ended: int = -END
    """The newest bucket when the last episode ended."""
    series: Sequence[str] = ()
    """Some of those that have been anomalous in this episode, or else in the last."""
    normal_before: int | None = None
    """Where the last lasting episode began."""

    @property
    def buckets(self) -> list[Span]:
        return spans.merge([*self.anomalous, *self.empty])

    def grown(
        self,
        grid: Grid,
        anomalous: Collection[int],
        empty: Collection[int],
        series: Sequence[str] = (),
    ) -> "Episode":
        if not (anomalous or empty):
            return self
        patience, series = self.patience, [*[_NO_ROWS] * bool(empty), *series]
        known = self.series if self.buckets else ()
        if not self.buckets:
            calm = grid.usual(_RELAPSE * calm_buckets(grid) * patience)
            # A fault of each Monday is a new one each week, and must not hold a DAG in between.
            calm = min(calm, max(_SOON, grid.usual(2)))
            soon = 0 < min([*anomalous, *empty]) - self.ended <= calm
            is_same = not set(series).isdisjoint(self.series)
            patience = min(2 * patience, _MOST_PATIENCE) if soon and is_same else 1
        grown = replace(
            self,
            anomalous=spans.merge([*self.anomalous, *spans.runs(grid, anomalous)]),
            empty=spans.merge([*self.empty, *spans.runs(grid, empty)]),
            patience=patience,
            series=list(dict.fromkeys([*known, *series]))[:MOST_SERIES],
        )
        if grown.buckets[-1].hi >= grid.step(first := grown.buckets[0].lo, LASTING):
            return replace(grown, normal_before=first)
        return grown

    def without(self, anomalous: Iterable[Span], empty: Iterable[Span]) -> "Episode":
        """Leave out buckets that a repair, late rows or a rewind has put right."""
        return replace(
            self,
            anomalous=spans.subtract(self.anomalous, anomalous),
            empty=spans.subtract(self.empty, empty),
        )

    def rewound(self, snap: int) -> "Episode":
        """Let the buckets from this one on, which were taken back, count as no earlier trouble."""
        began = self.normal_before
        stays = (self.buckets[0].lo if self.buckets else self.ended) < snap
        return replace(
            self,
            ended=min(self.ended, snap),
            series=self.series if stays else (),
            normal_before=began if began is not None and began < snap else None,
        )

    def is_missing(self, filled: Sequence[int]) -> bool:
        """Whether rows have yet to come back. `filled` are the recent buckets that have some."""
        return bool(self.empty) and not self._is_past(self.empty, filled, 2 * self.patience - 1)

    def is_anomalous(self, grid: Grid, judged: Sequence[int]) -> bool:
        """Whether too few of the recent buckets that were `judged` come after its anomalies."""
        if not self.anomalous or (self.empty and self.empty[-1].hi > self.anomalous[-1].hi):
            return False
        waits_until = self.anomalous[-1].hi + max(_LOST_FOR, grid.usual(LASTING))
        if self.lost and max(judged, default=-END) < waits_until:
            return True
        return not self._is_past(self.anomalous, judged, calm_buckets(grid) * self.patience)

    def over(self, newest: int) -> "Episode":
        left = Episode(patience=self.patience, normal_before=self.normal_before)
        return replace(left, ended=newest, series=self.series)

    def reference(self, grid: Grid, snap: int) -> int | None:
        """Return a like bucket from before a lasting episode, while the model may still be off."""
        if self.normal_before is None or snap < self.normal_before:
            return None
        if not self.buckets and snap > self.ended + max(LEARNT_FROM, grid.usual(LASTING)):
            return None
        if grid.usual() >= WEEK:
            return grid.step(self.normal_before, -1)
        return grid.floor(grid.back(snap, ((snap - self.normal_before) // WEEK + 1) * WEEK))

    def _is_past(self, bad: Sequence[Span], good: Sequence[int], needed: int) -> bool:
        later = [snap for snap in good if snap >= bad[-1].hi]
        return len(later) >= needed and later[-1] > self.held_through


def calm_buckets(grid: Grid) -> int:
    """Return how many healthy buckets in a row end an anomaly."""
    return 3 if grid.usual() < DAY else 2 if grid.usual() < WEEK else 1


def first_recent(policy: Policy, now: float) -> int:
    """Return the oldest bucket that may open an incident, with room for being held back."""
    grid, last = policy.grid, policy.last_due(now)
    recent = max(min(WEEK, grid.usual(_MOST_RECENT)), grid.usual(LASTING))
    return grid.floor(last - recent - (policy.give_up(last) - policy.due(last)))


def is_usually_empty(grid: Grid, snap: int, gaps: Collection[int]) -> bool:
    """Whether the `gaps` of the last weeks show a weekly pause here, or pauses at any time."""
    if sum(grid.back(snap, weeks * WEEK) in gaps for weeks in range(1, 5)) >= 2:
        return True
    weekly = [(gap, before) for gap in gaps if (before := grid.back(gap, WEEK)) in gaps]
    irregular = {snap, *gaps}.difference(*weekly)
    return len(spans.runs(grid, irregular)) >= _SPARSE


def holds(some: Iterable[Span], snap: int) -> bool:
    return any(lo <= snap < hi for lo, hi in some)
