"""A stream's two lanes, and the changes that each makes to what is published."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from tidegate.rules.spans import Span

ChangeKind = Literal["publish", "revise", "score"]


class Lane(StrEnum):
    HISTORY = "history"
    LIVE = "live"


@dataclass(frozen=True)
class Change:
    """Some published buckets in `span` are new, have a new revision, or have new bands."""

    seq: int
    span: Span
    lane: Lane
    """Who made it. A tail that live collection settles counts as live, and a revision never."""
    kind: ChangeKind
    at: float
