"""Damage in the store gives an error that names its mend, and the mend works."""

import json
import random
import shutil
import sqlite3
from contextlib import closing

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import delete

from tests.cli.test_health import alerts, shown
from tests.events.support import pushed
from tests.events.test_store import Job
from tests.store.fixture import FIXTURES, NOW, STREAM, write_rows
from tests.store.support import (
    PARQUET,
    backfilled,
    configure,
    damage,
    day,
    fault_kinds,
    flipped,
    in_sink,
    overwrite,
    store_of,
    stored,
    write_days,
)
from tidegate import Client
from tidegate.clock import parse_instant
from tidegate.console.app import create_app
from tidegate.errors import Damaged
from tidegate.rules.settle import State
from tidegate.store import blocks, close_stores, schema

MEND = "`tidegate audit s --repair`"


def verified(project, *options, status):
    ran = project.run("store", "verify", *options, "--format", "json", status=status)
    return [(d["what"], d["start"], d["end"], d["state"]) for d in json.loads(ran.out)]


def marks(project):
    return {b["start"]: b["integrity"] for b in project.rows("buckets", "s") if b["integrity"]}


@pytest.fixture
def small_blocks(monkeypatch):
    """Ten days to a block."""
    monkeypatch.setattr(blocks, "_LARGEST", 20)
    monkeypatch.setattr(blocks, "_SMALL", 20)


@pytest.mark.parametrize("days", [20, 150], ids=["plain", "compressed"])
def test_each_of_500_flipped_bits_gives_an_error_that_names_the_mend(project, days):
    backfilled(project, days, detect={})
    client, rng = Client(project.config), random.Random(days)
    right, rows = client.points("s"), stored(project, schema.blocks)
    assert {row.layer for row in rows} == {"points", "bands"}
    for row in rng.choices(rows, k=500):
        bit = rng.randrange(len(row.data) * 8)
        overwrite(project, schema.blocks, row, data=flipped(row.data, bit))
        with pytest.raises(Damaged, match=MEND):
            client.points("s")
        overwrite(project, schema.blocks, row, data=row.data)
    assert client.points("s").equals(right)


@pytest.mark.parametrize("layer", ["points", "bands"])
def test_verify_marks_the_range_and_a_repair_restores_it_from_unchanged_files(
    project_on_each_store, small_blocks, layer
):
    project = project_on_each_store
    right = backfilled(project, 60, [PARQUET], skip=[15], detect={}, fill="zero")
    delivered = in_sink(project)
    assert verified(project, status=0) == []
    row = stored(project, schema.blocks, layer=layer)[1]
    overwrite(project, schema.blocks, row, data=b"no Arrow at all")
    assert MEND in project.run("points", "s", status=1).err

    [(what, start, end, state)] = verified(project, status=1)
    assert (what, state, fault_kinds(project)) == (layer, "damaged", ["damaged"])
    inside = {p["start"] for p in right if start <= p["start"] < end}
    assert 0 < len(inside) <= 11 and marks(project) == dict.fromkeys(inside, "damaged")
    assert project.rows("points", "s", "--since", end) == [p for p in right if p["start"] >= end]

    project.run("audit", "s", "--repair", now=day(90))
    assert project.rows("points", "s") == right
    assert (verified(project, status=0), marks(project), fault_kinds(project)) == ([], {}, [])
    assert in_sink(project) == delivered


def test_an_audit_finds_damage_by_itself_and_repairs_it_chunk_by_chunk(project):
    right = backfilled(project, chunk="7d")
    damage(project, schema.blocks)
    found = project.rows("audit", "s", now=day(40))
    assert [(f["change"], f["repaired"]) for f in found] == [("damaged", False)] * 40
    assert fault_kinds(project) == ["damaged"]
    assert "40 repaired" in project.run("audit", "s", "--repair", now=day(40)).err
    assert (project.rows("points", "s"), fault_kinds(project)) == (right, [])


@pytest.mark.parametrize("column", ["lo", "hi", "size", None])
@pytest.mark.parametrize("bit", [3, 19, 40])
def test_a_block_that_is_misplaced_or_gone_is_found_and_restored(
    project, small_blocks, column, bit
):
    right = backfilled(project)
    row = stored(project, schema.blocks)[1]
    if column:
        overwrite(project, schema.blocks, row, **{column: row._mapping[column] ^ 1 << bit})
    else:
        with store_of(project).write() as db:
            db.execute(delete(schema.blocks).filter_by(hi=row.hi))
    for since, until in ((day(0), day(40)), (day(10), day(11)), (day(19), day(20))):
        ran = project.run("points", "s", "--since", since, "--until", until, status=1)
        assert MEND in ran.err
    assert verified(project, status=1)
    project.run("audit", "s", "--repair", now=day(40))
    assert (project.rows("points", "s"), verified(project, status=0)) == (right, [])


@pytest.mark.parametrize("column", ["lo", "hi"])
@pytest.mark.parametrize("bit", [3, 19, 21, 30, 40])
def test_bands_that_are_misplaced_never_read_as_none(project, small_blocks, column, bit):
    configure(project, detect={})
    write_days(project, 70, *[f"{day(45, 1)},a,500"] * 30)
    project.run("backfill", now=day(70))
    right, flagged = project.rows("points", "s"), project.rows("anomalies")
    noon = int(parse_instant(day(45, 12)))
    [row] = [r for r in stored(project, schema.blocks, layer="bands") if r.lo <= noon < r.hi]
    assert day(45) in {anomaly["start"] for anomaly in flagged}
    overwrite(project, schema.blocks, row, **{column: row._mapping[column] ^ 1 << bit})
    for command in ("points", "anomalies"):
        ran = project.run(command, "s", "--since", day(45), "--until", day(46), status=1)
        assert MEND in ran.err
    assert {what for what, *_ in verified(project, status=1)} == {"bands"}
    project.run("audit", "s", "--repair", now=day(70))
    assert (project.rows("points", "s"), project.rows("anomalies")) == (right, flagged)
    assert verified(project, status=0) == []


@pytest.mark.parametrize("layer", ["points", "bands"])
def test_a_block_whose_layer_is_misspelt_is_found_and_restored(project, layer):
    right = backfilled(project, detect={})
    [row] = stored(project, schema.blocks, layer=layer)
    overwrite(project, schema.blocks, row, layer=flipped(layer.encode(), 0).decode())
    assert {what for what, *_ in verified(project, status=1)} == {layer}
    project.run("audit", "s", "--repair", now=day(40))
    assert (project.rows("points", "s"), verified(project, status=0)) == (right, [])


def test_a_stream_is_failing_once_any_read_has_met_its_damage(project_on_each_store, receiver):
    project = project_on_each_store
    backfilled(project, sinks=[{"type": "webhook", "url": receiver.url}])
    damage(project, schema.blocks)
    project.run("points", "s", status=1)
    status = shown(project, day(40))
    assert (status["health"], status["problems"]) == ("failing", "damaged")
    assert MEND in status["error"]
    project.collect(day(40), status=None)
    [alert] = alerts(receiver, "health")
    assert MEND in json.dumps(alert)
    project.run("audit", "s", "--repair", now=day(40))
    assert shown(project, day(40))["health"] == "healthy"


@pytest.mark.parametrize("page", ["/", "/streams/s", "report"])
def test_a_page_that_is_the_first_to_meet_damage_shows_it_and_the_other_streams(project, page):
    stream = {"path": "rows.csv", "timestamp": "ts", "interval": "1d", "history_start": day(0)}
    project.configure(dict.fromkeys("st", stream | {"detect": {}}))
    write_days(project, 50, *[f"{day(45, 1)},a,500"] * 30)
    project.run("backfill", now=day(50))
    project.collect(day(50))
    damage(project, schema.blocks, stream_id=1, layer="points")
    if page == "report":
        project.run("report", "--output", project.path / "r.html", now=day(50))
        text = (project.path / "r.html").read_text()
        assert text.count("This period has no charts") == 1 and 'id="stream-t"' in text
    else:
        web = TestClient(create_app(Client(project.config, now=day(50))), "http://127.0.0.1")
        text = web.get(page).raise_for_status().text
        assert page != "/" or "Recent anomalies</h2>" in text
    assert ">failing</span>" in text and "No bucket has been read" not in text
    assert MEND in text.replace("<code>", "`").replace("</code>", "`")


def test_a_store_that_is_gone_does_not_pass_as_sound(project):
    configure(project)
    assert "There is no store" in project.run("store", "verify", status=2).err
    assert not (project.path / ".tidegate").exists()


def test_collection_goes_on_beside_a_damaged_block_and_records_the_fault(project):
    backfilled(project, fill="previous")
    damage(project, schema.blocks)
    write_days(project, 44, skip=[40])
    project.collect(day(44))
    assert fault_kinds(project) == ["damaged"]
    assert len(project.rows("points", "s", "--since", day(41))) == 3 * 4
    assert MEND in project.run("points", "s", "--since", day(40), status=1).err
    project.run("audit", "s", "--repair", now=day(44))
    assert [value for _, value in project.values()] == [1, 2] * 44


@pytest.mark.parametrize("late", [[], [f"{day(6, 1)},a,1"]], ids=["unchanged", "grown"])
def test_a_repair_reads_again_the_buckets_that_wait_to_be_published(project, late):
    backfilled(project, 5, [PARQUET], backfill_policy=5)
    write_days(project, 7, skip=[5])
    project.collect(day(7))
    assert [state for _, state, _ in project.states()[5:]] == ["waiting", "held"]
    damage(project, schema.blocks)
    write_days(project, 7, *late)
    project.run("audit", "s", "--repair", now=day(7))
    assert (verified(project, status=0), fault_kinds(project)) == ([], [])
    assert project.states()[5:] == [(day(5), "waiting", 0), (day(6), "held", 3 + len(late))]
    assert len(project.values()) == 5 * 2
    project.collect(day(7, 1))
    counts = [1, 2] * 6 + [1 + len(late), 2]
    assert [value for _, value in project.values()] == counts
    assert [value for _, metric, _, value in in_sink(project) if metric == "row_count"] == counts


def test_a_repair_reads_again_the_history_that_waits_behind_an_empty_bucket(project):
    right = backfilled(project, 9, chunk="3d")
    project.run("drop", "s", "--yes")
    configure(project, chunk="3d", backfill_policy=20)
    write_days(project, 9, skip=[1])
    project.run("backfill", now=day(9))
    assert [state for _, state, _ in project.states()] == ["collected", "waiting"] + ["held"] * 7
    damage(project, schema.blocks)
    project.run("audit", "s", "--repair", now=day(9))
    write_days(project, 9)
    project.collect(day(9, 1))
    assert (project.rows("points", "s"), verified(project, status=0)) == (right, [])


@pytest.mark.parametrize("settings", [{"detect": {}}, {"fill": "previous"}], ids=str)
def test_no_band_or_fill_is_made_as_if_a_missing_block_were_empty(project, small_blocks, settings):
    backfilled(project, **settings)
    with store_of(project).write() as db:
        last = stored(project, schema.blocks, layer="points")[-1]
        db.execute(delete(schema.blocks).filter_by(layer="points", hi=last.hi))
    write_days(project, 42, skip=[40])
    project.collect(day(42), status=None)
    assert fault_kinds(project) == ["damaged"]


def test_one_streams_damage_stops_no_other(project):
    stream = {"path": "rows.csv", "timestamp": "ts", "interval": "1d", "history_start": day(0)}
    project.configure({"s": stream | {"detect": {}}, "t": stream}, sinks=[PARQUET])
    write_days(project, 20)
    project.run("backfill", "s", now=day(10))
    project.run("backfill", "t", now=day(10))
    damage(project, schema.blocks, stream_id=1, layer="points")
    assert MEND in project.collect(day(20), status=1).err
    assert len(project.values("t")) == 20


def test_a_bucket_that_may_have_changed_comes_back_as_a_new_revision(project):
    backfilled(project, 5, [PARQUET])
    damage(project, schema.blocks)
    write_days(project, 5, f"{day(2, 1)},c,9")
    project.run("audit", "s", "--repair", now=day(5))
    assert (day(2), "sum(v)", '{"shop":"c"}', 9) in in_sink(project)
    assert {p["revision"] for p in project.rows("points", "s") if p["start"] == day(2)} == {2}
    assert all("lost to damage" in old["reason"] for old in project.rows("revisions", "s"))


def test_a_hard_reset_replaces_a_damaged_block(project):
    right = backfilled(project, chunk="7d")
    damage(project, schema.blocks)
    project.run("retry", "s", "--hard-reset", now=day(40))
    assert (project.rows("points", "s"), fault_kinds(project)) == (right, [])


def test_what_the_source_has_lost_too_stays_in_the_sink_and_can_be_given_up(project):
    backfilled(project, sinks=[PARQUET])
    delivered = in_sink(project)
    damage(project, schema.blocks)
    write_days(project, range(10, 40))
    assert "--discard" in project.run("audit", "s", "--repair", now=day(40), status=1).err
    assert verified(project, status=1) == [("points", day(0), day(10), "damaged")]
    assert verified(project, "--discard", status=0) == [("points", day(0), day(10), "discarded")]
    assert [state for _, state, _ in project.states()] == ["gap"] * 10 + ["collected"] * 30
    assert (len(project.values()), fault_kinds(project)) == (60, [])
    project.collect(day(40))
    assert in_sink(project) == delivered


def test_a_damaged_revision_is_named_and_can_be_given_up(project):
    backfilled(project, 5)
    write_days(project, 5, f"{day(1, 1)},a,1", f"{day(2, 1)},a,1")
    project.run("audit", "s", "--repair", now=day(5))
    damage(project, schema.revisions)
    assert "--discard" in project.run("revisions", "s", status=1).err
    assert verified(project, "--discard", status=0) == [("revisions", day(1), day(2), "discarded")]
    assert {old["start"] for old in project.rows("revisions", "s")} == {day(2)}


def test_damaged_totals_of_messages_are_never_merged(project):
    pushed(project, metrics=["sum(amount)"])
    Job(project, "old").stage(State.WAITING, 1)
    damage(project, schema.partials)
    with pytest.raises(Damaged, match="store restore"):
        Job(project, "new").stage(State.HELD, 2)
    assert [what for what, *_ in verified(project, "--discard", status=0)] == ["totals"]
    Job(project, "new").stage(State.HELD, 2)
    [bucket] = project.rows("buckets", "s")
    assert bucket["incomplete"] and "lost to damage" in bucket["reason"]


@pytest.mark.parametrize("table", [schema.partials, schema.parts], ids=str)
def test_a_damaged_part_is_read_again(project, spy, monkeypatch, table):
    for n in range(6):
        project.write(f"{day(n)[:10]}.csv", "ts,shop,v", f"{day(n, 12)},a,{n}")
    configure(project, path="%Y-%m-%d.csv", chunk="1d")
    spy.fail_from(day(0))
    project.run("backfill", now=day(6), status=1)
    spy.fail_from(None)
    if table is schema.parts:
        row = stored(project, table, done=True)[0]
        overwrite(project, table, row, body=row.body[:-1])
    else:
        damage(project, table)
    assert "`tidegate retry s`" in project.run("retry", "s", now=day(6), status=1).err
    project.run("retry", "s", now=day(6))
    assert [value for _, value in project.values(metric="sum(v)")] == [0, 1, 2, 3, 4, 5]


def released(project, change=lambda db: None):
    close_stores()
    shutil.rmtree(project.path / ".tidegate", ignore_errors=True)
    (project.path / ".tidegate").mkdir()
    project.configure({"s": STREAM})
    write_rows(project, "2024-01-20 13:00,a,10")
    path = shutil.copy(FIXTURES / "format-1/store.db", project.path / ".tidegate")
    with closing(sqlite3.connect(path)) as db, db:
        change(db)


def test_the_releases_points_are_unverified_until_an_audit_has_compared_them(project):
    released(project)
    with_rows = {start for start, _, rows in project.states() if rows}
    assert marks(project) == dict.fromkeys(with_rows, "unverified")
    [doubt] = project.rows("store", "verify")
    assert (doubt["state"], fault_kinds(project)) == ("unverified", [])
    write_rows(project, "2024-01-20 13:00,a,10", "2024-01-31 12:00,a,10")
    project.collect(NOW)
    assert "2024-01-31T00:00:00Z" not in marks(project) and len(marks(project)) >= 29
    project.run(*doubt["mend"].split("`")[1].split()[1:], now=NOW)
    assert (marks(project), verified(project, status=0)) == ({}, [])


def test_a_value_that_flipped_before_the_migration_is_found_by_the_first_audit(project):
    def flip(db):
        [(data,)] = db.execute("SELECT data FROM tidegate_blocks WHERE layer = 'points'")
        changed = data.replace(b"\0\0\0\0\0\x20\x8c\x40", b"\0\0\0\0\0\x28\x8c\x40", 1)
        db.execute("UPDATE tidegate_blocks SET data = ? WHERE layer = 'points'", [changed])

    released(project, flip)
    since = "--since", "2024-01-01"
    [finding] = project.rows("audit", "s", *since, now=NOW)
    assert "901 to 900" in finding["detail"] and finding["start"] in marks(project)
    project.run("audit", "s", *since, "--repair", now=NOW)
    assert max(value or 0 for _, value in project.values(metric="mean(v)")) == 900
    assert finding["start"] not in marks(project)


def test_no_bit_that_flipped_before_the_migration_crashes_it_or_a_read(project):
    rng, outcomes = random.Random(1), set()

    def flip(db):
        key, data = rng.choice(db.execute("SELECT rowid, data FROM tidegate_blocks").fetchall())
        changed = flipped(data, rng.randrange(len(data) * 8))
        db.execute("UPDATE tidegate_blocks SET data = ? WHERE rowid = ?", [changed, key])

    for _ in range(150):
        released(project, flip)
        ran = project.run("points", "s", "--format", "json", status=None)
        assert ran.status == 0 or MEND in ran.err
        outcomes.add(ran.status)
    assert outcomes == {0, 1}
