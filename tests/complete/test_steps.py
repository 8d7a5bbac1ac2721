"""Polls and audits under `complete_when`, without Beam."""

import pytest

from tests.late.rig import Rig, at
from tidegate.rules.lanes import Lane
from tidegate.rules.spans import END
from tidegate.steps import live, live_parts
from tidegate.steps.sourcing import Sources
from tidegate.steps.standing import standing
from tidegate.store import incidents, publishing

DAY = "2024-03-01"
LOADED = {"query": "SELECT COUNT(*) > 0 FROM loads WHERE hour = {start}"}


def clock(time):
    return f"{DAY}T{time}Z"


def ledger(rig):
    return [(entry.state, entry.rows, entry.partial) for entry in rig.entries()]


def table(folder, rows, **settings):
    """`rows` has the number of rows in each hour."""
    rig = Rig(folder, **settings)
    rig.sql("CREATE TABLE loads (hour TIMESTAMP)")
    for hour, count in rows.items():
        add(rig, hour, count)
    return rig


def add(rig, hour, count):
    rig.add(*[f"{DAY} {hour:02}:30"] * count)


def loaded(rig, hour):
    rig.sql(f"INSERT INTO loads VALUES ('{DAY} {hour:02}:00')")


def files(folder, **settings):
    return Rig(folder, path="%F/%H/*.csv", complete_when={"marker": "_SUCCESS"}, **settings)


def write(rig, name, rows=0):
    (path := rig.folder / DAY / "10" / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text("ts\n" + f"{clock('10:30:00')}\n" * rows)
    return path


def test_too_few_rows_wait_until_give_up_and_a_repair_clears_the_mark(tmp_path):
    rig = table(tmp_path, {10: 2, 11: 5}, complete_when={"rows": 5}, backfill_policy=1)
    rig.tick(clock("11:00"))
    assert 0 < standing(rig.store, rig.record.id).next_poll - at(clock("11:00")) <= 300
    rig.tick(clock("12:59"))
    assert ledger(rig) == [("waiting", 2, False), ("held", 5, False)]
    add(rig, 12, 5)
    rig.tick(clock("13:00"))
    assert ledger(rig)[:2] == [("collected", 2, True), ("collected", 5, False)]
    (incident,) = incidents.everything(rig.store)
    assert "partial for 2024-03-01 10:00 UTC: it has 2 of the 5 rows" in incident.summary

    for more, after in ((1, ("collected", 3, True)), (2, ("collected", 5, False))):
        add(rig, 10, more)
        rig.audit(clock("13:10"), repair=True)
        assert ledger(rig)[0] == after
    assert not incidents.unresolved(rig.store)


def test_advance_gives_a_bucket_up_only_for_a_later_one_that_is_complete(tmp_path):
    settings = {"on_newer_data": "advance", "backfill_policy": 5}
    rig = table(tmp_path, {10: 2, 11: 2}, complete_when={"rows": 3}, **settings)
    rig.tick(clock("11:00"))
    rig.tick(clock("12:00"))
    assert ledger(rig) == [("waiting", 2, False)] * 2
    add(rig, 11, 1)
    rig.tick(clock("12:05"))
    assert ledger(rig) == [("collected", 2, True), ("collected", 3, False)]


def test_with_wait_a_bucket_must_be_both_quiet_and_complete(tmp_path):
    settings = {"wait": "10m", "wave": "5m", "backfill_policy": 1}
    rig = table(tmp_path, {10: 2}, complete_when={"rows": 3}, **settings)
    for time, more, state in (
        ("11:00", 0, "waiting"),
        ("11:20", 0, "waiting"),
        ("11:25", 1, "waiting"),
        ("11:35", 0, "collected"),
    ):
        if more:
            add(rig, 10, more)
        rig.tick(clock(time))
        assert rig.entries()[0].state == state, time
    assert ledger(rig) == [("collected", 3, False)]


def test_a_failed_query_is_a_failed_read_even_past_give_up(tmp_path):
    rig = table(tmp_path, {10: 2}, complete_when=LOADED)
    rig.tick(clock("11:00"))
    rig.sql("DROP TABLE loads")
    rig.tick(clock("12:30"))
    assert ledger(rig) == [("waiting", 2, False)]
    assert rig.record.error.startswith("complete_when.query: DuckDB")


def test_a_query_closes_buckets_early_in_order_and_without_reading_others(tmp_path, spy):
    condition = {**LOADED, "close_early": True}
    rig = table(tmp_path, {7: 1, 8: 2, 9: 3, 10: 4}, complete_when=condition, delay="3h")
    for hour in (7, 8, 10, 11):
        loaded(rig, hour)
    rig.tick(clock("11:00"))
    assert rig.values() == [1, 2]
    spy.ranges()
    assert 0 < standing(rig.store, rig.record.id).next_read - at(clock("11:00")) <= 300
    rig.tick(clock("11:05"))
    assert spy.ranges() == []
    loaded(rig, 9)
    rig.tick(clock("11:10"))
    # The bucket of 11:00 has not ended, whatever the query says.
    assert ledger(rig) == [("collected", rows, False) for rows in (1, 2, 3, 4)]
    assert standing(rig.store, rig.record.id).next_read == at(clock("12:00"))


def test_a_marker_alone_does_not_close_a_bucket_early(tmp_path):
    rig = files(tmp_path, delay="1h")
    write(rig, "a.csv", 1), write(rig, "_SUCCESS")
    rig.tick(clock("11:30"))
    assert [entry.rows for entry in rig.entries()] == [0]


@pytest.mark.parametrize("spread", [False, True])
def test_a_marker_written_during_a_read_does_not_speak_for_it(tmp_path, work, small_parts, spread):
    rig, now = files(tmp_path), at(clock("11:00"))
    write(rig, "a.csv", 1), write(rig, "b.csv", 1)
    work.before_part = lambda _: (write(rig, "c.csv", 4), write(rig, "_SUCCESS"))
    stream_id = rig.sync(now).id

    def poll():
        parts = live.poll(Sources(rig.site), rig.store, stream_id, now, spread=spread).parts
        assert bool(parts) == spread
        reports = [live_parts.read_parts(rig.site, [ref])[0] for ref in parts.values()]
        for whole in reports[:1]:
            live_parts.finish(rig.site, rig.store, whole)
        publishing.publish(rig.store, stream_id, Lane.LIVE, END, now)

    poll()
    assert ledger(rig) == [("waiting", 2, False)]
    work.before_part = lambda _: None
    poll()
    assert ledger(rig) == [("collected", 6, False)]


def test_an_audit_sees_a_late_marker_and_spares_a_partition_that_is_being_rewritten(tmp_path):
    rig = files(tmp_path)
    write(rig, "a.csv", 4)
    rig.tick(clock("11:00"))
    rig.tick(clock("12:00"))
    rig.audit(clock("12:05"))
    assert ledger(rig)[0] == ("collected", 4, True)
    marker = write(rig, "_SUCCESS")
    rig.audit(clock("12:10"))
    assert ledger(rig)[0] == ("collected", 4, False)

    marker.unlink(), write(rig, "a.csv", 1)
    (finding,) = rig.audit(clock("12:15"), repair=True).findings
    assert not finding.repaired and "while there is no marker" in finding.detail
    assert rig.values() == [4] and rig.entries()[0].stale_at
    write(rig, "a.csv", 3), write(rig, "_SUCCESS")
    rig.audit(clock("12:20"), repair=True)
    assert rig.values() == [3] and not rig.entries()[0].stale_at


def days(folder, count, **settings):
    """About a hundred rows a day up to 29 February, which has a third of them."""
    rig = Rig(folder, interval="1d", complete_when={"rows": "expected"}, **settings)
    rig.sql(
        "INSERT INTO t (ts) SELECT TIMESTAMP '2024-02-29 12:00' - INTERVAL (d) DAY "
        f"FROM range({count}) a(d), range(110) b(n) WHERE n < IF(d = 0, 30, 100 + d * 7 % 5)"
    )
    return rig


@pytest.mark.parametrize("chunk", ["1d", "90d"])
def test_expected_rows_need_neither_detect_nor_row_count(tmp_path, chunk):
    rig = days(tmp_path, 30, history_start="2024-01-31", metrics=["sum(amount)"], chunk=chunk)
    rig.backfill(clock("00:00"))
    assert ledger(rig)[-2:] == [("collected", 102, False), ("waiting", 30, False)]
    rig.tick(clock("01:00"))
    assert "it has 30 row(s), and at least" in rig.entries()[-1].reason
    rig.add(*["2024-02-29 13:00"] * 70)
    rig.tick(clock("02:00"))
    assert ledger(rig)[-1] == ("collected", 100, False)


def test_with_no_band_nothing_is_held_back_and_it_says_so(tmp_path):
    rig = days(tmp_path, 1)
    rig.tick(clock("00:00"))
    assert ledger(rig) == [("collected", 30, False)]
    assert "no band yet" in rig.entries()[0].reason
