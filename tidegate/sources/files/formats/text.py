"""Turns a text file's bytes into blocks of whole lines, in UTF-8 and with `\\n` line ends."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from tidegate.errors import ConfigError, SourceError
from tidegate.sources.files.formats.unpack import CutOff, Opened

MAX_LINE_BYTES = 8 * 2**20
"""The longest line, quoted CSV row or element of a JSON array."""

_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
# Other code pages, read as Western, show runs of accents and symbols inside words.
_NOT_WESTERN = re.compile(
    r"[^\x00-\x7f\xa0«»„“”‘’…–—€]{4}|[^\W\d][¡£¤¥¦§¨¬¯±¶¸¼½¾¿×÷ƒ†‡ˆ‰˜¹³][^\W\d]|\b[£¥¯][a-zà-ÿ]"  # noqa: RUF001
    r"|(?<![A-Za-z])[À-ÿ][^\x00-\x7f\xa0«»„“”‘’…–—]+(?![A-Za-z])|\ufffd"  # noqa: RUF001
)


class Block(NamedTuple):
    """Only a file's last block can lack the final line end."""

    data: bytes
    line: int
    """The number of its first line."""
    lines: int


def check_encoding(encoding: str | None) -> None:
    try:
        "".encode(encoding or "utf-8")
        codecs.lookup(encoding or "utf-8")
    except LookupError:
        raise ConfigError(
            f"encoding: there is no {encoding!r}. Use a name such as utf-8, cp1252 or shift_jis."
        ) from None


def too_long(location: str, line: int, what: str = "line") -> SourceError:
    return SourceError(
        f"{location}, line {line}: the {what} is longer than the limit of "
        f"{MAX_LINE_BYTES // 2**20} MiB."
    )


def as_utf8(opened: Opened, encoding: str | None) -> Iterator[bytes]:
    """Yield the text in parts of whole characters. A byte-order mark outranks `encoding`."""
    chunks, location = opened.chunks(), opened.location
    first = next(chunks, b"")
    if mark := next((mark for mark in _MARKS if first.startswith(mark)), None):
        first, encoding = first[len(mark) :], _MARKS[mark]
    elif encoding is None or codecs.lookup(encoding).name == "utf-16":
        encoding = _unmarked_utf16(first[:200]) or encoding
    if encoding is None and b"\0" in first[:20].partition(b"\n")[0]:
        raise SourceError(f"{location} is not CSV, TSV, JSON or Parquet.")
    parts = chain([first], chunks)
    if encoding is None:
        return _utf8_or_western(parts, location)
    return _decoded(parts, location, encoding)


def blocks(parts: Iterator[bytes], location: str) -> Iterator[Block]:
    rest, line, after_return = b"", 1, False
    # Each block waits for the next, so that a small file is one block however it ends.
    held = Block(b"", 1, 0)
    for part in filter(None, parts):
        if after_return:
            part = part.removeprefix(b"\n")
        after_return = part.endswith(b"\r")
        if b"\r" in part:
            part = part.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        end = part.rfind(b"\n") + 1
        if len(rest) + (part.find(b"\n") if end else len(part)) > MAX_LINE_BYTES:
            raise too_long(location, line)
        if not end:
            rest += part
            continue
        data, rest = rest + memoryview(part)[:end], part[end:]
        lines = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
        if held.lines:
            yield held
        held, line = Block(data, line, lines), line + lines
    # DOS programs end a file with Ctrl-Z.
    if rest := rest.removesuffix(b"\x1a"):
        held = Block(held.data + rest, held.line, held.lines + 1)
    if held.lines:
        yield held


def _unmarked_utf16(start: bytes) -> str | None:
    even, odd = start[::2].count(0), start[1::2].count(0)
    if abs(even - odd) > len(start) / 4:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _decoded(parts: Iterator[bytes], location: str, encoding: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)()
    for part in parts:
        try:
            yield decoder.decode(part).encode()
        except UnicodeError as error:
            raise SourceError(f"{location} is not {encoding}: {error}. Check encoding.") from None
    try:
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError:
        raise CutOff(location, "it ends in the middle of a character") from None


def _utf8_or_western(parts: Iterator[bytes], location: str) -> Iterator[bytes]:
    rest = b""
    for part in parts:
        part, rest = rest + part, b""
        if not part.isascii():
            # The chunk may end inside a character or a word.
            end = re.search(rb"[^\n\r,;\t ]*\Z", part[-100:])
            cut = len(part) - len(end[0] if end else b"")
            while cut and len(part) - cut < 104 and part[cut : cut + 1] >= b"\x80":
                cut -= 1
            part, rest = _mended(part[:cut], location), part[cut:]
        yield part
    try:
        _, used = codecs.utf_8_decode(rest, "strict", False)
    except UnicodeDecodeError:
        used = len(rest)
    if used < len(rest) - 1:
        raise CutOff(location, "it ends in the middle of a character")
    yield _mended(rest, location)


def _mended(data: bytes, location: str) -> bytes:
    """Take each line that is not UTF-8 as Windows-1252, if it then looks like Western text."""
    try:
        data.decode()
    except UnicodeDecodeError:
        lines = data.splitlines(keepends=True)
        return b"".join(line if line.isascii() else _western(line, location) for line in lines)
    return data


def _western(line: bytes, location: str) -> bytes:
    try:
        line.decode()
    except UnicodeDecodeError:
        text = line.decode("cp1252", "replace")
        if b"\0" in line:
            raise SourceError(f"{location} is not CSV, TSV, JSON or Parquet.") from None
        if odd := _NOT_WESTERN.search(text):
            shown = text[max(0, odd.start() - 10) : odd.end() + 10].strip()
            raise ConfigError(
                f"{location} is not UTF-8, and as Windows-1252 it would hold {shown!r}. Set "
                "encoding, such as cp1252, cp1250, cp1251, gbk, shift_jis or cp949."
            ) from None
        return text.encode()
    return line
