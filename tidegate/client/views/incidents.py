"""Incidents, each with its streams as they are now."""

from collections.abc import Iterable
from dataclasses import dataclass

from tidegate.client.project import Project
from tidegate.client.views.finding import Search
from tidegate.config.fields import parse_moment
from tidegate.rules.grid import Grid
from tidegate.rules.incidents import SEVERITIES, Incident, Member
from tidegate.rules.symptoms import is_mutable
from tidegate.steps.incidents import actions
from tidegate.steps.late.ranges import When
from tidegate.store import StreamRecord, incidents, streams


@dataclass(frozen=True)
class Affected:
    member: Member
    record: StreamRecord | None
    """None once it has been dropped. Another stream may have its name by then."""

    @property
    def name(self) -> str:
        return self.record.name if self.record else self.member.name

    @property
    def title(self) -> str:
        return (self.record and self.record.config.display_name) or self.name


@dataclass(frozen=True)
class Case:
    incident: Incident
    streams: list[Affected]

    @property
    def zone(self) -> str:
        """That of its streams, or UTC if they differ or are gone."""
        zones = {each.record.config.timezone for each in self.streams if each.record}
        return zones.pop() if len(zones) == 1 else "UTC"

    @property
    def is_open(self) -> bool:
        return self.incident.resolved is None

    @property
    def mutable(self) -> StreamRecord | None:
        """The stream to mute, if a mute silences such an incident."""
        first = self.streams[0]
        return first.record if any(map(is_mutable, first.member.had)) else None

    @property
    def subject(self) -> tuple[str, str] | None:
        """The metric and the series that the summary names, if the stream still has that metric."""
        record, named = self.streams[0].record, self.streams[0].member.subject
        if record and named and named["metric"] in record.config.metrics:
            return named["metric"], named["dimensions"]
        return None

    def concerns(self, *names: str) -> bool:
        return any(each.name in names for each in self.streams)

    def fits(self, search: Search) -> bool:
        summary = self.incident.summary
        return any(
            search.finds_stream(each.record.config, summary)
            if each.record
            else search.finds(f"{each.name} {summary}", each.member.tags)
            for each in self.streams
        )

    def overlaps(self, since: When, until: When) -> bool:
        """Whether it was open at some time in a range, which is local to it."""
        grid = Grid.of(1, self.zone)
        lo, hi = (None if at is None else grid.instant(parse_moment(at)) for at in (since, until))
        return self.incident.was_open(lo, hi)


def cases(project: Project, *, only_open: bool = False) -> list[Case]:
    """Return the open ones first: the certain, the critical, and then the newest."""
    with (store := project.store()).read():
        found = incidents.unresolved(store) if only_open else incidents.everything(store)
        return _with_streams(project, sorted(found, key=_urgency, reverse=True))


def case_of(project: Project, incident_id: int) -> Case:
    return _with_streams(project, [actions.get(project.store(), incident_id)])[0]


def _with_streams(project: Project, some: Iterable[Incident]) -> list[Case]:
    stored = {record.id: record for record in streams.everything(project.store()).values()}
    return [
        Case(each, [Affected(member, stored.get(member.stream_id)) for member in each.members])
        for each in some
    ]


def _urgency(incident: Incident) -> tuple[float, ...]:
    if incident.resolved is not None:
        return False, incident.opened, incident.id
    gravity = not incident.provisional, SEVERITIES.index(incident.severity)
    return True, *gravity, incident.opened, incident.id
