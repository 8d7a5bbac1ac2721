import os
from datetime import datetime, timedelta

import pytest

from tests.late.rig import Rig, at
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
