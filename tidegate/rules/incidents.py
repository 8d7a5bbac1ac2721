"""What an incident is, and how symptoms open, grow and resolve one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from tidegate.rules.spans import Span
from tidegate.rules.symptoms import EARLY, Kind, Severity, Symptom, nature

__all__ = ["KINDS", "SEVERITIES", "Board", "Incident", "Kind", "Member", "Severity", "What"]

What = Literal[
    "opened", "grew", "raised", "repaired", "confirmed", "dismissed", "resolved", "withdrawn"
]
ENDS = ("resolved", "withdrawn")
"""The second is how a provisional incident resolves."""

KINDS: tuple[Kind, ...] = get_args(Kind)
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
"""Both are in rising order. An incident has the highest that any of its symptoms has had."""


@dataclass(frozen=True)
class Member:
    """One of an incident's streams."""

    stream_id: int
    name: str
    tags: Sequence[str] = ()
    standing: Mapping[str, str] = field(default_factory=dict)
    """The names of its symptoms that keep the incident open, each with its `reason`."""
    had: Sequence[str] = ()
    """The names of all that it has had."""
    subject: Mapping[str, str] = field(default_factory=dict)
    """That of the symptom which gave the summary. Only an incident's first stream has one."""


@dataclass(frozen=True)
class Incident:
    id: int
    kind: Kind
    severity: Severity
    opened: float
    summary: str
    """One line of plain text, without the stream's name."""
    members: Sequence[Member]
    resolved: float | None = None
    causes: Sequence[Mapping[str, Any]] = ()
    """Each has `dimensions` and `share`."""
    buckets: Sequence[Span] = ()
    """Those that are anomalous or empty."""
    verdict: Literal["dismissed", "confirmed"] | None = None

    @property
    def streams(self) -> list[str]:
        return [member.name for member in self.members]

    @property
    def tags(self) -> list[str]:
        return sorted({tag for member in self.members for tag in member.tags})

    @property
    def provisional(self) -> bool:
        """Whether it rests on estimates alone. One that was withdrawn stays so."""
        return {name for member in self.members for name in member.had} == {EARLY}

    def was_open(self, since: float | None, until: float | None) -> bool:
        """Whether it was open at some time in `[since, until)`."""
        is_earlier = since is not None and self.resolved is not None and self.resolved < since
        return not (is_earlier or (until is not None and self.opened >= until))

    def member(self, stream_id: int) -> Member | None:
        return next((member for member in self.members if member.stream_id == stream_id), None)

    def standing(self, stream_id: int) -> Mapping[str, str]:
        return member.standing if (member := self.member(stream_id)) else {}

    def with_member(self, new: Member) -> "Incident":
        members = {member.stream_id: member for member in (*self.members, new)}
        return replace(self, members=list(members.values()))


class Board:
    """The open incidents, as one pass changes them, and what it does to each."""

    def __init__(self, unresolved: Iterable[Incident], next_id: int, now: float) -> None:
        self._before = {incident.id: incident for incident in unresolved}
        self._open, self._resolved = dict(self._before), dict[int, Incident]()
        self._next_id, self._now = next_id, now
        self._happened: dict[int, list[tuple[What, str]]] = {}

    def report(self, stream: Member, symptoms: Sequence[Symptom], related: float, end: str) -> None:
        """Take all of a stream's symptoms. An incident that is left with none resolves, for `end`.

        Symptoms that start within `related` seconds of an incident's opening are part of it.
        """
        homes: dict[int, list[Symptom]] = {}
        for symptom in sorted(symptoms, key=_gravity, reverse=True):
            if symptom.detail:
                home = self._home(stream.stream_id, symptom, related) or self._new(symptom)
                self._open[home.id] = self._add(home, stream, symptom)
                homes.setdefault(home.id, []).append(symptom)
        for id_, own in homes.items():
            self._open[id_] = _described(self._open[id_], stream.stream_id, own)
        names = {symptom.name for symptom in symptoms}
        self.release(stream.stream_id, lambda name: name not in names, end)

    def release(self, stream_id: int, which: Callable[[str], bool], end: str) -> None:
        """Take some of a stream's symptoms away, by their names."""
        for incident in list(self._open.values()):
            if not (member := incident.member(stream_id)):
                continue
            left = {name: why for name, why in member.standing.items() if not which(name)}
            incident = self._open[incident.id] = incident.with_member(
                replace(member, standing=left)
            )
            if not any(member.standing for member in incident.members):
                del self._open[incident.id]
                at = max(self._now, incident.opened)
                self._resolved[incident.id] = replace(incident, resolved=at)
                self._note(incident, "withdrawn" if incident.provisional else "resolved", end)

    def changes(self) -> list[tuple[Incident, list[tuple[What, str]]]]:
        """Return each incident that has changed, with what has happened to it."""
        found = []
        for id_, incident in sorted((self._open | self._resolved).items()):
            before, happened = self._before.get(id_), list(self._happened.get(id_, ()))
            if before is None:
                happened = [("opened", incident.summary), *happened[-1:] * bool(incident.resolved)]
            elif joined := incident.streams[len(before.members) :]:
                happened.insert(0, ("grew", f"It has reached {', '.join(joined)}."))
            if incident != before:
                found.append((incident, happened))
        return found

    def _home(self, stream_id: int, symptom: Symptom, related: float) -> Incident | None:
        family = nature(symptom.name).family
        own = [incident for incident in self._open.values() if incident.standing(stream_id)]

        def has_family(incident: Incident) -> bool:
            return any(nature(name).family == family for name in incident.standing(stream_id))

        def has_reason(incident: Incident) -> bool:
            return any(symptom.reason in member.standing.values() for member in incident.members)

        def coincides(incident: Incident) -> bool:
            standing = incident.standing(stream_id)
            families = {family, *(nature(name).family for name in standing)}
            # A failure to collect has nothing to do with the data, unless a column has gone.
            unshared = not (symptom.reason or any(standing.values()))
            fits = unshared or families >= {"reading", "columns"}
            # Nor may a guess share the fate of anything but the data.
            fits &= not (incident.provisional or symptom.name == EARLY)
            return fits and len(incident.members) == 1 and self._now - incident.opened <= related

        homes = [incident for incident in own if symptom.name in incident.standing(stream_id)]
        homes = homes or list(filter(has_family, own))
        if not homes and symptom.reason:
            homes = list(filter(has_reason, self._open.values()))
        return next(iter(homes or filter(coincides, own)), None)

    def _new(self, symptom: Symptom) -> Incident:
        self._next_id += 1
        return Incident(
            self._next_id - 1, symptom.kind, symptom.severity, self._now, symptom.detail, []
        )

    def _add(self, incident: Incident, stream: Member, symptom: Symptom) -> Incident:
        member = incident.member(stream.stream_id) or stream
        standing, had = {**member.standing, symptom.name: symptom.reason}, list(member.had)
        if symptom.name not in had:
            if incident.provisional:
                self._note(incident, "confirmed", f"It is no longer provisional. {symptom.detail}")
            elif had:
                self._note(incident, "grew", symptom.detail)
            had.append(symptom.name)
        kind = max(incident.kind, symptom.kind, key=KINDS.index)
        severity = max(incident.severity, symptom.severity, key=SEVERITIES.index)
        if kind != incident.kind:
            self._note(incident, "raised", f"It is {severity}, and its kind is now {kind}.")
        elif severity != incident.severity:
            self._note(incident, "raised", f"It is now {severity}.")
        incident = replace(incident, kind=kind, severity=severity)
        member = replace(stream, standing=standing, had=had, subject=member.subject)
        return incident.with_member(member)

    def _note(self, incident: Incident, what: What, detail: str) -> None:
        self._happened.setdefault(incident.id, []).append((what, detail))


def _gravity(symptom: Symptom) -> tuple[int, int, bool]:
    return KINDS.index(symptom.kind), SEVERITIES.index(symptom.severity), symptom.name != EARLY


def _described(incident: Incident, stream_id: int, own: Sequence[Symptom]) -> Incident:
    """The gravest symptom of its first stream speaks for it, also once that one has cleared."""
    first = incident.members[0]
    own = [symptom for symptom in own if incident.provisional or symptom.name != EARLY]
    if first.stream_id != stream_id or not own:
        return incident
    gravest = max((nature(name) for name in first.had), key=lambda each: KINDS.index(each.kind))
    if own[0].kind == gravest.kind:
        incident = replace(incident, summary=own[0].detail)
        incident = incident.with_member(replace(first, subject=own[0].subject))
    for symptom in (symptom for symptom in reversed(own) if symptom.buckets):
        incident = replace(incident, causes=symptom.causes, buckets=symptom.buckets)
    return incident
