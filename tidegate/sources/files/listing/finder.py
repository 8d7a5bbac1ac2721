"""Knows which files may feed which buckets."""

from bisect import bisect_right
from collections.abc import Sequence

from tidegate import objects
from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError
from tidegate.rules.policy import Bucket
from tidegate.sources.files.lakes.table import Table
from tidegate.sources.files.listing.dumps import LastDump
from tidegate.sources.files.listing.file_index import NEVER, Extent, FileIndex
from tidegate.sources.files.listing.markers import Markers
from tidegate.sources.files.listing.pattern import File, Pattern, TimeRange
from tidegate.sources.files.listing.periods import MONTH, Period
from tidegate.sources.files.listing.tables import TableOrFiles, View


class Coverage:
    """The time that some buckets cover."""

    def __init__(self, buckets: Sequence[Bucket]) -> None:
        self.spans: list[TimeRange] = []
        for _, start, end in buckets:
            if self.spans and start <= self.spans[-1][1]:
                start = self.spans.pop()[0]
            self.spans.append((start, end))
        self._ends = [end for _, end in self.spans]

    def meet(self, first: int, last: int) -> bool:
        """Whether any of the seconds from `first` to `last` is covered."""
        i = bisect_right(self._ends, first)
        return first <= last and i < len(self.spans) and self.spans[i][0] <= last


class Finder:
    def __init__(self, stream: StreamConfig, index: FileIndex, table: Table | None = None) -> None:
        self.stream, self._index = stream, index
        # Where rows tell their own time, a name's date may be the calendar's or the business day.
        opens = 0 if stream.timestamp and stream.files == "all" else stream.day_start
        zone = stream.timestamp_timezone or stream.timezone
        self._path = TableOrFiles(stream, zone, (opens, stream.day_start), table)
        self.pattern: Pattern = self._path
        if stream.files == "last_dump":
            if not (stream.timestamp or stream.snapshot):
                raise ConfigError(
                    "files: last_dump needs timestamp. For each bucket's newest file, use latest."
                )
            self.pattern = LastDump(stream.path or "", zone)
        self.pattern.folder.facts, self.pattern.folder.format = index, stream.format
        if stream.complete_when and (marker := stream.complete_when.marker):
            self.pattern.folder.is_marker = Markers(stream, marker).is_marker
        if not (stream.timestamp or self.pattern.date_codes or stream.snapshot):
            raise ConfigError("timestamp is required, since the path has no date codes.")
        # With `files: latest`, one stray row must not make a file another period's latest.
        self.has_neighbours = bool(
            self.pattern.date_codes and stream.timestamp and stream.files == "all"
        )

    @property
    def skips(self) -> bool:
        """Whether a few buckets are known by the files' names to need only a few files."""
        codes = self.pattern.date_codes
        return codes is not None and (codes.unit > MONTH or not self.stream.timestamp)

    @property
    def table(self) -> Table | None:
        return self._path.table

    def view(self) -> View | None:
        return self._path.view()

    def find_in(self, view: View, spans: Coverage) -> list[File]:
        """List the files of a table that may have rows in the spans."""
        files = list(map(view.file, view.needed(spans.meet)))
        if self.stream.snapshot:
            return _as_one_bucket(files, *spans.spans[-1])
        self._index.forget_all_but(data.location for data in view.live)
        return [file for file in files if spans.meet(*self.reach(file)[:2])]

    def find(self, spans: Coverage, look_back: bool = False) -> list[File]:
        """List the files that may have rows in the spans, leaving out those known to have none.

        Rows are often written a little after their time, so the next period's files are
        included. Those of the period before were read in their turn, and are remembered if their
        rows reach further. `look_back` lists them too, for a read that has no such past, which is
        every read where a narrow `window` leaves holes.
        """
        if view := self.view():
            return self.find_in(view, spans)
        if self.stream.snapshot:
            return self.all_in(*spans.spans[-1])
        neighbours = self.has_neighbours
        look_back |= self.stream.policy.samples
        files = self.pattern.around(spans.spans, back=neighbours and look_back, ahead=neighbours)
        if self.pattern.date_codes is None:
            self._index.forget_all_but(file.location for file in files)
        elif neighbours:
            files += self._strayed(spans, {file.location for file in files})
        return [file for file in files if spans.meet(*self.reach(file, look_back)[:2])]

    def all_in(self, start: int, end: int) -> list[File]:
        """List a snapshot's files."""
        files = self.pattern.all()
        if not (files or self.stream.allow_empty):
            raise self.pattern.no_match()
        return _as_one_bucket(files, start, end)

    def reach(self, file: File, look_back: bool = False) -> Extent:
        """Return the time that a file may have rows in."""
        known, period = self._index.extent(file), file.period
        if period is None or (known and self.has_neighbours):
            return known or Extent(-NEVER, NEVER)
        if self.has_neighbours:
            near = Extent(period.before, (period.after if look_back else period.end) - 1)
            # A new version may well keep the strays of the old one.
            strays = self._index.strays_of(file.location)
            return near.joined(strays) if strays else near
        last = period.end - 1 if self.stream.timestamp else period.start
        return Extent(period.start, last, known.arrival if known else -NEVER)

    def is_neighbour(self, file: File, spans: Coverage) -> bool:
        return file.period is not None and not spans.meet(file.period.start, file.period.end - 1)

    def _strayed(self, spans: Coverage, listed: set[str]) -> list[File]:
        files, gone = [], []
        for location, extent in self._index.strayed():
            if location not in listed and spans.meet(extent.first, extent.last):
                try:
                    file = self.pattern.match(objects.stat(location))
                except FileNotFoundError:
                    gone.append(location)
                else:
                    files += [file] if file else []
        self._index.forget(gone)
        return files


def _as_one_bucket(files: Sequence[File], start: int, end: int) -> list[File]:
    """Have it seem that each file is named after the bucket."""
    return [file._replace(period=Period(start, start, end, end)) for file in files]
