"""How much sooner early warnings flag a halved or a lost hour of the demo's flights.

    python -m benchmarks.early_warnings [--start DATE] [--days N] [--early AGE ...]

The flights are collected hour by hour through the product's steps, without Beam. Every provisional
incident of that run that is not confirmed counts as a false alarm. Each day one busy hour is halved
and one is lost, each in a copy of the store, so that no fault teaches the model of another.
The estimator's constants were chosen on January to June.
"""

import argparse
import sqlite3
import sys
import tempfile
from collections import Counter
from contextlib import closing
from importlib.resources import files
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.measure import Scorecard, new_project
from tidegate import Client
from tidegate.client.project import Project
from tidegate.clock import iso, parse_instant
from tidegate.config.site import Site
from tidegate.rules.durations import DAY, HOUR, MINUTE, WEEK, format_duration
from tidegate.rules.episodes import holds
from tidegate.rules.lanes import Lane
from tidegate.rules.spans import END
from tidegate.steps import early, followup, live
from tidegate.steps.incidents.memory import Memory
from tidegate.steps.sourcing import Sources
from tidegate.store import incidents, log, publishing, streams

DELAY, HISTORY, BUSY_ROWS = 7 * HOUR + 13 * MINUTE, 10 * WEEK, 20
KEPT = {"halved": 0.5, "lost": 0.0}


class Collector:
    """Ticks whenever a bucket is due or reaches an age."""

    def __init__(self, site: Site, store, now: int) -> None:
        self.site, self.store, self.now = site, store, now
        self.record, self._sources = streams.named(store, "flights"), Sources(site)

    def tick(self) -> None:
        site, store, own = self.site, self.store, self.record.id
        due = self.record.config.policy.last_due(self.now) + HOUR + DELAY
        self.now = now = min(due, int(early.next_age([self.record], self.now)))
        if now == due:
            live.poll(self._sources, store, own, now)
            publishing.publish(store, own, Lane.LIVE, END, now)
        errors = [early.read(site, store, own, now).error]
        errors += followup.follow_up(site, store, [own], now, rechecks=False).errors
        if any(errors):
            raise RuntimeError(errors)

    def age_when_flagged(self, end: int) -> float:
        """An empty bucket is waited for, so it takes an hour longer than its delay."""
        while self.now < end + DELAY + HOUR:
            self.tick()
            memory = Memory.of(log.cursor(self.store, self.record.id, incidents.CURSOR))
            if holds(memory.episode.buckets, end) or end in (each.snap for each in memory.warned):
                return self.now - end
        return np.inf


def branch(collector: Collector, folder: Path, name: str, stream: dict) -> Collector:
    with (
        closing(sqlite3.connect(folder / "main.db")) as main,
        closing(sqlite3.connect(folder / name)) as copy,
    ):
        main.backup(copy)
    project = Project(configure(folder, name, stream))
    return Collector(project.site, project.store(), collector.now)


def configure(folder: Path, store: str, stream: dict) -> Path:
    return new_project(folder, {"flights": stream}, store=f"sqlite:///{store}") / "tidegate.yaml"


def replay(folder: Path, start: int, days: int, ages: list[str]) -> tuple[dict, list]:
    """Return the ages at which each kind of fault was flagged, and the true flights' incidents."""
    flights = pq.read_table(str(files("tidegate.demo") / "flights.parquet"))
    times = flights["event_time"].to_numpy().astype("datetime64[s]").astype(int)
    near = (times >= start - HISTORY) & (times < start + (days + 1) * DAY)
    flights, ends = flights.filter(near), (times[near] // HOUR + 1) * HOUR
    pq.write_table(flights, path := folder / "flights.parquet")
    stream = {
        "path": path.name,
        "timestamp": "event_time",
        "arrival_column": "arrived_at",
        "interval": "1h",
        "timezone": "America/New_York",
        "detect": {"country": "US"},
        "delay": format_duration(DELAY),
        "early": ages,
        "history_start": iso(start - HISTORY),
    }
    Client(config := configure(folder, "main.db", stream), now=iso(start)).backfill()
    project = Project(config)
    collector = Collector(project.site, project.store(), start)

    random, sizes, faults = np.random.default_rng(0), Counter(ends.tolist()), []
    for day in range(start, start + days * DAY, DAY):
        busy = [end for end in range(day + HOUR, day + DAY + 1, HOUR) if sizes[end] >= BUSY_ROWS]
        faults += [(int(random.choice(busy)), kind) for kind in KEPT]
    flagged = {kind: [] for kind in KEPT}
    for number, (end, kind) in enumerate(sorted(faults)):
        while collector.now < end:
            collector.tick()
        pq.write_table(
            flights.filter((ends != end) | (random.random(len(ends)) < KEPT[kind])), path
        )
        age = branch(collector, folder, f"{number}.db", stream).age_when_flagged(end)
        pq.write_table(flights, path)
        flagged[kind].append(age / HOUR)
        print(f"{iso(end - HOUR)} {kind:6} of {sizes[end]} rows: {age / HOUR:.1f} h", flush=True)
    while collector.now < start + days * DAY:
        collector.tick()
    return flagged, incidents.everything(collector.store)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--start", default="2013-09-09", help="midnight UTC")
    parser.add_argument("--days", type=int, default=28)
    parser.add_argument("--early", nargs="+", default=["1h", "2h", "3h", "4h"])
    given, card = parser.parse_args(), Scorecard()
    with tempfile.TemporaryDirectory() as folder:
        start = int(parse_instant(given.start))
        flagged, found = replay(Path(folder), start, given.days, given.early)
    for kind, hours in flagged.items():
        warned, missed = sum(each < DELAY / HOUR for each in hours), hours.count(np.inf)
        print(
            f"{kind}: {warned} warned of, {len(hours) - warned - missed} flagged when published, "
            f"{missed} never; median {np.median(hours):.1f} h"
        )
    median, false = np.median([*flagged.values()]), [each for each in found if each.provisional]
    print(*(f"false: {each.summary}" for each in false), sep="\n")
    print(f"The median is {DELAY / HOUR - median:.1f} h sooner than the delay, misses included.")
    card.at_most("hours from a bucket's end to its flag", median, 3)
    card.at_most("false alarms per 100 buckets", 100 * len(false) / (24 * given.days), 1)
    return int(card.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
