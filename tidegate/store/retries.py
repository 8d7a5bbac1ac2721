"""Lets a worker sit out a passing fault of the store, such as a restart or a failover."""

import logging
from collections.abc import Callable
from typing import TypeVar

import tenacity

from tidegate.config.site import Site
from tidegate.errors import StoreUnavailable
from tidegate.store.database import Store, open_store

T = TypeVar("T")

_log = logging.getLogger(__name__)


def with_store(site: Site, step: Callable[[Store], T]) -> T:
    """Run a step, and run it again while the store is unavailable, for `site.store_patience`.

    The step must be safe to repeat, as all that a runner runs is. Call this outside a transaction.
    """
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(StoreUnavailable),
        wait=tenacity.wait_exponential(0.2, 3) + tenacity.wait_random(0, 0.5),
        # Counted in waits, so that a step which ran for long before the fault gets its retries.
        stop=lambda attempt: attempt.idle_for >= site.store_patience,
        before_sleep=_warn_once,
        reraise=True,
    )
    return retrying(lambda: step(open_store(site)))


def _warn_once(attempt: tenacity.RetryCallState) -> None:
    if attempt.attempt_number == 1 and attempt.outcome:
        _log.warning("Trying again: %s", attempt.outcome.exception())
