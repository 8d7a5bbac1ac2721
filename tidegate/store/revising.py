"""Replaces published buckets, for a repair or a hard reset, and keeps what they were."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc
from sqlalchemy import insert, select

from tidegate import frames
from tidegate.metrics import breakdowns
from tidegate.metrics.breakdowns import Breakdown
from tidegate.rules import spans
from tidegate.rules.lanes import Lane
from tidegate.rules.settle import Entry, State
from tidegate.store import blocks, checksums, damage, filling, ledger, log, streams
from tidegate.store.database import Store
from tidegate.store.records import StreamRecord
from tidegate.store.schema import revisions


@dataclass(frozen=True)
class Superseded:
    """A bucket as it stood in an earlier revision."""

    snap: int
    revision: int
    replaced_at: float
    reason: str
    rows: int
    frame: pa.Table


def revise(
    store: Store,
    record: StreamRecord,
    reads: Sequence[Entry],
    frame: pa.Table,
    reason: str,
    now: float,
    *,
    reset: bool = False,
) -> list[int]:
    """Replace published buckets with a new read of them, and return the snaps that changed.

    `reads` are sorted. Of each, only `rows`, `attempts`, `version`, `nonfinite`, `incomplete`
    and `unmet` are used. A bucket whose points come out the same keeps its revision, and one that
    its source has lost rows of stays as it is. Readers see all of it or none.
    """
    lo, hi = reads[0].snap, reads[-1].snap + 1
    with store.write() as db:
        record = streams.lock(store, record.id, record.generation)
        stream, current = record.config, record.config.breakdowns
        if stream.fill != "none":
            hi = filling.end_of_gaps(store, record.id, hi)
        before = {entry.snap: entry for entry in ledger.published(store, record.id, lo, hi)}
        reads = [read for read in reads if read.snap in before]
        kept = {e.snap: before[e.snap] for e in reads if _has_lost_rows(before[e.snap], e)}
        fresh = {e.snap: _reread(before[e.snap], e, now) for e in reads if e.snap not in kept}
        after = before | fresh
        old = frames.only(blocks.read(store, record.id, "points", lo, hi), before)
        new = frames.concat([frames.without(old, fresh), frames.only(frame, fresh)])
        if stream.fill != "none":
            fills = filling.for_gaps(store, record, list(after.values()), new)
            gaps = [snap for snap, entry in after.items() if entry.state is State.GAP]
            new = frames.concat([frames.without(new, gaps), fills])
        if reset:
            differing = frames.changed_snaps(old, new, frames.metric_names(new))
        else:
            both = breakdowns.comparable(old, breakdowns.only(new, current), current)
            differing = frames.changed_snaps(*both, stream.metrics, only_measured=True)
            same_state = (snap for snap in after if after[snap].state is before[snap].state)
            new = _with_retired(breakdowns.only(new, current), old, stream.metrics)
            new = frames.concat([new, _ended(frames.only(old, same_state), current)])
        changed = sorted(differing | {s for s in fresh if fresh[s].rows != before[s].rows})

        ledger.write(store, record, (kept | fresh).values())
        revised = {snap: before[snap].revision + 1 for snap in changed}
        ledger.set_column(store, record.id, "revision", revised)
        reasons = {s: f"{reason}: {after[s].rows} rows, was {before[s].rows}" for s in changed}
        ledger.set_column(store, record.id, "reason", reasons)
        blocks.replace(store, record.id, "points", changed, frames.only(new, changed))
        was = frames.by_snap(frames.only(old, changed))
        for snap in changed:
            then = {"snap": snap, "revision": before[snap].revision, "rows": before[snap].rows}
            data = frames.to_bytes(was.get(snap, frames.empty([])))
            row = {"stream_id": record.id, "replaced_at": now, "reason": reason, "data": data}
            db.execute(insert(revisions), then | row)
        log.append(
            store, record.id, spans.runs(stream.policy.grid, changed), Lane.HISTORY, "revise", now
        )
    return changed


def superseded(
    store: Store, stream_id: int, lo: int = -spans.END, hi: int = spans.END
) -> list[Superseded]:
    """Return the replaced revisions with snaps in `[lo, hi)`, by bucket and then by age."""
    within = revisions.c.stream_id == stream_id, revisions.c.snap >= lo, revisions.c.snap < hi
    query = select(revisions).where(*within).order_by("snap", "revision")
    with store.read() as db:
        rows = db.execute(query).all()
    for row in rows:
        if not checksums.holds(revisions.name, row):
            raise damage.met(store, stream_id, "revisions", row.snap, row.snap + 1)
    return [
        Superseded(r.snap, r.revision, r.replaced_at, r.reason, r.rows, frames.from_bytes(r.data))
        for r in rows
    ]


def _with_retired(new: pa.Table, old: pa.Table, metrics: Sequence[str]) -> pa.Table:
    """Give each series the points that it had of metrics which the stream no longer measures."""
    retired = [name for name in frames.metric_names(old) if name not in metrics]
    if not retired:
        return new
    keys = [frames.SNAP, frames.DIMENSIONS]
    new = frames.with_metrics(new, [name for name in frames.metric_names(new) if name in metrics])
    new = new.join(old.select([*keys, *retired, frames.ROWS]), keys, right_suffix=" before")
    is_old = pc.is_valid(new[f"{frames.ROWS} before"])
    columns = [pc.if_else(is_old, new[name], math.nan) for name in retired]
    measured = new.columns[: -len(retired) - 1]
    return pa.table([*measured, *columns], names=new.column_names[:-1])


def _ended(old: pa.Table, current: Collection[Breakdown]) -> pa.Table:
    """Return the series from before a dimension was added, which no read gives again."""
    return frames.without_totals(old.filter(~breakdowns.is_among(old, current)))


def _has_lost_rows(before: Entry, read: Entry) -> bool:
    return bool(read.incomplete) and read.rows < before.rows


def _reread(before: Entry, read: Entry, now: float) -> Entry:
    return replace(
        before,
        state=State.COLLECTED if read.rows else State.GAP,
        rows=read.rows,
        attempts=read.attempts,
        read_at=now,
        version=read.version,
        nonfinite=read.nonfinite,
        late_rows=0,
        stale_at=None,
        incomplete=read.incomplete if read.rows != before.rows or before.incomplete else "",
        unmet=read.unmet if read.rows and (read.rows != before.rows or before.unmet) else "",
    )
