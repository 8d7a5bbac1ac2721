"""Which sinks there are, and which streams have something for them. Only the store is asked."""

import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from tidegate.config.plugins import SINKS, SinkConfig
from tidegate.config.references import plain
from tidegate.config.site import Site
from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError, suggest
from tidegate.rules.durations import parse_duration
from tidegate.rules.incidents import KINDS, SEVERITIES, Incident
from tidegate.sinks.owners import RENAMED_FROM
from tidegate.sinks.settings import EstimateSinkConfig, IncidentSinkConfig, OwnSinkConfig
from tidegate.steps.delivery.watch import audible, news, overdue
from tidegate.steps.problems import Problem, problems
from tidegate.store import Store, StreamRecord, incidents, ledger, log, mutes, streams

_TRUE = {"true", "t", "yes", "y", "on", "1"}
"""The spellings that pydantic takes."""


@dataclass(frozen=True)
class IncidentChoice:
    kinds: tuple[str, ...]
    severities: tuple[str, ...]
    repeat_after: int | None


@dataclass(frozen=True)
class Target:
    """What is known of a sink without looking up a secret."""

    index: int
    kind: type[SinkConfig]
    name: str
    streams: tuple[str, ...] | None
    tags: tuple[str, ...] | None
    overdue_after: int | None
    incidents: IncidentChoice | None
    """A sink that takes incidents has one cursor for all streams. Theirs hold only its error."""
    of_totals: bool = False
    """A sink that holds a copy has a second one for totals, which follows by its own cursor."""
    of_estimates: bool = False
    """So has a sink that asks for estimates. Such a cursor counts those, and not changes."""
    of_bands: bool = False
    """So has one that asks for bands, which come later than their points."""

    @property
    def alerts(self) -> bool:
        return self.kind.alerts and not self.of_estimates

    @property
    def cursor(self) -> str:
        return f"sink/{self.name}"

    def lease(self, stream: str) -> str:
        # By name, so that a dropped stream's last write cannot land among its successor's.
        return f"{self.cursor}/{'' if self.kind.together or self.incidents else stream}"

    def takes(self, stream: str) -> bool:
        return self.streams is None or stream in self.streams

    def chooses(self, stream: str, tags: Iterable[str]) -> bool:
        return self.takes(stream) and (self.tags is None or not set(self.tags).isdisjoint(tags))

    def follows(self, stream: StreamConfig) -> bool:
        has_any = (stream.levels or not self.of_totals) and (stream.early or not self.of_estimates)
        has_any = has_any and (stream.is_scored or not self.of_bands)
        return self.chooses(stream.name, stream.tags) and bool(has_any)

    def newest(self, store: Store, record: StreamRecord) -> int:
        """Return where its cursor stands once it is up to date."""
        return log.cursor(store, record.id, log.ESTIMATES).seq if self.of_estimates else record.seq

    def hears(self, incident: Incident) -> bool:
        return (
            self.incidents is not None
            and incident.kind in self.incidents.kinds
            and incident.severity in self.incidents.severities
            and any(self.chooses(member.name, member.tags) for member in incident.members)
        )


def targets(site: Site) -> list[Target]:
    found = []
    for index, raw in enumerate(site.sinks):
        kind = SINKS.of(raw, f"sinks[{index}]")
        name = str(raw.get("name") or f"{raw['type']}:{kind.destination(raw)}").strip()
        tags = _names(raw.get("tags")) if issubclass(kind, OwnSinkConfig) else None
        after, chosen = None, None
        with suppress(ConfigError):
            after = parse_duration(plain(raw.get("overdue_after")))
        if issubclass(kind, IncidentSinkConfig) and kind.takes_incidents(raw):
            least = plain(raw.get("min_severity"))
            severities = (
                SEVERITIES[SEVERITIES.index(least) :] if least in SEVERITIES else SEVERITIES
            )
            chosen = IncidentChoice(
                _names(raw.get("kinds")) or KINDS, severities, kind.repeat_after
            )
        found.append(Target(index, kind, name, _names(raw.get("streams")), tags, after, chosen))
        own = found[-1]
        if issubclass(kind, EstimateSinkConfig) and plain(raw.get("estimates")).lower() in _TRUE:
            apart = replace(own, name=f"{name} (estimates)", incidents=None)
            found.append(replace(apart, of_estimates=True))
        has_bands = issubclass(kind, OwnSinkConfig) and "bands" in kind.model_fields
        if has_bands and plain(raw.get("bands")).lower() in _TRUE:
            found.append(replace(own, name=f"{name} (bands)", of_bands=True))
    copies = (target for target in found if target.kind.overwrites)
    return found + [replace(t, name=f"{t.name} (totals)", of_totals=True) for t in copies]


def _names(setting: object) -> tuple[str, ...] | None:
    if setting is None:
        return None
    return tuple(map(plain, setting if isinstance(setting, list | tuple) else [setting]))


def cursor_names(site: Site, stream: StreamConfig) -> list[str]:
    """Return the names of the cursors by which sinks follow a stream's changes."""
    following = (t for t in targets(site) if not (t.incidents or t.of_estimates))
    return [target.cursor for target in following if target.follows(stream)]


def error_cursors(site: Site, stream: StreamConfig) -> list[str]:
    """Return the names of a stream's cursors that may hold the error of a sink that takes it."""
    return [target.cursor for target in targets(site) if target.follows(stream)]


def check_sinks(site: Site, stream_names: Collection[str]) -> None:
    """Raise if a sink names a stream or a connection that is not there, or cannot be told apart."""
    for target in (everyone := targets(site)):
        where = f"sinks[{target.index}]"
        for name in target.streams or ():
            if name not in stream_names:
                raise ConfigError(
                    f"{where}.streams: there is no stream {name!r}.{suggest(name, stream_names)}"
                )
        if connection := (raw := site.sinks[target.index]).get("connection"):
            site.require_connection(plain(connection), raw["type"], where)
        for name in stream_names:
            check_unique(target, everyone, name)


def check_tags(site: Site, known: Iterable[StreamConfig]) -> None:
    """Raise if a sink names a tag that no stream has."""
    used = sorted({tag for stream in known for tag in stream.tags})
    for target in targets(site):
        for tag in target.tags or ():
            if tag not in used:
                where = f"sinks[{target.index}].tags"
                raise ConfigError(f"{where}: no stream has the tag {tag!r}.{suggest(tag, used)}")


def check_unique(target: Target, everyone: Sequence[Target], stream: str) -> None:
    """Two sinks with one cursor would each get a part of the stream."""
    for other in (other for other in everyone if other.index < target.index):
        if other.name != target.name:
            continue
        if other.incidents and target.incidents:
            shared = "incidents"
        elif other.takes(stream) and target.takes(stream):
            shared = stream
        else:
            continue
        raise ConfigError(
            f"sinks[{other.index}] and sinks[{target.index}] are both {target.name!r} and "
            f"both take {shared}. Give each a name of its own."
        )


def behind(
    site: Site,
    store: Store,
    records: Collection[StreamRecord],
    now: float,
    *,
    at_once: bool = False,
) -> set[str]:
    """Return the names of the streams that have something to deliver.

    Any stream's delivery sends all incidents, so one stream stands for those.
    """
    work = backlog(sinks := targets(site), store, records, now)
    names = {record.name for late in work.values() for record in late}
    if records and not names and owed_incidents(sinks, store, at_once=at_once):
        return {min(record.name for record in records)}
    return names


def owed_incidents(sinks: Sequence[Target], store: Store, *, at_once: bool) -> list[Target]:
    """Return the sinks that may have incidents to hear of. `at_once` makes every repeat due."""
    if not (following := [target for target in sinks if target.incidents]):
        return []
    with store.read():
        newest, cursors = incidents.newest_seq(store), incidents.cursors(store)
        unresolved = incidents.unresolved(store)
        failing = {name for (_, name), cursor in log.all_cursors(store).items() if cursor.error}

    def is_owed(target: Target) -> bool:
        cursor = cursors.get(target.cursor)
        if cursor is None or cursor.seq < newest or target.cursor in failing:
            return True
        told, every = set(cursor.state["told"]), target.incidents and target.incidents.repeat_after
        if told and every and (at_once or abs(time.time() - cursor.state["at"]) >= every):
            return True
        return any(target.hears(incident) for incident in unresolved if incident.id not in told)

    return list(filter(is_owed, following))


def backlog(
    sinks: Sequence[Target], store: Store, records: Iterable[StreamRecord], now: float
) -> dict[Target, list[StreamRecord]]:
    """Return, for each sink that has work, the streams that it is behind on, as they are now."""
    ids, sinks = {record.id for record in records}, [t for t in sinks if not t.incidents]
    if not sinks or not ids:
        return {}
    with store.read():
        fresh = [record for record in streams.everything(store).values() if record.id in ids]
        cursors = log.all_cursors(store)
        alerting = any(target.alerts for target in sinks)
        unsettled = ledger.open_to_live(store) if alerting else {}
        wrong = problems_for(sinks, store, fresh, now) if alerting else {}
        muted = mutes.periods(store, fresh) if alerting else {}

    def is_behind(target: Target, record: StreamRecord) -> bool:
        cursor = cursors.get((record.id, target.cursor), log.Cursor())
        if not target.follows(record.config):
            # The totals that a stream once had still go with its name.
            return RENAMED_FROM in cursor.state
        owed = cursor.state.get("pending") or cursor.state.get("added")
        head = cursors.get((record.id, log.ESTIMATES), log.Cursor())
        if cursor.seq < (head.seq if target.of_estimates else record.seq) or cursor.error or owed:
            return True
        if not target.alerts:
            return False
        seen = cursor.state.get("problems", {})
        if news(record, audible(wrong[record.id], muted[record.id], now), seen, now)[1] != seen:
            return True
        opened = unsettled.get(record.id, ())
        late = overdue(record, opened, target.overdue_after, now, muted[record.id])
        return not {entry.snap for entry in late}.issubset(cursor.state.get("overdue", ()))

    work = {
        t: [r for r in fresh if t.chooses(r.name, r.config.tags) and is_behind(t, r)] for t in sinks
    }
    return {target: late for target, late in work.items() if late}


def problems_for(
    sinks: Sequence[Target], store: Store, records: Collection[StreamRecord], now: float
) -> dict[int, list[Problem]]:
    """A sink that alerts could tell of its own failure only once that is over."""
    others = [target for target in sinks if not target.alerts]
    return problems(store, records, now, lambda s: [t.cursor for t in others if t.follows(s)])
