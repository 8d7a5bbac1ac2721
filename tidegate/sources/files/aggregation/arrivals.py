"""Counts a scan's rows by their bucket and the second at which they arrived."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tidegate.metrics.slices import SLICE, Slices
from tidegate.sources.files.scanning.scan import Rows
from tidegate.values.times import SECOND

_SCHEMA = pa.schema([(name, pa.int64()) for name in (SLICE, "arrived", "rows")])
_PAIRS_AT_ONCE = 1_000_000


def counted(slices: Slices, rows: Rows) -> pa.Table:
    """Return counts by snap. A row with no arrival time was there from its bucket's start."""
    assert rows.arrived is not None
    known = pc.is_valid(rows.arrived).to_numpy(zero_copy_only=False)
    seconds = -(-rows.arrived.fill_null(0).to_numpy() // SECOND)
    starts = slices.edges[np.broadcast_to(rows.slices, rows.length)]
    tables = []
    for some, buckets in slices.spread(starts, _PAIRS_AT_ONCE):
        arrived = np.where(known[some], seconds[some], slices.starts[buckets])
        columns = [slices.snaps[buckets], arrived, np.ones(len(some), np.int64)]
        tables.append(summed([pa.table(columns, schema=_SCHEMA)]))
    return summed(tables)


def summed(tables: Iterable[pa.Table]) -> pa.Table:
    counts = pa.concat_tables([pa.Table.from_batches([], _SCHEMA), *tables])
    sums = counts.group_by([SLICE, "arrived"], use_threads=False).aggregate([("rows", "sum")])
    return sums.rename_columns(_SCHEMA.names)
