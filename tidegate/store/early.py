"""What was seen of each bucket at each age: the evidence for estimates. No ledger entry knows it.

A tick loads thousands of reads of thousands of series, and most of that would be keys. So reads
share a *roster*, a sorted list of keys, and hold only numbers: a row for each key, or nulls.
"""

import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from sqlalchemy import delete, insert, select, tuple_, update

from tidegate import frames
from tidegate.frames import DIMENSIONS, ROWS, SNAP
from tidegate.rules.early import ON_TIME
from tidegate.rules.spans import END
from tidegate.store import checksums, schema, streams
from tidegate.store.database import Store
from tidegate.store.early_progress import is_comparable, remove
from tidegate.store.records import StreamRecord
from tidegate.store.schema import early, rosters

Kind = Literal["early", "published", "recheck", "gathered"]

_KEY = tuple_(early.c.snap, early.c.age, early.c.kind)
_AT_ONCE = 200
_SLACK = 4
"""A roster starts anew, where it would have this many times the keys of the read that adds one."""


@dataclass(frozen=True)
class Read:
    snap: int
    start: int
    end: int
    age: int
    """The age that it was made for: one of `early` or `recheck`, or the stream's `due_age`."""
    kind: Kind
    """What a backfill has `gathered` is only evidence, and is never estimated."""
    read_at: float
    """The time that it speaks for. If gathered, that is `end + age`."""

    @property
    def on_time(self) -> bool:
        return self.read_at - self.end - self.age <= ON_TIME

    @property
    def age_seconds(self) -> int:
        """Its age as users see it: the true one, unless it was on time."""
        return self.age if self.on_time else round(self.read_at - self.end)

    @property
    def key(self) -> tuple[int, int, str]:
        return self.snap, self.age, self.kind


@dataclass(frozen=True)
class Evidence:
    reads: list[Read]
    """Those that were asked for, in that order, less any that are gone or damaged."""
    keys: pa.Array
    """The `dimensions` of the series, sorted. Some may be in none of these reads."""
    values: dict[str, NDArray[np.float64]]
    """By column, as [read, series]. Where a series had no rows or a null, a count, a sum and
    `rows` are 0, and other metrics NaN. A metric that a read did not measure is NaN throughout."""


_COLUMNS = [early.c[field.name] for field in fields(Read)]


def save(
    store: Store, record: StreamRecord, seen: Iterable[tuple[Read, pa.Table]], now: float
) -> list[Read]:
    """Store reads, each with its bucket's frame, which may be empty, and prune the old ones.

    Return those that are new: one that is stored already stays as it is, but for what was gathered.
    Raises `Fenced` if the stream was reset or dropped since `record` was loaded.
    """
    mine, saved = {"stream_id": record.id}, []
    with store.write() as db:
        stream = streams.lock(store, record.id, record.generation).config
        if not (stream.early and is_comparable(record, stream)):
            return []
        # A `--now` that is far ahead must not take the evidence with it.
        first = max(stream.first_evidence(min(now, time.time())), record.pruned_before or -END)
        wanted = {read.key: (read, frame) for read, frame in seen if read.snap >= first}
        if not wanted:
            return []
        stored = {read.key for read in reads(store, record.id, min(wanted)[0], max(wanted)[0] + 1)}
        number, roster = _newest_roster(store, record.id)
        rows, replaced = [], []
        for key, (read, frame) in wanted.items():
            if key in stored:
                if read.kind != "gathered":
                    continue
                replaced.append(key)
            keys = frame[DIMENSIONS].combine_chunks()
            if roster is None or pc.index_in(keys, roster).null_count:
                number, roster = number + 1, _extended(roster, keys)
                data = frames.to_bytes(pa.table({DIMENSIONS: roster}))
                db.execute(insert(rosters), {**mine, "number": number, "data": data})
            numbers = frame.drop_columns([SNAP, DIMENSIONS]).take(pc.index_in(roster, keys))
            row = {"roster": number, "data": frames.to_bytes(numbers), **asdict(read)}
            rows.append({**mine, **row, "pending": read.kind != "gathered"})
            saved.append(read)
        # A backfill brings thousands, and holds the lock for every round trip.
        for n in range(0, len(replaced), _AT_ONCE):
            some = replaced[n : n + _AT_ONCE]
            db.execute(delete(early).filter_by(**mine).where(_KEY.in_(some)))
        if rows:
            db.execute(insert(early), rows)
        remove(store, record.id, before=first)
    return saved


def reads(store: Store, stream_id: int, lo: int = -END, hi: int = END) -> list[Read]:
    """Return the reads of the buckets in `[lo, hi)`, by bucket and then by time."""
    query = select(*_COLUMNS).filter_by(stream_id=stream_id)
    query = query.where(early.c.snap >= lo, early.c.snap < hi).order_by("snap", "read_at", "age")
    with store.read() as db:
        return [Read(*row) for row in db.execute(query)]


def pending(store: Store, only: int | None = None) -> dict[int, list[Read]]:
    """Return, by stream id and oldest first, the reads that have yet to be estimated."""
    query = select(early.c.stream_id, *_COLUMNS).where(schema.IS_PENDING)
    query = query if only is None else query.filter_by(stream_id=only)
    found: dict[int, list[Read]] = {}
    with store.read() as db:
        for stream_id, *row in db.execute(query):
            found.setdefault(stream_id, []).append(Read(*row))
    return {id_: sorted(some, key=lambda r: (r.read_at, r.key)) for id_, some in found.items()}


def settle(store: Store, stream_id: int, read: Read) -> bool:
    """Take a read off the pending ones. Return whether it was still among them."""
    named = update(early).filter_by(stream_id=stream_id, pending=True, **asdict(read))
    with store.write() as db:
        return bool(db.execute(named.values(pending=False)).rowcount)


def frame_of(store: Store, stream_id: int, read: Read) -> pa.Table | None:
    """Return the frame that a read saw, or None if it is gone or damaged."""
    with store.read():
        known = _rosters(store, stream_id, [read])
        found = [(known[n], data) for _, n, data in _stored(store, stream_id, [read]) if n in known]
    if not found:
        return None
    keys, numbers = found[0][0], frames.from_bytes(found[0][1])
    columns = [np.full(len(keys), read.snap), keys, *numbers.columns]
    frame = pa.table(columns, schema=frames.schema(numbers.column_names[1:]))
    return frame.filter(pc.is_valid(frame[ROWS]))


def evidence(
    store: Store,
    record: StreamRecord,
    wanted: Sequence[Read],
    columns: Collection[str],
    keys: pa.Array | None = None,
) -> Evidence:
    """Load some reads' values of some metrics, and of `rows` if that is among the `columns`.

    They are those of every series, unless some sorted `keys` are given.
    """
    zeros = {ROWS, *(name for name, m in record.metrics.items() if m.formula.zero_when_empty)}
    place = {read.key: i for i, read in enumerate(wanted)}
    loaded = np.zeros(len(wanted), bool)
    with store.read():
        known = _rosters(store, record.id, wanted)
        if keys is None:
            keys = pc.unique(pa.chunked_array(known.values(), pa.string())).sort()
        series = {number: _matched(keys, own) for number, own in known.items()}
        values = {name: np.zeros((len(wanted), len(keys))) for name in columns}
        for key, number, data in _stored(store, record.id, wanted):
            if number not in series:
                continue
            numbers, loaded[place[key]] = frames.from_bytes(data), True
            measured, (ours, theirs) = numbers.schema.names, series[number]
            for name, array in values.items():
                row = array[place[key]]
                if name not in zeros or name not in measured:
                    row[:] = np.nan
                if name in measured:
                    if (column := numbers[name]).null_count and name in zeros:
                        column = column.fill_null(0)
                    row[ours] = column.to_numpy()[theirs]
    if not loaded.all():
        values = {name: array[loaded] for name, array in values.items()}
    return Evidence([read for read, ok in zip(wanted, loaded, strict=True) if ok], keys, values)


def _matched(keys: pa.Array, roster: pa.Array) -> tuple[Any, Any]:
    """Return the places in both of the keys that they share."""
    if keys.equals(roster):
        return slice(None), slice(None)
    places = pc.index_in(keys, roster)
    return np.flatnonzero(places.is_valid()), places.drop_null().to_numpy()


def _extended(roster: pa.Array | None, keys: pa.Array) -> pa.Array:
    both = keys if roster is None else pc.unique(pa.concat_arrays([roster, keys]))
    return (keys if len(both) > _SLACK * len(keys) + 100 else both).sort()


def _keys(row: Any) -> pa.Array | None:
    is_sound = checksums.holds(rosters.name, row)
    return frames.from_bytes(row.data)[DIMENSIONS].combine_chunks() if is_sound else None


def _newest_roster(store: Store, stream_id: int) -> tuple[int, pa.Array | None]:
    query = select(rosters).filter_by(stream_id=stream_id).order_by(rosters.c.number.desc())
    with store.read() as db:
        row = db.execute(query.limit(1)).first()
    return (row.number, _keys(row)) if row else (0, None)


def _rosters(store: Store, stream_id: int, wanted: Sequence[Read]) -> dict[int, pa.Array]:
    """Return the sound rosters of the reads' buckets, by number."""
    snaps = [read.snap for read in wanted] or [END]
    used = select(early.c.roster).filter_by(stream_id=stream_id)
    used = used.where(early.c.snap.between(min(snaps), max(snaps)))
    query = select(rosters).filter_by(stream_id=stream_id).where(rosters.c.number.in_(used))
    with store.read() as db:
        return {row.number: keys for row in db.execute(query) if (keys := _keys(row)) is not None}


def _stored(
    store: Store, stream_id: int, wanted: Sequence[Read]
) -> Iterator[tuple[tuple[int, int, str], int, bytes]]:
    """Yield the key, the roster's number and the data of each sound read."""
    keys = sorted(read.key for read in wanted)
    with store.read() as db:
        for first in range(0, len(keys), _AT_ONCE):
            some = keys[first : first + _AT_ONCE]
            near = early.c.snap.between(some[0][0], some[-1][0])
            query = select(early).filter_by(stream_id=stream_id).where(near, _KEY.in_(some))
            for row in db.execute(query).all():
                if checksums.holds(early.name, row):
                    yield (row.snap, row.age, row.kind), row.roster, row.data
