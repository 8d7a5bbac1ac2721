import random
import tempfile
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest
from apache_beam.testing import test_pipeline

import tidegate
from tidegate import ConfigError

DAY = datetime(2024, 3, 1, tzinfo=UTC)
CONNECTIONS = {
    "wh": {"type": "postgres", "url": "${NOT_SET_ANYWHERE}"},
    "bus": {"type": "kafka", "bootstrap_servers": "${NOT_SET_EITHER}"},
}
TABLE = {"connection": "wh", "table": "shop.orders", "timestamp": "ts", "interval": "1h"}


def at(clock):
    return f"2024-03-01T{clock}Z"


def run(rows, now, base=TABLE, **settings):
    config = {"connections": CONNECTIONS, "streams": {"s": {**base, **settings}}}
    return tidegate.testing.run(config, "s", rows, now)


def values(result):
    return [(p["start"].hour, p["value"]) for p in result.points.to_pylist()]


def states(result):
    return [(b["start"].hour, b["state"]) for b in result.buckets.to_pylist()]


def test_a_files_stream_runs_on_test_pipelines_and_leaves_nothing(project, monkeypatch):
    stream = {**TABLE, "dimensions": ["shop"], "metrics": ["median(n)"], "where": "n > 0"}
    sinks = [{"type": "parquet", "path": "out"}]
    project.configure({"s": stream}, connections=CONNECTIONS, sinks=sinks)
    monkeypatch.chdir(project.path)
    monkeypatch.setattr(tempfile, "tempdir", str(project.path))
    ran, start = [], test_pipeline.TestPipeline.run
    monkeypatch.setattr(test_pipeline.TestPipeline, "run", lambda p: ran.append(p) or start(p))
    rows = [{"ts": at("10:10"), "n": n, "shop": 7} for n in (0, 1, 2, 6)]

    result = tidegate.testing.run("tidegate.yaml", "s", rows, at("12:00"))

    assert result.points.select(["shop", "value"]).to_pylist() == [{"shop": 7, "value": 2}]
    assert states(result) == [(10, "collected"), (11, "waiting")]
    assert ran and [path for path in project.path.rglob("*") if path.is_file()] == [project.config]


LATE = [
    {"ts": at("10:10")},
    {"ts": at("10:20"), "_arrival": at("11:15")},
    {"ts": at("10:30"), "_arrival": at("11:15:01")},
    {"ts": at("11:30"), "_arrival": at("13:30")},
    {"ts": at("12:30")},
]


@pytest.mark.parametrize(
    ("settings", "now", "expected"),
    [
        ({"delay": "15m"}, "11:14", []),
        ({"delay": "15m"}, "15:00", [(10, 2), (12, 1)]),
        ({"delay": "15m", "backfill_policy": 1}, "13:20", [(10, 2)]),
        ({"delay": "15m", "backfill_policy": 1}, "15:00", [(10, 2), (11, 1), (12, 1)]),
        ({"delay": "15m", "wait": "1m"}, "15:00", [(10, 3), (12, 1)]),
        ({"wait": "10m"}, "15:00", [(10, 1), (12, 1)]),
        ({"recheck": ["2h"], "repair": True}, "16:00", [(10, 3), (11, 1), (12, 1)]),
    ],
)
def test_rows_count_if_they_arrive_in_time_for_the_policy(settings, now, expected):
    assert values(run(LATE, at(now), **settings)) == expected


@pytest.mark.parametrize(
    "settings",
    [
        {"backfill_policy": 1, "delay": "1m"},
        {"wait": "2m", "max_wait": "3m"},
    ],
)
def test_it_agrees_with_a_collector_that_runs_each_minute(project, settings):
    draw, minute = random.Random(3), timedelta(minutes=1)
    made = [0, *draw.sample(range(20), 7)]
    rows = [{"ts": DAY + m * minute, "came": DAY + (m + draw.randrange(9)) * minute} for m in made]
    project.write("rows.csv", "ts,came", *(f"{row['ts']},{row['came']}" for row in rows))
    project.stream(interval="3m", arrival_column="came", **settings)
    for passed in range(3 + ("delay" in settings), 33):
        project.collect((DAY + passed * minute).isoformat())
    client = tidegate.Client(project.config)

    result = tidegate.testing.run(
        project.config, "s", pa.Table.from_pylist(rows), DAY + 32 * minute
    )

    assert result.points == client.points("s")
    shown = ["start", "state", "rows"]
    assert result.buckets.select(shown) == client.buckets("s").select(shown)
    assert 0 < sum(result.points["value"].to_pylist()) < len(rows)


def test_rows_stand_for_messages_dated_files_and_snapshots():
    rows = [{"_timestamp": at("10:10")}, {"_timestamp": at("10:20"), "_arrival": at("11:30")}]
    for source in ({"connection": "bus", "topic": "t"}, {"path": "s3://b/%Y/%m/%d/%H.csv"}):
        assert values(run(rows, at("12:00"), source, interval="1h")) == [(10, 1)]
    rows = [{"id": 1, "_arrival": at("11:00")}, {"id": 2, "_arrival": at("11:30")}]
    assert values(run(rows, at("12:00"), timestamp=None, snapshot=True)) == [(10, 1), (11, 2)]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([], "at least one"),
        ([{"time": at("10:10")}], "none has a time in 'ts'"),
        ([{"ts": at("10:10"), "_arrival": "soon"}], "'soon' in '_arrival' is not a time"),
        ([{"ts": at("10:10"), "n": 1}, {"ts": at("10:10"), "n": "a"}], "'n' one type"),
        ([{"ts": at("10:10"), "m": 1}], "'n'"),
    ],
)
def test_rows_that_cannot_be_used_are_refused(rows, cause):
    with pytest.raises(ConfigError, match=cause):
        run(rows, at("12:00"), metrics=["sum(n)"])


def test_early_reads_are_made_at_each_age_and_change_no_point():
    rows = [{"ts": at("09:10:00")}, {"ts": at("10:10:00")}]
    rows += [{"ts": at("10:20:00"), "_arrival": at("11:20:00")}]
    rows[0]["_arrival"], rows[1]["_arrival"] = at("09:10:00"), at("10:10:00")
    result = run(rows, at("12:00:00"), delay="1h", early=["15m", "30m"])
    found = [(e["start"].hour, e["age_seconds"], e["seen"]) for e in result.estimates.to_pylist()]
    assert found == [(9, 900, 1), (9, 1800, 1), (10, 900, 1), (10, 1800, 2)]
    without = run(rows, at("12:00:00"), delay="1h")
    assert (result.points, len(without.estimates)) == (without.points, 0)
