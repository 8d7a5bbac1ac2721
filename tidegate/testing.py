"""Runs a stream's settings on rows that a test gives. See docs/testing.md."""

import logging
import math
import tempfile
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tidegate.client import listings, shaping, ticks
from tidegate.client.enrol import enrol
from tidegate.client.outcome import Outcome
from tidegate.client.project import Configuration, Project
from tidegate.clock import Clock, parse_instant
from tidegate.config.fields import escape
from tidegate.config.file import parse_stream
from tidegate.config.stream import CAN, FILE_ONLY, StreamConfig
from tidegate.errors import ConfigError, suggest
from tidegate.pipelines.local import on_test_pipelines
from tidegate.rules.early import next_reached
from tidegate.rules.settle import State
from tidegate.sources.events.fields import Values, has_column
from tidegate.steps.standing import standings
from tidegate.values.arrays import Floats
from tidegate.values.times import SECOND, UNREADABLE

__all__ = ["Result", "run"]

_ARRIVAL, _TIMESTAMP = "_arrival", "_timestamp"
_LEFT_OUT = {
    *(CAN, "connection", "table", "query", "topic", "subscription", "timestamp_attribute"),
    *("files", *FILE_ONLY, "history_start", "history_end", "enabled", "checks", "retention"),
}
_MOMENT = 0.001

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    points: pa.Table
    """As `Client.points(expand=True)` gives them."""
    buckets: pa.Table
    estimates: pa.Table = field(default_factory=lambda: pa.table({}))
    """As `Client.estimates(expand=True)` gives them. Without `early`, there are none."""


def run(
    config: Configuration,
    stream: str,
    rows: Iterable[Mapping[str, Any]] | pa.Table,
    now: str | datetime,
) -> Result:
    """Return what a collector would have by `now`, had it watched these rows arrive.

    A row arrives at the time in the stream's `arrival_column`, or else in its `_arrival`. With
    neither, it was there in time. Wrong settings or rows raise `ConfigError`.
    """
    streams, until = Project(config).config.streams, parse_instant(now)
    if stream not in streams:
        raise ConfigError(f"The configuration has no stream {stream!r}.{suggest(stream, streams)}")
    with tempfile.TemporaryDirectory(prefix="tidegate-") as folder, on_test_pipelines():
        project = _project_on(Path(folder), streams[stream])
        try:
            _collect(project, project.config.streams[stream], _as_table(rows), until)
            points = pa.concat_tables(listings.points(project, stream))
            estimates = pa.concat_tables(listings.estimates(project, stream))
            return Result(
                shaping.expanded(points, streams[stream]),
                listings.buckets(project, stream),
                shaping.expanded(estimates, streams[stream]),
            )
        finally:
            project.store().close()


def _project_on(folder: Path, stream: StreamConfig) -> Project:
    """Return a project whose one stream has those settings, and reads the folder's files."""
    project = Project({"store": str(folder / "store.db")})
    settings = {key: value for key, value in stream.definition().items() if key not in _LEFT_OUT}
    settings |= {"path": f"{escape(str(folder))}/*.parquet"}
    if stream.complete_when and stream.complete_when.asks:
        _log.warning(
            "%s: a test has no marker or query, so complete_when is left out.", stream.name
        )
        del settings["complete_when"]
    if not stream.snapshot:
        settings.setdefault("timestamp", _TIMESTAMP)
    site = replace(project.site, base=str(folder))
    own = {stream.name: parse_stream(site, stream.name, settings)}
    project.config = replace(project.config, site=site, streams=own)
    return project


def _as_table(rows: Iterable[Mapping[str, Any]] | pa.Table) -> pa.Table:
    if isinstance(rows, pa.Table):
        return rows
    listed, columns = list(rows), {}
    for name in dict.fromkeys(name for row in listed for name in row):
        try:
            columns[name] = pa.array([row.get(name) for row in listed])
        except (pa.ArrowException, OverflowError) as error:
            raise ConfigError(f"rows: give the values of {name!r} one type. {error}") from None
    return pa.table(columns)


def _collect(project: Project, stream: StreamConfig, rows: pa.Table, until: float) -> None:
    """Tick whenever that can make a difference: the rows change only as some arrive."""
    if not len(rows):
        raise ConfigError("rows: give at least one, since the first bucket is that of the oldest.")
    arrivals = _times(rows, stream, stream.arrival_column or _ARRIVAL)
    due = start = _start(rows, stream, arrivals, until)
    if stream.early:
        start -= max(0, stream.due_age - stream.early[0])
    arrivals = np.fmax(arrivals, start)
    changes = sorted({start, *arrivals[arrivals <= until].tolist()}) if start <= until else []
    rows = rows.drop_columns([_ARRIVAL] * (_ARRIVAL in rows.column_names))
    for number, at in enumerate(changes):
        pq.write_table(rows.filter(arrivals == at), f"{project.site.base}/{number}.parquet")
        if at == start < due:
            # A stream begins with the bucket that is due when it is made.
            project.clock = Clock(due)
            enrol(project, [stream], Outcome())
        last = max(at, changes[number + 1] - _MOMENT) if at < changes[-1] else until
        _tick(project, at)
        while at < last:
            wave = _next_wave(project, at) if stream.wait else last
            at = min(last, wave, _next_age(stream, at) if stream.early else last)
            _tick(project, at)


def _start(rows: pa.Table, stream: StreamConfig, arrivals: Floats, until: float) -> float:
    """Return when the first bucket falls due."""
    policy = stream.policy
    if stream.timestamp is None:
        return float(np.nanmin(np.append(arrivals, until)))
    if np.isnan(times := _times(rows, stream, stream.timestamp)).all():
        raise ConfigError(f"rows: none has a time in {stream.timestamp!r}.")
    return policy.due(policy.snap_of(math.floor(np.nanmin(times))))


def _times(rows: pa.Table, stream: StreamConfig, column: str) -> Floats:
    """Return a column's instants, with NaN where a row has none."""
    if not has_column(rows, column) and not stream.computed.name_of(column):
        return np.full(len(rows), np.nan)
    values = Values(rows, stream)
    times, texts = values.times(column), values.text(column)
    given = np.asarray(texts.is_valid())
    if (unreadable := given & (times.kinds == UNREADABLE)).any():
        example = texts[int(unreadable.argmax())].as_py()
        raise ConfigError(f"rows: {example!r} in {column!r} is not a time. Write it in ISO 8601.")
    return np.where(given, times.instants(stream.zone_of, column) / SECOND, np.nan)


def _tick(project: Project, at: float) -> None:
    project.clock = Clock(at)
    ticks.collect_once(project, (), (), threading.Event()).raise_errors()


def _next_age(stream: StreamConfig, at: float) -> float:
    """Estimates learn only from reads that are on time, the final ones included."""
    return next_reached(stream.policy, stream.ages, at)


def _next_wave(project: Project, at: float) -> float:
    """Return when a bucket next falls due, or has been quiet for long enough."""
    (state,) = standings(project.store()).values()
    policy = state.record.config.policy
    moments: Sequence[float] = [
        policy.due(state.first_unread),
        *(
            end
            for entry in state.opened
            if entry.state is State.WAITING and entry.changed_at is not None
            for end in (
                entry.changed_at + policy.quiet_spell,
                policy.due(entry.snap) + (policy.max_wait or math.inf),
            )
        ),
    ]
    return min((moment for moment in moments if moment > at), default=math.inf)
