"""Merges the parts that feed some buckets, and accounts for the rows that they left out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tidegate import frames
from tidegate.config.stream import StreamConfig
from tidegate.metrics.partials import Partials, concat
from tidegate.metrics.slices import SLICE, Slices
from tidegate.objects import FileVersion
from tidegate.rules.policy import Bucket
from tidegate.rules.presence import READABLE, Presence
from tidegate.sources import batching, by_age, cautions
from tidegate.sources.base import Result
from tidegate.sources.files.aggregation import ages, arrivals
from tidegate.sources.files.aggregation.buckets import by_bucket
from tidegate.sources.files.formats.pieces import Rejects
from tidegate.sources.files.formats.unpack import is_fresh
from tidegate.sources.files.judging import Judge, ends_badly, latest_row
from tidegate.sources.files.listing.file_index import NEVER, Counts, FileIndex
from tidegate.sources.files.listing.finder import Finder
from tidegate.sources.files.planning import FilePart
from tidegate.sources.files.scanning.provenance import InputFile
from tidegate.sources.parts import Request, Tables
from tidegate.values.arrays import Integers


class Finisher:
    def __init__(self, request: Request, buckets: Sequence[Bucket], finder: Finder) -> None:
        self._request, self._buckets, self._finder = request, buckets, finder
        whole = len(buckets) == len(request.buckets)
        self._stream, self._slices = finder.stream, request.slices if whole else Slices(buckets)

    def result(self, parts: Sequence[FilePart], tables: Tables, index: FileIndex) -> Result:
        lo, hi = self._buckets[0].snap, self._buckets[-1].snap
        parts = [p for p in parts if not p.whole or (p.whole[0] <= hi and p.whole[1] >= lo)]
        parts.sort(key=lambda part: part.order)
        inputs = _by_file(each for part in parts for each in part.inputs)
        own = [each for each in inputs if self._is_judged(each)]
        judge = Judge(self._finder, index, self._buckets, self._request.buckets[-1])
        presence: dict[str, Presence] = {}
        for name, some in (pair for part in parts for pair in part.presence.items()):
            presence[name] = presence.get(name, Presence()).joined(some)
        presence[READABLE] = judge.readable(own, presence.get(READABLE, Presence()))
        result = self._merged(parts, tables)
        learn(
            self._stream,
            index,
            [e if self._is_judged(e) else replace(e, neighbour=True) for e in inputs],
        )
        reaches = [(each.file, self._finder.reach(each.file)) for each in inputs]
        versions = index.digests(reaches, self._buckets, self._request.now)

        # A file's rejects go with the first of the request's buckets that it feeds.
        rejects, before = Rejects(), int(self._request.slices.snaps.searchsorted(lo))
        opens = not before or any(part.whole and part.whole[0] == lo for part in parts)
        fresh = [
            e for e in own if opens or self._request.buckets[before - 1].end <= self._range(e)[0]
        ]
        for found in (*(each.rejects for each in fresh), *(each.strays for each in fresh)):
            rejects.extend(found)
        first = sorted(rejects.first, key=lambda reject: (reject.file, reject.line or 0))
        return replace(
            result,
            rejected=rejects.count,
            rejects=first,
            skipped=[*(s for e in own for s in e.skipped), *self._finder.pattern.folder.skipped()],
            cautions=cautions.found_in(self._stream, (part.choices for part in parts)),
            versions=versions,
            presence=presence,
            span=(self._buckets[0].start, self._buckets[-1].end),
            continues=self._buckets[-1] != self._request.buckets[-1],
            by_age=self._by_age(parts, tables, result.frame) if self._request.ages else None,
        )

    def _by_age(
        self, parts: Sequence[FilePart], tables: Tables, frame: pa.Table
    ) -> by_age.ByAge | None:
        # A part that was kept from an earlier run has the buckets that were recent then.
        now = max([self._request.now, *(part.now for part in parts)])
        if not (buckets := by_age.recent(self._stream, self._buckets, now)):
            return None
        buckets = by_age.newest(buckets, frame, len(self._request.ages))
        first: dict[int, int] = {}
        for snap, time in (pair for part in parts for pair in part.arrived.items()):
            first[snap] = min(time, first.get(snap, time))
        own = tables(parts, ages.slot(buckets[0].snap), ages.slot(buckets[-1].snap + 1) - 1)
        found = ages.frames_by_age(self._stream, buckets, self._request.ages, own)
        return by_age.ByAge(buckets, found, first)

    def _merged(self, parts: Sequence[FilePart], tables: Tables) -> Result:
        stream = self._stream
        if self._request.arrivals:
            counted = arrivals.summed(list(self._by_snap(parts, tables)))
            return Result(counted.rename_columns({SLICE: frames.SNAP}))
        partials = Partials(stream.parsed_metrics, stream.max_series)
        found, rows, nonfinite = [], dict[int, int](), dict[int, int]()
        for totals in map(self._with_winners, self._totals(parts, tables)):
            found.append(partials.frame(totals, np.asarray(totals[SLICE])))
            series = frames.without_totals(totals)
            counts = series[frames.ROWS].to_numpy().astype(np.int64)
            rows |= frames.sums_by_snap(series[SLICE], counts)
            nonfinite |= frames.sums_by_snap(series[SLICE], partials.nonfinite(series))
        frame = pa.concat_tables(found) if found else frames.empty(stream.metrics)
        keyless = {snap: n for part in parts for snap, n in part.keyless.items() if snap in rows}
        return Result(frame, rows, nonfinite=nonfinite, keyless=keyless)

    def _with_winners(self, totals: pa.Table) -> pa.Table:
        """Leave out the buckets that have only rows which `unique_key` displaced."""
        if not self._stream.unique_key:
            return totals
        return _among(
            totals, np.unique(totals[SLICE].to_numpy()[totals[frames.ROWS].to_numpy() > 0])
        )

    def _totals(self, parts: Sequence[FilePart], tables: Tables) -> Iterator[pa.Table]:
        """Yield the merged totals of whole buckets, some at a time."""
        slices = self._slices
        if any(part.whole for part in parts):
            snaps = slices.snaps
            for lot, some in batching.in_lots(self._by_snap(parts, tables), snaps, snaps + 1):
                if own := [_among(table, snaps[lot]) for table in some]:
                    yield concat(own)
            return
        sliced = tables(parts, *slices.edges[[0, -1]].tolist())
        for lot, some in batching.in_lots(sliced, slices.starts, slices.ends):
            buckets = slices if lot == slice(None) else Slices(self._buckets[lot])
            if (totals := by_bucket(self._stream, some, buckets)) is not None:
                yield totals

    def _by_snap(self, parts: Sequence[FilePart], tables: Tables) -> Iterator[pa.Table]:
        """Yield the tables of parts that are by bucket already."""
        snaps = self._slices.snaps
        return (_among(table, snaps) for table in tables(parts, *snaps[[0, -1]].tolist()))

    def _range(self, each: InputFile) -> tuple[int, int]:
        """Return the time whose buckets answer for a file's rejects."""
        period = each.file.period
        if period is None or not self._finder.skips:
            return -NEVER, NEVER
        if each.neighbour:
            return min(period.before, each.extent.first), max(period.after, each.extent.last + 1)
        return period.start, period.end if self._stream.timestamp else period.start + 1

    def _is_judged(self, each: InputFile) -> bool:
        start, end = self._range(each)
        return start < self._buckets[-1].end and end > self._buckets[0].start


def learn(stream: StreamConfig, index: FileIndex, inputs: Iterable[InputFile]) -> None:
    """Remember files' extents, but not where that could keep faults from ever being reported."""
    if not (stream.timestamp or stream.arrival_column):
        return
    extents, counts = [], {}
    for each in inputs:
        file, extent, entry = each.file, each.extent, each.file.entry
        hidden = each.flawed and (each.neighbour or extent.first > extent.last)
        if not each.whole or hidden or (each.blank and (is_fresh(entry) or not file.period)):
            continue
        if not (each.neighbour or each.listed_rows):
            counts[file.location] = Counts(
                entry.size, extent.first, each.rows, each.unreadable, each.unfinished
            )
        if each.unfinished:
            # No version matches, so it is read again though it does not change.
            file = file._replace(entry=entry._replace(version="unfinished"))
        elif ends_badly(each):
            extent = extent._replace(last=max(extent.last, latest_row(file)))
        extents.append((file, extent))
    index.learn(extents, counts)


def _among(table: pa.Table, snaps: Integers) -> pa.Table:
    return table.filter(pc.is_in(table[SLICE], pa.array(snaps)))


def _by_file(inputs: Iterable[InputFile]) -> list[InputFile]:
    """Join what several parts found in one file."""
    files: dict[FileVersion, InputFile] = {}
    for each in inputs:
        if (other := files.setdefault(each.file.entry, each)) is not each:
            files[each.file.entry] = joined = replace(
                each,
                neighbour=other.neighbour and each.neighbour,
                extent=other.extent.joined(each.extent),
                rows=other.rows + each.rows,
                unreadable=other.unreadable + each.unreadable,
                rejects=Rejects(),
                strays=Rejects(),
                whole=other.whole and each.whole,
                flawed=other.flawed or each.flawed,
            )
            for one in (other, each):
                joined.rejects.extend(one.rejects)
                joined.strays.extend(one.strays)
    return list(files.values())
