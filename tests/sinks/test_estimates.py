"""Sinks with `estimates: true`, and what sinks of incidents say of provisional ones."""

import json
from dataclasses import replace
from typing import ClassVar, Literal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.sinks.support import HOUR, Killed, Rig, hour, kill_after
from tidegate import frames
from tidegate.errors import ConfigError
from tidegate.plugins import PointSink
from tidegate.rules.symptoms import ANOMALY, EARLY
from tidegate.sinks.http import Endpoint
from tidegate.sinks.webhook import estimates as webhook
from tidegate.store import early, estimates, incidents

EARLY_READS = {"delay": "3h", "early": ["1h", "2h"]}
A, B = '{"shop":"a"}', '{"shop":"b"}'


def guess(rig, number, age, values, late=0):
    """Store a read of a bucket, with `values` as its estimates by key."""
    record, end = rig.record(), hour(number + 1)
    rig.now = end + age * HOUR + late
    read = early.Read(end, hour(number), end, age * HOUR, "early", rig.now)
    early.save(rig.store, record, [(read, frames.empty(record.config.metrics))], rig.now)
    rows = [
        {"metric": "row_count", "dimensions": key, "seen": 1}
        | ({"estimate": value, "lower": value - 1, "upper": value + 1} if value else {})
        for key, value in values.items()
    ]
    estimates.save(rig.store, record, [(read, pa.Table.from_pylist(rows, estimates.SCHEMA))])


def brief(rows):
    return sorted((r["start"].hour, r["dimensions"], r["age_seconds"], r["estimate"]) for r in rows)


def test_parquet_keeps_them_apart_from_points_and_their_totals_apart_again(tmp_path):
    sinks = [
        {"type": "parquet", "path": "with", "estimates": "yes"},
        {"type": "parquet", "path": "without"},
    ]
    rig = Rig(tmp_path, *sinks)
    rig.add(**EARLY_READS, dimensions=["shop"], totals=True)
    guess(rig, 0, 1, {A: 5, B: None, frames.GRAND_TOTAL: 9})
    assert rig.behind() == {"orders"}
    rig.deliver_cleanly()
    guess(rig, 1, 1, {A: 7})
    guess(rig, 0, 2, {A: 6})
    rig.live({-3: {"a": 6}}, at=4)
    rig.deliver_cleanly()
    assert (rig.behind(), rig.deliver()) == (set(), [])

    found = pq.read_table(tmp_path / "with/_estimates")
    assert "value" not in found.column_names
    assert brief(found.to_pylist()) == [
        *((0, A, 3600, 5), (0, A, 7200, 6), (0, B, 3600, None), (1, A, 3600, 7))
    ]
    totals = pq.read_table(tmp_path / "with/_estimates/_totals").to_pylist()
    assert brief(totals) == [(0, "{}", 3600, 9)]
    assert pq.read_table(tmp_path / "with") == pq.read_table(tmp_path / "without")
    assert [path.suffix for path in (tmp_path / "without").rglob("*")] == [".parquet"]


def test_bigquery_has_a_table_of_their_own(tmp_path, bigquery):
    table = f"{bigquery.dataset}.points"
    sink = {"type": "bigquery", "project": bigquery.project, "table": table, "estimates": True}
    rig = Rig(tmp_path, sink)
    rig.add(**EARLY_READS)
    guess(rig, 0, 1, {"{}": None})
    rig.deliver_cleanly()
    guess(rig, 0, 2, {"{}": 6})
    rig.live({-3: 8}, at=4)
    rig.deliver_cleanly()

    def rows(name):
        return list(map(dict, bigquery.client.query(f"SELECT * FROM {name}").result(timeout=60)))

    assert brief(rows(f"{table}_estimates")) == [(0, "{}", 3600, None), (0, "{}", 7200, 6)]
    assert rows(table) == rig.points()


def test_prometheus_gets_a_series_for_each_age_in_time_order(tmp_path, receiver):
    rig = Rig(tmp_path, {"type": "prometheus", "url": receiver.url, "estimates": True})
    rig.add(**EARLY_READS)
    guess(rig, 0, 1, {"{}": None})
    rig.deliver_cleanly()
    guess(rig, 1, 1, {"{}": 7})
    guess(rig, 0, 2, {"{}": 5}, late=600)
    assert rig.deliver_cleanly() == 8
    samples = [(s["__name__"], s.get("read_age"), n, v) for s, n, v in receiver.samples()]
    assert [name for name, *_ in samples].count("tidegate:order_probe") == 2
    assert [(name.removeprefix("tidegate_row_count"), *rest) for name, *rest in samples[2:]] == [
        (":seen", "1h", 0, 1),
        *((":seen", "1h", 1, 1), (":estimate", "1h", 1, 7)),
        *((":estimate_lower", "1h", 1, 6), (":estimate_upper", "1h", 1, 8)),
        *((":seen", "2h", 0, 1), (":estimate", "2h", 0, 5)),
        *((":estimate_lower", "2h", 0, 4), (":estimate_upper", "2h", 0, 6)),
    ]


def test_a_strict_prometheus_gets_none_so_that_it_still_takes_the_points(tmp_path, own_prometheus):
    url = f"{own_prometheus.url}/api/v1/write"
    rig = Rig(tmp_path, {"type": "prometheus", "url": url, "estimates": True})
    rig.add(**EARLY_READS)
    guess(rig, -1, 1, {"{}": 5})
    (outcome,) = rig.deliver()
    assert outcome.written == 0 and "out_of_order_time_window" in outcome.error
    rig.live({-3: 4}, at=1)
    assert [(each.written, each.refused) for each in rig.deliver()] == [(1, 0), (0, 0)]

    own_prometheus.config.write_text("storage: {tsdb: {out_of_order_time_window: 1d}}")
    own_prometheus.restart()
    guess(rig, 0, 1, {"{}": 6})
    assert rig.deliver_cleanly() == 8
    rig.live({-2: 4}, at=2)
    assert rig.deliver_cleanly() == 1


def test_a_webhook_gets_each_read_once_despite_a_failure_and_a_kill(
    tmp_path, receiver, monkeypatch
):
    monkeypatch.setattr(webhook, "MOST_LISTED", 1)
    hook = {"type": "webhook", "url": receiver.url, "send": "incidents", "estimates": True}
    rig = Rig(tmp_path, hook)
    rig.add(**EARLY_READS, dimensions=["shop"])
    guess(rig, 0, 1, {A: 3})
    guess(rig, 3, 1, {A: 5, B: None})
    receiver.answer = lambda body: 404
    assert "404" in rig.deliver()[0].error
    assert [bool(error) for error in rig.errors()] == [False, True]
    receiver.answer = lambda body: 200
    guess(rig, 3, 2, {A: 6})
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_after(patch, Endpoint, "post", calls=3)
        rig.deliver()
    assert (rig.deliver_cleanly(), rig.behind()) == (1, set())

    *posts, again = receiver.json()
    assert again == posts[-1] and len({post["id"] for post in posts}) == 3
    assert {(post["type"], post["start"]) for post in posts} == {
        ("estimates", "2024-03-01T03:00:00Z")
    }
    assert [(p["age_seconds"], p["estimates"][0]["estimate"]) for p in posts] == [
        *((3600, 5), (3600, None), (7200, 6))
    ]


class OnlyPoints(PointSink):
    type: Literal["only_points"]
    calls: ClassVar[list] = []

    def replace(self, stream, start, end, points):
        self.calls.append(("points", points.to_pylist()))


class AlsoEstimates(OnlyPoints):
    type: Literal["also_estimates"]

    def replace_estimates(self, stream, start, end, estimates):
        self.calls.append(("estimates", brief(estimates.to_pylist())))


def test_a_plugin_gets_them_only_when_asked_and_its_points_are_not_sent_again(tmp_path):
    rig = Rig(tmp_path, {"type": "also_estimates"})
    rig.add(**EARLY_READS)
    guess(rig, 0, 1, {"{}": 5})
    rig.live({-3: 6}, at=4)
    rig.deliver_cleanly()
    assert {kind for kind, _ in OnlyPoints.calls} == {"points"}
    OnlyPoints.calls.clear()
    rig.configure({"type": "also_estimates", "estimates": True})
    rig.deliver_cleanly()
    assert OnlyPoints.calls == [("estimates", []), ("estimates", [(0, "{}", 3600, 5)])]
    with pytest.raises(ConfigError, match="no replace_estimates"):
        rig.configure({"type": "only_points", "estimates": True})


def having(rig, number, *symptoms):
    return [replace(m, had=symptoms) for m in incidents.get(rig.store, number).members]


def warn(rig):
    number = rig.open(summary="Early warning.")
    rig.change(number, "grew", members=having(rig, number, EARLY))
    return number


def bear_out(rig, number):
    rig.change(number, "confirmed", members=having(rig, number, EARLY, ANOMALY), summary="Too few.")


def test_a_webhook_hears_of_a_confirmation_and_of_a_withdrawal(tmp_path, receiver):
    rig = Rig(tmp_path, {"type": "webhook", "url": receiver.url, "send": "incidents"})
    real, false = warn(rig), warn(rig)
    rig.deliver_cleanly()
    rig.change(false, "confirmed", verdict="confirmed")
    assert rig.deliver_cleanly() == 0
    bear_out(rig, real)
    rig.change(false, "withdrawn", "All came.", resolved=rig.now)
    rig.deliver_cleanly()
    rig.resolve(real)
    rig.deliver_cleanly()
    assert [(p["status"], p["provisional"], p["text"]) for p in receiver.json()] == [
        ("opened", True, "Incident 1 opened (provisional): orders: Early warning."),
        ("opened", True, "Incident 2 opened (provisional): orders: Early warning."),
        ("confirmed", False, "Incident 1 confirmed (warning): orders: Too few."),
        ("resolved", True, "Incident 2 withdrawn: orders: Early warning.\nAll came."),
        ("resolved", False, "Incident 1 resolved: orders: Too few.\nIt is back to normal."),
    ]


def test_alertmanager_has_a_label_until_the_outcome_which_ends_the_alert(tmp_path, receiver):
    rig = Rig(tmp_path, {"type": "alertmanager", "url": receiver.url})
    real, false = warn(rig), warn(rig)
    rig.deliver_cleanly()
    bear_out(rig, real)
    for number in (false, warn(rig)):
        rig.change(number, "withdrawn", "All came.", resolved=rig.now)
    rig.deliver_cleanly()
    first, second = (
        [(a["labels"].get("provisional"), a["annotations"]["summary"]) for a in json.loads(body)]
        for body in receiver.accepted
    )
    assert first == [("true", "orders: Early warning.")] * 2
    assert second == [
        (None, "orders: Too few."),
        ("true", "Confirmed. orders: Too few."),
        ("true", "Withdrawn. All came. orders: Early warning."),
    ]
