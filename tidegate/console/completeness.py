"""Gets the curve of completeness against delay, which may take a slow or costly query."""

import threading
import time
from dataclasses import dataclass, field

from tidegate.client.api import Client
from tidegate.config.stream import StreamConfig
from tidegate.errors import describe
from tidegate.steps.late.advice import Advice

_KEPT_SECONDS, _ERROR_KEPT_SECONDS = 900, 60
_AT_ONCE = 2


@dataclass(frozen=True)
class Curve:
    advice: Advice | None = None
    error: str | None = None


def measure(client: Client, stream: str) -> Curve:
    """A source that fails must not take the rest of the page with it."""
    try:
        return Curve(client.advise(stream))
    except Exception as error:
        return Curve(error=describe(error))


@dataclass
class _Attempt:
    stream: StreamConfig
    done: threading.Event = field(default_factory=threading.Event)
    curve: Curve | None = None
    expires: float = float("inf")


class Curves:
    """Measures in the background and keeps the result, however many readers ask."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._attempts: dict[str, _Attempt] = {}
        self._lock, self._slots = threading.Lock(), threading.Semaphore(_AT_ONCE)

    def get(self, stream: StreamConfig, patience: float) -> Curve | None:
        """Return None if it is not ready within `patience` seconds."""
        with self._lock:
            attempt = self._attempts.get(stream.name)
            if not attempt or attempt.stream != stream or attempt.expires < time.monotonic():
                attempt = self._attempts[stream.name] = _Attempt(stream)
                # A daemon, so that a long query does not hold up a shutdown.
                threading.Thread(target=self._measure, args=[attempt], daemon=True).start()
        attempt.done.wait(patience)
        return attempt.curve

    def _measure(self, attempt: _Attempt) -> None:
        with self._slots:
            attempt.curve = curve = measure(self._client, attempt.stream.name)
        useful = curve.advice and curve.advice.completeness
        attempt.expires = time.monotonic() + (_KEPT_SECONDS if useful else _ERROR_KEPT_SECONDS)
        attempt.done.set()
