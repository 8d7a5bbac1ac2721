"""What travels between the steps of a pipeline."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tidegate.rules.policy import Fill
from tidegate.rules.settle import State

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Reading:
    """What one read found for a bucket, or for a whole chunk of history."""

    stream: str
    """The stream's id in the store, or any name in a pipeline that has no store."""
    lane: str
    snap: int
    """Its position in the lane: the bucket, or a chunk's first one."""
    following: int
    """The position of the reading that comes next in the lane."""
    cursor: int
    """The lane's first unpublished position when this was read."""
    state: State = State.HELD
    """`held` if it has data, `gap` if its last read was empty, and otherwise `waiting`."""
    start: int = 0
    end: int = 0
    rows: int = 0
    attempt: int = 1
    epoch: int = 0
    """A higher epoch starts the lane afresh at `cursor`, and shuts out lower ones."""
    points: "pa.Table | None" = None
    """Its frame, or None if the step that read it has staged it in the store."""
    error: str | None = None
    fill: Fill = "none"
    """What a gap publishes, where it carries its own points."""
    standing: bool = False
    """Whether it only tells how a staged bucket stands, as each poll does until it is published."""
    overdue: bool = False
    """Whether it stands for all the settled buckets at the cursor, which are unpublished still."""

    def __deepcopy__(self, _: object) -> "Reading":
        # Beam's local runners copy all that a trigger holds, at every step.
        return self


@dataclass(frozen=True)
class Refusal:
    """A reading that was not released, and why."""

    reading: Reading
    reason: str
