"""Ties the rows of a scan to the files that they come from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tidegate.errors import brief
from tidegate.sources.files.formats.pieces import MOST_REJECTS, TYPED, Piece, Rejects
from tidegate.sources.files.listing.file_index import NEVER, Extent
from tidegate.sources.files.listing.pattern import File
from tidegate.sources.files.listing.periods import Period
from tidegate.sources.files.scanning.typed import TypedColumns
from tidegate.values.arrays import Mask
from tidegate.values.times import SECOND


@dataclass
class InputFile:
    """A file in a scan, and what the scan found in it."""

    file: File
    neighbour: bool = False
    """It belongs to another period, and is read only for rows that strayed into the buckets."""
    late: bool = False
    """Any rows from before its period come too late for their buckets."""
    extent: Extent = Extent()  # noqa: RUF009
    whole: bool = False
    flawed: bool = False
    """It has unreadable or far-strayed rows."""

    @property
    def period(self) -> Period:
        assert self.file.period is not None
        return self.file.period


class Provenance:
    """Knows which file each row of a batch is from."""

    def __init__(self, held: Sequence[tuple[InputFile, Piece]], batch: TypedColumns) -> None:
        self.batch, self._scanned_files = batch, [each for each, _ in held]
        self._present = held[0][1].columns.keys()
        self._sizes = np.array([len(piece.lines) for _, piece in held])
        self._firsts = self._sizes.cumsum() - self._sizes

    def each(self, value: Callable[[InputFile], int]) -> NDArray[np.int64]:
        return np.repeat(np.array(list(map(value, self._scanned_files)), np.int64), self._sizes)

    def scanned(self, row: int) -> InputFile:
        return self._scanned_files[int(self._firsts.searchsorted(row, "right")) - 1]

    def position(self, row: int) -> str:
        return f"{'row' if self.batch.dialect == TYPED else 'line'} {self.batch.lines[row]}"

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

    def report(self, rejects: Rejects, rows: Mask, reason: Callable[[int], str]) -> None:
        chosen = np.flatnonzero(rows)
        shown = chosen[: MOST_REJECTS - len(rejects.first)].tolist()
        for row in shown:
            location = self.scanned(row).file.location
            if self.batch.dialect == TYPED:
                rejects.add(location, None, f"{self.position(row)}: {reason(row)}")
            else:
                rejects.add(location, int(self.batch.lines[row]), reason(row))
        rejects.count += len(chosen) - len(shown)

    def measure(self, seconds: NDArray[np.int64], placed: Mask, arrival: pa.Array | None) -> None:
        """Widen each file's extent by these rows."""
        firsts = np.minimum.reduceat(np.where(placed, seconds, NEVER), self._firsts).tolist()
        lasts = np.maximum.reduceat(np.where(placed, seconds, -NEVER), self._firsts).tolist()
        arrivals = [-NEVER] * len(firsts)
        if arrival is not None:
            micros = arrival.fill_null(-NEVER).to_numpy()
            arrivals = (-(-np.maximum.reduceat(micros, self._firsts) // SECOND)).tolist()
        for each, *extent in zip(self._scanned_files, firsts, lasts, arrivals, strict=True):
            each.extent = each.extent.joined(Extent(*extent))
