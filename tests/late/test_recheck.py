from datetime import datetime

import pytest

from tests.late.rig import Rig, at
from tidegate.sources.sql.source import TableSource
from tidegate.steps.late import recheck
from tidegate.store import arrival_samples

TEN = datetime(2024, 3, 1, 10, 30)


def clock(time, day=1):
    return f"2024-03-{day:02}T{time}"


@pytest.fixture
def reads(monkeypatch):
    """The starts of the buckets in each query."""
    starts, real = [], TableSource.read

    def read(self, buckets, now):
        starts.append([bucket.start for bucket in buckets])
        return real(self, buckets, now)

    monkeypatch.setattr(TableSource, "read", read)
    return starts


def collected(tmp_path, **settings):
    """A stream that published 1 for 10:00, after which a second row came."""
    rig = Rig(tmp_path, **settings)
    rig.add(TEN)
    rig.tick(clock("11:00"))
    rig.add(TEN)
    return rig


def test_without_recheck_a_published_point_never_changes(tmp_path):
    rig = collected(tmp_path)
    rig.tick(clock("11:00", day=3))
    assert (rig.values(), rig.entries()[0].late_rows) == ([1], 0)


def test_a_recheck_records_late_rows_at_that_age_and_repairs_nothing(tmp_path):
    rig = collected(tmp_path, recheck=["30m"])
    rig.tick(clock("11:29"))
    assert rig.entries()[0].late_rows == 0
    rig.tick(clock("11:30"))
    assert (rig.values(), rig.entries()[0].late_rows) == ([1], 1)
    seen = [(s.rows, s.first_at) for s in arrival_samples.everything(rig.store, rig.record.id)]
    assert seen == [(1, at(clock("11:00"))), (2, at(clock("11:30")))]


def test_each_age_repairs_once(tmp_path, reads):
    rig = collected(tmp_path, recheck=["20m", "40m"], repair=True)
    values = []
    for time in ("11:20", "11:30", "11:40", "11:50"):
        assert rig.tick(clock(time)) == []
        values += rig.values()
        rig.add(TEN)
    assert values == [2, 2, 4, 4]
    assert len(reads) == 3
    assert rig.entries()[0].reason.startswith("repaired by a recheck")
    assert recheck.behind(rig.store, [rig.record], at(clock("12:19"))) == set()


def test_after_downtime_one_query_serves_every_age_that_was_missed(tmp_path, reads):
    rig = collected(tmp_path, recheck=["1h", "1d"], repair=True, chunk="60d")
    reads.clear()
    rig.tick("2024-04-20T00:00")
    assert rig.values() == [2]
    assert reads[1:] == [[at(clock("10:00"))]]


def test_backfilled_history_is_rechecked_only_while_it_is_young(tmp_path, reads):
    rig = Rig(tmp_path, interval="1d", history_start="2023-06-01", recheck=["2d"], repair=True)
    rig.add(datetime(2023, 7, 1), TEN)
    rig.backfill(clock("00:00", day=2))
    rig.add(datetime(2023, 7, 1), TEN)
    reads.clear()
    rig.tick(clock("00:00", day=4))
    assert rig.values() == [1, 2]
    assert reads[1:] == [[at("2024-02-29"), at("2024-03-01")]]


def test_a_held_bucket_is_rechecked_once_it_is_out(tmp_path):
    rig = Rig(tmp_path, backfill_policy=2, recheck=["10m"], repair=True)
    rig.add(TEN)
    rig.tick(clock("10:00"))
    rig.tick(clock("11:00"))
    rig.add(TEN)
    rig.tick(clock("11:30"))
    assert rig.values() == []
    rig.tick(clock("13:00"))
    assert rig.values() == [2]


def test_a_failing_recheck_backs_off_and_then_catches_up(tmp_path, reads):
    rig = collected(tmp_path, recheck=["10m"], repair=True)
    rig.sql("ALTER TABLE t RENAME TO away")
    reads.clear()
    tried = []
    for second in range(0, 480, 30):
        before, errors = len(reads), rig.tick(at(clock("11:10")) + second)
        if len(reads) > before:
            tried.append(second)
            assert "recheck failed: There is no table 't'" in errors[0]
    assert tried == [0, 60, 180, 420]
    rig.sql("ALTER TABLE away RENAME TO t")
    assert rig.tick(clock("11:30")) == []
    assert rig.values() == [2]
