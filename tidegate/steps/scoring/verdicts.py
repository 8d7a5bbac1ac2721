"""Takes people's verdicts on anomalies, which the bands of later points learn from."""

from collections.abc import Iterable, Sequence

from tidegate.rules import spans
from tidegate.rules.spans import Span
from tidegate.store import Store, StreamRecord, streams, verdicts
from tidegate.store import points as stored
from tidegate.store.verdicts import Point, Seen, Verdict


def record(store: Store, record: StreamRecord, verdict: Verdict, points: Iterable[Point]) -> None:
    """Note a verdict, in place of any earlier one. The next scoring takes it in.

    A point that is no anomaly, and has had no verdict, is passed over.
    """
    wanted = set(points)
    with store.write():
        record = streams.lock(store, record.id)
        known = verdicts.load(store, record.id)
        seen = {point: own for point, (_, own) in known.items()}
        grid = record.config.policy.grid
        seen |= anomalies(store, record, spans.runs(grid, {snap for snap, _, _ in wanted}))
        given = {point: (verdict, seen[point]) for point in wanted & seen.keys()}
        if changed := [point for point, said in given.items() if known.get(point) != said]:
            verdicts.save(store, record.id, {**known, **given})
            verdicts.rescore(store, record, min(changed)[0])


def anomalies(store: Store, record: StreamRecord, within: Sequence[Span]) -> dict[Point, Seen]:
    """Return the anomalies in some buckets."""
    found: dict[Point, Seen] = {}
    for span in within:
        table = stored.anomalies(store, record, *span)
        ends = table["end"].cast("int64").to_pylist()
        snaps = {end: record.config.policy.snap_of(end // 1_000_000 - 1) for end in set(ends)}
        names = table["metric"].to_pylist(), table["dimensions"].to_pylist()
        keys = zip((snaps[end] for end in ends), *names, strict=True)
        parts = (table[name].to_pylist() for name in Seen._fields)
        found.update(zip(keys, map(Seen, *parts), strict=True))
    return found
