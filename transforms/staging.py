"""The steps that take a stream of events into the store."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import apache_beam as beam
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.userstate import (
    BagStateSpec,
    ReadModifyWriteStateSpec,
    TimerSpec,
    on_timer,
)

from tidegate.clock import Clock, iso
from tidegate.config.site import Site
from tidegate.errors import Fenced
from tidegate.rules.presence import Presence, followed
from tidegate.rules.readings import Reading
from tidegate.sources.events.base import MOST_NAMED
from tidegate.sources.events.intake import Intake
from tidegate.sources.events.records import Batch, Rejected
from tidegate.steps import vanishing
from tidegate.steps.events import staging
from tidegate.steps.events.records import Late
from tidegate.steps.events.settling import END
from tidegate.store import StreamRecord, notices
from tidegate.store.notices import Notice, NoticeKind
from tidegate.store.retries import with_store
from tidegate.transforms import counters
from tidegate.transforms.coders import BatchCoder, BatchesCoder, JsonCoder

_MOST_TALLIED = 200
_SEGMENT_ROWS = 2_000
_PRESENCE_SECONDS = 10

LeftOut = tuple[str, int, str]
"""What happened, to how many rows, and to which message if that is known."""

_log = logging.getLogger(__name__)


class _StoreFn(beam.DoFn):
    def __init__(self, site: Site, clock: Clock, record: StreamRecord, launch: str) -> None:
        super().__init__()
        self._site, self._clock, self._record, self._launch = site, clock, record, launch


class KeepTotalsFn(_StoreFn):
    """Keeps one shard's running totals in the store, where they outlive a job that is cancelled.

    The totals are in Beam's state too, so a repeated bundle writes the same figures again. Each
    shard starts with an empty batch, and then keeps its name through any update of the job.

    Versions grow with the keys, so state has only their newest segment, with its number as `rows`.
    """

    WRITER = ReadModifyWriteStateSpec("writer", JsonCoder())
    NEW = BagStateSpec("new", BatchCoder())
    RUNNING = ReadModifyWriteStateSpec("running", BatchesCoder())
    SOON, DRAINED = TimerSpec("soon", TimeDomain.WATERMARK), TimerSpec("end", TimeDomain.WATERMARK)
    _WRITER, _NEW, _RUNNING = map(beam.DoFn.StateParam, (WRITER, NEW, RUNNING))
    _SOON, _DRAINED = map(beam.DoFn.TimerParam, (SOON, DRAINED))

    def process(
        self,
        element: tuple[int, Batch],
        writer: Any = _WRITER,
        new: Any = _NEW,
        soon: Any = _SOON,
        drained: Any = _DRAINED,
    ) -> None:
        shard, batch = element
        if writer.read() is None:
            writer.write(f"{self._launch}#{shard}")
            self._enlist(writer.read(), drained=False)
            drained.set(END)
        if batch.rows:
            new.add(batch)
            # A time that has passed, so that it fires once the runner's bundle has ended.
            # The bundle-based runner takes 0 for no time at all.
            soon.set(1)

    @on_timer(SOON)
    def store(self, writer: Any = _WRITER, new: Any = _NEW, running: Any = _RUNNING) -> None:
        so_far, fresh = {batch.snap: batch for batch in running.read() or ()}, defaultdict(list)
        for batch in new.read():
            fresh[batch.snap].append(batch)
        if not fresh:
            return
        merge, record, now = Intake(self._record.config).merge, self._record, self._clock.now()
        for snap, own in fresh.items():
            last = so_far.get(snap)
            if last and record.config.unique_key and len(last.totals) >= _SEGMENT_ROWS:
                so_far[snap] = Batch(snap, last.rows + 1, merge(own))
            else:
                so_far[snap] = Batch(
                    snap, last.rows if last else 0, merge([last, *own] if last else own)
                )
        merged = {snap: so_far[snap] for snap in fresh}
        cursor, closed = END, set[int]()
        with suppress(Fenced):
            name = writer.read()
            cursor, closed = with_store(
                self._site, lambda store: staging.keep(store, record, name, merged, now)
            )
        running.write([b for snap, b in so_far.items() if snap >= cursor and snap not in closed])
        new.clear()

    @on_timer(DRAINED)
    def end(self, writer: Any = _WRITER, new: Any = _NEW, running: Any = _RUNNING) -> None:
        self.store(writer, new, running)
        self._enlist(writer.read(), drained=True)

    def _enlist(self, writer: str, *, drained: bool) -> None:
        record, now = self._record, self._clock.now()
        with suppress(Fenced):
            with_store(
                self._site, lambda s: staging.enlist(s, record, writer, now, drained=drained)
            )


class StageEventsFn(_StoreFn):
    """Stages each reading, and yields it as the ledger has it.

    Being stateful puts it behind a shuffle. That matters: a repeat of the settler's bundle may
    decide otherwise, so nothing may be stored until the runner has committed it.
    """

    _LAUNCH = beam.DoFn.StateParam(ReadModifyWriteStateSpec("launch", JsonCoder()))

    def process(self, element: tuple[str, Reading], state: Any = _LAUNCH) -> Iterator[Reading]:
        # An update of the job goes on under the name that the job began with.
        reading, launch = element[1], state.read() or self._launch
        state.write(launch)
        record, now = self._record, self._clock.now()
        try:
            staged = with_store(
                self._site, lambda store: staging.stage(store, record, reading, launch, now)
            )
        except Fenced:
            _log.error(
                "%s was dropped or redefined, so %d events are not stored. Relaunch this job.",
                *(self._record.name, reading.rows),
            )
            return
        counters.late_rows.inc(staged.late_rows)
        counters.rejected_rows.inc(staged.rejected_rows)
        yield staged.reading


class RecordLeftOutFn(_StoreFn):
    """Keeps one notice for each detail, with the running count of its rows.

    The counts are in Beam's state, which a failed bundle leaves as it was. So its repeat writes
    the same figures over the same notices, where adding to them would count its rows twice.
    """

    _TALLIES = beam.DoFn.StateParam(ReadModifyWriteStateSpec("tallies", JsonCoder()))

    def start_bundle(self) -> None:
        self._notices: dict[str, Notice] = {}

    def process(self, element: tuple[str, LeftOut], state: Any = _TALLIES) -> None:
        kind: NoticeKind = "late" if element[0] == "late" else "rejected"
        detail, rows, place = element[1]
        book = state.read() or {"launch": self._launch, "made": 0, "recent": {}}
        if place and book["made"] < MOST_NAMED:
            detail, place = f"{place}: {detail}", ""
        recent = book["recent"]
        if detail not in recent:
            book["made"] += 1
        number, total = recent.pop(detail, (book["made"], 0))
        recent[detail] = number, total + rows
        if len(recent) > _MOST_TALLIED:
            del recent[next(iter(recent))]
        state.write(book)
        key = f"{book['launch']}/{kind}/{number}"
        detail += f" The newest was {place}." if place else ""
        self._notices[key] = Notice(kind, detail, self._clock.now(), total + rows, key)

    def finish_bundle(self) -> None:
        stream_id, found = self._record.id, self._notices.values()
        with suppress(Fenced):
            with_store(self._site, lambda store: notices.record(store, stream_id, found))


class RecordPresenceFn(_StoreFn):
    """Tells the store which fields a worker's events had: when that changes, and now and then.

    Only shares matter, so it does no harm that a bundle may be counted twice or not at all.
    """

    def setup(self) -> None:
        self._all: Mapping[str, Presence] = {}
        self._new: Mapping[str, Presence] = {}
        self._gone, self._due = set[str](), 0.0

    def process(self, presence: Any) -> None:
        self._all, self._new = followed(self._all, presence), followed(self._new, presence)

    def finish_bundle(self) -> None:
        gone = {name for name, found in self._all.items() if found.vanished}
        if self._new and (gone != self._gone or time.monotonic() >= self._due):
            record, new, now = self._record, self._new, self._clock.now()
            with suppress(Fenced):
                with_store(self._site, lambda s: vanishing.record_events(s, record, new, now))
            self._new, self._gone, self._due = {}, gone, time.monotonic() + _PRESENCE_SECONDS


def by_stream(reading: Reading) -> tuple[str, Reading]:
    return reading.stream, reading


def late_detail(late: Late) -> tuple[str, LeftOut]:
    detail = f"An event for the bucket from {iso(late.start.timestamp())}: {late.reason}."
    return "late", (detail, late.rows, "")


def rejected_detail(rejected: Rejected) -> tuple[str, LeftOut]:
    # The message itself stays out of the store: nobody knows what it holds.
    detail = f"An event was left out: {rejected.reason}."
    return "rejected", (detail, rejected.rows, rejected.place or "")
