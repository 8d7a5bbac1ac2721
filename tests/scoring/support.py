"""A stream whose points are given, and not read from a source."""

import numpy as np
import pyarrow as pa

from tidegate import frames
from tidegate.config.file import parse_config
from tidegate.rules import settle
from tidegate.rules.lanes import Lane
from tidegate.rules.spans import END
from tidegate.steps import scoring
from tidegate.steps.scoring import verdicts
from tidegate.store import ledger, open_store, points, publishing, registry, staging, streams

NOW = 1_704_153_600  # So that bucket 0 of a daily stream is Monday, 1 January 2024.
CYCLE = [99, 100, 101] * 10


class Given:
    def __init__(self, folder, **settings):
        folder.mkdir(exist_ok=True)
        self.folder, self.length = folder, 0
        self.settings = {"path": "unread.csv", "timestamp": "ts", "interval": "1d"}
        self.configure(**settings)

    def configure(self, **changes):
        self.settings |= changes
        config = parse_config({"streams": {"s": self.settings}}, str(self.folder))
        self.stream, self.store = config.streams["s"], open_store(config.site)
        registry.sync(self.store, self.stream, "file", NOW)
        return self.score()

    @property
    def record(self):
        return streams.named(self.store, "s")

    def snap(self, number):
        return self.stream.policy.grid.step(self.record.live_first, number)

    def add(self, values=None, **by_shop):
        """Publish and score buckets. Each is None, a number for its rows and for every metric,
        or its rows and then each metric's value."""
        by_key = {frames.dimension_key({"shop": k}): own for k, own in sorted(by_shop.items())}
        by_key, policy = by_key or {"{}": values}, self.stream.policy
        end = self.length + max(map(len, by_key.values()))
        buckets = policy.buckets(self.snap(self.length), self.snap(end))
        schema = frames.schema(self.stream.metrics)
        rows = [
            (bucket.snap, key, *np.broadcast_to(own[at], len(schema) - 2).tolist())
            for at, bucket in enumerate(buckets)
            for key, own in by_key.items()
            if at < len(own) and own[at]
        ]
        frame = pa.Table.from_pylist(
            [dict(zip(schema.names, r, strict=True)) for r in rows], schema
        )
        found = {row[0] for row in rows}
        entries = [settle.judge(policy, b, None, int(b.snap in found), 2**33) for b in buckets]
        staging.stage_live(self.store, self.record, entries, frame, NOW)
        publishing.publish(self.store, self.record.id, Lane.LIVE, END, NOW)
        self.length = end
        return self.score()

    def score(self):
        if scoring.behind(self.store, [self.record]):
            scoring.score(self.store, self.record, NOW)
        return self

    def points(self):
        return points.read(self.store, self.record).to_pylist()

    def flagged(self, metric=None):
        """The anomalies' buckets, having checked that the points and the ledger say the same."""
        found = points.anomalies(self.store, self.record).to_pylist()
        entries = ledger.entries(self.store, self.record.id)
        number = {entry.start: n for n, entry in enumerate(entries)}
        numbers = [number[point["start"].timestamp()] for point in found]
        assert numbers == [n for n, entry in enumerate(entries) for _ in range(entry.anomalies)]
        named = {(p["start"], p["metric"], p["dimensions"]) for p in found}
        for p in self.points():
            assert bool(p["anomaly"]) == ((p["start"], p["metric"], p["dimensions"]) in named)
        return [n for n, p in zip(numbers, found, strict=True) if metric in (None, p["metric"])]

    def say(self, verdict, *numbers):
        wanted = set(map(self.snap, numbers))
        found = verdicts.anomalies(self.store, self.record, [(0, END)])
        verdicts.record(self.store, self.record, verdict, [p for p in found if p[0] in wanted])
        return self.score()
