"""What the sinks share that take buckets in time order only, and never a correction."""

from collections.abc import Sequence

from tidegate.clock import iso
from tidegate.rules import spans
from tidegate.rules.spans import END, Span
from tidegate.sinks.base import Outbox


def note_not_taken(outbox: Outbox, changed: Sequence[Span], through: int, title: str) -> None:
    """Record the changes that come too late, as they are of buckets before `through`."""
    grid = outbox.stream.policy.grid
    for span in spans.subtract(changed, [Span(through, END)]):
        count, (since, _) = spans.count(grid, [span]), outbox.starts(span)
        detail = (
            f"{count} bucket(s) from {iso(since)} changed after they or later ones were sent. "
            f"{title} takes no revisions, so it keeps what it had."
        )
        outbox.note(detail, count, f"behind/{outbox.seq}/{span.lo}")
        outbox.not_taken += count


def first_awaited(to_come: Sequence[Span], through: int) -> int:
    """Return the first of these buckets that could still be taken, or `END`."""
    left = spans.subtract(to_come, [Span(-END, through)])
    return left[0].lo if left else END
