"""One Kafka topic: where its partitions begin and end, and the messages between two offsets."""

import time
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

from tidegate.config.drivers import driver
from tidegate.errors import ConfigError, SourceError
from tidegate.objects import Changed
from tidegate.sources.kafka import EXACT_READS, KafkaConnection

Offsets = dict[int, int]
"""An offset for each of some partitions."""
Ranges = Mapping[int, tuple[int, int]]
"""For each of some partitions, a half-open range of offsets."""

PATIENCE = 20
"""Seconds for which the brokers may say nothing."""

_AT_A_CALL = 5_000
_BATCH_MESSAGES = 50_000
_BATCH_BYTES = 32 * 2**20
# Errors are reported where they fail a read. A fetch at a partition's end would hold up the next.
_QUIET_AND_BRISK = {"client.id": "tidegate", "log_level": 0, "enable.metrics.push": False}
_CONSUMER = {"group.id": "tidegate", "fetch.wait.max.ms": 50, "fetch.queue.backoff.ms": 10}


class Extent(NamedTuple):
    """A topic at one moment."""

    id: str
    """Another once the topic has been deleted and made anew."""
    firsts: Offsets
    ends: Offsets
    """Each stops before the partition's first open transaction."""


@dataclass
class Messages:
    """Some messages, as columns. The client's own objects would keep the garbage collector busy."""

    partitions: list[int] = field(default_factory=list)
    offsets: list[int] = field(default_factory=list)
    millis: list[int] = field(default_factory=list)
    values: list[bytes | None] = field(default_factory=list)
    size: int = 0

    def add(self, partition: int, run: list[Any]) -> None:
        self.partitions += [partition] * len(run)
        self.offsets += [message.offset() for message in run]
        self.millis += [message.timestamp()[1] for message in run]
        self.values += [message.value() for message in run]
        self.size += sum(map(len, run))


class Topic:
    def __init__(self, connection: KafkaConnection, name: str) -> None:
        self._connection, self.name = connection, name
        self._kafka = driver("confluent_kafka", "kafka")
        self._admin_api = driver("confluent_kafka.admin", "kafka")
        self._faults: dict[int, str] = {}

    def extent(self) -> Extent:
        with self._worded():
            names = self._kafka.TopicCollection([self.name])
            (found,) = self._answers(self._admin.describe_topics, names).values()
        spec, partitions = self._admin_api.OffsetSpec, [each.id for each in found.partitions]
        ends = self._offsets(dict.fromkeys(partitions, spec.latest()))
        firsts = self._offsets(dict.fromkeys(partitions, spec.earliest()))
        return Extent(str(found.topic_id), firsts, {p: max(ends[p], firsts[p]) for p in ends})

    def written(self, extent: Extent) -> Offsets:
        """Return where the partitions end, open transactions included."""
        latest = dict.fromkeys(extent.ends, self._admin_api.OffsetSpec.latest())
        return self._offsets(latest, "READ_UNCOMMITTED")

    def offsets_at(self, extent: Extent, second: int) -> Offsets:
        """Return the offsets before which every message's own timestamp is earlier."""
        spec = self._admin_api.OffsetSpec.for_timestamp(max(0, second) * 1000)
        found = self._offsets(dict.fromkeys(extent.ends, spec))
        return {p: end if found[p] < 0 else min(end, found[p]) for p, end in extent.ends.items()}

    def is_compacted(self) -> bool:
        """Return False too where this user may not know."""
        topic = self._admin_api.ConfigResource("topic", self.name)
        with self._worded(), suppress(self._kafka.KafkaException):
            (settings,) = self._answers(self._admin.describe_configs, [topic]).values()
            return "compact" in settings["cleanup.policy"].value
        return False

    def read(self, ranges: Ranges) -> Iterator[tuple[Messages, Offsets]]:
        """Yield the ranges' messages in batches, each with the offsets that it has reached.

        Offsets have holes, so a range ends at a later offset or at its partition's end.
        """
        reached = {p: first for p, (first, _) in ranges.items()}
        ends = {p: end for p, (first, end) in ranges.items() if first < end}
        if not ends:
            return
        with self._worded():
            consumer, at = self._consumer, self._kafka.TopicPartition
            consumer.assign([at(self.name, p, reached[p]) for p in ends])
            held, moved_at, before = Messages(), time.monotonic(), dict(reached)
            while ends:
                fetched = consumer.consume(_AT_A_CALL, 0.02)
                for partition, run in groupby(fetched, self._kafka.Message.partition):
                    messages, seen_to = self._without_errors(list(run))
                    if (end := ends.get(partition)) is None:
                        continue
                    del messages[bisect_left(messages, end, key=self._kafka.Message.offset) :]
                    if messages:
                        held.add(partition, messages)
                        reached[partition] = messages[-1].offset() + 1
                    if seen_to >= end:
                        reached[partition] = ends.pop(partition)
                        consumer.incremental_unassign([at(self.name, partition)])
                if len(held.values) >= _BATCH_MESSAGES or held.size >= _BATCH_BYTES or not ends:
                    yield held, dict(reached)
                    held = Messages()
                if reached != before:
                    moved_at, before = time.monotonic(), dict(reached)
                elif time.monotonic() > moved_at + PATIENCE:
                    raise self._failure(f"partition {min(ends)} gave nothing for {PATIENCE} s")

    def close(self) -> None:
        if consumer := self.__dict__.pop("_consumer", None):
            consumer.close()
        self.__dict__.pop("_admin", None)

    @cached_property
    def _admin(self) -> Any:
        return self._client(self._admin_api.AdminClient, {})

    @cached_property
    def _consumer(self) -> Any:
        return self._client(self._kafka.Consumer, _CONSUMER | EXACT_READS)

    def _client(self, kind: Any, own: Mapping[str, Any]) -> Any:
        faults = self._faults = {}

        def note(error: Any) -> None:
            faults[error.code()] = error.str()

        try:
            return kind({**_QUIET_AND_BRISK, **own, **self._connection.properties()}, error_cb=note)
        except self._kafka.KafkaException as error:
            raise ConfigError(f"Kafka's client refused a setting: {error.args[0].str()}") from None

    def _offsets(self, specs: Mapping[int, Any], isolation: str = "READ_COMMITTED") -> Offsets:
        asked = {self._kafka.TopicPartition(self.name, p): spec for p, spec in specs.items()}
        with self._worded():
            level = self._kafka.IsolationLevel[isolation]
            found = self._answers(self._admin.list_offsets, asked, isolation_level=level)
        return {key.partition: answer.offset for key, answer in found.items()}

    def _answers(self, request: Any, asked: Any, **options: Any) -> dict[Any, Any]:
        """Wait for a request, but not for the client's endless attempts at a refused login."""
        futures, errors = (
            request(asked, request_timeout=PATIENCE, **options),
            self._kafka.KafkaError,
        )
        while not all(future.done() for future in futures.values()):
            self._admin.poll(0.002)
            if errors._AUTHENTICATION in self._faults or errors._SSL in self._faults:
                raise self._failure("it could not log in")
        return {key: future.result() for key, future in futures.items()}

    def _without_errors(self, run: list[Any]) -> tuple[list[Any], int]:
        """Return one partition's messages, and the offset before which it has no others."""
        ends = [0]
        if any(map(self._kafka.Message.error, run)):
            ends += [each.offset() for each in run if each.error() and self._is_end(each.error())]
            run = [each for each in run if not each.error()]
        return run, max(*ends, run[-1].offset() + 1 if run else 0)

    def _is_end(self, error: Any) -> bool:
        """Raise for an error that a read cannot go on from."""
        errors = self._kafka.KafkaError
        if error.code() == errors._AUTO_OFFSET_RESET:
            raise Changed(f"Retention took messages of the topic {self.name} while they were read")
        # No offsets are kept in Kafka, so the group does not matter.
        if error.code() not in (errors._PARTITION_EOF, errors.GROUP_AUTHORIZATION_FAILED):
            raise self._kafka.KafkaException(error)
        return bool(error.code() == errors._PARTITION_EOF)

    @contextmanager
    def _worded(self) -> Iterator[None]:
        try:
            yield
        except self._kafka.KafkaException as error:
            raise self._failure(error.args[0].str()) from None

    def _failure(self, what: str) -> SourceError:
        down = self._kafka.KafkaError._ALL_BROKERS_DOWN
        causes = [cause for code, cause in self._faults.items() if code != down]
        return SourceError(f"Could not read the topic {self.name}: {'. '.join([what, *causes])}")
