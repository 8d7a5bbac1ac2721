import json
import time

import pytest

from tests.sinks.anodot import ACCESS_KEY, BEARER, DATA_KEY, Anodot
from tests.sinks.support import HOUR, ZERO, Killed, Rig, hour, kill_after
from tests.sinks.test_prometheus import FOUR_HOURS_BACK
from tests.support.days import backfilled, configure, day, fill
from tidegate.sinks import base, http
from tidegate.sinks.anodot import sink as anodot
from tidegate.sinks.anodot.api import Api
from tidegate.store import JobState, points


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(http, "FIRST_PAUSE", 0.001)
    with Anodot() as server:
        yield server
        server.shutdown()
    assert server.broken == []


@pytest.fixture
def sink(server):
    keys = {"access_key": ACCESS_KEY, "data_collection_key": DATA_KEY}
    return {"type": "anodot", "url": server.url, **keys}


@pytest.fixture
def rig(tmp_path, sink):
    return Rig(tmp_path, sink)


def kept(server):
    return [((s["timestamp"] - ZERO) // HOUR, *s["measurements"].values()) for s in server.kept]


def closed(server):
    """Return the first bucket that each schema has open."""
    return [(at - ZERO) / HOUR for at in server.watermarks.values()]


def test_history_goes_first_and_the_watermark_stops_at_a_bucket_that_waits(rig, server):
    rig.add(history_start=FOUR_HOURS_BACK, backfill_policy=5)
    rig.live({0: 5})
    assert (rig.deliver_cleanly(), closed(server)) == (0, [])
    rig.history({-4: 1, -3: 2, -2: {}, -1: 4})
    rig.deliver_cleanly()
    assert (kept(server), closed(server)) == ([(-4, 1), (-3, 2)], [-2])
    rig.live({-2: 3}, at=1)
    rig.deliver_cleanly()
    assert (kept(server)[2:], closed(server)) == ([(-2, 3), (-1, 4), (0, 5)], [1])
    assert (rig.behind(), len(server.schemas)) == (set(), 1)


def test_a_failed_backfill_holds_everything_after_it_and_says_so(rig, server):
    rig.add(history_start=FOUR_HOURS_BACK)
    rig.history({-4: 1}, then=JobState.FAILED)
    rig.live({0: 5})
    assert "tidegate retry orders" in rig.deliver()[0].error
    assert (kept(server), closed(server)) == ([(-4, 1)], [-3])


def test_a_gap_and_a_null_send_only_a_watermark_and_a_revision_nothing(rig, server):
    rig.add(metrics=["mean(x)"])
    rig.live({0: 0.0})
    rig.deliver_cleanly()
    rig.live({1: None, 2: {}}, at=9)
    rig.deliver_cleanly()
    assert (kept(server), closed(server)) == ([(0, 0)], [3])
    rig.repair({0: 7})
    assert (rig.deliver()[0].not_taken, kept(server), rig.behind()) == (1, [(0, 0)], set())
    assert "Anodot takes no revisions" in rig.notices()[0].detail


def test_a_history_in_several_pieces_is_closed_once_all_of_it_is_sent(rig, server, monkeypatch):
    monkeypatch.setattr(base, "_POINTS_A_PIECE", 1)
    batches = points.batches

    def by_bucket(*args, **only):
        return (part.slice(n, 1) for part in batches(*args, **only) for n in range(len(part)))

    monkeypatch.setattr(points, "batches", by_bucket)
    rig.live({0: 1, 1: {}, 2: 2, 3: 3}, at=9)
    server.fault = lambda path, body: "metrics?" in path and len(server.kept) == 2 and 401
    assert rig.deliver()[0].error and closed(server) == []
    server.fault = lambda path, body: None
    rig.deliver_cleanly()
    assert (kept(server), closed(server), rig.behind()) == ([(0, 1), (2, 2), (3, 3)], [4], set())


def test_requests_are_full_and_streams_share_the_token_and_the_listing(rig, server):
    rig.live({n: {f"s{shop}": n for shop in range(700)} for n in range(3)})
    rig.live({0: 1}, "other")
    assert rig.deliver_cleanly() == len(server.kept) == 2101
    counts = {call: server.calls.count(call) for call in server.calls}
    assert counts == {
        "access-token": 1,
        "schemas": 1,
        "stream-schemas": 2,
        "metrics": 4,
        "watermark": 2,
    }


def test_different_series_keep_different_names_within_the_rules(rig, server):
    metrics = ["p99.9(a b)", "sum(a=b)", "unique_count(a)", *(f"max(c{n})" for n in range(200))]
    rig.add("eu.orders", dimensions=["a.very long name" * 3], metrics=metrics)
    shops = ["a b", "a_b", "a.b", "a=b", "", None, "(null)", "é" * 200, "é" * 201]
    rig.live({0: dict.fromkeys(shops, 1)}, "eu.orders")
    assert rig.deliver_cleanly() == 203 * len(shops)
    assert len({json.dumps(sample["dimensions"]) for sample in server.kept}) == len(shops)
    first, second = server.schemas.values()
    assert second["name"] == f"{first['name']}~2" and closed(server) == [1, 1]
    kinds = [kind["aggregation"] for kind in first["measurements"].values()]
    assert kinds[:4] == ["average", "sum", "average", "average"]


def test_overlapping_windows_are_averaged_and_closed_by_the_next_start(rig, server):
    rig.add(window="3h")
    for number in range(2):
        rig.live({number: 5})
        rig.deliver_cleanly()
    assert (kept(server), closed(server)) == ([(-2, 5), (-1, 5)], [0])
    assert server.schemas["id-0"]["measurements"]["row_count"]["aggregation"] == "average"


@pytest.mark.parametrize("call", ["create", "send", "close_before"])
def test_a_kill_repeats_at_most_one_request_and_says_so(rig, server, monkeypatch, call):
    monkeypatch.setattr(anodot, "SAMPLES_A_REQUEST", 2)
    rig.live({0: {"a": 1, "b": 2, "c": 3}, 1: {"a": 4, "b": 5}})
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_after(patch, Api, call, calls=2 if call == "send" else 1)
        rig.deliver()
    assert rig.behind() == {"orders"}
    rig.deliver_cleanly()
    twice = [3, 4] * (call == "send")
    assert [value for _, value in kept(server)] == [1, 2, 3, 4, *twice, 5]
    assert (closed(server), len(server.schemas)) == ([2], 1)
    assert [notice.count for notice in rig.notices()] == [2] * bool(twice)


@pytest.mark.parametrize(
    ("answer", "is_unclear"),
    [
        *((status, False) for status in (400, 401, 429, 503)),
        (504, True),
        ((200, "<html>", {}), True),
        ((200, '{"errors": [{"error": 1, "description": "No."}]}', {}), True),
    ],
)
def test_a_failed_request_is_taken_up_where_it_was(rig, server, monkeypatch, answer, is_unclear):
    monkeypatch.setattr(anodot, "SAMPLES_A_REQUEST", 2)
    server.fault = lambda path, body: "metrics?" in path and server.kept and answer
    rig.live({0: {"a": 1, "b": 2, "c": 3}})
    assert rig.deliver()[0].error and closed(server) == []
    assert server.calls.count("metrics") == (4 if answer in (429, 503) else 2)
    server.fault = lambda path, body: None
    rig.deliver_cleanly()
    assert (kept(server), closed(server)) == ([(0, 1), (0, 2), (0, 3)], [1])
    assert len(rig.notices()) == is_unclear


@pytest.mark.parametrize("skip", [False, True])
def test_a_failure_within_a_200_holds_the_watermark_of_its_stream(rig, server, sink, skip):
    server.refuse = lambda sample: sample["dimensions"].get("shop") == "b" and "Over the quota"
    rig.live({0: {"a": 1, "b": 2}, 1: {"a": 3}})
    for _ in range(2):
        assert "1 point(s) from 2024-03-01T00:00:00Z: Over the quota" in rig.deliver()[0].error
    assert (kept(server), closed(server)) == ([(0, 1), (1, 3)], [])
    rig.live({0: 9}, "other")
    assert [each.stream for each in rig.deliver() if each.error] == ["orders"]
    assert closed(server) == [1]

    if skip:
        rig.configure({**sink, "skip_refused": True})
    else:
        server.refuse = lambda sample: None
    (outcome,) = rig.deliver()
    assert (outcome.error, outcome.refused, len(rig.notices())) == (None, skip, skip)
    assert (kept(server)[3:], closed(server)) == ([] if skip else [(0, 2)], [1, 2])
    assert rig.behind() == set()


def test_a_watermark_that_failed_is_sent_again_without_the_points(rig, server):
    refusal = 200, '{"errors": [{"error": 2, "description": "Not now"}]}', {}
    server.fault = lambda path, body: "watermark" in path and refusal
    rig.live({0: 1})
    assert "Not now" in rig.deliver()[0].error
    server.fault = lambda path, body: None
    rig.deliver_cleanly()
    assert (kept(server), closed(server)) == ([(0, 1)], [1])


def test_a_run_in_the_future_closes_nothing_there(rig, server, monkeypatch):
    rig.live({0: 1, 1: 2, 2: 3})
    monkeypatch.setattr(anodot, "_CLOCK_SKEW", hour(1.5) - int(time.time()))
    assert "tidegate rewind orders" in rig.deliver()[0].error
    assert (kept(server), closed(server)) == ([(0, 1)], [1])


@pytest.mark.parametrize("wrong", ["access_key", "data_collection_key", None])
def test_no_secret_reaches_a_message(rig, server, sink, wrong):
    if wrong:
        rig.configure({**sink, wrong: "wrong/secret"})
    else:
        server.fault = lambda path, _: "schemas" in path and (500, f"{'x' * 290}{BEARER}", {})
    rig.live({0: 1})
    error = rig.deliver()[0].error
    assert "***" in error and "wrong" not in error and "the-" not in error
    assert rig.errors() == [error]


def test_totals_and_an_added_metric_get_schemas_of_their_own(project, server, sink):
    settings = {"dimensions": ["shop"], "totals": True}
    backfilled(project, 2, sink, **settings)
    fill(project, 0, 3)
    configure(project, sink, **settings, metrics=["row_count", "unique_count(shop)"])
    project.collect(day(3))
    found = {schema["name"]: [] for schema in server.schemas.values()}
    for sample in server.kept:
        found[server.schemas[sample["schemaId"]]["name"]] += sample["measurements"].values()
    assert found == {
        "tidegate_s": [2, 1] * 3,
        "tidegate_s~total": [3] * 3,
        "tidegate_s~2": [1, 1],
        "tidegate_s~total~2": [2],
    }
    assert len(server.watermarks) == 4 and len(set(server.watermarks.values())) == 1
