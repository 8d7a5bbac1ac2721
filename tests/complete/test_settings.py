import pytest

from tidegate.config.file import parse_config
from tidegate.errors import ConfigError

CONNECTIONS = {
    "db": {"type": "duckdb", "path": "db.duckdb"},
    "bus": {"type": "kafka", "bootstrap_servers": ["127.0.0.1:9"]},
    "gcp": {"type": "pubsub", "project": "p"},
}
FILES, TABLE = {"path": "*.csv", "timestamp": "ts"}, {"connection": "db", "table": "t"}
TABLE["timestamp"] = "ts"
KAFKA = {"connection": "bus", "topic": "t"}
MARKER, QUERY = {"marker": "_SUCCESS"}, {"query": "SELECT true"}


def streams(defaults=None, **own):
    own = {name: {"interval": "1h", **settings} for name, settings in own.items()}
    document = {"connections": CONNECTIONS, "defaults": defaults or {}, "streams": own}
    return parse_config(document, "/").streams


@pytest.mark.parametrize(
    "source,condition,words",
    [
        (TABLE, MARKER, "has no path"),
        (FILES, QUERY, "needs a database"),
        (FILES, {**QUERY, "connection": "dv"}, "no connection 'dv'"),
        (FILES, {**QUERY, "connection": "bus"}, "runs no SQL"),
        (FILES, "_SUCCESS", "Give a marker, rows or a query"),
        (FILES, {}, "Give a marker, rows or a query"),
        (FILES, {"markers": "x"}, "Did you mean 'marker'"),
        (FILES, {**MARKER, "rows": 5}, "not both"),
        (FILES, {"marker": "done/"}, "is a folder"),
        *((FILES, {"rows": rows}, "whole number above 0") for rows in (0, -1, 1.5, True, "many")),
        (FILES, {"rows": 5, "close_early": True}, "needs a marker or a query"),
        ({**FILES, "wait": "5m"}, {**MARKER, "close_early": True}, "cannot go with wait"),
        ({**FILES, "files": "last_dump"}, MARKER, "a dump has rows of any"),
        ({"path": "*.csv", "snapshot": True}, MARKER, "A snapshot takes no complete_when"),
        ({"connection": "gcp", "subscription": "s"}, {"rows": 5}, "may be pushed"),
        (KAFKA, {**QUERY, "connection": "db", "close_early": True}, "tables and files"),
    ],
)
def test_what_cannot_work_gets_one_line(source, condition, words):
    with pytest.raises(ConfigError, match=words) as raised:
        streams(s={**source, "complete_when": condition})
    assert "\n" not in str(raised.value)


def test_a_default_goes_only_to_the_streams_that_can_take_it():
    found = streams({"complete_when": MARKER}, files=FILES, table=TABLE, bus=KAFKA)
    assert [name for name, stream in found.items() if stream.complete_when] == ["files"]


def test_the_store_gives_it_back():
    stream = streams(s={**KAFKA, "complete_when": {"rows": "expected"}})["s"]
    assert stream.changed() == stream
    assert stream.definition()["complete_when"] == {"rows": "expected"}
