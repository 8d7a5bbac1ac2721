"""A backfill of files: what it reads, however a runner bundles, repeats or loses its parts."""

import random
from datetime import UTC, datetime, timedelta

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from tests.support.project import Folder
from tidegate.client.backfills import start_job
from tidegate.client.enrol import enrol
from tidegate.client.outcome import Outcome
from tidegate.client.project import Project
from tidegate.errors import SourceError
from tidegate.pipelines import graphs
from tidegate.sources.files.formats import ranged
from tidegate.steps import history
from tidegate.store import jobs, leases, reads
from tidegate.transforms import chunks, history_parts

pytestmark = pytest.mark.usefixtures("small_parts")

NOW = "2024-01-01T00:00:00Z"
YEAR = {"interval": "1d", "history_start": "2023-01-01", "dimensions": ["k"]}
DAY = 1440
METRICS = ["row_count", "mean(v)"]
LAYOUTS = {
    "monthly": ("%Y-%m.parquet", "%Y-%m.parquet"),
    "undated": ("export-%m.parquet", "export-*.parquet"),
    "daily": ("%Y-%m-%d.parquet", "%Y-%m-%d.parquet"),
    "single": ("all.parquet", "all.parquet"),
}


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("lake"), random.Random(0)
    times = [datetime(2023, 1, 1, tzinfo=UTC) + timedelta(minutes=n) for n in range(365 * DAY)]
    rows = pa.table(
        {"ts": times, "k": rng.choices("ab", k=len(times)), "v": [rng.random() for _ in times]}
    )
    for layout, (name, _) in LAYOUTS.items():
        (root / layout).mkdir()
        days = {}
        for day in range(365):
            days.setdefault(times[DAY * day].strftime(name), []).append(day)
        for file, own in days.items():
            part = rows.slice(DAY * own[0], DAY * len(own))
            pq.write_table(part, root / layout / file, row_group_size=5000)
    return root


def started(folder):
    project = Project(folder.config, NOW)
    (record,) = enrol(project, project.streams().values(), Outcome()).values()
    return project, start_job(project, record.id, jobs.claim(project.store(), record.id, 1))


def in_bundles(kind, project, job, elements, bundles):
    """Run a DoFn as that many workers would, each with nothing from the others."""
    found = []
    for some in filter(None, (elements[n::bundles] for n in range(bundles))):
        ranged.footer_of.cache_clear()
        fn = kind(project.site, [job])
        fn.setup()
        found += [output for element in some for output in fn.process(element)]
        fn.finish_bundle()
        fn.teardown()
    return found


def listed(project, job):
    positions = [(job.stream_id, n) for n in range(len(job.chunks))]
    return in_bundles(history_parts.ListPartsFn, project, job, positions, 1)


def read(project, job, parts, bundles=1):
    in_bundles(history_parts.ReadPartFn, project, job, parts, bundles)


def gather(project, job, bundles=1):
    positions = in_bundles(history_parts.ReviewPartsFn, project, job, [(job.stream_id, [])], 1)
    readings = in_bundles(history_parts.GatherChunkFn, project, job, positions, bundles)
    for reading in sorted(readings, key=lambda reading: reading.snap):
        until = reading.snap if reading.error else reading.following
        history.conclude(project.store(), job, until, reading.error)


@pytest.mark.parametrize("metrics", [METRICS, ["median(v)"]], ids=["mean", "median"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_bundle_and_fourteen_read_the_same_bytes_and_give_the_same_points(
    tmp_path, lake, work, layout, metrics
):
    found = []
    for bundles in (1, 14):
        folder = Folder(tmp_path / str(bundles))
        folder.stream(path=f"{lake}/{layout}/{LAYOUTS[layout][1]}", metrics=metrics, **YEAR)
        work.clear()
        project, job = started(folder)
        parts = listed(project, job)
        random.Random(bundles).shuffle(parts)
        # Each is handed out twice, as when a runner repeats a bundle.
        for _ in range(2):
            read(project, job, parts, bundles)
        gather(project, job, bundles)
        assert folder.status()["backfill_state"] == "COMPLETE"
        assert work.listings == 1
        assert len(work.parts) == len(parts) - 1
        assert reads.get(project.store(), job.stream_id, "history") is None
        found.append((work.bytes, folder.rows("points", "s")))

    (few, points), (many, same) = found
    size = sum(file.stat().st_size for file in (lake / layout).iterdir())
    assert points == same and len(points) == 365 * 2 * len(metrics)
    assert many <= 1.1 * few
    # A part that finishes its medians by itself also needs the files at its edges.
    assert few <= (1.3 if "median(v)" in metrics else 1.05) * size


def days(project, *names, **settings):
    """Daily files with a row each, for a job of three chunks."""
    for day in names or range(20, 32):
        project.write(f"in/2023-12-{day}.csv", "ts", f"2023-12-{day} 12:00")
    usual = {"path": "in/%Y-%m-%d.csv", "interval": "1d", "history_start": "2023-12-20"}
    project.stream(**(usual | {"chunk": "4d"} | settings))


def counts(project):
    return [value for _, value in project.values()]


class Killed(BaseException):
    """No step catches it, as none can a SIGKILL."""


@pytest.mark.parametrize(("path", "percent"), [("in/%Y-%m-%d.csv", 33), ("in/*.csv", 0)])
def test_a_job_that_is_killed_before_its_shuffle_reads_no_finished_part_again(
    project_on_each_store, work, path, percent
):
    folder = project_on_each_store
    days(folder, path=path)
    project, job = started(folder)
    pipeline = beam.Pipeline(FnApiRunner(), PipelineOptions([]))
    graphs.backfill(pipeline, project.site, project.clock, [job], remote=True)
    assert "ReadHistory in parts/Spread chunks" in pipeline.applied_labels

    def die_half_way(_):
        if len(work.parts) >= 6:
            raise Killed

    work.before_part = die_half_way
    with pytest.raises((Killed, RuntimeError)):
        pipeline.run()
    leases.release(project.store(), job.lease)
    work.before_part = lambda _: None
    assert (len(work.parts), folder.status()["backfill_percent"]) == (6, percent)

    folder.run("backfill", now=NOW)

    assert counts(folder) == [1] * 12
    assert len(work.parts) == len(set(work.parts)) == 12


def test_a_failed_part_leaves_the_chunks_before_it_published_and_a_retry_reads_the_rest(
    project, work
):
    days(project)
    project.write("in/2023-12-26.csv", "ts", '"2023-12')
    assert "2023-12-26.csv is cut off" in project.run("backfill", now=NOW, status=1).err
    assert (counts(project), project.status()["backfill_percent"]) == ([1] * 4, 33)

    days(project, 26)
    project.run("retry", "s", now=NOW)

    assert counts(project) == [1] * 12
    assert len(work.parts) == len(set(work.parts)) == 12


@pytest.mark.parametrize(
    "change",
    [{"metrics": ["row_count", "null_count(ts)"]}, "a file", "a hard reset"],
    ids=["a metric", "a file", "a hard reset"],
)
def test_a_stored_part_is_not_kept_once_it_would_give_something_else(project, work, change):
    days(project, path="in/*.csv")

    def fail_at_the_last(files):
        if files == (("2023-12-31.csv",),):
            raise SourceError("the lake is down")

    work.before_part = fail_at_the_last
    project.run("backfill", now=NOW, status=1)
    work.before_part = lambda _: None
    work.clear()
    if change == "a file":
        project.write("in/2023-12-20.csv", "ts", "2023-12-20", "2023-12-20")
    elif isinstance(change, dict):
        project.stream(path="in/*.csv", interval="1d", history_start="2023-12-20", **change)

    project.run("retry", "s", *["--hard-reset"] * (change == "a hard reset"), now=NOW)

    assert counts(project) == [1 + (change == "a file"), *[1] * 11]
    assert len(work.parts) == (2 if change == "a file" else 12)


@pytest.mark.parametrize("metric", ["row_count", "unique_count(ts)"])
@pytest.mark.parametrize("killed", [False, True])
def test_a_row_that_strayed_into_a_chunk_that_is_staged_already_is_counted(project, metric, killed):
    december = [f"{day:02}" for day in range(1, 32)]
    days(project, *december, history_start="2023-12-01", chunk="10d", metrics=[metric])
    project.write("in/2023-12-30.csv", "ts", "2023-12-30 12:00", "2023-12-02 13:00")
    opened, job = started(project)

    read(opened, job, parts := listed(opened, job))
    assert len(parts) > 2
    if killed:
        leases.release(opened.store(), job.lease)
        project.run("backfill", now=NOW)
    else:
        gather(opened, job)

    assert [value for _, value in project.values(metric=metric)] == [1, 2, *[1] * 29]
    assert project.status()["backfill_percent"] == 100
    assert project.rows("notices", "s") == []


@pytest.mark.parametrize("metric", ["row_count", "unique_count(ts)"])
def test_a_row_that_strayed_into_a_chunk_with_no_file_is_counted(project, metric):
    days(project, "28", "30", history_start="2023-12-01", chunk="10d", metrics=[metric])
    project.write("in/2023-12-25.csv", "ts", "2023-12-25 12:00", "2023-12-02 13:00")
    project.run("backfill", now=NOW)
    assert [start[8:10] for start, _ in project.values(metric=metric)] == ["02", "25", "28", "30"]


def test_files_that_are_compacted_during_a_job_are_neither_missed_nor_counted_twice(project):
    days(project, path="in/*.csv")
    opened, job = started(project)
    parts = listed(opened, job)
    read(opened, job, parts[:4])
    for day in range(22, 28):
        (project.path / f"in/2023-12-{day}.csv").unlink()
    project.write("in/compacted.csv", "ts", *(f"2023-12-{day} 12:00" for day in range(22, 28)))

    read(opened, job, parts[4:])
    gather(opened, job)

    assert counts(project) == [1] * 12


def test_a_part_that_the_runner_loses_is_read_before_its_chunk_is_gathered(project):
    days(project)
    opened, job = started(project)
    read(opened, job, listed(opened, job)[::2])
    gather(opened, job)
    assert counts(project) == [1] * 12


def test_a_job_with_no_file_in_its_range_ends_with_gaps(project):
    days(project, "01")
    project.run("backfill", now=NOW)
    assert {state for _, state, _ in project.states()[:-1]} == {"gap"}
    assert project.status()["backfill_state"] == "COMPLETE"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_audit_after_a_job_in_parts_reads_nothing(project, lake, work, layout):
    project.stream(path=f"{lake}/{layout}/{LAYOUTS[layout][1]}", metrics=METRICS, **YEAR)
    project.run("backfill", now=NOW)
    work.clear()
    assert project.rows("audit", "s", "--since", "2023-01-01", now=NOW) == []
    assert (work.bytes, work.parts) == (0, [])


@pytest.mark.parametrize("path", ["in/%Y-%m-%d.csv", "in/*.csv"])
def test_a_rejected_row_is_reported_once_though_its_file_feeds_several_chunks(project, path):
    days(project, path=path, max_rejected=0.5)
    project.write("in/2023-12-24.csv", "ts", "2023-12-24 12:00", "soon")
    assert project.run("backfill", now=NOW).err.count("left out 1 row") == 1
    assert [notice["count"] for notice in project.rows("notices", "s")] == [1]


def test_a_worker_connects_and_looks_columns_up_once_for_all_its_bundles(project, monkeypatch):
    from tidegate.sources.sql.source import TableSource

    project.sql("CREATE TABLE rows AS SELECT TIMESTAMP '2023-12-30' AS ts")
    project.stream(connection="db", interval="1d", history_start="2023-12-20", chunk="4d")
    opened, job = started(project)
    looks, look = [], TableSource._look
    monkeypatch.setattr(TableSource, "_look", lambda source: looks.append(1) or look(source))
    fn = chunks.ReadChunkFn(opened.site, [job])
    fn.setup()
    for position in range(3):
        fn.start_bundle()
        assert [reading.error for reading in fn.process((job.stream_id, position))] == [None]
        fn.finish_bundle()
    fn.teardown()
    assert len(looks) == 1
