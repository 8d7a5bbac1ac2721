import subprocess
import sys
import threading

import pyarrow.parquet as pq
import pytest
from sqlalchemy import Engine, event

from tests.sinks.support import Rig
from tidegate import objects
from tidegate.errors import ConfigError
from tidegate.sinks import base
from tidegate.steps.delivery import outbox, sending, targets
from tidegate.steps.delivery.sending import Delivery
from tidegate.store import blocks, leases

OUT = {"type": "parquet", "path": "out"}


def values(folder):
    return pq.read_table(folder)["value"].to_pylist()


def test_a_broken_sink_stops_no_other_and_catches_up_when_mended(tmp_path):
    rig = Rig(tmp_path, {"type": "parquet", "path": "blocked/out"}, OUT)
    (tmp_path / "blocked").write_text("not a folder")
    rig.live({0: 1, 1: 2})
    broken, working = rig.deliver()
    assert "Not a directory" in broken.error
    assert working == Delivery("orders", "parquet:out", written=2)
    assert (rig.errors(), rig.behind()) == ([broken.error, None], {"orders"})

    (tmp_path / "blocked").unlink()
    assert rig.deliver() == [Delivery("orders", "parquet:blocked/out", written=2)]
    assert (rig.errors(), rig.behind(), rig.deliver()) == ([None, None], set(), [])


def test_a_sink_added_later_gets_all_that_is_stored_of_its_streams(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "_CHANGES_A_PAGE", 2)
    monkeypatch.setattr(base, "_POINTS_A_PIECE", 2)
    monkeypatch.setattr(blocks, "_SMALL", 1)
    rig = Rig(tmp_path)
    for number in range(5):
        rig.live({number: number})
    rig.live({0: 99}, "other")
    assert rig.behind() == set()
    rig.configure({**OUT, "streams": ["orders"]})
    assert rig.behind() == {"orders"}
    assert rig.deliver_cleanly() == 5
    assert values(tmp_path / "out") == [0, 1, 2, 3, 4]


def test_one_process_delivers_at_a_time_and_takes_what_came_meanwhile(tmp_path, monkeypatch):
    rig, write, second = Rig(tmp_path, OUT), objects.write_bytes, []

    def write_and_be_overtaken(*args):
        write(*args)
        if not second:
            rig.live({1: 2})
            second.append(rig.deliver())

    monkeypatch.setattr(objects, "write_bytes", write_and_be_overtaken)
    rig.live({0: 1})
    assert rig.deliver_cleanly() == 2
    assert (second, values(tmp_path / "out")) == ([[]], [1, 2])
    assert leases.held(rig.store, "sink/") == set()


def test_a_stream_dropped_in_mid_delivery_is_no_error(tmp_path, monkeypatch):
    rig = Rig(tmp_path, OUT)
    monkeypatch.setattr(objects, "write_bytes", lambda *_: rig.drop())
    rig.live({0: 1})
    assert [outcome.error for outcome in rig.deliver()] == [None]


def test_a_sink_that_hangs_times_out_once_for_all_streams(tmp_path, receiver, monkeypatch):
    monkeypatch.setattr(sending, "PATIENCE", 0.9)
    rig = Rig(tmp_path, {"type": "prometheus", "url": receiver.url, "timeout": "1s"})
    release = threading.Event()
    receiver.answer = lambda body: release.wait(10) and 500
    for name in "abc":
        rig.live({0: 1}, name)
    errors = [outcome.error for outcome in rig.deliver() + rig.deliver()]
    release.set()
    assert errors == [f"127.0.0.1:{receiver.server_port} did not answer within 1s."] * 6
    assert (len(receiver.requests), rig.behind()) == (1, set("abc"))


def test_an_unset_variable_is_that_sinks_error(tmp_path):
    rig = Rig(tmp_path, {"type": "webhook", "url": "${NO_SUCH_HOOK}"}, OUT)
    rig.live({0: 1})
    assert [outcome.error for outcome in rig.deliver()] == [
        "sinks[0].url: the environment variable NO_SUCH_HOOK is not set.",
        None,
    ]


@pytest.mark.parametrize("reachable", [True, False])
def test_no_secret_reaches_an_outcome_or_the_store(reachable, tmp_path, receiver):
    host = f"127.0.0.1:{receiver.server_port}"
    rig = Rig(
        tmp_path,
        {"type": "webhook", "url": f"http://{host}/services/hush-1"},
        {
            "type": "prometheus",
            "url": f"http://me:hush-2@{host}/push?key=hush-3",
            "headers": {"X-Key": "hush-4"},
        },
    )
    # Each error page quotes the secrets that its request carried.
    pages = {True: "/services/hush-1", False: "hush-2 /push?key=hush-3 hush-4"}
    receiver.answer = lambda body: (403, pages[body.startswith(b'{"id"')], {})
    if not reachable:
        receiver.shutdown()
        receiver.server_close()
    rig.live({0: {}, 1: 1}, at=3)
    outcomes = rig.deliver()
    assert [("403" if reachable else "refused") in o.error for o in outcomes] == [True, True]
    assert "hush" not in repr(outcomes)
    assert not any(b"hush" in path.read_bytes() for path in (tmp_path / ".tidegate").iterdir())


@pytest.mark.parametrize("rest", ["me:hush@host/w", "host/w?k=hush", "host/w?me=a@b&k=hush"])
def test_a_sinks_own_name_holds_no_credential(rest, tmp_path):
    rig = Rig(tmp_path, {"type": "prometheus", "url": f"https://{rest}"})
    (name,) = targets.cursor_names(rig.site, rig.record().config)
    assert name.startswith("sink/prometheus:") and "hush" not in name


def test_asking_what_is_behind_costs_the_same_for_any_number_of_streams(tmp_path):
    rig = Rig(tmp_path, OUT, {"type": "webhook", "url": "${HOOK}"})
    statements, counts = [], []

    def count(connection, cursor, statement, *_):
        statements.append(statement)

    for names in ("a", "bcdefgh"):
        for name in names:
            rig.live({0: 1}, name)
        statements.clear()
        event.listen(Engine, "before_cursor_execute", count)
        rig.behind()
        event.remove(Engine, "before_cursor_execute", count)
        counts.append(len(statements))
    assert counts[0] == counts[1] > 0


def test_importing_the_package_loads_no_client():
    heavy = "{'requests', 'pyarrow', 'cramjam', 'google.protobuf'}"
    code = f"import sys, tidegate.steps.delivery.sending; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_two_sinks_never_share_a_cursor(tmp_path):
    rig = Rig(tmp_path, {**OUT, "name": "lake"}, {**OUT, "name": "lake", "path": "other"})
    rig.live({0: 1})
    first, second = rig.deliver()
    assert (first.written, second.written) == (1, 0)
    assert "Give each a name of its own" in second.error


HOOK = {"type": "webhook", "url": "http://127.0.0.1/hook"}
PUSH = {"type": "prometheus", "url": "http://127.0.0.1/api/v1/write"}
TABLE = {"type": "bigquery", "table": "d.t"}
ROWS = {"type": "postgres", "connection": "duck", "table": "points"}
KEYS = {"type": "anodot", "access_key": "a-key", "data_collection_key": "d-key"}
WRONG = {
    "SQL as a name": ([{**ROWS, "table": 'p"; DROP TABLE x'}], "lower-case letters"),
    "a name that would be cut": ([{**ROWS, "table": "p" * 40}], "up to 39"),
    "not PostgreSQL": ([ROWS], "of type duckdb, not postgres"),
    "no address": ([KEYS], "url is required"),
    "a path of the API": ([{**KEYS, "url": "http://127.0.0.1/api/v1/metrics"}], "you sign in"),
    "misspelt stream": ([{**OUT, "streams": "order"}], "Did you mean 'orders'"),
    "misspelt key": ([{**HOOK, "overdue": "1h"}], "Did you mean 'overdue_after'"),
    "same destination twice": ([HOOK, HOOK], "Give each a name"),
    "unknown scheme": ([{**OUT, "path": "ftp://host/x"}], "Use a local folder"),
    "no scheme": ([{**PUSH, "url": "localhost:9090"}], "http:// or https://"),
    "line break in a header": ([{**HOOK, "headers": {"A": "b\nC: d"}}], "one line"),
    "label of ours": ([{**PUSH, "labels": {"stream": "x"}}], "sets the label 'stream' itself"),
    "bad prefix": ([{**PUSH, "prefix": "a-b"}], "ASCII letters"),
    "SQL as a table": ([{**TABLE, "project": "p", "table": "d.t` x"}], "DATASET.TABLE"),
    "no project": ([TABLE], "Give a connection or a project"),
    "misspelt connection": ([{**TABLE, "connection": "duk"}], "Did you mean 'duck'"),
    "other connection": ([{**TABLE, "connection": "duck"}], "of type duckdb, not bigquery"),
}


@pytest.mark.parametrize("case", WRONG)
def test_wrong_settings_get_a_line_that_names_the_cause(case, tmp_path):
    settings, message = WRONG[case]
    with pytest.raises(ConfigError, match=message):
        rig = Rig(tmp_path, *settings, connections={"duck": {"type": "duckdb", "path": "x"}})
        targets.check_sinks(rig.site, ["orders"])
