"""No failure looks healthy: `status`, the console, `/metrics` and a webhook all tell of it."""

import html
import signal
import subprocess
import threading
import time
from datetime import UTC, datetime, timedelta

import boto3
import psycopg
import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from tests.runners.support import until
from tests.support import servers
from tidegate import Client
from tidegate.client.project import Project
from tidegate.clock import iso, parse_instant
from tidegate.console import server
from tidegate.console.app import create_app
from tidegate.console.spelling import prose
from tidegate.sources.files.source import FileSource
from tidegate.steps import silence
from tidegate.store import streaming_jobs

START = datetime(2024, 3, 1, tzinfo=UTC)


def hour(n):
    return (START + timedelta(hours=n)).isoformat()


def rows_at(project, hours, name="rows.csv"):
    project.write(name, "ts,v", *(f"{hour(n)},1" for n in hours))


def configure(project, receiver, sections=None, **settings):
    usual = {} if "table" in settings else {"path": "rows.csv"}
    stream = {**usual, "timestamp": "ts", "interval": "1h", **settings}
    sinks = [{"type": "webhook", "url": receiver.url}]
    project.configure({"s": stream}, sinks=sinks, **(sections or {}))


def shown(project, now, stream="s"):
    """Return a stream's row of `status`, having checked that the console and `/metrics` agree."""
    status = project.status(stream, now=now)
    web = TestClient(create_app(Client(project.config, now=now)), "http://127.0.0.1")
    samples = [
        sample
        for family in text_string_to_metric_families(web.get("/metrics").text)
        for sample in family.samples
        if sample.labels["stream"] == stream and sample.value
    ]
    assert [s.labels["health"] for s in samples if s.name == "tidegate_health"] == [
        status["health"]
    ]
    kinds = [s.labels["kind"] for s in samples if s.name == "tidegate_problem"]
    assert kinds == (status["problems"] or "").split()
    assert not kinds or any(s.name == "tidegate_needs_attention" for s in samples)
    for page in ("/", f"/streams/{stream}"):
        text = html.unescape(web.get(page).text)
        assert f">{status['health']}</span>" in text
        for field in ("error", "warning"):
            laid_out = prose(status[field] or "", "UTC").striptags()
            assert laid_out[:60] in text.replace("<code>", "").replace("</code>", "")
    return status


def alerts(receiver, of_type):
    sent = [each for alert in receiver.json() for each in alert.get("alerts", [alert])]
    return [alert for alert in sent if alert["type"] == of_type]


@pytest.mark.parametrize(
    ("loss", "named"),
    [("DROP TABLE orders", "orders"), ("ALTER TABLE orders DROP amount", "amount"), (None, "rows")],
)
def test_a_lost_table_column_or_file_alerts_by_the_first_overdue_bucket(
    project, receiver, loss, named
):
    if loss:
        project.sql(
            "CREATE TABLE orders AS SELECT TIMESTAMPTZ '2024-03-01' + INTERVAL (i) DAY AS ts, "
            "1 AS amount FROM range(20) t(i)"
        )
        sections = {"connections": {"db": {"type": "duckdb", "path": "db.duckdb"}}}
        source = {"connection": "db", "table": "orders", "metrics": ["sum(amount)"]}
        configure(project, receiver, sections, interval="1d", **source)
    else:
        rows_at(project, range(0, 480, 24))
        configure(project, receiver, interval="1d")
    project.collect(hour(24))
    project.collect(hour(48))
    assert shown(project, hour(48))["health"] == "healthy" and not receiver.json()

    project.sql(loss) if loss else (project.path / "rows.csv").unlink()
    project.collect(hour(72), status=1)
    status = shown(project, hour(72))
    assert status["health"] == "failing" and named in status["error"]

    project.collect(hour(96), status=1)
    (alert,) = receiver.json()
    assert (alert["type"], alert["start"]) == ("overdue", "2024-03-03T00:00:00Z")
    assert named in alert["text"]
    project.collect(hour(120), status=1)
    assert len(receiver.json()) == 1


def test_a_source_that_dried_up_needs_attention_until_rows_come(project, receiver):
    rows_at(project, range(24))
    configure(project, receiver, history_start=hour(0))
    project.collect(hour(24))
    assert shown(project, hour(24))["health"] == "healthy"

    project.collect(hour(24 + 93))
    status = shown(project, hour(24 + 93))
    assert (status["health"], status["problems"]) == ("warning", "dry")
    assert "since 2024-03-02T00:00:00Z: 92 bucket(s)" in status["warning"]
    assert (len(alerts(receiver, "gap")), status["waiting"]) == (92, 1)

    rows_at(project, [*range(24), 117])
    project.collect(hour(118))
    assert shown(project, hour(118))["health"] == "healthy"


def test_empty_buckets_are_normal_where_the_file_says_so(project, receiver):
    rows_at(project, range(24))
    configure(project, receiver, history_start=hour(0), allow_empty=True)
    project.collect(hour(24))
    project.collect(hour(117))
    assert shown(project, hour(117))["health"] == "healthy" and not receiver.json()


def test_empty_nights_are_normal_for_a_shop_that_has_always_had_them(project, receiver):
    rows_at(project, [n for n in range(24 * 7) if 9 <= n % 24 < 18])
    configure(project, receiver, history_start=hour(0))
    project.collect(hour(24 * 7 + 8))
    assert shown(project, hour(24 * 7 + 8))["health"] == "healthy"
    project.collect(hour(24 * 8 + 8))
    assert shown(project, hour(24 * 8 + 8))["problems"] == "dry"


def test_a_bucket_that_waits_past_its_give_up_means_that_no_collector_runs(project, receiver):
    rows_at(project, range(3))
    configure(project, receiver, backfill_policy=24)
    project.collect(hour(3))
    project.collect(hour(6))
    assert shown(project, hour(6))["health"] == "waiting"

    status = shown(project, hour(4 + 25 + 9))

    assert (status["health"], status["problems"]) == ("behind", "stopped")
    assert "No collector has run for it since 2024-03-01T06:00:00Z" in status["warning"]


def test_the_console_sends_the_alert_that_a_stopped_collector_cannot(
    project, receiver, monkeypatch
):
    rows_at(project, range(3))
    configure(project, receiver)
    project.collect(hour(3))
    monkeypatch.setattr(server, "_ALARM_SECONDS", 0)

    class OneRound(threading.Event):
        def wait(self, timeout=None):
            ended = self.is_set()
            self.set()
            return ended

    for minutes, told in ((0, 0), (16, 1), (60, 1)):
        server._raise_alarms(Project(project.config, hour(9 + minutes / 60)), OneRound())
        assert [alert["kind"] for alert in alerts(receiver, "health")] == ["stopped"] * told
    assert project.states()[-1][0] == "2024-03-01T02:00:00Z"


def test_a_stream_that_a_running_job_does_not_know_says_that_nothing_collects_it(project):
    rows_at(project, range(3))
    project.stream()
    store = Project(project.config).store(create=True)
    streaming_jobs.add(
        store, "k", "live", branches=[], named=[], event_streams={}, start_seconds=600
    )

    status = shown(project, None)

    assert (status["health"], status["problems"]) == ("failing", "streaming")
    assert "Nothing is collecting it" in status["error"] and "Launch" in status["error"]


def test_settings_that_were_refused_are_an_error_and_an_alert(project, receiver):
    rows_at(project, range(9))
    configure(project, receiver)
    project.collect(hour(3))

    configure(project, receiver, metrics=["row_count", "sum(nope)"])
    project.collect(hour(4), status=2)

    status = shown(project, hour(4))
    assert (status["health"], status["problems"]) == ("failing", "settings")
    assert "nope" in status["error"] and status["published_until"] == "2024-03-01T03:00:00Z"
    assert ["nope" in alert["text"] for alert in alerts(receiver, "health")] == [True]

    configure(project, receiver)
    project.collect(hour(5))
    assert shown(project, hour(5))["health"] == "healthy"


def test_settings_that_no_collector_has_taken_up_are_a_warning(project, receiver):
    rows_at(project, range(9))
    configure(project, receiver)
    project.collect(hour(3))
    configure(project, receiver, backfill_policy=2)
    assert shown(project, hour(3))["problems"] == "unapplied"
    project.collect(hour(3))
    assert shown(project, hour(3))["health"] == "healthy"


def test_a_cursor_ahead_of_the_clock_warns_at_once_and_then_is_an_error(project, receiver):
    today = int(time.time()) // 86400 * 86400
    project.write("rows.csv", "ts", iso(today - 1))
    configure(project, receiver, interval="1d")
    project.collect(None)

    assert "ahead of the clock" in project.collect(iso(today + 60 * 86400)).err

    assert "tidegate rewind s" in project.collect(None, status=1).err
    status = shown(project, None)
    assert (status["health"], status["problems"]) == ("failing", "clock")
    assert [alert["kind"] for alert in alerts(receiver, "health")] == ["clock"]


def test_a_source_that_hangs_when_its_stream_is_new_delays_no_other(project, monkeypatch):
    for name in ("hung", "free"):
        rows_at(project, range(3), f"{name}.csv")
    usual = {"timestamp": "ts", "interval": "1h"}
    project.configure({name: {**usual, "path": f"{name}.csv"} for name in ("hung", "free")})
    check, released = FileSource.check, threading.Event()

    def hanging(source):
        return released.wait() if source.stream.name == "hung" else check(source)

    monkeypatch.setattr(FileSource, "check", hanging)
    monkeypatch.setattr(silence, "LEAST_PATIENCE", 3)
    try:
        project.collect(hour(3))
    finally:
        released.set()
    assert project.values("free") == [("2024-03-01T02:00:00Z", 1)]


def test_a_locked_table_delays_only_its_own_stream_and_sigterm_still_ends_the_collector(
    project, postgres_url
):
    began = int(time.time())
    project.write("rows.csv", "ts", *(iso(began + n) for n in range(-10, 900)))
    with psycopg.connect(postgres_url) as db:
        for table in ("locked", "free"):
            db.execute(
                f"CREATE TABLE {table} AS SELECT now() + n * interval '1s' AS ts "
                "FROM generate_series(-10, 900) n"
            )
    usual = {"timestamp": "ts", "interval": "2s"}
    streams = {name: {**usual, "connection": "db", "table": name} for name in ("locked", "free")}
    project.configure(
        {**streams, "file": {**usual, "path": "rows.csv"}},
        connections={"db": {"type": "postgres", "url": postgres_url}},
    )

    def reach(instant, *names):
        ends = [project.status(name)["published_until"] for name in names]
        return all(end and parse_instant(end) >= instant for end in ends)

    collector = project.spawn("collect", stderr=subprocess.DEVNULL)
    try:
        until(lambda: reach(began, "locked", "free", "file"), "the first points")
        with psycopg.connect(postgres_url) as db:
            db.execute("LOCK TABLE locked")
            until(lambda: project.status("locked")["error"], "the error")
            soon = time.time() + 4
            until(lambda: reach(soon, "free", "file"), "the other streams")
            status = project.status("locked")
            assert status["health"] == "failing" and "locked" in status["error"]
            assert not reach(soon, "locked")
            assert [project.status(name)["error"] for name in ("free", "file")] == [None, None]
            collector.send_signal(signal.SIGTERM)
            assert collector.wait(60) == 0
    finally:
        collector.kill()
    project.collect(None)
    assert reach(soon, "locked") and {value for _, value in project.values("locked")} == {2}


def test_a_bucket_that_freezes_delays_only_its_own_stream_and_not_sigterm(project, s3, monkeypatch):
    began = int(time.time())
    project.write("rows.csv", "ts", *(iso(began + n) for n in range(-10, 900)))
    paths = {"far": "s3://lake/rows.csv", "near": "rows.csv"}
    project.configure(
        {name: {"path": path, "timestamp": "ts", "interval": "2s"} for name, path in paths.items()}
    )
    with servers.S3() as own:
        monkeypatch.setenv("AWS_ENDPOINT_URL", own.url)
        client = boto3.Session().client("s3")
        client.create_bucket(Bucket="lake")
        client.upload_file(str(project.path / "rows.csv"), "lake", "rows.csv")
        collector = project.spawn("collect", stderr=subprocess.DEVNULL)
        try:
            until(lambda: project.values("far") and project.values("near"), "the first points")
            own.process.send_signal(signal.SIGSTOP)
            until(lambda: project.status("far")["error"], "the error")
            far, near = (len(project.values(name)) for name in paths)
            until(lambda: project.values("near")[near + 1 :], "the other stream")
            assert len(project.values("far")) == far
            assert [project.status(name)["health"] for name in paths] == ["failing", "healthy"]
            collector.send_signal(signal.SIGTERM)
            assert collector.wait(60) == 0
        finally:
            collector.kill()
            own.process.send_signal(signal.SIGCONT)
        project.collect(None)
    values = [value for _, value in project.values("far")]
    assert len(values) > far and set(values) == {2}
