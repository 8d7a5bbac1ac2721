"""Early reads of events where there is no store, and only the watermark tells a bucket's age.

A step cannot see the watermark, and one that leaps fires a timer late with no sign of it. So each
read sets a ladder of alarms, whose highest to go off tells between which rungs the watermark is.
If that is not on time, finer ladders find the second.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from tidegate import frames
from tidegate.config.stream import StreamConfig
from tidegate.rules.early import ON_TIME, next_reached, reached
from tidegate.sources.events.records import Batch
from tidegate.sources.events.versions import merger_of
from tidegate.steps.events.pile import Bag, ListBag, Pile
from tidegate.steps.events.records import Seen
from tidegate.steps.events.settling import END
from tidegate.store.early import Read

_RUNGS = 16


@dataclass
class LookerState:
    first: int | None = None
    """The oldest bucket that has had an event."""
    judged: int | None = None
    """The ages that were reached by this watermark have been seen to."""
    rungs: list[int] = field(default_factory=list)
    """The times of the alarms, and then one that the watermark is known not to have reached."""
    between: list[int] = field(default_factory=list)
    """While a read is owed, the watermark is at the first of these or past it, and short of the
    second."""
    piled: list[int] = field(default_factory=lambda: [0, 0])


class Looker:
    """Adds up batches, and yields what each bucket holds as it reaches each age."""

    def __init__(
        self, stream: StreamConfig, state: LookerState, bag: Bag[Batch] | None = None
    ) -> None:
        self._stream, self._ages, self.state = stream, stream.own_early_ages, state
        self._next_age = dict(pairwise([*self._ages, stream.delay]))
        self._pile = Pile(stream, ListBag() if bag is None else bag, state.piled)

    def take(self, batch: Batch) -> Iterator[Seen]:
        state = self.state
        if state.between:
            # This batch came after the watermark moved, so there is no time for a finer ladder.
            yield from self._read()
        if self._is_wanted(batch.snap):
            self._pile.add(batch)
            if state.first is None or batch.snap < state.first:
                state.first = batch.snap
                self._await_next()

    def hear(self, rung: int, at: int) -> None:
        """Note an alarm, unless it has been set for another time since."""
        state = self.state
        if state.rungs[rung : rung + 1] == [at] and [at] >= state.between[:1]:
            state.between = [at, min(later for later in state.rungs if later > at)]

    def act(self) -> Iterator[Seen]:
        """Call this once all the alarms that went off together have been heard."""
        if not self.state.between:
            return
        low, high = self.state.between
        if low == self._next_time() or high - low == 1:
            yield from self._read()
        else:
            self.state.rungs = [low + (high - low) * n // _RUNGS for n in range(_RUNGS + 1)]

    def _read(self) -> Iterator[Seen]:
        state, stream, first = self.state, self._stream, self._next_time()
        (low, high), state.between = state.between, []
        if low >= END:
            state.judged, state.rungs = END, []
            self._pile.keep(())
            return
        # In doubt a read is older, never younger.
        at, since = low if low == first else high - 1, max(first - 1, low - stream.delay)
        have = self._pile.snaps()
        for (snap, start, end), age in reached(stream.policy, self._ages, since, low).items():
            if snap >= (state.first or 0) and at - end < self._next_age[age]:
                frame = frames.empty(stream.metrics)
                if snap in have:
                    frame = merger_of(stream).finish(self._pile.whole(snap), snap).frame
                yield Seen(Read(snap, start, end, age, "early", at), frame)
        state.judged = low
        if not all(map(self._is_wanted, have)):
            self._pile.keep(set(filter(self._is_wanted, have)))
        self._await_next()

    def _is_wanted(self, snap: int) -> bool:
        return self.state.judged is None or snap + self._ages[-1] > self.state.judged

    def _next_time(self) -> int:
        if self.state.judged is None:
            return (self.state.first or 0) + self._ages[0]
        return next_reached(self._stream.policy, self._ages, self.state.judged)

    def _await_next(self) -> None:
        at = self._next_time()
        too_late = min(ON_TIME + 1, *(later - age for age, later in self._next_age.items()))
        later = (min(END, at + too_late * 2**n) for n in range(_RUNGS - 2))
        self.state.rungs = [min(END, at), *later, END, END + 1]
