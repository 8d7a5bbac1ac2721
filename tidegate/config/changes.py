"""Which changes a stream can take once it has stored points."""

from collections.abc import Iterable

from tidegate.config.stream import COLUMNS_FOUND, StreamConfig
from tidegate.errors import ConfigError
from tidegate.metrics import Metric
from tidegate.values.sql_text import canonical

_METRIC = "the metric "


def bucketing(stream: StreamConfig) -> dict[str, object]:
    """Return the settings that decide which bucket a row falls in."""
    policy = stream.policy
    return {
        "snapshot": stream.snapshot,
        "timestamp": _expression(stream, stream.timestamp)
        or (stream.timestamp or stream.timestamp_attribute or "").casefold(),
        "interval": policy.grid.label,
        "window": policy.window,
        "latency": policy.latency,
        "timezone": policy.grid.timezone,
        "day_start": policy.grid.day_start,
        "week_start": policy.grid.anchor - policy.grid.day_start,
        "year_start": policy.grid.first_month,
    }


def changed_meaning(
    old: StreamConfig, new: StreamConfig, stored: Iterable[Metric] = ()
) -> list[str]:
    """Return the changed settings that would give an existing series a second meaning.

    Metrics may come and go, as long as each name keeps the meaning that it has among the `stored`
    ones, dropped or not. `path` and `connection` may change, since data moves without changing.
    """
    before, after = _meaning(old), _meaning(new)
    changed = [key for key in before if before[key] != after[key]]
    if old.timestamp_format not in (None, new.timestamp_format):
        changed.append("timestamp_format")
    if old.zone_of_naive_values not in (None, new.zone_of_naive_values):
        changed.append("timestamp_timezone")
    kept = (name for name in new.dimensions if name in old.dimensions)
    changed += [f"columns.{n}" for n in kept if _expression(old, n) != _expression(new, n)]
    was = {metric.name: metric.meaning for metric in (*stored, *old.parsed_metrics)}
    redefined = [m.name for m in new.parsed_metrics if was.get(m.name, m.meaning) != m.meaning]
    if redefined and old.approximate != new.approximate:
        changed.append("approximate")
    return [*changed, *(f"{_METRIC}{name}" for name in redefined)]


def check_change(
    old: StreamConfig, new: StreamConfig, stored: Iterable[Metric] = (), *, hard_reset: bool
) -> None:
    """Raise unless the points stored under `old` can stand beside those of `new`."""
    name, before, after = new.name, bucketing(old), bucketing(new)
    if moved := [key for key in before if before[key] != after[key]]:
        raise ConfigError(
            f"{name}: {moved[0]} changed, but a stream's bucketing is fixed once it has points. "
            f"Start a new stream under another name, or run `tidegate drop {name}`."
        )
    changed = changed_meaning(old, new, stored)
    if new.can.read_again and set(old.dimensions) < set(new.dimensions):
        # Every series gets another name, so none has two meanings.
        changed.remove("dimensions")
    if changed and changed[0].startswith(_METRIC) and not (hard_reset and new.can.read_again):
        reset = f", or run `tidegate retry {name} --hard-reset` to read everything again"
        raise ConfigError(
            f"{name}: {changed[0]} changed, which would mix two meanings in one series. "
            f"Give it another name{reset if new.can.read_again else ''}."
        )
    if changed and not new.can.read_again:
        raise ConfigError(
            f"{name}: {changed[0]} changed, which would mix two meanings in one series, and "
            f"{new.why_read_once}. Start a new stream under another name, "
            f"or run `tidegate drop {name}`."
        )
    if changed and not hard_reset:
        raise ConfigError(
            f"{name}: {changed[0]} changed, which would mix two meanings in one series. "
            f"Run `tidegate retry {name} --hard-reset` to read everything again, or change it back."
        )


def _expression(stream: StreamConfig, column: str | None) -> str | None:
    return canonical(stream.computed.expression(column))


def _identity(stream: StreamConfig, column: str | None) -> str:
    return _expression(stream, column) or (column or "").casefold()


def added_settings(old: StreamConfig, new: StreamConfig) -> list[str]:
    """Name what gives the stream more series. A column that `*` has come to stand for is not."""
    if old.columns_found is not None and new.has_wildcard:
        new = new.changed(**{COLUMNS_FOUND: old.columns_found})
    added = [name for name in new.metrics if name not in old.metrics]
    added += [f"the dimension {name}" for name in new.dimensions if name not in old.dimensions]
    return added + ["totals"] * bool(new.levels and not old.levels)


def _meaning(stream: StreamConfig) -> dict[str, object]:
    return {
        "where": canonical(stream.condition),
        "dimensions": sorted(stream.dimensions),
        "table": stream.table,
        "query": canonical(stream.query),
        "files": stream.files,
        "unique_key": sorted(_identity(stream, name) for name in stream.unique_key),
        # By itself it only finds changes. With a key, it chooses the rows that count.
        "updated_column": _identity(stream, stream.updated_column if stream.unique_key else None),
        "null_values": None if stream.null_values is None else set(stream.null_values),
        "session_timezone": stream.session_timezone or "UTC",
    }
