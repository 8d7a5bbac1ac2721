"""A webhook with `send: incidents`."""

import json

import pytest
from sqlalchemy import event

from tests.sinks.support import Killed, Rig, hour, kill_after
from tidegate.sinks.http import Endpoint
from tidegate.steps.delivery import targets
from tidegate.store import leases


@pytest.fixture
def hook(receiver):
    return {"type": "webhook", "name": "pager", "url": f"{receiver.url}/hook", "send": "incidents"}


@pytest.fixture
def rig(tmp_path, hook):
    console = {"url": "https://gate.example.com/", "tokens": [{"name": "a", "token": "${UNSET}"}]}
    return Rig(tmp_path, hook, console=console)


def told(receiver):
    return [(post["incident"], post["status"]) for post in receiver.json()]


def test_one_post_on_opening_and_one_on_resolving(rig, receiver):
    rig.add(tags=["shop"])
    causes = [{"dimensions": {"country": "DE"}, "share": 0.93}]
    number = rig.open(causes=causes)
    assert rig.behind() == {"orders"}
    assert rig.deliver_cleanly() == 1
    rig.change(number, "raised", severity="critical")
    assert rig.deliver_cleanly() == 0
    assert rig.behind(at_once=True) == set()
    rig.now = hour(3)
    rig.resolve(number)
    assert rig.deliver_cleanly() == 1
    rig.change(number, "confirmed", verdict="confirmed")
    assert rig.deliver_cleanly() == 0

    opening, resolution = receiver.json()
    assert opening.pop("id") != resolution.pop("id")
    link = "https://gate.example.com/incidents/1"
    assert opening == {
        "type": "incident",
        "status": "opened",
        "provisional": False,
        "incident": 1,
        "stream": "orders",
        "streams": ["orders"],
        "tags": ["shop"],
        "kind": "anomaly",
        "severity": "warning",
        "opened": "2024-03-01T00:00:00Z",
        "resolved": None,
        "resolution": None,
        "summary": "Too few.",
        "causes": causes,
        "link": link,
        "text": "Incident 1 opened (warning): orders: Too few.\n"
        f'Causes: country="DE" (93%)\n{link}',
        "mrkdwn": False,
    }
    assert resolution == opening | {
        "status": "resolved",
        "severity": "critical",
        "resolved": "2024-03-01T03:00:00Z",
        "resolution": "It is back to normal.",
        "text": f"Incident 1 resolved: orders: Too few.\nIt is back to normal.\n{link}",
    }


def test_an_incident_of_many_streams_is_posted_once_and_alerts_never(rig, receiver):
    rig.open(*"abcde")
    rig.live({0: {}}, "a", at=9)
    rig.deliver_cleanly()
    (post,) = receiver.json()
    assert post["text"].startswith("Incident 1 opened (warning): a, b, c and 2 more: ")
    assert post["streams"] == list("abcde")
    assert post["link"] == "https://gate.example.com/incidents/1"
    assert targets.cursor_names(rig.site, rig.record("a").config) == [], "retention would wait"


@pytest.mark.parametrize("taken", range(5))
def test_a_sink_that_was_down_from_the_start_catches_up_in_order(taken, rig, receiver):
    receiver.answer = lambda body: 503
    rig.open()
    assert "answered 503" in rig.deliver()[0].error
    rig.open("other")
    rig.resolve(1)
    rig.open()
    rig.resolve(2)
    receiver.answer = lambda body: 200 if len(receiver.accepted) < taken else 503
    assert rig.deliver()[0].written == taken
    assert "answered 503" in rig.errors()[0]

    receiver.answer = lambda body: 200
    rig.deliver_cleanly()
    assert told(receiver) == [
        *[(1, "opened"), (2, "opened"), (1, "resolved"), (3, "opened"), (2, "resolved")]
    ]
    assert (rig.errors(), rig.errors("other"), rig.behind()) == ([None], [None], set())


def test_a_post_repeated_after_a_kill_has_the_same_id(rig, receiver, monkeypatch):
    rig.open()
    kill_after(monkeypatch, Endpoint, "post")
    with pytest.raises(Killed):
        rig.deliver()
    rig.resolve(1)
    rig.deliver_cleanly()
    first, repeated, resolution = (post["id"] for post in receiver.json())
    assert first == repeated != resolution


def test_a_new_sink_hears_of_open_incidents_only(rig, receiver):
    rig.resolve(rig.open())
    rig.open()
    rig.deliver_cleanly()
    rig.change(1, "repaired")
    rig.deliver_cleanly()
    assert told(receiver) == [(2, "opened")]


def test_an_incident_is_sent_when_it_rises_into_the_filter(rig, hook, receiver):
    rig.configure({**hook, "min_severity": "critical"})
    rig.open(), rig.open()
    assert rig.deliver_cleanly() == 0
    rig.change(2, "raised", severity="critical")
    assert rig.deliver_cleanly() == 1
    rig.resolve(1), rig.resolve(2)
    rig.deliver_cleanly()
    assert told(receiver) == [(2, "opened"), (2, "resolved")]


def test_a_resolution_follows_its_opening_when_the_filter_changes(rig, hook, receiver):
    rig.configure({**hook, "kinds": "anomaly"})
    rig.open(), rig.open(kind="health")
    rig.deliver_cleanly()
    rig.configure({**hook, "kinds": ["health", "check"]})
    assert rig.deliver_cleanly() == 1
    rig.resolve(1)
    rig.deliver_cleanly()
    assert told(receiver) == [(1, "opened"), (2, "opened"), (1, "resolved")]


def test_one_stream_must_fit_both_streams_and_tags(rig, hook, receiver):
    rig.configure({**hook, "streams": ["a", "b"], "tags": ["money"]})
    rig.add("a", tags=["money", "x"]), rig.add("b"), rig.add("c", tags=["money"])
    rig.open("b", "c"), rig.open("c", "a")
    rig.deliver_cleanly()
    assert told(receiver) == [(2, "opened")]


def test_the_resolution_of_the_last_stream_is_sent_after_it_is_dropped(rig, receiver):
    rig.open()
    rig.deliver_cleanly()
    rig.drop()
    rig.resolve(1)
    assert rig.deliver_cleanly() == 1


def test_a_wrong_reference_in_a_filter_is_an_error_and_loses_nothing(rig, hook, monkeypatch):
    rig.configure({**hook, "kinds": "${KINDS}"})
    rig.record()
    monkeypatch.setenv("KINDS", "anomalies")
    assert "'anomalies' is not allowed" in rig.deliver()[0].error
    rig.resolve(rig.open())
    assert rig.deliver()[0].error == rig.errors()[0]
    monkeypatch.setenv("KINDS", "anomaly")
    assert rig.deliver_cleanly() == 2


def test_only_one_process_posts_at_a_time(rig):
    rig.open()
    with leases.holding(rig.store, "sink/pager/"):
        assert rig.deliver_cleanly() == 0
    assert rig.deliver_cleanly() == 1


def test_users_text_cannot_ping_a_channel(rig, receiver):
    value = "<!channel>\n<http://127.0.0.1|click>" + "x" * 5000
    rig.open(summary="<!here> R&D", causes=[{"dimensions": {"shop": value}, "share": 1.0}])
    rig.deliver_cleanly()
    (post,) = receiver.json()
    assert "&lt;!here&gt; R&amp;D" in post["text"]
    assert not set("<>") & set(post["text"]) and len(post["text"]) < 800
    assert post["causes"][0]["dimensions"] == {"shop": value}


def test_the_address_stays_secret(rig, hook, receiver, monkeypatch):
    monkeypatch.setenv("HOOK", f"{receiver.url}/services/T0/very-secret-path")
    rig.configure({"type": "webhook", "url": "${HOOK}", "send": "incidents"})
    receiver.answer = lambda body: (404, "No /services/T0/very-secret-path here", {})
    rig.open()
    (outcome,) = rig.deliver()
    assert "answered 404" in outcome.error
    assert "very-secret" not in json.dumps([outcome.sink, outcome.error, rig.errors()])


def test_a_quiet_tick_costs_the_same_for_any_number_of_streams(rig):
    statements, counts = [], []
    event.listen(rig.store._engine, "before_cursor_execute", lambda *a: statements.append(a[2]))
    for names in ("a", "bcdefg"):
        rig.open(*names)
        rig.deliver_cleanly()
        statements.clear()
        assert rig.behind() == set()
        counts.append(len(statements))
    assert 0 < counts[0] == counts[1]
