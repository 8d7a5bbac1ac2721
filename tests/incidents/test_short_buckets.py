"""Which anomalies of an hourly stream open an incident."""

import duckdb
import numpy as np
import pytest

from tests.incidents.rig import Shop, day
from tidegate.steps.incidents.anomalies import is_slight_count
from tidegate.thresholds import predict

HOURS = np.arange(-14 * 24, 25)
ROWS = np.random.default_rng(0).poisson(150 + 100 * np.sin(HOURS * np.pi / 12))


class Hourly(Shop):
    def load(self, hours):
        """`hours` has the rows of each, counted from the start of day 0."""
        with duckdb.connect(self.folder.path / "db.duckdb") as db:
            db.execute(
                "CREATE OR REPLACE TABLE t AS SELECT ?::TIMESTAMP + to_hours(h) AS ts, pi() AS x,"
                " unnest(range(n)) AS n FROM (SELECT unnest(?) AS h, unnest(?) AS n)",
                [day(0), list(hours), list(hours.values())],
            )


def below(scale, shares):
    """Return rows that put each hour so much further from the expected value than its bound."""
    rows, times = ROWS.copy(), np.datetime64(day(0), "h") + HOURS
    for hour, share in shares.items():
        past = hour > HOURS
        band = predict(times[past], scale * rows[past], times[hour == HOURS])
        rows[hour == HOURS] = (band.lower - share * (band.expected - band.lower)) / scale
    return dict(zip(HOURS.tolist(), rows.tolist(), strict=True))


@pytest.mark.parametrize(
    ("metric", "shares", "opens"),
    [
        ("row_count", {6: 0.1}, False),
        ("row_count", {6: 0.1, 8: 0.1}, True),
        ("row_count", {6: 0.22}, True),
        ("sum(x)", {6: 0.1}, True),
    ],
    ids=["slight", "again", "further", "no count"],
)
def test_a_slight_anomaly_of_a_count_opens_nothing_by_itself(project, metric, shares, opens):
    hours = below(1 if metric == "row_count" else np.pi, shares)
    settings = {"interval": "1h", "history_start": day(-14), "metrics": [metric], "detect": True}
    shop = Hourly(project, days=hours, **settings).backfill()
    shop.collect(0)
    assert len(project.rows("anomalies", "s", "--since", day(0))) == len(shares)
    assert len(shop.incidents()) == opens


@pytest.mark.parametrize(("value", "is_slight"), [(11, True), (9, False)])
def test_a_fall_of_nine_tenths_is_never_slight(value, is_slight):
    point = {"value": value, "lower": 15, "expected": 100, "upper": 400}
    assert is_slight_count(point) == is_slight
