from datetime import datetime

from tests.console.support import FORM, NOW, plots, visit
from tidegate import Client


def streams(shop):
    return Client(shop.config, now=NOW)._project.streams()


def test_a_column_monitor_without_history(web, shop):
    form = {"kind": "column", "column": "kind", "metric": "unique_count", "unit": "WEEK"}
    answer = web.post("/monitors/new", data={**FORM, **form, "backfill": "", "name": ""})
    stream = streams(shop)[answer.headers["location"].removeprefix("/streams/")]
    assert (stream.metrics, stream.interval) == (("unique_count(kind)",), "1w")
    assert stream.history is None and stream.detect


REFUSED = {
    "a path": ({"table": "/etc/hostname"}, "no table"),
    "a query": ({"table": "(SELECT now() AS ts)"}, "no table"),
    "another connection": ({"connection": "prod"}, "no connection"),
    "SQL for a column": ({"kind": "column", "column": "kind), max(ts"}, "no column"),
    "SQL for a timestamp": ({"timestamp": "now()"}, "no column"),
    "a metric that does not fit": ({"kind": "column", "column": "kind", "metric": "mean"}, "mean"),
    "a day too early": ({"start": "2023-03-01"}, "from 2023-03-02"),
    "too early for hours": ({"start": "2023-12-01", "unit": "HOUR"}, "from 2023-12-02"),
    "tomorrow": ({"start": "2024-03-02"}, "to 2024-03-01"),
    "no date": ({"start": ""}, "start date"),
    "a zone": ({"timezone": "Paris"}, "Europe/Paris"),
    "a name in use": ({"name": "orders"}, "exists already"),
}


def test_the_form_names_only_what_is_configured_and_keeps_to_the_lookback(web, shop):
    before = streams(shop)
    for case, (fields, message) in REFUSED.items():
        answer = web.post("/monitors/new", data={**FORM, **fields})
        assert answer.status_code == 400, case
        assert message in answer.text.partition('role="alert"')[2].partition("</p>")[0], case
    assert streams(shop) == before

    extra = {"start": "2023-03-02", "where": "false", "path": "/etc/hostname"}
    web.post("/monitors/new", data={**FORM, **extra})
    assert shop.status("made")["backfill_state"] == "PENDING"
    assert (streams(shop)["made"].where, streams(shop)["made"].path) == (None, None)


def test_the_start_can_be_edited_and_the_bucketing_cannot(web, shop):
    web.post("/monitors/new", data=FORM)
    before = streams(shop)["made"]
    assert 'value="2024-02-01" min="2023-03-02"' in web.get("/streams/made/edit").text
    form = {"display_name": before.display_name, "sensitivity": "medium", "unit": "WEEK"}
    assert web.post("/streams/made/edit", data={**form, "start": "2020-01-01"}).status_code == 400
    assert web.post("/streams/made/edit", data={**form, "start": "2024-01-10"}).status_code == 303
    assert streams(shop)["made"] == before.changed(history_start=datetime(2024, 1, 10))
    assert "Change it there" in web.post("/streams/orders/edit", data=form).text


def test_a_hard_reset_must_be_confirmed(web, shop):
    assert web.get("/streams/orders/reset").status_code == 200
    assert web.post("/streams/orders/reset").status_code == 400
    assert shop.status("orders")["backfill_state"] == "COMPLETE"


def test_the_console_on_postgresql(project, postgres_url):
    import psycopg

    with psycopg.connect(postgres_url) as db:
        db.execute("CREATE TABLE orders AS SELECT TIMESTAMPTZ '2024-02-02 10:00Z' AS ts")
    connections = {"db": {"type": "postgres", "url": postgres_url}}
    project.configure(store=postgres_url, connections=connections)
    web = visit(project)
    assert web.post("/monitors/new", data={**FORM, "table": "public.orders"}).status_code == 303
    project.run("backfill", now=NOW)
    assert plots(web.get("/streams/made").text)[0]["value"][:3] == [None, 1, None]
    for path in ("/", "/streams/made/edit", "/monitors/new?table=public.orders"):
        answer = web.get(path)
        assert answer.status_code == 200 and "stand-in-password" not in answer.text


def test_a_backfill_of_an_empty_table_shows_the_commands_warning(web, shop):
    shop.sql("CREATE TABLE unused AS FROM orders LIMIT 0")
    assert web.post("/monitors/new", data={**FORM, "table": "unused"}).status_code == 303
    Client(shop.config, now=NOW).backfill("made")
    page = web.get("/streams/made").text
    assert ">warning</span>" in page and "None of its 29 buckets has a row" in page
