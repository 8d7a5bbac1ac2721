"""Divides a read of files into parts, from one listing."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import count, groupby
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter

from tidegate import objects
from tidegate.objects import Changed, FileVersion
from tidegate.rules.policy import Bucket
from tidegate.rules.presence import Presence
from tidegate.sources import by_age
from tidegate.sources.files.formats import ranged
from tidegate.sources.files.listing.file_index import NEVER, Extent, FileIndex
from tidegate.sources.files.listing.finder import Coverage, Finder
from tidegate.sources.files.listing.pattern import File
from tidegate.sources.files.scanning.opening import Opener
from tidegate.sources.files.scanning.provenance import InputFile
from tidegate.sources.parts import Part, Request
from tidegate.values.spelling import Ambiguity

SMALLEST_PART_BYTES = 16 * 2**20
LARGEST_PART_BYTES = 128 * 2**20
FILE_BYTES = 64 * 2**10
"""What opening a file costs, as so many bytes of reading it."""

_PARTS_WANTED = 16
_WORTH_A_FOOTER = 2**20
_MOST_REREAD = 1.25
_ANY_TIME = Extent(-NEVER, NEVER)


@dataclass(frozen=True)
class FilePart(Part):
    """Stores hold these while a read is under way, so a new field needs a default."""

    inputs: list[InputFile] = field(default_factory=list)
    whole: tuple[int, int] | None = None
    """The first and the last snap of the buckets that it finishes by itself, if it does."""
    settled: dict[str, str] = field(default_factory=dict)
    """The spellings to go by, once other parts have shown that its guess was wrong."""
    now: float = 0
    seen: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    choices: dict[str, Ambiguity] = field(default_factory=dict)
    presence: dict[str, Presence] = field(default_factory=dict)
    """With the four before it, what its scan found."""
    keyless: dict[int, int] = field(default_factory=dict)
    """As in `Result`."""
    version: str = ""
    """Of a table's files: that of the snapshot which listed them."""
    ages: tuple[int, ...] = ()
    """Those at which it also has the totals of the buckets that were recent at `now`."""
    arrived: dict[int, int] = field(default_factory=dict)
    """As `ByAge.first`."""

    @property
    def place(self) -> str:
        return f"{self.order[0]!a} {self.order[1][:1]}"

    @property
    def modified(self) -> float:
        if self.version:
            # A file's time says nothing of when its table lost rows.
            return super().modified
        return max((each.file.entry.modified for each in self.inputs), default=-NEVER)

    @property
    def order(self) -> tuple[str, list[int]]:
        """Parts are merged in the order of their files, whoever read them and when."""
        return next(((each.file.location, each.groups or []) for each in self.inputs), ("", []))


@cache
def codec() -> TypeAdapter[FilePart]:
    return TypeAdapter(FilePart)


class _Unit(NamedTuple):
    """A file or a row group, and the seconds that it may feed."""

    file: File
    groups: list[int] | None
    size: int
    first: int
    last: int


class Planner:
    def __init__(self, request: Request, finder: Finder, index: FileIndex, opener: Opener) -> None:
        self._request, self._finder, self._index, self._opener = request, finder, index, opener
        self._stream, self._spans = finder.stream, Coverage(request.buckets)
        self._look_back = request.history or not index.lasting
        self._names = (f"{key}-{n:06}" for key in [uuid.uuid4().hex[:8]] for n in count())
        self._committed: dict[str, float] = {}

    def parts(self, done: Sequence[FilePart]) -> list[FilePart]:
        if (view := self._finder.view()) is None:
            return self._parts(self._finder.find(self._spans, self._look_back), done)
        request, stream = self._request, self._stream
        if (
            request.ages
            and not stream.arrival_column
            and by_age.recent(stream, request.buckets[-1:], request.now)
        ):
            self._committed = view.appended()
        parts = self._parts(self._finder.find_in(view, self._spans), done)
        # Buckets with no files need a version too, or every audit would read them.
        for first, last in ((chunk[0].start, chunk[-1].end - 1) for chunk in self._request.chunks):
            if not any(part.first <= last and part.last >= first for part in parts):
                parts.append(FilePart(next(self._names), first, last))
        return [part if part.done else replace(part, version=view.version) for part in parts]

    def _parts(self, files: Sequence[File], done: Sequence[FilePart]) -> list[FilePart]:
        stream = self._stream
        bounded = self._request.arrivals or all(m.formula.bounded for m in stream.measured_metrics)
        keyed = stream.unique_key and not self._request.arrivals
        if stream.files == "latest" or keyed or not bounded:
            return list(self._by_time(files))
        listed = {file.location: file.entry for file in files}
        kept = [part for part in done if self._still_holds(part, listed)]
        taken: dict[FileVersion, set[int] | None] = {}
        for each in (each for part in kept for each in part.inputs):
            before = taken.get(each.file.entry) or set()
            taken[each.file.entry] = None if each.groups is None else before.union(each.groups)
        left = [file for file in files if taken.get(file.entry, ()) is not None]
        return [*kept, *self._by_size(self._units(left, taken))]

    def _still_holds(self, part: FilePart, listed: dict[str, FileVersion]) -> bool:
        """Whether reading a part again would give the same for these buckets."""
        for each in part.inputs:
            if (entry := listed.get(each.file.location)) is None:
                mattered = self._spans.meet(*each.extent[:2]) or each.rejects.count
                if mattered or self._stream.files == "last_dump":
                    return False
            elif entry != each.file.entry:
                return False
            nows = {part.now, self._request.now}
            if len(nows) > 1 and each.extent.arrival > min(nows):
                return False
        alike = part.whole is None and part.ages == self._request.ages
        return alike and self._spans.meet(part.first, part.last)

    def _units(
        self, files: Sequence[File], taken: dict[FileVersion, set[int] | None]
    ) -> list[_Unit]:
        """Go by footers where that pays: to split a file, or to learn which chunks it feeds."""
        finder, surveys = self._finder, self._opener.surveys
        total = sum(file.entry.size + FILE_BYTES for file in files)

        def pays(file: File) -> bool:
            size, remote = file.entry.size, objects.is_remote(file.location)
            if size <= ranged.SMALL_FILE_BYTES:
                return False
            if file.entry in taken or size > SMALLEST_PART_BYTES:
                return True
            cheap = size > _WORTH_A_FOOTER or not remote
            return cheap and not finder.skips and total > SMALLEST_PART_BYTES

        asked = [file for file in files if surveys.is_parquet(file) and pays(file)]
        found = dict(zip(asked, map(surveys.of, asked, self._opener.footers(asked)), strict=True))
        # Not dated files, whose late rows are known by their being new.
        plain = [(file, s.extent) for file, s in found.items() if s and s.plain and not file.period]
        self._index.learn(plain)
        units, look_back = [], self._look_back or self._stream.policy.samples
        for file in files:
            # `max_rejected` is judged over all the files that a chunk may need.
            reach = finder.reach(file, look_back) if finder.skips else _ANY_TIME
            if (survey := found.get(file)) is None:
                if file.entry in taken:
                    raise Changed(f"{file.location} changed while it was read")
                units.append(_Unit(file, None, file.entry.size + FILE_BYTES, *reach[:2]))
                continue
            needed = survey.needed(file, self._request.slices)
            if not needed and self._spans.meet(*survey.extent[:2]) and file.entry not in taken:
                # It has no rows in the buckets, but is among the files that they are versioned by.
                units.append(_Unit(file, [], FILE_BYTES, *survey.extent[:2]))
            for n in sorted(set(needed) - (taken.get(file.entry) or set())):
                extent = survey.groups[n].extent
                if not (survey.plain and extent):
                    extent = reach
                elif file.period:
                    # It may have strays to report, with its own period's buckets.
                    extent = extent if self._spans.meet(*extent[:2]) else extent.joined(reach)
                units.append(_Unit(file, [n], survey.groups[n].size + 1, *extent[:2]))
        return units

    def _by_size(self, units: list[_Unit]) -> Iterator[FilePart]:
        """Give each unit to the first chunk that it may feed, and cut each chunk's into parts."""
        ends = np.array([chunk[-1].end for chunk in self._request.chunks])
        owners = ends.searchsorted([unit.first for unit in units], "right")
        total = sum(unit.size for unit in units)
        size = min(max(total / _PARTS_WANTED, SMALLEST_PART_BYTES), LARGEST_PART_BYTES)
        for _, positions in groupby(owners.argsort(kind="stable"), owners.__getitem__):
            own = [units[i] for i in positions]
            sizes = np.array([unit.size for unit in own])
            each = sizes.sum() / max(1, round(sizes.sum() / size))
            numbers = ((sizes.cumsum() - sizes / 2) // each).tolist()
            for _, pairs in groupby(zip(numbers, own, strict=True), lambda pair: pair[0]):
                some = [unit for _, unit in pairs]
                first, last = min(u.first for u in some), max(u.last for u in some)
                yield FilePart(
                    next(self._names), first, last, inputs=self._inputs(some, self._spans)
                )

    def _by_time(self, files: Sequence[File]) -> Iterator[FilePart]:
        """Give each part a run of chunks with all their files: the shortest that rereads little."""
        chunks = self._request.chunks
        if not (units := self._units(files, {})):
            return
        sizes, firsts, lasts = np.array([unit[2:] for unit in units], np.int64).T
        for length in (2**n for n in count()):
            runs = [chunks[i : i + length] for i in range(0, len(chunks), length)]
            starts, ends = np.array([(run[0][0].start, run[-1][-1].end) for run in runs]).T
            lo, hi = ends.searchsorted(firsts, "right"), starts.searchsorted(lasts, "right")
            if (sizes * (hi - lo)).sum() <= _MOST_REREAD * sizes.sum():
                break
        for n, run in enumerate(runs):
            some = [units[i] for i in np.flatnonzero((lo <= n) & (n < hi))]
            # Rows may have strayed into a run that has no file of its own.
            if some or self._finder.has_neighbours:
                buckets: list[Bucket] = [bucket for chunk in run for bucket in chunk]
                inputs = self._inputs([u._replace(groups=None) for u in some], Coverage(buckets))
                (lowest, start, _), (highest, _, end) = buckets[0], buckets[-1]
                name = next(self._names)
                yield FilePart(name, start, end - 1, inputs=inputs, whole=(lowest, highest))

    def _inputs(self, units: Sequence[_Unit], spans: Coverage) -> list[InputFile]:
        inputs = []
        for file, same in groupby(units, lambda unit: unit.file):
            groups = [unit.groups for unit in same]
            late = not self._look_back and not self._index.extent(file)
            numbers = None if groups[0] is None else [n for some in groups for n in some or ()]
            each = InputFile(file, self._finder.is_neighbour(file, spans), late, numbers)
            each.before = self._index.last_read(file.location)
            each.committed = self._committed.get(file.location)
            inputs.append(each)
        return inputs
