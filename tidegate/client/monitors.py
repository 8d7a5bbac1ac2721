"""What the console's forms may name and change. They are stricter than the SDK.

A person with a token is not trusted with the server's files or with SQL, and is better told at
once that a date is out of reach than left with a rejected job.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from itertools import count

from tidegate.client import datasets, wildcards
from tidegate.client.api import Client
from tidegate.client.assertions import as_check, save
from tidegate.client.drafts import Draft, FieldError, blaming, by_field, require
from tidegate.client.monitor_settings import Table, grid_of, settings_of
from tidegate.client.project import Project
from tidegate.config.checks import AUTO, OF_A_SOURCE
from tidegate.config.fields import parse_moment, validate
from tidegate.config.file import parse_stream
from tidegate.config.includes import shown
from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError, brief
from tidegate.rules.history import earliest_start
from tidegate.sources.sql.catalog import list_tables, misfit_time, opened
from tidegate.store import StreamRecord, jobs, leases, streams

# Of months: three turns of the yearly season.
_SUGGESTED_BUCKETS = 36


@dataclass(frozen=True)
class Lookback:
    """The local dates on which a history may start."""

    earliest: date
    latest: date
    suggested: date
    """Enough to learn from, and cheaper than all that is allowed."""

    def checked(self, start: str) -> datetime:
        with blaming("start"):
            day = parse_moment(start).date() if start.strip() else None
        if day is None or not self.earliest <= day <= self.latest:
            raise FieldError(
                "start",
                f"The start date must be from {self.earliest}, the lookback limit, "
                f"to {self.latest}.",
            )
        return datetime.combine(day, time())


def connections(project: Project) -> list[str]:
    site = project.site
    return [name for name in site.connections if site.connection_kind(name).has_catalog]


def tables(project: Project, connection: str) -> list[str]:
    require("connection", connection, connections(project), "connection")
    return list_tables(project.site.connection(connection))


def table_of(project: Project, connection: str, table: str, known: Sequence[str]) -> Table:
    """`known` is what `tables` returned."""
    require("table", table, known, "table")
    with opened(project.site.connection(connection)) as warehouse:
        return Table(warehouse.columns(warehouse.relation(table)), warehouse.dialect.quote)


def lookback_of_new(project: Project, unit: str, timezone: str) -> Lookback:
    settings = {"name": "new", "path": "unused", "timestamp": "t", **grid_of(unit, timezone)}
    now = project.clock.now()
    with by_field("new"):
        return _lookback(validate(StreamConfig, settings, ""), now, now)


def lookback_of(project: Project, record: StreamRecord) -> Lookback:
    return _lookback(record.config, record.created_at, project.clock.now())


def create(project: Project, draft: Draft) -> str:
    """Return the monitor's name. One that exists with the very same settings is not made twice."""
    table = table_of(project, draft.connection, draft.table, tables(project, draft.connection))
    title, settings = settings_of(draft, table)
    source = {"connection": draft.connection, "table": draft.table}
    if draft.backfill and draft.timestamp and draft.kind not in OF_A_SOURCE:
        limits = lookback_of_new(project, draft.unit, draft.timezone)
        settings["history_start"] = limits.checked(draft.start)
    stored = streams.everything(project.store())
    for name, display_name in _names(draft, source, title, settings["interval"]):
        with by_field(name):
            given = {**settings, **source, "display_name": display_name}
            stream = parse_stream(project.site, name, given)
            stream = as_check(stream) if draft.kind in OF_A_SOURCE else stream
            if name not in stored and name not in project.config.streams:
                _check_pattern(project, stream)
                return save(project, wildcards.expanded(project, stream)).name
        twin = stored.get(name)
        if twin and twin.config == stream.with_columns_of(twin.config):
            return name
    raise FieldError("name", f"The stream {draft.name.strip()} exists already. Give another name.")


def _names(
    draft: Draft, source: dict[str, str], title: str, interval: str
) -> Iterator[tuple[str, str]]:
    """Yield names and display names to try. The first are those that the SDK would give."""
    chosen = draft.display_name.strip()
    plain = f"{datasets.short_name(source)} {'volume' if title == 'row_count' else title}"
    name = datasets.stream_name(source, title)
    yield draft.name.strip() or name, chosen or plain
    if not draft.name.strip():
        yield f"{name}_{interval}", chosen or f"{plain}, every {interval}"
        for n in count(2):
            yield f"{name}_{interval}_{n}", chosen or f"{plain}, every {interval} ({n})"


def _check_pattern(project: Project, stream: StreamConfig) -> None:
    """A wrong one would fail the job, and cannot be edited."""
    if "%" in (pattern := stream.timestamp_format or ""):
        connection = project.site.connection(stream.connection or "")
        if value := misfit_time(connection, stream.table or "", stream.timestamp or "", pattern):
            raise FieldError("timestamp_format", f"It does not fit values such as {brief(value)}.")


def is_editable(project: Project, record: StreamRecord) -> bool:
    return record.origin == "api" and record.name not in project.config.streams


def editable(project: Project, name: str) -> StreamRecord:
    record = project.record(name)
    if record is None or not is_editable(project, record):
        file = shown(project.config.files.get(name, project.location), project.location)
        raise ConfigError(f"{name} comes from the configuration file {file}. Change it there.")
    return record


def editable_values(record: StreamRecord) -> dict[str, str]:
    """Return the arguments with which `edit` changes nothing."""
    stream = record.config
    return {
        "start": str(_start_date(record) or ""),
        "display_name": stream.display_name or "",
        "sensitivity": (stream.detect or stream.checks).sensitivity,
    }


def edit(project: Project, name: str, *, start: str, display_name: str, sensitivity: str) -> None:
    """Change what can change. A start that is left empty, or on its day, stays as it is."""
    record = editable(project, name)
    stream = record.config
    changes: dict[str, object] = {"display_name": display_name.strip() or None}
    if section := sensitive_section(stream):
        changes[section] = {**stream.definition().get(section, {}), "sensitivity": sensitivity}
    if stream.can.history and start.strip() not in ("", str(_start_date(record))):
        changes["history_start"] = lookback_of(project, record).checked(start)
    with by_field(name):
        save(project, stream.changed(**changes))


def set_paused(project: Project, name: str, *, paused: bool) -> None:
    """The source is not asked, since trouble there is a usual reason to pause."""
    record, store = editable(project, name), project.store()
    if record.config.enabled is paused:
        save(project, record.config.changed(enabled=not paused), skip_check=True)
    if paused and (job := jobs.get(store, record.id)) and not job.remote:
        # Its worker stops at the next write, and the job is PENDING again.
        leases.revoke(store, leases.job_lease(record.id))


def remove(client: Client, name: str) -> None:
    editable(client._project, name)
    for other in client._project.streams().values():
        if other.checks.matches and other.checks.matches.stream == name:
            raise ConfigError(f"{other.name} is compared with {name}. Remove that one first.")
    client.drop(name)


def sensitive_section(stream: StreamConfig) -> str | None:
    """Name the section that holds a monitor's sensitivity, if it has one."""
    if not stream.can.only_checks:
        return "detect"
    return "checks" if stream.checks.freshness == AUTO else None


def _start_date(record: StreamRecord) -> date | None:
    grid, history = record.config.policy.grid, record.config.history
    return grid.date_of(history.begins(grid, record.created_at)) if history else None


def _lookback(stream: StreamConfig, created_at: float, now: float) -> Lookback:
    policy = stream.policy
    earliest = earliest_start(policy, created_at, stream.max_lookback)
    grid = policy.grid
    today = grid.date_of(now)
    enough = today - timedelta(weeks=26)
    if grid.months:
        enough = grid.date_of(grid.step(grid.floor(now), -_SUGGESTED_BUCKETS))
    return Lookback(earliest, today, max(earliest, enough))
