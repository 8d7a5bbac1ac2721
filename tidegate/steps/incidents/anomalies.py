"""Reads the anomalies of some buckets: which of them count, which leads, and what caused it."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tidegate import frames
from tidegate.errors import StoreError, describe
from tidegate.rules import phrases, spans
from tidegate.rules.durations import DAY, HOUR
from tidegate.rules.episodes import MOST_SERIES, Episode, Lead
from tidegate.rules.grid import Grid
from tidegate.rules.levels import parse_key
from tidegate.steps import explaining
from tidegate.store import Store, StreamRecord, points

Point = Mapping[str, Any]

_STRONGER = 1.5
_SLIGHT, _SHRUNK = 0.25, 0.6
_SLIGHT_FALL, _COLLAPSED = 0.2, 0.1
_WHOLE = (frames.NO_DIMENSIONS, frames.GRAND_TOTAL)

_log = logging.getLogger(__name__)


def read(
    store: Store, record: StreamRecord, episode: Episode, snaps: Collection[int]
) -> dict[int, list[Point]]:
    """Return them by snap, but for those that only return to what was normal before an episode.

    A bucket whose anomalies are all slight, and in series that were healthy just before, has none.
    """
    policy, found = record.config.policy, dict[int, list[Point]]()
    wanted = {each for snap in snaps for each in (snap, *just_before(policy.grid, snap))}
    by_end = {policy.bucket(snap).end: snap for snap in wanted}
    for span in spans.runs(policy.grid, wanted):
        for point in points.anomalies(store, record, *span).to_pylist():
            found.setdefault(by_end[point["end"].timestamp()], []).append(point)
    counted = {}
    for snap in sorted(found.keys() & snaps):
        earlier = [p for each in just_before(policy.grid, snap) for p in found.get(each, ())]
        if own := counting(store, record, episode, snap, found[snap], earlier):
            counted[snap] = own
    return counted


def counting(
    store: Store,
    record: StreamRecord,
    episode: Episode,
    snap: int,
    own: list[Point],
    earlier: Sequence[Point],
) -> list[Point]:
    """Return those of a bucket's anomalies that count, given the ones `just_before` it."""
    if (like := episode.reference(record.config.policy.grid, snap)) is not None:
        before = {name(p): p for p in points.read(store, record, like, like + 1).to_pylist()}
        own = [point for point in own if not _is_back(point, before.get(name(point)))]
    again = {*map(name, earlier), *(episode.series if episode.buckets else ())}
    return own if any(name(p) in again or not _is_slight(record, p) for p in own) else []


def speaker(own: Sequence[Point]) -> Point:
    """Return the strongest of a bucket's anomalies. A total speaks for its segments."""
    strongest = max(own, key=_strength)
    totals = (p for p in own if p["metric"] == strongest["metric"] and p["dimensions"] in _WHOLE)
    return next(totals, strongest)


def taken_in(
    store: Store, record: StreamRecord, episode: Episode, new: Mapping[int, Sequence[Point]]
) -> Episode:
    """Note the series that have fallen to nothing, and let a much stronger anomaly lead."""
    everything = [(snap, point) for snap, own in new.items() for point in own]
    if not everything:
        return episode
    vanished = (point["dimensions"] for _, point in everything if point["value"] == 0)
    lost = list(dict.fromkeys([*episode.lost, *vanished]))[:MOST_SERIES]
    episode = replace(episode, lost=lost)
    snap, strongest = max(everything, key=lambda each: _strength(each[1]))
    if episode.lead and _strength(strongest) <= _STRONGER * episode.lead.strength:
        return episode
    alike = [point for point in new[snap] if point["metric"] == strongest["metric"]]
    text = phrases.anomaly(record.config.policy.grid, point := speaker(alike))
    if others := len(new[snap]) - 1:
        text += f" That bucket has {others:,} more anomal{'y' if others == 1 else 'ies'}."
    lead = Lead(_strength(strongest), text, _causes(store, record, snap, alike), subject(point))
    return replace(episode, lead=lead)


def still_lost(store: Store, record: StreamRecord, lost: Sequence[str], snap: int) -> list[str]:
    """Return those of some series that have no rows in a bucket."""
    frame = points.frame(store, record, snap, snap + 1)
    back = frame[frames.DIMENSIONS].filter(frames.values(frame, frames.ROWS) > 0).to_pylist()
    return sorted(set(lost).difference(back))


def name(point: Point) -> str:
    return f"{point['metric']}{point['dimensions']}"


def subject(point: Point) -> dict[str, str]:
    return {"metric": point["metric"], "dimensions": point["dimensions"]}


def just_before(grid: Grid, snap: int) -> list[int]:
    return [grid.step(snap, -1), grid.step(snap, -2)]


def is_slight_count(point: Point) -> bool:
    """Whether chance could explain the anomaly of a count, in a bucket shorter than a day."""
    value, expected = point["value"], point["expected"]
    limit = _SLIGHT_FALL if value < expected else _SLIGHT
    return bool(value > _COLLAPSED * expected and _strength(point) < limit)


def _is_slight(record: StreamRecord, point: Point) -> bool:
    """Whether chance could explain it, and it breaks no rule that a person has set."""
    stream, value, expected = record.config, point["value"], point["expected"]
    rules = stream.rules.get(point["metric"])
    if not (rules and value and expected is not None):
        return False
    beyond = (rules.min is not None and value < rules.min) or (
        rules.max is not None and value > rules.max
    )
    if beyond or rules.min_change or rules.buckets > 1:
        return False
    metric = record.metrics[point["metric"]]
    if (length := stream.policy.grid.usual()) < DAY:
        # Only counts of an hour or more have narrow bands. A count's estimate need not be whole.
        is_count = metric.formula.is_count or (value % 1 == 0 and metric.share_of is None)
        return length >= HOUR and is_count and is_slight_count(point)
    has_shrunk = point["dimensions"] in _WHOLE and metric.is_volume and value <= _SHRUNK * expected
    return not has_shrunk and _strength(point) < _SLIGHT


def _is_back(point: Point, before: Point | None) -> bool:
    if before is None or before["expected"] is None or point["expected"] is None:
        return False
    value, lower, upper = point["value"], before["lower"], before["upper"]
    inside = (lower is None or lower <= value) and (upper is None or value <= upper)
    return inside and bool(abs(value - before["expected"]) < abs(value - point["expected"]))


def _strength(point: Point) -> float:
    """Return how far outside its band it is, in the band's own reach."""
    low = point["lower"] is not None and point["value"] < point["lower"]
    bound = point["lower" if low else "upper"]
    reach = 0 if point["expected"] is None else abs(bound - point["expected"])
    return min(float(abs(point["value"] - bound) / (reach or abs(bound) or 1)), 1e12)


def _causes(
    store: Store, record: StreamRecord, snap: int, flagged: Sequence[Point]
) -> list[dict[str, Any]]:
    """Explain one metric's anomalies. Where its total has none, noise in that is no cause."""
    if not record.config.dimensions:
        return []
    try:
        found = explaining.of_stored(store, record, snap, flagged[0]["metric"])
    except StoreError:
        raise
    except Exception as error:
        # The incident matters more than its causes.
        _log.warning("%s: the causes could not be found: %s", record.name, describe(error))
        return []
    segments = [parse_key(point["dimensions"])[0] for point in flagged]
    causes = [
        {"dimensions": dict(cause.dimensions), "share": cause.share}
        for cause in found.causes
        if any(all(cause.dimensions.get(k, v) == v for k, v in each.items()) for each in segments)
    ]
    if not causes and len(segments) == 1 and segments[0]:
        return [{"dimensions": segments[0], "share": 1.0}]
    return causes
