"""A sink knows which store owns its points, and keeps those that the store cannot give again."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.sinks import test_bigquery, test_parquet, test_postgres
from tests.sinks.support import Killed, Rig, hour, kill_after
from tests.store.fixture import FIXTURES
from tests.support.days import OUT, backfilled, configure, copied, day, fill, whole
from tests.support.project import Folder
from tidegate import objects
from tidegate.sinks.bigquery.owners import Owners
from tidegate.sinks.bigquery.sink import BigQuerySink
from tidegate.sinks.parquet import sink as parquet
from tidegate.steps.delivery import cursors
from tidegate.store import blocks, log, streams


class Place:
    """A destination that several stores can be given."""

    def __init__(self, request, folder):
        self.kind, self.sections = request.param, {}
        if self.kind == "bigquery":
            self.bigquery = bigquery = request.getfixturevalue("bigquery")
            self.table = f"{bigquery.dataset}.points"
            self.sink = {"type": "bigquery", "project": bigquery.project, "table": self.table}
            self.writes = BigQuerySink, "_run"
        elif self.kind == "postgres":
            self.url = request.getfixturevalue("postgres_url")
            self.sink, self.sections = test_postgres.SINK, test_postgres.sections(self.url)
            self.writes = pytest.importorskip("psycopg").Transaction, "__exit__"
        else:
            self.sink = {"type": "parquet", "path": str(folder / "shared")}
            self.writes = objects, "write_bytes"

    def rows(self):
        if self.kind == "bigquery":
            return test_bigquery.rows(self.bigquery)
        if self.kind == "postgres":
            return test_postgres.rows(self.url)
        return test_parquet.rows(self.sink["path"])

    def days(self):
        return [(row["stream"], str(row["start"].date()), row["value"]) for row in self.rows()]


SERVED = [pytest.param(name, marks=pytest.mark.service) for name in ("bigquery", "postgres")]


@pytest.fixture(params=["parquet", *SERVED])
def place(request, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "BUCKETS_A_FILE", 2)
    monkeypatch.setattr(parquet, "FEWEST_POINTS", 3)
    return Place(request, tmp_path)


def test_a_second_store_is_refused_until_it_takes_over(place, tmp_path):
    first = backfilled(Folder(tmp_path / "a"), 60, place.sink, **place.sections)
    second = Folder(tmp_path / "b")
    fill(second, 51, 60)
    configure(second, place.sink, **place.sections)
    for command in (["backfill"], ["collect", "--once"], ["retry", "s", "--hard-reset"]):
        assert "tidegate adopt s --sinks" in second.run(*command, now=day(60), status=1).err
    assert "from another store" in second.status(now=day(60))["error"]
    fill(first, 0, 61)
    first.collect(day(61))
    assert place.days() == whole("s", 0, 61)

    second.run("adopt", "s", "--sinks", now=day(60))
    assert second.status(now=day(60))["error"] is None
    assert place.days() == whole("s", 51, 60)
    fill(first, 0, 62)
    assert "from another store" in first.collect(day(62), status=1).err
    assert place.days() == whole("s", 51, 60)

    first.run("adopt", "s", "--sinks", now=day(62))
    assert place.days() == whole("s", 0, 62)


def test_a_refusal_stops_no_other_stream_and_a_rename_ends_it(place, tmp_path):
    first, second = (Rig(tmp_path / name, place.sink, **place.sections) for name in "ab")
    first.live({0: 1})
    first.deliver_cleanly()
    second.live({0: 2})
    second.live({0: 3}, "other")
    assert {d.stream: bool(d.error) for d in second.deliver()} == {"orders": True, "other": False}
    rename(second, "theirs")
    second.deliver_cleanly()
    found = [(row["stream"], row["value"]) for row in place.rows()]
    assert found == [("orders", 1), ("other", 3), ("theirs", 2)]

    rename(first, "other")
    assert "from another store" in first.deliver()[0].error
    assert [(row["stream"], row["value"]) for row in place.rows()] == found
    rename(first, "mine", "other")
    first.deliver_cleanly()
    assert [(row["stream"], row["value"]) for row in place.rows()] == [("mine", 1), *found[1:]]


def rename(rig, new, old="orders"):
    with rig.store.write():
        record = rig.record(old)
        streams.rename(rig.store, record, new)
        cursors.rename(rig.store, record, new)


def prune(rig, first):
    record = rig.record()
    old = [hour(number + 1) for number in range(first)]
    with rig.store.write():
        nothing = blocks.read(rig.store, record.id, "points", 0, 1)
        blocks.replace(rig.store, record.id, "points", old, nothing)
        streams.update(rig.store, record.id, pruned_before=hour(first + 1))


@pytest.mark.parametrize("writes", [1, 2, 3])
def test_a_rename_moves_even_pruned_points_and_survives_a_kill(
    place, tmp_path, monkeypatch, writes
):
    rig = Rig(tmp_path, place.sink, **place.sections)
    rig.live({0: 9}, "new")
    rig.live(dict.fromkeys(range(7), 1))
    rig.deliver_cleanly()
    rig.drop("new")
    expected = [{**point, "stream": "new"} for point in rig.points()]
    prune(rig, 4)
    rename(rig, "new")
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_after(patch, *place.writes, calls=writes)
        rig.deliver()
    rig.deliver_cleanly()
    assert place.rows() == expected


@pytest.mark.parametrize("cause", ["a new name", "a forgotten copy"])
def test_starting_over_keeps_what_the_store_has_pruned(place, tmp_path, cause):
    rig = Rig(tmp_path, place.sink, **place.sections)
    rig.live(dict.fromkeys(range(7), 1))
    rig.deliver_cleanly()
    expected = rig.points()
    prune(rig, 4)
    if cause == "a new name":
        rig.configure({**place.sink, "name": "archive"})
    else:
        (((stream_id, name), cursor),) = log.all_cursors(rig.store).items()
        forgotten = log.Cursor(state={**cursor.state, "copy": None})
        log.save_cursor(rig.store, stream_id, name, forgotten)
    assert rig.deliver_cleanly() == 3
    assert place.rows() == expected


def test_a_table_with_no_marks_stays_with_the_store_that_wrote_it(bigquery, tmp_path):
    sink = {"type": "bigquery", "project": bigquery.project, "table": f"{bigquery.dataset}.points"}
    first, second = (Rig(tmp_path / name, sink) for name in "ab")
    first.live({0: 1})
    first.deliver_cleanly()
    table = bigquery.client.get_table(sink["table"])
    table.description = "Our own words."
    bigquery.client.update_table(table, ["description"])
    second.live({0: 2})
    assert "from another store" in second.deliver()[0].error
    first.live({1: 1})
    first.deliver_cleanly()
    assert test_bigquery.rows(bigquery) == first.points()
    description = bigquery.client.get_table(sink["table"]).description
    assert description.startswith("Our own words.\n") and Owners(description).of("orders")


def test_a_backup_from_before_the_first_delivery_still_owns_the_sink(project):
    backfilled(project, 3)
    store, backup = project.path / ".tidegate/store.db", project.path / "backup.db"
    with closing(sqlite3.connect(store)) as db:
        db.execute("VACUUM INTO ?", [str(backup)])
    for project.store in (None, str(backup)):
        configure(project, OUT)
        project.collect(day(3))
    assert copied(project.path / "out") == whole("s", 0, 3)


def released(project, *, moved=False):
    """Format 1's store and sink after `backfilled(project, 60, OUT)` in the folder /project."""
    shutil.copytree(FIXTURES / "format-1/out", project.path / "out")
    (project.path / ".tidegate").mkdir()
    store = shutil.copy(FIXTURES / "format-1/sink.db", project.path / ".tidegate/store.db")
    with closing(sqlite3.connect(store)) as db, db:
        here = "/project" if moved else str(project.path)
        db.execute("UPDATE tidegate_cursors SET state = replace(state, '/project', ?)", [here])
    fill(project, 0, 62)
    configure(project, OUT)
    return project


@pytest.mark.parametrize("first", ["nothing", "a move", "a drop", "a rename", "a new sink name"])
def test_a_released_sink_goes_on_with_no_manual_step(project, first):
    released(project, moved=first == "a move")
    if first == "a drop":
        project.run("drop", "s")
    elif first == "a rename":
        project.run("rename", "s", "t", now=day(60))
    elif first == "a new sink name":
        configure(project, {**OUT, "name": "lake"})
    project.collect(day(62))
    assert copied(project.path / "out") == whole("t" if first == "a rename" else "s", 0, 62)


@pytest.mark.parametrize("wrote_elsewhere", [False, True])
def test_a_released_sink_is_safe_from_another_store(tmp_path, wrote_elsewhere):
    out, second = released(Folder(tmp_path / "a")).path / "out", Folder(tmp_path / "b")
    fill(second, 51, 61)
    if wrote_elsewhere:
        configure(second, {**OUT, "name": "lake"})
        second.collect(day(60))
    configure(second, {"type": "parquet", "path": str(out), "name": "lake"})
    assert "from another store" in second.collect(day(61), status=1).err
    assert copied(out) == whole("s", 0, 60)
