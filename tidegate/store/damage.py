"""Says what is damaged in the store, and what mends it."""

from dataclasses import dataclass
from typing import Literal

from tidegate.clock import iso
from tidegate.errors import Damaged
from tidegate.store import streams
from tidegate.store.database import Store
from tidegate.store.records import StreamRecord

Kind = Literal["points", "bands", "revisions", "totals", "parts", "early reads"]

FAULT = "damaged"

_DISCARD = "`tidegate store verify --discard`"
FROM_BACKUP = f"`tidegate store restore FILE` brings back a backup, and {_DISCARD} gives them up."


@dataclass(frozen=True)
class Damage:
    """Something stored for the buckets in `[lo, hi)` fails its checksum, or is missing."""

    record: StreamRecord
    kind: Kind
    lo: int = 0
    hi: int = 0

    @property
    def period(self) -> tuple[int, int] | None:
        policy = self.record.config.policy
        try:
            first, last = (policy.bucket(policy.grid.floor(s)) for s in (self.lo, self.hi - 1))
            iso(first.start), iso(last.end)
        except (ArithmeticError, ValueError, OSError):
            return None  # The damage is to the range itself.
        return (first.start, last.end) if self.lo < self.hi else None

    @property
    def mend(self) -> str:
        name = self.record.name
        if self.kind == "parts":
            return f"The next poll, or for a backfill `tidegate retry {name}`, reads them again."
        if self.kind == "early reads":
            return f"Estimates do without them, and {_DISCARD} gives them up."
        if self.kind in ("points", "bands") and self.record.config.can.read_again:
            return f"`tidegate audit {name} --repair` restores them."
        if self.kind == "bands":
            return f"After {_DISCARD}, the next run works them out again."
        return FROM_BACKUP

    @property
    def what(self) -> str:
        when = " from {} to {}".format(*map(iso, period)) if (period := self.period) else ""
        return f"The stored {self.kind} of {self.record.name}{when} are damaged."

    def __str__(self) -> str:
        return f"{self.what} {self.mend}"


def error(store: Store, stream_id: int, kind: Kind, lo: int = 0, hi: int = 0) -> Damaged:
    record = streams.get(store, stream_id)
    return Damaged(str(Damage(record, kind, lo, hi)) if record else f"Stored {kind} are damaged.")


def met(store: Store, stream_id: int, kind: Kind, lo: int = 0, hi: int = 0) -> Damaged:
    """Return the error for a read that has met damage, and have the stream's health show it."""
    from tidegate.store import integrity  # It is built on the modules that call this.

    store.afterwards(lambda: integrity.report(store, stream_id))
    return error(store, stream_id, kind, lo, hi)
