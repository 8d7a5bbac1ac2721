import os
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import duckdb
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from tests.sources.files.kit import NOW, Read, State, at, buckets, read, source, write
from tidegate import frames
from tidegate.metrics.formulas import FORMULAS
from tidegate.sources import spill
from tidegate.sources.files.aggregation import tally
from tidegate.sources.files.listing import file_index


def days(tmp_path, count=3):
    for n in range(1, count + 1):
        write(tmp_path / f"2024-03-{n:02}.csv", f"ts,v\n2024-03-{n:02} 10:00,{n}\n")


@pytest.mark.parametrize("schedule", [{}, {"window": "3h"}, {"window": "20m", "latency": "5m"}])
def test_a_scan_agrees_with_duckdb_reading_parquet_itself(tmp_path, opened_files, schedule):
    rng, size = random.Random(1), 3000
    table = pa.table(
        {
            "ts": pa.array(
                [at("2024-03-09") + rng.randrange(3 * 86400) for _ in range(size)],
                pa.timestamp("s", "UTC"),
            ),
            "k": rng.choices(["a", "é", "", None], k=size),
            "flag": rng.choices([True, False], k=size),
            "v": rng.choices([0, -1.5, 2.25, 1e6, None, float("nan")], k=size),
        }
    )
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=500)
    pq.write_table(table, tmp_path / "scanned")
    pyarrow.csv.write_csv(table, tmp_path / "a.csv")
    metrics = [f"{f}({'k' if 'length' in f or 'empty' in f else 'v'})" for f in list(FORMULAS)[1:]]
    settings = {"dimensions": ["k", "flag"], "metrics": metrics, "where": "k is distinct from 'a'"}
    settings |= {"timezone": "America/New_York", **schedule}
    results = []
    for name in ("a.parquet", "scanned", "a.csv"):
        with source(tmp_path / name, **settings) as opened:
            some = buckets(opened, "2024-03-09", "2024-03-12")
            results.append(opened.read(some[:20] + some[30:], NOW))
    assert opened_files == ["scanned", "a.csv"]
    assert len(results[0].frame) > 200
    for other in results[1:]:
        assert not frames.changed_snaps(results[0].frame, other.frame, metrics)
        assert other.nonfinite == results[0].nonfinite


def test_parquet_names_may_hold_glob_characters_and_quotes(tmp_path, opened_files):
    for name, rows in [("it's [1]*.parquet", 1), ("it's 1x.parquet", 2)]:
        pq.write_table(pa.table({"ts": [datetime(2024, 3, 1)] * rows}), tmp_path / name)
    assert read(tmp_path).points == {"03-01 00:00": 3}
    assert opened_files == []


def test_parquet_schemas_may_differ(tmp_path):
    pq.write_table(pa.table({"ts": [datetime(2024, 3, 1)], "v": [1]}), tmp_path / "a.parquet")
    later = {"v": [0.5], "k": [7], "ts": [datetime(2024, 3, 1, tzinfo=UTC)]}
    pq.write_table(pa.table(later), tmp_path / "b.parquet")
    found = read(tmp_path, dimensions=["k"], metrics=["sum(v)"])
    assert found.points == {("03-01 00:00", None): 1, ("03-01 00:00", "7"): 0.5}


@pytest.mark.parametrize("held_bytes", [0, 2**20], ids=["spilled", "in memory"])
def test_prepared_chunks_share_one_scan(tmp_path, opened_files, monkeypatch, held_bytes):
    monkeypatch.setattr(spill, "MAX_HELD_BYTES", held_bytes)
    monkeypatch.setattr(tally, "_TABLE_ROWS", 2)
    days(tmp_path, 6)
    write(tmp_path / "bad.csv", "ts,v\nx,1\n")
    with source(tmp_path, interval="1d", dimensions=["v"], max_rejected=0.5) as opened:
        week = buckets(opened, "2024-03-01", "2024-03-07")
        opened.prepare(week, NOW)
        results = [opened.read(week[i : i + 2], NOW) for i in (2, 0, 4)]
        found = [[v for _, v in Read(opened, result).points] for result in results]
    assert found == [["3", "4"], ["1", "2"], ["5", "6"]]
    assert [result.rejected for result in results] == [0, 1, 0]
    assert len(opened_files) == 7


def test_any_other_read_sees_the_files_as_they_are_then(tmp_path):
    days(tmp_path)
    with source(tmp_path, interval="1d") as opened:
        first, second, third = ([b] for b in buckets(opened, "2024-03-01", "2024-03-04"))
        opened.prepare(first + second, NOW)
        opened.read(first, NOW)
        write(tmp_path / "late.csv", "ts\n2024-03-01\n2024-03-02\n2024-03-03\n")
        for some, now in [(first, NOW), (second, NOW + 1), (third, NOW)]:
            assert opened.read(some, now).frame["rows"].to_pylist() == [2]


def test_files_known_to_be_out_of_range_are_not_read_again(tmp_path, opened_files):
    days(tmp_path)
    state = State()
    read(tmp_path, "2024-03-01", "2024-03-02", state)
    opened_files.clear()
    assert read(tmp_path, "2024-03-02", "2024-03-03", state).points == {"03-02 10:00": 1}
    assert opened_files == ["2024-03-02.csv"]

    # The same name, size and modification time, but other rows.
    path = tmp_path / "2024-03-01.csv"
    status = path.stat()
    write(path, path.read_text().replace("03-01", "03-02"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert read(tmp_path, "2024-03-02", "2024-03-03", state).points == {"03-02 10:00": 2}


def test_notes_taken_under_other_settings_are_not_used(tmp_path):
    write(tmp_path / "a.csv", "ts\n2024-03-01 23:00\n")
    state, second = State(), ("2024-03-02", "2024-03-03")
    assert read(tmp_path, *second, state).points == {}
    assert read(tmp_path, *second, state, timestamp_timezone="America/Lima").points != {}


def test_notes_stay_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(file_index, "MOST_DATED_FILES", 10)
    days(tmp_path, 20)
    state = State()
    for n in range(1, 21):
        read(tmp_path / "%F.csv", f"2024-03-{n:02}", f"2024-03-{n + 1:02}", state)
    assert len(state) <= 11
    read(tmp_path, state=(state := State()))
    for path in sorted(tmp_path.iterdir())[1:]:
        path.unlink()
    read(tmp_path, state=state)
    assert sum(key.startswith("file ") for key in state) == 1


@pytest.mark.parametrize(
    ("glob", "timestamp"), [("*.csv", "ts"), ("%Y-%m-%d*.csv", "ts"), ("%Y-%m-%d*.csv", None)]
)
def test_versions_change_for_just_the_buckets_that_did(tmp_path, opened_files, glob, timestamp):
    days(tmp_path, 4)
    state, settings = State(), {"interval": "1d", "timestamp": timestamp}
    published = read(tmp_path / glob, "2024-03-01", "2024-03-06", state, **settings).result.versions

    def changed():
        opened_files.clear()
        with source(tmp_path / glob, state, **settings) as opened:
            now = opened.versions(buckets(opened, "2024-03-01", "2024-03-06"))
        return [n for n, snap in enumerate(published, 1) if now[snap] != published[snap]]

    assert (changed(), opened_files) == ([], [])
    write(tmp_path / "2024-03-02-late.csv", "ts\n2024-03-02 11:00\n")
    assert changed() == [2]
    assert set(opened_files) <= {"2024-03-02-late.csv"}
    (tmp_path / "2024-03-04.csv").unlink()
    assert (changed(), opened_files) == ([2, 4], [])
    write(tmp_path / "2024-03-05.csv", 'ts\n"cut')
    assert 5 in changed()


ARRIVALS = {
    "ts": [datetime(2024, 3, 1, 10, minute) for minute in (0, 30, 59)],
    "arrived": [None, datetime(2024, 3, 1, 11, 10), datetime(2024, 3, 1, 11, 40, 0, 1)],
}


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_rows_are_hidden_until_they_arrive(tmp_path, name):
    save = pyarrow.csv.write_csv if name == "a.csv" else pq.write_table
    save(pa.table(ARRIVALS), tmp_path / name)
    with source(tmp_path, State(), arrival_column="arrived") as opened:
        hour = buckets(opened, "2024-03-01 10:00", "2024-03-01 11:00")
        results = [opened.read(hour, at(f"2024-03-01 11:{m}")) for m in ("09", "10", "40", "41")]
        assert [result.frame["rows"][0].as_py() for result in results] == [1, 2, 2, 3]
        assert [r.versions == opened.versions(hour) for r in results] == [False] * 3 + [True]
        arrivals = opened.arrivals(hour, NOW)
    times = ["10:00", "11:10", "11:40:01"]
    assert sorted(arrivals.table["arrived"].to_pylist()) == [at(f"2024-03-01 {t}") for t in times]
    assert "arrived" in arrivals.evidence


def test_without_a_column_rows_arrive_with_their_files(tmp_path):
    for name, rows, modified in [("a", 2, "11:05"), ("b", 1, "13:00")]:
        path = write(tmp_path / f"{name}.csv", "ts\n" + "2024-03-01 10:30\n" * rows)
        os.utime(path, (0, at(f"2024-03-01 {modified}") - 0.5))
    with source(tmp_path) as opened:
        arrivals = opened.arrivals(buckets(opened), NOW)
    assert arrivals.table.sort_by("arrived").to_pydict() == {
        "snap": [at("2024-03-01 11:00")] * 2,
        "arrived": [at("2024-03-01 11:05"), at("2024-03-01 13:00")],
        "rows": [2, 1],
    }


def test_estimate_and_explain_read_no_rows(tmp_path, opened_files):
    days(tmp_path)
    pq.write_table(pa.table(ARRIVALS), tmp_path / "a.parquet")
    with source(tmp_path / "%F.csv", where="v > 1", metrics=["sum(v)"]) as opened:
        two = buckets(opened, "2024-03-01", "2024-03-03")
        assert opened.estimate(two) == 2 * (tmp_path / "2024-03-01.csv").stat().st_size
        assert all(word in opened.explain(two, NOW) for word in ("v > 1", "GROUP BY"))
    with source(tmp_path / "a.parquet") as opened, duckdb.connect() as connection:
        assert connection.sql(opened.explain(two, NOW)).fetchall() == [(10, 3)]
    assert opened_files == []


def test_sources_stream_side_by_side(tmp_path, tiny_blocks):
    write(tmp_path / "a.csv", "ts,v\n" + "".join(f"2024-03-01,{n}\n" for n in range(100)))

    def total(n):
        return read(tmp_path, where=f"v < {n}").points["03-01 00:00"]

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(total, range(50, 62))) == list(range(50, 62))


def test_the_backfill_command_scans_each_dated_file_once(project, opened_files):
    days = [f"2024-03-{n:02}" for n in range(1, 13)]
    for day in days:
        project.write(f"{day}.csv", "ts", f"{day} 12:00")
    project.stream(path="%Y-%m-%d.csv", interval="1d", history_start=days[0], chunk="3d")
    project.run("backfill", now="2024-03-13T00:00:00Z")
    assert [count for _, count in project.values()] == [1] * 12
    # The start of one file is sampled before the stream is created, and before its job runs.
    assert opened_files == [f"{day}.csv" for day in [days[0], days[0], *days]]
