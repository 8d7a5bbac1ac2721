"""A streaming job of many streams on Flink: its lag, checkpoints, state and connections.

python -m benchmarks.flink [--minutes 30] [--streams 300]

It starts its own cluster and PostgreSQL, from `scripts/services install`.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import psycopg

from benchmarks.measure import Scorecard, new_project
from tests.support import runners, servers
from tidegate import Client
from tidegate.client.project import Project
from tidegate.store import log

INTERVAL = 60
KEYS = 3
"""Each second has a row for each of these values of the dimension."""


@dataclass
class Samples:
    connections: list[int] = field(default_factory=list)
    megabytes: list[float] = field(default_factory=list)
    checkpoints: dict[int, tuple[float, int]] = field(default_factory=dict)
    """Seconds and bytes, by number."""
    longest_at_start: float = 0
    """The first checkpoint waits for the Python workers to start."""
    failed_checkpoints: int = 0
    restarts: int = 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=30)
    parser.add_argument("--streams", type=int, default=300)
    asked, beam_args = parser.parse_known_args()
    if not runners.is_installed("flink") or not servers.postgres_bin():
        sys.exit("Run `scripts/services install` first.")
    stream = {"connection": "db", "table": "rows", "timestamp": "ts", "interval": f"{INTERVAL}s"}
    stream |= {"dimensions": ["k"], "metrics": ["row_count", "sum(amount)"]}
    names = [f"s{n}" for n in range(asked.streams)]
    with servers.Postgres() as postgres, tempfile.TemporaryDirectory() as name:
        os.environ["DATABASE"] = postgres.url
        _write_rows(postgres.url, asked.minutes)
        folder = new_project(
            *(Path(name), dict.fromkeys(names, stream)),
            store="${DATABASE}",
            connections={"db": {"type": "postgres", "url": "${DATABASE}"}},
        )
        with runners.Flink() as flink:
            args = [*flink.args, "--parallelism=2", *beam_args]
            command = [sys.executable, "-m", "tidegate", "collect", *args]
            launcher = subprocess.Popen(command, cwd=folder)
            try:
                job_id = _warm_up(Client(folder / "tidegate.yaml"), launcher)
                first = (int(time.time()) // INTERVAL + 1) * INTERVAL
                dues = range(first, first + 60 * asked.minutes, INTERVAL)
                samples = _watch(flink, job_id, postgres.url, dues[-1] + INTERVAL - 5)
            finally:
                launcher.terminate()
                launcher.wait(180)
        lags = _lags(folder, names, dues)
    return _judge(lags, samples)


def _write_rows(url: str, minutes: int) -> None:
    start = int(time.time()) - 10 * INTERVAL
    with psycopg.connect(url) as db:
        db.execute(
            f"CREATE TABLE rows AS SELECT to_timestamp({start} + n) AS ts, k, 2 AS amount "
            f"FROM generate_series(0, {60 * (minutes + 40)}) n, generate_series(1, {KEYS}) k; "
            "CREATE INDEX ON rows (ts); ANALYZE rows"
        )


def _warm_up(client: Client, launcher: subprocess.Popen[bytes]) -> str:
    """Wait until the job has caught up with every stream, and return its id."""
    deadline = time.time() + 600
    while time.time() < deadline and launcher.poll() is None:
        time.sleep(5)
        rows = client.statuses()
        if all(row.published_until and row.behind_seconds == 0 for row in rows):
            return rows[0].streaming_job_id
    raise RuntimeError("The job did not start.")


def _watch(flink: runners.Flink, job_id: str, url: str, end: float) -> Samples:
    samples, pool = Samples(), psutil.Process(flink.worker_pool.process.pid)
    others = "SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'"
    before = flink.ask(f"jobs/{job_id}/checkpoints")
    samples.longest_at_start = before["summary"]["end_to_end_duration"]["max"] / 1000
    earlier = {each["id"] for each in before["history"] if each["status"] != "IN_PROGRESS"}
    with psycopg.connect(url, autocommit=True) as db:
        while time.time() < end:
            time.sleep(7)
            samples.connections.append(db.execute(others).fetchone()[0])
            samples.megabytes.append(sum(w.memory_info().rss for w in pool.children()) / 2**20)
            found = flink.ask(f"jobs/{job_id}/checkpoints")
            for each in found["history"]:
                if each["status"] == "COMPLETED" and each["id"] not in earlier:
                    seconds = each["end_to_end_duration"] / 1000
                    samples.checkpoints[each["id"]] = seconds, each["state_size"]
    samples.failed_checkpoints = found["counts"]["failed"] - before["counts"]["failed"]
    samples.restarts = len(flink.ask(f"jobs/{job_id}/exceptions")["exceptionHistory"]["entries"])
    return samples


def _lags(folder: Path, names: Sequence[str], dues: range) -> list[float]:
    """Check every point, and return how long after its due time each bucket was published."""
    project, client, lags = Project(folder / "tidegate.yaml"), Client(folder / "tidegate.yaml"), []
    right = {"row_count": INTERVAL, "sum(amount)": 2 * INTERVAL}
    for name in names:
        points = [p for p in client.points(name).to_pylist() if int(p["end"].timestamp()) in dues]
        whole = len(points) == len(dues) * KEYS * len(right)
        if not whole or any(point["value"] != right[point["metric"]] for point in points):
            raise RuntimeError(f"The points of {name} differ from the rows that were written.")
        changes = log.since(project.store(), project.record(name).id, 0)
        lags += [c.at - due for c in changes for due in dues if c.span.lo <= due < c.span.hi]
    return sorted(lags)


def _early_and_late(values: Sequence[float]) -> tuple[float, float]:
    """Return the medians of the second fifth of the run, and of the last."""
    fifth = len(values) // 5
    return statistics.median(values[fifth : 2 * fifth]), statistics.median(values[-fifth:])


def _judge(lags: list[float], samples: Samples) -> int:
    seconds, sizes = zip(*(each for _, each in sorted(samples.checkpoints.items())), strict=True)
    state, connections = _early_and_late(sizes), _early_and_late(samples.connections)
    megabytes = _early_and_late(samples.megabytes)
    print(f"{len(lags):,} buckets, all correct")
    print(f"  lag: {lags[len(lags) * 99 // 100]:.2f} s for 99%, {lags[-1]:.2f} s at most")
    print(f"  {len(seconds)} checkpoints, in a median of {statistics.median(seconds):.2f} s")
    print(f"  the longest while the job started: {samples.longest_at_start:.2f} s")
    print("  medians of the second fifth of the run, and of the last:")
    print(f"    state: {state[0] / 1024:.0f} KB and {state[1] / 1024:.0f} KB")
    most = max(samples.connections)
    print(f"    connections: {connections[0]:g} and {connections[1]:g} (at most {most})")
    print(f"    Python workers' memory: {megabytes[0]:.0f} MB and {megabytes[1]:.0f} MB")
    card = Scorecard()
    card.at_most("median time from due to published, in seconds", statistics.median(lags), 5)
    card.at_most("longest checkpoint, in seconds", max(seconds), 5)
    card.at_most(
        "failed checkpoints and restarts", samples.failed_checkpoints + samples.restarts, 0
    )
    card.at_most("growth of state", state[1] / state[0], 1.1)
    card.at_most("growth of connections", connections[1] / connections[0], 1.1)
    return int(card.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
