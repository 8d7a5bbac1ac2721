"""A runner may repeat any bundle, and split or checkpoint an SDF anywhere."""

import itertools

import apache_beam as beam
import pyarrow.dataset
import pytest
from apache_beam.io.restriction_trackers import OffsetRange
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.sdf_utils import RestrictionTrackerView

from tests.support.project import Folder
from tidegate.client.backfills import start_job
from tidegate.client.enrol import enrol
from tidegate.client.outcome import Outcome
from tidegate.client.project import Project
from tidegate.pipelines import graphs
from tidegate.steps import history_parts, live
from tidegate.store import jobs
from tidegate.transforms import chunks
from tidegate.transforms.tick import GroupRestrictions

CREATED, LATER = "2024-03-01T08:30:00Z", "2024-03-01T12:30:00Z"
HOURS_WITH_ROWS = [0, 1, 3, 4, 5, 6, 7, 9, 11]
STREAM = {"path": "rows.csv", "timestamp": "ts", "interval": "1h", "dimensions": ["shop"]}
HISTORY = {"s": {**STREAM, "history_start": "2024-03-01", "chunk": "2h", "fill": "zero"}}
LIVE = {
    "gives_up": STREAM,
    "fills": {**STREAM, "fill": "previous", "chunk": "2h"},
    "waits_for_quiet": {**STREAM, "path": "r*.csv", "wait": "20s"},
    "also": {**STREAM, "path": "ro*.csv"},
    "holds": {**STREAM, "path": "row*.csv", "backfill_policy": 2},
}
POSITIONS = 4
"""The job's chunks, and the groups of streams that read the same files."""
EVERY_POINT = [pytest.param(at, marks=[] if at == 2 else pytest.mark.slow) for at in (1, 2, 3)]


def results(folder, streams, build, repeats=0):
    folder = Folder(folder)
    rows = [f"2024-03-01T{h:02}:{m:02}:00Z,{m % 2}" for h in HOURS_WITH_ROWS for m in range(h + 1)]
    folder.write("rows.csv", "ts,shop", *rows)
    folder.configure(streams, sinks=[{"type": "parquet", "path": "out"}])
    project = Project(folder.config, CREATED)
    records = enrol(project, project.streams().values(), Outcome()).values()
    pipeline = beam.Pipeline(FnApiRunner(bundle_repeat=repeats), PipelineOptions([]))
    build(pipeline, folder, records)
    pipeline.run().wait_until_finish()

    files = sorted((folder.path / "out").rglob("*.parquet"))
    delivered = pyarrow.dataset.dataset(files).to_table(["metric", "dimensions", "start", "value"])
    return {
        "points": {name: folder.rows("points", name) for name in streams},
        "buckets": {name: folder.states(name) for name in streams},
        "status": folder.rows("status", now=LATER),
        "sink": sorted(map(str, delivered.to_pylist())),
    }


def backfill(pipeline, folder, records):
    project, (record,) = Project(folder.config, CREATED), records
    job = start_job(project, record.id, jobs.claim(project.store(), record.id, 1))
    assert len(job.chunks) == POSITIONS
    graphs.backfill(pipeline, project.site, project.clock, [job], remote=True)


def tick(pipeline, folder, records):
    project = Project(folder.config, LATER)
    graphs.tick(pipeline, project.site, project.clock, records, remote=True)


GRAPHS = {
    "backfill": (HISTORY, backfill, chunks.ChunkRestrictions, history_parts.PartWorker, "gather"),
    "tick": (LIVE, tick, GroupRestrictions, live, "poll"),
}


@pytest.fixture(scope="module", params=GRAPHS)
def graph(request, tmp_path_factory):
    streams, build, *rest = GRAPHS[request.param]
    plain = results(tmp_path_factory.mktemp(request.param), streams, build)
    assert all(plain["buckets"].values()) and plain["sink"]
    return streams, build, plain, *rest


def test_repeating_every_bundle_changes_no_result(graph, tmp_path, monkeypatch):
    streams, build, plain, _, reader, method = graph
    calls, read = itertools.count(), getattr(reader, method)
    monkeypatch.setattr(reader, method, lambda *a, **k: (next(calls), read(*a, **k))[1])

    assert results(tmp_path, streams, build, repeats=2) == plain
    assert next(calls) >= 3 * POSITIONS


@pytest.mark.parametrize("at", EVERY_POINT)
def test_a_split_whose_later_part_runs_first_changes_no_result(graph, tmp_path, monkeypatch, at):
    streams, build, plain, provider, *_ = graph
    made = []

    def split(self, element, whole):
        if whole.stop <= at:
            return [whole]
        made.append(at)
        return [OffsetRange(at, whole.stop), OffsetRange(0, at)]

    monkeypatch.setattr(provider, "split", split)

    assert results(tmp_path, streams, build) == plain
    assert made


@pytest.mark.parametrize("at", EVERY_POINT)
def test_a_checkpoint_changes_no_result(graph, tmp_path, monkeypatch, at):
    streams, build, plain, provider, *_ = graph
    made, claim = [], RestrictionTrackerView.try_claim

    def try_claim(tracker, position):
        if position == at and position < tracker.current_restriction().stop and not made:
            made.append(at)
            tracker.defer_remainder()
            return False
        return claim(tracker, position)

    monkeypatch.setattr(provider, "split", lambda self, element, whole: [whole])
    monkeypatch.setattr(RestrictionTrackerView, "try_claim", try_claim)

    assert results(tmp_path, streams, build) == plain
    assert made
