"""A worker's polls share their connections to PostgreSQL."""

from contextlib import closing, nullcontext, suppress

import psycopg
import pytest

from tidegate.errors import SourceError
from tidegate.sources.sql import reuse
from tidegate.sources.sql.postgres import Postgres, PostgresConnection


@pytest.fixture
def backend(postgres_url):
    """Read as a new source would, and return the id of the server's process."""
    connections = reuse.Connections()
    config = PostgresConnection(type="postgres", url=postgres_url, retries=0)

    def read(*, reusing, then="SELECT 1"):
        with (
            connections.in_use() if reusing else nullcontext(),
            closing(Postgres(config, "s")) as warehouse,
        ):
            found = warehouse.first("SELECT pg_backend_pid() AS id")["id"]
            with suppress(SourceError):
                warehouse.fetch(then)
            return found

    yield read
    connections.close()


def test_a_connection_is_kept_only_where_that_is_allowed(backend):
    kept = backend(reusing=True)

    assert len({kept, backend(reusing=False), backend(reusing=False)}) == 3
    assert backend(reusing=True) == kept


def test_one_that_failed_or_was_cut_off_costs_no_read(backend, postgres_url):
    failed = backend(reusing=True, then="SELECT 1 / 0")
    cut_off = backend(reusing=True)
    with psycopg.connect(postgres_url) as db:
        db.execute("SELECT pg_terminate_backend(%s, 60000)", [cut_off])

    assert len({failed, cut_off, backend(reusing=True)}) == 3
