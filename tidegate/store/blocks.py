"""Frames at rest: Arrow blocks of whole buckets that never overlap.

The `points` layer holds staged and published buckets alike; the ledger tells them apart. The
`bands` layer holds what the scorer expected of them.
"""

from collections.abc import Collection, Iterator
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from sqlalchemy import bindparam, delete, insert, select

from tidegate import frames
from tidegate.store.database import Store
from tidegate.store.schema import blocks

Layer = Literal["points", "bands"]

_LARGEST = 100_000
# A new bucket joins the block before it while that has fewer rows, so that a year of live
# buckets is not a year of tiny blocks.
_SMALL = 2_000

# Built once: building a statement costs more than running it, and these run for every bucket.
_OF_LAYER = (blocks.c.stream_id == bindparam("id")) & (blocks.c.layer == bindparam("of"))
_BEFORE = select(blocks.c.lo, blocks.c.size).where(_OF_LAYER, blocks.c.hi <= bindparam("first"))
_BEFORE = _BEFORE.order_by(blocks.c.hi.desc()).limit(1)
_TOUCHED = _OF_LAYER & (blocks.c.hi > bindparam("first")) & (blocks.c.lo < bindparam("stop"))
_READ, _DELETE, _INSERT = (
    select(blocks.c.data).where(_TOUCHED),
    delete(blocks).where(_TOUCHED),
    insert(blocks),
)


def read(
    store: Store, stream_id: int, layer: Layer, lo: int | None = None, hi: int | None = None
) -> pa.Table:
    """Return the buckets in `[lo, hi)`, sorted by snap and dimensions."""
    query = select(blocks.c.data).where(*_overlapping(stream_id, layer, lo, hi))
    with store.read() as db:
        parts = [frames.from_bytes(data) for data in db.scalars(query.order_by(blocks.c.hi))]
    return frames.concat([_cut(part, lo, hi) for part in parts])


def extents(
    store: Store, stream_id: int, layer: Layer, lo: int | None = None, hi: int | None = None
) -> list[tuple[int, int]]:
    """Return ranges within `[lo, hi)` that each cost one block to read, oldest first."""
    query = select(blocks.c.lo, blocks.c.hi).where(*_overlapping(stream_id, layer, lo, hi))
    with store.read() as db:
        found = db.execute(query.order_by(blocks.c.hi)).all()
    return [(a if lo is None else max(a, lo), b if hi is None else min(b, hi)) for a, b in found]


def sizes(store: Store, stream_id: int, lo: int, hi: int) -> list[tuple[int, int]]:
    """Return the end and the number of rows of each block of points that reaches into a range."""
    query = select(blocks.c.hi, blocks.c.size).where(*_overlapping(stream_id, "points", lo, hi))
    with store.read() as db:
        return [(end, size) for end, size in db.execute(query.order_by(blocks.c.hi))]


def replace(
    store: Store, stream_id: int, layer: Layer, snaps: Collection[int], frame: pa.Table
) -> None:
    """Make `frame` all that these buckets hold. The caller holds the stream's lock."""
    if not snaps:
        return
    first = min(snaps)
    place = {"id": stream_id, "of": layer, "first": first, "stop": max(snaps) + 1}
    with store.write() as db:
        last = db.execute(_BEFORE, place).first() if 0 < len(frame) < _SMALL else None
        if last and last.size < _SMALL:
            place["first"] = last.lo
        old = [frames.from_bytes(data) for data in db.scalars(_READ, place)]
        if old:
            db.execute(_DELETE, place)
        kept = [o if o[frames.SNAP][-1].as_py() < first else frames.without(o, snaps) for o in old]
        for block in _blocks(frames.ordered(frames.concat([p for p in (*kept, frame) if len(p)]))):
            db.execute(_INSERT, {"stream_id": stream_id, "layer": layer, **block})


def clear(store: Store, stream_id: int, layer: Layer) -> None:
    with store.write() as db:
        db.execute(delete(blocks).where(*_overlapping(stream_id, layer)))


def _blocks(frame: pa.Table) -> Iterator[dict[str, Any]]:
    snaps = frame[frames.SNAP].to_numpy()
    first = 0
    while first < len(snaps):
        last_snap = int(snaps[min(first + _LARGEST, len(snaps)) - 1])
        size = int(np.searchsorted(snaps, last_snap, "right")) - first
        data = frames.to_bytes(frame.slice(first, size))
        yield {"lo": int(snaps[first]), "hi": last_snap + 1, "size": size, "data": data}
        first += size


def _cut(block: pa.Table, lo: int | None, hi: int | None) -> pa.Table:
    snaps = block[frames.SNAP].to_numpy()
    first = 0 if lo is None else int(np.searchsorted(snaps, lo))
    stop = len(snaps) if hi is None else int(np.searchsorted(snaps, hi))
    return block.slice(first, max(0, stop - first))


def _overlapping(
    stream_id: int, layer: Layer, lo: int | None = None, hi: int | None = None
) -> list[Any]:
    where = [blocks.c.stream_id == stream_id, blocks.c.layer == layer]
    if lo is not None:
        where.append(blocks.c.hi > lo)
    if hi is not None:
        where.append(blocks.c.lo < hi)
    return where
