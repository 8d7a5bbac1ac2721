"""What follows publishing: rechecks, then scoring, then the sinks.

Each follower keeps its own cursor in the store, so this may run any number of times, anywhere.
"""

import logging
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from tidegate.config.site import Site
from tidegate.errors import Fenced, StoreError, describe
from tidegate.steps import scoring
from tidegate.steps.delivery import targets
from tidegate.steps.delivery.sending import Delivery, deliver_all
from tidegate.steps.late import recheck
from tidegate.steps.late.audit import Audit, audit
from tidegate.steps.late.ranges import When
from tidegate.store import Store, StreamRecord, log, streams

_log = logging.getLogger(__name__)

PROBLEM = "followup"
"""The cursor that holds the error of a recheck or of scoring."""


@dataclass
class Followed:
    errors: list[str] = field(default_factory=list)
    deliveries: list[Delivery] = field(default_factory=list)


def behind(
    site: Site, store: Store, records: Collection[StreamRecord], now: float, *, rechecks: bool
) -> set[int]:
    """Return the ids of the streams that some follower has work for."""
    names = scoring.behind(store, records) | targets.behind(site, store, records, now)
    if rechecks:
        names |= recheck.behind(store, records, now)
    return {record.id for record in records if record.name in names}


def follow_up(
    site: Site, store: Store, stream_ids: Iterable[int], now: float, *, rechecks: bool
) -> Followed:
    """Bring the streams' followers up to date. One's fault is recorded, and stops no other."""
    wanted, followed = set(stream_ids), Followed()

    def records() -> list[StreamRecord]:
        return [record for record in streams.everything(store).values() if record.id in wanted]

    for record in records():
        steps: dict[str, Callable[[StreamRecord], object]] = {}
        if rechecks and record.config.recheck:
            steps["recheck"] = lambda record: recheck.run(site, store, record, now)
        if record.config.detect or scoring.has_bands(store, record):
            steps["scoring"] = lambda record: scoring.score(store, record, now)
        if steps:
            followed.errors += _attempt(store, record, steps)
    if site.sinks:
        followed.deliveries = deliver_all(site, store, records(), now)
        followed.errors += [
            f"{d.stream}: {d.sink}: {d.error}" for d in followed.deliveries if d.error
        ]
        for sent in followed.deliveries:
            if sent.not_taken:
                message = "%s: the sink %s cannot take revisions, and keeps %s old bucket(s)."
                _log.warning(message, sent.stream, sent.sink, sent.not_taken)
            if sent.refused:
                message = "%s: the sink %s refused %s point(s). `tidegate notices` says why."
                _log.warning(message, sent.stream, sent.sink, sent.refused)
    return followed


def audit_and_follow_up(
    site: Site,
    store: Store,
    record: StreamRecord,
    now: float,
    *,
    since: When = None,
    repair: bool = False,
) -> Audit:
    found = audit(site, store, record, now, since=since, repair=repair)
    if repair:
        # Even with no finding: an earlier repair may have died before its followers ran.
        followed = follow_up(site, store, [record.id], now, rechecks=False)
        found.deliveries, found.errors = followed.deliveries, followed.errors
    return found


def _attempt(
    store: Store, record: StreamRecord, steps: dict[str, Callable[[StreamRecord], object]]
) -> list[str]:
    errors = []
    for name, step in steps.items():
        try:
            step(record)
        except Fenced:
            return []
        except StoreError:
            raise
        except Exception as error:
            errors.append(f"{name} failed: {describe(error)}")
    problem = "; ".join(errors) or None
    if log.cursor(store, record.id, PROBLEM).error != problem:
        log.save_cursor(store, record.id, PROBLEM, log.Cursor(error=problem))
    return [f"{record.name}: {error}" for error in errors]
