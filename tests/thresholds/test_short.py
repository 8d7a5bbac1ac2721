"""Buckets shorter than a day, on seeded series of each kind."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.servers import KINDS, servers, skewed_sums
from tidegate.thresholds import predict
from tidegate.thresholds import windows as w
from tidegate.thresholds.model import walk

HOUR = np.arange(24 * 35)
TIMES = np.datetime64("2024-01-01T00") + HOUR
RHYTHM = 1000 * (1.5 + np.sin(HOUR * np.pi / 12))
FLAT = np.full(len(HOUR), 1000.0)


def noisy(truth, noise, series=10):
    return truth * np.random.default_rng(0).lognormal(0, noise, (series, len(truth)))


def flags(values, times=TIMES, **options):
    band = walk(times, values, 0, **options)
    return (values < band.lower) | (values > band.upper)


@pytest.mark.parametrize("kind", KINDS)
def test_a_servers_habits_stop_alerting_and_what_exceeds_them_does_not(kind):
    times, values = servers(kind, series=10, days=28)
    values[:, -1] = 5 * values.max(axis=1)
    found = flags(values, times)
    assert found[:, -1].all()
    alarms = (np.diff(found[:, 24 * 7 : -1].astype(int)) == 1).sum(axis=1)
    assert alarms.mean() <= 1


@pytest.mark.parametrize("fault", [0, 0.5, 2])
@pytest.mark.parametrize("truth", [RHYTHM, FLAT], ids=["rhythm", "flat"])
def test_a_fault_alerts_and_so_does_the_same_two_days_later(truth, fault):
    values = noisy(truth, 0.07)
    values[:, [700, 750]] *= fault
    found = flags(values)
    assert found[:, [700, 750]].all()
    assert found.sum() <= 21


def test_a_halved_hour_alerts_in_a_noisy_rhythm():
    values = noisy(RHYTHM, 0.1)
    band = walk(TIMES, values, 336)
    assert (values[:, 336:] / 2 < band.lower).mean() > 0.85
    assert flags(values).mean() < 0.0005


def test_a_regular_count_has_a_narrower_band_than_an_amount():
    amounts = noisy(RHYTHM, 0.18)
    counts = amounts.round()
    counts[:, 100] += 0.5  # one stray fraction
    wide, narrow = (
        (values[:, 336:] / 2 < walk(TIMES, values, 336).lower).mean()
        for values in (amounts, counts)
    )
    assert wide < 0.75 < narrow
    assert flags(counts).mean() < 0.01


@pytest.mark.parametrize("rate", [8, 20, 100])
def test_a_regular_count_that_varies_by_chance_hardly_alerts(rate):
    values = np.random.default_rng(0).poisson(rate * RHYTHM / 1500, (20, len(HOUR)))
    assert flags(values).mean() < 0.001


def test_a_count_in_buckets_of_minutes_keeps_the_wider_band():
    times = np.datetime64("2024-01-01T00:00") + 10 * np.arange(144 * 21)
    values = noisy(1000 * (1.5 + np.sin(np.arange(len(times)) * np.pi / 72)), 0.15, series=3)
    assert flags(values.round(), times)[:, 144 * 7 :].mean() < 0.001


def test_a_regular_count_keeps_room_for_a_daily_burst_at_any_hour():
    values = noisy(RHYTHM, 0.02)
    values[:, 24 * np.arange(35) + np.random.default_rng(0).integers(24, size=35)] *= 1.4
    assert flags(values.round())[:, 336:].sum(axis=1).mean() < 1


def week(days_off):
    """A rhythm whose peak comes six hours later on these days, counted from Monday."""
    return np.where(np.isin(HOUR // 24 % 7, days_off), np.roll(RHYTHM, 6), RHYTHM)


def test_weekdays_learn_their_shape_from_each_other():
    truth = week([5, 6])
    expected = walk(TIMES, noisy(truth, 0.1), 336).expected
    # From two to four turns of its own, an hour would be off by about 0.055.
    assert np.abs(np.log(expected / truth[336:])).mean() < 0.047


@pytest.mark.parametrize(
    "truth",
    [week([4, 5]), RHYTHM * np.where(HOUR % 168 == 27, 3, 1)],
    ids=["friday off", "weekly job"],
)
def test_a_day_unlike_the_other_weekdays_keeps_its_own_shape(truth):
    values = noisy(truth, 0.05)
    band = walk(TIMES, values, 672)
    assert np.abs(np.log(band.expected / truth[672:]).mean(axis=0)).max() < 0.15
    assert not flags(values)[:, 672:].any()


def test_a_sum_of_skewed_amounts_gets_more_room_in_its_thin_hours():
    times, values = skewed_sums(100, series=20, days=42)
    assert flags(values, times).sum(axis=1).mean() < 2


def test_an_hour_that_was_empty_once_need_not_be_empty_a_week_later():
    values = noisy(RHYTHM, 0.05)
    values[:, 66] = 0
    assert not flags(values)[:, 66 + 168].any()
    values[:, 66 + 168] *= 10
    assert flags(values)[:, 66 + 168].all()


def test_an_empty_hour_alerts_where_a_dozen_rows_are_usual():
    values = noisy(np.full(len(HOUR), 12), 0.45).round()
    values[:, -1] = 0
    assert flags(values)[:, -1].all()


@pytest.mark.parametrize("rate", [5, 8, 11])
def test_a_small_count_that_varies_by_chance_hardly_alerts(rate):
    values = np.random.default_rng(0).poisson(rate, (10, len(HOUR)))
    assert flags(values).mean() < 0.0005


def test_a_wild_spike_does_not_hide_a_later_halving():
    values = noisy(FLAT, 0.03)
    values[:, 700] *= 1000
    values[:, 780] /= 2
    assert flags(values)[:, [700, 780]].all()


def test_a_weekly_burst_alerts_twice():
    values = noisy(FLAT, 0.03)
    values[:, 100::170] *= 5
    assert (flags(values)[:, 100::170] == [True, True, False, False, False]).all()


def test_a_shift_alerts_for_some_hours_and_is_then_the_level():
    values = noisy(FLAT, 0.02)
    values[:, 500:] *= 1.4
    found = flags(values)
    assert found[:, 500:508].all()
    assert not found[:, 524:].any()


def test_a_nightly_job_that_does_not_run_alerts():
    times, values = servers("nightly", series=10, days=14)
    values[:, -21] = values[:, -22]
    assert flags(values, times)[:, -21].all()


def test_a_growing_total_that_loses_a_little_alerts():
    values = 1e6 + np.random.default_rng(0).poisson(1000, (5, len(HOUR))).cumsum(axis=1)
    values[:, -1] *= 0.98
    found = flags(values)
    assert found[:, -1].all()
    assert not found[:, 72:-1].any()


def test_falls_to_next_to_nothing_alert_until_they_are_a_habit():
    values = noisy(FLAT, 0.8)
    values[:, 500::60] = 0.5
    found = flags(values)[:, 500::60]
    assert found[:, :2].all()
    assert not found[:, 3:].any()


def test_high_sensitivity_keeps_room_for_the_usual_bursts():
    times, values = servers("drifting_job", series=5, days=21)
    assert not flags(values, times, sensitivity="high")[:, 72:].any()


@pytest.mark.parametrize("kind", ["bursts", "writes", "nightly"])
def test_a_band_is_the_same_without_the_later_points(kind):
    times, values = servers(kind, series=3, days=21)
    whole = walk(times, values, 0)
    for at in (30, 200, 431):
        alone = predict(times[:at], values[1, :at], times[at : at + 1])
        assert alone.lower[0] == pytest.approx(whole.lower[1, at], rel=1e-4)
        assert alone.upper[0] == pytest.approx(whole.upper[1, at], rel=1e-4)


@pytest.mark.parametrize("size", [1, 7, 50, 80])
def test_highest_and_moments_agree_with_pandas(size):
    rng = np.random.default_rng(0)
    small = np.where(rng.random((3, 50)) < 0.3, np.nan, rng.normal(0, 1, (3, 50)))
    past = pd.DataFrame(small.T).shift().rolling(size, min_periods=1)
    with np.errstate(all="ignore"):
        mean, deviation = w.moments(1e9 + small, size)
    np.testing.assert_array_equal(w.highest(small, size), past.max().T)
    np.testing.assert_allclose(mean - 1e9, past.mean().T, atol=1e-5)
    np.testing.assert_allclose(deviation, past.std(ddof=0).T, atol=1e-5)
