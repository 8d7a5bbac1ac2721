"""Puts a lane's buckets in time order, whatever order they come in.

A bucket holds every series' point for its time and is released whole, so each series is in order
too, at the cost of one cursor for the lane rather than one for each series.
"""

from dataclasses import dataclass, field

from tidegate.rules.readings import Reading, Refusal
from tidegate.rules.settle import State

MOST_HELD = 10_000


@dataclass
class ReorderBuffer:
    """One lane of one stream: the next position to release, and what waits behind it."""

    epoch: int
    cursor: int
    held: dict[int, Reading] = field(default_factory=dict)

    def offer(
        self, reading: Reading, most_held: int = MOST_HELD
    ) -> tuple[list[Reading], Refusal | None]:
        """Take a reading in. Return those that it frees, oldest first, and its refusal if any."""
        if reading.overdue:
            # The ledger says that these come next, whatever was released here and then lost.
            return [reading], None
        if reading.epoch < self.epoch:
            return [], _refusal(reading, "it was read before the stream was reset or planned anew")
        if reading.epoch > self.epoch:
            self.epoch, self.cursor, self.held = reading.epoch, reading.cursor, {}
        elif reading.cursor > self.cursor:
            self.cursor = reading.cursor
            self.held = {snap: r for snap, r in self.held.items() if snap >= self.cursor}
        refusal = self._hold(reading, most_held)
        released = []
        while self.cursor in self.held:
            released.append(self.held.pop(self.cursor))
            self.cursor = released[-1].following
        return released, refusal

    def _hold(self, reading: Reading, most_held: int) -> Refusal | None:
        if reading.snap < self.cursor:
            if reading.standing:
                return None
            if reading.following == self.cursor:
                return _refusal(reading, "it repeats a bucket that is out already")
            return _refusal(reading, "a newer bucket is out already")
        if (before := self.held.get(reading.snap)) and before.attempt >= reading.attempt:
            return None
        if reading.state is State.WAITING:
            # An empty bucket holds the line by its absence, until a last read settles it.
            self.held.pop(reading.snap, None)
        elif before or reading.snap == self.cursor or len(self.held) < most_held:
            self.held[reading.snap] = reading
        else:
            return _refusal(reading, f"{most_held:,} buckets are held already behind an open one")
        return None


def _refusal(reading: Reading, reason: str) -> Refusal | None:
    """A read that found nothing to publish is no loss."""
    return None if reading.state is State.WAITING else Refusal(reading, reason)
