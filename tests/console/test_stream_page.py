"""A stream's page and the report in headless Chromium, with one server and one store for all."""

import re
from datetime import datetime
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.console.airport import FILE, JFK, LGA, NOW, open_airport
from tests.console.support import serving, visit
from tests.support.project import Folder
from tidegate.console import graph_buckets

PHONE = {"viewport": {"width": 390, "height": 760}, "has_touch": True, "is_mobile": True}
REPEATED_HOUR = {"since": "2024-11-03T00:00", "until": "2024-11-03T03:00"}
REPAIRED_HOUR = {"since": "2024-11-01T07:00", "until": "2024-11-01T10:00"}


@pytest.fixture(scope="module")
def airport(chromium, tmp_path_factory):
    project = Folder(tmp_path_factory.mktemp("the airport"))
    open_airport(project)
    project.report = (project.path / "report.html").as_uri()
    with serving(project, NOW, "--no-backfill"):
        yield project


@pytest.fixture
def go(page, airport):
    """Opens a stream's page, and returns its first chart once that is drawn."""

    def go(stream, on=page, **query):
        on.goto(f"{airport.url}streams/{stream}?{urlencode(query)}")
        return drawn(on)

    return go


def drawn(within, index=0):
    chart = within.locator("[data-plot=series]:visible").nth(index)
    chart.locator("canvas").wait_for()
    return chart


def press(chart, *keys):
    """Return the tip that these keys lead to."""
    for key in keys:
        chart.press(key)
    return chart.locator(".tip")


def hours(chart):
    """Return the hours that a chart spans."""
    drawn(chart.locator(".."))
    return chart.evaluate("box => (({min, max}) => (max - min) / 3600)(plots.of(box).scales.x)")


def labels(chart, axis):
    return chart.evaluate("(box, i) => plots.of(box).axes[i]._values", "xy".index(axis))


def painted(chart, name):
    """Return the times and the values between which a chart has pixels of a colour, or None."""
    script = """(box, name) => {
        const plot = plots.of(box), {width, height} = plot.ctx.canvas;
        const wanted = colour(name).match(/\\w\\w/g).map((hex) => parseInt(hex, 16));
        const {data} = plot.ctx.getImageData(0, 0, width, height), xs = [], ys = [];
        for (let i = 0; i < data.length; i += 4) {
            const [most, alpha] = wanted.length > 3 ? [6, wanted[3]] : [3, 255];
            const same = [0, 1, 2].every((k) => Math.abs(data[i + k] - wanted[k]) < most);
            if (!same || Math.abs(data[i + 3] - alpha) > 60) continue;
            xs.push(plot.posToVal((i / 4) % width, "x", true));
            ys.push(plot.posToVal(Math.floor(i / 4 / width), "y", true));
        }
        const ends = (all) => [all.sort((a, b) => a - b)[0], all.at(-1)];
        return xs.length ? {times: ends(xs), values: ends(ys)} : null;
    }"""
    return chart.evaluate(script, f"--{name}")


def instant(text):
    return datetime.fromisoformat(text).timestamp()


def span_of(chart, start, stop):
    """Return two points on a chart, by their shares of its width."""
    chart.scroll_into_view_if_needed()
    box = chart.locator(".u-over").bounding_box()
    return [(box["x"] + box["width"] * at, box["y"] + box["height"] / 2) for at in (start, stop)]


def drag(chart, start, stop):
    mouse, (first, last) = chart.page.mouse, span_of(chart, start, stop)
    mouse.move(*first)
    mouse.down()
    mouse.move(*last, steps=3)
    mouse.up()


def shown(page):
    return page.locator(".toolbar strong")


def test_times_are_the_streams_own_with_offsets_where_an_hour_repeats(open_page, go):
    page = open_page(timezone_id="Europe/Berlin")
    chart = go("flights", page, **REPEATED_HOUR)
    expect(page.locator(".buckets tbody tr")).to_contain_text(
        re.compile(r"01:00 UTC-04:00 to 01:00 UTC-05:00.*from 2024-11-03 02:00\s*$", re.DOTALL)
    )
    expect(press(chart, "Home")).to_contain_text(re.compile(r"^2024-11-03 00:00\s+Value"))
    expect(press(chart, "ArrowRight")).to_contain_text("2024-11-03 01:00 UTC-04:00")
    expect(press(chart, "ArrowRight")).to_contain_text("2024-11-03 01:00 UTC-05:00")
    assert labels(chart, "x") == ["00:00\nNov 3", "01:00\nUTC-04:00", "01:00\nUTC-05:00", "02:00\n"]

    go("kolkata", page)
    expect(page.locator(".buckets tbody tr")).to_contain_text("given up from 2024-11-03 12:00")
    expect(page.locator(".completeness")).to_contain_text("from 2024-11-02 00:00 to")
    assert not re.search(r"\d:\d\dZ", page.locator("main").inner_text())


@pytest.mark.parametrize("offset", ["-04:00", "-05:00"])
def test_the_date_fields_keep_to_their_own_of_two_repeated_hours(page, go, offset):
    go("flights", since=f"2024-11-03T01:00{offset}", until="2024-11-03T03:00")
    page.get_by_label("Before").fill("2024-11-03T05:00")
    page.get_by_role("button", name="Show", exact=True).click()
    expect(shown(page)).to_contain_text("to 05:00")
    assert shown(page).inner_text() == f"2024-11-03 01:00 UTC{offset} to 05:00 UTC-05:00"


def test_no_time_label_stands_past_the_end_after_a_clock_change(go):
    chart = go("flights", since="2024-10-30T00:00", until="2024-11-03T12:00")
    assert [label for label in labels(chart, "x") if label][-1] == "00:00\nNov 3"


def test_a_repaired_hour_is_marked_and_shows_its_old_value(page, go):
    chart = go("flights", series=JFK, **REPAIRED_HOUR)
    expect(press(chart, "End")).to_contain_text(
        re.compile(r"Value 11.*Revised 2024-11-05 12:15: was 12", re.DOTALL)
    )
    assert painted(chart, "revised")["values"] == pytest.approx([11, 12], abs=0.2)
    expect(page.locator(".buckets rect.revised")).to_have_count(1)
    expect(page.locator(".buckets .legend")).to_contain_text("1 revised")
    assert painted(drawn(page, 2), "revised") is None
    assert painted(go("flights", series=LGA, **REPAIRED_HOUR), "revised") is None


def test_the_keyboard_reaches_the_dates_the_charts_the_strip_and_the_curve(page, go):
    go("kolkata")
    page.locator("[data-plot=curve] canvas").wait_for()

    def tab_to(selector):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus-visible").count():
                return page.locator(selector)
        raise AssertionError(f"Tab does not reach {selector}")

    tab_to("input[name=since]").fill("2024-11-03T08:00")
    tab_to("input[name=until]").fill("2024-11-03T12:00")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(shown(page)).to_have_text("2024-11-03 08:00 to 12:00")
    page.locator("[data-plot=curve] canvas").wait_for()
    expect(press(tab_to("[data-plot=series]"))).to_contain_text("2024-11-03 11:00")
    strip = tab_to(".strip")
    strip.press("ArrowLeft")
    expect(strip.locator(".readout")).to_contain_text("10:00 to 11:00: gap")
    expect(press(tab_to("[data-plot=curve]"))).to_contain_text("100.0% of rows")

    chart = drawn(page)
    press(chart, "-")
    expect(shown(page)).to_have_text("2024-11-03 04:00 to 13:00")
    expect(chart).to_be_focused()
    press(drawn(page), "Escape")
    expect(shown(page)).to_contain_text("2024-11-02 00:00 to 2024-11-05")


def test_a_finger_reads_and_zooms(open_page, go):
    page = open_page(**PHONE)
    chart = go("flights", page, **REPAIRED_HOUR)
    page.touchscreen.tap(*span_of(chart, 0.5, 1)[0])
    expect(chart.locator(".tip")).to_contain_text("2024-11-01 08:00")
    page.locator(".buckets rect.revised").tap()
    expect(page.locator(".readout")).to_contain_text("31 rows, was 32")

    first, last = span_of(go("flights", page, period="1d"), 0.52, 0.98)
    device = page.context.new_cdp_session(page)
    middle = (first[0] + last[0]) / 2, first[1]
    for kind, at in [("Start", [first]), ("Move", [middle]), ("Move", [last]), ("End", [])]:
        # A finger that lifts as it moves starts a fling, which swallows the next tap.
        page.wait_for_timeout(150)
        touches = [{"x": x, "y": y} for x, y in at]
        device.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": touches})
    expect(shown(page)).to_have_text("2024-11-05 00:00 to 12:00")
    page.get_by_role("button", name="Reset zoom").tap()
    expect(shown(page)).to_have_text("2024-11-04 12:00 to 2024-11-05 12:00")
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_zoom_has_a_hint_and_a_way_out_takes_all_charts_along_and_has_an_address(page, go):
    chart, whole = go("flights", period="1d"), "2024-11-04 12:00 to 2024-11-05 12:00"
    reset = page.get_by_role("button", name="Reset zoom")
    expect(page.get_by_text("Drag across a chart to zoom")).to_be_visible()
    expect(reset).to_be_disabled()
    drag(chart, 0.26, 0.49)
    for _ in range(2):
        expect(shown(page)).to_have_text("2024-11-04 18:00 to 2024-11-05 00:00")
        assert [hours(drawn(page, index)) for index in range(3)] == [6] * 3
        page.reload()
    reset.click()
    expect(shown(page)).to_have_text(whole)
    page.get_by_role("button", name="Zoom in").click()
    expect(shown(page)).to_have_text("2024-11-04 18:00 to 2024-11-05 06:00")
    page.go_back()
    expect(shown(page)).to_have_text(whole)


def test_a_zoom_or_another_period_keeps_the_series(page, go):
    """LGA comes first only in a period that has its anomaly, and not JFK's."""
    period, title = {"since": "2024-11-02", "until": "2024-11-03"}, page.locator("figure h2").first
    drag(go("flights", **period), 0.01, 0.2)
    expect(shown(page)).to_have_text("2024-11-02 00:00 to 05:00")
    expect(title).to_contain_text("LGA")
    go("flights", **period)
    page.get_by_role("link", name="6h").click()
    expect(shown(page)).to_have_text("2024-11-05 06:00 to 12:00")
    expect(title).to_contain_text("LGA")


def test_a_year_of_empty_nights_shows_its_shares(page, go):
    chart = go("nights", period="all")
    top = chart.evaluate("box => plots.of(box).scales.y.max")
    assert 0.2 < painted(chart, "gap-shade")["values"][1] / top < 0.3
    expect(page.locator(".buckets .legend")).to_contain_text("collected (79.2%)")
    height = "all => all.reduce((sum, rect) => sum + rect.getBoundingClientRect().height, 0)"
    gap, collected = (
        page.locator(f".buckets rect.{state}").evaluate_all(height)
        for state in ("gap", "collected")
    )
    assert collected / (gap + collected) == pytest.approx(0.79, abs=0.01)


def test_a_figure_has_the_digits_that_show_why_it_was_flagged(page, go):
    go("flights", series=JFK, since="2024-11-04", until="2024-11-04T11:00")
    row, chart = page.locator(".anomalies tbody tr").inner_text(), drawn(page, 1)
    for text in (row, press(chart, "End").inner_text()):
        value, expected, lower, upper = map(float, re.findall(r"1\.0\d+", text))
        assert lower < expected < upper < value
    ticks = [float(label) for label in labels(chart, "y")]
    assert len(set(ticks)) == len(ticks) > 1 and all(1.08 < tick < 1.082 for tick in ticks)


def test_a_search_minds_no_order_commas_or_accents(page, go):
    go("flights", period="6h")
    for words, found in {"JFK, B6": "JFK", "sao": "São", "origin=JFK, carrier=B6": "JFK"}.items():
        page.get_by_label("Find a series").fill(words)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.locator(".picker li")).to_have_text([re.compile(found)])


def test_a_chosen_series_lists_its_own_anomalies(page, go):
    go("flights")
    series = page.locator(".anomalies td[data-label=Series]")
    expect(series).to_have_count(7)
    page.locator(".picker").get_by_text("LGA").click()
    expect(series).to_have_text(["carrier=AA, origin=LGA"] * 2)
    page.get_by_role("link", name="Show those of all series").click()
    expect(series).to_have_count(7)


def test_the_report_leads_to_an_anomalys_chart_and_its_address_holds_the_view(page, airport):
    page.goto(airport.report)
    row = page.locator("main > section tr", has_text="São Paulo")
    row.get_by_role("link").click()
    flights = page.locator("#stream-flights")
    title = flights.locator("figure:visible h2").first
    expect(title).to_contain_text("São Paulo")
    expect(title).to_be_in_viewport()
    expect(flights.locator(".anomalies:visible tbody tr")).to_have_count(1)

    whole = hours(drawn(flights))
    drag(drawn(flights), 0.5, 0.75)
    flights.locator(".picker").get_by_text("LGA").click()
    for _ in range(2):
        expect(title).to_contain_text("LGA")
        assert [hours(drawn(flights, i)) for i in range(3)] == pytest.approx([whole / 4] * 3, 0.02)
        page.reload()
    drawn(flights)
    flights.get_by_role("button", name="Reset zoom").click()
    assert hours(drawn(flights)) == whole


def test_the_report_keeps_to_its_period_and_names_no_folder(page, airport):
    period = "--since", "2024-11-02", "--until", "2024-11-03"
    airport.run(
        "report", "flights", "unread", *period, "--output", airport.path / "day.html", now=NOW
    )
    page.goto((airport.path / "day.html").as_uri())
    times = page.locator("tr:has([data-label=Expected]) .time")
    assert set(times.all_text_contents()) == {"2024-11-02 12:00 to 13:00"}
    expect(page.locator("#stream-unread .problem")).to_have_text("There is no folder private.")
    assert "airport" not in page.content() + (airport.path / "report.html").read_text()


def test_completeness_is_what_advise_prints(page, go, airport):
    go("kolkata")
    expect(page.locator(".completeness")).to_contain_text("backfill_policy:")
    printed = airport.run("advise", "kolkata", now=NOW).out.partition("Evidence")[0]
    assert " ".join(printed.split()) in " ".join(page.locator(".completeness").inner_text().split())


def test_small_things_read_well(open_page, go, airport):
    page = open_page(**PHONE)
    page.goto(airport.url)
    stopped = page.locator(".streams tr", has_text="stopped")
    expect(stopped).to_contain_text("13 years behind")
    expect(stopped.locator("code")).to_have_text("tidegate collect")
    expect(page.locator(".streams tr", has_text="unread")).not_to_contain_text("Up to date")
    assert "`" not in page.locator("main").inner_text()

    page.set_viewport_size({"width": 320, "height": 700})
    page.goto(f"{airport.url}streams/unread")
    lines = page.locator(".title p").evaluate(
        """p => [...p.childNodes].filter((node) => node.data?.endsWith("_")).map((node) => {
            const range = new Range();
            range.setStart(node, node.data.search(/\\S/));
            range.setEnd(node, node.length);
            return [...range.getClientRects()].map((rect) => rect.top);
        })"""
    )
    assert [len(tops) for tops in lines] == [1] * FILE.count("_")

    go("flights", page, period="6h")
    expect(page.locator("figure").nth(2)).to_contain_text("Last value 0.0000734")
    long = page.locator(".picker li", has_text="https").all_inner_texts()
    assert [label.strip()[-5:] for label in long] == ["north", "south"]
    assert max(map(len, long)) < 100


def test_a_gap_under_a_window_is_shaded_where_its_point_is_missing(go):
    chart = go("windowed", since="2024-11-03T12:00", until="2024-11-04")
    start = instant("2024-11-03T12:00Z")
    assert painted(chart, "gap")["times"] == pytest.approx([start - 1800, start + 1800], abs=200)


def test_early_estimates_stand_apart_from_points(page, go, airport):
    newest = airport.rows("estimates", "early")[-1]
    page.goto(airport.report)
    for chart in (lambda: drawn(page.locator("#stream-early")), lambda: go("early", period="1d")):
        tip = press(chart := chart(), "End").inner_text()
        assert "Not published yet" in tip and "Value" not in tip
        figures = map(float, re.findall(r"[\d.]+", tip.partition("After 15m")[2]))
        wanted = [newest[name] for name in ("seen", "estimate", "lower", "upper")]
        assert list(figures) == pytest.approx(wanted, abs=0.01)
        expect(chart.locator("..")).to_contain_text("Not final: 2024-11-05 11:00 to 12:00")
    assert painted(chart, "line")["times"][1] < painted(chart, "estimate")["times"][0]
    assert painted(chart, "estimate")["values"][0] == pytest.approx(newest["seen"], abs=3)
    assert hours(go("early", since="2024-11-05T10:00")) == 2


def test_an_estimate_does_not_hide_an_anomaly(page, go):
    """With `recheck`, a published bucket may have both, at the same height."""
    add_anomaly = """box => {
        const copy = box.cloneNode(), script = box.querySelector("script").cloneNode(true);
        const chart = JSON.parse(script.textContent), {start, estimate} = chart.estimates.at(-1);
        chart.marked = [chart.start.indexOf(start)];
        chart.value[chart.marked[0]] = estimate;
        script.textContent = JSON.stringify(chart);
        copy.append(script);
        box.replaceWith(copy);
        plots.drawWithin(copy.parentNode);
        return [start, estimate];
    }"""
    centre = go("early", period="1d").evaluate(add_anomaly)
    is_red = """(box, [start, value]) => {
        const plot = plots.of(box);
        const at = [plot.valToPos(start, "x", true), plot.valToPos(value, "y", true)];
        const wanted = colour("--bad").match(/\\w\\w/g).map((hex) => parseInt(hex, 16));
        return wanted.every((part, i) => part === plot.ctx.getImageData(...at, 1, 1).data[i]);
    }"""
    assert drawn(page).evaluate(is_red, centre)


def test_a_partial_bucket_is_marked(page, go):
    chart = go("partial", since="2024-11-02T14:00", until="2024-11-02T17:00")
    expect(press(chart, "End")).to_contain_text(re.compile(r"Value 22\s+Partial"))
    assert painted(chart, "partial")["times"] == pytest.approx(
        [instant("2024-11-02T16:00Z")] * 2, abs=200
    )
    expect(page.locator(".buckets rect.partial")).to_have_count(1)
    expect(page.locator(".buckets td[data-label=State]")).to_have_text("partial")


def test_graphql_lists_estimates_and_partial_buckets(airport, monkeypatch):
    def ask(field, stream, fields, more=""):
        query = f'{{ {field}(urn: "urn:li:monitor:{stream}" {more}) {{ {fields} }} }}'
        answer = visit(airport).post("/graphql", json={"query": query}).json()
        return answer["data"][field] if answer["data"] else answer["errors"][0]["message"]

    figures = ["seen", "estimate", "lower", "upper"]
    newest = airport.rows("estimates", "early")[-1]
    since = 'since: "2024-11-05T11:00", metric: "row_count", dimensions: "{}"'
    assert ask("estimates", "early", f"start ageSeconds {' '.join(figures)}", since) == [
        {"start": "2024-11-05T11:00:00-05:00", "ageSeconds": newest["age_seconds"]}
        | {name: newest[name] for name in figures}
    ]
    assert ask("partialBuckets", "partial", "start rows", 'until: "2024-11-03"') == [
        {"start": "2024-11-02T16:00:00+00:00", "rows": 22}
    ]
    assert "JSON object" in ask("estimates", "early", "seen", 'dimensions: "[]"')
    assert "Did you mean 'early'" in ask("partialBuckets", "earl", "rows")
    monkeypatch.setattr(graph_buckets, "MOST_ROWS", 1)
    assert "Narrow them" in ask("estimates", "early", "seen")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_contrast_meets_wcag_aa(open_page, airport, scheme):
    page, script = open_page(color_scheme=scheme), Path(__file__).with_name("contrast.js")
    paths = (
        "",
        "streams/flights?period=7d",
        "streams/unread",
        "monitors/new?connection=db&table=legs",
    )
    for url in (airport.report, *(airport.url + path for path in paths)):
        page.goto(url)
        found = page.evaluate(script.read_text())
        assert found["faults"] == [] and found["checked"] > 20, url
