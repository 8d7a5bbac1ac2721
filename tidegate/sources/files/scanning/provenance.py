"""Ties the rows of a scan to the files that they come from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tidegate.errors import brief
from tidegate.sources.files.formats.pieces import MOST_REJECTS, TYPED, Piece, Rejects
from tidegate.sources.files.listing.file_index import NEVER, Extent
from tidegate.sources.files.listing.pattern import File
from tidegate.sources.files.listing.periods import Period
from tidegate.sources.files.scanning.typed import TypedColumns
from tidegate.values.arrays import Integers, Mask
from tidegate.values.times import SECOND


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

    def unread(self) -> "InputFile":
        return InputFile(self.file, self.neighbour, self.late, self.groups)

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
            if name not in self._present:
                return f"it has no column {name!r}"
            value = self.batch.columns[name][row]
            return (
                f"{brief(value)} in {name!r} is not {what}"
                if value.is_valid
                else f"{name!r} is empty"
            )

        return about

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
            rejects, location = among(each), each.file.location
            chosen = first + np.flatnonzero(rows[first : first + size])
            shown = chosen[: MOST_REJECTS - len(rejects.first)].tolist()
            for row in shown:
                if self.batch.dialect == TYPED:
                    rejects.add(location, None, f"{self.position(row)}: {reason(row)}")
                else:
                    rejects.add(location, self.line(row), reason(row))
            rejects.count += len(chosen) - len(shown)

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

    def _piece(self, row: int) -> int:
        return int(self._firsts.searchsorted(row, "right")) - 1

    def _counts(self, rows: Mask) -> list[int]:
        counts = self._sizes if rows.all() else np.add.reduceat(rows, self._firsts, dtype=np.int64)
        return list(counts.tolist())
