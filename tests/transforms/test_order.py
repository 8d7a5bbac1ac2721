"""The ordering step, in a TestPipeline."""

import random

import pyarrow as pa

from tests.transforms.rig import Script
from tidegate import frames
from tidegate.rules.settle import State
from tidegate.transforms import EnforceOrder, Reading


def reading(snap, stream="s", lane="live", cursor=0, **fields):
    return Reading(stream, lane, snap, snap + 1, cursor, **fields)


def snaps(readings, stream="s", lane="live"):
    return [r.snap for r in readings if (r.stream, r.lane) == (stream, lane)]


def test_readings_in_any_order_leave_in_order_and_whole(run):
    frame = pa.table([[0], ["{}"], [3], [3.0]], schema=frames.schema(["row_count"]))
    lanes = [("a", "live"), ("a", "history"), ("b", "live")]
    sent = [reading(n, *lane, rows=n, points=frame) for lane in lanes for n in range(40)]
    ran = run(random.Random(1).sample(sent, len(sent)), EnforceOrder())
    for stream, lane in lanes:
        came = [r for r in ran["released"] if (r.stream, r.lane) == (stream, lane)]
        assert came == [r for r in sent if (r.stream, r.lane) == (stream, lane)]
    assert ran["refused"] == []


GAP, WAITING = {"state": State.GAP}, {"state": State.WAITING}
CASES = {
    "a missing bucket holds the later ones": ([(0, {}), (2, {}), (3, {})], [0], []),
    "so does an empty one": ([(0, WAITING), (1, {})], [], []),
    "until it is a gap": ([(0, WAITING), (1, {}), (0, {**GAP, "attempt": 2})], [0, 1], []),
    "a repeat is refused": (
        [(0, {}), (0, {})],
        [0],
        [(0, "it repeats a bucket that is out already")],
    ),
    "so is an older bucket": (
        [(0, {}), (1, {}), (0, {})],
        [0, 1],
        [(0, "a newer bucket is out already")],
    ),
    "an old empty read is no loss": ([(0, {}), (0, WAITING)], [0], []),
    "nor is a held bucket that the poll which freed it offers again": (
        [(1, {"standing": True}), (0, {"standing": True}), (1, {"standing": True})],
        [0, 1],
        [],
    ),
    "the buffer is bounded, yet takes the bucket that frees it": (
        [(n, {}) for n in (1, 2, 3, 4, 0)],
        [0, 1, 2, 3],
        [(4, "3 buckets are held already behind an open one")],
    ),
    "a new epoch starts afresh and shuts out the old": (
        [(0, {}), (2, {}), (0, {"epoch": 1}), (1, {}), (1, {"epoch": 1})],
        [0, 0, 1],
        [(1, "it was read before the stream was reset or planned anew")],
    ),
    "the line follows what another collector published": (
        [(1, {}), (6, {}), (5, {"cursor": 5})],
        [5, 6],
        [],
    ),
}


def test_what_is_held_released_and_refused(run):
    sent = [reading(n, name, **fields) for name, case in CASES.items() for n, fields in case[0]]
    ran = run(sent, EnforceOrder(most_held=3))
    came = {
        name: (
            snaps(ran["released"], name),
            [(r.reading.snap, r.reason) for r in ran["refused"] if r.reading.stream == name],
        )
        for name in CASES
    }
    assert came == {name: case[1:] for name, case in CASES.items()}
    assert ran.counters["buckets_refused"] == 4


def test_the_buffer_outlives_a_bundle_and_keeps_the_newest_read(run):
    script = Script().add((0, reading(1, rows=5, attempt=2))).watermark(10)
    script.add((10, reading(1, rows=4, attempt=1))).watermark(20).add((20, reading(0, rows=1)))
    ran = run(script, EnforceOrder())
    came = [(out.watermark, out.element.snap, out.element.rows) for out in ran.outputs["released"]]
    assert came == [(20, 0, 1), (20, 1, 5)]
