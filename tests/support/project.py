"""A project folder that tests drive through the command line."""

import contextlib
import functools
import io
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import typer.main
import yaml

FLIGHTS = Path(__file__).parents[2] / "tidegate" / "demo" / "flights.parquet"


@dataclass
class Ran:
    status: int
    out: str
    err: str


def _refuse(constant):
    raise AssertionError(f"{constant} is not strict JSON")


class Folder:
    """Commands run in this process, unless started with `spawn`."""

    def __init__(self, path, store=None):
        self.path, self.store = path, store
        self.config = path / "tidegate.yaml"
        path.mkdir(parents=True, exist_ok=True)

    def configure(self, streams=None, **sections):
        store = {"store": self.store} if self.store else {}
        self.config.write_text(yaml.safe_dump({**store, "streams": streams or {}, **sections}))

    def stream(self, **settings):
        """Configure one hourly stream, `s`, on `rows.csv` or on the table `rows` of `db`."""
        sections = {}
        if "connection" in settings:
            sections["connections"] = {"db": {"type": "duckdb", "path": "db.duckdb"}}
        usual = {"table": "rows"} if sections else {"path": "rows.csv"}
        stream = {**usual, "timestamp": "ts", "interval": "1h", **settings}
        self.configure({"s": {k: v for k, v in stream.items() if v is not None}}, **sections)

    def write(self, name, *lines):
        """Replace a file in one step, as a careful producer does."""
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        (self.path / ".draft").write_text("".join(f"{line}\n" for line in lines))
        return (self.path / ".draft").replace(path)

    def sql(self, statement, *parameters):
        import duckdb

        with duckdb.connect(self.path / "db.duckdb") as db:
            db.execute("SET TimeZone = 'UTC'")
            return db.execute(statement, parameters).fetchall()

    def arguments(self, *args, now=None):
        return [*map(str, args), "--config", str(self.config), *(["--now", now] if now else [])]

    def run(self, *args, now=None, status=0):
        """Run a command, and check its exit status unless that is None."""
        from tidegate.cli import run_command

        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            ran = Ran(run_command(self.arguments(*args, now=now)), out.getvalue(), err.getvalue())
        assert "Traceback" not in ran.err and "This is a bug" not in ran.err, ran.err
        assert status in (None, ran.status), ran.err
        return ran

    def spawn(self, *args, now=None, **options):
        command = [sys.executable, "-m", "tidegate", *self.arguments(*args, now=now)]
        return subprocess.Popen(command, cwd=self.path, text=True, **options)

    def rows(self, *args, now=None):
        return json.loads(self.run(*args, "--format", "json", now=now).out, parse_constant=_refuse)

    def collect(self, now, status=0):
        return self.run("collect", "--once", now=now, status=status)

    def status(self, stream="s", now=None):
        return self.rows("status", stream, now=now)[0]

    def values(self, stream="s", metric="row_count"):
        """Return one metric's points as (start, value), in the order listed."""
        return [
            (p["start"], p["value"]) for p in self.rows("points", stream) if p["metric"] == metric
        ]

    def states(self, stream="s"):
        return [(b["start"], b["state"], b["rows"]) for b in self.rows("buckets", stream)]


_parser_of = functools.cache(typer.main.get_command)


@pytest.fixture
def _own_process(monkeypatch):
    """Tune Beam for one test as the command does for itself, and build the parser only once."""
    from apache_beam.runners.worker.statesampler import StateSampler
    from apache_beam.transforms import userstate

    from tidegate.pipelines import local

    for owner, name in (userstate, "get_dofn_specs"), (StateSampler.__init__, "__defaults__"):
        monkeypatch.setattr(owner, name, getattr(owner, name))
    local.tune_for_own_process()
    monkeypatch.setattr(typer.main, "get_command", _parser_of)


@pytest.fixture
def project(tmp_path, _own_process):
    return Folder(tmp_path)


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.service)])
def project_on_each_store(request, tmp_path, _own_process):
    on_postgres = request.param == "postgres"
    return Folder(tmp_path, request.getfixturevalue("postgres_url") if on_postgres else None)
