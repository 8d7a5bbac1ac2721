"""Whether rows have begun to come later, or sooner, than a stream's delay was chosen for."""

from dataclasses import dataclass

import numpy as np

from tidegate.config.stream import StreamConfig
from tidegate.rules.durations import DAY, MINUTE
from tidegate.steps.late.curve import Curve
from tidegate.steps.late.evidence import Evidence
from tidegate.values.arrays import Integers

_FEWEST_BUCKETS, _SHORTEST = 7, 2 * DAY
"""On each side of a change. One bad day is an accident."""
_FACTOR, _DEVIATIONS = 1.5, 3.5


@dataclass(frozen=True)
class Drift:
    since: int
    """The snap of the first bucket of the new pattern."""
    delay: int
    """What the buckets from then on need."""
    share_before: float
    share_since: float
    """How many of the rows the present delay finds."""


def find(stream: StreamConfig, evidence: Evidence, target: float, ripe: float) -> Drift | None:
    """Find the one clearest change, if it has left the delay too short or needlessly long.

    Buckets after `ripe` are left out: their late rows have not come, so they would seem prompt.
    """
    if not len(evidence.snaps) or evidence.snaps[0] > ripe:
        return None
    end = int(ripe) + 1
    curve = Curve(evidence, hi=end)
    needs = curve.own_delays(target)
    if (place := _change(curve.snaps, needs)) is None:
        return None
    since = int(curve.snaps[place])
    before, after = Curve(evidence, hi=since), Curve(evidence, since, end)
    was, now = float(np.median(needs[:place])), float(np.median(needs[place:]))
    delay = after.delay_for(target)
    later = _far_above(now, was) and delay > stream.delay
    sooner = _far_above(was, now) and _far_above(stream.delay, delay)
    shares = (side.at(stream.delay).row_share for side in (before, after))
    return Drift(since, delay, *shares) if later or sooner else None


def _far_above(longer: float, shorter: float) -> bool:
    return longer > max(shorter * _FACTOR, shorter + MINUTE)


def _change(snaps: Integers, needs: Integers) -> int | None:
    """Return where a rank-sum test best tells the earlier buckets from the later, if it can."""
    count = len(snaps)
    places = np.arange(_FEWEST_BUCKETS, count - _FEWEST_BUCKETS + 1)
    places = places[np.minimum(snaps[places] - snaps[0], snaps[-1] - snaps[places]) >= _SHORTEST]
    if not len(places):
        return None
    ordered = np.sort(needs)
    ranks = (np.searchsorted(ordered, needs) + np.searchsorted(ordered, needs, "right") - count) / 2
    spread = np.sqrt(places * (count - places) * (count + 1) / 12)
    deviations = np.abs(np.cumsum(ranks)[places - 1]) / spread
    return int(places[deviations.argmax()]) if deviations.max() > _DEVIATIONS else None
