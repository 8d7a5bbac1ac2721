"""Finds out when a stream's rows arrived, from the best witness that there is."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, pairwise
from math import inf

import numpy as np

from tidegate.clock import iso
from tidegate.config.site import Site
from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError
from tidegate.rules import spans
from tidegate.rules.durations import DAY, MINUTE
from tidegate.rules.grid import seconds_in
from tidegate.rules.history import MAX_BUCKETS, lookback_days
from tidegate.rules.spans import Span
from tidegate.sources import open_source
from tidegate.sources.base import Source
from tidegate.steps.late import ranges
from tidegate.store import Store, StreamRecord, arrival_samples, ledger, streams
from tidegate.store.source_state import StoredState
from tidegate.values.arrays import Integers

SAMPLES = "what retries, rechecks and audits have seen"

# Files with no date codes are scanned whole for any range, so a query may as well be this wide.
_BUCKETS_A_SCAN = 200_000
_SCANNED_BACK = 20 * 366 * DAY
_BULK_COPY = (
    "Most buckets' files were written within one minute, as by a copy or by rewriting one file, so "
    "their times say nothing of when rows arrive."
)
_BULK_LOAD = (
    "{:,} buckets arrived together at {}. If that was a one-off load, leave them out with --since."
)
_UPPER_BOUNDS = (
    "A row is only known to have arrived by the read that first saw it, so these delays are upper "
    "bounds, and never below the present one."
)
_NO_RECHECK = "Without recheck, most rows that come after their bucket has closed are never seen."


@dataclass(frozen=True)
class Evidence:
    """How many rows of each bucket arrived at each second, sorted by snap and then by time."""

    name: str | None
    """Where the times came from, or None if there are none."""
    buckets: Integers
    """The snaps of the buckets that it speaks for, be they empty."""
    snaps: Integers
    arrived: Integers
    rows: Integers
    witnessed: int
    """How many buckets with rows were watched for long enough to show late ones."""
    caveats: tuple[str, ...] = ()

    @cached_property
    def places(self) -> dict[int, tuple[int, int]]:
        """By snap: the range of the arrays that a bucket with rows has."""
        snaps, firsts = np.unique(self.snaps, return_index=True)
        ranges = pairwise([*firsts.tolist(), len(self.snaps)])
        return dict(zip(snaps.tolist(), ranges, strict=True))

    def rows_by(self, snap: int, at: float) -> int:
        first, end = self.places.get(snap, (0, 0))
        return self._totals[bisect_right(self._times, at, first, end)] - self._totals[first]

    def time_of(self, snap: int, rows: int) -> float:
        """Return when a bucket came to have so many rows, at least one, or else infinity."""
        first, end = self.places.get(snap, (0, 0))
        place = bisect_left(self._totals, self._totals[first] + rows, first + 1, end + 1)
        return self._times[place - 1] if place <= end else inf

    @cached_property
    def _times(self) -> Sequence[int]:
        # Indexing a memoryview gives plain integers, at a tenth of the memory of a list.
        return np.ascontiguousarray(self.arrived).data

    @cached_property
    def _totals(self) -> Sequence[int]:
        return np.concatenate([[0], np.cumsum(self.rows)]).data


def gather(
    site: Site,
    store: Store,
    stream: StreamConfig,
    now: float,
    since: ranges.When = None,
    until: ranges.When = None,
    *,
    beyond: int = 0,
) -> Evidence:
    """Gather arrivals as of `now`, writing nothing. `beyond` more buckets' are added if asked.

    An end of the range that is not given is that of the stream's history, less empty buckets.
    """
    ranges.require_rereadable(stream)
    record, policy = streams.named(store, stream.name), stream.policy
    span = _span(site, store, stream, record, now, since, until)
    wider = Span(span.lo, min(policy.grid.step(span.hi, beyond), policy.grid.after(now)))
    found = None
    caveats: tuple[str, ...] = ()
    if span.lo < span.hi and (stream.arrival_column or stream.reads_files):
        # What was learnt of the files holds only for the settings under which it was learnt.
        same = record is not None and record.config == stream
        notes = StoredState(store, record, read_only=True) if record and same else None
        with open_source(site, stream, notes) as source:
            found = _from_source(source, wider, now)
    if found:
        together, when = _largest_load(found)
        share = together / max(1, len(found.buckets))
        if not stream.arrival_column and together > 2 and share > 0.5:
            found, caveats = None, (_BULK_COPY,)
        elif together >= 10 and share > 0.1:
            caveats = (_BULK_LOAD.format(together, iso(when)),)
    if found is None:
        seen = _from_samples(store, stream, record, span)
        if stream.arrival_column:
            return replace(seen, name=stream.arrival_column)
        return replace(seen, caveats=(*caveats, *seen.caveats))
    filled = np.unique(found.snaps[found.snaps < span.hi])
    if len(filled) or since is None or until is None:
        first, last = (int(filled[0]), int(filled[-1])) if len(filled) else (span.hi, span.lo - 1)
        span = Span(first if since is None else span.lo, last + 1 if until is None else span.hi)
    buckets = np.array(policy.grid.snaps(*span), np.int64)
    return replace(found, buckets=buckets, witnessed=len(filled), caveats=caveats)


def _span(
    site: Site,
    store: Store,
    stream: StreamConfig,
    record: StreamRecord | None,
    now: float,
    since: ranges.When,
    until: ranges.When,
) -> Span:
    policy, grid = stream.policy, stream.policy.grid
    hi = grid.after(now)
    if stream.history:
        lo, end = stream.history.span(policy, record.created_at if record else now, grid.floor(now))
        # Live buckets long after `history_end` are another stretch, with unread ones between.
        if record is None or record.live_first > end or ledger.is_empty(store, record.id, end):
            hi = end
    elif _is_scanned_whole(stream) and since is None:
        oldest, newest = _extent(site, stream, now)
        last = policy.snap_of(newest + seconds_in(stream.window or 0))
        lo, hi = policy.snap_of(oldest), min(hi, grid.after(last))
    else:
        lo = grid.after(now - lookback_days(policy, stream.max_lookback) * DAY)
    if record and record.live_first < lo:
        lo = record.live_first
    if since is not None:
        lo = policy.snap_of(ranges.instant(stream, since, "--since"))
        hi = hi if lo < hi else grid.after(now)
    if until is not None:
        hi = min(grid.after(now), policy.snap_of(ranges.instant(stream, until, "--until") - 1) + 1)
        hi = grid.after(hi - 1)
    if (since is not None or until is not None) and lo >= hi:
        raise ConfigError("No bucket that has ended lies between --since and --until.")
    if (count := grid.count(lo, hi)) > MAX_BUCKETS:
        raise ConfigError(
            f"That is {count:,} buckets, above {MAX_BUCKETS:,}. Give a later --since."
        )
    return Span(lo, hi)


def _extent(site: Site, stream: StreamConfig, now: float) -> tuple[float, float]:
    """Find roughly when the rows start and end, so as not to ask about years of empty buckets."""
    plain = {"window": None, "latency": "0", "dimensions": [], "metrics": ["row_count"]}
    coarse = stream.changed(interval="1w", unique_key=[], **plain)
    grid = coarse.policy.grid
    weeks = coarse.policy.buckets(grid.after(now - _SCANNED_BACK), grid.after(now) + 1)
    with open_source(site, coarse) as source:
        snaps = source.read(weeks, now).rows
    return (grid.step(min(snaps), -1), max(snaps)) if snaps else (now - grid.usual(), now)


def _from_source(source: Source, span: Span, now: float) -> Evidence | None:
    stream, policy = source.stream, source.stream.policy
    size = policy.grid.usual(_BUCKETS_A_SCAN) if _is_scanned_whole(stream) else stream.chunk
    chunks = [policy.buckets(*chunk) for chunk in spans.split(policy.grid, [span], size)]
    if not stream.reads_files:
        ranges.require_affordable(source, [bucket for chunk in chunks for bucket in chunk])
    name, parts = None, []
    for buckets in chunks:
        if (arrivals := source.arrivals(buckets, now)) is None:
            return None
        name = arrivals.evidence
        parts.append(np.array([arrivals.table[c].to_numpy() for c in ("snap", "arrived", "rows")]))
    table = np.concatenate(parts, axis=1).astype(np.int64)
    snaps, arrived, rows = table[:, np.lexsort((table[1], table[0]))]
    return Evidence(name, np.unique(snaps), snaps, arrived, rows, 0)


def _from_samples(
    store: Store, stream: StreamConfig, record: StreamRecord | None, span: Span
) -> Evidence:
    policy, everything = (
        stream.policy,
        arrival_samples.everything(store, record.id) if record else [],
    )
    buckets, arrivals, witnessed = [], [], 0
    for snap, group in groupby(everything, lambda sample: sample.snap):
        looks: Sequence[arrival_samples.ArrivalSample] = list(group)
        due = policy.due(snap)
        # A first look after downtime cannot tell rows that were on time from those that were not.
        if not span.lo <= snap < span.hi or looks[0].first_at >= due + policy.grid.usual():
            continue
        known = 0
        for look in looks:
            if look.rows > known:
                at = min(due, look.first_at) if look is looks[0] else look.first_at
                arrivals.append((snap, int(np.ceil(at)), look.rows - known))
                known = look.rows
        buckets.append(snap)
        witnessed += known > 0 and max(look.last_at for look in looks) > looks[0].first_at
    if not witnessed:
        nothing = np.zeros(0, np.int64)
        return Evidence(None, nothing, nothing, nothing, nothing, 0)
    snaps, arrived, rows = np.array(arrivals, np.int64).T
    caveats = (_UPPER_BOUNDS,) if stream.recheck else (_UPPER_BOUNDS, _NO_RECHECK)
    return Evidence(SAMPLES, np.array(buckets), snaps, arrived, rows, witnessed, caveats)


def _is_scanned_whole(stream: StreamConfig) -> bool:
    return stream.reads_files and not stream.has_date_codes


def _largest_load(found: Evidence) -> tuple[int, int]:
    """Return the most buckets whose first rows came within one minute, and when that was."""
    firsts = np.sort(found.arrived[np.unique(found.snaps, return_index=True)[1]])
    together = np.searchsorted(firsts, firsts + MINUTE, "right") - np.arange(len(firsts))
    return (int(together.max()), int(firsts[together.argmax()])) if len(firsts) else (0, 0)
