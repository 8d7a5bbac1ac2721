"""What `status` says of a streaming job. The test plays the job's workers."""

import time

import pytest

from tests.pipelines.support import age_streaming_jobs, refusal
from tidegate.client.project import Project
from tidegate.clock import iso
from tidegate.steps import live
from tidegate.steps.sourcing import Sources
from tidegate.store import streaming_jobs
from tidegate.store.streaming_jobs import CHORES

HOURLY, DAILY = "[1h UTC, delay 0s, policy 0]", "[1d UTC, delay 0s, policy 0]"


@pytest.fixture
def submitted(cloud, dataflow):
    cloud.configure({"hourly": cloud.hourly(), "daily": cloud.hourly(interval="1d")})
    cloud.run("collect", *dataflow.args)
    return cloud


def jobs(project):
    return streaming_jobs.everything(Project(project.config).store())[0]


def beat(project, *branches, job=-1):
    found = jobs(project)[job]
    for part in found.heartbeats:
        if part.branch in branches:
            streaming_jobs.beat(Project(project.config).store(), found.key, part)


def errors(project):
    return {row["stream"]: row["error"] for row in project.rows("status") if row["error"]}


def test_a_job_gets_time_to_start_and_no_more(submitted):
    age_streaming_jobs(submitted, minutes=25)
    assert errors(submitted) == {}

    age_streaming_jobs(submitted, minutes=6)

    assert errors(submitted)["daily"].startswith("The streaming job job-0 has not started since")


def test_a_branch_that_never_runs_or_falls_silent_is_its_streams_error(submitted):
    beat(submitted, HOURLY, CHORES.branch)
    assert errors(submitted) == {}

    age_streaming_jobs(submitted, minutes=1.6)
    beat(submitted, HOURLY, CHORES.branch)
    assert list(errors(submitted)) == ["daily"]
    assert f"has never run the branch {DAILY}" in errors(submitted)["daily"]

    age_streaming_jobs(submitted, minutes=1.6)
    beat(submitted, DAILY, CHORES.branch)
    assert list(errors(submitted)) == ["hourly"]
    assert f"has not run the branch {HOURLY} since" in errors(submitted)["hourly"]


def test_chores_that_stop_are_every_streams_error(submitted):
    beat(submitted, HOURLY, DAILY, CHORES.branch)
    age_streaming_jobs(submitted, minutes=1.6)
    beat(submitted, HOURLY, DAILY)

    assert ["has not run its chores" in error for error in errors(submitted).values()] == [True] * 2


def test_a_job_that_beats_and_gets_nothing_out_is_an_error(cloud, dataflow):
    read_at = time.time() - 600
    cloud.put("rows.csv", f"ts\n{iso(read_at - 3600)}\n".encode())
    cloud.configure({"s": cloud.hourly()})
    cloud.run("collect", *dataflow.args, now=iso(read_at))
    project = Project(cloud.config)
    live.poll(Sources(project.site), project.store(), project.record("s").id, read_at)
    beat(cloud, HOURLY, CHORES.branch)
    assert errors(cloud) == {}

    age_streaming_jobs(cloud, minutes=6)
    beat(cloud, HOURLY, CHORES.branch)

    assert "is running, but a bucket has waited for it since" in errors(cloud)["s"]


def test_another_collector_clears_the_error_of_a_dead_job(submitted, dataflow):
    beat(submitted, HOURLY, DAILY, CHORES.branch)
    age_streaming_jobs(submitted, minutes=10)
    assert set(errors(submitted)) == {"hourly", "daily"}

    submitted.run("collect", "hourly", "--once")
    assert set(errors(submitted)) == {"daily"}

    again = submitted.run("collect", "daily", *dataflow.args)
    assert errors(submitted) == {} and "already collects" not in again.err


def test_a_second_job_is_warned_of_only_where_streams_overlap(cloud, dataflow):
    cloud.configure({"a": cloud.hourly(), "b": cloud.hourly()})
    cloud.run("collect", "a", *dataflow.args)

    apart = cloud.run("collect", "b", *dataflow.args, "--job_name=b")
    both = cloud.run("collect", *dataflow.args, "--job_name=both")

    assert "already collects" not in apart.err
    assert "The streaming job job-0, sub" in both.err and "job-1, sub" in both.err


def test_a_job_that_was_refused_or_is_long_gone_leaves_no_record(submitted, dataflow):
    age_streaming_jobs(submitted, minutes=8 * 24 * 60)
    dataflow.meanwhile = lambda _: refusal(400, "No.")
    submitted.run("collect", *dataflow.args, status=1)
    dataflow.meanwhile = lambda _: None
    submitted.run("collect", "daily", *dataflow.args)
    assert [job.id for job in jobs(submitted)] == ["job-0", "job-1"]
    assert list(errors(submitted)) == ["hourly"]

    submitted.run("collect", *dataflow.args)

    assert [job.id for job in jobs(submitted)] == ["job-1", "job-2"]
