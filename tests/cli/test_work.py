"""What a command reads and loads grows with its job, and no faster."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tidegate import objects
from tidegate.cli import output
from tidegate.sources.sql.source import TableSource
from tidegate.sources.sql.warehouse import Warehouse
from tidegate.steps import live, sourcing

START = datetime(2024, 3, 1, tzinfo=UTC)


def minute(n):
    return (START + timedelta(minutes=n)).isoformat()


@pytest.mark.parametrize("buckets", [2_000, 20_000])
def test_catching_up_reads_a_file_once(project, work, buckets):
    project.write("rows.csv", "ts", *map(minute, range(0, buckets + 1, 2)))
    project.stream(interval="1m")
    project.collect(minute(1))
    work.clear()

    project.collect(minute(1 + buckets))

    assert work.opened == {"rows.csv": 1}
    assert [value for _, value in project.values()] == [1] * (1 + buckets // 2)
    assert [state for _, state, _ in project.states()[-3:]] == ["collected", "gap", "collected"]


def test_data_in_a_later_chunk_of_the_same_poll_gives_up_an_empty_bucket(project):
    project.write("rows.csv", "ts", minute(0), minute(5))
    project.stream(interval="1m", chunk="2m", backfill_policy=100, on_newer_data="advance")
    project.collect(minute(1))
    project.collect(minute(6))
    assert [state for _, state, _ in project.states()] == ["collected", *["gap"] * 4, "collected"]


def three_streams(project, path):
    usual = {"path": path, "timestamp": "ts", "interval": "1h"}
    project.configure(
        {
            "all": {**usual, "metrics": ["sum(v)"]},
            "by_shop": {**usual, "dimensions": ["shop"], "delay": "1m"},
            "large": {**usual, "where": "v > 1", "metrics": ["median(v)"], "interval": "30m"},
        }
    )
    project.collect(minute(1))


def assert_their_points(project, files):
    assert project.values("all", "sum(v)")[-1][1] == 6 * files
    assert [value for _, value in project.values("by_shop")] == [2 * files, files]
    assert project.values("large", "median(v)")[-1][1] == 2.5


ROWS = {"ts": [START + timedelta(minutes=40)] * 3, "shop": list("aab"), "v": [1, 2, 3]}


def test_streams_that_read_the_same_text_in_one_tick_share_the_scan(project, work):
    lines = [",".join(map(str, row)) for row in zip(*ROWS.values(), strict=True)]
    for name in "ab":
        project.write(f"in/{name}.csv", "ts,shop,v", *lines)
    three_streams(project, "in/*.csv")
    work.clear()
    project.collect(minute(61))
    assert_their_points(project, 2)
    assert work.opened == {"a.csv": 1, "b.csv": 1}


@pytest.mark.usefixtures("small_parts")
def test_streams_whose_reads_are_spread_share_the_scan_of_each_part(project, work):
    usual = {"path": "in/*.csv", "timestamp": "ts", "interval": "1h"}
    project.configure({"a": usual, "b": {**usual, "metrics": ["sum(v)"], "delay": "1m"}})
    for value in (1, 2, 3):
        project.write(f"in/{value}.csv", "ts,v", f"{minute(40)},{value}")
    project.collect(minute(1))
    work.clear()
    project.collect(minute(61))
    assert (project.values("a")[0][1], project.values("b", "sum(v)")[0][1]) == (3, 6)
    assert len(work.parts) == 6 and set(work.opened.values()) == {1}


def test_streams_that_read_the_same_parquet_in_one_tick_fetch_each_column_once(project, work):
    rows = pa.table({**ROWS, "wide": [bytes(range(256)) * 1000] * 3})
    pq.write_table(rows, project.path / "rows.parquet", compression="none")
    three_streams(project, "rows.parquet")
    work.clear()
    project.collect(minute(61))
    assert_their_points(project, 1)
    group = pq.read_metadata(project.path / "rows.parquet").row_group(0)
    assert work.bytes == 8192 + sum(group.column(n).total_compressed_size for n in (1, 2))


def test_one_streams_fault_in_a_shared_file_is_not_the_others(project):
    usual = {"path": "in/*.csv", "timestamp": "ts", "interval": "1h"}
    project.configure({"good": usual, "bad": {**usual, "metrics": ["sum(v)"]}})
    project.write("in/a.csv", "ts,v", f"{minute(10)},1")
    project.collect(minute(1))
    project.write("in/b.csv", "ts,v,v", f"{minute(20)},1,2")
    assert "fits more than one column" in project.collect(minute(60), status=1).err
    assert project.values("good") == [("2024-03-01T00:00:00Z", 2)]


def test_a_worker_looks_a_tables_columns_up_once_in_a_while(project, monkeypatch):
    from tests.events.support import enrol
    from tidegate.store import open_store

    project.sql("CREATE TABLE rows AS SELECT TIMESTAMP '2024-03-01 00:30' AS ts")
    project.stream(connection="db")
    site, records = enrol(project, minute(60))
    looks, look, sources = [], TableSource._look, sourcing.Sources(site)
    monkeypatch.setattr(TableSource, "_look", lambda source: looks.append(1) or look(source))

    def poll(hour):
        now = (START + timedelta(hours=hour)).timestamp()
        assert not live.poll(sources, open_store(site), records["s"].id, now).failed
        return len(looks)

    assert list(map(poll, (1, 2, 3))) == [1, 1, 1]
    monkeypatch.setattr(sourcing, "LOOK_UP_SECONDS", 0)
    assert poll(4) == 2


def test_few_overlapping_medians_share_a_query_to_a_duckdb_file(project, monkeypatch):
    project.sql(
        "CREATE TABLE rows AS SELECT TIMESTAMP '2024-03-01' + to_minutes(v) AS ts, v "
        "FROM range(100) t(v)"
    )
    settings = {"interval": "1m", "window": "41m", "metrics": ["median(v)"]}
    project.stream(connection="db", history_start=minute(40), **settings)
    queries, fetch = [], Warehouse.fetch
    monkeypatch.setattr(Warehouse, "fetch", lambda w, sql: queries.append(sql) or fetch(w, sql))
    project.run("backfill", now=minute(100))
    assert [value for _, value in project.values(metric="median(v)")] == list(range(20, 80))
    assert sum("GROUP BY" in sql for sql in queries) == 4


def test_a_long_table_of_points_is_written_before_all_of_it_is_read(capsys, monkeypatch):
    monkeypatch.setattr(output, "_TABLE_ROWS", 2)
    written = []

    def pieces():
        for n in range(5):
            written.append(capsys.readouterr().out)
            yield pa.table({"value": [n]})

    output.Listing(None, None).tables(pieces())
    assert "".join(written).split() == ["value", "0", "1", "value", "2", "3"]
    assert capsys.readouterr().out.split() == ["value", "4"]


@pytest.mark.parametrize("command", [["backfill"], ["collect", "--once"]])
@pytest.mark.parametrize("cloud", ["s3", "gcs"])
def test_the_command_loads_no_connector_of_beams_and_still_reads_a_bucket(
    request, project, command, cloud
):
    url = f"{request.getfixturevalue(cloud).url}/rows.csv"
    objects.write_bytes(url, f"ts\n{minute(1)}\n".encode())
    project.stream(path=url, history_start=minute(0))
    unwanted = {"pandas", "duckdb", "google.cloud.bigquery", "apache_beam.io.gcp.pubsub"}
    script = (
        f"import atexit, sys; atexit.register(lambda: print({unwanted} & set(sys.modules))); "
        "from tidegate.cli import main; main()"
    )
    arguments = [sys.executable, "-c", script, *project.arguments(*command, now=minute(60))]
    ran = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert ran.stdout.strip() == "set()" and "warning" not in ran.stderr.lower()
    assert project.values() == [("2024-03-01T00:00:00Z", 1)]


@pytest.mark.service
def test_the_command_still_reads_bigquery_without_a_warning(project, bigquery):
    table = f"{bigquery.dataset}.t"
    bigquery.client.query(f"CREATE TABLE {table} AS SELECT TIMESTAMP '2024-03-01' AS ts").result()
    connection = {"type": "bigquery", "project": bigquery.project, "endpoint": bigquery.endpoint}
    stream = {"connection": "bq", "table": table, "timestamp": "ts", "interval": "1h"}
    project.configure({"s": {**stream, "history_start": minute(0)}}, connections={"bq": connection})
    command = project.spawn("backfill", now=minute(60), stderr=subprocess.PIPE)
    assert "warning" not in command.communicate()[1].lower() and command.returncode == 0
    assert project.values() == [("2024-03-01T00:00:00Z", 1)]
