"""Starts backfills and collection: here, or on the runner that Beam's options name."""

import logging
import threading
import time
from collections.abc import Sequence

from tidegate.client import ticks
from tidegate.client.backfills import Backfills, Progress
from tidegate.client.enrol import Confirm, requeue
from tidegate.client.outcome import Outcome
from tidegate.client.project import Project
from tidegate.client.runners import begin_local_run, is_local
from tidegate.errors import ConfigError
from tidegate.rules.durations import format_duration
from tidegate.steps.delivery.targets import check_sinks, check_tags
from tidegate.steps.problems import SKEW

_log = logging.getLogger(__name__)


def backfill(
    project: Project,
    names: Sequence[str] = (),
    beam_args: Sequence[str] = (),
    *,
    watch: bool = False,
    progress: Progress | None = None,
    stop: threading.Event | None = None,
) -> Outcome:
    _warn_if_ahead(project)
    if not is_local(beam_args):
        from tidegate.client import remote

        return remote.backfill(project, names, beam_args, watch=watch, stop=stop)
    begin_local_run(beam_args)
    _warn_about_sinks(project)
    runner = Backfills(project, beam_args, progress, stop)
    if not watch:
        return runner.run(names)
    runner.watch(names)
    return Outcome()


def retry(
    project: Project,
    name: str,
    beam_args: Sequence[str] = (),
    *,
    hard_reset: bool = False,
    confirm: Confirm | None = None,
    progress: Progress | None = None,
    stop: threading.Event | None = None,
) -> Outcome:
    """Requeue a job and run it. Wrong options are refused before anything is reset."""
    if not is_local(beam_args):
        from tidegate.client import remote

        remote.check(project, [name], beam_args)
        requeue(project, name, hard_reset=hard_reset, confirm=confirm)
        return remote.backfill(project, [name], beam_args, watch=False, stop=stop)
    begin_local_run(beam_args)
    record = requeue(project, name, hard_reset=hard_reset, confirm=confirm)
    return Backfills(project, beam_args, progress, stop).finish({name: record})


def collect(
    project: Project,
    names: Sequence[str] = (),
    beam_args: Sequence[str] = (),
    *,
    once: bool,
    stop: threading.Event | None = None,
) -> Outcome:
    _warn_if_ahead(project)
    if not is_local(beam_args):
        from tidegate.client import remote

        return remote.collect(project, names, beam_args, once=once, stop=stop)
    begin_local_run(beam_args)
    _warn_about_sinks(project)
    stop = stop or threading.Event()
    if once:
        return ticks.collect_once(project, names, beam_args, stop)
    from tidegate.client.collector import Collector

    return Collector(project, names, beam_args, stop).run()


def _warn_if_ahead(project: Project) -> None:
    if (pinned := project.clock.pinned) is not None and pinned > time.time() + SKEW:
        _log.warning(
            "--now is %s ahead of the clock. Buckets that are not yet due will be closed, and "
            "`tidegate rewind STREAM` takes them back.",
            format_duration(pinned - time.time()),
        )


def _warn_about_sinks(project: Project) -> None:
    """Only a warning, since a sink may name a stream that the API has yet to create."""
    known = project.streams()
    try:
        check_sinks(project.site, known)
        check_tags(project.site, known.values())
    except ConfigError as error:
        _log.warning("%s", error)
