"""The commands that set a project up, look ahead, and rename, mend or forget a stream."""

import json
import logging
import textwrap
from dataclasses import asdict, fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tidegate.cli.init import init
from tidegate.cli.logs import printable
from tidegate.cli.options import DEFAULT_CONFIG, Stream, Streams, Tags, Yes, confirm
from tidegate.cli.output import Listing, text_output
from tidegate.redaction import redact

if TYPE_CHECKING:
    from tidegate.client.planning import Plan
    from tidegate.client.project import Project
    from tidegate.config.stream import StreamConfig

_log = logging.getLogger(__name__)


def demo(
    folder: Annotated[Path, typer.Option(help="Where to put its files.")] = Path("tidegate-demo"),
    config: Annotated[str, typer.Option(hidden=True)] = DEFAULT_CONFIG,
    now: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """See the whole product on a year of real flights."""
    from tidegate.demo.story import run_demo

    run_demo(folder)


def plan(
    project: "Project",
    out: Listing,
    streams: Streams = None,
    tag: Tags = None,
    offline: Annotated[
        bool, typer.Option("--offline", help="Use no connection, store or secret, as in CI.")
    ] = False,
) -> None:
    """Check the file, and show times, chunks, SQL and cost. It writes nothing."""
    from tidegate.client import planning
    from tidegate.client.outcome import Outcome
    from tidegate.steps.delivery.targets import check_sinks, check_tags

    outcome = Outcome()
    if offline:
        from tidegate.client.offline import checked_streams, plan_offline

        names = project.chosen(streams or (), tag or (), offline=True)
        wanted, plan_one = checked_streams(project, names), plan_offline
    else:
        check_sinks(project.site, known := project.streams())
        check_tags(project.site, known.values())
        wanted, plan_one = project.streams(project.chosen(streams or (), tag or ())), planning.plan
    plans = [plan_one(project, stream, outcome) for stream in wanted.values()]
    if out.for_people:
        with text_output(out.path) as file:
            file.write("\n".join(_in_words(wanted[found.stream], found) for found in plans))
    else:
        out.rows([field.name for field in fields(planning.Plan)], map(asdict, plans))
    raise typer.Exit(outcome.exit_status)


def schema(
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write here, not to the screen.")
    ] = None,
    config: Annotated[str, typer.Option(hidden=True)] = DEFAULT_CONFIG,
    now: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Print the configuration's JSON Schema, with which an editor completes and checks it."""
    from tidegate.config.json_schema import json_schema

    with text_output(output) as file:
        file.write(json.dumps(json_schema(), indent=2) + "\n")


def drop(
    project: "Project",
    stream: Stream,
    yes: Yes = False,
) -> None:
    """Forget a stream: its points, ledger and job. Sinks keep what they were sent."""
    from tidegate.client import incidents, ownership
    from tidegate.store import streams

    record = project.record(stream)
    if record is None:
        _log.info("Nothing is stored for %s.", stream)
        return
    ownership.check_file(project, record)
    confirm(f"Forget all that is stored for {stream}?", yes=yes)
    streams.drop(project.store(), record.id)
    incidents.retire(project)
    again = " It is still in the file, so the next run starts it afresh."
    _log.info("Dropped %s.%s", stream, again if stream in project.config.streams else "")


def rename(
    project: "Project",
    old: Annotated[str, typer.Argument(metavar="OLD", show_default=False)],
    new: Annotated[str, typer.Argument(metavar="NEW", show_default=False)],
) -> None:
    """Rename a stream in the file, the store and its sinks. Its history stays."""
    from tidegate.client import renaming

    raise typer.Exit(renaming.rename(project, old, new).exit_status)


def adopt(
    project: "Project",
    streams: Streams = None,
    sinks: Annotated[
        bool, typer.Option("--sinks", help="Instead, replace another store's points in the sinks.")
    ] = False,
    yes: Yes = False,
) -> None:
    """Go on with streams whose file or data has moved, or take over their sinks."""
    from tidegate.client import adopting

    names = list(project.streams(streams or ()))
    if not sinks:
        adopting.adopt(project, names)
        return
    confirm(f"Delete other stores' points of {', '.join(names)} from the sinks?", yes=yes)
    raise typer.Exit(adopting.take_over_sinks(project, names).exit_status)


def rewind(project: "Project", stream: Stream, yes: Yes = False) -> None:
    """Take back the buckets that a run with a later --now closed before their time."""
    from tidegate.client import rewinding

    raise typer.Exit(rewinding.rewind(project, stream, partial(confirm, yes=yes)).exit_status)


def accept(project: "Project", stream: Stream) -> None:
    """Take the changed columns, new values and differences that failed a check to be right."""
    from tidegate.client import accepting

    accepting.accept(project, stream)


def _in_words(stream: "StreamConfig", found: "Plan") -> str:
    from tidegate.rules.durations import format_length

    settings = [stream.schedule]
    for key in ("window", "latency", "delay", "wait", "max_wait"):
        if length := getattr(stream, key):
            settings.append(f"{key} {format_length(length)}")
    settings.append(f"backfill_policy {stream.backfill_policy}")
    lines = ["The newest bucket that is due, and the next two, in local time:"]
    lines += [f"  {line}" for line in found.timeline]
    if found.complete_when:
        lines.append(f"A bucket is complete when {printable(redact(found.complete_when))}.")
    lines += [f"Check of {printable(line)}" for line in found.checks]
    if stream.snapshot:
        lines.append("Each bucket is a snapshot of all rows. It has no history.")
    elif found.history or not found.error:
        lines.append(f"History: {found.history or 'none, as there is no history_start'}")
    if found.additions:
        lines.append(printable(found.additions))
    lines += [f"{printable(redact(line))}." for line in found.skipped]
    if found.estimated_bytes is not None:
        what = "the history" if found.chunks else "one bucket"
        lines.append(f"Estimated bytes for {what}: {found.estimated_bytes:,}")
    if found.sql:
        lines.append(f"SQL for {'the first chunk' if found.chunks else 'one bucket'}:")
        lines += [f"  {printable(line)}" for line in redact(found.sql).splitlines()]
    return (
        f"{stream.name}: {', '.join(settings)}\n" + textwrap.indent("\n".join(lines), "  ") + "\n"
    )


COMMANDS = (demo, init, plan, schema, drop, rename, adopt, rewind, accept)
