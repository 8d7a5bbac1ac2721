"""The dashboard's queries, filled in as Grafana does, on a table that the sink wrote."""

import json
import re
from pathlib import Path

import pytest

from tests.sinks.support import Rig, hour
from tests.sinks.test_estimates import EARLY_READS, guess
from tests.sinks.test_postgres import SINK, run, sections
from tidegate import frames
from tidegate.clock import iso
from tidegate.steps import scoring

DASHBOARD = json.loads((Path(__file__).parents[2] / "templates/grafana/dashboard.json").read_text())
VARIABLES = {v["name"]: v["query"] for v in DASHBOARD["templating"]["list"] if v["type"] == "query"}
PANELS = [inner for panel in DASHBOARD["panels"] for inner in panel.get("panels", [panel])]
SERIES, LARGEST, ANOMALIES, TOTALS, ESTIMATES = (p["targets"][0]["rawSql"] for p in PANELS)
SHOP = 'O\'Neil "&" \\ $__timeFilter(x) ${stream}'
VARIABLE = r"\$\{(\w+):sqlstring\}"


def expand(sql, chosen):
    """The browser fills the variables in, and the server then expands macros, in text too."""

    def quoted(match):
        return "'" + chosen[match[1]].replace("'", "''").replace('"', '\\"') + "'"

    between = rf"\1 BETWEEN '{iso(hour(0))}' AND '{iso(hour(2))}'"
    return re.sub(r"\$__timeFilter\((\w+)\)", between, re.sub(VARIABLE, quoted, sql))


@pytest.fixture
def url(tmp_path, postgres_url):
    rig = Rig(tmp_path, {**SINK, "estimates": True}, **sections(postgres_url))
    settings = {"dimensions": ["shop"], "totals": True, "detect": {"min": 1, "max": 5}}
    record = rig.add(**EARLY_READS, **settings, metrics=["row_count", 'sum("it\'s")'])
    rig.live({number: {"b": 1} for number in range(-3, 0)})
    rig.live({0: {SHOP: 2, "b": 3}, 1: {SHOP: 9, "b": 4}, 2: {"b": 4}, 3: {SHOP: 8}}, at=7)
    scoring.score(rig.store, record, rig.now)
    key = frames.dimension_key({"shop": SHOP})
    guess(rig, 2, 1, {key: 5})
    guess(rig, 2, 2, {key: 6})
    rig.live({0: 1}, "other")
    rig.deliver_cleanly()
    run(postgres_url, "INSERT INTO points_totals SELECT * FROM points WHERE value = 3")
    return postgres_url


def test_each_panel_shows_what_was_chosen_in_the_lists(url):
    chosen = {"stream": "orders"}

    def ask(sql, *columns):
        return [tuple(row[name] for name in columns) for row in run(url, expand(sql, chosen))]

    assert ask(VARIABLES["stream"], "stream") == [("orders",), ("other",)]
    metrics = dict(ask(VARIABLES["metric"], "__text", "__value"))
    assert list(metrics) == ["row_count", 'sum("it\'s")']
    for chosen["metric"] in reversed(metrics.values()):
        options = ask(VARIABLES["series"], "__text", "__value")
        series = {json.loads(text)["shop"]: value for text, value in options}
        assert series.keys() == {SHOP, "b"}
        chosen["series"] = series[SHOP]
        assert ask(SERIES, "value", "lower", "upper", "anomaly") == [(2, 1, 5, None), (9, 1, 5, 9)]
        assert sorted(ask(LARGEST, "value")) == [(2,), (3,), (4,), (4,), (9,)]
        assert ask(TOTALS, "metric", "value") == [('{"shop": "b"}', 3)]
    assert ask(ANOMALIES, "metric", "value") == [(metric, 9) for metric in metrics]
    assert ask(ESTIMATES, "estimate", "lower", "upper") == [(6, 5, 7)]

    # A row of nulls breaks the line, which would otherwise hide that no rows came.
    run(url, f"DELETE FROM points WHERE start = '{iso(hour(1))}'")
    chosen["series"] = series["b"]
    line = [(at.timestamp(), value) for at, value in ask(SERIES, "time", "value")]
    assert line == [(hour(0), 3), (hour(1), None), (hour(2), 4)]

    # A link can give a variable any value, and one with no options is empty.
    for chosen["stream"] in ("x' OR 'a' = 'a", "\\' OR true --", ""):
        chosen["series"] = chosen["metric"] = ""
        for sql in (SERIES, LARGEST, TOTALS, ESTIMATES, VARIABLES["metric"], VARIABLES["series"]):
            assert ask(sql) == []

    chosen["stream"] = "orders"
    for sql, index in ((SERIES, "points_stream_start_metric_idx"), (ANOMALIES, "points_start_idx")):
        plan = run(f"{url}?options=-cenable_seqscan%3Doff", f"EXPLAIN {expand(sql, chosen)}")
        assert index in str(plan)


def test_every_variable_is_quoted():
    for sql in (*VARIABLES.values(), *(t["rawSql"] for p in PANELS for t in p["targets"])):
        assert set(re.findall(VARIABLE, sql)) <= VARIABLES.keys()
        assert not re.search(
            r"\$|\[\[|'\0", re.sub(VARIABLE, "\0", sql).replace("$__timeFilter", "")
        )
