"""A store of any released format opens whole, and collection goes on from it."""

import json
import shutil
import sqlite3
from contextlib import closing

import pyarrow.parquet as pq
import pytest
from sqlalchemy import text

from tests.store import on_call
from tests.store.fixture import FIXTURES, LISTINGS, NOW, RELEASED, STREAM, write_rows
from tidegate.store import database, migrations, schema


def restore(project, version):
    project.configure({"s": STREAM})
    (project.path / ".tidegate").mkdir()
    return shutil.copy(FIXTURES / f"format-{version}/store.db", project.path / ".tidegate")


def query(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement).fetchall()


def lists_the_same(folder, listed):
    """A later release may list more columns."""
    for name, expected in json.loads((folder / "listings.json").read_text()).items():
        found = [{key: row[key] for key in expected[0]} for row in listed[name]]
        assert expected and found == expected


@pytest.mark.parametrize("version", RELEASED)
def test_a_released_store_opens_whole_and_goes_on(project, version):
    path = restore(project, version)
    lists_the_same(FIXTURES / f"format-{version}", {n: project.rows(n, "s") for n in LISTINGS})
    for table in schema.metadata.tables.values():
        columns = [row[1] for row in query(path, f"PRAGMA table_info({table.name})")]
        assert sorted(columns) == sorted(table.c.keys()), "The schema changed with no migration."

    assert [state for _, state, _ in project.states()[-2:]] == ["waiting", "held"]
    write_rows(project, "2024-01-20 13:00,a,10", "2024-01-31 12:00,a,10")
    project.collect(NOW)
    assert project.values()[-2:] == [("2024-01-31T00:00:00Z", 1), ("2024-02-01T00:00:00Z", 1)]
    assert project.rows("audit", "s", now=NOW) == []


@pytest.mark.parametrize("version", RELEASED[1:])
def test_a_released_incident_ends_and_its_sink_goes_on(project, version):
    folder, at = FIXTURES / f"format-{version}/on-call", on_call.at
    on_call.set_up(project)
    shutil.copytree(folder / "out", project.path / "out")
    (project.path / ".tidegate").mkdir()
    shutil.copy(folder / "store.db", project.path / ".tidegate")
    lists_the_same(folder, on_call.listings(project))
    assert project.status("muted", now=on_call.NOW)["muted_until"] == at(2, 3)

    for now in (at(2, 6), at(5, 6), at(6, 1)):
        project.collect(now)
    (incident,) = project.rows("incidents")
    assert (incident["id"], incident["verdict"], incident["resolved"]) == (1, "confirmed", at(5, 6))
    newest = project.rows("estimates", "s")[-1]
    assert (newest["start"], newest["dimensions"]) == (at(5, 0), {"country": "US"})
    assert newest["seen"] == 225 and newest["estimate"] == pytest.approx(300, abs=5)
    for listing, column, pattern in ("points", "value", "*"), ("estimates", "seen", "_estimates/*"):
        files = (project.path / "out").glob(f"{pattern}.parquet")
        copied = [value for file in files for value in pq.read_table(file)[column].to_pylist()]
        listed = [row[column] for row in project.rows(listing, "s") if not row["total"]]
        assert sorted(copied) == sorted(listed)


def test_a_newer_store_is_refused(project):
    query(restore(project, 1), "UPDATE tidegate_meta SET value = '999'")
    assert "Upgrade Tidegate" in project.run("status", status=1).err


def test_a_migration_happens_whole_or_not_at_all(project, monkeypatch):
    version = migrations.FORMAT_VERSION
    path = restore(project, RELEASED[-1])
    project.run("status")
    monkeypatch.setattr(database, "_cache", {})
    statements = ["ALTER TABLE tidegate_jobs ADD COLUMN extra TEXT", "SELECT nonsense"]
    monkeypatch.setattr(migrations, "FORMAT_VERSION", version + 1)
    monkeypatch.setitem(
        migrations.STEPS, version, lambda db: [db.execute(text(s)) for s in statements]
    )

    def state():
        columns = [row[1] for row in query(path, "PRAGMA table_info(tidegate_jobs)")]
        return query(path, "SELECT value FROM tidegate_meta")[0][0], "extra" in columns

    assert "nonsense" in project.run("status", status=1).err
    assert state() == (str(version), False)
    statements.pop()
    assert project.values()
    assert state() == (str(version + 1), True)
