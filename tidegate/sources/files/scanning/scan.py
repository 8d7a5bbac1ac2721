"""One pass over some files: a stream of their good rows, and an account of the others."""

import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import combinations
from math import ceil
from operator import attrgetter
from threading import Lock
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tidegate.errors import ConfigError, SourceError, TidegateError, suggest
from tidegate.metrics import long_sums
from tidegate.metrics.filters import rows_read
from tidegate.metrics.slices import NOWHERE, Slices
from tidegate.rules.presence import READABLE, Presence
from tidegate.sources import cautions
from tidegate.sources.columns import filters_of, nulls_of
from tidegate.sources.files.formats.pieces import MOST_REJECTS, TYPED, Piece
from tidegate.sources.files.scanning.keys import PASSED, Keys
from tidegate.sources.files.scanning.opening import Opener, Run
from tidegate.sources.files.scanning.presence import presence_in
from tidegate.sources.files.scanning.projection import TIME, Projection
from tidegate.sources.files.scanning.provenance import InputFile, Provenance
from tidegate.sources.files.scanning.typed import TypedColumns, kind_of, shape
from tidegate.sources.parts import Request
from tidegate.values import digits, numbers
from tidegate.values.arrays import Integers, Mask, mask
from tidegate.values.columns import NUMBERS, refuse_shadowing
from tidegate.values.far_times import INFINITY
from tidegate.values.spelling import Spellings
from tidegate.values.times import SECOND, UNREADABLE
from tidegate.values.where import Where

MAX_BROKEN_ROWS = 100_000
"""A file is given up once its malformed rows are more than this, and more than the others."""

_BATCH_ROWS = 100_000
_BATCH_BYTES = 32 * 2**20
_NO_SLICES = Slices([])
_A_TIME, _A_NUMBER, _A_VERSION = "a timestamp", "a number", "a time or a version"

T = TypeVar("T")
Held = tuple[InputFile, Piece]
Fault = tuple[str, str, Mask]
"""A column, what its values should be, and the rows in which they are not."""


@dataclass(frozen=True)
class Rows:
    """A batch of good rows, each of which lies in a slice."""

    length: int
    slices: Integers
    """Each row's slice, by number. If all rows share it, there may be only one."""
    dimensions: Sequence[pa.Array]
    values: dict[str, pa.Array]
    """By the aliases of `Projection`."""
    places: dict[str, int]
    """By alias, the decimal places that spell all its numbers."""
    unrounded: dict[str, pa.Array]
    """By column, typed integers and decimals whose doubles are too short to add."""
    arrived: pa.Array | None
    """In epoch microseconds, if the request asks."""
    won: Mask | None = None
    """If the rows that `unique_key` leaves out are among them: those that it does not."""

    def only(self, keep: Mask) -> "Rows":
        chosen = pa.array(keep)
        return Rows(
            int(keep.sum()),
            self.slices[keep] if len(self.slices) == self.length else self.slices,
            [values.filter(chosen) for values in self.dimensions],
            {alias: values.filter(chosen) for alias, values in self.values.items()},
            self.places,
            {name: values.filter(chosen) for name, values in self.unrounded.items()},
            self.arrived and self.arrived.filter(chosen),
        )

    def take(self, positions: Integers, slices: Integers) -> "Rows":
        """Return some rows, each as often as it is named, in other slices."""
        return Rows(
            len(positions),
            slices,
            [values.take(positions) for values in self.dimensions],
            {alias: values.take(positions) for alias, values in self.values.items()},
            self.places,
            {name: values.take(positions) for name, values in self.unrounded.items()},
            None,
        )


class Scan:
    """Without a request, it only looks at the files' values and extents.

    With `keys`, it also gives the rows that fail `where`, since they may displace others.
    """

    def __init__(
        self,
        projection: Projection,
        opener: Opener,
        spellings: Spellings,
        request: Request | None = None,
    ) -> None:
        self._projection, self._stream, self.spellings = projection, projection.stream, spellings
        self._opener, self._request, self._wanted = opener, request, list(projection.settings)
        stream = self._stream
        self._where = stream.condition and Where(
            stream.condition, stream.timestamp, nulls_of(stream), stream.session_timezone
        )
        self._filters = filters_of(stream)
        keyed = stream.unique_key and not (request and request.arrivals)
        self.keys = Keys(projection, opener.key_types) if keyed else None
        self._slices = _NO_SLICES
        self.seen: set[str] = set()
        self.names: dict[str, None] = {}
        self.readable: set[str] = set()
        self.unreadable: dict[str, str] = {}
        """By column, a complaint about one of its values."""
        self.failure: TidegateError | None = None
        """Why the first neighbour that was passed over could not be read."""
        self.touched = np.zeros(0, bool)
        """With `files: latest`, the buckets that had rows, whatever `where` says of them."""
        self.presence: dict[str, Presence] = {}
        self._noting = Lock()

    def feed(
        self,
        inputs: Sequence[InputFile],
        slices: Slices,
        reduce: Callable[[Rows], T],
        add: Callable[[T], None],
    ) -> None:
        """Reduce the good rows that lie in the slices, a batch at a time, and add each result.

        `reduce` may run on other threads. `add` runs on this one, in an order that is fixed.
        """
        self._slices, self.touched = slices, np.zeros(len(slices.snaps), bool)

        def reduced(pieces: Iterable[Held], accounted: bool = True) -> Iterator[T]:
            batches = (self._convert(held, accounted) for held in _batched(pieces))
            return (reduce(rows) for rows in batches if rows.length)

        def aside(each: InputFile, pieces: Iterable[Piece]) -> list[T]:
            return list(reduced(((each, piece) for piece in pieces), accounted=False))

        runs = self._opener.runs(inputs, slices, None if self._stream.files == "latest" else aside)
        with closing(self._pieces(runs, add)) as pieces:
            for result in reduced(pieces):
                add(result)

    def sample(self, each: InputFile, unsettled: Callable[[], bool]) -> None:
        """Look at a file's values for as long as something is unsettled."""
        self._slices = _NO_SLICES
        with closing(self._pieces(self._opener.runs([each], None, None), lambda _: None)) as pieces:
            for piece in pieces:
                self._convert([piece], accounted=True)
                if not unsettled():
                    return

    def problem(self, seen_before: set[str]) -> ConfigError | None:
        """Return what is wrong with the settings, unless other files show otherwise."""
        refuse_shadowing(self._stream.columns or (), self.names)
        self._refuse_twins_in_sql()
        for name, setting in self._projection.settings.items():
            if self.names and name not in self.seen and name not in seen_before:
                near = suggest(name, filter(None, self.names))
                return ConfigError(f"{setting}: there is no column {name[:200]!r}.{near}")
        return self.spellings.doubt()

    def _refuse_twins_in_sql(self) -> None:
        """DuckDB takes two names that differ only in letter case for one."""
        stream = self._stream
        written = {sql: f"columns.{name}" for name, sql in stream.computed.expressions.items()}
        for sql, setting in (written | stream.conditions).items():
            words = {a or b for a, b in re.findall(r"""'[^']*'|"([^"]*)"|(\w+)""", sql)}
            for one, other in combinations(sorted(words & self.names.keys()), 2):
                if one.lower() == other.lower():
                    raise ConfigError(
                        f"{setting}: SQL cannot tell {one!r} from {other!r}. Use one of them in it."
                    )

    def _pieces(
        self, runs: Generator[Run, None, None], add: Callable[[Any], None]
    ) -> Generator[Held, None, None]:
        failed = set()
        with closing(runs):
            for each, found, is_reduced in runs:
                try:
                    results = found()
                    if not is_reduced:
                        yield from self._noted(each, results)
                except (SourceError, ConfigError) as error:
                    # A neighbour may be half written. It fails in its own turn.
                    if not each.neighbour:
                        raise
                    failed.add(each.file.location)
                    self.failure, results = self.failure or error, ()
                for result in results if is_reduced else ():
                    add(result)
                each.whole = each.file.location not in failed

    def _noted(self, each: InputFile, pieces: Iterable[Piece]) -> Iterator[Held]:
        broken = whole = 0
        for piece in map(self._as_spelt, pieces) if self._projection.twins else pieces:
            broken, whole = broken + piece.rejects.count, whole + len(piece.lines)
            if broken > max(MAX_BROKEN_ROWS, whole):
                first = piece.rejects.first[0]
                raise SourceError(
                    f"Most of {first.file} is not rows: over {MAX_BROKEN_ROWS:,} lines are "
                    f"malformed, such as line {first.line}: {first.reason}."
                )
            each.skipped += piece.skipped[: MOST_REJECTS - len(each.skipped)]
            self.seen.update(piece.columns)
            cautions.note_dates(self.spellings, self._stream, piece.columns)
            if (known := len(self.names)) < 1000:
                self.names.update(dict.fromkeys(piece.names))
                if len(self.names) > known:
                    self._refuse_twins_in_sql()
            if piece.rejects.count:
                each.flawed = True
                each.unreadable += piece.rejects.count
                each.ending.add_broken(piece.broken)
                each.ending.keep(piece.rejects.first[-1])
                if not each.neighbour:
                    each.rows += piece.rejects.count
                    each.rejects.extend(piece.rejects)
            if len(piece.lines):
                yield each, piece

    def _as_spelt(self, piece: Piece) -> Piece:
        """Keep one of two like-named dimensions from standing in for the other."""
        absent = {n for n in self._projection.twins if n.split(".")[0] not in piece.names}
        absent.difference_update(piece.names)
        return replace(piece, columns={n: c for n, c in piece.columns.items() if n not in absent})

    def _convert(self, held: Sequence[Held], accounted: bool) -> Rows:
        """Rows need not be `accounted` for where a footer vouches for them."""
        stream, slices = self._stream, self._slices
        batch = TypedColumns([p for _, p in held], self._wanted, stream, self.spellings)
        for name, expression in self._projection.expressions.items():
            batch.compute(name, expression)
        # A mask of one stands for all rows, at no cost.
        rows, everyone = Provenance(held, batch), np.ones(batch.length if accounted else 1, bool)
        micros, placed = None, everyone
        if held[0][1].slice is not None:
            where = rows.repeated([piece.slice or 0 for _, piece in held])
        else:
            if stream.timestamp:
                times = batch.times(stream.timestamp)
                micros = times.instants(stream.zone_of, stream.timestamp)
                placed = times.kinds != UNREADABLE if accounted else everyone
            else:
                micros = everyone * rows.each(lambda each: each.period.start * SECOND)
            where = slices.numbers(micros)
        inside = placed if where.min() != NOWHERE else placed & (where != NOWHERE)
        own = everyone
        if any(each.neighbour for each, _ in held):
            own = everyone & (rows.each(attrgetter("neighbour")) == 0)
        if accounted:
            rows.count(own | inside)

        faults: list[Fault] = []
        passed = everyone
        if self._where:
            passed, bad = self._where.apply(batch.written, batch.length, batch.numbers, batch.times)
            faults += [(name, "what `where` compares it with", bad[name]) for name in bad]
        if stream.timestamp and accounted:
            faults.insert(0, (stream.timestamp, _A_TIME, passed & ~placed))
            self._judge(rows, stream.timestamp, _A_TIME, placed, ~placed)
        competing = placed if self.keys else passed
        self._note_uncomputed(rows, passed, competing, faults)
        arrival = self._arrivals(rows, competing, faults)
        values, places = self._values(rows, passed, faults)
        if self._projection.timed:
            values[TIME] = pa.array(micros)
        if self.keys:
            values[PASSED] = pa.array(np.broadcast_to(passed, batch.length))
            values |= self._ranks(self.keys, rows, competing, faults)

        good, counted = competing & placed, inside | (own & ~placed)
        rejected = np.zeros(len(everyone), bool)
        for name, what, flags in faults:
            if flags.any():
                rows.flag(flags)
                rows.note_example(flags & ~rejected, rows.complaint(name, what))
                rejected = rejected | flags
                rows.report(attrgetter("rejects"), flags & counted, rows.complaint(name, what))
                good, counted = good & ~flags, counted & ~flags
        self._note_presence(rows, where, inside, ~rejected)
        if micros is not None and accounted:
            for each, extent in rows.extents(micros, placed, arrival):
                each.extent = each.extent.joined(extent)
            broken = rejected
            delimited = batch.dialect not in (TYPED, "json")
            if (
                delimited
                and rejected.any()
                and (name := stream.timestamp or "") in held[0][1].columns
            ):
                broken = rejected & (placed | _is_numeral(batch.columns[name]))
            rows.note_endings(micros, placed & ~rejected, rejected, broken)
            if stream.timestamp and held[0][0].file.period:
                self._report_strays(rows, micros, good & ~inside, own)
        if stream.files == "latest":
            found = slices.edges[np.unique((everyone * where)[inside])]
            self.touched |= found.searchsorted(slices.ends) > found.searchsorted(slices.starts)

        keep, request = good & inside, self._request
        asked = request and (request.arrivals or request.ages)
        if request and arrival is not None:
            keep = keep & (arrival.fill_null(-(2**63)).to_numpy() <= round(request.now * SECOND))
        elif asked:
            modified = rows.each(lambda each: ceil(each.arrived * SECOND))
            arrival = pa.array(np.resize(modified, batch.length))
        converted = Rows(
            batch.length,
            where,
            list(map(batch.dimension, stream.dimensions)),
            values,
            places,
            {
                name: batch.cells(name)
                for name, alias in self._projection.numbers.items()
                if kind_of(batch.columns[name].type) in ("integer", "decimal")
                and long_sums.are_needed(values[alias], places.get(alias, 0))
            },
            arrival if asked else None,
        )
        return converted if keep.all() else converted.only(np.resize(keep, batch.length))

    def _note_presence(self, rows: Provenance, where: Integers, inside: Mask, good: Mask) -> None:
        has = {name: rows.having(name) for name in self._wanted if name != self._stream.timestamp}
        for name, found in presence_in(rows, {READABLE: good, **has}, self._slices, where, inside):
            with self._noting:
                self.presence[name] = self.presence.get(name, Presence()).joined(found)

    def _note_uncomputed(
        self, rows: Provenance, passed: Mask, competing: Mask, faults: list[Fault]
    ) -> None:
        stream, updated = self._stream, self._projection.updated
        parsed = (stream.timestamp, stream.arrival_column, updated, *self._projection.numbers)
        ranked = (stream.arrival_column, updated, *stream.unique_key)
        for name, (_, failed) in rows.batch.computed.items():
            faults.append((name, "", failed & (passed | competing if name in ranked else passed)))
            # Whether a number or a time can be read is judged where it is parsed.
            self._judge(rows, name, "", ~failed & (name not in parsed), faults[-1][2])

    def _ranks(
        self, keys: Keys, rows: Provenance, competing: Mask, faults: list[Fault]
    ) -> dict[str, pa.Array]:
        found = keys.identities(rows.batch) | keys.tie_breaks(rows.batch)
        if name := self._projection.updated:
            versions, bad = keys.versions(rows.batch, name)
            faults.append((name, _A_VERSION, competing & bad))
            if name not in self.readable:
                given = mask(pc.is_valid(rows.batch.cells(name)))
                self._judge(rows, name, _A_VERSION, given & ~bad, competing & bad)
            found |= versions
        return found

    def _arrivals(self, rows: Provenance, passed: Mask, faults: list[Fault]) -> pa.Array | None:
        if (name := self._stream.arrival_column) is None:
            return None
        times, values = rows.batch.times(name), rows.batch.cells(name)
        known = times.kinds != UNREADABLE
        faults.append((name, _A_TIME, passed & mask(pc.is_valid(values)) & ~known))
        self._judge(rows, name, _A_TIME, known, faults[-1][2])
        return pa.array(times.instants(self._stream.zone_of, name), mask=~known)

    def _values(
        self, rows: Provenance, passed: Mask, faults: list[Fault]
    ) -> tuple[dict[str, pa.Array], dict[str, int]]:
        """Return `Rows.values` and `places`. Integers that are only told apart stay integers."""
        batch, projection, values, places = rows.batch, self._projection, {}, {}
        meeting = {}
        for condition, where in self._filters.items():
            meeting[condition], bad = where.apply(
                batch.written, batch.length, batch.numbers, batch.times
            )
            what = f"what `{where.setting}` compares it with"
            faults += [(name, what, passed & bad[name]) for name in bad]
            values[projection.flags[condition]] = pa.array(meeting[condition])
        for name, alias in projection.numbers.items():
            taken = rows_read(projection.numeric[name], meeting)
            found = batch.measured(name, passed if taken is None else passed & taken)
            faults.append((name, _A_NUMBER, found.bad))
            if name not in self.readable:
                self._judge(rows, name, _A_NUMBER, mask(pc.is_valid(found.values)), found.bad)
            raw, values[alias] = batch.columns[name], found.values
            if batch.dialect == TYPED and pa.types.is_floating(raw.type):
                places[alias] = numbers.MOST_PLACES + 1
            elif not pa.types.is_integer(raw.type):
                places[alias] = numbers.places(found.values, 0)
            if other := projection.digits.get(name):
                whole = pa.types.is_signed_integer(raw.type)
                values[other] = (
                    batch.cells(name).cast(pa.int64()) if whole else digits.spelled(found)
                )
        for name, alias in projection.texts.items():
            raw, inputs = batch.columns[name], projection.inputs(alias)
            if inputs == {"presence"}:
                values[alias] = batch.cells(name)
            elif name in batch.computed and kind_of(raw.type) in NUMBERS:
                # One batch may give 3 where another gives 3.0.
                values[alias] = digits.spelled(batch.numbers(name))
            elif "text" not in inputs and pa.types.is_signed_integer(raw.type):
                values[alias] = batch.cells(name).cast(pa.int64())
            elif "text" not in inputs and pa.types.is_floating(raw.type):
                values[alias] = pc.replace_substring_regex(batch.text(name), r"^-0\.0$", "0.0")
            else:
                values[alias] = batch.text(name)
        return values, places

    def _judge(self, rows: Provenance, name: str, what: str, good: Mask, bad: Mask) -> None:
        if good.any():
            self.readable.add(name)
        elif bad.any() and name not in self.unreadable:
            row = int(bad.argmax())
            place = f"{rows.scanned(row).file.location}, {rows.position(row)}"
            self.unreadable[name] = f"{place}: {rows.complaint(name, what)(row)}"

    def _report_strays(self, rows: Provenance, micros: Integers, out: Mask, own: Mask) -> None:
        """Report the rows which a read of their own bucket would not have found here."""
        if not out.any():
            return
        seconds = micros // SECOND
        lo = rows.each(lambda v: v.period.start if v.late else v.period.before)
        lost = (
            out
            & (np.abs(micros) < INFINITY)
            & ((seconds < lo) | (seconds >= rows.each(lambda v: v.period.after)))
        )
        rows.flag(lost)
        if self._request and self._stream.files == "all" and lost.any():
            for_others = lost & (self._request.slices.numbers(micros) != NOWHERE)
            for each, extent in rows.extents(micros, for_others):
                each.beyond = each.beyond.joined(extent)
            lost &= ~for_others
        rows.report(
            attrgetter("strays"),
            lost & own,
            lambda row: (
                f"its time, {np.datetime64(int(seconds[row]), 's')}Z, is outside the period in "
                "the file's name. If its bucket is closed, `tidegate audit --repair` adds it"
            ),
        )


def _is_numeral(text: pa.Array) -> Mask:
    """Tell a time that cannot be read from a label below a table, such as `Total`."""
    return mask(pc.match_substring_regex(text, r"^\W*\d|\d:\d\d"))


def _batched(pieces: Iterable[Held]) -> Iterator[list[Held]]:
    """Let small pieces share a batch."""
    held: list[Held] = []
    rows = size = 0
    for each, piece in pieces:
        if held and shape(piece) != shape(held[0][1]):
            yield held
            held, rows, size = [], 0, 0
        held.append((each, piece))
        rows, size = rows + len(piece.lines), size + piece.size
        if rows >= _BATCH_ROWS or size >= _BATCH_BYTES:
            yield held
            held, rows, size = [], 0, 0
    if held:
        yield held
