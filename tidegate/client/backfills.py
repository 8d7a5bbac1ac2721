"""Runs history jobs in this process, as many at once as the store's limit allows."""

import logging
import queue
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from tidegate.client import startup
from tidegate.client.enrol import current, enrol, revive_unstarted
from tidegate.client.outcome import Outcome
from tidegate.client.project import Project
from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError, Fenced, SourceError, StoreError, describe
from tidegate.sources.parts import PartedSource
from tidegate.steps import by_age, expiry, followup, history, history_parts, scoring
from tidegate.steps.history import Job
from tidegate.steps.late import feed
from tidegate.steps.sourcing import source_of
from tidegate.store import (
    JobRecord,
    JobState,
    StreamRecord,
    jobs,
    leases,
    notices,
    registry,
    streams,
)
from tidegate.store.leases import Lease

Progress = Callable[[Mapping[str, JobRecord]], None]

_BUSY_PAUSE, _IDLE_PAUSE, _STOP_PATIENCE = 0.2, 1.0, 5.0
_MOST_NOTICES = 3

_log = logging.getLogger(__name__)


def with_history(project: Project, names: Sequence[str]) -> list[StreamConfig]:
    """Return the enabled streams that a backfill has something to do with."""
    stored = streams.everything(project.store())
    wanted = project.streams(names).values()
    return [s for s in wanted if s.enabled and (s.history or s.name in stored)]


def start_job(project: Project, stream_id: int, lease: Lease) -> Job | None:
    """Check a claimed job's source and cost, and plan it. Return None if that ended the job."""
    store = project.store()
    try:
        job = history.load_job(store, stream_id, lease, project.clock.now())
        if job.chunks and (record := streams.get(store, stream_id)):
            with source_of(project.site, store, record) as source:
                source.check()
                if reason := history.over_budget(source, job.buckets(record.config)):
                    registry.reject(store, stream_id, lease, reason)
                    return None
                feed.prime(project.site, store, record, job.now)
                if job.lacking:
                    expiry.pass_over(project.site, store, record, lease, job.now)
                    job = history.load_job(store, stream_id, lease, job.now)
                job = history.with_answers(project.site, record.config, job, project.clock)
                if job.chunks and isinstance(source, PartedSource):
                    return history_parts.plan(store, record, job, source)
    except Exception as error:
        fail_job(project, stream_id, lease, describe(error))
        return None
    return job


def fail_job(project: Project, stream_id: int, lease: Lease, error: str) -> None:
    """End a job as FAILED, unless it has ended or passed to another worker."""
    with suppress(Fenced):
        jobs.finish(project.store(), stream_id, lease, JobState.FAILED, error)


def report_job(outcome: Outcome, name: str, job: JobRecord) -> None:
    if job.state is JobState.REJECTED:
        outcome.fail(name, f"backfill REJECTED: {job.error}")
    elif job.state is JobState.FAILED:
        advice = f" `tidegate retry {name}` reads the rest." if job.done else ""
        error = (job.error or "").rstrip(".")
        outcome.fail(name, f"backfill FAILED at {job.percent}%: {error}.{advice}")


class Backfills:
    """Each job is one pipeline, in a thread of its own."""

    def __init__(
        self,
        project: Project,
        beam_args: Sequence[str] = (),
        progress: Progress | None = None,
        stop: threading.Event | None = None,
    ) -> None:
        self._project, self._beam_args, self._progress = project, beam_args, progress
        self._stop = stop or threading.Event()
        self._running: dict[int, tuple[threading.Thread, Lease]] = {}
        self._ended: queue.SimpleQueue[threading.Thread] = queue.SimpleQueue()
        self._extended: set[int] = set()
        self._watching = self._said_waiting = False
        self.outcome = Outcome()

    def run(self, names: Sequence[str] = ()) -> Outcome:
        """Run the pending and interrupted jobs to their end, and report on every job."""
        records = enrol(self._project, with_history(self._project, names), self.outcome)
        revive_unstarted(self._project, records.values())
        self.finish(records)
        self._gather_by_age(records, self.outcome)
        return self.outcome

    def finish(self, records: Mapping[str, StreamRecord], *, patient: bool = True) -> Outcome:
        """See these streams' jobs through. `patient` also waits for other local processes."""
        began = self._project.clock.now()
        try:
            while not self._stop.is_set():
                found = self._launch(records)
                elsewhere = (
                    job.state is JobState.PENDING or (job.active and not job.remote)
                    for job in found.values()
                )
                if not self._running and not (patient and any(elsewhere)):
                    break
                self._pause(_BUSY_PAUSE)
        finally:
            self._abandon()
        for name, job in self._jobs(records).items():
            report_job(self.outcome, name, job)
            self._warn_if_empty(records[name], job)
            if job.stream_id in self._extended:
                self._tell_of_notices(records[name], began)
        if not self._stop.is_set():
            self.outcome.errors += self._follow_up(records).errors
        return self.outcome

    def watch(self, names: Sequence[str] = ()) -> None:
        """Keep running new jobs until stopped. Errors are logged, and kept in the store."""
        project, self._watching = self._project, True
        records = enrol(project, with_history(project, names), Outcome())
        revive_unstarted(project, records.values())
        self._gather_by_age(records, Outcome())
        states: dict[str, JobState] = {}
        before: dict[str, StreamRecord] = {}
        try:
            while not self._stop.is_set():
                try:
                    if project.reload():
                        records = enrol(project, with_history(project, names), Outcome())
                        self._gather_by_age(records, Outcome())
                    records = current(project, names)
                    found = self._launch(records)
                    moved = [name for name, job in found.items() if states.get(name) != job.state]
                    for name in moved:
                        states[name] = found[name].state
                        report_job(Outcome(), name, found[name])
                    self._score_changed(before, records)
                    before = records
                except StoreError as error:
                    _log.error("%s", error)
                self._pause(_BUSY_PAUSE if self._running else _IDLE_PAUSE)
        finally:
            self._abandon()

    def _score_changed(
        self, before: Mapping[str, StreamRecord], records: Mapping[str, StreamRecord]
    ) -> None:
        """A change such as of sensitivity makes no job, and there may be no collector to score."""
        changed = [
            record
            for name, record in records.items()
            if name not in before or before[name].config != record.config
        ]
        if changed and (behind := scoring.behind(self._project.store(), changed)):
            self._follow_up({n: records[n] for n in behind if records[n].id not in self._running})

    def _gather_by_age(self, records: Mapping[str, StreamRecord], outcome: Outcome) -> None:
        """Give estimates the past that they lack, where no job is going to read it."""
        project = self._project
        for record in (record for record in records.values() if record.config.early):
            job = jobs.get(project.store(), record.id)
            if self._stop.is_set() or (job and job.state is not JobState.COMPLETE):
                continue
            try:
                with suppress(Fenced):
                    by_age.catch_up(project.site, project.store(), record, project.clock.now())
            except (ConfigError, SourceError) as error:
                outcome.fail(record.name, f"its past was not read for estimates: {describe(error)}")

    def _warn_if_empty(self, record: StreamRecord, job: JobRecord) -> None:
        complete = job.state is JobState.COMPLETE
        if complete and (why := history.emptiness(self._project.store(), record, job)):
            _log.warning("%s: %s", record.name, why)

    def _tell_of_notices(self, record: StreamRecord, since: float) -> None:
        found = notices.recent(self._project.store(), record.id)
        new = [notice for notice in found if notice.kind == "backfill" and notice.at >= since]
        for notice in new[:_MOST_NOTICES]:
            _log.warning("%s: %s", record.name, notice.detail)
        if new[_MOST_NOTICES:]:
            _log.warning("%s: `tidegate notices %s` lists more.", record.name, record.name)

    def _jobs(self, records: Mapping[str, StreamRecord]) -> dict[str, JobRecord]:
        known = jobs.everything(self._project.store())
        return {name: known[r.id] for name, r in records.items() if r.id in known}

    def _launch(self, records: Mapping[str, StreamRecord]) -> dict[str, JobRecord]:
        self._running = {id_: run for id_, run in self._running.items() if run[0].is_alive()}
        found = self._jobs(records)
        limit = self._project.site.max_concurrent_backfills
        for name, job in found.items():
            if job.state is JobState.PENDING and job.stream_id not in self._running:
                with suppress(Fenced):
                    lease = jobs.claim(self._project.store(), job.stream_id, limit)
                    if lease is None:
                        if not self._running and not self._said_waiting:
                            _log.info("Waiting for jobs that other processes are running.")
                            self._said_waiting = True
                        break
                    work = partial(self._work, records[name], lease)
                    thread = threading.Thread(target=work, name=f"backfill {name}", daemon=True)
                    self._running[job.stream_id] = thread, lease
                    thread.start()
        if self._progress:
            self._progress(found)
        return found

    def _work(self, record: StreamRecord, lease: Lease) -> None:
        project, error = self._project, "The pipeline ended before the job did."
        try:
            with leases.kept_alive(project.store(), lease):
                if jobs.lacking(project.store(), record):
                    self._extended.add(record.id)
                if job := start_job(project, record.id, lease):
                    startup.load_beam()
                    from tidegate.pipelines import graphs, local

                    site, clock = project.site, project.clock
                    build = partial(
                        graphs.backfill, site=site, clock=clock, jobs=[job], remote=False
                    )
                    self.outcome.count(local.run(build, self._beam_args))
        except Exception as failure:
            _log.debug("The pipeline of %s failed.", record.name, exc_info=True)
            error = describe(failure)
        try:
            fail_job(project, record.id, lease, error)
            if self._watching:
                self._follow_up({record.name: record})
        except StoreError as failure:
            self.outcome.fail(record.name, failure)
        self._ended.put(threading.current_thread())

    def _follow_up(self, records: Mapping[str, StreamRecord]) -> Outcome:
        project, outcome = self._project, Outcome()
        ids = [record.id for record in records.values()]
        followed = followup.follow_up(
            project.site, project.store(), ids, project.clock.now(), rechecks=False
        )
        for error in followed.errors:
            outcome.fail(None, error)
        return outcome

    def _pause(self, seconds: float) -> None:
        """Wait for that long, or until a job's thread is gone."""
        with suppress(queue.Empty):
            self._ended.get(timeout=seconds).join()

    def _abandon(self) -> None:
        """Hand back unfinished jobs, which the next run resumes."""
        for _, lease in self._running.values():
            with suppress(StoreError):
                leases.release(self._project.store(), lease)
        for thread, _ in self._running.values():
            thread.join(_STOP_PATIENCE)
