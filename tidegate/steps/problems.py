"""What is wrong with each stream. `status`, the console, `/metrics` and alerts all ask here."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from tidegate.clock import iso
from tidegate.config.stream import StreamConfig
from tidegate.rules.durations import DAY, MINUTE, WEEK
from tidegate.rules.settle import State
from tidegate.steps.coverage import coverage
from tidegate.steps.standing import LiveState, standings
from tidegate.store import (
    JobState,
    Store,
    StreamRecord,
    early_progress,
    faults,
    jobs,
    ledger,
    log,
    vitals,
)

JOB, STREAMING, SOURCE, CLOCK, SETTINGS = "job", "streaming", "source", "clock", "settings"
FOLLOWER, SINK, STOPPED, DRY, UNAPPLIED = "follower", "sink", "stopped", "dry", "unapplied"
STALE = "stale"

_WARNINGS = {STOPPED, DRY, UNAPPLIED, STALE, ledger.EMPTY}
"""With these, what is stored was right when it was read, and nothing has failed."""
PASSING = {SINK, FOLLOWER, STREAMING, STOPPED}
"""These often mend themselves, so they are reported only once they have been seen to last."""
LASTING = 15 * MINUTE
SKEW = 5 * MINUTE
"""How far clocks may differ, and how long a collector may take to turn to a bucket."""
_FEWEST_EMPTY = 3
_PAUSES_LEARNT_FROM, _BUCKETS_LEARNT_FROM = 5 * WEEK, 100


class Problem(NamedTuple):
    kind: str
    detail: str
    """What is wrong, and what to do about it."""
    since: float | None = None

    @property
    def is_error(self) -> bool:
        return self.kind not in _WARNINGS


def problems(
    store: Store,
    records: Collection[StreamRecord],
    now: float,
    sinks_of: Callable[[StreamConfig], Collection[str]],
) -> dict[int, list[Problem]]:
    """Return each stream's problems, by its id. Only the store is asked.

    `sinks_of` names the cursors of the sinks that take a stream today.
    """
    found: dict[int, list[Problem]] = {record.id: [] for record in records}
    with store.read():
        all_jobs, lasting, covered = (
            jobs.everything(store),
            faults.everything(store),
            coverage(store, records),
        )
        states, newest, failing = standings(store), vitals.newest(store), _failing_cursors(store)
        stale = ledger.stale_counts(store)
        read_early = early_progress.load(store) if any(r.config.early for r in records) else {}
        for record in records:
            job, streaming, own = all_jobs.get(record.id), covered.get(record.id), found[record.id]
            errors = {
                JOB: job and job.error,
                STREAMING: streaming and streaming.error,
                SOURCE: record.error,
            }
            own += (Problem(kind, error) for kind, error in errors.items() if error)
            own += (Problem(f.kind, f.detail, f.since) for f in lasting.get(record.id, ()))
            own += _of_followers(record, failing.get(record.id, {}), sinks_of)
            if not record.config.enabled:
                continue
            own += [_stale(record, stale[record.id])] if record.id in stale else []
            state, last = states.get(record.id), newest.get(record.id)
            backfilling = bool(job and (job.active or job.state is JobState.PENDING))
            if ahead := [*ahead_of_clock(state or LiveState(record), now)]:
                own += ahead
                continue
            own += _read_ahead(record, read_early.get(record.id), now)
            if state and not (errors[STREAMING] or record.error):
                own += _stopped(state, now) if record.polled_at or not backfilling else ()
            explained = backfilling or any(problem.kind == ledger.EMPTY for problem in own)
            if last and not (last.rows or explained or record.config.allow_empty):
                own += _dried_up(store, record, last.snap)
    return found


def is_reported(record: StreamRecord, kind: str) -> bool:
    """Nobody is told of a stream that was only ever backfilled, or of a job that is not wanted."""
    never_collected = kind == STOPPED and record.polled_at is None
    return not (never_collected or (kind == JOB and not record.config.backfill))


def is_overdue(record: StreamRecord, now: float) -> bool:
    """Whether its oldest unpublished bucket has been due for longer than is usual."""
    policy = record.config.policy
    # A collector on a timer may take an interval to come round, and `wait` is time well spent.
    # But a month is too long to go without hearing that nothing collects.
    usual = min(max(policy.grid.usual(), MINUTE), WEEK) + policy.quiet_spell
    return now - policy.due(record.live_cursor) > usual


def ahead_of_clock(state: LiveState, now: float) -> Iterator[Problem]:
    policy, name = state.record.config.policy, state.record.name
    reached = policy.bucket(policy.grid.step(state.first_unread, -1)).end
    if reached > now + SKEW:
        yield Problem(
            CLOCK,
            f"It was read up to {iso(reached)}, which is ahead of the clock, so nothing is "
            f"collected until then. If the clock is right, `tidegate rewind {name}` takes back "
            "what was not yet due.",
        )


def _read_ahead(
    record: StreamRecord, progress: early_progress.Progress | None, now: float
) -> Iterator[Problem]:
    if progress and progress.through and progress.through > now + SKEW:
        yield Problem(
            CLOCK,
            f"Its early reads have reached {iso(progress.through)}, which is ahead of the clock, "
            f"so none is made until then. If the clock is right, run `tidegate rewind "
            f"{record.name}`.",
        )


def _failing_cursors(store: Store) -> dict[int, dict[str, str]]:
    failing: dict[int, dict[str, str]] = {}
    for (stream_id, follower), cursor in log.all_cursors(store).items():
        if cursor.error:
            failing.setdefault(stream_id, {})[follower] = cursor.error
    return failing


def _of_followers(
    record: StreamRecord,
    failing: Mapping[str, str],
    sinks_of: Callable[[StreamConfig], Collection[str]],
) -> Iterator[Problem]:
    """Leave out the last error of a sink that is no longer configured."""
    for name, error in failing.items():
        if not name.startswith("sink/"):
            yield Problem(FOLLOWER, error)
        elif name in sinks_of(record.config):
            yield Problem(SINK, f"sink {name.removeprefix('sink/')}: {error}")


def _stale(record: StreamRecord, buckets: int) -> Problem:
    return Problem(
        STALE,
        f"{buckets:,} bucket(s) are stale: their rows have changed since they were read. Run "
        f"`tidegate audit {record.name} --repair`, or set `repair: true`.",
    )


def _stopped(state: LiveState, now: float) -> Iterator[Problem]:
    record, policy = state.record, state.record.config.policy
    waiting = [entry.snap for entry in state.opened if entry.state is State.WAITING]
    past_give_up = bool(waiting) and policy.give_up(waiting[0]) + SKEW < now
    turn = min(SKEW, max(policy.grid.usual(), MINUTE))
    if (past_give_up or is_overdue(record, now)) and state.waiting_since + turn < now:
        last = f"since {iso(record.polled_at)}" if record.polled_at else "yet"
        yield Problem(
            STOPPED,
            f"No collector has run for it {last}, and a bucket has waited for one since "
            f"{iso(state.waiting_since)}. Run `tidegate collect`.",
            state.waiting_since,
        )


def _dried_up(store: Store, record: StreamRecord, newest: int) -> Iterator[Problem]:
    """A run of empty buckets is normal up to twice a length that the stream has had twice."""
    policy, interval = record.config.policy, record.config.policy.grid.usual()
    if filled := ledger.entries(store, record.id, where=[ledger.HAS_ROWS], last=1):
        first, since = policy.grid.after(filled[0].snap), filled[0].end
    else:
        first = (ledger.bounds(store, record.id) or (newest,))[0]
        since = policy.bucket(first).start
    empty = policy.grid.count(first, newest + 1) if first <= newest else 0
    if empty < _FEWEST_EMPTY and empty * interval < DAY:
        return
    learnt_from = first - max(_PAUSES_LEARNT_FROM, _BUCKETS_LEARNT_FROM * interval)
    pauses = vitals.longest_pauses(store, record.id, learnt_from, 2)
    if not pauses[1:] or empty > 2 * (round(pauses[1] / interval) - 1):
        yield Problem(
            DRY,
            f"No rows have come since {iso(since)}: {empty:,} bucket(s) in a row are empty. "
            "If that is normal for it, set `allow_empty: true`.",
            since,
        )
