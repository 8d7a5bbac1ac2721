"""A store with an incident of each sort. Most of its streams count Kolkata's days."""

from tests.console.support import MARKUP, TOKENS
from tests.incidents.rig import after, day
from tests.incidents.test_early import HALF, Early

NOW = f"{day(4)}T02:00Z"
FEEDS = ["feed_a", "feed_b", "feed_c", "feed_d"]
DE = '{"country":"DE"}'

_STOPS = {"where": f"ts < '{day(2)}'", "detect": False}
_OWN = {
    "orders": {
        "dimensions": ["country"],
        "metrics": ["min(n)", "row_count"],
        "display_name": f"Orders {MARKUP}",
        "tags": ["sales"],
    },
    "refunds": {**_STOPS, "tags": ["sales", "money"]},
    "gone": _STOPS,
    "calm": {"display_name": "São Paulo", "where": "country = 'US'"},
    **{name: {"table": "feed", "detect": False} for name in FEEDS},
}


class Depot(Early):
    spares = 0

    def configure(self):
        usual = {"connection": "db", "table": "t", "timestamp": "ts", "interval": "1d"}
        early = {**usual, **self.settings, "timezone": "Asia/Kolkata", "timestamp_timezone": "UTC"}
        plain = {key: value for key, value in early.items() if key not in ("early", "delay")}
        streams = {name: plain | _OWN[name] for name in self.names}
        # Too many for a page, and never run, so they cost nothing.
        streams |= {f"spare_{n:02}": plain | {"tags": ["spare"]} for n in range(self.spares)}
        self.folder.configure(
            {"s": early | {"timezone": "UTC"}, **streams},
            connections={"db": {"type": "duckdb", "path": "db.duckdb", "retries": 0}},
            console={"tokens": TOKENS},
        )

    def load(self, days):
        super().load(days)
        self.folder.sql("CREATE TABLE feed AS FROM t")


def open_depot(project):
    """Return the ids of the incidents, by their first stream.

    `orders` has lost most of DE, `refunds` and `gone` have stopped, the feeds' table has gone,
    and `s`, which is in UTC, has an early warning.
    """
    depot = Depot(project, {3: {"US": 61, "DE": 8}}, names=_OWN)
    depot.collect(1, 2)
    project.sql("DROP TABLE feed")
    depot.collect(3)
    depot.guess(3, HALF)
    depot.names.remove("gone")
    depot.spares = 60
    depot.configure()
    project.run("drop", "gone", "--yes", now=after(3))
    ids = {min(incident.streams): incident.id for incident in depot.incidents()}
    depot.store.close()
    return ids
