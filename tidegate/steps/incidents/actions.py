"""What people do to incidents, and what becomes of those whose streams are gone."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from tidegate.clock import iso
from tidegate.errors import ConfigError
from tidegate.rules.episodes import holds
from tidegate.rules.incidents import Board, Incident
from tidegate.rules.symptoms import is_mutable
from tidegate.steps.incidents.memory import Memory
from tidegate.store import Store, StreamRecord, incidents, log, mutes, streams, verdicts
from tidegate.store.incidents import CURSOR
from tidegate.store.mutes import Mute
from tidegate.store.verdicts import Verdict

_SAID = {"dismissed": "It was a false alarm.", "confirmed": "It was real."}


def judge(store: Store, incident_id: int, verdict: Verdict, now: float) -> Incident:
    """Give an incident a verdict, in place of any earlier one. To dismiss it resolves it."""
    with incidents.writing(store):
        incident = get(store, incident_id)
        if incident.verdict != verdict:
            teach(store, incident := replace(incident, verdict=verdict))
            incidents.save(store, incident, [(verdict, _SAID[verdict])], now)
        if verdict == "dismissed" and incident.resolved is None:
            ids = [member.stream_id for member in incident.members]
            _close(store, [incident], ids, "It was dismissed.", now, dismissed=True)
        return get(store, incident_id)


def get(store: Store, incident_id: int) -> Incident:
    if 0 < incident_id < incidents.next_id(store) and (found := incidents.get(store, incident_id)):
        return found
    raise ConfigError(f"There is no incident {incident_id}. `tidegate incidents` lists them.")


def teach(store: Store, incident: Incident) -> None:
    """Pass an incident's verdict on to the model, for each anomaly in its buckets."""
    from tidegate.steps.scoring import verdicts as training

    record = streams.get(store, incident.members[0].stream_id)
    if record and incident.verdict and incident.buckets:
        # After a dismissal they are anomalies no more, and only their verdicts name them.
        judged = verdicts.load(store, record.id)
        own = [p for p in judged if holds(incident.buckets, p[0])]
        own += training.anomalies(store, record, incident.buckets)
        training.record(store, record, incident.verdict, own)


def mute(store: Store, stream_id: int, until: int, reason: str, now: float) -> Mute:
    """Silence a stream from its oldest unpublished bucket on, in place of a running mute."""
    with incidents.writing(store):
        record = streams.lock(store, stream_id)
        past, running = _split(store, record, now)
        start = min(int(now), record.config.policy.bucket(record.live_cursor).start)
        new = Mute(min([start, *(each.start for each in running)]), until, reason)
        _set_mutes(store, record, [*past, new], new.start)
        unresolved = incidents.unresolved(store)
        why = f"Its stream was muted until {iso(until)}. {reason}".strip()
        _close(store, unresolved, [stream_id], why, now, which=is_mutable)
    return new


def unmute(store: Store, stream_id: int, now: float) -> bool:
    """End a running mute now, and say if there was one."""
    with store.write():
        record = streams.lock(store, stream_id)
        past, running = _split(store, record, now)
        if running:
            ended = [each._replace(until=int(now)) for each in running if each.start < int(now)]
            _set_mutes(store, record, [*past, *ended], int(now))
    return bool(running)


def retire(store: Store, now: float, left: Collection[int] = ()) -> bool:
    """Let go of the streams that were dropped or disabled, or have `left` their file.

    Say if there were any.
    """

    def gone() -> dict[int, str]:
        ids = {
            m.stream_id for each in incidents.unresolved(store) for m in each.members if m.standing
        }
        stored = {r.id: r for r in streams.everything(store).values()} if ids else {}
        why = dict.fromkeys(ids.intersection(left), "has left the file")
        why |= {
            id_: "was disabled" for id_ in ids & stored.keys() if not stored[id_].config.enabled
        }
        return why | dict.fromkeys(ids - stored.keys(), "was dropped")

    if not gone():
        return False
    with incidents.writing(store):
        for stream_id, why in sorted(gone().items()):
            _close(store, incidents.unresolved(store), [stream_id], f"Its stream {why}.", now)
    return True


def _close(
    store: Store,
    unresolved: Sequence[Incident],
    stream_ids: Collection[int],
    why: str,
    now: float,
    *,
    which: Callable[[str], bool] = lambda _: True,
    dismissed: bool = False,
) -> None:
    board = Board(unresolved, incidents.next_id(store), now)
    for stream_id in sorted(stream_ids):
        names = {name for each in unresolved for name in each.standing(stream_id) if which(name)}
        board.release(stream_id, names.__contains__, why)
        if names and streams.get(store, stream_id):
            memory = Memory.of(log.cursor(store, stream_id, CURSOR))
            log.save_cursor(
                store, stream_id, CURSOR, memory.closed(names, dismissed=dismissed).cursor()
            )
    for incident, happened in board.changes():
        incidents.save(store, incident, happened, now)


def _split(store: Store, record: StreamRecord, now: float) -> tuple[list[Mute], list[Mute]]:
    own = mutes.of_stream(store, record.id)
    return [each for each in own if each.until <= now], [each for each in own if each.until > now]


def _set_mutes(store: Store, record: StreamRecord, new: Sequence[Mute], changed_from: int) -> None:
    # Of two that start together, the later one reaches further.
    mutes.replace(store, record.id, {each.start: each for each in new}.values())
    verdicts.rescore(store, record, record.config.policy.snap_of(changed_from))
