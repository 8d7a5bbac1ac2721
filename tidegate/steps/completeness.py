"""Applies `complete_when`: a marker or a query is asked before a read, and rows count after it.

In that order, a marker that is written during a read cannot speak for the half that was read.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from tidegate.config.completeness import EXPECTED
from tidegate.config.detect import DetectConfig
from tidegate.config.site import Site
from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError, SourceError
from tidegate.rules import spans
from tidegate.rules.completeness import Answer, by_band, by_count
from tidegate.rules.policy import Bucket
from tidegate.rules.settle import State
from tidegate.rules.spans import Span
from tidegate.steps.scoring.backlog import training_lookback
from tidegate.store import Store, StreamRecord, jobs, ledger, mutes

if TYPE_CHECKING:
    from tidegate.sources.sql.asking import Question

Answers = Mapping[int, Answer]
"""By snap. A bucket that has none is judged as if there were no `complete_when`."""
Runs = tuple[tuple[Span, Answer], ...]
"""The same, in a form that is small enough to travel with a job."""

MOST_QUERIED = 1000
"""A query is not asked about a bucket that was given up more than so many intervals ago."""


def ask(
    site: Site,
    stream: StreamConfig,
    buckets: Sequence[Bucket],
    now: float,
    always: Collection[int] = (),
) -> Answers:
    """Ask a stream's marker or query, if it has one. Any failure raises.

    The snaps in `always` are asked about however old they are.
    """
    if not (buckets and (condition := stream.complete_when)):
        return {}
    if condition.marker:
        from tidegate.sources.files.listing.finder import Coverage
        from tidegate.sources.files.listing.markers import Markers

        return Markers(stream, condition.marker).answers(buckets, Coverage(buckets).spans)
    if not condition.query:
        return {}
    policy = stream.policy
    first = policy.last_due(now) - policy.grid.usual(MOST_QUERIED + stream.backfill_policy)
    with _question(site, stream) as question:
        return question.answers([b for b in buckets if b.snap >= first or b.snap in always])


def marked_at(stream: StreamConfig, buckets: Sequence[Bucket]) -> dict[int, float] | None:
    """Return when the buckets that have their markers got them, or None if that cannot be known."""
    from tidegate.sources.files.listing.finder import Coverage
    from tidegate.sources.files.listing.markers import Markers

    if not (stream.complete_when and (marker := stream.complete_when.marker)):
        return None
    return Markers(stream, marker).written_at(buckets, Coverage(buckets).spans)


def answers(
    store: Store,
    record: StreamRecord,
    asked: Answers,
    buckets: Sequence[Bucket],
    rows: Mapping[int, int],
    now: float,
) -> Answers:
    """Return the answers for buckets that were read: those `asked` before, or those of `rows`."""
    stream = record.config
    if (condition := stream.complete_when) is None or condition.rows is None:
        return asked
    filled = [bucket.snap for bucket in buckets if rows.get(bucket.snap)]
    if condition.rows != EXPECTED:
        return {snap: by_count(rows[snap], condition.rows) for snap in filled}
    if not filled:
        return {}
    policy = stream.policy
    lo = filled[0] - training_lookback(stream, _rules(stream)) - policy.grid.usual()
    past = ledger.entries(store, record.id, lo, filled[-1])
    counts = {e.snap: e.rows for e in past if e.state is not State.WAITING}
    # After downtime, the same read has the newest history.
    counts |= {
        snap: rows.get(snap, 0)
        for snap in {*rows, *(bucket.snap for bucket in buckets)}
        if snap not in counts and policy.give_up(snap) <= now
    }
    for period in mutes.periods(store, [record])[record.id]:
        counts = {s: n for s, n in counts.items() if not period.covers(*policy.bucket(s)[1:])}
    lower = lower_bounds(stream, counts, filled)
    return {snap: by_band(rows[snap], lower[snap]) for snap in filled}


def ask_for_job(site: Site, stream: StreamConfig, buckets: Sequence[Bucket], now: float) -> Runs:
    """Ask before a backfill reads anything. Old buckets share one reason, to keep the runs few."""
    alike = defaultdict(list)
    for snap, answer in ask(site, stream, buckets, now).items():
        marker = stream.complete_when and stream.complete_when.marker
        is_old = marker and not answer.met and stream.policy.give_up(snap) <= now
        alike[answer._replace(why=f"there is no marker {marker}") if is_old else answer].append(
            snap
        )
    grid = stream.policy.grid
    return tuple((run, answer) for answer in alike for run in spans.runs(grid, alike[answer]))


def answers_for_chunk(
    store: Store,
    record: StreamRecord,
    asked: Runs,
    chunks: Sequence[Span],
    buckets: Sequence[Bucket],
    rows: Mapping[int, int],
    now: float,
) -> Answers:
    """Do as `answers`, for one of a job's `chunks`. Old history is not held to a band."""
    stream, lo, hi = record.config, buckets[0].snap, buckets[-1].snap + 1
    if not stream.complete_when or stream.complete_when.rows != EXPECTED:
        near = ((max(run.lo, lo), min(run.hi, hi), answer) for run, answer in asked)
        own = {s: answer for a, b, answer in near if a < b for s in stream.policy.grid.snaps(a, b)}
        return answers(store, record, own, buckets, rows, now)
    if not (recent := [b.snap for b in buckets if now < stream.policy.give_up(b.snap)]):
        return {}
    if jobs.missing(store, record, tuple(spans.merge(c for c in chunks if c.hi <= lo))):
        return dict.fromkeys(recent, Answer(False, "its band awaits the history before it"))
    found = answers(store, record, {}, buckets, rows, now)
    return {snap: found[snap] for snap in recent if snap in found}


def lower_bounds(
    stream: StreamConfig, counts: Mapping[int, int], snaps: Sequence[int]
) -> dict[int, float]:
    """Return the bottom of each bucket's band, from the row `counts` before it, or else NaN."""
    import numpy as np

    from tidegate.thresholds.model import walk

    policy, rules = stream.policy, _rules(stream)
    # Gaps before the first row say nothing of what is normal.
    first = min((snap for snap, rows in counts.items() if rows), default=math.inf)
    known = {s: n for s, n in counts.items() if s >= first and (n or not stream.allow_empty)}
    every = sorted({*snaps, *(snap for snap in known if snap < max(snaps))})
    starts = (policy.bucket(snap).start for snap in every)
    local = [start + policy.grid.offset(start) - policy.grid.day_start for start in starts]
    start = every.index(min(snaps))
    band = walk(
        np.array(local, "datetime64[s]"),
        [[known.get(snap, math.nan) for snap in every]],
        start,
        sensitivity=rules.sensitivity,
        country=rules.country,
        counts=[True],
        lookback=np.timedelta64(training_lookback(stream, rules), "s"),
    )
    lower = dict(zip(every[start:], band.lower[0].tolist(), strict=True))
    return {snap: lower[snap] for snap in snaps}


def verify(site: Site, stream: StreamConfig, now: float) -> None:
    """Raise a `ConfigError` if a stream's query returns no boolean. No row is read."""
    if stream.complete_when and stream.complete_when.query:
        with _question(site, stream) as question:
            question.check(stream.policy.bucket(stream.policy.last_due(now)))


def described(site: Site, stream: StreamConfig, bucket: Bucket, now: float) -> str | None:
    """Say what a bucket waits for, and what a marker or a query says of this one."""
    if (condition := stream.complete_when) is None:
        return None
    if condition.rows == EXPECTED:
        return "its row count has reached its band. Until there is a band, any row will do"
    if condition.rows:
        return f"it has {condition.rows:,} row(s)"
    what = f"{condition.marker} is there" if condition.marker else "its query says so"
    early = ", even before its delay is over" if stream.closes_early else ""
    answer = ask(site, stream, [bucket], now)[bucket.snap]
    return f"{what}{early}. For the newest bucket that is due, {answer.why}"


def _rules(stream: StreamConfig) -> DetectConfig:
    counts = (stream.rules.get(m.name) for m in stream.parsed_metrics if m.is_volume)
    return next(filter(None, counts), stream.detect or DetectConfig())


@contextmanager
def _question(site: Site, stream: StreamConfig) -> Iterator["Question"]:
    from tidegate.sources.sql.asking import Question
    from tidegate.sources.sql.warehouse import WarehouseConnection

    condition = stream.complete_when
    assert condition and condition.query
    config = site.connection(condition.connection or stream.connection or "")
    if not isinstance(config, WarehouseConnection):
        raise ConfigError(f"complete_when: a {config.type} connection runs no SQL.")
    warehouse = config.engine(config, stream.name, stream.max_bytes, stream.session_timezone)
    try:
        with closing(warehouse):
            yield Question(stream, condition.query, warehouse)
    except SourceError as error:
        raise SourceError(f"complete_when.query: {error}") from None
