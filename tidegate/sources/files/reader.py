"""Reads given files for given buckets, by the quickest way that gives the right answer."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from itertools import pairwise

import duckdb
import pyarrow as pa

from tidegate.errors import ConfigError, SourceError
from tidegate.rules.policy import Bucket
from tidegate.sources.files.aggregation.answer import Answer, Goal
from tidegate.sources.files.aggregation.direct import Direct, Footers
from tidegate.sources.files.formats.download import Downloader
from tidegate.sources.files.listing.file_index import Extent, FileIndex
from tidegate.sources.files.listing.finder import Coverage, Finder
from tidegate.sources.files.listing.pattern import File
from tidegate.sources.files.scanning.edge_cache import EdgeCache
from tidegate.sources.files.scanning.projection import Projection
from tidegate.sources.files.scanning.provenance import InputFile
from tidegate.sources.files.scanning.scan import Scan
from tidegate.values import engine
from tidegate.values.spelling import Spellings

MOST_FILES_STUDIED = 200
"""How many other files are searched for a missing column, or for a value that settles a doubt."""


class FileReader:
    def __init__(self, projection: Projection, finder: Finder, index: FileIndex) -> None:
        self._projection, self._stream = projection, projection.stream
        self._finder, self._index = finder, index
        self.footers, self.downloader = Footers(projection), Downloader()

    def answer(
        self,
        buckets: Sequence[Bucket],
        now: float,
        goal: Goal,
        history: bool = False,
        cache: EdgeCache | None = None,
    ) -> Answer:
        """Read the buckets as they are now. `history` says that no earlier read led up to them."""
        spans = Coverage(buckets)
        files = self._finder.find(spans, look_back=history or not self._index.lasting)
        live = self._index.lasting and not history
        inputs = [
            InputFile(
                file, self._finder.is_neighbour(file, spans), live and not self._index.extent(file)
            )
            for file in files
        ]
        answer = self._directly(inputs, buckets, now, goal) or self._by_scan(
            inputs, buckets, now, goal, cache
        )
        self._accept(answer, inputs)
        reaches = [(each.file, self._finder.reach(each.file)) for each in inputs]
        answer.versions = self._index.digests(reaches, buckets, now)
        return answer

    def survey(self, files: Sequence[File]) -> None:
        """Learn the extents of files. One that cannot be read stays unknown."""
        if direct := self.footers.direct(files):
            self._index.learn(pair for pair in direct.extents if not direct.footers[pair[0]].nulls)
            return
        inputs: list[InputFile] = []

        def drain(scan: Scan) -> None:
            inputs[:] = [InputFile(file, neighbour=True) for file in files]
            for _ in scan.batches(inputs, self.downloader):
                pass

        self._settled(drain, [], files)
        self._index.learn(self._extents(inputs))

    def check(self, files: Sequence[File]) -> None:
        """Raise `ConfigError` unless these files, or else the others, fit the settings."""
        scan = Scan(self._projection, [], Spellings(self._index.recall("spellings", {}), {}))

        def problem() -> ConfigError | None:
            return self._problem(scan) or self._nothing_readable(scan)

        self._study(scan, files, lambda: not scan.names or bool(problem()))
        if problem() or (scan.failure and not scan.names):
            self._study(scan, self._others(files), lambda: not scan.names or bool(problem()))
        if error := problem() or (not scan.names and scan.failure):
            raise error
        scan.spellings.verdicts()
        self._keep(scan)

    def _directly(
        self, inputs: Sequence[InputFile], buckets: Sequence[Bucket], now: float, goal: Goal
    ) -> Answer | None:
        stream = self._stream
        if (stream.files == "latest" and len(inputs) > 1) or (
            goal == "arrivals" and not stream.arrival_column
        ):
            return None
        direct = self.footers.direct([each.file for each in inputs])
        if direct is None:
            return None
        answer, needed = Answer(self._projection, goal, now), _own(direct, inputs).within(buckets)
        try:
            with engine.connect() as connection:
                answer.add(connection, needed.builder(connection), buckets)
                answer.rows, answer.rejects = needed.rows, needed.rejects(connection)
        except (ConfigError, duckdb.Error, pa.ArrowException, OSError):
            # A scan may cope where DuckDB does not, and otherwise names the file at fault.
            return None
        direct.verify()
        for each in inputs:
            footer = direct.footers[each.file]
            each.extent, each.whole, each.flawed = footer.extent, True, footer.nulls
        return answer

    def _by_scan(
        self,
        inputs: list[InputFile],
        buckets: Sequence[Bucket],
        now: float,
        goal: Goal,
        cache: EdgeCache | None,
    ) -> Answer:
        answer = Answer(self._projection, goal, now)

        def add(scan: Scan, some: Sequence[InputFile], among: Sequence[Bucket]) -> None:
            scan.retarget(among)
            answer.add_scanned(scan.batches(some, self.downloader, cache=cache), among, scan.places)
            answer.rows += scan.rows
            answer.rejects.extend(scan.rejects)
            answer.strays.extend(scan.strays)

        def run(scan: Scan) -> None:
            nonlocal answer
            answer = Answer(self._projection, goal, now)
            inputs[:] = [InputFile(each.file, each.neighbour, each.late) for each in inputs]
            if self._stream.files == "all":
                add(scan, inputs, buckets)
            elif self._stream.timestamp:
                left = {bucket.snap: bucket for bucket in buckets}
                for each in sorted(inputs, key=_recency, reverse=True):
                    first, last, _ = self._finder.reach(each.file)
                    if among := [b for b in left.values() if b.start <= last and b.end > first]:
                        add(scan, [each], among)
                        for bucket, touched in zip(among, scan.touched, strict=True):
                            if touched:
                                del left[bucket.snap]
            else:
                for winners, theirs in _latest_by_period(inputs, buckets):
                    add(scan, winners, theirs)

        self._settled(run, buckets, [each.file for each in inputs])
        return answer

    def _settled(
        self, run: Callable[[Scan], None], buckets: Sequence[Bucket], files: Sequence[File]
    ) -> None:
        """Run a scan, and run it again if the values overturn what it took them to mean."""
        remembered, settled = self._index.recall("spellings", {}), dict[str, str]()
        for _ in range(3):
            scan = Scan(self._projection, buckets, Spellings(remembered, settled))
            run(scan)
            if self._problem(scan):
                self._study(scan, self._others(files), lambda: bool(self._problem(scan)))  # noqa: B023
            if problem := self._problem(scan):
                raise problem
            if scan.spellings.guessed_right():
                self._keep(scan)
                return
            settled = scan.spellings.verdicts()
            remembered = scan.spellings.lessons() | remembered
        raise SourceError("The files' spelling of dates or numbers changed while they were read.")

    def _study(self, scan: Scan, files: Sequence[File], unsettled: Callable[[], bool]) -> None:
        scan.retarget([])
        inputs = [InputFile(file, neighbour=True) for file in files]
        with closing(scan.batches(inputs, self.downloader, sampling=True)) as batches:
            for _ in batches:
                if not unsettled():
                    return

    def _others(self, read: Sequence[File]) -> list[File]:
        """Return other files of the stream: the last, the first, and some of those between."""
        done = {file.location for file in read}
        files = [file for file in self._finder.pattern.all() if file.location not in done]
        step = -(-len(files) // MOST_FILES_STUDIED) or 1
        return list(dict.fromkeys([*files[-1:], *files[:1], *files[::-step]]))

    def _problem(self, scan: Scan) -> ConfigError | None:
        alone = self._finder.pattern.is_one_file
        return scan.problem(set() if alone else set(self._index.recall("columns", [])))

    def _nothing_readable(self, scan: Scan) -> ConfigError | None:
        for name, complaint in scan.unreadable.items():
            if name not in scan.readable and self._stream.max_rejected < 1:
                advice = self._advice(complaint)
                return ConfigError(f"{complaint}, nor can any other value of it be read.{advice}")
        return None

    def _keep(self, scan: Scan) -> None:
        columns = sorted({*self._index.recall("columns", []), *scan.seen})
        self._index.keep(columns=columns, spellings=scan.spellings.lessons())

    def _accept(self, answer: Answer, inputs: Sequence[InputFile]) -> None:
        rejects, most = answer.rejects, self._stream.max_rejected
        if rejects.count and rejects.count / answer.rows > most:
            file, line, reason = min(
                ((r.file, r.line or 0, r.reason) for r in rejects.first), key=lambda r: r[:2]
            )
            # A few odd rows, such as a line of totals, say nothing against the format.
            advice = self._advice(reason) if 2 * rejects.count >= answer.rows else ""
            raise SourceError(
                f"{rejects.count:,} of {answer.rows:,} rows cannot be read, and max_rejected is "
                f"{most:g}. The first is in {file}{f', line {line}' if line else ''}: {reason}."
                f"{advice or ' Mend the rows, or raise max_rejected.'}"
            )
        self._index.learn(self._extents(inputs))

    def _extents(self, inputs: Sequence[InputFile]) -> Iterable[tuple[File, Extent]]:
        if not (self._stream.timestamp or self._stream.arrival_column):
            return
        for each in inputs:
            # Remembering these could keep their faults from ever being reported.
            hides_faults = each.flawed and (each.neighbour or each.extent.first > each.extent.last)
            if each.whole and not hides_faults:
                yield each.file, each.extent

    def _advice(self, reason: str) -> str:
        if reason.endswith("is not a timestamp"):
            if format := self._stream.timestamp_format:
                return f" Check timestamp_format, which is {format!r}."
            return " Set timestamp_format to a strftime pattern, epoch_s, epoch_ms or excel."
        return ""


def _own(direct: Direct, inputs: Sequence[InputFile]) -> Direct:
    """Leave out the neighbours: the rows of files that DuckDB reads lie in their own periods."""
    own = {v.file: direct.footers[v.file] for v in inputs if not v.neighbour}
    return Direct(direct.projection, own) if own else direct


def _recency(each: InputFile) -> tuple[int, float, str]:
    file = each.file
    return file.period.start if file.period else 0, file.entry.modified, file.location


def _latest_by_period(
    inputs: Sequence[InputFile], buckets: Sequence[Bucket]
) -> Iterable[tuple[list[InputFile], Sequence[Bucket]]]:
    """Choose each bucket's file. Buckets that overlap cannot share a query."""
    ordered = sorted(inputs, key=_recency)
    starts = [each.period.start for each in ordered]
    chosen = [
        (ordered[i], bucket)
        for bucket in buckets
        if (i := bisect_left(starts, bucket.end) - 1) >= 0 and starts[i] >= bucket.start
    ]
    if any(a.end > b.start for a, b in pairwise(buckets)):
        return [([each], [bucket]) for each, bucket in chosen]
    return [([each for each, _ in chosen], buckets)]
