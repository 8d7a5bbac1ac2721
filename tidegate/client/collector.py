"""The long-running local collector: a tick whenever something is due."""

import logging
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any

from tidegate.client import startup, ticks
from tidegate.client.backfills import report_job
from tidegate.client.enrol import current, enrol
from tidegate.client.outcome import Outcome
from tidegate.client.project import Project
from tidegate.clock import utc
from tidegate.errors import TidegateError, describe
from tidegate.steps import early, polls
from tidegate.steps.standing import standings
from tidegate.store import JobState, StreamRecord, jobs

_LOOK_AROUND = 5.0
"""Seconds between looks at the store and the file, for new streams and jobs."""
_CHORES = 30.0
"""Seconds between looks for a due recheck, or a sink that was down."""
_ENROL_AGAIN = 60.0
_AFTER_A_CRASH = 5.0
_MOST_TICKS = 8

_log = logging.getLogger(__name__)


class Collector:
    """Streams that fall due together on one connection share a tick, which has its own thread.

    A tick leaves a slow poll behind, so that it delays only its own stream. Followers have a thread
    too, and history jobs a process, so that neither can delay a bucket.
    """

    def __init__(
        self,
        project: Project,
        names: Sequence[str],
        beam_args: Sequence[str],
        stop: threading.Event,
    ) -> None:
        self._project, self._names, self._beam_args = project, names, beam_args
        self._wake, self._stop = threading.Event(), stop
        self._ticks: dict[Future[None], set[int]] = {}
        self._awaited: set[Future[Any]] = set()
        self._following: Future[None] | None = None
        self._enrolling: Future[None] | None = None
        self._chores_at, self._enrol_at = 0.0, time.monotonic() + _ENROL_AGAIN
        self._history = _HistoryProcesses(project, beam_args)

    def run(self) -> Outcome:
        """Collect until told to stop, then let the ticks that are under way finish."""
        outcome = Outcome()
        if not self._enrol(outcome) and outcome.errors:
            return outcome
        # Loaded now, so that the first bucket does not wait for it.
        startup.load_beam()
        import tidegate.pipelines.graphs  # noqa: F401

        threading.Thread(target=self._wake_on_stop, daemon=True).start()
        _log.info("Collecting. Stop with Ctrl-C or SIGTERM.")
        for name, record in current(self._project, self._names).items():
            if job := jobs.get(self._project.store(), record.id):
                report_job(Outcome(), name, job)
        with ThreadPoolExecutor(_MOST_TICKS + 2, "tidegate") as pool:
            try:
                while not self._stop.is_set():
                    self._wake.clear()
                    try:
                        pause = self._round(pool)
                    except TidegateError as error:
                        _log.error("%s", describe(error))
                        pause = _AFTER_A_CRASH
                    if not self._stop.is_set():
                        self._wake.wait(pause)
            finally:
                self._history.stop()
                wait([*self._ticks, *self._awaited])
        return Outcome()

    def _wake_on_stop(self) -> None:
        self._stop.wait()
        self._wake.set()

    def _enrol(self, outcome: Outcome) -> bool:
        return bool(
            enrol(self._project, ticks.polled(self._project, self._names, outcome), outcome)
        )

    def _keep_enrolled(self, pool: ThreadPoolExecutor) -> None:
        """Follow the file, and try again the streams that did not fit their data."""
        if self._enrolling and not self._enrolling.done():
            return
        if self._project.reload() or time.monotonic() >= self._enrol_at:
            self._enrol_at = time.monotonic() + _ENROL_AGAIN
            self._enrolling = self._submit(pool, partial(self._enrol, Outcome()))

    def _round(self, pool: ThreadPoolExecutor) -> float:
        """Start what is due, and return the seconds until something else will be."""
        project = self._project
        self._keep_enrolled(pool)
        if done := [future for future in self._ticks if future.done()]:
            self._ticks = {f: ids for f, ids in self._ticks.items() if f not in done}
            self._chores_at = 0.0
        records = {record.id: record for record in current(project, self._names).values()}
        left = polls.left(records.values())
        for poll in set(left.values()) - self._awaited:
            poll.add_done_callback(lambda _: self._wake.set())
        self._awaited = set(left.values())
        busy = {id_ for id_, poll in left.items() if not poll.done()}.union(*self._ticks.values())
        mine = [s for id_, s in standings(project.store()).items() if id_ in records]
        idle = [s for s in mine if s.record.id not in busy]

        now, polled = project.clock.now(), [s.record for s in mine]
        for read in early.start(project.site, project.store(), project.clock, polled).values():
            read.add_done_callback(self._after_early_read)
        due: dict[str | None, list[StreamRecord]] = {}
        for standing in idle:
            if standing.next_poll <= now or standing.record.id in left:
                due.setdefault(standing.record.config.connection, []).append(standing.record)
        for group in due.values():
            future = self._submit(pool, partial(self._tick, group))
            self._ticks[future] = {record.id for record in group}

        if time.monotonic() >= self._chores_at and (not self._following or self._following.done()):
            self._chores_at = time.monotonic() + _CHORES
            self._following = self._submit(
                pool, partial(ticks.follow_up, project, records, Outcome(), patient=False)
            )
        self._history.start_pending(records)
        later = [standing.next_poll for standing in idle if standing.next_poll > now]
        later += now + _LOOK_AROUND, early.next_age(polled, now)
        return max(0.0, min(later) - project.clock.now())

    def _after_early_read(self, read: Future[early.Done]) -> None:
        if read.result().buckets:
            self._chores_at = 0.0
            self._wake.set()

    def _submit(self, pool: ThreadPoolExecutor, work: Callable[[], object]) -> Future[None]:
        def guarded() -> None:
            try:
                work()
            except Exception as error:
                _log.error("%s", describe(error), exc_info=_log.isEnabledFor(logging.DEBUG))
                self._stop.wait(_AFTER_A_CRASH)

        future = pool.submit(guarded)
        future.add_done_callback(lambda _: self._wake.set())
        return future

    def _tick(self, records: list[StreamRecord]) -> None:
        counters = ticks.tick(self._project, records, self._beam_args)
        if summary := ticks.summary(counters):
            names = records[0].name if len(records) == 1 else f"{len(records)} streams"
            _log.info("%s: %s", names, summary)


class _HistoryProcesses:
    """Runs pending jobs through `tidegate backfill`.

    Its priority is not lowered: starved while it held the store's lock, it would stall the ticks.
    """

    _BEFORE_ANOTHER_TRY = 60.0

    def __init__(self, project: Project, beam_args: Sequence[str]) -> None:
        self._project, self._beam_args = project, beam_args
        self._children: dict[subprocess.Popen[bytes], set[int]] = {}
        self._not_before: dict[int, float] = {}

    def start_pending(self, records: dict[int, StreamRecord]) -> None:
        project = self._project
        for child in [child for child in self._children if child.poll() is not None]:
            ids = self._children.pop(child)
            if child.returncode == 2:
                # It could not even read the configuration, and the next one would not either.
                self._not_before |= dict.fromkeys(ids, time.monotonic() + self._BEFORE_ANOTHER_TRY)
        taken = set().union(*self._children.values())
        pending = {
            id_
            for id_, job in jobs.everything(project.store()).items()
            if job.state is JobState.PENDING and id_ in records and id_ not in taken
            if self._not_before.get(id_, 0) <= time.monotonic()
        }
        if not pending or len(self._children) >= project.site.max_concurrent_backfills:
            return
        command = [sys.executable, "-P", "-m", "tidegate", "backfill"]
        command += [*(records[id_].name for id_ in sorted(pending)), "--config", project.location]
        if project.clock.pinned is not None:
            command += ["--now", utc(project.clock.pinned).isoformat()]
        child = subprocess.Popen([*command, *self._beam_args], stdin=subprocess.DEVNULL)
        self._children[child] = pending

    def stop(self) -> None:
        for child in self._children:
            child.terminate()
        for child in self._children:
            try:
                child.wait(10)
            except subprocess.TimeoutExpired:
                child.kill()
                child.wait()
