"""Keeps all of a number's digits where a double would make two numbers one, as with long ids."""

from math import isfinite

import pyarrow as pa
import pyarrow.compute as pc

from tidegate.values.dimensions import plain_number
from tidegate.values.numbers import Numbers, respelled, try_cast

_STANDARD = r"^(0|-?[1-9][0-9]*(\.[0-9]*[1-9])?|-?0\.[0-9]*[1-9])$"
_EXACT_TYPES = (pa.int64(), pa.decimal128(38, 0), pa.decimal128(30, 9))


def spelled(found: Numbers) -> pa.Array:
    """Return the numbers as text, with one spelling for each: `1E2` and `100.0` are `100`."""
    texts = (found.values if found.unrounded is None else found.unrounded).cast(pa.string())
    return respelled(texts, _STANDARD, _standard)


def comparable(found: Numbers) -> pa.Array:
    """Return the numbers as doubles, unless one is too long and an exact type holds them all."""
    if has_long(found.values):
        texts = spelled(found)
        for kind in _EXACT_TYPES:
            if (exact := try_cast(texts, kind)) is not None:
                return exact
    return found.values


def has_long(doubles: pa.Array | pa.ChunkedArray) -> bool:
    """Whether any is so large that a neighbouring integer has the same double."""
    return bool(pc.any(pc.greater_equal(pc.abs(doubles), 2.0**53)).as_py())


def _standard(text: str) -> str:
    rounded = float(text)
    # Beyond a double's range, an exponent could ask for any number of zeros.
    if rounded == 0 or not isfinite(rounded):
        return f"{rounded + 0.0:g}"
    return plain_number(text)
