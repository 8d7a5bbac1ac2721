"""The columns that a stream needs from its files, and the form in which DuckDB gets them."""

from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError
from tidegate.metrics import Metric
from tidegate.sources.sql.builder import Builder
from tidegate.sources.sql.embedded import DUCKDB
from tidegate.sources.sql.timeline import Timeline
from tidegate.values.columns import Column
from tidegate.values.engine import RELATION
from tidegate.values.times import SECOND
from tidegate.values.where import column_uses

TIME, ARRIVAL = "tg_time", "tg_arrival"


class Projection:
    def __init__(self, stream: StreamConfig) -> None:
        self.stream = stream
        names = [name.lower() for name in stream.dimensions]
        if twin := next((name for name in names if names.count(name) > 1), None):
            raise ConfigError(f"dimensions: {twin!r} is listed twice, but for its letter case.")
        self.numbers: dict[str, str] = {}
        """The alias of each column that is read as numbers."""
        self.texts: dict[str, str] = {}
        """The alias of each column whose text a metric looks at."""
        self.digits: dict[str, str] = {}
        """The alias of each column of `numbers` whose distinct values are counted, as text."""
        metrics = stream.parsed_metrics
        numeric = {metric.column for metric in metrics if metric.formula.input == "number"}
        self.metrics = [self._aliased(metric, metric.column in numeric) for metric in metrics]
        """Each metric, with its column's alias in place of the column."""

    @cached_property
    def settings(self) -> dict[str, str]:
        """Every column that is needed, with the setting that names it."""
        stream = self.stream
        named = [
            (stream.timestamp, "timestamp"),
            (stream.arrival_column, "arrival_column"),
            *((name, "dimensions") for name in stream.dimensions),
            *((metric.column, metric.name) for metric in stream.parsed_metrics),
            *((name, "where") for name in (column_uses(stream.where) if stream.where else ())),
        ]
        found: dict[str, str] = {}
        for name, setting in named:
            if name:
                found.setdefault(name, setting)
        return found

    @cached_property
    def only_numbers(self) -> set[str]:
        """The columns of which nothing depends on how a number is spelled."""
        stream = self.stream
        others = (stream.timestamp, stream.arrival_column, *stream.dimensions, *self.texts)
        uses = column_uses(stream.where) if stream.where else {}
        return self.numbers.keys() - {*others, *(name for name in uses if uses[name] != "number")}

    @cached_property
    def schema(self) -> pa.Schema:
        """That of the rows which a scan gives. Times are in epoch microseconds."""
        return pa.schema(
            [
                *((name, pa.int64()) for name in (TIME, ARRIVAL)),
                *((name, pa.string()) for name in self._text_columns),
                *((name, pa.float64()) for name in self.numbers.values()),
            ]
        )

    def builder(self, with_arrival: bool) -> Builder:
        """Return the builder of queries over a scan's rows, which have passed `where`."""
        columns = [
            *(Column(name, "text") for name in self._text_columns),
            *(Column(name, "float") for name in self.numbers.values()),
        ]
        time, arrival = (Timeline(name, "integer", per_second=SECOND) for name in (TIME, ARRIVAL))
        arrived = arrival if with_arrival else None
        return Builder(self._unfiltered, DUCKDB, RELATION, columns, time, arrived, self.metrics)

    @property
    def _text_columns(self) -> list[str]:
        return [*self.stream.dimensions, *self.texts.values(), *self.digits.values()]

    @cached_property
    def _unfiltered(self) -> StreamConfig:
        return self.stream.changed(where=None)

    def _aliased(self, metric: Metric, numeric: bool) -> Metric:
        if metric.column is None:
            return metric
        kind, aliases = "number", self.numbers
        if not numeric or metric.formula.input == "text":
            kind, aliases = "text", self.texts
        elif metric.formula.input == "identity":
            kind, aliases = "digits", self.digits
        return replace(metric, column=aliases.setdefault(metric.column, f"tg_{kind}{len(aliases)}"))
