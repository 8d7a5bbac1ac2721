"""What a backfill stores by age: which buckets it believes, and what it costs."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.late.rig import Rig, at
from tests.support.delta import Delta
from tests.support.iceberg import Orders
from tests.support.project import Folder
from tidegate import frames
from tidegate.client.backfills import start_job
from tidegate.client.enrol import enrol
from tidegate.client.outcome import Outcome
from tidegate.client.project import Project
from tidegate.errors import SourceError
from tidegate.rules import loads
from tidegate.rules.policy import Bucket
from tidegate.rules.spans import END
from tidegate.sources.sql.source import TableSource
from tidegate.steps import by_age, history
from tidegate.steps.history_parts import PartWorker
from tidegate.store import early, jobs, leases, streams

HOUR, START = 3600, datetime(2024, 3, 1, tzinfo=UTC)
NOW = "2024-03-01T13:30:00Z"
USUAL = {"delay": "1h", "early": ["15m"], "history_start": "2024-03-01", "chunk": "4h"}
LAGS = (10, 40, 40, 100)
"""The minutes after its end at which each of an hour's rows arrives."""


def time(hour, minutes=0):
    return START + timedelta(hours=hour, minutes=minutes)


def stored(store):
    """Return the rows that were gathered, by the bucket's hour and then by age in minutes."""
    found, record = {}, streams.named(store, "s")
    for read in early.reads(store, record.id):
        if read.kind == "gathered":
            rows = sum(early.frame_of(store, record.id, read)[frames.ROWS].to_pylist())
            found.setdefault((read.start - at(START)) // HOUR, {})[read.age // 60] = rows
    return found


def as_usual(hours):
    return {hour: {15: 1, 60: 3} for hour in hours}


def believed(firsts, *, by_files):
    """`firsts` has, for each hour, the hour of its first arrival, or None if it is empty."""
    buckets = [Bucket(HOUR * (n + 1), HOUR * n, HOUR * (n + 1)) for n in range(len(firsts))]
    first = {b.snap: HOUR * at for b, at in zip(buckets, firsts, strict=True) if at is not None}
    sound = loads.believable(buckets, first, first, lambda b: b.end + 4 * HOUR, by_files=by_files)
    return [bucket.start // HOUR for bucket in sound]


@pytest.mark.parametrize(
    ("firsts", "of_files", "of_a_column"),
    [
        ([1, 2, None, 4], [0, 1, 2, 3], [0, 1, 2, 3]),
        ([None, 7, 7.1, None, 6.9, 7.2, 7, None, 9, 10], [8, 9], [8, 9]),
        ([4, 4, 4, 4], [], [0, 1, 2, 3]),
        ([3, 3, 3, 6, 6, 6], [3, 4, 5], [0, 1, 2, 3, 4, 5]),
        ([1, 30, 3, 4], [0, 2, 3], [0, 1, 2, 3]),
        ([1, loads.UNKNOWN, 3], [0, 2], [0, 2]),
        ([None, None], [], []),
    ],
    ids=["steady", "a copy", "a young copy", "batches", "one rewritten", "unknown", "no rows"],
)
def test_times_that_tell_of_a_load_are_not_believed(firsts, of_files, of_a_column):
    assert believed(firsts, by_files=True) == of_files
    assert believed(firsts, by_files=False) == of_a_column


@pytest.fixture
def table(tmp_path):
    rig = Rig(tmp_path, arrival_column="arrived", **USUAL)
    rows = [(time(h, 5), time(h + 1, lag)) for h in range(20) for lag in LAGS]
    rig.add(*({"ts": ts.replace(tzinfo=None), "arrived": a.replace(tzinfo=None)} for ts, a in rows))
    return rig


@pytest.fixture
def queries(monkeypatch):
    asked, read = [], TableSource._read
    monkeypatch.setattr(TableSource, "_read", lambda *given: asked.append(1) or read(*given))
    return asked


def catch_up(rig, now):
    by_age.catch_up(rig.site, rig.store, rig.sync(now), at(now))


def test_each_chunk_stores_its_own_and_only_the_ages_that_were_reached(table, queries):
    table.configure(recheck=["3h"])
    table.sql("DELETE FROM t WHERE hour(ts) = 2; UPDATE t SET arrived = NULL WHERE hour(ts) = 5")
    table.backfill(NOW, chunks=1)
    whole = {15: 1, 60: 3, 180: 4}
    assert stored(table.store) == {0: whole, 1: whole, 2: dict.fromkeys(whole, 0), 3: whole}
    table.backfill(NOW)
    later = {hour: ages for hour, ages in stored(table.store).items() if hour > 3}
    assert later == dict.fromkeys([4, 6, 7, 8, 9], whole) | as_usual([10, 11])
    catch_up(table, NOW)
    assert len(queries) == 3


def test_a_crowded_chunk_keeps_only_its_newest_buckets(table, project, queries, monkeypatch):
    monkeypatch.setattr("tidegate.sources.by_age._MOST_ROWS", 5)
    table.backfill(NOW)
    catch_up(table, NOW)
    assert (stored(table.store), len(queries)) == (as_usual([2, 3, 6, 7, 10, 11]), 3)
    hourly_files(files := Folder(project.path / "files"))
    files.stream(path="in/*.csv", **USUAL)
    assert stored(run_job(files)) == stored(table.store)


def test_only_so_many_pairs_of_a_bucket_and_an_age_are_gathered(table, queries, monkeypatch):
    monkeypatch.setattr("tidegate.sources.by_age._MOST_READS", 6)
    table.backfill(NOW)
    catch_up(table, NOW)
    assert (stored(table.store), len(queries)) == (as_usual([9, 10, 11]), 3)


def test_a_chunk_that_cannot_store_its_ages_is_not_staged(table, monkeypatch):
    monkeypatch.setattr(early, "save", lambda *_: 1 / 0)
    with pytest.raises(AssertionError):
        table.backfill(NOW)
    assert table.entries() == []


def test_a_stream_that_gains_early_reads_its_past_once_under_the_cost_guard(table, queries):
    table.configure(early=None)
    table.backfill(NOW)
    before = table.points(), table.entries()
    table.configure(early=["15m"], max_bytes=1)
    with pytest.raises(SourceError, match="above max_bytes"):
        catch_up(table, NOW)
    assert (stored(table.store), len(queries)) == ({}, 3)
    table.configure(max_bytes=None)
    table.sql("DELETE FROM t WHERE hour(ts) = 0 AND minute(arrived) = 10")
    for _ in range(2):
        catch_up(table, NOW)
        assert (stored(table.store), len(queries)) == (as_usual(range(1, 12)), 6)
    table.configure(early=["45m"])
    catch_up(table, NOW)
    assert stored(table.store)[7] == {15: 1, 45: 3, 60: 3}
    assert (table.points(), table.entries()) == before


def test_the_buckets_of_a_downtime_are_gathered_later_and_a_hard_reset_gathers_all(table):
    table.backfill(NOW)
    table.tick(later := "2024-03-01T19:30:00Z")
    assert stored(table.store) == as_usual(range(12))
    catch_up(table, later)
    assert stored(table.store) == as_usual(range(18))
    table.sql("DELETE FROM t WHERE minute(arrived) = 10")
    table.backfill(later, hard_reset=True)
    assert stored(table.store) == {hour: {15: 0, 60: 2} for hour in range(18)}


def hourly_files(folder):
    for hour in range(12):
        for n, lag in enumerate(LAGS):
            row = f"{time(hour, n).isoformat()},{1 / (3 + hour + n)}"
            path = folder.write(f"in/{hour:02}-{n}.csv", "ts,v", row)
            os.utime(path, (at(time(hour + 1, lag)),) * 2)


def run_job(folder, parts=None):
    """Run the job as a pipeline would. After so many `parts`, leave it as a killed worker would."""
    project = Project(folder.config, NOW)
    (record,) = enrol(project, project.streams().values(), Outcome()).values()
    store, worker = project.store(), PartWorker(project.site)
    job = start_job(project, record.id, jobs.claim(store, record.id, 1))
    chunks = range(len(job.chunks))
    for name in [name for n in chunks for name in worker.owned(job, n)][:parts]:
        assert worker.read(job, name, lambda: None).error is None
    if parts is None:
        assert not any(
            p.error for p in [worker.review(job), *(worker.gather(job, n) for n in chunks)]
        )
        history.conclude(store, job, END, None)
    leases.release(store, job.lease)
    worker.close()
    return store


@pytest.mark.parametrize("metric", ["sum(v)", "median(v)"])
def test_files_are_read_no_more_and_give_the_same_points(tmp_path, work, small_parts, metric):
    hourly_files(Folder(tmp_path))
    found = []
    for ages in (None, ["15m"]):
        folder = Folder(tmp_path / str(bool(ages)))
        folder.stream(path="../in/*.csv", metrics=["row_count", metric], **USUAL | {"early": ages})
        work.clear()
        store = run_job(folder)
        found.append((work.bytes, work.opened, work.listings, folder.rows("points", "s")))
    assert found[0] == found[1]
    assert stored(store) == as_usual(range(12))


@pytest.mark.parametrize(("before", "again"), [(["15m"], 0), (["30m"], 5), (None, 5)])
def test_a_killed_job_keeps_its_parts_if_they_have_the_same_ages(
    project, work, small_parts, before, again
):
    hourly_files(project)
    project.stream(path="in/*.csv", **USUAL | {"early": before})
    run_job(project, parts=5)
    first = [file for part in work.parts for file in part]
    work.clear()
    project.stream(path="in/*.csv", **USUAL)
    assert stored(run_job(project)) == as_usual(range(12))
    assert sum(part.count(file) for part in work.parts for file in first) == 3 * again


def test_files_that_are_placed_by_their_names_go_by_their_times_too(project, small_parts):
    hourly_files(project)
    for path in list((project.path / "in").iterdir()):
        path.rename(path.with_name(f"2024-03-01T{path.name}"))
    project.stream(path="in/%Y-%m-%dT%H-*.csv", timestamp=None, **USUAL)
    assert stored(run_job(project)) == as_usual(range(12))


@pytest.mark.parametrize("change", ["copied", "latest"])
def test_files_whose_times_say_nothing_give_no_evidence(project, change):
    hourly_files(project)
    for n, path in enumerate((project.path / "in").iterdir() if change == "copied" else ()):
        os.utime(path, (at(time(13)) + 5 * n,) * 2)
    files = "latest" if change == "latest" else "all"
    project.stream(path="in/*.csv", files=files, recheck=["2d"], **USUAL)
    assert stored(run_job(project)) == {}
    assert len(project.values()) == 12


def commits(hours):
    """Yield the time of each commit, and its rows."""
    for minutes, hour in sorted((60 * h + 60 + lag, h) for h in hours for lag in (10, 40)):
        rows = [(time(hour, 5).isoformat(), "a", 1)] * (1 + (minutes % 60 == 40))
        yield time(0, minutes).replace(tzinfo=None).isoformat(), rows


def test_a_delta_table_goes_by_the_commits_that_only_added_rows(project):
    delta = Delta(project.path / "t")
    for n, (when, rows) in enumerate(commits(range(5))):
        delta.write(*rows)
        delta.stamp(when)
        if n == 1:
            delta.compact()
    replaced = f"ts >= '{time(4).isoformat()}'"
    delta.write((time(4, 5).isoformat(), "a", 1), mode="overwrite", predicate=replaced)
    delta.stamp("2024-03-01T05:50:00")
    project.stream(path="t", **USUAL | {"chunk": "1d"})
    assert stored(run_job(project)) == as_usual([1, 2, 3])


def test_a_log_that_cannot_be_read_costs_only_the_evidence(project, caplog):
    orders = Orders(project.path / "lake")
    for when, rows in commits(range(2)):
        orders.append(*rows, at=when)
    Path(orders.table.snapshots()[1].manifest_list.removeprefix("file://")).write_text("torn")
    project.stream(path=orders.path, **USUAL | {"history_end": "2024-03-01T02:00"})
    assert stored(run_job(project)) == {}
    assert "estimates go without the table's log" in caplog.text
    assert [value for _, value in project.values()] == [3, 3]


def test_an_iceberg_table_goes_by_its_snapshots(project):
    orders = Orders(project.path / "lake")
    for n, (when, rows) in enumerate(commits(range(4))):
        orders.append(*rows, at=when)
        if n == 1:
            orders.compact(at=when)
    project.stream(path=orders.path, **USUAL | {"history_end": "2024-03-01T04:00"})
    assert stored(run_job(project)) == as_usual([1, 2, 3])


def test_estimates_start_with_the_first_read_after_early_is_added(project):
    rows = (f"{time(h, 5):%FT%TZ},{time(h + 1, lag):%FT%TZ}" for h in range(60) for lag in LAGS)
    project.write("rows.csv", "ts,came", *rows)
    settings = {"arrival_column": "came", "delay": "1h", "history_start": "2024-03-01"}
    project.stream(**settings)
    project.run("backfill", now="2024-03-02T23:05:00Z")
    project.stream(**settings, early=["15m"])
    project.collect("2024-03-02T23:15:00Z")
    assert "Run `tidegate backfill s`" in project.run("estimates", "s", now="2024-03-02T23:16Z").err
    project.run("backfill", now="2024-03-03T00:10:00Z")
    assert not project.run("estimates", "s", now="2024-03-03T00:11Z").err
    project.collect("2024-03-03T00:15:00Z")
    *_, row = project.rows("estimates", "s")
    assert (row["age_seconds"], row["seen"], row["estimate"]) == (900, 1, 3)
