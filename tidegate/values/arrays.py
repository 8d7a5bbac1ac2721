"""The NumPy and Arrow arrays in which columns are worked on."""

import unicodedata
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]


def mask(flags: pa.Array) -> Mask:
    flags = flags.fill_null(False) if flags.null_count else flags
    return np.asarray(flags.to_numpy(zero_copy_only=False), bool)


def composed(values: pa.Array) -> pa.Array:
    """Join letters and their accents, which macOS keeps apart, so that equal text is equal."""
    letters = values.buffers()[2]
    if not letters or np.frombuffer(letters, np.uint8).max() < 0xCC:
        return values
    found = values.dictionary_encode()
    joined = [unicodedata.normalize("NFC", text) for text in found.dictionary.to_pylist()]
    return texts(joined).take(found.indices)


def texts(values: Iterable[str | None]) -> pa.Array:
    try:
        return pa.array(values, pa.string())
    except UnicodeError:
        # JSON can spell half of a surrogate pair, which UTF-8 cannot hold.
        return pa.array([v and v.encode(errors="replace").decode() for v in values], pa.string())
