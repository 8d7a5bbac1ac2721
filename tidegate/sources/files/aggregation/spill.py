"""Holds the points of a read that covers many chunks, on disk once they are many."""

import tempfile
from collections.abc import Sequence
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tidegate import frames

MAX_HELD_BYTES = 128 * 2**20


class _Part(NamedTuple):
    first: int
    last: int
    table: pa.Table | None
    offset: int = 0
    size: int = 0


class Spill:
    """Tables that have the column `snap`."""

    def __init__(self, schema: pa.Schema) -> None:
        self._parts: list[_Part] = []
        self._schema, self._held = schema, 0
        self._spill: IO[bytes] | None = None

    def add(self, table: pa.Table) -> None:
        if not len(table):
            return
        first, last = pc.min_max(table[frames.SNAP]).as_py().values()
        if self._held + table.nbytes <= MAX_HELD_BYTES:
            self._held += table.nbytes
            self._parts.append(_Part(first, last, table))
        else:
            self._spill = self._spill or tempfile.TemporaryFile()  # noqa: SIM115
            offset = self._spill.seek(0, 2)
            size = self._spill.write(frames.to_bytes(table))
            self._parts.append(_Part(first, last, None, offset, size))

    def take(self, snaps: Sequence[int]) -> pa.Table:
        parts = [part for part in self._parts if part.first <= snaps[-1] and part.last >= snaps[0]]
        tables = [frames.only(self._load(part), snaps) for part in parts]
        return pa.concat_tables(tables) if tables else pa.Table.from_batches([], self._schema)

    def close(self) -> None:
        if self._spill:
            self._spill.close()
        self._parts, self._spill, self._held = [], None, 0

    def _load(self, part: _Part) -> pa.Table:
        if part.table is not None:
            return part.table
        assert self._spill is not None
        self._spill.seek(part.offset)
        return frames.from_bytes(self._spill.read(part.size))
