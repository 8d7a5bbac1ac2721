"""A small shop whose console the tests visit."""

import json
import re
import subprocess
from contextlib import contextmanager

from fastapi.testclient import TestClient

from tidegate import Client
from tidegate.console.app import create_app

NOW = "2024-03-01T12:00:00Z"
EDITOR, HALF, READER = (f"{name}-0123456789abcdef" for name in ("editor", "half", "reader"))
TOKENS = [
    {"name": "ops", "token": EDITOR, "privileges": ["edit_assertions", "edit_monitors"]},
    {"name": "half", "token": HALF, "privileges": ["edit_monitors"]},
    {"name": "viewer", "token": READER},
]
MARKUP = '</script><img src=x onerror="window.pwned=1">\'&amp;'
FORM = {
    "connection": "db",
    "table": "orders",
    "timestamp": "ts",
    "backfill": "on",
    "start": "2024-02-01",
    "name": "made",
}
RETRY = 'mutation { retryMonitorBackfill(input: {monitorUrn: "urn:li:monitor:%s", hardReset: %s}) }'

_STREAM = {"connection": "db", "timestamp": "ts", "interval": "1d", "history_start": "2024-01-01"}


def open_shop(project, **console):
    """Two kinds of order, each hourly. 2024-02-20 is missing, and `flaky` fails until mended."""
    if not (project.path / "db.duckdb").exists():
        project.sql(
            "CREATE TABLE orders AS SELECT "
            "TIMESTAMPTZ '2024-01-01' + INTERVAL (i // 2) HOUR AS ts, "
            "ts + INTERVAL (20 + i % 2 * 24) HOUR AS arrived, "
            "CASE WHEN i % 2 = 0 THEN 'plain' ELSE ? END AS kind "
            "FROM range(48 * 60) t(i) WHERE ts::DATE != '2024-02-20'",
            MARKUP,
        )
        project.sql(
            "CREATE TABLE outage AS SELECT '<b>offline</b>' AS why; "
            "CREATE VIEW flaky AS FROM orders WHERE "
            "(SELECT count(*) FROM outage WHERE error(why) IS NULL) = 0"
        )
    orders = {"table": "orders", "dimensions": ["kind"], "detect": True}
    streams = {
        "orders": {**_STREAM, **orders, "display_name": "<i>Orders</i>"},
        "late": {**_STREAM, "table": "orders", "arrival_column": "arrived", "history_start": None},
        "broken": {**_STREAM, "table": "flaky"},
    }
    connections = {"db": {"type": "duckdb", "path": "db.duckdb"}}
    project.configure(streams, connections=connections, console=console)


def visit(project, now=NOW):
    app = create_app(Client(project.config, now=now))
    own = {"Origin": "http://127.0.0.1"}
    return TestClient(app, "http://127.0.0.1", headers=own, follow_redirects=False)


@contextmanager
def serving(project, now, *options):
    """Run a real `tidegate serve`, whose address is then `project.url`."""
    process = project.spawn("serve", "--port", 0, *options, now=now, stderr=subprocess.PIPE)
    try:
        project.url = re.search(r"http://\S+", process.stderr.readline())[0]
        yield
        process.terminate()
        log = process.communicate(timeout=60)[1]
        assert process.returncode == 0 and "Traceback" not in log and EDITOR not in log, log
    finally:
        process.kill()


def mend(project):
    project.sql("DELETE FROM outage")


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def plots(html):
    found = re.findall(r'<script type="application/json">(.*?)</script>', html)
    return [json.loads(text) for text in found]
