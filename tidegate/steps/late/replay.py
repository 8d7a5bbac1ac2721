"""What a policy would have done with a stream's past arrivals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np
import pyarrow as pa
import yaml

from tidegate.config.completeness import CompleteWhen
from tidegate.config.site import Site
from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError, TidegateError
from tidegate.frames import INSTANT
from tidegate.rules.durations import format_duration, parse_duration
from tidegate.rules.settle import State
from tidegate.steps.late.conditions import Past, past_of
from tidegate.steps.late.evidence import Evidence, gather
from tidegate.steps.late.hindsight import Accuracy, accuracy
from tidegate.steps.late.ranges import When
from tidegate.steps.late.simulation import simulate
from tidegate.store import Store

SETTINGS = (
    "delay",
    "backfill_policy",
    "on_newer_data",
    "wave",
    "wait",
    "max_wait",
    "early",
    "complete_when",
)
"""What a replay may change. Other settings would change the buckets themselves."""
_OFF = {"wait": None, "max_wait": None, "early": (), "complete_when": None}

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
        ("partial", pa.bool_()),
    ]
)
_ACCURACY = pa.struct(
    [
        (name, pa.int64() if kind is int else pa.float64())
        for name, kind in Accuracy.__annotations__.items()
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
        ("complete_when", pa.string()),
        ("marked_partial", pa.int64()),
        ("early_seconds", pa.list_(pa.int64())),
        ("early_queries", pa.int64()),
        ("estimates", pa.list_(_ACCURACY)),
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
    early_queries: int
    estimates: Sequence[Accuracy] = ()

    def summary(self) -> dict[str, Any]:
        """Sum it up. The time to publish runs from a bucket's end, and leaves out gaps."""
        stream, table, condition = self.stream, self.buckets, self.stream.complete_when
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
            "queries": self.queries + self.early_queries,
            "complete_when": _spelt(condition) if condition else None,
            "marked_partial": int(table["partial"].to_numpy().sum()) if condition else None,
            "early_seconds": list(stream.early) or None,
            "early_queries": self.early_queries if stream.early else None,
            "estimates": [each._asdict() for each in self.estimates] if stream.early else None,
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
    caveats = list(evidence.caveats)

    def replayed(settings: StreamConfig) -> PolicyResult:
        past = past_of(settings, evidence)
        caveats.extend(past.caveats)
        if past.met_at is None:
            settings = settings.changed(complete_when=None)
        found = outcome(settings, evidence, past, now, period)
        return replace(found, estimates=accuracy(settings, evidence, now))

    present, other = replayed(stream), replayed(proposed) if proposed else None
    return Replay(evidence.name, tuple(dict.fromkeys(caveats)), present, other)


def outcome(
    stream: StreamConfig, evidence: Evidence, past: Past, now: float, every: int | None = None
) -> PolicyResult:
    run = simulate(stream, evidence, now, every, met_at=past.met_at)
    counted = set(evidence.buckets.tolist())
    published = [(entry, at) for entry, at in run.published if entry.snap in counted]
    columns = [
        [entry.start * 1_000_000 for entry, _ in published],
        [entry.end * 1_000_000 for entry, _ in published],
        [(State.COLLECTED if entry.rows else State.GAP).value for entry, _ in published],
        [entry.rows for entry, _ in published],
        [evidence.rows_by(entry.snap, inf) for entry, _ in published],
        [round(at * 1_000_000) for _, at in published],
        [entry.partial for entry, _ in published],
    ]
    table = pa.table(columns, schema=_BUCKETS)
    return PolicyResult(
        stream, table, len(counted) - len(published), run.queries, run.early_queries
    )


def _changed(stream: StreamConfig, changes: Mapping[str, object]) -> StreamConfig:
    if unknown := [name for name in changes if name not in SETTINGS]:
        raise ConfigError(f"A replay cannot change {unknown[0]}, only {', '.join(SETTINGS)}.")
    # A length of 0 switches the setting off, which a command line has no other way to say.
    off = {name for name in _OFF if str(changes.get(name)) in ("0", "0s")}
    cleared = {name: _OFF[name] for name in off | ({"max_wait"} if "wait" in off else set())}
    changed = stream.changed(**{"early": (), **changes, **cleared})
    if "early" in changes:
        return changed
    # A shorter delay is worth trying even if some of the early ages would have to go.
    return changed.changed(
        early=[format_duration(a) for a in stream.early if a <= changed.ages[-1]]
    )


def _spelt(condition: CompleteWhen) -> str:
    given = condition.model_dump(exclude_defaults=True)
    return yaml.safe_dump(
        given, default_flow_style=True, width=inf, sort_keys=False, allow_unicode=True
    ).strip()
