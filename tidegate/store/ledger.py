"""The ledger: a row for every bucket that has been read."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from sqlalchemy import ColumnElement, and_, bindparam, delete, func, select, update

from tidegate.rules.settle import Entry, State
from tidegate.rules.spans import END
from tidegate.store import schema
from tidegate.store.database import Store, upsert
from tidegate.store.records import JobState, StreamRecord
from tidegate.store.schema import IS_LATE, jobs, ledger, streams

# Conditions that callers may give as `where`.
IS_OPEN, IS_GAP, IS_ANOMALOUS = schema.IS_OPEN, schema.IS_GAP, schema.IS_ANOMALOUS
IS_PUBLISHED, IS_COLLECTED = ledger.c.revision > 0, ledger.c.state == State.COLLECTED
HAS_ROWS, IS_STALE = ledger.c.rows > 0, schema.IS_STALE
IS_PARTIAL = schema.IS_PARTIAL
IS_LACKING = ledger.c.lacking
"""It was read before the stream gained some series, and no job has read it since."""

EMPTY = "empty"
"""The kind of fault of a stream whose job found no row at all. Its first row ends it."""
_END_EMPTY = delete(schema.faults).filter_by(stream_id=bindparam("id"), kind=EMPTY)

_FIELDS = [field.name for field in fields(Entry)]
_COLUMNS = [ledger.c[name] for name in _FIELDS]
_STATES = {state.value: state for state in State}

_OF_ONE = ledger.c.stream_id == bindparam("id")
_IN_RANGE = select(*_COLUMNS).where(
    _OF_ONE, ledger.c.snap >= bindparam("lo"), ledger.c.snap < bindparam("hi")
)
_OLDEST_FIRST = _IN_RANGE.order_by(ledger.c.snap)
_PUBLISHED_SINCE = _OLDEST_FIRST.where(IS_PUBLISHED, ledger.c.generation == bindparam("since"))
_LIVE_FIRST = select(streams.c.live_first).where(streams.c.id == ledger.c.stream_id)
# `JobRecord.left_tail`, in SQL.
_LEFT_TAIL = select(jobs.c.stream_id).where(
    (jobs.c.state == JobState.COMPLETE)
    | ((jobs.c.state == JobState.REJECTED) & (jobs.c.done == jobs.c.total))
)
_OPEN_TO_LIVE = (
    select(*_COLUMNS, ledger.c.stream_id)
    .where(IS_OPEN)
    .where((ledger.c.snap >= _LIVE_FIRST.scalar_subquery()) | ledger.c.stream_id.in_(_LEFT_TAIL))
    .order_by(ledger.c.stream_id, ledger.c.snap)
)
_OPEN_IN_ONE = _OPEN_TO_LIVE.where(_OF_ONE)


@dataclass(frozen=True)
class Tally:
    """One stream's ledger in figures."""

    waiting: int = 0
    held: int = 0
    gaps: int = 0
    late_rows: int = 0
    anomalies: int = 0
    incomplete: int = 0
    stale: int = 0
    partial: int = 0
    published_until: int | None = None
    """The end of the newest published bucket."""


def within(stream_id: int, lo: int | None = None, hi: int | None = None) -> ColumnElement[bool]:
    bounds = [ledger.c.stream_id == stream_id]
    if lo is not None:
        bounds.append(ledger.c.snap >= lo)
    if hi is not None:
        bounds.append(ledger.c.snap < hi)
    return and_(*bounds)


def read_since_reset(record: StreamRecord) -> ColumnElement[bool]:
    """Pick the entries that a hard reset has no need to read again."""
    return ledger.c.generation == record.generation


def read_after(instant: float) -> ColumnElement[bool]:
    return ledger.c.read_at > instant


def entries(
    store: Store,
    stream_id: int,
    lo: int | None = None,
    hi: int | None = None,
    *,
    where: Sequence[Any] = (),
    last: int | None = None,
) -> list[Entry]:
    """Return the entries with snaps in `[lo, hi)`, oldest first; or only the `last` so many."""
    query = _IN_RANGE.order_by(ledger.c.snap.desc()).limit(last) if last else _OLDEST_FIRST
    bounds = {"lo": -END if lo is None else lo, "hi": END if hi is None else hi}
    with store.read() as db:
        rows = db.execute(query.where(*where) if where else query, {"id": stream_id, **bounds})
        found = [_entry(row) for row in rows]
    return found[::-1] if last else found


def newest(
    store: Store,
    stream_ids: Collection[int],
    count: int,
    lo: int | None = None,
    hi: int | None = None,
    *,
    where: Sequence[Any] = (),
) -> dict[int, list[Entry]]:
    """Return the last so many `entries` of each of these streams, in one query."""
    own = (ledger.c.stream_id == streams.c.id, ledger.c.snap < (END if hi is None else hi), *where)
    lo = -END if lo is None else lo
    first = select(ledger.c.snap).where(*own, ledger.c.snap >= lo).correlate(streams)
    cut = first.order_by(ledger.c.snap.desc()).offset(count - 1).limit(1).scalar_subquery()
    # An outer join, so that each stream's cut is found once and not for each of its rows.
    joined = streams.outerjoin(ledger, and_(*own, ledger.c.snap >= func.coalesce(cut, lo)))
    query = select(*_COLUMNS, streams.c.id).select_from(joined).where(streams.c.id.in_(stream_ids))
    found: dict[int, list[Entry]] = {stream_id: [] for stream_id in stream_ids}
    with store.read() as db:
        for row in db.execute(query.order_by(ledger.c.snap)):
            if row.snap is not None:
                found[row.id].append(_entry(row))
    return found


def published(
    store: Store,
    stream_id: int,
    lo: int | None = None,
    hi: int | None = None,
    *,
    last: int | None = None,
) -> list[Entry]:
    return entries(store, stream_id, lo, hi, where=[IS_PUBLISHED], last=last)


def published_since_reset(store: Store, record: StreamRecord, lo: int, hi: int) -> list[Entry]:
    bounds = {"id": record.id, "lo": lo, "hi": hi, "since": record.generation}
    with store.read() as db:
        return [_entry(row) for row in db.execute(_PUBLISHED_SINCE, bounds)]


def snaps(store: Store, stream_id: int, *where: Any) -> list[int]:
    query = select(ledger.c.snap).where(within(stream_id), *where).order_by(ledger.c.snap)
    with store.read() as db:
        return list(db.scalars(query))


def bounds(store: Store, stream_id: int, *where: Any) -> tuple[int, int] | None:
    """Return the first snap and the last, if there are any."""
    ends = (
        select(end(ledger.c.snap)).where(within(stream_id), *where) for end in (func.min, func.max)
    )
    with store.read() as db:
        first, last = map(db.scalar, ends)
    return None if first is None or last is None else (first, last)


def count(store: Store, stream_id: int, lo: int | None = None, hi: int | None = None) -> int:
    with store.read() as db:
        return db.scalar(select(func.count()).where(within(stream_id, lo, hi))) or 0


def published_buckets(store: Store, stream_id: int, lo: int, hi: int) -> list[tuple[int, ...]]:
    """Return `snap`, `start` and `end` alone, which is much quicker than whole entries."""
    query = select(*_COLUMNS[:3]).where(within(stream_id, lo, hi), IS_PUBLISHED)
    with store.read() as db:
        return [tuple(row) for row in db.execute(query.order_by(ledger.c.snap))]


def is_empty(store: Store, stream_id: int, lo: int | None = None) -> bool:
    with store.read() as db:
        return not db.execute(select(ledger.c.snap).where(within(stream_id, lo)).limit(1)).first()


def open_to_live(store: Store, stream_id: int | None = None) -> dict[int, list[Entry]]:
    """Return, by stream, the unpublished entries that live collection must settle.

    They are its own, after the tail that a job left.
    """
    query = _OPEN_TO_LIVE if stream_id is None else _OPEN_IN_ONE
    found: dict[int, list[Entry]] = {}
    with store.read() as db:
        for row in db.execute(query, {"id": stream_id}):
            found.setdefault(row.stream_id, []).append(_entry(row))
    return found


def tallies(store: Store) -> dict[int, Tally]:
    """Sum up every stream's ledger, from indexes that hold only the unusual buckets."""
    figures: dict[int, dict[str, Any]] = {}
    totals = {
        "waiting": (func.count(), IS_OPEN, ledger.c.state == State.WAITING),
        "held": (func.count(), IS_OPEN, ledger.c.state == State.HELD),
        "gaps": (func.count(), IS_GAP),
        "late_rows": (func.sum(ledger.c.late_rows), IS_LATE),
        "anomalies": (func.sum(ledger.c.anomalies), IS_ANOMALOUS),
        "incomplete": (func.count(), schema.IS_INCOMPLETE),
        "partial": (func.count(), schema.IS_PARTIAL),
        "stale": (func.count(), IS_STALE),
    }
    newest = select(ledger.c.end).where(ledger.c.stream_id == streams.c.id, IS_PUBLISHED)
    newest = newest.order_by(ledger.c.snap.desc()).limit(1)
    with store.read() as db:
        for stream_id, end in db.execute(select(streams.c.id, newest.scalar_subquery())):
            figures[stream_id] = {"published_until": end}
        for name, (total, *where) in totals.items():
            query = select(ledger.c.stream_id, total).where(*where).group_by(ledger.c.stream_id)
            for stream_id, value in db.execute(query):
                figures[stream_id][name] = int(value)
    return {stream_id: Tally(**values) for stream_id, values in figures.items()}


def stale_counts(store: Store) -> dict[int, int]:
    """Return, by stream, how many buckets are known to differ from their source."""
    query = select(ledger.c.stream_id, func.count()).where(IS_STALE).group_by(ledger.c.stream_id)
    with store.read() as db:
        return {row[0]: row[1] for row in db.execute(query)}


def write(store: Store, record: StreamRecord, new: Iterable[Entry]) -> None:
    """Store entries as read in the stream's present generation. The caller holds its lock."""
    stamp = {"stream_id": record.id, "generation": record.generation, "lacking": False}
    rows = [{name: getattr(entry, name) for name in _FIELDS} | stamp for entry in new]
    with store.write() as db:
        upsert(db, ledger, rows)
        if any(row["rows"] for row in rows):
            db.execute(_END_EMPTY, {"id": record.id})


def set_column(store: Store, stream_id: int, column: str, by_snap: Mapping[int, Any]) -> None:
    """Set one field of existing entries, such as `late_rows`."""
    if by_snap:
        query = update(ledger).where(within(stream_id), ledger.c.snap == bindparam("at"))
        values = [{"at": snap, "to": value} for snap, value in by_snap.items()]
        with store.write() as db:
            db.execute(query.values({column: bindparam("to")}), values)


def _entry(row: Sequence[Any]) -> Entry:
    return Entry(row[0], row[1], row[2], _STATES[row[3]], *row[4 : len(_FIELDS)])
