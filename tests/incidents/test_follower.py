from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from sqlalchemy import Engine, event

from tests.incidents.rig import USUAL, Shop, after, day
from tests.store.test_formats import query, restore
from tidegate.client.project import Project
from tidegate.client.status import statuses
from tidegate.steps import incidents as follower
from tidegate.steps import scoring
from tidegate.store import incidents, registry, streams

DOUBLE, ONLY_US, NOTHING = {"US": 120, "DE": 80}, {"US": 62}, {}


def test_a_stopped_table_is_one_incident_even_once_zero_is_expected(project):
    days = {1: {"US": 20}} | dict.fromkeys(range(2, 40), NOTHING) | {40: {"US": 9}}
    shop = Shop(project, days=days, detect=True, checks={"freshness": "1d"}).backfill()
    assert shop.open_on(0, 1, 2, 3, 20, 39) == [1, 2, 3, 20, 39]
    assert day(37) not in [row["start"][:10] for row in project.rows("anomalies")]
    # The first day back is partial, and so an anomaly of the same incident.
    assert shop.open_on(41, 42, 43, 45) == [41]
    [incident] = shop.incidents()
    assert (incident.kind, incident.severity) == ("missing", "critical")
    assert shop.history().count("resolved") == 1


def test_it_resolves_when_rows_are_back_though_earlier_buckets_still_wait(project):
    days = dict.fromkeys(range(3), NOTHING)
    shop = Shop(project, days=days, detect=True, backfill_policy=3).backfill()
    assert shop.open_on(0, 1, 2, 3, 5, 7) == [1, 2]
    [incident] = shop.incidents()
    assert incident.summary == f"No rows came for 3 buckets, from {day(0)} to {day(2)}."


def test_one_missing_day_is_open_until_its_rows_come(project):
    shop = Shop(project, days={0: NOTHING}, backfill_policy=3).backfill()
    assert shop.open_on(0, 1) == [1]
    shop.load({})
    assert shop.open_on(1) == []


@pytest.mark.parametrize("allowed", [False, True])
def test_usual_and_allowed_empty_buckets_open_nothing(project, allowed):
    days = {n: NOTHING for n in range(-42, 14) if n % 7 >= 5 or n == 9}
    shop = Shop(project, days=days, allow_empty=allowed).backfill()
    assert shop.open_on(5, 6, 7, 9, 10, 11) == ([] if allowed else [10])
    assert len(shop.incidents()) == (not allowed)


def test_a_lost_segment_is_open_until_it_is_back_and_is_named(project):
    days = dict.fromkeys(range(12), ONLY_US)
    shop = Shop(project, days=days, detect=True, dimensions=["country"], totals=True).backfill()
    assert shop.open_on(0, 5, 11, 13, 15) == [0, 5, 11]
    [incident] = shop.incidents()
    assert [cause["dimensions"] for cause in incident.causes] == [{"country": "DE"}]


def health_on(shop, number):
    shop.collect(number)
    [status] = statuses(shop.project(after(number)))
    return status.health, status.open_incidents


def test_a_stream_is_not_healthy_while_a_segment_is_lost_though_zero_is_expected_by_then(project):
    days = dict.fromkeys(range(12), ONLY_US)
    shop = Shop(project, days=days, detect=True, dimensions=["country"]).backfill()
    shop.collect(0, 5)
    assert health_on(shop, 11) == ("anomalous", 1)
    assert day(11) not in [row["start"][:10] for row in project.rows("anomalies")]
    shop.collect(13, 15)
    assert health_on(shop, 30) == ("healthy", 0)


def test_a_stream_is_not_healthy_while_its_buckets_are_partial(project):
    days = dict.fromkeys(range(2), ONLY_US)
    shop = Shop(project, days=days, complete_when={"rows": 90}, backfill_policy=0).backfill()
    shop.collect(0)
    assert [health_on(shop, number) for number in (1, 2)] == [("anomalous", 1), ("healthy", 0)]


def test_a_total_with_fifty_falling_segments_is_one_incident(project):
    usual = {f"c{n}": 100 for n in range(50)}
    split = {"dimensions": ["country"], "totals": True, "history_start": day(-28)}
    shop = Shop(project, days={0: dict.fromkeys(usual, 30)}, usual=usual, detect=True, **split)
    assert shop.backfill().collect(0) == {0: [1]}
    [incident] = shop.incidents()
    assert "(grand total)" in incident.summary and "50 more anomalies" in incident.summary
    assert incident.causes == []


def test_history_and_new_settings_open_nothing_but_a_missed_live_bucket_does(project):
    shop = Shop(project, days={-2: DOUBLE, 0: {"US": 70, "DE": 45}, 2: DOUBLE}).backfill()
    shop.configure(detect={"max": 150})
    shop.collect(0)
    shop.configure(detect={"max": 110})
    shop.collect(1)
    assert len(project.rows("anomalies")) == 2 and shop.incidents() == []
    shop.collect(5)
    assert shop.history() == ["opened", "resolved"]


def slightly_high(project, shop, number):
    """Return rows that put a day just above the band that it would have."""
    shop.collect(number)
    upper = project.rows("points", "s", "--since", day(number))[0]["upper"]
    shop.run(number - 1, "rewind", "s")
    return {"US": int(upper) + 1}


@pytest.mark.parametrize("sequel", ["again", "worse"])
def test_a_slight_anomaly_counts_only_if_it_returns_or_grows(project, sequel):
    shop = Shop(project, detect=True).backfill()
    shop.load(days := {0: slightly_high(project, shop, 0)})
    assert shop.open_on(0) == [] and len(project.rows("anomalies")) == 1
    assert "as it is slight" in shop.run(0, "check").err
    if sequel == "again":
        shop.load(days | {2: slightly_high(project, shop, 2)})
        shop.collect(2)
    else:
        shop.load({0: DOUBLE})
        shop.run(0, "audit", "s", "--repair")
    assert [incident.resolved for incident in shop.incidents()] == [None]


def test_a_repair_reveals_and_clears_an_anomaly(project):
    shop = Shop(project, detect=True).backfill()
    shop.collect(3)
    shop.load({0: DOUBLE, -20: DOUBLE})
    shop.run(3, "audit", "s", "--repair", "--since", day(-30))
    [incident] = shop.incidents()
    assert incident.resolved is None and day(0) in incident.summary
    assert day(-20) not in incident.summary
    shop.load({})
    shop.run(3, "audit", "s", "--repair")
    assert shop.history() == ["opened", "repaired", "repaired", "resolved"]


def test_a_connection_is_one_incident_for_all_its_streams(project_on_each_store):
    project = project_on_each_store
    shop = Shop(project, ["a", "b"], checks={"freshness": "1d"}).backfill()
    (project.path / "db.duckdb").rename(project.path / "away")
    assert shop.collect(0, 1) == {0: [1], 1: [1]}
    assert [(row["id"], row["stream"]) for row in project.rows("incidents")] == [(1, "a"), (1, "b")]
    (project.path / "away").rename(project.path / "db.duckdb")
    assert shop.collect(2) == {2: []} and len(shop.incidents()) == 1


@pytest.mark.parametrize(
    ("errors", "count"),
    [
        (["Could not list s3://lake/a/: timed out", "Could not list s3://lake/b/: timed out"], 1),
        (["A read has had no answer from a for 10s", "A read has had no answer from b for 1m"], 1),
        (["Session 4711 was ended.", "Session 4712 was ended."], 1),
        (["There is no table 't1'.", "There is no table 't2'."], 2),
    ],
)
def test_which_errors_have_one_reason(project, errors, count):
    project.configure({name: {"path": name, "timestamp": "ts", "interval": "1d"} for name in "ab"})
    run = Project(project.config, after(0))
    store, now = run.store(create=True), run.clock.now()
    records = [registry.sync(store, stream, "file", now) for stream in run.streams().values()]
    for record, error in zip(records, errors, strict=True):
        streams.update(store, record.id, error=error)
    follower.follow(run.site, store, records, now)
    assert len(incidents.unresolved(store)) == count


def test_a_failing_sink_counts_once_it_lasts_and_resolves_in_the_run_that_mends_it(project):
    blocked = project.write("out", "A file, where the sink wants a folder.")
    shop = Shop(project, ["a", "b"], sinks=[{"type": "parquet", "path": "out"}], history_start=None)
    assert shop.collect(0, 1) == {0: [], 1: [1]}
    blocked.unlink()
    assert shop.collect(2) == {2: []} and shop.incidents()[0].streams == ["a", "b"]


def test_a_comparison_that_waits_for_a_failing_stream_is_no_second_incident(project):
    shop = Shop(project, ["a", "b"], history_start=day(-2))
    document = yaml.safe_load(project.config.read_text())
    a, b = (dict(document["streams"][name]) for name in "ab")
    streams = {"a": a | {"checks": {"matches": {"stream": "b"}}}, "b": b | {"table": "u"}}
    project.configure(streams, connections=document["connections"])
    project.sql("CREATE VIEW u AS FROM t")
    shop.backfill()
    project.sql("DROP VIEW u")
    shop.collect(0, 3, 4)
    assert "held up" in project.status("a", now=after(4))["error"]
    assert [incident.streams for incident in shop.incidents()] == [["b"]]


def test_a_running_collector_tries_a_failed_read_again_before_it_counts(project):
    shop = Shop(project).backfill()
    (project.path / "db.duckdb").unlink()
    run, counts = shop.project(after(0)), []
    for _ in range(3):
        shop.read(run)
        records = streams.everything(shop.store).values()
        follower.follow(run.site, shop.store, records, run.clock.now(), at_once=False)
        counts.append(len(shop.incidents()))
    assert counts == [0, 0, 1]


def test_racing_followers_and_a_kill_make_one_incident(project_on_each_store, monkeypatch):
    shop = Shop(project_on_each_store, days={0: DOUBLE}, detect=True).backfill()
    shop.read(run := shop.project(after(0)))
    store, now, record = shop.store, run.clock.now(), streams.named(shop.store, "s")
    scoring.score(store, record, now)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(incidents, "save", lambda *_: 1 / 0)
        follower.follow(run.site, store, [record], now)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: follower.follow(run.site, store, [record], now), range(4)))
    assert len(shop.incidents()) == 1 and shop.history() == ["opened"]
    assert follower.behind(run.site, store, [record], now, at_once=True) == set()


def test_healthy_streams_have_no_query_of_their_own(project):
    shop = Shop(project, list("abcde"), usual=USUAL, history_start=day(-3)).backfill()
    shop.read(run := shop.project(after(0)))
    records, counts = list(streams.everything(shop.store).values()), []
    for some in (records[:1], records):
        statements = []

        def note(_connection, _cursor, statement, *_, statements=statements):
            statements.append(statement)

        event.listen(Engine, "before_cursor_execute", note)
        follower.follow(run.site, run.store(), some, run.clock.now())
        event.remove(Engine, "before_cursor_execute", note)
        assert all(statement.startswith(("SELECT", "BEGIN")) for statement in statements)
        counts.append(len(statements))
    assert counts[0] == counts[1] > 0


def test_an_upgraded_store_opens_nothing_for_what_it_had(project):
    path = restore(project, 1)
    query(path, "UPDATE tidegate_changes SET lane = 'live'")
    run = Project(project.config, "2024-02-02T00:00Z")
    records = list(streams.everything(run.store()).values())
    assert "2024-01-25" in [row["start"][:10] for row in project.rows("anomalies")]
    follower.follow(run.site, run.store(), records, run.clock.now())
    # January 31 is still overdue, which is a fault of the present.
    assert [each.members[0].had for each in incidents.everything(run.store())] == [["missing"]]
