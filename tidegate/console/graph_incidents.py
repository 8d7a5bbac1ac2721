"""What GraphQL tells of incidents, and lets an editor do about them."""

import json
from datetime import datetime

import strawberry

from tidegate.client.datasets import monitor_urn, stream_of
from tidegate.client.views.finding import Search
from tidegate.client.views.incidents import Case, case_of
from tidegate.console.graph_buckets import require_few
from tidegate.console.graph_monitors import editing
from tidegate.console.spelling import local
from tidegate.store import incidents


@strawberry.type(description="A segment, as the text of a JSON object, and its share of a change.")
class Cause:
    dimensions: str
    share: float


@strawberry.type
class IncidentStream:
    stream: str
    urn: str | None = strawberry.field(description="Null once the stream has been dropped.")
    still_affected: bool


@strawberry.type
class Incident:
    id: int
    kind: str
    severity: str
    provisional: bool
    verdict: str | None
    summary: str
    opened: datetime
    resolved: datetime | None
    causes: list[Cause]
    streams: list[IncidentStream]


@strawberry.type
class IncidentEvent:
    at: datetime
    what: str
    detail: str


@strawberry.input
class MuteMonitorInput:
    monitor_urn: str
    until: str = strawberry.field(description="A local date or time, or a duration such as 2d.")
    reason: str | None = None


@strawberry.type
class IncidentQueries:
    @strawberry.field
    def incidents(
        self,
        info: strawberry.Info,
        open: bool | None = None,
        urn: str | None = None,
        search: str | None = None,
        tag: str | None = None,
        since: str | None = None,
        until: str | None = None,
    ) -> list[Incident]:
        wanted = Search(search or "", tag or "")
        found = [
            case
            for case in info.context.cases
            if open in (None, case.is_open) and (urn is None or case.concerns(stream_of(urn)))
            if case.fits(wanted) and case.overlaps(since, until)
        ]
        require_few(len(found), "open, urn, since or until")
        return list(map(_incident, found))

    @strawberry.field
    def incident(self, info: strawberry.Info, id: int) -> Incident | None:
        return next((_incident(c) for c in info.context.cases if c.incident.id == id), None)

    @strawberry.field
    def incident_history(self, info: strawberry.Info, id: int) -> list[IncidentEvent]:
        project = info.context.visit.project
        zone = case_of(project, id).zone
        return [
            IncidentEvent(at=local(event.at, zone), what=event.what, detail=event.detail)
            for event in incidents.history(project.store(), id)
        ]


@strawberry.type
class IncidentMutations:
    @strawberry.mutation
    def dismiss_incident(self, info: strawberry.Info, id: int) -> bool:
        with editing(info) as visit:
            visit.client.dismiss(id)
        visit.did("dismissed", f"Incident {id}")
        return True

    @strawberry.mutation
    def confirm_incident(self, info: strawberry.Info, id: int) -> bool:
        with editing(info) as visit:
            visit.client.confirm(id)
        visit.did("confirmed", f"Incident {id}")
        return True

    @strawberry.mutation
    def mute_monitor(self, info: strawberry.Info, input: MuteMonitorInput) -> bool:
        with editing(info) as visit:
            name = stream_of(input.monitor_urn)
            visit.client.mute(name, input.until, reason=input.reason or "")
        visit.did("muted", name)
        return True

    @strawberry.mutation
    def unmute_monitor(self, info: strawberry.Info, urn: str) -> bool:
        with editing(info) as visit:
            name = stream_of(urn)
            visit.client.unmute(name)
        visit.did("unmuted", name)
        return True


def _incident(case: Case) -> Incident:
    incident, zone = case.incident, case.zone
    return Incident(
        id=incident.id,
        kind=incident.kind,
        severity=incident.severity,
        provisional=incident.provisional,
        verdict=incident.verdict,
        summary=incident.summary,
        opened=local(incident.opened, zone),
        resolved=None if incident.resolved is None else local(incident.resolved, zone),
        causes=[
            Cause(dimensions=json.dumps(cause["dimensions"]), share=cause["share"])
            for cause in incident.causes
        ],
        streams=[
            IncidentStream(
                stream=each.name,
                urn=monitor_urn(each.name) if each.record else None,
                still_affected=bool(each.member.standing),
            )
            for each in case.streams
        ],
    )
