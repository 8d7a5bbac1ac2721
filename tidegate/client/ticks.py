"""Local live collection, one bounded pipeline at a time."""

import logging
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from functools import partial

from tidegate.client import incidents, startup
from tidegate.client.backfills import Backfills, report_job
from tidegate.client.enrol import current, enrol
from tidegate.client.outcome import Outcome
from tidegate.client.project import Project
from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError
from tidegate.steps import early, followup
from tidegate.steps.aside import wait_for_one, wait_while_quick
from tidegate.steps.problems import ahead_of_clock
from tidegate.steps.standing import standings
from tidegate.store import JobState, StreamRecord, jobs, streaming_jobs, streams

NEEDS_DATAFLOW = (
    "A Pub/Sub topic needs a streaming job on Dataflow. To read it anywhere, make a subscription "
    "to it, and give that in place of topic."
)

_log = logging.getLogger(__name__)


def polled(project: Project, names: Sequence[str], outcome: Outcome) -> list[StreamConfig]:
    """Return the enabled streams that can be collected by polling."""
    wanted = [stream for stream in project.streams(names).values() if stream.enabled]
    pushed = streaming_jobs.pushed(project.store()) if any(s.can.pushed for s in wanted) else {}
    for stream in wanted:
        if stream.name in pushed:
            job = pushed[stream.name].id
            _log.warning("%s is left to the streaming job %s, which reads it.", stream.name, job)
        elif not stream.can.poll:
            outcome.fail(stream.name, ConfigError(NEEDS_DATAFLOW))
    return [stream for stream in wanted if stream.can.poll and stream.name not in pushed]


def tick(
    project: Project, records: Iterable[StreamRecord], beam_args: Sequence[str]
) -> dict[str, int]:
    """Poll these streams once, publish what is ready, and return the counters."""
    startup.load_beam()
    from tidegate.pipelines import graphs, local

    site, clock = project.site, project.clock
    build = partial(graphs.tick, site=site, clock=clock, records=records, remote=False)
    return local.run(build, beam_args)


def follow_up(
    project: Project, stream_ids: Collection[int], outcome: Outcome, *, patient: bool = True
) -> None:
    """Run the rechecks, checks, scoring, incidents and sinks that these streams are behind on."""
    incidents.retire(project)
    site, store, now = project.site, project.store(), project.clock.now()
    records = [r for r in streams.everything(store).values() if r.id in stream_ids]
    if behind := followup.behind(site, store, records, now, rechecks=True, at_once=patient):
        followed = followup.follow_up(site, store, behind, now, rechecks=True, patient=patient)
        for error in followed.errors:
            outcome.fail(None, error)


def collect_once(
    project: Project, names: Sequence[str], beam_args: Sequence[str], stop: threading.Event
) -> Outcome:
    """Do all that is due now, whatever the retry waits: live buckets first, then history."""
    outcome = Outcome()
    known = {record.id: record.config for record in streams.everything(project.store()).values()}
    records = enrol(project, wanted := polled(project, names, outcome), outcome)
    if refused := [stream.name for stream in wanted if stream.name not in records]:
        follow_up(project, {record.id for record in current(project, refused).values()}, outcome)
    pending: dict[str, StreamRecord] = {}
    reads: dict[int, Future[early.Done]] = {}
    late: set[int] = set()
    for ids in _catch_up(project, {r.id for r in records.values()}, beam_args, outcome, stop):
        found = jobs.everything(project.store())
        for name, record in records.items():
            if record.id not in ids or (job := found.get(record.id)) is None:
                continue
            if job.state is JobState.PENDING:
                pending[name] = record
            elif known.get(record.id) != record.config:
                report_job(outcome, name, job)
        if any(record.config.early for record in records.values()) and not stop.is_set():
            own = [r for r in streams.everything(project.store()).values() if r.id in ids]
            started = early.start(project.site, project.store(), project.clock, own, at_once=True)
            wait_while_quick(started.values())
            reads |= started
            late |= {id_ for id_, read in started.items() if not read.done()}
        follow_up(project, ids - {record.id for record in pending.values()}, outcome)
    if pending:
        history = Backfills(project, beam_args, stop=stop).finish(pending, patient=False)
        outcome.errors += history.errors
        outcome.count(history.counters)
        checked = {
            r.id for r in pending.values() if r.config.checks.by_kind or r.config.updated_column
        }
        if checked and not stop.is_set():
            follow_up(project, checked, outcome)
    late |= {record.id for record in pending.values()} & reads.keys()
    for record in (record for record in records.values() if record.id in reads):
        wait_for_one([read := reads[record.id]], stop)
        if read.done() and (error := read.result().error):
            outcome.fail(record.name, error, logged=True)
    if late and not stop.is_set():
        follow_up(project, late, outcome)
    return outcome


def _catch_up(
    project: Project,
    ids: set[int],
    beam_args: Sequence[str],
    outcome: Outcome,
    stop: threading.Event,
) -> Iterator[set[int]]:
    """Tick until every bucket that was due at the start has been read, or its source has failed.

    Yield the ids of the streams that are done: all at once, unless a source is slow.
    """
    now = project.clock.now()
    states = [state for id_, state in standings(project.store()).items() if id_ in ids]
    for state in states:
        for problem in ahead_of_clock(state, now):
            if project.clock.pinned is None:
                outcome.fail(state.record.name, problem.detail)
            else:
                _log.warning("%s: %s", state.record.name, problem.detail)
    due = [state.record for state in states if state.has_work(now)]
    slow: list[StreamRecord] = []
    while (due or slow) and not stop.is_set():
        from tidegate.steps import polls

        if not due:
            wait_while_quick(under_way := polls.left(slow).values())
            if not any(poll.done() for poll in under_way) and ids - (late := {r.id for r in slow}):
                yield ids - late
                ids = late
            wait_for_one(under_way, stop)
        else:
            outcome.count(tick(project, due, beam_args))
        left, after = polls.left([*due, *slow]), standings(project.store())
        ended = [after[r.id] for r in due if r.id in after and r.id not in left]
        for record in (state.record for state in ended if state.record.error):
            outcome.fail(record.name, str(record.error), logged=True)
        now = min(now, project.clock.now())
        waited = [record for record in (*due, *slow) if record.id in left]
        slow = [record for record in waited if not left[record.id].done()]
        due = [record for record in waited if record not in slow]
        due += (s.record for s in ended if s.is_behind(now) and not s.record.error)
    yield ids


def summary(counters: Mapping[str, int]) -> str:
    """Put a tick's counters into words: `buckets collected 2, late rows 5`."""
    return ", ".join(f"{name.replace('_', ' ')} {n:,}" for name, n in sorted(counters.items()) if n)
