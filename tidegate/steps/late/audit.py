"""Reads closed buckets again, lists those whose source has changed, and repairs them if asked."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import groupby
from typing import Any

import pyarrow as pa

from tidegate import frames
from tidegate.clock import utc
from tidegate.config.site import Site
from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError, SourceError, TidegateError
from tidegate.frames import INSTANT
from tidegate.metrics import breakdowns
from tidegate.rules import spans
from tidegate.rules.durations import DAY
from tidegate.rules.policy import Bucket
from tidegate.rules.settle import Entry, State
from tidegate.rules.spans import END, Span
from tidegate.sources import open_source
from tidegate.sources.base import Result, Source
from tidegate.steps.completeness import Answers
from tidegate.steps.delivery.sending import Delivery
from tidegate.steps.late import completing, differences, ranges
from tidegate.steps.sourcing import annotated, record_rejects, source_of
from tidegate.store import (
    Store,
    StreamRecord,
    arrival_samples,
    blocks,
    integrity,
    ledger,
    revising,
    streams,
)
from tidegate.store.damage import Damage
from tidegate.store.feed import has_feed
from tidegate.store.source_state import StoredState

DEFAULT_REACH, _FEWEST_BUCKETS = 28 * DAY, 3
SCHEMA = pa.schema(
    [
        ("start", INSTANT),
        ("end", INSTANT),
        ("published_rows", pa.int64()),
        ("source_rows", pa.int64()),
        ("difference", pa.int64()),
        ("change", pa.string()),
        ("detail", pa.string()),
        ("repaired", pa.bool_()),
        ("revision", pa.int64()),
    ]
)

Witness = Callable[[Sequence[Entry], pa.Table], None]
"""Is told what the source now has for some buckets, as a frame."""

EXPIRED, DAMAGED = "rows expired", "damaged"

_EXPIRED = "retention has since taken some of its rows, so no repair can lower it"
_MOST_TRIES = 5
_PROBED_BUCKETS = 10


@dataclass(frozen=True)
class Finding:
    """A closed bucket whose source no longer gives the points that were published."""

    start: datetime
    end: datetime
    published_rows: int
    source_rows: int
    difference: int
    change: str
    detail: str
    repaired: bool
    revision: int
    """The bucket's revision once the audit is over."""


@dataclass
class Audit:
    findings: list[Finding] = field(default_factory=list)
    read: int = 0
    """How many buckets were read again."""
    same_files: int = 0
    """How many were not, because their files are unchanged."""
    resetting: int = 0
    """How many were left to a hard reset that has yet to reach them."""
    read_later: int = 0
    """How many were last read after `now`, which would hide rows that they rightly hold."""
    expired: int = 0
    """How many stay as they are, since their source has lost some of their rows or all."""
    damaged: Sequence[Damage] = ()
    """What is still damaged in the stream's part of the store."""
    deliveries: Sequence[Delivery] = ()
    """What each sink made of a repair."""
    errors: Sequence[str] = ()
    """What failed in rescoring or in a sink. The repair itself stands."""

    @property
    def table(self) -> pa.Table:
        return pa.Table.from_pylist([vars(finding) for finding in self.findings], SCHEMA)


def audit(
    site: Site,
    store: Store,
    record: StreamRecord,
    now: float,
    *,
    since: ranges.When = None,
    until: ranges.When = None,
    repair: bool = False,
) -> Audit:
    """Audit the buckets that end after `since`, up to the one that holds the moment before `until`.

    By default, they are those of the last 28 days, at least the three that fell due last, and any
    older one that is stale or whose points are damaged.
    """
    record = streams.get(store, record.id) or record
    stream = record.config
    ranges.require_rereadable(stream)
    stop = None if until is None else ranges.instant(stream, until, "--until")
    latest = now if stop is None else min(now, stop)
    start = latest - DEFAULT_REACH if since is None else ranges.instant(stream, since, "--since")
    if stop is not None and start >= stop:
        raise ConfigError("--until must be after --since.")
    last = END if stop is None else stream.policy.snap_of(stop - 1)
    wanted = [Span(stream.policy.snap_of(start), END)]
    damaged = integrity.mark(store, record, now)
    if since is None:
        # The last 28 days may not hold the end of any month.
        newest = min(stream.policy.last_due(now), last)
        wanted.append(Span(stream.policy.grid.step(newest, 1 - _FEWEST_BUCKETS), END))
        wanted += spans.runs(stream.policy.grid, ledger.snaps(store, record.id, ledger.IS_STALE))
        wanted = spans.merge([*wanted, *(Span(d.lo, d.hi) for d in damaged if d.kind == "points")])
    wanted = spans.subtract(wanted, [Span(last + 1, END)])
    if repair and any(damage.kind == "bands" for damage in damaged):
        integrity.discard(store, record, ["bands"], now)
    found = examine(site, store, record, wanted, now, "an audit" if repair else None, guarded=True)
    found.damaged = integrity.find(store, record) if damaged and repair else damaged
    return found


def examine(
    site: Site,
    store: Store,
    record: StreamRecord,
    wanted: Sequence[Span],
    now: float,
    repaired_by: str | None,
    *,
    guarded: bool = False,
    witness: Witness | None = None,
) -> Audit:
    """Compare the published buckets in `wanted` with the source, and repair for `repaired_by`.

    Those that have yet to be published are read only if what is staged for them is damaged.
    """
    stream, found = record.config, Audit()
    with store.read():
        closed = [entry for span in wanted for entry in ledger.published(store, record.id, *span)]
        stale = set(ledger.snaps(store, record.id, ~ledger.read_since_reset(record)))
        unreadable = [e for span in wanted for e in blocks.unreadable(store, record.id, *span)]
    closed = sorted([*closed, *(e for e in unreadable if not e.published)], key=lambda e: e.snap)
    current = [entry for entry in closed if entry.snap not in stale]
    entries = [entry for entry in current if not stream.arrival_column or entry.read_at <= now]
    found.resetting, found.read_later = len(closed) - len(current), len(current) - len(entries)
    if not entries:
        return found
    lost = {entry.snap for entry in unreadable}
    with source_of(site, store, record) as source:
        auditor = _Auditor(site, store, record, source, now, repaired_by, found, witness)
        doubted = lost.union(integrity.unverified(store, record.id))
        # A marker that comes late changes none of a bucket's files.
        doubted.update(entry.snap for entry in entries if entry.partial)
        if entries := auditor.with_changed_files(entries, doubted):
            if guarded:
                ranges.require_affordable(source, _buckets(entries))
            asked = completing.ask(site, record, entries, now, repairs=repaired_by is not None)
            auditor, chunks = replace(auditor, asked=asked), list(_chunks(entries, stream))
            if len(chunks) > 1:
                source.prepare(_buckets(entries), now)
            raced = [entry for chunk in chunks for entry in auditor.compare(chunk)]
            _settle_races(auditor, raced)
    if lost:
        integrity.mark(store, record, now)
    found.findings.sort(key=lambda finding: finding.end)
    return found


@dataclass(frozen=True)
class _Auditor:
    site: Site
    store: Store
    record: StreamRecord
    source: Source
    now: float
    repaired_by: str | None
    found: Audit
    witness: Witness | None
    asked: Answers = field(default_factory=dict)

    @property
    def _writes(self) -> bool:
        """An audit that repairs nothing can do without its notes."""
        return self.repaired_by is not None or not self.store.read_only

    def with_changed_files(self, entries: list[Entry], doubted: set[int]) -> list[Entry]:
        """Leave out the buckets whose files are unchanged, unless what is stored is `doubted`."""
        # With an arrival column, the same files show more rows as time passes.
        if self.record.config.arrival_column or not any(entry.version for entry in entries):
            return entries
        sound = [e for e in entries if e.snap not in doubted and e.stale_at is None and e.version]
        read = {bucket: e.version for bucket, e in zip(_buckets(sound), sound, strict=True)}
        versions = self.source.unchanged(read) if read else {}
        same = {e.snap: e.rows for e in sound if e.snap in versions}
        if self._writes:
            with self.store.write():
                streams.lock(self.store, self.record.id, self.record.generation)
                self._note([entry for entry in entries if entry.snap in same], same)
                # A table's log may be cleaned of the commits that were just gone through.
                newer = {
                    e.snap: new
                    for e in sound
                    if (new := versions.get(e.snap, e.version)) != e.version
                }
                ledger.set_column(self.store, self.record.id, "version", newer)
        if self.witness:
            for chunk in _chunks(entries, self.record.config):
                kept = [entry for entry in chunk if entry.snap in same]
                # What a gap was filled with did not come from the source.
                collected = [entry.snap for entry in kept if entry.state is State.COLLECTED]
                stored = blocks.only(self.store, self.record.id, collected)
                self.witness(kept, breakdowns.only(stored, self.record.config.breakdowns))
        self.found.same_files = len(same)
        return [entry for entry in entries if entry.snap not in same]

    def compare(self, entries: Sequence[Entry]) -> list[Entry]:
        """Audit one chunk. Return the buckets that someone else revised while it was being read."""
        store, record = self.store, self.record
        result = self.source.read(_buckets(entries), self.now)
        expires = record.config.can.expires
        if not result.rows and any(entry.rows for entry in entries) and not expires:
            self._require_source(entries)
        lo, hi = entries[0].snap, entries[-1].snap + 1
        entries = self._without_damaged(entries, result)
        with store.read():
            held = {entry.snap: entry for entry in ledger.published(store, record.id, lo, hi)}
            # Retention may have removed some meanwhile.
            entries = [entry for entry in entries if entry.snap in held]
            # What a gap was filled with did not come from the source.
            collected = (e.snap for e in entries if held[e.snap].state is State.COLLECTED)
            old = blocks.only(store, record.id, list(collected))
        rows, metrics = result.rows, record.config.metrics
        new = frames.only(result.frame, (entry.snap for entry in entries))
        old, new = breakdowns.comparable(old, new, record.config.breakdowns)
        # Series that were added later may have seen rows that the bucket's others did not.
        more = {entry.snap: rows.get(entry.snap, 0) - held[entry.snap].rows for entry in entries}
        changed = frames.changed_snaps(old, new, metrics, only_measured=True)
        changed |= {snap for snap in more if more[snap]}
        shrunk = {snap for snap in more if more[snap] < 0 and expires}
        shrunk |= frames.shrunk_snaps(old, new) if expires else set()
        if record.config.unique_key:
            # A key's newer version may lower a bucket that has lost nothing.
            shrunk &= result.incomplete.keys()
        if self.witness:
            partial = shrunk | result.incomplete.keys()
            self.witness([entry for entry in entries if entry.snap not in partial], result.frame)
        unmet = completing.unmet(store, record, self.asked, entries, rows, self.now)
        kept = completing.being_rewritten(self.asked, entries, rows) - shrunk
        with store.write() if self._writes else store.read():
            if self._writes:
                streams.lock(store, record.id, record.generation)
            held = {entry.snap: entry for entry in ledger.published(store, record.id, lo, hi)}
            entries = [entry for entry in entries if entry.snap in held]
            raced = {e.snap for e in entries if _has_moved(e, held[e.snap])}
            settled = [held[entry.snap] for entry in entries if entry.snap not in raced]
            expired = [e for e in settled if e.snap in shrunk]
            if self._writes:
                taken = [e for e in settled if e.snap not in shrunk and e.snap not in kept]
                self._write(taken, changed, rows, result, unmet)
                stale = {e.snap: self.now for e in settled if e.snap in kept}
                ledger.set_column(store, record.id, "stale_at", stale)
                noted = (entry for entry in expired if _EXPIRED not in entry.reason)
                notes = {entry.snap: f"{entry.reason}; {_EXPIRED}" for entry in noted}
                ledger.set_column(store, record.id, "reason", notes)

        was, has = (frames.by_snap(frames.only(side, changed)) for side in (old, new))
        nothing = frames.empty(metrics)
        self.found.read += len(settled)
        self.found.expired += len(expired)
        for entry in settled:
            # One that has expired whole is no news.
            if (snap := entry.snap) in changed and (snap not in shrunk or snap in rows):
                repaired = self.repaired_by is not None and snap not in shrunk | kept
                counts = entry.rows, rows.get(snap, 0)
                detail = differences.detail(was.get(snap, nothing), has.get(snap, nothing), metrics)
                detail += f"; it is not repaired while {unmet[snap]}" if snap in kept else ""
                self.found.findings.append(
                    Finding(
                        utc(entry.start),
                        utc(entry.end),
                        *counts,
                        counts[1] - counts[0],
                        EXPIRED if snap in shrunk else differences.kind(*counts),
                        detail,
                        repaired,
                        entry.revision + repaired,
                    )
                )
        return [held[snap] for snap in sorted(raced)]

    def _without_damaged(self, entries: Sequence[Entry], result: Result) -> Sequence[Entry]:
        """Report the damaged buckets, restore them if asked, and return the rest."""
        store, record, rows = self.store, self.record, result.rows
        unreadable = blocks.unreadable(store, record.id, entries[0].snap, entries[-1].snap + 1)
        if not (lost := {entry.snap for entry in unreadable}):
            return entries
        damaged, restored = [entry for entry in entries if entry.snap in lost], {}
        # A sink may hold the only good copy of what the source has lost.
        gone = {
            e.snap
            for e in damaged
            if rows.get(e.snap, 0) < (e.rows if record.config.can.expires else min(e.rows, 1))
        }
        if self.repaired_by:
            reads = [replace(e, rows=rows.get(e.snap, 0), version="", nonfinite=0) for e in damaged]
            fresh = annotated([read for read in reads if read.snap not in gone], result)
            with store.write():
                streams.lock(store, record.id, record.generation)
                restored = integrity.restore(store, record, fresh, result.frame, self.now)
        self.found.read += len(damaged)
        for entry in damaged:
            has = rows.get(entry.snap, 0)
            detail = "its stored points cannot be read"
            self.found.findings.append(
                Finding(
                    utc(entry.start),
                    utc(entry.end),
                    entry.rows,
                    has,
                    has - entry.rows,
                    DAMAGED,
                    f"{detail}, and its source has lost rows" if entry.snap in gone else detail,
                    entry.snap in restored,
                    restored.get(entry.snap, entry.revision),
                )
            )
        return [entry for entry in entries if entry.snap not in lost]

    def _write(
        self,
        entries: Sequence[Entry],
        changed: set[int],
        rows: Mapping[int, int],
        result: Result,
        unmet: Mapping[int, str],
    ) -> None:
        store, record = self.store, self.record
        self._note(entries, rows, changed)
        # A message that cannot be read is reported by whoever first meets it.
        if not record.config.can.messages:
            record_rejects(store, record, result, self.now)
        # Files that were rewritten to the same effect need not be read a third time.
        versions = {
            entry.snap: version
            for entry in entries
            if entry.snap not in changed
            and (version := result.versions.get(entry.snap, "")) != entry.version
        }
        ledger.set_column(store, record.id, "version", versions)
        whole = (e.snap for e in entries if e.incomplete and e.snap not in result.incomplete)
        ledger.set_column(
            store, record.id, "incomplete", {s: "" for s in whole if s not in changed}
        )
        same = (e.snap for e in entries if e.unmet and e.snap not in changed)
        ledger.set_column(store, record.id, "unmet", {s: unmet.get(s, "") for s in same})
        sound = (e.snap for e in entries if e.snap not in changed or self.repaired_by)
        integrity.confirm(store, record.id, list(sound))
        marks: dict[int, float | None] = {e.snap: None for e in entries if e.stale_at is not None}
        if not self.repaired_by:
            marked = (e.snap for e in entries if has_feed(record.config) or e.snap in marks)
            marks |= {snap: self.now for snap in marked if snap in changed}
        ledger.set_column(store, record.id, "stale_at", marks)
        afresh: dict[str, Any] = {"nonfinite": 0, "incomplete": ""}
        reads = [
            replace(entry, rows=rows.get(entry.snap, 0), attempts=entry.attempts + 1, **afresh)
            for entry in entries
            if entry.snap in changed
        ]
        reads = [replace(read, unmet=unmet.get(read.snap, "")) for read in reads]
        if reads and self.repaired_by:
            reason = f"repaired by {self.repaired_by}"
            revising.revise(store, record, annotated(reads, result), result.frame, reason, self.now)

    def _note(
        self, entries: Sequence[Entry], rows: Mapping[int, int], changed: Collection[int] = ()
    ) -> None:
        """Record the rows that came late, and what `advise` can learn from this look."""
        late = {entry.snap: max(0, rows.get(entry.snap, 0) - entry.rows) for entry in entries}
        if self.record.config.unique_key and self.record.config.can.messages:
            # A late version adds no row, so what was counted stands until a repair takes it in.
            late |= {e.snap: max(late[e.snap], e.late_rows) for e in entries if e.snap in changed}
        moved = {e.snap: late[e.snap] for e in entries if late[e.snap] != e.late_rows}
        ledger.set_column(self.store, self.record.id, "late_rows", moved)
        live = (
            e.snap for e in entries if e.snap >= self.record.live_first and e.read_at < self.now
        )
        arrival_samples.record(
            self.store, self.record.id, {s: rows.get(s, 0) for s in live}, self.now
        )

    def _require_source(self, emptied: Sequence[Entry]) -> None:
        """Raise unless the source has rows somewhere: an unmounted disk looks like no rows."""
        stream, inside = self.record.config, (emptied[0].snap, emptied[-1].snap + 1)
        where = [ledger.IS_COLLECTED, ~ledger.within(self.record.id, *inside)]
        others = ledger.entries(self.store, self.record.id, where=where, last=_PROBED_BUCKETS)
        if others and self.source.read(_buckets(others), self.now).rows:
            return
        if not (stream.where and self._has_rows_outside_where(emptied)):
            raise SourceError(
                f"{stream.path or stream.table or 'The query'} has no rows, even for the newest "
                f"buckets that {stream.name} published, so it is taken to be missing. If its rows "
                f"are gone for good, run `tidegate retry {stream.name} --hard-reset`."
            )

    def _has_rows_outside_where(self, entries: Sequence[Entry]) -> bool:
        """Every row may have left the filter, as pending orders do."""
        plain = {"metrics": ["row_count"], "dimensions": [], "totals": False, "checks": {}}
        stream = self.record.config.changed(**plain, where=None, unique_key=[], max_rejected=1)
        state = StoredState(self.store, self.record, read_only=True)
        with open_source(self.site, stream, state) as source:
            return bool(source.read(_buckets(entries), self.now).rows)


def _settle_races(auditor: _Auditor, raced: list[Entry]) -> None:
    """Read again what another repair got to first, since either read may be the newer one."""
    for _ in range(_MOST_TRIES):
        if auditor.record.config.arrival_column:
            auditor.found.read_later += sum(entry.read_at > auditor.now for entry in raced)
            raced = [entry for entry in raced if entry.read_at <= auditor.now]
        if not raced:
            return
        # A new source, as the first may answer from the scan that it prepared.
        with source_of(auditor.site, auditor.store, auditor.record) as source:
            again, chunks = replace(auditor, source=source), _chunks(raced, source.stream)
            raced = [entry for chunk in chunks for entry in again.compare(chunk)]
    if raced:
        raise TidegateError(f"{auditor.record.name}: other repairs kept changing the same buckets.")


def _has_moved(before: Entry, after: Entry) -> bool:
    """Whether another audit has meanwhile repaired a bucket, or found it stale."""
    return (before.revision, before.stale_at) != (after.revision, after.stale_at)


def _chunks(entries: Sequence[Entry], stream: StreamConfig) -> Iterator[list[Entry]]:
    grid = stream.policy.grid
    whole = Span(entries[0].snap, grid.after(entries[-1].snap))
    ends = [chunk.hi for chunk in spans.split(grid, [whole], stream.chunk)]
    return (list(chunk) for _, chunk in groupby(entries, lambda e: bisect_right(ends, e.snap)))


def _buckets(entries: Sequence[Entry]) -> list[Bucket]:
    return [Bucket(entry.snap, entry.start, entry.end) for entry in entries]
