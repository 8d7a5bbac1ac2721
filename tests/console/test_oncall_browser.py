"""An on-call engineer's round in headless Chromium, with one server and one store for all."""

import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.console.depot import NOW
from tests.console.support import EDITOR, MARKUP, bearer, serving
from tests.console.test_stream_page import PHONE, drawn, hours, press
from tests.support.project import Folder


@pytest.fixture(scope="module")
def depot(chromium, _depot, tmp_path_factory):
    project = Folder(shutil.copytree(_depot.path, tmp_path_factory.mktemp("served") / "depot"))
    with serving(project, NOW, "--no-backfill"):
        project.incident = {name: f"{project.url}incidents/{n}" for name, n in _depot.ids.items()}
        yield project


@pytest.fixture
def editor(open_page):
    return lambda **options: open_page(extra_http_headers=bearer(EDITOR), **options)


def tab_to(page, target):
    target.wait_for()
    for _ in range(40):
        page.keyboard.press("Tab")
        if target.evaluate("target => target === document.activeElement"):
            return
    pytest.fail(f"Tab does not reach {target}.")


def test_the_address_of_the_overview_brings_back_its_search_health_and_page(editor, depot):
    page = editor()
    page.goto(depot.url)
    marked = page.locator(".incidents tr", has_text="provisional")
    expect(marked).to_contain_text("Early warning")
    page.get_by_label("Search").fill("db")
    page.get_by_label("Tag").select_option("spare")
    page.get_by_role("button", name="Find").click()
    page.get_by_role("link", name="Not started 60").click()
    page.get_by_role("link", name="Next").click()
    page.wait_for_url(re.compile("page=2"))
    (again := editor()).goto(page.url)
    expect(again.locator(".streams tbody tr")).to_have_count(10)
    expect(again.get_by_label("Search")).to_have_value("db")
    expect(again.get_by_label("Tag")).to_have_value("spare")
    expect(again.locator("[aria-current]")).to_have_text("Not started 60")


def test_a_link_from_a_pager_leads_through_signing_in_to_a_chart_that_keeps_its_zoom(page, depot):
    page.goto(depot.incident["orders"])
    page.get_by_label("Token").fill(EDITOR)
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text(f"Anomaly in Orders {MARKUP}")
    expect(page.get_by_role("region", name="Causes")).to_contain_text("country=DE (97%)")
    expect(page.get_by_role("region", name="Summary")).to_contain_text("2025-09-05 06:30")
    expect(press(drawn(page), "End")).to_contain_text(re.compile(r"2025-09-04.*Value 8", re.S))
    whole = hours(drawn(page))
    press(drawn(page), "+")
    expect(page.get_by_role("button", name="Reset zoom")).to_be_enabled()
    zoomed = hours(drawn(page))
    page.reload()
    assert hours(drawn(page)) == zoomed < whole
    page.get_by_role("link", name="Open this period").click()
    page.wait_for_url(re.compile("/streams/orders"))
    expect(page.locator("figure h2").first).to_contain_text("country=DE")
    assert hours(drawn(page)) == zoomed and page.evaluate("window.pwned") is None


def test_zooming_by_key_keeps_the_chosen_series_and_the_bucket_in_view(editor, depot):
    page = editor()
    page.goto(depot.incident["orders"] + '?series={"country":"US"}')
    press(drawn(page), "End")
    for _ in range(3):
        before = drawn(page).element_handle()
        page.keyboard.press("+")
        before.wait_for_element_state("hidden")
    expect(page.locator("figure h2")).to_contain_text("country=US")
    expect(press(drawn(page), "End")).to_contain_text(re.compile(r"2025-09-04.*Value 61", re.S))


def test_the_keyboard_alone_confirms_an_incident_and_dismisses_it(editor, depot):
    page = editor()
    page.goto(f"{depot.url}streams/feed_b")
    tab_to(page, page.get_by_role("link", name="Problem with 4 streams"))
    page.keyboard.press("Enter")
    for button, state in (
        ("Confirm", r"critical\s+confirmed"),
        ("Dismiss", r"resolved\s+dismissed"),
    ):
        tab_to(page, page.get_by_role("button", name=button))
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_contain_text(re.compile(state))
    expect(page.get_by_role("region", name="History")).to_contain_text("It was dismissed.")
    assert depot.rows("incidents", "feed_d", now=NOW)[0]["verdict"] == "dismissed"


def test_a_finger_mutes_a_stream_after_a_mistake_and_ends_the_mute(editor, depot):
    page = editor(**PHONE)
    page.goto(depot.url)
    page.get_by_role("link", name="Missing data in refunds").tap()
    page.get_by_label("Mute for").fill("Monday")
    page.get_by_label("Reason").fill("A <b>holiday</b>")
    page.get_by_role("button", name="Mute").tap()
    expect(page.get_by_role("alert")).to_contain_text("Monday")
    page.get_by_label("Mute for").fill("2025-09-08 09:00")
    page.get_by_role("button", name="Mute").tap()
    history = page.get_by_role("region", name="History")
    expect(history).to_contain_text("muted until 2025-09-08 09:00. A <b>holiday</b>")
    assert depot.status("refunds", NOW)["muted_until"].startswith("2025-09-08T03:30")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
    page.get_by_role("button", name="End the mute").tap()
    expect(page.locator(".muted")).to_have_count(0)
    assert page.url == depot.incident["refunds"] and not depot.status("refunds", NOW)["muted_until"]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_contrast_meets_wcag_aa(editor, depot, scheme):
    page, script = editor(color_scheme=scheme), Path(__file__).with_name("contrast.js")
    for url in (depot.url, f"{depot.url}incidents", *depot.incident.values()):
        page.goto(url)
        found = page.evaluate(script.read_text())
        assert found["faults"] == [] and found["checked"] > 20, url
