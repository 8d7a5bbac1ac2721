"""A live read of many files: its parts are read apart, and meet in the bucket's window."""

import math
import threading
import time
from dataclasses import replace

import pytest
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.runners.sdf_utils import RestrictionTrackerView, ThreadsafeRestrictionTracker

from tests.events.support import enrol
from tests.transforms import rig
from tests.transforms.rig import Script, at
from tidegate.clock import Clock
from tidegate.errors import SourceError
from tidegate.pipelines import graphs
from tidegate.rules.branches import branch_of
from tidegate.steps import live, live_parts
from tidegate.steps.sourcing import Sources
from tidegate.store import leases, open_store, reads
from tidegate.transforms.gathering import GatherReads
from tidegate.transforms.poll import ReadPartAsideFn

pytestmark = pytest.mark.usefixtures("small_parts")

# 10:00 is due at 11:00, and its window expires at 13:00.
STREAM = {"path": "in/%Y-%m-%dT%H/*.csv", "backfill_policy": 1, "metrics": ["sum(v)"]}
IN_ITS_WINDOW = "10:59:59"


def files(project, hour, *values, rows=True):
    for value in values:
        lines = [f"2024-03-01 {hour}:30,{value}"] * rows
        project.write(f"in/2024-03-01T{hour}/{value}.csv", "ts,v", *lines)


def sums(project):
    return [(start[11:16], value) for start, value in project.values(metric="sum(v)")]


class Job:
    """The steps before the windows, run by hand."""

    def __init__(self, project):
        project.stream(**STREAM)
        self.site, records = enrol(project, "11:00")
        self.store, self.record = open_store(self.site), records["s"]
        self.branch = branch_of(self.record.config.policy)

    def poll(self, clock):
        return live.poll(Sources(self.site), self.store, self.record.id, at(clock), spread=True)

    def reports(self, clock, meanwhile=lambda: None):
        parts = self.poll(clock).parts.values()
        meanwhile()
        return [report for part in parts for report in live_parts.read_parts(self.site, [part])]

    def lapse(self):
        leases.revoke(self.store, leases.read_lease(self.record.id))

    def replay(self, script):
        def rest_of_graph(reports):
            clock = Clock(at("12:30"))
            published = graphs.settle({}, {self.branch: reports}, self.site, clock)
            return {"published": published, "whole": reports | GatherReads(self.branch)}

        return rig.run(script, rest_of_graph)


def one_by_one(script, reports):
    for report in reports:
        script.add((IN_ITS_WINDOW, report))
    return script


def test_parts_out_of_order_twice_late_from_two_reads_and_after_expiry(project, work):
    files(project, "10", 1, 20, 300)
    job = Job(project)
    old = job.reports("11:00", (project.path / "in/2024-03-01T10/1.csv").unlink)
    job.lapse()
    files(project, "10", 2, 4000, 50000)
    new = job.reports("11:05")
    assert (len(old), len(new), len(work.parts)) == (3, 3, 5)

    script = one_by_one(Script(), [old[2], old[0], old[2]]).watermark("11:00")
    one_by_one(script, [new[2], old[1], new[2], new[0]]).watermark("11:30")
    one_by_one(script, [new[1]]).watermark("12:00")
    one_by_one(script, [new[1], *new, *old]).watermark("13:00:01")
    one_by_one(script, [replace(report, read="newer", began=math.inf) for report in new])
    ran = job.replay(script)

    # The old read's last report came once the newer one had begun.
    assert [(o.element.read, o.watermark) for o in ran.outputs["whole"]] == [(new[0].read, "11:30")]
    assert sums(project) == [("10:00", 54322)]
    assert len(work.parts) == 5
    assert reads.get(job.store, job.record.id, "collect") is None


def test_a_read_that_the_store_has_replaced_stages_nothing_though_it_is_whole(project):
    files(project, "10", 1, 20)
    job = Job(project)
    old = job.reports("11:00", (project.path / "in/2024-03-01T10/1.csv").unlink)
    job.lapse()
    files(project, "10", 300, 4000)
    job.poll("11:05")

    ran = job.replay(one_by_one(Script(), old))

    assert len(ran["whole"]) == 1 and project.states() == []


def test_empty_parts_leave_the_bucket_waiting_and_a_late_pane_carries_its_retry(project):
    files(project, "10", 1, 20, rows=False)
    job = Job(project)
    job.replay(one_by_one(Script(), first := job.reports("11:00")))
    assert [state for _, state, _ in project.states()] == ["waiting"]

    files(project, "10", 1, 20)
    retry = job.reports("11:10")
    ran = job.replay(one_by_one(one_by_one(Script(), first).watermark("11:09"), retry))

    assert [whole.read for whole in ran["whole"]] == [first[0].read, retry[0].read]
    assert sums(project) == [("10:00", 21)]


def test_reports_that_come_after_expiry_cost_no_bucket_and_no_second_reading(project, work):
    files(project, "10", 1, 20)
    job = Job(project)
    ran = job.replay(one_by_one(Script().watermark("13:00:01"), job.reports("11:00")))
    assert ran["whole"] == [] and project.states() == []

    job.lapse()
    project.collect("2024-03-01T13:01:00Z")

    assert sums(project) == [("10:00", 21)] and len(work.parts) == 2


def test_a_failed_part_fails_the_read_and_the_next_poll_reads_only_that_part(project, work):
    files(project, "10", 1, 20, 300)
    project.stream(**STREAM)

    def fail(part):
        if part == (("20.csv",),):
            raise SourceError("the lake is down")

    work.before_part = fail
    assert "the lake is down" in project.collect("2024-03-01T11:00:00Z", status=1).err
    assert project.states() == [] and "the lake is down" in project.status()["error"]

    work.before_part = lambda _: None
    project.collect("2024-03-01T11:01:00Z")

    assert sums(project) == [("10:00", 321)] and len(work.parts) == 3


def test_a_file_that_is_replaced_after_the_poll_is_listed_again(project):
    files(project, "10", 1, 20)
    job = Job(project)
    parts = list(job.poll("11:00").parts.values())
    (project.path / "in/2024-03-01T10/20.csv").unlink()
    files(project, "10", 300)

    job.replay(one_by_one(Script(), live_parts.read_parts(job.site, parts)))

    assert sums(project) == [("10:00", 301)]


def test_a_second_collector_does_not_wait_for_the_first_ones_read(project):
    files(project, "10", 1, 20)
    job = Job(project)
    reports = job.reports("11:00")
    project.collect("2024-03-01T11:00:00Z")
    assert sums(project) == [("10:00", 21)]

    job.replay(one_by_one(Script(), reports))

    assert [(b["state"], b["attempts"], b["revision"]) for b in project.rows("buckets", "s")] == [
        ("collected", 1, 1)
    ]
    assert reads.get(job.store, job.record.id, "collect") is None


def test_a_read_that_a_later_one_has_overtaken_is_dropped_unless_the_clock_was_set_back(project):
    files(project, "10", 1, 20, rows=False)
    job = Job(project)
    reports = job.reports("11:00")
    project.collect("2024-03-01T11:30:00Z")
    job.replay(one_by_one(Script(), reports))
    assert [bucket["attempts"] for bucket in project.rows("buckets", "s")] == [1]

    files(project, "10", 1, 20)
    project.collect("2024-03-01T11:10:00Z")
    assert sums(project) == [("10:00", 21)]


def test_a_streaming_jobs_bundle_does_not_wait_for_a_part(project, work):
    files(project, "10", 1, 20)
    job, answer = Job(project), threading.Event()
    part, _ = job.poll("11:00").parts.values()
    fn = ReadPartAsideFn(job.site, Clock(at("11:00")), str(project.path))
    work.before_part = lambda _: answer.wait()

    def resume():
        tracker = ThreadsafeRestrictionTracker(OffsetRestrictionTracker(OffsetRange(0, 1)))
        reports = list(
            fn.process(part, RestrictionTrackerView(tracker), ManualWatermarkEstimator(None))
        )
        tracker.check_done()
        assert bool(reports) != bool(tracker.deferred_status())
        return reports

    try:
        assert resume() == resume() == []
    finally:
        answer.set()
    while not (reports := resume()):
        time.sleep(0.01)

    assert reports == [part] and len(work.parts) == 1
