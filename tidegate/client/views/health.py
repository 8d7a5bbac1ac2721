"""One word for how a stream is doing."""

from enum import StrEnum

from tidegate.client.status import StreamStatus
from tidegate.config.stream import StreamConfig
from tidegate.rules.durations import MINUTE
from tidegate.store import JobState

UNDER_WAY = (JobState.PENDING, JobState.SUBMITTED, JobState.RUNNING)


class Health(StrEnum):
    """In the order in which they deserve a look."""

    FAILING = "failing"
    BEHIND = "behind"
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


def health_of(status: StreamStatus, stream: StreamConfig, *, newest_is_anomalous: bool) -> Health:
    if not status.enabled:
        return Health.DISABLED
    if status.error or status.backfill_state in (JobState.FAILED, JobState.REJECTED):
        return Health.FAILING
    if status.backfill_state in UNDER_WAY:
        return Health.BACKFILLING
    if status.behind_seconds is None:
        return Health.NEW
    # A collector on a timer may take an interval to come round, and `wait` is time well spent.
    policy = stream.policy
    if status.behind_seconds > max(policy.grid.usual(), MINUTE) + policy.quiet_spell:
        return Health.WAITING if status.waiting else Health.BEHIND
    return Health.ANOMALOUS if newest_is_anomalous else Health.HEALTHY
