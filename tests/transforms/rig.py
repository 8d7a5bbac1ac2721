"""Runs transforms on the local runners or Prism, and keeps the outputs in the order they came."""

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any
from unittest import mock

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.worker.statesampler import StateSampler
from apache_beam.testing.test_pipeline import TestPipeline
from apache_beam.testing.test_stream import TestStream
from apache_beam.transforms import userstate
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.timestamp import Duration, Timestamp

from tidegate.clock import parse_instant, utc

_seen = defaultdict(list)
_runs = itertools.count()


def at(clock, day="2024-03-01"):
    """Return `10:15` on the usual day, or a whole ISO time, in epoch seconds."""
    if not isinstance(clock, str):
        return clock
    return int(parse_instant(clock if "T" in clock else f"{day}T{clock}"))


def hhmm(moment):
    return (utc(moment) if isinstance(moment, int | float) else moment).strftime("%H:%M")


def _keep(element, run, name, pane=beam.DoFn.PaneInfoParam):
    _seen[run].append((name, element, pane))


def _unless_mark(element, run):
    if not isinstance(element, Mark):
        return [element]
    _keep(element.watermark, run, "watermark")
    return []


def _afresh(sampler, *args, _scoped_state=StateSampler.scoped_state, **options):
    """The bundle-based runner keeps counting into each step's first bundle, long after its end."""
    if not sampler._prefix:
        sampler._states_by_name.clear()
    return _scoped_state(sampler, *args, **options)


def brisk():
    """That runner also inspects each DoFn for each bundle, which takes most of a test's time."""
    known, find = {}, userstate.get_dofn_specs

    def once(fn):
        return known.get(type(fn)) or known.setdefault(type(fn), find(fn))

    return mock.patch.object(userstate, "get_dofn_specs", once)


@dataclass
class Mark:
    """Goes among the elements, since Prism cannot run a TestStream that has several outputs."""

    watermark: object


class Script:
    """A TestStream that also tells at which of its watermarks each output came."""

    def __init__(self):
        self._steps = []

    def add(self, *events):
        """Each event is a time, or a time and the element."""
        pairs = [event if isinstance(event, tuple) else (event, {}) for event in events]
        self._steps.append([TimestampedValue(e, at(time)) for time, e in pairs])
        return self

    def watermark(self, *times):
        self._steps += times
        return self

    def advance(self, timestamp: Timestamp):
        """Move the watermark, and leave no mark of it among the outputs."""
        self._steps.append(timestamp)
        return self

    def start(self, pipeline, run, ticks):
        """After each step the watermark moves `ticks` times by a millisecond, as a live one would.

        Prism runs a stateful step only when its watermark has moved.
        """
        stream, watermark = TestStream(), Timestamp(-1)
        for step in self._steps:
            # The runner lets the graph come to rest between one step and the next.
            if isinstance(step, list):
                stream.add_elements(step)
            elif isinstance(step, Timestamp):
                stream.advance_watermark_to(watermark := step)
            else:
                stream.add_elements([TimestampedValue(Mark(step), at(step))])
                stream.advance_watermark_to(watermark := max(watermark, Timestamp(at(step))))
            for _ in range(ticks):
                stream.advance_watermark_to(watermark := watermark + Duration(micros=1000))
        stream.add_elements([TimestampedValue(Mark("end"), 0)])
        return pipeline | stream | "Keep watermarks" >> beam.FlatMap(_unless_mark, run)


@dataclass
class Output:
    element: object
    watermark: object
    pane: object


class Ran:
    def __init__(self, seen, counters):
        self.outputs, self.counters, watermark = defaultdict(list), counters, None
        for name, element, pane in seen:
            if name == "watermark":
                watermark = element
            else:
                self.outputs[name].append(Output(element, watermark, pane))

    def __getitem__(self, name):
        return [output.element for output in self.outputs[name]]


def run(source, transform, flags=None, runner=()):
    """Apply a transform, or a function of a PCollection, to a `Script` or a list of elements.

    `runner` holds the options of one that is not local, and whose workers are in this process.
    """
    number = next(_runs)
    scripted = isinstance(source, Script)
    local = f"--runner={'BundleBasedDirectRunner' if scripted else 'FnApiRunner'}"
    flags = ["--streaming"] * scripted if flags is None else flags
    pipeline = TestPipeline(options=PipelineOptions([*(runner or [local]), *flags]))
    if scripted:
        elements = source.start(pipeline, number, ticks=3 if runner else 0)
    else:
        elements = pipeline | beam.Create(source, reshuffle=False).with_output_types(Any)
    is_transform = isinstance(transform, beam.PTransform)
    outputs = elements | transform if is_transform else transform(elements)
    for name, output in (outputs if isinstance(outputs, dict) else {"out": outputs}).items():
        output | f"Keep {name}" >> beam.Map(_keep, number, name)
    with mock.patch.object(StateSampler, "scoped_state", _afresh), brisk():
        result = pipeline.run()
    counters = Counter()
    for counter in result.metrics().query()["counters"]:
        if counter.key.metric.namespace == "tidegate":
            counters[counter.key.metric.name] += counter.committed
    return Ran(_seen.pop(number, []), counters)
