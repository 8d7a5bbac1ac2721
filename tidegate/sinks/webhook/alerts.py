"""Alerts, as the JSON objects that a webhook receives."""

import hashlib
import html
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from tidegate.clock import iso
from tidegate.config.stream import StreamConfig
from tidegate.rules import phrases
from tidegate.rules.durations import format_duration
from tidegate.rules.levels import parse_key
from tidegate.rules.settle import Entry

Alert = dict[str, Any]

_LINES_IN_A_DIGEST = 10
_NOUNS = {
    "health": ("problem", "problems"),
    "overdue": ("overdue bucket", "overdue buckets"),
    "gap": ("gap", "gaps"),
    "partial": ("partial bucket", "partial buckets"),
    "anomaly": ("anomaly", "anomalies"),
}


def gap(stream: StreamConfig, entry: Entry) -> Alert:
    start = phrases.when(stream.policy.grid, entry.start)
    text = f"no rows arrived for {start}. The bucket is now a gap."
    if stream.snapshot:
        text = f"{entry.reason.rstrip('.')}. The bucket is now a gap."
    return {**_alert("gap", stream, entry.start, entry.end, text), "reason": entry.reason}


def partial_bucket(stream: StreamConfig, entry: Entry) -> Alert:
    start = phrases.when(stream.policy.grid, entry.start)
    text = f"the bucket of {start} was published partial: {entry.unmet}."
    alert = _alert("partial", stream, entry.start, entry.end, text)
    return {**alert, "partial": True, "rows": entry.rows, "reason": entry.unmet}


def overdue(stream: StreamConfig, entry: Entry, now: float) -> Alert:
    """An entry that was never read has the error of the last try for its reason."""
    due, give_up = stream.policy.due(entry.snap), stream.policy.give_up(entry.snap)
    when = partial(phrases.when, stream.policy.grid)
    sequel = f"It is retried until {when(give_up, exact=True)}."
    text = (
        f"still no rows for {when(entry.start)}, {format_duration(max(0, now - due))} "
        f"after it was due. {sequel if entry.attempts else f'It cannot be read: {entry.reason}'}"
    )
    if entry.unmet:
        text = (
            f"the bucket of {when(entry.start)} is not complete, "
            f"{format_duration(max(0, now - due))} after it was due: {entry.unmet}. {sequel}"
        )
    alert = _alert("overdue", stream, entry.start, entry.end, text)
    return {**alert, "due": iso(due), "give_up": iso(give_up)}


def health(stream: StreamConfig, kind: str, detail: str, since: float | None, now: float) -> Alert:
    start = now if since is None else since
    return {**_alert("health", stream, start, start, detail, kind), "kind": kind}


def anomaly(stream: StreamConfig, point: Mapping[str, Any], unmet: str | None = None) -> Alert:
    """`unmet` is what its bucket lacks, if that is partial."""
    start, end = point["start"].timestamp(), point["end"].timestamp()
    dimensions, is_total = parse_key(point["dimensions"])
    text = phrases.anomaly(stream.policy.grid, point)
    text += f" Its bucket is partial: {unmet}." if unmet else ""
    return {
        **_alert("anomaly", stream, start, end, text, point["metric"], point["dimensions"]),
        "metric": point["metric"],
        "dimensions": dimensions,
        **({"total": True} if is_total else {}),
        **({"partial": True} if unmet else {}),
        **{name: point[name] for name in ("value", "expected", "lower", "upper")},
    }


def estimates(stream: StreamConfig, rows: Sequence[Mapping[str, Any]]) -> Alert:
    """List some of one read's estimates."""
    first, listed = rows[0], []
    start, end, age = first["start"].timestamp(), first["end"].timestamp(), first["age_seconds"]
    for row in rows:
        dimensions, is_total = parse_key(row["dimensions"])
        figures = {name: row[name] for name in ("seen", "estimate", "lower", "upper")}
        series = {"metric": row["metric"], "dimensions": dimensions, "total": is_total}
        listed.append(series | figures)
    text = (
        f"{len(rows):,} estimate(s) for {phrases.when(stream.policy.grid, start)}, "
        f"{format_duration(age)} after its end."
    )
    part = str(age), first["metric"], first["dimensions"]
    alert = _alert("estimates", stream, start, end, text, *part)
    return {**alert, "age_seconds": age, "estimates": listed}


def digest(stream: StreamConfig, listed: Sequence[Alert], counts: Counter[str]) -> Alert:
    """Stand for many alerts, of which the most important are `listed`, in that order."""
    summary = ", ".join(
        f"{count:,} {nouns[count > 1]}" for kind, nouns in _NOUNS.items() if (count := counts[kind])
    )
    title = _title(stream)
    lines = [f"• {alert['text'].removeprefix(title)}" for alert in listed[:_LINES_IN_A_DIGEST]]
    command = f"tidegate {'anomalies' if counts['anomaly'] else 'buckets'} {stream.name}"
    rest = f"…and {counts.total() - len(lines):,} more. See: {command}"
    return {
        "id": _id("digest", *sorted(alert["id"] for alert in listed)),
        "type": "digest",
        "stream": stream.name,
        "start": min(alert["start"] for alert in listed),
        "end": max(alert["end"] for alert in listed),
        "text": "\n".join([f"{title}{summary}.", *lines, rest]),
        "count": counts.total(),
        "alerts": list(listed),
    }


def _alert(
    kind: str, stream: StreamConfig, start: float, end: float, text: str, *series: str
) -> Alert:
    return {
        "id": _id(kind, stream.name, iso(start), iso(end), *series),
        "type": kind,
        "stream": stream.name,
        "start": iso(start),
        "end": iso(end),
        "text": _title(stream) + escape(text),
    }


def _id(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _title(stream: StreamConfig) -> str:
    return f"{escape(phrases.short(stream.display_name or stream.name))}: "


def escape(text: str) -> str:
    """Slack reads `<!channel>` and `<url|label>` as commands. These three escapes disarm them."""
    return html.escape(text, quote=False)
