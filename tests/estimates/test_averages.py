import numpy as np
import pytest

from tidegate.estimates.averages import Seen, estimate_average

pytestmark = pytest.mark.filterwarnings("error")

SERIES = 400


def amounts(random, shape, changed):
    return random.lognormal(3, 1, shape) * (1 + 9 * changed)


def nulls(random, shape, changed):
    return 100.0 * (random.random(shape) < 0.1 + 0.4 * changed)


def late_rows_are_larger(random, shape, changed):
    return random.normal(-50, 20, shape) + 30 * (np.arange(shape[-1]) % 4 > 0) + 200 * changed


def last_bucket(values, buckets, whole=None, changed=False):
    """Estimate the newest bucket from a quarter of its rows. Buckets have 8 to 80 rows."""
    random = np.random.default_rng(0)
    cells = values(
        random, (buckets, SERIES, 80), changed * (np.arange(buckets) == buckets - 1)[:, None, None]
    )
    there = np.arange(80) < random.integers(8, 81, (buckets, SERIES, 1))
    come = there & (np.arange(80) % 4 == 0)
    seen, rows, finals = cells.mean(2, where=come), come.sum(2), cells.mean(2, where=there)
    past = Seen(seen[:-1], rows[:-1])
    return (
        estimate_average(
            Seen(seen[-1], rows[-1]), past, Seen(finals[:-1], there.sum(2)[:-1]), whole
        ),
        finals[-1],
        rows[-1],
    )


def held(found, finals):
    return ((found[:, 0] <= finals) & (finals <= found[:, 2])).mean()


@pytest.mark.parametrize("buckets", [21, 80])
@pytest.mark.parametrize(
    ("values", "whole"), [(amounts, None), (nulls, 100), (late_rows_are_larger, None)]
)
def test_the_range_holds_also_when_the_level_changes(values, whole, buckets):
    assert 0.92 <= held(*last_bucket(values, buckets, whole)[:2]) <= 0.98
    assert held(*last_bucket(values, buckets, whole, changed=True)[:2]) >= 0.88


def test_the_range_is_narrower_with_more_rows_and_a_percentage_stays_within_its_bounds():
    found, _, rows = last_bucket(nulls, 80, 100, changed=True)
    widths = found[:, 2] - found[:, 0]
    assert widths[rows > 15].mean() < 0.75 * widths[rows < 6].mean()
    assert (found.min(), found.max()) == (0, 100)


def test_late_rows_that_differ_are_allowed_for():
    found, finals, _ = last_bucket(late_rows_are_larger, 80)
    assert abs((found[:, 1] - finals).mean()) < 2


def test_a_value_that_never_moved_is_not_certain_once_it_is_another():
    zeros, now = np.zeros((30, 2)), Seen(np.array([0.0, 30]), np.array([50.0, 50]))
    past, finals = Seen(zeros, zeros + 50), Seen(zeros, zeros + 200)
    shares = estimate_average(now, past, finals, 100)
    np.testing.assert_array_equal(shares.round(), [[0, 0, 0], [19, 30, 41]])
    means = estimate_average(now, past, finals, None)
    np.testing.assert_array_equal(means, [[0] * 3, [np.nan] * 3])


def test_too_few_buckets_or_no_rows_give_no_estimate():
    assert np.isnan(last_bucket(amounts, 20)[0]).all()
    ones, now = np.ones((30, 2)), Seen(np.array([np.nan, 1]), np.array([0.0, 1]))
    found = estimate_average(now, Seen(ones, ones), Seen(ones, ones), None)
    np.testing.assert_array_equal(found, [[np.nan] * 3, [1] * 3])
