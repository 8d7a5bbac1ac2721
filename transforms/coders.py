"""Explicit coders, so that a streaming job's data and state outlive an update of the code.

Each value starts with a format byte. A new field needs a default, and a changed one a new format.
A job knows a coder by its module and class name, so these stay when a record is renamed.
"""

import json
import struct
from dataclasses import fields
from typing import Any

import apache_beam as beam
from apache_beam.io.restriction_trackers import OffsetRange
from pydantic_core import from_json, to_json

from tidegate import frames
from tidegate.clock import utc
from tidegate.metrics import partials
from tidegate.rules.gathering import PartRef
from tidegate.rules.order import ReorderBuffer
from tidegate.rules.readings import Reading, Refusal
from tidegate.rules.settle import State
from tidegate.sources.events.records import Batch, Rejected
from tidegate.steps.events.records import Estimate, Late, Point, Seen
from tidegate.steps.events.settling import OpenBucket, SettlerState
from tidegate.store.early import Read

_FORMAT = b"\x01"
_LENGTH = struct.Struct(">Q")
_PLAIN = [field.name for field in fields(Reading) if field.name != "points"]
# For the user's own events.
_ANYTHING = beam.coders.FastPrimitivesCoder()


def pack(*parts: bytes) -> bytes:
    return _FORMAT + b"".join([_LENGTH.pack(len(part)) + part for part in parts])


def unpack(encoded: bytes) -> list[bytes]:
    if encoded[:1] != _FORMAT:
        raise ValueError("This value was written by a newer Tidegate. Drain the job and relaunch.")
    parts, at = [], 1
    while at < len(encoded):
        (length,) = _LENGTH.unpack_from(encoded, at)
        at += _LENGTH.size + length
        parts.append(encoded[at - length : at])
    return parts


class ReadingCoder(beam.coders.Coder):
    def encode(self, value: Reading) -> bytes:
        header = json.dumps({name: getattr(value, name) for name in _PLAIN}).encode()
        return pack(header, b"" if value.points is None else frames.to_bytes(value.points))

    def decode(self, encoded: bytes) -> Reading:
        header, points = unpack(encoded)
        values = json.loads(header)
        values["state"] = State(values["state"])
        return Reading(**values, points=frames.from_bytes(points) if points else None)

    def to_type_hint(self) -> type:
        return Reading


class RefusalCoder(beam.coders.Coder):
    def encode(self, value: Refusal) -> bytes:
        return pack(ReadingCoder().encode(value.reading), value.reason.encode())

    def decode(self, encoded: bytes) -> Refusal:
        reading, reason = unpack(encoded)
        return Refusal(ReadingCoder().decode(reading), reason.decode())

    def to_type_hint(self) -> type:
        return Refusal


class LineCoder(beam.coders.Coder):
    def encode(self, value: ReorderBuffer) -> bytes:
        header = json.dumps([value.epoch, value.cursor]).encode()
        return pack(header, *map(ReadingCoder().encode, value.held.values()))

    def decode(self, encoded: bytes) -> ReorderBuffer:
        header, *held = unpack(encoded)
        epoch, cursor = json.loads(header)
        return ReorderBuffer(epoch, cursor, {r.snap: r for r in map(ReadingCoder().decode, held)})


class JsonCoder(beam.coders.Coder):
    def encode(self, value: Any) -> bytes:
        return pack(json.dumps(value).encode())

    def decode(self, encoded: bytes) -> Any:
        return json.loads(unpack(encoded)[0])


class PartRefCoder(beam.coders.Coder):
    def encode(self, value: PartRef) -> bytes:
        return JsonCoder().encode(vars(value))

    def decode(self, encoded: bytes) -> PartRef:
        return PartRef(**JsonCoder().decode(encoded))

    def is_deterministic(self) -> bool:
        return True

    def to_type_hint(self) -> type:
        return PartRef


class RangeCoder(beam.coders.Coder):
    def encode(self, value: OffsetRange) -> bytes:
        return JsonCoder().encode([value.start, value.stop])

    def decode(self, encoded: bytes) -> OffsetRange:
        return OffsetRange(*JsonCoder().decode(encoded))


class BatchCoder(beam.coders.Coder):
    def encode(self, value: Batch) -> bytes:
        header = to_json([value.snap, value.rows, value.late, *value.micros])
        totals = b"" if value.totals is None else partials.to_bytes(value.totals)
        return pack(header, totals, value.events)

    def decode(self, encoded: bytes) -> Batch:
        header, totals, events = unpack(encoded)
        snap, rows, *rest = from_json(header)
        table = partials.from_bytes(totals) if totals else None
        return Batch(snap, rows, table, events, rest[:1] == [True], tuple(rest[1:]))

    def to_type_hint(self) -> type:
        return Batch


class BatchesCoder(beam.coders.Coder):
    def encode(self, value: list[Batch]) -> bytes:
        return pack(*map(BatchCoder().encode, value))

    def decode(self, encoded: bytes) -> list[Batch]:
        return list(map(BatchCoder().decode, unpack(encoded)))


class BooksCoder(beam.coders.Coder):
    def encode(self, value: SettlerState) -> bytes:
        header = {**vars(value), "collected": [*value.collected], "owed": [*value.owed.items()]}
        header["changed"] = [tally.changed_at for tally in value.open.values()]
        header["empty"] = [snap for snap, tally in value.open.items() if tally.empty]
        tallies = [
            BatchesCoder().encode([Batch(snap, t.received, t.pane), *t.kept])
            for snap, t in header.pop("open").items()
        ]
        return pack(json.dumps(header).encode(), *tallies)

    def decode(self, encoded: bytes) -> SettlerState:
        header, *tallies = unpack(encoded)
        values = json.loads(header)
        empty = values.pop("empty", ())
        changed, state = values.pop("changed", [0] * len(tallies)), SettlerState(**values)
        state.collected, state.owed = set(state.collected), dict(state.owed)
        for tally, changed_at in zip(tallies, changed, strict=True):
            own, *kept = BatchesCoder().decode(tally)
            state.open[own.snap] = OpenBucket(
                own.rows, kept, own.totals, changed_at, own.snap in empty
            )
        return state


class PointCoder(beam.coders.Coder):
    def encode(self, value: Point) -> bytes:
        bounds = value.start.timestamp(), value.end.timestamp()
        return JsonCoder().encode([value.metric, value.dimensions, *bounds, value.value])

    def decode(self, encoded: bytes) -> Point:
        metric, dimensions, start, end, value = JsonCoder().decode(encoded)
        return Point(metric, dimensions, utc(start), utc(end), value)

    def to_type_hint(self) -> type:
        return Point


class EstimateCoder(beam.coders.Coder):
    def encode(self, value: Estimate) -> bytes:
        bounds = {"start": value.start.timestamp(), "end": value.end.timestamp()}
        return JsonCoder().encode(vars(value) | bounds)

    def decode(self, encoded: bytes) -> Estimate:
        values = JsonCoder().decode(encoded)
        return Estimate(**values | {name: utc(values[name]) for name in ("start", "end")})

    def to_type_hint(self) -> type:
        return Estimate


class SeenCoder(beam.coders.Coder):
    def encode(self, value: Seen) -> bytes:
        return pack(json.dumps(vars(value.read)).encode(), frames.to_bytes(value.frame))

    def decode(self, encoded: bytes) -> Seen:
        header, frame = unpack(encoded)
        return Seen(Read(**json.loads(header)), frames.from_bytes(frame))

    def to_type_hint(self) -> type:
        return Seen


class LateCoder(beam.coders.Coder):
    def encode(self, value: Late) -> bytes:
        header = [value.start.timestamp(), value.end.timestamp(), value.rows, value.reason]
        return pack(json.dumps(header).encode(), _ANYTHING.encode(value.events))

    def decode(self, encoded: bytes) -> Late:
        header, events = unpack(encoded)
        start, end, rows, reason = json.loads(header)
        return Late(utc(start), utc(end), rows, reason, _ANYTHING.decode(events))

    def to_type_hint(self) -> type:
        return Late


class RejectedCoder(beam.coders.Coder):
    def encode(self, value: Rejected) -> bytes:
        header = json.dumps([value.reason, value.rows, value.place]).encode()
        return pack(header, _ANYTHING.encode(value.event))

    def decode(self, encoded: bytes) -> Rejected:
        header, event = unpack(encoded)
        return Rejected(_ANYTHING.decode(event), *json.loads(header))

    def to_type_hint(self) -> type:
        return Rejected


for _coder in (
    ReadingCoder,
    RefusalCoder,
    PartRefCoder,
    BatchCoder,
    PointCoder,
    EstimateCoder,
    SeenCoder,
    LateCoder,
    RejectedCoder,
):
    beam.coders.registry.register_coder(_coder().to_type_hint(), _coder)
