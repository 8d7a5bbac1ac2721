"""What early reads saw of a period's newest buckets, and what they made of it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite

import pyarrow.compute as pc

from tidegate.frames import DIMENSIONS
from tidegate.rules.settle import Entry
from tidegate.store import Store, StreamRecord, estimates

_RECENT_BUCKETS = 24
_FIGURES = ("seen", "estimate", "lower", "upper")


@dataclass(frozen=True)
class Estimate:
    start: int
    end: int
    age_seconds: int
    is_open: bool
    """Whether it is the last word on a bucket that is unpublished, or has rechecks to come."""
    seen: float | None
    estimate: float | None
    lower: float | None
    upper: float | None


def recent(
    store: Store,
    record: StreamRecord,
    entries: Sequence[Entry],
    span: tuple[int, int],
    keys: Sequence[str],
) -> dict[tuple[str, str], list[Estimate]]:
    """Return them by series and metric, oldest first. `span` may reach past the ledger's end."""
    stream, (lo, hi) = record.config, span
    if not stream.early:
        return {}
    if len(entries) > _RECENT_BUCKETS:
        lo = entries[-_RECENT_BUCKETS].snap
    made = estimates.of_buckets(store, record.id, lo, hi)
    published = {entry.snap for entry in entries if entry.published}
    newest = {read.snap: read for _, read, _ in made}
    found = defaultdict(list)
    for _, read, table in made:
        grows = read.kind != "early" and read.age < stream.ages[-1]
        is_open = newest[read.snap] is read and (grows or read.snap not in published)
        for row in table.filter(pc.field(DIMENSIONS).isin(keys)).to_pylist():
            figures = (_finite(row[name]) for name in _FIGURES)
            estimate = Estimate(read.start, read.end, read.age_seconds, is_open, *figures)
            found[row[DIMENSIONS], row["metric"]].append(estimate)
    return found


def _finite(value: float | None) -> float | None:
    return value if value is not None and isfinite(value) else None
