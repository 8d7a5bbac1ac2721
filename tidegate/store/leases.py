"""Leases: named rights that lapse unless renewed, so that no dead worker keeps one.

A lease held by a process on this machine also lapses the moment that process is gone.
"""

import logging
import os
import socket
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import Row, delete, select, update

from tidegate.errors import StoreError
from tidegate.store.database import Store, upsert
from tidegate.store.schema import leases

JOBS, READS = "job/", "read/"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Lease:
    name: str
    token: str
    seconds: float


def job_lease(stream_id: int) -> str:
    return f"{JOBS}{stream_id}"


def read_lease(stream_id: int) -> str:
    return f"{READS}{stream_id}"


def usual_seconds() -> float:
    return float(os.environ.get("TIDEGATE_LEASE_SECONDS", 60))


def acquire(
    store: Store, name: str, seconds: float | None = None, *, outlives_process: bool = False
) -> Lease | None:
    """Take a lease, or return None if another worker has it."""
    lease = Lease(name, uuid.uuid4().hex, seconds or usual_seconds())
    named = select(leases).where(leases.c.name == name)
    with store.write() as db:
        store.lock(db, name)
        now = store.real_time(db)
        # A look first, since its holder may keep the row locked for a long write.
        for query in (named, named.with_for_update()):
            if (row := db.execute(query).first()) and _alive(row, now):
                return None
        process = None if outlives_process else _process(os.getpid())
        values = {"name": name, "token": lease.token, "process": process}
        upsert(db, leases, [{**values, "until": now + lease.seconds}])
    return lease


def renew(store: Store, lease: Lease) -> bool:
    """Extend a lease. False means that it lapsed or was revoked, and its holder must stop.

    Inside a write, True also means that nobody can take the lease before that write ends.
    """
    with store.write() as db:
        now = store.real_time(db)
        mine = (leases.c.name == lease.name, leases.c.token == lease.token, leases.c.until > now)
        return bool(
            db.execute(update(leases).where(*mine).values(until=now + lease.seconds)).rowcount
        )


def release(store: Store, lease: Lease) -> None:
    with store.write() as db:
        db.execute(delete(leases).where(leases.c.name == lease.name, leases.c.token == lease.token))


def revoke(store: Store, name: str) -> None:
    with store.write() as db:
        db.execute(delete(leases).where(leases.c.name == name))


def held(store: Store, prefix: str) -> set[str]:
    """Return the names, with that prefix, of the leases that are in force."""
    with store.read() as db:
        now = store.real_time(db)
        rows = db.execute(select(leases).where(leases.c.name.startswith(prefix, autoescape=True)))
        return {row.name for row in rows if _alive(row, now)}


@contextmanager
def kept_alive(store: Store, lease: Lease) -> Iterator[None]:
    """Renew a lease in the background. Enter it outside any transaction."""
    finished = threading.Event()

    def beat() -> None:
        while not finished.wait(min(lease.seconds / 5, 30)):
            try:
                if not renew(store, lease):
                    return
            except StoreError as error:
                _log.warning("Could not renew a lease: %s", error)

    heart = threading.Thread(target=beat, name="tidegate-lease", daemon=True)
    heart.start()
    try:
        yield
    finally:
        finished.set()
        heart.join()


@contextmanager
def holding(store: Store, name: str) -> Iterator[Lease | None]:
    """Hold a lease for the length of a block, which gets None if another worker has it."""
    lease = acquire(store, name)
    if lease is None:
        yield None
        return
    try:
        with kept_alive(store, lease):
            yield lease
    finally:
        # If the store is down, the lease lapses by itself.
        with suppress(StoreError):
            release(store, lease)


def _alive(row: Row[Any], now: float) -> bool:
    if row.until <= now:
        return False
    machine, pid, _ = row.process.split("|") if row.process else (None, "", "")
    return machine != _machine() or _process(int(pid)) == row.process


def _process(pid: int) -> str | None:
    """Name a running process in a way that a later one with the same pid does not share."""
    import psutil

    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        # Counted from boot on Linux, where setting the clock moves both figures.
        born = process.create_time() - (psutil.boot_time() if psutil.LINUX else 0)
    except psutil.Error:
        return None
    return f"{_machine()}|{pid}|{born:.2f}"


@cache
def _machine() -> str:
    """Name the set of processes whose pids this one can look up: containers each have their own."""
    parts = [socket.gethostname(), str(os.getuid()) if hasattr(os, "getuid") else ""]
    with suppress(OSError):
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
        parts.append(str(Path("/proc/self/ns/pid").readlink()))
    return " ".join(parts).replace("|", "")
