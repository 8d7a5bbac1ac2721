"""Every poller starts early reads on time, and none waits for one."""

import threading
from dataclasses import dataclass

import pytest

from tests.early.test_reads import EARLY, ROWS, opened, read, seen, t, write
from tests.events.support import enrol, read_from
from tests.runners.support import until
from tests.store.support import overwrite, stored
from tidegate.client.collector import Collector
from tidegate.client.project import Project
from tidegate.clock import parse_instant
from tidegate.rules.branches import branch_of, shard_of
from tidegate.rules.durations import DAY, HOUR, Months
from tidegate.rules.early import next_reached, reached
from tidegate.rules.grid import Grid
from tidegate.rules.policy import Policy
from tidegate.sources.events import subscription
from tidegate.steps import early, shards
from tidegate.steps.sourcing import Sources
from tidegate.store import early_progress, leases, schema


@dataclass
class Hands:
    """A clock that a test moves."""

    time: float
    pinned = None

    def now(self):
        return self.time


def at(clock):
    return parse_instant(t(clock))


@pytest.mark.parametrize(
    "policy",
    [
        Policy(Grid.of(HOUR, "America/New_York"), window=3 * HOUR, latency=600),
        Policy(Grid.of(DAY, "America/New_York")),
        Policy(Grid.of(Months(1), "America/New_York")),
    ],
)
def test_each_age_of_each_bucket_comes_once_across_a_clock_change(policy):
    ages, now, found = [900, 2 * HOUR], parse_instant("2024-03-08T00:00Z"), []
    for _ in range(150):
        since, now = now, next_reached(policy, ages, now)
        assert not reached(policy, ages, since, now - 1)
        found += [
            (b.snap, age, now - b.end) for b, age in reached(policy, ages, since, now).items()
        ]
    assert all(age == true for _, age, true in found)
    for age in ages:
        snaps = [snap for snap, own, _ in found if own == age]
        assert snaps == policy.grid.snaps(snaps[0], snaps[-1] + 1)


def test_a_shard_wakes_for_an_age_and_polls_while_that_read_hangs(project, spy, monkeypatch):
    monkeypatch.setattr(shards, "ROUND_SECONDS", None)
    write(project, [("07:30", "07:30"), *ROWS])
    project.stream(**EARLY)
    site, records = enrol(project, "10:14")
    clock, answer = Hands(at("10:15") - 3), threading.Event()
    branch = branch_of(records["s"].config.policy)
    shard = shards.Shard(Sources(site), clock, "job", branch, shard_of("s"), ())
    assert shard.round().pause == 3
    until(lambda: seen(project), "the first reads")
    spy.before_read = lambda _, start: start == t("08:00") and answer.wait(20)
    clock.time += 3
    try:
        until(lambda: shard.round() and (t("08:00"), t("10:00")) in spy.ranges(), "the read")
        clock.time = at("11:00")
        (poll,) = shard.round().polls
        assert [entry.rows for entry in poll.after.opened if entry.rows] == [1]
        assert seen(project, "09:00") == []
    finally:
        answer.set()
    until(lambda: seen(project, "09:00") == [("09:00", 15, 3)], "the answer")


def test_a_running_collector_reads_and_estimates(project):
    write(project, ROWS)
    project.stream(**EARLY)
    stop = threading.Event()
    collector = Collector(Project(project.config, t("10:15")), (), (), stop)
    (thread := threading.Thread(target=collector.run)).start()
    try:
        until(lambda: project.rows("estimates", "s"), "estimates")
    finally:
        stop.set()
        thread.join()
    assert seen(project, "09:00") == [("09:00", 15, 3)]


def test_a_failing_source_gets_a_rest_and_a_second_collector_no_turn(project, spy):
    write(project, ROWS)
    project.stream(**EARLY)
    site, records = enrol(project, "10:15")
    store, clock = opened(project)[0], Hands(at("10:15"))
    with leases.holding(store, f"{early_progress.CURSOR}/{records['s'].id}"):
        assert read(project, "10:15") == early.Done() and not spy.reads
    spy.fail_from(t("00:00"))
    for _ in range(20):
        for run in early.start(site, store, clock, records.values()).values():
            assert run.result().error
        clock.time += 1
    assert len(spy.reads) == 4


def test_a_stream_without_early_asks_nothing_of_the_store(project):
    project.stream(delay="3h")
    site, records = enrol(project, "10:15")
    assert early.start(site, None, Hands(at("10:15")), records.values()) == {}


def test_a_read_that_a_reset_overtakes_is_dropped(project, spy):
    from tidegate.store import registry

    write(project, ROWS)
    project.stream(**EARLY)
    enrol(project, "10:15")
    store, record = opened(project)
    changed = record.config.changed(where="v > 2")
    spy.before_read = lambda *_: registry.retry(
        store, changed, "file", at("10:15"), hard_reset=True
    )
    assert read(project, "10:15") == early.Done() and seen(project) == []


@pytest.mark.parametrize("table", [schema.early, schema.rosters], ids=lambda table: table.name)
def test_verify_finds_and_discards_damaged_reads(project, table):
    write(project, ROWS)
    project.stream(**EARLY)
    read(project, "10:15")
    overwrite(project, table, stored(project, table)[-1], data=b"x")
    assert "early reads" in project.run("store", "verify", status=1).out
    project.run("store", "verify", "--discard", status=None)
    assert project.rows("store", "verify") == []
    assert read(project, "11:15").buckets == 3
    assert seen(project, "09:00") == [("09:00", 75, 3)]


@pytest.mark.service
@pytest.mark.parametrize("kind", ["kafka", "pubsub"])
def test_messages_are_read_from_their_stored_totals(project, request, monkeypatch, kind):
    monkeypatch.setattr(subscription, "QUIET", 0.3)
    bus = request.getfixturevalue(kind)
    later = {"recheck": ["3h"], "early": ["15m", "30m", "2h"]} if kind == "kafka" else {}
    read_from(project, bus, **{"delay": "1h", "early": ["15m", "30m"], **later})
    project.collect(t("09:00"))
    bus.send("09:10", "10:10")
    project.collect(t("10:15"))
    bus.send("09:20")
    assert read(project, "10:30") == early.Done()
    project.collect(t("10:40"))
    project.collect(t("11:00"))
    assert seen(project, "09:00") == [("09:00", 15, 1), ("09:00", 40, 2)]
    bus.send("09:30")
    project.collect(t("12:00"))
    assert seen(project, "09:00")[2:] == [("09:00", 120, 3)] * bool(later)
    assert [value for start, value in project.values() if start >= t("09:00")] == [2, 1]
