"""What `complete_when` would have said of a bucket, at any time in the past."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil, inf, isnan

from tidegate.config.stream import StreamConfig
from tidegate.steps import completeness
from tidegate.steps.late.evidence import Evidence

_NO_PAST = (
    "Nothing tells when its {} said that a bucket was complete, so complete_when is left out."
)
_APPROXIMATE = "The bands for `rows: expected` are learnt from the buckets' counts when due."


@dataclass(frozen=True)
class Past:
    met_at: Mapping[int, float] | None = None
    """By snap: from when the condition held, if ever. None stands for no condition."""
    caveats: tuple[str, ...] = ()


def past_of(stream: StreamConfig, evidence: Evidence) -> Past:
    if (condition := stream.complete_when) is None:
        return Past()
    snaps = list(evidence.places)
    every = sorted({*snaps, *evidence.buckets.tolist()})
    if condition.query:
        return Past(None, (_NO_PAST.format("query"),))
    if condition.marker:
        marked = completeness.marked_at(stream, stream.policy.buckets_at(every)) if every else {}
        return Past(marked, (_NO_PAST.format("marker"),) * (marked is None))
    if isinstance(condition.rows, int):
        return Past({snap: evidence.time_of(snap, condition.rows) for snap in snaps})
    counts = {snap: evidence.rows_by(snap, stream.policy.due(snap)) for snap in every}
    lower = completeness.lower_bounds(stream, counts, snaps) if snaps else {}
    met_at = {s: -inf if isnan(n) else evidence.time_of(s, ceil(n)) for s, n in lower.items()}
    return Past(met_at, (_APPROXIMATE,))
