"""Finds and marks what is damaged in a stream, and restores it or gives it up."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import dropwhile
from typing import Any

import pyarrow as pa
from sqlalchemy import Table, delete, insert, select, update

from tidegate import frames
from tidegate.errors import Damaged, Fenced, StoreError
from tidegate.rules import spans
from tidegate.rules.lanes import Lane
from tidegate.rules.settle import Entry, State
from tidegate.rules.spans import END, Span
from tidegate.store import (
    blocks,
    checksums,
    faults,
    filling,
    inbox,
    leases,
    ledger,
    log,
    reads,
    schema,
    streams,
)
from tidegate.store.damage import FAULT, Damage, Kind
from tidegate.store.database import Store
from tidegate.store.records import StreamRecord

_LOST = "its points were lost to damage in the store"
_BLOCK = schema.blocks.c


def find(store: Store, record: StreamRecord) -> list[Damage]:
    """Check all that is stored for a stream."""
    with store.read():
        found = [
            Damage(record, blocks.layer_of(row), row.lo, row.hi)
            for row in _bad_rows(store, schema.blocks, record.id)
        ]
        found += [Damage(record, "points", *span) for span in blocks.missing(store, record)]
        found += [damage for damage, _, _ in _other_damage(store, record)]
    kinds = dict.fromkeys(damage.kind for damage in found)
    return [each for kind in kinds for each in _joined([d for d in found if d.kind == kind])]


def mark(store: Store, record: StreamRecord, now: float) -> list[Damage]:
    """Do as `find`, mark the damaged blocks, and record or clear the stream's fault."""
    found = find(store, record)
    if store.read_only or not (found or is_reported(store, record.id)):
        return found
    # Only now is the stream locked, so that checking a sound one holds up no writer.
    with store.write() as db:
        streams.lock(store, record.id)
        db.execute(
            update(schema.blocks).filter_by(stream_id=record.id, damaged=True).values(damaged=False)
        )
        blocks.set_aside(store, record, _bad_rows(store, schema.blocks, record.id))
        for span in blocks.missing(store, record):
            blocks.mark_lost(store, record.id, "points", span)
        found = find(store, record)
        if any(damage.kind == "parts" for damage in found):
            reads.spoil(store, record.id)
        if detail := _summary(found):
            faults.record(store, record.id, FAULT, detail, now)
        else:
            faults.clear(store, record.id, FAULT)
    return found


def report(store: Store, stream_id: int) -> None:
    """Record the fault of a stream that is damaged, and change nothing else."""
    # The read that called for this fails with its own error, which says more than these would.
    with suppress(StoreError, Fenced):
        if store.read_only or is_reported(store, stream_id):
            return
        record = streams.get(store, stream_id)
        if detail := record and _summary(find(store, record)):
            with store.write() as db:
                faults.record(store, stream_id, FAULT, detail, store.real_time(db))


def is_reported(store: Store, stream_id: int) -> bool:
    return any(fault.kind == FAULT for fault in faults.everything(store).get(stream_id, ()))


def _summary(found: Sequence[Damage]) -> str:
    """Leave out parts, which are read again with no one's help."""
    lasting = [damage for damage in found if damage.kind != "parts"]
    more = " `tidegate store verify` lists the rest." if len(lasting) > 1 else ""
    return f"{lasting[0]}{more}" if lasting else ""


def unverified(store: Store, stream_id: int) -> list[int]:
    """Return the buckets that were stored with no checksum, and not since compared."""
    return ledger.snaps(store, stream_id, schema.ledger.c.unverified)


def confirm(store: Store, stream_id: int, snaps: Collection[int]) -> None:
    """Record that these buckets hold what their source gives."""
    if snaps:
        near = ledger.within(stream_id, min(snaps), max(snaps) + 1), schema.ledger.c.unverified
        doubted = set(ledger.snaps(store, stream_id, *near)).intersection(snaps)
        ledger.set_column(store, stream_id, "unverified", dict.fromkeys(doubted, False))


def restore(
    store: Store, record: StreamRecord, fresh: Sequence[Entry], frame: pa.Table, now: float
) -> dict[int, int]:
    """Put a new read in the place of those of its buckets that are damaged.

    Return their revisions by snap. One keeps its revision only if its points must be the same:
    it had no rows and has none, or its files are unchanged. The caller holds the stream's lock.
    """
    if not fresh:
        return {}
    lo, hi = fresh[0].snap, fresh[-1].snap + 1
    lost = {entry.snap: entry for entry in blocks.unreadable(store, record.id, lo, hi)}
    pairs = [(lost[read.snap], read) for read in fresh if read.snap in lost]
    after = [_restored(old, read, now) for old, read in pairs if old.published]
    staged = [_restaged(old, read, now) for old, read in pairs if not old.published]
    grid, restored = record.config.policy.grid, list[Entry]()
    with store.write() as db:
        with_rows = frames.only(frame, (entry.snap for entry in staged if entry.rows))
        _put(store, record, staged, with_rows)
        for span in spans.runs(grid, (entry.snap for entry in after)):
            run = [entry for entry in after if span.lo <= entry.snap < span.hi]
            points = frames.between(frame, *span)
            try:
                fills = filling.for_gaps(store, record, run, points)
            except Damaged:
                # The gaps at its start are filled from a bucket that stays damaged.
                run = list(dropwhile(lambda entry: not entry.rows, run))
                fills = filling.for_gaps(store, record, run, points)
            _put(store, record, run, frames.concat([points, fills]))
            restored += run
        was = {"stream_id": record.id, "replaced_at": now, "reason": _LOST}
        was["data"] = frames.to_bytes(frames.empty([]))
        for old in (lost[entry.snap] for entry in restored if entry != lost[entry.snap]):
            row = {"snap": old.snap, "revision": old.revision, "rows": old.rows}
            db.execute(insert(schema.revisions), row | was)
        changed = spans.runs(grid, (entry.snap for entry in restored))
        log.append(store, record.id, changed, Lane.HISTORY, "revise", now)
    return {entry.snap: entry.revision for entry in (*restored, *staged)}


def _put(store: Store, record: StreamRecord, entries: Sequence[Entry], frame: pa.Table) -> None:
    with store.write() as db:
        blocks.replace(store, record.id, "points", [entry.snap for entry in entries], frame)
        for entry in entries:
            named = update(schema.ledger).filter_by(stream_id=record.id, snap=entry.snap)
            db.execute(named.values(**asdict(entry), unverified=False))


def _restaged(old: Entry, read: Entry, now: float) -> Entry:
    """It keeps its state. One that had no rows has lost nothing, and is left to the collector."""
    if not old.rows:
        return old
    return replace(old, rows=read.rows, read_at=now, version=read.version, nonfinite=read.nonfinite)


def _restored(old: Entry, read: Entry, now: float) -> Entry:
    if read.rows == old.rows and (not old.rows or "" != old.version == read.version):
        return old
    return replace(
        old,
        state=State.COLLECTED if read.rows else State.GAP,
        rows=read.rows,
        reason=f"restored after damage: {read.rows} rows, was {old.rows}",
        read_at=now,
        version=read.version,
        nonfinite=read.nonfinite,
        late_rows=0,
        stale_at=None,
        revision=old.revision + 1,
    )


def discard(store: Store, record: StreamRecord, kinds: Collection[Kind], now: float) -> None:
    """Give up what is damaged. Bands are then owed again, and buckets of points become gaps.

    No change of points is logged, so that sinks keep the ones that they have.
    """
    with store.write() as db:
        streams.lock(store, record.id)
        mark(store, record, now)
        if "points" in kinds:
            for entry in blocks.unreadable(store, record.id, -END, END):
                if entry.rows:
                    named = update(schema.ledger).filter_by(stream_id=record.id, snap=entry.snap)
                    state = entry.state if entry.state is State.WAITING else State.GAP
                    gap = {"state": state, "rows": 0, "version": "", "unverified": False}
                    gap["unmet"] = ""
                    db.execute(named.values(**gap, reason="discarded", incomplete=_LOST))
        if "bands" in kinds:
            _owe_bands(store, record, blocks.marked(store, record.id, "bands"))
        marked = delete(schema.blocks).filter_by(stream_id=record.id, damaged=True)
        db.execute(marked.where(_BLOCK.layer.in_(kinds)))
        for damage, table, row in list(_other_damage(store, record)):
            if damage.kind in kinds and damage.kind != "parts":
                db.execute(delete(table).filter_by(**_key(table, row)))
            if damage.kind in kinds and damage.kind == "totals" and damage.period:
                box = inbox.get(store, record.id)
                box.losses["some of its totals were lost to damage in the store"] = damage.period[1]
                inbox.save(store, record.id, box)
        if "early reads" in kinds:
            sound = select(schema.rosters.c.number).filter_by(stream_id=record.id)
            keyless = schema.early.c.roster.not_in(sound)
            db.execute(delete(schema.early).filter_by(stream_id=record.id).where(keyless))
        mark(store, record, now)


def _owe_bands(store: Store, record: StreamRecord, lost: Sequence[Span]) -> None:
    snaps = [entry.snap for span in lost for entry in ledger.published(store, record.id, *span)]
    if owed := spans.runs(record.config.policy.grid, snaps):
        # A scorer that is at work would save its own cursor over this one.
        leases.revoke(store, f"{log.SCORER}/{record.id}")
        log.owe(store, record.id, log.SCORER, "stale", owed)


def _bad_rows(store: Store, table: Table, stream_id: int, *where: Any) -> list[Any]:
    query = select(table).filter_by(stream_id=stream_id).where(*where)
    with store.read() as db:
        rows = db.execute(query.execution_options(yield_per=8))
        return [row for row in rows if not checksums.holds(table.name, row)]


def _other_damage(store: Store, record: StreamRecord) -> Iterator[tuple[Damage, Table, Any]]:
    for row in _bad_rows(store, schema.revisions, record.id):
        yield Damage(record, "revisions", row.snap, row.snap + 1), schema.revisions, row
    for row in _bad_rows(store, schema.partials, record.id, schema.partials.c.data.is_not(None)):
        of_messages = Damage(record, "totals", row.snap, row.snap + 1)
        yield of_messages if row.last is None else Damage(record, "parts"), schema.partials, row
    for row in _bad_rows(store, schema.parts, record.id):
        yield Damage(record, "parts"), schema.parts, row
    for table in (schema.early, schema.estimates, schema.rosters) if record.config.early else ():
        for row in _bad_rows(store, table, record.id):
            span = () if table is schema.rosters else (row.snap, row.snap + 1)
            yield Damage(record, "early reads", *span), table, row


def _key(table: Table, row: Any) -> dict[str, Any]:
    return {column.name: row._mapping[column.name] for column in table.primary_key}


def _joined(alike: Sequence[Damage]) -> list[Damage]:
    merged = spans.merge(Span(damage.lo, damage.hi) for damage in alike)
    return [replace(alike[0], lo=lo, hi=hi) for lo, hi in merged] or [alike[0]]
