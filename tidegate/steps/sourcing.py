"""What history and live reads share: open sources, and the record of rejected rows."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from tidegate.config.site import Site
from tidegate.rules.settle import Entry
from tidegate.sources import open_source
from tidegate.sources.base import Result, Source
from tidegate.store import Store, StreamRecord, notices
from tidegate.store.notices import Notice
from tidegate.store.source_state import StoredState

_log = logging.getLogger(__name__)


def source_of(site: Site, store: Store, record: StreamRecord) -> Source:
    return open_source(site, record.config, StoredState(store, record))


def annotated(entries: Sequence[Entry], result: Result) -> list[Entry]:
    """Add what the source said about each bucket besides its rows."""
    if not result.versions and not result.nonfinite:
        return list(entries)
    return [
        replace(
            e, version=result.versions.get(e.snap, ""), nonfinite=result.nonfinite.get(e.snap, 0)
        )
        for e in entries
    ]


def record_rejects(store: Store, record: StreamRecord, result: Result, now: float) -> int:
    """Record and log a read's unreadable rows. Return how many had not been seen before."""
    if not result.rejected:
        return 0
    found = []
    for reject in result.rejects:
        place = reject.file if reject.line is None else f"{reject.file}, line {reject.line}"
        found.append(Notice("rejected", f"{place}: {reject.reason}", now))
    if (more := result.rejected - len(found)) > 0:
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
