"""Buckets are read at the ages in `early`, and nothing that is published shows it."""

import threading

import pytest
from sqlalchemy import select

from tests.events.support import enrol
from tests.support.project import Folder
from tidegate import frames
from tidegate.client.project import Project
from tidegate.clock import iso, parse_instant
from tidegate.errors import SourceError
from tidegate.steps import early as reading
from tidegate.store import early, log, schema
from tidegate.store.early_progress import ESTIMATING

EARLY = {"delay": "3h", "early": ["15m", "1h15m", "2h"]}
ROWS = [("09:10", "09:20"), ("09:20", "10:30"), ("09:30", "11:50"), ("10:40", "11:10")]


def t(clock):
    return f"2024-03-01T{clock}:00Z"


def write(project, rows, name="rows.csv"):
    project.write(name, "ts,came,v", *(f"{t(ts)},{t(came)},2" for ts, came in rows))


def in_table(project, rows):
    project.sql("CREATE OR REPLACE TABLE rows (ts TIMESTAMPTZ, came TIMESTAMPTZ, v INT)")
    for ts, came in rows:
        project.sql("INSERT INTO rows VALUES (?, ?, 2)", t(ts), t(came))


def opened(project):
    found = Project(project.config)
    return found.store(), found.record("s")


def read(project, clock):
    """Apply the settings and make the early reads, with no poll."""
    site, records = enrol(project, clock)
    return reading.read(site, opened(project)[0], records["s"].id, parse_instant(t(clock)))


def seen(project, start=None, kinds=("early", "recheck")):
    """Return (start, age in minutes, rows) of each read, or of those of one bucket."""
    store, record = opened(project)

    def rows(each):
        series = frames.without_totals(early.frame_of(store, record.id, each))
        return sum(series["rows"].to_pylist())

    return [
        (at, each.age_seconds // 60, rows(each))
        for each in early.reads(store, record.id)
        if each.kind in kinds and start in (None, at := iso(each.start)[11:16])
    ]


def stored(project, *tables):
    with opened(project)[0].read() as db:
        return [sorted(map(tuple, db.execute(select(table))), key=repr) for table in tables]


@pytest.mark.parametrize("source", [{}, {"connection": "db"}], ids=["files", "a table"])
def test_open_buckets_share_a_query_and_change_nothing_else(project, tmp_path, spy, source):
    plain = Folder(tmp_path / "plain")
    (in_table if source else write)(project, ROWS)
    if source:
        in_table(plain, ROWS)
    settings = {**source, "arrival_column": "came", "metrics": ["row_count", "mean(v)"]}
    project.stream(**settings, **EARLY)
    plain.stream(**settings, delay="3h", **({} if source else {"path": f"{project.path}/rows.csv"}))
    extra = []
    for clock in ("10:15", "11:15", "11:16", "12:00", "13:00"):
        plain.collect(t(clock))
        usual = spy.ranges()
        project.collect(t(clock))
        extra.append([r for r in spy.ranges() if r not in usual])
    assert [len(each) for each in extra] == [1, 1, 0, 1, 1]
    assert seen(project, "09:00") == [("09:00", 15, 1), ("09:00", 75, 2), ("09:00", 120, 3)]
    assert seen(project, "10:00") == [("10:00", 15, 1), ("10:00", 120, 1)]
    assert project.rows("points", "s") == plain.rows("points", "s") != []
    tables = schema.ledger, schema.arrival_samples, schema.source_state, schema.notices
    assert stored(project, *tables) == stored(plain, *tables)


def test_after_downtime_only_the_latest_age_is_read(project):
    write(project, ROWS)
    project.stream(arrival_column="came", **EARLY)
    read(project, "09:00")
    before = seen(project)
    read(project, "12:40")
    assert seen(project)[len(before) :] == [("09:00", 160, 3), ("10:00", 100, 1), ("11:00", 40, 0)]


def test_an_age_at_the_due_time_is_listed_from_the_polls_own_read(project, spy):
    write(project, ROWS)
    project.stream(delay="1h", early=["1h"])
    project.collect(t("11:00"))
    assert len(spy.reads) == 1
    assert [(e["age_seconds"], e["seen"]) for e in project.rows("estimates", "s")] == [(3600, 3)]


def test_a_failed_read_shows_and_clears_and_holds_up_no_bucket(project, spy):
    write(project, [("06:30", "06:30"), *ROWS])
    project.stream(**EARLY)
    spy.fail_from(t("07:00"))
    assert "an early read failed: the warehouse is down" in project.collect(t("10:15"), 1).err
    status = project.status(now=t("10:15"))
    assert status["health"] == "failing" and "an early read failed" in status["error"]
    assert project.values() == [(t("06:00"), 1)] and opened(project)[1].failures == 0
    spy.fail_from(None)
    project.collect(t("10:20"))
    assert project.status(now=t("10:20"))["health"] == "healthy"
    assert seen(project, "09:00") == [("09:00", 20, 3)]


def test_a_slow_read_holds_up_no_backfill(project, spy, monkeypatch):
    from tidegate.client import ticks

    write(project, [("05:30", "05:30"), *ROWS])
    project.stream(history_start=t("05:00"), **EARLY)
    backfilled, finish = threading.Event(), ticks.Backfills.finish

    def finishing(*args, **options):
        outcome = finish(*args, **options)
        backfilled.set()
        return outcome

    def hang(_, start):
        if start >= t("07:00") and not backfilled.wait(20):
            raise SourceError("the backfill waited for it")

    spy.before_read = hang
    monkeypatch.setattr(ticks.Backfills, "finish", finishing)
    monkeypatch.setattr(ticks, "wait_while_quick", lambda _: None)
    project.collect(t("10:15"))
    assert project.values() == [(t("05:00"), 1)] and seen(project, "09:00") == [("09:00", 15, 3)]


def test_a_half_written_file_is_not_taken_for_few_rows(project):
    project.stream(path="%Y-%m-%d-%H.csv", timestamp=None, **EARLY)
    project.write("2024-03-01-06.csv", "v", "1")
    (project.path / "2024-03-01-09.csv").write_text("")
    assert "is empty" in project.collect(t("10:15"), 1).err
    assert seen(project) == []
    project.write("2024-03-01-09.csv", "v", "1", "2")
    project.collect(t("10:16"))
    assert seen(project, "09:00") == [("09:00", 15, 2)]


def test_rows_in_the_file_of_the_hour_before_are_seen(project):
    project.stream(path="%Y-%m-%d-%H.csv", delay="3h", early=["15m"])
    write(project, [("08:50", "08:50")], "2024-03-01-08.csv")
    read(project, "09:15")
    write(project, [("08:50", "08:50"), ("09:01", "09:01")], "2024-03-01-08.csv")
    read(project, "10:15")
    assert seen(project, "09:00") == [("09:00", 15, 1)]


def test_a_source_too_large_to_backfill_is_read_early_as_it_is_polled(project):
    write(project, ROWS)
    project.stream(max_bytes=10, **EARLY)
    assert read(project, "10:15").error is None
    assert seen(project, "09:00") == [("09:00", 15, 3)]


def test_removing_early_clears_the_errors_of_its_reads_and_estimates(project, monkeypatch):
    write(project, [("06:30", "06:30"), *ROWS])
    project.stream(**EARLY)
    monkeypatch.setattr(reading, "_look", lambda *_: 1 / 0)
    assert "an early read failed" in project.collect(t("10:15"), 1).err
    assert project.values() == [(t("06:00"), 1)] and seen(project) == []
    store, record = opened(project)
    log.save_cursor(store, record.id, ESTIMATING, log.Cursor(error="estimating failed"))
    project.stream(delay="3h")
    project.collect(t("10:16"))
    assert project.status(now=t("10:16"))["health"] == "healthy"


def test_a_recheck_lands_in_the_table_with_no_read_of_its_own(project, spy):
    settings = {"delay": "30m", "recheck": ["1h", "3h", "4h"], "early": ["1h", "2h"]}
    project.stream(path="%Y-%m-%d-%H.csv", interval="1h", **settings)
    write(project, ROWS[:1], "2024-03-01-09.csv")
    project.collect(t("10:30"))
    write(project, ROWS[:2], "2024-03-01-09.csv")
    spy.ranges()
    project.collect(t("11:00"))
    assert spy.ranges() == [(t("09:00"), t("10:00"))]
    project.collect(t("12:00"))
    assert seen(project, "09:00") == [("09:00", 60, 2), ("09:00", 120, 2)]
    assert project.values() == [(t("09:00"), 1)]
    project.run("audit", "s", "--repair", now=t("12:01"))
    spy.ranges()
    project.collect(t("13:00"))
    assert not [start for start, _ in spy.ranges() if start == t("09:00")]
    assert seen(project, "09:00", ["recheck"]) == [("09:00", 60, 2), ("09:00", 180, 2)]


def test_a_lake_table_is_read_as_it_stands(project):
    import pyarrow as pa
    from deltalake import write_deltalake

    project.stream(path="lake", **EARLY)
    for clock in ("10:15", "11:15"):
        write_deltalake(project.path / "lake", pa.table({"ts": [t("09:10")]}), mode="append")
        read(project, clock)
    assert seen(project, "09:00") == [("09:00", 15, 1), ("09:00", 75, 2)]


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        ({"early": ["30m"]}, True),
        ({"metrics": ["row_count", "sum(v)"]}, True),
        ({"dimensions": ["v", "came"]}, False),
        ({"totals": True}, False),
        ({"early": None}, False),
    ],
)
def test_changed_settings_never_mix_meanings(project, change, kept):
    write(project, ROWS)
    project.stream(dimensions=["v"], **EARLY)
    read(project, "10:15")
    project.stream(**{"dimensions": ["v"], **EARLY, **change})
    read(project, "10:20")
    assert (("09:00", 15, 3) in seen(project)) == kept
    assert (("09:00", 20, 3) in seen(project)) == (not kept and "early" not in change)


def test_early_reads_follow_their_stream(project_on_each_store):
    project = project_on_each_store
    write(project, ROWS)
    project.stream(delay="3h")
    read(project, "10:00")
    project.stream(**EARLY)
    project.collect(t("10:15"))
    before = seen(project)
    assert ("09:00", 15, 3) in before and project.rows("store", "verify") == []

    project.run("store", "backup", project.path / "copy.db")
    copy = Folder(project.path / "copy", f"sqlite:///{project.path}/copy.db")
    copy.stream(path="../rows.csv", **EARLY)
    assert seen(copy) == before

    project.config.write_text(project.config.read_text().replace("  s:", "  other:"))
    project.run("rename", "s", "other")
    assert len(project.rows("estimates", "other")) == len(before)
    project.stream(**EARLY)
    project.run("rename", "other", "s")

    project.stream(where="v > 2", **EARLY)
    project.run("retry", "s", "--hard-reset", now=t("10:16"))
    assert seen(project) == []
    read(project, "10:20")
    assert seen(project, "09:00") == [("09:00", 20, 0)]
    project.run("drop", "s", "--yes")
    assert stored(project, schema.early, schema.rosters, schema.estimates) == [[], [], []]


def test_a_rewind_takes_back_reads_that_were_ahead_of_the_clock(project):
    write(project, ROWS)
    project.stream(arrival_column="came", **EARLY)
    read(project, "10:00")
    before = seen(project)
    read(project, "10:30")
    assert "tidegate rewind s" in project.status(now=t("10:05"))["error"]
    project.run("rewind", "s", "--yes", now=t("10:05"))
    assert seen(project) == before and project.status(now=t("10:05"))["error"] is None
    read(project, "10:15")
    assert seen(project, "09:00") == [("09:00", 15, 1)]


def test_retention_takes_the_reads_of_its_buckets(project):
    write(project, [(f"{hour:02}:30", "00:00") for hour in range(12)])
    project.stream(delay="1h", early=["15m"], retention="2h")
    for clock in ("02:15", "11:15"):
        project.collect(t(clock))
    assert [start for start, *_ in seen(project)] == ["10:00"]


def test_plan_shows_the_early_times(project):
    write(project, ROWS)
    project.stream(**EARLY)
    line = "09:00-10:00: first read 13:00, given up 14:00; early reads 10:15, 11:15, 12:00"
    assert line in project.run("plan", now=t("13:00")).out


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"early": ["15m"]}, "its last read as soon as it ends"),
        ({"early": ["2d"], "delay": "1h", "recheck": ["1d"]}, "its last read 1d after its end"),
        ({"early": ["0s"], "delay": "1h"}, "early: Each age must be above 0."),
        ({"early": ["1h", "60m"], "delay": "1h"}, "early: 1h is listed twice."),
        ({"early": ["1m"], "delay": "1h", "snapshot": True, "timestamp": None}, "takes no early"),
    ],
)
def test_bad_ages_get_one_line(project, settings, message):
    project.stream(**settings)
    (line,) = project.run("plan", status=2).err.splitlines()
    assert message in line
