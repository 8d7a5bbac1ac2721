"""*Partial totals* are a bucket's metrics in a form that can be merged, in any grouping.

They are an Arrow table with a row for each combination of dimension values:

    dimensions     string    as in a frame; null for all the combinations beyond `max_series`
    rows           float64
    <sum:amount>…  float64   one column for each statistic and field that the metrics need

Changing a column's name or meaning takes a new `VERSION`, and a step in `from_bytes`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tidegate import frames
from tidegate.errors import TidegateError
from tidegate.frames import DIMENSIONS, ROWS
from tidegate.metrics import Metric, formulas
from tidegate.metrics.records import Statistic
from tidegate.values.arrays import Floats, Integers, mask
from tidegate.values.numbers import places, rounded

VERSION = 1


class Cells:
    """One field of some rows, as a statistic sees it. The number of a text is its length."""

    def __init__(self, values: pa.Array) -> None:
        self.given, self.ones = mask(pc.is_valid(values)), np.ones(len(values))
        self.places = lambda: places(values, 0)
        sizes = pc.utf8_length(values) if pa.types.is_string(values.type) else values
        numbers = np.asarray(sizes.to_numpy(zero_copy_only=False), np.float64)
        self.finite = np.isfinite(numbers)
        self.numbers = np.where(self.finite, numbers, np.nan)


@dataclass(frozen=True)
class Groups:
    """Rows of partial totals, each in one of `size` groups, as a statistic merges them."""

    columns: Mapping[str, Floats]
    of_row: Integers
    size: int
    field: str | None = None

    def beside(self, statistic: Statistic) -> Floats:
        """Return another statistic of the same field."""
        return self.columns[_column(statistic, self.field)]

    def sum(self, values: Floats) -> Floats:
        return np.bincount(self.of_row, values, self.size).astype(np.float64)

    def min(self, values: Floats) -> Floats:
        np.fmin.at(least := np.full(self.size, np.nan), self.of_row, values)
        return least

    def max(self, values: Floats) -> Floats:
        return -self.min(-values)


@dataclass(frozen=True)
class Finished:
    frame: pa.Table
    rows: int
    nonfinite: int
    overflow: int
    """Rows of the series beyond `max_series`, which are not in the frame."""
    unmeasured: list[str]
    """The metrics with no point, since some rows were taken before the stream had them."""


class Partials:
    """Makes, merges and finishes the partial totals of some metrics, all of them bounded."""

    def __init__(self, metrics: Sequence[Metric], max_series: int) -> None:
        self._metrics, self._most = metrics, max(1, max_series // len(metrics))
        self.overflow_reason = (
            f"its bucket has more series than max_series, which is {max_series:,}"
        )
        self.numeric = sorted(
            {m.column for m in metrics if m.column and m.formula.input == "number"}
        )
        self._columns = {ROWS: (formulas.ROWS, metrics[0])}
        for metric in metrics:
            for name, statistic in _statistics(metric).items():
                if self._columns.setdefault(name, (statistic, metric))[0] is not statistic:
                    raise ValueError(f"Two statistics would share the column {name}.")

    def of_rows(
        self, numbers: Mapping[str, pa.Array], text: Callable[[str], pa.Array], rows: Integers
    ) -> dict[str, Floats]:
        """Return the statistics of each of `rows`. `numbers` holds the fields in `numeric`."""
        found, cells = {ROWS: np.ones(len(rows))}, dict[tuple[str, bool], Cells]()
        for name, (statistic, metric) in self._columns.items():
            if name != ROWS and (field := metric.column):
                key = field, field in numbers and metric.formula.input != "text"
                if key not in cells:
                    cells[key] = Cells(numbers[field] if key[1] else text(field))
                found[name] = np.asarray(statistic.of_rows(cells[key]), np.float64)[rows]
        return found

    def grouped(self, groups: Groups) -> dict[str, Floats]:
        merged = {}
        with np.errstate(all="ignore"):
            for name, values in groups.columns.items():
                statistic, metric = self._columns[name]
                merged[name] = statistic.merge(replace(groups, field=metric.column), values)
        return merged

    def merge(self, parts: Sequence[pa.Table]) -> pa.Table:
        """Merge one bucket's totals, keeping at most `max_series` series.

        Those that sort first are kept. So each of them was kept in every part too, and is exact.
        A statistic that some part lacks would cover only some rows, so `finish` reports it instead.
        """
        whole = set(self._columns).intersection(*(part.column_names for part in parts))
        names = [name for name in self._columns if name in whole]
        table = pa.concat_tables([part.select([DIMENSIONS, *names]) for part in parts])
        keys = table[DIMENSIONS].combine_chunks()
        kept = pc.unique(keys).drop_null().sort()[: self._most]
        of_row = np.asarray(pc.index_in(keys, kept).fill_null(len(kept)).to_numpy(), np.int64)
        if (of_row == len(kept)).any():
            kept = pa.concat_arrays([kept, pa.nulls(1, pa.string())])
        groups = Groups({name: table[name].to_numpy() for name in names}, of_row, len(kept))
        return pa.table({DIMENSIONS: kept, **self.grouped(groups)})

    def finish(self, totals: pa.Table, snap: int) -> Finished:
        """Work out the metrics of merged totals."""
        kept = totals.filter(pc.is_valid(totals[DIMENSIONS]))
        have = {name: kept[name].to_numpy() for name in kept.column_names[1:]}
        columns = [np.full(len(kept), snap), kept[DIMENSIONS], have[ROWS].astype(np.int64)]
        unmeasured = [m.name for m in self._metrics if not _statistics(m).keys() <= have.keys()]
        for metric in self._metrics:
            if metric.name in unmeasured:
                columns.append(np.full(len(kept), np.nan))
                continue
            formula, field = metric.formula, metric.column
            with np.errstate(all="ignore"):
                values = formula.finish(*(have[_column(s, field)] for s in formula.partial or ()))
            if formula.keeps_places:
                values = rounded(values, have[_column(formulas.PLACES, field)])
            columns.append(pa.array(values, mask=~np.isfinite(values)))
        frame = pa.table(columns, schema=frames.schema(m.name for m in self._metrics))
        left_out = (have.get(_column(formulas.NONFINITE, field), 0) for field in self.numeric)
        nonfinite = int(sum(map(np.sum, left_out)))
        return Finished(frame, rows(kept), nonfinite, rows(totals) - rows(kept), unmeasured)


def rows(totals: pa.Table) -> int:
    return int(totals[ROWS].to_numpy().sum())


def to_bytes(totals: pa.Table) -> bytes:
    return frames.to_bytes(totals.replace_schema_metadata({"version": str(VERSION)}))


def from_bytes(data: bytes) -> pa.Table:
    """Read totals of any version up to this one. The first were not marked."""
    totals = frames.from_bytes(data)
    if (version := int((totals.schema.metadata or {}).get(b"version", 1))) > VERSION:
        raise TidegateError(f"Partial totals of version {version} need a newer Tidegate.")
    return totals


def _statistics(metric: Metric) -> dict[str, Statistic]:
    formula = metric.formula
    assert formula.partial is not None
    more = [formulas.PLACES] * formula.keeps_places + [formulas.NONFINITE] * (
        formula.input == "number"
    )
    return {_column(statistic, metric.column): statistic for statistic in (*formula.partial, *more)}


def _column(statistic: Statistic, field: str | None) -> str:
    return ROWS if statistic is formulas.ROWS else f"{statistic.name}:{field}"
