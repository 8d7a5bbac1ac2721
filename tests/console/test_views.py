from dataclasses import replace

import numpy as np

from tests.console.support import NOW
from tidegate import Client
from tidegate.client.views import strip, thinning
from tidegate.client.views.detail import Choice, Limits, detail
from tidegate.client.views.overview import summaries
from tidegate.client.views.revised import Earlier, changes
from tidegate.client.views.series import label_of
from tidegate.rules.grid import Grid
from tidegate.rules.settle import Entry, State

YEAR = 105_120


def test_thinning_keeps_extremes_gaps_and_anomalies_that_are_no_extreme():
    value, excess = np.sin(np.arange(YEAR) / 7), np.full(YEAR, np.nan)
    value[[100, 70_000]], value[50_001] = (9, -9), np.nan
    quiet = [22, 44, 66, 88, 90_002]
    excess[quiet] = 0.1
    kept = thinning.thin(value, excess)
    assert {100, 70_000, 50_001, *quiet} <= set(kept.tolist())
    assert len(kept) < 1100


def test_a_flood_of_anomalies_and_gaps_stays_small_and_shows_in_every_stretch():
    random = np.random.default_rng(0)
    value = np.where(random.random(YEAR) < 0.1, np.nan, random.random(YEAR))
    excess = np.where(abs(value - 0.5) < 0.1, value - 0.5, np.nan)
    kept = thinning.thin(value, excess)
    assert len(kept) <= 5 * thinning.STRETCHES + 2
    for shown in (excess[kept] > 0, excess[kept] < 0, np.isnan(value[kept])):
        assert len(set(kept[shown] * thinning.STRETCHES // YEAR)) == thinning.STRETCHES


def test_gaps_are_runs_until_there_are_too_many_and_then_keep_their_share():
    starts = np.array([0, 10, 20, 50, 60, 70])
    chosen = np.array([0, 1, 1, 1, 0, 1], bool)
    assert thinning.ranges(starts, starts + 10, chosen) == [[10, 30], [50, 60], [70, 80]]
    starts = np.arange(YEAR) * 300
    found = thinning.ranges(starts, starts + 300, starts % 1500 == 0)
    assert len(found) == thinning.STRETCHES
    assert all(0.19 < share < 0.21 for _, _, share in found)


def test_a_point_is_revised_only_where_its_own_value_changed():
    earlier = [Earlier(None, 1), Earlier(5.0, 2), Earlier(5.0, 3), Earlier(0.1 + 0.2, 4)]
    assert changes(earlier, 0.3) == [Earlier(None, 1), Earlier(5.0, 3)]


def test_an_estimate_is_drawn_until_its_bucket_has_had_its_last_recheck(project):
    project.write("rows.csv", "ts", "2024-03-01T10:30Z")
    project.stream(delay="30m", early=["15m"], recheck=["40m"])
    drawn = []
    for time in ("11:15", "11:30", "11:40"):
        project.collect(now := f"2024-03-01T{time}:00Z")
        own = Client(project.config, now=now)._project
        (chart,) = detail(own, *summaries(own), Choice(), Limits())[1].charts["{}"]
        drawn.append([e.age_seconds // 60 for e in chart.estimates if e.is_open and e.seen])
    assert drawn == [[15], [30], []]


def test_a_strip_shows_one_gap_among_thousands_and_what_was_never_read():
    entries = [
        Entry(s, s - 60, s, State.COLLECTED, 1, 1, "", 0, revision=1) for s in range(0, 600_000, 60)
    ]
    entries[5_001] = replace(entries[5_001], state=State.GAP, rows=0, reason="given up")
    del entries[7_000:8_000]
    odd = [cell for cell in strip.cells(Grid(60), entries, 100) if cell.state != "collected"]
    assert [(c.state, c.counts.get("gap", 0), c.reason) for c in odd] == [
        ("gap", 1, "given up"),
        ("not read", 0, ""),
    ]
    assert odd[1].end - odd[1].start == 60_000
    assert [run.buckets for run in strip.unusual(Grid(60), entries)] == [1]


def test_left_to_itself_a_page_shows_the_longest_period_within_its_limits(shop):
    project = Client(shop.config, now=NOW)._project
    (summary,) = summaries(project, ["orders"])
    for limits, name in {
        Limits(): "all",
        Limits(buckets=59): "30d",
        Limits(points=9): "7d",
    }.items():
        assert detail(project, summary, Choice(), limits)[1].period.name == name


def test_labels_keep_null_and_its_lookalikes_apart():
    assert label_of('{"a":null,"b":"","c":"null","d":"x"}') == 'a=null, b="", c="null", d=x'
