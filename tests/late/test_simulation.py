"""A replay against the real steps of live collection, on seeded arrivals and policies."""

import os
import random
from datetime import datetime, timedelta
from functools import partial
from itertools import product

import pytest

from tests.late.rig import Rig, at
from tidegate.clock import utc
from tidegate.steps.late.conditions import past_of
from tidegate.steps.late.evidence import gather
from tidegate.steps.late.replay import replay
from tidegate.steps.late.simulation import simulate
from tidegate.steps.standing import standing

START = datetime(2024, 3, 1)
HOURS = 5
SIX_ROWS = {"complete_when": {"rows": 6}}


def seeded(tmp_path, seed, hours=HOURS, **more):
    dice = random.Random(seed)
    settings = {
        "delay": dice.choice(["0s", "15m", "90m"]),
        "backfill_policy": dice.choice([0, 1, 3]),
        "on_newer_data": dice.choice(["hold", "hold", "advance"]),
        "latency": dice.choice(["0s", "0s", "20m"]),
    }
    if seed % 2:
        settings |= {"wait": dice.choice(["25m", "1h"]), "wave": dice.choice(["7m", "20m"])}
        settings |= {"max_wait": dice.choice([None, "70m"])}
    if seed % 3 == 0:
        settings["path"] = "rows.csv"
    rig = Rig(tmp_path, arrival_column="arrived", **settings, **more)
    rows = []
    for hour in range(hours):
        stall = dice.choice([0, 0, 70, 200])
        for _ in range(dice.choice([0, 1, 8, 8]) if hour else 3):
            ts = START + timedelta(hours=hour, minutes=dice.randrange(40))
            late = timedelta(minutes=stall, seconds=round(dice.expovariate(1 / 3000)))
            rows.append({"ts": ts, "arrived": ts + late})
    if "path" in settings:
        lines = [f"{row['ts']},{row['arrived']}\n" for row in rows]
        (tmp_path / "rows.csv").write_text("".join(["ts,arrived\n", *lines]))
    else:
        rig.add(*rows)
    return rig


@pytest.mark.parametrize(
    ("seed", "every", "more"),
    [
        *((seed, 1800, {}) for seed in range(4)),
        (11, None, {}),
        *((seed, 1800, SIX_ROWS) for seed in (1, 2)),
        *(pytest.param(seed, 1800, {}, marks=pytest.mark.slow) for seed in range(4, 16)),
        *(pytest.param(seed, None, {}, marks=pytest.mark.slow) for seed in range(6)),
        # Seeds whose two hours publish a partial bucket.
        *(pytest.param(n, None, SIX_ROWS, marks=pytest.mark.slow) for n in (1, 2, 3, 5, 6, 7)),
    ],
)
def test_replay_equals_collection(tmp_path, seed, every, more):
    """Collection is polled on a timer, or else when the rules say, jitter and all."""
    rig = seeded(tmp_path, seed, HOURS if every else 2, **more)
    policy = rig.stream.policy
    now = policy.due(policy.snap_of(at(START)))
    end, published_at, queries = now + (HOURS + 2 if every else 2) * 3600, {}, 0
    while now <= end:
        rig.tick(now)
        queries += rig.record.polled_at == now
        for entry in rig.entries():
            if entry.published:
                published_at.setdefault(entry.snap, now)
        now = now + every if every else standing(rig.store, rig.record.id).next_poll
        end = end if published_at else max(end, now)

    arguments = {"since": START, "until": utc(end), "every": every and f"{every}s"}
    predicted = replay(rig.site, rig.store, rig.stream, end, **arguments).present
    assert predicted.queries == queries
    assert [
        (row["end"], row["state"], row["rows"], round(row["published_at"].timestamp(), 3))
        for row in predicted.buckets.to_pylist()
    ] == [
        (utc(entry.end), entry.state, entry.rows, round(published_at[entry.snap], 3))
        for entry in rig.entries()
        if entry.published
    ]
    marked = [entry.partial for entry in rig.entries() if entry.published]
    assert predicted.buckets["partial"].to_pylist() == marked
    assert any(marked) == bool(more)


@pytest.mark.parametrize("seed", range(16))
def test_skipping_idle_polls_changes_nothing(tmp_path, seed):
    rig, now = seeded(tmp_path, seed, hours=24), at(START) + 30 * 3600
    evidence = gather(rig.site, rig.store, rig.stream, now, START)
    stream = rig.stream.changed(wave="45s") if seed % 4 == 1 else rig.stream
    for every, more in product((None, 300), ({}, SIX_ROWS)):
        settings = stream.changed(**more)
        run = partial(
            simulate, settings, evidence, now, every, met_at=past_of(settings, evidence).met_at
        )
        quick, slow = run(), run(skip_idle_polls=False)
        assert len(quick.published) > 12
        assert quick.queries == slow.queries
        assert [(e.snap, e.state, e.rows, when) for e, when in quick.published] == [
            (e.snap, e.state, e.rows, when) for e, when in slow.published
        ]


@pytest.mark.parametrize(
    ("close_early", "minutes"), [(False, [60, 100, 120]), (True, [20, 100, 120])]
)
def test_a_replay_goes_by_when_the_markers_were_written(tmp_path, close_early, minutes):
    """The first hour is complete before its delay is over, the second after, the third never."""
    for hour, written in enumerate([20, 95, None]):
        folder = tmp_path / f"2024-03-01-{hour:02}"
        folder.mkdir()
        (folder / "rows.csv").write_text(f"ts\n2024-03-01 {hour:02}:30:00\n")
        for name, late in (("rows.csv", 5), ("_SUCCESS", written)):
            if late:
                (folder / name).touch()
                os.utime(folder / name, (0, at(START) + (hour + 1) * 3600 + late * 60))
    condition = {"marker": "_SUCCESS", "close_early": close_early}
    rig = Rig(tmp_path, path="%Y-%m-%d-%H/*.csv", delay="1h", complete_when=condition)
    found = replay(rig.site, rig.store, rig.stream, at("2024-03-02"), every="10m").present.buckets
    waited = [row["published_at"] - row["end"] for row in found.to_pylist()]
    assert waited == [timedelta(minutes=m) for m in minutes]
    assert found["partial"].to_pylist() == [False, False, True]
