"""Whose data a sink holds under a stream's name. One store never replaces another's unasked."""

from typing import TYPE_CHECKING

from tidegate.errors import TidegateError

if TYPE_CHECKING:
    from tidegate.sinks.base import Outbox

TAKE_OVER = "take_over"
"""In an outbox's state: the user allows its next delivery to replace another store's points."""
RENAMED_FROM = "renamed_from"
"""In an outbox's state: the name under which the destination still has the stream's points."""
MOVING_TO = "moving_to"
"""In an outbox's state: the new name is cleared, so all that is under it has been moved there."""


class Foreign(TidegateError):
    def __init__(self, place: str, stream: str) -> None:
        super().__init__(
            f"{place} has points of {stream} from another store, so nothing was written. Write "
            f"elsewhere, or run `tidegate rename {stream} NEW`. To delete them and write this "
            f"store's, run `tidegate adopt {stream} --sinks`."
        )


def is_ours(outbox: "Outbox", owner: str | None, copy: str) -> bool:
    """Judge points by their mark. Those with none are this store's if it has written there."""
    if owner is not None:
        return owner == outbox.store_id
    return outbox.state.get("copy", "") in (copy, None) or copy in outbox.unmarked_copies()


def kept_before(outbox: "Outbox") -> int | None:
    """Return the time before which a copy that starts over keeps its rows: it has the only ones.

    That holds under a new cursor too, which a sink gets whenever its name changes.
    """
    return None if TAKE_OVER in outbox.state else outbox.removed_before()
