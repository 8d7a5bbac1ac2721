"""Brings the store in line with the file before a run. Wrong settings are never stored."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from tidegate.client.outcome import Outcome
from tidegate.client.project import Project
from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError, SourceError
from tidegate.sources import open_source
from tidegate.store import JobState, StreamRecord, jobs, ledger, registry, streams
from tidegate.store.source_state import StoredState


def enrol(
    project: Project, wanted: Iterable[StreamConfig], outcome: Outcome
) -> dict[str, StreamRecord]:
    """Create or update each stream, and return those that can run."""
    stored, ready = streams.everything(project.store()), {}
    for stream in wanted:
        record, origin = stored.get(stream.name), project.origin(stream.name)
        if record is None or (record.config, record.origin) != (stream, origin):
            try:
                preflight(project, stream)
                store = project.store(create=True)
                record = registry.sync(store, stream, origin, project.clock.now())
            except ConfigError as error:
                outcome.fail(stream.name, error)
                continue
        ready[stream.name] = record
    for name, record in stored.items():
        in_file = project.config.streams.get(name)
        if in_file and record.config.enabled and not in_file.enabled:
            # A streaming job elsewhere goes by the store.
            paused = record.config.changed(enabled=False)
            registry.sync(project.store(), paused, "file", project.clock.now())
    return ready


def current(project: Project, names: Sequence[str] = ()) -> dict[str, StreamRecord]:
    """Return the enabled streams, of those named or all, that are stored as they are configured."""
    in_file = project.config.streams
    return {
        name: record
        for name, record in streams.everything(project.store()).items()
        if (not names or name in names)
        and record.config.enabled
        and (record.config == in_file[name] if name in in_file else record.origin == "api")
    }


def preflight(project: Project, stream: StreamConfig, *, hard_reset: bool = False) -> None:
    """Raise a `ConfigError` if the settings fit neither what is stored nor the data.

    Data that cannot be reached is no fault of the settings: the read that needs it reports that.
    """
    registry.check(project.store(), stream, hard_reset=hard_reset)
    if stream.enabled and stream.can.poll:
        with suppress(SourceError), open_source(project.site, stream) as source:
            source.check()


def requeue(project: Project, name: str, *, hard_reset: bool = False) -> StreamRecord:
    """Make a stream's job PENDING again, unless it is under way or has nothing left to do."""
    stream, record, now = project.stream(name), project.record(name), project.clock.now()
    if hard_reset or record is None or record.config != stream:
        preflight(project, stream, hard_reset=hard_reset)
    if hard_reset and record and stream.can.read_again:
        _check_cost_of_reset(project, stream, record)
    store = project.store(create=True)
    return registry.retry(store, stream, project.origin(name), now, hard_reset=hard_reset)


def revive_unstarted(project: Project, records: Iterable[StreamRecord]) -> None:
    """Requeue the jobs that failed before they read anything, such as for a missing file."""
    store = project.store()
    known = jobs.everything(store)
    for record in records:
        if (job := known.get(record.id)) and job.state is JobState.FAILED and not job.done:
            registry.retry(store, record.config, record.origin, project.clock.now())


def _check_cost_of_reset(project: Project, stream: StreamConfig, record: StreamRecord) -> None:
    """A reset that the cost guard then rejected would leave old and new meanings side by side."""
    from tidegate.steps.history import over_budget

    store = project.store()
    buckets = stream.policy.buckets_at(ledger.snaps(store, record.id))
    notes = StoredState(store, record, read_only=True) if record.config == stream else None
    with open_source(project.site, stream, notes) as source:
        if reason := over_budget(source, buckets):
            raise ConfigError(f"{stream.name}: nothing was reset. {reason}")
