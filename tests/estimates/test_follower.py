"""Estimates as the commands make and list them."""

from datetime import UTC, datetime, timedelta

import pytest

from tidegate import Client
from tidegate.steps.estimating import follower

START = datetime(2024, 3, 1, tzinfo=UTC)
COLUMNS = ["start", "end", "age_seconds", "metric", "dimensions"]
COLUMNS += ["seen", "estimate", "lower", "upper"]
LAGS = {"a": (10, 40, 100, 170), "b": (40, 40, 100, 100, 170, 170)}
"""For each shop, the minutes after an hour's end at which its rows arrive."""


def at(hour, minutes=0):
    return (START + timedelta(hours=hour, minutes=minutes)).isoformat()


def backfilled(project, **settings):
    """A stream with 30 hours of history, of which the last is 15 minutes old."""
    rows = (
        f"{at(hour, 5)},{at(hour + 1, lag)},{shop},2"
        for hour in range(36)
        for shop, lags in LAGS.items()
        for lag in lags
    )
    project.write("rows.csv", "ts,came,shop,v", *rows)
    usual = {"arrival_column": "came", "history_start": "2024-03-01", "dimensions": ["shop"]}
    project.stream(**usual | {"delay": "2h", "early": ["15m", "1h"]} | settings)
    project.run("backfill", now=at(30, 5))


def listed(project, *more):
    return [
        (row["start"][11:13], row["age_seconds"] // 60, row["seen"], row["estimate"])
        for row in project.rows("estimates", "s", *more)
        if row["dimensions"] == {"shop": "b"}
    ]


def test_the_first_tick_has_estimates_and_they_are_made_once(project):
    backfilled(project)
    project.collect(at(30, 15))
    first = project.rows("estimates", "s")
    assert [list(row) for row in first] == [COLUMNS] * len(first)
    assert listed(project)[-1] == ("05", 15, 0, 4)
    project.collect(at(31))
    assert listed(project, "--since", at(29)) == [("05", 15, 0, 4), ("05", 60, 2, 4)]
    assert project.rows("estimates", "s")[: len(first)] == first


def test_the_client_filters_and_shapes_them_as_it_does_points(project):
    backfilled(project, totals=True, metrics=["sum(v)", "mean(v)", "max(v)"])
    project.collect(at(30, 15))
    client, columns = Client(project.config), ["metric", "seen", "estimate", "total"]
    total = client.estimates("s", dimensions={}, since=at(29)).select(columns).to_pylist()
    assert [list(row.values()) for row in total] == [
        ["sum(v)", 2, 14, True],
        ["mean(v)", 2, 2, True],
        ["max(v)", 2, None, True],
    ]
    sums = client.estimates("s", metric="sum(v)", since=at(29), expand=True)
    assert sums.select(["shop", "estimate"]).to_pydict() == {
        "shop": [None, "a", "b"],
        "estimate": [14, 6, 8],
    }
    assert "Did you mean" in project.run("estimates", "s", "--metric", "sum(w)", status=2).err


def test_a_published_bucket_is_expected_to_grow_to_its_last_recheck(project):
    backfilled(project, recheck=["3h"], early=["1h"])
    for hour in (31, 32, 33):
        project.collect(at(hour))
    seen = [("05", 60, 2, 6), ("05", 120, 4, 6), ("05", 180, 6, 6)]
    assert listed(project, "--since", at(29), "--until", at(30)) == seen


def test_a_failure_is_shown_holds_up_no_point_and_is_made_good(project, monkeypatch):
    backfilled(project, early=["1h"])
    with monkeypatch.context() as patch:
        patch.setattr(follower, "estimated", lambda *_: 1 / 0)
        assert "estimating failed" in project.collect(at(31), status=1).err
    assert "estimating failed" in project.status(now=at(31))["error"]
    assert project.values()[-1] == ("2024-03-02T04:00:00Z", 4)
    project.collect(at(32))
    # By now that bucket is published, which its estimate must not know.
    assert listed(project, "--since", at(29)) == [("05", 60, 2, 4), ("06", 60, 2, 4)]
    assert project.status(now=at(32))["error"] is None


def test_a_failure_is_forgotten_with_the_setting(project, monkeypatch):
    backfilled(project, early=["1h"])
    monkeypatch.setattr(follower, "estimated", lambda *_: 1 / 0)
    project.collect(at(31), status=1)
    backfilled(project, early=None)
    assert project.status(now=at(31))["error"] is None
    assert "makes no estimates" in project.run("estimates", "s").err


def test_a_stream_of_many_series_loads_only_the_newest_reads(project, monkeypatch):
    backfilled(project)
    loaded, evidence = [], follower.early.evidence

    def counting(store, record, wanted, columns, *more):
        loaded.append(wanted)
        return evidence(store, record, wanted, columns, *more)

    monkeypatch.setattr(follower.early, "evidence", counting)
    monkeypatch.setattr(follower, "_MOST_VALUES", 2 * 40)
    monkeypatch.setattr(follower, "_BUCKETS", (10, 360, 700))
    project.collect(at(30, 15))
    assert listed(project)[-1] == ("05", 15, 0, 4)
    assert sum(read.age == 900 for read in loaded[-1]) == pytest.approx(40 / 3, abs=2)
