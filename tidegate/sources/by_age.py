"""What a read of past buckets can tell of their values at each age, from when their rows came."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tidegate.config.stream import StreamConfig
from tidegate.metrics import Metric, measured
from tidegate.rules.policy import Bucket

if TYPE_CHECKING:
    import pyarrow as pa

_MOST_VALUES = 600
"""For each series of a bucket. Each is a column of the query, and PostgreSQL takes 1,664."""
_MOST_READS = 30_000
"""Pairs of a bucket and an age. Short buckets with a long recheck would make millions."""
_MOST_ROWS = 3_000_000
"""In a chunk's frames by age. They are in memory together, and are stored under the lock."""


@dataclass(frozen=True)
class ByAge:
    buckets: Sequence[Bucket]
    """Those that it speaks for."""
    frames: Mapping[int, "pa.Table"]
    """By age, what a read would have seen then, of the metrics in `metrics_by_age`."""
    first: Mapping[int, int]
    """By snap, the earliest time of arrival. It is `loads.UNKNOWN` if a file's is not known."""


def joined(some: Sequence[ByAge]) -> ByAge | None:
    """Join those of different buckets."""
    from tidegate import frames

    if not some:
        return None
    return ByAge(
        [bucket for each in some for bucket in each.buckets],
        {age: frames.concat([each.frames[age] for each in some]) for age in some[0].frames},
        {snap: time for each in some for snap, time in each.first.items()},
    )


def ages_of(stream: StreamConfig) -> tuple[int, ...]:
    """Return the ages to gather, or none if nothing needs them or can tell them."""
    # Where a newer file replaces another, the one that was there at the time is not read.
    timed = stream.arrival_column or (stream.reads_files and stream.files == "all")
    wanted = stream.early and timed and stream.can.read_again and metrics_by_age(stream)
    return tuple(stream.ages) if wanted else ()


def first_recent(stream: StreamConfig, now: float) -> int:
    """Return the oldest bucket to gather. Estimates do not look back further."""
    grid = stream.policy.grid
    most = now - stream.due_age - grid.usual(_MOST_READS // len(stream.ages))
    return max(stream.first_evidence(now), int(most))


def recent(stream: StreamConfig, buckets: Sequence[Bucket], now: float) -> Sequence[Bucket]:
    first = first_recent(stream, now)
    return [bucket for bucket in buckets if bucket.snap >= first]


def newest(buckets: Sequence[Bucket], frame: "pa.Table", ages: int) -> Sequence[Bucket]:
    """Return as many of the last buckets as a chunk has room for. `frame` has their series."""
    if len(frame) * ages <= _MOST_ROWS:
        return buckets
    crowded_out = frame["snap"].sort("descending")[_MOST_ROWS // ages].as_py()
    return [bucket for bucket in buckets if bucket.snap > crowded_out] or buckets[-1:]


def metrics_by_age(stream: StreamConfig) -> list[Metric]:
    """Return the counts, sums, means and percentages, and their ratios."""
    found = [m for m in stream.parsed_metrics if all(map(_adds_up, measured([m])))]
    while (1 + len(measured(found))) * len(stream.ages) > _MOST_VALUES:
        found.pop()
    return found


def _adds_up(metric: Metric) -> bool:
    formula = metric.formula
    simple = formula.zero_when_empty or formula.is_percentage or metric.function == "mean"
    return simple and formula.bounded and not metric.approximate
