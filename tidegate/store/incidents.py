"""Incidents, and the one log of what happened to them, which sinks follow."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, delete, func, insert, or_, select

from tidegate.errors import Fenced
from tidegate.rules.incidents import Incident, Member, What
from tidegate.rules.spans import Span
from tidegate.store import leases, schema
from tidegate.store.database import Store, upsert
from tidegate.store.log import Cursor
from tidegate.store.schema import changes, incident_cursors, incidents, ledger, meta, streams
from tidegate.store.schema import incident_events as events

CURSOR = "incidents"

_LAST_ID, _LAST_SEQ = "last_incident", "last_incident_event"
_AS_JSON = ("causes", "members", "buckets")


class Event(NamedTuple):
    seq: int
    """Rises in the order of commits, over all incidents."""
    at: float
    what: What
    detail: str
    incident: Incident
    """As it is now, which may be resolved."""


@contextmanager
def writing(store: Store) -> Iterator[Connection]:
    """Open a write that has all incidents to itself. Take any stream's lock after this one."""
    with store.write() as db:
        store.lock(db, CURSOR)
        yield db


def get(store: Store, incident_id: int) -> Incident | None:
    return next(iter(_select(store, incidents.c.id == incident_id)), None)


def everything(store: Store) -> list[Incident]:
    return _select(store)


def unresolved(store: Store) -> list[Incident]:
    return _select(store, incidents.c.resolved.is_(None))


def resolved_since(store: Store, at: float) -> list[Incident]:
    return _select(store, incidents.c.resolved >= at)


def since(store: Store, seq: int) -> list[Event]:
    """Return what has happened after event number `seq`, in order."""
    return _events(store, events.c.seq > seq)


def history(store: Store, incident_id: int) -> list[Event]:
    return _events(store, events.c.incident_id == incident_id)


def newest_seq(store: Store) -> int:
    with store.read() as db:
        return _counter(db, _LAST_SEQ)


def next_id(store: Store) -> int:
    """Return the id for a new incident. None is used twice. The caller is `writing`."""
    with store.read() as db:
        return _counter(db, _LAST_ID) + 1


def save(
    store: Store, incident: Incident, happened: Iterable[tuple[What, str]], now: float
) -> None:
    """Store an incident, and log what has happened to it."""
    row = asdict(incident)
    with writing(store) as db:
        upsert(db, incidents, [row | {name: json.dumps(row[name]) for name in _AS_JSON}])
        seq = _counter(db, _LAST_SEQ)
        for what, detail in happened:
            seq += 1
            event = {"incident_id": incident.id, "at": now, "what": what, "detail": detail}
            db.execute(insert(events).values(seq=seq, **event))
        counters = {_LAST_SEQ: seq, _LAST_ID: max(incident.id, _counter(db, _LAST_ID))}
        upsert(db, meta, [{"key": key, "value": str(n)} for key, n in counters.items()])


def cursors(store: Store) -> dict[str, Cursor]:
    """Return, by name, each follower's place among the events."""
    with store.read() as db:
        rows = db.execute(select(incident_cursors))
        return {row.name: Cursor(row.seq, json.loads(row.state)) for row in rows}


def save_cursor(store: Store, name: str, new: Cursor, lease: leases.Lease | None = None) -> None:
    """Raises `Fenced` if the lease is no longer held."""
    row = {"name": name, "seq": new.seq, "state": json.dumps(dict(new.state))}
    with store.write() as db:
        if lease and not leases.renew(store, lease):
            raise Fenced(f"The lease on {name} lapsed.")
        upsert(db, incident_cursors, [row])


def troubled(store: Store) -> set[int]:
    """Return the streams that have a repair, or a bucket that is wrong, after their cursor."""
    seen = select(schema.cursors.c.seq).filter_by(stream_id=streams.c.id, name=CURSOR)
    seq = func.coalesce(seen.correlate(streams).scalar_subquery(), 0)
    changed = select(ledger.c.snap).where(
        ledger.c.stream_id == changes.c.stream_id,
        ledger.c.snap >= changes.c.lo,
        ledger.c.snap < changes.c.hi,
    )
    kinds = (schema.IS_ANOMALOUS, schema.IS_GAP, schema.IS_PARTIAL)
    unusual = (changed.where(each).exists() for each in kinds)
    news = select(changes.c.seq).where(changes.c.stream_id == streams.c.id, changes.c.seq > seq)
    news = news.where(or_(changes.c.kind == "revise", *unusual))
    with store.read() as db:
        return set(db.scalars(select(streams.c.id).where(news.exists())))


def prune(store: Store, stream_id: int, before: float) -> None:
    """Remove a stream's own incidents that were resolved before a time, once sinks know of that."""
    old = _select(store, incidents.c.resolved < before)
    if own := {each.id for each in old if each.member(stream_id) and len(each.members) == 1}:
        passed = min((cursor.seq for cursor in cursors(store).values()), default=newest_seq(store))
        with store.write() as db:
            own -= set(db.scalars(select(events.c.incident_id).where(events.c.seq > passed)))
            db.execute(delete(events).where(events.c.incident_id.in_(own)))
            db.execute(delete(incidents).where(incidents.c.id.in_(own)))


def _counter(db: Connection, key: str) -> int:
    return int(db.scalar(select(meta.c.value).filter_by(key=key)) or 0)


def _select(store: Store, *where: Any) -> list[Incident]:
    with store.read() as db:
        return list(map(_incident, db.execute(select(incidents).where(*where).order_by("id"))))


def _events(store: Store, where: Any) -> list[Event]:
    with store.read() as db:
        rows = db.execute(select(events).where(where).order_by(events.c.seq)).all()
        theirs = incidents.c.id.in_(select(events.c.incident_id).where(where))
        by_id = {incident.id: incident for incident in _select(store, theirs)} if rows else {}
    return [Event(row.seq, row.at, row.what, row.detail, by_id[row.incident_id]) for row in rows]


def _incident(row: Row[Any]) -> Incident:
    fields = row._asdict()
    fields["causes"] = json.loads(row.causes)
    fields["members"] = [Member(**member) for member in json.loads(row.members)]
    fields["buckets"] = [Span(*span) for span in json.loads(row.buckets)]
    return Incident(**fields)
