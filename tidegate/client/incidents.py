"""Lists incidents, takes verdicts on them, and mutes streams."""

import json
import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

from tidegate.client import ownership
from tidegate.client.project import Project
from tidegate.clock import iso, utc
from tidegate.config.fields import parse_moment
from tidegate.errors import ConfigError, Fenced
from tidegate.rules import phrases
from tidegate.rules.durations import is_length, parse_length
from tidegate.rules.grid import Grid, seconds_in
from tidegate.steps import incidents as follower
from tidegate.steps import scoring
from tidegate.steps.delivery.sending import deliver_all
from tidegate.steps.incidents import actions
from tidegate.store import StreamRecord, incidents, mutes, streams
from tidegate.store.verdicts import Verdict

if TYPE_CHECKING:
    import pyarrow as pa

    from tidegate.steps.late.ranges import When

Row = dict[str, Any]

COLUMNS = (
    *("id", "stream", "kind", "opened", "resolved", "severity", "summary", "causes", "verdict"),
    "provisional",
)
_LONGEST_REASON = 200

_log = logging.getLogger(__name__)


def rows(
    project: Project,
    names: Sequence[str] = (),
    *,
    only_open: bool = False,
    since: "When" = None,
    until: "When" = None,
) -> list[Row]:
    """Return a row for each stream of each incident that was open at some time in the range."""
    wanted = {record.id for name in names if (record := project.record(name))}
    lo, hi = (None if bound is None else parse_moment(bound) for bound in (since, until))
    with (store := project.store()).read():
        stored = {record.id: record for record in streams.everything(store).values()}
        found = incidents.unresolved(store) if only_open else incidents.everything(store)

    def listed() -> Iterator[Row]:
        for each in found:
            for member in (m for m in each.members if not names or m.stream_id in wanted):
                record = stored.get(member.stream_id)
                grid = record.config.policy.grid if record else Grid.of(1, "UTC")
                if each.was_open(*(None if at is None else grid.instant(at) for at in (lo, hi))):
                    yield {name: getattr(each, name, None) for name in COLUMNS} | {
                        "stream": record.name if record else member.name,
                        "opened": utc(each.opened),
                        "resolved": None if each.resolved is None else utc(each.resolved),
                    }

    return list(listed())


def table(some: Iterable[Row]) -> "pa.Table":
    import pyarrow as pa

    from tidegate.frames import INSTANT

    types = {"id": pa.int64(), "opened": INSTANT, "resolved": INSTANT, "provisional": pa.bool_()}
    schema = pa.schema([(name, types.get(name, pa.string())) for name in COLUMNS])
    return pa.Table.from_pylist([r | {"causes": json.dumps(r["causes"])} for r in some], schema)


def history(project: Project, incident_id: int) -> list[Row]:
    events = incidents.history(project.store(), actions.get(project.store(), incident_id).id)
    return [{"at": utc(e.at), "what": e.what, "detail": e.detail} for e in events]


def judge(project: Project, incident_id: int, verdict: Verdict) -> None:
    store = project.store()
    members = actions.get(store, incident_id).members
    records = [record for m in members if (record := streams.get(store, m.stream_id))]
    for record in records[:1]:
        ownership.check_file(project, record)
    incident = actions.judge(store, incident_id, verdict, project.clock.now())
    state = "still open" if incident.resolved is None else "resolved"
    _log.info("Incident %s is %s, and %s.", incident_id, verdict, state)
    update(project, records)


def mute(project: Project, name: str, until: str | datetime, reason: str = "") -> None:
    from tidegate.client import enrol

    stream, now = project.stream(name), project.clock.now()
    if is_length(text := str(until).strip()):
        end = int(now) + seconds_in(parse_length(text))
    else:
        end = stream.policy.grid.instant(parse_moment(until, ", or a duration, such as 2d"))
    if end <= now:
        raise ConfigError(f"The mute would end at {iso(end)}, which is not in the future.")
    record = project.record(name) or enrol.apply(project, stream, None)
    ownership.check_file(project, record)
    reason = phrases.short(reason, _LONGEST_REASON)
    new = actions.mute(project.store(), record.id, end, reason, now)
    _log.info("%s is muted for the buckets from %s until %s.", name, iso(new.start), iso(end))
    update(project, [record])


def unmute(project: Project, name: str) -> None:
    record, now = project.record(name), project.clock.now()
    if record:
        ownership.check_file(project, record)
    if record and actions.unmute(project.store(), record.id, now):
        _log.info("%s: the mute has ended. Buckets that have begun by now stay muted.", name)
        update(project, [record])
    elif mutes.running(mutes.in_settings(project.as_stored(name)), now):
        raise ConfigError(f"{name} is muted by its `mute` setting. Change that in the file.")
    else:
        _log.info("%s is not muted.", name)


def update(project: Project, records: Collection[StreamRecord]) -> None:
    """Bring bands and incidents in line with what a person has just said, and tell the sinks."""
    site, store, now = project.site, project.store(), project.clock.now()
    unscored = scoring.behind(store, records)
    for record in (record for record in records if record.name in unscored):
        with suppress(Fenced):
            scoring.score(store, record, now)
    follower.follow(
        site, store, [r for r in records if not _has_left(project, r)], now, at_once=False
    )
    _tell_sinks(project, records)


def retire(project: Project) -> None:
    """Resolve the incidents of streams that were dropped or disabled, or have left the file."""
    store = project.store()
    if ids := {m.stream_id for each in incidents.unresolved(store) for m in each.members}:
        records = (record for record in streams.everything(store).values() if record.id in ids)
        left = [record.id for record in records if _has_left(project, record)]
        if actions.retire(store, project.clock.now(), left):
            _tell_sinks(project, [])


def _has_left(project: Project, record: StreamRecord) -> bool:
    if record.origin != "file" or record.name in project.config.streams:
        return False
    try:
        ownership.check_file(project, record)
    except ownership.OwnedElsewhere:
        return False
    return True


def _tell_sinks(project: Project, records: Collection[StreamRecord]) -> None:
    site, store, now = project.site, project.store(), project.clock.now()
    for sent in deliver_all(site, store, records, now, only_alerts=True):
        if sent.error:
            _log.warning("The sink %s will be told later: %s", sent.sink, sent.error)
