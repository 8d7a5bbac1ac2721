"""Brings the store in line with the file before a run. Wrong settings are never stored."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from tidegate.client import ownership, wildcards
from tidegate.client.outcome import Outcome
from tidegate.client.project import Project
from tidegate.config.fields import is_url
from tidegate.config.matches import check_matches
from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError, Fenced, SourceError, describe
from tidegate.sources import open_source
from tidegate.steps import completeness, silence
from tidegate.steps.aside import Aside, origin, wait_while_quick
from tidegate.store import JobState, StreamRecord, faults, jobs, registry, streams

Confirm = Callable[[str], None]
"""Asks the user a question, and raises unless the answer is yes."""

SETTINGS = "settings"
"""The kind of fault of a stream whose file asks for something that was not applied."""


def enrol(
    project: Project, wanted: Iterable[StreamConfig], outcome: Outcome
) -> dict[str, StreamRecord]:
    """Create or update each stream, and return those that can run as they are configured."""
    stored, ready = streams.everything(project.store()), {}

    def with_columns(stream: StreamConfig) -> StreamConfig:
        record = stored.get(stream.name)
        return stream.with_columns_of(record.config) if record else stream

    wanted = list(map(with_columns, wanted))
    if is_url(project.location) and any(
        stored[s.name].config != s for s in wanted if s.name in stored
    ):
        # Nothing watches a file in a bucket, and an old reading must not undo a later edit.
        project.refresh()
        wanted = [with_columns(project.config.streams.get(s.name, s)) for s in wanted]
    unapplied = _unapplied(project)
    unmoved = _unmoved(project) if any(stream.name not in stored for stream in wanted) else {}
    changed = [s for s in wanted if _needs_look(project, s, stored.get(s.name))]
    checks = _check_together(project, changed, stored) if wanted[1:] and not project.broken else {}
    for stream in wanted:
        record = stored.get(stream.name)
        if project.broken and stream.name in project.config.streams:
            _note_unapplied(project, record, project.broken)
            continue
        try:
            if record is None and stream.name in unmoved:
                raise ConfigError(
                    f"The sink {unmoved[stream.name]} still has a renamed stream's points under "
                    "this name. This one starts once they have moved."
                )
            ready[stream.name] = record = apply(project, stream, record, checks.get(stream.name))
        except (ConfigError, SourceError) as error:
            outcome.fail(stream.name, error)
            if not isinstance(error, ownership.OwnedElsewhere):
                _note_unapplied(project, record, describe(error))
            continue
        if record.id in unapplied:
            faults.clear(project.store(), record.id, SETTINGS)
    for name, record in stored.items():
        in_file = project.config.streams.get(name)
        if in_file and record.config.enabled and not in_file.enabled:
            with suppress(ConfigError):
                ownership.check(project, record, in_file)
                # A streaming job elsewhere goes by the store.
                paused = record.config.changed(enabled=False)
                registry.sync(project.store(), paused, "file", project.clock.now())
    return ready


def apply(
    project: Project,
    stream: StreamConfig,
    record: StreamRecord | None,
    check: Future[StreamConfig | None] | None = None,
) -> StreamRecord:
    """Store one stream's settings in place of `record`, or raise a `ConfigError`.

    `check` is a look at its data that has begun. If it has no answer, the data is out of reach.
    """
    home = project.origin(stream.name)
    if record and record.origin == home and not _needs_look(project, stream, record):
        ownership.check(project, record, stream)
        return ownership.note(project, record)
    check_stored(project, stream)
    if check is None:
        seen = _check_data(project, stream, record)
    else:
        seen = check.result() if check.done() else None
    if seen is None and _lacks_columns(stream):
        raise SourceError("Its source has yet to list the columns that * stands for.")
    with (store := project.store(create=True)).write():
        record = registry.sync(store, seen or stream, home, project.clock.now())
        if seen:
            wildcards.note_look(project, record)
        return ownership.note(project, record)


def _needs_look(project: Project, stream: StreamConfig, record: StreamRecord | None) -> bool:
    return record is None or record.config != stream or wildcards.is_due(project, record)


def _lacks_columns(stream: StreamConfig) -> bool:
    return stream.enabled and stream.has_wildcard and stream.columns_found is None


def current(project: Project, names: Sequence[str] = ()) -> dict[str, StreamRecord]:
    """Return the enabled streams, of those named or all, that a running process should work on.

    They are stored as they are configured, or go on as they were since an edit was refused.
    """
    in_file, unapplied = project.config.streams, _unapplied(project)

    def goes_on(record: StreamRecord) -> bool:
        try:
            ownership.check(project, record, record.config)
        except ConfigError:
            return False
        if (stream := in_file.get(record.name)) is None:
            return record.origin == "api"
        same = record.config == stream.with_columns_of(record.config)
        return same or (stream.enabled and record.id in unapplied)

    return {
        name: record
        for name, record in streams.everything(project.store()).items()
        if (not names or name in names) and record.config.enabled and goes_on(record)
    }


def _unapplied(project: Project) -> set[int]:
    found = faults.everything(project.store())
    return {id_ for id_, own in found.items() if any(fault.kind == SETTINGS for fault in own)}


def _unmoved(project: Project) -> dict[str, str]:
    """Return the earlier names of renamed streams, each with a sink that still uses it."""
    if not project.site.sinks:
        return {}
    from tidegate.steps.delivery.cursors import unmoved

    return {found.former: found.sink for found in unmoved(project.site, project.store())}


def _note_unapplied(project: Project, record: StreamRecord | None, reason: str) -> None:
    if record:
        detail = f"Its new settings were not applied: {reason.removeprefix(f'{record.name}: ')}"
        with suppress(Fenced):
            faults.record(project.store(), record.id, SETTINGS, detail, project.clock.now())


def check_stored(project: Project, stream: StreamConfig, *, hard_reset: bool = False) -> None:
    """Raise a `ConfigError` if the settings do not fit what is stored. No source is asked."""
    if record := streams.named(project.store(), stream.name):
        ownership.check(project, record, stream)
    asked = stream.checks.matches
    if asked and not (record and record.config.checks.matches == asked):
        stored = {name: each.config for name, each in streams.everything(project.store()).items()}
        check_matches(stream, {**stored, **project.config.streams})
    registry.check(project.store(), stream, hard_reset=hard_reset)


def preflight(project: Project, stream: StreamConfig, *, hard_reset: bool = False) -> StreamConfig:
    """Raise a `ConfigError` if the settings fit neither what is stored nor the data.

    Data that cannot be reached is no fault of the settings: the read that needs it reports that.
    Returns the settings to store, which have the columns that a wildcard stands for.
    """
    check_stored(project, stream, hard_reset=hard_reset)
    return _check_data(project, stream) or stream


def _check_data(
    project: Project, stream: StreamConfig, record: StreamRecord | None = None
) -> StreamConfig | None:
    """Return the stream with the columns of its wildcard, or None if those are out of reach."""
    try:
        stream = wildcards.expanded(project, stream)
    except SourceError:
        if _lacks_columns(stream):
            raise
        return None
    if stream.enabled and stream.can.poll and not (record and record.config == stream):
        with suppress(SourceError), open_source(project.site, stream) as source:
            source.check()
            completeness.verify(project.site, stream, project.clock.now())
            if stream.checks.new_values:
                from tidegate.steps.checks.new_values import verify

                verify(project.site, stream)
    return stream


def _check_together(
    project: Project, some: Iterable[StreamConfig], stored: Mapping[str, StreamRecord]
) -> dict[str, Future[StreamConfig | None]]:
    """Look at these streams' data, and wait for none that hangs."""
    aside = Aside()
    checks = {
        s.name: aside.submit(origin(s), partial(_check_data, project, s, stored.get(s.name)))
        for s in some
    }
    wait_while_quick(checks.values(), silence.LEAST_PATIENCE)
    return checks


def requeue(
    project: Project, name: str, *, hard_reset: bool = False, confirm: Confirm | None = None
) -> StreamRecord:
    """Make a stream's job PENDING again, unless it is under way or has nothing left to do."""
    stream, record, now = project.stream(name), project.record(name), project.clock.now()
    if hard_reset or record is None or record.config != stream or stream.has_wildcard:
        stream = preflight(project, stream, hard_reset=hard_reset)
    else:
        ownership.check(project, record, stream)
    if hard_reset and record and stream.can.read_again:
        from tidegate.client.resetting import reset

        record = reset(project, stream, record, confirm)
    else:
        with (store := project.store(create=True)).write():
            record = registry.retry(store, stream, project.origin(name), now, hard_reset=hard_reset)
            record = ownership.note(project, record)
    faults.clear(project.store(), record.id, SETTINGS)
    return record


def revive_unstarted(project: Project, records: Iterable[StreamRecord]) -> None:
    """Requeue the jobs that failed before they read anything, such as for a missing file."""
    store = project.store()
    known = jobs.everything(store)
    for record in records:
        if (job := known.get(record.id)) and job.state is JobState.FAILED and not job.done:
            registry.retry(store, record.config, record.origin, project.clock.now())
