"""Advice and replays as lines of text for people. A line that is indented must not be wrapped."""

from collections.abc import Callable, Sequence
from math import floor
from typing import Any

from tidegate.rules.durations import format_duration
from tidegate.rules.phrases import short
from tidegate.steps.late.advice import Advice
from tidegate.steps.late.replay import PolicyResult, Replay

_COUNT = "{:,}".format


def percent(share: float) -> str:
    """Spell a share to a tenth of a percent, where 100% means all and 0% means none."""
    if 0 < share < 0.0005:
        return "<0.1%"
    return f"{floor(share * 1000) / 10 if share > 0.999 else share * 100:.1f}%"


_FIGURES: list[tuple[str, str, Callable[[Any], str]]] = [
    ("delay", "delay_seconds", format_duration),
    ("backfill_policy", "backfill_policy", str),
    ("on_newer_data", "on_newer_data", str),
    ("wait", "wait_seconds", format_duration),
    ("wave", "wave_seconds", format_duration),
    ("max_wait", "max_wait_seconds", format_duration),
    ("complete_when", "complete_when", short),
    ("early", "early_seconds", lambda ages: ", ".join(map(format_duration, ages))),
    ("buckets closed", "buckets", _COUNT),
    ("buckets still open", "open", _COUNT),
    ("rows", "rows", _COUNT),
    ("rows missed", "rows_missed", _COUNT),
    ("  as a share", "rows_missed_share", percent),
    ("partial buckets", "partial_buckets", _COUNT),
    ("buckets marked partial", "marked_partial", _COUNT),
    ("gaps", "gaps", _COUNT),
    ("  that got rows later", "gaps_with_rows", _COUNT),
    ("time to publish, median", "median_seconds_to_publish", format_duration),
    ("  95th percentile", "p95_seconds_to_publish", format_duration),
    ("  longest", "max_seconds_to_publish", format_duration),
    ("queries", "queries", _COUNT),
    ("  that are early reads", "early_queries", _COUNT),
]


def of_advice(advice: Advice) -> list[str]:
    if advice.row_share is None or advice.present_row_share is None:
        return [f"{advice.stream}: {advice.note}"]
    return [
        *([f"{advice.stream}: {advice.note}", ""] if advice.note else []),
        f"{advice.stream}: to take in {advice.target * 100:.10g}% of rows "
        f"({advice.delay_seconds:,} s), set",
        "",
        f"  delay: {advice.delay}",
        f"  backfill_policy: {advice.backfill_policy}",
        *([f"  early: [{', '.join(advice.early)}]"] if advice.early else []),
        "",
        *curve(advice),
        "",
        *([cost_of_early(advice)] if advice.early else []),
        f"The present delay of {format_duration(advice.present_delay_seconds)} finds "
        f"{percent(advice.present_row_share)} of rows at the first read. With its retries, the "
        f"present policy misses {advice.present_rows_missed:,} rows, leaves "
        f"{advice.present_partial_buckets:,} bucket(s) partial, and gives up "
        f"{advice.present_gaps_with_rows:,} that got rows later.",
        f"Evidence: {advice.evidence}; {advice.sample_rows:,} rows in "
        f"{advice.sample_buckets:,} bucket(s), "
        f"from {advice.sample_start:%Y-%m-%d %H:%M}Z to {advice.sample_end:%Y-%m-%d %H:%M}Z.",
    ]


def cost_of_early(advice: Advice) -> str:
    return (
        f"The early ages give estimates before a bucket is due. They cost "
        f"{advice.early_queries_per_day:,g} more queries a day, and read each bucket "
        f"{len(advice.early)} more time(s)."
    )


def curve(advice: Advice) -> list[str]:
    table = [("delay", "rows", "whole buckets", "")]
    marked = {"present": advice.present_delay_seconds, "advised": advice.delay_seconds}
    for step in advice.completeness:
        marks = ", ".join(name for name, delay in marked.items() if delay == step.delay_seconds)
        shares = percent(step.row_share), percent(step.bucket_share)
        table.append((format_duration(step.delay_seconds), *shares, marks))
    return aligned(table)


def of_replay(replay: Replay) -> list[str]:
    rows = replay.table.to_pylist()
    table = [("", *(row["settings"] for row in rows))]
    for label, column, spell in _FIGURES:
        values = [row[column] for row in rows]
        if any(value is not None for value in values):
            table.append((label, *("-" if value is None else spell(value) for value in values)))
    estimates = _of_estimates(replay.proposed or replay.present)
    return [*aligned(table), "", *estimates, f"Evidence: {replay.evidence}."]


def _of_estimates(result: PolicyResult) -> list[str]:
    if not result.estimates:
        return ["There are too few buckets for early estimates."] * bool(result.stream.early)
    table: list[tuple[str, ...]] = [
        ("age", "buckets", "rows seen", "estimates' error", "range held")
    ]
    table += [
        (format_duration(age), str(buckets), *map(percent, shares))
        for age, buckets, *shares in result.estimates
    ]
    return ["Early estimates of the newest buckets' row counts:", "", *aligned(table), ""]


def aligned(table: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [
        "  ".join(["", first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
        for first, *rest in table
    ]
