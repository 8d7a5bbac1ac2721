"""The polls of ticks. A slow one is left to go on, and a later tick hands over what it has read."""

from collections.abc import Hashable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tidegate.clock import Clock
from tidegate.config.stream import StreamConfig
from tidegate.rules.gathering import PartRef
from tidegate.sources import files_key, may_have_parts, sharing_files
from tidegate.steps import live, live_parts
from tidegate.steps.aside import Aside, origin
from tidegate.steps.live import Poll
from tidegate.steps.sourcing import Sources
from tidegate.store import Store, StreamRecord, streams
from tidegate.store.retries import with_store

_aside = Aside()
_left: dict[str, Future[list[Poll]]] = {}
"""By the stream's uid."""


class Group(NamedTuple):
    """Streams that read the same files, or else just one."""

    uids: dict[int, str]
    """By stream id."""
    origin: Hashable
    failing: bool
    spread: bool
    here: bool
    """Whether the tick runs in its launcher's process, which stays for the next one."""


def groups_of(records: Sequence[StreamRecord], *, here: bool) -> list[Group]:
    groups: dict[Hashable, Group] = {}
    for record in records:
        stream, failing = record.config, bool(record.error)
        key = (files_key(stream), failing) if stream.path else record.id
        new = Group({}, origin(stream), failing, may_have_parts(stream), here)
        groups.setdefault(key, new).uids[record.id] = record.uid
    return list(groups.values())


def left(records: Iterable[StreamRecord]) -> dict[int, Future[list[Poll]]]:
    """Return, by stream id, the polls that were left and have not been handed over."""
    return {r.id: poll for r in records if (poll := _left.get(r.uid))}


def start(sources: Sources, clock: Clock, group: Group) -> dict[int, Future[list[Poll]]]:
    """Return each stream's poll: the one that was left, or else a new one."""
    found = {id_: poll for id_, uid in group.uids.items() if (poll := _left.pop(uid, None))}
    if others := [id_ for id_ in group.uids if id_ not in found]:
        work = partial(_poll, sources, clock, group, others)
        found |= dict.fromkeys(others, _aside.submit(group.origin, work, failing=group.failing))
    return found


def take(group: Group, started: dict[int, Future[list[Poll]]]) -> list[Poll]:
    """Return the polls that have ended, and leave the others."""
    polls: list[Poll] = []
    for id_, future in started.items():
        if future.done():
            polls += (poll for poll in future.result() if poll.after.record.id == id_)
        else:
            _left[group.uids[id_]] = future
    return polls


def by_place(polls: Iterable[Poll]) -> list[list[PartRef]]:
    """Put together the parts that have the same files."""
    together: dict[str, list[PartRef]] = {}
    for poll in polls:
        for place, ref in poll.parts.items():
            together.setdefault(place, []).append(ref)
    return list(together.values())


def _poll(sources: Sources, clock: Clock, group: Group, stream_ids: Sequence[int]) -> list[Poll]:
    site = sources.site

    def poll(stream_id: int, store: Store) -> Poll | None:
        return live.poll(sources, store, stream_id, clock.now(), spread=group.spread, clock=clock)

    def configs(store: Store) -> list[StreamConfig]:
        records = [streams.get(store, stream_id) for stream_id in stream_ids]
        found = [record.config for record in records if record]
        # One may have changed since the graph was built.
        return found if len(set(map(files_key, found))) == 1 else []

    with sharing_files(with_store(site, configs) if stream_ids[1:] else []):
        polls = [each for id_ in stream_ids if (each := with_store(site, partial(poll, id_)))]
    if not group.here:
        return polls
    # There is no other worker to read the parts, and the tick itself must not wait for them.
    read = {
        replace(report, error=None): report
        for refs in by_place(polls)
        for report in live_parts.read_parts(site, refs)
    }
    return [
        replace(each, parts={place: read[ref] for place, ref in each.parts.items() if ref in read})
        for each in polls
    ]
