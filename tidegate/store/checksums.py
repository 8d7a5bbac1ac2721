"""Checksums of the rows that hold points, bands, revisions, parts, totals and early reads."""

import zlib
from collections.abc import Mapping
from typing import Any

BROKEN = -1
"""Stands for the checksum of a row that is known to be damaged. No row adds up to it."""

_COVERED = {
    "tidegate_blocks": ("layer", "lo", "hi", "size", "data"),
    "tidegate_revisions": ("snap", "revision", "rows", "data"),
    "tidegate_partials": ("snap", "part", "last", "data"),
    "tidegate_parts": ("name", "first", "last", "done", "body"),
    "tidegate_early": ("snap", "age", "kind", "start", "end", "roster", "data"),
    "tidegate_rosters": ("number", "data"),
    "tidegate_estimates": ("snap", "age", "kind", "start", "end", "data"),
}


def of(table: str, row: Mapping[Any, Any]) -> int:
    """Return the CRC-32 of a row's content and of the columns that say where it belongs."""
    *place, content = map(row.get, _COVERED[table])
    data = content if isinstance(content, bytes) else str(content).encode()
    return zlib.crc32(data, zlib.crc32(" ".join(map(str, place)).encode()))


def sealed(table: str, row: Mapping[str, Any]) -> dict[str, Any]:
    """Add the checksum to a row for an UPDATE. An INSERT gets it from the column's default."""
    return {**row, "checksum": of(table, row)}


def holds(table: str, row: Any) -> bool:
    """Whether a selected row, which has all the covered columns, is as it was written."""
    return bool(row.checksum == of(table, row._mapping))
