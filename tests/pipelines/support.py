"""Stand-ins for Dataflow and Secret Manager, and a project that they will take."""

import base64
import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.project import Folder

NOW = "2024-03-02T00:30:00Z"
PASSWORD = "stand-in-password"
DATAFLOW = [
    *("--runner=DataflowRunner", "--project=test-project", "--region=us-central1", "--no_auth"),
    # Saves a run of `pip freeze`.
    "--experiments=disable_logging_submission_environment",
]
ELSEWHERE = ["--runner=tests.pipelines.runner.Elsewhere", "--environment_type=LOOPBACK"]
DRY_RUN = [*DATAFLOW, "--dry_run=true", "--temp_location=gs://fake/tmp"]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, answer = self.server.answer(self.path.partition("?")[0], body)
        data = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serving(answer):
    """Answer requests with `answer(path, body)`, and yield the address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.answer = answer
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            # Beam uses plain HTTP, and creates no bucket, only for this name.
            yield f"http://localhost:{server.server_port}"
        finally:
            server.shutdown()


def refusal(status, message):
    return status, {"error": {"code": status, "message": message}}


def secret_manager(secrets):
    def answer(path, _):
        name = path.removeprefix("/v1/").removesuffix(":access")
        if name not in secrets:
            return refusal(404, "Secret not found")
        return 200, {"name": name, "payload": {"data": base64.b64encode(secrets[name]).decode()}}

    return serving(answer)


@dataclass
class Submitted:
    """A job as the service would see it: its description, and the files staged for it."""

    job: dict
    files: dict[str, bytes]

    @classmethod
    def of(cls, job, staging):
        return cls(job, {path.name: path.read_bytes() for path in staging.iterdir()})

    @property
    def options(self):
        return self.job["environment"]["sdkPipelineOptions"]["options"]

    @property
    def streaming(self):
        return self.job["environment"]["version"]["job_type"] == "FNAPI_STREAMING"

    @property
    def graph(self):
        from apache_beam.portability.api import beam_runner_api_pb2

        return beam_runner_api_pb2.Pipeline.FromString(self.files["pipeline.pb"])

    def run(self):
        """Do what the service would, in this process."""
        from tests.pipelines.worker import run_graph

        run_graph(self.files["pipeline.pb"])


class Dataflow:
    """Takes jobs, and starts none. `meanwhile(submitted)` may act, or refuse, before it answers."""

    def __init__(self, folder: Path):
        self.staging, self.url = folder / "staging", None
        self.staging.mkdir(parents=True)
        self.submitted = []
        self.meanwhile = lambda submitted: None

    @property
    def args(self):
        places = [f"--{name}_location={self.staging}" for name in ("temp", "staging")]
        return [*DATAFLOW, *places, f"--dataflow_endpoint={self.url}"]

    def answer(self, path, body):
        assert path == "/v1b3/projects/test-project/locations/us-central1/jobs"
        if not body:
            return 200, {"jobs": [self._described(n) for n in range(len(self.submitted))]}
        submitted = Submitted.of(json.loads(body), self.staging)
        if refused := self.meanwhile(submitted):
            return refused
        self.submitted.append(submitted)
        return 200, self._described(len(self.submitted) - 1)

    def _described(self, number):
        name = self.submitted[number].job["name"]
        return {"id": f"job-{number}", "name": name, "currentState": "JOB_STATE_RUNNING"}


def age_streaming_jobs(project, minutes):
    """Heartbeats run on the store's clock, which cannot be pinned."""
    from tidegate.client.project import Project
    from tidegate.store import schema

    jobs, beats = schema.streaming_jobs, schema.heartbeats
    times = [jobs.c[name] for name in ("submitted_at", "start_by", "started_at", "ended_at")]
    with Project(project.config).store().write() as db:
        db.execute(jobs.update().values({time: time - 60 * minutes for time in times}))
        db.execute(beats.update().values(at=beats.c.at - 60 * minutes))
        polled_at = schema.streams.c.polled_at
        db.execute(schema.streams.update().values(polled_at=polled_at - 60 * minutes))


class Cloud(Folder):
    """A project with a PostgreSQL store and files on S3."""

    def __init__(self, path, s3):
        super().__init__(path, "${TEST_STORE}")
        self.s3 = s3
        # Hour h of the first of March has h + 1 rows.
        times = [f"2024-03-01T{h:02}:{m:02}:00Z" for h in range(24) for m in range(h + 1)]
        self.put("rows.csv", "\n".join(["ts", *times]).encode())

    def put(self, key, data):
        self.s3.client.put_object(Bucket=self.s3.bucket, Key=key, Body=data)
        return f"{self.s3.url}/{key}"

    def hourly(self, **settings):
        return {"path": f"{self.s3.url}/rows.csv", "timestamp": "ts", "interval": "1h", **settings}

    def with_history(self, **settings):
        return self.hourly(history_start="2024-03-01", **{"chunk": "8h", **settings})

    def jobs(self):
        return {
            row["stream"]: (row["backfill_state"], row["job_id"]) for row in self.rows("status")
        }

    def age_leases(self, minutes):
        """Leases run on the server's clock, which cannot be pinned."""
        from tidegate.client.project import Project
        from tidegate.store.schema import leases

        with Project(self.config).store().write() as db:
            db.execute(leases.update().values(until=leases.c.until - 60 * minutes))

    def counts(self, stream="s"):
        return [value for _, value in self.values(stream)]


@pytest.fixture
def dataflow(tmp_path, monkeypatch):
    monkeypatch.delenv("JOB_ID", raising=False)
    service = Dataflow(tmp_path / "dataflow")
    with serving(service.answer) as service.url:
        yield service


@pytest.fixture
def cloud(tmp_path, postgres_url, s3, monkeypatch):
    monkeypatch.setenv("TEST_STORE", postgres_url)
    return Cloud(tmp_path / "project", s3)
