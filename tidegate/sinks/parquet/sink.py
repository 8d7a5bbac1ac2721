"""A folder of Parquet files that holds each point once, at its newest revision.

A stream's files divide time between them: each holds the buckets from the time in its name up to
the time in the next name. So any point has one place, a change replaces one file at a time, and
the listing is the only index there is. Each file names the store that wrote it.
"""

import hashlib
import io
import re
from bisect import bisect_left, bisect_right, insort
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tidegate import objects
from tidegate.clock import parse_instant, utc
from tidegate.rules.spans import END, Span
from tidegate.sinks.base import Outbox, Sink, seconds
from tidegate.sinks.owners import MOVING_TO, RENAMED_FROM, TAKE_OVER, Foreign, is_ours, kept_before
from tidegate.sinks.parquet import ParquetSinkConfig

_OWNER = b"tidegate.store"
_TELLING = ("metric", "dimensions", "value", "seen")

# A file is full at this many buckets, within these bounds on its points. The bounds keep files
# from being tiny, and the rewrite that each new bucket costs from growing.
BUCKETS_A_FILE = 64
FEWEST_POINTS = 50_000
MOST_POINTS = 1_000_000


class ParquetSink(Sink[ParquetSinkConfig]):
    def deliver(self, outboxes: Sequence[Outbox]) -> None:
        for outbox in outboxes:
            files = _Files(self.config.path, outbox, outbox.stream.name)
            if former := outbox.state.get(RENAMED_FROM):
                files.take_from(_Files(self.config.path, outbox, former))
            wiped = outbox.state.get("has_files") and not files.starts
            if wiped or outbox.state.get("copy") != self.config.path:
                files.start_over()
            outbox.catch_up()
            try:
                if TAKE_OVER in outbox.state:
                    files.require_ours()
                files.write_pending()
            except (_Damaged, Foreign) as error:
                if isinstance(error, Foreign) and TAKE_OVER not in outbox.state:
                    raise
                files.start_over()
                files.write_pending()
            # No sooner: a folder that is out of reach may list as empty.
            for key in (TAKE_OVER, RENAMED_FROM, MOVING_TO):
                outbox.state.pop(key, None)


class _Damaged(OSError):
    """A file is not as it was written."""


def file_prefix(stream: str) -> str:
    """Spell a stream's name so that no file system confuses it and no reader skips it."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]*", stream):
        return stream
    readable = re.sub(r"[^a-z0-9]+", "_", stream.lower()).strip("_") or "stream"
    return f"{readable}~{hashlib.sha256(stream.encode()).hexdigest()[:12]}"


class _Files:
    """One stream's files."""

    def __init__(self, folder: str, outbox: Outbox, stream: str) -> None:
        self.folder, self.outbox = folder, outbox
        self.schema = pa.schema([("stream", pa.string()), *outbox.schema])
        self.prefix = f"{folder}/{file_prefix(stream)}."
        ours = re.compile(r"(\d{8}T\d{6}Z)\.parquet")
        entries = (e for e in objects.scan(self.prefix) if isinstance(e, objects.FileVersion))
        found = (ours.fullmatch(entry.location.removeprefix(self.prefix)) for entry in entries)
        self.starts = sorted(int(parse_instant(match[1])) for match in found if match)

    def require_ours(self, *, marked: bool = False) -> None:
        """Raise `Foreign` unless this store wrote the newest file that can be read.

        With `marked`, a file that names no store is another's.
        """
        for start in reversed(self.starts):
            with suppress(_Damaged):
                self._read(start, marked=marked)
                return
        if self.starts:
            self._judge(None, marked=marked)

    def start_over(self) -> None:
        """Remove what is there: it may be a dropped stream's, which had the same name."""
        if TAKE_OVER not in self.outbox.state:
            self.require_ours()
        since = kept_before(self.outbox)
        # If this is cut short, the next delivery must not take the files that are left as whole.
        self.outbox.state.update(copy=None, has_files=False)
        self.outbox.save()
        self._clear(since)
        self.outbox.start_over(self.folder)

    def take_from(self, former: "_Files") -> None:
        """Move the files of the stream's earlier name, which may have more than the store keeps."""
        outbox, state = self.outbox, self.outbox.state
        if state.get(MOVING_TO) != self.prefix:
            if TAKE_OVER not in state:
                self.require_ours(marked=True)
            self._clear()
            state[MOVING_TO] = self.prefix
            outbox.save()
        try:
            former.require_ours()
            for start in former.starts:
                try:
                    table, _ = former._load(start)
                except _Damaged:
                    state["copy"] = None
                    outbox.save()
                else:
                    name = pa.repeat(outbox.stream.name, len(table))
                    self._write(start, table.set_column(0, "stream", name))
                    self.starts = sorted({*self.starts, start})
                objects.delete(former._location(start))
        except Foreign:
            state["copy"] = None

    def write_pending(self) -> None:
        outbox = self.outbox
        while outbox.pending:
            for span, table in outbox.pieces():
                table = table.add_column(0, "stream", pa.repeat(outbox.stream.name, len(table)))
                lo, hi = outbox.starts(span)
                edges = [lo, *(start for start in self.starts if lo < start < hi), hi]
                for a, b in pairwise(edges):
                    self._replace(a, b, _between(table, a, b))
                outbox.done(span, len(table))
                outbox.state["has_files"] = bool(self.starts)
                outbox.save()

    def _replace(self, lo: int, hi: int, new: pa.Table) -> None:
        """Make `new` all that there is in a range that at most one file covers."""
        index = bisect_right(self.starts, lo)
        home = self.starts[index - 1] if index else None
        if home is None:
            self.require_ours()
        old = self.schema.empty_table() if home is None else self._read(home)
        table = pa.concat_tables([_between(old, None, lo), new, _between(old, hi, None)])
        if not len(table):
            if home is not None:
                objects.delete(self._location(home))
                self.starts.remove(home)
            return
        starts = seconds(table["start"])
        # Points cannot move between files in one step. So only those after the file's last
        # bucket go on to a new file, unless a hard reset has made it far too large.
        staying = (
            int(np.searchsorted(starts, seconds(old["start"])[-1], "right")) if len(old) else 0
        )
        if staying > 2 * MOST_POINTS and starts[0] != starts[staying - 1]:
            staying = 0
            first, last = map(self.outbox.snap_ending, seconds(table["end"])[[0, -1]])
            self.outbox.owe([Span(first, self.outbox.stream.policy.grid.after(last))])
            self.outbox.save()
        per_bucket = len(starts) // len(np.unique(starts))
        capacity = min(max(BUCKETS_A_FILE * per_bucket, FEWEST_POINTS), MOST_POINTS)
        at = 0
        while at < len(table):
            full = starts[min(max(at + capacity, staying), len(table)) - 1]
            part = table[at : int(np.searchsorted(starts, full, "right"))]
            if at or home is None:
                self._write(int(starts[at]), part)
                insort(self.starts, int(starts[at]))
            elif not part.equals(old):
                self._write(home, part)
            at += len(part)

    def _clear(self, since: int | None = None) -> None:
        kept = 0 if since is None else bisect_left(self.starts, since)
        while self.starts[kept:]:
            objects.delete(self._location(self.starts.pop(kept)))
        if since is not None and kept:
            try:
                self._replace(since, END, self.schema.empty_table())
            except _Damaged:
                objects.delete(self._location(self.starts.pop()))

    def _judge(self, owner: str | None, *, marked: bool) -> None:
        ours = is_ours(self.outbox, owner, self.folder) or (owner is None and self._has_moved())
        if not ours or (marked and owner is None):
            raise Foreign(self.folder, self.outbox.stream.name)

    def _has_moved(self) -> bool:
        """Whether these are files that the store wrote elsewhere: they begin with its points."""
        with suppress(_Damaged):
            if "copy" in self.outbox.state and len(table := self._load(self.starts[0])[0]):
                start, end = (int(seconds(table[name])[0]) for name in ("start", "end"))
                snap, schema = self.outbox.snap_ending(end), self.outbox.schema
                columns = [name for name in schema.names if name in _TELLING]
                own = [schema.empty_table(), *self.outbox.points(Span(snap, snap + 1))]
                first = _between(table, start, start + 1).select(columns)
                return bool(first.equals(pa.concat_tables(own).select(columns)))
        return False

    def _location(self, start: int) -> str:
        return f"{self.prefix}{utc(start):%Y%m%dT%H%M%SZ}.parquet"

    def _read(self, start: int, *, marked: bool = False) -> pa.Table:
        table, owner = self._load(start)
        self._judge(owner, marked=marked)
        return table

    def _load(self, start: int) -> tuple[pa.Table, str | None]:
        data = objects.read_bytes(location := self._location(start))
        try:
            table = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True).read()
            owner = (table.schema.metadata or {}).get(_OWNER, b"").decode()
            return table.cast(self.schema), owner or None
        except (ValueError, OSError, pa.ArrowException) as error:
            raise _Damaged(f"{location} cannot be read: {error}") from None

    def _write(self, start: int, table: pa.Table) -> None:
        file = io.BytesIO()
        table = table.replace_schema_metadata({_OWNER: self.outbox.store_id})
        pq.write_table(table, file, compression="zstd", write_page_checksum=True)
        objects.write_bytes(self._location(start), file.getvalue())


def _between(table: pa.Table, lo: int | None, hi: int | None) -> pa.Table:
    starts = seconds(table["start"])
    first = 0 if lo is None else int(np.searchsorted(starts, lo))
    stop = len(starts) if hi is None else int(np.searchsorted(starts, hi))
    return table.slice(first, stop - first)
