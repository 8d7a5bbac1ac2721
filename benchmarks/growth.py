"""Jobs that could cost more than their size, each at one and ten times that size.

python -m benchmarks.growth
"""

import sys
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import duckdb
import numpy as np

from benchmarks.backfill import NOW, STREAM, rows
from benchmarks.measure import Run, Scorecard, new_project, tidegate
from tidegate import Client

START = datetime(2023, 12, 1)
WINDOW = 1000


def minute(n: int) -> str:
    return (START + timedelta(minutes=n)).isoformat()


def by_minute(minutes: int, each: int) -> str:
    """`v` counts the rows."""
    time = f"TIMESTAMP '{START}' + to_microseconds(v * {60_000_000 // each})"
    return f"SELECT {time} AS ts, v FROM range({minutes * each}) t(v)"


def values(folder: Path) -> np.ndarray:
    return Client(folder / "tidegate.yaml").points("s")["value"].to_numpy()


def catching_up(folder: Path, size: int) -> Run:
    buckets = 2000 * size
    duckdb.execute(f"COPY ({by_minute(buckets + 1, 100)}) TO '{folder}/rows.csv'")
    new_project(folder, {"s": {"path": "rows.csv", "timestamp": "ts", "interval": "1m"}})
    tidegate(folder, "collect", "--once", "--now", minute(1))
    took = tidegate(folder, "collect", "--once", "--now", minute(1 + buckets))
    if not np.array_equal(values(folder), np.full(1 + buckets, 100)):
        raise RuntimeError("The counts are wrong.")
    return took


def wide_median(folder: Path, size: int, **source: str) -> Run:
    minutes, each = 2 * WINDOW, 50 * size
    stream = {"timestamp": "ts", "interval": "1m", "window": f"{WINDOW}m", "metrics": ["median(v)"]}
    with duckdb.connect(folder / "db.duckdb") as db:
        db.execute(f"CREATE TABLE t AS {by_minute(minutes, each)}; COPY t TO '{folder}/t.parquet'")
    new_project(
        folder,
        {"s": {**stream, "history_start": minute(0), **(source or {"path": "t.parquet"})}},
        connections={"db": {"type": "duckdb", "path": "db.duckdb"}},
    )
    took = tidegate(folder, "backfill", "--now", minute(minutes))
    ends = np.arange(1, minutes + 1)
    if not np.array_equal(values(folder), ((np.maximum(ends - WINDOW, 0) + ends) * each - 1) / 2):
        raise RuntimeError("The medians are wrong.")
    return took


def wide_median_of_a_table(folder: Path, size: int) -> Run:
    return wide_median(folder, size, connection="db", table="t")


def listing_points(folder: Path, size: int) -> Run:
    duckdb.execute(f"COPY ({rows(300_000 * size, 100 * size)}) TO '{folder}/rows.parquet'")
    new_project(folder, {"s": {**STREAM, "path": "rows.parquet"}})
    tidegate(folder, "backfill", "--now", NOW)
    took = tidegate(folder, "points", "s", "--output", "points.txt")
    if (folder / "points.txt").read_text().count("shop=") != len(values(folder)):
        raise RuntimeError("The listing is not whole.")
    return took


JOBS = {
    "catching up 2,000 and 20,000 buckets of a CSV": catching_up,
    "a median over 1,000 intervals, of 100,000 and 1,000,000 rows in a file": wide_median,
    "the same in a DuckDB table": wide_median_of_a_table,
    "`points` as a table, for 73,000 and 730,000 points": listing_points,
}


def main() -> int:
    card = Scorecard()
    for name, job in JOBS.items():
        runs = []
        for size in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                runs.append(job(Path(folder), size))
        print(f"{name}: {runs[0]}; {runs[1]}")
        card.at_most("times the time", runs[1].seconds / runs[0].seconds, 10)
        card.at_most("GB", runs[1].megabytes / 1000, 1)
    return int(card.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
