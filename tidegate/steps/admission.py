"""Lets a process's polls and publishing take turns while they keep the interpreter busy.

Threads that all want the interpreter gain nothing, and pay for each hand-over. They also starve the
thread that publishes, which a checkpoint waits for. Threads that wait for a warehouse cost nothing.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

_GLANCE = 0.05
_MOST_GLANCES = 20
_IDLE_SHARE = 0.2


class Admission:
    def __init__(self) -> None:
        self._queue, self._front = threading.Lock(), threading.Lock()
        self._last_ended = threading.Event()
        self._last_ended.set()

    @contextmanager
    def turn(self, *, urgent: bool = False) -> Iterator[None]:
        """Enter when the one before has ended, when the process idles, or after a second.

        An urgent caller goes to the front of the queue.
        """
        with nullcontext() if urgent else self._queue, self._front:
            for _ in range(_MOST_GLANCES):
                began = time.process_time()
                if self._last_ended.wait(_GLANCE):
                    break
                if time.process_time() - began < _GLANCE * _IDLE_SHARE:
                    break
            self._last_ended = ended = threading.Event()
        try:
            yield
        finally:
            ended.set()


turn = Admission().turn
