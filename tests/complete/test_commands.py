"""`complete_when`, through the commands."""

import pytest

from tests.events.support import read_from

DAY = "2024-03-01"
MARKED = {"path": "d/dt=%Y-%m-%d/h=%H/*.csv", "complete_when": {"marker": "_SUCCESS"}}


def at(clock):
    return f"{DAY}T{clock}:00Z"


def part(project, hour, rows, name="a"):
    project.write(f"d/dt={DAY}/h={hour:02}/{name}.csv", "ts", *[at(f"{hour:02}:30")] * rows)


def mark(project, hour):
    project.write(f"d/dt={DAY}/h={hour:02}/_SUCCESS")


def ledger(project):
    return [(b["state"], b["rows"], b["partial"]) for b in project.rows("buckets", "s")]


def start(project, **settings):
    """Create the stream, whose first bucket is then that of 10:00."""
    project.stream(**settings)
    project.collect(at("11:00"))


def test_a_bucket_waits_for_its_marker_and_holds_later_ones(project):
    part(project, 10, 2)
    start(project, **MARKED, backfill_policy=2)
    part(project, 11, 5)
    mark(project, 11)
    project.collect(at("12:00"))
    assert ledger(project) == [("waiting", 2, False), ("held", 5, False)]
    reason = project.rows("buckets", "s")[0]["reason"]
    assert f"there is no marker {project.path}/d/dt={DAY}/h=10/_SUCCESS" in reason
    assert project.values() == []

    part(project, 10, 6, "b")
    mark(project, 10)
    mark(project, 12)
    project.collect(at("13:00"))
    # An empty bucket with its marker has nothing to wait for.
    assert ledger(project) == [("collected", 8, False), ("collected", 5, False), ("gap", 0, False)]


def test_a_partial_bucket_is_marked_in_the_listing_and_in_its_alerts(project, receiver):
    part(project, 10, 2)
    stream = {**MARKED, "timestamp": "ts", "interval": "1h", "detect": {"min": 5}}
    sink = {"type": "webhook", "url": receiver.url, "overdue_after": "10m"}
    project.configure({"s": stream}, sinks=[sink])
    project.collect(at("11:15"))
    assert [alert["type"] for alert in receiver.json()] == ["overdue"]
    assert "is not complete" in receiver.json()[0]["text"]
    project.collect(at("12:00"))
    bucket = project.rows("buckets", "s")[0]
    assert (bucket["state"], bucket["partial"]) == ("collected", True)
    assert "it is partial: there is no marker" in bucket["reason"]
    alerts = {alert["type"]: alert for alert in receiver.json()[1:]}
    assert alerts.keys() == {"partial", "anomaly"}
    assert all(alert["partial"] and "partial" in alert["text"] for alert in alerts.values())
    assert project.status(now=at("12:00"))["incomplete"] == 1


def test_a_backfill_marks_old_buckets_and_leaves_its_tail_waiting(project, work):
    for hour in (7, 8, 9, 10):
        part(project, hour, 1)
    mark(project, 7)
    mark(project, 9)
    work.before_part = lambda _: mark(project, 10)
    project.stream(**MARKED, history_start=f"{DAY}T07:00")
    project.run("backfill", now=at("11:10"))
    whole = ("collected", 1, False)
    assert ledger(project) == [whole, ("collected", 1, True), whole, ("waiting", 1, False)]
    project.collect(at("11:20"))
    assert ledger(project)[-1] == whole


def test_a_marker_closes_a_bucket_before_its_window_ends(project):
    part(project, 10, 3)
    mark(project, 9)
    mark(project, 10)
    start(
        project,
        **MARKED | {"complete_when": {"marker": "_SUCCESS", "close_early": True}},
        delay="1h",
    )
    assert project.values() == [(at("10:00"), 3)]
    assert "even before its delay is over" in project.run("plan", now=at("11:00")).out


@pytest.mark.parametrize("command", [("plan",), ("collect", "--once")])
def test_a_query_with_no_boolean_stops_a_stream_at_once(project, command):
    project.sql("CREATE TABLE rows (ts TIMESTAMP)")
    project.stream(connection="db", complete_when={"query": "SELECT COUNT(*) FROM rows"})
    ran = project.run(*command, now=at("11:00"), status=2)
    assert "complete_when.query returns BIGINT. It must return one boolean" in ran.err


def test_messages_go_on_filling_a_bucket_that_has_too_few(project, kafka):
    read_from(project, kafka, complete_when={"rows": 3})
    kafka.send("10:10", "10:20")
    project.collect(at("11:00"))
    assert ledger(project) == [("waiting", 2, False)]
    kafka.send("10:30")
    project.collect(at("11:10"))
    assert project.values() == [(at("10:00"), 3)]
