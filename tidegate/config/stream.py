"""One stream's settings."""

import re
from datetime import datetime
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from tidegate.config.business_days import Month, TimeOfDay
from tidegate.config.checks import Checks
from tidegate.config.completeness import CompleteWhen
from tidegate.config.computed import Computed
from tidegate.config.detect import DetectConfig, Mutes
from tidegate.config.fields import (
    AnyLength,
    Bytes,
    Duration,
    Durations,
    Moment,
    PositiveLength,
    Settings,
    Start,
    Text,
    Texts,
    Zone,
    escape,
    is_url,
    locate,
    validate,
)
from tidegate.config.metrics import (
    Entries,
    check_timeless,
    for_columns,
    own_rules,
    resolve,
    rules_of,
    with_expressions,
)
from tidegate.config.months import check_months
from tidegate.config.snapshots import NOT_FOR_SNAPSHOTS
from tidegate.errors import ConfigError
from tidegate.metrics import Metric, measured
from tidegate.rules.durations import (
    DAY,
    HOUR,
    WEEK,
    Months,
    format_clock,
    format_length,
    parse_length,
)
from tidegate.rules.early import first_kept
from tidegate.rules.grid import MONTHS, Grid, seconds_in
from tidegate.rules.history import History
from tidegate.rules.levels import MARK, Level, levels_of
from tidegate.rules.policy import Fill, OnNewerData, Policy
from tidegate.values.columns import Column, LocalTime

Positive = Annotated[Duration, Field(gt=0)]
# YAML reads an expression such as 1.5 as a number.
Expression = Annotated[
    Text,
    BeforeValidator(
        lambda v: str(v) if isinstance(v, float | bool) else v,
        json_schema_input_type=str | float | bool,
    ),
]
Weekday = Literal["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]

_NAME = re.compile(r"\w[\w.-]{0,127}")
_DATE_CODE = re.compile(r"%-?[YymbBdjHMSFT]")
FILE_ONLY = ("format", "encoding", "delimiter", "decimal", "header_line")
_MOST_OVERLAP = 1000


class Capabilities(Settings):
    """What a kind of source can do. What else it can, its `Source` says by answering."""

    poll: bool = True
    """Whether it can be asked for rows."""
    history: bool = True
    read_again: bool = True
    messages: bool = False
    """Whether its rows come one after another, so that the store keeps open buckets' totals."""
    pushed: bool = False
    """Whether a streaming job on Dataflow has its rows pushed to it, and need not ask."""
    expires: bool = False
    """Whether it forgets old rows by itself, so that fewer rows are no correction."""
    only_checks: bool = False
    """Whether it stands for an assertion that is a check, and so has no history."""
    files: bool = False
    """Whether a connection's rows are in files, which are read as those of a `path` are."""

    @property
    def forgets_messages(self) -> bool:
        """Whether a message that was taken is gone from the source."""
        return self.messages and not self.read_again


PUSHED = Capabilities.model_construct(
    poll=False, history=False, read_again=False, messages=True, pushed=True
)
SNAPSHOTS = Capabilities.model_construct(history=False, read_again=False)
CAN = "_can"
"""The key under which a stored stream has its source's capabilities. No file sets it."""
COLUMNS_FOUND = "_columns"
"""The key under which it has the columns that `*` stands for. No file sets that either."""


class StreamConfig(Settings):
    """See docs/configuration.md for what each setting means."""

    name: str
    display_name: Text | None = None
    tags: Texts = ()
    enabled: bool = True

    can: Capabilities = Field(default=Capabilities.model_construct(), alias="_can")
    connection: Text | None = None
    table: Text | None = None
    query: Text | None = None
    subscription: Text | None = None
    topic: Text | None = None
    path: Text | None = None
    """A glob with strftime date codes, where `%%` is a percent sign."""
    files: Literal["all", "latest", "last_dump"] = "all"
    format: Text | dict[str, Any] | None = None
    """A format's type, or its `type` and its own settings."""
    encoding: Text | None = None
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    decimal: Literal[".", ","] | None = None
    header_line: Annotated[int, Field(ge=1)] | None = None
    null_values: tuple[Annotated[str, Field(coerce_numbers_to_str=True)], ...] | None = None
    session_timezone: Zone | None = None
    columns: Annotated[dict[Text, Expression], Field(max_length=100)] | None = None
    where: Text | None = None

    snapshot: bool = False
    timestamp: Text | None = None
    timestamp_attribute: Text | None = None
    timestamp_format: Text | None = None
    timestamp_timezone: Zone | None = None
    arrival_column: Text | None = None
    unique_key: Annotated[Texts, Field(max_length=32)] = ()
    updated_column: Text | None = None
    updated_overlap: Duration = HOUR
    dimensions: Annotated[Texts, Field(max_length=32)] = ()
    totals: bool = False
    listed_metrics: Entries = Field(default=("row_count",), alias="metrics")
    approximate: bool = False
    columns_found: tuple[str, ...] | None = Field(default=None, alias="_columns")

    interval: str
    timezone: Zone = "UTC"
    day_start: TimeOfDay = 0
    week_start: Weekday = "monday"
    year_start: Month = 1
    window: PositiveLength | None = None
    latency: AnyLength = 0
    delay: Duration = 0
    early: Annotated[Durations, Field(max_length=20)] = ()
    backfill_policy: Annotated[int, Field(ge=0, le=10_000)] = 0
    on_newer_data: OnNewerData = "hold"
    fill: Fill = "none"
    allow_empty: bool = False
    wave: Positive = 10
    wait: Positive | None = None
    max_wait: Positive | None = None
    complete_when: CompleteWhen | None = None

    backfill: bool = True
    history_start: Start | None = None
    history_end: Moment | None = None
    max_lookback: PositiveLength | None = None
    chunk: PositiveLength = 28 * DAY

    max_bytes: Annotated[Bytes, Field(gt=0)] = Field(default=10**12)  # type: ignore[assignment]
    max_rejected: Annotated[float, Field(ge=0, le=1)] = 0.01
    max_series: Annotated[int, Field(ge=1)] = 100_000
    max_concurrent_queries: Annotated[int, Field(ge=1, le=64)] = 1

    detect: DetectConfig | None = None
    mute: Mutes = ()
    checks: Checks = Checks.model_construct()
    recheck: Annotated[Durations, Field(max_length=20)] = ()
    repair: bool = False
    retention: PositiveLength | None = None

    @cached_property
    def policy(self) -> Policy:
        grid = self._grid()
        return Policy(
            grid,
            window=None if grid.divide(self.window or 0) == (1, 0) else self.window,
            latency=self.latency,
            delay=self.delay,
            backfill_policy=self.backfill_policy,
            on_newer_data=self.on_newer_data,
            fill=self.fill,
            wave=self.wave,
            wait=self.wait,
            max_wait=self.max_wait,
        )

    def _grid(self) -> Grid:
        week_start = self.week_start if self.interval.endswith("w") else None
        length = parse_length(self.interval)
        return Grid.of(length, self.timezone, week_start, self.day_start, self.year_start)

    @property
    def due_age(self) -> int:
        """How long after its end a bucket is usually due."""
        return self.delay + seconds_in(self.latency)

    @property
    def ages(self) -> list[int]:
        """The ages at which a bucket is read, in order. Its value at the last one is final."""
        rechecks = (age for age in self.recheck if age > self.due_age)
        return sorted({*self.early, self.due_age, *rechecks})

    @cached_property
    def own_early_ages(self) -> tuple[int, ...]:
        """Those of `early` at which neither the poll nor a recheck reads the bucket anyway."""
        taken = {self.due_age, *(age for age in self.recheck if age > self.due_age)}
        return tuple(age for age in self.early if age not in taken)

    def first_evidence(self, now: float) -> int:
        """Return the oldest bucket whose early reads are kept."""
        return first_kept(self.policy, self.ages[-1], now)

    @property
    def schedule(self) -> str:
        """The grid in words, such as `every 1d in UTC, days from 04:00`."""
        words = [f"every {self.interval} in {self.timezone}"]
        if self.day_start:
            words.append(f"days from {format_clock(self.day_start)}")
        if self.year_start > 1 and self.policy.grid.months > 1:
            words.append(f"years from {MONTHS[self.year_start - 1].title()}")
        return ", ".join(words)

    @cached_property
    def parsed_metrics(self) -> tuple[Metric, ...]:
        """The metrics that have points. A wildcard stays as it is until its columns are found."""
        metrics, columns = resolve(self.listed_metrics), self.columns_found
        if self.columns:
            metrics = [with_expressions(metric, self.computed) for metric in metrics]
        if self.approximate:
            metrics = [metric.approximated() for metric in metrics]
        return tuple(metrics if columns is None else for_columns(metrics, columns))

    @cached_property
    def metrics(self) -> tuple[str, ...]:
        """The names of those."""
        return tuple(metric.name for metric in self.parsed_metrics)

    @cached_property
    def rules(self) -> dict[str, DetectConfig]:
        """The `detect` of each metric that gets a band, by name."""
        return rules_of(self.listed_metrics, self.parsed_metrics, self.detect)

    @property
    def is_scored(self) -> bool:
        """Whether any of its metrics gets a band."""
        return bool(self.rules if own_rules(self.listed_metrics) else self.detect)

    @cached_property
    def measured_metrics(self) -> tuple[Metric, ...]:
        return measured(self.parsed_metrics)

    @cached_property
    def levels(self) -> tuple[Level, ...]:
        """The dimensions that each kind of total keeps. With no dimensions, there is none."""
        return levels_of(self.dimensions) if self.totals else ()

    @cached_property
    def computed(self) -> Computed:
        return Computed(self.columns or {})

    @cached_property
    def condition(self) -> str | None:
        """`where`, with its computed columns written out."""
        return self.where and self.computed.expand(self.where, "where")

    @cached_property
    def breakdowns(self) -> frozenset[frozenset[str]]:
        """For each kind of series that a read gives, the names in its `dimensions`."""
        return frozenset(map(frozenset, [self.dimensions, *((MARK, *own) for own in self.levels)]))

    @cached_property
    def conditions(self) -> dict[str, str]:
        """The `where` of the stream and of each metric, with the first setting that has it."""
        found = {self.condition: "where"} if self.condition else {}
        for metric in self.measured_metrics:
            if metric.where:
                found.setdefault(metric.where, f"metrics.{metric.name}.where")
        return found

    @cached_property
    def has_wildcard(self) -> bool:
        return any(metric.wildcard for metric in resolve(self.listed_metrics))

    def with_columns_of(self, stored: "StreamConfig") -> "StreamConfig":
        """Give settings that are as written the columns that were found for the stored ones."""
        if stored.columns_found is None or self.columns_found or not self.has_wildcard:
            return self
        return self.changed(**{COLUMNS_FOUND: stored.columns_found})

    @property
    def history(self) -> History | None:
        if self.history_start is None:
            return None
        return History(self.history_start, self.history_end, self.max_lookback)

    @property
    def why_read_once(self) -> str:
        """For a stream that cannot be read again."""
        return (
            "a snapshot cannot be taken again" if self.snapshot else "events cannot be read again"
        )

    @property
    def closes_early(self) -> bool:
        return bool(self.delay and self.complete_when and self.complete_when.close_early)

    @property
    def reads_files(self) -> bool:
        return self.path is not None or self.can.files

    @property
    def has_date_codes(self) -> bool:
        return bool(_DATE_CODE.search((self.path or "").replace("%%", "")))

    @property
    def zone_of_naive_values(self) -> str | None:
        """The zone of timestamps that carry none, or None if the user has yet to name it."""
        return self.timestamp_timezone or ("UTC" if self.timezone == "UTC" else None)

    def dimension_named(self, name: str) -> str | None:
        alike = (each for each in self.dimensions if each.casefold() == name.casefold())
        return name if name in self.dimensions else next(alike, None)

    def zone_of(self, column: Column) -> LocalTime:
        """Return whose clock or calendar a column of times follows."""
        if column.kind == "date":
            # A row's date is its business day. That of a load or of a change is the calendar's.
            loads = {(name or "").casefold() for name in (self.arrival_column, self.updated_column)}
            is_load = column.name.strip().casefold() in loads - {(self.timestamp or "").casefold()}
            return LocalTime(self.timezone, 0 if is_load else self.day_start)
        if column.kind != "naive":
            return LocalTime()
        if self.zone_of_naive_values is None:
            raise ConfigError(
                f"The times in {column.name!r} carry no zone. Set timestamp_timezone to the zone "
                f"they were written in, such as UTC or {self.timezone}."
            )
        return LocalTime(self.zone_of_naive_values)

    def changed(self, **changes: object) -> "StreamConfig":
        """Return a validated copy. Unlike `model_copy`, it does not keep the cached policy."""
        return validate(StreamConfig, {**self.definition(), **changes}, f"streams.{self.name}")

    def definition(self) -> dict[str, Any]:
        """Return the settings as JSON values, as the store keeps them."""
        return self.model_dump(mode="json", exclude_defaults=True, by_alias=True)

    @model_validator(mode="before")
    @classmethod
    def _spellings(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        data = dict(data)
        if "lagging_policy" in data:
            policy = data.pop("lagging_policy")
            if data.setdefault("backfill_policy", policy) != policy:
                raise ConfigError("lagging_policy is another name for backfill_policy: give one.")
        if isinstance(data.get("backfill_policy"), bool):
            raise ConfigError("backfill_policy is a number of intervals, such as 3.")
        if isinstance(data.get("detect"), bool):
            data["detect"] = {} if data["detect"] else None
        if data.get("checks", {}) is None:
            del data["checks"]
        if isinstance(data.get("week_start"), str):
            data["week_start"] = data["week_start"].lower()
        if "null_values" in data:
            given = data["null_values"]
            if isinstance(given, list | tuple):
                # YAML reads a bare null, NULL and ~ alike, so the spelling is lost.
                if None in given:
                    raise ConfigError("null_values: put each value in quotes, such as 'NULL'.")
            elif given is not None:
                data["null_values"] = [given]
        if data.get("delimiter") in ("tab", "\\t"):
            data["delimiter"] = "\t"
        return data

    @field_validator("name")
    @classmethod
    def _plain_name(cls, name: str) -> str:
        if not _NAME.fullmatch(name):
            raise ConfigError(
                "A stream's name takes up to 128 letters, digits, underscores, dots and hyphens, "
                "and starts with neither of the last two."
            )
        return name

    @field_validator("interval", mode="before")
    @classmethod
    def _one_spelling(cls, value: object) -> str:
        length = parse_length(str(value))
        if not 0 < seconds_in(length) <= 366 * DAY:
            raise ConfigError("An interval runs from 1s to 366d, or from 1mo to 1y.")
        if not isinstance(length, Months) and "w" in str(value).lower() and length % WEEK == 0:
            return f"{length // WEEK}w"
        return format_length(length)

    @field_validator("path")
    @classmethod
    def _absolute(cls, path: str | None, info: ValidationInfo) -> str | None:
        if path is None:
            return None
        if is_url(path) and not re.match(r"file://|(s3|gs)://[^/@]+/", path):
            raise ConfigError("Use a local path, s3://BUCKET/… or gs://BUCKET/….")
        base = (info.context or {}).get("base")
        # The folder's own name is not a pattern.
        return locate(path, base and escape(base))

    @field_validator("columns")
    @classmethod
    def _computable(cls, columns: dict[str, str] | None) -> dict[str, str] | None:
        Computed(columns or {})
        return columns or None

    @field_validator("listed_metrics")
    @classmethod
    def _known_metrics(cls, entries: Entries) -> Entries:
        resolve(entries)
        return entries

    @field_validator("early")
    @classmethod
    def _distinct_ages(cls, ages: tuple[int, ...]) -> tuple[int, ...]:
        if 0 in ages:
            raise ConfigError("Each age must be above 0.")
        if repeated := [age for i, age in enumerate(ages) if age in ages[:i]]:
            raise ConfigError(f"{format_length(repeated[0])} is listed twice.")
        return tuple(sorted(ages))

    @field_validator("dimensions", "unique_key")
    @classmethod
    def _no_repeats(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if repeated := [name for i, name in enumerate(names) if name in names[:i]]:
            raise ConfigError(f"{repeated[0]!r} is listed twice.")
        return names

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        keys = ("path", "table", "query", "subscription", "topic")
        given = [key for key in keys if getattr(self, key)]
        if not given:
            raise ConfigError("Give a path, or a connection with a table or a query.")
        if len(given) > 1:
            raise ConfigError(f"Give either {given[0]} or {given[1]}, not both.")
        if self.path and self.connection:
            raise ConfigError("A stream with a path takes no connection.")
        if not self.path and not self.connection:
            raise ConfigError(f"{given[0]} needs a connection.")
        if not self.path and (extra := [key for key in FILE_ONLY if getattr(self, key)]):
            raise ConfigError(f"{extra[0]} applies only to a stream with a path.")
        if self.null_values is not None and (self.table or self.query):
            raise ConfigError("null_values applies only to files and events.")
        if self.files != "all" and not self.path:
            raise ConfigError("files applies only to a stream with a path.")
        if self.timestamp_attribute and not (self.subscription or self.topic):
            raise ConfigError("timestamp_attribute applies only to a subscription or a topic.")
        is_timed = self.timestamp or self.has_date_codes or self.subscription or self.topic
        if not (is_timed or self.snapshot):
            unless = ", unless the path has date codes such as %Y-%m-%d" if self.path else ""
            raise ConfigError(
                f"timestamp is required{unless}. To measure all rows, set snapshot: true."
            )
        return self

    @model_validator(mode="after")
    def _fits_a_snapshot(self) -> Self:
        if not self.snapshot:
            return self
        if self.subscription or self.topic:
            raise ConfigError("snapshot applies only to a table, a query or files.")
        if self.has_date_codes:
            raise ConfigError(
                "A snapshot takes no date codes in its path: it measures every file. Write * in "
                "their place, or leave out snapshot to have the files' dates for buckets."
            )
        if self.checks.freshness:
            raise ConfigError("A snapshot takes no checks.freshness: its rows have no time.")
        for key, why in NOT_FOR_SNAPSHOTS.items():
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ConfigError(f"A snapshot takes no {key}: {why}.")
        if self.updated_column and not self.unique_key:
            raise ConfigError(
                "updated_column needs unique_key in a snapshot, which is not read again."
            )
        if self.updated_overlap != HOUR:
            raise ConfigError("A snapshot takes no updated_overlap: it is not read again.")
        return self

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        grid = self._grid()
        own = self.rules.values() if own_rules(self.listed_metrics) else ()
        check_months(grid, self.window, self.latency, filter(None, [self.detect, *own]))
        if self.columns:
            # Writing them out in each condition may fail.
            _ = self.conditions
        if self.snapshot or (self.path and not self.timestamp):
            check_timeless(self.measured_metrics, snapshot=self.snapshot)
        if self.max_wait and not self.wait:
            raise ConfigError("max_wait needs wait.")
        if self.repair and not (self.recheck or self.updated_column):
            raise ConfigError("repair needs recheck, such as recheck: [1h, 1d], or updated_column.")
        if self.updated_overlap != HOUR and not self.updated_column:
            raise ConfigError("updated_overlap needs updated_column.")
        if 0 in self.recheck:
            raise ConfigError("Each age in recheck must be above 0.")
        if self.early and self.early[-1] > (final := max([self.due_age, *self.recheck])):
            when = f"{format_length(final)} after its end" if final else "as soon as it ends"
            raise ConfigError(
                f"early has the age {format_length(self.early[-1])}, but a bucket has its last "
                f"read {when}. Remove that age, or give a longer delay or recheck."
            )
        if seconds_in(self.window or 0) > grid.usual(_MOST_OVERLAP):
            raise ConfigError(f"window may be at most {_MOST_OVERLAP} intervals.")
        if grid.usual(self.backfill_policy + 1) > 50 * 366 * DAY:
            raise ConfigError("backfill_policy would wait for more than 50 years.")
        if self.history_end and not self.history_start:
            raise ConfigError("history_end needs history_start.")
        start, end = self.history_start, self.history_end
        if end and not isinstance(start, datetime):
            raise ConfigError("With history_end, history_start must be a date too.")
        if end and isinstance(start, datetime) and grid.instant(end) <= grid.instant(start):
            raise ConfigError("history_end must be after history_start.")
        return self
