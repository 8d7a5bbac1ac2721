"""Smart assertions: streams that are declared from Python, in the shape of DataHub's SDK."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from os import PathLike
from typing import Any

from pydantic import BaseModel, ConfigDict, field_validator

from tidegate.client import arguments, check_arguments, datasets
from tidegate.client.enrol import check_stored, preflight
from tidegate.client.project import Project
from tidegate.config import changes
from tidegate.config.checks import AUTO, FRESHNESS, NEW_VALUES, SCHEMA
from tidegate.config.fields import keys_of
from tidegate.config.file import parse_stream
from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError, SourceError, suggest
from tidegate.metrics import Metric
from tidegate.sources import open_source
from tidegate.store import JobState, StreamRecord, jobs, ledger, registry, streams

# The arguments decide these, so they cannot also be given as stream settings.
_DECIDED = {
    *("name", "query", "subscription", "topic", "timestamp_attribute", "metrics"),
    *("timestamp", "interval", "timezone", "history_start"),
}
_ARGUMENTS = (
    *("dataset_urn", "urn", "detection_mechanism", "sensitivity", "time_bucketing_strategy"),
    *("backfill_config", "exclusion_windows", "training_data_lookback_days", "updated_by"),
    "skip_dataset_exists_check",
)
# DataHub's keywords that have no meaning here, and so take only None.
_NOT_OFFERED = {
    "schedule": "A bucket is read when it is due: see bucket_interval, and the setting delay.",
    "incident_behavior": "Anomalies go to a webhook sink.",
}
_IN_THEIR_PLACE = {
    **_NOT_OFFERED,
    **dict.fromkeys(("timestamp", "interval", "timezone"), "It goes in time_bucketing_strategy."),
    "history_start": "Give backfill_config.",
}

_log = logging.getLogger(__name__)


class BackfillConfig(BaseModel):
    """Where an assertion's history starts."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    backfill_start_date_ms: int | datetime | str | timedelta
    """Epoch milliseconds, or a datetime. One with no zone is local to the assertion's buckets.

    A `timedelta`, or text such as `"180d"`, counts back from the assertion's creation.
    """

    @field_validator("backfill_start_date_ms", mode="before")
    @classmethod
    def _readable(cls, value: object) -> int | datetime | str:
        start = arguments.start_of(value)
        if isinstance(start, str) or start.tzinfo is None:
            return start
        return value if isinstance(value, int) else int(start.timestamp() * 1000)


@dataclass(frozen=True)
class Assertion:
    """An assertion as a sync left it."""

    stream: str
    """Its name in commands, and in the client's other methods."""
    urn: str
    display_name: str
    metric: str
    """For a check, its kind: `freshness`, `schema` or `new_values`."""
    sensitivity: str
    tags: tuple[str, ...]
    enabled: bool
    backfill_state: JobState | None
    """None if it has no history to read."""


@dataclass(frozen=True)
class _Check:
    """What makes an assertion a check."""

    kind: str
    title: str
    asked: Mapping[str, Any]
    """The keys of `checks` that the arguments set."""
    time_column: object = None

    def over(self, kept: Mapping[str, Any]) -> dict[str, Any]:
        merged = {**kept, **self.asked}
        if self.kind == SCHEMA:
            merged[SCHEMA] = {**kept.get(SCHEMA, {}), **self.asked[SCHEMA]}
        elif self.kind not in merged:
            raise ConfigError("lookback_window is required.")
        return merged


class Assertions:
    """`client.assertions`. A sync creates the assertion, or updates the arguments that it is given.

    Further keywords are stream settings, such as `timestamp_timezone`, `delay` or `max_lookback`.
    """

    def __init__(self, project: Project) -> None:
        self._project = project

    def sync_smart_volume_assertion(
        self,
        *,
        dataset_urn: object = None,
        connection: str | None = None,
        table: str | None = None,
        path: str | PathLike[str] | None = None,
        urn: object = None,
        display_name: str | None = None,
        detection_mechanism: object = None,
        sensitivity: object = None,
        time_bucketing_strategy: object = None,
        backfill_config: object = None,
        tags: object = None,
        enabled: bool | None = None,
        exclusion_windows: object = None,
        training_data_lookback_days: int | None = None,
        updated_by: object = None,
        skip_dataset_exists_check: bool | None = None,
        **settings: object,
    ) -> Assertion:
        """Watch the number of rows in each bucket."""
        detect = _detect(settings, sensitivity, exclusion_windows, training_data_lookback_days)
        return self._sync(
            datasets.source_settings(self._project.site, dataset_urn, connection, table, path),
            "row_count",
            urn,
            _asked(settings, display_name, detection_mechanism, detect, tags, enabled),
            time_bucketing_strategy,
            backfill_config,
            updated_by,
            skip_dataset_exists_check,
        )

    def sync_smart_column_metric_assertion(
        self,
        *,
        column_name: str | None = None,
        metric_type: object = None,
        dataset_urn: object = None,
        connection: str | None = None,
        table: str | None = None,
        path: str | PathLike[str] | None = None,
        urn: object = None,
        display_name: str | None = None,
        detection_mechanism: object = None,
        sensitivity: object = None,
        time_bucketing_strategy: object = None,
        backfill_config: object = None,
        tags: object = None,
        enabled: bool | None = None,
        exclusion_windows: object = None,
        training_data_lookback_days: int | None = None,
        updated_by: object = None,
        skip_dataset_exists_check: bool | None = None,
        **settings: object,
    ) -> Assertion:
        """Watch one metric of a column, such as its `null_count`, in each bucket.

        With the `urn` of an assertion that exists, its column and its metric may be left out.
        """
        detect = _detect(settings, sensitivity, exclusion_windows, training_data_lookback_days)
        if urn is not None and (column_name is None or metric_type is None):
            column_name, metric_type = _completed(self._project, urn, column_name, metric_type)
        return self._sync(
            datasets.source_settings(self._project.site, dataset_urn, connection, table, path),
            arguments.column_metric(column_name, metric_type),
            urn,
            _asked(settings, display_name, detection_mechanism, detect, tags, enabled),
            time_bucketing_strategy,
            backfill_config,
            updated_by,
            skip_dataset_exists_check,
        )

    def sync_freshness_assertion(
        self,
        *,
        lookback_window: object = None,
        freshness_schedule_check_type: object = None,
        detection_mechanism: object = None,
        dataset_urn: object = None,
        connection: str | None = None,
        table: str | None = None,
        path: str | PathLike[str] | None = None,
        urn: object = None,
        display_name: str | None = None,
        tags: object = None,
        enabled: bool | None = None,
        time_bucketing_strategy: object = None,
        backfill_config: object = None,
        updated_by: object = None,
        skip_dataset_exists_check: bool | None = None,
        **settings: object,
    ) -> Assertion:
        """Fail while the newest row is older than `lookback_window`."""
        asked = check_arguments.freshness(lookback_window, freshness_schedule_check_type)
        column = check_arguments.time_column(detection_mechanism)
        return self._sync(
            datasets.source_settings(self._project.site, dataset_urn, connection, table, path),
            "row_count",
            urn,
            _asked(settings, display_name, detection_mechanism, None, tags, enabled),
            time_bucketing_strategy,
            backfill_config,
            updated_by,
            skip_dataset_exists_check,
            _Check(FRESHNESS, check_title(FRESHNESS), asked, column),
        )

    def sync_smart_freshness_assertion(
        self,
        *,
        sensitivity: object = None,
        detection_mechanism: object = None,
        dataset_urn: object = None,
        connection: str | None = None,
        table: str | None = None,
        path: str | PathLike[str] | None = None,
        urn: object = None,
        display_name: str | None = None,
        tags: object = None,
        enabled: bool | None = None,
        time_bucketing_strategy: object = None,
        backfill_config: object = None,
        updated_by: object = None,
        skip_dataset_exists_check: bool | None = None,
        **settings: object,
    ) -> Assertion:
        """Fail while the newest row is older than is usual."""
        asked: dict[str, str] = {FRESHNESS: AUTO}
        if sensitivity is not None:
            asked["sensitivity"] = arguments.sensitivity(sensitivity)
        column = check_arguments.time_column(detection_mechanism)
        return self._sync(
            datasets.source_settings(self._project.site, dataset_urn, connection, table, path),
            "row_count",
            urn,
            _asked(settings, display_name, detection_mechanism, None, tags, enabled),
            time_bucketing_strategy,
            backfill_config,
            updated_by,
            skip_dataset_exists_check,
            _Check(FRESHNESS, check_title(FRESHNESS, learns=True), asked, column),
        )

    def sync_schema_assertion(
        self,
        *,
        fields: object = None,
        compatibility: object = None,
        dataset_urn: object = None,
        connection: str | None = None,
        table: str | None = None,
        path: str | PathLike[str] | None = None,
        urn: object = None,
        display_name: str | None = None,
        tags: object = None,
        enabled: bool | None = None,
        time_bucketing_strategy: object = None,
        backfill_config: object = None,
        updated_by: object = None,
        skip_dataset_exists_check: bool | None = None,
        **settings: object,
    ) -> Assertion:
        """Fail while the columns differ from `fields`, or else from what they are now."""
        asked = {SCHEMA: check_arguments.schema(fields, compatibility)}
        return self._sync(
            datasets.source_settings(self._project.site, dataset_urn, connection, table, path),
            "row_count",
            urn,
            _asked(settings, display_name, None, None, tags, enabled),
            time_bucketing_strategy,
            backfill_config,
            updated_by,
            skip_dataset_exists_check,
            _Check(SCHEMA, check_title(SCHEMA), asked),
        )

    def sync_new_values_assertion(
        self,
        *,
        column_name: str,
        dataset_urn: object = None,
        connection: str | None = None,
        table: str | None = None,
        path: str | PathLike[str] | None = None,
        urn: object = None,
        display_name: str | None = None,
        tags: object = None,
        enabled: bool | None = None,
        time_bucketing_strategy: object = None,
        backfill_config: object = None,
        updated_by: object = None,
        skip_dataset_exists_check: bool | None = None,
        **settings: object,
    ) -> Assertion:
        """Fail once a column has a value that was not seen before."""
        settings = {"dimensions": [column_name], **settings}
        return self._sync(
            datasets.source_settings(self._project.site, dataset_urn, connection, table, path),
            "row_count",
            urn,
            _asked(settings, display_name, None, None, tags, enabled),
            time_bucketing_strategy,
            backfill_config,
            updated_by,
            skip_dataset_exists_check,
            _Check(
                NEW_VALUES, check_title(NEW_VALUES, column=column_name), {NEW_VALUES: [column_name]}
            ),
        )

    def _sync(
        self,
        source: dict[str, str],
        metric: str,
        urn: object,
        asked: dict[str, Any],
        strategy: object,
        backfill_config: object,
        updated_by: object,
        skip_check: bool | None,
        check: _Check | None = None,
    ) -> Assertion:
        project, title = self._project, check.title if check else metric
        name = datasets.stream_name(source, title) if urn is None else datasets.stream_of(urn)
        record = _own_record(project, name, source, metric, check)
        if backfill_config is not None:
            if strategy is None and record is None and not (check or asked.get("snapshot")):
                raise ConfigError("backfill_config needs a time_bucketing_strategy.")
            asked["history_start"] = arguments.history_start(backfill_config)
        if strategy is not None:
            asked |= arguments.bucketing(
                strategy, snapshot=asked.get("snapshot", record and record.config.snapshot)
            )
            if check and check.time_column not in (None, asked.get("timestamp")):
                raise ConfigError(
                    "detection_mechanism and time_bucketing_strategy name two columns."
                )
        elif check and check.time_column:
            asked |= {"timestamp": check.time_column} | ({} if record else {"interval": "1d"})
        elif record is None and (asked.get("snapshot") or _is_timeless(source, check)):
            asked |= {"snapshot": True, "interval": "1d"}
        elif record is None:
            if skip_check and "table" in source:
                raise ConfigError(
                    "skip_dataset_exists_check needs a time_bucketing_strategy: without one, "
                    "the table is asked for its time column."
                )
            asked |= _daily_buckets(project, source)

        what = "volume" if Metric.parse(metric).formula.is_volume and not check else title
        kept = record.config.definition() if record else {}
        if record and not record.config.can.history:
            # Or else nothing but a drop would be rid of its rejected job.
            kept.pop("history_start", None)
        settings = {"display_name": f"{datasets.short_name(source)} {what}", **kept, **asked}
        settings |= {**source, "metrics": [metric]}
        if check:
            settings = {
                "allow_empty": True,
                **settings,
                "checks": check.over(kept.get("checks", {})),
            }
        else:
            settings["detect"] = {**kept.get("detect", {}), **asked["detect"]}
        # None clears a setting.
        stream = parse_stream(project.site, name, _given(settings))
        stream = as_check(stream) if check else stream
        if record:
            _check_bucketing(project, record, stream)
        record = save(project, stream, skip_check=skip_check)
        if updated_by is not None:
            _log.info("%s: synced by %s.", name, updated_by)
        return _described(project, record, datasets.monitor_urn(name) if urn is None else str(urn))


def check_title(kind: str, *, learns: bool = False, column: str = "") -> str:
    """Name a check. This is part of its stream's name, so it must never change."""
    if kind == NEW_VALUES:
        return f"new values of {column}"
    return "smart freshness" if kind == FRESHNESS and learns else kind


def as_check(stream: StreamConfig) -> StreamConfig:
    can = stream.can.model_copy(update={"history": False, "only_checks": True})
    return stream.model_copy(update={"can": can})


def save(project: Project, stream: StreamConfig, *, skip_check: bool | None = None) -> StreamRecord:
    """Store a stream that the file does not define. A refused one leaves nothing behind.

    Its source is checked if it can be reached. `skip_check` has it never asked, or, if False,
    demands an answer.
    """
    if skip_check is None:
        preflight(project, stream)
    else:
        check_stored(project, stream)
        if not skip_check:
            _require_source(project, stream)
    store, now = project.store(create=True), project.clock.now()
    record = registry.sync(store, stream, "api", now)
    if stream.checks.columns and not skip_check:
        from tidegate.steps import checks

        checks.run(
            project.site, store, record, checks.unnoted(store, [record]).get(record.id, ()), now
        )
    return record


def _require_source(project: Project, stream: StreamConfig) -> None:
    try:
        with open_source(project.site, stream) as source:
            source.check()
    except SourceError as error:
        raise ConfigError(
            f"{error} To sync all the same, give skip_dataset_exists_check=True."
        ) from None


def _given(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}


def _asked(
    settings: Mapping[str, Any],
    display_name: str | None,
    detection_mechanism: object,
    detect: Mapping[str, Any] | None,
    tags: object,
    enabled: bool | None,
) -> dict[str, Any]:
    """Return the stream settings that these arguments set. A check has no `detect`."""
    if detect is None and (other := {"checks", "detect"}.intersection(settings)):
        raise ConfigError(f"An assertion that is a check takes no {other.pop()}.")
    settings = {k: v for k, v in settings.items() if v is not None or k not in _NOT_OFFERED}
    allowed = [key for key in keys_of(StreamConfig) if key not in _DECIDED]
    if unknown := [key for key in settings if key not in allowed]:
        key = unknown[0]
        hint = _IN_THEIR_PLACE.get(key) or suggest(key, [*_ARGUMENTS, *allowed]).strip()
        raise ConfigError(f"An assertion takes no {key}. {hint}".strip())
    where = arguments.row_filter(detection_mechanism)
    if where is not None and settings.get("where") not in (None, where):
        raise ConfigError("Give either where or the mechanism's additional_filter, not both.")
    names = None if tags is None else arguments.tag_names(tags)
    named = {"display_name": display_name, "tags": names, "enabled": enabled, "where": where}
    return {**settings, **_given(named), "detect": detect}


def _detect(
    settings: Mapping[str, Any], sensitivity: object, windows: object, days: object
) -> dict[str, Any]:
    """Return the keys of `detect` that these arguments set."""
    detect = {} if settings.get("detect") is None else settings["detect"]
    if not isinstance(detect, Mapping):
        raise ConfigError("detect takes keys and values: an assertion always detects anomalies.")
    detect = dict(detect)
    if sensitivity is not None:
        detect["sensitivity"] = arguments.sensitivity(sensitivity)
    for keyword, value, key, read in (
        ("exclusion_windows", windows, "exclude", arguments.exclusions),
        ("training_data_lookback_days", days, "training_lookback", arguments.training_lookback),
    ):
        if value is not None:
            if key in detect:
                raise ConfigError(f"Give either {keyword} or detect's {key}, not both.")
            detect[key] = read(value)
    return detect


def _completed(
    project: Project, urn: object, column_name: str | None, metric_type: object
) -> tuple[str | None, object]:
    """Take whichever is None from the stored assertion."""
    name = datasets.stream_of(urn)
    record = streams.named(project.store(), name)
    if record is None or (metric := record.config.parsed_metrics[0]).column is None:
        raise ConfigError(f"{name} is no column assertion yet. Give column_name and metric_type.")
    if metric.others and column_name is None:
        raise ConfigError(
            f"{name} measures several columns, and an assertion one. Give column_name."
        )
    return (
        metric.column if column_name is None else column_name,
        metric.function if metric_type is None else metric_type,
    )


def _own_record(
    project: Project, name: str, source: Mapping[str, str], metric: str, check: _Check | None
) -> StreamRecord | None:
    """Return the assertion's stream, if it exists. Refuse to take over any other."""
    project.reload()
    if name in project.config.streams:
        raise ConfigError(f"{name} is defined in {project.config.files[name]}. Change it there.")
    if (record := streams.named(project.store(), name)) is None:
        return None
    stored = record.config
    watched = tuple(stored.checks.by_kind) if stored.can.only_checks else stored.metrics
    same = watched == (check.kind if check else metric,) and stored.table == source.get("table")
    if record.origin != "api" or not same:
        raise ConfigError(
            f"{name} is another stream: {', '.join(watched)} of "
            f"{stored.table or stored.path or 'a query'}. Give another urn, or drop it first."
        )
    return record


def _is_timeless(source: Mapping[str, str], check: _Check | None) -> bool:
    """Whether a check that was given no buckets takes snapshots. It needs no time column then."""
    return check is not None and check.kind != FRESHNESS and not _has_days(source.get("path", ""))


def _has_days(path: str) -> bool:
    return "%d" in path or "%j" in path


def _daily_buckets(project: Project, source: Mapping[str, str]) -> dict[str, Any]:
    """Bucket by day where there is no doubt about which time is meant."""
    needed = "Give a time_bucketing_strategy"
    if "path" in source:
        if not _has_days(source["path"]):
            raise ConfigError(f"{needed}: the path has no date codes to bucket by.")
        return {"interval": "1d"}
    from tidegate.sources.sql.catalog import describe_table
    from tidegate.values.columns import TIMES

    table = source["table"]
    found = describe_table(project.site.connection(source["connection"]), table, span=False)
    times = [column.name for column in found.columns if column.kind in TIMES]
    if len(times) != 1:
        which = f"several time columns: {', '.join(times)}" if times else "no date or time column"
        raise ConfigError(f"{needed}: {table} has {which}.")
    _log.warning("%s: with no time_bucketing_strategy, buckets are UTC days of %s.", table, *times)
    return {"timestamp": times[0], "interval": "1d"}


def _check_bucketing(project: Project, record: StreamRecord, stream: StreamConfig) -> None:
    """The store has the same rule, but its advice to rename is of no use to an assertion."""
    before, after = changes.bucketing(record.config), changes.bucketing(stream)
    if not (moved := [key for key in before if before[key] != after[key]]):
        return
    second = f"For a second assertion beside it, give urn='{datasets.monitor_urn('NEW_NAME')}'."
    if not ledger.is_empty(project.store(), record.id):
        raise ConfigError(
            f"{record.name}: {moved[0]} changed, but bucketing is fixed once there are points. "
            f"{second} To start again, run `tidegate drop {record.name}`."
        )
    _log.warning("%s: the new bucketing replaces the earlier one. %s", record.name, second)


def _described(project: Project, record: StreamRecord, urn: str) -> Assertion:
    stream, job = record.config, jobs.get(project.store(), record.id)
    if job and job.state is JobState.REJECTED:
        _log.warning("%s: backfill REJECTED: %s", record.name, job.error)
    return Assertion(
        record.name,
        urn,
        stream.display_name or record.name,
        next(iter(stream.checks.by_kind)) if stream.can.only_checks else stream.metrics[0],
        (stream.detect or stream.checks).sensitivity,
        stream.tags,
        stream.enabled,
        job.state if job else None,
    )
