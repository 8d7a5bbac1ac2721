"""`defaults`: settings that a stream takes unless it has its own, or they do not suit it."""

from collections.abc import Mapping
from typing import Any

from tidegate.config.conditions import unfit_condition
from tidegate.config.events import not_for_events
from tidegate.config.references import check_written
from tidegate.config.snapshots import NOT_FOR_SNAPSHOTS
from tidegate.config.stream import CAN, FILE_ONLY, StreamConfig
from tidegate.errors import ConfigError

_SOURCES = ("path", "table", "query", "subscription", "topic")
_ALTERNATIVES = (_SOURCES, ("backfill_policy", "lagging_policy"))
_NOT_FOR_SNAPSHOTS = {*NOT_FOR_SNAPSHOTS, "lagging_policy", "updated_overlap"}
_CHECK_UNFIT_FOR = {"freshness": ("snapshot",), "schema": ("subscription", "topic")}
_NEEDS_ONE_OF = {
    **dict.fromkeys((*FILE_ONLY, "files"), ("path",)),
    "connection": ("table", "query", "subscription", "topic"),
    "null_values": ("path", "subscription", "topic"),
    "timestamp_attribute": ("subscription", "topic"),
    "timestamp_format": ("timestamp",),
    "timestamp_timezone": ("timestamp", "path"),
    "max_wait": ("wait",),
    "repair": ("recheck", "updated_column"),
    "updated_overlap": ("updated_column",),
    "history_end": ("history_start",),
}


def check_defaults(defaults: Mapping[str, Any]) -> None:
    """Raise for a key or a value that would be wrong in any stream."""
    for key in ("name", CAN):
        if key in defaults:
            raise ConfigError(f"defaults: {key} cannot have a default.")
    if given := {key: value for key, value in defaults.items() if value is not None}:
        check_written(StreamConfig, given, "defaults", partial=True)


def layered(outer: Mapping[str, Any], inner: Mapping[str, Any]) -> dict[str, Any]:
    """Lay settings over others. `detect` and `checks` are merged by key; null unsets a key."""
    kept = dict(outer)
    for keys in _ALTERNATIVES:
        if any(inner.get(key) is not None for key in keys):
            kept = {key: value for key, value in kept.items() if key not in keys}
    merged = {k: v for k, v in {**kept, **inner}.items() if v is not None or k not in outer}
    below, above = outer.get("detect"), inner.get("detect")
    if isinstance(below, dict) and (above is True or isinstance(above, dict)):
        merged["detect"] = below if above is True else layered(below, above)
    if isinstance(outer.get("checks"), dict) and isinstance(inner.get("checks"), dict):
        merged["checks"] = layered(outer["checks"], inner["checks"])
    return merged


def completed(defaults: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Return a stream's settings, with the defaults that go with its other keys."""
    merged = layered({key: value for key, value in defaults.items() if value is not None}, own)
    if own.get("timestamp") and "snapshot" not in own:
        merged.pop("snapshot", None)
    if merged.get("snapshot"):
        unfit = _NOT_FOR_SNAPSHOTS | (set() if merged.get("unique_key") else {"updated_column"})
        merged = {k: v for k, v in merged.items() if k in own or k not in unfit}
    if isinstance(checks := merged.get("checks"), dict):
        unfit = {k for k, keys in _CHECK_UNFIT_FOR.items() if any(map(merged.get, keys))}
        if "freshness" in unfit or checks.get("freshness") != "auto":
            unfit.add("sensitivity")
        unfit -= set(own.get("checks") or ())
        merged["checks"] = {kind: each for kind, each in checks.items() if kind not in unfit}
    return {
        key: value
        for key, value in merged.items()
        if key in own or key not in _NEEDS_ONE_OF or any(map(merged.get, _NEEDS_ONE_OF[key]))
    }


def unsuited(stream: StreamConfig) -> set[str]:
    """Return the keys whose defaults do not apply, given what the stream's source can do."""
    keys = set[str]()
    if stream.can.messages:
        # Messages have no change feed.
        idle = {"repair": stream.recheck, "updated_column": stream.unique_key}
        keys = {*not_for_events(stream.can.read_again), "updated_overlap"}
        keys |= {key for key, needed in idle.items() if not needed}
    if unfit_condition(stream):
        keys.add("complete_when")
    return keys if stream.can.history else keys | {"history_start", "history_end"}
