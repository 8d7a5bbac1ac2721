import json
import time
import uuid

import pytest
import requests

from tests.sinks.support import Killed, Rig, kill_after
from tests.sinks.test_estimates import bear_out, warn
from tidegate.clock import parse_instant
from tidegate.sinks.alertmanager import AlertmanagerSinkConfig
from tidegate.sinks.http import Endpoint

DAY = 86_400


class Paged(Rig):
    """Its label `test` tells its alerts from those of other tests."""

    def __init__(self, folder, url, **settings):
        self.url, self.mark = url, uuid.uuid4().hex
        sink = {"type": "alertmanager", "url": url, "labels": {"test": self.mark}, **settings}
        super().__init__(folder, sink, console={"url": "http://gate.example.com"})

    def firing(self):
        mine = {"filter": f'test="{self.mark}"'}
        return requests.get(f"{self.url}/api/v2/alerts", mine, timeout=30).json()

    def severities(self):
        return [alert["labels"]["severity"] for alert in self.firing()]


def notified(receiver, count):
    deadline = time.monotonic() + 60
    while len(receiver.accepted) < count and time.monotonic() < deadline:
        time.sleep(0.02)
    alerts = [alert for post in receiver.json() for alert in post["alerts"]]
    return [(a["labels"]["incident"], a["status"], a["annotations"]["summary"]) for a in alerts]


def test_a_receiver_is_notified_once_of_each_end_despite_repeats_and_a_restart(
    tmp_path, own_alertmanager, receiver
):
    rig = Paged(tmp_path, own_alertmanager.url)
    rig.open()
    rig.deliver_cleanly()
    notified(receiver, 1)
    rig.deliver_cleanly(at_once=True)
    # A second incident shows that the first one's repeat has had its turn.
    rig.open(summary="Another.")
    rig.deliver_cleanly()
    notified(receiver, 2)
    rig.resolve(2)
    rig.deliver_cleanly()
    notified(receiver, 3)

    own_alertmanager.stop()
    assert "Could not reach" in rig.deliver(at_once=True)[0].error
    own_alertmanager.start()
    assert rig.firing() == []
    rig.deliver_cleanly()
    assert rig.severities() == ["warning"]
    rig.resolve(1)
    rig.deliver_cleanly()
    assert notified(receiver, 4) == [
        ("1", "firing", "orders: Too few."),
        ("2", "firing", "orders: Another."),
        ("2", "resolved", "orders: Another."),
        ("1", "resolved", "orders: Too few."),
    ]
    assert (rig.firing(), rig.behind(at_once=True)) == ([], set())


def test_a_receiver_can_tell_a_confirmed_warning_from_a_withdrawn_one(
    tmp_path, own_alertmanager, receiver
):
    rig = Paged(tmp_path, own_alertmanager.url)
    real, false = warn(rig), warn(rig)
    rig.deliver_cleanly()
    assert [alert["labels"]["provisional"] for alert in rig.firing()] == ["true", "true"]
    notified(receiver, 2)
    bear_out(rig, real)
    rig.change(false, "withdrawn", "All came.", resolved=rig.now)
    rig.deliver_cleanly()
    assert sorted(notified(receiver, 5)[2:]) == [
        ("1", "firing", "orders: Too few."),
        ("1", "resolved", "Confirmed. orders: Too few."),
        ("2", "resolved", "Withdrawn. All came. orders: Early warning."),
    ]
    assert [alert["labels"].get("provisional") for alert in rig.firing()] == [None]


def test_an_alert_keeps_its_start_and_holds_any_text(tmp_path, alertmanager):
    rig = Paged(tmp_path, alertmanager)
    rig.add(tags=['a,"b"\n{{c}}', "größe"])
    cause = {"dimensions": {"shop.id": "<!channel>"}, "share": 0.5}
    rig.open(summary="<http://127.0.0.1|x> " + "y" * 9000, causes=[cause])
    rig.deliver_cleanly()
    (alert,) = rig.firing()
    assert len(alert["labels"].pop("store")) == 8
    assert alert["labels"] == {
        "alertname": "TidegateIncident",
        "incident": "1",
        "stream": "orders",
        "kind": "anomaly",
        "severity": "warning",
        "tags": ',a_"b" {{c}},größe,',
        "test": rig.mark,
    }
    summary = alert["annotations"]["summary"]
    assert (len(summary), "<h" in summary) == (1000, False)
    assert alert["annotations"]["causes"] == 'shop.id="< !channel>" (50%)'
    assert alert["startsAt"].startswith("2024-03-01T00:00:00")
    assert alert["generatorURL"] == "http://gate.example.com/incidents/1"


def test_a_changed_severity_leaves_no_old_alert_even_after_a_kill(
    tmp_path, alertmanager, monkeypatch
):
    rig = Paged(tmp_path, alertmanager)
    rig.open()
    kill_after(monkeypatch, Endpoint, "post")
    with pytest.raises(Killed):
        rig.deliver()
    assert rig.severities() == ["warning"]
    rig.change(1, "raised", severity="critical")
    rig.deliver_cleanly()
    assert rig.severities() == ["critical"]
    rig.resolve(1)
    rig.deliver_cleanly()
    assert rig.firing() == []


def test_an_open_incident_that_outgrows_the_filter_does_not_look_resolved(tmp_path, alertmanager):
    rig = Paged(tmp_path, alertmanager, kinds="anomaly")
    rig.open(), rig.open(kind="health")
    rig.deliver_cleanly()
    rig.change(1, "raised", kind="missing")
    rig.deliver_cleanly()
    assert [alert["labels"]["kind"] for alert in rig.firing()] == ["missing"]


def test_a_clock_that_is_set_ahead_still_fires_and_resolves(tmp_path, alertmanager):
    rig = Paged(tmp_path, f"{alertmanager}/api/v2/alerts/")
    rig.url, rig.now = alertmanager, time.time() + 30 * DAY
    rig.open()
    rig.deliver_cleanly()
    assert rig.severities() == ["warning"]
    rig.resolve(1)
    rig.deliver_cleanly()
    assert rig.firing() == []


def test_every_run_repeats_but_not_every_tick(tmp_path, receiver, monkeypatch):
    rig = Paged(tmp_path, receiver.url)
    rig.record()
    rig.deliver_cleanly(at_once=True)
    assert (rig.behind(at_once=True), receiver.requests) == (set(), [])
    rig.open(), rig.open()
    for _ in range(3):
        rig.deliver_cleanly()
    assert (rig.behind(), rig.behind(at_once=True)) == (set(), {"orders"})
    rig.deliver_cleanly(at_once=True)
    later = time.time() + AlertmanagerSinkConfig.repeat_after
    monkeypatch.setattr(time, "time", lambda: later)
    assert rig.behind() == {"orders"}
    rig.deliver_cleanly()
    assert [len(post) for post in receiver.json()] == [2, 2, 2]


@pytest.mark.parametrize(
    ("interval", "setting", "days"),
    [("1h", {}, 4), ("1w", {}, 28), ("1w", {"expire_after": "2d"}, 2)],
)
def test_an_alert_outlasts_several_runs(interval, setting, days, tmp_path, receiver):
    rig = Paged(tmp_path, receiver.url, **setting)
    rig.add(interval=interval)
    rig.open()
    rig.deliver_cleanly()
    ((alert,),) = receiver.json()
    assert round((parse_instant(alert["endsAt"]) - time.time()) / DAY) == days


def test_what_came_and_went_between_posts_fires_briefly_unless_it_was_dismissed(tmp_path, receiver):
    rig = Paged(tmp_path, receiver.url)
    rig.open(), rig.open()
    receiver.answer = lambda body: 503
    assert rig.deliver()[0].error
    rig.resolve(1), rig.resolve(2, verdict="dismissed")
    receiver.answer = lambda body: 200
    rig.deliver_cleanly()
    ((over, dismissed),) = receiver.json()
    assert over["annotations"]["resolved"] == "2024-03-01T00:00:00Z"
    assert parse_instant(over["endsAt"]) - parse_instant(dismissed["endsAt"]) == 300
    assert rig.behind(at_once=True) == set()


def test_credentials_stay_secret(tmp_path, receiver, monkeypatch):
    monkeypatch.setenv("TOKEN", "a-long-bearer-token")
    url = receiver.url.replace("//", "//me:a-long-password@")
    rig = Paged(tmp_path, url, headers={"X-Key": "${TOKEN}"})
    receiver.answer = lambda body: (401, "Bad a-long-bearer-token or a-long-password", {})
    rig.open()
    (outcome,) = rig.deliver()
    assert "answered 401" in outcome.error
    assert receiver.requests[0]["X-Key"] == "a-long-bearer-token"
    assert "a-long" not in json.dumps([outcome.sink, outcome.error, rig.errors()])
