"""The recipe for Flink."""

import sys
from pathlib import Path

import psycopg
import pytest

from tests.recipes.harness import following
from tests.runners.support import until
from tests.support.project import Folder

pytestmark = [pytest.mark.runner, pytest.mark.timeout(900)]


def test_a_backfill_and_then_a_streaming_job(tmp_path, postgres_url, flink):
    with psycopg.connect(postgres_url) as db:
        db.execute(
            "CREATE TABLE orders AS SELECT generate_series("
            "now() - interval '2 hours', now() + interval '1 hour', '20 seconds') AS created_at"
        )
    addresses = {
        # The cluster's workers are running already, without these variables.
        "${TIDEGATE_STORE}": postgres_url,
        "${DATABASE_URL}": postgres_url,
        "localhost:8099": f"127.0.0.1:{flink.job_server.port}",
        "localhost:8081": f"127.0.0.1:{flink.job_manager.port}",
        "localhost:50000": f"localhost:{flink.worker_pool.port}",
    }
    project = Folder(tmp_path)
    with following("flink", tmp_path, Path(sys.executable).parent, addresses) as reader:
        reader.follow("yaml", "sh")
        before = len(project.values("orders"))
        until(lambda: len(project.values("orders")) > before, "a live point")
        reader.follow("sh")

    status, jobs = project.status("orders"), flink.jobs()
    assert before >= 60 and {value for _, value in project.values("orders")} == {3}
    assert (jobs[status["job_id"]], jobs[status["streaming_job_id"]]) == ("FINISHED", "RUNNING")
    assert not status["error"]
