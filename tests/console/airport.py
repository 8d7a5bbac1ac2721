"""Streams in New York and Kolkata around the night on which New York repeated an hour."""

NOW = "2024-11-05T17:15:00Z"
LONG = "https://example.com/" + "section/" * 30
JFK, LGA = '{"carrier":"B6","origin":"JFK"}', '{"carrier":"AA","origin":"LGA"}'
FILE = "departures_of_every_terminal_by_the_hour.csv"

_HOURLY = {"connection": "db", "table": "legs", "timestamp": "ts", "interval": "1h"}
_NEW_YORK = {**_HOURLY, "timezone": "America/New_York"}
_SHORT = {**_HOURLY, "history_start": "2024-11-02"}
_STREAMS = {
    "flights": {
        **_NEW_YORK,
        "history_start": "2024-10-15",
        "dimensions": ["origin", "carrier"],
        "metrics": ["row_count", "mean(rate)", "mean(tiny)"],
        "detect": True,
    },
    "kolkata": {**_SHORT, "timezone": "Asia/Kolkata", "arrival_column": "arrived"},
    "windowed": {**_SHORT, "table": "paused", "window": "6h"},
    "nights": {**_HOURLY, "table": "days", "history_start": "2023-11-06", "max_lookback": "400d"},
    "unread": {
        "path": f"private/{FILE}",
        "timestamp": "ts",
        "interval": "1d",
        "history_start": "9d",
    },
    "stopped": {**_HOURLY, "interval": "1d"},
    "early": {
        **_NEW_YORK,
        "table": "orders",
        "history_start": "2024-10-26",
        "arrival_column": "arrived",
        "delay": "3h",
        "early": ["15m", "1h"],
    },
    "partial": {**_SHORT, "complete_when": {"rows": 30}},
}

_TABLES = f"""
CREATE TABLE legs AS
SELECT ts, ts + INTERVAL (n * 25 + hour % 7) MINUTE AS arrived, origin, carrier,
    1.081 + hour * 7 % 5 * 0.00002
        + (origin = 'JFK' AND ts = '2024-11-04 15:00')::INT * 0.0004 AS rate,
    0.0000734 AS tiny
FROM (SELECT hour, TIMESTAMPTZ '2024-10-15' + INTERVAL (hour) HOUR AS ts FROM range(521) t(hour)),
    (VALUES ('JFK', 'B6', 12), ('LGA', 'AA', 10), ('São Paulo', 'LA', 8),
        ('{LONG}north', 'X', 1), ('{LONG}south', 'X', 1)) s(origin, carrier, size),
    range(12) r(n)
WHERE n < size AND ts != '2024-11-03 05:00' AND NOT (origin = 'LGA' AND ts = '2024-11-02 16:00');
CREATE VIEW paused AS FROM legs WHERE ts < '2024-11-03 12:00' OR ts >= '2024-11-03 18:00';
CREATE VIEW days AS
FROM range(TIMESTAMPTZ '2023-11-06', TIMESTAMPTZ '2024-11-06', INTERVAL 1 HOUR) t(ts)
WHERE hour(ts AT TIME ZONE 'UTC') >= 5;
CREATE TABLE all_orders AS
SELECT TIMESTAMPTZ '2024-10-26' + INTERVAL (hour) HOUR AS ts,
    ts + INTERVAL (30 + n * 2 + hash(hour, n) % 20) MINUTE AS arrived
FROM range(258) t(hour), range(90) r(n) WHERE n < 60 + hash(hour) % 20;
CREATE VIEW orders AS FROM all_orders WHERE arrived <= '{NOW}';
"""


def open_airport(project):
    """Of `flights`, one hour is a gap, LGA lacks another, JFK's rate is once a little high, and
    the hour from 09:00 on 2024-11-01 was repaired from 12 flights of JFK to 11."""
    project.sql(_TABLES)
    project.configure(_STREAMS, connections={"db": {"type": "duckdb", "path": "db.duckdb"}})
    project.run("collect", "stopped", "--once", now="2011-11-01T00:00:00Z")
    project.run("backfill", *(name for name in _STREAMS if name != "stopped"), now=NOW, status=1)
    project.run("collect", "early", "--once", now=NOW)
    project.sql("DELETE FROM legs WHERE ts = '2024-11-01 13:00' AND arrived > '2024-11-01 17:30'")
    day = "--since", "2024-11-01", "--until", "2024-11-02"
    project.run("audit", "flights", *day, "--repair", now=NOW)
    project.run("report", "--output", project.path / "report.html", now=NOW)
