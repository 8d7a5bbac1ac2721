"""Which stretch of a stream a page shows. Left to itself, as much as it can read quickly."""

from dataclasses import dataclass

from tidegate.client.listings import snap_range
from tidegate.errors import ConfigError, suggest
from tidegate.rules.durations import parse_length
from tidegate.rules.grid import seconds_in
from tidegate.rules.spans import END
from tidegate.steps.late.ranges import When
from tidegate.store import Store, StreamRecord, blocks, ledger

ALL = "all"
_LENGTHS = ("1h", "6h", "1d", "7d", "30d", "90d", "365d", "3y", "10y")


@dataclass(frozen=True)
class ShownPeriod:
    lo: int
    hi: int
    name: str | None
    """A length that ends with the newest bucket, or `all`. None for dates that were asked for."""
    choices: list[str]
    buckets_left_out: int
    since: int | None = None
    until: int | None = None
    """The instants that ask for these buckets again."""


def choose(
    store: Store,
    record: StreamRecord,
    asked: str | None,
    since: When,
    until: When,
    *,
    most_buckets: int,
    most_points: int,
) -> ShownPeriod:
    """Return the period that was asked for, or else the longest that fits the two limits.

    Unless `until` ends it, it takes in the buckets that are not yet due.
    """
    grid, total = record.config.policy.grid, ledger.count(store, record.id)
    if not (bounds := ledger.bounds(store, record.id)):
        return ShownPeriod(0, 0, ALL, [], 0)
    first, last = bounds
    lengths = {name: seconds_in(parse_length(name)) for name in _LENGTHS}
    # Half a bucket off, so that a clock change adds none.
    starts = {name: last - length + grid.usual() // 2 + 1 for name, length in lengths.items()}
    starts[ALL] = first
    choices = [n for n in _LENGTHS if lengths[n] >= grid.usual(4) and starts[n] > first] + [ALL]

    def fits(name: str) -> bool:
        rows = sum(size for _, size in blocks.sizes(store, record.id, starts[name], last + 1))
        buckets = ledger.count(store, record.id, starts[name], last + 1)
        return buckets <= most_buckets and rows * len(record.config.metrics) <= most_points

    if since is not None or until is not None:
        (a, b), asked = snap_range(record, since, until), None
        lo, hi = first if a is None else a, END if b is None else b
    else:
        asked = asked or next(filter(fits, reversed(choices)), choices[0])
        if asked not in starts:
            raise ConfigError(f"There is no period {asked[:40]!r}.{suggest(asked, starts)}")
        lo, hi = starts[asked], END
    left_out = total - ledger.count(store, record.id, lo, hi)
    stop = last + 1 if hi == END else hi
    ends = [record.config.policy.bucket(grid.floor(snap - 1)).end for snap in (lo, stop)]
    return ShownPeriod(lo, hi, asked, choices, left_out, *ends)
