"""Fixtures for the stand-in services.

Each test gets a database, dataset or bucket of its own, so tests can run side by side.
Clients are imported inside the fixtures: every test run loads this file.
"""

import contextlib
import os
import ssl
import uuid
from dataclasses import dataclass
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit

import pytest

from tests.support import brokers, runners, servers
from tests.support.redshift_proxy import redshift_proxy

_NEED_THE_SCRIPT = {
    *("postgres_url", "own_postgres", "mariadb", "own_mariadb", "own_prometheus", "bigquery"),
    *("chromium", "kafka", "pubsub", "alertmanager", "own_alertmanager"),
}
_RUNNERS = {"prism", "_flink_cluster"}


def pytest_configure(config):
    config.addinivalue_line("markers", "runner: runs on Prism or Flink; see `make test-runners`")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if _NEED_THE_SCRIPT.intersection(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.service)
        if _RUNNERS.intersection(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.runner)


def _absent(name):
    message = f"{name} is absent: run `scripts/services install && scripts/services start`."
    if os.environ.get("TIDEGATE_REQUIRE_SERVICES") == "1":
        pytest.fail(message, pytrace=False)
    pytest.skip(message)


def _running(name):
    record = servers.recorded(name)
    if record is None or not servers.listens(record["port"]):
        _absent(name)
    return record


def _fresh_name():
    return f"test{uuid.uuid4().hex[:16]}"


@dataclass(frozen=True)
class Dataset:
    endpoint: str
    project: str
    dataset: str
    client: Any


@dataclass(frozen=True)
class Bucket:
    url: str
    bucket: str
    endpoint: str
    client: Any


@pytest.fixture
def postgres_url():
    """The URL of an empty database on the shared PostgreSQL server."""
    admin_url = _running("postgres")["url"]
    import psycopg

    name = _fresh_name()
    with psycopg.connect(admin_url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        yield urlsplit(admin_url)._replace(path=f"/{name}").geturl()
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def own_postgres():
    """A running PostgreSQL that the test may `stop`, `start` and `restart`; its `url` stays."""
    if not servers.postgres_bin():
        _absent("postgres")
    with servers.Postgres() as server:
        yield server


@dataclass(frozen=True)
class Database:
    """On MariaDB or MySQL."""

    server: str
    name: str
    certificate: str

    @property
    def url(self):
        return f"{self.server}/{self.name}"

    def connect(self):
        """Return a session in UTC, which may write dates that do not exist."""
        import pymysql

        url = urlsplit(self.server)
        place = {"host": url.hostname, "port": url.port, "database": self.name or None}
        login = {"user": url.username, "password": url.password}
        lax = "SET time_zone = '+00:00', sql_mode = 'ALLOW_INVALID_DATES,STRICT_ALL_TABLES'"
        # The driver would load the system's certificates for each connection.
        tls = {"ssl": ssl.create_default_context(cafile=self.certificate)}
        return pymysql.connect(**place, **login, **tls, autocommit=True, init_command=lax)

    def run(self, sql):
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute(sql)
            return list(cursor.fetchall())


@contextlib.contextmanager
def _database(url, certificate):
    server, name = Database(url, "", str(certificate)), _fresh_name()
    server.run(f"CREATE DATABASE {name}")
    yield Database(url, name, server.certificate)
    server.run(f"DROP DATABASE {name}")


@pytest.fixture
def mariadb():
    """An empty database on the shared MariaDB server."""
    record = _running("mariadb")
    with _database(record["url"], record["certificate"]) as database:
        yield database


@pytest.fixture
def own_mariadb():
    """A MariaDB that is yet to `start`, and that the test may give `options`."""
    if not servers.mariadb_path():
        _absent("mariadb")
    with contextlib.ExitStack() as stack:
        yield stack.push(servers.MariaDB())


@pytest.fixture(scope="session")
def _mysql_server():
    with servers.MySQL() as server:
        yield server


@pytest.fixture
def mysql(_mysql_server):
    """An empty database on MySQL itself. Ask for it only if `servers.MySQL.path` is set."""
    with _database(_mysql_server.url, _mysql_server.certificate) as database:
        yield database


@pytest.fixture
def own_prometheus():
    """A running Prometheus that the test may `stop`, `start` and `restart`; its `url` stays."""
    if not servers.prometheus_path():
        _absent("prometheus")
    with servers.Prometheus() as server:
        yield server


@pytest.fixture
def alertmanager():
    """The URL of the shared Alertmanager, which notifies nobody. It holds others' alerts too."""
    return _running("alertmanager")["url"]


@pytest.fixture
def own_alertmanager(receiver):
    """A running Alertmanager that notifies `receiver`, and that the test may `restart`."""
    if not servers.alertmanager_path():
        _absent("alertmanager")
    with servers.Alertmanager(receiver.url) as server:
        yield server


@pytest.fixture
def redshift(postgres_url):
    """Keywords for `redshift_connector.connect`, which reach the database of `postgres_url`."""
    import psycopg

    url = urlsplit(postgres_url)
    with psycopg.connect(postgres_url) as db:
        # Redshift's own function, for base 16 only.
        db.execute(
            "CREATE FUNCTION strtol(text, integer) RETURNS bigint "
            "RETURN ('x' || lpad($1, 16, '0'))::bit(64)::bigint"
        )
    with redshift_proxy(url.port) as port:
        yield {
            "host": servers.HOST,
            "port": port,
            "database": url.path[1:],
            "user": url.username,
            "password": url.password,
            "ssl": False,
        }


@pytest.fixture
def bigquery(monkeypatch):
    """An empty dataset in the BigQuery emulator."""
    endpoint = _running("bigquery")["url"]
    from google.auth.credentials import AnonymousCredentials
    from google.cloud.bigquery import Client

    monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", endpoint)
    project, name = servers.BigQuery.project, _fresh_name()
    with Client(
        project, credentials=AnonymousCredentials(), client_options={"api_endpoint": endpoint}
    ) as client:
        client.create_dataset(name, timeout=60)
        yield Dataset(endpoint, project, name, client)
        client.delete_dataset(name, delete_contents=True, not_found_ok=True, timeout=60)


@pytest.fixture
def kafka():
    """An empty topic of two partitions, on the shared broker."""
    with contextlib.closing(brokers.Topic(_running("kafka"), _fresh_name())) as topic:
        yield topic


@pytest.fixture
def pubsub(monkeypatch):
    """An empty subscription in Google's emulator. The environment points every client at it."""
    if not servers.pubsub_emulator():
        pytest.skip("Only the Cloud SDK has the Pub/Sub emulator: install its pubsub-emulator.")
    monkeypatch.setenv("PUBSUB_EMULATOR_HOST", _running("pubsub")["url"])
    with contextlib.closing(brokers.Subscription(_fresh_name())) as subscription:
        yield subscription


@pytest.fixture(scope="session")
def _snowflake_server():
    with servers.Snowflake() as server:
        yield server


@pytest.fixture
def snowflake(_snowflake_server):
    """Keywords for `snowflake.connector.connect`, which reach an empty database in fakesnow."""
    return {
        "account": "fakesnow",
        "user": "tidegate",
        "password": "stand-in-password",
        "host": servers.HOST,
        "port": _snowflake_server.port,
        "protocol": "http",
        "database": _fresh_name().upper(),
        "schema": "PUBLIC",
    }


@pytest.fixture(scope="session")
def _s3_server():
    with servers.S3() as server:
        yield server


@pytest.fixture
def s3_log(_s3_server):
    """Returns the requests that it has had so far, a line each."""
    return _s3_server.log.read_text


@pytest.fixture
def s3(_s3_server, monkeypatch):
    """An empty bucket in moto. The environment points every AWS client at it."""
    import boto3

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in _s3_server.environment.items():
        monkeypatch.setenv(name, value)
    client, name = boto3.Session().client("s3"), _fresh_name()
    client.create_bucket(Bucket=name)
    return Bucket(f"s3://{name}", name, _s3_server.url, client)


@pytest.fixture(scope="session")
def _gcs_server():
    with servers.Gcs() as server:
        yield server


@pytest.fixture
def gcs(_gcs_server, monkeypatch):
    """An empty bucket in the GCS emulator. The environment points every GCS client at it."""
    from google.auth.credentials import AnonymousCredentials
    from google.cloud.storage import Client

    monkeypatch.setenv("STORAGE_EMULATOR_HOST", _gcs_server.url)
    client, name = Client("tidegate-test", credentials=AnonymousCredentials()), _fresh_name()
    client.create_bucket(name)
    return Bucket(f"gs://{name}", name, _gcs_server.url, client)


@pytest.fixture(scope="session")
def chromium():
    """The path of the browser."""
    return servers.chromium_path() or _absent("chromium")


@pytest.fixture(scope="module")
def prism():
    """A running Prism. Its `args` are the Beam options that send a job to it."""
    if not runners.is_installed("prism"):
        _absent("prism")
    with runners.Prism() as server:
        yield server


@pytest.fixture(scope="module")
def _flink_cluster(_s3_server):
    if not runners.is_installed("flink"):
        _absent("flink")
    with runners.Flink(environment=_s3_server.environment) as cluster:
        yield cluster


@pytest.fixture
def flink(_flink_cluster):
    """A Flink cluster, whose workers reach the bucket of `s3`. It has `args`, like `prism`."""
    for server in _flink_cluster.servers:
        if server.process is None:
            server.start()
    yield _flink_cluster
    for job_id, state in _flink_cluster.jobs().items():
        if state not in ("FINISHED", "CANCELED", "FAILED"):
            with contextlib.suppress(HTTPError):  # It has ended meanwhile.
                _flink_cluster.cancel(job_id)
