"""A failed check is part of a stream's health, says how it clears, and costs few queries."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.cli.test_health import alerts, hour, shown
from tests.events.support import PUBSUB
from tidegate import Client
from tidegate.client import ticks
from tidegate.client.outcome import Outcome
from tidegate.client.project import Project
from tidegate.sources.sql.warehouse import Warehouse

DB = {"db": {"type": "duckdb", "path": "db.duckdb"}}


class Orders:
    """The stream `s`, on a table or on a file."""

    def __init__(self, project, receiver, kind):
        self.project, self.receiver, self.kind, self.rows = project, receiver, kind, []

    def configure(self, checks, **settings):
        table = {"connection": "db", "table": "orders"}
        source = table if self.kind == "table" else {"path": "orders.csv"}
        stream = {**source, "timestamp": "ts", "interval": "1h", "allow_empty": True, **settings}
        sinks = [{"type": "webhook", "url": self.receiver.url}]
        self.project.configure({"s": {**stream, "checks": checks}}, connections=DB, sinks=sinks)

    def add(self, hours, method="card"):
        self.rows += [f"{hour(n)},{method}" for n in hours]
        path = self.project.write("orders.csv", "ts,method", *self.rows)
        if self.kind == "table":
            self.project.sql(f"CREATE OR REPLACE TABLE orders AS FROM '{path}'")

    def problems(self, now):
        self.project.collect(hour(now))
        return self.project.status(now=hour(now))["problems"]

    def alerted(self):
        return [alert["kind"] for alert in alerts(self.receiver, "health")]

    def chores(self, now):
        """Do what a collector that keeps running does between its polls."""
        project = Project(self.project.config, hour(now))
        ticks.follow_up(project, [project.record("s").id], Outcome(), patient=False)


@pytest.fixture(params=["table", "files"])
def orders(request, project, receiver):
    return Orders(project, receiver, request.param)


@pytest.fixture
def table(project, receiver):
    return Orders(project, receiver, "table")


@pytest.fixture
def scans(monkeypatch):
    found, fetch = [], Warehouse.fetch

    def spying(warehouse, sql):
        found.extend([sql] * ("GROUP BY" in sql))
        return fetch(warehouse, sql)

    monkeypatch.setattr(Warehouse, "fetch", spying)
    return found


def test_freshness_is_finer_than_the_interval_and_clears_by_itself(orders, project):
    orders.configure({"freshness": "6h"}, interval="1d", where="method != 'test'")
    orders.add([-5, 1, 5000])
    assert orders.problems(2) is None
    orders.add([6], "test")
    assert orders.problems(6.99) is None
    assert orders.problems(7.02) == orders.problems(9) == "freshness"
    status = shown(project, hour(9))
    assert status["health"] == "failing"
    assert "older than 6h" in status["error"] and "clears when a newer row" in status["error"]
    assert "still fails" in project.run("accept", "s").err
    orders.add([9])
    assert orders.problems(9.1) is None
    assert orders.problems(16) == "freshness"
    assert orders.alerted() == ["freshness", "freshness"]


def test_freshness_dates_the_last_row_by_what_was_collected_since_it_last_asked(orders, project):
    orders.configure({"freshness": "6h"})
    orders.add([0.5, 1.5, 2.5, 3.5])
    assert orders.problems(1) is orders.problems(5) is None
    assert orders.problems(10) == "freshness"
    assert "T03:00:00Z or later" in shown(project, hour(10))["error"]


def test_a_running_collector_asks_only_when_the_newest_row_known_is_too_old(table, scans):
    table.configure({"freshness": "6h"}, interval="1d")
    table.add(range(-24, 13))
    table.project.collect(hour(0))
    scans.clear()
    for tenth in range(1, 175):
        table.chores(tenth / 10)
    assert len(scans) == 2 and not table.alerted()
    for tenth in range(175, 200):
        table.chores(tenth / 10)
    assert len(scans) <= 2 + 1 + 4 and table.alerted() == ["freshness"]


@pytest.mark.parametrize("history", [None, "30d"])
def test_auto_learns_the_nights_and_passes_over_one_outage(orders, history):
    orders.configure({"freshness": "auto"}, history_start=history)
    orders.add(n for n in range(-30 * 24, 1) if 8 <= n % 24 < 20 and not -300 < n < -200)
    # The last row is from 19:00. A night takes 13 hours, so the limit is 1.5 x 13h + 1h.
    assert orders.problems(0) is orders.problems(15) is None
    assert orders.problems(16) == "freshness"
    assert "20h30m (learnt)" in orders.project.status()["error"]


def test_auto_waits_for_enough_rows(table):
    table.configure({"freshness": "auto"})
    table.add([-3, -2, -1])
    assert table.problems(0) is table.problems(30) is None


def test_schema_changes_stand_until_undone_or_accepted(table, project):
    table.configure({"schema": True}, history_start="2d")
    table.add(range(-48, 9))
    project.run("backfill", now=hour(0))
    project.sql("ALTER TABLE orders ADD note TEXT")
    assert table.problems(0.5) == "schema"
    project.sql("ALTER TABLE orders DROP note")
    assert table.problems(0.6) is None
    project.sql("ALTER TABLE orders ALTER method TYPE INT USING 1")
    assert table.problems(1) == table.problems(2) == "schema"
    project.sql("ALTER TABLE orders ADD tip INT")
    assert table.problems(3) == "schema"
    assert shown(project, hour(3))["error"] == (
        "The columns have changed: 'method' was retyped from VARCHAR to INTEGER; 'tip' was added. "
        "This clears when they change back, or with `tidegate accept s`."
    )
    assert table.alerted() == ["schema"] * 3
    project.run("accept", "s")
    assert project.status(now=hour(3))["problems"] is table.problems(4) is None


def test_schema_of_files_goes_by_the_newest(project):
    usual = {"interval": "1h", "allow_empty": True, "checks": {"schema": True}}
    kinds = ("csv", "jsonl", "parquet")
    project.configure({k: {"path": f"{k}/%Y%m%d%H.{k}", **usual} for k in kinds})

    def write(n, header, line, json, columns):
        project.write(f"csv/202403010{n}.csv", header, line)
        project.write(f"jsonl/202403010{n}.jsonl", json)
        (project.path / "parquet").mkdir(exist_ok=True)
        pq.write_table(pa.table(columns), project.path / f"parquet/202403010{n}.parquet")
        project.collect(hour(n + 1))
        errors = [project.status(kind, hour(n + 1))["error"] for kind in kinds]
        return [error and error.split(": ")[1].split(". ")[0] for error in errors]

    assert write(0, "a,b", "1,2", '{"a": 1, "b": 2}', {"a": [1], "b": [2]}) == [None] * 3
    assert write(1, "b,a", "x,", '{"a": "x"}', {"b": [2], "a": [None]}) == [None] * 3
    assert write(2, "a,c", "1,2", '{"c": 1}', {"a": ["1"], "b": [2]}) == [
        "'b' was dropped; 'c' was added",
        "'c' was added",
        "'a' was retyped from int64 to string",
    ]


@pytest.mark.parametrize("dimensions", [[], ["method"]])
@pytest.mark.parametrize("history", [None, "2d"])
def test_new_values_stand_until_accepted(orders, project, dimensions, history):
    orders.configure({"new_values": ["method"]}, dimensions=dimensions, history_start=history)
    orders.add([-40], "cash")
    orders.add(range(-3, 9))
    assert orders.problems(0) is None
    orders.add([0.5], "cash")
    assert orders.problems(1) is None
    orders.add([1.5], "<b>coin")
    assert orders.problems(3) == orders.problems(4) == "new_values"
    orders.add([4.5], "")
    assert orders.problems(5) == "new_values"
    assert shown(project, hour(5))["error"] == (
        "There are values not seen before: method has had NULL, '<b>coin' since "
        "2024-03-01T01:00:00Z. This clears with `tidegate accept s`."
    )
    assert orders.alerted() == ["new_values"] * 2
    assert Client(project.config, now=hour(5)).accept("s").problems == ()
    orders.add([5.5], "<b>coin")
    assert orders.problems(6) is None


@pytest.mark.parametrize("dimensions", [[], ["method"]])
def test_new_values_of_snapshots(orders, dimensions):
    settings = {"snapshot": True, "timestamp": None, "dimensions": dimensions}
    orders.configure({"new_values": "method", "schema": True}, **settings)
    orders.add([0])
    assert orders.problems(0) is orders.problems(1) is None
    orders.add([0], "coin")
    assert orders.problems(4) == "new_values"


def test_a_check_that_is_added_later_judges_from_then_and_one_that_is_removed_clears(table):
    table.configure(None)
    table.add([-1])
    table.add([0.5], "cash")
    table.project.collect(hour(0))
    table.project.collect(hour(1))
    table.configure({"new_values": ["method"]})
    assert table.problems(2) is None
    table.add([2.5], "coin")
    assert table.problems(3) == "new_values"
    table.configure({"schema": True})
    assert table.problems(3) is None


def test_a_backfill_costs_one_query_a_chunk_and_a_dimension_no_more(table, project, scans):
    checks = {"freshness": "6h", "schema": True, "new_values": ["method"]}
    settings = {"interval": "1d", "history_start": "84d", "dimensions": ["method"], "totals": True}
    table.configure(checks, **settings)
    table.add(range(-84 * 24, 49))
    assert len(project.rows("plan", now=hour(0))[0]["checks"]) == 3
    assert project.run("plan", "--offline").out.count("Check of") == 3
    project.run("backfill", now=hour(0))
    assert len(scans) == 3
    assert table.problems(24) is None
    assert len(scans) == 3 + 2  # The bucket, and the newest row.
    assert table.problems(25) is None
    assert len(scans) == 3 + 2


def test_a_check_that_cannot_be_made_is_an_error_and_stops_no_bucket(table, project, scans):
    table.configure({"freshness": "6h"}, max_bytes=2)
    table.add([-1])
    project.collect(hour(0), status=1)
    status = project.status(now=hour(0))
    assert status["health"] == "failing"
    assert "The freshness check could not be made" in status["error"]
    assert "above max_bytes" in status["error"]
    assert len(scans) == len(project.values()) == 1
    table.configure({"freshness": "6h"})
    assert table.problems(0) is None


def test_too_many_values_are_an_error(table, project):
    table.configure({"new_values": ["method"]})
    project.sql(
        f"CREATE TABLE orders AS SELECT TIMESTAMPTZ '{hour(-1)}' AS ts, "
        "range AS method FROM range(10001)"
    )
    assert "over 10,000 values" in project.collect(hour(0), status=1).err


def test_an_unknown_column_stores_nothing(orders, project):
    orders.configure({"new_values": ["methd"]})
    orders.add([0])
    for command in (["plan"], ["collect", "--once"]):
        said = project.run(*command, now=hour(1), status=2).err
        assert "checks.new_values: there is no column 'methd'" in said
    assert project.status()["health"] == "not started"


TOPIC = {"connection": "ps", "subscription": "orders", "interval": "1h"}
FILE = {"path": "a.csv", "timestamp": "ts", "interval": "1h"}
SNAPSHOT = {"path": "a.csv", "snapshot": True, "interval": "1h"}


@pytest.mark.parametrize(
    ("stream", "checks", "said"),
    [
        (FILE, {"freshness": True}, "checks.freshness: 'True' is neither auto nor"),
        (FILE, {"freshness": "0s"}, "checks.freshness: '0s' is neither"),
        (FILE, {"freshness": 6}, "checks.freshness: '6' is neither"),
        (FILE, {"freshnes": "6h"}, "Did you mean 'freshness'?"),
        (FILE, {"schema": {"field": {}}}, "Did you mean 'fields'?"),
        (FILE, {"schema": {"fields": {"a": "text"}}}, "checks.schema.fields.a: 'text' is not"),
        (FILE, {"new_values": ["a", "a"]}, "checks.new_values: 'a' is listed twice"),
        (FILE, {"freshness": "1h", "sensitivity": "low"}, "sensitivity applies only"),
        (FILE, ["schema"], "checks: expected keys and values"),
        (FILE, True, "checks: expected keys and values"),
        (SNAPSHOT, {"freshness": "6h"}, "takes no checks.freshness"),
        (TOPIC, {"schema": True}, "take no checks.schema"),
        (TOPIC, {"new_values": ["a"]}, "add 'a' to dimensions"),
        (TOPIC, {"freshness": "5m"}, "at least the interval"),
    ],
)
def test_wrong_checks_get_one_line(project, stream, checks, said):
    defaults = {"checks": {"new_values": []}}
    project.configure({"s": {**stream, "checks": checks}}, connections=PUBSUB, defaults=defaults)
    error = project.run("plan", "--offline", status=2).err
    assert said in error and len(error.splitlines()) == 1


def test_default_checks_are_merged_and_left_out_where_they_do_not_suit(project):
    defaults = {"checks": {"freshness": "auto", "sensitivity": "low", "schema": True}}
    own = {**FILE, "checks": {"schema": False, "freshness": "1h", "new_values": "a"}}
    streams = {"own": own, "snapshot": SNAPSHOT, "topic": TOPIC, "none": {**FILE, "checks": None}}
    project.configure(streams, connections=PUBSUB, defaults=defaults)
    found = Project(project.config).config.streams
    assert {name: list(stream.checks.by_kind) for name, stream in found.items()} == {
        "own": ["freshness", "new_values"],
        "snapshot": ["schema"],
        "topic": ["freshness"],
        "none": [],
    }
