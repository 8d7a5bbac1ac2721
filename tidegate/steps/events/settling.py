"""Does for events what a poll does for a table: collects each bucket, or gives it up.

Beam drops a row for an expired window without a word, and fires no pane for an empty one. So this
keeps state. Every batch sends a receipt, and whatever the receipts hold beyond the pane that
collected the bucket is late. The watermark passing a bucket's give-up makes it a gap.
"""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import pyarrow as pa

from tidegate.clock import utc
from tidegate.metrics import partials
from tidegate.rules.readings import Reading
from tidegate.rules.settle import State
from tidegate.steps.events.records import Batch, EventStream, Late

END = 250_000_000_000
"""A watermark that only the end of the input reaches, or a drain."""

MOST_GAPS = 10_000
"""Without a store, a longer silence is one gap with no fill: it may follow a timestamp of 1970."""

_MOST_KEPT_ROWS = 1_000
_CLOCK_RETRY = 5
_LEAPS = (0, 2**2, 2**5, 2**8, 2**11, 2**15, 2**18)


@dataclass
class OpenBucket:
    """What has come for an open bucket."""

    received: int = 0
    kept: list[Batch] = field(default_factory=list)
    """The first receipts, in case the bucket's window turns out to have expired."""
    pane: pa.Table | None = None


@dataclass
class SettlerState:
    """A stream's state. Buckets are named by their snaps."""

    first: int | None = None
    cursor: int | None = None
    """The oldest bucket that is not settled."""
    silent_since: int | None = None
    """The first of the gaps that lead up to the cursor."""
    reached: int | None = None
    """The watermark is known to have come this far."""
    judged: float | None = None
    """What was due or given up by this time has been seen to."""
    draining: bool = False
    """Whether the source has ended, so that the watermark no longer tells the time."""
    open: dict[int, OpenBucket] = field(default_factory=dict)
    collected: set[int] = field(default_factory=set)
    """The buckets beyond the cursor that have their data."""
    owed: dict[int, int] = field(default_factory=dict)
    """Rows that a collecting pane held, and whose receipts are still under way."""


class Settler:
    """Yields a `Reading` for each bucket, with its totals as `points`, and the `Late` rows.

    A waiting reading that has totals is one that a drain cut short, for the store to keep.
    """

    def __init__(self, event_stream: EventStream, state: SettlerState | None = None) -> None:
        self._event_stream, self._policy, self._grid = (
            event_stream,
            event_stream.stream.policy,
            event_stream.stream.policy.grid,
        )
        self.state = state or SettlerState(
            event_stream.cursor, event_stream.cursor, event_stream.cursor
        )

    def take(self, batch: Batch) -> Iterator[Reading | Late]:
        state, snap = self.state, batch.snap
        if state.reached != state.judged:
            # The timer that follows an alarm may be delivered after what came later.
            yield from self.settle()
        if self._is_closed(snap):
            if batch.totals is None:
                yield from self._after_closing(batch)
            return
        tally = state.open.setdefault(snap, OpenBucket())
        is_due = state.judged is not None and self._policy.due(snap) <= state.judged
        if batch.totals is None and tally.pane and tally.received >= partials.rows(tally.pane):
            yield self._late(batch)
        elif batch.totals is None:
            # While it is awake, the settler knows that a bucket which is not due is not expired.
            unsure = is_due or state.judged is None or not self._is_awake()
            if batch.events and unsure and tally.received < _MOST_KEPT_ROWS:
                tally.kept.append(batch)
            tally.received += batch.rows
        elif tally.pane is None:
            tally.pane = batch.totals
            if is_due:
                yield from self.settle()

    def reach(self, watermark: int) -> None:
        state = self.state
        state.reached = watermark if state.reached is None else max(watermark, state.reached)

    def settle(self) -> Iterator[Reading | Late]:
        """See to all that the watermark has made due."""
        state, policy, stored = self.state, self._policy, self._event_stream.stored
        if state.reached is None or (state.draining and state.reached < END):
            return
        if stored and state.reached >= END:
            yield from self._park()
            return
        now, before = self._event_stream.clock.now(), state.judged
        # A drain takes the watermark past the clock, and may do so before it is known as one.
        state.judged = horizon = min(state.reached, now) if stored else state.reached
        ready = [s for s, t in state.open.items() if t.pane and policy.due(s) <= horizon]
        if ready and state.cursor is None:
            state.first = state.cursor = state.silent_since = min(ready)
        panes = {snap: state.open[snap].pane for snap in ready}
        for snap in ready:
            yield from self._close(snap)
        state.collected.update(ready)
        readings = [self._reading(snap, State.HELD, pane) for snap, pane in panes.items()]
        readings += self._gaps(horizon, now)
        if stored:
            readings += self._newly_waiting(before, horizon)
        yield from sorted(readings, key=lambda reading: reading.snap)
        for snap in [snap for snap in state.open if self._is_closed(snap)]:
            yield from self._close(snap)

    def alarms(self) -> dict[str, int]:
        """Return the watermarks worth hearing of, by name.

        The first is when there is next something to settle. Those further on tell of a leap, which
        is then crossed in a few steps rather than a bucket at a time.
        """
        state, policy = self.state, self._policy
        times = [policy.due(s) if t.pane else policy.give_up(s) for s, t in state.open.items()]
        if self._is_awake():
            times.append(policy.due(self._first_not_due(state.judged)))
        if not times or state.draining or (state.reached or 0) >= END:
            return {}
        first = min(times)
        if state.reached is not None and first <= state.reached:
            # The clock is behind the watermark: by a little, or by ever more in a drain.
            first = state.reached + max(
                _CLOCK_RETRY, int(state.reached - self._event_stream.clock.now())
            )
        return {f"{n} on": min(END, first + self._grid.usual(n)) for n in _LEAPS}

    def _silence_limit(self) -> int | None:
        """Return the watermark at which, with no more data, the silence is too long to walk."""
        if self._event_stream.stored or self.state.silent_since is None:
            return None
        buckets = MOST_GAPS + self._policy.backfill_policy + 1
        return min(END, self._policy.due(self.state.silent_since + self._grid.usual(buckets)))

    def _is_awake(self) -> bool:
        limit, judged = self._silence_limit(), self.state.judged
        return self.state.cursor is not None and (not limit or judged is None or judged < limit)

    def _is_closed(self, snap: int) -> bool:
        state = self.state
        if snap in state.collected or (state.cursor is not None and snap < state.cursor):
            return True
        return state.judged is not None and self._policy.give_up(snap) <= state.judged

    def _gaps(self, horizon: float, now: float) -> Iterator[Reading]:
        """Move the cursor past the buckets that are settled, and yield the empty ones."""
        state, policy = self.state, self._policy
        later = sorted(state.collected, reverse=True)
        while (snap := state.cursor) is not None:
            limit = self._silence_limit() or END
            # A bucket with a receipt is not empty: its pane is under way.
            overtaken = later and policy.on_newer_data == "advance" and snap not in state.open
            if later and snap == later[-1]:
                state.collected.remove(later.pop())
                state.cursor = state.silent_since = self._grid.after(snap)
            elif later and policy.due(later[-1]) > limit:
                end = policy.bucket(later[-1]).start
                gap = self._reading(snap, State.GAP)
                yield replace(gap, following=later[-1], end=end, fill="none")
                state.cursor = later[-1]
            elif overtaken or policy.give_up(snap) <= horizon:
                # The end of the input is no sign that later buckets were empty.
                if not later and (horizon >= limit or policy.give_up(snap) > now):
                    return
                yield self._reading(snap, State.GAP)
                state.cursor = self._grid.after(snap)
            else:
                return

    def _first_not_due(self, at: float | None) -> int:
        cursor = self.state.cursor or 0
        return cursor if at is None else max(cursor, self._grid.after(self._policy.last_due(at)))

    def _newly_waiting(self, before: float | None, horizon: float) -> Iterator[Reading]:
        for snap in self._grid.snaps(self._first_not_due(before), self._first_not_due(horizon)):
            if snap not in self.state.collected:
                yield self._reading(snap, State.WAITING)

    def _park(self) -> Iterator[Reading | Late]:
        for snap, tally in sorted(self.state.open.items()):
            if tally.pane:
                yield self._reading(snap, State.WAITING, tally.pane)
            yield from self._close(snap)

    def _close(self, snap: int) -> Iterator[Late]:
        """Forget an open bucket, and square its receipts with its pane."""
        tally = self.state.open.pop(snap)
        left = tally.received - (partials.rows(tally.pane) if tally.pane else 0)
        if left < 0:
            self.state.owed[snap] = -left
        elif tally.pane is None:
            yield from map(self._late, tally.kept)
            left -= sum(batch.rows for batch in tally.kept)
        if left > 0:
            yield self._late(Batch(snap, left))

    def _after_closing(self, receipt: Batch) -> Iterator[Late]:
        owed = self.state.owed.pop(receipt.snap, 0)
        if owed > receipt.rows:
            self.state.owed[receipt.snap] = owed - receipt.rows
        elif owed < receipt.rows:
            yield self._late(Batch(receipt.snap, receipt.rows - owed) if owed else receipt)

    def _late(self, receipt: Batch) -> Late:
        _, start, end = self._policy.bucket(receipt.snap)
        judged = self.state.judged
        if judged is not None and self._policy.give_up(receipt.snap) <= judged:
            reason = "its bucket was past its give-up time"
        else:
            reason = "its bucket was closed already"
        events = tuple(pickle.loads(receipt.events)) if receipt.events else ()
        return Late(utc(start), utc(end), receipt.rows, reason, events)

    def _reading(self, snap: int, state: State, pane: pa.Table | None = None) -> Reading:
        first = snap if self.state.first is None else self.state.first
        return reading_of(self._event_stream, snap, first, state, pane)


def reading_of(
    event_stream: EventStream, snap: int, cursor: int, state: State, pane: pa.Table | None
) -> Reading:
    stream = event_stream.stream
    _, start, end = stream.policy.bucket(snap)
    return Reading(
        str(event_stream.stream_id) if event_stream.stored else stream.name,
        "live",
        *(snap, stream.policy.grid.after(snap), cursor),
        state=state,
        start=start,
        end=end,
        rows=partials.rows(pane) if pane else 0,
        points=pane,
        # The store fills its own gaps.
        fill="none" if event_stream.stored else stream.fill,
    )
