"""Early reads and `complete_when` on Flink and on Prism."""

import ast
import json
import time

import apache_beam as beam
import pytest

from tests.events.support import drained, enrol, pushed
from tests.runners.support import rows_of, until
from tests.runners.test_events import as_bytes, kept, lines, nudges, one_by_one, pausing_until
from tests.transforms.rig import at
from tidegate.clock import Clock, iso, parse_instant
from tidegate.metrics import partials
from tidegate.pipelines.events import StoreEvents
from tidegate.store import early, open_store, totals
from tidegate.transforms import CollectEvents

pytestmark = [
    pytest.mark.timeout(900),
    pytest.mark.runner,
    pytest.mark.parametrize("runner", ["prism", "flink"]),
]


def test_pushed_events_are_read_on_time_and_after_a_leap(project, request, runner, tmp_path):
    pushed(project, delay="3h", early=["15m"])
    site, records = enrol(project, "14:00")
    drained(site, records["s"], "10:00")
    store, snap, later = open_store(site), at("11:00"), (at("15:30"), {})
    steps = [at("10:00"), [(at("10:30"), {"id": 1})] * 2, *nudges(at("10:40"), later)[:12]]
    steps += [*nudges(at("11:15"), later)[:12], [(at("10:40"), {"id": 2})], at("11:20")]
    steps += [at("13:07"), *nudges(at("13:07") + 1, later)[:12], [(at("10:50"), {"id": 3})]]

    def is_kept():
        parts = totals.of_buckets(open_store(site), 1, [snap])[snap]
        return sum(map(partials.rows, totals.to_merge(parts))) == 2

    collect = CollectEvents(interval="1h", delay="3h", early=["15m", "1h", "2h"], unique_key="id")
    with one_by_one(request.getfixturevalue(runner)) as pipeline:
        events = pipeline | as_bytes(*steps) | pausing_until(is_kept)
        # A store is read by the clock, for which a TestStream does not wait.
        first = events | beam.Filter(lambda message: json.loads(message).get("id") == 1)
        first | StoreEvents(site, Clock(at("11:15:30")), records["s"])
        out = events | collect
        out.estimates | kept(tmp_path, "seen", lambda e: (e.start.hour, e.age_seconds, e.seen))
        out.points | kept(tmp_path, "points", lambda point: (point.start.hour, point.value))

    found = map(ast.literal_eval, lines(tmp_path, "seen"))
    on_time, (age, seen) = sorted(each[1:] for each in found if each[0] == 10)
    assert (on_time, seen) == ((900, 1), 2) and 127 * 60 <= age < 180 * 60
    assert lines(tmp_path, "points")[0] == "(10, 3.0)"
    (read,) = early.reads(store, 1)
    assert (read.age_seconds, early.frame_of(store, 1, read)["rows"].to_pylist()) == (900, [2])


def test_a_polled_job_reads_early_and_closes_a_bucket_that_is_complete(live, request, runner):
    complete = {"query": "SELECT true", "close_early": True}
    live.configure(
        {
            "plain": live.table(delay="20s"),
            "early": live.table(delay="20s", early=["5s", "10s"]),
            "closed": live.table(interval="1m", delay="1h", complete_when=complete),
        }
    )
    live.launch("collect", *request.getfixturevalue(runner).args)

    def published():
        ends = {row["stream"]: row["published_until"] or "" for row in live.rows("status")}
        return ends.pop("closed") > iso(time.time() - 600) and min(ends.values())

    def seen():
        return [row for row in live.rows("estimates", "early") if row["metric"] == "row_count"]

    first = until(seen, "estimates", live.explain)[0]["end"]
    until(lambda: (published() or "") >= first, "every stream to publish", live.explain)
    for row in seen():
        assert row["seen"] == len(rows_of(int(parse_instant(row["start"])))), row
    plain, read_early = (live.rows("points", name) for name in ("plain", "early"))
    shared = min(len(plain), len(read_early))
    assert shared and [p | {"stream": ""} for p in plain[:shared]] == [
        p | {"stream": ""} for p in read_early[:shared]
    ]
    assert live.errors() == {}
