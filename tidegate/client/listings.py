"""What is stored for a stream, as Arrow tables."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tidegate.client.project import Project
from tidegate.client.series_filter import SeriesFilter
from tidegate.clock import iso, utc
from tidegate.config.fields import parse_moment
from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError, suggest
from tidegate.frames import INSTANT, POINTS, with_total_column, without_totals
from tidegate.rules.levels import marked
from tidegate.rules.settle import Entry, State
from tidegate.rules.spans import END
from tidegate.steps.late.ranges import When
from tidegate.store import StreamRecord, blocks, integrity, ledger, streams
from tidegate.store import estimates as stored_estimates
from tidegate.store import notices as stored_notices
from tidegate.store import points as stored_points

BUCKETS = pa.schema(
    [
        *((name, INSTANT) for name in ("start", "end")),
        ("state", pa.string()),
        *((name, pa.int64()) for name in ("rows", "attempts", "revision")),
        ("reason", pa.string()),
        *((name, pa.int64()) for name in ("late_rows", "nonfinite")),
        *((name, INSTANT) for name in ("due", "read_at")),
        ("incomplete", pa.bool_()),
        ("integrity", pa.string()),
        ("stale", pa.bool_()),
        ("partial", pa.bool_()),
    ]
)
ANOMALIES = POINTS.insert(0, pa.field("stream", pa.string()))
NOTICES = pa.schema(
    [("at", INSTANT), ("kind", pa.string()), ("count", pa.int64()), ("detail", pa.string())]
)

_log = logging.getLogger(__name__)


def snap_range(record: StreamRecord, since: When, until: When) -> tuple[int | None, int | None]:
    """Return the snaps of the buckets that overlap `[since, until)`, both local to the stream."""
    policy = record.config.policy
    lo = hi = None
    if since is not None:
        lo = policy.snap_of(policy.grid.instant(parse_moment(since)))
    if until is not None:
        hi = policy.snap_of(policy.grid.instant(parse_moment(until)) - 1) + 1
    return lo, hi


def _listed_range(record: StreamRecord, since: When, until: When) -> tuple[int | None, int | None]:
    """Do as `snap_range`, and warn if it names a time of which the store no longer knows."""
    lo, hi = snap_range(record, since, until)
    if (first := record.pruned_before) is not None and (
        (lo is not None and lo < first) or (hi is not None and hi <= first)
    ):
        start = iso(record.config.policy.bucket(first).start)
        _log.warning("%s: retention has removed the buckets before %s.", record.name, start)
    return lo, hi


def points(
    project: Project,
    name: str,
    *,
    metric: str | None = None,
    dimensions: Mapping[str, object] | None = None,
    since: When = None,
    until: When = None,
) -> Iterator[pa.Table]:
    """Yield the published points in time order and in bounded pieces, the first maybe empty."""
    record, store = project.record(name), project.store()
    stream = record.config if record else project.stream(name)
    _check_metric(stream, metric)
    series = None if dimensions is None else _filter(stream, dimensions)
    lo, hi = _listed_range(record, since, until) if record else (None, None)
    yield _listed(POINTS.empty_table(), [stream])
    if record:
        key = series.key if series else None
        for piece in stored_points.batches(store, record, lo, hi, metric=metric, dimensions=key):
            yield _listed(series.apply(piece) if series and key is None else piece, [stream])


def estimates(
    project: Project,
    name: str,
    *,
    metric: str | None = None,
    dimensions: Mapping[str, object] | None = None,
    since: When = None,
    until: When = None,
) -> Iterator[pa.Table]:
    """Yield the estimates by bucket and then by age, as `points` yields points."""
    record, store = project.record(name), project.store()
    stream = record.config if record else project.stream(name)
    _check_metric(stream, metric)
    series = None if dimensions is None else _filter(stream, dimensions)
    lo, hi = _listed_range(record, since, until) if record else (None, None)
    if not stream.early:
        _log.warning("%s makes no estimates. Give it ages, such as `early: [15m, 1h]`.", name)
    yield _listed(stored_estimates.LISTED.empty_table(), [stream])
    span = -END if lo is None else lo, END if hi is None else hi
    reads = estimated = 0
    for made in stored_estimates.batches(store, record.id, *span) if record else ():
        piece = stored_estimates.listed(made)
        reads, estimated = reads + len(piece), estimated + len(piece["estimate"].drop_null())
        piece = piece if stream.levels else without_totals(piece)
        piece = piece if metric is None else piece.filter(pc.equal(piece["metric"], metric))
        yield _listed(series.apply(piece) if series else piece, [stream])
    if record and reads and not estimated:
        from tidegate.steps import by_age

        if by_age.lacking(store, record, project.clock.now()):
            advice = f"Run `tidegate backfill {name}`, so that it learns from its past."
            _log.warning("%s has too little to estimate from. %s", name, advice)


def _check_metric(stream: StreamConfig, metric: str | None) -> None:
    if metric is not None and metric not in stream.metrics:
        near = suggest(metric, stream.metrics)
        raise ConfigError(f"{stream.name} has no metric {metric!r}.{near}")


def _filter(stream: StreamConfig, dimensions: Mapping[str, object]) -> SeriesFilter:
    for name in dimensions:
        if name not in stream.dimensions:
            known = ", ".join(stream.dimensions) or "none"
            raise ConfigError(f"{stream.name} has no dimension {name!r}. It has {known}.")
    if tuple(dimensions) in stream.levels:
        return SeriesFilter(marked(dimensions))
    return SeriesFilter(dimensions, whole=len(dimensions) == len(stream.dimensions))


def _listed(table: pa.Table, streams: Iterable[StreamConfig]) -> pa.Table:
    """Only streams with totals have the column `total`, so that no other's export changes."""
    return with_total_column(table) if any(stream.levels for stream in streams) else table


def anomalies(
    project: Project, names: Sequence[str] = (), *, since: When = None, until: When = None
) -> pa.Table:
    store = project.store()
    records = [project.record(name) for name in names] or list(streams.everything(store).values())
    parts = [ANOMALIES.empty_table()]
    for record in filter(None, records):
        found = stored_points.anomalies(store, record, *_listed_range(record, since, until))
        parts.append(found.add_column(0, "stream", pa.repeat(record.name, len(found))))
    configs = (record.config for record in records if record)
    return _listed(pa.concat_tables(parts).sort_by("start"), configs)


def buckets(project: Project, name: str, *, since: When = None, until: When = None) -> pa.Table:
    record = project.record(name)
    if record is None:
        return BUCKETS.empty_table()
    with (store := project.store()).read():
        entries = ledger.entries(store, record.id, *_listed_range(record, since, until))
        doubts = dict.fromkeys(integrity.unverified(store, record.id), "unverified")
        for span in (
            *blocks.marked(store, record.id, "points"),
            *blocks.marked(store, record.id, "bands"),
        ):
            doubts |= {e.snap: "damaged" for e in entries if span.lo <= e.snap < span.hi}
    rows = [
        (
            *(utc(entry.start), utc(entry.end), entry.state.value),
            *(entry.rows, entry.attempts, entry.revision, reason_of(entry)),
            *(entry.late_rows, entry.nonfinite),
            *(utc(record.config.policy.due(entry.snap)), utc(entry.read_at)),
            bool(entry.incomplete) or entry.partial,
            doubts.get(entry.snap),
            entry.stale_at is not None,
            entry.partial,
        )
        for entry in entries
    ]
    return pa.table(list(zip(*rows, strict=True)), BUCKETS) if rows else BUCKETS.empty_table()


def notices(project: Project, name: str) -> pa.Table:
    record = project.record(name)
    found = stored_notices.recent(project.store(), record.id) if record else []
    return pa.Table.from_pylist([{**vars(n), "at": utc(n.at)} for n in found], NOTICES)


def reason_of(entry: Entry) -> str:
    parts = [entry.reason]
    if not entry.published and entry.state is not State.WAITING:
        parts.append("it is published once every earlier bucket is settled")
    if entry.partial:
        parts.append(f"it is partial: {entry.unmet}")
    if entry.incomplete:
        parts.append(f"it may be incomplete: {entry.incomplete}")
    if entry.stale_at is not None:
        parts.append("it is stale: its rows have changed since it was read")
    if entry.late_rows:
        parts.append(f"{entry.late_rows:,} late row(s) came after it closed")
    if entry.nonfinite:
        parts.append(f"{entry.nonfinite:,} NaN or infinite value(s) were left out")
    return "; ".join(parts)
