"""The steps that take a stream of events into the store."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import apache_beam as beam
from apache_beam.transforms.userstate import ReadModifyWriteStateSpec

from tidegate.clock import Clock, iso
from tidegate.config.site import Site
from tidegate.errors import Fenced
from tidegate.rules.readings import Reading
from tidegate.steps.events import staging
from tidegate.steps.events.records import Late, Rejected
from tidegate.store import StreamRecord, notices
from tidegate.store.notices import Notice, NoticeKind
from tidegate.store.retries import with_store
from tidegate.transforms import counters
from tidegate.transforms.coders import JsonCoder

_MOST_TALLIED = 200

_log = logging.getLogger(__name__)


class _StoreFn(beam.DoFn):
    def __init__(self, site: Site, clock: Clock, record: StreamRecord, launch: str) -> None:
        super().__init__()
        self._site, self._clock, self._record, self._launch = site, clock, record, launch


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

    def process(self, element: tuple[str, tuple[str, int]], state: Any = _TALLIES) -> None:
        kind: NoticeKind = "late" if element[0] == "late" else "rejected"
        detail, rows = element[1]
        book = state.read() or {"launch": self._launch, "made": 0, "recent": {}}
        recent = book["recent"]
        if detail not in recent:
            book["made"] += 1
        number, total = recent.pop(detail, (book["made"], 0))
        recent[detail] = number, total + rows
        if len(recent) > _MOST_TALLIED:
            del recent[next(iter(recent))]
        state.write(book)
        key = f"{book['launch']}/{kind}/{number}"
        self._notices[key] = Notice(kind, detail, self._clock.now(), total + rows, key)

    def finish_bundle(self) -> None:
        stream_id, found = self._record.id, self._notices.values()
        with suppress(Fenced):
            with_store(self._site, lambda store: notices.record(store, stream_id, found))


def by_stream(reading: Reading) -> tuple[str, Reading]:
    return reading.stream, reading


def late_detail(late: Late) -> tuple[str, tuple[str, int]]:
    detail = f"An event for the bucket from {iso(late.start.timestamp())}: {late.reason}."
    return "late", (detail, late.rows)


def rejected_detail(rejected: Rejected) -> tuple[str, tuple[str, int]]:
    # The message itself stays out of the store: nobody knows what it holds.
    return "rejected", (f"An event was left out: {rejected.reason}.", rejected.rows)
