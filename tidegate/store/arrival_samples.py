"""How many rows each live read and recheck saw in a bucket: evidence of how late data comes."""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import select

from tidegate.store.database import Store, upsert
from tidegate.store.schema import arrival_samples


class ArrivalSample(NamedTuple):
    """The first and the last time that a bucket was seen with this many rows."""

    snap: int
    rows: int
    first_at: float
    last_at: float


def record(store: Store, stream_id: int, rows_by_snap: Mapping[int, int], now: float) -> None:
    common = {"stream_id": stream_id, "first_at": now, "last_at": now}
    rows = [{"snap": snap, "rows": rows, **common} for snap, rows in rows_by_snap.items()]
    with store.write() as db:
        upsert(db, arrival_samples, rows, "first_at")


def everything(store: Store, stream_id: int) -> list[ArrivalSample]:
    query = select(*(arrival_samples.c[name] for name in ArrivalSample._fields))
    query = query.where(arrival_samples.c.stream_id == stream_id).order_by("snap", "first_at")
    with store.read() as db:
        return [ArrivalSample(*row) for row in db.execute(query)]
