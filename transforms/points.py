"""Events in, ordered points out: the whole of Tidegate's live path, with no store."""

import json
import sys
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from tidegate import frames
from tidegate.clock import utc
from tidegate.config.events import event_stream
from tidegate.rules.readings import Reading
from tidegate.steps.events import intake
from tidegate.steps.events.records import EventStream, Point
from tidegate.transforms.events import REJECTED
from tidegate.transforms.order import RELEASED, EnforceOrder
from tidegate.transforms.settling import LATE, READINGS
from tidegate.transforms.windows import WindowByPolicy


class CollectEvents(beam.PTransform):
    """Measures timestamped events by a policy, spelt as a stream is in `tidegate.yaml`.

        out = events | CollectEvents(interval="1h", delay="15m", metrics=["sum(amount)"])

    An event is a dict, a JSON object as text, a named tuple, a dataclass or a `beam.Row`; or many
    come as an Arrow table. Each one that passes `where` ends in exactly one of the first three:

        out["points"]     `Point`s, each series in time order
        out["late"]       `Late` rows, which came after their bucket had closed
        out["rejected"]   `Rejected` events, which could not be measured
        out["buckets"]    a `Reading` for each bucket in time order, gaps included

    Raises `ConfigError` for a setting that events cannot take. See docs/transforms.md.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._event_stream = EventStream(event_stream(settings, "CollectEvents"))
        intake.check(self._event_stream.stream)

    def expand(self, events: beam.PCollection) -> Any:
        windowed = events | "WindowByPolicy" >> WindowByPolicy(self._event_stream)
        # Give-up times bound what is held, and a refusal could not be made good by a later read.
        ordered = windowed[READINGS] | "EnforceOrder" >> EnforceOrder(most_held=sys.maxsize)
        return {
            "points": ordered[RELEASED] | "Points" >> beam.FlatMap(_points),
            "buckets": ordered[RELEASED],
            LATE: windowed[LATE],
            REJECTED: windowed[REJECTED],
        }


def _points(reading: Reading) -> Iterator[Point]:
    frame, start, end = reading.points, utc(reading.start), utc(reading.end)
    assert frame is not None
    keys = frame[frames.DIMENSIONS].to_pylist()
    for metric in frames.metric_names(frame):
        for key, value in zip(keys, frame[metric].to_pylist(), strict=True):
            # NaN marks a metric that an update of the job added in the middle of the bucket.
            if value == value:
                yield Point(metric, json.loads(key), start, end, value)
