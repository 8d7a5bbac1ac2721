"""What a monitor may be, and who may change it, through GraphQL."""

from dataclasses import fields

import pytest

from tests.console.support import EDITOR, FORM, HALF, NOW, READER, bearer
from tests.console.test_forms import streams
from tests.console.test_graphql import ask
from tidegate import Client
from tidegate.client.drafts import Draft
from tidegate.console.graph_monitors import CreateMonitorInput
from tidegate.store import jobs

CREATE = "mutation ($input: CreateMonitorInput!) { createMonitor(input: $input) }"
USUAL = {"connection": "db", "table": "sales", "timestamp": "ts", "name": "made"}
URN = '"urn:li:monitor:made"'


@pytest.fixture
def create(web, shop):
    shop.sql(
        "CREATE TABLE sales AS SELECT TIMESTAMPTZ '2024-02-29 10:00Z' + INTERVAL (i) MINUTE AS ts, "
        "i AS amount, 2 AS \"a, b\", i = 1 AS paid, nullif(['x', 'y', 'x', 'z'][i], 'z') AS shop "
        "FROM range(1, 5) t(i)"
    )
    return lambda **given: ask(web, CREATE, input=USUAL | given)


def test_each_kind_measures_what_it_says(create, shop):
    column, share = {"kind": "column", "column": "amount"}, {"kind": "share"}
    key = {"metric": "duplicate_count", "column": "shop", "furtherColumns": ["a, b"]}
    cases = [
        (column | {"metric": "p75"}, "p75(amount)", 3.25),
        (column | {"metric": "last"}, "last(amount)", 4),
        (column | key, 'duplicate_count(shop, "a, b")', 1),
        ({"kind": "nulls"}, "null_percentage(shop)", 25),
        ({"kind": "ratio", "column": "amount", "divisor": "a, b"}, "ratio", 1.25),
        (share | {"column": "shop", "value": "x"}, "share", 0.5),
        (share | {"column": "paid", "comparison": "<>", "value": "True"}, "share", 0.75),
    ]
    for n, (given, _, _) in enumerate(cases):
        first = create(**given, name=f"m{n}")
        assert first == create(**given, name=f"m{n}") and "errors" not in first, first
    shop.run("collect", *(f"m{n}" for n in range(len(cases))), "--once", now=NOW)
    for n, (_, metric, value) in enumerate(cases):
        assert [found for _, found in shop.values(f"m{n}", metric)] == [value], metric


def test_late_rows_and_a_match_become_settings(create, web, shop):
    create(delay="2h", early="15m, 1h", completeRows="expected", start="2024-02-01")
    made = streams(shop)["made"]
    assert (made.delay, made.early, made.complete_when.rows) == (7200, (900, 3600), "expected")
    assert shop.status("made")["backfill_state"] == "PENDING"
    create(kind="matches", otherStream="made", tolerance="1%", name="copy")
    assert str(streams(shop)["copy"].checks.matches.tolerance) == "1.0%"
    refusal = ask(web, f"mutation {{ removeMonitor(urn: {URN}) }}")["errors"][0]["message"]
    assert "copy is compared with made" in refusal and "made" in streams(shop)


def test_no_field_takes_sql_and_an_error_names_its_field(create, shop):
    share, match = {"kind": "share", "column": "shop"}, {"kind": "matches", "otherStream": "late"}
    cases = [
        ("value", share | {"value": "x' OR 'a' = 'a"}),
        ("value", share | {"value": "x\\"}),
        ("value", share | {"value": "${HOME}"}),
        ("value", share | {"column": "amount", "value": "(SELECT 1)"}),
        ("comparison", share | {"comparison": "IS NULL OR shop ="}),
        ("column", share | {"column": "ts"}),
        ("metric", {"kind": "column", "column": "amount", "metric": "max(ts), min"}),
        ("divisor", {"kind": "ratio", "column": "amount", "divisor": "shop"}),
        ("dimensions", {"dimensions": ["lower(shop)"]}),
        ("timestampFormat", {"timestamp": "shop", "timestampFormat": "%Y')"}),
        ("timestampFormat", {"timestamp": "shop", "timestampFormat": "%Y %Q"}),
        ("timestamp", {"timestamp": "paid"}),
        ("completeRows", {"completeRows": "SELECT true"}),
        ("delay", {"delay": "soon"}),
        ("unit", {"unit": "EON"}),
        ("start", {"start": "yesterday"}),
        ("sensitivity", {"sensitivity": "extreme"}),
        ("freshness", {"kind": "freshness", "freshness": "x"}),
        ("otherStream", match | {"unit": "WEEK"}),
        ("tolerance", match | {"tolerance": "-1"}),
        ("name", {"name": "orders"}),
    ]
    before = streams(shop)
    for field, given in cases:
        (error,) = create(**given)["errors"]
        assert error.get("extensions") == {"field": field}, error
    assert streams(shop) == before


def test_the_sdk_takes_a_monitor_of_the_form_for_its_own(create, shop):
    create(kind="column", column="a, b", metric="unique_count", name="")
    create(kind="new_values", column="shop", name="")
    before, sdk = streams(shop), Client(shop.config, now=NOW).assertions
    source = {"connection": "db", "table": "sales"}
    sdk.sync_smart_column_metric_assertion(column_name="a, b", metric_type="unique_count", **source)
    sdk.sync_new_values_assertion(column_name="shop", **source)
    assert streams(shop) == before


def test_a_pause_stops_the_job_and_collection_catches_up_after_it(create, web, shop):
    create(start="2024-02-29")
    project = Client(shop.config, now=NOW)._project
    assert jobs.claim(project.store(), project.record("made").id, 1)
    assert web.post("/streams/made/pause").status_code == 303
    assert shop.status("made")["backfill_state"] == "PENDING"
    shop.run("collect", "made", "--once", now=NOW, status=None)
    assert shop.values("made") == []
    assert web.post("/streams/made/resume").status_code == 303
    shop.run("collect", "made", "--once", now=NOW)
    assert [value for _, value in shop.values("made")] == [4]


def test_only_an_editor_changes_a_monitor_and_nobody_a_stream_of_the_file(locked, shop):
    def send(token, mutation):
        query = {"query": f"mutation {{ {mutation} }}"}
        return locked.post("/graphql", json=query, headers=bearer(token)).json()

    locked.post("/monitors/new", data=FORM, headers=bearer(EDITOR))
    changes = [
        f'updateMonitor(input: {{monitorUrn: {URN}, sensitivity: "low"}})',
        *(f"{action}Monitor(urn: {URN})" for action in ("pause", "resume", "remove")),
    ]
    new = 'createMonitor(input: {connection: "db", table: "orders", timestamp: ""})'
    before = streams(shop)
    for token in (READER, HALF):
        for change in (new, *changes):
            assert send(token, change)["errors"][0]["extensions"] == {"code": 403}
        for action in ("pause", "resume", "remove"):
            path, form = f"/streams/made/{action}", {"confirm": "made"}
            assert locked.post(path, data=form, headers=bearer(token)).status_code == 403
    for change in changes:
        assert "Change it there" in str(send(EDITOR, change.replace("made", "orders")))
    assert locked.post("/streams/made/remove", headers=bearer(EDITOR)).status_code == 400
    assert streams(shop) == before

    send(EDITOR, changes[0])
    assert streams(shop)["made"] == before["made"].changed(detect={"sensitivity": "low"})
    for change in (new, *changes[1:]):
        before = streams(shop)
        assert "errors" not in send(EDITOR, change) and streams(shop) != before, change


def test_graphql_offers_every_field_of_the_form():
    offered = {field.name for field in fields(CreateMonitorInput)}
    assert offered | {"backfill"} == {field.name for field in fields(Draft)}
