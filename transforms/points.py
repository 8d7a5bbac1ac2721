"""The public transforms for events: Tidegate's live path, with no store."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from datetime import time
from typing import Any

import apache_beam as beam

from tidegate import frames
from tidegate.clock import utc
from tidegate.config.events import Seconds, event_stream
from tidegate.config.stream import Weekday
from tidegate.errors import ConfigError
from tidegate.rules.levels import parse_key
from tidegate.rules.policy import Fill, OnNewerData
from tidegate.rules.readings import Reading
from tidegate.sources.events import intake
from tidegate.steps.events.records import EventStream, Point
from tidegate.transforms.early import ESTIMATES
from tidegate.transforms.order import EnforceOrder
from tidegate.transforms.outputs import Outputs
from tidegate.transforms.windows import WindowEvents

_OWN = ("self", "__class__", "policy", "settings")


class _PolicyTransform(beam.PTransform):
    def __init__(self, arguments: Mapping[str, Any], where: str) -> None:
        """`arguments` are the locals of a subclass's constructor."""
        super().__init__()
        named = {key: value for key, value in arguments.items() if key not in _OWN}
        given = {key: value for key, value in named.items() if value is not None}
        self._event_stream = EventStream(event_stream(given | arguments["settings"], where))
        intake.check(self._event_stream.stream)

    def display_data(self) -> dict[str, Any]:
        stream = self._event_stream.stream
        shown = {
            "interval",
            "timezone",
            "delay",
            "backfill_policy",
            "metrics",
            *stream.definition(),
        }
        settings = stream.model_dump(mode="json", include=shown - {"connection", "topic"})
        settings["metrics"] = list(stream.metrics)
        if stream.columns:
            settings["columns"] = [f"{name}: {sql}" for name, sql in stream.columns.items()]
        return {key: ", ".join(v) if isinstance(v, list) else v for key, v in settings.items()}


class CollectEvents(_PolicyTransform):
    """Measures timestamped events by a policy, spelt as a stream is in `tidegate.yaml`.

        out = events | CollectEvents(interval="1h", delay="15m", metrics=["sum(amount)"])

    A duration is text, a `timedelta` or seconds. An event is a dict, a JSON object as text, a named
    tuple, a dataclass, a `beam.Row`, a `PubsubMessage` or Kafka's pair; or many come as an Arrow
    table. Each one that passes `where` ends in exactly one of the first three, unless another with
    its `unique_key` replaces it:

        out.points     `Point`s, each series in time order
        out.late       `Late` rows, which came after their bucket had closed
        out.rejected   `Rejected` events, which could not be measured
        out.buckets    a `Reading` for each bucket in time order, gaps included
        out.estimates  only with `early`: an `Estimate` for each series of a bucket, at each age

    Raises `ConfigError` for a setting that events cannot take. See docs/transforms.md.
    """

    def __init__(
        self,
        *,
        interval: Seconds,
        metrics: str | Sequence[str | Mapping[str, Any]] = ("row_count",),
        approximate: bool = False,
        dimensions: str | Sequence[str] = (),
        totals: bool = False,
        columns: Mapping[str, str] | None = None,
        where: str | None = None,
        unique_key: str | Sequence[str] = (),
        updated_column: str | None = None,
        null_values: Sequence[str | float] | None = None,
        session_timezone: str | None = None,
        delay: Seconds = 0,
        early: Seconds | Sequence[Seconds] = (),
        backfill_policy: int = 0,
        on_newer_data: OnNewerData = "hold",
        fill: Fill = "none",
        wait: Seconds | None = None,
        wave: Seconds = 10,
        max_wait: Seconds | None = None,
        timezone: str = "UTC",
        day_start: str | time = "00:00",
        week_start: Weekday = "monday",
        year_start: str | int = "january",
        timestamp: str | None = None,
        timestamp_format: str | None = None,
        timestamp_timezone: str | None = None,
        max_series: int = 100_000,
        name: str = "events",
        **settings: Any,
    ) -> None:
        super().__init__(locals(), "CollectEvents")

    def expand(self, events: beam.PCollection) -> Any:
        windowed = events | "WindowByPolicy" >> WindowEvents(self._event_stream)
        # Give-up times bound what is held, and a refusal could not be made good by a later read.
        ordered = windowed.readings | "EnforceOrder" >> EnforceOrder(most_held=sys.maxsize)
        outputs = Outputs(
            points=ordered.released | "Points" >> beam.FlatMap(_points),
            buckets=ordered.released,
            late=windowed.late,
            rejected=windowed.rejected,
        )
        if ESTIMATES in windowed:
            outputs[ESTIMATES] = windowed[ESTIMATES]
        return outputs


class WindowByPolicy(_PolicyTransform):
    """Takes events through the windows of a policy, spelt with the keywords of `CollectEvents`.

    out = events | WindowByPolicy(interval="1h", delay="15m", backfill_policy=3)

    out.readings   one `Reading` for each bucket, with data or a gap, for `EnforceOrder`
    out.late       `Late` rows, which are in none of those readings
    out.rejected   `Rejected` events
    out.panes      a `Reading` of all of a bucket's rows so far, in the bucket's window:
                   at its due time, and again for each late batch until give-up
    out.estimates  only with `early`, as from `CollectEvents`
    """

    def __init__(
        self,
        policy: None = None,
        /,
        *,
        interval: Seconds | None = None,
        metrics: str | Sequence[str | Mapping[str, Any]] = ("row_count",),
        approximate: bool = False,
        dimensions: str | Sequence[str] = (),
        totals: bool = False,
        columns: Mapping[str, str] | None = None,
        where: str | None = None,
        unique_key: str | Sequence[str] = (),
        updated_column: str | None = None,
        null_values: Sequence[str | float] | None = None,
        session_timezone: str | None = None,
        delay: Seconds = 0,
        early: Seconds | Sequence[Seconds] = (),
        backfill_policy: int = 0,
        on_newer_data: OnNewerData = "hold",
        fill: Fill = "none",
        wait: Seconds | None = None,
        wave: Seconds = 10,
        max_wait: Seconds | None = None,
        timezone: str = "UTC",
        day_start: str | time = "00:00",
        week_start: Weekday = "monday",
        year_start: str | int = "january",
        timestamp: str | None = None,
        timestamp_format: str | None = None,
        timestamp_timezone: str | None = None,
        max_series: int = 100_000,
        name: str = "events",
        **settings: Any,
    ) -> None:
        if policy is not None:
            raise ConfigError('WindowByPolicy: give keywords only, such as interval="1h".')
        super().__init__(locals(), "WindowByPolicy")

    def expand(self, elements: beam.PCollection) -> Any:
        return WindowEvents(self._event_stream, with_panes=True).expand(elements)


def _points(reading: Reading) -> Iterator[Point]:
    frame, start, end = reading.points, utc(reading.start), utc(reading.end)
    assert frame is not None
    keys = frame[frames.DIMENSIONS].to_pylist()
    for metric in frames.metric_names(frame):
        for key, value in zip(keys, frame[metric].to_pylist(), strict=True):
            # NaN marks a metric that an update of the job added in the middle of the bucket.
            if value == value:
                yield Point(metric, parse_key(key)[0], start, end, value)
