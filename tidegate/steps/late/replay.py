"""What a policy would have done with a stream's past arrivals."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tidegate.config.site import Site
from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError, TidegateError
from tidegate.frames import INSTANT
from tidegate.rules.durations import parse_duration
from tidegate.rules.settle import State
from tidegate.steps.late.evidence import Evidence, gather
from tidegate.steps.late.ranges import When
from tidegate.steps.late.simulation import simulate
from tidegate.store import Store

SETTINGS = ("delay", "backfill_policy", "on_newer_data", "wave", "wait", "max_wait")
"""What a replay may change. Other settings would change the buckets themselves."""

HOW_TO_GET_EVIDENCE = (
    "Set arrival_column if the rows record when they were loaded; otherwise set recheck, such as "
    "recheck: [1h, 1d], and let `tidegate collect` run for a while."
)
_BUCKETS = pa.schema(
    [
        ("start", INSTANT),
        ("end", INSTANT),
        ("state", pa.string()),
        ("rows", pa.int64()),
        ("source_rows", pa.int64()),
        ("published_at", INSTANT),
    ]
)
_SUMMARY = pa.schema(
    [
        ("settings", pa.string()),
        ("delay_seconds", pa.int64()),
        ("backfill_policy", pa.int64()),
        ("on_newer_data", pa.string()),
        *((f"{name}_seconds", pa.int64()) for name in ("wave", "wait", "max_wait")),
        *((name, pa.int64()) for name in ("buckets", "rows", "rows_missed")),
        ("rows_missed_share", pa.float64()),
        *((name, pa.int64()) for name in ("partial_buckets", "gaps", "gaps_with_rows", "open")),
        *((f"{name}_seconds_to_publish", pa.int64()) for name in ("median", "p95", "max")),
        ("queries", pa.int64()),
    ]
)


@dataclass(frozen=True)
class PolicyResult:
    """What one policy would have published."""

    stream: StreamConfig
    buckets: pa.Table
    """A row for each bucket that would be out by now, with its `rows` and its `source_rows`."""
    open: int
    """How many would not."""
    queries: int

    def summary(self) -> dict[str, Any]:
        """Sum it up. The time to publish runs from a bucket's end, and leaves out gaps."""
        stream, table = self.stream, self.buckets
        rows, whole = table["rows"].to_numpy(), table["source_rows"].to_numpy()
        at, end = (table[name].cast(pa.int64()).to_numpy() for name in ("published_at", "end"))
        waited = np.ceil((at - end)[rows > 0] / 1e6)
        times = {
            f"{name}_seconds_to_publish": int(np.quantile(waited, share, method="inverted_cdf"))
            for name, share in (("median", 0.5), ("p95", 0.95), ("max", 1))
            if len(waited)
        }
        missed, total = int((whole - rows).sum()), int(whole.sum())
        return {
            "delay_seconds": stream.delay,
            "backfill_policy": stream.backfill_policy,
            "on_newer_data": stream.on_newer_data,
            "wave_seconds": stream.wave if stream.wait else None,
            "wait_seconds": stream.wait,
            "max_wait_seconds": stream.max_wait,
            "buckets": len(table),
            "rows": total,
            "rows_missed": missed,
            "rows_missed_share": missed / total if total else None,
            "partial_buckets": int(((rows > 0) & (rows < whole)).sum()),
            "gaps": int((rows == 0).sum()),
            "gaps_with_rows": int(((rows == 0) & (whole > 0)).sum()),
            "open": self.open,
            **times,
            "queries": self.queries,
        }


@dataclass(frozen=True)
class Replay:
    evidence: str
    caveats: tuple[str, ...]
    present: PolicyResult
    proposed: PolicyResult | None

    @property
    def table(self) -> pa.Table:
        """A row for the present settings, and one for the proposed ones if there are any."""
        outcomes = {"present": self.present, "proposed": self.proposed}
        rows = [{"settings": name, **o.summary()} for name, o in outcomes.items() if o]
        return pa.Table.from_pylist(rows, _SUMMARY)


def replay(
    site: Site,
    store: Store,
    stream: StreamConfig,
    now: float,
    changes: Mapping[str, object] | None = None,
    *,
    since: When = None,
    until: When = None,
    every: str | None = None,
) -> Replay:
    """Replay the stream's settings, and the same with `changes`, writing nothing.

    It stands for a `collect` that keeps running, or with `every` for `collect --once` on a timer.
    """
    proposed = _changed(stream, changes) if changes else None
    period = None if every is None else parse_duration(every)
    if period == 0:
        raise ConfigError("--every must be above 0.")
    beyond = max(s.backfill_policy for s in (stream, proposed or stream)) + 2
    evidence = gather(site, store, stream, now, since, until, beyond=beyond)
    if evidence.name is None:
        reason = " ".join(evidence.caveats) or "Nothing tells when its rows arrived."
        raise TidegateError(f"{stream.name} cannot be replayed. {reason} {HOW_TO_GET_EVIDENCE}")
    if not len(evidence.buckets):
        raise TidegateError(f"{stream.name} has no rows to replay. Give an earlier --since.")
    present = outcome(stream, evidence, now, period)
    other = outcome(proposed, evidence, now, period) if proposed else None
    return Replay(evidence.name, evidence.caveats, present, other)


def outcome(
    stream: StreamConfig, evidence: Evidence, now: float, every: int | None = None
) -> PolicyResult:
    run, counted = simulate(stream, evidence, now, every), set(evidence.buckets.tolist())
    snaps, firsts = np.unique(evidence.snaps, return_index=True)
    whole = dict(zip(snaps.tolist(), np.add.reduceat(evidence.rows, firsts).tolist(), strict=True))
    published = [(entry, at) for entry, at in run.published if entry.snap in counted]
    columns = [
        [entry.start * 1_000_000 for entry, _ in published],
        [entry.end * 1_000_000 for entry, _ in published],
        [(State.COLLECTED if entry.rows else State.GAP).value for entry, _ in published],
        [entry.rows for entry, _ in published],
        [whole.get(entry.snap, 0) for entry, _ in published],
        [round(at * 1_000_000) for _, at in published],
    ]
    table = pa.table(columns, schema=_BUCKETS)
    return PolicyResult(stream, table, len(counted) - len(published), run.queries)


def _changed(stream: StreamConfig, changes: Mapping[str, object]) -> StreamConfig:
    if unknown := [name for name in changes if name not in SETTINGS]:
        raise ConfigError(f"A replay cannot change {unknown[0]}, only {', '.join(SETTINGS)}.")
    # A length of 0 switches the setting off, which a command line has no other way to say.
    off = {name for name in ("wait", "max_wait") if str(changes.get(name)) in ("0", "0s")}
    cleared = dict.fromkeys({"wait", "max_wait"} if "wait" in off else off)
    return stream.changed(**{**changes, **cleared})
