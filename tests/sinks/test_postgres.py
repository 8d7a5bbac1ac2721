"""The PostgreSQL sink. test_owners.py has what it shares with other copies."""

import json
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import psycopg
import pytest
from psycopg.rows import dict_row

from tests.sinks.support import Killed, Rig, hour, in_order, kill_after
from tests.sinks.test_estimates import EARLY_READS, A, brief, guess
from tests.support.days import backfilled, day, fill
from tests.support.servers import free_port
from tidegate import frames
from tidegate.sinks.postgres.table import Table
from tidegate.steps import scoring
from tidegate.steps.delivery import cursors
from tidegate.store import early_progress, leases, streams

SINK = {"type": "postgres", "connection": "pg", "table": "points"}


def sections(url, **more):
    return {"connections": {"pg": {"type": "postgres", "url": url, **more}}}


def run(url, sql):
    with psycopg.connect(url, autocommit=True, row_factory=dict_row) as db:
        cursor = db.execute(sql)
        return cursor.fetchall() if cursor.description else None


def rows(url, table="points"):
    found = run(url, f"SELECT * FROM {table}")
    return in_order({**row, "dimensions": frames.dimension_key(row["dimensions"])} for row in found)


def values(url, table="points"):
    return [(row["stream"], row["value"]) for row in rows(url, table)]


@pytest.fixture
def url(postgres_url):
    return postgres_url


@pytest.fixture
def rig(tmp_path, url):
    return Rig(tmp_path, SINK, **sections(url))


def test_the_table_follows_points_bands_repairs_and_a_recreated_stream(rig, url):
    record = rig.add(metrics=["sum(it's %s)"], dimensions=["shop"], detect={"max": 5})
    awkward = {"'); DROP TABLE x --": 0.1 + 0.2, 'é"\\\n\\.\n': 1e300, "": None, None: -5e-324}
    long = "".join(map(chr, range(0x4E00, 0x5E00)))
    rig.live({0: awkward | {"\\u0000": 1, long: 2}, 1: {"a": 1, "b": 2}})
    rig.live({0: 7}, "other")
    assert rig.deliver_cleanly() == 9
    assert rows(url) == rig.points()

    rig.repair({1: {"a": 10}})
    scoring.score(rig.store, record, rig.now)
    rig.deliver_cleanly()
    assert (found := rows(url)) == rig.points()
    assert [(r["value"], r["revision"], r["anomaly"]) for r in found[6:-1]] == [(10, 2, True)]

    rig.drop()
    rig.live({0: 3})
    rig.deliver_cleanly()
    assert (values(url), rig.deliver()) == ([("orders", 3), ("other", 7)], [])


def test_a_nul_becomes_its_symbol(rig, url):
    rig.live({0: {"a\0": 1, "\\\0": 2}})
    rig.deliver_cleanly()
    assert [json.loads(row["dimensions"])["shop"] for row in rows(url)] == ["\\␀", "a␀"]


@pytest.mark.parametrize("where", [(Table, "insert"), (psycopg.Transaction, "__exit__", 2)])
def test_a_kill_before_or_after_a_commit_loses_and_doubles_nothing(rig, url, monkeypatch, where):
    rig.live({0: {"a": 1, "b": 2}})
    rig.deliver_cleanly()
    before = rig.points()
    rig.repair({0: {"a": 3}})
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_after(patch, *where)
        rig.deliver()
    assert rows(url) == (before if where[0] is Table else rig.points())
    rig.deliver_cleanly()
    assert rows(url) == rig.points()


def test_a_writer_that_outslept_its_lease_doubles_nothing(rig, url, monkeypatch):
    run(url, "ALTER ROLE CURRENT_USER IN DATABASE {} SET default_transaction_isolation = "
        "'repeatable read'".format(url.rpartition("/")[2]))  # fmt: skip
    rig.live({0: 1})
    rig.deliver_cleanly()
    rig.live({1: 2})
    insert, others, counts = Table.insert, [], []
    waiting = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'"  # noqa: E501

    def oversleep(table, *args):
        insert(table, *args)
        counts.append(table._db.execute("SELECT count(*) FROM points").fetchone()[0])
        if not others:
            leases.revoke(rig.store, *leases.held(rig.store, "sink/"))
            others.append(pool.submit(rig.deliver))
            while not (run(url, waiting) or others[0].done()):
                Event().wait(0.02)

    monkeypatch.setattr(Table, "insert", oversleep)
    with ThreadPoolExecutor(1) as pool:
        rig.deliver()
        others[0].result()
    assert (set(counts), rows(url)) == ({2}, rig.points())


def test_a_take_over_stops_a_delivery_that_is_under_way(rig, url, tmp_path, monkeypatch):
    other, lock = Rig(tmp_path / "other", SINK, **sections(url)), Table.lock
    other.live({0: 9})

    def overtaken(*args):
        monkeypatch.setattr(Table, "lock", lock)
        cursors.take_over(other.site, other.store, other.record())
        other.deliver_cleanly()
        return lock(*args)

    monkeypatch.setattr(Table, "lock", overtaken)
    rig.live({0: 1})
    assert "from another store" in rig.deliver()[0].error
    assert values(url) == [("orders", 9)]


def test_a_rename_that_was_cut_short_may_be_undone(rig, url, monkeypatch):
    def rename(old, new):
        streams.rename(rig.store, record := rig.record(old), new)
        cursors.rename(rig.store, record, new)

    rig.live({0: 1})
    rig.deliver_cleanly()
    rename("orders", "new")
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_after(patch, psycopg.Transaction, "__exit__", calls=2)
        rig.deliver()
    assert values(url) == [("new", 1)]
    rename("new", "orders")
    rig.deliver_cleanly()
    assert values(url) == [("orders", 1)]


@pytest.mark.parametrize(
    "loss", ["DROP TABLE points", "TRUNCATE points", "DROP TABLE points_owners"]
)
def test_a_table_that_was_lost_is_filled_again(rig, url, loss):
    rig.live({0: 1})
    rig.deliver_cleanly()
    run(url, loss)
    rig.live({1: 2})
    rig.deliver_cleanly()
    assert values(url) == [("orders", 1), ("orders", 2)]


def test_rows_that_nobody_marked_are_not_replaced(rig, url):
    rig.live({0: 1}, "other")
    rig.deliver_cleanly()
    run(url, "UPDATE points SET stream = 'orders'")
    rig.live({0: 2})
    assert "from another store" in rig.deliver()[0].error
    assert values(url) == [("orders", 1)]


def test_totals_and_estimates_have_tables_of_their_own(tmp_path, url):
    run(url, 'CREATE SCHEMA "user"')
    name = "t" * 39
    rig = Rig(tmp_path, {**SINK, "table": f"user.{name}", "estimates": True}, **sections(url))
    rig.add(**EARLY_READS, dimensions=["shop"], totals=True)
    guess(rig, 0, 1, {A: None, frames.GRAND_TOTAL: 9})
    rig.deliver_cleanly()
    guess(rig, 0, 2, {A: 6})
    rig.live({-3: {"a": 8}}, at=4)
    rig.deliver_cleanly()
    table = f'"user".{name}'
    assert values(url, table) == [("orders", 8)]
    assert brief(rows(url, f"{table}_estimates")) == [(0, A, 3600, None), (0, A, 7200, 6)]
    assert brief(rows(url, f"{table}_estimates_totals")) == [(0, "{}", 3600, 9)]


@pytest.mark.parametrize("name", [None, "archive"])
def test_starting_over_keeps_the_estimates_that_the_store_has_let_go(tmp_path, url, name):
    rig = Rig(tmp_path, {**SINK, "estimates": True}, **sections(url))
    record = rig.add(**EARLY_READS)
    for number in range(3):
        guess(rig, number, 1, {A: 5 + number})
    rig.deliver_cleanly()
    early_progress.remove(rig.store, record.id, before=hour(3))
    run(url, "VACUUM FULL")
    rig.configure({**SINK, "estimates": True, "name": name})
    guess(rig, 3, 1, {A: 8})
    rig.deliver_cleanly()
    assert [row["estimate"] for row in rows(url, "points_estimates")] == [5, 6, 7, 8]

    rig.drop()
    rig.add(**EARLY_READS)
    guess(rig, 4, 1, {A: 1})
    rig.deliver_cleanly()
    assert [row["estimate"] for row in rows(url, "points_estimates")] == [1]


def test_a_database_that_publishes_its_changes_takes_a_repair(rig, url):
    run(url, "CREATE PUBLICATION changes FOR ALL TABLES")
    rig.live({0: 1})
    rig.deliver_cleanly()
    rig.repair({0: 2})
    rig.deliver_cleanly()
    assert values(url) == [("orders", 2)]


def test_the_documented_grants_suffice_also_with_a_key_of_ones_own(rig, url):
    role = url.rpartition("/")[2]
    run(url, f"CREATE ROLE {role}; CREATE SCHEMA m; GRANT USAGE, CREATE ON SCHEMA m TO {role}")
    rig.sections = sections(f"{url}?options=-crole%3D{role}")
    rig.configure({**SINK, "table": "m.points"})
    try:
        rig.live({0: 1})
        rig.deliver_cleanly()
        run(url, f"REASSIGN OWNED BY {role} TO CURRENT_USER; REVOKE CREATE ON SCHEMA m FROM {role}")
        run(url, f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA m TO {role}")
        run(url, "ALTER TABLE m.points ADD id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY")
        rig.live({1: 2})
        rig.deliver_cleanly()
        assert values(url, "m.points") == [("orders", 1), ("orders", 2)]
    finally:
        run(url, f"DROP OWNED BY {role}; DROP ROLE {role}")


def test_the_commands_keep_series_and_totals_through_a_reset(project, url):
    backfilled(project, 2, SINK, dimensions=["shop"], totals=True, **sections(url))
    assert [value for _, value in values(url)] == [2, 1, 2, 1]
    assert values(url, "points_totals") == [("s", 3)] * 2
    fill(project, 0, 2)
    project.sql("DELETE FROM rows WHERE shop = 'b'")
    project.run("retry", "s", "--hard-reset", now=day(2))
    assert values(url) == values(url, "points_totals") == [("s", 2)] * 2


def test_a_tick_takes_one_connection_and_rewrites_no_other_row(rig, url, monkeypatch):
    made, versions, connect = [], [], psycopg.connect
    for number in range(2):
        for stream in range(5):
            rig.live({number: stream}, f"s{stream}")
        with monkeypatch.context() as patch:
            patch.setattr(psycopg, "connect", lambda **how: made.append(1) or connect(**how))
            assert rig.deliver_cleanly() == 5
        versions.append(run(url, "SELECT xmin, ctid FROM points ORDER BY start, stream LIMIT 5"))
    assert (len(made), rows(url), versions[0]) == (2, rig.points(), versions[1])


def test_a_row_that_the_table_refuses_stops_only_its_stream(rig, url):
    rig.live({0: 1})
    rig.deliver_cleanly()
    run(url, "ALTER TABLE points ADD CONSTRAINT small CHECK (value < 5)")
    rig.live({1: 7})
    rig.live({0: 2}, "other")
    errors = {each.stream: each.error for each in rig.deliver()}
    assert 'constraint "small"' in errors["orders"] and errors["other"] is None
    run(url, "ALTER TABLE points DROP CONSTRAINT small")
    rig.deliver_cleanly()
    assert rows(url) == rig.points()


def test_someone_elses_table_a_missing_schema_and_a_lock_are_named(tmp_path, url):
    run(url, "CREATE TABLE theirs (x int)")
    rig = Rig(tmp_path, {**SINK, "table": "theirs"}, **sections(url, lock_timeout="1s"))
    rig.live({0: 1})
    assert "has no text column 'stream'" in rig.deliver()[0].error
    rig.configure({**SINK, "table": "nowhere.points"})
    assert rig.deliver()[0].error == 'PostgreSQL: schema "nowhere" does not exist.'
    rig.configure(SINK)
    rig.deliver_cleanly()
    rig.live({1: 2})
    with psycopg.connect(url) as holder:
        holder.execute("LOCK TABLE points")
        assert "lock timeout" in rig.deliver()[0].error
    assert rig.deliver_cleanly() == 1


def test_a_server_that_is_down_is_an_error_without_the_password(tmp_path):
    rig = Rig(tmp_path, SINK, **sections(f"postgresql://u:sesame@127.0.0.1:{free_port()}/d"))
    rig.live({0: 1})
    error = rig.deliver()[0].error
    assert "Connection refused" in error and "sesame" not in error
    assert rig.behind() == {"orders"}
