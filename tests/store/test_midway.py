"""A release's store, with parked events, remembered spellings and a half-done job, goes on."""

import statistics

import pytest
from sqlalchemy import Boolean, DefaultClause, MetaData, create_engine, text

from tests.events.support import PUBSUB
from tests.events.test_store import Job
from tests.store.fixture import FIXTURES, RELEASED
from tests.store.midway import BUCKET, EVENT_METRICS, NOW, STREAMS, put, put_files
from tidegate import objects
from tidegate.config.file import load_config
from tidegate.rules.settle import State
from tidegate.store import ledger, open_store, streams

VERSION = "SELECT value FROM tidegate_meta WHERE key = 'format_version'"


@pytest.fixture(params=RELEASED)
def version(request):
    return request.param


@pytest.fixture
def project(version, project_on_each_store, s3):
    """The fixture's tables and rows, in the project's own store."""
    project = project_on_each_store
    project.configure(STREAMS, connections=PUBSUB)
    s3.client.create_bucket(Bucket=BUCKET)
    for found in objects.scan(f"s3://{BUCKET}/"):
        objects.delete(found.location)
    put_files()
    (project.path / ".tidegate").mkdir()
    url = load_config(project.config).site.store_url().replace("postgresql:", "postgresql+psycopg:")
    path = FIXTURES / f"format-{version}/midway.db"
    old = create_engine(f"sqlite:///file:{path}?immutable=1&uri=true")
    (tables := MetaData()).reflect(old)
    for column in (column for table in tables.tables.values() for column in table.c):
        column.type = column.type.as_generic()
        if isinstance(column.type, Boolean) and column.server_default:
            # SQLite spells it as a number.
            column.server_default = DefaultClause(str(column.server_default.arg))
    with old.connect() as source, (new := create_engine(url)).begin() as copy:
        tables.create_all(copy)
        for table in tables.tables.values():
            for row in source.execute(table.select()):
                copy.execute(table.insert(), row._asdict())
        assert copy.scalar(text(VERSION)) == str(version)
    old.dispose(), new.dispose()
    return project


@pytest.fixture
def downloads(monkeypatch):
    names, download = [], objects.download

    def counted(entry, path):
        names.append(entry.location[-6:-4])
        download(entry, path)

    monkeypatch.setattr(objects, "download", counted)
    return names


def test_once_it_is_verified_an_audit_reads_only_a_file_that_changed(project, downloads, version):
    def versions():
        store = open_store(load_config(project.config).site)
        return [e.version for e in ledger.entries(store, streams.named(store, "files").id)]

    released = versions()
    # Format 1 had no checksums, so its first audit reads the files.
    how = " (4 by their unchanged files)" * (version > 1)
    assert f"checked 4 bucket(s){how}; none changed" in project.run("audit", "files", now=NOW).err
    assert all(released) and versions() == released
    downloads.clear()
    assert "4 bucket(s) (4 by their unchanged files)" in project.run("audit", "files", now=NOW).err
    assert downloads == []
    put("2024-02-15", "15/02/2024 12:00;a;1,5", "15/02/2024 13:00;a;1,5")
    assert [row["source_rows"] for row in project.rows("audit", "files", now=NOW)] == [2]
    assert set(downloads) == {"15"}


def test_its_job_reads_only_what_is_missing(project, spy):
    status = project.status("files", now=NOW)
    assert (status["backfill_state"], status["backfill_percent"]) == ("FAILED", 66)
    project.run("retry", "files", now=NOW)
    assert spy.ranges() == [("2024-02-17T00:00:00Z", "2024-02-19T00:00:00Z")]
    assert [v for _, v in project.values("files", "sum(v)")] == [d + 0.5 for d in range(13, 19)]


def test_its_spellings_settle_a_file_that_cannot_tell_by_itself(project):
    for day in range(13, 19):
        objects.delete(f"s3://{BUCKET}/2024-02-{day}.csv")
    put("2024-03-01", "01/03/2024 12:00;a;1,234")
    project.run("collect", "files", "--once", now="2024-03-02T00:00:00Z")
    assert project.values("files", "sum(v)")[-1] == ("2024-03-01T00:00:00Z", 1.234)


def test_its_parked_events_join_those_of_the_next_job(project):
    assert project.run("audit", "s", status=2).err.endswith("events cannot be read again.\n")
    Job(project, "next").stage(State.HELD, 0.4)
    values = [project.values(metric=metric)[0][1] for metric in EVENT_METRICS]
    assert values == [4, 0.7, pytest.approx(statistics.stdev([0.1, 0.2, 0, 0.4])), 25]


def test_a_metric_that_it_no_longer_has_keeps_its_points_and_its_definition(project):
    assert project.values("files", "row_count") == [("2024-02-13T00:00:00Z", 1)]
    stored = streams.everything(open_store(load_config(project.config).site))
    assert stored["files"].metrics["row_count"].formula.is_volume
    assert stored["s"].config == load_config(project.config).streams["s"]
