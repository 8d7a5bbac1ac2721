"""The store's early reads and estimates."""

import numpy as np
import pyarrow as pa
import pytest
from sqlalchemy import select, update

from tidegate import frames
from tidegate.config.fields import validate
from tidegate.config.stream import StreamConfig
from tidegate.rules.durations import HOUR, WEEK
from tidegate.store import early, estimates, log, registry, schema
from tidegate.store.database import empty_store
from tidegate.store.early import Read

T = 1_700_000_000 // HOUR * HOUR
METRICS = ["row_count", "mean(x)"]


@pytest.fixture
def stream():
    settings = {"name": "s", "path": "/x/*.csv", "timestamp": "t", "interval": "1h"}
    settings |= {"delay": "2h", "early": ["15m", "1h"], "metrics": METRICS, "dimensions": ["k"]}
    store = empty_store()
    return store, registry.sync(store, validate(StreamConfig, settings, "s"), "file", T)


def seen(hour, counts, age=900, kind="early", late=0):
    end = T + hour * HOUR
    keys, rows = [frames.dimension_key({"k": key}) for key in counts], list(counts.values())
    columns = [[end] * len(keys), keys, rows, rows, [n / 2 for n in rows]]
    frame = pa.table(columns, schema=frames.schema(METRICS))
    return Read(end, end - HOUR, end, age, kind, end + age + late), frame


def count(store, table):
    with store.read() as db:
        return len(db.execute(select(table)).all())


def test_reads_of_different_series_line_up(stream):
    store, record = stream
    given = [seen(0, {}), seen(1, {"b": 2}), seen(2, {"a": 1, "c": 3}), seen(3, {"c": 4})]
    reads = early.save(store, record, given, T)
    assert early.reads(store, record.id) == reads == [read for read, _ in given]
    assert [early.frame_of(store, record.id, read) for read in reads] == [f for _, f in given]
    found = early.evidence(store, record, reads, ["rows", *METRICS, "sum(x)"])
    assert found.keys.to_pylist() == ['{"k":"a"}', '{"k":"b"}', '{"k":"c"}']
    counts = np.array([[0, 0, 0], [0, 2, 0], [1, 0, 3], [0, 0, 4]])
    assert found.values["row_count"].tolist() == found.values["rows"].tolist() == counts.tolist()
    np.testing.assert_equal(found.values["mean(x)"], np.where(counts, counts / 2, np.nan))
    assert np.isnan(found.values["sum(x)"]).all()
    assert early.evidence(store, record, [], METRICS).reads == []


def test_a_read_and_its_estimates_are_stored_once(stream):
    store, record = stream
    read, frame = seen(0, {"a": 1})
    early.save(store, record, [(read, frame), seen(-1, {"a": 5}, kind="gathered")], T)
    assert early.save(store, record, [seen(0, {"a": 2}, late=5)], T) == []
    assert early.frame_of(store, record.id, read) == frame
    assert early.pending(store) == {record.id: [read]}
    table = estimates.SCHEMA.empty_table()
    for _ in range(2):
        estimates.save(store, record, [(read, table)])
    assert estimates.since(store, record.id, 0) == [(1, read, table)]
    assert estimates.of_buckets(store, record.id, T, T + 1) == [(1, read, table)]
    assert early.pending(store) == {} and log.cursor(store, record.id, estimates.HEAD).seq == 1


def test_a_late_read_has_its_true_age():
    assert [seen(0, {}, late=late)[0].age_seconds for late in (0, 60, 300)] == [900, 900, 1200]


def test_old_reads_go_with_their_series_and_estimates(stream):
    store, record = stream
    for week in range(12):
        new = seen(week * 168, {f"{week}/{n}": 1 for n in range(200)})
        early.save(store, record, [new], T + week * WEEK)
        estimates.save(store, record, [(new[0], estimates.SCHEMA.empty_table())])
    assert {count(store, t) for t in (schema.early, schema.rosters, schema.estimates)} == {7}
    assert len(early.evidence(store, record, [new[0]], METRICS).keys) <= 800


def test_a_damaged_read_is_no_evidence(stream):
    store, record = stream
    reads = early.save(store, record, [seen(0, {"a": 1}), seen(1, {"a": 2})], T)
    with store.write() as db:
        db.execute(update(schema.early).filter_by(snap=T).values(data=b"x"))
    found = early.evidence(store, record, reads, ["rows"])
    assert (found.reads, found.values["rows"].tolist()) == (reads[1:], [[2]])
    assert early.frame_of(store, record.id, reads[0]) is None
