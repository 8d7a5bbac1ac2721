"""Finds the cause in what a runner reports of a failure."""

import re

from tidegate.errors import TidegateError, describe

_TRACEBACK = "Traceback (most recent call last):"
_JAVA_CAUSE = "\nCaused by: "
_EXPLAINED = {
    "Cannot map checkpoint/savepoint state": (
        "The savepoint is from a job with other steps. Leave out --savepoint_path: polled streams "
        "lose nothing, since the store holds all that they need."
    ),
    "CANCELLED: client cancelled": "A Python worker has gone. It may have run out of memory.",
}
_WRAPPING = re.compile(
    r"^(RuntimeError: )?tidegate\.errors\.\w+: |^(?:[a-z]\w*\.)+(?=[A-Z])| \[while running .*"
)


def cause_in(report: str) -> str:
    """Return one line: Python's last exception if there is one, and otherwise Java's innermost."""
    if _TRACEBACK in report:
        lines = report.rpartition(_TRACEBACK)[2].splitlines()
        lines = [line for line in lines if line[:1].strip()]
    else:
        lines = report.rpartition(_JAVA_CAUSE)[2].strip().splitlines()
    cause = _WRAPPING.sub("", lines[0]) if lines else ""
    cause = next((plain for sign, plain in _EXPLAINED.items() if sign in cause), cause)
    return describe(TidegateError(cause)) or "The runner gave no cause."
