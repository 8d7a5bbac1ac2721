"""The source of a stream that has a `path`."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import TypeVar

import duckdb

from tidegate import objects
from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError, SourceError
from tidegate.objects import Changed
from tidegate.rules.policy import Bucket
from tidegate.sources.base import Arrivals, Result, Source, SourceState
from tidegate.sources.files.aggregation.answer import Answer
from tidegate.sources.files.formats.pieces import Rejects
from tidegate.sources.files.listing.file_index import FileIndex
from tidegate.sources.files.listing.finder import Coverage, Finder
from tidegate.sources.files.listing.pattern import File
from tidegate.sources.files.listing.periods import MONTH
from tidegate.sources.files.reader import FileReader
from tidegate.sources.files.scanning.edge_cache import EdgeCache
from tidegate.sources.files.scanning.projection import Projection
from tidegate.values import engine
from tidegate.values.where import column_uses

_PAUSES = (0.05, 0.2, 0.5)
"""The waits before starting over, when a file changed during a read."""

T = TypeVar("T")


@dataclass
class _Plan:
    """The buckets that `prepare` announced and that are still to be read."""

    left: set[Bucket]
    now: float
    by_chunk: bool | None = None
    answer: Answer | None = None
    cache: EdgeCache = field(default_factory=EdgeCache)


class FileSource(Source):
    def __init__(self, stream: StreamConfig, state: SourceState | None = None) -> None:
        super().__init__(stream)
        self._projection, self._index = Projection(stream), FileIndex(stream, state)
        self._plan: _Plan | None = None

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self.stream, self._index)

    @cached_property
    def _reader(self) -> FileReader:
        try:
            "".encode(self.stream.encoding or "utf-8")
        except LookupError:
            advice = "Use a name such as utf-8, cp1252 or shift_jis."
            raise ConfigError(f"encoding: there is no {self.stream.encoding!r}. {advice}") from None
        if self.stream.where:
            column_uses(self.stream.where)
        return FileReader(self._projection, self._finder, self._index)

    def check(self) -> None:
        self._steadily(self._check)

    def prepare(self, buckets: Sequence[Bucket], now: float) -> None:
        self._drop_plan()
        self._plan = _Plan(set(buckets), now)

    def read(self, buckets: Sequence[Bucket], now: float) -> Result:
        plan = self._plan
        if plan is None or plan.now != now or not plan.left.issuperset(buckets):
            answer = self._steadily(lambda: self._reader.answer(buckets, now, "metrics"))
            return _result(answer, buckets)
        answer = plan.answer or self._steadily(lambda: self._planned(plan, buckets))
        result = _result(answer, buckets)
        plan.left.difference_update(buckets)
        if not plan.left:
            self._drop_plan()
        return result

    def explain(self, buckets: Sequence[Bucket], now: float) -> str:
        stream, pattern = self.stream, self._finder.pattern
        if stream.files == "all" and not objects.is_remote(pattern.shown):
            with suppress(SourceError, ConfigError, duckdb.Error), engine.connect() as connection:
                if direct := self._reader.footers.direct(self._files(buckets)):
                    return direct.within(buckets).builder(connection, 3).read(buckets, now).sql
        aliases = (self._projection.numbers, self._projection.digits, self._projection.texts)
        remarks = [
            f"{engine.RELATION}: the readable rows of {pattern.shown}",
            *([f"that pass: {stream.where}"] if stream.where else []),
            f"tg_time: {stream.timestamp or 'the start of the period in the path'}",
            *(f"{alias}: {name}" for some in aliases for name, alias in some.items()),
        ]
        query = self._projection.builder(bool(stream.arrival_column)).read(buckets, now)
        return "".join(f"-- {' '.join(remark.split())}\n" for remark in remarks) + query.sql

    def estimate(self, buckets: Sequence[Bucket]) -> int:
        spans = Coverage(buckets)
        own = (file for file in self._files(buckets) if not self._finder.is_neighbour(file, spans))
        return sum(file.entry.size for file in own)

    def versions(self, buckets: Sequence[Bucket]) -> Mapping[int, str]:
        def digest() -> Mapping[int, str]:
            files = self._finder.find(Coverage(buckets), look_back=True)
            unknown = [file for file in files if not self._index.extent(file)]
            if unknown and (self.stream.timestamp or self.stream.arrival_column):
                self._reader.survey(unknown)
            reaches = [(file, self._finder.reach(file)) for file in files]
            return self._index.digests(reaches, buckets, inf)

        return self._steadily(digest)

    def arrivals(self, buckets: Sequence[Bucket], now: float) -> Arrivals:
        answer = self._steadily(lambda: self._reader.answer(buckets, now, "arrivals", history=True))
        column = self.stream.arrival_column
        evidence = f"the column {column}" if column else "the files' modification times"
        return Arrivals(answer.spill.take([bucket.snap for bucket in buckets]), evidence)

    def close(self) -> None:
        self._drop_plan()
        if "_reader" in self.__dict__:
            self._reader.downloader.close()

    def _check(self) -> None:
        pattern, reader = self._finder.pattern, self._reader
        # Settings that fitted once are not checked at every poll: a read finds the same faults.
        checked = self._index.recall("checked", None) == self._index.meaning
        if pattern.date_codes:
            files = [] if checked else self._dated_sample()
        elif files := pattern.all():
            files = [max(files, key=lambda file: (file.entry.size > 0, file.entry.modified))]
        else:
            raise pattern.no_match()
        if files and not checked:
            reader.check(files[:1])
            self._index.keep(checked=self._index.meaning)

    def _dated_sample(self) -> list[File]:
        """Find files to check, without listing a bucket's prefixes that no read will."""
        stream, pattern = self.stream, self._finder.pattern
        files = []
        if stream.history_start:
            start = stream.policy.grid.instant(stream.history_start)
            files = pattern.around([(start, start + stream.chunk)])
        if files or objects.is_remote(pattern.shown):
            return files
        return pattern.all()[::-1]

    def _planned(self, plan: _Plan, buckets: Sequence[Bucket]) -> Answer:
        everything = sorted(plan.left)
        if plan.by_chunk is None:
            plan.by_chunk = self._skips_well(everything, len(buckets))
        if plan.by_chunk:
            answer = self._reader.answer(
                buckets, plan.now, "metrics", history=True, cache=plan.cache
            )
            # Once rows are seen far from their files' periods, any file may feed any chunk.
            if not answer.strays.count or len(buckets) == len(everything):
                return answer
        plan.answer = self._reader.answer(everything, plan.now, "metrics", history=True)
        return plan.answer

    def _skips_well(self, buckets: Sequence[Bucket], chunk: int) -> bool:
        if date_codes := self._finder.pattern.date_codes:
            return date_codes.unit > MONTH or not self.stream.timestamp
        direct = self._reader.footers.direct(self._finder.find(Coverage(buckets)))
        return self.stream.files == "all" and direct is not None and direct.prunes(buckets, chunk)

    def _files(self, buckets: Sequence[Bucket]) -> list[File]:
        return self._steadily(lambda: self._finder.find(Coverage(buckets)))

    def _drop_plan(self) -> None:
        if self._plan and self._plan.answer:
            self._plan.answer.spill.close()
        self._plan = None

    def _steadily(self, action: Callable[[], T]) -> T:
        """Run an action, and start it over if a file changes under it."""
        self._index.refresh()
        try:
            for pause in _PAUSES:
                with suppress(Changed):
                    return action()
                time.sleep(pause)
            return action()
        except Changed as error:
            raise SourceError(f"{error}, {len(_PAUSES) + 1} times in a row.") from None
        except OSError as error:
            what = error.filename or self._finder.pattern.shown
            raise SourceError(f"Could not read {what}: {error.strerror or error}") from error


def _result(answer: Answer, buckets: Sequence[Bucket]) -> Result:
    """Take some buckets out of an answer. Its rejects go with the first that are taken."""
    snaps = [bucket.snap for bucket in buckets]
    rejects, answer.rejects = answer.rejects, Rejects()
    rejects.extend(answer.strays)
    answer.strays = Rejects()
    return Result(
        answer.spill.take(snaps),
        {snap: answer.rows_by_snap[snap] for snap in snaps if snap in answer.rows_by_snap},
        rejects.count,
        sorted(rejects.first, key=lambda reject: (reject.file, reject.line or 0)),
        {snap: answer.nonfinite[snap] for snap in snaps if snap in answer.nonfinite},
        {snap: answer.versions[snap] for snap in snaps},
    )
