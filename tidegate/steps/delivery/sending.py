"""Brings each sink up to date. A sink's fault stops neither the caller nor another sink."""

import logging
import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from tidegate.config.site import Site
from tidegate.errors import ConfigError, Fenced, StoreError, describe
from tidegate.steps.delivery.targets import (
    Target,
    backlog,
    check_unique,
    owed_incidents,
    problems_for,
    targets,
)
from tidegate.steps.problems import Problem
from tidegate.steps.silence import watched_delivery
from tidegate.store import Store, StreamRecord, incidents, leases, log, streams

if TYPE_CHECKING:
    from tidegate.sinks.base import Outbox
    from tidegate.sinks.incidents import IncidentOutbox

_log = logging.getLogger(__name__)

# A sink whose failures have cost this many seconds is left alone by this process for a multiple
# of that time. So one that hangs takes a bounded share of a collector's time.
PATIENCE = 10.0
_REST_FACTOR = 5
_LONGEST_REST = 900.0
_resting: dict[tuple[str, str], tuple[float, str]] = {}

_ROUNDS = 3
_WAIT_FOR_TURN = 60.0
_NO_STREAM = "(incidents)"
"""Stands for the stream in the outcome of a delivery that concerns none."""


@dataclass(frozen=True)
class Delivery:
    """What one delivery did for one stream at one sink."""

    stream: str
    sink: str
    written: int = 0
    """Points, alerts, or the openings and resolutions of incidents."""
    error: str | None = None
    """Why the sink is still behind. Nothing is lost: the next delivery tries again."""
    not_taken: int = 0
    """Buckets that were revised, or filled in, behind what a time-ordered sink already has."""
    refused: int = 0
    """Points that the destination refused for good."""


def deliver_all(
    site: Site,
    store: Store,
    records: Iterable[StreamRecord],
    now: float,
    *,
    only_alerts: bool = False,
    at_once: bool = False,
) -> list[Delivery]:
    """Bring every sink up to date, with a `Delivery` for each sink and stream that had work.

    Streams that are delivered in one call share their BigQuery statements. Only a fault of the
    store is raised. Incidents go first, and those of every stream are sent. With `at_once`, a sink
    that must hear of the open ones again and again does so now.
    """
    deliveries, sinks = [], targets(site)
    for target in owed_incidents(sinks, store, at_once=at_once):
        deliveries += _Run(site, store, target, now).deliver_incidents()
    for target, late in backlog(sinks, store, records, now).items():
        if target.alerts or not only_alerts:
            deliveries += _Run(site, store, target, now).deliver(late)
    return deliveries


class _Run:
    """One sink's part in one delivery."""

    def __init__(self, site: Site, store: Store, target: Target, now: float) -> None:
        self.site, self.store, self.target, self.now = site, store, target, now
        self.kind = target.kind
        self.sink: Any = None
        self.deliveries: dict[str, Delivery] = {}
        self.problems: dict[int, list[Problem]] = {}
        self.wasted = 0.0

    def deliver(self, records: Sequence[StreamRecord]) -> list[Delivery]:
        unique = [record for record in records if self._is_unique(record.name)]
        # In no fixed order, so that one stream's slow failure cannot always shut out the rest.
        random.shuffle(unique)
        if self.target.alerts:
            self.problems = problems_for(targets(self.site), self.store, unique, self.now)
        try:
            for group in [unique] if self.kind.together else [[record] for record in unique]:
                for _ in range(_ROUNDS):
                    if group:
                        group = self._round(group)
        finally:
            if self.sink:
                self.sink.close()
        return [self.deliveries[r.name] for r in records if r.name in self.deliveries]

    def deliver_incidents(self) -> list[Delivery]:
        try:
            for _ in range(_ROUNDS if self._is_unique(_NO_STREAM) else 0):
                if not self._round_of_incidents():
                    break
        finally:
            if self.sink:
                self.sink.close()
        return list(self.deliveries.values())

    def _round_of_incidents(self) -> bool:
        """Deliver, and return whether more has happened meanwhile."""
        from tidegate.steps.delivery.incidents import StoredIncidents, note_error

        def write(sink: Any) -> None:
            sink.deliver(outbox)
            outbox.finish()

        with self._turn(_NO_STREAM, patient=False) as lease:
            if lease is None:
                return False
            outbox = StoredIncidents(self.store, self.target, lease)
            concerned = outbox.concerned()
            ids = [each.id for each in concerned]
            with watched_delivery(self.store, ids, self.target.cursor):
                error = self._attempt(write, [outbox])
            note_error(self.store, self.target.cursor, ids, error)
            name = concerned[0].name if concerned else _NO_STREAM
            before = self.deliveries.get(name, Delivery(name, self.target.name))
            if outbox.written or error:
                written = before.written + outbox.written
                self.deliveries[name] = replace(before, written=written, error=error)
        return not error and incidents.newest_seq(self.store) > outbox.newest_seq

    def _is_unique(self, stream: str) -> bool:
        try:
            check_unique(self.target, targets(self.site), stream)
        except ConfigError as error:
            self.deliveries[stream] = Delivery(stream, self.target.name, error=str(error))
            return False
        return True

    def _round(self, records: Sequence[StreamRecord]) -> list[StreamRecord]:
        """Deliver, and return the streams that changed meanwhile.

        Whoever changed them may have found the lease taken, and left the rest to its holder.
        """
        from tidegate.steps.delivery.bands import StoredBands
        from tidegate.steps.delivery.estimates import StoredEstimates
        from tidegate.steps.delivery.outbox import StoredOutbox

        kind: Callable[..., StoredOutbox] = StoredBands if self.target.of_bands else StoredOutbox
        if self.target.of_estimates:
            kind = StoredEstimates
        with self._turn(records[0].name, patient=self.kind.together) as lease:
            if lease is None:
                return []
            outboxes = [
                kind(self.store, r, self.target, lease, self.now, self.problems) for r in records
            ]
            with watched_delivery(self.store, [r.id for r in records], self.target.cursor):
                error = self._attempt(lambda sink: sink.deliver(outboxes), outboxes)
            for outbox in outboxes:
                with suppress(Fenced):
                    outbox.save(error or outbox.refusal)
                self._count(outbox, error or outbox.refusal)
            lapsed = self.kind.overwrites and not leases.renew(self.store, lease)
        if lapsed:
            return self._distrust(records)
        if error:
            return []
        with self.store.read():
            fresh = [(outbox, streams.get(self.store, outbox.record.id)) for outbox in outboxes]
            left = [(outbox, r) for outbox, r in fresh if r and not outbox.refusal]
            return [r for outbox, r in left if self.target.newest(self.store, r) > outbox.seq]

    def _distrust(self, records: Sequence[StreamRecord]) -> list[StreamRecord]:
        """Have these streams written afresh, and return them.

        A destination knows nothing of leases. So a worker that outslept its lease may have put
        old points over those of the worker that took its place.
        """
        while True:
            with self._turn(records[0].name, patient=True) as lease:
                if lease is None:
                    continue
                kept = []
                for record in records:
                    state = log.cursor(self.store, record.id, self.target.cursor).state
                    anew = log.Cursor(state={**state, "copy": None})
                    with suppress(Fenced):
                        log.save_cursor(self.store, record.id, self.target.cursor, anew, lease)
                        kept.append(record)
                return kept

    @contextmanager
    def _turn(self, stream: str, *, patient: bool) -> Iterator[leases.Lease | None]:
        name = self.target.lease(stream)
        # The holder of a shared lease knows nothing of these streams, so wait for it.
        deadline = time.monotonic() + (_WAIT_FOR_TURN if patient else 0)
        while True:
            with leases.holding(self.store, name) as lease:
                if lease or time.monotonic() >= deadline:
                    yield lease
                    return
            time.sleep(0.5)

    def _attempt(
        self, write: Callable[[Any], None], outboxes: "Sequence[Outbox | IncidentOutbox]"
    ) -> str | None:
        key = (self.site.base, self.target.name)
        if key in _resting and time.monotonic() < _resting[key][0]:
            return _resting[key][1]
        try:
            self.sink = self.sink or self._open()
            write(self.sink)
        except Fenced as error:
            _log.debug("%s stopped: %s", self.target.name, error)
        except StoreError:
            raise
        except Exception as error:
            ended = time.monotonic()
            self.wasted += ended - max(outbox.progressed_at for outbox in outboxes)
            if self.wasted >= PATIENCE:
                rest = min(self.wasted * _REST_FACTOR, _LONGEST_REST)
                _resting[key] = (ended + rest, describe(error))
            return describe(error)
        return None

    def _open(self) -> Any:
        config: Any = self.site.sink(self.target.index)
        if self.target.of_estimates:
            return config.open_estimates(self.site, totals=self.target.of_totals)
        if self.target.of_bands:
            return config.open_bands(self.site)
        return (config.open_totals if self.target.of_totals else config.open)(self.site)

    def _count(self, outbox: "Outbox", error: str | None) -> None:
        name = outbox.stream.name
        before = self.deliveries.get(name, Delivery(name, self.target.name))
        self.deliveries[name] = replace(
            before,
            written=before.written + outbox.written,
            not_taken=before.not_taken + outbox.not_taken,
            refused=before.refused + outbox.refused,
            error=error,
        )
