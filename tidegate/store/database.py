"""Connections and transactions, the same on SQLite and PostgreSQL."""

import os
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, StaticPool, Table, create_engine, event, make_url, text
from sqlalchemy.engine import URL
from sqlalchemy.exc import ArgumentError, DBAPIError, InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from tidegate.config.site import Site
from tidegate.errors import ConfigError, StoreError, StoreUnavailable, describe
from tidegate.store import migrations

KEPT_CONNECTIONS, MOST_CONNECTIONS = 3, 6
"""To PostgreSQL, for all of a process's threads. No transaction waits for a source or a sink."""

_LOCK_WAIT_SECONDS = 120
_STORE_LOCK = 0x7469_6465
_MOST_CACHED = 16


class Store:
    """A handle that threads may share."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._current = threading.local()
        self.is_sqlite = engine.dialect.name == "sqlite"

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Open a transaction in which every query sees the same moment."""
        with self._transaction(writing=False) as db:
            yield db

    @contextmanager
    def write(self, *, synced: bool = True) -> Iterator[Connection]:
        """Open a transaction that commits at the end, or leaves nothing behind.

        On SQLite, a power cut may undo one that is not `synced`, until a later one is.
        """
        with self._transaction(writing=True, synced=synced) as db:
            yield db

    def lock(self, db: Connection, name: str | None = None) -> None:
        """Take a name's lock, or else the store-wide one, until the transaction ends.

        On SQLite every writer has them all.
        """
        if not self.is_sqlite:
            key = _STORE_LOCK if name is None else _STORE_LOCK << 32 | zlib.crc32(name.encode())
            db.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": key})

    def real_time(self, db: Connection) -> float:
        """Return the time that leases run on: one clock for all machines, and never pinned."""
        if self.is_sqlite:
            return time.time()
        return float(db.execute(text("SELECT extract(epoch FROM clock_timestamp())")).scalar_one())

    def close(self) -> None:
        """Close idle connections. The next use opens new ones."""
        self._engine.dispose()

    @contextmanager
    def _transaction(self, *, writing: bool, synced: bool = True) -> Iterator[Connection]:
        if joined := getattr(self._current, "transaction", None):
            if writing and not joined[1]:
                raise RuntimeError("A write cannot join a read transaction.")
            yield joined[0]
            return
        try:
            with self._engine.connect() as db:
                if self.is_sqlite:
                    if writing and db.info.get("synced", True) != synced:
                        db.exec_driver_sql(f"PRAGMA synchronous={'FULL' if synced else 'NORMAL'}")
                        db.info["synced"] = synced
                    # A writer that starts as a reader fails, where it should wait its turn.
                    db.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")
                elif not writing:
                    db.execution_options(isolation_level="REPEATABLE READ")
                self._current.transaction = (db, writing)
                try:
                    yield db
                finally:
                    self._current.transaction = None
                db.commit()
        except (DBAPIError, PoolTimeout) as error:
            cause = describe(getattr(error, "orig", None) or error)
            kind = StoreUnavailable if _may_pass(error) else StoreError
            raise kind(f"The store at {self._place()} failed: {cause}") from None

    def _place(self) -> str:
        url = self._engine.url
        return str(url.database if self.is_sqlite else f"{url.host or 'localhost'}/{url.database}")


def _may_pass(error: Exception) -> bool:
    if not isinstance(error, DBAPIError):
        return True
    # During a failover, the old primary may answer as a read-only standby.
    read_only = getattr(error.orig, "sqlstate", None) == "25006"
    lost = error.connection_invalidated or isinstance(error, OperationalError | InterfaceError)
    return lost or read_only


def upsert(db: Connection, table: Table, rows: Sequence[Mapping[str, Any]], *keep: str) -> None:
    """Insert rows. One that exists takes the new values, but for the columns in `keep`."""
    if rows:
        replaced = tuple(name for name in rows[0] if name not in keep)
        db.execute(_upsert_statement(db.dialect.name, table, replaced), rows)


def insert_for(dialect: str, table: Table) -> Any:
    """Return an INSERT that takes an ON CONFLICT clause."""
    return import_module(f"sqlalchemy.dialects.{dialect}").insert(table)


@cache
def _upsert_statement(dialect: str, table: Table, replaced: tuple[str, ...]) -> Any:
    insert = insert_for(dialect, table)
    keys = [column.name for column in table.primary_key]
    fresh = {name: insert.excluded[name] for name in replaced if name not in keys}
    return insert.on_conflict_do_update(index_elements=keys, set_=fresh)


_cache: dict[tuple[str, int, int | None], Store] = {}
_opening = threading.Lock()


def open_store(site: Site, *, create: bool = True) -> Store:
    """Return the site's store, in the current format. A process shares one handle per store.

    With `create=False`, a store that does not exist yet is left so, and reads as empty.
    """
    url = site.store_url()
    path = Path(url.removeprefix("sqlite:///")) if url.startswith("sqlite:") else None

    def key() -> tuple[str, int, int | None]:
        # A file that was deleted and made anew is another store.
        return url, os.getpid(), path.stat().st_ino if path and path.exists() else None

    with _opening:
        if key() in _cache:
            return _cache[key()]
        if path and not create and not path.exists():
            return empty_store()
        store = Store(_sqlite(path) if path else _postgresql(url))
        with store.read() as db:
            version = migrations.stored_version(db)
        if version is None and not create:
            store.close()
            return empty_store()
        if version != migrations.FORMAT_VERSION:
            with store.write() as db:
                store.lock(db)
                migrations.migrate(db)
        _cache[key()] = store
        if len(_cache) > _MOST_CACHED:
            _cache.pop(next(iter(_cache))).close()
        return store


def empty_store() -> Store:
    """Return a new store in memory, for one thread at a time."""
    arguments = {"isolation_level": None, "check_same_thread": False}
    store = Store(create_engine("sqlite://", poolclass=StaticPool, connect_args=arguments))
    with store.write() as db:
        migrations.migrate(db)
    return store


def _sqlite(path: Path) -> Engine:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StoreError(f"Could not make the store at {path}: {error.strerror}.") from None
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        connect_args={"isolation_level": None, "timeout": _LOCK_WAIT_SECONDS},
        max_overflow=-1,
    )
    event.listen(engine, "connect", _use_write_ahead_log)
    return engine


def _use_write_ahead_log(connection: sqlite3.Connection, _: object) -> None:
    # Processes that switch a new file to WAL together get "locked" at once, with no wait.
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            break
        except sqlite3.OperationalError as error:
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
    connection.execute("PRAGMA synchronous=FULL")


def _postgresql(url: str) -> Engine:
    try:
        address = make_url(url).set(drivername="postgresql+psycopg")
    except (ArgumentError, ValueError):
        raise ConfigError("store: this is not a valid postgresql:// URL.") from None
    patience = {
        "connect_timeout": 10,
        "keepalives_idle": 30,
        "keepalives_interval": 10,
        "tcp_user_timeout": 60_000,
        "application_name": "tidegate",
    }
    try:
        engine = create_engine(
            address,
            connect_args={k: v for k, v in patience.items() if k not in address.query},
            pool_pre_ping=True,
            pool_size=KEPT_CONNECTIONS,
            max_overflow=MOST_CONNECTIONS - KEPT_CONNECTIONS,
            pool_timeout=_LOCK_WAIT_SECONDS,
        )
    except ImportError:
        raise ConfigError("A PostgreSQL store needs `pip install 'tidegate[postgres]'`.") from None
    event.listen(engine, "connect", _limit_waits)
    return engine


def _limit_waits(connection: Any, _: object) -> None:
    # A worker that freezes inside a transaction must not keep its locks for ever.
    connection.execute(f"SET lock_timeout = '{_LOCK_WAIT_SECONDS}s'")
    connection.execute(f"SET idle_in_transaction_session_timeout = '{_LOCK_WAIT_SECONDS // 2}s'")
    connection.commit()
