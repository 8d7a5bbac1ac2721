"""`tidegate demo`: history, an incident, a day collected too hastily, its repair, and estimates."""

import json
import logging
import math
import shlex
from datetime import date, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from tidegate.client import late
from tidegate.client.api import Client
from tidegate.client.project import Project
from tidegate.client.wording import aligned, curve, percent
from tidegate.demo.folder import REPORT, prepare
from tidegate.rules.durations import format_duration
from tidegate.store import incidents

DAILY, LIVE, EARLY, CARRIERS = "flights", "flights_live", "flights_early", "cancellations"

_NEW_YORK = ZoneInfo("America/New_York")
_NEW_YEAR = datetime(2014, 1, 1, tzinfo=_NEW_YORK)
_BLIZZARD = date(2013, 2, 8)
_SHOWN_DAYS = (
    date(2013, 1, 1),
    _BLIZZARD,
    date(2013, 3, 10),
    date(2013, 11, 3),
    date(2013, 12, 31),
)
_CANCELLED = "null_count(dep_delay)"
# No flight is scheduled before 05:00, and by 05:15 the next day all have landed.
_TICKS = [datetime(2013, 12, 31, 6, 15, tzinfo=_NEW_YORK) + timedelta(hours=n) for n in range(19)]
_MORNING_AFTER = _NEW_YEAR + timedelta(hours=5, minutes=15)
# A computer fault grounded American Airlines for some hours of this day.
_GROUNDING = datetime(2013, 4, 16, tzinfo=_NEW_YORK)
_RECOVERED = _GROUNDING + timedelta(days=6)
_ESTIMATED_END = datetime(2013, 12, 31, 9, tzinfo=_NEW_YORK)


def run_demo(folder: Path) -> None:
    """Tell the story on standard output. A second run starts its streams afresh."""
    config = prepare(folder)
    for stream in (DAILY, LIVE, EARLY, CARRIERS):
        _forget(config, stream)
    _say("Tidegate, on every flight that left New York in 2013.", f"The settings are in {config}.")
    # The story says in its own words what the log would.
    logging.disable(logging.INFO)
    try:
        for chapter in (_backfill, _detect, _page, _collect, _repair, _advise, _estimate, _report):
            chapter(config)
    finally:
        logging.disable(logging.NOTSET)


def _forget(config: Path, stream: str) -> None:
    """A dropped stream's incidents stay listed, and each run would add its own."""
    project = Project(config)
    record = project.record(stream)
    Client(config).drop(stream)
    if record:
        incidents.prune(project.store(), record.id, math.inf)


def _backfill(config: Path) -> None:
    _say("", "1. Backfill a year, by New York day")
    client = Client(config, now=_NEW_YEAR)
    client.backfill(DAILY)
    days: dict[date, dict[str, float]] = {}
    for point in client.points(DAILY).to_pylist():
        days.setdefault(_local(point["start"]).date(), {})[point["metric"]] = point["value"]
    flights = sum(values["row_count"] for values in days.values())
    table = [("day", *days[_BLIZZARD])]
    table += [(str(day), *map(_number, days[day].values())) for day in _SHOWN_DAYS]
    _say(f"  {len(days)} days hold {flights:,.0f} flights. Among them:", "", *aligned(table))


def _detect(config: Path) -> None:
    _say("", "2. Judge each day by the days before it")
    found = Client(config).anomalies(DAILY).to_pylist()
    cancelled = [p for p in found if p["metric"] == _CANCELLED and p["value"] > p["upper"]]
    table: list[tuple[str, ...]] = [("day", _CANCELLED, "expected", "at most", "")]
    for point in sorted(cancelled, key=lambda point: -point["value"])[:5]:
        day = _local(point["start"]).date()
        figures = (f"{point[name]:,.0f}" for name in ("value", "expected", "upper"))
        table.append((str(day), *figures, "a blizzard" if day == _BLIZZARD else ""))
    _say(
        f"  {len(found)} points lie outside their band. A cancelled flight has no dep_delay,",
        "  so these are the days with far more cancellations than expected:",
        "",
        *aligned(table),
    )


def _page(config: Path) -> None:
    _say("", f"3. Watch each carrier's cancellations on {_GROUNDING:%B %d}")
    Client(config, now=_GROUNDING).backfill(CARRIERS)
    client = Client(config, now=_GROUNDING + timedelta(days=1))
    client.collect(CARRIERS)
    for incident in client.incidents(CARRIERS).to_pylist():
        causes = (
            f"{cause['dimensions']['carrier']}, with {cause['share']:.0%} of the rise"
            for cause in json.loads(incident["causes"])
        )
        _say(
            f"  An incident opens: {incident['summary']}", f"  Its cause is {' and '.join(causes)}."
        )
    _say("  A computer fault had grounded American Airlines.")
    Client(config, now=_RECOVERED).collect(CARRIERS)
    Client(config, now=_MORNING_AFTER).collect(CARRIERS)


def _collect(config: Path) -> None:
    delay = format_duration(Project(config).stream(LIVE).delay)
    _say("", f"4. Collect {_TICKS[0]:%B %d} live, hour by hour, with a delay of {delay}")
    _say("  A flight's row arrives only once it has landed.")
    for now in (*_TICKS, _MORNING_AFTER):
        Client(config, now=now).collect(LIVE)
    _say(f"  Every read succeeded, and the day's points add up to {_flights(config):,} flights.")


def _repair(config: Path) -> None:
    _say("", "5. Audit it the next morning, and repair it")
    project = Project(config, _MORNING_AFTER)
    findings = late.audit(project, LIVE).findings
    table = [("hour", "published", "in the source")]
    table += [
        (f"{_local(found.start):%H:%M}", str(found.published_rows), str(found.source_rows))
        for found in findings[:4]
    ]
    missed = sum(found.difference for found in findings)
    _say(f"  {len(findings)} hours were closed too soon, and miss {missed:,} flights. The first:")
    _say("", *aligned(table), "")
    repaired = late.audit(project, LIVE, repair=True).findings
    _say(
        f"  The repair revised {len(repaired)} hours and kept their old values. "
        f"The day now has {_flights(config):,} flights."
    )


def _advise(config: Path) -> None:
    _say("", "6. Ask which delay to set")
    project = Project(config, _MORNING_AFTER)
    advice = late.advise(project, LIVE, since="2013-01-01")
    _say(f"  By the arrival of {advice.sample_rows:,} rows:", "", *curve(advice), "")
    changes = {"delay": advice.delay, "backfill_policy": advice.backfill_policy}
    now, then = late.replay(project, LIVE, changes, since="2013-01-01").table.to_pylist()
    _say(
        f"  Set delay: {advice.delay} ({advice.delay_seconds:,} s). A replay of the year then "
        f"misses {percent(then['rows_missed_share'])} of rows, in place of "
        f"{percent(now['rows_missed_share'])}."
    )


def _estimate(config: Path) -> None:
    start, stream = _ESTIMATED_END - timedelta(hours=1), Project(config).stream(EARLY)
    _say("", "7. Wait that long, but estimate each hour meanwhile")
    Client(config, now=_ESTIMATED_END).backfill(EARLY)
    for age in stream.ages:
        Client(config, now=_ESTIMATED_END + timedelta(seconds=age)).collect(EARLY)
    client = Client(config, now=_MORNING_AFTER)
    table: list[tuple[str, ...]] = [("after", "landed", "estimate", "95% range")]
    table += [
        (
            format_duration(row["age_seconds"]),
            *(_number(row[name]) for name in ("seen", "estimate")),
            f"{_number(row['lower'])} to {_number(row['upper'])}",
        )
        for row in client.estimates(EARLY, since=start, until=_ESTIMATED_END).to_pylist()
    ]
    (final,) = client.points(EARLY, since=start, until=_ESTIMATED_END)["value"].to_pylist()
    table.append((format_duration(stream.delay), _number(final), "published", ""))
    _say(f"  The flights of {start:%H:%M} to {_ESTIMATED_END:%H:%M} on {start:%B %d}:")
    _say("", *aligned(table))
    client.collect(EARLY)


def _report(config: Path) -> None:
    from tidegate.console.report import write_report

    report = config.with_name(REPORT)
    write_report(Client(config, now=_MORNING_AFTER), report)
    _say(
        "",
        f"Open the report: {report.absolute()}",
        "",
        "Then try:",
        f"  cd {shlex.quote(str(config.parent))}",
        f"  tidegate anomalies {DAILY}",
        f"  tidegate explain {CARRIERS} --at {_GROUNDING:%Y-%m-%d}",
        f"  tidegate estimates {EARLY}",
        f"  tidegate buckets {LIVE}",
        f"  tidegate revisions {LIVE}",
        f"  tidegate advise {LIVE} --target 0.95",
        f"  tidegate replay {LIVE} --delay 4h --backfill-policy 3",
    )


def _flights(config: Path) -> int:
    values = Client(config).points(LIVE, until=_NEW_YEAR)["value"].to_pylist()
    return int(sum(values))


def _local(moment: datetime) -> datetime:
    return moment.astimezone(_NEW_YORK)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value.is_integer() else f"{value:.6f}"


def _say(*lines: str) -> None:
    print(*lines, sep="\n", flush=True)
