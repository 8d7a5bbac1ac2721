"""The estimator: follows each stream's early reads, and says what their buckets will come to.

`model.estimated` does so without a store, from what `evidence.evidence_of` makes of some frames.
"""

from collections.abc import Collection

from tidegate.store import Store, StreamRecord, early, log

__all__ = ["behind", "follow"]

CURSOR = "estimator"


def behind(store: Store, records: Collection[StreamRecord]) -> set[str]:
    """Return the names of the streams for which `follow` has work."""
    if not (records := [record for record in records if record.config.early]):
        return set()
    cursors, pending = log.all_cursors(store), early.pending(store)
    return {
        record.name
        for record in records
        if record.id in pending or cursors.get((record.id, CURSOR), log.Cursor()).seq != record.seq
    }


def follow(store: Store, record: StreamRecord, now: float) -> None:
    """Estimate the stream's new reads, unless another worker is doing so."""
    from tidegate.steps.estimating.follower import catch_up

    catch_up(store, record.id, now)
