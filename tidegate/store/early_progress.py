"""How far each stream's early reads have come, and which of them are given up. No frame is read."""

import json
from dataclasses import asdict, dataclass, replace

from sqlalchemy import delete, select

from tidegate.config.changes import changed_meaning
from tidegate.config.stream import StreamConfig
from tidegate.errors import Fenced
from tidegate.rules.spans import END
from tidegate.store import log, schema, streams
from tidegate.store.database import Store
from tidegate.store.records import StreamRecord
from tidegate.store.schema import early, rosters

CURSOR = "early"
"""It holds a stream's `Progress`."""
ESTIMATING = "followup/estimating"
"""The cursor that holds the estimator's error."""


@dataclass(frozen=True)
class Progress:
    through: float | None = None
    """The ages that were reached by this time have been dealt with."""
    failures: int = 0
    retry_at: float = 0
    error: str | None = None


def remove(store: Store, stream_id: int, *, before: int = END, after: float | None = None) -> None:
    """Remove the reads and estimates of buckets `before` a snap, or else those `after` a time."""
    with store.write() as db:
        for table in (early, schema.estimates):
            gone = table.c.snap < before if after is None else table.c.read_at > after
            db.execute(delete(table).filter_by(stream_id=stream_id).where(gone))
        used = select(early.c.roster).filter_by(stream_id=stream_id)
        unused = rosters.c.number.not_in(used)
        db.execute(delete(rosters).filter_by(stream_id=stream_id).where(unused))


def load(store: Store, stream_id: int | None = None) -> dict[int, Progress]:
    """Return, by id, how far early reads have come: for one stream, or for all."""
    query = select(schema.cursors).filter_by(name=CURSOR)
    with store.read() as db:
        rows = db.execute(query if stream_id is None else query.filter_by(stream_id=stream_id))
        return {row.stream_id: Progress(**json.loads(row.state), error=row.error) for row in rows}


def save(store: Store, record: StreamRecord, new: Progress) -> None:
    """Raises `Fenced` if the stream was reset, changed or dropped since `record` was loaded."""
    with store.write():
        if streams.lock(store, record.id, record.generation).config != record.config:
            raise Fenced("Its settings changed while it was read.")
        _put(store, record.id, new)


def reconcile(store: Store, record: StreamRecord, stream: StreamConfig, *, afresh: bool) -> None:
    """Keep only the reads that still mean the same under new settings."""
    if not record.config.early or (stream == record.config and not afresh):
        return
    through = load(store, record.id).get(record.id, Progress()).through
    if afresh or not (stream.early and is_comparable(record, stream)):
        remove(store, record.id)
        log.save_cursor(store, record.id, ESTIMATING, log.Cursor())
        through = None
    _put(store, record.id, Progress(through))


def take_back(store: Store, record: StreamRecord, now: float) -> None:
    """Forget what a run with its clock ahead has read."""
    if record.config.early:
        with store.write():
            streams.lock(store, record.id)
            remove(store, record.id, after=now)
            reached = load(store, record.id).get(record.id, Progress())
            if (reached.through or 0) > now:
                _put(store, record.id, Progress(now))
            elif reached.failures:
                _put(store, record.id, replace(reached, retry_at=0))


def _put(store: Store, stream_id: int, new: Progress) -> None:
    state = asdict(new)
    log.save_cursor(store, stream_id, CURSOR, log.Cursor(error=state.pop("error"), state=state))


def is_comparable(record: StreamRecord, stream: StreamConfig) -> bool:
    """A total that a read lacks would be taken for one with no rows."""
    old = record.config
    return old.levels == stream.levels and not changed_meaning(old, stream, record.metrics.values())
