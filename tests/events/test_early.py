"""Early reads of a stream that is pushed to a job with a store."""

import pytest

from tests.events.support import drained, enrol, ledger, pushed
from tests.events.test_store import launch, message
from tests.transforms.rig import Script, at, hhmm
from tidegate.sources.events.intake import Intake
from tidegate.steps import estimating
from tidegate.steps.events import early, staging
from tidegate.steps.events.settling import END
from tidegate.store import open_store, streams, totals

EARLY = {"delay": "3h", "early": ["15m", "2h"], "metrics": ["sum(amount)"]}


class Job:
    def __init__(self, project, since="10:00", **settings):
        pushed(project, **EARLY | settings)
        site, records = enrol(project, "14:00")
        self.store, self.record = open_store(site), records["s"]
        drained(site, self.record, since)

    def keep(self, writer, time, *events):
        (batch,) = Intake(self.record.config).take(events, [at(time) * 10**6] * len(events))
        batch = type(batch)(batch.snap, 0, batch.totals)
        staging.keep(self.store, self.record, writer, {batch.snap: batch}, at(time))

    def read(self, watermark, now):
        return early.read(self.store, self.record, at(watermark), at(now))


def reads(project):
    store = open_store(enrol(project, "14:00")[0])
    return [
        (hhmm(read.start), read.age_seconds / 60, frame["sum(amount)"].to_pylist())
        for read in early.early.reads(store, 1)
        if read.kind == "early" and (frame := early.early.frame_of(store, 1, read)) is not None
    ]


@pytest.mark.parametrize(("key", "total"), [({}, 13), ({"unique_key": "id"}, 11)])
def test_a_read_has_the_rows_of_every_shard_and_of_an_earlier_job(project, key, total):
    job = Job(project, **key)
    job.keep("old#0", "10:10", {"id": 1, "amount": 2})
    job.keep("new#0", "10:10", {"id": 1, "amount": 2}, {"id": 2, "amount": 4})
    job.keep("new#1", "10:20", {"id": 3, "amount": 5})
    assert job.read("11:15", "11:15:20")
    job.keep("new#2", "10:30", {"id": 4, "amount": 100})
    assert not job.read("11:15", "11:20")
    assert (reads(project), ledger(project)) == ([("10:00", 15, [total])], [])
    estimating.follow(job.store, job.record, at("11:20"))
    assert [(e["age_seconds"], e["seen"]) for e in project.rows("estimates", "s")] == [(900, total)]


@pytest.mark.parametrize(
    ("watermark", "now", "found"),
    [
        ("11:15", "11:40", [("10:00", 40, [2])]),
        ("11:15", "13:05", []),
        ("13:00", "13:05", [("10:00", 125, [2]), ("11:00", 65, [])]),
        ("13:00", "14:00", []),
        (END - 1, "11:14", []),
    ],
)
def test_the_clock_tells_the_age_once_the_watermark_has_reached_it(project, watermark, now, found):
    job = Job(project)
    job.keep("a#0", "10:10", {"amount": 2})
    assert (job.read(watermark, now), reads(project)) == (bool(found), found)


@pytest.mark.parametrize(
    ("watermark", "now", "alarm"),
    [("11:15", "11:16", "12:00"), ("01:00", "11:16", "09:00"), ("11:15", "11:14:58", "11:15:05")],
)
def test_the_next_alarm(project, watermark, now, alarm):
    assert early.next_alarm(Job(project).record.config, at(watermark), at(now)) == at(alarm)


def test_a_failure_is_a_problem_until_a_read_succeeds(project, monkeypatch):
    job = Job(project)
    with monkeypatch.context() as broken:
        broken.setattr(totals, "of_buckets", lambda *_: 1 / 0)
        assert not job.read("11:15", "11:15")
    assert "early read failed" in project.status()["error"]
    assert job.read("12:00", "12:00")
    assert (project.status()["error"], reads(project)) == (None, [("10:00", 60, [])])


def test_a_bucket_that_may_have_lost_messages_is_not_read(project):
    assert Job(project, since="10:30").read("13:00", "13:00")
    assert reads(project) == [("11:00", 60, [])]


def test_a_dropped_stream_is_not_read(project):
    job = Job(project)
    project.run("drop", "s", "--yes")
    assert not job.read("11:15", "11:15") and streams.get(job.store, 1) is None


def test_a_job_reads_early_and_leaves_the_ledger_alone(project):
    pushed(project, **EARLY | {"delay": "30m", "early": ["15m"]})
    site, records = enrol(project, "11:00")
    drained(site, records["s"], "10:00")
    script = Script().watermark("10:00").add(message("10:10", 2)).add(message("10:20", 3))
    script.watermark("11:15").add(message("10:30", 4)).watermark("11:16")
    ran = launch(project, script, "11:15:30")
    assert reads(project) == [("10:00", 15, [5])]
    assert [(o.element, o.watermark) for o in ran.outputs["out"]] == [(1, "11:15")]
    assert ledger(project) == [("09:00", "waiting", 0)]
