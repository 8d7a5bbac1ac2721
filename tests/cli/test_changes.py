"""Settings that change, and sources that break, while buckets are still open."""

import pytest

from tidegate.client.project import Project
from tidegate.clock import parse_instant
from tidegate.steps import live, sourcing
from tidegate.steps.sourcing import Sources
from tidegate.store import jobs, registry

DAY = "2024-03-01T"
HISTORY = {"history_start": f"{DAY}03:00:00", "backfill_policy": 3}


def rows_at(project, *times):
    project.write("rows.csv", "ts", *(f"{DAY}{time}:00Z" for time in times))


def hours(project):
    return [(int(start[11:13]), value) for start, value in project.values()]


def test_a_job_publishes_nothing_before_a_raised_delay_is_over(project):
    rows_at(project, "03:10", "04:10")
    project.stream(**HISTORY, backfill=False)
    project.run("backfill", now=f"{DAY}05:05", status=1)
    project.stream(**HISTORY, delay="15m")
    project.run("backfill", now=f"{DAY}05:06")
    assert hours(project) == [(3, 1)]
    rows_at(project, "03:10", "04:10", "04:59")
    project.collect(f"{DAY}05:14")
    assert hours(project) == [(3, 1)]
    project.collect(f"{DAY}05:15")
    assert hours(project) == [(3, 1), (4, 2)]


AFTER_A_TAIL = {
    "history removed, then a reset": ({"history_start": None}, ["retry", "s", "--hard-reset"], 0),
    "history moved": (
        {"history_start": f"{DAY}01:00:00", "history_end": f"{DAY}04:00:00"},
        ["backfill"],
        0,
    ),
    "beyond the lookback": ({"history_start": "2020-01-01"}, ["backfill"], 1),
    "backfill switched off": ({"backfill": False}, ["backfill"], 1),
}


@pytest.mark.parametrize(("change", "command", "status"), AFTER_A_TAIL.values(), ids=AFTER_A_TAIL)
def test_a_tail_is_settled_whatever_becomes_of_the_job(project, change, command, status):
    rows_at(project, "03:10", "05:10")
    project.stream(**HISTORY)
    project.run("backfill", now=f"{DAY}06:00")
    project.stream(**HISTORY | change)
    project.run(*command, now=f"{DAY}06:10", status=status)
    rows_at(project, "03:10", "04:10", "05:10", "06:10")
    project.collect(f"{DAY}07:00")
    assert hours(project) == [(3, 1), (4, 1), (5, 1), (6, 1)]


def test_advance_looks_past_the_end_of_a_chunk(project):
    rows_at(project, "03:10", "05:10")
    project.stream(**HISTORY, on_newer_data="advance", chunk="2h")
    project.run("backfill", now=f"{DAY}07:00")
    states = [state for _, state, _ in project.states()]
    assert states == ["collected", "gap", "collected", "waiting"]


def test_a_job_that_is_rejected_during_a_live_read_leaves_no_bucket_unread(project, monkeypatch):
    rows_at(project, "04:10", "05:10")
    project.stream(**HISTORY)
    opened = Project(project.config)
    store = opened.store(create=True)
    record = registry.sync(store, opened.stream("s"), "file", parse_instant(f"{DAY}05:00"))
    source_of = sourcing.source_of

    def rejected_meanwhile(*args):
        registry.reject(store, record.id, jobs.claim(store, record.id, 1), "It costs too much.")
        return source_of(*args)

    with monkeypatch.context() as patch:
        patch.setattr(sourcing, "source_of", rejected_meanwhile)
        live.poll(Sources(opened.site), store, record.id, parse_instant(f"{DAY}06:00"))
    project.collect(f"{DAY}06:00")
    assert hours(project) == [(4, 1), (5, 1)]


def test_a_tail_is_settled_after_more_history_is_refused_for_its_cost(project):
    project.sql("CREATE TABLE rows (ts TIMESTAMP)")
    project.sql("INSERT INTO rows VALUES (?), (?)", f"{DAY}03:10:00", f"{DAY}05:10:00")
    project.stream(**HISTORY, connection="db")
    project.run("backfill", now=f"{DAY}06:00")
    project.stream(**HISTORY | {"history_start": "2024-03-01"}, connection="db", max_bytes=1)
    assert "max_bytes" in project.run("backfill", now=f"{DAY}06:10", status=1).err
    project.collect(f"{DAY}09:00")
    assert hours(project) == [(3, 1), (5, 1)]
    assert project.status()["backfill_percent"] == 0
