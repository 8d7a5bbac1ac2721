"""Every source's values by age, against a plain calculation, and its points beside them."""

import json
import random
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.sources.sql.engines import MYSQLS, WAREHOUSES, at, buckets_of, engine_fixture
from tidegate import frames
from tidegate.sources.by_age import ages_of
from tidegate.sources.parts import PartedSource, Read, Request

engine = engine_fixture("files", *WAREHOUSES)
warehouse = engine_fixture(*WAREHOUSES)
server = engine_fixture("postgres", "mariadb")

START, END = "2024-03-09T20:00", "2024-03-10T12:00"
NOW = at("2024-03-10T15:00")
AGES = [900, 3600, 7200, 18000]
KINDS = {"ts": "zoned", "came": "zoned", "id": "integer", "n": "integer", "k": "text", "v": "float"}
KINDS["changed"] = "zoned"
USED = [
    "row_count",
    "sum(v)",
    "mean(v)",
    "null_percentage(v)",
    {"name": "big", "metric": "row_count", "where": "n > 4"},
    {"name": "share", "ratio": ["big", "row_count"]},
]
SETTINGS = {
    "interval": "1h",
    "delay": "2h",
    "recheck": ["5h"],
    "arrival_column": "came",
    "dimensions": ["k"],
    "metrics": USED,
}
EARLY = {"early": ["15m", "1h"]}
CASES = {
    "plain": {},
    "totals": {"totals": True, "where": "n > 0"},
    "overlapping": {"window": "150m", "latency": "10m", "delay": "110m", "totals": True},
    "sampling": {"window": "20m", "dimensions": []},
    "exact": {"totals": True, "metrics": [*USED, "median(v)", "unique_count(id)", "last(v)"]},
    "sketched": {"approximate": True, "metrics": ["p90(v)", *USED]},
    "keyed": {
        "unique_key": ["id"],
        "updated_column": "changed",
        "where": "k <> 'c'",
        "totals": True,
    },
    "keyed windows": {
        "unique_key": ["id"],
        "updated_column": "changed",
        "window": "2h",
        "metrics": [*USED, "duplicate_count(id)", "median(v)"],
    },
}
PASSES = {None: lambda r: True, "n > 0": lambda r: r["n"] > 0, "k <> 'c'": lambda r: r["k"] != "c"}


def made_rows():
    """Some arrive on the very second of an age, some just after it, and some at no known time."""
    rng, rows = random.Random(1), []
    for i in range(300):
        hour = datetime.fromtimestamp(at(START), UTC) + timedelta(hours=rng.randrange(16))
        lag = rng.choice([rng.uniform(-1800, 25000)] * 3 + [*AGES[:2], 900.25])
        came = hour + timedelta(hours=1, seconds=round(lag, 2))
        rows.append(
            {
                "ts": hour + timedelta(seconds=12 * i),
                "came": None if i % 23 == 0 else came,
                "id": None if i % 17 == 0 else rng.randrange(6),
                "n": rng.randrange(10),
                "k": rng.choice("aabc") if i % 40 else f"rare {i}",
                "v": None if i % 7 == 0 else rng.uniform(-1, 9),
                "changed": hour + timedelta(minutes=rng.randrange(5)),
            }
        )
    return rows


def worked_out(rows, settings, bucket, age):
    """Return what a read at that age would have given, by dimensions."""
    seen = [
        row
        for row in rows
        if bucket.start <= row["ts"].timestamp() < bucket.end
        and (row["came"] is None or row["came"].timestamp() <= min(NOW, bucket.end + age))
    ]
    if "unique_key" in settings:
        ranked = sorted(seen, key=lambda row: (row["changed"], row["ts"]))
        seen = {id(row) if row["id"] is None else row["id"]: row for row in ranked}.values()
    groups, found = defaultdict(list), {}
    for row in filter(PASSES[settings.get("where")], seen):
        groups[json.dumps({k: row[k] for k in settings["dimensions"]}, separators=",:")].append(row)
        if settings.get("totals"):
            groups[frames.GRAND_TOTAL].append(row)
    for key, own in groups.items():
        values = [row["v"] for row in own if row["v"] is not None]
        big = sum(row["n"] > 4 for row in own)
        total, mean = (sum(values), sum(values) / len(values)) if values else (None, None)
        nulls = 100 - 100 * len(values) / len(own)
        found[key] = pytest.approx([len(own), len(own), total, mean, nulls, big, big / len(own)])
    return found


def listed(frame, snap):
    own = frames.only(frame, [snap]).to_pylist()
    return {row["dimensions"]: list(row.values())[2:] for row in own}


def gathered(source, buckets, now=NOW):
    if isinstance(source, PartedSource):
        request = Request([buckets], now, history=True, ages=ages_of(source.stream))
        return Read(source, request).result(buckets)
    return source.read_by_age(buckets, now)


def test_values_by_age_are_those_of_the_time_and_the_points_stay_the_same(engine):
    rows = made_rows()
    engine.load("t", KINDS, [tuple(row.values()) for row in rows])
    is_slow = engine.name in ("bigquery", "snowflake")
    for case in ("plain", "keyed windows") if is_slow else CASES:
        settings = SETTINGS | CASES[case]
        source = engine.source("t", **settings, **EARLY)
        buckets = buckets_of(source, START, END)
        result, plain = gathered(source, buckets), engine.source("t", **settings).read(buckets, NOW)
        assert list(result.by_age.frames) == AGES
        for age, frame in result.by_age.frames.items():
            for bucket in buckets:
                expected = worked_out(rows, settings, bucket, age)
                assert listed(frame, bucket.snap) == expected, (case, age, bucket)
        assert not frames.changed_snaps(plain.frame, result.frame, source.stream.metrics), case
        # DuckDB's threads add up a total in any order. Ranked rows reach a sum in no set order.
        ranked = source.stream.unique_key and engine.name not in ("files", *MYSQLS)
        if not (ranked or (source.stream.levels and engine.name == "duckdb")):
            assert frames.ordered(result.frame) == frames.ordered(plain.frame), case
        assert (result.rows, result.keyless) == (plain.rows, plain.keyless), case
        if case == "plain":
            known = [(r["ts"].timestamp(), r["came"].timestamp()) for r in rows if r["came"]]
            assert result.by_age.first == {
                b.snap: -(-min(came for ts, came in known if b.start <= ts < b.end) // 1)
                for b in buckets
            }


def test_a_warehouse_is_asked_once_and_scans_its_table_once(warehouse, monkeypatch):
    engine = warehouse
    engine.load("orders", KINDS, [tuple(row.values()) for row in made_rows()[:20]])
    source = engine.source("orders", **SETTINGS | CASES["keyed"], **EARLY)
    source.check()
    asked, fetch = [], source._warehouse.fetch
    monkeypatch.setattr(source._warehouse, "fetch", lambda sql: asked.append(sql) or fetch(sql))
    buckets = buckets_of(source, START, END)
    assert source.read_by_age(buckets, NOW).by_age
    assert [sql.lower().count("orders") for sql in asked] == [1]
    # No estimate looks back a year, so the query is the usual one.
    assert source.read_by_age(buckets, NOW + 365 * 86400).by_age is None
    assert asked[1] == source.explain(buckets, NOW + 365 * 86400)


@pytest.mark.parametrize("kind", ["naive", "date", "integer"])
def test_ages_are_true_lengths_of_time_across_a_clock_change(engine, kind):
    zone, rows, instants = ZoneInfo("America/New_York"), [], []
    for n in range(6 * 12):
        ts = datetime(2024, 3, 7, 5, tzinfo=UTC) + timedelta(hours=2 * n)
        came = (ts + timedelta(hours=n * 7 % 53)).astimezone(zone)
        if kind == "date":
            came = datetime.combine(came.date(), datetime.min.time(), zone)
        spelt = {"naive": came.replace(tzinfo=None), "date": date(*came.timetuple()[:3])}
        rows.append((ts, spelt.get(kind, 1000 * int(came.timestamp()))))
        instants.append((ts.timestamp(), came.timestamp()))
    engine.load("t", {"ts": "zoned", "came": kind}, rows)
    zones = {"timezone": zone.key, "timestamp_timezone": zone.key}
    source = engine.source("t", arrival_column="came", delay="24h", early=["5h", "23h"], **zones)
    buckets = buckets_of(source, "2024-03-07T05:00", "2024-03-13T04:00")
    for age, frame in gathered(source, buckets, at("2024-03-20")).by_age.frames.items():
        counts = dict(zip(frame["snap"].to_pylist(), frame["row_count"].to_pylist(), strict=True))
        assert [counts.get(b.snap, 0) for b in buckets] == [
            sum(b.start <= ts < b.end and came <= b.end + age for ts, came in instants)
            for b in buckets
        ]


def test_series_of_displaced_rows_do_not_count_towards_max_series(engine):
    hour = datetime(2024, 3, 10, tzinfo=UTC)
    times = [hour + timedelta(minutes=40 * n) for n in range(5)]
    rows = [(hour, came, 1, n, f"state {n}", 1.0, came) for n, came in enumerate(times)]
    engine.load("t", KINDS, rows)
    keyed = {"unique_key": ["id"], "updated_column": "changed", "metrics": ["row_count"]}
    source = engine.source("t", **SETTINGS | keyed, **EARLY, max_series=1)
    result = gathered(source, buckets_of(source, START, END))
    states = [frame["dimensions"].to_pylist() for frame in result.by_age.frames.values()]
    assert states == [[f'{{"k":"state {n}"}}'] for n in (1, 3, 4, 4)]
    assert result.frame["dimensions"].to_pylist() == states[-1]


def test_a_very_wide_stream_gathers_only_what_a_query_can_hold(server):
    engine = server
    engine.load("t", KINDS, [tuple(row.values()) for row in made_rows()[:20]])
    metrics = [{"name": f"m{n}", "metric": "sum(v)", "where": f"n < {n}"} for n in range(90)]
    early = [f"{n}m" for n in range(1, 21)]
    source = engine.source("t", **SETTINGS | {"metrics": metrics}, early=early)
    result = gathered(source, buckets_of(source, START, END))
    assert frames.metric_names(result.by_age.frames[60]) == [f"m{n}" for n in range(26)]
    assert len(frames.metric_names(result.frame)) == 90
