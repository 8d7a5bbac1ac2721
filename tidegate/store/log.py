"""Each stream's log of changes, and the cursors of those who follow it: the scorer and sinks."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import Row, func, insert, select

from tidegate.errors import Fenced
from tidegate.rules.lanes import Change, ChangeKind, Lane
from tidegate.rules.spans import END, Span, merge
from tidegate.store import leases, streams
from tidegate.store.database import Store, upsert
from tidegate.store.schema import changes, cursors

SCORER = "scorer"
ESTIMATES = "estimates"
"""The cursor whose `seq` is the number of the stream's newest estimates. It never falls."""
MISSED_BEFORE = "missed_before"
"""In a sink's state: buckets before this one were pruned while it was out of the file."""

_INSERT = insert(changes)


@dataclass(frozen=True)
class Cursor:
    seq: int = 0
    """The last change that the follower has dealt with."""
    state: Mapping[str, Any] = field(default_factory=dict)
    error: str | None = None


def append(
    store: Store,
    stream_id: int,
    spans: Iterable[Span],
    lane: Lane,
    kind: ChangeKind,
    now: float,
    added: Mapping[frozenset[str], Sequence[str]] | None = None,
) -> None:
    """Log changes, in the transaction that makes them."""
    with store.write() as db:
        common = {"stream_id": stream_id, "lane": lane, "kind": kind, "at": now}
        if added:
            common["added"] = json.dumps([(sorted(by), names) for by, names in added.items()])
        if rows := [{"lo": span.lo, "hi": span.hi, **common} for span in spans]:
            first = streams.take_seqs(store, stream_id, len(rows))
            db.execute(_INSERT, [{"seq": n, **row} for n, row in enumerate(rows, first)])


def since(store: Store, stream_id: int, seq: int, through: int = END) -> list[Change]:
    """Return the changes after number `seq`, in order. Those of pruned buckets are gone."""
    query = select(changes).where(changes.c.stream_id == stream_id, changes.c.seq > seq)
    with store.read() as db:
        rows = db.execute(query.where(changes.c.seq <= through).order_by(changes.c.seq))
        return list(map(_change, rows))


def first_changed(store: Store, stream_id: int, seq: int) -> int:
    """Return the oldest bucket that has changed after number `seq`, or `END`."""
    query = select(func.min(changes.c.lo)).filter_by(stream_id=stream_id)
    with store.read() as db:
        first: int | None = db.scalar(query.where(changes.c.seq > seq))
    return END if first is None else first


def followers(store: Store, stream_id: int, prefix: str) -> list[str]:
    """Return the names, with that prefix, of a stream's cursors."""
    with store.read() as db:
        names = db.scalars(select(cursors.c.name).filter_by(stream_id=stream_id))
        return [name for name in names if name.startswith(prefix)]


def cursor(store: Store, stream_id: int, name: str) -> Cursor:
    query = select(cursors).where(cursors.c.stream_id == stream_id, cursors.c.name == name)
    with store.read() as db:
        row = db.execute(query).first()
    return _cursor(row) if row else Cursor()


def all_cursors(store: Store) -> dict[tuple[int, str], Cursor]:
    """Return every cursor, by stream id and name."""
    with store.read() as db:
        return {(row.stream_id, row.name): _cursor(row) for row in db.execute(select(cursors))}


def save_cursor(
    store: Store, stream_id: int, name: str, new: Cursor, lease: leases.Lease | None = None
) -> None:
    """Raises `Fenced` if the stream is gone, or if the lease is no longer held."""
    row = {"stream_id": stream_id, "name": name, "seq": new.seq, "error": new.error}
    with store.write() as db:
        streams.lock(store, stream_id)
        if lease and not leases.renew(store, lease):
            raise Fenced(f"The lease on {name} lapsed.")
        upsert(db, cursors, [{**row, "state": json.dumps(dict(new.state))}])


def owe(store: Store, stream_id: int, name: str, key: str, more: Iterable[Span]) -> None:
    """Add buckets to a list of them that a follower keeps in its state."""
    with store.write():
        old = cursor(store, stream_id, name)
        owed = merge([*(Span(*span) for span in old.state.get(key, ())), *more])
        save_cursor(store, stream_id, name, replace(old, state={**old.state, key: owed}))


def _change(row: Row[Any]) -> Change:
    added = {frozenset(by): names for by, names in json.loads(row.added)} if row.added else {}
    return Change(row.seq, Span(row.lo, row.hi), Lane(row.lane), row.kind, row.at, added)


def _cursor(row: Row[Any]) -> Cursor:
    return Cursor(row.seq, json.loads(row.state), row.error)
