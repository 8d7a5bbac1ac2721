"""A stream's life in four phases, each struck by a fault and then recovered as a user would."""

import random
import signal
import sqlite3
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pyarrow.parquet as pq

from tests.faults.injection import LEASE_SECONDS, Command, Strike
from tests.faults.lasting import LASTING
from tests.runners.support import until
from tests.support.project import Folder
from tidegate.client.project import Project
from tidegate.store import early, log

START = datetime(2024, 3, 1, tzinfo=UTC)
DELAY_HOURS = 3


def hour(n):
    return (START + timedelta(hours=n)).isoformat()


def due(n):
    """Return when the bucket that ends at an hour is due."""
    return hour(n + DELAY_HOURS)


@dataclass(frozen=True)
class Phase:
    name: str
    command: tuple[str, ...]
    hour: int
    late_hours: tuple[int, ...] = ()
    """Hours that get more rows just before the phase."""
    health: str = "anomalous"
    """After the phase. From hour 72 on, the empty hour 70 is overdue, and has an incident."""


PHASES = (
    Phase("backfill", ("backfill",), 48, health="healthy"),
    Phase("collect", ("collect", "--once"), 72, late_hours=(46,)),
    Phase("repair", ("audit", "s", "--repair"), 72, late_hours=(3, 7, 30, 60)),
    Phase("hard reset", ("retry", "s", "--hard-reset"), 72, late_hours=(6, 20, 65)),
)
EMPTY_HOURS = {7, 8, 46, 55, 70, 72}

FAULTS = {
    "SIGKILL at a random time": None,
    "SIGKILL at a statement to the store": ("kill", "statement"),
    "SIGTERM at a statement to the store": ("terminate", "statement"),
    "SIGKILL in sink delivery": ("kill", "sink"),
    "SIGKILL after a part is read": ("kill", "read"),
    "SIGKILL as parts are merged": ("kill", "merge"),
    "the merge of parts fails": ("fail", "merge"),
    "the source fails": ("fail", "read"),
    "the source hangs": ("hang", "read"),
    "the store fails": ("fail", "statement"),
    "the store hangs": ("nothing", "transaction"),
    "the sink fails": ("fail", "sink"),
    "the sink hangs": ("hang", "sink"),
    "the disk is full": ("fill the disk", "transaction"),
    "the clock jumps back": ("set the clock back", "transaction"),
    "three processes race": None,
    "a worker wakes after its lease lapsed": ("freeze", None),
    **dict.fromkeys(LASTING),
}
AT_ONCE, WHEN_OVERDUE = "at once", "once a bucket was overdue"
"""When a stream's health showed its fault. A process that dies can leave no word of it."""
UNHARMED = {phase.health for phase in PHASES}
"""What an unbroken run's health can be, so that none of these shows a fault."""


def can_strike(fault, phase):
    return fault not in LASTING or phase.name in LASTING[fault][1]


@dataclass(frozen=True)
class Unbroken:
    """What each phase does with no fault."""

    snapshots: list
    places: list
    seconds: list
    early_reads: list


def unbroken_run(folder):
    """The points and the ledger to compare with are those of a stream without `early`."""
    plain = Scenario(Folder(folder / "plain"), ages=[]).unbroken()
    found = Scenario(Folder(folder / "early")).unbroken()
    assert found.snapshots == plain.snapshots and any(found.early_reads)
    return replace(found, snapshots=plain.snapshots)


class Scenario:
    at = staticmethod(hour)

    def __init__(self, project, ages=("1h", "2h")):
        self.project = project
        stream = {
            "path": "in/*.csv",
            "timestamp": "ts",
            "interval": "1h",
            "delay": f"{DELAY_HOURS}h",
            "early": list(ages),
            "chunk": "12h",
            "backfill_policy": 2,
            "fill": "zero",
            "dimensions": ["shop"],
            "metrics": ["row_count", "sum(v)"],
            "history_start": hour(0),
        }
        project.configure({"s": stream}, sinks=[{"type": "parquet", "path": "out"}])
        self._rows("on time", [n for n in range(74) if n not in EMPTY_HOURS])
        self._frozen, self._where = [], "unbroken"

    def unbroken(self):
        found = Unbroken([], [], [], [])
        for phase in PHASES:
            self._rows(phase.name, phase.late_hours)
            command, started = self._start(phase), time.monotonic()
            assert command.wait() == 0, command.log
            found.seconds.append(time.monotonic() - started)
            found.places.append(command.places)
            found.snapshots.append(self._snapshot(phase))
            found.early_reads.append(self._early_reads())
        return found

    def broken(self, unbroken, faults, seed):
        """Strike each phase with its fault, and return when each showed, or None if it missed."""
        rng, happened = random.Random(seed), []
        try:
            for index, (phase, fault) in enumerate(zip(PHASES, faults, strict=True)):
                self._rows(phase.name, phase.late_hours)
                earlier, self._frozen = self._frozen, []
                place = (unbroken.places[index], unbroken.seconds[index])
                self._where = where = f"seed {seed}, {phase.name}, {fault}"
                happened.append(self._strike(phase, fault, *place, rng))
                self._recover(phase)
                assert self._snapshot(phase) == unbroken.snapshots[index], where
                # A lasting fault is mended by runs at other times.
                if phase.name == "collect" and fault not in LASTING:
                    assert self._early_reads() == unbroken.early_reads[index], where
                # A frozen worker sleeps through the next phase too, so that its read is stale.
                if self._wake(earlier + (self._frozen if phase is PHASES[-1] else [])):
                    woken = self._snapshot(phase)
                    assert woken == unbroken.snapshots[index], f"{where}, on waking"
        finally:
            for command in self._frozen:
                command.signal(signal.SIGKILL)
        return happened

    def run(self, phase, *command, hours_on=0, status=None):
        """Run the phase's command, or another at its time, with no strike."""
        started = self._start(phase, command=command, hours_back=-hours_on)
        assert status in (started.wait(), None), f"{self._where}: {started.log}"

    def _strike(self, phase, fault, places, seconds, rng):
        if fault in LASTING:
            with LASTING[fault][0](self, phase, rng) as (at, kinds):
                status = self.project.status(now=due(at))
                assert kinds & set(str(status["problems"]).split()), f"{self._where}: {status}"
                assert status["health"] not in UNHARMED, self._where
            return AT_ONCE
        if fault == "three processes race":
            for command in [self._start(phase) for _ in range(3)]:
                command.wait()
            return self._shown(phase)
        if fault == "SIGKILL at a random time":
            command = self._start(phase)
            command.process.join(rng.uniform(0.1, 0.9) * seconds)
            command.signal(signal.SIGKILL)
            return self._shown(phase) if command.wait() == -signal.SIGKILL else None

        action, place = FAULTS[fault]
        place = place or rng.choice(["read", "merge", "sink", "transaction"])
        # A little short of the end, since a job's progress is polled a varying number of times.
        count = rng.randint(1, max(1, round(places[place] * (1 if places[place] < 10 else 0.8))))
        command = self._start(phase, Strike(action, place, count), short_leases=action == "freeze")
        if not command.reaches_its_fault():
            command.wait()
            return None
        if action == "freeze":
            self._frozen.append(command)
            time.sleep(LEASE_SECONDS + 0.2)
            return self._shown(phase)
        # An audit that cannot read, or a reset that cannot begin, says so to whoever ran it.
        # The stream's own work goes on.
        by_hand = phase.name == "repair" or (phase.name == "hard reset" and self._is_complete())
        must_show = place == "sink" or not by_hand
        if action == "hang":
            if must_show:
                until(lambda: self._health(phase.hour) not in UNHARMED, self._where)
            shown = self._shown(phase)
            command.signal(signal.SIGKILL)
            command.wait()
            return shown
        if fault == "the store hangs":
            with self._store_locked():
                time.sleep(1)
        failed = command.wait() != 0
        if failed and must_show and action == "fail" and place != "statement":
            assert self._health(phase.hour) == "failing", self._where
        if fault == "the clock jumps back":
            self._start(phase, hours_back=rng.randint(1, 30)).wait()
        return self._shown(phase)

    def _shown(self, phase):
        if self._health(phase.hour) not in UNHARMED:
            return AT_ONCE
        assert self._health(phase.hour + 3) == "behind", self._where
        return WHEN_OVERDUE

    def _is_complete(self):
        return self.project.status()["backfill_state"] == "COMPLETE"

    def _health(self, at):
        return self.project.status(now=due(at))["health"]

    def _recover(self, phase):
        command = self._start(phase, command=("retry", "s") if phase is PHASES[0] else None)
        assert command.wait() == 0, command.log
        if phase.name == "repair":
            # A repair that has nothing left to repair leaves the sinks to the next tick.
            assert self._start(phase, command=("collect", "--once")).wait() == 0

    def _wake(self, commands):
        for command in commands:
            command.signal(signal.SIGCONT)
            command.wait()
        return bool(commands)

    def _start(self, phase, strike=None, *, command=None, hours_back=0, short_leases=False):
        now = due(phase.hour - hours_back)
        arguments = self.project.arguments(*(command or phase.command), now=now)
        return Command(arguments, strike, short_leases=short_leases)

    def _rows(self, name, hours):
        """Each shop has a file, and each file is a part."""
        for i, shop in enumerate("abc"):
            if lines := [f"{hour(n)},{shop},{n + 1}" for n in hours if n % 3 >= i]:
                self.project.write(f"in/{name} {shop}.csv", "ts,shop,v", *lines)

    def _snapshot(self, phase):
        """Return the points and the ledger, having checked the order and the sink's copy."""
        points = self.project.rows("points", "s")
        opened = Project(self.project.config)
        changes = log.since(opened.store(), opened.record("s").id, 0)
        published = [change.span for change in changes if change.kind == "publish"]
        assert all(a.hi == b.lo for a, b in pairwise(published)), published

        def keys(rows):
            return sorted(
                (str(p["start"])[:13].replace(" ", "T"), p["metric"], p["value"], p["revision"])
                for p in rows
            )

        files = sorted((self.project.path / "out").glob("*.parquet"))
        assert keys(row for file in files for row in pq.read_table(file).to_pylist()) == keys(
            points
        )
        status = self.project.status(now=due(phase.hour))
        found = status["backfill_state"], status["error"], status["health"] in UNHARMED
        assert found == ("COMPLETE", None, True), f"{self._where}: {status}"
        closed = [bucket for bucket in self.project.states() if bucket[1] in ("collected", "gap")]
        if phase.name == "hard reset":
            # A reset leaves the open buckets to the next tick, which finds the overdue one.
            self.run(phase, "collect", "--once", status=0)
        assert self._health(phase.hour) == phase.health, self._where
        return points, closed

    def _early_reads(self):
        """Return the reads of the open buckets, with what each saw."""
        opened = Project(self.project.config)
        store, record = opened.store(), opened.record("s")
        reads = early.reads(store, record.id, record.live_cursor)
        return [(read, early.frame_of(store, record.id, read).to_pylist()) for read in reads]

    @contextmanager
    def _store_locked(self):
        if self.project.store:
            import psycopg

            with psycopg.connect(self.project.store) as db:
                if db.execute("SELECT to_regclass('tidegate_streams')").fetchone()[0]:
                    db.execute("LOCK TABLE tidegate_streams")
                yield
            return
        (self.project.path / ".tidegate").mkdir(exist_ok=True)
        with closing(sqlite3.connect(self.project.path / ".tidegate/store.db", 60)) as db:
            db.execute("BEGIN IMMEDIATE")
            yield
