"""Lists a stream's series, to pick from, and its anomalies."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from tidegate.client.views.finding import Search
from tidegate.errors import ConfigError
from tidegate.frames import DIMENSIONS, ROWS
from tidegate.rules.labels import series_label
from tidegate.store import Store, StreamRecord, blocks, points


@dataclass(frozen=True)
class Series:
    """One combination of dimension values, with its figures for the period."""

    key: str
    rows: int = 0
    anomalies: int = 0

    @property
    def label(self) -> str:
        return label_of(self.key)


@dataclass(frozen=True)
class Anomaly:
    stream: str
    timezone: str
    metric: str
    dimensions: str
    start: datetime
    end: datetime
    value: float
    expected: float | None
    lower: float | None
    upper: float | None

    @property
    def label(self) -> str:
        return label_of(self.dimensions)

    @property
    def is_high(self) -> bool:
        return self.upper is not None and self.value > self.upper


def label_of(key: str) -> str:
    """Spell dimension values for people, keeping NULL, the empty text and `null` apart."""
    return series_label(values_of(key))


def values_of(key: str) -> dict[str, object]:
    with suppress(ValueError, RecursionError):
        if isinstance(values := json.loads(key), dict):
            return values
    raise ConfigError("A series is named by a JSON object of its dimension values.")


def ranked(store: Store, record: StreamRecord, lo: int, hi: int, anomalies: pa.Table) -> pa.Table:
    """Return `dimensions`, `rows` and `anomalies` by series: the most anomalous, then largest."""

    def parts() -> Iterator[pa.Table]:
        for a, b in blocks.extents(store, record.id, "points", lo, hi):
            frame = points.frame(store, record, a, b)
            yield _totals(frame[DIMENSIONS], frame[ROWS], pa.repeat(0, len(frame)))

    size = len(anomalies)
    first = _totals(anomalies[DIMENSIONS], pa.repeat(0, size), pa.repeat(1, size))
    order = [("anomalies", "descending"), (ROWS, "descending"), (DIMENSIONS, "ascending")]
    return _totals(*pa.concat_tables([first, *parts()]).columns).sort_by(order)


def matching(ranking: pa.Table, search: str, most: int) -> tuple[list[Series], int]:
    """Return the first series whose labels hold every word of `search`, and how many do."""
    if (wanted := Search(search)).words:
        fits = [wanted.finds(label_of(key)) for key in ranking[DIMENSIONS].to_pylist()]
        ranking = ranking.filter(pa.array(fits, pa.bool_()))
    return [Series(*row.values()) for row in ranking.slice(0, most).to_pylist()], len(ranking)


def among(ranking: pa.Table, keys: Sequence[str]) -> list[Series]:
    found = ranking.filter(pc.is_in(ranking[DIMENSIONS], pa.array(keys, pa.string())))
    return [Series(*row.values()) for row in found.to_pylist()]


def newest(record: StreamRecord, anomalies: pa.Table, most: int) -> list[Anomaly]:
    """Take the last of a stream's anomalies, which are in time order, and turn them round."""
    last = anomalies.slice(max(0, len(anomalies) - most)).drop_columns(["revision", "anomaly"])
    return [Anomaly(record.name, record.config.timezone, **row) for row in last.to_pylist()][::-1]


def _totals(dimensions: pa.Array, rows: pa.Array, anomalies: pa.Array) -> pa.Table:
    names = [DIMENSIONS, ROWS, "anomalies"]
    grouped = pa.table([dimensions, rows, anomalies], names).group_by(DIMENSIONS, use_threads=False)
    sums = grouped.aggregate([(name, "sum") for name in names[1:]])
    return pa.table([sums[DIMENSIONS], sums[f"{ROWS}_sum"], sums["anomalies_sum"]], names)
