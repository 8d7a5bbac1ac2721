"""What the follower remembers of one stream. It is kept in a cursor."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from tidegate.rules import spans
from tidegate.rules.episodes import Episode, Lead
from tidegate.rules.spans import END, Span
from tidegate.rules.symptoms import ANOMALY, EARLY, MISSING, Course
from tidegate.rules.warnings import Warned
from tidegate.store.log import Cursor

_LISTS = ("anomalous", "empty", "slight", "revised")


@dataclass(frozen=True)
class Memory:
    seq: int = 0
    """The last change that has been taken in. A healthy stream's may lag."""
    episode: Episode = field(default_factory=Episode)
    anomalous: Sequence[Span] = field(default_factory=list)
    """The recent buckets that are known to be so, and are no news."""
    empty: Sequence[Span] = field(default_factory=list)
    """The recent empty ones that have had their incident."""
    slight: Sequence[Span] = field(default_factory=list)
    """Those whose anomalies did not count, and may yet if a repair makes them worse."""
    revised: Sequence[Span] = field(default_factory=list)
    """Buckets that a repair has changed, and that have yet to be scored again."""
    excused: int | None = None
    """The empty buckets from this one on were dismissed, up to the next with rows."""
    courses: Mapping[str, Course] = field(default_factory=dict)
    """By the kind of problem."""
    warned: Sequence[Warned] = field(default_factory=list)
    """The buckets that have had an early warning, and await their judgement."""

    @classmethod
    def of(cls, cursor: Cursor) -> "Memory":
        if not (state := cursor.state):
            return cls(cursor.seq)
        episode = {**state["episode"], **_spans(state["episode"], _LISTS[:2])}
        episode["lead"] = episode["lead"] and Lead(**episode["lead"])
        courses = {name: Course(**course) for name, course in state["courses"].items()}
        lists: dict[str, Any] = _spans(state, _LISTS)
        lists["warned"] = [Warned(**each) for each in state.get("warned", ())]
        return cls(
            cursor.seq, Episode(**episode), **lists, excused=state["excused"], courses=courses
        )

    def cursor(self) -> Cursor:
        state = json.loads(json.dumps(asdict(self)))
        return Cursor(state.pop("seq"), {} if self == Memory(self.seq) else state)

    @property
    def watches_buckets(self) -> bool:
        return bool(self.episode.buckets or self.revised or self.excused is not None)

    def closed(self, names: Collection[str], *, dismissed: bool = False) -> "Memory":
        """Let go of some symptoms. One that is `dismissed` counts no more until it has cleared."""
        courses = {
            name: Course(course.since, dismissed=dismissed) if name in names else course
            for name, course in self.courses.items()
        }
        warned = [replace(each, dismissed=True) for each in self.warned]
        left = replace(self, courses=courses, warned=warned if EARLY in names else self.warned)
        if not {ANOMALY, MISSING} & {*names}:
            return left
        empty = self.episode.empty if dismissed and MISSING in names else ()
        excused = empty[-1].hi if empty else self.excused
        return replace(left, episode=Episode(), excused=excused)

    def rewound(self, snap: int) -> "Memory":
        """Forget the buckets from this one on, so that they are news when they come again.

        An open episode keeps its own until the next look, which resolves its incident.
        """
        later = [Span(snap, END)]
        lists: dict[str, Any] = {key: spans.subtract(getattr(self, key), later) for key in _LISTS}
        excused = self.excused if self.excused is not None and self.excused <= snap else None
        return replace(self, episode=self.episode.rewound(snap), excused=excused, **lists)


def _spans(state: Mapping[str, Any], names: Sequence[str]) -> dict[str, list[Span]]:
    return {name: [Span(*span) for span in state.get(name, ())] for name in names}
