"""Live collection, tick by tick through the command line. Times are on 2024-03-01, in UTC."""

import gzip
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest


def t(clock):
    return f"2024-03-01T{clock}{':00' * (len(clock) == 5)}Z"


def rows(project, *times):
    """Write `ts,arrived` rows. `10:59>11:10` happened at 10:59 and arrives at 11:10."""
    pairs = [(time.partition(">")[0], time.rpartition(">")[2]) for time in times]
    project.write("rows.csv", "ts,arrived,v", *(f"{t(a)},{t(b)},2" for a, b in pairs))


def table(project, *times):
    project.sql("CREATE TABLE IF NOT EXISTS rows (ts TIMESTAMPTZ, v INT)")
    for time_ in times:
        project.sql("INSERT INTO rows VALUES (?, 2)", t(time_))


def seen(project):
    return {start[11:16]: (state, rows) for start, state, rows in project.states()}


def out(project, metric="row_count"):
    return [(start[11:16], value) for start, value in project.values(metric=metric)]


def test_delay_shifts_the_read_and_a_later_row_is_only_counted(project):
    rows(project, "09:30", "10:30", "10:59>11:10", "10:45>11:40", "11:30")
    project.stream(delay="15m", arrival_column="arrived")
    project.collect(t("11:14:59"))
    assert out(project) == [("09:00", 1)]
    project.collect(t("11:15"))
    assert out(project) == [("09:00", 1), ("10:00", 2)]
    assert "late rows 1" in project.collect(t("12:15")).err
    assert out(project) == [("09:00", 1), ("10:00", 2), ("11:00", 1)]
    assert project.status()["late_rows"] == 1


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [("00:25", "00:30", 5), ("00:30", "00:35", 5)]),
        ({"latency": "2m"}, [("00:23", "00:28", 5), ("00:28", "00:33", 5)]),
        ({"window": "10m"}, [("00:20", "00:30", 10), ("00:25", "00:35", 10)]),
        ({"window": "1m"}, [("00:29", "00:30", 1), ("00:34", "00:35", 1)]),
    ],
)
def test_window_and_latency(project, settings, expected):
    rows(project, *(f"00:{minute:02}" for minute in range(60)))
    project.stream(interval="5m", **settings)
    project.collect(t("00:30:05"))
    project.collect(t("00:39:59"))
    points = project.rows("points", "s")
    assert [(p["start"][11:16], p["end"][11:16], p["value"]) for p in points] == expected


def test_today_is_not_read_until_it_is_over(project):
    rows(project, *(f"{hour:02}:00" for hour in range(24)))
    project.stream(interval="1d", history_start="2024-03-01")
    project.run("backfill", now=t("12:00"))
    project.collect(t("12:00"))
    assert project.values() == []
    project.collect("2024-03-02T00:00:00Z")
    assert project.values() == [(t("00:00"), 24)]


def test_a_later_bucket_is_held_until_the_empty_one_has_data(project_on_each_store, spy):
    project = project_on_each_store
    table(project, *["06:10"] * 5)
    project.stream(connection="db", backfill_policy=1)
    project.collect(t("06:00"))
    project.collect(t("07:00"))
    assert (out(project), seen(project)) == ([], {"05:00": ("waiting", 0), "06:00": ("held", 5)})
    spy.ranges()
    table(project, *["05:10"] * 3)
    assert "buckets collected 2, buckets retried 1" in project.collect(t("07:30")).err
    assert spy.ranges() == [(t("05:00"), t("06:00"))]
    assert out(project) == [("05:00", 3), ("06:00", 5)]
    assert [b["attempts"] for b in project.rows("buckets", "s")] == [3, 1]


@pytest.mark.parametrize(
    ("fill", "filled"),
    [("none", []), ("zero", [0, 0, None]), ("previous", [1, 2, 2])],
)
def test_an_empty_bucket_is_given_up_on_time_and_filled(project, fill, filled):
    rows(project, "04:10", *["06:10"] * 5)
    project.stream(backfill_policy=1, fill=fill, metrics=["row_count", "sum(v)", "mean(v)"])
    project.collect(t("05:00"))
    project.collect(t("07:59:59"))
    assert out(project) == [("04:00", 1)]
    assert "buckets given up 1" in project.collect(t("08:00")).err
    assert list(seen(project).values()) == [
        ("collected", 1),
        ("gap", 0),
        ("collected", 5),
        ("waiting", 0),
    ]
    assert [p["value"] for p in project.rows("points", "s")] == [1, 2, 2, *filled, 5, 10, 2]


def test_advance_gives_up_as_soon_as_a_later_bucket_has_data(project):
    rows(project, "06:10")
    project.stream(lagging_policy=5, on_newer_data="advance")
    project.collect(t("06:00"))
    project.collect(t("07:00"))
    assert seen(project) == {"05:00": ("gap", 0), "06:00": ("collected", 1)}
    assert "on_newer_data" in project.rows("buckets", "s")[0]["reason"]


def test_a_day_is_retried_for_four_days(project):
    table(project)
    project.stream(connection="db", interval="1d", backfill_policy=3)
    for now, state in (
        ("06-26T00:00", "waiting"),
        ("06-29T23:59", "waiting"),
        ("06-30T00:00", "gap"),
    ):
        project.collect(f"2024-{now}:00Z")
        assert project.states()[0] == ("2024-06-25T00:00:00Z", state, 0)


def test_files_are_read_in_one_sliding_range(project, spy):
    project.write("in/2024-03-01T04.csv", "v", 1)
    project.stream(path="in/%Y-%m-%dT%H.csv", timestamp=None, lagging_policy=1)
    for now in ("05:00", "06:00", "07:00", "08:00", "08:01"):
        project.collect(t(now))
    hours = [(start[11:13], end[11:13]) for start, end in spy.ranges()]
    assert hours == [("04", "05"), ("05", "06"), ("05", "07"), ("05", "08"), ("06", "08")]
    assert [state for state, _ in seen(project).values()] == [
        "collected",
        "gap",
        "waiting",
        "waiting",
    ]


def test_reading_a_held_bucket_again_replaces_it(project):
    rows(project, "06:10")
    project.stream(lagging_policy=1)
    project.collect(t("06:00"))
    project.collect(t("07:00"))
    rows(project, "06:10", "06:20")
    project.collect(t("07:10"))
    project.collect(t("08:00"))
    assert out(project) == [("06:00", 2)]


def test_after_downtime_every_missed_bucket_is_read_in_chunks(project, spy):
    table(project, *(f"{hour:02}:30" for hour in range(12) if hour != 5))
    project.stream(connection="db", chunk="4h")
    project.collect(t("01:00"))
    project.collect(t("12:00"))
    assert [end[11:13] for _, end in spy.ranges()] == ["01", "05", "09", "12"]
    assert out(project) == [(f"{hour:02}:00", 1) for hour in range(12) if hour != 5]
    assert seen(project)["05:00"] == ("gap", 0)


def test_a_failed_read_never_makes_a_gap(project, spy):
    table(project)
    project.stream(connection="db")
    project.collect(t("06:00"))
    spy.fail_from(t("00:00"))
    assert "the warehouse is down" in project.collect(t("12:00"), status=1).err
    status = project.status(now=t("12:00"))
    assert (status["error"], status["behind_seconds"]) == ("the warehouse is down", 6 * 3600)
    assert seen(project) == {"05:00": ("waiting", 0)}

    spy.fail_from(None)
    table(project, "05:30")
    project.collect(t("12:00"))
    assert (out(project), project.status()["error"]) == ([("05:00", 1)], None)


def test_a_cut_off_file_publishes_nothing_until_it_is_whole(project):
    whole = gzip.compress(("ts,v\n" + "".join(f"{t('10:30')},{n}\n" for n in range(5000))).encode())
    (project.path / "rows.csv.gz").write_bytes(whole[: len(whole) // 2])
    project.stream(path="rows.csv.gz")
    assert "rows.csv.gz" in project.collect(t("11:00"), status=1).err
    assert project.states() == []
    (project.path / "rows.csv.gz").write_bytes(whole)
    project.collect(t("11:05"))
    assert out(project) == [("10:00", 5000)]


def test_a_bad_row_is_reported_once_by_file_and_line(project):
    (project.path / "rows.csv").write_bytes(b"\xef\xbb\xbfts,v\r\n1709287200123,5\r\noops,7\r\n")
    project.stream(metrics=["sum(v)"], max_rejected=1)
    assert "rows.csv, line 3" in project.collect(t("11:00")).err
    project.collect(t("12:00"))
    assert out(project, "sum(v)") == [("10:00", 5)]
    assert project.status()["rejected_rows"] == 1
    assert "rows.csv, line 3" in project.rows("notices", "s")[0]["detail"]


@pytest.mark.parametrize("source", ["files", "table"])
def test_waves_close_a_bucket_after_a_quiet_spell(project, source):
    def arrive(name, *times):
        if source == "table":
            return table(project, *times)
        return project.write(f"in/{name}.csv", "ts", *map(t, times))

    where = {"connection": "db"} if source == "table" else {"path": "in/*.csv"}
    project.stream(**where, wave="5m", wait="10m")
    arrive("a", "10:10")
    project.collect(t("11:00"))
    project.collect(t("11:05"))
    arrive("b", "10:20")
    project.collect(t("11:10"))
    arrive("c", "11:12")
    project.collect(t("11:15"))
    assert (out(project), seen(project)) == ([], {"10:00": ("waiting", 2)})
    project.collect(t("11:20"))
    assert out(project) == [("10:00", 2)]

    arrive("d", "10:30")
    project.collect(t("12:00"))
    project.collect(t("12:10"))
    assert out(project) == [("10:00", 2), ("11:00", 1)]
    assert [b["late_rows"] for b in project.rows("buckets", "s")] == [1, 0]


def test_max_wait_closes_a_bucket_that_never_goes_quiet(project):
    rows(project, *(f"10:30>11:{minute:02}" for minute in range(0, 60, 5)))
    project.stream(arrival_column="arrived", wave="5m", wait="10m", max_wait="15m")
    for now in ("11:00", "11:05", "11:10", "11:15"):
        assert out(project) == []
        project.collect(t(now))
    assert out(project) == [("10:00", 4)]
    assert "max_wait" in project.rows("buckets", "s")[0]["reason"]


@pytest.mark.parametrize(("policy", "state"), [(0, "gap"), (1, "waiting")])
def test_an_empty_trickling_bucket(project, policy, state):
    table(project)
    project.stream(connection="db", wave="5m", wait="10m", backfill_policy=policy)
    for now, expected in (("11:00", "waiting"), ("11:05", "waiting"), ("11:10", state)):
        project.collect(t(now))
        assert seen(project) == {"10:00": (expected, 0)}


def test_live_collection_settles_the_tail_that_history_left(project_on_each_store):
    project = project_on_each_store
    table(project, "01:30", "06:30", "07:30")
    project.stream(connection="db", backfill_policy=2, history_start="2024-03-01T01:00")
    project.run("backfill", now=t("07:00"))
    states = [state for state, _ in seen(project).values()]
    assert states == ["collected", "gap", "gap", "waiting", "waiting", "held"]
    assert project.status()["backfill_state"] == "COMPLETE"

    project.collect(t("08:00"))
    assert (out(project), seen(project)["07:00"]) == ([("01:00", 1)], ("held", 1))
    table(project, "05:30")
    project.collect(t("08:10"))
    assert out(project) == [("01:00", 1), ("05:00", 1), ("06:00", 1), ("07:00", 1)]
    assert project.status()["refused"] == 0


def test_unread_history_does_not_hold_live_back_nor_live_shut_it_out(project, spy):
    table(project, *(f"{hour:02}:30" for hour in range(8)))
    project.stream(connection="db", history_start="2024-03-01")
    spy.fail_from(t("00:00"))
    project.run("backfill", now=t("07:00"), status=1)
    spy.fail_from(None)
    project.collect(t("08:00"))
    assert out(project) == [("07:00", 1)]
    project.run("retry", "s", now=t("08:00"))
    assert out(project) == [(f"{hour:02}:00", 1) for hour in range(8)]


def test_once_also_runs_a_pending_history_job(project):
    rows(project, "01:30", "02:30")
    project.stream(history_start="2024-03-01T01:00")
    project.collect(t("03:00"))
    assert out(project) == [("01:00", 1), ("02:00", 1)]


def test_a_collector_that_loses_the_race_publishes_nothing_twice(project_on_each_store, spy):
    import tidegate

    project = project_on_each_store
    table(project, "10:30")
    project.stream(connection="db")

    def overtake(*_):
        spy.before_read = lambda *_: None
        tidegate.Client(project.config, now=t("11:00")).collect()
        table(project, "10:40")

    spy.before_read = overtake
    project.collect(t("11:00"))
    assert len(spy.reads) == 2
    assert [(p["value"], p["revision"]) for p in project.rows("points", "s")] == [(1, 1)]


def test_a_disabled_stream_pauses_and_then_catches_up(project):
    rows(project, "09:30", "10:30", "11:30")
    project.stream()
    project.collect(t("10:00"))
    project.stream(enabled=False)
    project.collect(t("11:00"))
    assert (out(project), project.status()["enabled"]) == ([("09:00", 1)], False)
    project.stream()
    project.collect(t("12:00"))
    assert out(project) == [("09:00", 1), ("10:00", 1), ("11:00", 1)]


def test_a_clock_that_jumps_back_changes_nothing(project):
    rows(project, "09:30", "10:30")
    project.stream()
    project.collect(t("11:00"))
    project.collect(t("12:00"))
    before = project.rows("buckets", "s")
    project.collect(t("10:00"))
    assert project.rows("buckets", "s") == before


def test_with_nothing_due_there_is_no_query_and_beam_is_not_even_loaded(project):
    rows(project, "10:30")
    project.stream()
    project.collect(t("11:00"))
    arguments = project.arguments("collect", "--once", now=t("11:59"))
    script = (
        f"import sys; from tidegate.cli import run_command; assert run_command({arguments}) == 0; "
        "print(sorted({'apache_beam', 'duckdb'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_two_collectors_run_until_sigterm_with_history_on_the_side(project):
    start = datetime.now(UTC).replace(second=0, microsecond=0) - timedelta(minutes=1)
    project.write(
        "rows.csv", "ts", *((start + timedelta(seconds=n)).isoformat() for n in range(600))
    )
    project.stream(interval="3s", history_start=start.isoformat())
    collectors = [project.spawn("collect", stderr=subprocess.PIPE) for _ in range(2)]
    try:
        deadline = time.monotonic() + 120
        while (
            project.status()["backfill_state"] != "COMPLETE"
            or not [b for b in project.rows("buckets", "s") if "first read" in b["reason"]][1:]
        ):
            assert time.monotonic() < deadline
            time.sleep(0.5)
    finally:
        for collector in collectors:
            collector.send_signal(signal.SIGTERM)
    for collector in collectors:
        assert "error" not in collector.communicate(timeout=60)[1]
        assert collector.returncode == 0
    points = project.rows("points", "s")
    seconds = [(datetime.fromisoformat(p["start"]) - start).total_seconds() for p in points]
    assert seconds == list(range(0, 3 * len(points), 3))
    assert {(p["value"], p["revision"]) for p in points} == {(3, 1)}


def test_a_pubsub_topic_says_that_it_needs_dataflow_or_a_subscription(project):
    stream = {"connection": "ps", "topic": "projects/p/topics/t", "interval": "1h"}
    project.configure({"s": stream}, connections={"ps": {"type": "pubsub"}})
    assert "Dataflow. To read it anywhere, make a sub" in project.collect(t("11:00"), status=2).err


def test_a_store_that_cannot_be_found_is_said_once(project):
    project.store = "${TIDEGATE_UNSET}"
    project.stream()
    error = "error: store: the environment variable TIDEGATE_UNSET is not set.\n"
    assert project.collect("2024-03-01", status=2).err == error
