"""Turns events into one batch for each bucket, and says why it left any out."""

import pickle
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tidegate import frames
from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError
from tidegate.metrics.partials import Groups, Partials
from tidegate.rules.grid import Grid
from tidegate.steps.events.fields import Record, Values, as_record
from tidegate.steps.events.records import Batch, Rejected
from tidegate.values.arrays import Integers, Mask
from tidegate.values.times import NAIVE, SECOND, UNREADABLE
from tidegate.values.where import Where, column_uses

Fault = tuple[str, Mask]

# The years 1700 and 9000. Beam gives an element that has no timestamp one long before that.
_EARLIEST, _LATEST = -8_520_336_000, 221_845_392_000
# What a field of a strange type or depth raises on its way into Arrow, or `where` on a value.
_BAD_VALUE = (ValueError, TypeError, ArithmeticError, RecursionError, pa.ArrowException)


def check(stream: StreamConfig) -> None:
    """Raise a `ConfigError` for a `where` or a `timestamp_format` that fits no event at all."""
    blank = Values([{}], stream)
    _passed(blank, stream)
    if stream.timestamp:
        blank.times(stream.timestamp)


class Intake:
    """With `latest`, it rejects events stamped after that, which would stay in state until then."""

    def __init__(self, stream: StreamConfig, latest: float | None, *, keep_events: bool) -> None:
        self._stream, self._keep_events = stream, keep_events
        self._partials = Partials(stream.parsed_metrics, stream.max_series)
        self._latest = _LATEST if latest is None else latest

    def take(
        self, events: Sequence[Any] | pa.Table, micros: Sequence[int]
    ) -> Iterator[Batch | Rejected]:
        """`micros` holds each event's Beam timestamp."""
        stamps = np.asarray(micros, np.int64)
        records: Sequence[Record] | pa.Table = events
        if not isinstance(events, pa.Table) and set(map(type, events)) != {dict}:
            read = [as_record(event) for event in events]
            good = [row for row, record in enumerate(read) if not isinstance(record, str)]
            pairs = zip(events, read, strict=True)
            yield from (Rejected(event, why) for event, why in pairs if isinstance(why, str))
            records = [record for record in read if not isinstance(record, str)]
            events, stamps = [events[row] for row in good], stamps[good]
        yield from self._isolating(events, records, stamps)

    def _isolating(self, events: Any, records: Any, stamps: Integers) -> list[Batch | Rejected]:
        """Halve a batch that fails, until its fault lies with one event: a retry cannot mend it."""
        if not len(records):
            return []
        try:
            return list(self._measure(events, Values(records, self._stream), stamps))
        except _BAD_VALUE as error:
            if len(records) == 1:
                what = "`where` fails on it" if isinstance(error, ConfigError) else None
                return [Rejected(_event(events, 0), what or "one of its fields cannot be read")]
        halves = slice(len(records) // 2), slice(len(records) // 2, None)
        return [out for h in halves for out in self._isolating(events[h], records[h], stamps[h])]

    def _measure(self, events: Any, values: Values, stamps: Integers) -> Iterator[Batch | Rejected]:
        stream = self._stream
        good, faults = _passed(values, stream)
        seconds, timeless = self._seconds(values, stamps)
        numbers = {name: values.numbers(name) for name in self._partials.numeric}
        unreadable = [(f"{name!r} is not a number", found.bad) for name, found in numbers.items()]
        faults += [(reason, flags & good) for reason, flags in [*timeless, *unreadable]]
        rejected = np.zeros(len(values), bool)
        for reason, flags in faults:
            for row in np.flatnonzero(flags & ~rejected).tolist():
                yield Rejected(_event(events, row), reason)
            rejected |= flags
        rows = np.flatnonzero(good & ~rejected)
        if len(rows):
            typed = {name: found.values for name, found in numbers.items()}
            yield from self._batches(values, typed, rows[np.argsort(seconds[rows])], seconds)

    def _seconds(self, values: Values, stamps: Integers) -> tuple[Integers, list[Fault]]:
        stream, faults = self._stream, []
        if name := stream.timestamp:
            times = values.times(name)
            faults.append((f"{name!r} is not a time", times.kinds == UNREADABLE))
            if stream.zone_of_naive_values is None:
                naive = times.kinds == NAIVE
                faults.append((f"{name!r} has no zone, and timestamp_timezone is not set", naive))
                times.kinds[naive] = UNREADABLE
            stamps = times.instants(stream.zone_of, name)
        seconds = stamps // SECOND
        faults.append(("it has no timestamp, or one before 1700", seconds < _EARLIEST))
        faults.append(("its timestamp is too far in the future", seconds > self._latest))
        return seconds, faults

    def _batches(
        self, values: Values, numbers: dict[str, pa.Array], rows: Integers, seconds: Integers
    ) -> Iterator[Batch]:
        """`rows` are those to take, in time order."""
        snaps, bounds = _cut(self._stream.policy.grid, seconds[rows])
        dimensions = {name: values.text(name).take(rows) for name in self._stream.dimensions}
        keys = frames.dimension_keys(dimensions, len(rows)).dictionary_encode()
        width = len(keys.dictionary)
        cells = np.repeat(np.arange(len(snaps)), np.diff(bounds)) * width + keys.indices.to_numpy()
        cells, groups = np.unique(cells, return_inverse=True)
        taken = self._partials.of_rows(numbers, values.text, rows)
        merged = self._partials.grouped(Groups(taken, groups, len(cells)))
        table = pa.table({frames.DIMENSIONS: keys.dictionary.take(cells % width), **merged})
        cuts = np.searchsorted(cells, np.arange(len(snaps) + 1) * width).tolist()
        for i, snap in enumerate(snaps):
            own, events = rows[bounds[i] : bounds[i + 1]], b""
            if self._keep_events:
                events = _pickled(values.records(np.sort(own).tolist()))
            yield Batch(snap, len(own), table[cuts[i] : cuts[i + 1]], events)


def _passed(values: Values, stream: StreamConfig) -> tuple[Mask, list[Fault]]:
    if not stream.where:
        return np.ones(len(values), bool), []
    columns = {name: values.text(name) for name in column_uses(stream.where)}
    where = Where(stream.where, stream.timestamp)
    passed, bad = where.apply(columns, len(values), values.numbers, values.times)
    return passed, [(f"{n!r} is not what `where` compares it with", bad[n]) for n in bad]


def _cut(grid: Grid, seconds: Integers) -> tuple[list[int], list[int]]:
    """Return the buckets of sorted times, and the positions at which these begin and end."""
    snaps, bounds = [], [0]
    while bounds[-1] < len(seconds):
        snaps.append(grid.after(int(seconds[bounds[-1]])))
        bounds.append(int(np.searchsorted(seconds, snaps[-1])))
    return snaps, bounds


def _pickled(records: list[Record]) -> bytes:
    try:
        return pickle.dumps(records)
    except (pickle.PicklingError, AttributeError, TypeError, RecursionError):
        # They can still be measured, and counted if they are late.
        return b""


def _event(events: Any, row: int) -> Any:
    return events[row : row + 1].to_pylist()[0] if isinstance(events, pa.Table) else events[row]
