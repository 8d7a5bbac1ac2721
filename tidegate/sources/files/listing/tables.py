"""Lists the files of a Delta or Iceberg table from its log, in place of its folder."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

import pyarrow as pa

from tidegate import objects
from tidegate.config import digests
from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError, SourceError, describe, suggest
from tidegate.objects import FileVersion
from tidegate.sources.columns import columns_of
from tidegate.sources.files.formats import ranged
from tidegate.sources.files.formats.pieces import TYPED, Piece
from tidegate.sources.files.formats.tables import column_at, column_paths
from tidegate.sources.files.lakes import finding
from tidegate.sources.files.lakes.members import Mapped, Member, fields_along, leaves, packed
from tidegate.sources.files.lakes.table import DataFile, Snapshot, Table
from tidegate.sources.files.listing.bounds import Ends, in_seconds
from tidegate.sources.files.listing.partitions import passing
from tidegate.sources.files.listing.pattern import File, Pattern
from tidegate.sources.files.listing.periods import DayEdges, Period
from tidegate.values.columns import refuse_shadowing

_log = logging.getLogger(__name__)


class View:
    """One snapshot, as a stream sees it. With `everything`, it has all the table's columns."""

    def __init__(
        self, stream: StreamConfig, name: str, snapshot: Snapshot, everything: bool = False
    ) -> None:
        self.stream, self.name, self.snapshot = stream, name, snapshot
        schema = snapshot.schema
        if everything:
            self._paths = {".".join(path): path for path in leaves(schema)}
        else:
            self._paths = self._found(columns_of(stream))
        self._columns = tuple(Mapped.of(name, schema, path) for name, path in self._paths.items())
        self._in_seconds = None
        if path := self._paths.get(stream.timestamp or ""):
            type = fields_along(schema, path)[-1].type
            self._in_seconds = in_seconds(stream, stream.timestamp or "", type)
        self.time = path if self._in_seconds else None
        """The column whose bounds place a file's rows."""

    @cached_property
    def meaning(self) -> str:
        """Digests what decides the points besides the rows. A name may pass to another column."""
        found = digests.meaning(self.stream), self._columns, self._values(self.snapshot.defaults)
        return digests.digest(ascii(found)).hex()[:16]

    @property
    def version(self) -> str:
        """A bucket's version is the snapshot at which it was last known to be right."""
        return f"{self.meaning} {self.snapshot.id}"

    @cached_property
    def live(self) -> Sequence[DataFile]:
        return sorted(self.snapshot.files(self.time), key=lambda data: data.location)

    def needed(self, meets: Callable[[int, int], bool]) -> Sequence[DataFile]:
        """Return the live files whose rows may pass `where`, in seconds that `meets` accepts."""
        near = [data for data in self.live if not (ends := self.seconds(data)) or meets(*ends)]
        return passing(self.stream, self._paths, near)

    def appended(self) -> dict[str, float]:
        """Return when files were committed, by location, but for those that replaced others.

        The rows of those may have been there before. An overwrite may be a delete and then a write.
        """
        times, cleared = dict[str, float](), False
        try:
            commits = self.snapshot.commits(self.time, None)
        except (OSError, SourceError, ConfigError) as error:
            # The points need only the newest snapshot.
            _log.warning(
                "%s: estimates go without the table's log: %s", self.stream.name, describe(error)
            )
            return times
        for commit in commits:
            if commit.kind == "write" and not (commit.removed or cleared):
                times |= dict.fromkeys((data.location for data in commit.added), commit.time)
            cleared = commit.kind == "delete"
        return times

    def seconds(self, data: DataFile) -> Ends | None:
        return self._in_seconds(data.bounds) if self._in_seconds and data.bounds else None

    def file(self, data: DataFile, arrived: float = 0) -> File:
        columns = tuple(
            column._replace(steps=()) if self._paths[column.name][0] in data.partition else column
            for column in self._columns
        )
        values = self._values({**self.snapshot.defaults, **data.partition})
        deleted = packed(data.deleted()) if data.deleted else ""
        member = Member(columns, values, deleted, self.seconds(data))
        version = objects.IMMUTABLE + digests.digest(ascii(member)).hex()
        # With no timestamp, even a sample's rows go by their file's period. A read sets its own.
        period = Period(0, 0, 1, 1) if self.stream.snapshot else None
        return File(FileVersion(data.location, data.size, version, arrived), period, member)

    def _values(self, given: Mapping[str, pa.Scalar]) -> tuple[tuple[str, str | None], ...]:
        return tuple(
            (name, given[path[0]].cast(pa.string()).as_py())
            for name, path in self._paths.items()
            if path[0] in given and not path[1:]
        )

    def _found(self, settings: Mapping[str, str]) -> dict[str, list[str]]:
        schema = self.snapshot.schema
        refuse_shadowing(self.stream.columns or (), schema.names)
        paths = column_paths(list(settings), schema, self.name)
        for name in (name for name in settings if name not in paths):
            near = suggest(name, schema.names)
            raise ConfigError(f"{settings[name]}: {self.name} has no column {name[:200]!r}.{near}")
        for name in (name for name in self.stream.dimensions if name in paths):
            # Its text would show what each file calls its fields.
            if pa.types.is_struct(type := fields_along(schema, paths[name])[-1].type) and len(type):
                example = f"{name}.{type[0].name}"
                raise ConfigError(f"dimensions: {name!r} is a struct. Name a field, as {example}.")
        return paths


class TableOrFiles(Pattern):
    """A path that may turn out to name a table, or else stands for one that is given."""

    def __init__(
        self,
        stream: StreamConfig,
        zone: str,
        edges: DayEdges = (0, 0),
        table: Table | None = None,
        everything: bool = False,
    ) -> None:
        super().__init__(stream.path or "", zone, edges)
        self._stream, self._given, self._everything = stream, table, everything
        self.shown = table.name if table else self.shown

    @cached_property
    def table(self) -> Table | None:
        # Asking about every single file in a bucket would triple the requests of its polls.
        one_object = self.is_one_file and objects.is_remote(self.shown)
        if self._given or not self._plain or (one_object and ".metadata." not in self.shown):
            return self._given
        return finding.table_at(self.shown)

    def view(self) -> View | None:
        """Look up the newest snapshot, if it is a table."""
        if self.table is None:
            return None
        if self._stream.complete_when and self._stream.complete_when.marker:
            raise ConfigError(
                f"complete_when: {self.shown} is a table, and has no markers. Use rows or a query."
            )
        if self._stream.files != "all":
            raise ConfigError(f"Remove files: the log of {self.shown} says which of them count.")
        return View(self._stream, self.shown, self.table.snapshot(), self._everything)

    def all(self) -> list[File]:
        if view := self.view():
            return list(map(view.file, view.live))
        return super().all()


def footer_of(file: File) -> ranged.Footer:
    """Return that of a table's file, which no other reader may stand in for."""
    try:
        footer = ranged.footer_of(file.entry)
    except objects.Changed:
        # A later snapshot may do without it.
        raise objects.Changed(
            f"{file.location} is in its table's log, but is missing or has another size"
        ) from None
    if footer is None:
        raise SourceError(f"{file.location} is in its table's log, but is not whole Parquet.")
    return footer


def pieces(file: File, wanted: Sequence[str] | None) -> Iterator[Piece]:
    """Read all the rows of a table's file, with no stream to go by."""
    assert file.member is not None
    columns = tuple(c for c in file.member.columns if wanted is None or c.name in wanted)
    member, footer, first = file.member._replace(columns=columns), footer_of(file), 1
    paths = member.paths_in(footer.metadata.schema.to_arrow_schema(), file.location)
    names, metadata = [".".join(path) for path in paths.values()], footer.metadata
    groups = {n: names for n in range(metadata.num_row_groups) if metadata.row_group(n).num_rows}
    for _, batch in ranged.batches(footer, groups, (), None) if groups else ():
        found = {name: column_at(batch, path) for name, path in paths.items()}
        piece = Piece(found, range(first, first := first + len(batch)), [], TYPED)
        yield member.conformed(piece, file.location)
