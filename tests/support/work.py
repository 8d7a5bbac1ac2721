"""Counts what is read of files, and makes parts small enough for a test to have many."""

import threading
from collections import Counter

import pytest


class Work:
    def __init__(self):
        self.bytes, self.opened, self.parts, self.listings = 0, Counter(), [], 0
        self.before_part = lambda part: None
        self._lock = threading.Lock()

    def add(self, size):
        with self._lock:
            self.bytes += size

    def clear(self):
        """Start afresh, as a new process would."""
        from tidegate.sources.files.formats import ranged

        ranged.footer_of.cache_clear()
        self.bytes, self.opened, self.parts, self.listings = 0, Counter(), [], 0


@pytest.fixture
def work(monkeypatch):
    """`opened` counts whole files by name, and `parts` has the files of each part that was read."""
    from tidegate import objects
    from tidegate.sources.files.formats.unpack import Opened
    from tidegate.sources.files.source import FileSource

    counts, read_range, open_file = Work(), objects.read_range, Opened.__init__
    read_part, list_parts = FileSource.read_part, FileSource.parts

    def ranged(entry, start, stop):
        counts.add(stop - start)
        return read_range(entry, start, stop)

    def whole(opened, path, location):
        open_file(opened, path, location)
        counts.add(opened.entry.size)
        counts.opened[location.rpartition("/")[2]] += 1

    def reading(source, request, part, totals):
        files = tuple((e.file.location.rpartition("/")[2], *(e.groups or ())) for e in part.inputs)
        counts.before_part(files)
        done = read_part(source, request, part, totals)
        counts.parts.append(files)
        return done

    def listing(*arguments):
        counts.listings += 1
        return list_parts(*arguments)

    monkeypatch.setattr(objects, "read_range", ranged)
    monkeypatch.setattr(Opened, "__init__", whole)
    monkeypatch.setattr(FileSource, "read_part", reading)
    monkeypatch.setattr(FileSource, "parts", listing)
    return counts


@pytest.fixture
def small_parts(monkeypatch):
    """Up to 16 files are a part each."""
    from tidegate.sources.files import planning

    monkeypatch.setattr(planning, "SMALLEST_PART_BYTES", 1)
