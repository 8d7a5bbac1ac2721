"""The partial totals of buckets that are not finished. They may be the only copy of their rows.

The caller holds the stream's lock.
"""

import pyarrow as pa
from sqlalchemy import delete, select, update

from tidegate.metrics import partials
from tidegate.rules.durations import DAY
from tidegate.store import schema
from tidegate.store.database import Store, upsert


def put(store: Store, stream_id: int, snap: int, part: str, totals: pa.Table) -> None:
    row = {"stream_id": stream_id, "snap": snap, "part": part, "data": partials.to_bytes(totals)}
    with store.write() as db:
        upsert(db, schema.partials, [row])


def of_bucket(store: Store, stream_id: int, snap: int) -> dict[str, pa.Table | None]:
    """Return a bucket's parts by name, in a fixed order. One that was merged has no totals."""
    query = select(schema.partials).filter_by(stream_id=stream_id, snap=snap).order_by("part")
    with store.read() as db:
        return {row.part: row.data and partials.from_bytes(row.data) for row in db.execute(query)}


def mark_merged(store: Store, stream_id: int, snap: int) -> None:
    """Drop a bucket's totals. Their names stay for a day, so that a repeat is known as one."""
    table = schema.partials
    with store.write() as db:
        db.execute(update(table).filter_by(stream_id=stream_id, snap=snap).values(data=None))
        merged = delete(table).filter_by(stream_id=stream_id, data=None)
        db.execute(merged.where(table.c.snap < snap - DAY))
