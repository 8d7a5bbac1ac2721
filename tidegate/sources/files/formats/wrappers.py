"""Finds the records inside JSON documents such as `{"count": 2, "data": [{…}, {…}]}`."""

import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from tidegate.errors import ConfigError

ITSELF = "."
"""The `records` of a file whose values are its rows."""

_WRAPPERS = ("data", "rows", "records", "results", "events", "value", "hits")
_PAGING = re.compile(
    r"(?i)^_?(page|paging|pagination|per_?page|next|cursor|has_?more|offset|took|total_?count)$"
    r"|^(next|page)_?(page|token|cursor|link|size|number)|^(generated|exported|fetched|retrieved)"
)
_KEY = re.compile(r'[\s,]*+("(?>[^"\\]|\\.)*+")\s*+:\s*+')
_COMMA = re.compile(r"[\s,]*+(?=\S)")
_DEEPEST = 8
_SAMPLED = 100

_log = logging.getLogger(__name__)


class Astray(NamedTuple):
    """Stands for a document that should have held records."""

    reason: str


class Page(NamedTuple):
    """The start of a document that is too long to hold, closed where its array breaks off."""

    document: dict[str, Any]
    last: Any
    """The last element of the array in it."""
    end: int
    """Where the rest of the array starts in the text."""
    opening: str
    """What makes a document of that rest."""


class Table(NamedTuple):
    """An array of objects, or an empty one."""

    path: tuple[str, ...]
    sample: list[dict[str, Any]]
    is_named: bool
    """Whether each key on its path is the only one, or a wrapper's usual word."""
    is_paged: bool
    """Whether a key on the way to it, such as `next`, is one that pages have."""


class Unwrapper:
    """Goes through the documents of one file.

    A document is a row if it has the `key` column, or with no such column, any of the `wanted`.
    """

    def __init__(
        self,
        setting: str | None,
        key: str | None,
        wanted: Sequence[str],
        has: Callable[[dict[str, Any], str], bool],
        location: str,
    ) -> None:
        self._setting, self._has, self._location = setting, has, location
        self._wanted, self._clues = wanted, [key] if key else wanted
        self._path: tuple[str, ...] | None = None
        self.is_plain = setting == ITSELF
        """Whether the file has shown that its documents are its rows."""

    @property
    def is_wrapped(self) -> bool:
        return bool(self._path or (self._setting and not self.is_plain))

    def rows(self, document: Any, line: int, alone: bool) -> list[Any]:
        """`alone` is a document that is neither a line of JSON Lines nor an array's element."""
        if not isinstance(document, dict) or self._setting == ITSELF:
            return [document]
        if self._setting:
            return _at(document, self._setting.split("."))
        if self._tells([document]):
            self._note_row(document, line)
            return [document]
        tables = list(tables_in(document, self._tells))
        if len(found := [table for table in tables if self._tells(table.sample)]) > 1:
            raise self._doubt(line, found[0].path, f"several arrays of records: {_listed(found)}")
        own = [name for name in self._wanted if self._has(document, name)]
        if found and self._path != found[0].path:
            # A row that only lacks its time has columns that the objects inside it do not.
            if not all(any(self._has(row, name) for row in found[0].sample) for name in own):
                return [document]
        elif not (found or self._path or own):
            found = self._unproven(tables, alone)
        if found:
            self._path = found[0].path
        elif not (self._clues or self._path):
            self._note_row(document, line)
        return _at(document, self._path) if self._path else [document]

    def _unproven(self, tables: list[Table], alone: bool) -> list[Table]:
        """Go by names, where no column tells: the page is empty, or the stream only counts."""
        if not (alone or self._clues):
            return []
        named = [table for table in tables if table.is_named]
        paged = [table for table in tables if table.is_paged and self._clues]
        found = named or paged
        return found if len(found) == 1 else []

    def _tells(self, records: list[dict[str, Any]]) -> bool:
        return any(self._has(record, name) for record in records for name in self._clues)

    def _note_row(self, document: dict[str, Any], line: int) -> None:
        if self._path and not isinstance(next(iter(_at(document, self._path)), None), Astray):
            raise self._doubt(line, self._path, "both a row's columns and an array of records")
        if not (self.is_plain or self._path):
            self.is_plain = True
            for table in tables_in(document, self._tells):
                fits = self._tells(table.sample) if self._clues else table.sample
                if fits and (table.is_named or table.is_paged):
                    # Once for a folder, and for those that differ from it only by a date.
                    folder = re.sub(r"\d\d+", "#", self._location.rpartition("/")[0])
                    _warn(folder, table.path)
                    break

    def _doubt(self, line: int, path: tuple[str, ...], what: str) -> ConfigError:
        return ConfigError(f"{self._location}, line {line}: an object has {what}. {_advice(path)}")


def first_page(text: str, at: int, decoder: json.JSONDecoder) -> Page | None:
    """Divide an object that breaks off, if it does so inside an array, after some elements."""
    document: dict[str, Any] = {}
    inner, opening = document, ""
    while text.startswith("{", at) and opening.count("{") < _DEEPEST:
        at += 1
        while key := _KEY.match(text, at):
            name, at = decoder.decode(key[1]), key.end()
            try:
                inner[name], at = decoder.raw_decode(text, at)
            except ValueError:
                break
        else:
            return None
        opening += f"{{{key[1]}:"
        if text.startswith("[", at):
            inner[name], at = [], at + 1
            starts = []
            with suppress(ValueError):
                while gap := _COMMA.match(text, at):
                    record, at = decoder.raw_decode(text, gap.end())
                    inner[name].append(record)
                    starts.append(gap.end())
            # The last is left to the rest, which then starts with a value, whole or not.
            del inner[name][-1:]
            return (
                Page(document, inner[name][-1], starts[-1], f"{opening}[") if starts[1:] else None
            )
        inner = inner.setdefault(name, {})
    return None


def readings(document: Any) -> list[str]:
    """Return the values of `records` that could suit a document, likeliest first."""
    tables = [t for t in tables_in(document, lambda _: True) if t.sample or t.is_named]
    tables.sort(key=lambda table: (not table.is_named, -len(table.sample)))
    pages = [".".join(table.path) for table in tables if table.is_paged]
    others = [".".join(table.path) for table in tables if not table.is_paged]
    return [*pages, ITSELF, *others] if tables else []


def tables_in(
    value: Any,
    are_rows: Callable[[list[dict[str, Any]]], bool],
    above: Table = Table((), [], True, False),  # noqa: B008
) -> Iterator[Table]:
    """Yield the arrays inside an object, and those inside arrays whose objects are not rows."""
    if not isinstance(value, dict) or len(above.path) == _DEEPEST:
        return
    is_paged = above.is_paged or any(map(_PAGING.search, value))
    for key, inner in value.items():
        is_named = above.is_named and (len(value) == 1 or key.lower() in _WRAPPERS)
        table = Table((*above.path, key), [], is_named, is_paged)
        if not isinstance(inner, list):
            yield from tables_in(inner, are_rows, table)
        elif not inner:
            yield table
        elif sample := [each for each in inner[:_SAMPLED] if isinstance(each, dict)]:
            yield table._replace(sample=sample)
            if not are_rows(sample):
                deeper = table._replace(is_named=False, is_paged=False)
                found = (t for each in sample for t in tables_in(each, are_rows, deeper))
                yield from {t.path: t for t in found if t.sample}.values()


def _at(document: Any, path: Sequence[str]) -> list[Any]:
    """Return what a path leads to. It goes through arrays, and `*` is any key."""
    values = [document]
    for step in path:
        inner: list[Any] = []
        for value in values:
            if isinstance(value, dict) and step in value:
                inner.append(value[step])
            elif isinstance(value, dict) and step == "*":
                inner += value.values()
            else:
                inner.append(Astray(f"it has no records under {'.'.join(path)!r}"))
        values = [
            each
            for value in inner
            if value is not None
            for each in (value if isinstance(value, list) else [value])
        ]
    return values


def _listed(tables: Sequence[Table]) -> str:
    return ", ".join(repr(".".join(table.path)) for table in tables[:5])


def _advice(path: tuple[str, ...]) -> str:
    return (
        f"For the records inside, set format: {{type: json, records: {'.'.join(path)}}}. "
        f"For a row of each object, set records: {ITSELF!r}."
    )


@lru_cache(maxsize=1000)
def _warn(folder: str, path: tuple[str, ...]) -> None:
    message = "In %s, each object is read as one row, though it holds an array of records. %s"
    _log.warning(message, folder, _advice(path))
