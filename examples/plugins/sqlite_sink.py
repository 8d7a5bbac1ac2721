"""A table in a SQLite file as a sink."""

import sqlite3
from contextlib import closing
from datetime import datetime
from typing import Literal

import pyarrow as pa

from tidegate.plugins import Location, PointSink


class Sqlite(PointSink):
    type: Literal["sqlite"]
    path: Location

    def replace(self, stream: str, start: datetime, end: datetime, points: pa.Table) -> None:
        rows = [
            (stream, p["metric"], p["dimensions"], p["start"].isoformat(), p["value"])
            for p in points.to_pylist()
        ]
        # In one transaction, so that a reader sees the old points or the new.
        with closing(sqlite3.connect(self.path)) as db, db:
            db.execute(
                "CREATE TABLE IF NOT EXISTS points (stream, metric, dimensions, start, value)"
            )
            old = "DELETE FROM points WHERE stream = ? AND start >= ? AND start < ?"
            db.execute(old, (stream, start.isoformat(), end.isoformat()))
            db.executemany("INSERT INTO points VALUES (?, ?, ?, ?, ?)", rows)
