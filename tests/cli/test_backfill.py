"""History, through the command line."""

import signal
import threading
import time
from datetime import date, timedelta

import pytest

from tests.support.project import FLIGHTS

NOW = "2024-03-25T12:00:00Z"
DAYS = [f"{date(2024, 1, 1) + timedelta(n)}T00:00:00Z" for n in range(85)]
DAILY = {"connection": "db", "interval": "1d", "history_start": "2024-01-01"}
WHOLE = [(day, 24) for day in DAYS[:84]]


def hourly_rows(project, until="2024-04-30"):
    project.sql(
        "CREATE TABLE rows AS SELECT ts, if(hour(ts) < 6, 'night', 'day') AS part, 1 AS v "
        f"FROM range(TIMESTAMP '2023-12-01', TIMESTAMP '{until}', INTERVAL 1 HOUR) t(ts)"
    )


def job(project, stream="s"):
    status = project.status(stream)
    return status["backfill_state"], status["backfill_percent"], status["last_evaluated"]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_year_of_flights(project):
    metrics = ["row_count", "null_count(dep_delay)", "mean(dep_delay)"]
    project.stream(
        path=str(FLIGHTS),
        timestamp="event_time",
        interval="1d",
        timezone="America/New_York",
        metrics=metrics,
        history_start="2013-01-01",
        history_end="2014-01-01",
        max_lookback="9000d",
    )
    project.run("backfill", now=NOW)
    counts, nulls, means = ({t[:10]: v for t, v in project.values(metric=m)} for m in metrics)
    assert (len(counts), sum(counts.values())) == (365, 336_776)
    assert list(counts) == sorted(counts)
    expected = {
        "2013-01-01": (842, 4, 11.548926),
        "2013-02-08": (930, 472, 14.855895),
        "2013-03-10": (908, 5, 10.733112),
        "2013-11-03": (902, 2, 2.142222),
        "2013-12-31": (776, 16, 6.996053),
    }
    assert {day: (counts[day], nulls[day], round(means[day], 6)) for day in expected} == expected
    assert job(project) == ("COMPLETE", 100, "2013-12-31T05:00:00Z")


def test_days_of_23_and_25_hours(project):
    project.sql(
        "CREATE TABLE rows AS "
        "FROM range(TIMESTAMPTZ '2024-03-01', '2024-11-10', INTERVAL 1 HOUR) t(ts)"
    )
    project.stream(**{**DAILY, "history_start": "2024-03-02"}, timezone="America/New_York")
    project.run("backfill", now="2024-11-08T12:00:00Z")
    odd = [(start, rows) for start, rows in project.values() if rows != 24]
    assert odd == [("2024-03-10T05:00:00Z", 23), ("2024-11-03T04:00:00Z", 25)]


def test_a_row_on_a_chunk_edge_counts_once(project):
    times = ("10:00:00", "10:59:59.999999", "11:00:00")
    project.write("rows.csv", "ts", *(f"2024-03-01 {t}" for t in times))
    project.stream(history_start="2024-03-01T10:00", chunk="1h")
    for _ in range(2):
        project.run("backfill", now="2024-03-01T12:00:00Z")
        project.collect("2024-03-01T12:00:00Z")
    assert project.values() == [("2024-03-01T10:00:00Z", 2), ("2024-03-01T11:00:00Z", 1)]


def test_a_soft_retry_reads_only_what_is_missing(project_on_each_store, spy):
    project = project_on_each_store
    hourly_rows(project)
    project.stream(**DAILY)
    spy.fail_from(DAYS[28])
    assert "the warehouse is down" in project.run("backfill", now=NOW, status=1).err
    assert spy.ranges() == [(DAYS[0], DAYS[28]), (DAYS[28], DAYS[56])]
    assert job(project) == ("FAILED", 33, DAYS[27])
    assert project.status()["error"] == "the warehouse is down"
    assert project.values() == WHOLE[:28]

    spy.fail_from(None)
    assert "tidegate retry s" in project.run("backfill", now=NOW, status=1).err
    project.run("retry", "s", now=NOW)
    assert spy.ranges() == [(DAYS[28], DAYS[56]), (DAYS[56], DAYS[84])]
    assert job(project) == ("COMPLETE", 100, DAYS[83])
    assert (project.values(), project.status()["error"]) == (WHOLE, None)


def test_a_killed_job_resumes_and_reads_no_finished_chunk_again(project_on_each_store, spy):
    project = project_on_each_store
    hourly_rows(project)
    project.stream(**DAILY, chunk="2d")
    process = project.spawn("backfill", now=NOW)
    wait_until(lambda: (project.status()["backfill_percent"] or 0) >= 10)
    process.kill()
    process.wait()
    state, percent, last = job(project)
    assert state == "PENDING" and percent < 100

    project.run("backfill", now=NOW)
    assert [start for start, _ in spy.ranges()] == DAYS[DAYS.index(last) + 1 : 84 : 2]
    assert project.values() == WHOLE


def test_a_hard_reset_replaces_in_place_and_takes_in_live_buckets(project_on_each_store, spy):
    project = project_on_each_store
    hourly_rows(project)
    project.stream(**DAILY, dimensions=["part"])
    project.run("backfill", now=NOW)
    project.collect("2024-03-26T00:00:00Z")
    project.sql("DELETE FROM rows WHERE part = 'night' AND ts >= '2024-01-02'")

    spy.fail_from(DAYS[28])
    project.run("retry", "s", "--hard-reset", now="2024-03-26T01:00:00Z", status=1)
    points = project.rows("points", "s")
    assert [p["start"] for p in points if p["dimensions"] == {"part": "day"}] == DAYS
    assert [p["start"] for p in points if p["value"] == 6] == [DAYS[0], *DAYS[28:]]

    spy.fail_from(None)
    project.run("retry", "s", now="2024-03-26T01:00:00Z")
    assert project.values() == [(DAYS[0], 18), (DAYS[0], 6), *((day, 18) for day in DAYS[1:])]
    assert [b["revision"] for b in project.rows("buckets", "s")] == [1] + [2] * 84


def test_a_hard_reset_fences_off_a_worker_that_is_still_reading(project, spy):
    import tidegate

    hourly_rows(project)
    project.stream(**DAILY)
    old_client = tidegate.Client(project.config, now=NOW)

    def reset_meanwhile(stream, start):
        if start == DAYS[28]:
            spy.before_read = lambda *_: None
            project.stream(**DAILY, where="part = 'night'")
            tidegate.Client(project.config, now=NOW).retry("s", hard_reset=True, run=False)

    spy.before_read = reset_meanwhile
    old_client.backfill()
    assert project.values() == [(day, 6) for day in DAYS[:84]]


def test_history_start_moves_and_only_the_new_range_is_read(project, spy):
    hourly_rows(project)
    project.stream(**{**DAILY, "history_start": "2024-03-01"})
    project.run("backfill", now=NOW)
    spy.ranges()
    for start, read in (("2024-02-20", [(DAYS[50], DAYS[60])]), ("2024-03-10", [])):
        project.stream(**{**DAILY, "history_start": start})
        project.run("backfill", now="2024-04-20T00:00:00Z")
        assert (spy.ranges(), project.values()) == (read, WHOLE[50:])
        assert job(project)[:2] == ("COMPLETE", 100)


def test_history_can_be_added_behind_live_points(project):
    hourly_rows(project)
    project.stream(connection="db", interval="1d")
    project.collect(NOW)
    assert project.values() == WHOLE[83:]
    project.stream(**DAILY)
    project.run("backfill", now="2024-03-28T00:00:00Z")
    assert project.values() == WHOLE
    assert {b["attempts"] for b in project.rows("buckets", "s")} == {1}


REFUSED_CHANGES = {
    "interval": ("2d", "under another name"),
    "timezone": ("Asia/Tokyo", "under another name"),
    "latency": ("1h", "under another name"),
    "window": ("2d", "under another name"),
    "timestamp": ("v", "under another name"),
    "where": ("v > 0", "--hard-reset"),
    "timestamp_timezone": ("Asia/Tokyo", "--hard-reset"),
}


def test_changes_that_would_mix_meanings_are_refused(project):
    hourly_rows(project)
    project.stream(**DAILY)
    project.run("backfill", now=NOW)
    for key, (value, advice) in REFUSED_CHANGES.items():
        project.stream(**{**DAILY, key: value})
        for command in (["backfill"], ["collect", "--once"], ["retry", "s"], ["plan"]):
            error = project.run(*command, now="2024-04-01T00:00:00Z", status=2).err
            assert f"{key} changed" in error and advice in error
        assert project.values() == WHOLE
        assert f"{key} changed" in project.status()["error"]

    project.stream(**{**DAILY, "interval": "1w"})
    project.run("retry", "s", "--hard-reset", now=NOW, status=2)
    project.run("drop", "s", "--yes")
    project.run("backfill", now=NOW)
    assert project.values() == [(day, 168) for day in DAYS[:84:7]]


def test_a_new_metric_gets_its_past_from_a_collector(project):
    hourly_rows(project)
    project.stream(**DAILY)
    project.run("backfill", now=NOW)
    project.stream(**DAILY, metrics=["row_count", "sum(v)"])
    assert "New: sum(v)." in project.collect("2024-03-26T00:00:00Z").err
    assert project.values(metric="sum(v)") == [(day, 24) for day in DAYS]


@pytest.mark.parametrize(
    ("wrong", "setting"),
    [
        ({"history_start": "2023-01-01"}, "max_lookback"),
        ({"backfill": False}, "backfill: false"),
        ({"max_bytes": 10}, "max_bytes"),
    ],
)
def test_a_rejected_job_names_the_setting_and_live_collection_goes_on(project, spy, wrong, setting):
    hourly_rows(project)
    project.stream(**{**DAILY, **wrong})
    assert setting in project.run("plan", now=NOW, status=1).err
    assert setting in project.run("backfill", now=NOW, status=1).err
    assert (job(project)[0], spy.ranges()) == ("REJECTED", [])
    assert setting in project.status()["error"]
    project.collect(NOW)
    assert project.values() == WHOLE[83:]

    project.stream(**DAILY)
    project.run("backfill", now=NOW)
    assert project.values() == WHOLE


def test_one_streams_failure_does_not_stop_the_others(project):
    project.write("rows.csv", "ts,v", "2024-03-24 10:00,1")
    good = {"path": "rows.csv", "timestamp": "ts", "interval": "1d", "history_start": "2024-03-24"}
    streams = {"typo": {**good, "metrics": ["sum(vv)"]}, "absent": {**good, "path": "later.csv"}}
    project.configure({**streams, "good": good})
    errors = project.run("backfill", now=NOW, status=2).err
    assert "Did you mean 'v'?" in errors and "later.csv" in errors
    assert [job(project, name)[0] for name in ("typo", "absent", "good")] == [
        None,
        "FAILED",
        "COMPLETE",
    ]

    project.write("later.csv", "ts", "2024-03-24 10:00")
    project.run("backfill", "absent", now=NOW)
    assert project.values("absent") == project.values("good") == [(DAYS[83], 1)]


def test_a_history_with_no_row_at_all_is_pointed_out(project):
    hourly_rows(project)
    project.stream(**DAILY, where="part = 'Night'")
    assert "none of its 84 buckets has a row" in project.run("backfill", now=NOW).err


def test_too_many_series_fail_the_job_and_store_no_point(project):
    hourly_rows(project)
    project.stream(**DAILY, dimensions=["ts"], max_series=10)
    assert "max_series" in project.run("backfill", now=NOW, status=1).err
    assert project.states() == []


def test_four_jobs_at_once_across_two_schedulers_and_live_is_not_starved(
    project_on_each_store, spy
):
    import tidegate

    project = project_on_each_store
    hourly_rows(project)
    table = {"table": "rows", "timestamp": "ts"}
    streams = {f"h{n}": {**DAILY, **table, "chunk": "42d"} for n in range(10)}
    streams["live"] = {**table, "connection": "db", "interval": "1h"}
    project.configure(streams, connections={"db": {"type": "duckdb", "path": "db.duckdb"}})
    release, at_once = threading.Event(), []

    def slow(stream, start):
        if stream != "live":
            states = tidegate.Client(project.config).statuses()
            at_once.append(sum(s.backfill_state in ("SUBMITTED", "RUNNING") for s in states))
            assert release.wait(120)

    spy.before_read = slow
    clients = [tidegate.Client(project.config, now=NOW) for _ in range(2)]
    schedulers = [threading.Thread(target=client.backfill) for client in clients]
    for scheduler in schedulers:
        scheduler.start()
    try:
        wait_until(lambda: len(at_once) >= 4)
        clients[0].collect("live")
        assert clients[0].points("live")["value"].to_pylist() == [1]
        assert len(at_once) == 4
    finally:
        release.set()
        for scheduler in schedulers:
            scheduler.join()
    assert max(at_once) == 4
    assert len(spy.reads) == len(set(spy.reads)) == 21
    assert all(project.values(f"h{n}") == WHOLE for n in range(10))


def test_watch_picks_up_a_stream_added_to_the_file_and_stops_on_sigterm(project):
    hourly_rows(project)
    project.configure({})
    process = project.spawn("backfill", "--watch", now=NOW)
    try:
        project.stream(**DAILY)
        wait_until(lambda: job(project)[0] == "COMPLETE")
        project.stream(**{**DAILY, "history_start": "2023-12-31"})
        wait_until(lambda: len(project.values()) == 85)
    finally:
        process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--direct_num_workers", "2"], "loses work"),
        (["--direct_num_workers=0"], "loses work"),
        (["--streaming"], "bounded pipeline"),
        (["--wach"], "--wach"),
    ],
)
def test_beam_options_that_would_go_wrong_locally_are_refused(project, options, message):
    project.stream(**DAILY)
    assert message in project.run("backfill", *options, status=2).err
    assert not (project.path / ".tidegate").exists()


def test_other_beam_options_pass_through(project):
    hourly_rows(project)
    project.stream(**DAILY)
    project.run("backfill", "--runner", "DirectRunner", "s", "--job_name=x", now=NOW)
    assert project.values() == WHOLE
