"""The overview and the pages of incidents, their GraphQL, and who may act on them."""

import html
import json
import re
import shutil
from urllib.parse import urlencode

import pytest
from sqlalchemy import Engine, event

from tests.console.depot import DE, FEEDS, NOW
from tests.console.support import EDITOR, HALF, READER, bearer, plots, visit
from tests.incidents.rig import Shop, after, day
from tests.support.project import Folder
from tidegate.clock import parse_instant
from tidegate.store import ledger, streams

MUTE = 'muteMonitor(input: {monitorUrn: "urn:li:monitor:refunds", until: "%s", reason: "Sale"})'
UNMUTE = 'unmuteMonitor(urn: "urn:li:monitor:refunds")'


@pytest.fixture
def ids(_depot):
    return _depot.ids


@pytest.fixture
def web(_depot, project):
    shutil.copytree(_depot.path, project.path, dirs_exist_ok=True)
    web = visit(project, NOW)
    web.headers.update(bearer(EDITOR))
    return web


def ask(web, query, token=EDITOR):
    return web.post("/graphql", json={"query": query}, headers=bearer(token)).json()


def listed(web, path, **query):
    return [
        int(n) for n in re.findall(r'href="/incidents/(\d+)"', web.get(path, params=query).text)
    ]


def rows(web, **query):
    table = web.get("/", params=query).text.partition("Recent anomalies</h2>")[0]
    return re.findall(r'<strong><a href="/streams/(\w+)"', table)


def test_the_gravest_incidents_and_the_worst_streams_come_first(web, ids):
    urgent = [ids[name] for name in ("refunds", "feed_a", "orders", "s")]
    assert listed(web, "/") == listed(web, "/incidents", state="open") == urgent
    assert listed(web, "/incidents") == [*urgent, ids["gone"]]
    assert listed(web, "/incidents", state="resolved") == [ids["gone"]]
    assert rows(web)[:8] == [*FEEDS, "refunds", "orders", "s", "calm"]
    assert len({*rows(web), *rows(web, page=2)}) == 68 and rows(web, page=9) == rows(web, page=2)


def test_a_search_narrows_both_lists_and_owns_up_to_the_incidents_that_it_hides(web, ids):
    assert rows(web, search="paulo, SAO") == ["calm"]
    assert "4 open outside this search" in web.get("/?search=paulo").text
    assert rows(web, tag="sales") == ["refunds", "orders"] and rows(web, tag="sale") == []
    assert listed(web, "/", tag="sales", search="money") == [ids["refunds"]]
    assert rows(web, health="failing") == FEEDS
    assert listed(web, "/incidents", stream="feed_c") == [ids["feed_a"]]
    assert listed(web, "/streams/feed_c") == [ids["feed_a"]] and not listed(web, "/streams/calm")


def test_the_chart_is_of_what_the_summary_names_even_when_that_is_no_anomaly_any_more(web, ids):
    path = f"/incidents/{ids['orders']}"
    (before,) = plots(web.get(path).text)
    assert web.post(f"{path}/dismiss").headers["location"] == path
    (after_,) = plots(web.get(path).text)
    assert (before["anomalies"], after_["anomalies"]) == (1, 0)
    for chart in (before, after_):
        assert (chart["metric"], chart["value"][-1]) == ("row_count", 8)
    (warned,) = plots(web.get(f"/incidents/{ids['s']}").text)
    assert [each["estimate"] for each in warned["estimates"]] == [50]


def test_an_old_incident_keeps_its_own_period_and_follows_a_renamed_stream(project):
    shop = Shop(project, days={8: {"US": 9}}, detect=True).backfill(7)
    shop.collect(8, 30)
    shop.names = ["sales"]
    shop.configure()
    shop.run(30, "rename", "s", "sales")
    page = visit(project, after(30)).get("/incidents/1").text
    (chart,) = plots(page)
    assert [chart["start"][0], chart["start"][-1]] == [parse_instant(day(n)) for n in (-39, 20)]
    assert "/streams/sales" in page


def test_incidents_without_a_chart_say_what_there_is_to_say(web, ids):
    shared, gone = (web.get(f"/incidents/{ids[name]}").text for name in ("feed_a", "gone"))
    assert "Still affected: 4 of 4" in shared and "does not silence" in shared
    assert "Perhaps affected" in web.get(f"/incidents/{ids['s']}").text
    assert "(dropped)" in gone and "Its stream was dropped." in gone and "/streams/gone" not in gone
    for name, page in (("feed_a", shared), ("gone", gone)):
        assert not plots(page) and "/mute" not in page
        assert web.post(f"/incidents/{ids[name]}/mute", data={"until": "1d"}).status_code == 400
        assert web.post(f"/incidents/{ids[name]}/dismiss").status_code == 303


def test_a_wrong_address_gets_one_line(web, ids):
    own = f"/incidents/{ids['orders']}"
    wrong = {
        **dict.fromkeys(["/incidents/99", "/incidents/-1", f"/incidents/{10**30}"], 404),
        **dict.fromkeys(["/incidents/x", "/incidents?state=x", "/?health=x", "/?page=x"], 400),
        **dict.fromkeys([f"{own}?{key}=x" for key in ("since", "series", "metric")], 400),
    }
    for path, status in wrong.items():
        answer = web.get(path)
        assert (answer.status_code, answer.text.count("\n")) == (status, 1), path
    for until in ("", "soon", "0h", "2020-01-01", "99999999y"):
        assert web.post(f"{own}/mute", data={"until": until}).status_code == 400, until


def test_only_an_editor_acts_and_only_from_the_consoles_own_pages(web, project, ids):
    def state():
        return project.rows("incidents", now=NOW), project.rows("status", now=NOW)

    ask(web, f"mutation {{ {MUTE % '2d'} }}")
    own, before = ids["orders"], state()
    paths = [f"/incidents/{own}/{act}" for act in ("mute", "dismiss", "confirm")]
    others = (bearer(READER), bearer(HALF), {"Sec-Fetch-Site": "cross-site"})
    for path in (*paths, "/streams/refunds/unmute"):
        for headers in others:
            assert web.post(path, data={"until": "1d"}, headers=headers).status_code == 403, path
    for act in (MUTE % "9d", UNMUTE, f"dismissIncident(id: {own})", f"confirmIncident(id: {own})"):
        for token in (READER, HALF):
            (error,) = ask(web, f"mutation {{ {act} }}", token)["errors"]
            assert error["extensions"] == {"code": 403}, act
    assert state() == before
    for path in ("/incidents", f"/incidents/{own}", "/incidents/99"):
        assert web.get(path, headers=bearer("")).status_code == 401
    page = web.get(f"/incidents/{ids['refunds']}", headers=bearer(READER)).text
    assert "is muted until" in page and 'method="post"' not in page.partition("<main")[2]


def test_graphql_finds_what_the_pages_find(web, ids):
    def found(field, fields):
        return ask(web, f"{{ found: {field} {{ {fields} }} }}", READER)["data"]["found"]

    assert [each["id"] for each in found("incidents(open: true)", "id")] == listed(web, "/")
    assert found('incidents(tag: "sales", search: "money")', "id") == [{"id": ids["refunds"]}]
    assert found('incidents(urn: "urn:li:monitor:s")', "provisional") == [{"provisional": True}]
    assert found(f'incidents(until: "{day(4)}")', "id") == []
    orders = found(f"incident(id: {ids['orders']})", "opened causes { dimensions }")
    assert orders["opened"] == "2025-09-05T06:30:00+05:30"
    assert [json.loads(cause["dimensions"]) for cause in orders["causes"]] == [json.loads(DE)]
    assert found("incidents(open: false)", "streams { stream urn stillAffected }") == [
        {"streams": [{"stream": "gone", "urn": None, "stillAffected": False}]}
    ]
    assert found("incident(id: 99)", "id") is None
    sales = found('monitors(tag: "sales", health: "anomalous")', "stream openIncidents")
    assert sales == [{"stream": "orders", "openIncidents": 1}]
    assert found('monitors(search: "sao")', "stream") == [{"stream": "calm"}]


def test_graphql_gives_verdicts_and_mutes(web, ids):
    def do(act):
        assert list(ask(web, f"mutation {{ {act} }}")["data"].values()) == [True]
        return ask(web, '{ monitor(urn: "urn:li:monitor:refunds") { mutedUntil } }')["data"]

    assert do(MUTE % "2025-09-07") == {"monitor": {"mutedUntil": "2025-09-07T00:00:00+05:30"}}
    assert do(UNMUTE) == {"monitor": {"mutedUntil": None}}
    do(f"confirmIncident(id: {ids['orders']})")
    do(f"dismissIncident(id: {ids['orders']})")
    events = ask(web, f"{{ incidentHistory(id: {ids['orders']}) {{ what }} }}")["data"]
    whats = [each["what"] for each in events["incidentHistory"]]
    assert whats == ["opened", "confirmed", "dismissed", "resolved"]
    refused = ask(web, "mutation { dismissIncident(id: 99) }")
    assert "no incident 99" in refused["errors"][0]["message"]


def test_the_report_lists_the_incidents_of_its_streams_and_its_period(web, project, ids):
    def report(*arguments):
        target = project.path / "r.html"
        project.run("report", *arguments, "--no-completeness", "--output", target, now=NOW)
        return html.unescape(target.read_text().partition("<main>")[2].partition("</main>")[0])

    some = report("orders", "s", "feed_b")
    for words in ("country=DE (97%)", "provisional", "4 streams", "no table 'feed' in db.duckdb"):
        assert words in some
    assert "Missing data" not in some and "<form" not in some and 'href="/' not in some
    link = f"#stream-orders?{urlencode({'series': DE, 'chart': 'row_count'})}"
    assert f'<a href="{link}">#{ids["orders"]} ' in some
    assert "Anomaly in" not in report("orders", "--until", day(2))


def test_the_newest_entries_of_many_streams_are_those_of_each(web):
    store = web.app.state.client._project.store()
    ids = [record.id for record in streams.everything(store).values()]
    lo, hi = (int(parse_instant(day(number))) for number in (-5, 1))
    for span, where in [((), ()), ((lo, hi), ()), ((hi,), ()), ((), [ledger.IS_ANOMALOUS])]:
        each = {id_: ledger.entries(store, id_, *span, where=where, last=4) for id_ in ids}
        assert any(each.values()) and ledger.newest(store, ids, 4, *span, where=where) == each


def test_more_streams_take_no_more_queries(tmp_path):
    def queries(count):
        (folder := tmp_path / str(count)).mkdir()
        names = [f"s{n}" for n in range(count)]
        shop = Shop(Folder(folder), names, history_start=day(-2), checks={"freshness": "9d"})
        shop.backfill()
        shop.folder.sql("DROP TABLE t")
        shop.collect(0)
        shop.names += [f"unread{n}" for n in range(count)]
        shop.configure()
        web, statements = visit(shop.folder, after(0)), []

        def note(*arguments):
            statements.append(arguments[2])

        event.listen(Engine, "before_cursor_execute", note)
        try:
            for path in ("/", "/incidents", "/incidents/1"):
                assert f"{count} streams" in web.get(path).text
            assert "errors" not in ask(web, "{ monitors { urn } incidents { streams { urn } } }")
        finally:
            event.remove(Engine, "before_cursor_execute", note)
        return len(statements)

    assert queries(2) == queries(6)


@pytest.mark.parametrize("odd", ["a  b", f"/{'x' * 120}/b"], ids=["spaces", "long"])
def test_the_chart_is_of_the_right_series_where_the_summary_spells_two_alike(project, odd):
    twin = odd.replace("  ", " ").replace("/b", "/a")
    usual, settings = {twin: 60, odd: 40}, {"dimensions": ["country"], "detect": True}
    Shop(project, days={0: {twin: 60, odd: 8}}, usual=usual, **settings).backfill().collect(0)
    web = visit(project, after(0))
    web.post("/incidents/1/dismiss")
    (chart,) = plots(web.get("/incidents/1").text)
    assert chart["value"][-1] == 8


def test_only_a_mute_that_can_be_ended_here_has_the_button(project):
    shop = Shop(project, days={0: {"US": 9}}, detect=True).backfill()
    shop.collect(0)
    shop.configure(mute=[{"start": day(1), "end": day(3), "reason": "Sale"}])
    shop.collect(1)
    web = visit(project, after(1))

    def buttons():
        return {"End the mute" in web.get(path).text for path in ("/incidents/1", "/streams/s")}

    assert buttons() == {False} and "setting: Sale" in web.get("/incidents/1").text
    web.post("/incidents/1/mute", data={"until": "9d"})
    assert buttons() == {True}
    assert web.post("/streams/s/unmute").status_code == 303 and buttons() == {False}
