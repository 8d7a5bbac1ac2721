"""What a `timestamp_format` says, for files and tables alike."""

import re
from collections.abc import Iterable

from tidegate.errors import ConfigError
from tidegate.values.columns import Kind

EPOCH_FORMATS = {"epoch_s": 1, "epoch_ms": 1_000, "epoch_us": 1_000_000}
_SHORTHANDS = {"%F": "%Y-%m-%d", "%D": "%m/%d/%y", "%R": "%H:%M"}


def spelt_out(pattern: str) -> str:
    """Replace the strftime codes that DuckDB does not know."""
    return re.sub("%.", lambda code: _SHORTHANDS.get(code[0], code[0]), pattern)


def kind_of_pattern(pattern: str, other_formats: Iterable[str]) -> Kind:
    codes = set(re.findall("%-?(.)", spelt_out(pattern)))
    if not codes & set("YyGcx"):
        raise ConfigError(
            f"timestamp_format: {pattern!r} is neither a strftime pattern with a year, such as "
            f"%d/%m/%Y %H:%M, nor one of {', '.join(other_formats)}."
        )
    if codes & set("zZ") or re.search("[^%](Z|UTC|GMT)$", pattern):
        return "zoned"
    return "naive" if codes & set("HITXc") else "date"
