"""Does for events what a poll does for a table: collects each bucket, or gives it up.

Beam drops a row for an expired window without a word, and fires no pane for an empty one. So this
keeps state. It adds up a bucket's panes until the bucket closes. Every batch is also counted in a
*receipt*, which goes round the windows, and whatever the receipts hold beyond those panes is late.
The watermark passing a bucket's give-up makes it a gap.
"""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import pyarrow as pa

from tidegate.clock import utc
from tidegate.frames import ROWS
from tidegate.metrics import partials
from tidegate.rules.readings import Reading
from tidegate.rules.settle import State
from tidegate.sources.events.records import Batch
from tidegate.sources.events.versions import may_count
from tidegate.steps.events.pile import Bag, ListBag, Pile
from tidegate.steps.events.records import EventStream, Late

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
    """The receipts that may turn out to be late, with their events."""
    pane: pa.Table | None = None
    """Its panes so far, merged. With a key, only their number of events: the pile has the rest."""
    changed_at: float = 0
    """The first wave that saw its newest pane, from which `wait` counts."""
    empty: bool = False
    """Whether it has panes, but each key's winner is known to fail `where`."""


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
    piled: list[int] = field(default_factory=lambda: [0, 0])
    """The sizes that the `Pile` keeps of itself."""


class Settler:
    """Yields a `Reading` for each bucket, with its totals as `points`, and the `Late` rows.

    A waiting reading that has totals is one that a drain cut short, for the store to keep, unless
    it is `standing`. With a key, `bag` holds the open buckets' versions apart from `state`.
    """

    def __init__(
        self,
        event_stream: EventStream,
        state: SettlerState | None = None,
        bag: Bag[Batch] | None = None,
    ) -> None:
        self._event_stream, self._policy, self._grid = (
            event_stream,
            event_stream.stream.policy,
            event_stream.stream.policy.grid,
        )
        self.state = state or SettlerState(
            event_stream.cursor, event_stream.cursor, event_stream.cursor
        )
        stream, self._pile = event_stream.stream, None
        if stream.unique_key:
            self._pile = Pile(stream, ListBag() if bag is None else bag, self.state.piled)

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
        if batch.totals is None:
            # While it is awake, the settler knows that a bucket which is not due is not expired.
            unsure = is_due or batch.late or state.judged is None or not self._is_awake()
            unsure |= tally.pane is not None and tally.received >= partials.rows(tally.pane)
            if batch.events and unsure and sum(b.rows for b in tally.kept) < _MOST_KEPT_ROWS:
                tally.kept.append(batch)
            tally.received += batch.rows
        elif not self._has_rows(snap) or not batch.late or self._policy.wait:
            self._add(tally, batch)
            if is_due:
                yield from self.settle()

    def reach(self, watermark: int) -> None:
        state = self.state
        state.reached = watermark if state.reached is None else max(watermark, state.reached)

    def settle(self) -> Iterator[Reading | Late]:
        """See to all that the watermark has made due."""
        before = len(self.state.open)
        yield from self._settle()
        if self._pile and len(self.state.open) < before:
            self._pile.keep(self.state.open)

    def _settle(self) -> Iterator[Reading | Late]:
        state, policy, stored = self.state, self._policy, self._event_stream.stored
        if state.reached is None or (state.draining and state.reached < END):
            return
        if stored and state.reached >= END:
            yield from self._park()
            return
        now, before = self._event_stream.clock.now(), state.judged
        # A drain takes the watermark past the clock, and may do so before it is known as one.
        state.judged = horizon = min(state.reached, now) if stored else state.reached
        due = [s for s in state.open if self._has_rows(s) and policy.due(s) <= horizon]
        if self._pile:
            for snap in due:
                if state.cursor is None or self._closes_at(snap) <= horizon:
                    state.open[snap].empty = not self._pile.counts(snap)
            due = list(filter(self._has_rows, due))
        if due and state.cursor is None:
            state.first = state.cursor = state.silent_since = min(due)
        ready = [snap for snap in due if self._closes_at(snap) <= horizon]
        panes = {snap: self._whole(snap) for snap in ready}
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
        judged = -END if state.judged is None else int(state.judged)
        times = [self._closes_at(snap) for snap in state.open]
        if self._is_awake():
            times.append(policy.due(self._first_not_due(state.judged)))
        if policy.wait:
            # A late pane's time is known only as closely as the watermark is followed.
            unsettled = [*state.open, *([state.cursor or 0] if self._is_awake() else [])]
            dues = map(policy.due, unsettled)
            times += [due if due > judged else judged + policy.wave for due in dues]
        if not times or state.draining or (state.reached or 0) >= END:
            return {}
        first = min(times)
        if state.reached is not None and first <= state.reached:
            # The clock is behind the watermark: by a little, or by ever more in a drain.
            first = state.reached + max(
                _CLOCK_RETRY, int(state.reached - self._event_stream.clock.now())
            )
        leaps = {f"{n} on": self._grid.usual(n) for n in _LEAPS}
        leaps |= {f"{n} waves on": n * policy.wave for n in _LEAPS[1:5] if policy.wait}
        return {name: min(END, first + seconds) for name, seconds in leaps.items()}

    def _add(self, tally: OpenBucket, pane: Batch) -> None:
        policy, stream = self._policy, self._event_stream.stream
        if self._pile:
            self._pile.add(pane)
            tally.empty = not (self._has_rows(pane.snap) or may_count(pane.totals))
            events = pane.rows + (partials.rows(tally.pane) if tally.pane else 0)
            tally.pane = pa.table({ROWS: [events]})
        else:
            merge = partials.Partials(stream.parsed_metrics, stream.max_series).merge
            tally.pane = pane.totals if tally.pane is None else merge([tally.pane, pane.totals])
        due = policy.due(pane.snap)
        seen_at = max(due, self.state.judged or due) + policy.wave if pane.late else due
        tally.changed_at = max(seen_at, tally.changed_at or seen_at)

    def _whole(self, snap: int) -> pa.Table | None:
        pane = self.state.open[snap].pane if snap in self.state.open else None
        return self._pile.whole(snap) if self._pile and pane else pane

    def _closes_at(self, snap: int) -> int:
        """Return when an open bucket is collected or given up, if nothing more comes."""
        policy, tally = self._policy, self.state.open[snap]
        if not self._has_rows(snap):
            return policy.give_up(snap)
        if policy.wait is None:
            return policy.due(snap)
        limit = policy.due(snap) + (policy.max_wait or policy.lateness)
        return min(limit, int(tally.changed_at) + policy.quiet_spell)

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
        given_up = state.judged is not None and self._policy.give_up(snap) <= state.judged
        return given_up and not self._has_rows(snap)

    def _has_rows(self, snap: int) -> bool:
        tally = self.state.open.get(snap)
        return tally is not None and tally.pane is not None and not tally.empty

    def _seems_empty(self, snap: int) -> bool:
        """A bucket with more receipts than its panes hold is not: a pane is under way."""
        tally = self.state.open.get(snap)
        return tally is None or (tally.empty and tally.received <= partials.rows(tally.pane))

    def _without_rows(self, snap: int, state: State) -> Reading:
        """Versions that fail `where` go to the store, as they may replace an earlier job's."""
        tally = self.state.open.get(snap)
        if not (self._event_stream.stored and tally and tally.empty):
            return self._reading(snap, state)
        return replace(self._reading(snap, state, self._whole(snap)), standing=True)

    def _gaps(self, horizon: float, now: float) -> Iterator[Reading]:
        """Move the cursor past the buckets that are settled, and yield the empty ones."""
        state, policy = self.state, self._policy
        later = sorted(state.collected, reverse=True)
        while (snap := state.cursor) is not None:
            limit = self._silence_limit() or END
            overtaken = later and policy.on_newer_data == "advance" and self._seems_empty(snap)
            if later and snap == later[-1]:
                state.collected.remove(later.pop())
                state.cursor = state.silent_since = self._grid.after(snap)
            elif self._has_rows(snap):
                return
            elif later and policy.due(later[-1]) > limit:
                yield self._silence(snap, later[-1])
            elif not overtaken and policy.give_up(snap) > horizon:
                return
            elif not later and (horizon >= limit or policy.give_up(snap) > now):
                # The end of the input is no sign that later buckets were empty.
                return
            elif snap > now:
                # Nothing is filled past the clock.
                all_gone = policy.give_up(self._grid.step(later[-1], -1)) <= horizon
                yield self._silence(snap, later[-1] if all_gone else self._grid.after(snap))
            else:
                yield self._without_rows(snap, State.GAP)
                state.cursor = self._grid.after(snap)

    def _silence(self, snap: int, until: int) -> Reading:
        """Move the cursor to `until`, or a bucket with rows before it, by one gap with no fill."""
        self.state.cursor = until = min(
            [until, *(s for s in self.state.open if s > snap and self._has_rows(s))]
        )
        end = self._policy.bucket(until).start
        return replace(self._reading(snap, State.GAP), following=until, end=end, fill="none")

    def _first_not_due(self, at: float | None) -> int:
        cursor = self.state.cursor or 0
        return cursor if at is None else max(cursor, self._grid.after(self._policy.last_due(at)))

    def _newly_waiting(self, before: float | None, horizon: float) -> Iterator[Reading]:
        for snap in self._grid.snaps(self._first_not_due(before), self._first_not_due(horizon)):
            if snap not in self.state.collected:
                yield self._without_rows(snap, State.WAITING)

    def _park(self) -> Iterator[Reading | Late]:
        for snap, tally in sorted(self.state.open.items()):
            if tally.pane:
                yield self._reading(snap, State.WAITING, self._whole(snap))
            yield from self._close(snap)

    def _close(self, snap: int) -> Iterator[Late]:
        """Forget an open bucket, and square its receipts with its pane."""
        tally = self.state.open.pop(snap)
        left = tally.received - (partials.rows(tally.pane) if tally.pane else 0)
        if left < 0:
            self.state.owed[snap] = -left
        late: list[Batch] = []
        while tally.kept and tally.kept[-1].rows <= left:
            late.insert(0, tally.kept.pop())
            left -= late[0].rows
        yield from map(self._late, late)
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
