import threading
import time

import pytest

from tests.pipelines.support import DRY_RUN, NOW, refusal
from tidegate.client import remote
from tidegate.client.project import Project

EVERY_HOUR = list(range(1, 25))


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def test_a_job_goes_from_submitted_to_complete_with_no_launcher(cloud, dataflow, monkeypatch):
    from tidegate.store import jobs, staging

    sink = {"type": "parquet", "path": f"{cloud.s3.url}/out"}
    cloud.configure({"s": cloud.with_history()}, sinks=[sink])

    ran = cloud.run("backfill", *dataflow.args, now=NOW)

    (submitted,) = dataflow.submitted
    assert not submitted.streaming
    assert f"Submitted {submitted.job['name']} (job-0) for s." in ran.err
    assert cloud.jobs() == {"s": ("SUBMITTED", "job-0")}
    assert cloud.counts() == []

    seen, stage = [], staging.stage_chunk

    def watched(store, stream_id, *args):
        seen.append(jobs.get(store, stream_id).state)
        stage(store, stream_id, *args)

    monkeypatch.setattr(staging, "stage_chunk", watched)
    submitted.run()

    assert set(seen) == {"RUNNING"}
    assert cloud.jobs() == {"s": ("COMPLETE", "job-0")}
    assert cloud.counts() == EVERY_HOUR
    assert cloud.s3.client.list_objects_v2(Bucket=cloud.s3.bucket, Prefix="out/")["KeyCount"]

    assert "s is COMPLETE." in cloud.run("backfill", *dataflow.args, now=NOW).err
    assert len(dataflow.submitted) == 1


@pytest.mark.parametrize(
    "option, minutes",
    [
        ("--job_lease=2h", 120),
        pytest.param("--num_workers=1", 30, marks=pytest.mark.slow),
        pytest.param("--flexrs_goal=COST_OPTIMIZED", 390, marks=pytest.mark.slow),
    ],
)
def test_a_job_that_never_starts_fails_and_its_late_workers_write_nothing(
    cloud, dataflow, option, minutes
):
    cloud.configure({"s": cloud.with_history()})
    cloud.run("backfill", *dataflow.args, option, now=NOW)

    cloud.age_leases(minutes - 1)
    assert cloud.jobs() == {"s": ("SUBMITTED", "job-0")}
    cloud.age_leases(1)
    assert cloud.jobs() == {"s": ("FAILED", "job-0")}
    assert "died or never started" in cloud.status()["error"]
    dataflow.submitted[0].run()
    assert cloud.states() == []

    cloud.run("retry", "s", *dataflow.args, now=NOW)
    assert cloud.jobs() == {"s": ("SUBMITTED", "job-1")}


def test_the_lease_outlasts_start_up_and_is_renewed_for_jobs_that_wait(
    cloud, dataflow, monkeypatch
):
    from tidegate.steps.history_parts import PartWorker

    cloud.configure({"a": cloud.with_history(chunk="12h"), "b": cloud.with_history(chunk="12h")})
    cloud.run("backfill", *dataflow.args, now=NOW)
    read = PartWorker.read

    def slow(*args):
        progress = read(*args)
        cloud.age_leases(29)
        return progress

    monkeypatch.setattr(PartWorker, "read", slow)
    cloud.age_leases(29)
    dataflow.submitted[0].run()

    assert cloud.jobs() == {"a": ("COMPLETE", "job-0"), "b": ("COMPLETE", "job-0")}


def test_a_refused_submission_fails_its_jobs_at_once(cloud, dataflow):
    cloud.configure({"a": cloud.with_history(), "b": cloud.with_history()})
    dataflow.meanwhile = lambda _: refusal(403, "Dataflow API has not been used")

    ran = cloud.run("backfill", *dataflow.args, now=NOW, status=1)

    assert "a: backfill FAILED" in ran.err and "Dataflow API has not been used" in ran.err
    assert cloud.jobs() == {"a": ("FAILED", None), "b": ("FAILED", None)}

    dataflow.meanwhile = lambda _: None
    cloud.run("backfill", *dataflow.args, now=NOW)
    assert cloud.jobs() == {"a": ("SUBMITTED", "job-0"), "b": ("SUBMITTED", "job-0")}


def test_a_job_that_ends_before_the_service_answers_keeps_its_id(cloud, dataflow):
    cloud.configure({"s": cloud.with_history()})
    dataflow.meanwhile = lambda submitted: submitted.run()

    cloud.run("backfill", *dataflow.args, now=NOW)

    assert cloud.jobs() == {"s": ("COMPLETE", "job-0")}


def test_a_worker_records_the_id_that_the_launcher_never_had(cloud, dataflow, monkeypatch):
    from tests.pipelines.worker import run_graph

    cloud.configure({"s": cloud.with_history()})
    cloud.run("backfill", *dataflow.args, f"--template_location={cloud.path}/job.json", now=NOW)
    assert cloud.jobs() == {"s": ("SUBMITTED", None)}

    monkeypatch.setenv("JOB_ID", "from-the-worker")
    run_graph((dataflow.staging / "pipeline.pb").read_bytes())

    assert cloud.jobs() == {"s": ("COMPLETE", "from-the-worker")}


def test_one_streams_fault_stops_no_other(cloud, dataflow):
    gone = cloud.put("gone.csv", b"ts\n2024-03-01T00:00:00Z\n")
    old = {**cloud.with_history(), "history_start": "2020-01-01"}
    cloud.configure({"gone": cloud.with_history(path=gone), "old": old, "s": cloud.with_history()})

    assert "old: backfill REJECTED" in cloud.run("backfill", *dataflow.args, now=NOW, status=1).err
    cloud.put("gone.csv", b"other\n1\n")
    dataflow.submitted[0].run()

    assert cloud.jobs() == {
        "gone": ("FAILED", "job-0"),
        "old": ("REJECTED", None),
        "s": ("COMPLETE", "job-0"),
    }
    assert cloud.counts() == EVERY_HOUR


def test_the_limit_holds_across_dataflow_jobs(cloud, dataflow):
    cloud.configure({name: cloud.with_history() for name in "abcdef"})

    cloud.run("backfill", "a", "b", "c", *dataflow.args, now=NOW)
    second = cloud.run("backfill", *dataflow.args, now=NOW)
    third = cloud.run("backfill", *dataflow.args, now=NOW)

    assert list(cloud.jobs().values()) == [
        *[("SUBMITTED", "job-0")] * 3,
        ("SUBMITTED", "job-1"),
        *[("PENDING", None)] * 2,
    ]
    assert "e stays PENDING" in second.err and "f stays PENDING" in third.err
    assert len(dataflow.submitted) == 2


def test_watch_submits_each_job_as_a_place_comes_free(cloud, dataflow, monkeypatch, caplog):
    monkeypatch.setattr(remote, "_WATCH_PAUSE", 0.2)
    streams = {name: cloud.with_history() for name in "ab"}
    cloud.configure(streams, max_concurrent_backfills=1)
    stop, args = threading.Event(), [*dataflow.args, "--job_name=history"]
    watcher = threading.Thread(
        target=lambda: remote.backfill(Project(cloud.config, NOW), [], args, watch=True, stop=stop)
    )
    watcher.start()
    try:
        until(lambda: cloud.jobs() == {"a": ("SUBMITTED", "job-0"), "b": ("PENDING", None)})
        cloud.configure(streams, sinks=[{"type": "parquet", "path": "out"}])
        until(lambda: "cannot reach the local path" in caplog.text)
        dataflow.submitted[0].run()
        assert len(dataflow.submitted) == 1

        cloud.configure(streams, max_concurrent_backfills=1)
        until(lambda: cloud.jobs() == {"a": ("COMPLETE", "job-0"), "b": ("SUBMITTED", "job-1")})
    finally:
        stop.set()
        watcher.join()

    first, second = (submitted.job["name"] for submitted in dataflow.submitted)
    assert first != second and first.startswith("history-")


@pytest.mark.parametrize("command", ["backfill", "collect"])
def test_a_dry_run_stores_and_claims_nothing(cloud, dataflow, command):
    streams = {name: cloud.with_history() for name in ("new", "pending", "under_way")}
    cloud.configure(streams, max_concurrent_backfills=1)
    cloud.run("backfill", "under_way", "pending", *dataflow.args, now=NOW)
    cloud.configure(streams)
    before = cloud.rows("status", now=NOW)

    ran = cloud.run(command, *DRY_RUN, now=NOW)

    assert "Dry run: built the job for new, pending" in ran.err
    assert cloud.rows("status", now=NOW) == before
    assert [state for state, _ in cloud.jobs().values()] == [None, "PENDING", "SUBMITTED"]
