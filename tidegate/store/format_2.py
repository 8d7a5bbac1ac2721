"""Turns a store of format 1 into format 2. Old tables are named in SQL, as `schema` lacks them."""

import base64
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from sqlalchemy import Connection, insert, select, text, update

from tidegate import frames
from tidegate.frames import DIMENSIONS, SNAP
from tidegate.metrics import Metric
from tidegate.store import checksums, schema
from tidegate.store.points import BAND, band_column

_PUBSUB = {"history": False, "read_again": False, "messages": True, "pushed": True}
_COLUMNS = [
    ("streams", "metrics TEXT NOT NULL DEFAULT '{}'"),
    ("streams", "provenance TEXT"),
    ("streams", "pruned_before BIGINT"),
    ("ledger", "incomplete TEXT NOT NULL DEFAULT ''"),
    ("ledger", "pulled BIGINT"),
    ("ledger", "unverified BOOLEAN NOT NULL DEFAULT FALSE"),
    ("ledger", "lacking BOOLEAN NOT NULL DEFAULT FALSE"),
    ("ledger", "stale_at DOUBLE PRECISION"),
    ("ledger", "unmet TEXT NOT NULL DEFAULT ''"),
    ("changes", "added TEXT"),
    ("blocks", "damaged BOOLEAN NOT NULL DEFAULT FALSE"),
    ("blocks", f"checksum BIGINT NOT NULL DEFAULT {checksums.BROKEN}"),
    ("revisions", f"checksum BIGINT NOT NULL DEFAULT {checksums.BROKEN}"),
]


def upgrade(db: Connection) -> None:
    db.execute(text("ALTER TABLE tidegate_sightings RENAME TO tidegate_arrival_samples"))
    for table, column in _COLUMNS:
        db.execute(text(f"ALTER TABLE tidegate_{table} ADD COLUMN {column}"))
    db.execute(text("UPDATE tidegate_ledger SET unverified = TRUE WHERE rows > 0"))
    schema.INCOMPLETE_INDEX.create(db)
    schema.STALE_INDEX.create(db)
    schema.PARTIAL_INDEX.create(db)
    schema.metadata.create_all(db)
    _split_notes(db)
    _note_copies(db)
    # What was published before the upgrade opens no incident.
    db.execute(
        text(
            "INSERT INTO tidegate_cursors (stream_id, name, seq, state)"
            " SELECT id, 'incidents', seq, '{}' FROM tidegate_streams"
        )
    )
    streams = schema.streams
    for stream_id, stored in db.execute(select(streams.c.id, streams.c.definition)).all():
        definition = json.loads(stored)
        if "subscription" in definition or "topic" in definition:
            definition["_can"] = {"poll": "subscription" in definition, **_PUBSUB}
        # In format 1, a metric's name was its definition.
        names = [*definition.get("metrics", ["row_count"]), *_seal(db, stream_id)]
        metrics = json.dumps({name: Metric.parse(name).encode() for name in names})
        changed = update(streams).values(definition=json.dumps(definition), metrics=metrics)
        db.execute(changed.filter_by(id=stream_id))


def _split_notes(db: Connection) -> None:
    notes = "SELECT stream_id, key, value FROM tidegate_notes WHERE topic ="
    db.execute(text(f"INSERT INTO tidegate_source_state {notes} 'source'"))
    for stream_id, key, value in db.execute(text(f"{notes} 'parked events'")).all():
        snap, _, launch = key.partition("/")
        row = {"stream_id": stream_id, "snap": int(snap), "part": launch}
        db.execute(insert(schema.partials).values(**row, data=base64.b64decode(value) or None))
    db.execute(text("DROP TABLE tidegate_notes"))


def _note_copies(db: Connection) -> None:
    """Format 1 left no owner's mark in sinks, so remember where it wrote each stream."""
    streams, cursors = schema.streams, schema.cursors
    query = select(streams.c.name, cursors.c.state).where(streams.c.id == cursors.c.stream_id)
    states = [(name, json.loads(state)) for name, state in db.execute(query)]
    if copies := [(name, state["copy"]) for name, state in states if state.get("copy")]:
        db.execute(insert(schema.meta).values(key="unmarked_copies", value=json.dumps(copies)))


def _seal(db: Connection, stream_id: int) -> set[str]:
    """Give a checksum to each block that is well formed. The others then read as damaged.

    Return the metrics that have points, among them any that the stream has since lost.
    """
    names = set()
    buckets = np.fromiter(
        db.scalars(select(schema.ledger.c.snap).filter_by(stream_id=stream_id)), int
    )
    for table in (schema.blocks, schema.revisions):
        for key in db.execute(select(*table.primary_key).filter_by(stream_id=stream_id)).all():
            row = db.execute(select(table).filter_by(**key._asdict())).mappings().one()
            # A damaged block fails the read that needs it, and must not lock users out of the rest.
            with suppress(pa.ArrowException, OSError, ValueError):
                names.update(_metrics_of(row, buckets))
                sealed = update(table).values(checksum=checksums.of(table.name, row))
                db.execute(sealed.filter_by(**key._asdict()))
    return names


def _metrics_of(row: Mapping[Any, Any], buckets: NDArray[np.int64]) -> list[str]:
    """Name a block's metrics, or raise if it is not what format 1 could have written there."""
    frame = frames.from_bytes(row["data"])
    frame.validate(full=True)
    columns = frames.metric_names(frame)
    if frame.schema != frames.schema(dict.fromkeys(columns)) or any(
        column.null_count for column in frame.columns[:3]
    ):
        raise ValueError("Its columns are wrong.")
    if not all(isinstance(json.loads(key), dict) for key in frame[DIMENSIONS].unique().to_pylist()):
        raise ValueError("Its dimensions are wrong.")
    snaps = frame[SNAP].to_numpy()
    if "layer" not in row:
        in_place = (snaps == row["snap"]).all()
    else:
        in_place = len(frame) == row["size"] and (snaps[0], snaps[-1] + 1) == (row["lo"], row["hi"])
    keys = frame[DIMENSIONS]
    in_order = pc.less(keys[:-1], keys[1:]).to_numpy() & (snaps[:-1] == snaps[1:])
    if not (in_place and (in_order | (snaps[:-1] < snaps[1:])).all()):
        raise ValueError("Its rows are out of place.")
    if not np.isin(np.unique(snaps), buckets).all():
        raise ValueError("It has rows of no bucket.")
    if row.get("layer") != "bands":
        for name in columns:
            Metric.parse(name)
        return columns
    metrics = dict.fromkeys(name.partition(":")[2] for name in columns)
    if set(columns) != {band_column(part, metric) for part in BAND for metric in metrics}:
        raise ValueError("Its bands are not whole.")
    return []
