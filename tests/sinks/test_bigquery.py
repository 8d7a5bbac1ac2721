import pyarrow as pa
import pytest

from tests.sinks.support import Killed, Rig, in_order, kill_after
from tests.support.servers import free_port
from tidegate.frames import INSTANT, POINTS
from tidegate.sinks.bigquery import merge
from tidegate.sinks.bigquery.merge import Merge, slices
from tidegate.sinks.bigquery.sink import BigQuerySink
from tidegate.steps import scoring

DAY = 86_400


@pytest.fixture
def rig(tmp_path, bigquery):
    sink = {"type": "bigquery", "project": bigquery.project, "table": f"{bigquery.dataset}.points"}
    return Rig(tmp_path, sink)


@pytest.fixture
def merges(monkeypatch):
    seen, statement = [], Merge.statement
    monkeypatch.setattr(Merge, "statement", lambda *args: seen.append(args) or statement(*args))
    return seen


def rows(bigquery):
    found = bigquery.client.query(f"SELECT * FROM {bigquery.dataset}.points").result(timeout=60)
    return in_order(map(dict, found))


def test_the_table_follows_points_bands_repairs_and_a_recreated_stream(rig, bigquery):
    record = rig.add(metrics=["sum(it's)"], dimensions=["shop"], detect={"max": 5})
    awkward = {"'); DROP TABLE x --": 0.1 + 0.2, 'é"\\\n': 1e300, "": None, None: -5e-324}
    rig.live({0: awkward, 1: {"a": 1, "b": 2}})
    rig.live({0: 7}, "other")
    assert rig.deliver_cleanly() == 7
    assert rows(bigquery) == rig.points()
    partitioning = bigquery.client.get_table(f"{bigquery.dataset}.points").time_partitioning
    assert (partitioning.type_, partitioning.field) == ("DAY", "start")

    rig.repair({1: {"a": 10}})
    scoring.score(rig.store, record, rig.now)
    rig.deliver_cleanly()
    assert (found := rows(bigquery)) == rig.points()
    assert [(r["value"], r["revision"], r["anomaly"]) for r in found[4:5]] == [(10, 2, True)]

    rig.drop()
    rig.live({0: 3})
    rig.deliver_cleanly()
    assert [(r["stream"], r["value"]) for r in rows(bigquery)] == [("orders", 3), ("other", 7)]


def test_many_streams_share_one_statement_and_no_load_job(rig, bigquery, merges):
    for number in range(2):
        for stream in range(40):
            rig.live({number: stream}, f"s{stream}")
        assert rig.deliver_cleanly() == 40
    assert len(merges) == 2
    assert rows(bigquery) == rig.points()


def test_a_bucket_too_large_for_a_statement_survives_a_kill(rig, bigquery, merges, monkeypatch):
    monkeypatch.setattr(merge, "MOST_BYTES", 350)
    rig.live({0: dict.fromkeys("aBcdé長😀", 1), 1: {"a": 2}})
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_after(patch, BigQuerySink, "_run", calls=3)
        rig.deliver()
    assert 0 < len(rows(bigquery)) < 7
    rig.deliver_cleanly()
    assert rows(bigquery) == rig.points()
    rig.repair({0: dict.fromkeys("Bdz長", 3)})
    rig.deliver_cleanly()
    assert rows(bigquery) == rig.points()


def test_a_deleted_table_is_filled_again_through_a_connection(tmp_path, bigquery, monkeypatch):
    monkeypatch.delenv("BIGQUERY_EMULATOR_HOST")
    wh = {"type": "bigquery", "project": bigquery.project, "endpoint": bigquery.endpoint}
    table = f"{bigquery.project}.{bigquery.dataset}.points"
    sink = {"type": "bigquery", "connection": "wh", "table": table}
    rig = Rig(tmp_path, sink, connections={"wh": wh})
    rig.live({0: 1})
    rig.deliver_cleanly()
    bigquery.client.delete_table(table)
    rig.live({1: 2})
    rig.deliver_cleanly()
    assert [row["value"] for row in rows(bigquery)] == [1, 2]


def test_someone_elses_table_and_a_missing_dataset_are_named(rig, bigquery):
    bigquery.client.query(f"CREATE TABLE {bigquery.dataset}.points (x INT64)").result(timeout=60)
    rig.live({0: 1})
    assert "has no STRING column 'stream'" in rig.deliver()[0].error
    rig.configure({"type": "bigquery", "table": f"{bigquery.project}.nowhere.points"})
    assert f"There is no dataset {bigquery.project}.nowhere." in rig.deliver()[0].error


def test_a_server_that_is_down_is_an_error_and_not_a_hang(tmp_path, monkeypatch):
    monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", f"http://127.0.0.1:{free_port()}")
    rig = Rig(tmp_path, {"type": "bigquery", "table": "p.d.t", "timeout": "1s"})
    rig.live({0: 1})
    assert "Connection refused" in rig.deliver()[0].error
    assert rig.behind() == {"orders"}


def test_decades_are_cut_to_fit_the_limit_on_partitions():
    days = [0, 1, 5000, 11_999]
    starts = pa.array([day * DAY * 10**6 for day in days], INSTANT)
    table = pa.Table.from_pylist(
        [{"metric": "m", "dimensions": "{}", "start": at, "end": at} for at in starts.to_pylist()],
        POINTS,
    )
    parts = list(slices("s", 0, 12_000 * DAY, table))
    assert [part.hi for part in parts[:-1]] == [part.lo for part in parts[1:]]
    assert (parts[0].lo.start, parts[-1].hi.start) == (0, 12_000 * DAY)
    assert [len(part.rows) for part in parts] == [2, 1, 0, 0, 1]
    merge = Merge()
    merge.add(parts[0])
    assert not merge.has_room_for(parts[1])
