"""The things that can be wrong with a stream: how grave each is, and for how long it counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from tidegate.rules.durations import HOUR
from tidegate.rules.spans import Span

Kind = Literal["anomaly", "check", "health", "missing"]
Severity = Literal["warning", "critical"]

ANOMALY, MISSING = "anomaly", "missing"
"""The symptoms that buckets show. Each other one is named by its kind of problem."""
EARLY = "early warning"
"""But this one is shown by the estimate of a bucket that is not published yet."""


class Nature(NamedTuple):
    kind: Kind
    severity: Severity
    family: str
    """A stream's symptoms of one family are one fault."""
    flaps: bool = False


_NATURES = {
    ANOMALY: Nature("anomaly", "warning", "data"),
    MISSING: Nature("missing", "critical", "data"),
    EARLY: Nature("anomaly", "warning", "data"),
    "empty": Nature("missing", "warning", "data"),
    "freshness": Nature("check", "critical", "data", flaps=True),
    "matches": Nature("check", "warning", "data"),
    "schema": Nature("check", "warning", "columns"),
    "new_values": Nature("check", "warning", "values"),
    "column": Nature("health", "warning", "columns"),
    "source": Nature("health", "critical", "reading", flaps=True),
    "follower": Nature("health", "warning", "reading", flaps=True),
    "settings": Nature("health", "warning", "settings"),
    "streaming": Nature("health", "critical", "collector", flaps=True),
    "stopped": Nature("health", "critical", "collector"),
    "clock": Nature("health", "critical", "collector"),
    "damaged": Nature("health", "critical", "damaged"),
    "sink": Nature("health", "warning", "sink", flaps=True),
}
_RELAPSE = HOUR


def nature(name: str) -> Nature:
    return _NATURES.get(name) or Nature("health", "warning", name)


def is_mutable(name: str) -> bool:
    """A mute silences what the data says, and never that it cannot be collected."""
    return nature(name).kind != "health"


@dataclass(frozen=True)
class Symptom:
    name: str
    detail: str
    """It has none if it has gone, and only keeps its incident open in case it returns."""
    reason: str = ""
    """Streams whose symptoms have one reason share an incident. Without one it is their own."""
    grave: bool = False
    """It is critical, whatever its nature."""
    causes: Sequence[Mapping[str, Any]] = ()
    buckets: Sequence[Span] = ()
    subject: Mapping[str, str] = field(default_factory=dict)
    """The `metric` and the `dimensions` of the point that `detail` describes, if it is one."""

    @property
    def kind(self) -> Kind:
        return nature(self.name).kind

    @property
    def severity(self) -> Severity:
        return "critical" if self.grave else nature(self.name).severity


@dataclass(frozen=True)
class Course:
    """How one of a stream's problems has come and gone."""

    since: float
    counts: bool = False
    """It keeps an incident open."""
    dismissed: bool = False
    cleared: float | None = None
    relapsed: bool = False

    def present(self, name: str, now: float, wait: float | None) -> "Course":
        """It is there. It counts once it has lasted for `wait`, which is None under a mute."""
        course = self
        if self.cleared is not None:
            soon = nature(name).flaps and now <= self.cleared + _RELAPSE
            course = Course(now, self.counts, relapsed=soon)
        is_due = wait is not None and not course.dismissed and abs(now - course.since) >= wait
        return replace(course, counts=course.counts or is_due)

    def absent(self, name: str, now: float) -> "Course | None":
        """It is not there. One that has relapsed counts until it has stayed away for a while."""
        if self.cleared is None:
            if not (self.counts and nature(name).flaps):
                return None
            return replace(self, counts=self.relapsed, cleared=now)
        return self if abs(now - self.cleared) < _RELAPSE else None
