"""What a series' points were before a repair or a reset replaced them."""

from collections import defaultdict
from collections.abc import Sequence
from math import isclose
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tidegate.frames import DIMENSIONS, values
from tidegate.rules.settle import Entry
from tidegate.store import Store, StreamRecord, revising

MOST_BUCKETS = 500


class Earlier(NamedTuple):
    value: float | None
    replaced_at: float


class OldValues:
    """Holds the earlier revisions of some series, in the newest buckets that have any."""

    def __init__(
        self, store: Store, record: StreamRecord, entries: Sequence[Entry], keys: Sequence[str]
    ) -> None:
        starts = {entry.snap: entry.start for entry in entries if entry.revision > 1}
        snaps, wanted = list(starts)[-MOST_BUCKETS:], pa.array(keys, pa.string())
        self.left_out = len(starts) - len(snaps)
        self._revisions: list[tuple[int, float, pa.Table]] = []
        for old in revising.superseded(store, record.id, snaps[0], snaps[-1] + 1) if snaps else ():
            if old.snap in starts:
                frame = old.frame.filter(pc.is_in(old.frame[DIMENSIONS], wanted))
                self._revisions.append((starts[old.snap], old.replaced_at, frame))
        self._keys = [frame[DIMENSIONS].to_pylist() for _, _, frame in self._revisions]

    def of(self, key: str, metric: str) -> dict[int, list[Earlier]]:
        """Return a point's values by its bucket's start, oldest first."""
        found = defaultdict(list)
        for (start, replaced_at, frame), keys in zip(self._revisions, self._keys, strict=True):
            # A metric that was added later had no value to revise.
            if keys and metric not in frame.column_names:
                continue
            value = values(frame, metric)[keys.index(key)] if key in keys else np.nan
            found[start].append(Earlier(float(value) if np.isfinite(value) else None, replaced_at))
        return found


def changes(earlier: Sequence[Earlier], present: float | None) -> list[Earlier]:
    """Leave out the revisions that changed only the bucket's other points."""
    following = [*(each.value for each in earlier[1:]), present]
    return [e for e, after in zip(earlier, following, strict=True) if not _same(e.value, after)]


def _same(one: float | None, other: float | None) -> bool:
    """The order in which floats were added is no change."""
    return one == other if one is None or other is None else isclose(one, other, rel_tol=1e-13)
