"""The symptoms that a stream's recent buckets show: anomalies, and rows that are missing."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from tidegate.rules import episodes, phrases, spans
from tidegate.rules.episodes import Episode, holds
from tidegate.rules.lanes import Lane
from tidegate.rules.settle import Entry, State
from tidegate.rules.spans import END, Span
from tidegate.rules.symptoms import ANOMALY, MISSING, Symptom
from tidegate.steps.incidents.memory import Memory
from tidegate.store import Store, StreamRecord, ledger, log
from tidegate.store.mutes import Mute


@dataclass
class Shown:
    memory: Memory
    standing: list[Symptom] = field(default_factory=list)
    passed: list[Symptom] = field(default_factory=list)
    """They came and went since the last look."""
    repaired: list[int] = field(default_factory=list)
    """The buckets that a repair has put right, or found wrong."""
    end: str = ""
    """Why the episode is over, if it is."""


class Look:
    """One look at a stream's recent buckets. Only those of live collection or a repair are news."""

    def __init__(
        self, store: Store, record: StreamRecord, mutes: Sequence[Mute], now: float
    ) -> None:
        self._store, self._record, self._mutes = store, record, mutes
        self._grid = record.config.policy.grid
        self._first = episodes.first_recent(record.config.policy, now)
        self._entries = ledger.entries(store, record.id, self._first)
        self._filled = [entry.snap for entry in self._entries if entry.rows and not entry.unmet]
        allowed = record.config.allow_empty
        self._empty = [e for e in self._entries if e.unmet or not (e.rows or allowed)]
        """Those whose rows are missing: all, or else the ones that `complete_when` awaits."""
        self._anomalous = [e for e in self._entries if e.rows and e.anomalies]
        self._muted = self._runs(e.snap for e in self._entries if self._is_muted(e))
        self._judged = [e.snap for e in self._entries if e.published and (e.rows or allowed)]

    def shown(self, memory: Memory, overdue: Collection[int], *, dry: bool, scored: bool) -> Shown:
        """`dry` says that the source has dried up, and `scored` that no bucket awaits its band."""
        before = memory.episode
        memory, live, repaired = self._taken_in(memory)
        memory, cleared = self._put_right(memory)
        empty = self._newly_empty(memory, [*live, *repaired], overdue, dry=dry)
        flagged = self._newly_anomalous(memory, [*live, *repaired])
        episode, anomalous, series = self._with_anomalies(
            memory.episode, flagged, cleared, repaired
        )
        episode = episode.grown(self._grid, anomalous, [entry.snap for entry in empty], series)
        revealed = [s for s in (*anomalous, *(e.snap for e in empty)) if holds(repaired, s)]
        if not before.buckets and (revealed or any(not entry.published for entry in empty)):
            # Later buckets were there before it was known, so they do not show that it is over.
            episode = replace(episode, held_through=max(self._filled, default=-END))
        known = {entry.snap for entry in self._anomalous}
        slight = {snap for snap in known if holds(memory.slight, snap)}.union(flagged) - {
            *anomalous
        }
        memory = replace(
            memory,
            anomalous=self._runs(known - slight),
            slight=self._runs(slight),
            empty=spans.merge([*memory.empty, *self._runs(e.snap for e in empty)]),
        )
        changed = [*revealed, *(snap for snap in cleared if holds(repaired, snap))]
        shown = Shown(memory, repaired=sorted(changed))
        is_missing = episode.is_missing(self._filled)
        is_anomalous = episode.is_anomalous(self._grid, self._judged)
        if not scored and before.anomalous and not episode.empty:
            is_anomalous = bool(episode.anomalous)
        if is_anomalous or anomalous:
            (shown.standing if is_anomalous else shown.passed).append(self._anomaly(episode))
        given_up = (e.snap for e in self._empty if e.partial and holds(live, e.snap))
        if is_missing or empty or any(holds(episode.empty, snap) for snap in given_up):
            (shown.standing if is_missing else shown.passed).append(self._missing(episode))
        if not shown.standing and (before.buckets or episode.buckets):
            shown.end = self._why_over(before, episode, repaired=bool(changed))
            episode = episode.over(max(self._filled, default=self._first))
        shown.memory = replace(memory, episode=episode)
        return shown

    @property
    def _allows_empty(self) -> bool:
        return self._record.config.allow_empty

    def _runs(self, snaps: Iterable[int]) -> list[Span]:
        return spans.runs(self._grid, snaps)

    def _is_muted(self, entry: Entry) -> bool:
        return any(mute.covers(entry.start, entry.end) for mute in self._mutes)

    def _taken_in(self, memory: Memory) -> tuple[Memory, list[Span], list[Span]]:
        """Follow the log, and return the buckets that are new and those that were repaired."""
        record, live, repaired, owed = self._record, [], [], list(memory.revised)
        for change in log.since(self._store, record.id, memory.seq, record.seq):
            if change.span.hi <= self._first:
                continue
            if change.lane is Lane.LIVE:
                live.append(change.span)
            elif change.kind == "score":
                # New settings or a verdict may flag a bucket that was healthy in its time.
                live = spans.subtract(live, [change.span])
            if change.kind == "revise":
                repaired.append(change.span)
                owed += [change.span] * record.config.is_scored
            elif change.kind == "score" and owed:
                left = spans.subtract(owed, [change.span])
                repaired += spans.subtract(owed, left)
                owed = left
        owed = spans.subtract(owed, [Span(-END, self._first)])
        return replace(memory, seq=record.seq, revised=owed), spans.merge(live), repaired

    def _put_right(self, memory: Memory) -> tuple[Memory, list[int]]:
        """Forget the recent buckets that are no longer wrong or no longer there, and name them."""
        recent, old = [Span(self._first, END)], [Span(-END, self._first)]
        calm = spans.subtract(recent, self._runs(e.snap for e in self._anomalous))
        filled = spans.subtract(recent, self._runs(e.snap for e in self._empty))
        filled += old * self._allows_empty
        cleared = [
            e.snap
            for e in self._entries
            if (holds(memory.anomalous, e.snap) and holds(calm, e.snap))
            or (holds(memory.empty, e.snap) and holds(filled, e.snap))
        ]
        is_back = memory.excused is not None and max(self._filled, default=-END) >= memory.excused
        after = replace(
            memory,
            # A period may be written into the file only once it has paged someone.
            episode=memory.episode.without([*calm, *self._muted], [*filled, *self._muted]),
            empty=spans.subtract(memory.empty, [*old, *filled]),
        )
        if is_back:
            first_back = min(snap for snap in self._filled if snap >= (memory.excused or 0))
            excused = Span(max(memory.excused or 0, self._first), first_back)
            after = replace(after, excused=None, empty=spans.merge([*after.empty, excused]))
        return after, cleared

    def _newly_empty(
        self, memory: Memory, news: Sequence[Span], overdue: Collection[int], *, dry: bool
    ) -> list[Entry]:
        gaps = [entry for entry in self._empty if entry.state is State.GAP]
        dried = {e.snap for e in gaps[-1:] if dry and e.snap > max(self._filled, default=-END)}
        closed = (e.snap for e in self._empty if e.state is State.GAP or e.partial)
        known = {snap for snap in closed if holds(news, snap)}.union(overdue, dried)
        new = [
            entry
            for entry in self._empty
            if entry.snap in known
            and not (holds(memory.empty, entry.snap) or self._is_muted(entry))
            if memory.excused is None or entry.snap < memory.excused
        ]
        if not new or (memory.episode.empty and memory.episode.is_missing(self._filled)):
            return new
        lately = ledger.within(self._record.id, new[0].snap - episodes.LEARNT_FROM, new[0].snap)
        past = set(ledger.snaps(self._store, self._record.id, lately, ledger.IS_GAP))
        for at, entry in enumerate(new):
            is_flagged = entry.anomalies or entry.unmet or entry.snap in dried
            if is_flagged or not episodes.is_usually_empty(self._grid, entry.snap, past):
                return new[at:]
        return []

    def _newly_anomalous(self, memory: Memory, news: Sequence[Span]) -> list[int]:
        def is_aftermath(snap: int) -> bool:
            # The first bucket after a stop is partial, or has the backlog, and may be scored late.
            return not memory.episode.buckets and holds(memory.empty, self._grid.step(snap, -1))

        return [
            entry.snap
            for entry in self._anomalous
            if holds(news, entry.snap) and not holds(memory.anomalous, entry.snap)
            if not (self._is_muted(entry) or is_aftermath(entry.snap))
        ]

    def _with_anomalies(
        self, episode: Episode, flagged: list[int], cleared: list[int], repaired: Sequence[Span]
    ) -> tuple[Episode, list[int], list[str]]:
        """Return the episode with its lead, the flagged buckets that count, and their series."""
        own = [entry.snap for entry in self._anomalous if holds(episode.anomalous, entry.snap)]
        again = own if cleared or any(holds(repaired, snap) for snap in own) else []
        if again or not episode.anomalous:
            episode = replace(episode, lead=None, lost=())
        if not (flagged or again or episode.lost):
            return episode, [], []
        from tidegate.steps.incidents import anomalies

        found = anomalies.read(self._store, self._record, episode, [*again, *flagged])
        episode = anomalies.taken_in(self._store, self._record, episode, found)
        if episode.lost and self._judged:
            lost = anomalies.still_lost(self._store, self._record, episode.lost, self._judged[-1])
            episode = replace(episode, lost=lost)
        series = {anomalies.name(p) for points in found.values() for p in points}
        return episode, [snap for snap in flagged if snap in found], sorted(series)

    def _anomaly(self, episode: Episode) -> Symptom:
        count, lead = spans.count(self._grid, episode.anomalous), episode.lead
        said = [lead.text] if lead else []
        if count > 1 or not lead:
            said.append(f"There are anomalies in {self._period(episode.anomalous)}.")
        return Symptom(
            ANOMALY,
            " ".join(said),
            grave=count >= episodes.LASTING,
            causes=lead.causes if lead else (),
            buckets=episode.buckets,
            subject=lead.subject if lead else {},
        )

    def _missing(self, episode: Episode) -> Symptom:
        short = [e for e in self._empty if e.unmet and holds(episode.empty, e.snap)]
        none = spans.subtract(episode.empty, self._runs(entry.snap for entry in short))
        said = [f"No rows came for {self._period(none)}."] if none else []
        for state, own in (
            ("partial", [entry for entry in short if entry.partial]),
            ("partial so far", [entry for entry in short if not entry.partial]),
        ):
            if own:
                period = self._period(self._runs(entry.snap for entry in own))
                said.append(f"The data is {state} for {period}: {own[-1].unmet}.")
        return Symptom(MISSING, " ".join(said), buckets=episode.buckets)

    def _period(self, some: Sequence[Span]) -> str:
        first, last = (
            phrases.when(self._grid, self._record.config.policy.bucket(snap).start)
            for snap in (some[0].lo, self._grid.step(some[-1].hi, -1))
        )
        count = spans.count(self._grid, some)
        return first if count == 1 else f"{count:,} buckets, from {first} to {last}"

    def _why_over(self, before: Episode, after: Episode, *, repaired: bool) -> str:
        if repaired and not after.buckets:
            return "A repair has put its buckets right."
        ongoing = [e.snap for e in self._anomalous if e.snap in self._judged[-1:]]
        is_covered = before.buckets and not spans.subtract(before.buckets, self._muted)
        if is_covered or any(holds(self._muted, snap) for snap in ongoing):
            return "Its buckets are muted."
        if (before.empty or after.empty) and self._filled and not self._allows_empty:
            return "Rows are back."
        if after.lost:
            return "Some series still have no rows, and are taken to have ended."
        if after.anomalous:
            return "The values are within their bands again."
        return "Its buckets no longer count as wrong."
