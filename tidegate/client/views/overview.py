"""Every stream in a row, and the newest anomalies of them all."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tidegate.client.health import Health
from tidegate.client.listings import snap_range
from tidegate.client.project import Project
from tidegate.client.status import StreamStatus, statuses
from tidegate.client.views import series, strip
from tidegate.clock import utc
from tidegate.config.stream import StreamConfig
from tidegate.errors import Damaged
from tidegate.rules.settle import Entry
from tidegate.steps.checks import CheckState
from tidegate.steps.late.ranges import When
from tidegate.store import Store, StreamRecord, ledger, mutes, points, streams
from tidegate.store.mutes import Mute

RECENT_BUCKETS = 30
_MOST_ANOMALIES, _LEAST_SHARE = 10, 3


@dataclass(frozen=True)
class Summary:
    stream: StreamConfig
    """As it is stored, or as it is configured if nothing was written for it yet."""
    record: StreamRecord | None
    status: StreamStatus
    recent: Sequence[strip.Cell] = ()
    recent_anomalies: int = 0
    """Only an overview has these two."""
    checks: Sequence[CheckState] = ()
    """Only a stream's detail has these."""
    unreadable: bool = False
    """Whether damage kept some of its points off the page."""
    set_mute: Mute | None = None
    """The period of its settings that `muted_until` is the end of. No command can end that."""

    def with_damage(self, error: Damaged) -> "Summary":
        """Show what a read met after the status was taken, or in a store that cannot record it."""
        status = self.status
        if status.health is not Health.FAILING:
            status = replace(status, health=Health.FAILING, error=str(error))
        return replace(self, status=status, unreadable=True)

    @property
    def health(self) -> Health:
        return self.status.health

    @property
    def title(self) -> str:
        return self.stream.display_name or self.stream.name


@dataclass(frozen=True)
class Overview:
    summaries: list[Summary]
    """Those that need attention first."""
    anomalies: list[series.Anomaly]


def summaries(project: Project, names: Sequence[str] = ()) -> list[Summary]:
    with (store := project.store()).read():
        stored, found = streams.everything(store), statuses(project, names)
    now = project.clock.now()
    return [
        Summary(record.config, record, status, set_mute=_set_mute(record, status, now))
        if (record := stored.get(status.stream))
        else Summary(project.config.streams[status.stream], None, status)
        for status in found
    ]


def overview(
    project: Project, some: Sequence[Summary], since: When = None, until: When = None
) -> Overview:
    """`since` and `until` bound the anomalies, in each stream's own time."""
    store = project.store()
    recent = ledger.newest(store, [s.record.id for s in some if s.record], RECENT_BUCKETS)
    found = [_with_recent(s, recent[s.record.id]) if s.record else s for s in some]
    flagged = [summary.record for summary in found if summary.record and summary.status.anomalies]
    anomalies, damage = _newest_anomalies(store, flagged, since, until)
    found = [s.with_damage(damage[s.stream.name]) if s.stream.name in damage else s for s in found]
    return Overview(ranked(found), anomalies)


def ranked(found: Sequence[Summary]) -> list[Summary]:
    """Put first those that need attention."""
    return sorted(
        found, key=lambda s: (s.health.rank, not s.status.open_incidents, s.title.casefold())
    )


def _set_mute(record: StreamRecord, status: StreamStatus, now: float) -> Mute | None:
    mute = mutes.running(mutes.in_settings(record.config), now)
    return mute if mute and utc(mute.until) == status.muted_until else None


def _with_recent(summary: Summary, recent: Sequence[Entry]) -> Summary:
    return replace(
        summary,
        recent=strip.cells(summary.stream.policy.grid, recent, RECENT_BUCKETS),
        recent_anomalies=sum(entry.anomalies for entry in recent if entry.published),
    )


def _newest_anomalies(
    store: Store, records: Sequence[StreamRecord], since: When, until: When
) -> tuple[list[series.Anomaly], dict[str, Damaged]]:
    """Find the buckets in the ledger first, so that only their points are read.

    Also return, by stream, the damage that hid some.
    """
    by_period, last = defaultdict(list), dict[int, list[Entry]]()
    for record in records:
        by_period[snap_range(record, since, until)].append(record.id)
    for period, ids in by_period.items():
        last |= ledger.newest(store, ids, _MOST_ANOMALIES, *period, where=[ledger.IS_ANOMALOUS])
    buckets = [(entry, record) for record in records for entry in last[record.id]]
    found: list[series.Anomaly] = []
    damage: dict[str, Damaged] = {}
    # One noisy stream must not push all the others off the list.
    share = max(_LEAST_SHARE, _MOST_ANOMALIES // max(1, len(records)))
    for entry, record in sorted(buckets, key=lambda pair: -pair[0].start):
        own = sum(anomaly.stream == record.name for anomaly in found)
        if (room := min(_MOST_ANOMALIES - len(found), share - own)) > 0:
            try:
                anomalies = points.anomalies(store, record, entry.snap, entry.snap + 1)
            except Damaged as error:
                damage[record.name] = error
            else:
                found += series.newest(record, anomalies, room)
    return found, damage
