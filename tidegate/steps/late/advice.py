"""Which `delay`, `backfill_policy` and `early` a stream needs, by when its rows have arrived."""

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
from tidegate.rules import phrases
from tidegate.rules.durations import DAY, MINUTE, WEEK, format_duration
from tidegate.rules.grid import seconds_in
from tidegate.steps.late import drift
from tidegate.steps.late.conditions import past_of
from tidegate.steps.late.curve import ROUND_DELAYS, Curve, Step
from tidegate.steps.late.evidence import gather
from tidegate.steps.late.ranges import When
from tidegate.steps.late.replay import HOW_TO_GET_EVIDENCE, outcome
from tidegate.store import Store

_FEWEST_BUCKETS = 10
# A bucket that comes later than this is an accident for an audit, not a habit to wait for.
_LONGEST_RETRIES, _MOST_RETRIED_INTERVALS = WEEK, 7
_HIGHEST_POLICY = 10_000
_YOUNG_SHARE = 0.1
_FIRST_SHARE, _FURTHER = 0.02, (0.05, 0.25, 0.6)
"""The first early read waits for this share of rows, and the others for these of the rest."""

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
        ("early", pa.list_(pa.string())),
        ("early_seconds", pa.list_(pa.int64())),
        ("early_queries_per_day", pa.float64()),
        ("moved_at", INSTANT),
        ("moved_delay_seconds", pa.int64()),
    ]
)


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
    early_seconds: list[int] = field(default_factory=list)
    """Ages that go with the advised delay. There are none if rows come promptly, or all at once."""
    early_queries_per_day: float | None = None
    moved_at: datetime | None = None
    """Since when rows have come much later, or sooner, than suits the present delay."""
    moved_delay_seconds: int | None = None
    """The delay that the buckets since then need."""

    @property
    def early(self) -> list[str]:
        return [format_duration(age) for age in self.early_seconds]

    @property
    def delay(self) -> str | None:
        """The advised delay, as the configuration file takes it."""
        return None if self.delay_seconds is None else format_duration(self.delay_seconds)

    @property
    def table(self) -> pa.Table:
        steps = [vars(step) for step in self.completeness]
        row = {**vars(self), "delay": self.delay, "early": self.early, "completeness": steps}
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

    curve = Curve(evidence)
    advised, present = curve.at(curve.delay_for(target)), curve.at(stream.delay)
    policy, too_late = _backfill_policy(stream, curve, advised.delay_seconds)
    past = past_of(stream, evidence)
    lost = outcome(stream, evidence, past, now).summary()
    # A share of 0.99 cannot be told from all the rows with fewer than a hundred of them.
    fewest_rows = ceil(1 / (1 - Fraction(str(target)))) if target < 1 else 100
    enough = evidence.witnessed >= _FEWEST_BUCKETS and curve.rows >= fewest_rows

    notes = [*evidence.caveats, *past.caveats]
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
    moved = drift.find(stream, evidence, target, now - max(advised.delay_seconds, stream.delay))
    if moved:
        notes.insert(0, _of_drift(stream, moved))
    ages = _early_ages(stream, curve, advised.delay_seconds)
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
        early_seconds=ages,
        early_queries_per_day=_queries_per_day(stream, ages),
        moved_at=utc(stream.policy.bucket(moved.since).start) if moved else None,
        moved_delay_seconds=moved.delay if moved else None,
    )


def _of_drift(stream: StreamConfig, moved: drift.Drift) -> str:
    grid, start = stream.policy.grid, stream.policy.bucket(moved.since).start
    return (
        f"The arrival pattern has moved: since {phrases.when(grid, start)}, rows have come "
        f"{'later' if moved.delay > stream.delay else 'sooner'}, and need a delay of "
        f"{format_duration(moved.delay)}. The present one finds "
        f"{moved.share_since:.1%} of them, and found "
        f"{moved.share_before:.1%} before. For advice on the new pattern alone, "
        f"give --since {grid.local(start):%Y-%m-%dT%H:%M}."
    )


def _early_ages(stream: StreamConfig, curve: Curve, delay: int) -> list[int]:
    """Choose up to four round ages, each of which finds a good deal more than the one before."""
    latency = seconds_in(stream.latency)
    # Only the lateness beyond `latency` is known, and a read just before the due time gains little.
    first, last = max(MINUTE, latency, (latency + delay) / 50), (latency + delay) * 0.8
    found = {a: curve.at(a - latency).row_share for a in ROUND_DELAYS if first <= a <= last}
    shares = {age: share for age, share in found.items() if share >= _FIRST_SHARE}
    least = min(shares.values(), default=0)
    marks = [least, *(least + (1 - least) * part for part in _FURTHER)]
    return sorted({next((age for age in shares if shares[age] >= m), 0) for m in marks} - {0})


def _queries_per_day(stream: StreamConfig, ages: list[int]) -> float:
    """Ages that lie whole intervals apart are reached together, and share a query."""
    interval = stream.policy.grid.usual()
    return round(len({age % interval for age in ages}) * DAY / interval, 2)


def _backfill_policy(stream: StreamConfig, curve: Curve, delay: int) -> tuple[int, int]:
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
