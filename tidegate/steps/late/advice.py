"""Which `delay` and `backfill_policy` a stream needs, going by when its rows have arrived."""

from dataclasses import dataclass, field
from datetime import datetime
from fractions import Fraction
from math import ceil

import numpy as np
import pyarrow as pa

from tidegate.clock import utc
from tidegate.config.site import Site
from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError
from tidegate.frames import INSTANT
from tidegate.rules.durations import DAY, HOUR, MINUTE, WEEK, format_duration
from tidegate.steps.late.evidence import Evidence, gather
from tidegate.steps.late.ranges import When
from tidegate.steps.late.replay import HOW_TO_GET_EVIDENCE, outcome
from tidegate.store import Store
from tidegate.values.arrays import Integers

_ROUND_DELAYS = (
    *(0, 10, 30),
    *(minutes * MINUTE for minutes in (1, 5, 15, 30)),
    *(hours * HOUR for hours in (1, 2, 4, 8, 12)),
    *(days * DAY for days in (1, 2, 4, 7, 14, 28)),
)
_FEWEST_BUCKETS = 10
# A bucket that comes later than this is an accident for an audit, not a habit to wait for.
_LONGEST_RETRIES, _MOST_RETRIED_INTERVALS = WEEK, 7
_HIGHEST_POLICY = 10_000
_YOUNG_SHARE = 0.1

_STEP = pa.struct(
    [("delay_seconds", pa.int64()), ("row_share", pa.float64()), ("bucket_share", pa.float64())]
)
SCHEMA = pa.schema(
    [
        ("stream", pa.string()),
        ("target", pa.float64()),
        ("delay_seconds", pa.int64()),
        ("delay", pa.string()),
        ("backfill_policy", pa.int64()),
        ("row_share", pa.float64()),
        ("bucket_share", pa.float64()),
        ("present_delay_seconds", pa.int64()),
        ("present_backfill_policy", pa.int64()),
        ("present_row_share", pa.float64()),
        ("present_rows_missed", pa.int64()),
        ("present_partial_buckets", pa.int64()),
        ("present_gaps_with_rows", pa.int64()),
        ("evidence", pa.string()),
        ("sample_rows", pa.int64()),
        ("sample_buckets", pa.int64()),
        ("sample_start", INSTANT),
        ("sample_end", INSTANT),
        ("enough_evidence", pa.bool_()),
        ("note", pa.string()),
        ("completeness", pa.list_(_STEP)),
    ]
)


@dataclass(frozen=True)
class Step:
    """The share of rows, and of whole buckets, that a first read after this delay would find."""

    delay_seconds: int
    row_share: float
    bucket_share: float


@dataclass(frozen=True)
class Advice:
    """The figures are None when there is no evidence at all."""

    stream: str
    target: float
    present_delay_seconds: int
    present_backfill_policy: int
    note: str | None
    """What limits the advice, in words."""
    evidence: str | None = None
    sample_rows: int = 0
    sample_buckets: int = 0
    sample_start: datetime | None = None
    sample_end: datetime | None = None
    enough_evidence: bool = False
    delay_seconds: int | None = None
    backfill_policy: int | None = None
    row_share: float | None = None
    bucket_share: float | None = None
    present_row_share: float | None = None
    """The share that is there at the first read. Retries and `wait` may catch more."""
    present_rows_missed: int | None = None
    """What the present settings never publish, by a replay."""
    present_partial_buckets: int | None = None
    present_gaps_with_rows: int | None = None
    completeness: list[Step] = field(default_factory=list)
    """By rising delay: round ones, the present one, the advised one, and the one that takes all."""

    @property
    def delay(self) -> str | None:
        """The advised delay, as the configuration file takes it."""
        return None if self.delay_seconds is None else format_duration(self.delay_seconds)

    @property
    def table(self) -> pa.Table:
        steps = [vars(step) for step in self.completeness]
        row = {**vars(self), "delay": self.delay, "completeness": steps}
        return pa.Table.from_pylist([row], SCHEMA)


def advise(
    site: Site,
    store: Store,
    stream: StreamConfig,
    now: float,
    *,
    target: float = 0.99,
    since: When = None,
    until: When = None,
) -> Advice:
    """Find the smallest delay that takes in the `target` share of rows. It writes nothing."""
    if not 0 < target <= 1:
        raise ConfigError(f"--target is a share above 0 and at most 1, such as 0.99, not {target}.")
    asked = stream.name, target, stream.delay, stream.backfill_policy
    evidence = gather(site, store, stream, now, since, until)
    if not len(evidence.rows):
        reason = HOW_TO_GET_EVIDENCE
        if evidence.name:
            reason = "No rows were found. Set history_start, or give an earlier --since."
        return Advice(*asked, " ".join(["Too little evidence.", *evidence.caveats, reason]))

    curve = _Curve(evidence)
    advised, present = curve.at(curve.delay_for(target)), curve.at(stream.delay)
    policy, too_late = _backfill_policy(stream, curve, advised.delay_seconds)
    lost = outcome(stream, evidence, now).summary()
    # A share of 0.99 cannot be told from all the rows with fewer than a hundred of them.
    fewest_rows = ceil(1 / (1 - Fraction(str(target)))) if target < 1 else 100
    enough = evidence.witnessed >= _FEWEST_BUCKETS and curve.rows >= fewest_rows

    notes = [*evidence.caveats]
    if not enough:
        notes.insert(
            0,
            f"Too little evidence to rely on: {curve.rows:,} rows in {evidence.witnessed:,} "
            f"watched bucket(s), where it takes {fewest_rows:,} in {_FEWEST_BUCKETS}.",
        )
    if np.mean(curve.snaps + advised.delay_seconds > now) > _YOUNG_SHARE:
        notes.append("Many buckets are younger than this delay, so the true one may be longer.")
    if too_late:
        notes.append(f"{too_late:,} bucket(s) came too late to wait for: repair such ones instead.")
    return Advice(
        *asked,
        note=" ".join(notes) or None,
        evidence=evidence.name,
        sample_rows=curve.rows,
        sample_buckets=len(curve.snaps),
        sample_start=utc(stream.policy.bucket(int(curve.snaps[0])).start),
        sample_end=utc(stream.policy.bucket(int(curve.snaps[-1])).end),
        enough_evidence=enough,
        delay_seconds=advised.delay_seconds,
        backfill_policy=policy,
        row_share=advised.row_share,
        bucket_share=advised.bucket_share,
        present_row_share=present.row_share,
        present_rows_missed=lost["rows_missed"],
        present_partial_buckets=lost["partial_buckets"],
        present_gaps_with_rows=lost["gaps_with_rows"],
        completeness=curve.steps(stream.delay, advised.delay_seconds),
    )


class _Curve:
    """Completeness against delay."""

    def __init__(self, evidence: Evidence) -> None:
        # A delay counts from the snap, which is the bucket's end unless `latency` sets it back.
        lateness = np.maximum(evidence.arrived - evidence.snaps, 0)
        order = np.argsort(lateness, kind="stable")
        self._lateness, self._taken = lateness[order], np.cumsum(evidence.rows[order])
        self.snaps, firsts = np.unique(evidence.snaps, return_index=True)
        self.first_rows: Integers = lateness[firsts]
        self._last_rows = np.maximum.reduceat(lateness, firsts)
        self.rows = int(self._taken[-1])

    def delay_for(self, target: float) -> int:
        # In floats, 0.07 of 100 rows is a little more than 7.
        needed = ceil(Fraction(str(target)) * self.rows)
        return int(self._lateness[np.searchsorted(self._taken, needed)])

    def at(self, delay: int) -> Step:
        arrived = np.searchsorted(self._lateness, delay, "right")
        rows = int(self._taken[arrived - 1]) if arrived else 0
        return Step(delay, rows / self.rows, float(np.mean(self._last_rows <= delay)))

    def steps(self, *delays: int) -> list[Step]:
        longest = self.delay_for(1)
        # Seconds are of no interest where rows are hours late.
        useful = [d for d in _ROUND_DELAYS if d < longest and (not d or d * 200 >= delays[-1])]
        return [self.at(delay) for delay in sorted({*useful, *delays, longest})]


def _backfill_policy(stream: StreamConfig, curve: _Curve, delay: int) -> tuple[int, int]:
    """Return the least policy that gives up no bucket that got rows, and how many it ignores."""
    grid = stream.policy.grid
    patience = max(_LONGEST_RETRIES, grid.usual(_MOST_RETRIED_INTERVALS))
    patience = min(patience, grid.usual(_HIGHEST_POLICY))
    late = curve.first_rows - delay
    awaited = (late > 0) & (late <= patience)
    needed = [
        grid.count(snap + 1, snap + seconds)
        for snap, seconds in zip(curve.snaps[awaited].tolist(), late[awaited].tolist(), strict=True)
    ]
    return max(needed, default=0), int((late > patience).sum())
