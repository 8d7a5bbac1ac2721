"""One backfill of undated files on Flink, with one worker of one core and then with two.

python -m benchmarks.workers [--files 60]

It starts its own cluster and PostgreSQL, from `scripts/services install`. It needs Linux,
and 6 GB of disk for the files: links to one file would count once.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import cycle
from pathlib import Path

import duckdb
import psutil
import psycopg

from benchmarks.backfill import NOW, STREAM, rows
from benchmarks.measure import Scorecard, new_project
from tests.support import runners, servers
from tidegate import Client

ROWS = 10_000_000
_PROGRESS = """
SELECT state, (SELECT count(*) FROM tidegate_parts), pg_total_relation_size('tidegate_partials')
FROM tidegate_jobs
"""


def backfill(folder: Path, flink: runners.Flink, url: str, workers: int) -> float:
    """Return the seconds from the job's first part to its end."""
    args = [*flink.args, f"--parallelism={workers}"]
    command = [sys.executable, "-m", "tidegate", "backfill", "--now", NOW, *args]
    pool, cores = psutil.Process(flink.worker_pool.process.pid), sorted(os.sched_getaffinity(0))
    turns, pinned = cycle(cores[:workers]), set(pool.children())
    launched, seen, parts, stored = time.monotonic(), dict[str, float](), 0, 0
    with (
        subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as launcher,
        psycopg.connect(url, autocommit=True) as db,
    ):
        while launcher.poll() is None:
            for worker in set(pool.children()) - pinned:
                _pin(worker, next(turns))
                pinned.add(worker)
            with suppress(psycopg.errors.UndefinedTable):
                for state, count, size in db.execute(_PROGRESS):
                    seen.setdefault(state, time.monotonic())
                    parts, stored = max(parts, count), max(stored, size)
            time.sleep(0.5 if "RUNNING" in seen else 0.1)
    if launcher.returncode:
        raise RuntimeError("The job failed.")
    took = seen.get("COMPLETE", time.monotonic()) - seen["RUNNING"]
    print(f"  {workers}: {took:.1f} s, after {seen['RUNNING'] - launched:.1f} s to start", end="")
    print(f"; {parts} parts, whose totals took {stored / 2**20:.0f} MB in the store")
    return took


def _pin(worker: psutil.Process, core: int) -> None:
    with suppress(psutil.Error, ProcessLookupError):
        for process in (worker, *worker.children(recursive=True)):
            for thread in process.threads():
                os.sched_setaffinity(thread.id, {core})


def two_cores_give(folder: Path) -> float:
    """Return the speed-up of this machine itself: of two processes that share nothing."""
    files = [str(folder / "0.parquet")] * 6
    scan = f"SELECT max(ts), shop, item, avg(v) FROM read_parquet({files}) GROUP BY ALL"
    code = f"import duckdb; duckdb.connect(config={{'threads': 1}}).sql({scan!r}).fetchall()"
    took = []
    for count in (1, 2):
        began = time.monotonic()
        for process in [
            subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.DEVNULL)
            for _ in range(count)
        ]:
            if process.wait():
                raise RuntimeError("DuckDB failed.")
        took.append((time.monotonic() - began) / count)
    return took[0] / took[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=60)
    files = parser.parse_args().files
    if not runners.is_installed("flink") or not servers.postgres_bin():
        sys.exit("Run `scripts/services install` first.")
    with servers.Postgres() as postgres, tempfile.TemporaryDirectory() as name:
        folder, took, points = Path(name), [], []
        os.environ["DATABASE"] = postgres.url
        duckdb.execute(f"COPY ({rows(ROWS)}) TO '{folder}/0.parquet'")
        for n in range(1, files):
            shutil.copy(folder / "0.parquet", folder / f"{n}.parquet")
        size = files * (folder / "0.parquet").stat().st_size
        print(
            f"{files * ROWS:,} rows in {files} files of Parquet, {size / 1e9:.1f} GB; by workers:"
        )
        new_project(folder, {"s": {**STREAM, "path": "*.parquet"}}, store="${DATABASE}")
        with runners.Flink() as flink:
            for workers in (1, 2):
                took.append(backfill(folder, flink, postgres.url, workers))
                client = Client(folder / "tidegate.yaml")
                points.append(client.points("s"))
                client.drop("s")
        print(f"  two unrelated processes gain {two_cores_give(folder):.2f} on this machine")
    counts = points[0].filter(points[0]["metric"].to_numpy() == "row_count")["value"].to_numpy()
    if points[0] != points[1] or counts.sum() != files * ROWS:
        raise RuntimeError("The points are wrong.")
    card = Scorecard()
    card.at_least("speed-up", took[0] / took[1], 1.7)
    return int(card.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
