"""Chooses the data among a folder's files, and keeps count of those that it passes over."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from tidegate.config.plugins import FORMATS
from tidegate.sources.base import Skip
from tidegate.sources.files.formats.base import format_by_name
from tidegate.sources.files.formats.unpack import plain_name

_LOG = re.compile(r"(?!readme|licen[cs]e|notes?\.|changelog|manifest).*\.(log|txt)([-._]\d+)*")
_MOST_KINDS = 10
_DATA, _LOGS = "", "logs"
_SPARE = ("avro", "orc", "excel", _LOGS)
"""The kinds of file that a folder gives only if it has none of the usual, nor of an earlier one."""


class Facts(Protocol):
    def recall(self, topic: str, default: Any) -> Any: ...

    def keep(self, **facts: object) -> None: ...


class Folder:
    """Spare files are data only for a stream that has never had files of another kind.

    So a job's log cannot stand in for an export that is late, nor a workbook count its rows again.
    """

    def __init__(self) -> None:
        self.facts: Facts | None = None
        self.format: str | Mapping[str, Any] | None = None
        self.is_marker: Callable[[str], bool] = lambda _: False
        """Whether a file is that of `complete_when`, which is never data."""
        self._spare: str | None = None
        self._passed: set[str] = set()
        self._example: str | None = None

    def takes(self, location: str) -> bool:
        kind = _kind(location)
        named = self.format["type"] if isinstance(self.format, Mapping) else self.format
        if named and _is_spare(named):
            if kind is not None and kind != _LOGS and format_by_name(location) in (named, None):
                return True
        elif kind == _DATA or (kind and kind == self._spare_taken()):
            return True
        self._passed.add(location)
        return False

    def turns_to_logs(self, has_data: Callable[[], bool]) -> bool:
        """Decide, after a listing that found no data, whether its spare files are the data."""
        kinds = set(map(_kind, self._passed))
        spare = next((k for k in _SPARE if k in kinds and (k == _LOGS or not self.format)), None)
        if spare is None or self._spare_taken() is not None:
            return False
        self._spare = _DATA if has_data() else spare
        self._passed.clear()
        return True

    def listed(self) -> None:
        """Store what a listing passed over, since another worker may finish the read."""
        kinds = defaultdict(list)
        for location in sorted(self._passed):
            name = re.sub(r"[-._]\d+", "", plain_name(location))
            kinds[name.rpartition(".")[2]].append(location)
        found = [[kind, some[0], len(some)] for kind, some in kinds.items()][:_MOST_KINDS]
        self._example = min(self._passed, default=None)
        self._passed.clear()
        if self.facts and found != self.facts.recall("passed over", []):
            self.facts.keep(**{"passed over": found})

    def advice(self) -> str:
        """Return what to add to the message that the last listing found no data."""
        if self._example is None:
            return ""
        return f" A folder passes over {self._example}. To read it, end `path` in a glob."

    def settle(self, read: Sequence[str]) -> None:
        """Hold the stream to the kind of files that it has now read."""
        if self.facts:
            spare = self._spare_taken()
            if spare is None and read:
                spare = next(filter(None, map(_kind, read)), _DATA)
            self.facts.keep(spare=spare)

    def skipped(self) -> list[Skip]:
        found = self.facts.recall("passed over", []) if self.facts else []
        return [Skip("file", location, 0, count, kind) for kind, location, count in found]

    def _spare_taken(self) -> str | None:
        if self._spare is not None or self.facts is None:
            return self._spare
        # A stream that was read with no such fact kept has never taken spare files.
        was_read = self.facts.recall("columns", None) is not None
        found: str | None = self.facts.recall("spare", _DATA if was_read else None)
        return found


def _kind(location: str) -> str | None:
    """Return `_DATA`, one of `_SPARE` or neither. Athena and Firehose write no extension."""
    bare = plain_name(location)
    if bare in ("readme", "license", "makefile", "manifest", "manifest.json"):
        return None
    if name := format_by_name(location):
        return name if _is_spare(name) else _DATA
    return _DATA if "." not in bare else _LOGS if _LOG.fullmatch(bare) else None


def _is_spare(format: str) -> bool:
    """A plugin's files are always data."""
    return bool((kind := FORMATS.get(format)) and kind.replaceable)
