"""The splittable DoFn for history, and ordering of what it reads."""

import random

import apache_beam as beam
import pytest
from apache_beam.io.restriction_trackers import OffsetRange
from apache_beam.testing.test_pipeline import TestPipeline as Pipeline
from apache_beam.testing.util import assert_that, equal_to

from tidegate.client.enrol import requeue
from tidegate.client.project import Project
from tidegate.rules.spans import Span
from tidegate.steps.history import Job, load_job
from tidegate.store import jobs, log
from tidegate.store.leases import Lease
from tidegate.transforms.chunks import ChunkRestrictions, EnumerateChunksFn, ReadChunkFn
from tidegate.transforms.order import EnforceOrder
from tidegate.transforms.publish import PublishHistoryFn


def job_of(stream_id, chunks, parallel=False):
    spans = tuple(Span(100 * n, 100 * n + 100) for n in range(chunks))
    return Job(stream_id, "s", Lease("job", "token", 60), spans, 0.0, parallel)


def test_each_chunk_of_each_job_is_enumerated_once():
    claimed = [job_of(1, 5), job_of(2, 3, parallel=True), job_of(3, 0)]
    with Pipeline(runner="FnApiRunner") as pipeline:
        chunks = pipeline | beam.Create(claimed) | beam.ParDo(EnumerateChunksFn())
        expected = [*((1, n) for n in range(5)), *((2, n) for n in range(3)), (3, 0)]
        assert_that(chunks, equal_to(expected))


def test_it_splits_only_where_that_helps_and_reports_its_size():
    provider = ChunkRestrictions()
    for job, sizes in ((job_of(1, 3), [300]), (job_of(1, 3, parallel=True), [100, 100, 100])):
        parts = provider.split(job, provider.initial_restriction(job))
        assert [provider.restriction_size(job, part) for part in parts] == sizes


@pytest.mark.parametrize("fraction", [0, 0.3, 0.7])
@pytest.mark.parametrize("after", range(1, 6))
def test_a_split_or_checkpoint_at_any_point_loses_and_repeats_nothing(after, fraction):
    job, provider = job_of(1, 7), ChunkRestrictions()
    tracker = provider.create_tracker(OffsetRange(0, 7))
    running = EnumerateChunksFn().process(job, tracker)
    emitted = [next(running) for _ in range(after)]
    _, residual = tracker.try_split(fraction)
    emitted += running
    tracker.check_done()
    assert len(emitted) < 7
    emitted += EnumerateChunksFn().process(job, provider.create_tracker(residual))
    assert emitted == [(1, n) for n in range(7)]


@pytest.mark.parametrize("seed", range(3))
def test_chunks_read_in_any_order_are_published_in_time_order(project, seed):
    project.write("rows.csv", "ts", *(f"2024-03-01 0{hour}:30" for hour in range(8)))
    project.stream(history_start="2024-03-01", chunk="1h")
    opened = Project(project.config, "2024-03-01T08:00:00Z")
    record = requeue(opened, "s")
    store = opened.store()
    job = load_job(store, record.id, jobs.claim(store, record.id, 4), opened.clock.now())
    shuffled = random.Random(seed).sample([(record.id, n) for n in range(8)], 8)

    reader = ReadChunkFn(opened.site, [job])
    reader.setup()
    readings = [reading for chunk in shuffled for reading in reader.process(chunk)]
    reader.teardown()
    assert (project.status()["backfill_percent"], project.values()) == (100, [])

    with Pipeline(runner="FnApiRunner") as pipeline:
        ordered = pipeline | beam.Create(readings, reshuffle=False) | EnforceOrder()
        ordered["released"] | beam.ParDo(PublishHistoryFn(opened.site, [job]))
    assert [change.span for change in log.since(store, record.id, 0)] == list(job.chunks)
    assert project.status()["backfill_state"] == "COMPLETE"
