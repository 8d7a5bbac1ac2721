"""The settings that a stream of events can take."""

from collections.abc import Mapping

from tidegate.config.fields import validate
from tidegate.config.stream import CAN, PUSHED, StreamConfig
from tidegate.errors import ConfigError, suggest

_OWN_PIPELINE = (
    *("name", "interval", "timezone", "week_start", "delay", "backfill_policy", "on_newer_data"),
    *("fill", "dimensions", "metrics", "where", "max_series"),
    *("timestamp", "timestamp_format", "timestamp_timezone"),
)
_ONCE = "an event cannot be read again"
_WATERMARK = "the watermark closes a bucket. Use delay to wait for stragglers"
_POLLED_ONLY = {
    "window": "their buckets are one interval wide",
    "latency": "their buckets end on the schedule. Use delay to wait for stragglers",
    **dict.fromkeys(("wait", "max_wait", "wave"), _WATERMARK),
    **dict.fromkeys(("recheck", "repair"), _ONCE),
    "arrival_column": "an event arrives when it is delivered",
}


def check_event_stream(stream: StreamConfig, where: str) -> None:
    """Raise a `ConfigError` for the first setting that events cannot take."""
    given = stream.definition()
    if stream.policy.window is None:
        given.pop("window", None)
    _refuse_polled(given, where)
    for metric in stream.parsed_metrics:
        if not metric.formula.bounded:
            raise ConfigError(
                f"{where}: Events cannot take {metric.name}: it needs every value of a bucket "
                "at once. Write the events to a table or to files, and measure those."
            )
    for key in ("timestamp_format", "timestamp_timezone"):
        if key in given and not stream.timestamp:
            raise ConfigError(
                f"{where}: {key} needs timestamp, the field that holds an event's time."
            )


def event_stream(settings: Mapping[str, object], where: str) -> StreamConfig:
    """Read the keywords of a public transform, which are the words of the YAML file."""
    _refuse_polled(settings, where)
    if unknown := [key for key in settings if key not in _OWN_PIPELINE]:
        near = suggest(unknown[0], _OWN_PIPELINE)
        raise ConfigError(f"{where}: there is no setting {unknown[0]!r}.{near}")
    # The source is the caller's own PCollection.
    pushed = {"name": "events", "connection": "-", "topic": "-", CAN: PUSHED}
    stream = validate(StreamConfig, {**pushed, **settings}, where)
    check_event_stream(stream, where)
    return stream


def _refuse_polled(given: Mapping[str, object], where: str) -> None:
    for key, why in _POLLED_ONLY.items():
        if key in given:
            raise ConfigError(f"{where}: Events take no {key}: {why}.")
