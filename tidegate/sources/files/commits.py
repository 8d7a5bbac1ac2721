"""What a table's log says of its buckets: which have changed, and when their rows arrived."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tidegate import frames, objects
from tidegate.errors import ConfigError, SourceError
from tidegate.metrics.slices import SLICE, Slices
from tidegate.objects import Changed
from tidegate.rules.policy import Bucket
from tidegate.rules.spans import Span
from tidegate.sources.base import Arrivals, Changes
from tidegate.sources.cells import Cells
from tidegate.sources.files.aggregation import arrivals
from tidegate.sources.files.lakes.table import Commit, DataFile
from tidegate.sources.files.listing.file_index import NEVER, FileIndex
from tidegate.sources.files.listing.pattern import File
from tidegate.sources.files.listing.tables import View
from tidegate.sources.files.scanning.opening import Opener
from tidegate.sources.files.scanning.projection import Projection
from tidegate.sources.files.scanning.provenance import InputFile
from tidegate.sources.files.scanning.scan import Scan
from tidegate.sources.parts import Request
from tidegate.values.arrays import Mask
from tidegate.values.spelling import Spellings, guessed_right

_MEMORY = "snapshot"


class Commits:
    def __init__(self, view: View, index: FileIndex) -> None:
        self._view, self._index, self._stream = view, index, view.stream

    def unchanged(self, read: Mapping[Bucket, str]) -> dict[int, str]:
        buckets, now = list(read), self._view.version
        commits, places = self._since(set(read.values()))
        slices, same = Slices(buckets), np.array([was in places for was in read.values()])
        next_commits = np.array([places.get(was, len(commits)) for was in read.values()])
        for n, commit in enumerate(commits):
            if commit.kind == "compaction" or not (earlier := next_commits <= n).any():
                continue
            if not commit.complete:
                same &= ~earlier
            for data in _changed(commit):
                doubted = earlier & same & self._reached([data], slices)
                if doubted.sum() > 1:
                    doubted &= self._with_rows(data, slices)
                same &= ~doubted
        return {bucket.snap: now for bucket, kept in zip(buckets, same, strict=True) if kept}

    def changes(self, wanted: Span, memory: Mapping[str, str]) -> Changes:
        after = dict.fromkeys(memory) | {_MEMORY: self._view.version}
        commits, places = self._since({was := memory.get(_MEMORY, "")})
        commits = [commit for commit in commits if commit.kind != "compaction"]
        ranges = [self._view.seconds(data) for commit in commits for data in _changed(commit)]
        if was not in places or not all(ranges) or not all(commit.complete for commit in commits):
            return Changes([wanted], after)
        runs = (Span(first, last + 1) for first, last in filter(None, ranges))
        return Changes(Cells(self._stream.policy).meeting(runs, wanted), after)

    def arrivals(self, buckets: Sequence[Bucket], now: float) -> Arrivals:
        """Leave out the buckets that have rows whose first commit can no longer be told."""
        slices, request = Slices(buckets), Request([buckets], now, history=True, arrivals=True)
        files, unknown = [], []
        for data, time in self._as_written():
            if self._reached([data], slices).any():
                if time is None:
                    unknown.append(data)
                else:
                    files.append((data, time))
        with objects.Requests() as pool:
            there = list(pool.map(objects.exists, (data.location for data, _ in files)))
        unknown += [data for (data, _), kept in zip(files, there, strict=True) if not kept]
        inputs = [
            self._view.file(replace(data, deleted=None), time)
            for (data, time), kept in zip(files, there, strict=True)
            if kept
        ]
        table, _ = self._counted(self._view, inputs, request)
        known = slices.snaps[~self._reached(unknown, slices)]
        table = table.filter(np.isin(table[SLICE].to_numpy(), known))
        return Arrivals(table.rename_columns({SLICE: frames.SNAP}), "the table's commit times")

    def _since(self, versions: Collection[str]) -> tuple[Sequence[Commit], dict[str, int]]:
        """Return later commits, and by each version that they lead on from, the next's place."""
        view, prefix = self._view, f"{self._view.meaning} "
        ids = {each.removeprefix(prefix) for each in versions if each.startswith(prefix)}
        older = ids - {view.snapshot.id}
        commits = view.snapshot.commits(view.time, older) if older else []
        parents = [*(commit.parent for commit in commits), view.snapshot.id]
        return commits, {f"{prefix}{id}": n for n, id in enumerate(parents) if id in ids}

    def _as_written(self) -> Iterator[tuple[DataFile, float | None]]:
        """Yield the files that brought the live rows, with the time of each if it is known.

        Compactions and deletes are undone, since what they wrote had arrived before.
        """
        commits = self._view.snapshot.commits(self._view.time, None)
        files = {data.location: data for data in self._view.live}
        for commit in reversed(commits):
            removed = {data.location: data for data in commit.removed}
            new = {data.location for data in commit.added} - removed.keys()
            if commit.kind == "write":
                yield from ((files.pop(location), commit.time) for location in new & files.keys())
            elif new and new <= files.keys():
                files |= removed
                for location in new:
                    del files[location]
        yield from ((data, None) for data in files.values())

    def _reached(self, files: Sequence[DataFile], slices: Slices) -> Mask:
        """Return the buckets that the log allows these files to have rows in."""
        ranges = [self._view.seconds(data) or (-NEVER, NEVER) for data in files]
        firsts, lasts = np.sort(np.array(ranges, np.int64).reshape(-1, 2), axis=0).T
        reached: Mask = firsts.searchsorted(slices.ends) > lasts.searchsorted(slices.starts)
        return reached

    def _with_rows(self, data: DataFile, slices: Slices) -> Mask:
        """Go by a file's times, since late rows may be months apart. If it is gone, take all."""
        plain = {"metrics": ["row_count"], "dimensions": [], "totals": False, "checks": {}}
        stream = self._stream.changed(**plain, where=None, unique_key=[], detect=None)
        view = View(stream, self._view.name, self._view.snapshot)
        buckets = [*map(Bucket, *(a.tolist() for a in (slices.snaps, slices.starts, slices.ends)))]
        try:
            file = view.file(replace(data, deleted=None))
            table, sure = self._counted(view, [file], Request([buckets], NEVER, arrivals=True))
        except (Changed, SourceError, ConfigError):
            return np.ones(len(buckets), bool)
        return np.isin(slices.snaps, table[SLICE].to_numpy()) | (not sure)

    def _counted(
        self, view: View, files: Sequence[File], request: Request
    ) -> tuple[pa.Table, bool]:
        """Count rows by bucket and arrival, and say whether their spelling left no doubt."""
        projection, tables = Projection(view.stream), list[pa.Table]()
        spellings = Spellings(self._index.recall("spellings", {}), {})
        with closing((opener := Opener(projection)).downloader):
            Scan(projection, opener, spellings, request).feed(
                list(map(InputFile, files)),
                request.slices,
                lambda rows: arrivals.counted(request.slices, rows),
                tables.append,
            )
        sure = not spellings.doubt() and guessed_right(spellings.choices, spellings.verdicts())
        return arrivals.summed(tables), sure


def _changed(commit: Commit) -> list[DataFile]:
    return list({data.location: data for data in (*commit.removed, *commit.added)}.values())
