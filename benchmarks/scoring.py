"""How long scoring takes: a year of history, and then one live bucket.

    python -m benchmarks.scoring

The ratio is to storing the same points. Peak memory is that of the whole process so far.
"""

import resource
import sys
import tempfile
import time

import numpy as np
import pyarrow as pa

from tidegate import frames
from tidegate.config.file import parse_config
from tidegate.rules import settle
from tidegate.rules.lanes import Lane
from tidegate.rules.spans import END
from tidegate.steps import scoring
from tidegate.store import open_store, publishing, registry, staging

SHAPES = [("5m", 3, 365 * 288), ("1d", 10_000, 365)]
NOW = 1_700_000_000


def measure(folder: str, interval: str, combinations: int, length: int) -> None:
    settings = {"path": "unread.csv", "timestamp": "ts", "interval": interval, "detect": True}
    settings |= {"dimensions": ["shop"], "metrics": ["row_count", "mean(amount)"]}
    config = parse_config({"streams": {"s": settings}}, folder)
    stream, store, dice = config.streams["s"], open_store(config.site), np.random.default_rng(0)
    record, policy = registry.sync(store, stream, "file", NOW), stream.policy
    buckets = policy.buckets(record.live_first, policy.grid.step(record.live_first, length + 1))
    shops = pa.array([frames.dimension_key({"shop": str(n)}) for n in range(combinations)])

    def publish(some: list) -> None:
        rows = dice.poisson(100, len(some) * combinations)
        snaps = np.repeat([bucket.snap for bucket in some], combinations)
        keys = shops.take(np.tile(np.arange(combinations), len(some)))
        columns = [snaps, keys, rows, rows.astype(float), dice.normal(50, 2, len(rows))]
        entries = [settle.judge(policy, bucket, None, 1, bucket.snap) for bucket in some]
        frame = pa.table(columns, schema=frames.schema(stream.metrics))
        staging.stage_live(store, record, entries, frame, NOW)
        publishing.publish(store, record.id, Lane.LIVE, END, NOW)

    def score() -> float:
        began = time.perf_counter()
        scoring.score(store, record, NOW)
        return time.perf_counter() - began

    began, size = time.perf_counter(), policy.grid.steps_in(stream.chunk)
    for first in range(0, length, size):
        publish(buckets[first : min(length, first + size)])
    storing, history = time.perf_counter() - began, score()
    publish(buckets[length:])
    live, peak = score(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(
        f"{combinations:,} combinations x 2 metrics x {length:,} buckets of {interval}: history "
        f"{history:.1f} s ({history / storing:.1f}x), a live bucket {live:.2f} s, "
        f"peak {peak / (2**20 if sys.platform == 'darwin' else 2**10):,.0f} MB"
    )


if __name__ == "__main__":
    for shape in SHAPES:
        with tempfile.TemporaryDirectory() as scratch:
            measure(scratch, *shape)
