"""What a stream would do, worked out without writing anything."""

import logging
import re
from dataclasses import dataclass, field, replace
from datetime import datetime

from tidegate.client import wildcards
from tidegate.client.outcome import Outcome
from tidegate.client.project import Project
from tidegate.clock import utc
from tidegate.config.stream import StreamConfig
from tidegate.errors import TidegateError
from tidegate.rules import spans
from tidegate.rules.durations import DAY, MINUTE
from tidegate.rules.policy import Bucket
from tidegate.rules.spans import Span
from tidegate.sources import open_source
from tidegate.sources.base import Source
from tidegate.sources.files.formats.base import format_by_name
from tidegate.sources.sql.source import TableSource
from tidegate.steps import checks, completeness, skipped, snapshots
from tidegate.steps.checks import new_values
from tidegate.steps.history import over_budget
from tidegate.store import StreamRecord, jobs, ledger, registry

_ABOUT_TIME = re.compile(
    r"date|time|epoch|year|quarter|month|week|day|dow|hour|to_char|\bnow\b|\d{4}-\d\d",
    re.IGNORECASE,
)

_log = logging.getLogger(__name__)


@dataclass
class Plan:
    """A row of `tidegate plan`. The four times are those of the newest bucket that is due."""

    stream: str
    start: datetime
    end: datetime
    due: datetime
    give_up: datetime
    timeline: list[str] = field(default_factory=list)
    history: str | None = None
    chunks: int = 0
    """How many are still to be read."""
    estimated_bytes: int | None = None
    sql: str | None = None
    error: str | None = None
    additions: str | None = None
    """What becomes of the series that the settings add to the stored stream."""
    checks: list[str] = field(default_factory=list)
    """Each check, with what it asks of the source."""
    skipped: list[str] = field(default_factory=list)
    """What is left out on purpose: of the newest file, and of the folder."""
    complete_when: str | None = None
    """What a bucket waits for, besides a row."""


def outline(stream: StreamConfig, now: float) -> Plan:
    """Return the part of a plan that the schedule alone decides."""
    policy = stream.policy
    last = policy.bucket(policy.last_due(now))
    times = (last.start, last.end, policy.due(last.snap), policy.give_up(last.snap))
    upcoming = policy.buckets(last.snap, policy.grid.step(last.snap, 3))
    start, end, due, give_up = map(utc, times)
    lines = [timeline(stream, bucket) for bucket in upcoming]
    return Plan(stream.name, start, end, due, give_up, lines, checks=checks.costs(stream))


def plan(project: Project, stream: StreamConfig, outcome: Outcome) -> Plan:
    policy, now = stream.policy, project.clock.now()
    found, last = outline(stream, now), policy.bucket(policy.last_due(now))
    try:
        registry.check(project.store(), stream)
        chunks, objection = _history(project, stream, found)
        if stream.can.poll:
            stream = wildcards.expanded(project, stream)
            buckets = [b for span in spans.merge(chunks) for b in policy.buckets(*span)]
            with open_source(project.site, stream) as source:
                source.check()
                new_values.verify(project.site, stream)
                completeness.verify(project.site, stream, now)
                found.complete_when = completeness.described(project.site, stream, last, now)
                _warn_of_utc(source)
                warn_of_full_scans(stream)
                for caution in source.cautions(buckets or [last]):
                    _log.warning("%s: %s", stream.name, caution.text)
                notes = skipped.summarised(source.skipped(buckets or [last]), now).values()
                found.skipped = [notice.detail for some in notes for notice in some]
                found.sql = source.explain(policy.buckets(*chunks[0]) if chunks else [last], now)
                found.sql = found.sql or None
                found.estimated_bytes = source.estimate(buckets or [last])
                if stream.snapshot:
                    snapshots.require_affordable(source, [last])
                if chunks and (found.estimated_bytes or 0) > stream.max_bytes:
                    objection = over_budget(source, buckets)
        if objection:
            raise TidegateError(f"its backfill would be REJECTED: {objection}")
    except TidegateError as error:
        outcome.fail(stream.name, error)
        found.error = str(outcome.errors[-1]).removeprefix(f"{stream.name}: ")
    return found


def timeline(stream: StreamConfig, bucket: Bucket) -> str:
    """Spell a bucket's life in local time: `2024-03-01 10:00-11:00: first read 11:15, …`."""
    policy, early = stream.policy, [bucket.end + age for age in stream.early]
    instants = (bucket.start, bucket.end, policy.due(bucket.snap), policy.give_up(bucket.snap))
    start, end, due, give_up = map(policy.grid.local, instants)
    clock = "%H:%M:%S" if any(instant % MINUTE for instant in (*instants, *early)) else "%H:%M"

    def spell(moment: datetime, after: datetime) -> str:
        same_day = moment.date() == after.date() and policy.grid.usual() < DAY
        return moment.strftime(clock if same_day else f"%Y-%m-%d {clock}")

    until = spell(end, start)
    covers = f"{start:%Y-%m-%d} {start.strftime(clock)}{' to ' if ' ' in until else '-'}{until}"
    line = f"{covers}: first read {spell(due, end)}, given up {spell(give_up, due)}"
    reads = ", ".join(spell(policy.grid.local(instant), end) for instant in early)
    return f"{line}; early reads {reads}" if reads else line


def _warn_of_utc(source: Source) -> None:
    """Say where SQL that the author wrote may take a day to be UTC's, in a stream of local days."""
    stream = source.stream
    if stream.session_timezone or stream.timezone == "UTC":
        return
    written = [(sql, f"columns.{name}") for name, sql in (stream.columns or {}).items()]
    written += stream.conditions.items()
    if stream.complete_when and stream.complete_when.query:
        what = "complete_when.query"
    elif stream.query:
        what = "its query"
    elif _ABOUT_TIME.search(stream.where or ""):
        what = "its where"
    elif settings := [setting for sql, setting in written if _ABOUT_TIME.search(sql)]:
        what = settings[0]
    elif isinstance(source, TableSource) and source.may_be_view():
        what = f"any SQL behind {stream.table}"
    else:
        return
    _log.warning(
        "%s: %s runs in UTC, so a date or an hour that it takes from a timestamp is UTC's. For "
        "local ones, set session_timezone: %s. To keep UTC, set session_timezone: UTC.",
        *(stream.name, what, stream.timezone),
    )


def warn_of_full_scans(stream: StreamConfig) -> None:
    """Say where a computed timestamp hides the column that would let a read skip rows."""
    if not stream.computed.name_of(stream.timestamp) or stream.can.messages:
        return
    if stream.path:
        loss = "no row group of a Parquet file can be skipped by its statistics"
        if (
            stream.has_date_codes
            or (stream.format or format_by_name(stream.path) or "parquet") != "parquet"
        ):
            return
        advice = "Date codes in path would let it skip files."
    else:
        loss = "partitions and plain indexes may not be used, and each read may scan every row"
        advice = "Store it as a column, or index the same expression."
    _log.warning("%s: its timestamp is computed, so %s. %s", stream.name, loss, advice)


def _history(project: Project, stream: StreamConfig, found: Plan) -> tuple[list[Span], str | None]:
    """Describe the job in `found`. Return its unread chunks, or why it is rejected."""
    policy, record = stream.policy, project.record(stream.name)
    lacking = _lacking(project, record, stream, found) if record else []
    if stream.history is None:
        chunks = spans.split(policy.grid, lacking, stream.chunk)
        found.chunks = len(chunks)
        return chunks, None
    created_at = record.created_at if record else project.clock.now()
    same = record is not None and record.config.policy.grid == policy.grid
    last = record.created_snap if record and same else policy.last_due(created_at)
    if objection := registry.objection(stream, created_at, last):
        return [], objection
    wanted = stream.history.span(policy, created_at, last)
    left = jobs.missing(project.store(), record, (wanted,)) if record else [wanted]
    return describe_history(stream, wanted, spans.merge([*left, *lacking]), found), None


def _lacking(
    project: Project, record: StreamRecord, stream: StreamConfig, found: Plan
) -> list[Span]:
    """Return the stored buckets that a backfill would read again for new series."""
    store = project.store()
    found.additions = registry.effect_of_additions(store, record, stream)
    if found.additions and stream.backfill and stream.can.read_again:
        return spans.runs(stream.policy.grid, ledger.snaps(store, record.id))
    return jobs.lacking(store, replace(record, config=stream))


def describe_history(
    stream: StreamConfig, wanted: Span, left: list[Span], found: Plan
) -> list[Span]:
    """Describe in `found` a history of which `left` is unread, and return the chunks of that."""
    policy = stream.policy
    chunks = spans.split(policy.grid, left, stream.chunk)
    found.chunks = len(chunks)
    if total := spans.count(policy.grid, [wanted]):
        first, final = policy.bucket(wanted.lo), policy.bucket(policy.grid.step(wanted.hi, -1))
        start, end = policy.grid.local(first.start), policy.grid.local(final.end)
        found.history = (
            f"{total:,} buckets from {start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M}; "
            f"{len(chunks):,} chunk(s) to read"
        )
    else:
        found.history = "no bucket from history_start on is due yet"
    return chunks
