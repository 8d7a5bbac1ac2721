"""The commands that list incidents and act on them."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tidegate.cli.options import Since, Stream, Streams, Tags, Until
from tidegate.cli.output import Format, Listing
from tidegate.errors import ConfigError

if TYPE_CHECKING:
    from tidegate.client.project import Project

_Id = Annotated[int, typer.Argument(metavar="ID", show_default=False)]

_log = logging.getLogger(__name__)


def incidents(
    project: "Project",
    out: Listing,
    streams: Streams = None,
    tag: Tags = None,
    only_open: Annotated[bool, typer.Option("--open", help="Only those that are open.")] = False,
    since: Since = None,
    until: Until = None,
    history: Annotated[
        int | None, typer.Option(metavar="ID", help="Instead, what has happened to this one.")
    ] = None,
) -> None:
    """List the incidents, with a row for each of their streams."""
    from tidegate.client import incidents

    if history is not None:
        out.rows(("at", "what", "detail"), incidents.history(project, history))
        return
    names = project.chosen(streams or (), tag or ())
    _list(
        project, out, incidents.rows(project, names, only_open=only_open, since=since, until=until)
    )


def check(
    project: "Project",
    out: Listing,
    streams: Streams = None,
    tag: Tags = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Also exit with 1 if it cannot know.")
    ] = False,
) -> None:
    """Exit with 1 while an incident is open, and warn if it cannot know."""
    from tidegate.client import gate

    checked = gate.check(project, project.chosen(streams or (), tag or ()))
    for warning in checked.warnings:
        _log.warning("%s", warning)
    if checked.incidents or out.path or not out.for_people:
        _list(project, out, checked.incidents)
    elif not checked.warnings:
        _log.info("No incident is open.")
    raise typer.Exit(int(bool(checked.incidents or (strict and checked.warnings))))


def mute(
    project: "Project",
    stream: Stream,
    until: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="A local date or time, exclusive, or a duration."),
    ] = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why.")] = "",
    end: Annotated[bool, typer.Option("--end", help="End its mute now.")] = False,
) -> None:
    """Let a stream's anomalies, empty buckets and checks open no incident for a while."""
    from tidegate.client import incidents

    if end == (until is not None):
        raise ConfigError("Give either --until or --end. `tidegate status` shows what is muted.")
    if until is None:
        incidents.unmute(project, stream)
    else:
        incidents.mute(project, stream, until, reason)


def dismiss(project: "Project", incident: _Id) -> None:
    """Resolve an incident as a false alarm. The model learns that such values are normal."""
    from tidegate.client import incidents

    incidents.judge(project, incident, "dismissed")


def confirm(project: "Project", incident: _Id) -> None:
    """Say that an incident is real, which keeps its anomalies out of training."""
    from tidegate.client import incidents

    incidents.judge(project, incident, "confirmed")


def _list(project: "Project", out: Listing, rows: Sequence[dict[str, Any]]) -> None:
    from tidegate.client import incidents
    from tidegate.rules import phrases

    if out.form is Format.PARQUET:
        out.tables([incidents.table(rows)])
        return
    for row in rows if out.for_people else ():
        row["causes"] = "; ".join(phrases.cause(**cause) for cause in row["causes"])
    known = project.streams()
    zones = {known[row["stream"]].timezone for row in rows if row["stream"] in known}
    out.rows(incidents.COLUMNS, rows, zones.pop() if len(zones) == 1 else "UTC")


COMMANDS = (incidents, check, mute, dismiss, confirm)
