"""Lets a process that polls for ever keep a few connections from one read to the next.

Connecting costs a database more than a small query does.
"""

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_MOST_IDLE = 4
"""For each database, in one process."""

_allowed = ContextVar("allowed", default=False)
_idle: dict[Hashable, list[Any]] = {}
_lock = threading.Lock()


@contextmanager
def reusing_connections() -> Iterator[None]:
    """Allow it for the reads that this thread makes."""
    before = _allowed.set(True)
    try:
        yield
    finally:
        _allowed.reset(before)


def is_allowed() -> bool:
    return _allowed.get()


def take(database: Hashable) -> Any:
    """Return an idle connection, which may have broken meanwhile, or None."""
    with _lock:
        return _idle[database].pop() if is_allowed() and _idle.get(database) else None


def keep(database: Hashable, connection: Any) -> bool:
    """Offer a connection with no state of its own. False means that the caller must close it."""
    with _lock:
        if kept := is_allowed() and len(_idle.setdefault(database, [])) < _MOST_IDLE:
            _idle[database].append(connection)
        return kept
