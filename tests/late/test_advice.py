import os
from datetime import datetime, timedelta

import pytest

from tests.late.rig import Rig, at
from tidegate.client import wording
from tidegate.client.wording import percent
from tidegate.errors import ConfigError, TidegateError
from tidegate.steps.late.advice import advise
from tidegate.steps.late.replay import replay
from tidegate.store import open_store

START = datetime(2024, 3, 1)
LATER = at("2024-03-20")


def late_by(hour, minutes):
    """A row of that hour, which arrives so long after the hour's end."""
    ts = START + timedelta(hours=hour)
    return {"ts": ts, "arrived": ts + timedelta(minutes=60 + minutes)}


def advised(rig, now=LATER, **options):
    return advise(rig.site, open_store(rig.site, create=False), rig.stream, at(now), **options)


@pytest.fixture
def hundred(tmp_path):
    """Ten hours of ten rows, which are 1 to 100 minutes late."""
    rig = Rig(tmp_path, arrival_column="arrived", delay="30m")
    rig.add(*(late_by(n % 10, n + 1) for n in range(100)))
    return rig


@pytest.mark.parametrize(("target", "minutes"), [(0.07, 7), (0.071, 8), (0.99, 99), (1, 100)])
def test_the_delay_is_the_smallest_that_meets_the_target(hundred, target, minutes):
    advice = advised(hundred, target=target)
    assert (advice.delay_seconds, advice.row_share) == (minutes * 60, minutes / 100)


def test_it_gives_the_curve_and_the_present_loss_and_writes_nothing(hundred):
    advice = advised(hundred, target=0.95)
    curve = {
        step.delay_seconds: (step.row_share, step.bucket_share) for step in advice.completeness
    }
    assert [curve[m * 60] for m in (0, 30, 95, 100)] == [(0, 0), (0.3, 0), (0.95, 0.5), (1, 1)]
    assert (advice.present_rows_missed, advice.present_partial_buckets) == (70, 10)
    assert (advice.evidence, advice.sample_rows, advice.sample_buckets) == (
        "the column arrived",
        100,
        10,
    )
    assert (advice.enough_evidence, advice.note) == (True, None)
    assert not (hundred.folder / ".tidegate").exists()


def test_since_and_until_narrow_the_sample(hundred):
    advice = advised(hundred, since="2024-03-01T02:00", until="2024-03-01T05:00")
    assert (advice.sample_buckets, advice.enough_evidence) == (3, False)
    assert advice.note.startswith("Too little evidence")
    assert wording.of_advice(advice)[0].startswith("s: Too little evidence")
    with pytest.raises(ConfigError, match="No bucket that has ended"):
        advised(hundred, since="2025-01-01")


@pytest.mark.parametrize("target", [0, -1, 99, float("nan")])
def test_a_target_is_a_share(hundred, target):
    with pytest.raises(ConfigError, match="--target is a share"):
        advised(hundred, target=target)


def test_early_rows_need_no_delay_and_latency_counts_towards_it(tmp_path):
    rig = Rig(tmp_path, arrival_column="arrived")
    rig.add(late_by(0, -30), late_by(1, 90))
    assert [advised(rig, target=target).delay for target in (0.5, 1)] == ["0s", "1h30m"]
    rig.configure(latency="1h")
    assert advised(rig, target=1).delay == "30m"


@pytest.mark.parametrize(("minutes", "policy"), [(60, 0), (61, 1), (180, 2), (181, 3)])
def test_the_policy_is_the_least_that_loses_no_whole_bucket(tmp_path, minutes, policy):
    rig = Rig(tmp_path, arrival_column="arrived")
    rig.add(*(late_by(hour, 0) for hour in (0, 2) for _ in range(100)), late_by(1, minutes))
    advice = advised(rig)
    assert (advice.delay_seconds, advice.backfill_policy) == (0, policy)
    for tried in range(max(0, policy - 1), policy + 1):
        outcome = replay(
            rig.site, rig.store, rig.stream, LATER, {"backfill_policy": tried}
        ).proposed
        assert outcome.summary()["gaps_with_rows"] == (tried < policy)


def hourly_files(tmp_path, written_at):
    for hour in range(12):
        file = tmp_path / f"2024-03-01-{hour:02}.csv"
        file.write_text(f"ts,v\n{START + timedelta(hours=hour)},1\n")
        os.utime(file, (written_at(hour),) * 2)
    return Rig(tmp_path, path="%Y-%m-%d-%H.csv", history_start=START)


def test_without_a_column_the_files_times_are_the_evidence(tmp_path):
    rig = hourly_files(tmp_path, lambda hour: at(START) + (hour + 1) * 3600 + hour * 60)
    advice = advised(rig, target=1)
    assert (advice.delay, advice.sample_buckets) == ("11m", 12)
    assert "file" in advice.evidence


def test_the_times_of_copied_files_are_no_evidence(tmp_path):
    advice = advised(hourly_files(tmp_path, lambda hour: at("2024-03-10") + hour))
    assert (advice.delay_seconds, advice.enough_evidence) == (None, False)
    assert "written within one minute" in advice.note


def test_a_first_load_is_pointed_out(tmp_path):
    rig = Rig(tmp_path, arrival_column="arrived")
    rig.add(*(late_by(hour, max(0, 11 - hour) * 60) for hour in range(40)))
    assert "12 buckets arrived together at 2024-03-01T12:00:00Z." in advised(rig).note
    assert advised(rig, since="2024-03-01T12:00").delay_seconds == 0


def test_with_neither_it_goes_by_what_retries_and_rechecks_saw(tmp_path):
    rig = Rig(tmp_path, delay="10m", recheck=["40m"])
    rig.add(START)
    rig.tick("2024-03-01T01:12")
    assert advised(rig).delay_seconds is None, "one look says nothing of what came after it"
    with pytest.raises(TidegateError, match="Set arrival_column"):
        replay(rig.site, rig.store, rig.stream, LATER)

    rig.add(START)
    rig.tick("2024-03-01T01:40")
    rig.tick("2024-03-01T02:10")
    rig.add(*[START + timedelta(hours=1)] * 2)
    rig.tick("2024-03-01T02:25")
    assert [advised(rig, target=t).delay for t in (0.25, 0.75, 1)] == ["10m", "25m", "40m"]
    advice = advised(rig)
    assert (advice.present_rows_missed, advice.sample_rows) == (1, 4)
    assert "rechecks" in advice.evidence
    assert "upper bounds" in advice.note


def test_a_replay_sums_up_both_policies(tmp_path):
    rig = Rig(tmp_path, arrival_column="arrived", wait="1m")
    rig.add(late_by(0, 0), late_by(0, 30), late_by(1, 150), late_by(3, 0))
    changes = {"wait": "0", "delay": "30m", "backfill_policy": 1}
    found = replay(rig.site, rig.store, rig.stream, LATER, changes, every="1h")
    columns = ["rows_missed", "partial_buckets", "gaps", "gaps_with_rows", "queries"]
    table = found.table.select(["settings", "wait_seconds", *columns, "max_seconds_to_publish"])
    assert [tuple(row.values()) for row in table.to_pylist()] == [
        ("present", 60, 1, 0, 2, 1, 5, 7200),
        ("proposed", None, 0, 0, 1, 0, 5, 9000),
    ]
    with pytest.raises(ConfigError, match="cannot change interval"):
        replay(rig.site, rig.store, rig.stream, LATER, {"interval": "1d"})


@pytest.mark.parametrize(
    ("share", "text"), [(0, "0.0%"), (1e-5, "<0.1%"), (0.99999, "99.9%"), (1, "100.0%")]
)
def test_a_percentage_is_not_rounded_to_all_or_nothing(share, text):
    assert percent(share) == text


def fortnight(tmp_path, lateness, **settings):
    """Fourteen days of hours with ten rows. `lateness` gives the minutes of an hour's nth row."""
    rig = Rig(tmp_path, arrival_column="arrived", **settings)
    rig.add(*(late_by(hour, lateness(hour, n)) for hour in range(14 * 24) for n in range(10)))
    return rig


def test_early_ages_are_spread_over_the_arrivals_and_priced(tmp_path):
    minutes = [10, 50, 100, 110, 150, 200, 220, 230, 300, 420]
    rig = fortnight(tmp_path, lambda _, n: minutes[n])
    advice = advised(rig)
    assert (advice.delay, advice.early) == ("7h", ["15m", "1h", "2h", "4h"])
    # One query at a quarter past, and one on the hour for the other three ages.
    assert advice.early_queries_per_day == 48
    assert "  early: [15m, 1h, 2h, 4h]" in wording.of_advice(advice)
    rig.configure(delay=advice.delay, early=advice.early)
    replayed = replay(rig.site, rig.store, rig.stream, LATER).present.summary()
    assert replayed["early_queries"] == 14 * 48 + 3
    assert replayed["queries"] == 14 * 24 + replayed["early_queries"]


@pytest.mark.parametrize("minutes", [0, 180])
def test_rows_that_come_all_at_once_need_no_early_reads(tmp_path, minutes):
    advice = advised(fortnight(tmp_path, lambda *_: minutes))
    assert (advice.early, advice.early_queries_per_day) == ([], 0)
    assert not any("early" in line for line in wording.of_advice(advice))


@pytest.mark.parametrize(
    ("before", "since", "delay", "word"),
    [(2, 12, "20m", "later"), (12, 2, "2h", "sooner"), (2, 12, "2h", None), (12, 2, "20m", None)],
)
def test_it_notices_when_arrivals_move_away_from_the_delay(tmp_path, before, since, delay, word):
    rig = fortnight(tmp_path, lambda h, n: (n + 1) * (before if h < 240 else since), delay=delay)
    advice = advised(rig)
    if word is None:
        assert (advice.moved_at, advice.note) == (None, None)
        return
    assert advice.moved_at.isoformat() == "2024-03-11T00:00:00+00:00"
    assert advice.moved_delay_seconds == since * 600
    assert f"since 2024-03-11 00:00 UTC, rows have come {word}" in advice.note
    again = advised(rig, since=advice.note.rpartition("--since ")[2].rstrip("."))
    assert (again.delay_seconds, again.moved_at) == (since * 600, None)


@pytest.mark.parametrize(
    ("lateness", "now"),
    [
        pytest.param(lambda h, n: n * (60 if 200 <= h < 224 else 10), LATER, id="one bad day"),
        pytest.param(lambda h, n: n * (60 if h % 24 < 8 else 5), LATER, id="slow nights"),
        pytest.param(lambda h, n: n * 600, "2024-03-15", id="rows that are still to come"),
    ],
)
def test_a_steady_pattern_has_not_moved(tmp_path, lateness, now):
    for delay in ("30m", "4d"):
        assert advised(fortnight(tmp_path / delay, lateness, delay=delay), now).moved_at is None


def test_a_replay_scores_estimates_from_what_was_known_then(tmp_path):
    # The last hour gets ten times its rows at the very end, which no early read could foresee.
    rig = fortnight(tmp_path, lambda _, n: 10 if n < 4 else 100, delay="2h")
    rig.add(*(late_by(14 * 24 - 1, 119) for _ in range(100)))
    found = replay(rig.site, rig.store, rig.stream, LATER, {"early": ["15m"]})
    present, proposed = found.table.to_pylist()
    assert present["estimates"] is None
    assert proposed["estimates"] == [
        {
            "age_seconds": 900,
            "buckets": 100,
            "seen_share": 400 / 1100,
            "error_share": 100 / 1100,
            "range_held": 0.99,
        }
    ]


def test_a_shorter_delay_is_replayed_with_the_early_ages_that_fit(hundred):
    hundred.configure(early=["5m", "20m"])
    found = replay(hundred.site, hundred.store, hundred.stream, LATER, {"delay": "10m"})
    assert found.table["early_seconds"].to_pylist() == [[300, 1200], [300]]
    with pytest.raises(ConfigError, match="early has the age 1h"):
        replay(hundred.site, hundred.store, hundred.stream, LATER, {"early": ["1h"]})


def test_a_replay_waits_for_the_expected_rows(tmp_path):
    rig = fortnight(tmp_path, lambda h, n: 50 if h == 300 and n else 5, delay="10m")
    changes = {"complete_when": {"rows": "expected"}}
    found = replay(rig.site, rig.store, rig.stream, LATER, changes)
    assert found.table["rows_missed"].to_pylist() == [9, 0]
    assert found.table["complete_when"].to_pylist() == [None, "{rows: expected}"]


def test_a_replay_says_that_a_query_has_no_past(hundred):
    changes = {"complete_when": {"query": "SELECT {end} < now()"}}
    found = replay(hundred.site, hundred.store, hundred.stream, LATER, changes)
    assert "complete_when is left out" in found.caveats[0]
    assert found.table["complete_when"].to_pylist() == [None, None]
