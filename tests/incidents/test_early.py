"""Early warnings. The estimates are given, so that each case is about the rules alone."""

import numpy as np
import pyarrow as pa
import pytest

from tests.incidents.rig import Shop, after, day
from tidegate import frames
from tidegate.clock import parse_instant
from tidegate.rules.durations import DAY, HOUR
from tidegate.steps import followup
from tidegate.steps.scoring import ahead
from tidegate.store import early, estimates, incidents, points, streams

HALF, USUAL, DOUBLE = (50, 45, 55), (104, 95, 115), (200, 190, 210)
HALVED = {"US": 30, "DE": 20}


class Early(Shop):
    """Its days are published two days late, so that several are open at once."""

    def __init__(self, folder, days=None, **settings):
        settings = {"detect": True, "delay": "2d", "early": ["1h", "1d"], **settings}
        super().__init__(folder, days=days, **settings)
        self.backfill(0)

    @property
    def record(self):
        return streams.named(self.store, "s")

    def guess(self, number, ranges, age=HOUR, seen=10):
        """Follow up on a read with these estimates, by key or for the one series."""
        ranges = ranges if isinstance(ranges, dict) else {"{}": ranges}
        end = int(parse_instant(day(number + 1)))
        read = early.Read(end, end - DAY, end, age, "early", end + age)
        keys = {"snap": end, "rows": seen, "row_count": seen}
        frame = [{"dimensions": key, **keys} for key in sorted(ranges) if seen]
        rows = [
            dict(zip(estimates.SCHEMA.names, ("row_count", key, seen, *own), strict=False))
            for key, own in ranges.items()
        ]
        store, record = self.store, self.record
        early.save(store, record, [(read, pa.Table.from_pylist(frame, _SEEN))], read.read_at)
        estimates.save(store, record, [(read, pa.Table.from_pylist(rows, estimates.SCHEMA))])
        return self.follow(read.read_at)

    def follow(self, now):
        site, store = self.project().site, self.store
        ids = followup.behind(site, store, [self.record], now, rechecks=False)
        assert followup.follow_up(site, store, ids, now, rechecks=False).errors == []
        return [incident.provisional for incident in incidents.unresolved(store)]

    def read(self, project):
        ids = super().read(project)
        for read in early.pending(store := project.store()).get(self.record.id, ()):
            early.settle(store, self.record.id, read)
        return ids


_SEEN = frames.schema(["row_count"])


def test_the_published_bucket_confirms_a_warning_and_the_incident_goes_on(project):
    shop = Early(project, {0: HALVED})
    assert shop.guess(0, HALF) == [True]
    (row,) = project.rows("incidents", now=after(0))
    assert row["provisional"] and "estimated at 50 (45 to 55) for 2025-09-01" in row["summary"]
    assert row["summary"].endswith("The rows are either missing or late.")
    shop.collect(0)
    assert "Incident 1 is provisional" in shop.run(0, "check").err
    shop.run(0, "check", "--strict", status=1)

    assert shop.open_on(1, 2) == [1, 2]
    (row,) = project.rows("incidents", now=after(2))
    assert not row["provisional"] and row["summary"].startswith("row_count was 50")
    shop.run(2, "check", status=1)
    assert shop.open_on(3, 4) == [3]
    assert shop.history() == ["opened", "confirmed", "resolved"]


def test_a_warning_is_withdrawn_with_its_last_bucket_and_leaves_the_bands_alone(project):
    shop = Early(project)
    assert shop.guess(0, DOUBLE) == shop.guess(1, HALF) == shop.guess(0, USUAL, DAY) == [True]
    assert "missing" not in shop.incidents()[0].summary
    assert shop.open_on(1, 2, 3, 4) == [1, 2]
    assert (shop.history(), shop.incidents()[0].provisional) == (["opened", "withdrawn"], True)

    plain = Early(type(project)(project.path / "plain"), early=[])
    plain.collect(1, 2, 3, 4)
    assert points.read(shop.store, shop.record) == points.read(plain.store, plain.record)


def test_a_lost_bucket_is_confirmed_once_it_is_overdue(project):
    shop = Early(project, {0: {}})
    assert shop.guess(0, (0, 0, 4), seen=0) == [True]
    shop.collect(2)
    assert shop.incidents()[0].provisional
    shop.collect(3)
    (incident,) = shop.incidents()
    assert (incident.kind, incident.provisional) == ("missing", False)
    assert shop.history() == ["opened", "confirmed", "raised"]


@pytest.mark.parametrize(
    ("settings", "ranges", "seen"),
    [
        ({}, (50, 30, 110), 10),
        ({}, (), 10),
        ({"detect": {"direction": "up"}}, HALF, 10),
        ({"detect": {"min_change": "60%"}}, HALF, 10),
        ({"mute": day(0)}, HALF, 10),
        ({"allow_empty": True}, (0, 0, 4), 0),
    ],
)
def test_what_gives_no_warning(project, settings, ranges, seen):
    assert Early(project, **settings).guess(0, ranges, seen=seen) == []


def test_for_counts_published_and_unpublished_buckets(project):
    shop = Early(project, {-2: HALVED}, detect={"for": 3})
    assert shop.guess(-1, (50, 30, 110), DAY) == shop.guess(0, HALF) == []
    assert shop.guess(-1, HALF, DAY + HOUR) == [True]


def test_a_dismissal_covers_the_same_spell_but_not_what_is_published(project):
    shop = Early(project, {0: HALVED})
    shop.guess(0, HALF)
    shop.run(0, "dismiss", 1)
    assert shop.guess(0, HALF, DAY) == shop.guess(1, DOUBLE) == []
    assert shop.history() == ["opened", "dismissed", "withdrawn"]
    assert shop.collect(2) == {2: [2]}


def test_an_open_incident_takes_the_warning_in_and_waits_for_its_bucket(project):
    shop = Early(project, {0: HALVED})
    shop.collect(2, 3)
    assert shop.guess(3, DOUBLE) == [False]
    assert shop.open_on(4, 5) == [4]
    assert shop.history() == ["opened", "grew", "resolved"]
    assert shop.incidents()[0].summary.startswith("row_count was 50")


@pytest.mark.parametrize(
    ("change", "days", "why"),
    [({"early": []}, 0, "no longer gives"), ({"mute": day(0)}, 0, "muted"), ({}, 5, "in time")],
)
def test_none_stays_open_for_ever(project, change, days, why):
    shop = Early(project)
    shop.guess(0, HALF)
    if change:
        shop.configure(**change)
        shop.collect(0)
    assert True not in shop.follow(parse_instant(after(days)))
    last = incidents.history(shop.store, 1)[-1]
    assert last.what == "withdrawn" and why in last.detail


def test_among_many_series_only_a_clear_or_a_shared_fault_warns(project):
    names = [f"c{n}" for n in range(200)]
    shop = Early(
        project, usual=dict.fromkeys(names, 20), dimensions=["country"], detect={"min": 18}
    )
    keys, end = [frames.dimension_key({"country": name}) for name in names], shop.record.live_cursor

    def warned(odd, how_many):
        ranges = np.array([odd] * how_many + [(22, 20, 24)] * (len(keys) - how_many), float)
        columns = [["row_count"] * len(keys), keys, ranges[:, 0], *ranges.T]
        bucket = ahead.Open(end, frames.empty(()), pa.table(columns, schema=estimates.SCHEMA))
        return len(list(ahead.outside(shop.store, shop.record, [bucket])))

    assert (warned((6, 4, 13), 1), warned((1, 0, 4), 1), warned((6, 4, 13), 20)) == (0, 1, 20)
