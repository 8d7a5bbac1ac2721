"""The scorer: follows each stream's change log, and gives its published points their bands."""

from collections.abc import Collection

from tidegate.config import digests
from tidegate.rules.spans import END, Span
from tidegate.steps.scoring.backlog import CURSOR, Backlog
from tidegate.store import Store, StreamRecord, jobs, log

__all__ = ["behind", "has_bands", "score", "unscored"]


def behind(store: Store, records: Collection[StreamRecord]) -> set[str]:
    """Return the names of the streams for which `score` has work."""
    cursors, names, waiting = log.all_cursors(store), set(), []
    for record in records:
        backlog = Backlog.of(cursors.get((record.id, CURSOR), log.Cursor()))
        settings = digests.bands(record.config)
        if backlog.settings != settings or (settings and backlog.seq < record.seq):
            names.add(record.name)
        elif backlog.stale:
            waiting.append((record, backlog))
    known = jobs.everything(store) if waiting else {}
    return names | {r.name for r, backlog in waiting if backlog.ready(r, known.get(r.id))}


def has_bands(store: Store, record: StreamRecord) -> bool:
    """Whether the stream has been scored, and so needs clearing if `detect` is gone."""
    return bool(Backlog.of(log.cursor(store, record.id, CURSOR)).settings)


def unscored(store: Store, record: StreamRecord) -> list[Span]:
    """Return the buckets that the scorer has yet to turn to."""
    backlog = Backlog.of(log.cursor(store, record.id, CURSOR))
    if backlog.settings != digests.bands(record.config):
        return [Span(-END, END)]
    if not backlog.settings:
        return []
    changes = log.since(store, record.id, backlog.seq)
    return [*backlog.stale, *(change.span for change in changes if change.kind != "score")]


def score(store: Store, record: StreamRecord, now: float) -> None:
    """Bring the stream's bands up to date, unless another worker is doing so."""
    from tidegate.steps.scoring.scorer import catch_up

    catch_up(store, record.id, now)
