"""One incident in full: its streams, its history, and the part of a chart that shows it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tidegate.client.project import Project
from tidegate.client.views import series
from tidegate.client.views.detail import Choice, Detail, Limits, detail
from tidegate.client.views.finding import Page, page_of
from tidegate.client.views.incidents import Affected, Case
from tidegate.client.views.overview import Summary, summaries
from tidegate.clock import iso
from tidegate.errors import Damaged
from tidegate.frames import DIMENSIONS, GRAND_TOTAL, NO_DIMENSIONS
from tidegate.rules import spans
from tidegate.rules.levels import parse_key
from tidegate.store import Store, StreamRecord, incidents, points
from tidegate.store.incidents import Event

_BUCKETS_BEFORE, _BUCKETS_AFTER = 48, 12


@dataclass(frozen=True)
class Evidence:
    """What the store holds of the buckets that an incident is about."""

    summary: Summary
    start: int
    end: int
    buckets: int
    choice: Choice
    detail: Detail | None
    series_of_causes: Sequence[str | None]
    """For each cause, the series that is just that segment, if there is one."""


@dataclass(frozen=True)
class Story:
    case: Case
    streams: Page[tuple[Affected, Summary | None]]
    """Those that have yet to recover come first."""
    history: list[Event]
    evidence: Evidence | None


def story(project: Project, case: Case, asked: Choice, page: int = 1) -> Story:
    incident, first = case.incident, case.streams[0]
    names = [first.name] if first.record and len(case.streams) == 1 else []
    by_id = {found.record.id: found for found in summaries(project, names) if found.record}
    ranked = sorted(case.streams, key=lambda each: (not each.member.standing, each.title))
    summary = by_id.get(first.member.stream_id)
    return Story(
        case,
        page_of([(each, by_id.get(each.member.stream_id)) for each in ranked], page),
        incidents.history(project.store(), incident.id),
        _evidence(project, case, summary, asked) if summary else None,
    )


def _evidence(project: Project, case: Case, summary: Summary, asked: Choice) -> Evidence | None:
    incident = case.incident
    if not (incident.buckets and (record := summary.record)):
        return None
    policy, grid = record.config.policy, record.config.policy.grid
    first, last = grid.floor(incident.buckets[0].lo), grid.floor(incident.buckets[-1].hi - 1)
    try:
        keys = _series(project.store(), record, first, last)
    except Damaged as error:
        summary, keys = summary.with_damage(error), []
    metric, key = case.subject or _volume(record, keys)
    choice = replace(asked, metric=asked.metric or metric, series=asked.series or key)
    if asked.since is None and asked.until is None:
        since = policy.bucket(grid.step(first, -_BUCKETS_BEFORE)).end
        until = policy.bucket(grid.step(last, _BUCKETS_AFTER)).end
        choice = replace(choice, since=iso(since), until=iso(until))
    summary, found = detail(project, summary, choice, Limits())
    return Evidence(
        summary,
        policy.bucket(first).start,
        policy.bucket(last).end,
        spans.count(grid, incident.buckets),
        choice,
        found,
        [
            next((key for key in keys if parse_key(key)[0] == cause["dimensions"]), None)
            for cause in incident.causes
        ],
    )


def _series(store: Store, record: StreamRecord, first: int, last: int) -> list[str]:
    """Return those of some buckets, and of the published one before, most anomalies first."""
    if not record.config.dimensions:
        return [NO_DIMENSIONS]
    lo = record.config.policy.grid.step(min(first, record.live_cursor), -1)
    with store.read():
        anomalies = points.anomalies(store, record, first, last + 1)
        return list(series.ranked(store, record, lo, last + 1, anomalies)[DIMENSIONS].to_pylist())


def _volume(record: StreamRecord, keys: Sequence[str]) -> tuple[str, str | None]:
    metrics = record.config.metrics
    volume = next((name for name in metrics if record.metrics[name].is_volume), metrics[0])
    return volume, GRAND_TOTAL if GRAND_TOTAL in keys else None
