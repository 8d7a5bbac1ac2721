"""Finds the marker files by which a producer says that some time is complete."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tidegate import objects
from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError, SourceError
from tidegate.objects import FileVersion
from tidegate.rules.completeness import Answer, by_producer
from tidegate.rules.grid import Grid
from tidegate.rules.policy import Bucket
from tidegate.sources.files.formats.base import format_by_name
from tidegate.sources.files.listing.pattern import ALWAYS, Pattern, Step, TimeRange
from tidegate.sources.files.listing.periods import DATE, Period

_EXTENSION = re.compile(r"\.[A-Za-z]\w*$")
_WORK_FOLDER = re.compile(r"/[._][^/]*/")


class _Place(NamedTuple):
    """A folder and a period: those that a marker speaks for, or those of some data."""

    period: Period
    folder: str
    modified: float = 0


class _ByTime:
    """Places whose periods are of one unit, so that their starts and ends sort alike."""

    def __init__(self, places: Iterable[_Place]) -> None:
        self._places = sorted(set(places))
        self._starts = [place.period.start for place in self._places]
        self._ends = [place.period.end for place in self._places]

    def during(self, start: int, end: int) -> list[_Place]:
        return self._places[bisect_right(self._ends, start) : bisect_left(self._starts, end)]


class Markers:
    """A stream's `marker`, placed among the folders of its `path`."""

    def __init__(self, stream: StreamConfig, marker: str) -> None:
        self._stream, self._zone = stream, stream.timestamp_timezone or stream.timezone
        self._marker, self._data = marker, self._pattern(stream.path or "")
        steps = self._data.steps
        self._folders = steps[:-1] if _names_files(self._data) else steps
        own = marker.split("/")
        names = [name for name in own if name not in (".", "..")]
        is_relative = not (marker.startswith("/") or objects.is_remote(marker))
        self._depth = len(names)
        self._by_folder = is_relative and any(step.wild for step in self._folders)
        """Whether a wildcard gives several folders, each of which needs a marker."""
        up = own.count("..")
        folders = self._folders[:-up] if up else _down_to_markers(self._folders)
        try:
            self._files = self._pattern(_joined(folders, *names) if is_relative else marker)
        except ConfigError as error:
            raise ConfigError(str(error).replace("path:", "complete_when.marker:", 1)) from None
        name = self._files.steps[-1]
        self._name = None if name.wild or name.dated else f"/{self._files.shown.split('/')[-1]}"
        if len(own) == 1 and (name == steps[-1] or not marker.strip("*")):
            raise ConfigError(f"complete_when.marker: {marker} would name the data files too.")

    def is_marker(self, location: str) -> bool:
        is_named = self._name is not None and location.endswith(self._name)
        return is_named or self._files.period_of(location) is not None

    def answers(self, buckets: Sequence[Bucket], spans: Sequence[TimeRange]) -> dict[int, Answer]:
        """Look for the markers of the buckets, which cover `spans`."""
        markers = self._listed(spans)
        by_time, by_folder = _ByTime(markers), defaultdict(list)
        for place in markers:
            by_folder[place.folder].append(place)
        above = {folder: _ByTime(own) for folder, own in by_folder.items()}
        data = _ByTime(
            place
            for place in (self._data_places(spans) if self._by_folder else ())
            if not _has_marker(above, place.folder, place.period.start, place.period.end)
        )
        if not self._files.date_codes:
            by_time = _ByTime(sorted(markers, key=lambda place: place.modified)[-1:])
        found = {}
        for bucket in buckets:
            lacking = self._lacking_time(by_time, bucket) or next(
                self._lacking_folders(by_time, above, data, bucket), None
            )
            found[bucket.snap] = by_producer(not lacking, lacking or "its marker is there")
        return found

    def written_at(
        self, buckets: Sequence[Bucket], spans: Sequence[TimeRange]
    ) -> dict[int, float] | None:
        """Return when each complete bucket got its last marker, if markers have date codes."""
        if not self._files.date_codes:
            return None
        answers, markers = self.answers(buckets, spans), _ByTime(self._listed(spans))
        return {
            snap: max(place.modified for place in markers.during(start, end))
            for snap, start, end in buckets
            if answers[snap].met and markers.during(start, end)
        }

    def _listed(self, spans: Sequence[TimeRange]) -> list[_Place]:
        return [
            _Place(period, entry.location.rsplit("/", self._depth)[0], entry.modified)
            for entry in _listing(self._files, spans, back=self._by_folder)
            if (period := self._files.period_of(entry.location))
        ]

    def _lacking_time(self, markers: _ByTime, bucket: Bucket) -> str | None:
        """A marker that also speaks for later times must have been written after the bucket."""
        there = markers.during(bucket.start, bucket.end)
        fresh = [m for m in there if m.period.end <= bucket.end or m.modified >= bucket.end]
        if (at := _first_hole(fresh, bucket.start, bucket.end)) is None:
            return None
        if _first_hole(there, at, at + 1) is None:
            return f"the marker {self._spelt(self._files, at)} is older than the bucket's end"
        return f"there is no marker {self._spelt(self._files, at)}"

    def _lacking_folders(
        self, markers: _ByTime, above: dict[str, _ByTime], data: _ByTime, bucket: Bucket
    ) -> Iterator[str]:
        _, start, end = bucket
        for period, folder, _ in data.during(start, end):
            if not _has_marker(above, folder, max(start, period.start), min(end, period.end)):
                yield f"there is no marker {self._marker} for {folder}"
        lead = next((i for i, s in enumerate(self._folders) if s.dated), len(self._folders))
        if not self._by_folder or any("**" in step.text for step in self._folders[:lead]):
            return

        def branch(place: _Place) -> str:
            return "/".join(place.folder.split("/")[:lead])

        # A folder such as region=us may have nothing yet to show that it will come.
        own = markers.during(start, end)
        for name in sorted({branch(place) for place in markers.during(start - 1, end)}):
            mine = (place for place in own if f"{name}/".startswith(f"{branch(place)}/"))
            if _first_hole(mine, start, end) is not None:
                yield f"there is no marker {self._marker} in {name}, which had one just before"

    def _data_places(self, spans: Sequence[TimeRange]) -> Iterator[_Place]:
        """Yield where there is data, or a hidden folder in which some is being written."""
        folders = self._pattern(_joined(self._folders))
        lister = self._pattern(_joined(self._folders, "**")) if folders.date_codes else self._data
        for entry in _listing(lister, spans):
            location = entry.location
            if not self.is_marker(location) and (file := self._data.match(entry)):
                yield _Place(file.period or ALWAYS, location.rpartition("/")[0])
            elif _unit(folders) == _unit(self._data):
                for folder in (location[: m.start()] for m in _WORK_FOLDER.finditer(location)):
                    if period := folders.period_of(folder):
                        yield _Place(period, folder)

    def _pattern(self, path: str) -> Pattern:
        return Pattern(path, self._zone, (self._stream.day_start,) * 2)

    def _spelt(self, pattern: Pattern, instant: int) -> str:
        in_days = pattern.date_codes and pattern.date_codes.unit <= DATE
        instant -= self._stream.day_start if in_days else 0
        return pattern.spelt(Grid(1, self._zone).local(instant))


def _listing(path: Pattern, spans: Sequence[TimeRange], back: int = 0) -> list[FileVersion]:
    try:
        return path.listed(spans, back)
    except OSError as error:
        what = error.filename or path.shown
        raise SourceError(
            f"Could not look for markers in {what}: {error.strerror or error}"
        ) from error


def _unit(path: Pattern) -> int | None:
    return path.date_codes.unit if path.date_codes else None


def _names_files(path: Pattern) -> bool:
    """Whether a path's last name is that of files, and not of their folder."""
    if path.steps[-1].wild or format_by_name(path.shown):
        return True
    return bool(_EXTENSION.search(path.steps[-1].text)) and not Path(path.shown).is_dir()


def _down_to_markers(folders: Sequence[Step]) -> list[Step]:
    """Below the last dated folder, a marker may be at any level that has a wildcard."""
    dated = max((i + 1 for i, step in enumerate(folders) if step.dated), default=0)
    wild = next((i for i in range(dated, len(folders)) if folders[i].wild), None)
    return list(folders) if wild is None else [*folders[:wild], Step("**", True, False)]


def _joined(folders: Sequence[Step], *names: str) -> str:
    return "/".join([*(step.text for step in folders), *names])


def _has_marker(markers: dict[str, _ByTime], folder: str, start: int, end: int) -> bool:
    """Whether the markers in a folder, and in those above it, cover a time."""
    names = folder.split("/")
    above = ("/".join(names[: n + 1]) for n in range(len(names)))
    own = (m for each in above if each in markers for m in markers[each].during(start, end))
    return _first_hole(sorted(own), start, end) is None


def _first_hole(markers: Iterable[_Place], start: int, end: int) -> int | None:
    """Return the first instant of a time that none of the sorted markers speaks for."""
    for period, _, _ in markers:
        if period.start <= start:
            start = max(start, period.end)
    return start if start < end else None
