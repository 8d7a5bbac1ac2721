"""The commands that list what is stored."""

from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tidegate.cli.options import Since, Stream, Streams, Tags, Until
from tidegate.cli.output import Listing

if TYPE_CHECKING:
    from tidegate.client.project import Project

_ALWAYS_SHOWN = ("stream", "health", "backfill_state", "backfill_percent", "last_evaluated")


def status(project: "Project", out: Listing, streams: Streams = None, tag: Tags = None) -> None:
    """Show how each stream and its backfill are doing."""
    from tidegate.client.status import StreamStatus
    from tidegate.rules.durations import format_duration

    rows = status_rows(project, project.chosen(streams or (), tag or ()))
    columns = [field.name for field in fields(StreamStatus)]
    if out.for_people:
        for row in rows:
            behind = row.pop("behind_seconds")
            row["behind"] = behind and format_duration(behind)
            row["collected"] = None if row.pop("enabled") else "no"
            row["error"], row["warning"] = row.pop("error"), row.pop("warning")
            del row["problems"]
        shown = dict.fromkeys([*_ALWAYS_SHOWN, *(rows[0] if rows else ())])
        columns = [c for c in shown if c in _ALWAYS_SHOWN or any(row[c] for row in rows)]
    out.rows(columns, rows)


def status_rows(project: "Project", names: Sequence[str]) -> list[dict[str, Any]]:
    from tidegate.client.status import statuses

    return [
        asdict(row) | {"problems": " ".join(row.problems) or None}
        for row in statuses(project, names)
    ]


def buckets(
    project: "Project", out: Listing, stream: Stream, since: Since = None, until: Until = None
) -> None:
    """List every bucket read so far, with its state and the reason."""
    from tidegate.client import listings

    table = listings.buckets(project, stream, since=since, until=until)
    if out.for_people:
        table = table.select(table.column_names[: table.column_names.index("reason") + 1])
    out.tables([table], zone_of(project, stream))


def points(
    project: "Project",
    out: Listing,
    stream: Stream,
    metric: Annotated[str | None, typer.Option(help="Only this metric.")] = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """List the published points, by time."""
    from tidegate.client import listings

    pieces = listings.points(project, stream, metric=metric, since=since, until=until)
    out.tables(pieces, zone_of(project, stream))


def estimates(
    project: "Project",
    out: Listing,
    stream: Stream,
    metric: Annotated[str | None, typer.Option(help="Only this metric.")] = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """List what each early read saw, and what its bucket was expected to come to."""
    from tidegate.client import listings

    pieces = listings.estimates(project, stream, metric=metric, since=since, until=until)
    out.tables(pieces, zone_of(project, stream))


def anomalies(
    project: "Project",
    out: Listing,
    streams: Streams = None,
    tag: Tags = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """List the points outside their band."""
    from tidegate.client import listings

    names = project.chosen(streams or (), tag or ())
    table = listings.anomalies(project, names, since=since, until=until)
    zones = {zone_of(project, name) for name in table["stream"].unique().to_pylist()}
    out.tables([table], zones.pop() if len(zones) == 1 else "UTC")


def notices(project: "Project", out: Listing, stream: Stream) -> None:
    """List what was left out: unreadable rows, skipped lines, late events and refused points."""
    from tidegate.client import listings

    out.tables([listings.notices(project, stream)], zone_of(project, stream))


def zone_of(project: "Project", name: str) -> str:
    return project.as_stored(name).timezone


COMMANDS = (status, buckets, points, estimates, anomalies, notices)
