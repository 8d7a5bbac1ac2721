"""Finds the files that a stream's `path` names, listing as little as it can."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from itertools import islice, product, takewhile
from pathlib import Path
from typing import Literal, NamedTuple

from tidegate import objects
from tidegate.config.fields import escape
from tidegate.errors import ConfigError, SourceError, suggest
from tidegate.objects import FileVersion
from tidegate.rules.spans import END
from tidegate.sources.files.formats.base import format_by_name
from tidegate.sources.files.lakes.members import Member
from tidegate.sources.files.listing.folder import Folder
from tidegate.sources.files.listing.periods import CODES, DateCodes, DayEdges, Period, spell

TimeRange = tuple[int, int]
ALWAYS = Period(-END, -END, END, END)
"""The period of a name that has no date codes."""

# Above this, fewer and shorter prefixes are listed: a day's in place of its 24 hours'.
_MOST_PREFIXES = 64
_TOKEN = re.compile(
    rf"%%|{'|'.join(CODES)}|(?<![^/])\*\*(?:/|$)|\*+|\?|\[[!^]?+[^/][^\]/]*\]|.", re.DOTALL
)
_SHORTHANDS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S"}
_TABLE_LOG = re.compile(r"/_delta_log/|/\.hoodie/|(/metadata)?/[^/]*\.metadata\.json(\.gz)?$")
_VISIBLE = r"(?![._]|~\$)"
_FOLDERS = f"(?:{_VISIBLE}[^/]+/)*"
_UNFINISHED = (
    *(".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", ".inprogress", ".swp"),
    *("._copying_", "~", ".crc", ".md5", ".sha256", ".done", ".success", ".lock", "_$folder$"),
)


class File(NamedTuple):
    entry: FileVersion
    period: Period | None = None
    member: Member | None = None
    """What its table says of it, if it is a Delta or an Iceberg table's."""

    @property
    def location(self) -> str:
        return self.entry.location

    @property
    def recency(self) -> tuple[int, float, str]:
        return self.period.start if self.period else 0, self.entry.modified, self.location


class Step(NamedTuple):
    """What lies between two slashes of a path."""

    text: str
    wild: bool
    dated: bool


class _Token(NamedTuple):
    kind: Literal["text", "code", "wildcard"]
    text: str
    unpadded: str | None = None
    """The same code without its leading zero, where a name may be spelt either way."""


class Pattern:
    """A glob with date codes. A name that ends in no wildcard may be a file or a folder."""

    def __init__(self, path: str, zone: str, edges: DayEdges = (0, 0)) -> None:
        self._path, self.folder = path, Folder()
        self._tokens = _either_padding(_take_folders_literally(_tokenize(path)))
        codes = [token.text for token in self._tokens if token.kind == "code"]
        self.date_codes = DateCodes(codes, zone, edges) if codes else None
        self.shown = "".join(token.text for token in self._tokens)
        self._plain = all(token.kind == "text" for token in self._tokens)
        self._base = _fixed(self._tokens).rpartition("/")[0] + "/"
        slashes = [i for i, token in enumerate(self._tokens) if token.text.endswith("/")]
        name = self._tokens[slashes[-1] + 1 :] if slashes else self._tokens
        self._wild_name = any(token.kind == "wildcard" for token in name)
        inside = f"(?P<inside>{_FOLDERS}{_VISIBLE}[^/]+)"
        self._tail = "" if self._wild_name else f"(?:/{inside})?" if name else inside
        if not self._plain:
            _ = self._regex

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        """Not made for one plain file, whose tick it would slow."""
        try:
            return re.compile(_regex(self._tokens) + self._tail, re.DOTALL)
        except re.error as error:
            raise ConfigError(f"path: {self.shown} is not a valid glob: {error.msg}.") from None

    @property
    def is_one_file(self) -> bool:
        return self._plain and format_by_name(self.shown) is not None

    @cached_property
    def steps(self) -> list[Step]:
        found = [Step("", False, False)]
        for kind, text, _ in self._tokens:
            before, wild, dated = found.pop()
            own = before + (escape(text) if kind == "text" else text).removesuffix("/")
            found.append(Step(own, wild or kind == "wildcard", dated or kind == "code"))
            found += [Step("", False, False)] * text.endswith("/")
        return found if found[-1].text else found[:-1]

    def spelt(self, reading: datetime) -> str:
        return "".join(spell(t.text, reading) if t.kind == "code" else t.text for t in self._tokens)

    def listed(self, spans: Sequence[TimeRange], back: int = 0) -> list[FileVersion]:
        """Return all that a listing for these times meets, whether or not it is data."""
        if self._plain:
            return [single.entry] if (single := self.single()) else []
        wanted = _Range(self.date_codes, spans, back, 0) if self.date_codes else None
        return self._list(self._tokens, wanted)

    def period_of(self, location: str) -> Period | None:
        """Return the period of a location that the path itself spells, whatever it holds."""
        found = self._regex.fullmatch(location)
        if found is None or found.groupdict().get("inside"):
            return None
        return self._period(found) if self.date_codes else ALWAYS

    def all(self) -> list[File]:
        """Return every file, by name."""
        if single := self.single():
            return [single]
        found = self._list(self._tokens, None)
        if self._plain and not found and not self.shown.endswith("/"):
            self._require(self.shown)
        for entry in found if self._plain else ():
            if log := _TABLE_LOG.search(entry.location, len(self._base) - 1):
                raise _not_a_folder(self.shown, entry.location[: log.start()], log[0])
        return self._files(found)

    def single(self) -> File | None:
        """Return the file whose very name is the path, whatever characters that holds."""
        brackets = any(token.kind == "wildcard" and token.text[0] == "[" for token in self._tokens)
        if self._plain or (brackets and not self.date_codes):
            with suppress(FileNotFoundError):
                if not self.shown.endswith("/"):
                    return File(objects.stat(self.shown))
        return None

    def around(self, spans: Sequence[TimeRange], back: int = 0, ahead: int = 0) -> list[File]:
        """Return at least the files whose periods, or so many on either side, touch the spans."""
        if self.date_codes is None:
            return self.all()
        return self._files(self._list(self._tokens, _Range(self.date_codes, spans, back, ahead)))

    def match(self, entry: FileVersion) -> File | None:
        found = self._regex.fullmatch(entry.location)
        if found is None or self.folder.is_marker(entry.location):
            return None
        name = entry.location.rpartition("/")[2].lower()
        inside = found.groupdict().get("inside")
        asked_for = self.shown.lower().endswith(_UNFINISHED)
        if name.endswith(_UNFINISHED) and not asked_for:
            return None
        if inside and not self.folder.takes(entry.location):
            return None
        if self.date_codes is None:
            return File(entry)
        return File(entry, period) if (period := self._period(found)) else None

    def no_match(self) -> SourceError:
        near = _near(self._base, self.shown.removeprefix(self._base))
        return SourceError(f"No data file matches {self.shown}.{self.folder.advice() or near}")

    def _period(self, found: re.Match[str]) -> Period | None:
        codes = found.groups()[: None if self._wild_name else -1]
        return self.date_codes.period(codes) if self.date_codes else None

    def _files(self, entries: Iterable[FileVersion]) -> list[File]:
        entries = sorted(set(entries))
        files = [file for entry in entries if (file := self.match(entry))]
        if not files and self.folder.turns_to_logs(self._has_dated_data):
            files = [file for entry in entries if (file := self.match(entry))]
        self.folder.listed()
        if not objects.is_remote(self._base):
            files = _once_each(files, self._base)
        if not files and not objects.is_remote(self._base):
            self._require(self._base.rstrip("/") or "/")
        return files

    def _has_dated_data(self) -> bool:
        return bool(self.date_codes) and any(map(self.match, self._list(self._tokens, None)))

    def _require(self, location: str) -> None:
        if objects.is_remote(location):
            folder, _, name = location.rpartition("/")
            raise SourceError(f"There is no {location}.{_near(f'{folder}/', name)}")
        path = Path(location)
        if not path.is_dir():
            first = next(step for step in (path, *path.parents) if step.parent.is_dir())
            what = "file or folder" if self._plain and first == path else "folder"
            raise SourceError(f"There is no {what} {first}.{_near(f'{first.parent}/', first.name)}")

    def _list(self, tokens: Sequence[_Token], wanted: "_Range | None") -> list[FileVersion]:
        head = list(takewhile(lambda token: token.kind != "wildcard", tokens))
        prefixes = {self.shown.rstrip("/") + "/" if self._plain else _fixed(head)}
        if wanted and any(token.kind == "code" for token in head):
            prefixes = wanted.prefixes(head)
        elif wanted and (cut := _wild_folder(tokens, len(head))):
            # A wildcard stands before the codes, so the folders that it matches are found first.
            fits = re.compile(_regex(tokens[:cut]), re.DOTALL).fullmatch
            folders = [f for f in self._ask(prefixes, False) if isinstance(f, str) and fits(f)]
            return [
                entry
                for folder in folders
                for entry in self._list([_Token("text", folder), *tokens[cut:]], wanted)
            ]
        depth = sum(token.text.count("/") for token in tokens)
        deep = (
            not self._wild_name
            or any(token.kind == "wildcard" and "**" in token.text for token in tokens)
            or any(prefix.count("/") < depth for prefix in prefixes)
        )
        return [found for found in self._ask(prefixes, deep) if isinstance(found, FileVersion)]

    def _ask(self, prefixes: set[str], deep: bool) -> list[FileVersion | str]:
        try:
            return objects.list_many(prefixes, deep)
        except FileNotFoundError as error:
            raise SourceError(f"There is no bucket {error.filename}.") from None


class _Range(NamedTuple):
    date_codes: DateCodes
    spans: Sequence[TimeRange]
    back: int
    ahead: int

    def prefixes(self, head: Sequence[_Token]) -> set[str]:
        """Spell the start of the path for each period in range, cut short if those are many."""
        # A month's name may be in any letter case.
        head = list(takewhile(lambda token: token not in _MONTH_NAMES, head))
        while codes := [i for i, token in enumerate(head) if token.kind == "code"]:
            unit = max(CODES[head[i].text].unit for i in codes)
            found = set()
            for count, prefix in enumerate(self._spelled(head, unit)):
                found.add(prefix)
                if len(found) > _MOST_PREFIXES or count > 100 * _MOST_PREFIXES:
                    break
            else:
                return found
            head = head[: codes[-1]]
        return {_fixed(head)}

    def _spelled(self, head: Sequence[_Token], unit: int) -> Iterator[str]:
        for lo, hi in self.spans:
            for reading in self.date_codes.readings(lo, hi, unit, self.back, self.ahead):
                yield from map("".join, product(*(_spellings(token, reading) for token in head)))


_MONTH_NAMES = (_Token("code", "%b"), _Token("code", "%B"))


def _tokenize(path: str) -> list[_Token]:
    path = re.sub("%[%FT]", lambda found: _SHORTHANDS.get(found[0], found[0]), path)
    tokens = []
    for text in _TOKEN.findall(path):
        if text in CODES:
            tokens.append(_Token("code", text))
        elif text in ("%%", "[*]", "[?]", "[[]"):
            tokens.append(_Token("text", text[1]))
        elif text == "**":
            tokens += [_Token("wildcard", "**/"), _Token("wildcard", "*")]
        else:
            wild = text[0] in "*?" or len(text) > 1
            tokens.append(_Token("wildcard" if wild else "text", text))
    return tokens


def _take_folders_literally(tokens: list[_Token]) -> list[_Token]:
    """Let a local folder that is called `sales [2024]` be just that."""
    if any(token.kind == "wildcard" and token.text[0] == "[" for token in tokens):
        ends = [i for i, token in enumerate(tokens) if token == _Token("text", "/")]
        for end in reversed([*ends, len(tokens)]):
            folder = "".join(token.text for token in tokens[:end])
            if end and not objects.is_remote(folder) and Path(folder).is_dir():
                return [*(_Token("text", letter) for letter in folder), *tokens[end:]]
    return tokens


def _either_padding(tokens: list[_Token]) -> list[_Token]:
    """Let a code that is a folder's whole value do without its zero, as in Spark's `month=3`.

    Otherwise October to December would be found, and the other months would pass for gaps.
    """
    texts = ["", *(token.text for token in tokens), "/"]
    return [
        token._replace(unpadded=short)
        if token.kind == "code"
        and (short := f"%-{token.text[1:]}") in CODES
        and texts[i] in ("/", "=")
        and texts[i + 2] == "/"
        else token
        for i, token in enumerate(tokens)
    ]


def _spellings(token: _Token, reading: datetime) -> set[str]:
    if token.kind != "code":
        return {token.text}
    return {spell(code, reading) for code in (token.text, token.unpadded) if code}


def _fixed(tokens: Iterable[_Token]) -> str:
    return "".join(token.text for token in takewhile(lambda token: token.kind == "text", tokens))


def _wild_folder(tokens: Sequence[_Token], start: int) -> int | None:
    """Return where the folder name that holds a wildcard ends, if it has no code and no `**`."""
    for i in range(start, len(tokens)):
        if tokens[i].kind == "code" or tokens[i].text == "**/":
            break
        if tokens[i].text == "/":
            return i + 1
    return None


def _regex(tokens: Sequence[_Token]) -> str:
    parts, previous = [], "/"
    for kind, text, unpadded in tokens:
        if kind == "text":
            parts.append(re.escape(text))
        elif kind == "code":
            parts.append(f"({'|'.join(CODES[code].regex for code in (text, unpadded) if code)})")
        elif text == "**/":
            parts.append(_FOLDERS)
        else:
            parts.append((_VISIBLE if previous.endswith("/") else "") + _wildcard(text))
        previous = text
    return "".join(parts)


def _wildcard(text: str) -> str:
    if text[0] != "[":
        return "[^/]" if text == "?" else "[^/]*?"
    negated = text[1] in "!^"
    members = "-".join(map(re.escape, text[1 + negated : -1].split("-")))
    return f"[^/{members}]" if negated else f"[{members}]"


def _once_each(files: list[File], base: str) -> list[File]:
    """Keep one name of a file that links give several: its own, or else the first."""
    alike = defaultdict(list)
    for file in files:
        # A link has its target's size and times, so few files need a closer look.
        alike[file.entry.size, file.entry.version, file.period].append(file)

    def links(file: File) -> int:
        path = Path(file.location)
        steps = takewhile(lambda step: len(str(step)) >= len(base), (path, *path.parents))
        return sum(step.is_symlink() for step in steps)

    spare = set[File]()
    for some in (some for some in alike.values() if some[1:]):
        names = defaultdict(list)
        for file in some:
            with suppress(FileNotFoundError):
                status = Path(file.location).stat()
                # Some network file systems number no inodes.
                names[status.st_dev, status.st_ino or Path(file.location).resolve()].append(file)
        for same in (same for same in names.values() if same[1:]):
            spare.update(sorted(same, key=links)[1:])
    return [file for file in files if file not in spare] if spare else files


def _not_a_folder(path: str, table: str, log: str) -> ConfigError:
    if log == "/.hoodie/":
        kind, advice = "a Hudi", "Read it through a connection."
    else:
        kind = "a Delta" if log == "/_delta_log/" else "an Iceberg"
        advice = f"To read the table, set path to {table}/."
    return ConfigError(
        f"path: {path} holds {kind} table, whose replaced rows would be counted too. {advice}"
    )


def _near(folder: str, name: str) -> str:
    try:
        found = list(islice(objects.scan(folder), 1000))
    except OSError:
        return ""
    names = [(f if isinstance(f, str) else f.location)[len(folder) :].rstrip("/") for f in found]
    offer = suggest(name, names)
    return offer if offer.endswith("?") else ""
