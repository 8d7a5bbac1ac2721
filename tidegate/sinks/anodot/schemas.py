"""How a stream is spelt in Anodot: its names, and the schemas that take its points.

A schema cannot change. So each breakdown has its own, and metrics that are added get a further one.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from tidegate.config.stream import StreamConfig
from tidegate.metrics import Metric
from tidegate.sinks.anodot.api import Api, Refused
from tidegate.sinks.settings import digest

MOST_MEASUREMENTS = 200
_MOST_DIMENSIONS = 30
_LONGEST_NAME, _LONGEST_VALUE = 30, 150
_NULL, _EMPTY = "(null)", "(empty)"
_UNFIT = re.compile(r"[.=~\s\x00-\x1f]")
_NUMBER = re.compile(r"~\d{1,4}$")


class Breakdown(NamedTuple):
    names: tuple[str, ...]
    is_total: bool


def spelt(text: str | None, longest: int = _LONGEST_VALUE) -> str:
    """Spell a name or a value. One that has to change gains a digest, so that no two meet."""
    if not text:
        return _NULL if text is None else _EMPTY
    if len(text) <= longest and not _UNFIT.search(text) and text not in (_NULL, _EMPTY):
        return text
    ending = f"~{digest(text)}"
    return _UNFIT.sub("_", text)[: longest - len(ending)] + ending


def dimension_name(name: str) -> str:
    return spelt(name, _LONGEST_NAME)


class Schemas:
    """The account's schemas, as they are now. A kill after creating one thus makes no second."""

    def __init__(self, api: Api, prefix: str) -> None:
        self._api, self._prefix = api, prefix
        self._named: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self.ids = set[str]()
        for schema in sorted(api.schemas(), key=lambda schema: (schema["name"], schema["id"])):
            self._add(schema)

    def _add(self, schema: dict[str, Any]) -> None:
        self._named[_NUMBER.sub("", schema["name"])].append(schema)
        self.ids.add(schema["id"])

    def found(
        self, stream: StreamConfig, by: Breakdown, metrics: Iterable[Metric]
    ) -> dict[str, str]:
        """Return the id of the schema that takes each metric, where there is one."""
        names, ids = set(map(dimension_name, by.names)), dict[str, str]()
        named = self._named[self._name(stream, by)]
        fitting = [schema for schema in named if set(schema.get("dimensions") or ()) == names]
        for metric in metrics:
            for schema in fitting:
                measurement = schema["measurements"].get(spelt(metric.name), {})
                if measurement.get("aggregation") == _aggregation(stream, metric):
                    ids.setdefault(metric.name, schema["id"])
        return ids

    def made(
        self, stream: StreamConfig, by: Breakdown, metrics: Collection[Metric]
    ) -> dict[str, str]:
        """Do the same, after creating the schemas that are missing."""
        if len(by.names) > _MOST_DIMENSIONS:
            raise Refused(f"Anodot takes {_MOST_DIMENSIONS} dimensions, and not {len(by.names)}.")
        name, found = self._name(stream, by), self.found(stream, by, metrics)
        missing = [metric for metric in metrics if metric.name not in found]
        for first in range(0, len(missing), MOST_MEASUREMENTS):
            taken, number = {schema["name"] for schema in self._named[name]}, 1
            while (free := name if number == 1 else f"{name}~{number}") in taken:
                number += 1
            measurements = {
                spelt(metric.name): {"aggregation": _aggregation(stream, metric), "countBy": "none"}
                for metric in missing[first : first + MOST_MEASUREMENTS]
            }
            schema = {
                "name": free,
                "version": "1",
                "dimensions": list(map(dimension_name, by.names)),
                "measurements": measurements,
                "missingDimPolicy": {"action": "fill", "fill": _NULL},
            }
            self._add(self._api.create(schema))
        return self.found(stream, by, metrics)

    def _name(self, stream: StreamConfig, by: Breakdown) -> str:
        level = "".join(f"~by_{dimension_name(name)}" for name in by.names) or "~total"
        return f"{self._prefix}_{spelt(stream.name, 128)}{level if by.is_total else ''}"


def _aggregation(stream: StreamConfig, metric: Metric) -> str:
    """Anodot makes longer buckets by this, so only what adds up over time is summed."""
    policy, formula = stream.policy, metric.formula
    overlaps = stream.snapshot or (policy.window is not None and not policy.samples)
    return "sum" if formula.zero_when_empty and not (formula.combines or overlaps) else "average"
