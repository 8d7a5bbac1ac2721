"""One word for how a stream is doing."""

from collections.abc import Sequence
from enum import StrEnum

from tidegate.steps.problems import STOPPED, Problem
from tidegate.store import JobState

UNDER_WAY = (JobState.PENDING, JobState.SUBMITTED, JobState.RUNNING)


class Health(StrEnum):
    """In the order in which they deserve a look."""

    FAILING = "failing"
    BEHIND = "behind"
    WARNING = "warning"
    WAITING = "waiting"
    ANOMALOUS = "anomalous"
    BACKFILLING = "backfilling"
    HEALTHY = "healthy"
    NEW = "not started"
    DISABLED = "disabled"

    @property
    def rank(self) -> int:
        return list(Health).index(self)

    @property
    def needs_attention(self) -> bool:
        return self.rank <= Health.ANOMALOUS.rank


def health_of(
    problems: Sequence[Problem],
    job: JobState | None = None,
    *,
    overdue: bool = False,
    waiting: bool = False,
    anomalous: bool = False,
) -> Health:
    """Judge an enabled stream. `anomalous` speaks of its newest bucket, or an open incident."""
    if any(p.is_error for p in problems) or job in (JobState.FAILED, JobState.REJECTED):
        return Health.FAILING
    if problems:
        return Health.BEHIND if any(p.kind == STOPPED for p in problems) else Health.WARNING
    if job in UNDER_WAY:
        return Health.BACKFILLING
    if overdue:
        return Health.WAITING if waiting else Health.BEHIND
    return Health.ANOMALOUS if anomalous else Health.HEALTHY
