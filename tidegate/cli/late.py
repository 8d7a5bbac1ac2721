"""The commands for late data: find it, repair it, and choose settings that wait for it."""

import logging
import textwrap
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tidegate.cli.logs import printable
from tidegate.cli.options import Since, Stream, Until
from tidegate.cli.output import Listing, text_output
from tidegate.cli.read import zone_of
from tidegate.errors import ConfigError, brief

if TYPE_CHECKING:
    from tidegate.client.project import Project
    from tidegate.steps.late.audit import Audit

_log = logging.getLogger(__name__)


def _duration(description: str) -> Any:
    return typer.Option(metavar="DURATION", help=description, show_default=False)


def audit(
    project: "Project",
    out: Listing,
    stream: Stream,
    since: Since = None,
    until: Until = None,
    repair: Annotated[bool, typer.Option("--repair", help="Replace the changed buckets.")] = False,
) -> None:
    """List the closed buckets whose source has changed: by default, of 28 days or 3 buckets."""
    from tidegate.client import late

    found = late.audit(project, stream, since=since, until=until, repair=repair)
    if found.findings or not out.for_people or out.path:
        out.tables([found.table], zone_of(project, stream))
    _sum_up(stream, found, repair=repair, since=since, until=until)
    raise typer.Exit(1 if found.errors or (repair and found.damaged) else 0)


def revisions(project: "Project", out: Listing, stream: Stream) -> None:
    """List the values that repairs and hard resets replaced, and why."""
    from tidegate.client import late

    out.tables([late.revisions(project, stream)], zone_of(project, stream))


def advise(
    project: "Project",
    out: Listing,
    stream: Stream,
    target: Annotated[float, typer.Option(help="The share of rows to wait for.")] = 0.99,
    since: Since = None,
    until: Until = None,
) -> None:
    """Recommend a delay, a backfill_policy and early ages from past arrivals. It writes nothing."""
    from tidegate.client import late, wording

    advice = late.advise(project, stream, target=target, since=since, until=until)
    if out.for_people:
        _print(wording.of_advice(advice), out)
        return
    out.tables([advice.table])
    if advice.note:
        _log.warning("%s: %s", stream, advice.note)


def replay(
    project: "Project",
    out: Listing,
    stream: Stream,
    delay: Annotated[str | None, _duration("Try this delay.")] = None,
    backfill_policy: Annotated[int | None, typer.Option(metavar="N", help="Try this one.")] = None,
    on_newer_data: Annotated[str | None, typer.Option(metavar="hold|advance")] = None,
    wait: Annotated[str | None, _duration("Try this wait; 0 for none.")] = None,
    wave: Annotated[str | None, _duration("Try this wave.")] = None,
    max_wait: Annotated[str | None, _duration("Try this max_wait; 0 for none.")] = None,
    early: Annotated[
        str | None, typer.Option(metavar="AGES", help="Try these, as in 15m,1h; 0 for none.")
    ] = None,
    complete_when: Annotated[
        str | None,
        typer.Option(metavar="CONDITION", help="Try this, as in 'rows: 1000'; 0 for none."),
    ] = None,
    every: Annotated[str | None, _duration("Stand for `collect --once` run this often.")] = None,
    buckets: Annotated[bool, typer.Option("--buckets", help="List each bucket's fate.")] = False,
    since: Since = None,
    until: Until = None,
) -> None:
    """Show what other settings would have done with past arrivals. It writes nothing."""
    from tidegate.client import late, wording

    given = {"delay": delay, "backfill_policy": backfill_policy, "on_newer_data": on_newer_data}
    given |= {"wait": wait, "wave": wave, "max_wait": max_wait}
    changes: dict[str, object] = {name: value for name, value in given.items() if value is not None}
    if early is not None:
        changes["early"] = _setting("--early", early if early == "0" else f"[{early.strip('[ ]')}]")
    if complete_when is not None:
        changes["complete_when"] = _setting("--complete-when", complete_when)
    found = late.replay(project, stream, changes, since=since, until=until, every=every)
    if buckets:
        table = (found.proposed or found.present).buckets
        out.tables([table], zone_of(project, stream))
    elif out.for_people:
        _print(wording.of_replay(found), out)
    else:
        out.tables([found.table])
    if found.caveats:
        _log.warning("%s: %s", stream, " ".join(found.caveats))


def _setting(option: str, text: str) -> object:
    """Read an option's value as the configuration file would."""
    import yaml

    try:
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError:
        raise ConfigError(
            f"{option}: write it as in tidegate.yaml, not as {brief(text)}."
        ) from None


def _print(lines: list[str], out: Listing) -> None:
    with text_output(out.path) as file:
        for line in map(printable, lines):
            print(line if line.startswith(" ") else textwrap.fill(line, 100), file=file)


def _sum_up(
    stream: str, found: "Audit", *, repair: bool, since: str | None, until: str | None
) -> None:
    from tidegate.steps.late.audit import EXPIRED
    from tidegate.store.damage import FROM_BACKUP

    checked = found.read + found.same_files
    changed = sum(f.repaired if repair else f.change != EXPIRED for f in found.findings)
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
        reach = f"since {since}" if since else "in the last 28 days"
        reach += f" before {until}" if until else ""
        reach += "" if since else ". --since looks further back"
        _log.warning("%s has no closed bucket %s.", stream, reach)
    for count, why in (
        (found.resetting, f"a hard reset has yet to read; `tidegate retry {stream}` finishes it"),
        (found.read_later, "were last read after --now"),
        (found.expired, "retention has taken rows of, and that keep their points"),
    ):
        if count:
            _log.warning("%s: left out %s bucket(s) that %s.", stream, f"{count:,}", why)
    for damage in found.damaged:
        if repair and damage.kind == "points":
            reach = "This audit did not reach them, or" if since or until else "It seems that"
            _log.error("%s %s the source has lost their rows. %s", damage.what, reach, FROM_BACKUP)
        else:
            _log.error("%s", damage)
    for delivery in found.deliveries:
        # `follow_up` has named the sinks that take no revisions.
        if delivery.written and not delivery.error and not delivery.not_taken:
            _log.info("%s: updated the sink %s.", stream, delivery.sink)
    for error in found.errors:
        _log.error("%s The repair stands, and the next run tries this again.", error)


COMMANDS = (audit, revisions, advise, replay)
