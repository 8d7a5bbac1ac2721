"""A PostgreSQL table that holds each point once, at its newest revision.

A write deletes a range of a stream's rows and copies the new ones in, in one transaction and under
a lock on the stream's owner. So repeating it changes nothing, and neither does a second writer.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any
from uuid import uuid4

from tidegate.config.drivers import driver
from tidegate.config.postgres import PostgresAccess, answering, explain
from tidegate.config.site import Site
from tidegate.errors import Fenced, TidegateError
from tidegate.sinks.base import Outbox, Sink
from tidegate.sinks.owners import RENAMED_FROM, TAKE_OVER, Foreign, is_ours, kept_before
from tidegate.sinks.postgres import PostgresSinkConfig
from tidegate.sinks.postgres.table import Owner, Table

CONNECT_TIMEOUT = 20


class PostgresSink(Sink[PostgresSinkConfig]):
    """Its state has the `mark` of the stream's rows, and in `copy` the table that they are in."""

    def __init__(self, config: PostgresSinkConfig, site: Site, table: str) -> None:
        super().__init__(config)
        site.require_connection(config.connection, "postgres", "sinks")
        access: object = site.connection(config.connection)
        assert isinstance(access, PostgresAccess)
        self._access, self._name = access, table
        self._psycopg = driver("psycopg", "postgres")

    def deliver(self, outboxes: Sequence[Outbox]) -> None:
        try:
            with closing(self._access.connect("tidegate sink", CONNECT_TIMEOUT)) as db:
                self._deliver(db, outboxes)
        except self._psycopg.Error as error:
            raise TidegateError(_explain(error)) from None
        except TimeoutError:
            limit = self.config.timeout
            raise TidegateError(f"PostgreSQL did not finish within {limit}s.") from None

    def _deliver(self, db: Any, outboxes: Sequence[Outbox]) -> None:
        table = Table(db, self._name, outboxes[0].schema)
        with self._transaction(db):
            copy, owners = table.prepare(), table.owners()
        for outbox in outboxes:
            state = outbox.state
            try:
                # One stream's being dropped is no reason to stop the others.
                with suppress(Fenced):
                    is_ready = owners.get(outbox.stream.name) == _owner(outbox)
                    if not is_ready or state.get("copy") != copy:
                        self._claim(db, table, outbox, copy)
                    state.pop(RENAMED_FROM, None)
                    state.pop(TAKE_OVER, None)
                    self._write(db, table, outbox)
            except Foreign as error:
                outbox.refusal = str(error)
            except (self._psycopg.DataError, self._psycopg.IntegrityError) as error:
                outbox.refusal = _explain(error)

    def _claim(self, db: Any, table: Table, outbox: Outbox, copy: str) -> None:
        """Make the stream's name ours, with its rows under it, or else with none that are stale."""
        name, state = outbox.stream.name, outbox.state
        with self._transaction(db):
            table.lock_owners()
            owners, owner = table.owners(), _owner(outbox)
            # Found by their mark, since a rename that was cut short may have moved them already.
            former = next((stream for stream in owners if owners[stream] == owner), None)
            if name in owners:
                ours = owners[name].store == outbox.store_id
            else:
                wrote_here = RENAMED_FROM not in state and is_ours(outbox, None, copy)
                ours = wrote_here or not table.has(name)
            if not ours and TAKE_OVER not in state:
                raise Foreign(self._name, name)
            if former not in (None, name):
                # What is there under this name may be a dropped stream's.
                table.delete(name)
                table.rename(former, name)
            if afresh := former is None or state.get("copy") != copy:
                is_others = former is None and RENAMED_FROM in state
                table.delete(name, (None if is_others else kept_before(outbox), None))
            if former is None:
                owner = Owner(outbox.store_id, uuid4().hex)
            table.give(name, owner)
        state["mark"] = owner.mark
        if afresh:
            outbox.start_over(copy)

    def _write(self, db: Any, table: Table, outbox: Outbox) -> None:
        name, owner = outbox.stream.name, _owner(outbox)
        outbox.catch_up()
        for span, rows in outbox.pieces():
            with self._transaction(db):
                if table.lock(name) != owner:
                    raise Foreign(self._name, name)
                table.delete(name, outbox.starts(span))
                table.insert(name, rows)
            outbox.done(span, len(rows))
            outbox.save()

    @contextmanager
    def _transaction(self, db: Any) -> Iterator[None]:
        limit = self.config.timeout
        with answering(db, limit + CONNECT_TIMEOUT), db.transaction():
            # At a stricter level, a writer that waited would not see the last one's rows.
            # All is local, so that nothing stays behind on a pooler's shared connection.
            db.execute(
                "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "
                f"SET LOCAL statement_timeout = {limit * 1000}; "
                f"SET LOCAL idle_in_transaction_session_timeout = {limit * 1000}; "
                f"SET LOCAL lock_timeout = {self._access.lock_timeout * 1000}"
            )
            yield


def _owner(outbox: Outbox) -> Owner:
    return Owner(outbox.store_id, outbox.state.get("mark", ""))


def _explain(error: Exception) -> str:
    return "PostgreSQL: " + explain(error, "The sink's timeout sets the limit")
