"""`tidegate check`: the open incidents, and why there might be one that nobody knows of."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tidegate.client import incidents
from tidegate.client.project import Project
from tidegate.client.status import StreamStatus, statuses
from tidegate.clock import iso
from tidegate.rules import phrases
from tidegate.rules.settle import State
from tidegate.steps import scoring
from tidegate.steps.problems import SKEW
from tidegate.steps.standing import LiveState
from tidegate.store import Store, StreamRecord, ledger, mutes, streams, vitals
from tidegate.store.incidents import troubled


@dataclass(frozen=True)
class Checked:
    """It is true if no incident is open, other than provisional ones."""

    incidents: list[dict[str, Any]]
    """The open ones, as `tidegate incidents` lists them."""
    warnings: list[str]
    """Why a stream that has none may still be wrong."""

    def __bool__(self) -> bool:
        return not self.incidents


def check(project: Project, names: Sequence[str]) -> Checked:
    """Only the store is read. With no names, disabled streams are left out."""
    wanted = [name for name, s in project.streams(names).items() if names or s.enabled]
    if not wanted:
        return Checked([], ["There is no enabled stream to check."])
    found, now = incidents.rows(project, wanted, only_open=True), project.clock.now()
    # A guess about a bucket that is not published yet must not hold up the use of those that are.
    guessed = {row["stream"]: row for row in found if row["provisional"]}
    found = [row for row in found if not row["provisional"]]
    held = {row["stream"] for row in found}
    rows = [row for row in statuses(project, wanted) if row.stream not in held]
    with (store := project.store()).read():
        stored, opened = streams.everything(store), ledger.open_to_live(store)
        records = [stored[row.stream] for row in rows if row.stream in stored]
        owed = troubled(store) | {stored[name].id for name in scoring.behind(store, records)}
        muted, newest = mutes.periods(store, records), vitals.newest(store)

        def doubts(row: StreamStatus) -> Iterator[str]:
            record = stored.get(row.stream)
            if not row.enabled:
                yield "It is disabled."
            elif guess := guessed.get(row.stream):
                yield f"Incident {guess['id']} is provisional. {guess['summary']}"
            elif record and (mute := mutes.running(muted[record.id], now)):
                yield f"It is muted until {iso(mute.until)}. {mute.reason}".strip()
            elif problem := row.error or row.warning:
                yield problem
            elif record is None or (record.polled_at is None and not record.config.can.pushed):
                yield "No live bucket has been read in this store, and history opens no incident."
            else:
                yield from _unread(LiveState(record, opened.get(record.id, ())), now)
                yield from _unjudged(store, record, newest.get(record.id), owed)

        warnings = [
            f"{row.stream}: cannot know that all is well. {why}"
            for row in rows
            if (why := next(doubts(row), None))
        ]
    return Checked(found, warnings)


def _unread(state: LiveState, now: float) -> Iterator[str]:
    stream, policy = state.record.config, state.record.config.policy
    if state.is_behind(now - SKEW):
        bucket = phrases.when(policy.grid, policy.bucket(state.first_unread).start)
        yield f"The bucket of {bucket} is due, and no collector has read it."
    for entry in state.opened:
        if entry.state is State.WAITING and (entry.rows or not stream.allow_empty):
            yield f"The bucket of {phrases.when(policy.grid, entry.start)} waits: {entry.reason}."


def _unjudged(
    store: Store, record: StreamRecord, newest: vitals.Newest | None, owed: Collection[int]
) -> Iterator[str]:
    if record.config.can.only_checks:
        return
    if newest is None:
        yield "It has no published bucket yet."
    elif record.id in owed:
        yield "Its newest buckets have yet to be judged. `tidegate collect` does that."
    elif newest.anomalies and (newest.rows or not record.config.allow_empty):
        yield "Its newest bucket has an anomaly but no incident, as it is slight, muted or old."
    elif record.config.is_scored and newest.rows:
        from tidegate.store import points

        verdicts = points.read(store, record, newest.snap, newest.snap + 1)["anomaly"]
        if verdicts.null_count == len(verdicts):
            yield "It has too little history for bands, so no anomaly could be seen."
