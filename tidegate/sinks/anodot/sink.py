"""Anodot. It takes each schema's buckets in time order, and a watermark closes them for good."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import groupby, islice
from operator import itemgetter
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tidegate.clock import iso
from tidegate.errors import Fenced
from tidegate.rules import spans
from tidegate.rules.levels import parse_key
from tidegate.rules.spans import END, Span
from tidegate.sinks.anodot import AnodotSinkConfig
from tidegate.sinks.anodot.api import Api, NotTaken, Refused
from tidegate.sinks.anodot.schemas import Breakdown, Schemas, dimension_name, spelt
from tidegate.sinks.base import Outbox, Sink, seconds
from tidegate.sinks.ordered import first_awaited, note_not_taken
from tidegate.sinks.settings import digest

SAMPLES_A_REQUEST = 1_000
_CLOCK_SKEW = 300


class Place(NamedTuple):
    """Where a sample stands in a stream's order. No `key` comes before all of that bucket."""

    snap: int
    key: str = ""
    schema: str = ""


Sample = tuple[Place, dict[str, Any]]


class AnodotSink(Sink[AnodotSinkConfig]):
    """Anodot may add up a sample that comes twice, so the state is exact about what has gone.

    It has `sent`, the last place that was tried, and `again`, those before it that were refused.
    `open` has the schemas that are owed a watermark, and `in_doubt` a request that is under way.
    """

    def __init__(self, config: AnodotSinkConfig) -> None:
        super().__init__(config)
        self._api = Api(config)

    def close(self) -> None:
        self._api.close()

    def deliver(self, outboxes: Sequence[Outbox]) -> None:
        schemas = Schemas(self._api, self.config.prefix)
        for outbox in outboxes:
            try:
                # One stream's being dropped is no reason to stop the others.
                with suppress(Fenced):
                    self._deliver(outbox, schemas)
            except Refused as error:
                outbox.refusal = str(error)

    def _deliver(self, outbox: Outbox, schemas: Schemas) -> None:
        policy = outbox.stream.policy
        _note_doubt(outbox)
        _catch_up(outbox)
        history = first_awaited(outbox.history_to_come, _sent(outbox).snap)
        # By the true clock: a watermark in the future would shut out the real points.
        horizon = int(time.time()) + _CLOCK_SKEW
        future, finished = policy.snap_of(horizon), None
        for span, table in outbox.pieces(min(history, future)):
            samples = _unsent(outbox, _samples(outbox, schemas, table))
            while request := list(islice(samples, SAMPLES_A_REQUEST)):
                self._send(outbox, request)
            outbox.state["again"] = [p for p in outbox.state.get("again", ()) if p[0] >= span.hi]
            outbox.state["sent"] = max(_sent(outbox), Place(span.hi))
            # The last bucket stays pending until it is closed, so that a kill leaves work to do.
            outbox.done(Span(-END, policy.grid.step(finished := span.hi, -1)), 0)
            outbox.save()
        if finished is not None:
            self._close(outbox, schemas, min(policy.bucket(finished).start, horizon))
            outbox.done(Span(-END, finished), 0)
        if outbox.pending and future < history:
            outbox.refusal = (
                f"Buckets that end in the future wait. Run `tidegate rewind {outbox.stream.name}`."
            )
        elif outbox.pending and outbox.history_failed:
            outbox.refusal = (
                "Live points wait for the history, whose backfill failed. "
                f"Run `tidegate retry {outbox.stream.name}`."
            )

    def _send(self, outbox: Outbox, request: Sequence[Sample]) -> None:
        state, (places, bodies) = outbox.state, zip(*request, strict=True)
        state["open"] = sorted({*state.get("open", ()), *(place.schema for place in places)})
        state["in_doubt"] = [bodies[0]["timestamp"], bodies[-1]["timestamp"], len(bodies)]
        outbox.save()
        try:
            refused = self._api.send(bodies)
        except NotTaken:
            del state["in_doubt"]
            raise
        del state["in_doubt"]
        sizes = [len(body["measurements"]) for body in bodies]
        lost = sum(sizes[index] for index in refused)
        again = _again(outbox).difference(places)
        if not self.config.skip_refused:
            again.update(places[index] for index in refused)
        state["sent"], state["again"] = max(_sent(outbox), places[-1]), sorted(again)
        outbox.done(Span(-END, places[0].snap), sum(sizes) - lost)
        if not refused:
            outbox.save()
            return
        first = min(refused)
        what = f"{lost} point(s) from {iso(bodies[first]['timestamp'])}: {refused[first]}."
        if self.config.skip_refused:
            outbox.note(f"Anodot refused {what}", lost, f"at/{digest(repr(places[first]))}")
            outbox.refused += lost
        outbox.save()
        if not self.config.skip_refused:
            raise Refused(
                f"Anodot refused {what} They are tried again, and hold the watermark back. "
                "To go on without them, set skip_refused: true."
            )

    def _close(self, outbox: Outbox, schemas: Schemas, watermark: int) -> None:
        """Also where nothing was sent, so that Anodot learns of a gap."""
        stream = outbox.stream
        ids = schemas.ids.intersection(outbox.state.get("open", ()))
        levels = [Breakdown(level, True) for level in stream.levels]
        for by in (Breakdown(tuple(stream.dimensions), False), *levels):
            metrics = (outbox.metrics[name] for name in stream.metrics)
            ids.update(schemas.found(stream, by, metrics).values())
        for schema in sorted(ids):
            self._api.close_before(schema, watermark)
        outbox.state["open"] = []


def _sent(outbox: Outbox) -> Place:
    return Place(*outbox.state.get("sent", [-END]))


def _again(outbox: Outbox) -> set[Place]:
    return {Place(*place) for place in outbox.state.get("again", ())}


def _note_doubt(outbox: Outbox) -> None:
    """Anodot cannot be asked what it got. A repeat is the lesser harm, and is not kept quiet."""
    if doubt := outbox.state.pop("in_doubt", None):
        first, last, count = doubt
        detail = (
            f"{count} sample(s) from {iso(first)} to {iso(last)} got no clear answer, and are sent "
            "again. If Anodot had taken them, it may count them twice."
        )
        outbox.note(detail, count, f"doubt/{first}/{last}")


def _catch_up(outbox: Outbox) -> None:
    """Make new buckets pending, and record the changes that come too late."""
    changed = [change.span for change in outbox.changes() if change.kind != "score"]
    sent, grid = _sent(outbox), outbox.stream.policy.grid
    note_not_taken(outbox, changed, grid.after(sent.snap) if sent.key else sent.snap, "Anodot")
    outbox.owe(spans.subtract(changed, [Span(-END, sent.snap)]))
    outbox.seq = outbox.newest_seq


def _unsent(outbox: Outbox, samples: Iterator[Sample]) -> Iterator[Sample]:
    sent, again = _sent(outbox), _again(outbox)
    return (sample for sample in samples if sample[0] > sent or sample[0] in again)


def _samples(outbox: Outbox, schemas: Schemas, table: pa.Table) -> Iterator[Sample]:
    """Yield a sample for each series and schema that has a value, in the order of their places."""
    table = table.filter(pc.is_finite(table["value"]))
    table = table.sort_by([("end", "ascending"), ("dimensions", "ascending")])
    stream, snap_ending = outbox.stream, cache(outbox.snap_ending)
    # With those that have no value yet, so that they share a schema with the rest.
    names = dict.fromkeys([*stream.metrics, *pc.unique(table["metric"]).to_pylist()])
    metrics, spelling = [outbox.metrics[name] for name in names], cache(spelt)
    schema_ids = cache(lambda by: schemas.made(stream, by, metrics))

    @cache
    def series(key: str) -> tuple[dict[str, str], dict[str, str]]:
        values, is_total = parse_key(key)
        dimensions = {dimension_name(name): spelt(value) for name, value in values.items()}
        return dimensions, schema_ids(Breakdown(tuple(values), is_total))

    times = (seconds(table[name]).tolist() for name in ("start", "end"))
    rest = (table[name].to_pylist() for name in ("dimensions", "metric", "value"))
    for (start, end, key), points in groupby(zip(*times, *rest, strict=True), itemgetter(0, 1, 2)):
        dimensions, ids = series(key)
        measured: dict[str, dict[str, float]] = defaultdict(dict)
        for *_, metric, value in points:
            measured[ids[metric]][spelling(metric)] = value
        for schema, values in sorted(measured.items()):
            body = {"timestamp": start, "dimensions": dimensions, "measurements": values}
            yield Place(snap_ending(end), key, schema), {"schemaId": schema, **body}
