import tracemalloc

import numpy as np
import pytest

from tidegate.estimates import estimate

pytestmark = pytest.mark.filterwarnings("error")

LEVELS = np.array([0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975])
AGES = np.array([15, 60, 120, 240, 435], "timedelta64[m]")
HOURS = np.arange(700)
STARTS = np.datetime64("2025-01-06T00") + HOURS
SHAPE = (1.2 + np.sin(HOURS * np.pi / 12)) * np.where(HOURS // 24 % 7 > 4, 0.4, 1)
SHARES = np.array([0.1, 0.3, 0.3, 0.2, 0.1])


def added(sizes=100 * SHAPE, shares=SHARES, series=4):
    """Rows by series, bucket and age, each bucket with an arrival pattern of its own."""
    random = np.random.default_rng(7)
    shares = shares * random.gamma(20, size=(series, len(sizes), shares.shape[-1]))
    return random.poisson(sizes[:, None] * shares / shares.sum(2, keepdims=True)).astype(float)


def as_of(rows, end=None, starts=STARTS, ages=AGES):
    """The arguments when the last bucket before `end` has had its first read."""
    starts = starts[:end]
    come = starts[:, None] + ages <= starts[-1] + ages[0]
    return starts, ages, np.where(come, rows[:, :end].cumsum(2), np.nan)


def newest(seen):
    last = seen.shape[2] - 1 - np.isnan(seen[..., ::-1]).argmin(2)
    return np.take_along_axis(seen, last[..., None], 2)


def walk(rows, ends=range(600, 700, 5), missing=False, **when):
    """Each series' loss over that of taking what has come as final, and how often ranges held."""
    losses, held = np.zeros((2, len(rows))), []
    for end in ends:
        starts, ages, seen = as_of(rows, end, **when)
        seen[np.broadcast_to(missing, rows.shape)[:, :end]] = np.nan
        found, final = estimate(starts, ages, seen, LEVELS), rows[:, :end].sum(2, keepdims=True)
        is_open = np.isnan(seen[..., -1]) & ~np.isnan(seen).all(2)
        assert (np.diff(found[is_open]) >= 0).all()
        for loss, guess in zip(losses, (found, newest(seen)), strict=True):
            each = np.maximum(LEVELS * (final - guess), (LEVELS - 1) * (final - guess))
            loss += each.sum((1, 2), where=is_open[..., None])
        held += list(((found[..., :1] <= final) & (final <= found[..., -1:]))[is_open])
    return losses[0] / losses[1], np.mean(held)


@pytest.mark.parametrize("unit", [1, 1e-6, -1e12])
def test_estimates_are_near_and_their_ranges_hold_in_any_unit(unit):
    scores, held = walk(added() * unit)
    assert scores.max() < 0.12
    assert 0.9 <= held <= 0.98


def test_a_finished_bucket_keeps_its_exact_value_and_the_input_is_untouched():
    starts, ages, seen = as_of(added() + 2**40)
    before = seen.copy()
    found = estimate(starts, ages, seen)
    assert found.shape == (4, 700, 3)
    assert (found[:, :693] == seen[:, :693, -1:]).all()
    np.testing.assert_array_equal(seen, before)


def test_a_count_is_whole_and_no_less_than_what_has_come():
    starts, ages, seen = as_of(added(3 * SHAPE))
    found = estimate(starts, ages, seen, LEVELS)
    assert (found == found.round()).all()
    assert (found >= newest(seen)).all()


def test_quantiles_come_in_the_order_asked_for():
    arguments = as_of(added())
    mixed = estimate(*arguments, quantiles=[0.5, 0.975, 0.025])
    np.testing.assert_array_equal(mixed, estimate(*arguments)[..., [1, 2, 0]])


def test_a_sum_that_falls_is_expected_to():
    scores, held = walk(added() * [9.5, 1, -1, -1, -1])
    assert scores.max() < 0.3
    assert held >= 0.9


def test_corrections_in_either_direction_get_a_range_on_both_sides():
    rows = np.random.default_rng(1).normal([500, 0, 0, 0, 0], 3, (4, 700, 5))
    scores, held = walk(rows)
    assert scores.max() < 0.8
    assert 0.9 <= held <= 0.98


def test_before_anything_has_come_the_hour_and_the_weekday_decide():
    rows = added(1000 * SHAPE, np.array([0, 0.4, 0.3, 0.2, 0.1]))
    for end in (24 * 26 + 1, 24 * 26 + 7, 24 * 28 + 1, 24 * 28 + 7):
        median = estimate(*as_of(rows, end))[:, -1, 1]
        assert median == pytest.approx(1000 * SHAPE[end - 1], rel=0.15)


def test_rows_that_are_slow_at_night_are_not_taken_for_missing():
    sizes = np.random.default_rng(2).uniform(500, 5000, 700)
    shares = np.where(HOURS[:, None] % 24 < 6, [1, 1, 1, 1, 6], [6, 1, 1, 1, 1])
    for end in (24 * 28 + 1, 24 * 28 + 7):
        median = estimate(*as_of(added(sizes, shares), end))[:, -1, 1]
        assert median.mean() == pytest.approx(sizes[end - 1], rel=0.25)


def test_a_new_arrival_pattern_is_followed_within_a_day():
    sizes = np.random.default_rng(2).uniform(500, 5000, 700)
    shares = np.where(HOURS[:, None] < 576, [6, 1, 1, 1, 1], [2, 1, 1, 3, 3])
    scores, held = walk(added(sizes, shares))
    assert scores.max() < 0.2
    assert held >= 0.9


DAYS = {
    "starts": np.datetime64("2025-01-06") + np.arange(100),
    "ages": np.arange(15).astype("m8[D]"),
}


def test_three_weeks_after_rows_began_to_come_at_once_a_new_bucket_expects_little_more():
    shares = np.where(np.arange(100)[:, None] < 50, 0.7, 0.05) ** np.arange(15)
    starts, ages, seen = as_of(added(np.full(100, 200), shares), 71, **DAYS)
    more = estimate(starts, ages, seen)[:, -1, 1] - seen[:, -1, 0]
    assert more.mean() < 20  # About 10 rows are to come, where 140 used to.


def test_a_backlog_that_was_loaded_once_is_not_expected_again():
    rows = added(np.full(100, 50), 0.3 ** np.arange(15))
    for age in range(1, 15):
        rows[:, 50 - age, age] += 300
    scores, held = walk(rows, range(52, 100, 4), **DAYS)
    assert scores.max() < 0.3
    assert held >= 0.9


def test_a_lost_hour_shows_in_a_regular_series():
    rows = added(1000 * SHAPE)
    rows[:, 678] = 0
    assert estimate(*as_of(rows, 681))[:, 678, 2].max() < 0.5 * 1000 * SHAPE[678]


def test_a_sharp_rise_and_fall_with_a_short_past():
    days = np.arange(100)
    rows = added(1 + 300 * np.exp(-(((days - 50) / 10) ** 2)), 0.7 ** np.arange(12))
    when = {"starts": np.datetime64("2025-01-06") + days, "ages": np.arange(12).astype("m8[D]")}
    for ends in (range(30, 50, 2), range(50, 80, 2)):
        scores, held = walk(rows, ends, **when)
        assert scores.max() < 0.5
        assert held >= 0.85


def test_thin_series_do_better_together_than_alone():
    rows, ends = added(2 * SHAPE, series=12), range(600, 700, 10)
    together, _ = walk(rows, ends)
    alone = [walk(row[None], ends)[0] for row in rows]
    assert together.mean() < np.mean(alone) < 1


@pytest.mark.parametrize("kind", ["rare rows", "rare amounts", "a rare late batch"])
def test_where_little_ever_comes_a_series_does_as_well_as_taking_what_has_come(kind):
    random, rows = np.random.default_rng(5), added(0.05 * SHAPE, series=8)
    if kind == "rare amounts":
        rows *= random.lognormal(3, 1, rows.shape)
    elif kind == "a rare late batch":
        rows[..., 0] += 100
        rows[..., 1:] = 60 * (random.random((8, 700, 1)) < 0.04) * np.array([0, 0, 1, 0])
    scores, held = walk(rows, range(300, 700, 12))
    assert scores.max() < 1.03  # Even the best quantiles may lose a little by chance.
    assert held >= 0.9


def test_one_row_in_a_rising_thin_series_is_not_taken_for_dozens():
    days = np.arange(80)
    rows = added(0.02 + 2 * np.exp(-(((days - 75) / 7) ** 2)), 0.6 ** np.arange(8), series=10)
    when = {"starts": np.datetime64("2025-01-06") + days, "ages": np.arange(8).astype("m8[D]")}
    for end in range(66, 80, 2):
        assert estimate(*as_of(rows, end, **when)).max() < 30


def test_missing_reads_cost_little():
    missing = np.random.default_rng(3).random((4, 700, 5)) < [0.4, 0.4, 0.4, 0.4, 0]
    scores, held = walk(added(), missing=missing)
    assert scores.max() < 0.15
    assert held >= 0.9


def test_absent_buckets_do_not_shift_the_hours():
    starts, ages, seen = as_of(added())
    kept = (HOURS % 24 < 16) & (HOURS % 31 != 0)
    found = estimate(starts[kept], ages, seen[:, kept])
    seen[:, ~kept] = np.nan
    np.testing.assert_array_equal(found, estimate(starts, ages, seen)[:, kept])
    assert not np.isnan(found).any()


def test_months():
    starts = np.datetime64("2022-01") + np.arange(30)
    seen = np.tile([40.0, 80, 100], (1, 30, 1))
    seen[0, -1, 1:] = seen[0, -2, 2] = np.nan
    found = estimate(starts, np.array([1, 10, 45], "timedelta64[D]"), seen)
    assert (found == 100).all()


def test_too_little_evidence_gives_no_estimate():
    assert np.isnan(estimate(*as_of(added(), 1))).all()
    assert np.isnan(estimate(*as_of(added(), 14))[:, 7:]).all()
    assert not np.isnan(estimate(*as_of(added(), 16))).any()

    starts, ages, seen = as_of(added())
    seen[0, :690] = seen[1, -1] = seen[2] = np.nan
    found = estimate(starts, ages, seen)
    assert np.isnan(found[0, 693:]).all()
    assert np.isnan(found[1]).any(1).tolist() == [False] * 699 + [True]
    assert np.isnan(found[2]).all()
    assert not np.isnan(found[3]).any()


def test_nothing_to_estimate():
    assert (estimate(*as_of(np.zeros((2, 700, 5)))) == 0).all()
    assert estimate(STARTS, AGES, np.zeros((0, 700, 5))).shape == (0, 700, 3)
    assert estimate(STARTS[:0], AGES, np.zeros((2, 0, 5))).shape == (2, 0, 3)
    assert (estimate(STARTS, AGES[:1], np.ones((2, 700, 1), int)) == 1).all()


def test_working_memory_does_not_grow_with_the_series():
    def beyond_the_result(series):
        arguments = as_of(added(series=series))
        tracemalloc.start()
        found = estimate(*arguments)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert not np.isnan(found).any()
        return peak - found.nbytes

    assert beyond_the_result(1000) < 1.2 * beyond_the_result(250)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("starts", HOURS),
        ("starts", STARTS[::-1]),
        ("starts", np.append(np.datetime64("NaT", "h"), STARTS[1:])),
        ("starts", STARTS[0]),
        ("ages", [1, 2, 3, 4, 5]),
        ("ages", AGES[[0, 1, 1, 2, 3]]),
        ("ages", AGES - AGES[1]),
        ("ages", AGES[:0]),
        ("seen", np.zeros((700, 5))),
        ("seen", np.zeros((1, 5, 700))),
        ("seen", np.full((1, 700, 5), "1")),
        ("seen", np.full((1, 700, 5), -np.inf)),
        ("seen", np.full((1, 700, 5), 1e40)),
        ("quantiles", [0, 0.5]),
        ("quantiles", [50]),
        ("quantiles", [np.nan]),
        ("quantiles", []),
        ("quantiles", 0.5),
    ],
)
def test_a_bad_argument_is_named(name, value):
    good = {"starts": STARTS, "ages": AGES, "seen": np.zeros((1, 700, 5))}
    with pytest.raises(ValueError, match=f"^{name} must"):
        estimate(**good | {name: value})
