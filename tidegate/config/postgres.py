"""How to reach PostgreSQL, which its source and its sink share."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any

from pydantic import Field, field_validator

from tidegate.config.drivers import driver
from tidegate.config.fields import Duration, Secret, Settings, Text
from tidegate.errors import ConfigError, TidegateError, describe
from tidegate.rules.durations import HOUR

CANCELLED = "57014"


class PostgresAccess(Settings):
    url: Text = Field(repr=False)
    password: Secret | None = Field(default=None, repr=False)
    lock_timeout: Annotated[Duration, Field(gt=0, le=48 * HOUR)] = 15
    """How long a query may wait for a table that is locked."""

    @field_validator("url")
    @classmethod
    def _libpq(cls, url: str) -> str:
        scheme, separator, rest = url.partition("://")
        if separator and scheme.partition("+")[0] in ("postgresql", "postgres"):
            # libpq would take part of the password for the host, and print it in its error.
            authority, _, tail = rest.partition("/")
            if authority.count("@") > 1 or "@" in tail.partition("?")[0]:
                raise ConfigError("Percent-encode @ and / in it, or use the setting password.")
            return f"postgresql://{rest}"
        if separator or "=" not in url:
            raise ConfigError("Write it as postgresql://USER@HOST:PORT/DATABASE.")
        return url

    def connect(self, application: str, timeout: int) -> Any:
        """Return a psycopg connection that is in no transaction."""
        psycopg = driver("psycopg", "postgres")
        defaults = {
            "connect_timeout": timeout,
            "fallback_application_name": application,
            "client_encoding": "utf8",
            # A server that vanishes is noticed in about two minutes, not two hours.
            "keepalives_idle": 60,
            "keepalives_interval": 10,
            "keepalives_count": 6,
        }
        settings = defaults | psycopg.conninfo.conninfo_to_dict(self.url)
        if self.password:
            settings["password"] = self.password
        return psycopg.connect(**settings, autocommit=True, prepare_threshold=None)


def explain(error: Exception, time_limit: str) -> str:
    """Return an error as one line. `time_limit` is the advice for a cancelled statement."""
    # The exception's own text adds a line of the SQL, with a caret under it.
    report = getattr(error, "diag", None)
    if report is None or not report.message_primary:
        return describe(error)
    hint = time_limit if report.sqlstate == CANCELLED else report.message_hint
    parts = (report.message_primary, report.message_detail, hint)
    return describe(TidegateError(" ".join(f"{part.rstrip('.')}." for part in parts if part)))


@contextmanager
def answering(connection: Any, seconds: float) -> Iterator[None]:
    """Cut off a server that has frozen: it enforces no time-out, and psycopg has none."""
    expired = threading.Event()
    # A copy, since the number of a socket that libpq has closed may be given to another.
    with socket.socket(fileno=socket.dup(connection.fileno())) as line:

        def cut() -> None:
            expired.set()
            with suppress(OSError):
                line.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(seconds, cut)
        timer.start()
        try:
            yield
        except Exception:
            if expired.is_set():
                raise TimeoutError from None
            raise
        finally:
            timer.cancel()
            timer.join()
