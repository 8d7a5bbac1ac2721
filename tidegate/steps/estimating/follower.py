"""Gives each stored read its estimates, and keeps published buckets as reads to learn from."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import pyarrow as pa

from tidegate import frames
from tidegate.frames import ROWS, SNAP
from tidegate.rules.durations import HOUR
from tidegate.rules.spans import END
from tidegate.steps.estimating import CURSOR
from tidegate.steps.estimating.columns import Columns, finals
from tidegate.steps.estimating.evidence import sound, witnesses
from tidegate.steps.estimating.model import columns_for, estimated
from tidegate.store import (
    Store,
    StreamRecord,
    blocks,
    early,
    estimates,
    leases,
    ledger,
    log,
    streams,
)
from tidegate.store.early import Read

_MOST_VALUES, _USUAL_AGES = 14_000_000, 5
"""A stream with many series, and more so with many ages, learns from fewer buckets."""
_BUCKETS = 48, 360, 700
"""Of finished buckets: the fewest that are loaded, the most with every read, and the most."""


def catch_up(store: Store, stream_id: int, now: float) -> None:
    with leases.holding(store, f"{CURSOR}/{stream_id}") as lease:
        if not lease or (record := streams.get(store, stream_id)) is None:
            return
        if log.cursor(store, record.id, CURSOR).seq != record.seq:
            _keep_published(store, record, now)
            log.save_cursor(store, record.id, CURSOR, log.Cursor(record.seq), lease)
        pending = early.pending(store, record.id).get(record.id, ())
        for _, together in groupby(pending, lambda read: read.read_at):
            _estimate(store, record, list(together))


def _keep(
    store: Store, record: StreamRecord, reads: Sequence[Read], frame: pa.Table, now: float
) -> None:
    """Store the reads that published some buckets, whose points are in `frame`.

    Fresh ones are left to be estimated, if a recheck will follow or `early` has their age.
    """
    stream = record.config
    # What a gap was filled with did not come from the source.
    found = frames.by_snap(frame.filter(frame[ROWS].to_numpy() > 0))
    nothing, fresh = frames.empty(stream.metrics), now - max(HOUR, stream.policy.grid.usual())
    with store.write():
        seen = ((read, found.get(read.snap, nothing)) for read in reads)
        for read in early.save(store, record, seen, now):
            is_open = max(read.age, read.age_seconds) < stream.ages[-1]
            if read.read_at < fresh or not (is_open or read.age in stream.early):
                early.settle(store, record.id, read)


def _keep_published(store: Store, record: StreamRecord, now: float) -> None:
    """A repair replaces the points, so they cannot say later what was published."""
    stream = record.config
    first = stream.first_evidence(now)
    stored = early.reads(store, record.id, first)
    have = {read.snap for read in stored if read.kind == "published"}
    have |= finals(stored, stream.ages[-1]).keys()
    entries = ledger.published_since_reset(store, record, first, END)
    wanted = [entry.snap for entry in entries if entry.snap not in have]
    for lo, hi in _pieces(store, record, wanted):
        with store.read():
            damaged = {entry.snap for entry in blocks.unreadable(store, record.id, lo, hi)}
            entries = ledger.published_since_reset(store, record, lo, hi)
            entries = [e for e in entries if e.snap not in have and e.snap not in damaged]
            frame = blocks.only(store, record.id, [entry.snap for entry in entries])
        # Points that are lost must not pass for a bucket with no rows.
        present = set(frame[SNAP].unique().to_pylist())
        reads = [
            Read(entry.snap, entry.start, entry.end, stream.due_age, "published", entry.read_at)
            for entry in entries
            if entry.snap in present or not entry.rows
        ]
        _keep(store, record, reads, frame, now)


def _pieces(store: Store, record: StreamRecord, snaps: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Yield ranges that cover some buckets, each with one block of points at most."""
    if snaps:
        lo = snaps[0]
        for end, _ in blocks.sizes(store, record.id, lo, snaps[-1] + 1)[:-1]:
            if any(lo <= snap < end for snap in snaps):
                yield lo, end
            lo = end
        yield lo, snaps[-1] + 1


def _estimate(store: Store, record: StreamRecord, new: Sequence[Read]) -> None:
    stream, then = record.config, new[0].read_at
    with store.read():
        reads = [read for read in early.reads(store, record.id) if read.read_at <= then]
        entries = ledger.published(store, record.id, reads[0].snap) if reads else []
        reads = sound(stream, reads, entries, new)
        telling = {r for read in new for group in witnesses(stream, read, reads) for r in group}
        rows = early.evidence(store, record, [read for read in reads if read in telling], [ROWS])
        keys = rows.keys.filter(rows.values[ROWS].any(0))
        targets = columns_for(stream, new, reads)
        # The model's work grows with the ages more than with the buckets.
        runs = len(stream.metrics) * len(targets) * max(1, len(stream.ages) / _USUAL_AGES)
        chosen = telling | _affordable(reads, targets, then - stream.ages[-1], len(keys) * runs)
        wanted = [read for read in reads if read in chosen]
        known = early.evidence(store, record, wanted, [ROWS, *stream.metrics], keys)
    readable = [read for read in new if read in known.reads]
    tables = estimated(stream, readable, known) if readable else []
    with store.write():
        estimates.save(store, record, zip(readable, tables, strict=True))
        for read in new:
            early.settle(store, record.id, read)


def _affordable(
    reads: Sequence[Read], targets: Sequence[Columns], ended: float, width: float
) -> set[Read]:
    """Choose the newest of the reads that the model can use. Each costs `width` values.

    A bucket that `ended` by then is old enough to be finished, even if it has no final value.
    """
    closing = {read for columns in targets for read in columns.finals.values()}
    used = set().union(*(columns.used() for columns in targets))
    finished = sorted({read.snap for read in reads if read.end <= ended})
    needed, whole, oldest = (finished[-n] if len(finished) > n else -END for n in _BUCKETS)
    kept = [r for r in reads if r.snap >= (oldest if r in closing else whole) and r in used]
    beyond = len(kept) - max(1, int(_MOST_VALUES / max(1, width)))
    first = min(needed, kept[beyond].snap) if beyond > 0 else -END
    return {read for read in kept if read.snap >= first}
