"""Reads one part of a stream's files into partial totals."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import TypeVar

import pyarrow as pa

from tidegate.metrics.slices import Slices, ends
from tidegate.rules.policy import Bucket
from tidegate.sources import by_age
from tidegate.sources.files.aggregation import arrivals
from tidegate.sources.files.aggregation.ages import AgeTally
from tidegate.sources.files.aggregation.buckets import by_bucket
from tidegate.sources.files.aggregation.exact import Exact
from tidegate.sources.files.aggregation.tally import Tally
from tidegate.sources.files.aggregation.winners import Winners, apart
from tidegate.sources.files.formats.pieces import MOST_REJECTS
from tidegate.sources.files.listing.dumps import require_unchanged
from tidegate.sources.files.listing.finder import Finder
from tidegate.sources.files.planning import FilePart
from tidegate.sources.files.scanning.projection import Projection
from tidegate.sources.files.scanning.provenance import InputFile
from tidegate.sources.files.scanning.scan import Rows, Scan
from tidegate.sources.parts import Request
from tidegate.sources.spill import Spill

_Reduced = tuple[Rows, pa.Table]
T = TypeVar("T")


class PartReader:
    """A whole part's totals, and arrivals, are by bucket already: their `slice` is the snap."""

    def __init__(
        self, projection: Projection, finder: Finder, request: Request, scan: Scan, totals: Spill
    ) -> None:
        self._projection, self._stream, self._finder = projection, projection.stream, finder
        self._request, self._scan, self._totals = request, scan, totals
        self._keyless: dict[int, int] = {}
        self._arrived: dict[int, int] = {}

    def read(self, part: FilePart) -> FilePart:
        inputs, request, scan = [each.unread() for each in part.inputs], self._request, self._scan
        reach = [part.first, part.last]
        if part.whole:
            lo = bisect_left(request.buckets, part.whole[0], key=attrgetter("snap"))
            hi = bisect_right(request.buckets, part.whole[1], key=attrgetter("snap"))
            self._whole(inputs, request.buckets[lo:hi])
            reach += [s for e in inputs if e.beyond.first <= e.beyond.last for s in e.beyond[:2]]
        elif request.arrivals:
            self._finished(inputs, request.buckets)
            reach += [request.buckets[0].start, request.buckets[-1].end]
        else:
            tally = Tally(self._projection, request.slices, self._totals)
            self._feed(inputs, request.buckets, request.slices, tally.reduced, tally.add)
            tally.flush()
            for table in self._totals.tables(last=request.buckets[-1].end):
                # Only rows that strayed widen it: a slice may start before the rows in it.
                first, last = ends(table)
                edges = request.slices.edges
                reach += [
                    min(part.first, int(edges[edges.searchsorted(first) + 1]) - 1),
                    max(part.last, last),
                ]
        if self._stream.files == "last_dump":
            for each in part.inputs:
                require_unchanged(each.file.entry)
        _thin_rejects(inputs)
        lacking = self._projection.settings.keys() - scan.seen
        return replace(
            part,
            done=True,
            first=min(reach),
            last=max(reach),
            inputs=inputs,
            now=request.now,
            seen=sorted(scan.seen),
            names=list(scan.names)[: None if lacking else 1],
            choices=scan.spellings.choices,
            presence=scan.presence,
            keyless=self._keyless,
            ages=request.ages,
            arrived=self._arrived,
        )

    def _whole(self, inputs: Sequence[InputFile], buckets: Sequence[Bucket]) -> None:
        if self._stream.files != "latest":
            self._finished(inputs, buckets)
        elif self._stream.timestamp:
            left = {bucket.snap: bucket for bucket in buckets}
            for each in sorted(inputs, key=attrgetter("file.recency"), reverse=True):
                first, last, _ = self._finder.reach(each.file)
                if among := [b for b in left.values() if b.start <= last and b.end > first]:
                    self._finished([each], among)
                    for bucket, touched in zip(among, self._scan.touched, strict=True):
                        if touched:
                            del left[bucket.snap]
        else:
            for winners, theirs in _latest_by_period(inputs, buckets):
                self._finished(winners, theirs)

    def _finished(self, inputs: Sequence[InputFile], buckets: Sequence[Bucket]) -> None:
        """Add the totals of buckets that no other file feeds."""
        slices = Slices(buckets)
        if self._request.arrivals:
            self._scan.feed(inputs, slices, partial(arrivals.counted, slices), self._totals.add)
            return
        if (keys := self._scan.keys) is None:
            with self._aggregating(buckets) as (reduce, add):
                self._feed(inputs, buckets, slices, reduce, add)
            return
        with (
            self._aggregating(apart(buckets)) as (reduce, add),
            closing(Winners(self._projection, buckets, reduce, add)) as winners,
        ):
            self._feed(inputs, buckets, slices, winners.candidates, winners.add)
            keys.confirm()
            winners.flush()
            self._keyless |= winners.keyless()

    def _feed(
        self,
        inputs: Sequence[InputFile],
        buckets: Sequence[Bucket],
        slices: Slices,
        reduce: Callable[[Rows], T],
        add: Callable[[T], None],
    ) -> None:
        """Do as `Scan.feed` does, and total the same rows by age if the request asks."""
        ages, now = self._request.ages, self._request.now
        if not (ages and (recent := by_age.recent(self._stream, buckets, now))):
            self._scan.feed(inputs, slices, reduce, add)
            return
        with closing(AgeTally(self._projection, slices, recent, ages, self._totals)) as aged:

            def add_both(batch: tuple[Rows, T]) -> None:
                add(batch[1])
                aged.add(batch[0])

            self._scan.feed(inputs, slices, lambda rows: (rows, reduce(rows)), add_both)
            self._arrived |= aged.flush()

    @contextmanager
    def _aggregating(
        self, buckets: Sequence[Bucket]
    ) -> Iterator[tuple[Callable[[Rows], _Reduced], Callable[[_Reduced], None]]]:
        """Lend what `Scan.feed` takes, and then add the totals of the buckets."""
        slices = Slices(buckets)
        with closing(Spill()) as sliced, closing(Exact(self._projection, slices)) as exact:
            tally = Tally(self._projection, slices, sliced)

            def add(batch: _Reduced) -> None:
                exact.add(batch[0], batch[0].won)
                tally.add(batch[1])

            yield lambda rows: (rows, tally.reduced(rows)), add
            tally.flush()
            for lot in (Slices(buckets[positions]) for positions in exact.lots()):
                tables = sliced.tables(*lot.edges[[0, -1]].tolist())
                if (totals := by_bucket(self._stream, tables, lot)) is not None:
                    self._totals.add(exact.finished(totals, lot))


def _thin_rejects(inputs: Sequence[InputFile]) -> None:
    """Keep the part's first examples, and then one of each file."""
    room = 2 * MOST_REJECTS
    for rejects in (found for each in inputs for found in (each.rejects, each.strays)):
        del rejects.first[max(1, room) :]
        room -= len(rejects.first)


def _latest_by_period(
    inputs: Sequence[InputFile], buckets: Sequence[Bucket]
) -> Iterable[tuple[list[InputFile], Sequence[Bucket]]]:
    """Choose each bucket's file. Buckets that overlap cannot share a scan."""
    ordered = sorted(inputs, key=attrgetter("file.recency"))
    starts = [each.period.start for each in ordered]
    chosen = [
        (ordered[i], bucket)
        for bucket in buckets
        if (i := bisect_left(starts, bucket.end) - 1) >= 0 and starts[i] >= bucket.start
    ]
    if any(a.end > b.start for a, b in pairwise(buckets)):
        return [([each], [bucket]) for each, bucket in chosen]
    return [([each for each, _ in chosen], buckets)]
