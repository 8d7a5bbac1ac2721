"""Ties the rows of a scan to the files that they come from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tidegate.errors import brief
from tidegate.sources.base import Reject, Skip
from tidegate.sources.files.formats.pieces import MOST_REJECTS, TYPED, Piece, Rejects
from tidegate.sources.files.listing.file_index import NEVER, Counts, Extent
from tidegate.sources.files.listing.pattern import File
from tidegate.sources.files.listing.periods import Period
from tidegate.sources.files.scanning.typed import TypedColumns
from tidegate.values.arrays import Integers, Mask
from tidegate.values.times import SECOND


@dataclass
class Ending:
    """How a file ends: its last readable row, and the rejected ones that may follow."""

    line: int = 0
    time: int = -NEVER
    newest: int = -NEVER
    """The latest time of any readable row."""
    broken: list[int] = field(default_factory=list)
    """The lines of the last two rejects that were meant as rows."""
    example: Reject | None = None
    """One of the last rejects."""

    @property
    def run(self) -> int:
        return sum(line > self.line for line in self.broken)

    def keep(self, reject: Reject) -> None:
        if self.example is None or (reject.line or 0) >= (self.example.line or 0):
            self.example = reject

    def add_broken(self, lines: Sequence[int]) -> None:
        self.broken = sorted({*self.broken, *lines[-2:]})[-2:]


@dataclass
class InputFile:
    """A file in a scan, and what the scan found in it."""

    file: File
    neighbour: bool = False
    """It belongs to another period, and is read only for rows that strayed into the buckets."""
    late: bool = False
    """Any rows from before its period come too late for their buckets."""
    groups: list[int] | None = None
    """The row groups to read, where other parts have the rest."""
    extent: Extent = Extent()  # noqa: RUF009
    beyond: Extent = Extent()  # noqa: RUF009
    """That of its far-strayed rows which belong to another part's buckets."""
    rows: int = 0
    listed_rows: int = 0
    """All that its footer counts, read or not."""
    rejects: Rejects = field(default_factory=Rejects)
    strays: Rejects = field(default_factory=Rejects)
    whole: bool = False
    flawed: bool = False
    """It has unreadable or far-strayed rows."""
    unreadable: int = 0
    """Its rejected rows, in the buckets or not."""
    ending: Ending = field(default_factory=Ending)
    before: Counts | None = None
    """Those of its last read."""
    unfinished: bool = False
    """Its last line was left unread."""
    blank: bool = False
    """It has not even a header."""
    skipped: list[Skip] = field(default_factory=list)
    committed: float | None = None
    """When a table's commit brought its rows, if the read asks and the log tells."""

    def unread(self) -> "InputFile":
        unread = InputFile(self.file, self.neighbour, self.late, self.groups, before=self.before)
        unread.committed = self.committed
        return unread

    @property
    def arrived(self) -> float:
        """When its rows came. A table's file has no time of its own, and so `loads.UNKNOWN`."""
        return self.committed or self.file.entry.modified

    @property
    def period(self) -> Period:
        assert self.file.period is not None
        return self.file.period


class Provenance:
    """Knows which file each row of a batch is from."""

    def __init__(self, held: Sequence[tuple[InputFile, Piece]], batch: TypedColumns) -> None:
        self.batch, self._scanned_files = batch, [each for each, _ in held]
        self._lines = [piece.lines for _, piece in held]
        self._present = held[0][1].columns.keys()
        self._lacking = [piece.lacking for _, piece in held]
        self._sizes = np.array([len(piece.lines) for _, piece in held])
        self._firsts = self._sizes.cumsum() - self._sizes

    def each(self, value: Callable[[InputFile], int]) -> Integers:
        """Return a value of each row's file. If all rows agree, there is only one."""
        return self.repeated(list(map(value, self._scanned_files)))

    def repeated(self, by_piece: Sequence[int]) -> Integers:
        values = np.array(by_piece, np.int64)
        return values[:1] if len(set(by_piece)) == 1 else np.repeat(values, self._sizes)

    def scanned(self, row: int) -> InputFile:
        return self._scanned_files[self._piece(row)]

    def line(self, row: int) -> int:
        return int(self._lines[piece := self._piece(row)][row - self._firsts[piece]])

    def position(self, row: int) -> str:
        return f"{'row' if self.batch.dialect == TYPED else 'line'} {self.line(row)}"

    def complaint(self, name: str, what: str) -> Callable[[int], str]:
        def about(row: int) -> str:
            if name in self.batch.computed:
                expression, failed = self.batch.computed[name]
                if failed[row]:
                    given = (
                        f"{brief(self.batch.columns[n][row])} in {n!r}" for n in expression.inputs
                    )
                    return f"`{expression.setting}` fails on {' and '.join(given) or 'it'}"
            elif name not in self._present:
                return f"it has no column {name!r}"
            value = self.batch.columns[name][row]
            return (
                f"{brief(value)} in {name!r} is not {what}"
                if value.is_valid
                else f"{name!r} is empty"
            )

        return about

    def having(self, name: str) -> Mask:
        """Return the rows that have a column, NULL or not. If all agree, there is only one."""
        if not any(name in each and each[name].any() for each in self._lacking):
            return np.array([name in self._present or name in self._lacking[0]])
        return np.concatenate(
            [
                ~each[name] if name in each else np.full(size, name in self._present)
                for each, size in zip(self._lacking, self._sizes, strict=True)
            ]
        )

    def note_endings(self, micros: Integers, readable: Mask, bad: Mask, broken: Mask) -> None:
        """`broken` are those of the `bad` rows that were meant as rows."""
        for each, lines, first in zip(self._scanned_files, self._lines, self._firsts, strict=True):
            own, ending = slice(first, first + len(lines)), each.ending
            if (good := readable[own]).any():
                last, times = len(good) - 1 - int(good[::-1].argmax()), micros[own]
                ending.line, ending.time = int(lines[last]), int(times[last]) // SECOND
                newest = int(times.max(where=good, initial=-NEVER)) // SECOND
                ending.newest = max(ending.newest, newest)
            if count := np.count_nonzero(bad[own]):
                each.unreadable += int(count)
                ending.add_broken([int(lines[n]) for n in np.flatnonzero(broken[own])[-2:]])

    def note_example(self, rows: Mask, reason: Callable[[int], str]) -> None:
        for each, first, size in zip(self._scanned_files, self._firsts, self._sizes, strict=True):
            if len(chosen := np.flatnonzero(rows[first : first + size])):
                row = int(first + chosen[-1])
                each.ending.keep(self._reject(row, reason))

    def flag(self, rows: Mask) -> None:
        for each, hit in zip(
            self._scanned_files, np.logical_or.reduceat(rows, self._firsts), strict=True
        ):
            each.flawed |= bool(hit)

    def count(self, rows: Mask) -> None:
        for each, count in zip(self._scanned_files, self._counts(rows), strict=True):
            each.rows += count

    def report(
        self, among: Callable[[InputFile], Rejects], rows: Mask, reason: Callable[[int], str]
    ) -> None:
        for each, first, size in zip(self._scanned_files, self._firsts, self._sizes, strict=True):
            rejects = among(each)
            chosen = first + np.flatnonzero(rows[first : first + size])
            shown = chosen[: MOST_REJECTS - len(rejects.first)].tolist()
            rejects.first += (self._reject(row, reason) for row in shown)
            rejects.count += len(chosen)

    def extents(
        self, micros: Integers, rows: Mask, arrival: pa.Array | None = None
    ) -> Iterator[tuple[InputFile, Extent]]:
        """Yield the extent of some rows, for each piece."""
        everyone = rows.all()
        least, most = (micros if everyone else np.where(rows, micros, n) for n in (NEVER, -NEVER))
        firsts = np.minimum.reduceat(least, self._firsts).tolist()
        lasts = np.maximum.reduceat(most, self._firsts).tolist()
        arrivals = [-NEVER] * len(firsts)
        if arrival is not None:
            micros = arrival.fill_null(-NEVER).to_numpy()
            arrivals = (-(-np.maximum.reduceat(micros, self._firsts) // SECOND)).tolist()
        for each, first, last, arrived in zip(
            self._scanned_files, firsts, lasts, arrivals, strict=True
        ):
            placed = Extent(first // SECOND, last // SECOND) if first <= last else Extent()
            yield each, placed._replace(arrival=arrived)

    def _reject(self, row: int, reason: Callable[[int], str]) -> Reject:
        location = self.scanned(row).file.location
        if self.batch.dialect == TYPED:
            return Reject(location, None, f"{self.position(row)}: {reason(row)}")
        return Reject(location, self.line(row), reason(row))

    def _piece(self, row: int) -> int:
        return int(self._firsts.searchsorted(row, "right")) - 1

    def _counts(self, rows: Mask) -> list[int]:
        counts = self._sizes if rows.all() else np.add.reduceat(rows, self._firsts, dtype=np.int64)
        return list(counts.tolist())
