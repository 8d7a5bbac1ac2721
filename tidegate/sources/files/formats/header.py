"""Finds a delimited file's delimiter and header, below whatever title stands above it."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import count, islice
from typing import NamedTuple

from tidegate.errors import ConfigError
from tidegate.values.columns import fold

_DELIMITERS = ",;\t|"
_SEARCHED_LINES = 100
_COMPARED_ROWS = 10
_VALUE = re.compile(r"[-+(]?[0-9][0-9 .,:/+TZ)-]*")


class Header(NamedTuple):
    delimiter: str
    names: Sequence[str]
    start: int
    end: int
    """It takes the lines `[start, end)`, counted from 0. None at all if the file has no header."""


class _Row(NamedTuple):
    cells: list[str]
    start: int
    end: int


class _Score(NamedTuple):
    """How much a row looks like the header, most telling sign first."""

    hits: int
    fits: bool
    wide: bool
    only_names: bool


def find_header(
    start: bytes,
    wanted: Collection[str] | None,
    delimiter: str | None,
    line: int | None,
    location: str,
) -> Header | None:
    """Return the header among a file's first lines, or None if all of them are blank.

    `wanted` is None while no stream says which columns to expect.
    """
    most = (line or 0) + _SEARCHED_LINES
    lines = [text.decode() + "\n" for text in start.split(b"\n", most)[:most]]
    skipped = line - 1 if line else 0
    if declared := re.fullmatch(r'"?sep=(.)"?[,;\t ]*\n', lines[0], re.IGNORECASE):
        delimiter, skipped = delimiter or declared[1], skipped or 1
    text = "".join(lines[skipped:])
    absent = [each for each in _DELIMITERS if each not in text][:1]
    delimiters = delimiter or [each for each in _DELIMITERS if each in text] + absent
    folded = set(map(fold, wanted or ()))
    if wanted is None and not line:
        skipped += _title_lines(lines[skipped:])

    best: tuple[_Score, int, int] | None = None
    header, last = None, skipped if line else len(lines)
    for each in delimiters:
        coming, rows = _rows(lines, skipped, each), list[_Row]()
        for i in count():
            rows += islice(coming, i + 1 + _COMPARED_ROWS - len(rows))
            if i == len(rows) or (row := rows[i]).start > last:
                break
            below = rows[i + 1 : i + 1 + _COMPARED_ROWS]
            score = _score(row.cells, [other.cells for other in below], folded, first=i == 0)
            if not score.hits and any(2 < _filled(row) <= _filled(above) for above in rows[:i]):
                # No title is as full as the header, so this row is in the table already.
                continue
            if best is None or (score, -row.start, len(row.cells)) > best:
                best = score, -row.start, len(row.cells)
                header = Header(each, row.cells, row.start, row.end)
                if not (line or score.hits) and _is_data(row.cells, below):
                    names = [f"column{n}" for n in range(1, len(row.cells) + 1)]
                    header = Header(each, names, row.start, row.start)
            if score == (len(folded), True, True, True):
                last = row.start
    if header is None and line and start.strip():
        raise ConfigError(f"{location} has no header on line {line}. Check header_line.")
    return header


def _title_lines(lines: Sequence[str]) -> int:
    """Count the lines of a title such as `Sales, by day`, which has fields as a header does.

    A title has a space after each comma. The names below it do not, and numbers follow them.
    """
    for i, line in enumerate(lines[:-1]):
        if re.search(r",(?! )", line.rstrip(",\n")):
            is_names = not re.search(r"(^|,)\W*\d", line) and re.search(r"\d", lines[i + 1])
            return i if is_names and not re.search(r"[;\t|]", "".join(lines[: i + 1])) else 0
    return 0


def _rows(lines: Sequence[str], skipped: int, delimiter: str) -> Iterator[_Row]:
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=delimiter != " ")
    start = skipped
    with suppress(csv.Error):
        for cells in reader:
            end = skipped + reader.line_num
            if any(cells := [cell.strip() for cell in cells]):
                yield _Row(cells, start, end)
            start = end


def _score(cells: list[str], below: Sequence[list[str]], wanted: set[str], first: bool) -> _Score:
    hits = len(wanted.intersection(map(fold, cells)))
    named = max(i for i, cell in enumerate(cells, 1) if cell)
    fitting = sum(len(row) >= named and not any(row[len(cells) :]) for row in below)
    # pandas leaves the name of its index, the first column, empty.
    filled = sum(map(bool, cells[1:]))
    complete = all(filled >= sum(map(bool, row[1:])) for row in below)
    only_names = complete and not any(map(_VALUE.fullmatch, cells))
    return _Score(hits, 2 * fitting >= len(below) and (first or bool(below)), named > 1, only_names)


def _filled(row: _Row) -> int:
    return sum(map(bool, row.cells))


def _is_data(cells: list[str], below: Sequence[_Row]) -> bool:
    """Whether a row has numbers or dates just where the next has them. Years may be names."""

    def values(row: list[str]) -> list[int]:
        return [i for i, cell in enumerate(row) if _VALUE.fullmatch(cell)]

    years = all(re.fullmatch(r"(19|20)\d\d", cells[i]) for i in values(cells))
    return not years and (not below or any(values(cells) == values(row.cells) for row in below))
