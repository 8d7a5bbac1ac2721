"""The settings that a stream of events can take."""

from collections.abc import Mapping
from datetime import timedelta
from typing import SupportsFloat

from tidegate.config.checks import AUTO
from tidegate.config.fields import validate
from tidegate.config.stream import CAN, PUSHED, StreamConfig
from tidegate.errors import ConfigError, suggest
from tidegate.rules.grid import seconds_in

Seconds = str | timedelta | float
"""A duration, as the public transforms take it: `"15m"`, a `timedelta`, or seconds."""

_OWN_PIPELINE = (
    *("name", "interval", "timezone", "week_start", "delay", "backfill_policy", "on_newer_data"),
    *("fill", "dimensions", "metrics", "where", "null_values", "session_timezone", "max_series"),
    *("timestamp", "timestamp_format", "timestamp_timezone", "wait", "wave", "max_wait"),
    *("unique_key", "updated_column", "early"),
    *("columns", "totals", "approximate", "day_start", "year_start"),
)
_DURATIONS = ("interval", "delay", "wait", "wave", "max_wait")
_READ_AGAIN = {
    **dict.fromkeys(("recheck", "repair"), "an event cannot be read again"),
    "complete_when": "they may be pushed, and then close with their windows. Use wait",
}
_NOT_FOR_EVENTS = {
    "window": "their buckets are one interval wide",
    "latency": "their buckets end on the schedule. Use delay to wait for stragglers",
    "arrival_column": "an event arrives when it is delivered",
    "updated_overlap": "updated_column only chooses among a key's events, and finds no changes",
}


def check_event_stream(stream: StreamConfig, where: str) -> None:
    """Raise a `ConfigError` for the first setting that events cannot take."""
    given = stream.definition()
    if stream.policy.window is None:
        given.pop("window", None)
    _refuse(given, where, stream.can.read_again)
    for metric in stream.measured_metrics:
        if metric.wildcard:
            raise ConfigError(
                f"{where}: Events cannot take {metric.name}: they have no fixed columns. "
                "Name each field."
            )
        if metric.formula.as_they_came and not stream.unique_key:
            raise ConfigError(
                f"{where}: Events take {metric.name} only with unique_key, without which a bucket "
                "keeps no rows to compare."
            )
        if not (metric.formula.bounded or metric.formula.as_they_came):
            raise ConfigError(
                f"{where}: Events cannot take {metric.name} exactly: it needs every value of a "
                "bucket at once. Set approximate to true, or measure a table or files of them."
            )
    if stream.updated_column and not stream.unique_key:
        raise ConfigError(
            f"{where}: Events take updated_column only with unique_key: it chooses among a key's "
            "events, and finds no changes."
        )
    if stream.repair and not stream.recheck:
        raise ConfigError(
            f"{where}: repair needs recheck, such as recheck: [1h, 1d], since updated_column finds "
            "no changes among events."
        )
    _check_checks(stream, where)
    for key in ("timestamp_format", "timestamp_timezone"):
        if key in given and not stream.timestamp:
            raise ConfigError(
                f"{where}: {key} needs timestamp, the field that holds an event's time."
            )


def event_stream(settings: Mapping[str, object], where: str, **own: object) -> StreamConfig:
    """Read the keywords of a public transform, which are the words of the YAML file.

    `own` are further settings, which the transform itself gives.
    """
    _refuse(settings, where)
    if unknown := [key for key in settings if key not in _OWN_PIPELINE]:
        near = suggest(unknown[0], _OWN_PIPELINE)
        raise ConfigError(f"{where}: there is no setting {unknown[0]!r}.{near}")
    # The source is the caller's own PCollection.
    pushed = {"name": "events", "connection": "-", "topic": "-", CAN: PUSHED}
    spelt = {key: as_duration(settings[key]) for key in _DURATIONS if key in settings}
    if "early" in settings:
        ages = settings["early"]
        spelt["early"] = list(map(as_duration, ages if isinstance(ages, list | tuple) else [ages]))
    stream = validate(StreamConfig, {**pushed, **settings, **spelt, **own}, where)
    check_event_stream(stream, where)
    return stream


def as_duration(duration: object) -> object:
    """Spell a `timedelta`, Beam's `Duration` or a number of seconds as the file would."""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(seconds, bool) or not isinstance(seconds, SupportsFloat):
        return duration
    return f"{float(seconds):.6f}".removesuffix(".000000") + "s"


def not_for_events(can_read_again: bool) -> dict[str, str]:
    """Return the settings that events cannot take, each with the reason."""
    return _NOT_FOR_EVENTS | ({} if can_read_again else _READ_AGAIN)


def _check_checks(stream: StreamConfig, where: str) -> None:
    checks = stream.checks
    if checks.columns:
        raise ConfigError(f"{where}: Events take no checks.schema: they have no fixed columns.")
    for name in checks.new_values:
        if not stream.dimension_named(name):
            raise ConfigError(
                f"{where}.checks.new_values: add {name!r} to dimensions, since nothing else of an "
                "event is kept."
            )
    limit = checks.freshness
    if limit and limit != AUTO and seconds_in(limit) < stream.policy.grid.usual():
        raise ConfigError(
            f"{where}.checks.freshness: an event's time is kept only as its bucket, so give at "
            f"least the interval, {stream.interval}."
        )


def _refuse(given: Mapping[str, object], where: str, can_read_again: bool = False) -> None:
    for key, why in not_for_events(can_read_again).items():
        if key in given:
            raise ConfigError(f"{where}: Events take no {key}: {why}.")
