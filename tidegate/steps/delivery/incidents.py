"""The outbox of a sink that follows incidents, kept in the store."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from tidegate.errors import Fenced
from tidegate.rules.incidents import ENDS, Incident
from tidegate.sinks.incidents import IncidentOutbox, News
from tidegate.steps.delivery.targets import Target
from tidegate.store import Store, StreamRecord, identity, incidents, log, streams
from tidegate.store.leases import Lease


class StoredIncidents(IncidentOutbox):
    """Its state has `told`, the incidents whose opening the sink has and whose resolution it
    lacks; `provisional`, those of them that it takes to be so; and `at`, the real time at which
    it was last up to date."""

    def __init__(self, store: Store, target: Target, lease: Lease) -> None:
        self._store, self._target, self._lease = store, target, lease
        with store.read():
            self.newest_seq, saved = incidents.newest_seq(store), incidents.cursors(store)
            cursor = saved.get(target.cursor, log.Cursor(self.newest_seq, {"told": [], "at": 0}))
            events, unresolved = incidents.since(store, cursor.seq), incidents.unresolved(store)
            self._records = list(streams.everything(store).values())
        self._seq, self._told = cursor.seq, set(cursor.state["told"])
        self._provisional = set(cursor.state.get("provisional", ()))
        taken = [each for each in unresolved if each.id in self._told or target.hears(each)]
        news = list(_news(target, taken, events, self._told, self._provisional))
        news.sort(key=lambda each: (each.seq, each.incident.id))
        intervals = {record.id: record.config.policy.grid.usual() for record in self._records}
        super().__init__(taken, news, intervals, dict(cursor.state))
        if target.cursor not in saved:
            # From now on it misses nothing, even if it is down at first.
            with suppress(Fenced):
                self.save()

    @cached_property
    def store_id(self) -> str:
        return identity.store_id(self._store)

    def done(self, news: Sequence[News]) -> None:
        for seq, incident, resolution, _ in news:
            self._provisional.discard(incident.id)
            if resolution is None:
                self._told.add(incident.id)
                if incident.provisional:
                    self._provisional.add(incident.id)
            else:
                self._told.discard(incident.id)
                self._seq = seq
        self.written += len(news)
        self.progressed_at = time.monotonic()
        self.save()

    def finish(self) -> None:
        self._seq, self.state["at"] = self.newest_seq, time.time()
        self.save()

    def save(self) -> None:
        known = {"told": sorted(self._told), "provisional": sorted(self._provisional)}
        cursor = log.Cursor(self._seq, {**self.state, **known})
        incidents.save_cursor(self._store, self._target.cursor, cursor, self._lease)

    def concerned(self) -> list[StreamRecord]:
        """Return the streams whose status should show the sink's failure."""
        at_hand = (*self.unresolved, *(news.incident for news in self.news))
        ids = {member.stream_id for incident in at_hand for member in incident.members}
        followed = [record for record in self._records if self._target.follows(record.config)]
        return [record for record in followed if record.id in ids] or followed[:1]


def _news(
    target: Target,
    unresolved: Sequence[Incident],
    events: Sequence[incidents.Event],
    told: Collection[int],
    provisional: Collection[int],
) -> Iterator[News]:
    """An incident that opened before the events, and is only now taken, comes before them all."""
    opened = {event.incident.id: event.seq for event in events if event.what == "opened"}
    confirmed = {
        event.incident.id: event.seq for event in events[::-1] if event.what == "confirmed"
    }
    ends = [
        News(event.seq, event.incident, event.detail)
        for event in events
        if event.what in ENDS and (event.incident.id in told or target.hears(event.incident))
    ]
    for incident in (*unresolved, *(end.incident for end in ends)):
        if incident.id not in told:
            yield News(opened.get(incident.id, 0), incident)
        elif incident.id in provisional and not incident.provisional:
            yield News(confirmed.get(incident.id, 0), incident, confirms=True)
    yield from ends


def note_error(store: Store, cursor: str, ids: Collection[int], error: str | None) -> None:
    """Leave the sink's error with these streams, where their status finds it, and with no other."""
    stored = {id_: own for (id_, name), own in log.all_cursors(store).items() if name == cursor}
    for stream_id in {*ids, *stored}:
        before, wanted = stored.get(stream_id, log.Cursor()), error if stream_id in ids else None
        if before.error != wanted:
            with suppress(Fenced):
                log.save_cursor(store, stream_id, cursor, replace(before, error=wanted))
