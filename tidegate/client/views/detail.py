"""One stream in full, within limits that keep a page quick and a report small."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from tidegate.client.health import UNDER_WAY
from tidegate.client.project import Project
from tidegate.client.views import periods, series, strip
from tidegate.client.views.charts import Chart, charts
from tidegate.client.views.overview import Summary
from tidegate.client.views.series import Anomaly, Series
from tidegate.errors import ConfigError, Damaged, suggest
from tidegate.frames import DIMENSIONS, NO_DIMENSIONS
from tidegate.steps import checks, scoring
from tidegate.steps.late.ranges import When
from tidegate.store import StreamRecord, ledger, notices, points
from tidegate.store.notices import Notice

_CELLS, _ROWS = 370, 25


@dataclass(frozen=True)
class Limits:
    buckets: int = 10_000
    points: int = 1_000_000
    """These two decide the period, unless one is asked for."""
    metrics: int = 24
    series_listed: int = 50
    series_drawn: int = 1


@dataclass(frozen=True)
class Choice:
    """What the reader asked to see."""

    period: str | None = None
    since: When = None
    until: When = None
    series: str | None = None
    search: str = ""
    metric: str | None = None
    also: Sequence[str] = ()
    """Series that are listed and drawn whatever their rank, since links lead to them."""


@dataclass(frozen=True)
class Anomalies:
    newest: list[Anomaly]
    total: int


@dataclass(frozen=True)
class Detail:
    period: periods.ShownPeriod
    counts: dict[str, int]
    """How many of the period's buckets are in each state."""
    cells: list[strip.Cell]
    unusual: list[strip.Cell]
    unusual_total: int
    series: list[Series]
    series_matching: int
    series_total: int
    charts: dict[str, list[Chart]]
    """By series."""
    metrics_left_out: list[str]
    anomalies: Anomalies
    own_anomalies: dict[str, Anomalies]
    """Those of each series that is drawn."""
    notices: list[Notice]


def is_busy(project: Project, summary: Summary) -> bool:
    """Whether a job or the scorer has yet to finish with the stream."""
    if summary.record is None or not summary.status.enabled:
        return False
    under_way = summary.status.backfill_state in UNDER_WAY
    return under_way or bool(scoring.behind(project.store(), [summary.record]))


def detail(
    project: Project, summary: Summary, choice: Choice, limits: Limits
) -> tuple[Summary, Detail | None]:
    """A stream has no detail if nothing was written for it, or if its summary tells of damage."""
    if summary.record:
        summary = replace(summary, checks=checks.states(project.store(), summary.record))
    try:
        return summary, _detail(project, summary, choice, limits)
    except Damaged as error:
        return summary.with_damage(error), None


def _detail(project: Project, summary: Summary, choice: Choice, limits: Limits) -> Detail | None:
    record, store = summary.record, project.store()
    if record is None:
        return None
    stream, grid = record.config, record.config.policy.grid
    if choice.metric not in (None, *stream.metrics):
        near = suggest(str(choice.metric), stream.metrics)
        raise ConfigError(f"{stream.name} has no metric {choice.metric!r:.200}.{near}")
    metrics = [choice.metric] if choice.metric else stream.metrics[: limits.metrics]
    with store.read():
        period = periods.choose(
            *(store, record, choice.period, choice.since, choice.until),
            most_buckets=limits.buckets,
            most_points=limits.points,
        )
        entries = ledger.entries(store, record.id, period.lo, period.hi)
        anomalies = points.anomalies(store, record, period.lo, period.hi)
        listed: list[Series] = []
        keys, matching, total = [NO_DIMENSIONS], 1, 1
        if stream.dimensions:
            ranking = series.ranked(store, record, period.lo, period.hi, anomalies)
            listed, matching = series.matching(ranking, choice.search, limits.series_listed)
            keys, total = [found.key for found in listed[: limits.series_drawn]], len(ranking)
            linked = [key for key in choice.also if key not in keys]
            listed += series.among(ranking, linked)
            keys = [*keys, *(found.key for found in listed if found.key in linked)]
            if choice.series is not None:
                series.label_of(choice.series)
                keys = [choice.series]
        span = period.lo, period.hi
        drawn = charts(store, record, span, entries, anomalies, keys, metrics) if keys else {}
        left_out = notices.recent(store, record.id, _ROWS)
    unusual = strip.unusual(grid, entries)
    return Detail(
        period=period,
        counts=strip.counts(entries),
        cells=strip.cells(grid, entries, _CELLS),
        unusual=unusual[:_ROWS],
        unusual_total=len(unusual),
        series=listed,
        series_matching=matching,
        series_total=total,
        charts=drawn,
        metrics_left_out=[metric for metric in stream.metrics if metric not in metrics],
        anomalies=_newest(record, anomalies),
        own_anomalies={
            key: _newest(record, anomalies.filter(pc.equal(anomalies[DIMENSIONS], key)))
            for key in drawn
        },
        notices=left_out,
    )


def _newest(record: StreamRecord, anomalies: pa.Table) -> Anomalies:
    return Anomalies(series.newest(record, anomalies, _ROWS), len(anomalies))
