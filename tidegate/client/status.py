"""How each stream is doing."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from tidegate.client.health import Health, health_of
from tidegate.client.project import Project
from tidegate.clock import utc
from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError
from tidegate.rules.symptoms import ANOMALY, MISSING
from tidegate.steps.coverage import Coverage, coverage, running
from tidegate.steps.problems import SETTINGS, STREAMING, UNAPPLIED, Problem, is_overdue, problems
from tidegate.store import (
    JobRecord,
    JobState,
    StreamRecord,
    incidents,
    jobs,
    ledger,
    mutes,
    notices,
    registry,
    streams,
    vitals,
)
from tidegate.store.ledger import Tally

_LAUNCH_AGAIN = "Launch the job again (on Dataflow, with --update)."


@dataclass(frozen=True)
class StreamStatus:
    """A row of `tidegate status`. A stream that nothing was written for has only its name."""

    stream: str
    backfill_state: JobState | None = None
    backfill_percent: int | None = None
    last_evaluated: datetime | None = None
    """The start of the newest bucket that the backfill has read."""
    error: str | None = None
    """What has failed: a job, the source, the settings, a recheck, scoring or a sink."""
    job_id: str | None = None
    """The runner's id for the history job, if it was submitted to one."""
    published_until: datetime | None = None
    behind_seconds: float | None = None
    """How long the oldest unpublished live bucket has been due."""
    waiting: int = 0
    held: int = 0
    gaps: int = 0
    anomalies: int = 0
    late_rows: int = 0
    rejected_rows: int = 0
    refused: int = 0
    enabled: bool = True
    streaming_job_id: str | None = None
    """The runner's id for the streaming job that collects it, or that should."""
    incomplete: int = 0
    """Buckets that may lack rows, such as those that retention took before they were read."""
    health: Health = Health.NEW
    warning: str | None = None
    """What needs a look, though nothing has failed."""
    problems: tuple[str, ...] = ()
    """The kinds of all that `error` and `warning` tell of."""
    stale: int = 0
    """Buckets whose rows have changed since they were read, and that no repair has replaced."""
    open_incidents: int = 0
    muted_until: datetime | None = None


def statuses(project: Project, names: Sequence[str] = ()) -> list[StreamStatus]:
    for name in names:
        project.record(name)
    store, now = project.store(), project.clock.now()
    with store.read():
        stored, all_jobs = streams.everything(store), jobs.everything(store)
        tallies, counts = ledger.tallies(store), notices.totals(store)
        covered, newest = coverage(store, stored.values()), vitals.newest(store)
        chosen = [record for name, record in stored.items() if not names or name in names]
        wrong = problems(store, chosen, now, partial(_sinks_of, project))
        members = [member for each in incidents.unresolved(store) for member in each.members]
        muted = mutes.periods(store, chosen)
        job_ids = [job.id for job in running(store)]
    troubled = Counter(member.stream_id for member in members)
    # A model comes to expect a fault that lasts, so the newest bucket alone would hide it.
    anomalous = {each.stream_id for each in members if each.standing.keys() & {ANOMALY, MISSING}}
    anomalous |= {stream_id for stream_id, bucket in newest.items() if bucket.anomalies}
    rows = []
    for name in names or dict.fromkeys([*project.config.streams, *stored]):
        if (record := stored.get(name)) is None:
            rows.append(_of_unstored(name, project.config.streams[name].enabled, job_ids))
            continue
        job, tally = all_jobs.get(record.id), tallies.get(record.id, Tally())
        streaming, own = covered.get(record.id, Coverage()), wrong[record.id]
        if not any(problem.kind == SETTINGS for problem in own):
            own += _unapplied(project, record, streaming.job_id)
        collected = record.config.enabled and (
            record.origin == "api" or name in project.config.streams
        )
        due = record.config.policy.due(record.live_cursor)
        health = health_of(
            own,
            job.state if job else None,
            overdue=is_overdue(record, now),
            waiting=bool(tally.waiting),
            anomalous=record.id in anomalous,
        )
        if not collected:
            health, own = Health.DISABLED, [problem for problem in own if problem.is_error]
        rows.append(
            StreamStatus(
                name,
                job.state if job else None,
                job.percent if job else None,
                _last_evaluated(record, job),
                _joined(problem for problem in own if problem.is_error),
                job.runner_job_id if job else None,
                None if tally.published_until is None else utc(tally.published_until),
                round(max(0.0, now - due), 3) if collected else None,
                *(tally.waiting, tally.held, tally.gaps, tally.anomalies),
                late_rows=tally.late_rows + counts.get((record.id, "late"), 0),
                rejected_rows=counts.get((record.id, "rejected"), 0),
                refused=sum(counts.get((record.id, kind), 0) for kind in ("refused", "sink")),
                enabled=collected,
                streaming_job_id=streaming.job_id,
                incomplete=tally.incomplete + tally.partial,
                health=health,
                warning=_joined(problem for problem in own if not problem.is_error),
                problems=tuple(dict.fromkeys(problem.kind for problem in own)),
                stale=tally.stale,
                open_incidents=troubled[record.id],
                muted_until=utc(mute.until)
                if (mute := mutes.running(muted[record.id], now))
                else None,
            )
        )
    return rows


def _joined(some: Iterable[Problem]) -> str | None:
    return " | ".join(dict.fromkeys(problem.detail for problem in some)) or None


def _of_unstored(name: str, enabled: bool, job_ids: Sequence[str]) -> StreamStatus:
    if not enabled:
        return StreamStatus(name, enabled=False, health=Health.DISABLED)
    if not job_ids:
        return StreamStatus(name)
    error = (
        f"Nothing is collecting it: it was not there when the streaming job {job_ids[-1]} was "
        f"launched. {_LAUNCH_AGAIN}"
    )
    return StreamStatus(name, error=error, health=Health.FAILING, problems=(STREAMING,))


def _unapplied(project: Project, record: StreamRecord, job_id: str | None) -> Iterator[Problem]:
    """Only a process that has the file can tell that it differs from what is stored."""
    stream = project.config.streams.get(record.name, record.config)
    if (stream := stream.with_columns_of(record.config)) == record.config:
        return
    try:
        registry.check(project.store(), stream)
    except ConfigError as error:
        yield Problem(SETTINGS, str(error).removeprefix(f"{record.name}: "))
    else:
        advice = "The next `tidegate collect` applies them."
        if job_id:
            advice = f"The streaming job {job_id} goes on with the earlier ones. {_LAUNCH_AGAIN}"
        yield Problem(UNAPPLIED, f"Its settings in the file have changed. {advice}")


def _last_evaluated(record: StreamRecord, job: JobRecord | None) -> datetime | None:
    if job is None or job.last_evaluated is None:
        return None
    return utc(record.config.policy.bucket(job.last_evaluated).start)


def _sinks_of(project: Project, stream: StreamConfig) -> list[str]:
    from tidegate.steps.delivery.targets import error_cursors

    return error_cursors(project.site, stream)
