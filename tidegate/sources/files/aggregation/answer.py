"""Runs a read's GROUP BY in DuckDB, over a scan's rows or straight over Parquet files."""

from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice
from typing import Literal

import duckdb
import pyarrow as pa

from tidegate import frames
from tidegate.errors import SourceError
from tidegate.rules.policy import Bucket
from tidegate.sources.files.aggregation.spill import Spill
from tidegate.sources.files.formats.pieces import Rejects
from tidegate.sources.files.scanning.projection import Projection
from tidegate.sources.sql.builder import Builder
from tidegate.values import engine
from tidegate.values.numbers import rounded

Goal = Literal["metrics", "arrivals"]

_PART_ROWS = 250_000
_END_OF_TIME = 250_000_000_000
_ARRIVALS = pa.schema([(name, pa.int64()) for name in ("snap", "arrived", "rows")])


class Answer:
    """What the files gave for some buckets."""

    def __init__(self, projection: Projection, goal: Goal, now: float) -> None:
        self._projection, self.goal, self.now = projection, goal, now
        self.spill = Spill(
            frames.schema(projection.stream.metrics) if goal == "metrics" else _ARRIVALS
        )
        self.rows_by_snap, self.nonfinite = Counter[int](), Counter[int]()
        self.versions: Mapping[int, str] = {}
        self.rows, self.rejects, self.strays = 0, Rejects(), Rejects()

    def add_scanned(
        self,
        batches: Generator[pa.RecordBatch, None, None],
        buckets: Sequence[Bucket],
        places: Counter[str],
    ) -> None:
        """Aggregate the batches as they come. `places` is complete once they have ended."""
        projection = self._projection
        with closing(batches):
            filled = (batch for batch in batches if len(batch))
            start = list(islice(filled, 2))
            if not start:
                return
            builder = projection.builder(
                self.goal == "arrivals" or bool(projection.stream.arrival_column)
            )
            with engine.connect() as connection, _relayed(chain(start, filled)) as relayed:
                rows = pa.RecordBatchReader.from_batches(projection.schema, relayed)
                connection.register(engine.RELATION, rows if len(start) > 1 else rows.read_all())
                self.add(connection, builder, buckets, places)

    def add(
        self,
        connection: duckdb.DuckDBPyConnection,
        builder: Builder,
        buckets: Sequence[Bucket],
        places: Counter[str] | None = None,
    ) -> None:
        if self.goal == "arrivals":
            # `now` hides rows by their arrival column, never by their files' times.
            now = self.now if self._projection.stream.arrival_column else _END_OF_TIME
            query = builder.arrivals(buckets, now)
            self.spill.add(query.arrivals(connection.sql(query.sql).to_arrow_table()))
            return
        query = builder.read(buckets, self.now)
        # In order, so that a chunk is found in few of the spill's parts.
        order = (
            "\nORDER BY tg_bucket"
            if self._projection.stream.dimensions and len(buckets) > 1
            else ""
        )
        for part in connection.sql(query.sql + order).to_arrow_reader(_PART_ROWS):
            result = query.result(pa.Table.from_batches([part]))
            self.spill.add(result.frame if places is None else self._rounded(result.frame, places))
            self.rows_by_snap.update(result.rows)
            self.nonfinite.update(result.nonfinite)

    def _rounded(self, frame: pa.Table, places: Counter[str]) -> pa.Table:
        columns = frame.columns[:3]
        for metric in self._projection.metrics:
            values = frame[metric.name]
            if metric.formula.keeps_places and (digits := places[metric.column or ""]):
                values = pa.array(
                    rounded(frames.values(frame, metric.name), digits), from_pandas=True
                )
            columns.append(values)
        return pa.table(columns, schema=frame.schema)


@contextmanager
def _relayed(batches: Iterator[pa.RecordBatch]) -> Iterator[Iterator[pa.RecordBatch]]:
    """Raise the batches' own error, of which DuckDB would pass on only the text."""
    errors: list[BaseException] = []

    def relay() -> Iterator[pa.RecordBatch]:
        try:
            yield from batches
        except (Exception, KeyboardInterrupt, SystemExit) as error:
            errors.append(error)
            raise

    try:
        yield relay()
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        if not errors:
            raise SourceError(
                f"Could not aggregate the files: {engine.first_line(error)}"
            ) from None
    if errors:
        raise errors[0]
