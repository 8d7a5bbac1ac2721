"""What history and live reads share: open sources, and the record of rejected rows."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from threading import Lock
from typing import Any

from tidegate.config.site import Site
from tidegate.errors import Fenced
from tidegate.rules.settle import Entry
from tidegate.sources import open_source
from tidegate.sources.base import Result, Source
from tidegate.sources.parts import PartedSource
from tidegate.sources.sql.reuse import Connections
from tidegate.steps import cautions, keyless, skipped, vanishing
from tidegate.store import Store, StreamRecord, notices, streams
from tidegate.store.notices import Notice
from tidegate.store.reads import ReadRecord
from tidegate.store.source_state import StoredState

LOOK_UP_SECONDS = 300
"""How long a table's columns are taken to keep their types, unless a query fails."""

_log = logging.getLogger(__name__)


def source_of(site: Site, store: Store, record: StreamRecord, *, read_only: bool = False) -> Source:
    """With `read_only`, what the source learns is not kept."""
    return open_source(site, record.config, StoredState(store, record, read_only))


def source_for(site: Site, store: Store, read: ReadRecord) -> PartedSource[Any]:
    """Return the source of a read in parts, with the settings that the read began with."""
    if (record := streams.get(store, read.stream_id)) is None:
        raise Fenced("The stream was dropped.")
    source = source_of(site, store, replace(record, config=read.config))
    assert isinstance(source, PartedSource)
    return source


class Sources:
    """A worker's sources, which keep their connections and column look-ups from poll to poll.

    Threads may share it.
    """

    def __init__(self, site: Site) -> None:
        self.site, self._connections, self._lock = site, Connections(), Lock()
        self._idle: dict[int, tuple[Source, float]] = {}

    @contextmanager
    def of(self, store: Store, record: StreamRecord) -> Iterator[Source]:
        with self._lock:
            source, made_at = self._idle.pop(record.id, (None, 0.0))
        now = time.monotonic()
        if source is None or source.stream != record.config or now - made_at > LOOK_UP_SECONDS:
            source, made_at = source_of(self.site, store, record), now
        with self._connections.in_use(), source:
            yield source
        # What is known of files is in the store.
        if record.config.connection:
            with self._lock:
                self._idle[record.id] = source, made_at

    def close(self) -> None:
        self._connections.close()


def annotated(entries: Sequence[Entry], result: Result) -> list[Entry]:
    """Add what the source said about each bucket besides its rows."""
    if not (result.versions or result.nonfinite or result.incomplete):
        return list(entries)
    return [
        replace(
            e,
            version=result.versions.get(e.snap, ""),
            nonfinite=result.nonfinite.get(e.snap, 0),
            incomplete=result.incomplete.get(e.snap, ""),
        )
        for e in entries
    ]


def record_rejects(store: Store, record: StreamRecord, result: Result, now: float) -> int:
    """Record and log a read's unreadable rows. Return how many had not been seen before.

    A column that its newest rows lack is recorded too, as are rows with no key, and skipped lines.
    """
    vanishing.record_read(store, record, result, now)
    keyless.record(store, record, result.keyless, now)
    skipped.record(store, record, result.skipped, now)
    cautions.record(store, record, result.cautions, now)
    if not result.rejected:
        return 0
    found = []
    for reject in result.rejects:
        place = reject.file if reject.line is None else f"{reject.file}, line {reject.line}"
        found.append(Notice("rejected", f"{place}: {reject.reason}", now, reject.rows))
    if (more := result.rejected - sum(notice.count for notice in found)) > 0:
        detail = (
            f"{more:,} more rows were left out" if found else f"{more:,} rows have no timestamp"
        )
        key = f"more after {found[-1].detail}" if found else "no timestamp"
        found.append(Notice("rejected", detail, now, more, key))
    fresh = notices.record(store, record.id, found)
    if fresh:
        _log.warning(
            "%s: left out %s row(s), such as %s. `tidegate notices %s` lists them.",
            *(record.name, f"{result.rejected:,}", found[0].detail.rstrip("."), record.name),
        )
    return fresh
