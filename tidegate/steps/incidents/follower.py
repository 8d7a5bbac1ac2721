"""One pass over some streams: see what is wrong with each, then change the incidents at one go."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from tidegate.config.site import Site
from tidegate.errors import Fenced, StoreError, describe
from tidegate.rules import phrases
from tidegate.rules.durations import HOUR
from tidegate.rules.episodes import first_recent, holds
from tidegate.rules.incidents import ENDS, Board, Incident, Member
from tidegate.rules.symptoms import ANOMALY, MISSING, Symptom
from tidegate.steps import scoring
from tidegate.steps.delivery.targets import problems_for, targets
from tidegate.steps.delivery.watch import overdue
from tidegate.steps.incidents import actions, early, health
from tidegate.steps.incidents.buckets import Look, Shown
from tidegate.steps.incidents.memory import Memory
from tidegate.steps.problems import DRY, SINK
from tidegate.store import Store, StreamRecord, incidents, ledger, log, mutes, streams
from tidegate.store.incidents import CURSOR

_MOST_LAG = 200
"""A healthy stream's cursor is moved only after so many changes."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Seen:
    record: StreamRecord
    before: log.Cursor
    after: log.Cursor
    shown: Shown
    symptoms: Sequence[Symptom]

    def tell(self, board: Board) -> None:
        record, end = self.record, self.shown.end or "It has cleared."
        stream = Member(record.id, record.name, list(record.config.tags))
        related = max(HOUR, record.config.policy.grid.usual(2))
        if self.shown.passed:
            board.report(stream, [*self.symptoms, *self.shown.passed], related, end)
        board.report(stream, self.symptoms, related, end)


def behind(
    site: Site, store: Store, records: Collection[StreamRecord], now: float, *, at_once: bool
) -> set[int]:
    """Return the ids of the streams for which `follow` has work."""
    with store.read():
        return {seen.record.id for seen in _news(site, store, records, now, at_once, guess=True)}


def follow(
    site: Site, store: Store, records: Collection[StreamRecord], now: float, *, at_once: bool = True
) -> list[str]:
    """Open, grow and resolve the streams' incidents, and return what failed in doing so.

    With `at_once`, a failed read counts without being tried again.
    """
    actions.retire(store, now)
    with store.read():
        news = list(_news(site, store, records, now, at_once))
    if news:
        with incidents.writing(store):
            _apply(store, news, now)
    return [f"{seen.record.name}: {seen.after.error}" for seen in news if seen.after.error]


def await_sinks(store: Store) -> bool:
    """Whether a sink's failure keeps an incident open."""
    return any(SINK in m.standing for each in incidents.unresolved(store) for m in each.members)


def _news(
    site: Site,
    store: Store,
    records: Collection[StreamRecord],
    now: float,
    at_once: bool,
    guess: bool = False,
) -> Iterator[_Seen]:
    """Yield what changes anything. A `guess` takes trouble in the log as news, unread.

    A healthy stream has no query of its own.
    """
    ids = {record.id for record in records}
    records = [r for r in streams.everything(store).values() if r.id in ids and r.config.enabled]
    if not records:
        return
    wrong, unsettled = problems_for(targets(site), store, records, now), ledger.open_to_live(store)
    cursors, troubled = log.all_cursors(store), incidents.troubled(store)
    unresolved, muted = incidents.unresolved(store), mutes.periods(store, records)
    involved = {m.stream_id: m.name for each in unresolved for m in each.members if m.standing}
    unscored = scoring.behind(store, [r for r in records if r.id in involved]) if involved else ()
    for record in records:
        before = cursors.get((record.id, CURSOR), log.Cursor())
        memory, error = Memory.of(before), None
        if guess and record.id in troubled:
            yield _Seen(record, before, before, Shown(memory), ())
            continue
        # While reads fail, no bucket is known to be empty.
        waiting = () if record.error else overdue(record, unsettled.get(record.id, ()), None, now)
        late = [entry.snap for entry in waiting]
        dry = record.polled_at is not None and any(p.kind == DRY for p in wrong[record.id])
        shown = Shown(memory)
        if record.id in troubled or memory.watches_buckets or late or dry:
            try:
                look = Look(store, record, muted[record.id], now)
                shown = look.shown(memory, late, dry=dry, scored=record.name not in unscored)
            except StoreError:
                raise
            except Exception as failure:
                error = f"its incidents could not be updated: {describe(failure)}"
                shown.standing = [Symptom(ANOMALY, ""), Symptom(MISSING, "")]
        elif record.seq - memory.seq >= _MOST_LAG:
            shown.memory = replace(memory, seq=record.seq)
        if record.config.early or memory.warned:
            warnings = cursors.get((record.id, early.CURSOR), log.Cursor())
            is_judged = record.name not in unscored and not error
            early.add_to(shown, record, warnings, muted[record.id], now, scored=is_judged)
        is_muted = mutes.running(muted[record.id], now) is not None
        own = health.unexplained(record, wrong[record.id], involved.values())
        found, courses = health.symptoms(
            record, own, memory.courses, now, muted=is_muted, at_once=at_once
        )
        is_quiet = not (courses or memory.courses or record.id in involved)
        if is_quiet and shown.memory is memory and error == before.error:
            continue
        after = replace(replace(shown.memory, courses=courses).cursor(), error=error)
        seen = _Seen(record, before, after, shown, [*shown.standing, *found])
        seen.tell(board := Board(unresolved, 0, now))
        if after != before or board.changes():
            yield seen


def _apply(store: Store, news: Sequence[_Seen], now: float) -> None:
    board, taken = Board(incidents.unresolved(store), incidents.next_id(store), now), {}
    for seen in news:
        with suppress(Fenced):
            stream_id = streams.lock(store, seen.record.id, seen.record.generation).id
            # Otherwise another process has come between, and has seen at least as much.
            if log.cursor(store, stream_id, CURSOR) == seen.before:
                log.save_cursor(store, stream_id, CURSOR, seen.after)
                seen.tell(board)
                taken[stream_id] = seen
    changes = {incident.id: (incident, happened) for incident, happened in board.changes()}
    for seen in taken.values():
        for incident, note in _repairs(store, seen, changes, now):
            happened = changes.setdefault(incident.id, (incident, []))[1]
            is_new = happened[:1] and happened[0][0] == "opened"
            happened.insert(1 if is_new else 0, ("repaired", note))
    for incident, happened in changes.values():
        incidents.save(store, incident, happened, now)
        if incident.verdict == "confirmed":
            actions.teach(store, incident)
        for what, detail in happened:
            # A failure is logged by the step that meets it.
            if what in ENDS or (what == "opened" and incident.kind != "health"):
                names = phrases.short(", ".join(incident.streams))
                _log.info("%s: incident %s %s. %s", names, incident.id, what, detail)


def _repairs(
    store: Store, seen: _Seen, changes: Mapping[int, tuple[Incident, object]], now: float
) -> Iterator[tuple[Incident, str]]:
    """Yield the incidents, open or not, whose buckets a repair has changed."""
    if not seen.shown.repaired:
        return
    record, policy = seen.record, seen.record.config.policy
    lately = incidents.resolved_since(store, first_recent(policy, now))
    versions = [*lately, *incidents.unresolved(store), *(each for each, _ in changes.values())]
    notes = {}
    for incident in (each for each in versions if each.member(record.id)):
        if own := [snap for snap in seen.shown.repaired if holds(incident.buckets, snap)]:
            first = phrases.when(policy.grid, policy.bucket(own[0]).start)
            notes[incident.id] = incident, f"A repair changed {len(own):,} bucket(s), from {first}."
    yield from notes.values()
