"""Tells the times at which rows arrived from those at which they were copied or loaded."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from tidegate.rules.policy import Bucket

UNKNOWN = 0
"""Stands for the arrival of rows that came at no known time. So does any time before it."""

_SEVERAL = 3


def believable(
    buckets: Sequence[Bucket],
    filled: Collection[int],
    first: Mapping[int, int],
    too_late: Callable[[Bucket], int],
    *,
    by_files: bool,
) -> list[Bucket]:
    """Return the buckets whose times say how their rows arrived.

    `filled` are the snaps with rows, and `first` has when the first of those came. A column is
    doubted only for a load of several buckets, of which one came `too_late`. A file's time is reset
    by any copy, so one such bucket is enough, and so is a load that may have begun before these.
    """
    timed = [b for b in buckets if b.snap in filled and first.get(b.snap, UNKNOWN) > UNKNOWN]
    sound = dict.fromkeys((b.snap for b in buckets if b.snap in filled), False)
    for load in _loads(timed, first):
        late, several = any(first[b.snap] > too_late(b) for b in load), len(load) >= _SEVERAL
        doubted = (late or (several and load[0] == timed[0])) if by_files else late and several
        sound |= dict.fromkeys((b.snap for b in load), not doubted)
    # An empty bucket goes with its neighbour: amid a copy, it is no lesson either.
    verdict = next(iter(sound.values()), False)
    return [b for b in buckets if (verdict := sound.get(b.snap, verdict))]


def _loads(buckets: Sequence[Bucket], first: Mapping[int, int]) -> Iterator[Sequence[Bucket]]:
    """Cut the buckets into runs that came over twice as fast as time passes."""
    start = 0
    for n in range(1, len(buckets)):
        before, bucket = buckets[n - 1], buckets[n]
        if 2 * abs(first[bucket.snap] - first[before.snap]) >= bucket.end - before.end:
            yield buckets[start:n]
            start = n
    if buckets:
        yield buckets[start:]
