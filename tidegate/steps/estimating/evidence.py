"""Which of a stream's past reads may teach the model, and which series a read should have had."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from statistics import median_low

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tidegate import frames
from tidegate.config.stream import StreamConfig
from tidegate.frames import DIMENSIONS, GRAND_TOTAL, NO_DIMENSIONS, ROWS
from tidegate.rules.durations import DAY, HOUR, MINUTE, WEEK
from tidegate.rules.settle import Entry
from tidegate.steps.estimating.columns import finals
from tidegate.store.early import Evidence, Read
from tidegate.values.arrays import Mask

_BUSY_ROWS = 5
"""Where a bucket usually has this many rows, an empty one is a fault."""
_LATELY, _USUALLY = 24, 0.25


def evidence_of(stream: StreamConfig, seen: Iterable[tuple[Read, pa.Table]]) -> Evidence:
    """Do as `store.early.evidence`, for reads whose frames are at hand."""
    pairs = sorted(seen, key=lambda pair: (pair[0].snap, pair[0].read_at))
    chunks = [chunk for _, frame in pairs for chunk in frame[DIMENSIONS].chunks]
    keys = pc.unique(pa.chunked_array(chunks, pa.string())).sort()
    zeros = {ROWS: True} | {m.name: m.formula.zero_when_empty for m in stream.parsed_metrics}
    values = {name: np.full((len(pairs), len(keys)), np.nan) for name in zeros}
    for i, (_, frame) in enumerate(pairs):
        series = pc.index_in(frame[DIMENSIONS], keys).to_numpy()
        for name, is_zero in zeros.items():
            if is_zero and (name in frame.column_names or not len(frame)):
                values[name][i] = 0
            if name in frame.column_names:
                column = frame[name].fill_null(0) if is_zero else frame[name]
                values[name][i, series] = column.to_numpy()
    return Evidence([read for read, _ in pairs], keys, values)


def sound(
    stream: StreamConfig, reads: Sequence[Read], entries: Sequence[Entry], new: Collection[Read]
) -> list[Read]:
    """Leave out the reads that would teach a wrong pattern. `entries` are the published buckets."""
    faulty = {e.snap for e in entries if e.incomplete or e.partial} | _outages(stream, entries)
    waited = {entry.snap for entry in entries if entry.attempts > 1}
    late = _closed_late(reads, stream.due_age, waited)
    if stream.ages[-1] > stream.due_age:
        late |= _closed_late(reads, stream.ages[-1], ())
    return [
        read
        for read in reads
        if read in new or not (read.snap in faulty or (read.snap in late and read.kind == "early"))
    ]


def _closed_late(reads: Sequence[Read], age: int, excused: Collection[int]) -> set[int]:
    """Return the buckets whose last read came much later than usual, and so saw more rows."""
    followed = {read.snap for read in reads if read.kind == "early"}
    closing = [read for snap, read in finals(reads, age).items() if snap in followed]
    usual = median_low([read.age_seconds for read in closing if read.age == age] or [age])
    limit = 1.25 * usual + 5 * MINUTE
    return {r.snap for r in closing if r.age_seconds > limit and r.snap not in excused}


def _outages(stream: StreamConfig, entries: Sequence[Entry]) -> set[int]:
    """Return the empty buckets whose like have rows, unlike a quiet night or weekend."""
    if stream.allow_empty or all(entry.rows for entry in entries):
        return set()
    grid, alike = stream.policy.grid, defaultdict[tuple[int, int], list[int]](list)
    slots = {}
    for entry in entries:
        local = entry.end + grid.offset(entry.end)
        slots[entry.snap] = [(period, local % period) for period in (WEEK, DAY, HOUR, 1)]
        for slot in slots[entry.snap]:
            alike[slot].append(entry.rows)
    # The first of each is the empty bucket itself.
    usual = {slot: median_low(sorted(rows)[1:]) for slot, rows in alike.items() if rows[1:]}
    return {
        entry.snap
        for entry in entries
        if not entry.rows
        and next((usual[slot] for slot in slots[entry.snap] if slot in usual), 0) >= _BUSY_ROWS
    }


def witnesses(stream: StreamConfig, new: Read, reads: Sequence[Read]) -> list[list[Read]]:
    """Return groups of reads. A series that often has rows in any group is expected in `new`."""
    newest = {read.snap: read for read in reads if read.kind != "early" and read.snap < new.snap}
    policy = stream.policy
    before = (policy.snap_of(policy.grid.back(new.end, length) - 1) for length in (DAY, WEEK))
    return [
        [*newest.values()][-_LATELY:],
        *([newest[snap]] for snap in before if snap in newest),
        *([read] for read in reads if read.snap == new.snap),
    ]


def expected(stream: StreamConfig, new: Read, known: Evidence) -> Mask:
    """Tell which series a read lists: those that it saw, and those that usually have rows."""
    place, rows = {read: i for i, read in enumerate(known.reads)}, known.values[ROWS]
    found = np.isin(known.keys.to_numpy(zero_copy_only=False), [NO_DIMENSIONS, GRAND_TOTAL])
    for group in filter(None, witnesses(stream, new, known.reads)):
        found |= (rows[[place[read] for read in group]] > 0).mean(0) >= _USUALLY
    # A stream that gained a dimension, or gave up its totals, has series that no read gives again.
    absent = np.flatnonzero(found & ~(rows[place[new]] > 0))
    keys = known.keys.take(absent).to_pylist()
    found[absent] = [frozenset(json.loads(key)) in stream.breakdowns for key in keys]
    return found


def with_standing_series(stream: StreamConfig, known: Evidence) -> Evidence:
    """Add the one series of a stream with no dimensions, or a grand total, if no read had rows."""
    if len(known.keys) or (stream.dimensions and not stream.levels):
        return known
    key = frames.GRAND_TOTAL if stream.dimensions else NO_DIMENSIONS
    zeros = {ROWS, *(m.name for m in stream.parsed_metrics if m.formula.zero_when_empty)}
    shape = len(known.reads), 1
    values = {name: np.full(shape, 0.0 if name in zeros else np.nan) for name in known.values}
    return Evidence(known.reads, pa.array([key]), values)
