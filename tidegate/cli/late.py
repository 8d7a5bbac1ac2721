"""The commands for late data: find it, repair it, and choose settings that wait for it."""

import logging
import textwrap
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tidegate.cli.logs import printable
from tidegate.cli.options import (
    DEFAULT_CONFIG,
    Config,
    Format,
    FormatOption,
    Now,
    Output,
    Since,
    Stream,
    Until,
    open_project,
)
from tidegate.cli.output import chosen, show_tables, text_output
from tidegate.cli.read import zone_of

if TYPE_CHECKING:
    from tidegate.steps.late.audit import Audit

_log = logging.getLogger(__name__)


def _duration(description: str) -> Any:
    return typer.Option(metavar="DURATION", help=description, show_default=False)


def audit(
    stream: Stream,
    since: Since = None,
    repair: Annotated[bool, typer.Option("--repair", help="Replace the changed buckets.")] = False,
    config: Config = DEFAULT_CONFIG,
    now: Now = None,
    form: FormatOption = None,
    output: Output = None,
) -> None:
    """List the closed buckets whose source has changed: by default, of the last 28 days."""
    from tidegate.client import late

    project, form = open_project(config, now), chosen(form, output)
    found = late.audit(project, stream, since=since, repair=repair)
    if found.findings or form is not Format.TABLE or output:
        show_tables([found.table], form, output, zone_of(project, stream))
    _sum_up(stream, found, repair=repair, since=since)
    raise typer.Exit(1 if found.errors else 0)


def revisions(
    stream: Stream,
    config: Config = DEFAULT_CONFIG,
    now: Now = None,
    form: FormatOption = None,
    output: Output = None,
) -> None:
    """List the values that repairs and hard resets replaced, and why."""
    from tidegate.client import late

    project = open_project(config, now)
    show_tables([late.revisions(project, stream)], form, output, zone_of(project, stream))


def advise(
    stream: Stream,
    target: Annotated[float, typer.Option(help="The share of rows to wait for.")] = 0.99,
    since: Since = None,
    until: Until = None,
    config: Config = DEFAULT_CONFIG,
    now: Now = None,
    form: FormatOption = None,
    output: Output = None,
) -> None:
    """Recommend a delay and a backfill_policy from when rows have arrived. It writes nothing."""
    from tidegate.client import late, wording

    project, form = open_project(config, now), chosen(form, output)
    advice = late.advise(project, stream, target=target, since=since, until=until)
    if form is Format.TABLE:
        _print(wording.of_advice(advice), output)
        return
    show_tables([advice.table], form, output)
    if advice.note:
        _log.warning("%s: %s", stream, advice.note)


def replay(
    stream: Stream,
    delay: Annotated[str | None, _duration("Try this delay.")] = None,
    backfill_policy: Annotated[int | None, typer.Option(metavar="N", help="Try this one.")] = None,
    on_newer_data: Annotated[str | None, typer.Option(metavar="hold|advance")] = None,
    wait: Annotated[str | None, _duration("Try this wait; 0 for none.")] = None,
    wave: Annotated[str | None, _duration("Try this wave.")] = None,
    max_wait: Annotated[str | None, _duration("Try this max_wait; 0 for none.")] = None,
    every: Annotated[str | None, _duration("Stand for `collect --once` run this often.")] = None,
    buckets: Annotated[bool, typer.Option("--buckets", help="List each bucket's fate.")] = False,
    since: Since = None,
    until: Until = None,
    config: Config = DEFAULT_CONFIG,
    now: Now = None,
    form: FormatOption = None,
    output: Output = None,
) -> None:
    """Show what other settings would have done with past arrivals. It writes nothing."""
    from tidegate.client import late, wording

    project, form = open_project(config, now), chosen(form, output)
    given = {
        "delay": delay,
        "backfill_policy": backfill_policy,
        "on_newer_data": on_newer_data,
        "wait": wait,
        "wave": wave,
        "max_wait": max_wait,
    }
    changes = {name: value for name, value in given.items() if value is not None}
    found = late.replay(project, stream, changes, since=since, until=until, every=every)
    if buckets:
        table = (found.proposed or found.present).buckets
        show_tables([table], form, output, zone_of(project, stream))
    elif form is Format.TABLE:
        _print(wording.of_replay(found), output)
    else:
        show_tables([found.table], form, output)
    if found.caveats:
        _log.warning("%s: %s", stream, " ".join(found.caveats))


def _print(lines: list[str], output: Output) -> None:
    with text_output(output) as file:
        for line in map(printable, lines):
            print(line if line.startswith(" ") else textwrap.fill(line, 100), file=file)


def _sum_up(stream: str, found: "Audit", *, repair: bool, since: str | None) -> None:
    checked, changed = found.read + found.same_files, len(found.findings)
    if checked:
        unread = f" ({found.same_files:,} by their unchanged files)" if found.same_files else ""
        verdict = (
            f"{changed:,} {'repaired' if repair else 'changed'}" if changed else "none changed"
        )
        advice = " --repair replaces them." if changed and not repair else ""
        _log.info(
            "%s: checked %s bucket(s)%s; %s.%s", stream, f"{checked:,}", unread, verdict, advice
        )
    elif not found.resetting and not found.read_later:
        reach = f"since {since}" if since else "in the last 28 days. --since looks further back"
        _log.warning("%s has no closed bucket %s.", stream, reach)
    for count, why in (
        (found.resetting, f"a hard reset has yet to read; `tidegate retry {stream}` finishes it"),
        (found.read_later, "were last read after --now"),
    ):
        if count:
            _log.warning("%s: left out %s bucket(s) that %s.", stream, f"{count:,}", why)
    for delivery in found.deliveries:
        # `follow_up` has named the sinks that take no revisions.
        if delivery.written and not delivery.error and not delivery.not_taken:
            _log.info("%s: updated the sink %s.", stream, delivery.sink)
    for error in found.errors:
        _log.error("%s The repair stands, and the next run tries this again.", error)


def register(app: typer.Typer) -> None:
    for command in (audit, revisions, advise, replay):
        app.command()(command)
