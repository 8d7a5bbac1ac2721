"""One pass over some files: a stream of their good rows, and an account of the others."""

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from math import ceil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tidegate import objects
from tidegate.errors import ConfigError, SourceError, TidegateError, suggest
from tidegate.rules.policy import Bucket
from tidegate.sources.files.formats.decoder import Decoder
from tidegate.sources.files.formats.download import Downloader
from tidegate.sources.files.formats.pieces import TYPED, Piece, Rejects
from tidegate.sources.files.formats.unpack import Opened
from tidegate.sources.files.scanning.edge_cache import EdgeCache
from tidegate.sources.files.scanning.projection import Projection
from tidegate.sources.files.scanning.provenance import InputFile, Provenance
from tidegate.sources.files.scanning.typed import TypedColumns, shape
from tidegate.values import digits, numbers
from tidegate.values.arrays import Mask, mask
from tidegate.values.spelling import Spellings
from tidegate.values.times import SECOND, UNREADABLE
from tidegate.values.where import Where

MAX_BROKEN_ROWS = 100_000
"""A file is given up once its malformed rows are more than this, and more than the others."""

_BATCH_ROWS = 100_000
_BATCH_BYTES = 32 * 2**20
_A_TIME, _A_NUMBER = "a timestamp", "a number"


class Scan:
    def __init__(
        self, projection: Projection, buckets: Sequence[Bucket], spellings: Spellings
    ) -> None:
        self._projection, self._stream, self.spellings = projection, projection.stream, spellings
        self._wanted = list(projection.settings)
        self._decoder = Decoder(self._stream, self._wanted, projection.only_numbers)
        self._where = self._stream.where and Where(self._stream.where, self._stream.timestamp)
        self.retarget(buckets)
        self.seen: set[str] = set()
        self.names: dict[str, None] = {}
        self.readable: set[str] = set()
        self.unreadable: dict[str, str] = {}
        """By column, a complaint about one of its values."""
        self.places: Counter[str] = Counter()
        """By alias, the decimal places that spell all its numbers."""
        self.failure: TidegateError | None = None
        """Why the first neighbour that was passed over could not be read."""

    def retarget(self, buckets: Sequence[Bucket]) -> None:
        """Turn to other buckets, keeping what is known of the columns."""
        _, self._starts, self._ends = np.array(buckets, np.int64).reshape(-1, 3).T
        self.touched = np.zeros(len(buckets), bool)
        """With `files: latest`, the buckets that had rows, whatever `where` says of them."""
        self.rows, self.rejects, self.strays = 0, Rejects(), Rejects()

    def batches(
        self,
        inputs: Sequence[InputFile],
        downloader: Downloader,
        sampling: bool = False,
        cache: EdgeCache | None = None,
    ) -> Generator[pa.RecordBatch, None, None]:
        """Yield the good rows that lie in the buckets. Small files share a batch."""
        held: list[tuple[InputFile, Piece]] = []
        rows = size = 0
        with closing(self._pieces(inputs, downloader, sampling, cache)) as pieces:
            for each, piece in pieces:
                if held and shape(piece) != shape(held[0][1]):
                    yield self._convert(held)
                    held, rows, size = [], 0, 0
                held.append((each, piece))
                rows += len(piece.lines)
                size += piece.size
                if sampling or rows >= _BATCH_ROWS or size >= _BATCH_BYTES:
                    yield self._convert(held)
                    held, rows, size = [], 0, 0
        if held:
            yield self._convert(held)

    def problem(self, seen_before: set[str]) -> ConfigError | None:
        """Return what is wrong with the settings, unless other files show otherwise."""
        for name, setting in self._projection.settings.items():
            if self.names and name not in self.seen and name not in seen_before:
                near = suggest(name, filter(None, self.names))
                return ConfigError(f"{setting}: there is no column {name[:200]!r}.{near}")
        return self.spellings.doubt()

    def _pieces(
        self,
        inputs: Sequence[InputFile],
        downloader: Downloader,
        sampling: bool,
        cache: EdgeCache | None,
    ) -> Generator[tuple[InputFile, Piece], None, None]:
        cached = cache.take() if cache else {}
        unread = [each.file.entry for each in inputs if each.file.entry not in cached]
        with closing(downloader.paths(unread, sampling)) as paths:
            for each in inputs:
                # Outside the `try`: a download that fails is no fault of the file.
                source = cached.get(each.file.entry) or next(paths)
                try:
                    if isinstance(source, Path):
                        yield from self._read(each, source, cache if each.neighbour else None)
                    else:
                        yield from self._noted(each, iter(source))
                    each.whole = True
                except (SourceError, ConfigError) as error:
                    # A neighbour may be half written. It fails in its own turn.
                    if not each.neighbour:
                        raise
                    self.failure = self.failure or error

    def _read(
        self, each: InputFile, path: Path, cache: EdgeCache | None
    ) -> Iterator[tuple[InputFile, Piece]]:
        held: list[Piece] = []
        with Opened(path, each.file.location) as opened:
            if not objects.is_remote(opened.location):
                each.file = each.file._replace(entry=opened.entry)
            pieces = self._decoder.pieces(opened)
            yield from self._noted(each, cache.passing(pieces, held) if cache else pieces)
        if cache:
            cache.keep(each.file.entry, held)

    def _noted(self, each: InputFile, pieces: Iterator[Piece]) -> Iterator[tuple[InputFile, Piece]]:
        broken = whole = 0
        for piece in pieces:
            broken, whole = broken + piece.rejects.count, whole + len(piece.lines)
            if broken > max(MAX_BROKEN_ROWS, whole):
                first = piece.rejects.first[0]
                raise SourceError(
                    f"Most of {first.file} is not rows: over {MAX_BROKEN_ROWS:,} lines are "
                    f"malformed, such as line {first.line}: {first.reason}."
                )
            self.seen.update(piece.columns)
            if len(self.names) < 1000:
                self.names.update(dict.fromkeys(piece.names))
            if piece.rejects.count:
                each.flawed = True
                if not each.neighbour:
                    self.rows += piece.rejects.count
                    self.rejects.extend(piece.rejects)
            if len(piece.lines):
                yield each, piece

    def _convert(self, held: Sequence[tuple[InputFile, Piece]]) -> pa.RecordBatch:
        stream, projection = self._stream, self._projection
        rows = Provenance(
            held, TypedColumns([p for _, p in held], self._wanted, stream, self.spellings)
        )
        batch, everyone = rows.batch, np.ones(len(rows.batch.lines), bool)
        if stream.timestamp:
            times = batch.times(stream.timestamp)
            micros, placed = (
                times.instants(stream.zone_of, stream.timestamp),
                times.kinds != UNREADABLE,
            )
        else:
            micros, placed = rows.each(lambda v: v.period.start) * SECOND, everyone
        seconds = micros // SECOND
        inside = placed & self._inside(seconds)
        own = ~rows.each(lambda each: each.neighbour).astype(bool)
        self.rows += int((own | inside).sum())

        faults: list[tuple[str, str, Mask]] = []
        passed = everyone
        if self._where:
            passed, bad = self._where.apply(batch.columns, len(own), batch.numbers, batch.times)
            faults += [(name, "what `where` compares it with", bad[name]) for name in bad]
        if stream.timestamp:
            faults.insert(0, (stream.timestamp, _A_TIME, passed & ~placed))
            self._judge(rows, stream.timestamp, _A_TIME, placed, ~placed)
        arrival = self._arrivals(rows, passed, faults)
        parsed = {}
        for name, alias in projection.numbers.items():
            found = parsed[name] = batch.numbers(name, None if passed.all() else pa.array(passed))
            faults.append((name, _A_NUMBER, found.bad))
            self._judge(rows, name, _A_NUMBER, mask(pc.is_valid(found.values)), found.bad)
            if batch.dialect == TYPED and pa.types.is_floating(batch.columns[name].type):
                self.places[alias] = numbers.MOST_PLACES + 1
            self.places[alias] = numbers.places(found.values, self.places[alias])

        good = passed & placed
        counted = np.where(placed, inside, own)
        for name, what, flags in faults:
            if flags.any():
                rows.flag(flags)
                rows.report(self.rejects, flags & counted, rows.complaint(name, what))
                good, counted = good & ~flags, counted & ~flags
        rows.measure(seconds, placed, arrival if stream.arrival_column else None)
        if stream.timestamp and held[0][0].file.period:
            self._report_strays(rows, seconds, good & ~inside, own)
        if stream.files == "latest":
            ordered = np.sort(seconds[inside])
            self.touched |= ordered.searchsorted(self._ends) > ordered.searchsorted(self._starts)

        texts = [*map(batch.dimension, stream.dimensions), *map(batch.text, projection.texts)]
        texts += [digits.spelled(parsed[name]) for name in projection.digits]
        values = [found.values for found in parsed.values()]
        converted = pa.record_batch([micros, arrival, *texts, *values], schema=projection.schema)
        return converted if (keep := good & inside).all() else converted.filter(keep)

    def _inside(self, seconds: NDArray[np.int64]) -> Mask:
        if not len(self._starts):
            return np.zeros(len(seconds), bool)
        inside = (seconds >= self._starts[0]) & (seconds < self._ends[-1])
        if (self._starts[1:] > self._ends[:-1]).any():
            inside &= seconds < self._ends[self._starts.searchsorted(seconds, "right") - 1]
        return np.asarray(inside, bool)

    def _arrivals(
        self, rows: Provenance, passed: Mask, faults: list[tuple[str, str, Mask]]
    ) -> pa.Array:
        name = self._stream.arrival_column
        if name is None:
            return pa.array(rows.each(lambda each: ceil(each.file.entry.modified * SECOND)))
        times, values = rows.batch.times(name), rows.batch.columns[name]
        known = times.kinds != UNREADABLE
        given = pc.not_equal(values, "") if pa.types.is_string(values.type) else pc.is_valid(values)
        faults.append((name, _A_TIME, passed & mask(given) & ~known))
        self._judge(rows, name, _A_TIME, known, faults[-1][2])
        return pa.array(times.instants(self._stream.zone_of, name), mask=~known)

    def _judge(self, rows: Provenance, name: str, what: str, good: Mask, bad: Mask) -> None:
        if good.any():
            self.readable.add(name)
        elif bad.any() and name not in self.unreadable:
            row = int(bad.argmax())
            place = f"{rows.scanned(row).file.location}, {rows.position(row)}"
            self.unreadable[name] = f"{place}: {rows.complaint(name, what)(row)}"

    def _report_strays(
        self, rows: Provenance, seconds: NDArray[np.int64], out: Mask, own: Mask
    ) -> None:
        """Report the rows which a read of their own bucket would not have found here."""
        if not out.any():
            return
        lo = rows.each(lambda v: v.period.start if v.late else v.period.before)
        lost = out & ((seconds < lo) | (seconds >= rows.each(lambda v: v.period.after)))
        rows.flag(lost)
        rows.report(
            self.strays,
            lost & own,
            lambda row: (
                f"its time, {np.datetime64(int(seconds[row]), 's')}Z, is outside the period in "
                "the file's name. If its bucket is closed, `tidegate audit --repair` adds it"
            ),
        )
