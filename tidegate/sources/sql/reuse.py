"""Lets a worker keep a few connections from one read to the next, whichever stream it is for.

Connecting costs a database more than a small query does.
"""

import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

_MOST_IDLE = 4
"""For each database."""
_OLDEST = 1800
"""Seconds after which a connection is not used again: sessions and their tokens expire."""


class Connection(NamedTuple):
    driver: Any
    opened_at: float

    def close(self) -> None:
        # Closing a broken connection may fail, and there is nothing left to lose.
        with suppress(Exception):
            self.driver.close()


class Connections:
    def __init__(self) -> None:
        self._idle: dict[Hashable, list[Connection]] = {}
        self._lock = threading.Lock()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Have this thread's reads take their connections from here, and give them back."""
        before = current.set(self)
        try:
            yield
        finally:
            current.reset(before)

    def take(self, database: Hashable) -> Connection | None:
        """Return an idle connection, which may have broken meanwhile."""
        with self._lock:
            return self._idle[database].pop() if self._idle.get(database) else None

    def keep(self, database: Hashable, connection: Connection) -> None:
        with self._lock:
            idle = self._idle.setdefault(database, [])
            if len(idle) < _MOST_IDLE and not is_old(connection):
                return idle.append(connection)
        return connection.close()

    def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, {}
        for connection in (each for some in idle.values() for each in some):
            connection.close()


def is_old(connection: Connection) -> bool:
    return time.monotonic() - connection.opened_at > _OLDEST


current = ContextVar[Connections | None]("connections", default=None)
