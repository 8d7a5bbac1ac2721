"""Begins a live read of a source in parts: for this worker alone, or in the store for many.

A stored read has a lease, which those who read its parts renew. Once that has lapsed, the next poll
plans the same buckets anew, and keeps the parts that are done.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from typing import Any

from tidegate.errors import Fenced
from tidegate.rules import spans
from tidegate.rules.completeness import Answer
from tidegate.rules.gathering import PartRef
from tidegate.rules.policy import Bucket
from tidegate.sources import may_have_parts
from tidegate.sources.parts import PartedSource, Read, Request
from tidegate.steps.shelf import StoredShelf, serves
from tidegate.store import Store, StreamRecord, leases, reads, streams
from tidegate.store.leases import Lease
from tidegate.store.reads import ReadRecord

PATIENCE = 15.0
"""How long a read's parts may give no sign of life before it is planned anew."""


@contextmanager
def begun(
    store: Store,
    record: StreamRecord,
    source: PartedSource[Any],
    wanted: Sequence[Bucket],
    oldest: int,
    now: float,
    spread: bool,
    asked: Mapping[int, Answer],
) -> Iterator[tuple[Read, dict[str, PartRef]]]:
    """Yield a read, and by place the parts to send out. With none, the block finishes the read.

    `oldest` is the first of the buckets that is open, and `asked` is kept for whoever finishes.
    """
    done, request, divisible = [], Request([wanted], now), may_have_parts(record.config)
    earlier = reads.get(store, record.id, "collect") if divisible else None
    if earlier and leases.read_lease(record.id) in leases.held(store, leases.READS):
        # Another collector's, which may never end. The ledger takes the first to finish.
        earlier, spread = None, False
    elif earlier and serves(earlier, record, spans.runs(record.config.policy.grid, [oldest])):
        request = Request(
            [[b for b in wanted if any(lo <= b.snap < hi for lo, hi in earlier.spans)]], now
        )
        done = [part for part in shelf_of(store, earlier, source).parts() if part.done]
        # If all its parts were in, the runner lost their reports, and may do so again.
        spread &= len(done) < earlier.parts
    with closing(Read(source, request)) as alone:
        parts = alone.list_parts(done)
        unread = [part for part in parts if not part.done]
        spread &= divisible and len(unread) > 1
        needs_store = spread or len(unread) < len(parts)
        lease = (
            leases.acquire(store, leases.read_lease(record.id), PATIENCE) if needs_store else None
        )
        if lease is None:
            if needs_store:
                parts = alone.list_parts()
            elif earlier:
                end(store, earlier)
            alone.adopt(parts)
            yield alone, {}
            return
    snaps = spans.runs(record.config.policy.grid, (bucket.snap for bucket in request.buckets))
    stored = ReadRecord(
        *(record.id, "collect", lease.token, record.generation, record.config),
        *(snaps, now, len(parts), asked),
    )
    read = Read(source, request, shelf_of(store, stored, source))
    with concluding(store, stored) if not spread else nullcontext():
        with store.write() as db:
            read.adopt(parts)
            began = store.real_time(db)
        ref = partial(PartRef, record.id, stored.id, began, len(unread), snap=oldest)
        yield read, {p.place: ref(n, p.name) for n, p in enumerate(unread) if spread}


def shelf_of(store: Store, read: ReadRecord, source: PartedSource[Any]) -> StoredShelf:
    def fence() -> None:
        streams.lock(store, read.stream_id, read.generation)
        current = reads.get(store, read.stream_id, "collect")
        if (current is None or current.id != read.id) and not leases.renew(store, lease_of(read)):
            raise Fenced("A newer read has replaced this one.")

    return StoredShelf(store, read, source, fence)


def lease_of(read: ReadRecord) -> Lease:
    return Lease(leases.read_lease(read.stream_id), read.id, PATIENCE)


@contextmanager
def concluding(store: Store, read: ReadRecord) -> Iterator[None]:
    """Hold a read while a block stages it. After a failure its parts stay, for the next poll."""
    try:
        with leases.kept_alive(store, lease_of(read)):
            yield
        end(store, read)
    finally:
        leases.release(store, lease_of(read))


def end(store: Store, read: ReadRecord) -> None:
    with store.write():
        streams.lock(store, read.stream_id)
        if (current := reads.get(store, read.stream_id, "collect")) and current.id == read.id:
            reads.end(store, read.stream_id, "collect")
