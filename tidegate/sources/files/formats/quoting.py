"""Splits delimited text into fields, by one of the ways in which writers quote them."""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidegate.sources.files.formats.layout import DATE

Quotes = Literal["doubled", "backslash", "none"]


class Row(NamedTuple):
    cells: list[str]
    start: int
    end: int
    """It takes the lines `[start, end)`, counted from 0."""


class Grammar:
    """Its patterns are compiled when a quote first needs them.

    A group that repeats possessively is also atomic, as in `(?>ab)*+`. Otherwise, before
    Python 3.11.5, it keeps the part that a failed repeat had matched.
    """

    def __init__(self, delimiter: str, quotes: Quotes) -> None:
        self.delimiter, self.quotes = delimiter, quotes
        self.padding = " \t\xa0".replace(delimiter, "")
        self._mark, self._pad = mark, pad = re.escape(delimiter), f"[{self.padding}]*+"
        self._inside, in_line = r'(?>[^"]++|"")*+', r'(?>[^"\n]++|"")*+'
        self._plain = rf"[^{mark}\n]*+"
        if quotes == "backslash":
            self._inside, in_line = r'(?>[^"\\]++|""|\\.?)*+', r'(?>[^"\\\n]++|""|\\[^\n])*+'
            self._plain = rf"(?>[^{mark}\n\\]++|\\.?)*+"
        self._quoted = rf'{pad}"{self._inside}"{pad}(?=[{mark}\n]|\Z)'
        self._strict = rf'{self._quoted}|(?!{pad}"){self._plain}'
        # Text after a closing quote is let pass, unless the quotes took in other lines: then
        # the first of them was probably a stray one.
        self._field = rf'{self._strict}|{pad}"{in_line}"{self._plain}'

    def is_plain(self, line: str) -> bool:
        """Whether a line needs only to be split."""
        escaped = self.quotes == "backslash" and "\\" in line
        return self.quotes == "none" or not (escaped or '"' in line)

    def row(self, text: str, at: int, strict: bool = False) -> tuple[list[str], int] | None:
        """Return the fields of the row that starts there, and its end, if its quotes close."""
        if whole := (self._strict_row if strict else self._row).match(text, at):
            return self._fields.findall(self.delimiter + whole[0].removesuffix("\n")), whole.end()
        return None

    def is_open(self, text: str, at: int) -> bool:
        """Whether the row that starts there has a quote that is open at the end of the text."""
        return bool(self._unclosed.match(text, at))

    def loosely(self, line: str) -> list[str]:
        """Split one line. A quote that does not close its field is text."""
        if self.is_plain(line):
            return line.split(self.delimiter)
        return self._loose_fields.findall(self.delimiter + line)

    def value(self, field: str) -> str:
        field = field.strip(self.padding)
        if self.is_plain(field):
            return field
        quoted = field.startswith('"') and self._whole_quote.fullmatch(field)
        if self.quotes == "doubled":
            return field[1:-1].replace('""', '"') if quoted else field
        # Any other backslash is text, as in `\N` or a path.
        escape = rf'\\([\\"\n{self._mark}])|"(")' if quoted else rf'\\([\\"\n{self._mark}])()'
        return re.sub(escape, r"\1\2", field[1:-1] if quoted else field)

    def cells(self, fields: list[str]) -> list[str]:
        if self.is_plain(text := "".join(fields)) and "\ufeff" not in text:
            return list(map(str.strip, fields))
        return [self.value(field).replace("\ufeff", "").strip() for field in fields]

    def rows(self, text: str, line: int = 0) -> Iterator[Row]:
        """Yield the rows that are not blank, well enough to tell a file's layout by them."""
        at = 0
        while at < len(text):
            own, end = line_at(text, at)
            fields = self.loosely(own)
            if not self.is_plain(own) and (found := self.row(text, at)):
                whole = found[1] > end and len(fields) >= len(found[0]) > 1
                stray = whole and _shape(fields) == _shape(self.loosely(line_at(text, end)[0]))
                fields, end = (fields, end) if stray else found
            start, line = line, line + 1 + text.count("\n", at, end - 1)
            if any(cells := self.cells(fields)):
                yield Row(cells, start, line)
            at = end

    def first_fault(self, text: str) -> int:
        """Return where the first row starts that is not quoted strictly by the rules."""
        found = re.compile(rf"(?>{self._strict_row.pattern})*+", re.DOTALL).match(text)
        return found.end() if found else 0

    @cached_property
    def _row(self) -> re.Pattern[str]:
        return self._row_of(self._field)

    @cached_property
    def _strict_row(self) -> re.Pattern[str]:
        return self._row_of(self._strict)

    @cached_property
    def _fields(self) -> re.Pattern[str]:
        return re.compile(rf"{self._mark}({self._field})", re.DOTALL)

    @cached_property
    def _loose_fields(self) -> re.Pattern[str]:
        return re.compile(rf"{self._mark}({self._quoted}|{self._plain})", re.DOTALL)

    @cached_property
    def _unclosed(self) -> re.Pattern[str]:
        start = rf"(?>(?>{self._field}){self._mark})*+{self._pad}"
        return re.compile(rf'{start}"{self._inside}\Z', re.DOTALL)

    @cached_property
    def _whole_quote(self) -> re.Pattern[str]:
        return re.compile(f'"{self._inside}"', re.DOTALL)

    def _row_of(self, field: str) -> re.Pattern[str]:
        return re.compile(rf"(?>{field})(?>{self._mark}(?>{field}))*+(?:\n|\Z)", re.DOTALL)


@lru_cache
def grammar_of(delimiter: str, quotes: Quotes) -> Grammar:
    return Grammar(delimiter, quotes)


def has_backslashes(text: str, delimiter: str) -> bool:
    """Whether the first row that doubled quotes do not explain has escaped ones."""
    if '\\"' not in text:
        return False
    line, _ = line_at(text, grammar_of(delimiter, "doubled").first_fault(text))
    return '\\"' in line and bool(grammar_of(delimiter, "backslash").row(line, 0, strict=True))


def _shape(fields: list[str]) -> tuple[int, bool, bool]:
    return len(fields), fields[0][:1].isdigit(), any(map(DATE.search, fields))


def line_at(text: str, at: int) -> tuple[str, int]:
    """Return the line that starts there, without its line end, and where the next one starts."""
    end = text.find("\n", at) + 1 or len(text)
    return text[at:end].removesuffix("\n"), end


class Quoting(NamedTuple):
    """Where a block's rows lie, to judge by counting its quotes."""

    ends: NDArray[np.int64]
    """Where each line starts, and where the last one ends."""
    starts: NDArray[np.int64]
    """The line that each whole row starts on, and the line after the last of them."""
    is_used: bool = True
    """False if no field starts with a quote, so that all quotes are text."""


def quoting_in(data: bytes, delimiter: str) -> Quoting | None:
    """Return None unless each quote either plainly opens or closes a field, or is plainly text."""
    letters = np.frombuffer(b"\n" + data.removesuffix(b"\n") + b"\n", np.uint8)
    quotes, ends = np.flatnonzero(letters == ord('"')), np.flatnonzero(letters == ord("\n"))
    edge = np.zeros(256, bool)
    edge[list(f'{delimiter}\n"'.encode())] = True
    if edge[letters[quotes[::2] - 1]].all() and edge[letters[quotes[1::2] + 1]].all():
        return Quoting(ends, np.flatnonzero(quotes.searchsorted(ends) % 2 == 0))
    edge[list(b' \t\xa0"')] = True, True, True, False
    return None if edge[letters[quotes - 1]].any() else Quoting(ends, np.arange(len(ends)), False)
