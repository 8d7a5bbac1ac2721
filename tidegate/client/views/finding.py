"""Narrows a long list: by words, by a tag, and to a page."""

import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse
from math import ceil
from typing import Generic, TypeVar

from tidegate.config.stream import StreamConfig

T = TypeVar("T")

PAGE_SIZE = 50
# Unicode does not take these apart into a letter and a mark.
_STROKED = str.maketrans("øłđħ\N{LATIN SMALL LETTER DOTLESS I}", "oldhi")


@dataclass(frozen=True)
class Search:
    """It ignores case, accents, commas and the order of the words."""

    text: str = ""
    tag: str = ""

    @cached_property
    def words(self) -> list[str]:
        return _plain(self.text).replace(",", " ").split()

    def finds(self, text: str, tags: Collection[str] = ()) -> bool:
        if self.tag and self.tag not in tags:
            return False
        plain = _plain(" ".join([text, *tags]))
        return all(word in plain for word in self.words)

    def finds_stream(self, stream: StreamConfig, *more: str) -> bool:
        names = stream.name, stream.display_name, stream.table, stream.connection, *more
        return self.finds(" ".join(filter(None, names)), stream.tags)


@dataclass(frozen=True)
class Page(Generic[T]):
    rows: Sequence[T]
    number: int
    last: int
    total: int
    skipped: int


def page_of(rows: Sequence[T], number: int = 1, size: int = PAGE_SIZE) -> Page[T]:
    """A list may have shrunk since its address was saved, so a page past its end is the last."""
    last = max(1, ceil(len(rows) / size))
    number = min(max(1, number), last)
    skipped = (number - 1) * size
    return Page(rows[skipped : skipped + size], number, last, len(rows), skipped)


def _plain(text: str) -> str:
    """Drop case and accents."""
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFKD", text.casefold()).translate(_STROKED)
    return "".join(filterfalse(unicodedata.combining, letters))
