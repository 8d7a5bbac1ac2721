"""The console in headless Chromium, served by a real `tidegate serve`."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from tests.console.support import EDITOR, MARKUP, NOW, READER, TOKENS, mend, open_shop, serving
from tests.support.project import Folder


@pytest.fixture(scope="module")
def served(_backfilled, tmp_path_factory):
    project = Folder(shutil.copytree(_backfilled, tmp_path_factory.mktemp("served") / "shop"))
    open_shop(project, tokens=TOKENS)
    with serving(project, NOW):
        yield project


def sign_in(page, url, token):
    page.goto(url)
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()
    page.wait_for_url(url)


def tooltip(page):
    page.locator(".series:visible .u-over").hover()
    return page.locator(".series:visible .tip")


def test_a_monitor_is_created_fails_is_retried_and_completes_with_a_chart(page, served):
    sign_in(page, served.url, EDITOR)
    page.get_by_role("link", name="New monitor").click()
    page.wait_for_load_state()
    page.get_by_label("Table", exact=True).select_option("flaky")
    expect(page.get_by_label("Timestamp column")).to_have_value("ts")
    start = page.get_by_label("Start date")
    expect(page.get_by_label("Backfill historical data")).to_be_checked()
    expect(start).to_have_attribute("min", "2023-03-02")
    page.get_by_label("Bucket size").select_option("MONTH")
    expect(start).to_have_value("2021-03-01")
    page.get_by_label("Bucket size").select_option("HOUR")
    expect(start).to_have_value("2023-12-02")
    page.get_by_label("Bucket size").select_option("DAY")
    expect(start).to_have_attribute("min", "2023-03-02")
    start.fill("2024-01-01")
    page.get_by_role("button", name="Create monitor").click()

    job = page.get_by_role("region", name="Backfill")
    expect(job).to_contain_text("FAILED")
    expect(job.get_by_role("alert")).to_contain_text("<b>offline</b>")
    mend(served)
    page.get_by_role("button", name="Retry").click()
    expect(job).to_contain_text(re.compile(r"COMPLETE.*100%.*2024-02-29", re.DOTALL))
    expect(page.locator("figure")).to_contain_text("1 anomaly")
    expect(tooltip(page)).to_contain_text(re.compile(r"Value 48\s+Expected 48\s+Band"))

    page.get_by_role("link", name="Hard reset").click()
    page.get_by_role("button", name="Read everything again").click()
    expect(job).to_contain_text("COMPLETE")
    name = page.url.rpartition("/")[2]
    assert {bucket["attempts"] for bucket in served.rows("buckets", name)} == {2}


def test_the_form_shows_only_what_a_check_takes(page, served):
    sign_in(page, f"{served.url}monitors/new?connection=db&table=orders", EDITOR)
    page.get_by_label("Freshness").check()
    expect(page.get_by_label("Start date")).to_be_hidden()
    expect(page.get_by_label("Sensitivity")).to_be_visible()
    page.get_by_label("Oldest that").fill("6h")
    page.keyboard.press("Tab")
    expect(page.get_by_label("Sensitivity")).to_be_hidden()
    page.get_by_role("button", name="Create monitor").click()
    expect(page.get_by_role("region", name="Checks")).to_contain_text("may be 6h old")


def test_a_reader_sees_markup_as_text_and_changes_nothing(page, served):
    sign_in(page, f"{served.url}streams/orders", READER)
    expect(page.locator("h1")).to_contain_text("<i>Orders</i>")
    page.get_by_label("Find a series").fill("onerror")
    page.keyboard.press("Enter")
    expect(page.locator(".picker li")).to_have_count(1)
    page.locator(".picker li a").click()
    expect(page.locator("figure h2")).to_contain_text(f"kind={MARKUP}")
    expect(tooltip(page)).to_contain_text("Value 24")
    page.locator(".buckets rect.gap").hover()
    expect(page.locator(".readout")).to_contain_text(re.compile("2024-02-20: gap.*no rows"))
    assert page.locator("main img").count() == 0 and page.evaluate("window.pwned") is None

    buttons = page.locator("main button, main .button").all_inner_texts()
    assert buttons == ["Show", "Zoom in", "Zoom out", "Reset zoom"]
    status = page.evaluate(
        "fetch('/streams/orders/reset', {method: 'POST', body: new URLSearchParams("
        "{confirm: 'orders'})}).then(answer => answer.status)"
    )
    assert status == 403
    assert {bucket["attempts"] for bucket in served.rows("buckets", "orders")} == {1}


def test_the_report_draws_from_its_one_file(page, shop):
    shop.run("collect", "late", "--once", now=NOW)
    report, fetched = shop.path / "report.html", []
    shop.run("report", "--output", report, now=NOW)
    page.on("request", lambda request: fetched.append(request.url))
    page.set_viewport_size({"width": 380, "height": 700})
    page.goto(report.as_uri())
    orders = page.locator("#stream-orders")
    for label in ("kind=plain", f"kind={MARKUP}"):
        orders.locator(".picker").get_by_text(label).click()
        expect(orders.locator("figure:visible h2")).to_contain_text(label)
        expect(orders.locator("canvas:visible")).to_have_count(1)
    expect(page.locator("#stream-late .completeness canvas")).to_be_visible()
    assert fetched == [report.as_uri()] and page.locator("main img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 380
