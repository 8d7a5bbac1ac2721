"""Early warnings. A follower of the estimates finds them, and keeps them in its cursor.

That takes a pass of the scorer's model, so it is no part of the pass over all incidents.
"""

from collections.abc import Collection, Sequence
from dataclasses import asdict, replace

from tidegate.config.stream import StreamConfig
from tidegate.rules import phrases, spans, warnings
from tidegate.rules.symptoms import EARLY, Symptom
from tidegate.rules.warnings import Warned
from tidegate.steps.incidents.buckets import Shown
from tidegate.steps.incidents.memory import Memory
from tidegate.store import Store, StreamRecord, early, estimates, incidents, log, streams
from tidegate.store.mutes import Mute

CURSOR = "warnings"


def can_warn(stream: StreamConfig) -> bool:
    return bool(stream.early) and stream.is_scored


def behind(store: Store, records: Collection[StreamRecord]) -> set[str]:
    """Return the names of the streams for which `find` has work."""
    records = [record for record in records if can_warn(record.config)]
    seqs = {key: cursor.seq for key, cursor in log.all_cursors(store).items()} if records else {}
    return {
        r.name for r in records if seqs.get((r.id, CURSOR), 0) < seqs.get((r.id, estimates.HEAD), 0)
    }


def find(store: Store, stream_id: int) -> None:
    """Judge the newest estimates of a stream's unpublished buckets, if some of them are new."""
    with store.read():
        seq, record = (
            log.cursor(store, stream_id, estimates.HEAD).seq,
            streams.get(store, stream_id),
        )
        if record is None or log.cursor(store, stream_id, CURSOR).seq >= seq:
            return
        found = _judged(store, record)
    with store.write():
        streams.lock(store, stream_id, record.generation)
        if log.cursor(store, stream_id, CURSOR).seq < seq:
            state = {"generation": record.generation, "found": list(map(asdict, found))}
            log.save_cursor(store, stream_id, CURSOR, log.Cursor(seq, state))


def add_to(
    shown: Shown,
    record: StreamRecord,
    cursor: log.Cursor,
    mutes: Sequence[Mute],
    now: float,
    *,
    scored: bool,
) -> None:
    """Take in what `find` has left in its cursor, and let go of the warnings that are over."""
    policy, memory = record.config.policy, shown.memory
    is_current = cursor.state.get("generation") == record.generation
    found = [Warned(**each) for each in cursor.state["found"]] if is_current else []
    if not (found or memory.warned):
        return

    def why_over(snap: int) -> str:
        _, start, end = policy.bucket(snap)
        if not can_warn(record.config):
            return "Its stream no longer gives early warnings."
        if any(mute.covers(start, end) for mute in mutes):
            return "Its buckets are muted."
        if snap < record.live_cursor and scored:
            return f"The published bucket of {phrases.when(policy.grid, start)} raises no alarm."
        if warnings.has_lapsed(policy, snap, now):
            return "Its bucket was not published and judged in time, so the truth is not known."
        return ""

    new = [each for each in found if each.snap >= record.live_cursor]
    known = warnings.taken_in(policy.grid, memory.warned, new)
    warned = [each for each in known if not why_over(each.snap)]
    if warned != list(memory.warned):
        shown.memory = replace(memory, warned=warned)
    if standing := [each for each in warned if not each.dismissed]:
        more = f" {len(standing) - 1:,} later bucket(s) have warnings too." * bool(standing[1:])
        buckets = spans.runs(policy.grid, (each.snap for each in standing))
        text, subject = standing[0].text + more, standing[0].subject
        shown.standing.append(Symptom(EARLY, text, buckets=buckets, subject=subject))
    elif ended := [each for each in memory.warned if not each.dismissed]:
        shown.end = shown.end or why_over(ended[-1].snap)


def _judged(store: Store, record: StreamRecord) -> list[Warned]:
    from tidegate.steps.incidents import anomalies
    from tidegate.steps.scoring import ahead

    stream, by_snap = record.config, dict[int, list[anomalies.Point]]()
    memory = Memory.of(log.cursor(store, record.id, incidents.CURSOR))
    latest = {e.read.snap: e for e in estimates.of_buckets(store, record.id, record.live_cursor)}
    may_stay_empty = stream.allow_empty or memory.excused is not None
    buckets = [
        ahead.Open(snap, seen, each.table)
        for snap, each in latest.items()
        if (seen := early.frame_of(store, record.id, each.read)) is not None
        and (len(seen) or not may_stay_empty)
    ]
    for point in ahead.outside(store, record, buckets):
        by_snap.setdefault(point["snap"], []).append(point)
    found = []
    for snap, flagged in sorted(by_snap.items()):
        before = anomalies.just_before(stream.policy.grid, snap)
        again = [point for each in before for point in by_snap.get(each, ())]
        if own := anomalies.counting(store, record, memory.episode, snap, flagged, again):
            lead = anomalies.speaker(own)
            metric = record.metrics[lead["metric"]]
            text = phrases.early_warning(
                stream.policy.grid, lead, len(own) - 1, adds_up=metric.formula.zero_when_empty
            )
            found.append(Warned(snap, text, subject=anomalies.subject(lead)))
    return found
