"""What GraphQL tells of buckets that are not whole: early estimates, and partial buckets."""

from datetime import datetime

import strawberry

from tidegate.client import listings
from tidegate.client.project import Project
from tidegate.client.views.series import values_of
from tidegate.console.spelling import local
from tidegate.errors import ConfigError
from tidegate.store import ledger

MOST_ROWS = 10_000


@strawberry.type(description="What an early read saw and made of it. It is not a point.")
class Estimate:
    start: datetime
    end: datetime
    age_seconds: int
    metric: str
    dimensions: str
    total: bool = False
    seen: float | None
    estimate: float | None
    lower: float | None
    upper: float | None


@strawberry.type(description="A bucket that was closed though it did not meet `complete_when`.")
class PartialBucket:
    start: datetime
    end: datetime
    rows: float = strawberry.field(description="A Float, since an Int has only 32 bits.")
    reason: str


def estimates(
    project: Project,
    name: str,
    metric: str | None,
    dimensions: str | None,
    since: str | None,
    until: str | None,
) -> list[Estimate]:
    zone, found = project.as_stored(name).timezone, list[Estimate]()
    series = None if dimensions is None else values_of(dimensions)
    only = {"metric": metric, "since": since, "until": until}
    for piece in listings.estimates(project, name, dimensions=series, **only):
        require_few(len(found) + len(piece), "since, until, metric or dimensions")
        for row in piece.to_pylist():
            found.append(Estimate(**row | {k: local(row[k], zone) for k in ("start", "end")}))
    return found


def partial(
    project: Project, name: str, since: str | None, until: str | None
) -> list[PartialBucket]:
    if (record := project.record(name)) is None:
        return []
    span, zone = listings.snap_range(record, since, until), record.config.timezone
    entries = ledger.entries(
        project.store(), record.id, *span, where=[ledger.IS_PARTIAL], last=MOST_ROWS + 1
    )
    require_few(len(entries), "since or until")
    return [
        PartialBucket(
            start=local(e.start, zone), end=local(e.end, zone), rows=e.rows, reason=e.unmet
        )
        for e in entries
    ]


def require_few(rows: int, arguments: str) -> None:
    if rows > MOST_ROWS:
        raise ConfigError(f"There are more than {MOST_ROWS:,} rows. Narrow them with {arguments}.")
