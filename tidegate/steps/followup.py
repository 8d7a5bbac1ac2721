"""What follows publishing: change feeds, rechecks, checks, scoring, estimates, incidents, sinks.

Each follower keeps its own cursor in the store, so this may run any number of times, anywhere.
"""

import logging
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import partial

from tidegate.config.site import Site
from tidegate.errors import Fenced, StoreError, describe
from tidegate.steps import checks, estimating, incidents, retention, scoring
from tidegate.steps.aside import Aside, origin, wait_while_quick
from tidegate.steps.delivery import targets
from tidegate.steps.delivery.sending import Delivery, deliver_all
from tidegate.steps.incidents import early
from tidegate.steps.late import feed, recheck
from tidegate.steps.late.audit import Audit, audit
from tidegate.steps.late.ranges import When
from tidegate.steps.silence import told_if_silent
from tidegate.store import Store, StreamRecord, log, streams
from tidegate.store.early_progress import ESTIMATING

_log = logging.getLogger(__name__)

SCORING, RECHECK = "followup", "followup/recheck"
"""The cursors that hold the errors of scoring and of a recheck."""

_aside = Aside()
_rechecks: dict[str, Future[list[str]]] = {}
_feeds: dict[str, Future[list[str]]] = {}
_checks: dict[str, Future[list[str]]] = {}
"""Those under way in this process, by the stream's uid."""


@dataclass
class Followed:
    errors: list[str] = field(default_factory=list)
    deliveries: list[Delivery] = field(default_factory=list)


def behind(
    site: Site,
    store: Store,
    records: Collection[StreamRecord],
    now: float,
    *,
    rechecks: bool,
    at_once: bool = False,
) -> set[int]:
    """Return the ids of the streams that some follower has work for.

    With `at_once`, checks and change feeds do not wait for their turn.
    """
    names = scoring.behind(store, records) | targets.behind(
        site, store, records, now, at_once=at_once
    )
    names |= estimating.behind(store, records) | early.behind(store, records)
    if rechecks:
        names |= recheck.behind(store, records, now) | retention.behind(store, records, now)
        names |= feed.behind(store, records, now, at_once=at_once)
    checked = checks.due(store, records, now, at_once=at_once) if rechecks else ()
    found = {record.id for record in records if record.name in names or record.id in checked}
    found |= incidents.behind(
        site, store, [r for r in records if r.id not in found], now, at_once=at_once
    )
    return found | checks.uncompared(store, {record.id for record in records}, now)


def follow_up(
    site: Site,
    store: Store,
    stream_ids: Iterable[int],
    now: float,
    *,
    rechecks: bool,
    patient: bool = True,
) -> Followed:
    """Bring the streams' followers up to date. One's fault is recorded, and stops no other.

    Scoring and sinks go on without a slow recheck or check. A `patient` caller then waits for it.
    As that one may not come again soon, it has every check made and every change feed looked at.
    """
    wanted, followed = set(stream_ids), Followed()
    records = _records(store, wanted)
    started = {
        _start_recheck(site, store, record, now): record.id
        for record in (records if rechecks else ())
        if record.config.recheck or log.cursor(store, record.id, RECHECK).error
    }
    fed = feed.behind(store, records, now, at_once=patient) if rechecks else ()
    for record in (record for record in records if record.name in fed):
        work = partial(feed.run, site, store, record, now, at_once=patient)
        started[_start(_feeds, record, work)] = record.id
    kinds = (
        checks.due(store, records, now, at_once=patient)
        if rechecks
        else checks.unnoted(store, records)
    )
    for record in (record for record in records if record.id in kinds):
        work = partial(checks.run, site, store, record, kinds[record.id], now)
        started[_start(_checks, record, work)] = record.id
    wait_while_quick(started)
    slow = {id_ for run, id_ in started.items() if not run.done()}
    _score_and_deliver(site, store, wanted, now, followed, patient=patient)
    if patient and slow:
        wait(started)
        _score_and_deliver(site, store, slow, now, followed, patient=patient)
    if rechecks:
        retention.run(site, store, _records(store, wanted), now)
    errors = [error for run in started if run.done() for error in run.result()]
    followed.errors = list(dict.fromkeys([*errors, *followed.errors]))
    return followed


def _records(store: Store, ids: Collection[int]) -> list[StreamRecord]:
    return [record for record in streams.everything(store).values() if record.id in ids]


def _start_recheck(site: Site, store: Store, record: StreamRecord, now: float) -> Future[list[str]]:
    def say(error: str) -> None:
        log.save_cursor(store, record.id, RECHECK, log.Cursor(error=error))

    def step() -> None:
        with told_if_silent(record.config, "A recheck", say, lambda _: None):
            if record.config.recheck:
                recheck.run(site, store, record, now)

    return _start(_rechecks, record, partial(_attempt, store, record, RECHECK, "recheck", step))


def _start(
    runs: dict[str, Future[list[str]]], record: StreamRecord, work: Callable[[], list[str]]
) -> Future[list[str]]:
    if (run := runs.get(record.uid)) is None or run.done():
        run = _aside.submit(origin(record.config), work, failing=bool(record.error))
        runs[record.uid] = run
    return run


def _score_and_deliver(
    site: Site, store: Store, ids: Collection[int], now: float, followed: Followed, *, patient: bool
) -> None:
    followed.errors += checks.compare(site, store, ids, now)
    for record in (records := _records(store, ids)):
        if record.config.is_scored or scoring.has_bands(store, record):
            step = partial(scoring.score, store, record, now)
            followed.errors += _attempt(store, record, SCORING, "scoring", step)
        elif record.config.recheck:
            # Stores of format 1 have a recheck's error here.
            _attempt(store, record, SCORING, "scoring", lambda: None)
    unestimated = estimating.behind(store, records)
    for record in (record for record in records if record.name in unestimated):
        step = partial(estimating.follow, store, record, now)
        followed.errors += _attempt(store, record, ESTIMATING, "estimating", step)
    unwarned = early.behind(store, records)
    for record in (record for record in records if record.name in unwarned):
        # It shares the scorer's cursor, which is still cleared once the stream has lost `early`.
        if not log.cursor(store, record.id, SCORING).error:
            step = partial(early.find, store, record.id)
            followed.errors += _attempt(store, record, SCORING, "early warnings", step)
    followed.errors += incidents.follow(site, store, records, now, at_once=patient)
    if site.sinks:
        made = deliver_all(site, store, records, now, at_once=patient)
        if made and (any(sent.error for sent in made) or incidents.await_sinks(store)):
            # A sink may have just failed or recovered, and the next run may be a day away.
            incidents.follow(site, store, records, now, at_once=patient)
            if not any(sent.error for sent in made):
                made += deliver_all(site, store, records, now, only_alerts=True)
        followed.deliveries += made
        followed.errors += [f"{d.stream}: {d.sink}: {d.error}" for d in made if d.error]
        for sent in made:
            if sent.not_taken:
                message = "%s: the sink %s cannot take revisions, and keeps %s old bucket(s)."
                _log.warning(message, sent.stream, sent.sink, sent.not_taken)
            if sent.refused:
                message = "%s: the sink %s refused %s point(s). `tidegate notices` says why."
                _log.warning(message, sent.stream, sent.sink, sent.refused)


def audit_and_follow_up(
    site: Site,
    store: Store,
    record: StreamRecord,
    now: float,
    *,
    since: When = None,
    until: When = None,
    repair: bool = False,
) -> Audit:
    found = audit(site, store, record, now, since=since, until=until, repair=repair)
    if repair:
        # Even with no finding: an earlier repair may have died before its followers ran.
        followed = follow_up(site, store, [record.id], now, rechecks=False)
        found.deliveries, found.errors = followed.deliveries, followed.errors
    return found


def _attempt(
    store: Store, record: StreamRecord, cursor: str, name: str, step: Callable[[], object]
) -> list[str]:
    problem = None
    try:
        step()
    except Fenced:
        return []
    except StoreError:
        raise
    except Exception as error:
        problem = f"{name} failed: {describe(error)}"
    if log.cursor(store, record.id, cursor).error != problem:
        log.save_cursor(store, record.id, cursor, log.Cursor(error=problem))
    return [f"{record.name}: {problem}"] if problem else []
