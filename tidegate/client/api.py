"""`tidegate.Client`."""

import time
from collections.abc import Mapping, Sequence
from datetime import date, datetime

import pyarrow as pa

from tidegate.client import (
    accepting,
    explaining,
    gate,
    incidents,
    late,
    listings,
    ownership,
    running,
    shaping,
)
from tidegate.client.assertions import Assertions
from tidegate.client.enrol import requeue
from tidegate.client.project import Configuration, Project
from tidegate.client.status import StreamStatus, statuses
from tidegate.config.file import DEFAULT_FILE
from tidegate.errors import ConfigError, TidegateError
from tidegate.steps.late.advice import Advice
from tidegate.steps.late.ranges import When
from tidegate.store import JobState, streams

_UNDER_WAY = (JobState.PENDING, JobState.SUBMITTED, JobState.RUNNING)


class Client:
    """Does from Python what the commands do. `now` pins the clock, as `--now` does.

    `config` is a file, or a dict of what one would hold. Each call acts on the file as it then is.
    Wrong settings or arguments raise `ConfigError`, and a failed run `TidegateError`.
    """

    def __init__(
        self, config: Configuration = DEFAULT_FILE, *, now: str | datetime | None = None
    ) -> None:
        self._project = Project(config, now)
        self.assertions = Assertions(self._project)

    def backfill(self, *streams: str, beam_args: Sequence[str] = ()) -> list[StreamStatus]:
        """Run the pending and interrupted history jobs of these streams, or of all.

        If one fails or is rejected, the others run first, and then the error is raised.
        """
        self._project.refresh()
        running.backfill(self._project, streams, beam_args).raise_errors()
        return statuses(self._project, streams)

    def retry(
        self,
        stream: str,
        *,
        hard_reset: bool = False,
        run: bool = True,
        beam_args: Sequence[str] = (),
    ) -> StreamStatus:
        """Read the chunks that a job lacks, or with `hard_reset` all of the stream again.

        With `run=False` the job is left PENDING, for a collector or `backfill --watch`.
        """
        self._project.refresh()
        if not self._project.stream(stream).history and not self._project.record(stream):
            raise ConfigError(f"{stream} has no history_start, so it has no job to retry.")
        if run:
            running.retry(self._project, stream, beam_args, hard_reset=hard_reset).raise_errors()
        else:
            requeue(self._project, stream, hard_reset=hard_reset)
        return self.status(stream)

    def wait(self, stream: str, *, timeout: float | None = None) -> StreamStatus:
        """Watch a job that runs elsewhere until it is COMPLETE, FAILED or REJECTED."""
        started = time.monotonic()
        while (status := self.status(stream)).backfill_state in _UNDER_WAY:
            if timeout is not None and time.monotonic() - started >= timeout:
                raise TimeoutError(f"The backfill of {stream} is still {status.backfill_state}.")
            time.sleep(0.25)
        return status

    def collect(self, *streams: str, beam_args: Sequence[str] = ()) -> list[StreamStatus]:
        """Do what is due now, as `tidegate collect --once` does."""
        self._project.refresh()
        running.collect(self._project, streams, beam_args, once=True).raise_errors()
        return statuses(self._project, streams)

    def status(self, stream: str) -> StreamStatus:
        self._project.reload()
        return statuses(self._project, [stream])[0]

    def statuses(self) -> list[StreamStatus]:
        self._project.reload()
        return statuses(self._project)

    def points(
        self,
        stream: str,
        *,
        metric: str | None = None,
        dimensions: Mapping[str, object] | None = None,
        since: When = None,
        until: When = None,
        expand: bool = False,
        local: bool = False,
    ) -> pa.Table:
        """Return published points by time. In Arrow, `dimensions` is a JSON object as text.

        `since` and `until` are local to the stream unless they have an offset. On a stream with
        `totals`, `dimensions={}` picks the grand total, and one dimension picks its total.
        `expand` adds a typed column for each dimension, and `local` gives the stream's own times.
        """
        self._project.reload()
        with self._project.store().read():
            pieces = listings.points(
                self._project,
                stream,
                metric=metric,
                dimensions=dimensions,
                since=since,
                until=until,
            )
            points, settings = pa.concat_tables(pieces), self._project.as_stored(stream)
        points = shaping.expanded(points, settings) if expand else points
        return shaping.in_zone(points, settings.timezone) if local else points

    def estimates(
        self,
        stream: str,
        *,
        metric: str | None = None,
        dimensions: Mapping[str, object] | None = None,
        since: When = None,
        until: When = None,
        expand: bool = False,
        local: bool = False,
    ) -> pa.Table:
        """Return what each early read saw, with an estimate of the final value and its 95% range.

        Those are null where there is too little evidence. The arguments are as for `points`.
        """
        self._project.reload()
        with self._project.store().read():
            pieces = listings.estimates(
                self._project,
                stream,
                metric=metric,
                dimensions=dimensions,
                since=since,
                until=until,
            )
            found, settings = pa.concat_tables(pieces), self._project.as_stored(stream)
        found = shaping.expanded(found, settings) if expand else found
        return shaping.in_zone(found, settings.timezone) if local else found

    def buckets(self, stream: str, *, since: When = None, until: When = None) -> pa.Table:
        self._project.reload()
        return listings.buckets(self._project, stream, since=since, until=until)

    def anomalies(self, *streams: str, since: When = None, until: When = None) -> pa.Table:
        self._project.reload()
        return listings.anomalies(self._project, streams, since=since, until=until)

    def explain(
        self,
        stream: str,
        *,
        at: str | date | datetime,
        metric: str | None = None,
        by: str | Sequence[str] = (),
    ) -> pa.Table:
        """Return a row for each segment that accounts for the change in the bucket at a time.

        `by` names columns to look at in place of the dimensions, and costs one query. The schema's
        metadata has a `summary`, which also says why a metric has no causes.
        """
        self._project.reload()
        return explaining.explain(self._project, stream, at, metric, by)

    def incidents(
        self, *streams: str, only_open: bool = False, since: When = None, until: When = None
    ) -> pa.Table:
        """Return a row for each incident and stream. `causes` is a JSON list as text."""
        self._project.reload()
        found = incidents.rows(
            self._project, streams, only_open=only_open, since=since, until=until
        )
        return incidents.table(found)

    def incident_history(self, incident: int) -> pa.Table:
        """Return what has happened to an incident, oldest first."""
        self._project.reload()
        return pa.Table.from_pylist(incidents.history(self._project, incident))

    def check(self, *streams: str) -> gate.Checked:
        """Return the open incidents of these streams, or of all, and what could not be known."""
        self._project.reload()
        return gate.check(self._project, streams)

    def mute(self, stream: str, until: str | datetime, *, reason: str = "") -> StreamStatus:
        """Let a stream's data open no incident until a local time, or for a duration."""
        self._project.refresh()
        incidents.mute(self._project, stream, until, reason)
        return self.status(stream)

    def unmute(self, stream: str) -> StreamStatus:
        self._project.refresh()
        incidents.unmute(self._project, stream)
        return self.status(stream)

    def dismiss(self, incident: int) -> None:
        """Resolve an incident as a false alarm. The model learns that such values are normal."""
        self._project.refresh()
        incidents.judge(self._project, incident, "dismissed")

    def confirm(self, incident: int) -> None:
        """Say that an incident is real, which keeps its anomalies out of training."""
        self._project.refresh()
        incidents.judge(self._project, incident, "confirmed")

    def audit(
        self, stream: str, *, since: When = None, until: When = None, repair: bool = False
    ) -> pa.Table:
        """Return a row for each closed bucket whose source has changed, and repair it if asked.

        If a repair stands but rescoring or a sink then fails, that error is raised.
        """
        self._project.refresh()
        found = late.audit(self._project, stream, since=since, until=until, repair=repair)
        if found.errors:
            raise TidegateError("\n".join(found.errors))
        return found.table

    def advise(
        self, stream: str, *, target: float = 0.99, since: When = None, until: When = None
    ) -> Advice:
        """Find the `delay` and `backfill_policy` that take in the `target` share of rows."""
        self._project.reload()
        return late.advise(self._project, stream, target=target, since=since, until=until)

    def replay(
        self,
        stream: str,
        *,
        since: When = None,
        until: When = None,
        every: str | None = None,
        **changes: object,
    ) -> pa.Table:
        """Return what the present settings would have done, and below that the changed ones."""
        self._project.reload()
        found = late.replay(self._project, stream, changes, since=since, until=until, every=every)
        return found.table

    def accept(self, stream: str) -> StreamStatus:
        """Take the changed columns, new values and differences that failed a check to be right."""
        self._project.refresh()
        accepting.accept(self._project, stream)
        return self.status(stream)

    def drop(self, stream: str) -> None:
        """Forget all that is stored for a stream. Sinks keep what they were sent."""
        self._project.refresh()
        if record := self._project.record(stream):
            ownership.check_file(self._project, record)
            streams.drop(self._project.store(), record.id)
            incidents.retire(self._project)
