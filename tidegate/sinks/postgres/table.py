"""The SQL of the sink's table, and of the small one beside it that says whose each stream is."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from tidegate.clock import utc
from tidegate.errors import ConfigError
from tidegate.frames import DIMENSIONS, INSTANT

_TYPES = {
    pa.string(): "text",
    INSTANT: "timestamp with time zone",
    pa.float64(): "double precision",
    pa.int64(): "bigint",
    pa.bool_(): "boolean",
}
_NEVER_NULL = ("stream", "metric", DIMENSIONS, "start", "end", "age_seconds", "revision")
_COLUMNS = """
SELECT attname::text, format_type(atttypid, NULL) FROM pg_attribute
WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped
"""
_IDENTITY = "SELECT concat(to_regclass(%(t)s)::oid, '/', pg_relation_filenode(to_regclass(%(t)s)))"


class Owner(NamedTuple):
    store: str
    mark: str
    """Names the stream's rows, whatever they are called. It is new when they change hands."""


class Table:
    """Call its methods within a transaction. All that comes from users and data is a parameter."""

    def __init__(self, db: Any, name: str, schema: pa.Schema) -> None:
        self._db, self._name = db, name
        self._rows, self._owners = _quoted(name), _quoted(f"{name}_owners")
        self._columns = {"stream": "text", **{each.name: _TYPES[each.type] for each in schema}}
        self._columns[DIMENSIONS] = "jsonb"

    def prepare(self) -> str:
        """Create what is missing. Return a name that changes when the table is emptied."""
        self._db.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [f"tidegate {self._name}"])
        if is_new := self._is_missing(self._rows, self._columns):
            columns = ", ".join(
                f'"{name}" {kind}{" NOT NULL" * (name in _NEVER_NULL)}'
                for name, kind in self._columns.items()
            )
            self._db.execute(f"CREATE TABLE {self._rows} ({columns})")
            # No index has `dimensions`, as it would refuse a value of more than about 2,700 bytes.
            # So there is no key, and a database that publishes its changes would refuse a DELETE.
            self._db.execute(f"ALTER TABLE {self._rows} REPLICA IDENTITY FULL")
            self._db.execute(f"CREATE INDEX ON {self._rows} (stream, start, metric)")
            if "anomaly" in self._columns:
                self._db.execute(f"CREATE INDEX ON {self._rows} (start) WHERE anomaly")
        if self._is_missing(self._owners, dict.fromkeys(("stream", *Owner._fields), "text")):
            self._db.execute(
                f"CREATE TABLE {self._owners} "
                "(stream text PRIMARY KEY, store text NOT NULL, mark text NOT NULL)"
            )
        elif is_new:
            self._db.execute(f"DELETE FROM {self._owners}")
        return str(self._db.execute(_IDENTITY, {"t": self._rows}).fetchone()[0])

    def _is_missing(self, table: str, columns: dict[str, str]) -> bool:
        found = dict(self._db.execute(_COLUMNS, [table]).fetchall())
        for name, kind in columns.items():
            if found and found.get(name) != kind:
                raise ConfigError(
                    f"{table} has no {kind} column {name!r}. "
                    "Name a table that does not exist yet, and it will be created."
                )
        return not found

    def owners(self) -> dict[str, Owner]:
        rows = self._db.execute(f"SELECT stream, store, mark FROM {self._owners}")
        return {stream: Owner(*owner) for stream, *owner in rows}

    def lock_owners(self) -> None:
        """Wait for every other writer, and keep them out. Readers go on."""
        self._db.execute(f"LOCK TABLE {self._owners} IN EXCLUSIVE MODE")

    def lock(self, stream: str) -> Owner | None:
        """Do the same for one stream, and return its owner."""
        query = f"SELECT store, mark FROM {self._owners} WHERE stream = %s FOR UPDATE"
        row = self._db.execute(query, [stream]).fetchone()
        return Owner(*row) if row else None

    def give(self, stream: str, owner: Owner) -> None:
        query = f"DELETE FROM {self._owners} WHERE stream = %s OR mark = %s"
        self._db.execute(query, [stream, owner.mark])
        query = f"INSERT INTO {self._owners} (stream, store, mark) VALUES (%s, %s, %s)"
        self._db.execute(query, [stream, *owner])

    def has(self, stream: str) -> bool:
        query = f"SELECT 1 FROM {self._rows} WHERE stream = %s LIMIT 1"
        return self._db.execute(query, [stream]).fetchone() is not None

    def rename(self, old: str, new: str) -> None:
        self._db.execute(f"UPDATE {self._rows} SET stream = %s WHERE stream = %s", [new, old])

    def delete(self, stream: str, starts: Sequence[int | None] = (None, None)) -> None:
        """Delete the rows that start in a half-open range, of which either end may be open."""
        lo, hi = (None if at is None else utc(at) for at in starts)
        query = f"DELETE FROM {self._rows} WHERE stream = %s AND start >= %s AND start < %s"
        self._db.execute(query, [stream, lo or "-infinity", hi or "infinity"])

    def insert(self, stream: str, rows: pa.Table) -> None:
        rows = rows.set_column(
            rows.column_names.index(DIMENSIONS), DIMENSIONS, _without_nul(rows[DIMENSIONS])
        ).append_column("stream", pa.repeat(stream, len(rows)))
        text = pa.BufferOutputStream()
        csv.write_csv(rows, text, csv.WriteOptions(include_header=False))
        names = ", ".join(map(_quoted, rows.column_names))
        with self._db.cursor().copy(f"COPY {self._rows} ({names}) FROM STDIN (FORMAT csv)") as copy:
            copy.write(text.getvalue().to_pybytes())


def _quoted(name: str) -> str:
    """The settings admit no quote in a name."""
    return ".".join(f'"{part}"' for part in name.split("."))


def _without_nul(keys: pa.ChunkedArray) -> pa.ChunkedArray:
    """PostgreSQL cannot hold the character NUL, so its visible symbol stands for it."""
    # Escaped backslashes are respelt first, so that one before "u0000" is not taken for an escape.
    keys = pc.replace_substring(keys, "\\\\", "\\u005c")
    return pc.replace_substring(keys, "\\u0000", "\\u2400")
