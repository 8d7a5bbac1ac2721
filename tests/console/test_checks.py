"""The console makes checks and snapshots, shows them, and accepts what failed."""

import re

import pytest

from tests.console.support import FORM, NOW, READER, TOKENS, open_shop, visit
from tests.console.test_forms import streams


@pytest.mark.parametrize(
    ("form", "checks"),
    [
        ({"kind": "freshness", "freshness": "6h"}, {"freshness": "6h"}),
        ({"kind": "freshness", "sensitivity": "low"}, {"freshness": "auto", "sensitivity": "low"}),
        ({"kind": "new_values", "column": "kind"}, {"new_values": ["kind"]}),
        ({"kind": "schema", "timestamp": ""}, {"schema": {}}),
        ({"timestamp": ""}, None),
    ],
)
def test_the_form_makes_and_edits_them_with_no_job(web, shop, form, checks):
    assert web.post("/monitors/new", data={**FORM, **form}).status_code == 303
    assert 'name="start"' not in web.get("/streams/made/edit").text
    edit = {"display_name": "Mine", "sensitivity": "low"}
    assert web.post("/streams/made/edit", data=edit).status_code == 303
    stream = streams(shop)["made"]
    assert stream.definition().get("checks") == checks and stream.display_name == "Mine"
    assert (stream.snapshot, bool(stream.detect)) == ("timestamp" in form, checks is None)
    assert shop.status("made")["backfill_state"] is None
    assert ('aria-label="Checks"' in web.get("/streams/made").text) == bool(checks)


def test_the_form_refuses_a_freshness_that_cannot_be(web):
    for form, said in (({"timestamp": ""}, "needs a timestamp"), ({"freshness": "x"}, "neither")):
        answer = web.post("/monitors/new", data={**FORM, "kind": "freshness", **form})
        assert answer.status_code == 400 and said in answer.text


def test_an_editor_accepts_a_changed_schema(web, shop):
    web.post("/monitors/new", data={**FORM, "kind": "schema"})
    assert "/streams/made/accept" not in web.get("/streams/made").text
    shop.sql('ALTER TABLE orders ADD "<i>tip" INT')
    shop.run("collect", "made", "--once", now=NOW)
    page = visit(shop).get("/streams/made").text
    assert "/streams/made/accept" in page and "&lt;i&gt;tip" in page and "<i>tip" not in page
    (link,) = set(re.findall(r'href="(/incidents/\d+)"', page))
    incident = visit(shop).get(link).text
    assert "&lt;i&gt;tip" in incident and "<i>tip" not in incident and "Dismiss" in incident
    open_shop(shop, tokens=TOKENS)
    reader = {"Authorization": f"Bearer {READER}"}
    assert visit(shop).post("/streams/made/accept", headers=reader).status_code == 403
    open_shop(shop)
    assert shop.status("made", NOW)["problems"] == "schema"
    assert web.post("/streams/made/accept").status_code == 303
    assert shop.status("made", NOW)["error"] is None
