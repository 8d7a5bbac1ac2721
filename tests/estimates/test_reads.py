"""From reads to their estimates, with no store."""

import json

import numpy as np
import pyarrow as pa
import pytest

from tidegate import frames
from tidegate.clock import parse_instant
from tidegate.config.fields import validate
from tidegate.config.stream import StreamConfig
from tidegate.rules.durations import DAY, HOUR, MINUTE
from tidegate.rules.settle import Entry, State
from tidegate.steps.estimating.evidence import evidence_of, sound
from tidegate.steps.estimating.model import estimated, of_published
from tidegate.store.early import Read

pytestmark = pytest.mark.filterwarnings("error")

MONDAY = int(parse_instant("2025-01-06T00:00:00Z"))


def stream_of(**settings):
    usual = {"name": "s", "path": "/x/*.csv", "timestamp": "t", "interval": "1h"}
    return validate(StreamConfig, usual | {"delay": "2h", "early": ["15m", "1h"]} | settings, "s")


def look(hour, age, counts, kind="early", late=0, first=MONDAY, metrics=("row_count",)):
    """A read of one bucket. `counts` is its rows, or those of each key."""
    end = first + hour * HOUR
    counts = counts if isinstance(counts, dict) else {"{}": counts}
    counts = {key: round(n) for key, n in sorted(counts.items()) if round(n)}
    columns = [[end] * len(counts), [*counts], *[[*counts.values()]] * (1 + len(metrics))]
    frame = pa.table(columns, schema=frames.schema(metrics))
    return Read(end, end - HOUR, end, age, kind, end + age + late), frame


def steady(age):
    return min(1, age / (2 * HOUR))


def past(stream, sizes, share=steady, late=0, **more):
    """The reads of buckets with these final sizes, all made equally late."""
    found = []
    for hour, size in enumerate(sizes):
        for age in stream.ages:
            kind = "early" if age in stream.early else "recheck"
            part = share(age + late)
            counts = (
                {k: n * part for k, n in size.items()} if isinstance(size, dict) else size * part
            )
            kind = "published" if age == stream.due_age else kind
            found.append(look(hour, age, counts, kind, late, **more))
    return found


def table_of(stream, seen, new):
    known = [pair for pair in seen if pair[0].read_at <= new[0].read_at and pair[0] != new[0]]
    return estimated(stream, [new[0]], evidence_of(stream, [*known, new]))[0]


def one(stream, seen, new):
    (row,) = table_of(stream, seen, new).to_pylist()
    return row


def key(name):
    return frames.dimension_key({"k": name})


UNEVEN = np.random.default_rng(0).uniform(2000, 8000, 60)
EVEN = np.random.default_rng(0).poisson(4000, 60)


def test_a_read_is_scaled_by_how_the_earlier_buckets_grew():
    stream = stream_of()
    row = one(stream, past(stream, UNEVEN), look(60, HOUR, 1500))
    assert row["seen"] == 1500
    assert row["lower"] <= 3000 <= row["upper"] < 3200


def test_with_too_little_evidence_only_what_was_seen_is_listed():
    stream, nulls = stream_of(), dict.fromkeys(("estimate", "lower", "upper"))
    named = {"metric": "row_count", "dimensions": "{}"}
    assert one(stream, past(stream, EVEN[:5]), look(5, HOUR, 7)) == named | {"seen": 7} | nulls
    assert one(stream, [], look(5, HOUR, 0)) == named | {"seen": 0} | nulls


def test_a_series_with_no_rows_yet_is_estimated_and_a_new_or_retired_one_is_not():
    stream = stream_of(dimensions=["k"], totals=True)
    sizes = [{key("usual"): n, frames.GRAND_TOTAL: n} for n in EVEN]
    for size in sizes[:20]:
        size[key("retired")] = 50
    for size in sizes:
        size[frames.dimension_key({"former": "x"})] = 50
    seen = past(stream, sizes, lambda age: age > 15 * MINUTE)
    table = table_of(stream, seen, look(60, 15 * MINUTE, {key("new"): 3, frames.GRAND_TOTAL: 3}))
    rows = {json.loads(row["dimensions"]).get("k"): row for row in table.to_pylist()}
    assert len(table) == 3
    assert (rows["new"]["seen"], rows["new"]["estimate"]) == (3, None)
    assert (rows["usual"]["seen"], rows[None]["seen"]) == (0, 3)
    assert rows["usual"]["estimate"] == pytest.approx(4000, rel=0.05)
    assert rows[None]["estimate"] == pytest.approx(4000, rel=0.05)


def test_a_series_that_comes_once_a_day_is_expected_in_its_hour_alone():
    stream = stream_of(dimensions=["k"])
    sizes = [{key("a"): 80, key("daily"): 800 * (hour % 24 == 3)} for hour in range(100)]
    seen = past(stream, sizes)
    listed = (table_of(stream, seen, look(hour, 900, {}))["dimensions"] for hour in (98, 99))
    assert [keys.to_pylist() for keys in listed] == [[key("a")], [key("a"), key("daily")]]


def test_only_counts_sums_and_averages_are_estimated():
    honest = ["row_count", "sum(x)", "null_count(x)", "mean(x)"]
    others = ["min(x)", "max(x)", "p95(x)", "stddev(x)", "unique_count(x)", "last(x)"]
    stream = stream_of(metrics=honest + others)
    metrics = {"metrics": stream.metrics}
    table = table_of(stream, past(stream, EVEN, **metrics), look(60, HOUR, 2000, **metrics))
    assert table["seen"].to_pylist() == [2000] * 10
    assert table.drop_null()["metric"].to_pylist() == honest


def batch_at_70_minutes(age):
    return 0.5 if age < 70 * MINUTE else 1


@pytest.mark.parametrize(
    ("sizes", "share"), [(UNEVEN, steady), (EVEN, steady), (EVEN, batch_at_70_minutes)]
)
@pytest.mark.parametrize(("age", "late"), [(900, 1500), (HOUR, 300), (HOUR, 1800)])
def test_a_late_read_is_not_taken_for_a_busy_bucket(sizes, share, age, late):
    stream, new = stream_of(), look(60, age, 4000 * share(age + late), late=late)
    row = one(stream, past(stream, sizes, share), new)
    assert row["lower"] <= 4000 <= row["upper"]
    assert row["estimate"] == pytest.approx(4000, rel=0.08)


def test_late_reads_teach_nothing_to_those_on_time():
    stream = stream_of()
    late = [pair for pair in past(stream, UNEVEN, late=1800) if pair[0].kind == "early"]
    seen = [pair for pair in past(stream, UNEVEN) if pair[0].kind != "early"]
    seen += [*late[80:], *(p for p in past(stream, UNEVEN[:40]) if p[0].kind == "early")]
    assert one(stream, seen, look(60, 900, 500))["estimate"] == pytest.approx(4000, rel=0.08)


def test_reads_that_are_always_late_get_ranges_as_narrow_as_any():
    stream = stream_of()
    seen = past(stream, UNEVEN, late=20 * MINUTE)
    row = one(stream, seen, look(60, 900, 4000 * 35 / 120, late=20 * MINUTE + 30))
    punctual = stream_of(early=["35m", "80m"], delay="140m")
    assert row == one(punctual, past(punctual, UNEVEN), look(60, 35 * MINUTE, 4000 * 35 / 120))
    assert row["lower"] <= 4000 <= row["upper"]


def test_with_a_recheck_both_the_published_value_and_the_last_are_estimated():
    stream = stream_of(recheck=["4h"])
    seen = past(stream, UNEVEN, lambda age: age / (4 * HOUR))
    table = table_of(stream, seen, look(60, HOUR, 1000))
    assert table["estimate"][0].as_py() == pytest.approx(4000, rel=0.02)
    assert of_published(table)["estimate"][0].as_py() == pytest.approx(2000, rel=0.01)
    grown = one(stream, seen, look(60, 2 * HOUR, 2000, "published"))
    assert grown["estimate"] == pytest.approx(4000, rel=0.01)


@pytest.mark.parametrize("hour", [96, 97, 98, 99, 107])
def test_hours_are_local_and_the_repeated_one_is_estimated_too(hour):
    stream = stream_of(timezone="America/New_York")
    first = int(parse_instant("2025-10-29T04:00:00Z"))
    sizes = [
        4000 if stream.policy.grid.local(first + h * HOUR).hour == 10 else 80 for h in range(108)
    ]
    seen = past(stream, sizes, lambda age: age > 900, first=first)
    row = one(stream, seen, look(hour, 900, 0, first=first))
    assert row["estimate"] == pytest.approx(sizes[hour], rel=0.1)


def entries_of(sizes, **changed):
    found = []
    for hour, rows in enumerate(sizes):
        end, own = MONDAY + hour * HOUR, {name: v[hour] for name, v in changed.items() if hour in v}
        usual = {"state": State.COLLECTED, "rows": rows, "attempts": 1, "reason": "", "read_at": 0}
        found.append(Entry(end, end - HOUR, end, **usual | own))
    return found


def left_out(stream, seen, entries):
    reads = [read for read, _ in seen]
    return {(r.snap - MONDAY) // HOUR for r in {*reads} - {*sound(stream, reads, entries, ())}}


def test_an_outage_is_left_out_of_the_past_but_not_a_quiet_night_or_weekend():
    sizes = [100 * (hour % 24 > 5 and hour // 24 % 7 < 5) for hour in range(21 * DAY // HOUR)]
    sizes[200:205] = [0] * 5
    stream = stream_of()
    seen, entries = past(stream, sizes), entries_of(sizes, incomplete={300: "lost"})
    assert left_out(stream, seen, entries) == {*range(200, 205), 300}
    assert left_out(stream_of(allow_empty=True), seen, entries) == {300}


def test_a_bucket_that_downtime_left_open_teaches_no_growth_but_one_that_was_awaited_does():
    stream = stream_of()
    seen = [p for p in past(stream, [100] * 30) if p[0].kind == "early" or p[0].end < MONDAY + DAY]
    seen += [look(hour, 2 * HOUR, 150, "published", 5 * HOUR) for hour in (24, 25)]
    assert left_out(stream, seen, entries_of([100] * 26, attempts={25: 9})) == {24}
