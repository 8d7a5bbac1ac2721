"""The steps of a live read that was spread: read and store a part, and stage the whole."""

import threading
from collections import defaultdict
from collections.abc import Hashable, Iterator, MutableMapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from cachetools import TTLCache

from tidegate.config import digests
from tidegate.config.site import Site
from tidegate.errors import Fenced, SourceError, StoreError, describe
from tidegate.objects import Changed
from tidegate.rules.gathering import PartRef
from tidegate.sources import sharing_files
from tidegate.sources.parts import Read, Request
from tidegate.steps import live, live_reads, snapshots
from tidegate.steps.aside import DISK, origin
from tidegate.steps.live import Poll
from tidegate.steps.silence import watched
from tidegate.steps.sourcing import source_for
from tidegate.steps.standing import LiveState
from tidegate.store import Store, leases, reads
from tidegate.store.reads import ReadRecord
from tidegate.store.retries import with_store

_AT_ONCE = 2
_MANY = 100_000
_REMEMBERED_SECONDS = 600


def read_parts(site: Site, refs: Sequence[PartRef]) -> list[PartRef]:
    """Read and store parts that have the same files, and return their reports."""

    def run(store: Store) -> list[PartRef]:
        found = [_current(store, ref) for ref in refs]
        with sharing_files([read.config for read in found if read]):
            pairs = zip(refs, found, strict=True)
            return [_read_part(site, store, ref, read) for ref, read in pairs if read]

    return with_store(site, run)


def finish(site: Site, store: Store, whole: PartRef) -> Poll | None:
    """Stage a read whose parts have all reported, unless a newer read has replaced it."""
    if (stored := _current(store, whole)) is None:
        return None

    def step(before: LiveState) -> Poll | None:
        record = before.record
        with live_reads.concluding(store, stored):
            same = (stored.generation, digests.meaning(stored.config))
            overtaken = any(entry.read_at > stored.now for entry in before.opened)
            overtaken |= stored.config.complete_when != record.config.complete_when
            if overtaken or same != (record.generation, digests.meaning(record.config)):
                return Poll(before)
            if whole.error:
                raise SourceError(whole.error)
            closed = live.recently_closed(store, before, whole.snap)
            with _opened(site, store, stored) as read:
                if record.config.snapshot and snapshots.is_too_late(store, read, whole):
                    return Poll(before)
                wanted, asked = read.request.buckets, stored.answers
                return live.stage(store, before, stored.now, wanted, closed, read.result, asked)

    return live.guarded(store, whole.stream, stored.now, step)


class PartsUnderWay:
    """Reads a streaming job's parts on threads that outlive the runner's bundle.

    Each origin has threads of its own, so that one which hangs holds up no other.
    """

    def __init__(self, site: Site) -> None:
        self._site = site
        self._pools: defaultdict[Hashable, ThreadPoolExecutor] = defaultdict(
            partial(ThreadPoolExecutor, _AT_ONCE, "tidegate-part")
        )
        self._lock, self._running = threading.Lock(), dict[PartRef, Future[list[PartRef]]]()
        # A runner may never come back for a report.
        self._ended: MutableMapping[PartRef, Future[list[PartRef]]] = TTLCache(
            _MANY, _REMEMBERED_SECONDS
        )
        self._origins: MutableMapping[str, Hashable] = TTLCache(_MANY, live_reads.PATIENCE / 5)
        """Those of the reads whose leases were renewed of late."""

    @property
    def queued(self) -> int:
        return len(self._running) // _AT_ONCE

    def look(self, ref: PartRef) -> Future[list[PartRef]]:
        """Start a part, unless it has been. Its read stays alive while it waits its turn."""
        with self._lock:
            for ended in [each for each, future in self._running.items() if future.done()]:
                self._ended[ended] = self._running.pop(ended)
            if future := self._ended.pop(ref, None):
                return future
            known = self._origins.get(ref.read)
        where = known or with_store(self._site, partial(_renew, ref))
        with self._lock:
            if not known:
                self._origins[ref.read] = where
            if ref not in self._running:
                self._running[ref] = self._pools[where].submit(read_parts, self._site, [ref])
            return self._running[ref]


def _renew(ref: PartRef, store: Store) -> Hashable:
    """Keep a part's read alive, and return its origin."""
    if (read := _current(store, ref)) is None:
        return DISK
    leases.renew(store, live_reads.lease_of(read))
    return origin(read.config)


def _current(store: Store, ref: PartRef) -> ReadRecord | None:
    read = reads.get(store, ref.stream, "collect")
    return read if read and read.id == ref.read else None


def _read_part(site: Site, store: Store, ref: PartRef, stored: ReadRecord) -> PartRef:
    """A part whose files changed reports no error: whoever finishes the read lists them anew."""
    leases.renew(store, lease := live_reads.lease_of(stored))
    if ref.error:
        return ref
    try:
        with (
            suppress(Changed, Fenced),
            leases.kept_alive(store, lease),
            watched(store, ref.stream, stored.config),
            _opened(site, store, stored) as read,
        ):
            part = read.shelf.part(ref.name)
            if part and not part.done:
                read.read_part(part)
    except StoreError:
        raise
    except Exception as error:
        return replace(ref, error=describe(error))
    return ref


@contextmanager
def _opened(site: Site, store: Store, stored: ReadRecord) -> Iterator[Read]:
    policy = stored.config.policy
    request = Request([[b for span in stored.spans for b in policy.buckets(*span)]], stored.now)
    with source_for(site, store, stored) as source:
        yield Read(source, request, live_reads.shelf_of(store, stored, source))
