"""The graph of a Pub/Sub stream on Dataflow. Step names are part of a streaming job's identity."""

import sys
import uuid

import apache_beam as beam

from tidegate.clock import Clock
from tidegate.config.events import check_event_stream
from tidegate.config.site import Site
from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError
from tidegate.sources.events import intake
from tidegate.sources.events.records import Batch
from tidegate.sources.pubsub import PubSubConnection
from tidegate.steps.events.records import EventStream
from tidegate.store import StreamRecord
from tidegate.transforms.early import StoreEarlyReads
from tidegate.transforms.events import BATCHES, PRESENCE, REJECTED, SHARDS
from tidegate.transforms.order import RELEASED, EnforceOrder
from tidegate.transforms.publish import PublishLiveFn
from tidegate.transforms.settling import LATE, READINGS
from tidegate.transforms.staging import (
    KeepTotalsFn,
    RecordLeftOutFn,
    RecordPresenceFn,
    StageEventsFn,
    by_stream,
    late_detail,
    rejected_detail,
)
from tidegate.transforms.windows import WindowEvents


def add_event_stream(
    pipeline: beam.Pipeline, site: Site, clock: Clock, record: StreamRecord
) -> beam.PCollection:
    """ReadFromPubSub → WindowByPolicy → Stage → EnforceOrder → Publish.

    Returns the stream's id each time that some of its buckets are published, or read early.
    """
    try:
        reader, collect = _reader(site, record.config), StoreEvents(site, clock, record)
    except ConfigError as error:
        raise ConfigError(f"streams.{record.name}: {error}") from None
    messages = pipeline | f"ReadFromPubSub [{record.name}]" >> reader
    return messages | f"Events [{record.name}]" >> collect


class StoreEvents(beam.PTransform):
    """All that follows the reader. It starts at the stream's live cursor."""

    def __init__(self, site: Site, clock: Clock, record: StreamRecord) -> None:
        super().__init__()
        check_event_stream(record.config, "its stored settings")
        intake.check(record.config)
        self._site, self._clock, self._record = site, clock, record

    def expand(self, messages: beam.PCollection) -> beam.PCollection:
        site, clock, record, launch = self._site, self._clock, self._record, uuid.uuid4().hex
        event_stream = EventStream(record.config, clock, record.id, record.live_cursor)
        windowed = messages | "WindowByPolicy" >> WindowEvents(event_stream)
        start = messages.pipeline | "Start" >> beam.Impulse() | "Shards" >> beam.FlatMap(_shards)
        (
            [start, windowed[BATCHES] | "Key by shard" >> beam.Map(_by_shard)]
            | "Batches" >> beam.Flatten()
            | "KeepTotals" >> beam.ParDo(KeepTotalsFn(site, clock, record, launch))
        )
        (
            [
                windowed[LATE] | "Describe late" >> beam.Map(late_detail),
                windowed[REJECTED] | "Describe rejected" >> beam.Map(rejected_detail),
            ]
            | "Left out" >> beam.Flatten()
            | "RecordLeftOut" >> beam.ParDo(RecordLeftOutFn(site, clock, record, launch))
        )
        presence = beam.ParDo(RecordPresenceFn(site, clock, record, launch))
        windowed[PRESENCE] | "RecordPresence" >> presence
        ordered = (
            windowed[READINGS]
            | "Key by stream" >> beam.Map(by_stream)
            | "Stage" >> beam.ParDo(StageEventsFn(site, clock, record, launch))
            | "EnforceOrder" >> EnforceOrder(most_held=sys.maxsize)
        )
        publish = beam.ParDo(PublishLiveFn(site, clock)).with_output_types(int)
        published = ordered[RELEASED] | "Publish" >> publish
        if not record.config.own_early_ages:
            return published
        read = windowed[BATCHES] | "ReadEarly" >> StoreEarlyReads(site, clock, record)
        return [published, read] | "Published or read" >> beam.Flatten()


def _reader(site: Site, stream: StreamConfig) -> beam.PTransform:
    connection = site.connection(stream.connection or "")
    assert isinstance(connection, PubSubConnection)
    kind = "subscription" if stream.subscription else "topic"
    name = {kind: connection.path(stream)}
    try:
        # With attributes, a message also has its id.
        return beam.io.ReadFromPubSub(
            **name, with_attributes=True, timestamp_attribute=stream.timestamp_attribute
        )
    except ValueError as error:
        raise ConfigError(f"{kind}: {error}") from None


def _shards(_: bytes) -> list[tuple[int, Batch]]:
    return [(shard, Batch(0, 0)) for shard in range(SHARDS)]


def _by_shard(keyed: tuple[tuple[int, int], Batch]) -> tuple[int, Batch]:
    return keyed[0][1], keyed[1]
