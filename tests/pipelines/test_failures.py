"""What a launcher and a worker make of a fault."""

import threading
from dataclasses import replace

import pytest

from tests.pipelines.support import ELSEWHERE, NOW
from tests.support.project import Folder
from tests.support.servers import free_port
from tidegate.client import remote
from tidegate.client.project import Project
from tidegate.errors import StoreError, StoreUnavailable
from tidegate.pipelines.failures import cause_in
from tidegate.store import streams
from tidegate.store.retries import with_store

STREAM = {"path": "rows.csv", "timestamp": "ts", "interval": "1h", "history_start": "2024-03-01"}

FROM_PYTHON = """org.apache.flink.runtime.JobException: Recovery is suppressed
\tat org.apache.flink.runtime.Somewhere.run(Somewhere.java:1)
Caused by: java.lang.RuntimeException: Error received from SDK harness: Traceback (most recent call last):
  File "a.py", line 1, in process
KeyError: 'first'

During handling of the above exception, another exception occurred:

Traceback (most recent call last):
  File "b.py", line 2, in process
    raise error
{} [while running 'Poll']

\tat org.apache.beam.runners.Somewhere.run(Somewhere.java:2)
"""  # noqa: E501
FROM_JAVA = """org.apache.flink.runtime.JobException: Recovery is suppressed
\tat org.apache.flink.runtime.Somewhere.run(Somewhere.java:1)
Caused by: java.util.concurrent.CompletionException: wrapped
Caused by: java.net.ConnectException: Connection refused
\tat java.base/sun.nio.ch.Net.pollConnect(Native Method)
"""
REPORTS = {
    FROM_PYTHON.format("tidegate.errors.StoreError: The store failed."): "The store failed.",
    FROM_PYTHON.format("ZeroDivisionError: by zero"): "ZeroDivisionError: by zero",
    FROM_PYTHON.format("OSError: postgresql://me:hunter22@db"): "OSError: postgresql://me:***@db",
    FROM_JAVA: "ConnectException: Connection refused",
    "java.lang.RuntimeException: CANCELLED: client cancelled": (
        "A Python worker has gone. It may have run out of memory."
    ),
    "": "The runner gave no cause.",
}


@pytest.mark.parametrize(("report", "cause"), REPORTS.items(), ids=REPORTS.values())
def test_the_cause_is_found_in_a_runners_report(report, cause):
    assert cause_in(report) == cause


def test_a_backfill_sits_out_a_restart_of_the_store(tmp_path, own_postgres, spy):
    project = Folder(tmp_path, own_postgres.url)
    project.write("rows.csv", "ts", "2024-03-01T00:10:00Z", "2024-03-01T20:10:00Z")
    project.configure({"s": {**STREAM, "chunk": "8h"}})
    restart = threading.Timer(1, own_postgres.start)

    def stop_it_once(*_):
        if len(spy.reads) == 2:
            own_postgres.stop()
            restart.start()

    spy.before_read = stop_it_once
    ran = project.run("backfill", *ELSEWHERE, now=NOW)
    restart.join()

    assert "Trying again: The store at" in ran.err
    assert [value for _, value in project.values()] == [1, 1]


@pytest.mark.parametrize(
    ("error", "patience", "retried"),
    [(StoreUnavailable, 0.1, True), (StoreUnavailable, 0, False), (StoreError, 0.1, False)],
)
def test_only_a_passing_fault_is_retried_and_only_for_so_long(project, error, patience, retried):
    project.configure()
    site, attempts = replace(Project(project.config).site, store_patience=patience), []

    def step(store):
        attempts.append(store)
        raise error("no")

    with pytest.raises(error):
        with_store(site, step)

    assert len(attempts) == (2 if retried else 1)


def test_a_job_server_that_is_not_there_is_named(project):
    project.write("rows.csv", "ts", "2024-03-01T00:10:00Z")
    project.configure({"s": STREAM})
    address = f"127.0.0.1:{free_port()}"
    args = ["--runner=PortableRunner", f"--job_endpoint={address}", "--job_server_timeout=1"]

    ran = project.run("collect", *args, now=NOW, status=1)

    assert f"error: No job server answers at {address}" in ran.err
    assert project.status()["streaming_job_id"] is None


def test_a_stop_before_the_submission_submits_nothing(project, spy):
    project.write("rows.csv", "ts", "2024-03-01T00:10:00Z")
    project.configure({"s": STREAM})
    opened, stop = Project(project.config, NOW), threading.Event()
    stop.set()

    outcomes = [
        remote.backfill(opened, [], ELSEWHERE, stop=stop),
        remote.collect(opened, [], ELSEWHERE, once=False, stop=stop),
    ]

    assert not spy.reads and not any(outcome.errors for outcome in outcomes)
    assert streams.named(opened.store(), "s") and project.status()["backfill_state"] == "PENDING"
    assert project.status()["streaming_job_id"] is None
