"""How long a replay of a year of hourly buckets takes, on the flights that ship with the demo.

    python -m benchmarks.replay

Each line is a whole `replay` call: the query, the present settings and the proposed ones. The ratio
is to the query alone. The exit status is 1 if one takes more than 10 s.
"""

import sys
import tempfile
import time
from importlib.resources import files

from tidegate.clock import parse_instant
from tidegate.config.file import parse_config
from tidegate.steps.late.evidence import gather
from tidegate.steps.late.replay import replay
from tidegate.store import open_store

TARGET_SECONDS = 10
STREAM = {
    "path": str(files("tidegate.demo") / "flights.parquet"),
    "timestamp": "event_time",
    "arrival_column": "arrived_at",
    "interval": "1h",
    "timezone": "America/New_York",
    "delay": "15m",
    "history_start": "2013-01-01",
    "history_end": "2014-01-01",
}
PROPOSALS = [
    {},
    {"delay": "7h13m"},
    {"delay": "4h", "backfill_policy": 3},
    {"wait": "10m"},
    {"wait": "1h", "max_wait": "8h", "backfill_policy": 3},
]


def main() -> int:
    now, slowest = parse_instant("2014-01-02"), 0.0
    with tempfile.TemporaryDirectory() as folder:
        config = parse_config({"streams": {"flights": STREAM}}, folder)
        arguments = config.site, open_store(config.site, create=False), config.streams["flights"]
        gather(*arguments, now)
        began = time.perf_counter()
        gather(*arguments, now)
        query = time.perf_counter() - began
        print(f"the query alone: {query:.2f} s")
        for changes in PROPOSALS:
            began = time.perf_counter()
            row = replay(*arguments, now, changes).table.to_pylist()[-1]
            seconds = time.perf_counter() - began
            slowest = max(slowest, seconds)
            print(
                f"{seconds:5.1f} s ({seconds / query:3.0f}x)  {row['buckets']:,} buckets, "
                f"{row['queries']:>9,} queries  {changes or 'the present settings'}"
            )
    return int(slowest > TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
