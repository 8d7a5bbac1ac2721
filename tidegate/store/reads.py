"""Reads that are under way in parts: their plans, and the totals of the parts that are done.

A stream has at most one for each purpose. Losing it costs only a second reading. Whoever writes
holds the stream's lock.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import pyarrow as pa
from sqlalchemy import bindparam, delete, insert, select, update

from tidegate.config.stream import StreamConfig
from tidegate.errors import Damaged
from tidegate.metrics import partials
from tidegate.rules.completeness import Answer
from tidegate.rules.spans import END, Span
from tidegate.store import checksums, damage, schema, streams
from tidegate.store.database import Store, upsert

Purpose = Literal["history", "collect"]

SPOILT = -1
"""The generation of a read that has a damaged part. No stream is ever in it."""

_READ = select(schema.reads).filter_by(stream_id=bindparam("of"), purpose=bindparam("kind"))
_PART, _TOTALS = schema.parts.c, schema.partials.c


@dataclass(frozen=True)
class ReadRecord:
    stream_id: int
    purpose: Purpose
    id: str
    generation: int
    config: StreamConfig
    """The stream's settings when it began, which all its parts go by."""
    spans: Sequence[Span]
    now: float
    parts: int
    answers: Mapping[int, Answer] = field(default_factory=dict)
    """By snap: what a marker or a query said before a live read began."""


class StoredPart(NamedTuple):
    name: str
    first: int
    last: int
    done: bool
    body: str
    """The whole part, as its source encodes it."""


class Block(NamedTuple):
    """Some of a part's totals, from the first slice to the last."""

    first: int
    last: int
    data: bytes


def get(store: Store, stream_id: int, purpose: Purpose) -> ReadRecord | None:
    with store.read() as db:
        row = db.execute(_READ, {"of": stream_id, "kind": purpose}).first()
    if row is None:
        return None
    fields: dict[str, Any] = row._asdict() | {
        "spans": [Span(*span) for span in json.loads(row.spans)],
        "answers": {int(snap): Answer(*each) for snap, each in json.loads(row.answers).items()},
    }
    return ReadRecord(config=streams.decode_config(fields.pop("definition")), **fields)


def begin(store: Store, read: ReadRecord, planned: Sequence[StoredPart]) -> None:
    """Make this the stream's read for its purpose. Only parts that are done keep their totals."""
    row = vars(read) | {"spans": json.dumps(read.spans), "parts": len(planned)}
    row["definition"] = json.dumps(read.config.definition())
    row["answers"] = json.dumps(read.answers)
    del row["config"]
    kept, mine = {part.name for part in planned if part.done}, _key(read)
    with store.write() as db:
        stale = [key for key in _blocks(store, read) if _part_of(key.part) not in kept]
        _delete_blocks(store, read, stale)
        db.execute(delete(schema.parts).filter_by(**mine))
        upsert(db, schema.reads, [row])
        if planned:
            db.execute(insert(schema.parts), [mine | part._asdict() for part in planned])


def end(store: Store, stream_id: int, purpose: Purpose) -> None:
    with store.write() as db:
        for table in (schema.reads, schema.parts):
            db.execute(delete(table).filter_by(stream_id=stream_id, purpose=purpose))
        totals = delete(schema.partials).filter_by(stream_id=stream_id)
        db.execute(totals.where(_TOTALS.part.startswith(f"{purpose}/")))


def parts(store: Store, read: ReadRecord, first: int = -END, last: int = END) -> list[StoredPart]:
    """Return the parts that may have rows in these seconds."""
    return _parts(store, read, _PART.first <= last, _PART.last >= first)


def part(store: Store, read: ReadRecord, name: str) -> StoredPart | None:
    return next(iter(_parts(store, read, _PART.name == name)), None)


def unread(store: Store, read: ReadRecord, lo: int = -END, hi: int = END + 1) -> list[str]:
    """Name the parts that are not done, and whose first second lies in `[lo, hi)`."""
    query = select(_PART.name).filter_by(**_key(read), done=False).order_by(_PART.name)
    with store.read() as db:
        return list(db.scalars(query.where(_PART.first >= lo, _PART.first < hi)))


def awaited(store: Store, read: ReadRecord, first: int, last: int) -> list[tuple[int, int]]:
    """Return the ranges, among those that meet this one, for which a part is not done."""
    query = select(_PART.first, _PART.last).filter_by(**_key(read), done=False).distinct()
    with store.read() as db:
        return [
            (a, b) for a, b in db.execute(query.where(_PART.first <= last, _PART.last >= first))
        ]


def put(
    store: Store, read: ReadRecord, after: StoredPart, blocks: Sequence[Block], *, again: bool
) -> None:
    """Store what a part gave. If it was read `again`, that replaces what it gave before."""
    with store.write() as db:
        named = update(schema.parts).filter_by(**_key(read), name=after.name)
        db.execute(named.values(checksums.sealed(schema.parts.name, after._asdict())))
        if again:
            old = [key for key in _blocks(store, read) if _part_of(key.part) == after.name]
            _delete_blocks(store, read, old)
        for n, (first, last, data) in enumerate(blocks):
            key = {"stream_id": read.stream_id, "part": f"{read.purpose}/{after.name}/{n:06}"}
            db.execute(insert(schema.partials), key | {"snap": first, "last": last, "data": data})


def totals(
    store: Store, read: ReadRecord, names: Sequence[str], first: int, last: int
) -> Iterator[pa.Table]:
    """Yield, in the order of `names`, the parts' blocks that meet a range of slices."""
    rank = {name: n for n, name in enumerate(names)}
    found = _blocks(store, read, _TOTALS.snap <= last, _TOTALS.last >= first)
    keys = sorted((rank[n], k.part, k.snap) for k in found if (n := _part_of(k.part)) in rank)
    query = select(schema.partials).filter_by(stream_id=read.stream_id)
    for _, name, snap in keys:
        with store.read() as db:
            row = db.execute(query.filter_by(snap=snap, part=name)).first()
        # If it is gone, so is its part, which whoever stages the result will notice.
        if row is not None:
            if not checksums.holds(schema.partials.name, row):
                raise _spoilt(store, read)
            yield partials.from_bytes(row.data)


def spoil(store: Store, stream_id: int) -> None:
    """Keep any later read from building on the stream's stored parts."""
    with store.write() as db:
        db.execute(update(schema.reads).filter_by(stream_id=stream_id).values(generation=SPOILT))


def _spoilt(store: Store, read: ReadRecord) -> Damaged:
    spoil(store, read.stream_id)
    return damage.error(store, read.stream_id, "parts")


def _key(read: ReadRecord) -> dict[str, Any]:
    return {"stream_id": read.stream_id, "purpose": read.purpose}


def _parts(store: Store, read: ReadRecord, *where: Any) -> list[StoredPart]:
    query = select(schema.parts).filter_by(**_key(read))
    with store.read() as db:
        rows = db.execute(query.where(*where).order_by(_PART.name)).all()
    if not all(checksums.holds(schema.parts.name, row) for row in rows):
        raise _spoilt(store, read)
    return [StoredPart(row.name, row.first, row.last, row.done, row.body) for row in rows]


def _blocks(store: Store, read: ReadRecord, *where: Any) -> Sequence[Any]:
    query = select(_TOTALS.snap, _TOTALS.part).filter_by(stream_id=read.stream_id)
    with store.read() as db:
        return db.execute(query.where(_TOTALS.part.startswith(f"{read.purpose}/"), *where)).all()


def _delete_blocks(store: Store, read: ReadRecord, keys: Sequence[Any]) -> None:
    query = delete(schema.partials).filter_by(stream_id=read.stream_id)
    if keys:
        with store.write() as db:
            named = query.filter_by(snap=bindparam("at"), part=bindparam("name"))
            db.execute(named, [{"at": key.snap, "name": key.part} for key in keys])


def _part_of(block: str) -> str:
    return block.split("/")[1]
