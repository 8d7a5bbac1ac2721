import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tidegate.client.enrol import requeue
from tidegate.client.project import Project
from tidegate.errors import Fenced
from tidegate.store import jobs, leases, registry, streams

NOW = "2024-03-02T00:00:00Z"


@pytest.fixture
def opened(project_on_each_store):
    project = project_on_each_store
    project.write("rows.csv", "ts", "2024-03-01 10:30")
    stream = {
        "path": "rows.csv",
        "timestamp": "ts",
        "interval": "1h",
        "history_start": "2024-03-01",
    }
    project.configure({f"s{n}": stream for n in range(16)})
    return Project(project.config, NOW)


def test_sixteen_racing_claims_admit_exactly_four(opened):
    ids = [requeue(opened, name).id for name in opened.streams()]
    store = opened.store()
    with ThreadPoolExecutor(16) as pool:
        claims = list(pool.map(lambda id_: jobs.claim(store, id_, 4), ids * 2))
    assert len([claim for claim in claims if claim]) == 4
    assert sum(job.active for job in jobs.everything(store).values()) == 4


def test_racing_creations_make_one_stream(opened):
    store, stream = opened.store(create=True), opened.stream("s0")
    with ThreadPoolExecutor(8) as pool:
        records = list(
            pool.map(lambda now: registry.sync(store, stream, "file", now), [1.71e9] * 8)
        )
    assert {record.uid for record in records} == {streams.named(store, "s0").uid}


def test_a_lapsed_lease_fences_its_worker_and_fails_a_remote_job(opened):
    record = requeue(opened, "s0")
    store = opened.store()
    lease = jobs.claim(store, record.id, 1, remote_seconds=0.05)
    time.sleep(0.1)
    job = jobs.get(store, record.id)
    assert job.state == "FAILED" and "died or never started" in job.error
    with pytest.raises(Fenced):
        jobs.begin_chunk(store, record.id, lease)
    requeue(opened, "s0")
    assert jobs.claim(store, record.id, 1)
    assert not leases.renew(store, lease)


def test_a_lease_lapses_at_once_when_its_process_is_gone(opened):
    store = opened.store(create=True)
    script = (
        "import sys; from tidegate.client.project import Project;"
        "from tidegate.store import leases;"
        "print(bool(leases.acquire(Project(sys.argv[1]).store(), 'x', 600)), flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, opened.location], **pipes) as holder:
        assert holder.stdout.readline().strip() == b"True"
        assert leases.acquire(store, "x") is None
        holder.kill()
    assert leases.acquire(store, "x")


def test_a_worker_of_a_dropped_stream_cannot_write_to_its_successor(opened):
    old = requeue(opened, "s0")
    store = opened.store()
    lease = jobs.claim(store, old.id, 1)
    streams.drop(store, old.id)
    assert jobs.claim(store, requeue(opened, "s0").id, 1)
    with pytest.raises(Fenced, match="dropped"):
        jobs.begin_chunk(store, old.id, lease)


def test_a_failed_write_leaves_nothing_behind(opened):
    record = requeue(opened, "s0")
    store = opened.store()
    with pytest.raises(KeyError), store.write():
        streams.drop(store, record.id)
        raise KeyError
    assert streams.get(store, record.id) == record


def test_a_lease_whose_row_is_locked_holds_up_no_other(postgres_url, project):
    project.store = postgres_url
    project.configure()
    store = Project(project.config).store(create=True)
    busy, lapsed = leases.acquire(store, "busy"), leases.acquire(store, "lapsed", 0.01)
    time.sleep(0.02)
    with psycopg.connect(postgres_url) as holder, ThreadPoolExecutor(1) as pool:
        holder.execute("SELECT * FROM tidegate_leases FOR UPDATE")
        contender = pool.submit(leases.acquire, store, lapsed.name)
        waiting = "SELECT 1 FROM pg_locks WHERE NOT granted"
        while not holder.execute(waiting).fetchone():
            time.sleep(0.01)
        try:
            assert leases.acquire(store, busy.name) is None
            assert leases.acquire(store, "other")
        finally:
            holder.rollback()
        assert contender.result()


def test_many_threads_share_few_connections_to_the_store(postgres_url, project):
    project.store = postgres_url
    project.configure()
    store = Project(project.config).store(create=True)

    def backend(_):
        with store.read() as db:
            db.exec_driver_sql("SELECT pg_sleep(0.05)")
            ours = "datname = current_database() AND application_name = 'tidegate'"
            return db.exec_driver_sql(
                f"SELECT count(*) FROM pg_stat_activity WHERE {ours}"
            ).scalar()

    with ThreadPoolExecutor(24) as pool:
        assert 1 < max(pool.map(backend, range(24))) <= 6
