"""Buckets and chunks against a slow, plain reading of zoneinfo."""

import random
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from tidegate.rules import spans
from tidegate.rules.grid import WEEKDAYS, Grid
from tidegate.rules.policy import Policy
from tidegate.rules.spans import Span

HOUR, DAY, WEEK = 3600, 86400, 604800

CLOCK_CHANGES = [
    ("America/New_York", "2024-03-10"),
    ("America/New_York", "2024-11-03"),
    ("Europe/Berlin", "2024-03-31"),
    ("Europe/Berlin", "2024-10-27"),
    ("America/Havana", "2024-03-10"),  # Midnight does not exist.
    ("America/Havana", "2024-11-03"),  # Midnight comes twice.
    ("America/Santiago", "2024-04-07"),
    ("Australia/Lord_Howe", "2024-04-07"),  # By half an hour.
    ("Australia/Lord_Howe", "2024-10-06"),
    ("Antarctica/Troll", "2024-10-27"),  # By two hours.
    ("Pacific/Apia", "2011-12-30"),  # The whole day was skipped.
    ("Asia/Kathmandu", "2024-06-01"),
    ("UTC", "1969-12-31"),
]
INTERVALS = [60, 300, 420, 1800, HOUR, 5400, 2 * HOUR, 5 * HOUR, 6 * HOUR, DAY, 2 * DAY]


def at(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp())


def reading(instant, zone):
    local = datetime.fromtimestamp(instant, ZoneInfo(zone)).replace(tzinfo=None)
    return int((local - datetime(1970, 1, 1)).total_seconds())


def snaps_by_the_minute(zone, interval, lo, hi):
    clock = {t: reading(t, zone) for t in range(lo - 3 * HOUR, hi, 60)}
    if interval <= HOUR:
        return [t for t, local in clock.items() if t >= lo and local % interval == 0]
    found, reached = [], None
    for t, local in clock.items():
        if reached is not None and local // interval > reached and t >= lo:
            found.append(t)
        reached = local // interval if reached is None else max(reached, local // interval)
    return found


@pytest.mark.parametrize(("zone", "day"), CLOCK_CHANGES)
def test_snaps_agree_with_zoneinfo(zone, day):
    rng = random.Random(f"{zone} {day}")
    lo, hi = at(day) - 3 * DAY, at(day) + 4 * DAY
    for interval in INTERVALS:
        grid, expected = Grid(interval, zone), snaps_by_the_minute(zone, interval, lo, hi)
        assert grid.snaps(lo, hi) == expected, interval
        assert (grid.count(lo, hi), grid.snaps(lo, hi, 2)) == (len(expected), expected[:2])
        for steps in (1, 2):
            lengths = {b - a for a, b in zip(expected, expected[steps:], strict=False)}
            assert max(lengths, default=0) <= grid.longest(steps)
        if fixed := grid.fixed_steps():
            assert expected == list(range(lo + (fixed[1] - lo) % fixed[0], hi, fixed[0]))
        for _ in range(60):
            i, j = rng.randrange(len(expected) - 1), rng.randrange(len(expected))
            inside = rng.choice([expected[i], rng.uniform(expected[i], expected[i + 1] - 0.001)])
            assert (grid.floor(inside), grid.after(inside)) == (expected[i], expected[i + 1])
            assert grid.step(expected[i], j - i) == expected[j]


@pytest.mark.parametrize("seed", range(60))
def test_buckets_and_chunks_tile_time(seed):
    rng = random.Random(seed)
    zone, day = rng.choice(CLOCK_CHANGES)
    interval = rng.choice([30, *INTERVALS, WEEK])
    grid = Grid(interval, zone, rng.choice(WEEKDAYS) if interval == WEEK else None)
    policy = Policy(grid, latency=rng.choice([0, 0, 7, interval, 2 * interval + 10]))
    whole = Span(grid.floor(at(day) - 200 * interval), grid.floor(at(day) + 200 * interval))
    buckets = policy.buckets(*whole)

    assert all(a.start < a.end == b.start for a, b in pairwise(buckets))
    assert buckets == policy.buckets_at(bucket.snap for bucket in buckets)
    for bucket in rng.sample(buckets, 20):
        assert {policy.snap_of(bucket.start), policy.snap_of(bucket.end - 0.5)} == {bucket.snap}

    chunks = spans.split(grid, [whole], rng.randint(1, 90 * interval))
    assert [bucket for chunk in chunks for bucket in policy.buckets(*chunk)] == buckets
    done = rng.sample(chunks, len(chunks) // 2)
    left = spans.subtract([whole], done)
    assert spans.count(grid, left) + spans.count(grid, done) == len(buckets)
    assert spans.merge([*left, *done]) == [whole]
    assert spans.runs(grid, [s for span in left for s in grid.snaps(*span)]) == left


@pytest.mark.parametrize("week_start", WEEKDAYS)
def test_weeks_start_at_local_midnight_of_their_weekday(week_start):
    zone = "America/Los_Angeles"
    snaps = Grid(WEEK, zone, week_start).snaps(at("2024-01-01"), at("2025-01-01"))
    starts = [datetime.fromtimestamp(snap, ZoneInfo(zone)).replace(tzinfo=None) for snap in snaps]
    assert {start.strftime("%A %H:%M").lower() for start in starts} == {f"{week_start} 00:00"}
    assert {b - a for a, b in pairwise(starts)} == {timedelta(days=7)}


@pytest.mark.parametrize(
    ("interval", "inside", "hours"),
    [
        (DAY, "2024-03-10T12:00", 23),
        (DAY, "2024-11-03T12:00", 25),
        (HOUR, "2024-11-03T05:30", 1),
        (HOUR, "2024-11-03T06:30", 1),
        (2 * HOUR, "2024-11-03T05:30", 3),
        (6 * HOUR, "2024-03-10T06:30", 5),
    ],
)
def test_length_of_a_bucket_over_a_clock_change(interval, inside, hours):
    grid = Grid(interval, "America/New_York")
    assert grid.after(at(inside)) - grid.floor(at(inside)) == hours * HOUR
