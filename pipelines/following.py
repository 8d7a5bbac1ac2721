"""Follows a submitted job to its end, and cancels it when asked to.

Beam's `wait_until_finish` cannot be interrupted. Its `cancel` reports a Flink job as cancelled and
leaves it running, so such a job is followed and cancelled at Flink itself.
"""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from typing import Any

import grpc
from apache_beam.portability.api import beam_job_api_pb2 as job_api

from tidegate.errors import TidegateError
from tidegate.pipelines.failures import cause_in
from tidegate.pipelines.flink import ENDS, Cluster, Unreachable

_PAUSE = 2.0
_SHORT_PAUSE = 0.25
_CALL_TIMEOUT = 20
_PATIENCE = 120
"""How long a runner may stay out of reach, or take to cancel a job."""

_log = logging.getLogger(__name__)


class JobFailed(TidegateError):
    """The job is over, and neither finished nor was cancelled from here."""

    def __init__(self, job_id: str | None, cause: str) -> None:
        super().__init__(
            f"The job {job_id} ended: {cause}" if job_id else f"The job ended: {cause}"
        )
        self.cause = cause


class State(Enum):
    RUNNING = auto()
    DONE = auto()
    CANCELLED = auto()
    FAILED = auto()


class Job(ABC):
    """A job on a runner. Any call may raise `Unreachable`."""

    id: str

    @abstractmethod
    def state(self) -> State: ...

    @abstractmethod
    def cause(self) -> str:
        """Return why the job failed."""

    @abstractmethod
    def cancel(self) -> None: ...

    def restarted_for(self) -> str | None:
        """Return the cause of a failure that the job has survived since the last call."""
        return None


class PortableJob(Job):
    """A job as Beam's job server knows it."""

    def __init__(self, result: Any, *, on_flink: bool, own_server: bool) -> None:
        # The result has no public way to the id, nor to the messages.
        self.id, self._server = result._job_id, result._job_service
        self._on_flink, self._own_server, self._abandoned = on_flink, own_server, False

    def state(self) -> State:
        if self._abandoned:
            return State.CANCELLED
        answer = self._call(self._server.GetState, job_api.GetJobStateRequest(job_id=self.id))
        name = job_api.JobState.Enum.Name(answer.state)
        if name == "FAILED" and "JobCancellationException" in self._report():
            return State.CANCELLED
        return State.__members__.get(name, State.DONE if name == "DRAINED" else State.RUNNING)

    def cause(self) -> str:
        return cause_in(self._report())

    def cancel(self) -> None:
        if self._on_flink and not self._own_server:
            raise Unreachable("Beam's job server cannot cancel a job on Flink: cancel it there.")
        try:
            self._call(self._server.Cancel, job_api.CancelJobRequest(job_id=self.id))
        except Unreachable:
            if not self._own_server:
                raise
        # A job server that this process started ends with it, or on Ctrl-C. So does its job.
        self._abandoned = self._own_server

    def _report(self) -> str:
        request, report = job_api.JobMessagesRequest(job_id=self.id), ""
        with suppress(grpc.RpcError):
            for message in self._server.GetMessageStream(request, timeout=_CALL_TIMEOUT):
                if message.message_response.importance == job_api.JobMessage.JOB_MESSAGE_ERROR:
                    report = message.message_response.message_text
        return report

    def _call(self, method: Any, request: Any) -> Any:
        if not isinstance(method, grpc.UnaryUnaryMultiCallable):
            return method(request)  # The job server is an object in this process.
        try:
            return method(request, timeout=_CALL_TIMEOUT)
        except grpc.RpcError as error:
            raise Unreachable(f"The job server does not answer ({error.code().name}).") from None


class FlinkJob(Job):
    def __init__(self, cluster: Cluster, job_id: str) -> None:
        self.id, self._cluster, self._told_at = job_id, cluster, 0

    def state(self) -> State:
        state = self._cluster.state(self.id)
        if state is None:
            # A JobManager that has just taken over knows its jobs only after a while.
            raise Unreachable(f"Flink at {self._cluster.url} no longer knows the job.")
        return State[ENDS.get(state, "RUNNING")]

    def cause(self) -> str:
        return self._cluster.cause(self.id)

    def cancel(self) -> None:
        self._cluster.cancel(self.id)

    def restarted_for(self) -> str | None:
        failure = self._cluster.last_failure(self.id)
        if failure is None or failure[0] <= self._told_at or self.state() is not State.RUNNING:
            return None
        self._told_at, cause = failure
        return cause


def find_on_flink(job: Job, cluster: Cluster, name: str, earlier: set[str]) -> Job:
    """Return the job that the job server hands on to Flink, or else the job server's own."""
    deadline, on_its_way = time.monotonic() + 5 * _PATIENCE, True
    while on_its_way:
        time.sleep(_SHORT_PAUSE)
        try:
            on_its_way = job.state() is State.RUNNING and time.monotonic() < deadline
        except Unreachable:
            on_its_way = False
        with suppress(Unreachable):
            if new := cluster.jobs_named(name) - earlier:
                return FlinkJob(cluster, new.pop())
    return job


def follow(job: Job, stop: threading.Event, on_restart: Callable[[str], None]) -> bool:
    """Return True once the job has finished, or False once `stop` has had it cancelled.

    Raises `JobFailed` at any other end, and `TidegateError` if the job may be running still.
    """
    try:
        return _finishes(job, stop, on_restart) or _cancel(job)
    except KeyboardInterrupt:
        # The SDK leaves Ctrl-C to Python.
        _cancel(job)
        raise


def _finishes(job: Job, stop: threading.Event, on_restart: Callable[[str], None]) -> bool:
    heard_at = time.monotonic()
    while not stop.is_set():
        try:
            if _has_finished(job, job.state()):
                return True
            if cause := job.restarted_for():
                _log.warning("The job %s restarts: %s", job.id, cause)
                on_restart(cause)
            heard_at = time.monotonic()
        except Unreachable as error:
            if time.monotonic() > heard_at + _PATIENCE:
                raise TidegateError(f"Lost track of the job {job.id}: {error}") from None
        stop.wait(_PAUSE)
    return False


def _has_finished(job: Job, state: State) -> bool:
    if state is State.FAILED:
        raise JobFailed(job.id, job.cause())
    if state is State.CANCELLED:
        raise JobFailed(job.id, "It was cancelled on the runner.")
    return state is State.DONE


def _cancel(job: Job) -> bool:
    _log.info("Stopping the job %s.", job.id)
    deadline = time.monotonic() + _PATIENCE
    try:
        with suppress(Unreachable):
            if (state := job.state()) is not State.RUNNING:
                return _has_finished(job, state)
        job.cancel()
        while (state := job.state()) is State.RUNNING:
            if time.monotonic() > deadline:
                raise Unreachable(f"The runner has not cancelled it in {_PATIENCE} s.")
            time.sleep(_SHORT_PAUSE)
    except Unreachable as error:
        raise TidegateError(f"The job {job.id} is left running. {error}") from None
    if state is State.CANCELLED:
        _log.info("Cancelled the job %s.", job.id)
        return False
    return _has_finished(job, state)
