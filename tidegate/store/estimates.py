"""Each read's estimates. They are stored once, and numbered so that others can follow them."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, fields
from typing import Any, NamedTuple

import pyarrow as pa
from sqlalchemy import func, insert, select

from tidegate import frames
from tidegate.rules.spans import END
from tidegate.store import checksums, early, log, streams
from tidegate.store.database import Store
from tidegate.store.early import Read
from tidegate.store.records import StreamRecord
from tidegate.store.schema import estimates

HEAD = log.ESTIMATES

SCHEMA = pa.schema(
    [
        ("metric", pa.string()),
        ("dimensions", pa.string()),
        *((name, pa.float64()) for name in ("seen", "estimate", "lower", "upper")),
    ]
)
LISTED = pa.schema(
    [("start", frames.INSTANT), ("end", frames.INSTANT), ("age_seconds", pa.int64()), *SCHEMA]
)


_BATCH_BYTES = 2_000_000


class Estimates(NamedTuple):
    seq: int
    read: Read
    table: pa.Table
    """It begins with `SCHEMA`, and has `dimensions` as in a frame."""


def listed(made: Iterable[Estimates]) -> pa.Table:
    """Return a row for each read, series and metric. Totals keep their mark."""
    parts = [LISTED.empty_table()]
    for _, read, table in made:
        facts = (read.start * 1_000_000, read.end * 1_000_000, read.age_seconds)
        typed = map(pa.scalar, facts, LISTED.types)
        own = table.select(SCHEMA.names).sort_by(frames.DIMENSIONS).columns
        parts.append(pa.table([*(pa.repeat(v, len(table)) for v in typed), *own], schema=LISTED))
    return pa.concat_tables(parts)


def save(store: Store, record: StreamRecord, made: Iterable[tuple[Read, pa.Table]]) -> None:
    """Store the estimates of those reads that are still pending, which they then no longer are.

    Raises `Fenced` if the stream was reset or dropped since `record` was loaded.
    """
    with store.write() as db:
        streams.lock(store, record.id, record.generation)
        seq = log.cursor(store, record.id, HEAD).seq
        for read, table in made:
            if early.settle(store, record.id, read):
                seq += 1
                row = {"stream_id": record.id, "seq": seq, "data": frames.to_bytes(table)}
                db.execute(insert(estimates), row | asdict(read))
        log.save_cursor(store, record.id, HEAD, log.Cursor(seq))


def of_buckets(store: Store, stream_id: int, lo: int = -END, hi: int = END) -> list[Estimates]:
    """Return those of the buckets in `[lo, hi)`, by bucket and then by time."""
    query = select(estimates).where(estimates.c.snap >= lo, estimates.c.snap < hi)
    return _load(store, stream_id, query.order_by("snap", "read_at", "age"))


def batches(
    store: Store, stream_id: int, lo: int = -END, hi: int = END
) -> Iterator[list[Estimates]]:
    """Yield what `of_buckets` returns, in bounded pieces of whole buckets."""
    query = select(estimates.c.snap, func.sum(func.length(estimates.c.data)))
    query = query.filter_by(stream_id=stream_id).where(estimates.c.snap.between(lo, hi - 1))
    with store.read() as db:
        sizes = db.execute(query.group_by("snap").order_by("snap")).all()
    held = 0
    for snap, size in sizes:
        if (held := held + size) > _BATCH_BYTES:
            yield of_buckets(store, stream_id, lo, snap + 1)
            lo, held = snap + 1, 0
    yield of_buckets(store, stream_id, lo, hi)


def since(store: Store, stream_id: int, seq: int, most: int | None = None) -> list[Estimates]:
    """Return those after number `seq`, in order. Pruning, a reset and damage leave holes."""
    query = select(estimates).where(estimates.c.seq > seq)
    return _load(store, stream_id, query.order_by("seq").limit(most))


def index(store: Store, stream_id: int, seq: int) -> list[tuple[int, Read]]:
    """Return only the number and the read of those after number `seq`, which costs little."""
    query = select(estimates.c.seq, *(estimates.c[field.name] for field in fields(Read)))
    query = query.filter_by(stream_id=stream_id).where(estimates.c.seq > seq).order_by("seq")
    with store.read() as db:
        return [(number, Read(*read)) for number, *read in db.execute(query)]


def _load(store: Store, stream_id: int, query: Any) -> list[Estimates]:
    with store.read() as db:
        return [
            Estimates(
                row.seq,
                Read(*(getattr(row, field.name) for field in fields(Read))),
                frames.from_bytes(row.data),
            )
            for row in db.execute(query.where(estimates.c.stream_id == stream_id))
            if checksums.holds(estimates.name, row)
        ]
