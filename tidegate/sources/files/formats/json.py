"""Reads JSON: an object on each line, an array of objects, or objects one after another.

Values become text, numbers as they were written, so that they go the same way as those of CSV.
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json

from tidegate.config.fields import Text
from tidegate.config.stream import StreamConfig
from tidegate.errors import SourceError
from tidegate.sources.files.formats.base import FileFormat, Parser
from tidegate.sources.files.formats.pieces import Piece, Rejects, find_columns
from tidegate.sources.files.formats.text import MAX_LINE_BYTES, Block, as_utf8, blocks, too_long
from tidegate.sources.files.formats.unpack import CutOff, Opened
from tidegate.sources.files.formats.wrappers import Astray, Page, Unwrapper, first_page, readings
from tidegate.values.arrays import Mask, mask, texts
from tidegate.values.digits import has_long

_PIECE_ROWS = 20_000
_SAMPLE_LINES = 100
_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_BETWEEN = re.compile(r"(?>[\s,\x1e]++|//[^\n]*+\n)*+")
_UNENDED = re.compile(r"(?:[-+.\w]{1,4096}+|/|//[^\n]{0,4096}+)\Z")
_LOOKS_LIKE_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')
_VALUE = "value that starts here"
_BROKEN = Astray("it is not valid JSON")

Located = tuple[int, Any, bool]
"""A line, the value that starts on it, and whether it is no line or element among others."""


class Json(FileFormat):
    extensions: ClassVar[tuple[str, ...]] = ("json",)

    type: Literal["json"]
    records: Text | None = None
    """The keys that lead to the rows, such as `hits.hits`."""

    @classmethod
    def recognises(cls, start: bytes) -> bool:
        return bool(
            _LOOKS_LIKE_JSON.match(start[:4096].decode(json.detect_encoding(start), "ignore"))
        )

    def parser(
        self, stream: StreamConfig, wanted: Sequence[str] | None, numbers: Collection[str]
    ) -> Parser:
        return _Records(self, stream, wanted, numbers).pieces

    def tables(self, opened: Opened, stream: StreamConfig) -> list[dict[str, str]]:
        first = _Records(self, stream, None, ()).first(opened)
        return [{"records": path} for path in readings(first)]


class JsonLines(Json):
    extensions = ("jsonl", "ndjson")

    type: Literal["jsonl"]  # type: ignore[assignment]


class _Records:
    def __init__(
        self,
        kind: Json,
        stream: StreamConfig,
        wanted: Sequence[str] | None,
        numbers: Collection[str],
    ) -> None:
        self._wanted, self._numbers, self._setting = wanted, numbers, kind.records
        self._encoding, self._by_line = stream.encoding, kind.type != "json"
        time = stream.timestamp
        self._key = time if wanted is None or time in wanted else None
        self._paths: dict[tuple[str, ...], dict[str, tuple[str, ...]]] = {}
        # `decimal` is about the numbers in strings, so JSON's own are respelled to agree.
        fraction = str if stream.decimal != "," else lambda text: text.replace(".", ",")
        self._decoder = json.JSONDecoder(
            parse_float=fraction, parse_int=str, parse_constant=str, strict=False
        )

    def pieces(self, opened: Opened) -> Iterator[Piece]:
        location, (parts, by_line) = opened.location, self._opened(opened)
        has = partial(self._has, location)
        unwrapper = Unwrapper(self._setting, self._key, self._wanted or (), has, location)
        if not by_line:
            yield from self._gathered(self._values(parts, location), unwrapper, location)
            return
        for block in blocks(parts, location):
            if not (unwrapper.is_plain or unwrapper.is_wrapped):
                line = block.data[: block.data.find(b"\n")].decode(errors="ignore").strip()
                unwrapper.rows(self._decode(line), block.line, alone=False)
            if not unwrapper.is_wrapped and (piece := self._quickly(block, location)):
                yield piece
            elif not block.data.isspace():
                yield from self._gathered(self._lines(block, location), unwrapper, location)

    def first(self, opened: Opened) -> Any:
        """Return a file's first document."""
        location, (parts, by_line) = opened.location, self._opened(opened)
        lines = (each for block in blocks(parts, location) for each in self._lines(block, location))
        documents = lines if by_line else self._values(parts, location)
        values = (value.document if isinstance(value, Page) else value for _, value, _ in documents)
        return next((value for value in values if isinstance(value, dict)), None)

    def _opened(self, opened: Opened) -> tuple[Iterator[bytes], bool]:
        """Return a file's text, and whether it has a value on each line."""
        parts = as_utf8(opened, self._encoding)
        first = next((part for part in parts if part), b"")
        parts = chain([first], parts)
        start = first[:MAX_LINE_BYTES].decode(errors="ignore")
        start = start[_skip(start, 0) :]
        line = re.split(r"[\r\n]", start, maxsplit=1)[0].strip()
        if line.startswith("{") and line != "{" and self._by_line:
            spread = False
        else:
            spread = start.startswith(("[", "{")) and (
                line == start.strip() or not self._whole(line)
            )
        return parts, not (spread or self._is_followed(line))

    def _gathered(
        self, documents: Iterator[Located], unwrapper: Unwrapper, location: str
    ) -> Iterator[Piece]:
        records = _unwrapped(documents, unwrapper, location)
        while piece := self._piece(islice(records, _PIECE_ROWS), location):
            yield piece

    def _quickly(self, block: Block, location: str) -> Piece | None:
        """Have Arrow parse a block of flat, regular lines, if it gives just what Python would."""
        data = block.data
        if self._wanted is None or block.lines < _SAMPLE_LINES:
            return None
        letters = np.frombuffer(b"\n" + data.removesuffix(b"\n") + b" ", np.uint8)
        if (letters[np.flatnonzero(letters == ord("\n")) + 1] != ord("{")).any():
            return None
        try:
            sample = [json.loads(line) for line in data.split(b"\n", _SAMPLE_LINES)[:_SAMPLE_LINES]]
            values = {k: v for record in sample for k, v in record.items() if v is not None}
            paths = self._paths_in(tuple(values), location)
            types = {}
            for name, (key, *inner) in paths.items():
                kind = type(values[key])
                types[key] = _TYPES[float if kind is int and name in self._numbers else kind]
                if inner or (kind is float and name not in self._numbers):
                    return None
            if not paths or len(paths) < len(self._wanted) or len(types) < len(paths):
                return None
            table = arrow_json.read_json(
                pa.py_buffer(data),
                arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                arrow_json.ParseOptions(pa.schema(types), unexpected_field_behavior="ignore"),
            )
            table.validate(full=True)
        except (ValueError, KeyError, RecursionError):
            return None
        # Where a key seems to be absent, it may be there in another letter case.
        gaps = [json.dumps(key).encode() for key in types if table[key].null_count]
        lower = data.lower() if gaps else b""
        if len(table) != block.lines or any(lower.count(k.lower()) != data.count(k) for k in gaps):
            return None
        columns = {name: table[path[0]] for name, path in paths.items()}
        for name, column in columns.items():
            if not pa.types.is_floating(column.type):
                columns[name] = column.cast(pa.string())
            elif has_long(column):
                return None
        lacking = {
            name: mask(columns[name].is_null().combine_chunks())
            for name, (key,) in paths.items()
            if columns[name].null_count and data.count(json.dumps(key).encode()) < block.lines
        }
        lines = block.line + np.arange(block.lines)
        return Piece(columns, lines, list(values), "json", lacking=lacking)

    def _is_followed(self, line: str) -> bool:
        """Whether one object follows another on the same line, as Firehose writes them."""
        try:
            _, end = self._decoder.raw_decode(line)
        except (ValueError, RecursionError):
            return False
        return line.startswith("{") and line.startswith("{", _skip(line, end))

    def _whole(self, line: str) -> bool:
        return isinstance(self._decode(line), dict)

    def _decode(self, line: str) -> Any:
        try:
            value, end = self._decoder.raw_decode(line)
        except (ValueError, RecursionError):
            return _BROKEN
        return value if end == len(line) or line[end:] == "," else _BROKEN

    def _lines(self, block: Block, location: str) -> Iterator[Located]:
        lines = block.data.decode().split("\n")
        for number, line in enumerate(lines, block.line):
            if (line := line.strip()) and not line.startswith("//"):
                value = self._decode(line)
                if value is _BROKEN and line[0] == "{" and number == block.line + len(lines) - 1:
                    raise CutOff(location, f"it ends in the middle of line {number}")
                yield number, value, False

    def _values(self, parts: Iterator[bytes], location: str) -> Iterator[Located]:
        text, at, line, in_array, failure = "", 0, 1, False, None
        for part in chain(parts, [None]):
            text, at = text[at:] + (part or b"").decode(), 0
            while True:
                start = _skip(text, at)
                at, line = start, line + text.count("\n", at, start)
                if at == len(text):
                    failure = None
                    break
                if part is not None and text[at] != "{" and _UNENDED.match(text, at):
                    # A number or a remark may go on in the next part.
                    break
                if text[at] == ("]" if in_array else "["):
                    at, in_array = at + 1, not in_array
                    continue
                try:
                    value, end = self._decoder.raw_decode(text, at)
                except RecursionError:
                    raise SourceError(f"{location}, line {line}: it nests too deeply.") from None
                except json.JSONDecodeError as error:
                    failure = line + text.count("\n", at, error.pos), error.msg
                    cut = error.pos > len(text) - 10 or error.msg.startswith("Unterminated")
                    if not cut:
                        raise SourceError(
                            f"{location}, line {failure[0]}: not valid JSON: {error.msg}."
                        ) from None
                    is_long = len(text) - at > MAX_LINE_BYTES
                    if is_long and (page := first_page(text, at, self._decoder)):
                        yield line, page, not in_array
                        line += text.count("\n", at, page.end)
                        text, at = page.opening + text[page.end :], 0
                    elif len(text) - at > 1.5 * MAX_LINE_BYTES:
                        # The margin is for a wrapper that reaches the limit just after its array.
                        raise too_long(location, line, _VALUE) from None
                    break
                yield line, value, not in_array
                at, line = end, line + text.count("\n", at, end)
        if failure:
            raise CutOff(location, f"the JSON breaks off on line {failure[0]}")
        if in_array:
            raise CutOff(location, "its JSON array is never closed")

    def _has(self, location: str, record: dict[str, Any], name: str) -> bool:
        if name in record:
            return True
        path = _path_to(name, tuple(record), location)
        value: Any = record
        for key in path:
            if not isinstance(value, dict) or key not in value:
                return False
            value = value[key]
        return bool(path)

    def _piece(self, records: Iterable[Located], location: str) -> Piece | None:
        lines, broken, rejects = list[int](), list[int](), Rejects()
        shapes: dict[tuple[str, ...], tuple[list[int], list[dict[str, Any]]]] = {}
        for line, record, _ in records:
            if not isinstance(record, dict):
                reason = record.reason if isinstance(record, Astray) else "it is not a JSON object"
                rejects.add(location, line, reason)
                broken.append(line)
                continue
            places, alike = shapes.get(keys := tuple(record)) or shapes.setdefault(keys, ([], []))
            places.append(len(lines))
            alike.append(record)
            lines.append(line)
        if not lines and not rejects.count:
            return None
        columns: dict[str, Any] = {}
        lacking: dict[str, Mask] = {}
        for keys, (places, alike) in shapes.items():
            for name, path in self._paths_in(keys, location).items():
                values = [record[path[0]] for record in alike]
                lacks = np.zeros(len(values), bool)
                for key in path[1:]:
                    lacks |= [isinstance(v, dict) and key not in v for v in values]
                    values = [v.get(key) if isinstance(v, dict) else None for v in values]
                if name not in lacking:
                    lacking[name] = np.ones(len(lines), bool)
                lacking[name][places] = lacks
                if len(path) == 1 or any(value is not None for value in values):
                    if name not in columns:
                        columns[name] = np.full(len(lines), None, object)
                    columns[name][places] = [v if type(v) is str else _text(v) for v in values]
        names = list(dict.fromkeys(chain.from_iterable(shapes)))
        arrays = {name: pa.chunked_array([texts(values)]) for name, values in columns.items()}
        starts = np.array(lines, np.int64)
        return Piece(arrays, starts, names, "json", rejects, lacking=lacking, broken=broken)

    def _paths_in(self, keys: tuple[str, ...], location: str) -> dict[str, tuple[str, ...]]:
        """Find the wanted columns among some keys. `user.country` may look inside `user`."""
        if keys not in self._paths:
            if len(self._paths) > 1000:
                self._paths.clear()
            names = keys if self._wanted is None else self._wanted
            self._paths[keys] = {n: path for n in names if (path := _path_to(n, keys, location))}
        return self._paths[keys]


@lru_cache(maxsize=1000)
def _path_to(name: str, keys: tuple[str, ...], location: str) -> tuple[str, ...]:
    for outer, *inner in ([name], name.split(".")):
        if found := find_columns([outer], keys, location):
            return keys[found[outer]], *inner
    return ()


def _unwrapped(
    documents: Iterator[Located], unwrapper: Unwrapper, location: str
) -> Iterator[Located]:
    for located in documents:
        line, document, alone = located
        if isinstance(document, Page):
            rows = unwrapper.rows(document.document, line, alone)
            # Only an array of rows can be divided, not a row that holds an array.
            if not (rows and rows[-1] is document.last):
                raise too_long(location, line, _VALUE)
            yield from ((line, row, False) for row in rows)
        elif unwrapper.is_plain and not alone:
            yield located
        else:
            yield from ((line, row, False) for row in unwrapper.rows(document, line, alone))


def _skip(text: str, at: int) -> int:
    found = _BETWEEN.match(text, at)
    return found.end() if found else at


def _text(value: object) -> str | None:
    if value is None:
        return None
    return json.dumps(value, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
