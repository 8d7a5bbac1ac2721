"""The query of `complete_when`, on each engine."""

import pytest

from tests.sources.sql.engines import MYSQLS, engine_fixture
from tidegate.clock import parse_instant
from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError, SourceError
from tidegate.sources.sql.warehouse import Warehouse
from tidegate.steps import completeness

engine = engine_fixture("duckdb", "postgres", "bigquery", "snowflake", *MYSQLS)
duckdb = engine_fixture("duckdb")

NOW = parse_instant("2024-03-04T12:00Z")


def stream_with(query, **settings):
    own = {"connection": "wh", "table": "t", "timestamp": "ts", "interval": "1d", **settings}
    return StreamConfig(name="test", complete_when={"query": query}, **own)


def met(engine, query, count=3, **settings):
    stream = stream_with(query, **settings)
    last = stream.policy.last_due(NOW)
    buckets = stream.policy.buckets(stream.policy.grid.step(last, 1 - count), last + 1)
    completeness.verify(engine.site(), stream, NOW)
    return [a.met for a in completeness.ask(engine.site(), stream, buckets, NOW).values()]


def test_the_edges_are_literals_of_each_engine(engine):
    kinds = {"t": "zoned", "d": "date", "ok": "boolean"}
    # The last second of 2 March in Los Angeles.
    engine.load("loads", kinds, [("2024-03-03 07:59:59+00:00", "2024-03-02", True)])
    column = {name: f'"{name}"' if engine.name == "snowflake" else name for name in kinds}
    t, d, ok = column.values()
    loads = f"FROM {engine.prefix}loads WHERE"
    for query in (
        f"SELECT COUNT(*) > 0 {loads} {t} >= {{start}} AND {t} < '{{end}}'; -- it's {{end}}",
        f"SELECT {ok} {loads} {d} = DATE '{{start}}' AND '{{a}}' <> '{{}}'",
        f"WITH l AS (SELECT {t} {loads} {t} < TIMESTAMP '{{end}}') "
        f"SELECT MAX({t}) >= {{start}} AS done FROM l",
    ):
        assert met(engine, query, timezone="America/Los_Angeles") == [False, True, False], query
    with pytest.raises(ConfigError, match="must return one boolean"):
        met(engine, "SELECT 7 AS n")


@pytest.mark.parametrize(
    "query,words",
    [
        ("SELECT 1", "returns INTEGER"),
        ("SELECT 'yes' WHERE false", "returns VARCHAR"),
        ("SELECT true, true", "returns 2 columns"),
        ("SELECT true FROM range(1000)", "returns several rows"),
    ],
)
def test_anything_but_one_boolean_is_refused(duckdb, query, words):
    duckdb.run("CREATE TABLE t (ts TIMESTAMP)")
    with pytest.raises(ConfigError, match=f"^complete_when.query {words}. It must return one"):
        met(duckdb, query)


def test_many_buckets_take_few_statements_and_old_ones_none(duckdb, monkeypatch):
    duckdb.run("CREATE TABLE t (ts TIMESTAMP)")
    sent, fetch = [], Warehouse.fetch
    monkeypatch.setattr(Warehouse, "fetch", lambda own, sql: sent.append(sql) or fetch(own, sql))
    monkeypatch.setattr(completeness, "MOST_QUERIED", 119)
    assert met(duckdb, "SELECT {start} < {end}", 500) == [True] * 120
    assert len(sent) == 3
    assert met(duckdb, "SELECT true", 100) == [True] * 100
    assert len(sent) == 4


def test_the_cost_guard_counts_all_the_statements(duckdb, monkeypatch):
    duckdb.run("CREATE TABLE t (ts TIMESTAMP)")
    kind = duckdb.site().connection("wh").engine
    monkeypatch.setattr(kind, "in_process", False)
    monkeypatch.setattr(kind, "estimate", lambda *_: 600)
    assert len(met(duckdb, "SELECT {start} < {end}", 75, max_bytes=1000)) == 75
    with pytest.raises(SourceError, match=r"complete_when\.query: It would scan about 1,200"):
        met(duckdb, "SELECT {start} < {end}", 100, max_bytes=1000)
