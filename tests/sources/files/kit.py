"""Shorthands for the tests of file sources."""

import json
from datetime import UTC, datetime

from tidegate import frames
from tidegate.config.fields import validate
from tidegate.config.stream import StreamConfig
from tidegate.sources.files.source import FileSource

NOW = 2_000_000_000


def at(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp())


class State(dict):
    def load(self):
        return dict(self)

    def save(self, changes):
        self.update(changes)
        for key in [key for key, value in changes.items() if value is None]:
            del self[key]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def source(path, state=None, **settings):
    settings = {"name": "s", "path": str(path), "timestamp": "ts", "interval": "1h", **settings}
    return FileSource(validate(StreamConfig, settings, "s"), state)


def buckets(opened, lo="2024-01-01", hi="2024-04-01"):
    """The buckets that end in `(lo, hi]`."""
    return opened.stream.policy.buckets(at(lo) + 1, at(hi) + 1)


def read(path, lo="2024-01-01", hi="2024-04-01", state=None, now=NOW, **settings):
    with source(path, state, **settings) as opened:
        return Read(opened, opened.read(buckets(opened, lo, hi), now))


class Read:
    """A result, with its points by the start of their bucket and their dimension values."""

    def __init__(self, opened, result):
        self.result, self.points = result, {}
        self.rejects = [(reject.line, reject.reason) for reject in result.rejects]
        for row in frames.ordered(result.frame).to_pylist():
            start = opened.stream.policy.bucket(row["snap"]).start
            key = datetime.fromtimestamp(start, UTC).strftime("%m-%d %H:%M")
            dimensions = tuple(json.loads(row["dimensions"]).values())
            values = tuple(row.values())[3:]
            self.points[(key, *dimensions) if dimensions else key] = (
                values if len(values) > 1 else values[0]
            )
