import json

import pytest

from tests.incidents.rig import Shop, after, day
from tidegate import Client
from tidegate.console.metrics import exposition

DOUBLE, NOTHING = {"US": 120, "DE": 80}, {}
STOPPED = dict.fromkeys(range(20), NOTHING)


def test_check_gates_and_warns_when_it_cannot_know(project):
    shop = Shop(project, days={1: DOUBLE}, detect=True)
    assert "No live bucket has been read" in shop.run(-1, "check").err
    shop.run(-1, "check", "--strict", status=1)
    assert not (project.path / ".tidegate").exists()
    assert "No live bucket has been read" in shop.backfill().run(-1, "check").err
    shop.collect(0)
    assert shop.run(0, "check", "--strict").err == "No incident is open.\n"
    assert f"{day(1)} is due" in shop.run(1, "check").err
    assert "No collector has run" in shop.run(5, "check").err
    shop.read(shop.project(after(1)))
    assert "yet to be judged" in shop.run(1, "check").err
    shop.collect(1)
    assert "row_count was 200" in shop.run(1, "check", "s", status=1).out

    client = Client(project.config, now=after(1))
    assert not client.check() and client.status("s").open_incidents == 1
    assert b'tidegate_open_incidents{stream="s"} 1.0' in exposition(client.statuses())
    [row] = client.incidents("s").to_pylist()
    assert (row["id"], row["resolved"], json.loads(row["causes"])) == (1, None, [])
    assert client.incident_history(1)["what"].to_pylist() == ["opened"]
    assert len(client.incidents(until=day(1))) == 0


def test_check_warns_of_a_stream_without_bands(project):
    shop = Shop(project, detect=True, history_start=day(-1)).backfill()
    shop.collect(0)
    assert "too little history" in shop.run(0, "check").err


@pytest.mark.parametrize("in_file", [False, True])
def test_a_muted_sale_opens_nothing_and_a_fault_that_outlasts_it_does(project, in_file):
    period = {"mute": [f"{day(0)}..{day(1)}"]} if in_file else {}
    shop = Shop(project, days=dict.fromkeys(range(3), DOUBLE), detect=True, **period).backfill()
    if not in_file:
        shop.run(-1, "mute", "s", "--until", day(2), "--reason", "A sale.")
    assert project.status(now=after(0))["muted_until"] == f"{day(2)}T00:00:00Z"
    assert shop.open_on(0, 1, 2) == [2]
    assert day(2) in shop.incidents()[0].summary


@pytest.mark.parametrize(
    ("rows", "muted_from", "open_on"), [(DOUBLE, 0, []), (NOTHING, 0, []), (DOUBLE, 2, [1, 2])]
)
def test_a_period_written_after_the_page_ends_its_incident(project, rows, muted_from, open_on):
    shop = Shop(project, days=dict.fromkeys(range(5), rows), detect=True).backfill()
    assert shop.open_on(1) == [1]
    shop.configure(mute=[f"{day(muted_from)}..{day(4)}"])
    assert shop.open_on(1, 2, 3) == open_on
    assert project.rows("incidents", "--history", 1)[-1]["detail"] == "Its buckets are muted."


def test_a_mute_resolves_what_is_open_but_for_a_failure_to_collect(project):
    shop = Shop(project, days=STOPPED, checks={"freshness": "1d"}).backfill()
    assert shop.collect(1) == {1: [1]}
    shop.run(1, "mute", "s", "--until", "30d")
    assert shop.collect(3) == {3: []} and "muted until" in shop.run(3, "check").err
    (project.path / "db.duckdb").rename(project.path / "away")
    assert shop.collect(4) == {4: [2]}
    (project.path / "away").rename(project.path / "db.duckdb")
    shop.run(4, "mute", "s", "--end")
    assert shop.collect(5, 8) == {5: [3], 8: [3]}


def test_a_dismissed_anomaly_is_normal_and_a_confirmed_one_stays_open(project):
    shop = Shop(project, days=dict.fromkeys(range(9), DOUBLE), detect=True).backfill()
    shop.collect(0)
    shop.run(0, "confirm", 1)
    assert shop.open_on(1, 4) == [1, 4] and len(project.rows("anomalies")) == 5
    shop.run(4, "dismiss", 1)
    assert shop.open_on(5) == [] and project.rows("anomalies") == []
    assert shop.history() == ["opened", "confirmed", "raised", "dismissed", "resolved"]


def test_a_dismissed_stop_stays_quiet_until_the_next_one(project):
    days = dict.fromkeys([*range(5), 7, 8], NOTHING)
    shop = Shop(project, days=days, checks={"freshness": "1d"}).backfill()
    shop.collect(1)
    shop.run(1, "dismiss", 1)
    assert shop.open_on(3, 5, 6, 8) == [8] and len(shop.incidents()) == 2


@pytest.mark.parametrize("how", ["drop", "disable", "remove", "rewind", "hard reset"])
def test_nothing_leaves_an_incident_open_for_ever(project, receiver, how):
    sink = {"type": "webhook", "url": receiver.url, "send": "incidents"}
    shop = Shop(project, days={1: DOUBLE}, sinks=[sink], detect={"max": 150}).backfill()
    assert shop.open_on(1) == [1]
    if how == "drop":
        shop.run(1, "drop", "s")
    elif how == "rewind":
        shop.run(0, "rewind", "s")
    elif how == "hard reset":
        shop.load({})
        Client(project.config, now=after(1)).retry("s", hard_reset=True, run=False)
        shop.backfill(1)
    else:
        shop.names = ["s"] if how == "disable" else ["other"]
        shop.configure(enabled=False)
        shop.collect(2)
    assert shop.history()[-1] == "resolved" and len(receiver.json()) == 2
    assert [row["stream"] for row in project.rows("incidents")] == ["s"]


@pytest.mark.parametrize("fault", [DOUBLE, NOTHING], ids=["anomaly", "missing"])
@pytest.mark.parametrize("ahead", [2, 6], ids=["open", "resolved"])
def test_a_fault_that_a_rewind_took_back_opens_an_incident_when_it_is_due(project, fault, ahead):
    shop = Shop(project, days={1: fault, 2: fault}, detect={"max": 150}).backfill()
    shop.collect(0, 2, ahead)
    shop.run(0, "rewind", "s")
    assert shop.collect(0, 2, 4) == {0: [], 2: [2], 4: []}


@pytest.mark.parametrize("stop", [1, 4])
def test_dismissing_a_run_ahead_of_the_clock_excuses_no_later_stop(project, stop):
    shop = Shop(project, days=dict.fromkeys(range(1, 9), NOTHING)).backfill()
    shop.collect(0, 4)
    shop.run(4, "dismiss", 1)
    shop.run(0, "rewind", "s")
    shop.load(dict.fromkeys(range(stop, 9), NOTHING))
    assert shop.collect(stop - 1, stop + 1) == {stop - 1: [], stop + 1: [2]}


def test_an_incident_follows_a_rename_and_a_backup_and_goes_with_retention(project):
    shop = Shop(project, days={0: NOTHING, 1: NOTHING}, retention="7d").backfill()
    shop.collect(1)
    shop.run(1, "rename", "s", "t")
    assert shop.incidents()[0].streams == ["t"]
    project.run("store", "backup", project.path / "copy.db")
    shop.run(1, "dismiss", 1)
    project.run("store", "restore", project.path / "copy.db", "--yes")
    assert shop.open_on(1, 2) == [1] and shop.history() == ["opened", "resolved"]
    shop.collect(12)
    assert shop.incidents() == []


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["dismiss", 10**30], "There is no incident"),
        (["incidents", "--history", 7], "There is no incident 7"),
        (["incidents", "z"], "There is no stream 'z'"),
        (["check", "z"], "There is no stream 'z'"),
        (["mute", "s"], "either --until or --end"),
        (["mute", "s", "--until", "soon"], "or a duration"),
        (["mute", "s", "--until", day(-3)], "not in the future"),
    ],
)
def test_bad_input_gets_one_line(project, args, message):
    project.stream()
    [line] = project.run(*args, now=after(0), status=2).err.splitlines()
    assert message in line


def test_a_read_only_store_cannot_be_muted(project, monkeypatch):
    from tidegate.store import close_stores, engines

    shop = Shop(project, history_start=day(-1)).backfill()
    close_stores()
    monkeypatch.setattr(engines, "is_read_only", lambda path: True)
    [line] = shop.run(0, "mute", "s", "--until", "1d", status=1).err.splitlines()
    assert "read-only" in line
