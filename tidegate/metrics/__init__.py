"""Metrics as records. `formulas` is the one place that says how each is worked out."""

import re
from dataclasses import dataclass

from tidegate.errors import ConfigError, suggest
from tidegate.metrics.formulas import FORMULAS
from tidegate.metrics.records import Formula

_OTHER_NAMES = {
    "count": "row_count",
    **dict.fromkeys(("avg", "average"), "mean"),
    **dict.fromkeys(("count_distinct", "distinct_count"), "unique_count"),
}


@dataclass(frozen=True)
class Metric:
    """A formula applied to a column. `name` labels its points, and nothing is read from it."""

    name: str
    function: str
    column: str | None

    @property
    def formula(self) -> Formula:
        return FORMULAS[self.function]

    @classmethod
    def parse(cls, text: str) -> "Metric":
        """Read a metric as the configuration spells it. That spelling is its name."""
        match = re.fullmatch(r"(\w+)\s*(?:\((.*)\))?", text.strip(), re.DOTALL)
        if match is None:
            raise ConfigError(f"{text!r} is not a metric. Write row_count, or such as sum(amount).")
        function, column = match[1].lower(), (match[2] or "").strip()
        if function not in FORMULAS:
            near = suggest(_OTHER_NAMES.get(function, function), FORMULAS)
            raise ConfigError(f"There is no metric {match[1]!r}.{near}")
        if len(column) > 1 and column[0] == column[-1] and column[0] in '"`':
            column = column[1:-1]
        if FORMULAS[function].input is None and column:
            raise ConfigError(f"{function} takes no column.")
        if FORMULAS[function].input and not column:
            raise ConfigError(f"{function} needs a column, as in {function}(amount).")
        return cls(text.strip(), function, column or None)
