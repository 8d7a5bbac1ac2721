"""Hands a graph to a runner that is not local."""

import logging
import re
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import apache_beam as beam
import grpc
from apache_beam.options.pipeline_options import PipelineOptions, PortableOptions, SetupOptions
from apache_beam.portability.api import beam_job_api_pb2, beam_job_api_pb2_grpc
from apache_beam.runners.portability import portable_runner

from tidegate.config.site import Site
from tidegate.errors import TidegateError, describe
from tidegate.pipelines import flink, following
from tidegate.pipelines.failures import cause_in
from tidegate.pipelines.options import Launch
from tidegate.pipelines.wheel import build_wheel

# A Flex Template's launcher is told of its job only through the place that it is to write to.
_LAUNCHED_JOB = re.compile(r"/template_launches/([^/]+)/job_object$")

_STOPPED = "Stopped before the job was submitted."
_STORE_PATIENCE = 60
"""Long enough for a database to restart or fail over. After it, the runner hears of the fault."""

_log = logging.getLogger(__name__)


class Stopped(TidegateError):
    """The command was asked to stop, and has left no job on the runner."""


@dataclass(frozen=True)
class Submission:
    job_id: str | None
    result: Any
    """Beam's `PipelineResult`."""
    job: following.Job | None = None
    """The way to follow and cancel it, on a runner that has a job server."""

    def wait(
        self, stop: threading.Event, on_restart: Callable[[str], None] = lambda cause: None
    ) -> bool:
        """Do as `following.follow` does."""
        if self.job:
            try:
                return following.follow(self.job, stop, on_restart)
            finally:
                # Ends the workers in this process, as only Beam's own waiting would.
                self.result._cleanup()
        try:
            state = self.result.wait_until_finish()
        except Exception as error:
            raise following.JobFailed(self.job_id, cause_in(str(error))) from error
        if state in ("FAILED", "CANCELLED"):
            raise following.JobFailed(self.job_id, f"Its state is {state}.")
        return True


def submit(
    launch: Launch,
    site: Site,
    build: Callable[[beam.Pipeline, Site], None],
    job_name: str,
    streams: Sequence[str],
    *,
    streaming: bool = False,
    stop: threading.Event | None = None,
) -> Submission:
    """Start the graph that `build` adds to a pipeline, and return once the runner has it."""
    stop, args = stop or threading.Event(), list(launch.args)
    on_flink = "flink_master" in _job_server_options(launch, stop) or launch.flink
    if on_flink:
        # Of an option that is given twice, Beam takes the last.
        args[:0] = flink.STREAMING_OPTIONS if streaming else flink.BATCH_OPTIONS
    cluster, namesakes = _cluster(launch, job_name) if on_flink else (None, set())
    options = PipelineOptions(args, job_name=job_name, streaming=streaming)
    with _acknowledging(stop, job_name):
        result = _run(launch, options, site, build, stop)
        job = None
        if isinstance(result, portable_runner.PipelineResult):
            own_server = not launch.job_endpoint and not launch.flink_master
            job = following.PortableJob(result, on_flink=on_flink, own_server=own_server)
        followed = (
            following.find_on_flink(job, cluster, job_name, namesakes) if job and cluster else job
        )
    job_id = result.job_id() if getattr(result, "has_job", False) else None
    if found := _LAUNCHED_JOB.search(launch.template or ""):
        job_id = found[1]
    elif followed:
        job_id = followed.id
    what = ", ".join(streams) if 0 < len(streams) <= 10 else f"{len(streams)} streams"
    if launch.dry_run:
        _log.info("Dry run: built the job for %s. Nothing was stored or submitted.", what)
    else:
        _log.info("Submitted %s for %s.", f"{job_name} ({job_id})" if job_id else job_name, what)
    return Submission(job_id, result, followed)


def fresh_name(name: str) -> str:
    """Dataflow refuses a job with the name of one that is still running."""
    stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    return f"{name[:40]}-{stamp}-{uuid.uuid4().hex[:4]}"


def _run(
    launch: Launch,
    options: PipelineOptions,
    site: Site,
    build: Callable[[beam.Pipeline, Site], None],
    stop: threading.Event,
) -> Any:
    setup = options.view_as(SetupOptions)
    # Beam would otherwise pickle the launcher's globals into the job, secrets and all.
    setup.save_main_session = bool(setup.save_main_session)
    try:
        with tempfile.TemporaryDirectory(prefix="tidegate-") as folder:
            if _needs_wheel(launch, options):
                wheel = build_wheel(Path(folder), _extras(site))
                setup.extra_packages = [*(setup.extra_packages or ()), str(wheel)]
            pipeline = beam.Pipeline(options=options)
            # Workers have no use for the console's settings, which may hold a token.
            build(pipeline, replace(site, console={}, store_patience=_STORE_PATIENCE))
            if stop.is_set():
                raise Stopped(_STOPPED)
            return pipeline.run()
    except TidegateError:
        raise
    except Exception as error:
        raise TidegateError(f"The job could not be submitted: {describe(error)}") from error


@contextmanager
def _acknowledging(stop: threading.Event, job_name: str) -> Iterator[None]:
    """Answer a request to stop that comes during a submission, which cannot be broken off."""
    over = threading.Event()

    def watch() -> None:
        while not over.wait(0.2):
            if stop.is_set():
                _log.info("Stopping as soon as the submission of %s is over.", job_name)
                return

    threading.Thread(target=watch, name="tidegate-stop", daemon=True).start()
    try:
        yield
    finally:
        over.set()


def _job_server_options(launch: Launch, stop: threading.Event) -> set[str]:
    """Wait for a job server that runs by itself, and return the names of its options."""
    if not launch.job_endpoint:
        return set()
    patience = PipelineOptions(list(launch.args)).view_as(PortableOptions).job_server_timeout
    deadline, request = (
        time.monotonic() + patience,
        beam_job_api_pb2.DescribePipelineOptionsRequest(),
    )
    with grpc.insecure_channel(launch.job_endpoint) as channel:
        describe_options = beam_job_api_pb2_grpc.JobServiceStub(channel).DescribePipelineOptions
        while not stop.is_set():
            try:
                return {each.name for each in describe_options(request, timeout=patience).options}
            except grpc.RpcError as error:
                if time.monotonic() > deadline:
                    raise TidegateError(
                        f"No job server answers at {launch.job_endpoint} ({error.code().name})."
                    ) from None
            stop.wait(0.5)
    raise Stopped(_STOPPED)


def _cluster(launch: Launch, job_name: str) -> tuple[flink.Cluster | None, set[str]]:
    """Return Flink, if it can be reached from here, and the jobs that have this name already."""
    blind = "this command can neither cancel the job nor tell when it restarts."
    if launch.flink_master:
        cluster = flink.Cluster(launch.flink_master)
        try:
            return cluster, cluster.jobs_named(job_name)
        except flink.Unreachable as error:
            _log.warning("%s So %s", error, blind)
    elif launch.job_endpoint and not launch.detached:
        _log.warning("Without --flink_master, %s", blind)
    return None, set()


def _needs_wheel(launch: Launch, options: PipelineOptions) -> bool:
    staged = options.view_as(SetupOptions).extra_packages or ()
    portable = options.view_as(PortableOptions)
    return not (
        launch.image
        or portable.environment_config
        or portable.environment_type == "LOOPBACK"
        or any(Path(package).name.startswith("tidegate-") for package in staged)
    )


def _extras(site: Site) -> set[str]:
    """An extra is named after its type of connection. A stream added later may use any."""
    store = ["postgres"] if site.store_url().startswith("postgresql:") else []
    return {*store, *map(site.connection_type, site.connections)}
