"""How a point is spelled in Prometheus: its labels, and the remote-write 1.0 message."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable
from functools import cache
from typing import Any, NamedTuple

import cramjam
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from tidegate.metrics import Metric
from tidegate.rules.levels import parse_key
from tidegate.sinks.prometheus import PROMETHEUS_OWN_LABELS, PrometheusSinkConfig
from tidegate.sinks.settings import PROMETHEUS_LABEL

HEADERS = {
    "Content-Encoding": "snappy",
    "Content-Type": "application/x-protobuf",
    "X-Prometheus-Remote-Write-Version": "0.1.0",
}
_SCHEMA = """
name: "remote_write.proto"
message_type { name: "WriteRequest"
  field { name: "timeseries" number: 1 label: LABEL_REPEATED type_name: "TimeSeries" } }
message_type { name: "TimeSeries"
  field { name: "labels" number: 1 label: LABEL_REPEATED type_name: "Label" }
  field { name: "samples" number: 2 label: LABEL_REPEATED type_name: "Sample" } }
message_type { name: "Label"
  field { name: "name" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type: TYPE_STRING } }
message_type { name: "Sample"
  field { name: "value" number: 1 type: TYPE_DOUBLE }
  field { name: "timestamp" number: 2 type: TYPE_INT64 } }
"""

Labels = tuple[tuple[str, str], ...]
"""Sorted by name, as the protocol demands."""


class Sample(NamedTuple):
    labels: Labels
    time: int
    """In seconds since the epoch."""
    value: float


def labels_of(
    config: PrometheusSinkConfig,
    stream: str,
    metric: Metric,
    dimensions: str,
    added: Collection[str] = (),
) -> Labels:
    """Name a series. Different series never get the same labels.

    A NULL in an `added` dimension is spelt out, or it would be the series from before that.
    """
    # A named metric has no label `column`, so it differs from the function that it is called after.
    word = metric.name if metric.named else metric.function.replace(".", "_")
    values, is_total = parse_key(dimensions)
    if is_total:
        # Each level has its own name: a NULL is no label, and `sum` must not count a row twice.
        word += "".join(f":by_{_label_name(name, ())}" for name in values) or ":total"
    labels = {**config.labels, "__name__": f"{config.prefix}_{word}", "stream": stream}
    taken = (*PROMETHEUS_OWN_LABELS, *config.labels)
    if metric.others and not metric.named:
        # One column may have a comma in its name, so several have a label of their own.
        spelt = (json.dumps(name) if {*name} & {*',"'} else name for name in metric.columns)
        labels[label := _label_name("columns", taken)] = ",".join(spelt)
        taken += (label,)
    elif metric.column and not metric.named:
        labels["column"] = metric.column
    if not is_total:
        values |= {name: _null_spelt(values[name]) for name in added if name in values}
    for name, value in values.items():
        if value is not None:
            # To Prometheus an empty value is no label at all, which already stands for NULL.
            labels[_label_name(name, taken)] = value if value.strip('"') else f'"{value}"'
    return tuple(sorted(labels.items()))


def ending_in(labels: Labels, ending: str) -> Labels:
    """Name a series that goes with this one, such as its band."""
    return tuple((name, text + ending if name == "__name__" else text) for name, text in labels)


def _null_spelt(value: str | None) -> str:
    if value is None:
        return "(null)"
    return f"({value})" if re.fullmatch(r"\(+null\)+", value) else value


def _label_name(name: str, taken: tuple[str, ...]) -> str:
    if PROMETHEUS_LABEL.fullmatch(name) and name not in taken:
        return name
    # The digest depends on this name alone, so that adding a dimension renames no other.
    readable = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
    prefix = readable if readable[:1].isalpha() else f"d{readable}"
    return f"{prefix}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def selector(labels: Labels) -> str:
    """Spell a series in PromQL."""
    pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in labels)
    return "{" + ",".join(pairs) + "}"


@cache
def write_request() -> Any:
    """Return the class of the protocol's one message."""
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("WriteRequest"))


def encode(samples: Iterable[Sample]) -> bytes:
    """Build the body of a request from samples in time order."""
    request = write_request()()
    series: dict[Labels, Any] = {}
    for labels, time, value in samples:
        if labels not in series:
            named = [{"name": name, "value": text} for name, text in labels]
            series[labels] = request.timeseries.add(labels=named).samples
        series[labels].add(value=value, timestamp=time * 1000)
    return bytes(cramjam.snappy.compress_raw(request.SerializeToString()))
