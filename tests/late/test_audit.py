import threading
from datetime import UTC, datetime

import duckdb
import pytest

from tests.late.rig import Rig, at
from tidegate.errors import ConfigError, SourceError
from tidegate.sources.sql.source import TableSource
from tidegate.steps.late.revisions import revisions
from tidegate.store import log, registry

NOON = "2024-03-01T12:00"


def hour(number, minute=30):
    return datetime(2024, 3, 1, number, minute)


def sale(number, shop="a", amount=1.0):
    return {"ts": hour(number), "shop": shop, "amount": amount}


def backfilled(tmp_path, *rows, **settings):
    rig = Rig(tmp_path, **{"history_start": "2024-03-01T08:00", **settings})
    rig.add(*rows)
    rig.backfill(NOON)
    return rig


def listed(audit):
    return [(f.start.hour, f.published_rows, f.source_rows, f.change) for f in audit.findings]


@pytest.fixture
def reads(monkeypatch):
    """The number of buckets in each query of a table."""
    sizes, real = [], TableSource.read

    def read(self, buckets, now):
        sizes.append(len(buckets))
        return real(self, buckets, now)

    monkeypatch.setattr(TableSource, "read", read)
    return sizes


def test_it_lists_each_kind_of_change_and_touches_no_point(tmp_path):
    rows = [sale(7), sale(8), sale(9), sale(9), sale(10), sale(11)]
    metrics = ["row_count", "sum(amount)"]
    rig = backfilled(tmp_path, *rows, history_start="2024-03-01T06:00", metrics=metrics)
    before = rig.points()
    assert rig.audit(NOON).findings == []

    rig.add(sale(6), sale(8), sale(8))
    rig.sql("DELETE FROM t WHERE hour(ts) = 9; UPDATE t SET amount = 2.5 WHERE hour(ts) = 10")
    audit = rig.audit(NOON)
    assert listed(audit) == [
        (6, 0, 1, "rows added"),
        (8, 1, 3, "rows added"),
        (9, 2, 0, "rows removed"),
        (10, 1, 1, "rows altered"),
    ]
    assert audit.table.to_pylist()[-1] == {
        "start": datetime(2024, 3, 1, 10, tzinfo=UTC),
        "end": datetime(2024, 3, 1, 11, tzinfo=UTC),
        "published_rows": 1,
        "source_rows": 1,
        "difference": 0,
        "change": "rows altered",
        "detail": "sum(amount) 1 to 2.5",
        "repaired": False,
        "revision": 1,
    }
    assert rig.points() == before
    assert [entry.late_rows for entry in rig.entries()] == [1, 0, 2, 0, 0, 0]


@pytest.mark.parametrize("fill", ["none", "zero", "previous"])
def test_after_a_repair_the_points_equal_a_fresh_backfill(tmp_path, fill):
    settings = {
        "history_start": "2024-03-01T04:00",
        "dimensions": ["shop"],
        "metrics": ["row_count", "mean(amount)"],
        "fill": fill,
    }
    rig = backfilled(tmp_path / "old", sale(4), sale(5), sale(8), sale(9), sale(11), **settings)
    assert rig.audit(NOON).findings == [], "a filled gap is no change"
    final = [sale(4), sale(5, "b"), sale(6, None, 7.0), sale(8), sale(8, "b", 3.0), sale(11)]
    rig.sql("DELETE FROM t")
    rig.add(*final)
    assert [f.start.hour for f in rig.audit(NOON, repair=True).findings] == [5, 6, 8, 9]

    fresh = backfilled(tmp_path / "fresh", *final, **settings)
    columns = "metric", "dimensions", "start", "value"
    assert rig.points(*columns) == fresh.points(*columns)
    assert [(e.state, e.rows) for e in rig.entries()] == [
        (e.state, e.rows) for e in fresh.entries()
    ]
    assert [entry.revision for entry in rig.entries()][:3] == [1, 2, 2]
    assert rig.audit(NOON, repair=True).findings == []


def test_old_values_and_reasons_are_kept(tmp_path):
    rig = backfilled(tmp_path, sale(8), sale(11))
    for late in ([sale(8), sale(9)], [sale(8)]):
        rig.add(*late)
        rig.audit(NOON, repair=True)
    kept = revisions(rig.store, rig.record).to_pylist()
    assert [(r["start"].hour, r["revision"], r["metric"], r["value"]) for r in kept] == [
        (8, 1, "row_count", 1),
        (8, 2, "row_count", 2),
        (9, 1, None, None),
    ]
    assert {row["reason"] for row in kept} == {"repaired by an audit"}


def test_a_repair_that_dies_midway_shows_the_old_value_and_then_the_new(tmp_path, monkeypatch):
    rig = backfilled(tmp_path, *[sale(11)] * 10)
    rig.add(sale(11), sale(11))
    seen = []

    def dies_after_replacing_the_points(*_):
        reader = threading.Thread(target=lambda: seen.append(rig.values()))
        reader.start()
        reader.join()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(log, "append", dies_after_replacing_the_points)
        rig.audit(NOON, repair=True)
    assert [*seen, rig.values()] == [[10], [10]]
    rig.audit(NOON, repair=True)
    assert rig.points("value", "revision") == [{"value": 12, "revision": 2}]


def test_of_two_racing_repairs_the_older_read_does_not_win(tmp_path, monkeypatch):
    rig = backfilled(tmp_path, sale(11))
    rig.add(sale(11))
    real = TableSource.read

    def overtaken(self, buckets, now):
        result = real(self, buckets, now)
        monkeypatch.undo()
        self.close()
        rig.add(sale(11))
        rig.audit(NOON, repair=True)
        return result

    monkeypatch.setattr(TableSource, "read", overtaken)
    assert rig.audit(NOON, repair=True).findings == []
    assert rig.points("value", "revision") == [{"value": 3, "revision": 2}]


def test_the_default_is_28_days_and_since_is_local(tmp_path, reads):
    zones = {"timezone": "Asia/Tokyo", "timestamp_timezone": "Asia/Tokyo"}
    rig = Rig(tmp_path, interval="1d", history_start="2024-01-01", **zones)
    every_day = "INSERT INTO t (ts) FROM range('2024-01-01'::DATE, '2024-03-01', INTERVAL 1 DAY)"
    rig.sql(every_day)
    midnight = "2024-03-01T00:00+09:00"
    rig.backfill(midnight)
    rig.sql(every_day)
    reads.clear()
    assert len(rig.audit(midnight).findings) == 28
    findings = rig.audit(midnight, since="2024-01-02").findings
    assert (len(findings), findings[0].start) == (59, datetime(2024, 1, 1, 15, tzinfo=UTC))
    assert reads == [28, 28, 28, 3]
    with pytest.raises(ConfigError, match="--since: 'last week' is not a date or time"):
        rig.audit(midnight, since="last week")


def test_an_earlier_clock_does_not_take_published_rows_away(tmp_path):
    row = {"ts": hour(8), "arrived": hour(11)}
    rig = backfilled(tmp_path, row, {**row, "arrived": hour(8)}, arrival_column="arrived")
    audit = rig.audit("2024-03-01T10:00", repair=True)
    assert (audit.findings, audit.read_later, rig.values()) == ([], 3, [2])


def test_it_leaves_to_a_hard_reset_what_that_has_yet_to_read(tmp_path):
    rig = backfilled(tmp_path, *map(sale, range(8, 12)), chunk="2h")
    rig.configure(where="shop = 'a'")
    rig.backfill(NOON, hard_reset=True, chunks=1)
    rig.add(sale(8), sale(11))
    audit = rig.audit(NOON, repair=True)
    assert (listed(audit), audit.resetting) == ([(8, 1, 2, "rows added")], 2)
    rig.backfill(NOON)
    assert rig.values() == [2, 1, 1, 2]


def test_a_metric_added_later_is_no_change(tmp_path):
    rig = backfilled(tmp_path, sale(8), sale(11))
    rig.configure(metrics=["row_count", "sum(amount)"])
    registry.sync(rig.store, rig.stream, "file", at(NOON))
    rig.add(sale(8))
    assert [f.detail for f in rig.audit(NOON).findings] == ["row_count 1 to 2"]


def test_the_detail_names_the_series_that_moved_most(tmp_path):
    rows = [sale(11, shop) for shop in "abcd" for _ in range(4)]
    rig = backfilled(tmp_path, *rows, dimensions=["shop"])
    rig.add(*(sale(11, shop) for shop in "abbccdddd"), sale(11, None))
    assert rig.audit(NOON).findings[0].detail == (
        'row_count [shop="b"] 4 to 6; row_count [shop="d"] 4 to 8; '
        "row_count [shop=null] none to 1; and 2 more"
    )


@pytest.mark.parametrize("loss", ["DROP TABLE t", "DELETE FROM t"])
def test_a_missing_table_is_an_error_and_not_a_repair(tmp_path, loss):
    rig = backfilled(tmp_path, sale(8), sale(11), chunk="1h")
    rig.sql(loss)
    with pytest.raises(SourceError):
        rig.audit(NOON, repair=True)
    assert rig.values() == [1, 1]


def test_the_cost_guard_applies(tmp_path):
    rig = backfilled(tmp_path, sale(8))
    rig.configure(max_bytes=10)
    rig.sync(NOON)
    with pytest.raises(SourceError, match="above max_bytes"):
        rig.audit(NOON)


def test_a_repair_reaches_the_sinks(tmp_path):
    rig = backfilled(tmp_path, sale(11), sinks=[{"type": "parquet", "path": "out"}])
    rig.add(sale(11))
    assert [delivery.written for delivery in rig.audit(NOON, repair=True).deliveries] == [1]
    copied = duckdb.sql(f"SELECT value, revision FROM '{tmp_path}/out/**/*.parquet'")
    assert copied.fetchall() == [(2, 2)]


@pytest.fixture
def hourly_files(tmp_path):
    for number in range(8, 12):
        (tmp_path / f"2024-03-01-{number:02}.csv").write_text(f"ts,v\n{hour(number)},1\n")
    rig = Rig(tmp_path, path="%Y-%m-%d-%H.csv", history_start="2024-03-01T08:00")
    rig.backfill(NOON)
    return rig


def test_unchanged_files_are_not_read_again(hourly_files):
    rig = hourly_files
    audit = rig.audit(NOON)
    assert (audit.read, audit.same_files) == (0, 4)

    (rig.folder / "2024-03-01-08.csv").write_text(f"ts,v\n{hour(8)},1\n{hour(8)},2\n")
    (rig.folder / "2024-03-01-11.csv").unlink()
    for repair in (False, True):
        audit = rig.audit(NOON, repair=repair)
        assert listed(audit) == [(8, 1, 2, "rows added"), (11, 1, 0, "rows removed")]
    assert (rig.audit(NOON).read, rig.values()) == (0, [2, 1, 1])


def test_one_file_is_audited_in_chunks_of_which_one_is_emptied(tmp_path):
    file = tmp_path / "rows.csv"
    file.write_text("ts\n" + "".join(f"{hour(number)}\n" for number in (8, 9, 10, 11)))
    rig = Rig(tmp_path, path="rows.csv", history_start="2024-03-01T06:00", chunk="1h")
    rig.backfill(NOON)
    file.write_text("ts\n" + "".join(f"{hour(number)}\n" for number in (8, 8, 9, 11)))
    assert listed(rig.audit(NOON, since="2024-03-01T10:00")) == [(10, 1, 0, "rows removed")]
    rig.audit(NOON, repair=True)
    assert rig.values() == [2, 1, 1]


def test_files_that_are_all_gone_are_an_error_and_not_a_repair(hourly_files):
    for file in hourly_files.folder.glob("*.csv"):
        file.unlink()
    with pytest.raises(SourceError):
        hourly_files.audit(NOON, repair=True)
    assert hourly_files.values() == [1] * 4
