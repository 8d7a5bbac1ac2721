"""New monitor, Edit, Pause and Remove in headless Chromium, against one real `tidegate serve`."""

import re
import shutil
from pathlib import Path

import duckdb
import pytest
import yaml
from playwright.sync_api import expect

from tests.console.support import EDITOR, NOW, TOKENS, open_shop, serving
from tests.console.test_browser import sign_in
from tests.console.test_forms import streams
from tests.support.project import Folder

PHONE = {"viewport": {"width": 390, "height": 760}, "has_touch": True, "is_mobile": True}
TABLES = """
CREATE TABLE refunds AS SELECT ts, kind, 100 + hash(ts) % 50 AS amount FROM orders;
CREATE TABLE spelt AS
SELECT strftime(ts, '%d/%m/%Y %H:%M') AS sold, strftime(ts, '%Y%m%d')::INT AS day FROM orders;
CREATE TABLE zoneless AS SELECT ts::TIMESTAMP AS sold FROM orders;
"""


@pytest.fixture(scope="module")
def served(_backfilled, chromium, tmp_path_factory):
    project = Folder(shutil.copytree(_backfilled, tmp_path_factory.mktemp("forms") / "shop"))
    project.sql(TABLES)
    open_shop(project, tokens=TOKENS)
    settings = yaml.safe_load(project.config.read_text())
    settings["connections"]["db"]["retries"] = 0
    project.config.write_text(yaml.safe_dump(settings))
    with serving(project, NOW):
        yield project


@pytest.fixture
def form(page, served):
    """Opens New monitor on a table."""

    def form(table, on=page):
        sign_in(on, f"{served.url}monitors/new?connection=db&table={table}", EDITOR)
        on.wait_for_load_state()

    return form


@pytest.fixture
def config(served):
    """The server's file, which is put back afterwards."""
    before = served.config.read_text()
    yield served.config
    served.config.write_text(before)


def field(page, label):
    return page.get_by_label(label, exact=True)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def arrived(page, served):
    """Return the settings of the stream whose page opens."""
    page.wait_for_url(re.compile(r"/streams/[^/]+$"))
    return streams(served)[page.url.rpartition("/")[2]]


def create(page, served, *, history=False):
    if field(page, "Backfill historical data").is_visible():
        field(page, "Backfill historical data").set_checked(history)
    button(page, "Create monitor").click()
    return arrived(page, served)


def refused(page, label, words):
    button(page, "Create monitor").click()
    expect(page.get_by_role("alert")).to_contain_text(re.compile(f"{label}: .*{words}"))
    expect(page.get_by_role("alert")).not_to_contain_text(re.compile(r"timestamp_|streams\."))
    expect(field(page, label)).to_have_attribute("aria-invalid", "true")
    expect(field(page, label)).to_have_accessible_description(re.compile(words))
    expect(field(page, label)).to_be_focused()


def test_a_mistaken_monitor_is_paused_resumed_and_removed_by_touch(open_page, form, served):
    form("orders", page := open_page(**PHONE))
    field(page, "Stream name").fill("mistake")
    page.get_by_text("Backfill historical data").tap()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    button(page, "Create monitor").tap()
    for action, enabled in (("Pause", False), ("Resume", True)):
        page.get_by_role("link", name=action).tap()
        expect(page.locator("h1")).to_have_text(f"{action} orders volume?")
        assert streams(served)["mistake"].enabled is not enabled
        button(page, f"{action} monitor").tap()
        assert arrived(page, served).enabled is enabled
        expect(page.get_by_text("This monitor is paused")).to_be_visible(visible=not enabled)
        assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.get_by_role("link", name="Remove").tap()
    expect(page.get_by_text("cannot be undone")).to_be_visible()
    assert "mistake" in streams(served)
    button(page, "Remove monitor").tap()
    page.wait_for_url(served.url)
    assert "mistake" not in streams(served)


def test_after_back_the_table_that_is_shown_is_used(page, form, served):
    form("orders")
    field(page, "Display name").fill("Mine")
    times = field(page, "Timestamp column")
    field(page, "Table").select_option("refunds")
    expect(times).to_contain_text("amount")
    field(page, "Table").select_option("zoneless")
    expect(times).to_have_value("sold")
    expect(page.get_by_text("This table has no ts")).to_be_visible()
    page.go_back()
    expect(times).to_have_value("ts")
    expect(field(page, "Table")).to_have_value("refunds")
    stream = create(page, served)
    assert (stream.table, stream.timestamp, stream.display_name) == ("refunds", "ts", "Mine")


def test_input_outlives_an_error_another_table_a_lock_and_the_session(page, form, served):
    form("orders")
    page.get_by_role("radio", name="Column such").check()
    field(page, "Column to watch").select_option("kind")
    field(page, "Metric").select_option("duplicate_count")
    field(page, "Together with").get_by_label("ts").check()
    field(page, "Bucket size").select_option("WEEK")
    field(page, "Stream name").fill("not a name")
    refused(page, "Stream name", "letters, digits")
    field(page, "Stream name").fill("kept")
    field(page, "Table").select_option("refunds")
    expect(field(page, "Column to watch")).to_contain_text("amount")
    with duckdb.connect(served.path / "db.duckdb"):
        button(page, "Create monitor").click()
        expect(page.get_by_role("alert")).to_contain_text("lock")
    stream = create(page, served)
    assert (stream.name, stream.table, stream.interval) == ("kept", "refunds", "1w")
    assert stream.metrics == ("duplicate_count(kind, ts)",)

    page.get_by_role("link", name="Edit").click()
    page.wait_for_load_state()
    field(page, "Display name").fill("Typed before")
    page.context.clear_cookies()
    button(page, "Save").click()
    field(page, "Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("not known")
    field(page, "Token").fill(EDITOR)
    page.keyboard.press("Enter")
    assert arrived(page, served).display_name == "Typed before"


def test_a_table_with_no_time_column_has_snapshots(page, form, served):
    form("spelt")
    expect(page.get_by_text("No column here has a type of time")).to_be_visible()
    page.get_by_role("radio", name="Freshness").check()
    refused(page, "Timestamp column", "needs a timestamp")
    page.get_by_role("radio", name="Volume").check()
    assert create(page, served).snapshot


@pytest.mark.parametrize(("column", "pattern"), [("sold", "%d/%m/%Y %H:%M"), ("day", "%Y%m%d")])
def test_times_as_text_or_numbers_get_their_format(page, form, served, column, pattern):
    form("spelt")
    field(page, "Timestamp column").select_option(column)
    field(page, "Start date").fill("2024-02-28")
    refused(page, "Format of the times", "Cannot tell how")
    field(page, "Format of the times").fill("%Y-%m-%d")
    refused(page, "Format of the times", "does not fit")
    field(page, "Format of the times").fill(pattern)
    stream = create(page, served, history=True)
    expect(page.get_by_role("region", name="Backfill")).to_contain_text("COMPLETE")
    assert [value for _, value in served.values(stream.name)] == [48, 48]


def test_a_zone_is_asked_for_and_the_form_works_by_keyboard(page, form, served):
    form("orders")
    field(page, "Table").press("End")
    expect(field(page, "Timestamp column")).to_have_value("sold")
    expect(field(page, "Table")).to_be_focused()
    for _ in range(12):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.id") == "timezone":
            break
    page.keyboard.type("Asia/Kolkatta\n")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("Time zone: .*Asia/Kolkata"))
    page.keyboard.press("Control+A")
    page.keyboard.type("Asia/Kolkata\n")
    expect(page.get_by_role("alert")).to_contain_text("Zone of the column's values: The times in")
    for key in (*"UTC", "Tab", "Space", "Enter"):
        page.keyboard.press(key)
    stream = arrived(page, served)
    assert (stream.timezone, stream.timestamp_timezone) == ("Asia/Kolkata", "UTC")
    assert stream.history is None


def test_a_double_click_makes_one_monitor_and_a_weekly_one_sits_beside_it(page, form, served):
    before = set(streams(served))
    form("refunds")
    page.get_by_role("radio", name="Schema").check()
    button(page, "Create monitor").dblclick()
    daily = arrived(page, served)
    for unit in ("DAY", "WEEK"):
        page.goto(f"{served.url}monitors/new?table=refunds")
        page.get_by_role("radio", name="Schema").check()
        field(page, "Bucket size").select_option(unit)
        last = create(page, served)
    assert set(streams(served)) - before == {daily.name, last.name}
    expect(page.locator("h1")).to_contain_text("refunds schema, every 1w")


def test_a_start_date_is_kept_or_its_change_is_said(page, form):
    form("orders")
    start, note = field(page, "Start date"), page.locator("#start-note")
    field(page, "Bucket size").select_option("MONTH")
    expect(note).to_contain_text("is now 2021-03-01")
    start.fill("2023-06-01")
    field(page, "Time zone").fill("Asia/Tokyo")
    field(page, "Bucket size").select_option("HOUR")
    expect(note).to_contain_text("must be from 2023-12")
    expect(start).to_have_value("2023-06-01")
    refused(page, "Start date", "lookback limit")
    expect(start).to_have_value("2023-06-01")


def test_a_new_sensitivity_is_scored_with_no_collector(page, form, served):
    form("refunds")
    page.get_by_role("radio", name="Column such").check()
    field(page, "Column to watch").select_option("amount")
    field(page, "Metric").select_option("p25")
    field(page, "Start date").fill("2024-01-01")
    name = create(page, served, history=True).name

    def width():
        expect(page.locator("[data-watch]")).to_have_count(0)
        last = served.rows("points", name)[-1]
        return last["upper"] - last["lower"]

    expect(page.get_by_role("region", name="Backfill")).to_contain_text("COMPLETE")
    before = width()
    page.get_by_role("link", name="Edit").click()
    field(page, "Sensitivity").select_option("high")
    button(page, "Save").click()
    expect(page.locator(".title")).to_contain_text("high sensitivity")
    page.wait_for_load_state()
    assert width() < before


def test_a_typo_in_the_file_is_on_the_page_until_it_is_mended(page, served, config):
    good, said = config.read_text(), page.get_by_text("The configuration has an error")
    config.write_text(good.replace("interval:", "intervall:"))
    sign_in(page, served.url, EDITOR)
    expect(said.locator("..")).to_contain_text("unknown key 'intervall'")
    config.write_text(good)
    page.reload()
    expect(said).to_have_count(0)


def test_the_page_says_when_the_server_is_down(open_page, shop):
    shop.sql("DELETE FROM outage")
    job, form = open_page(), open_page()
    with serving(shop, NOW, "--no-backfill"):
        job.goto(f"{shop.url}streams/broken")
        button(job, "Retry").click()
        expect(panel := job.get_by_role("region", name="Backfill")).to_contain_text("PENDING")
        form.goto(f"{shop.url}monitors/new?table=orders")
    expect(panel.get_by_role("alert")).to_contain_text("The server does not answer")
    expect(panel).not_to_contain_text("PENDING")
    field(form, "Display name").fill("Mine")
    button(form, "Create monitor").click()
    expect(form.get_by_role("alert")).to_contain_text("The server does not answer")
    expect(field(form, "Display name")).to_have_value("Mine")


def test_an_error_rate_with_totals_on_postgresql(page, form, served, config, postgres_url):
    import psycopg

    with psycopg.connect(postgres_url) as db:
        db.execute(
            "CREATE TABLE hits AS SELECT TIMESTAMPTZ '2024-02-29 10:00Z' AS ts, "
            "'31/10/2025' AS day, "
            "host, status AS \"Status\" FROM (VALUES ('a', 200), ('a', 500), ('b', 200), "
            "('b', NULL)) t(host, status)"
        )
    settings = yaml.safe_load(config.read_text())
    settings["connections"]["pg"] = {"type": "postgres", "url": postgres_url}
    config.write_text(yaml.safe_dump(settings))
    form("orders")
    field(page, "Connection").select_option("pg")
    field(page, "Table").select_option("public.hits")
    page.get_by_text("More kinds").click()
    page.get_by_role("radio", name="Share of rows").check()
    field(page, "Column to watch").select_option("Status")
    field(page, "Comparison").select_option("is at least")
    page.get_by_text("Series and late rows").click()
    field(page, "Split by").get_by_label("host").check()
    page.get_by_label("Totals").check()
    field(page, "Start date").fill("2024-02-29")
    field(page, "Value").fill("0 OR true")
    refused(page, "Value", "give a number")
    field(page, "Value").fill("500")
    field(page, "Timestamp column").select_option("day")
    refused(page, "Timestamp column", "in a view")
    field(page, "Timestamp column").select_option("ts")
    name = create(page, served, history=True).name
    expect(page.get_by_role("region", name="Backfill")).to_contain_text("COMPLETE")
    shares = (point for point in served.rows("points", name) if point["metric"] == "share")
    assert {p["dimensions"].get("host"): p["value"] for p in shares} == {
        "a": 0.5,
        "b": 0,
        None: 0.25,
    }
    served.run("drop", name, "--yes")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_form_with_an_error_meets_wcag_aa(open_page, form, scheme):
    form("orders", page := open_page(color_scheme=scheme))
    for summary in page.locator("summary").all():
        summary.click()
    field(page, "Early reads").fill("15m")
    refused(page, "Early reads", "longer delay")
    found = page.evaluate(Path(__file__).with_name("contrast.js").read_text())
    assert found["faults"] == [] and found["checked"] > 40
