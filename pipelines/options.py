"""Beam's options for a runner that is not local, read and checked before anything is stored."""

import argparse
import contextlib
import io
import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
from apache_beam.runners import create_runner

from tidegate.errors import ConfigError, describe, suggest
from tidegate.rules.durations import HOUR, MINUTE, parse_duration

_USUAL_LEASE = 30 * MINUTE
_USUAL_START = 2 * MINUTE
_FLEXRS_QUEUE = 6 * HOUR
_SECRET_OPTIONS = ("s3_secret_access_key", "s3_session_token")
_WRONG_RESULTS = {"BundleBasedDirectRunner", "TestDirectRunner"}
_NO_CLUSTER = ("[auto]", "[local]")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Launch:
    """What a submission's options ask for."""

    args: tuple[str, ...]
    """Beam's options, as they were given."""
    dataflow: bool
    dry_run: bool
    template: str | None
    """Where a Flex Template's launcher wants the job written, for the service to start."""
    job_name: str | None
    image: str | None
    lease_seconds: int
    """How long a history job may go without a sign of a worker: in the queue, or starting up."""
    start_seconds: int
    """The same for a streaming job."""
    update: bool
    detached: bool
    """Whether the command returns once the runner has the job."""
    job_endpoint: str | None
    """The address of a job server that runs by itself."""
    flink: bool
    """Whether the options say that the runner is Flink. A job server may be one all the same."""
    flink_master: str | None
    remote_workers: bool
    """Whether workers may be on other machines."""
    warnings: set[str] = field(default_factory=set, compare=False)
    """Those that the checks of the configuration have given."""


def read_options(beam_args: Sequence[str], *, streaming: bool) -> Launch:
    """Raise a `ConfigError` for options that cannot work."""
    args, values, unknown, lease = _parse(beam_args)
    runner = _runner(values["runner"])
    kinds = {kind.__name__ for kind in type(runner).__mro__}
    dataflow = "DataflowRunner" in kinds
    template = values["template_location"]
    # Other runners have options that only their job server knows, and a launcher may be newer.
    if unknown and dataflow and not template:
        name = unknown[0].lstrip("-").partition("=")[0]
        near = suggest(name, [*values, "job_lease"])
        raise ConfigError(f"Neither Tidegate nor Beam has an option --{name}.{near}")
    for name in _SECRET_OPTIONS:
        if values.get(name):
            raise ConfigError(
                f"Leave out --{name}: it would be readable in the job. Workers take AWS "
                "credentials from their environment."
            )
    for name in ("streaming", "update"):
        if values[name] and not streaming:
            raise ConfigError(
                f"Leave out --{name}: only `collect` without --once is a streaming job."
            )
    if not dataflow and (template or values["dry_run"]):
        raise ConfigError("--dry_run and --template_location need --runner DataflowRunner.")
    if dataflow:
        _check_for_dataflow(values)
    options = PipelineOptions(args, streaming=streaming, job_name=values["job_name"] or "tidegate")
    if errors := PipelineOptionsValidator(options, runner).validate():
        raise ConfigError(" ".join(errors[0].split()))
    if values["update"] and not dataflow:
        _log.warning("Only Dataflow knows --update. Here, the job that is running must be stopped.")
    master = None if values["flink_master"] in _NO_CLUSTER else values["flink_master"]
    # These runners' workers are in this process, unless the options ask for others.
    usually_here = "PrismRunner" in kinds or ("FlinkRunner" in kinds and not master)
    environment = values["environment_type"] or ("LOOPBACK" if usually_here else "DOCKER")
    remote_workers = dataflow or not (environment == "LOOPBACK" or "FnApiRunner" in kinds)
    endpoint = None if dataflow or values["job_endpoint"] == "embed" else values["job_endpoint"]
    detached = dataflow or values["no_wait_until_finish"]
    if detached and not (dataflow or (remote_workers and (endpoint or master))):
        raise ConfigError(
            "Leave out --no_wait_until_finish: this job's runner or workers end with the command."
        )
    usual_lease = _USUAL_LEASE + (_FLEXRS_QUEUE if values["flexrs_goal"] else 0)
    return Launch(
        args=tuple(args),
        dataflow=dataflow,
        dry_run=bool(values["dry_run"]),
        template=template,
        job_name=values["job_name"],
        image=values["sdk_container_image"],
        lease_seconds=lease or usual_lease,
        start_seconds=lease or (usual_lease if dataflow else _USUAL_START),
        update=dataflow and values["update"],
        detached=detached,
        job_endpoint=endpoint,
        flink="FlinkRunner" in kinds or bool(master),
        flink_master=master,
        remote_workers=remote_workers,
    )


def _parse(beam_args: Sequence[str]) -> tuple[list[str], dict[str, Any], list[str], int | None]:
    """Return Beam's arguments, their values, those that it does not know, and --job_lease."""
    own = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    own.add_argument("--job_lease")
    parsers: list[argparse.ArgumentParser] = []
    try:
        with contextlib.redirect_stderr(io.StringIO()) as complaint:
            mine, args = own.parse_known_args(beam_args)
            PipelineOptions([]).get_all_options(add_extra_args_fn=parsers.append)
            values, unknown = parsers[0].parse_known_args(args)
    except SystemExit:
        cause = complaint.getvalue().rpartition("error: ")[2].strip()
        raise ConfigError(f"Beam could not read its options: {cause}.") from None
    try:
        lease = None if mine.job_lease is None else parse_duration(mine.job_lease)
    except ConfigError as error:
        raise ConfigError(f"--job_lease: {error}") from None
    if lease == 0:
        raise ConfigError("--job_lease must be above 0.")
    return args, vars(values), unknown, lease


def _runner(name: str) -> Any:
    try:
        runner = create_runner(name)
    except (ValueError, AttributeError):
        near = suggest(name, StandardOptions.KNOWN_RUNNER_NAMES)
        raise ConfigError(f"Beam has no runner {name!r}.{near}") from None
    except ImportError as error:
        raise ConfigError(f"Could not load the runner {name!r}: {describe(error)}") from None
    if type(runner).__name__ in _WRONG_RESULTS:
        raise ConfigError(f"{name} cannot run a splittable DoFn. Leave out --runner to run here.")
    return runner


def _check_for_dataflow(values: dict[str, Any]) -> None:
    """Beam would take defaults from gcloud here, and create a bucket of its own."""
    given = {name: values[name] for name in ("project", "region", "temp_location")}
    given["region"] = given["region"] or os.environ.get("CLOUDSDK_COMPUTE_REGION")
    if values["template_location"]:
        given["temp_location"] = given["temp_location"] or values["staging_location"]
    if missing := [f"--{name}" for name, value in given.items() if not value]:
        raise ConfigError(f"Dataflow needs {' and '.join(missing)}.")
    if urlsplit(values["dataflow_endpoint"] or "").hostname == "localhost":
        return
    for name in ("temp_location", "staging_location"):
        if values[name] and not re.match(r"gs://[^/]+/", values[name]):
            raise ConfigError(f"--{name} must be a folder on GCS, such as gs://BUCKET/tmp.")
