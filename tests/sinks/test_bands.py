"""Prometheus with `bands: true`."""

import pytest

from tests.sinks.support import Killed, Rig, kill_after
from tests.sinks.test_prometheus import FOUR_HOURS_BACK, refusals, stored
from tidegate.sinks.http import Endpoint
from tidegate.steps import scoring
from tidegate.store import JobState

BOUNDS = {"min": 1, "max": 5}


@pytest.fixture
def push(receiver):
    return {"type": "prometheus", "url": receiver.url, "bands": True}


def score(rig):
    scoring.score(rig.store, rig.record(), rig.now)


def verdicts(receiver):
    return [
        (n, v) for labels, n, v in receiver.samples() if labels["__name__"].endswith(":anomaly")
    ]


def test_a_sink_that_does_not_ask_gets_the_same_requests_less_the_bands(tmp_path, push, receiver):
    bodies = {}
    for bands in (False, True):
        rig = Rig(tmp_path / str(bands), {**push, "bands": bands})
        rig.add(detect=BOUNDS)
        rig.live({0: 2, 1: 9})
        rig.live({0: 2}, "unscored")
        score(rig)
        rig.deliver_cleanly()
        assert rig.behind() == set()
        bodies[bands], receiver.accepted = receiver.accepted, []
    assert (len(bodies[False]), len(bodies[True])) == (2, 3)
    assert set(bodies[False]) == set(bodies[True][:2])


def test_bands_wait_for_the_scorer_and_hold_up_no_point(tmp_path, push, receiver):
    rig = Rig(tmp_path, push)
    rig.add(detect=BOUNDS, history_start=FOUR_HOURS_BACK)
    rig.live({0: 9})
    score(rig)
    assert rig.deliver_cleanly() == 0
    rig.history({-4: 1, -3: 7, -2: 3, -1: 4})
    assert (rig.deliver_cleanly(), verdicts(receiver)) == (5, [])
    score(rig)
    rig.deliver_cleanly()
    assert verdicts(receiver) == [(-4, 0), (-3, 1), (-2, 0), (-1, 0), (0, 1)]

    rig.repair({-3: 2})
    score(rig)
    assert [(each.written, each.not_taken) for each in rig.deliver()] == [(0, 1), (0, 0)]
    assert rig.behind() == set()


def test_without_waiting_for_history_live_bands_go_at_once(tmp_path, push, receiver):
    rig = Rig(tmp_path, {**push, "wait_for_history": False})
    rig.add(detect=BOUNDS, history_start=FOUR_HOURS_BACK)
    rig.history({-4: 1}, then=JobState.FAILED)
    rig.live({0: 9})
    score(rig)
    rig.deliver_cleanly()
    assert verdicts(receiver) == [(0, 1)]


def test_a_lack_of_rows_is_an_anomaly_though_it_has_no_point(tmp_path, push, receiver):
    rig = Rig(tmp_path, push)
    rig.add(detect=BOUNDS, dimensions=["shop"])
    rig.live({0: {"a": 2, "b": 2}, 1: {"a": 2}, 2: {}}, at=9)
    score(rig)
    rig.deliver_cleanly()
    flagged = [s for s in receiver.samples() if s[0]["__name__"].endswith(":anomaly") and s[2]]
    assert sorted((n, labels["shop"]) for labels, n, _ in flagged) == [(1, "b"), (2, "a"), (2, "b")]


def test_real_prometheus_holds_the_stores_bands_despite_a_kill(
    tmp_path, own_prometheus, monkeypatch
):
    own_prometheus.config.write_text("storage: {tsdb: {out_of_order_time_window: 30d}}")
    own_prometheus.restart()
    url = f"{own_prometheus.url}/api/v1/write"
    rig = Rig(tmp_path, {"type": "prometheus", "url": url, "bands": True})
    rig.add(detect=True, history_start="2024-02-20")
    rig.history({n: 100 + n * 7 % 5 for n in range(-240, 0)})
    score(rig)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_after(patch, Endpoint, "post", calls=2)
        rig.deliver()
    rig.live({0: 900})
    score(rig)
    rig.deliver_cleanly()

    points = list(enumerate(rig.points(), -240))
    assert points[-1][1]["anomaly"]
    for part in ("expected", "lower", "upper", "anomaly"):
        wanted = [(n, float(point[part])) for n, point in points if point[part] is not None]
        assert stored(own_prometheus, f"tidegate_row_count:{part}") == [wanted]
    assert (refusals(own_prometheus), rig.notices()) == (0, [])
