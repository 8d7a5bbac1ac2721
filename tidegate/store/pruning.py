"""Removes a stream's past. `steps/retention.py` decides how much. The caller holds its lock."""

from sqlalchemy import delete, update

from tidegate import frames
from tidegate.rules.spans import END, Span
from tidegate.store import (
    blocks,
    early_progress,
    incidents,
    integrity,
    ledger,
    schema,
    streams,
    verdicts,
)
from tidegate.store.database import Store
from tidegate.store.records import StreamRecord


def remove_buckets(store: Store, record: StreamRecord, before: int, now: float) -> None:
    """Remove the buckets before a snap, with all that is stored about them."""
    mine = {"stream_id": record.id}
    with store.write() as db:
        db.execute(delete(schema.blocks).filter_by(**mine).where(schema.blocks.c.hi <= before))
        for layer in ("points", "bands"):
            for span in blocks.extents(store, record.id, layer, hi=before):
                snaps = ledger.snaps(store, record.id, ledger.within(record.id, *span))
                blocks.replace(store, record.id, layer, snaps, frames.empty([]))
        for table in (schema.ledger, schema.revisions, schema.arrival_samples):
            db.execute(delete(table).filter_by(**mine).where(table.c.snap < before))
        if record.config.early:
            early_progress.remove(store, record.id, before=before)
        # The rest of the log stays, as a new sink learns from it which buckets there are.
        change = schema.changes.c
        db.execute(delete(schema.changes).filter_by(**mine).where(change.hi <= before))
        straddling = update(schema.changes).filter_by(**mine).where(change.lo < before)
        db.execute(straddling.values(lo=before))
        verdicts.forget(store, record.id, Span(-END, before))
        streams.update(store, record.id, pruned_before=before)
        if integrity.is_reported(store, record.id):
            integrity.mark(store, record, now)


def remove_notes(store: Store, stream_id: int, before: float) -> None:
    """Remove the notices, replaced revisions and resolved incidents from before a time."""
    with store.write() as db:
        for at in (schema.notices.c.at, schema.revisions.c.replaced_at):
            db.execute(delete(at.table).filter_by(stream_id=stream_id).where(at < before))
        incidents.prune(store, stream_id, before)
