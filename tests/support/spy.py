"""Watches, fails or slows the reads of commands that run in this process."""

import pytest

from tidegate.clock import iso


class Spy:
    def __init__(self):
        self.reads = []
        """(stream, start, end) of each read that was tried."""
        self.before_read = lambda stream, start: None

    def ranges(self):
        """Return and forget the ranges read so far."""
        reads, self.reads = self.reads, []
        return [(start, end) for _, start, end in reads]

    def fail_from(self, instant):
        from tidegate.errors import SourceError

        def fail(stream, start):
            if instant is not None and start >= instant:
                raise SourceError("the warehouse is down")

        self.before_read = fail


@pytest.fixture
def spy(monkeypatch):
    from tidegate.steps import sourcing

    watcher, open_source = Spy(), sourcing.open_source

    def watched(site, stream, state):
        source = open_source(site, stream, state)
        # A read of files ends where its parts are merged into some buckets.
        method, place = ("finish", 1) if stream.path else ("read", 0)
        read = getattr(source, method)

        def spying(*arguments):
            buckets = arguments[place]
            watcher.reads.append((stream.name, iso(buckets[0].start), iso(buckets[-1].end)))
            watcher.before_read(stream.name, iso(buckets[0].start))
            return read(*arguments)

        setattr(source, method, spying)
        return source

    monkeypatch.setattr(sourcing, "open_source", watched)
    return watcher
