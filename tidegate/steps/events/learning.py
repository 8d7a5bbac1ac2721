"""Estimates where there is no store, from a bag of the newest early reads and final values."""

from collections.abc import Iterable, Iterator
from itertools import accumulate

import pyarrow as pa
import pyarrow.compute as pc

from tidegate.clock import utc
from tidegate.config.stream import StreamConfig
from tidegate.frames import DIMENSIONS, ROWS
from tidegate.rules.levels import parse_key
from tidegate.rules.readings import Reading
from tidegate.rules.settle import Entry, State
from tidegate.steps.estimating.evidence import evidence_of, sound, witnesses
from tidegate.steps.estimating.model import estimated
from tidegate.steps.events.pile import Bag
from tidegate.steps.events.records import Estimate, Seen
from tidegate.store.early import Read

MOST_VALUES = 4_000_000
"""So many numbers are kept. A stream with many series, or short buckets, has fewer buckets."""
_VALUES_OF_A_READ = 700
"""What a read weighs by itself."""
_MOST_LAID_OUT = 14_000_000
"""The model has a cell for each series in each read, also where it had no rows."""
_PRUNINGS = 16


def final(stream: StreamConfig, reading: Reading) -> Seen:
    assert reading.points is not None
    bucket, due = stream.policy.bucket(reading.snap), stream.policy.due(reading.snap)
    return Seen(Read(*bucket, stream.due_age, "published", due), reading.points)


def remember(stream: StreamConfig, seen: Seen, past: Bag[Seen], added: int) -> int:
    """Add to the bag, and prune it now and then. `added` is what this returned the last time."""
    past.add(seen)
    if (added := added + _weight(seen)) < MOST_VALUES // _PRUNINGS:
        return added
    first = stream.first_evidence(seen.read.read_at)
    newest = _newest_first(each for each in past.read() if each.read.snap >= first)
    past.clear()
    for each, weight in zip(newest, accumulate(map(_weight, newest)), strict=True):
        if weight <= MOST_VALUES:
            past.add(each)
    return 0


def estimates(stream: StreamConfig, new: Seen, past: Iterable[Seen]) -> Iterator[Estimate]:
    """A final value that is no older than the read races with it, and so is always left out."""
    read = new.read
    earlier = (s for s in past if s.read.read_at < read.read_at or s.read.kind == "early")
    known = _newest_first([new, *(s for s in earlier if s.read.read_at <= read.read_at)])
    entries = [_entry(each) for each in reversed(known) if each.read.kind == "published"]
    frames = {each.read: each.frame for each in known}
    reads = sound(stream, [*reversed(frames)], entries, [read])
    telling = {each for group in witnesses(stream, read, reads) for each in group}
    chunks = [chunk for each in telling for chunk in frames[each][DIMENSIONS].chunks]
    keys = pc.unique(pa.chunked_array(chunks, pa.string()))
    most = max(1, _MOST_LAID_OUT // max(1, len(keys) * len(stream.metrics)))
    wanted = ((each, frames[each]) for each in {*telling, *reads[-most:]})
    own = ((each, frame.filter(pc.is_in(frame[DIMENSIONS], keys))) for each, frame in wanted)
    (table,) = estimated(stream, [read], evidence_of(stream, own))
    bucket = {"start": utc(read.start), "end": utc(read.end), "age_seconds": read.age_seconds}
    for row in table.to_pylist():
        yield Estimate(**row | bucket | {"dimensions": parse_key(row["dimensions"])[0]})


def _entry(final: Seen) -> Entry:
    read, rows = final.read, int(final.frame[ROWS].to_numpy().sum())
    state = State.COLLECTED if rows else State.GAP
    return Entry(read.snap, read.start, read.end, state, rows, 1, "", read.read_at)


def _newest_first(seen: Iterable[Seen]) -> list[Seen]:
    return sorted(seen, key=lambda each: (each.read.snap, each.read.read_at), reverse=True)


def _weight(seen: Seen) -> int:
    return _VALUES_OF_A_READ + int(seen.frame.num_rows * seen.frame.num_columns)
