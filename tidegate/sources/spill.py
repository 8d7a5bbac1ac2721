"""Holds what a read has found so far: in memory, and in a temporary file once it is much."""

import pickle
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from threading import Lock
from typing import IO, Any, TypeVar

import pyarrow as pa

from tidegate.metrics.slices import ends
from tidegate.rules.spans import END

MAX_HELD_BYTES = 128 * 2**20

T = TypeVar("T")


class Spool:
    def __init__(self) -> None:
        self._held, self._lock = 0, Lock()
        self._file: IO[bytes] | None = None

    def keep(self, item: T, size: int) -> Callable[[], T]:
        """Return what gives the item back. `size` is the bytes that it takes in memory."""
        with self._lock:
            if self._held + size <= MAX_HELD_BYTES:
                self._held += size
                return lambda: item
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            offset = self._file.seek(0, 2)
            pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
            return partial(self._load, self._file, offset)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _load(self, file: IO[bytes], offset: int) -> Any:
        with self._lock:
            file.seek(offset)
            return pickle.load(file)


class Spill:
    """Tables that have the column `slice`. A range is found quickest if each covers little."""

    def __init__(self, spool: Spool | None = None) -> None:
        self._spool = spool or Spool()
        self._tables: list[tuple[int, int, Callable[[], pa.Table]]] = []

    def add(self, table: pa.Table) -> None:
        if len(table):
            self._tables.append(
                (*ends(table), self._spool.keep(table, table.get_total_buffer_size()))
            )

    def tables(self, first: int = -END, last: int = END) -> Iterator[pa.Table]:
        """Yield, in the order that they came, those that may have slices in this range."""
        return (load() for lo, hi, load in self._tables if lo <= last and hi >= first)

    def close(self) -> None:
        self._tables.clear()
        self._spool.close()
