"""Keeps what a backfill gathers of past buckets by age, so that estimates need not wait."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing

from tidegate import frames
from tidegate.config import digests
from tidegate.config.site import Site
from tidegate.rules import loads, spans
from tidegate.rules.policy import Bucket
from tidegate.rules.settle import Entry
from tidegate.rules.spans import END, Span
from tidegate.sources import open_source
from tidegate.sources.base import Result, Source, limit_bytes
from tidegate.sources.by_age import ages_of, first_recent, metrics_by_age
from tidegate.sources.parts import PartedSource, Read, Request
from tidegate.store import Store, StreamRecord, early, ledger, log
from tidegate.store.source_state import StoredState

CURSOR = "by age"
"""Its state holds the buckets that were looked at, whether or not their times told anything."""


def keep(
    store: Store,
    record: StreamRecord,
    chunk: Sequence[Bucket],
    result: Result,
    now: float,
    skip: Collection[int] = (),
) -> None:
    """Store a chunk's values by age, but for the buckets in `skip`, and note it as looked at."""
    stream, found = record.config, result.by_age
    if found is None or tuple(found.frames) != ages_of(stream):
        return
    by_files = not stream.arrival_column

    def too_late(bucket: Bucket) -> int:
        return stream.policy.give_up(bucket.snap) if by_files else bucket.end + stream.ages[-1]

    sound = loads.believable(found.buckets, result.rows, found.first, too_late, by_files=by_files)
    seen = {age: frames.by_snap(frame) for age, frame in found.frames.items()}
    nothing = frames.empty(frames.metric_names(found.frames[stream.ages[0]]))
    reads = (
        (early.Read(snap, start, end, age, "gathered", end + age), own.get(snap, nothing))
        for snap, start, end in sound
        for age, own in seen.items()
        if snap not in skip and end + age <= now
    )
    with store.write():
        early.save(store, record, reads, now)
        span = Span(chunk[0].snap, stream.policy.grid.after(chunk[-1].snap))
        done = spans.merge([*_looked_at(store, record), span])
        kept = [span for span in done if span.hi > stream.first_evidence(now)]
        state = {"settings": _settings(record), "done": kept}
        log.save_cursor(store, record.id, CURSOR, log.Cursor(state=state))


def catch_up(site: Site, store: Store, record: StreamRecord, now: float) -> None:
    """Read by age the published buckets that lack it: `early` is new, or nothing was collecting."""
    stream = record.config
    if not (wanted := lacking(store, record, now)):
        return
    policy = stream.policy
    whole = spans.split(
        policy.grid, [Span(min(wanted), policy.grid.after(max(wanted)))], stream.chunk
    )
    chunks = [policy.buckets(*span) for span in whole]
    chunks = [chunk for chunk in chunks if any(bucket.snap in wanted for bucket in chunk)]
    with open_source(site, stream, StoredState(store, record, read_only=True)) as source:
        limit_bytes(stream, source.estimate([bucket for chunk in chunks for bucket in chunk]))
        for chunk, result in zip(chunks, _results(source, chunks, now), strict=False):
            # Where rows have expired since, the rest do not show how the bucket filled.
            intact = {s for s, entry in wanted.items() if result.rows.get(s, 0) >= entry.rows}
            keep(store, record, chunk, result, now, {bucket.snap for bucket in chunk} - intact)


def _results(source: Source, chunks: Sequence[Sequence[Bucket]], now: float) -> Iterator[Result]:
    if isinstance(source, PartedSource):
        request = Request(chunks, now, history=True, ages=ages_of(source.stream))
        with closing(Read(source, request)) as read:
            yield from map(read.result, chunks)
    else:
        yield from filter(None, (source.read_by_age(chunk, now) for chunk in chunks))


def lacking(store: Store, record: StreamRecord, now: float) -> dict[int, Entry]:
    """Return, by snap, the buckets that `catch_up` would read."""
    if not (record.config.backfill and ages_of(record.config)):
        return {}
    first, ages = first_recent(record.config, now), record.config.ages
    done = _looked_at(store, record)
    read = {(r.snap, r.age) for r in early.reads(store, record.id, first) if r.on_time}
    return {
        entry.snap: entry
        for entry in ledger.published(store, record.id, first, END)
        if not any(lo <= entry.snap < hi for lo, hi in done)
        and any(entry.end + age <= now and (entry.snap, age) not in read for age in ages)
    }


def _looked_at(store: Store, record: StreamRecord) -> list[Span]:
    state = log.cursor(store, record.id, CURSOR).state
    return [Span(*s) for s in state["done"]] if state.get("settings") == _settings(record) else []


def _settings(record: StreamRecord) -> str:
    stream = record.config
    names = [metric.name for metric in metrics_by_age(stream)]
    return digests.digest(
        ascii((record.generation, digests.meaning(stream), stream.ages, names))
    ).hex()
