"""Sums of integers and decimals that have more digits than a double.

Such a sum is kept as two doubles: the nearest one, and the remainder. Partial totals have a column
for the remainder only where some rows needed it, and it is 0 elsewhere.
"""

from decimal import MAX_PREC, Context, Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tidegate.values.arrays import Floats, Integers
from tidegate.values.numbers import MOST_PLACES

_EXACT = Context(prec=MAX_PREC)


def remainder_of(total: str) -> str:
    """Name the column that goes with a column of sums."""
    return f"remainder of {total}"


def are_needed(doubles: pa.Array, places: int) -> bool:
    """Whether adding some exact numbers as doubles could lose a digit."""
    largest = max(abs(end or 0) for end in pc.min_max(doubles).as_py().values())
    return places > MOST_PLACES or bool(largest * len(doubles) * 10**places >= 2**50)


def of_rows(values: pa.Array, of_row: Integers, size: int) -> tuple[Floats, Floats]:
    wide = values.cast(pa.decimal256(76, getattr(values.type, "scale", 0)))
    grouped = pa.table({"group": of_row, "value": wide}).group_by("group", use_threads=False)
    found = grouped.aggregate([("value", "sum")]).drop_null().to_pydict()
    sums, remainders = np.zeros((2, size))
    for group, total in zip(found["group"], found["value_sum"], strict=True):
        sums[group] = nearest = float(total)
        remainders[group] = _EXACT.subtract(total, Decimal(nearest))
    return sums, remainders


def merged(sums: Floats, remainders: Floats, of_row: Integers, size: int) -> tuple[Floats, Floats]:
    """Add the sums' leading bits, which is exact, apart from the rest (Rump's extraction)."""
    largest = np.zeros(size)
    np.maximum.at(largest, of_row, np.abs(sums))
    shift = np.ldexp(1.0, np.frexp(largest * np.bincount(of_row, minlength=size))[1] + 1)[of_row]
    leading = np.where(np.isfinite(shift), (sums + shift) - shift, sums)
    high = np.bincount(of_row, leading, size)
    low = np.bincount(of_row, (sums - leading) + np.nan_to_num(remainders), size)
    total = np.asarray(high + low, np.float64)
    from_low = total - high
    return total, (high - (total - from_low)) + (low - from_low)
