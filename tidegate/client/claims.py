"""Claims pending history jobs, and submits them together as one batch pipeline."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from tidegate.client.backfills import fail_job, start_job
from tidegate.client.project import Project
from tidegate.config.site import Site
from tidegate.errors import ConfigError, Fenced, StoreError, TidegateError, describe
from tidegate.pipelines import graphs
from tidegate.pipelines.checks import check_stream
from tidegate.pipelines.options import Launch
from tidegate.pipelines.submission import Stopped, fresh_name, submit
from tidegate.steps.history import Job
from tidegate.store import JobRecord, JobState, Store, StreamRecord, jobs, streams
from tidegate.store.leases import Lease


def jobs_of(project: Project, records: Mapping[str, StreamRecord]) -> dict[str, JobRecord]:
    known = jobs.everything(project.store())
    return {name: known[record.id] for name, record in records.items() if record.id in known}


def submit_pending(
    project: Project,
    records: Mapping[str, StreamRecord],
    launch: Launch,
    job_name: str | None,
    stop: threading.Event,
) -> list[str]:
    """Claim and submit pending jobs, and return their names.

    A failure ends them as FAILED. After `stop`, those that are unfinished are PENDING again.
    """
    claimed: dict[int, Lease] = {}
    ready: list[Job] = []
    try:
        for name, found in jobs_of(project, records).items():
            if found.state is JobState.PENDING and (lease := _claim(project, found, launch)):
                claimed[found.stream_id] = lease
                if job := _start(project, records[name], lease, launch):
                    ready.append(job)
        if ready:
            submit_history(project, ready, launch, job_name, stop)
    except Stopped:
        for stream_id, lease in claimed.items():
            with suppress(Fenced):
                jobs.finish(project.store(), stream_id, lease, JobState.PENDING)
        return []
    except BaseException as error:
        for stream_id, lease in claimed.items():
            with suppress(StoreError):
                fail_job(project, stream_id, lease, describe(error))
        if isinstance(error, StoreError) or not isinstance(error, TidegateError):
            raise
        return []
    if not launch.detached:
        for job in ready:
            fail_job(project, job.stream_id, job.lease, "The pipeline ended before the job did.")
    return [job.name for job in ready]


def submit_history(
    project: Project,
    ready: Sequence[Job],
    launch: Launch,
    job_name: str | None,
    stop: threading.Event,
) -> None:
    def build(pipeline: Any, site: Site) -> None:
        graphs.backfill(pipeline, site, project.clock, ready, remote=True)

    job_name = job_name or fresh_name("tidegate-backfill")
    names = [job.name for job in ready]
    submission = submit(launch, project.site, build, job_name, names, stop=stop)
    if submission.job_id:
        # The job is on its way whatever the store says now, and its workers record the id too.
        with suppress(StoreError):
            for job in ready:
                _note_id(project.store(), job, submission.job_id)
    if not launch.detached and not submission.wait(stop):
        raise Stopped


def _claim(project: Project, job: JobRecord, launch: Launch) -> Lease | None:
    store, limit = project.store(), project.site.max_concurrent_backfills
    with suppress(Fenced):
        return jobs.claim(store, job.stream_id, limit, remote_seconds=launch.lease_seconds)
    return None


def _start(project: Project, record: StreamRecord, lease: Lease, launch: Launch) -> Job | None:
    try:
        # Under --watch, it may have come through the API since the first check.
        check_stream(project.site, record.config, launch)
    except ConfigError as error:
        fail_job(project, record.id, lease, describe(error))
        return None
    return start_job(project, record.id, lease)


def _note_id(store: Store, job: Job, job_id: str) -> None:
    """A short job may end before its launcher hears back from the runner."""
    try:
        jobs.note(store, job.stream_id, job.lease, runner_job_id=job_id)
    except Fenced:
        with suppress(Fenced), store.write():
            streams.lock(store, job.stream_id)
            ended = jobs.get(store, job.stream_id)
            if ended and ended.remote and not ended.active and not ended.runner_job_id:
                jobs.update(store, job.stream_id, runner_job_id=job_id)
