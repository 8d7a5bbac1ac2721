"""Applies `where` to columns that hold text, typing each by the way the condition uses it."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tidegate.errors import ConfigError
from tidegate.values import digits, engine
from tidegate.values.arrays import Mask, mask
from tidegate.values.numbers import Numbers, decimal_choice, parse_numbers, try_cast
from tidegate.values.spelling import Spellings
from tidegate.values.sql_text import enclosed
from tidegate.values.times import UNREADABLE, ZONED, Times, parse_times

Use = Literal["text", "number", "time", "boolean", "any"]
Node = dict[str, Any]

_TEXT_FUNCTIONS = re.compile(
    r"!?~~.*|\|\||.*like.*|regexp_.*|json.*|->>|str(?!ftime).*|try_strptime|[lr]?trim|lower|upper"
    r"|len|length|substr.*|left|right|contains|starts_with|ends_with|prefix|suffix|concat.*"
    r"|replace|split.*|position|instr|[lr]pad|md5|hash"
)
_KEYWORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
_TRUE, _FALSE = ("true", "t", "yes", "y", "1"), ("false", "f", "no", "n", "0")


@lru_cache(maxsize=1024)
def column_uses(where: str) -> Mapping[str, Use]:
    """Return the columns that a condition names, and what it takes each to be."""
    with engine.connect() as connection:
        query = f"SELECT 1 WHERE {enclosed(where)}"
        tree = json.loads(
            connection.execute("SELECT json_serialize_sql(?)", [query]).fetchall()[0][0]
        )
    if tree["error"] or len(tree["statements"]) != 1:
        raise ConfigError(f"where: {tree.get('error_message', 'it must be one condition')}.")
    root = {"class": "CONJUNCTION", "child": tree["statements"][0]["node"].get("where_clause")}
    uses: dict[str, Use] = {}
    spelled: dict[str, str] = {}
    for name, use in _uses(root):
        name = spelled.setdefault(name.lower(), name)
        # DuckDB can cast a typed column for a use as text, but not the other way round.
        if uses.get(name, "any") in ("any", "text") and (use != "any" or name not in uses):
            uses[name] = use
    return uses


class Where:
    def __init__(self, where: str, timestamp: str | None) -> None:
        self._where, self._timestamp = where, (timestamp or "").lower()
        self._uses = dict(column_uses(where))

    def apply(
        self,
        columns: Mapping[str, pa.Array],
        length: int,
        numbers: Callable[[str], Numbers],
        times: Callable[[str], Times],
    ) -> tuple[Mask, dict[str, Mask]]:
        """Return the rows that pass, and by column those that a bad value leaves undecided."""
        typed: dict[str, Any] = {}
        bad: dict[str, Mask] = {}
        for name, use in self._uses.items():
            values = columns[name]
            if values.null_count == length:
                values = pa.nulls(length)
            elif pa.types.is_string(values.type):
                if use == "any":
                    is_time = name.lower() == self._timestamp
                    use = self._uses[name] = "time" if is_time else _use_by_values(values)
                values, bad[name] = _typed(name, values, use, numbers, times)
            *outer, inner = name.split(".")
            typed[name] = values
            level = typed
            for key in outer:
                level = level.setdefault(key, {})
            level[inner] = values
        with engine.explained(ConfigError, "where"):
            arrays = {name: _nested(value) for name, value in typed.items()}
            verdict = engine.evaluate(f"CAST({enclosed(self._where)} AS BOOLEAN)", arrays, length)
        ruled_out = mask(pc.invert(verdict))
        return mask(verdict), {name: flags & ~ruled_out for name, flags in bad.items()}


def _typed(
    name: str,
    values: pa.Array,
    use: Use,
    numbers: Callable[[str], Numbers],
    times: Callable[[str], Times],
) -> tuple[pa.Array, Mask]:
    given = mask(pc.not_equal(values, ""))
    if use == "number":
        if (whole := try_cast(values, pa.int64())) is not None:
            return whole, np.zeros(len(values), bool)
        parsed = numbers(name)
        return digits.comparable(parsed), parsed.bad
    if use == "time":
        found = times(name)
        missing = found.kinds == UNREADABLE
        kind = pa.timestamp("us", "UTC" if (found.kinds == ZONED).any() else None)
        return pa.array(found.micros, kind, mask=missing), given & missing
    if use == "boolean":
        true, false = (mask(pc.is_in(pc.utf8_lower(values), pa.array(w))) for w in (_TRUE, _FALSE))
        return pa.array(true, mask=~(true | false)), given & ~(true | false)
    return values, np.zeros(len(values), bool)


def _use_by_values(values: pa.Array) -> Use:
    sample, spellings = values.drop_null()[:200], Spellings({}, {})
    if mask(pc.is_in(pc.utf8_lower(sample), pa.array(["true", "false"]))).all():
        return "boolean"
    parsed = parse_numbers(sample, decimal_choice(spellings, "", ",", None))
    if parsed.bad.mean() < 0.5:
        return "number"
    return "time" if (parse_times(sample, "", None, spellings).kinds > 0).mean() > 0.5 else "text"


def _nested(value: Any) -> pa.Array:
    if not isinstance(value, dict):
        return value
    return pa.StructArray.from_arrays(list(map(_nested, value.values())), list(value))


def _operands(value: Any) -> Iterator[Node]:
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(child, dict) and "class" in child:
            if child["class"] != "TYPE":
                yield child
        elif isinstance(child, dict | list) and key != "subquery":
            yield from _operands(child)


def _uses(node: Node) -> Iterator[tuple[str, Use]]:
    operands = list(_operands(node))
    for operand in operands:
        if operand["class"] != "COLUMN_REF":
            yield from _uses(operand)
        elif (name := ".".join(operand["column_names"])).lower() not in _KEYWORDS:
            yield name, _use_in(node, operands)


def _use_in(node: Node, operands: list[Node]) -> Use:
    kind, function = node.get("type", ""), node.get("function_name", "").lower()
    if node["class"] == "CONJUNCTION" or kind == "OPERATOR_NOT":
        return "boolean"
    if node["class"] == "CAST":
        return "text" if node.get("try_cast") else _use_of_cast(node)
    if _TEXT_FUNCTIONS.fullmatch(function):
        return "text"
    if function in ("*", "/", "//", "%"):
        return "number"
    if node["class"] in ("COMPARISON", "BETWEEN", "OPERATOR"):
        ordered = re.search("THAN|BETWEEN", kind) is not None
        uses = [_use_beside(operand, ordered) for operand in operands]
        return next((use for use in uses if use != "any"), "any")
    return "any"


def _use_beside(node: Node, ordered: bool) -> Use:
    """Return what a column must be, to be compared with this."""
    if node["class"] == "CAST":
        return _use_of_cast(node)
    if node["class"] != "CONSTANT":
        return "any"
    kind, text = node["literal"]["kind"], node["literal"].get("text", "")
    if kind == "STRING":
        if re.match(r"\d{4}-\d\d-\d\d", text):
            return "time"
        return "any" if ordered and re.fullmatch(r"-?[\d.]+", text) else "text"
    return "boolean" if kind == "BOOLEAN" else "any" if "NULL" in kind else "number"


def _use_of_cast(node: Node) -> Use:
    name = node.get("type_expr", {}).get("type_name", "")
    uses: dict[str, Use] = {
        "BOOL": "boolean",
        "DATE|TIMESTAMP": "time",
        "CHAR|TEXT|STRING|JSON|UUID": "text",
        "INT(?!ERVAL)|DOUBLE|FLOAT|REAL|DECIMAL|NUMERIC": "number",
    }
    return next((use for names, use in uses.items() if re.search(names, name.upper())), "any")
