import random
from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from tests.sources.sql.engines import at
from tidegate.config.stream import StreamConfig
from tidegate.sources.sql.bigquery import BigQuery
from tidegate.sources.sql.builder import Builder
from tidegate.sources.sql.embedded import DUCKDB
from tidegate.sources.sql.timeline import Timeline
from tidegate.values.engine import open_duckdb

CHANGES = [
    ("UTC", "1970-01-01"),
    ("America/New_York", "2024-03-10T07:00"),
    ("America/New_York", "2024-11-03T06:00"),
    ("America/Havana", "2024-11-03T05:00"),
    ("Australia/Lord_Howe", "2024-04-06T15:00"),
    ("Pacific/Apia", "2011-12-30T10:00"),
    ("Europe/London", "1967-10-29T02:00"),
]


@pytest.fixture(scope="module")
def connection():
    with open_duckdb() as opened:
        yield opened


def stream_of(**settings):
    return StreamConfig(name="s", connection="wh", table="t", timestamp="ts", **settings)


def counted(connection, stream, timeline, values, buckets, **options):
    connection.register("t", pa.table({"ts": values}))
    query = Builder(stream, DUCKDB, "t", [], timeline).read(buckets, 0, **options)
    result = query.result(connection.sql(query.sql).to_arrow_table())
    return result.rows, result.rejected


def expected(instants, buckets):
    instants = sorted(instants)
    sizes = {b.snap: bisect_left(instants, b.end) - bisect_left(instants, b.start) for b in buckets}
    return {snap: size for snap, size in sizes.items() if size}


def first_reached(reading, zone):
    """A repeated reading means its first time, and a skipped one the jump, on a whole minute."""
    instant = reading.replace(tzinfo=zone).timestamp()
    if datetime.fromtimestamp(instant, zone).replace(tzinfo=None) == reading:
        return instant
    instant -= instant % 60
    while datetime.fromtimestamp(instant - 60, zone).replace(tzinfo=None) > reading:
        instant -= 60
    return instant


@pytest.mark.parametrize("seed", range(84))
def test_rows_land_in_the_buckets_that_hold_them(connection, seed):
    rng = random.Random(seed)
    name, change = CHANGES[seed % len(CHANGES)]
    kind = ("zoned", "naive", "date")[seed % 3]
    zone, interval = ZoneInfo(name), rng.choice([420, 1800, 3600, 7200, 86400])
    stream = stream_of(
        interval=f"{interval}s",
        timezone=name,
        window=f"{int(interval * rng.choice([1, 1, 0.25, 2, 2.5, 40]))}s",
        latency=f"{rng.choice([0, 0, 70])}s",
    )
    reach = 30 * interval
    everything = stream.policy.buckets(at(change) - reach, at(change) + reach)
    buckets = sorted(rng.sample(everything, rng.choice([1, 5, 40, len(everything)])))
    seconds = [at(change) + rng.randint(-reach, reach) for _ in range(60)]
    seconds += [edge + nudge for bucket in everything for edge in bucket[1:] for nudge in (-1, 0)]
    values = [datetime.fromtimestamp(second, UTC) for second in seconds]
    if kind != "zoned":
        # Readings on a clock that never changes, so that skipped times occur too.
        offset = datetime.fromtimestamp(at(change) - 1, zone).utcoffset()
        values = [value.replace(tzinfo=None) + offset for value in values]
        if kind == "date":
            values = [value.replace(hour=0, minute=0, second=0) for value in values]
        instants = {value: first_reached(value, zone) for value in set(values)}
        seconds = [instants[value] for value in values]
        values = [value.date() for value in values] if kind == "date" else values
    timeline = Timeline("ts", kind, "UTC" if kind == "zoned" else name)

    found = counted(connection, stream, timeline, [*values, None], buckets, stray="ts IS NULL")

    assert found == (expected(seconds, buckets), 1)


@pytest.mark.parametrize("share", [1, 0.5], ids=["unbroken", "full of holes"])
def test_four_weeks_of_half_minutes_take_little_sql(connection, share):
    rng = random.Random(0)
    stream = stream_of(interval="30s", timezone="America/New_York")
    buckets = stream.policy.buckets(at("2024-10-20"), at("2024-11-17"))
    buckets = [bucket for bucket in buckets if rng.random() < share]
    seconds = [rng.randrange(at("2024-10-19"), at("2024-11-18")) for _ in range(3000)]

    found, _ = counted(connection, stream, Timeline("ts", "integer"), seconds, buckets)

    assert found == expected(seconds, buckets)
    builder = Builder(stream, BigQuery.dialect, "t", [], Timeline("ts", "zoned"))
    assert len(builder.read(buckets, 0).sql) < 5000


def test_the_repeated_hour_has_arrived_during_its_second_pass():
    timeline = Timeline("ts", "naive", "America/New_York")
    now = datetime(2024, 11, 3, 6, tzinfo=UTC) + timedelta(minutes=10)
    assert timeline.reached(DUCKDB, now.timestamp()).endswith("'2024-11-03 01:59:59.999999'")
