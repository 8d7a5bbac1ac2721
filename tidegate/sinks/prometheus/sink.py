"""Prometheus remote-write. It takes each series in time order only, and never a correction."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import ClassVar
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import requests

from tidegate import frames
from tidegate.clock import iso
from tidegate.errors import TidegateError
from tidegate.frames import DIMENSIONS, POINTS
from tidegate.metrics import breakdowns
from tidegate.rules import spans
from tidegate.rules.spans import END, Span
from tidegate.sinks.base import Outbox, Sink, seconds
from tidegate.sinks.http import Endpoint, succeeded
from tidegate.sinks.ordered import first_awaited, note_not_taken
from tidegate.sinks.prometheus import PrometheusSinkConfig, remote_write
from tidegate.sinks.prometheus.remote_write import Labels, Sample

SAMPLES_A_REQUEST = 5_000

# These answers are about the samples. Any other failure is about the server or the settings.
_REFUSALS = (400, 409, 413, 422)
_TOO_OLD = re.compile(
    "out of bounds|too old sample"  # Prometheus
    "|timestamp is too old|beyond the out-of-order time window"  # Mimir
)

Samples = list[Sample]


class PrometheusSink(Sink[PrometheusSinkConfig]):
    """Its state has `through`, the snap before which nothing can be sent any more, and while a
    request with several buckets is under way, `in_doubt`. `added` has the series that buckets
    before `through` have gained, and that are yet to be sent. `dimensions` has those that the
    stream began with."""

    _endings: ClassVar[dict[str, str]] = {"value": ""}
    """The columns that it sends, each with what that adds to the name of a series."""

    def __init__(self, config: PrometheusSinkConfig) -> None:
        super().__init__(config)
        self._endpoint = Endpoint(config, remote_write.HEADERS)
        self._takes_writes = False

    def close(self) -> None:
        self._endpoint.close()

    def deliver(self, outboxes: Sequence[Outbox]) -> None:
        for outbox in outboxes:
            self._resolve_doubt(outbox)
            self._catch_up(outbox)
            self._send_added(outbox)
            for span, table in outbox.pieces(self._until(outbox)):
                for buckets in self._requests(outbox, table):
                    self._send(outbox, buckets)
                _advance(outbox, span.hi, 0)
            if outbox.pending and outbox.history_failed:
                raise TidegateError(
                    "Live points wait for the history, whose backfill failed. Run `tidegate retry "
                    f"{outbox.stream.name}`, or give the history up with wait_for_history: false."
                )

    def _catch_up(self, outbox: Outbox) -> None:
        """Make new buckets pending, and record those that come too late."""
        through = sent_through(outbox)
        changes = [change for change in outbox.changes() if change.kind != "score"]
        changed = [change.span for change in changes if change.kind != "extend"]
        for change in changes:
            if change.added and change.span.lo < through:
                series = [(sorted(by), names) for by, names in change.added.items()]
                added = outbox.state.setdefault("added", [])
                added.append([change.span.lo, min(change.span.hi, through), series])
                added.sort(key=itemgetter(0))
        note_not_taken(outbox, changed, through, "Prometheus")
        outbox.owe(spans.subtract(changed, [Span(-END, through)]))
        outbox.seq = outbox.newest_seq

    def _until(self, outbox: Outbox) -> int:
        """Return the first bucket that has to wait."""
        awaited = outbox.history_to_come if self.config.wait_for_history else []
        return first_awaited(awaited, sent_through(outbox))

    def _send_added(self, outbox: Outbox) -> None:
        """Send the history of new series, and none of the samples that their buckets had."""
        while owed := outbox.state.get("added"):
            lo, hi, series = owed[0]
            for table in outbox.points(Span(lo, hi)):
                for buckets in self._requests(outbox, _of_series(table, series)):
                    self._send(outbox, buckets)
                    owed[0][0] = _after(outbox, buckets[-1][0].time)
                    outbox.save()
            del owed[0]
            outbox.save()

    def _requests(self, outbox: Outbox, table: pa.Table) -> Iterator[list[Samples]]:
        name, added = outbox.stream.name, added_dimensions(outbox)

        @cache
        def labels(metric: str, key: str, ending: str) -> Labels:
            own = remote_write.labels_of(self.config, name, outbox.metrics[metric], key, added)
            return remote_write.ending_in(own, ending)

        numbers = (table[column].cast(pa.float64()).to_pylist() for column in self._endings)
        keys = (table[column].to_pylist() for column in ("metric", "dimensions"))
        rows = (
            (end, labels(metric, key, ending), value)
            for end, metric, key, *own in zip(
                seconds(table["end"]).tolist(), *keys, *numbers, strict=True
            )
            for ending, value in zip(self._endings.values(), own, strict=True)
            if value is not None
        )
        buckets: list[Samples] = []
        size = 0
        for end, group in groupby(rows, key=lambda row: row[0]):
            # `sum(x)` and `SUM(x)` are one series.
            values = {series: value for _, series, value in group}
            if buckets and size + len(values) > SAMPLES_A_REQUEST:
                yield buckets
                buckets, size = [], 0
            buckets.append([Sample(series, end, value) for series, value in values.items()])
            size += len(values)
        if buckets:
            yield buckets

    def _send(self, outbox: Outbox, buckets: list[Samples]) -> None:
        if len(buckets) > 1:
            samples = [sample for bucket in buckets for sample in bucket]
            # Prometheus accepts a repeat of a series' newest sample, so one bucket can be sent
            # twice. Several cannot: after an interruption, it has to be asked what it got.
            last = samples[-1]
            outbox.state["in_doubt"] = [remote_write.selector(last.labels), last.time, len(samples)]
            outbox.save()
            refusal = self._post(samples)
            del outbox.state["in_doubt"]
            if refusal is None:
                _advance(outbox, _after(outbox, last.time), len(samples))
                return
        run: list[Samples] = []
        refused, cause = 0, ""
        for bucket in buckets:
            count, reason = self._send_bucket(bucket)
            run.append(bucket)
            refused, cause = refused + count, reason or cause
            # Buckets of which nothing was taken need no saving, and share one notice.
            if count == len(bucket) and bucket is not buckets[-1]:
                continue
            if refused:
                first, final = run[0][0].time, run[-1 if count else -2][0].time
                when = (
                    f"at {iso(first)}" if first == final else f"from {iso(first)} to {iso(final)}"
                )
                outbox.note(f"{refused} sample(s) {when} refused: {cause}", refused, f"at/{first}")
                outbox.refused += refused
            _advance(outbox, _after(outbox, bucket[0].time), sum(map(len, run)) - refused)
            run, refused = [], 0

    def _send_bucket(self, bucket: Samples) -> tuple[int, str]:
        """Return how many samples were refused, and why.

        One bad sample makes Prometheus drop its whole request, so that is halved to find it.
        """
        step = SAMPLES_A_REQUEST
        parts = [bucket[at : at + step] for at in range(0, len(bucket), step)][::-1]
        refused, reason = 0, ""
        while parts:
            part = parts.pop()
            if (refusal := self._post(part)) is None:
                continue
            if _TOO_OLD.search(refusal):
                refused += len(part)
                reason = (
                    f"{refusal}. Old samples need an out_of_order_time_window that covers them."
                )
            elif len(part) > 1:
                parts += [part[len(part) // 2 :], part[: len(part) // 2]]
            else:
                refused += 1
                reason = f"{refusal}, for {remote_write.selector(part[0].labels)}"
        return refused, reason

    def _post(self, samples: list[Sample]) -> str | None:
        """Return why the samples were refused, if they were."""
        answer = self._endpoint.post(remote_write.encode(samples), final=_is_refusal)
        if succeeded(answer):
            self._takes_writes = True
            return None
        if _is_refusal(answer) and not self._takes_writes:
            # A wrong address may say 400 to anything. That must not use up the points.
            self._takes_writes = succeeded(self._endpoint.post(remote_write.encode([])))
        if not _is_refusal(answer) or not self._takes_writes:
            raise TidegateError(self._endpoint.explain(answer))
        return self._endpoint.explain(answer)

    def _resolve_doubt(self, outbox: Outbox) -> None:
        if doubt := outbox.state.get("in_doubt"):
            series, time, count = doubt
            arrived = self._has(series, time)
            del outbox.state["in_doubt"]
            if arrived:
                _advance(outbox, _after(outbox, time), count)

    def _has(self, series: str, time: int) -> bool:
        """Whether the server shows that sample. One that cannot be queried shows nothing."""
        url = urlsplit(self.config.url)
        if not url.path.endswith("/api/v1/write"):
            return False
        query_url = url._replace(path=url.path.removesuffix("write") + "query").geturl()
        answer = self._endpoint.ask(query_url, {"query": f"{series}[1ms]", "time": str(time)})
        if answer.status_code == 503:  # Prometheus is still starting
            raise TidegateError(self._endpoint.explain(answer))
        try:
            found = [result["metric"] for result in answer.json()["data"]["result"]]
        except (ValueError, LookupError, TypeError):
            return False
        # A selector also matches series that have further labels.
        return any(remote_write.selector(tuple(sorted(f.items()))) == series for f in found)


def _is_refusal(answer: requests.Response) -> bool:
    # Prometheus 2.42 answers 500 to a sample that is older than out_of_order_time_window.
    too_old = answer.status_code == 500 and _TOO_OLD.search(answer.text) is not None
    return too_old or answer.status_code in _REFUSALS


def sent_through(outbox: Outbox) -> int:
    return int(outbox.state.get("through", -END))


def added_dimensions(outbox: Outbox) -> set[str]:
    now = set(outbox.stream.dimensions)
    if "dimensions" not in outbox.state:
        oldest = frames.without_totals(next(outbox.points(Span(-END, END)), POINTS.empty_table()))
        found, _ = breakdowns.of_keys(oldest[DIMENSIONS])
        outbox.state["dimensions"] = sorted(min(found, key=len, default=now))
    if not now.issuperset(outbox.state["dimensions"]):
        outbox.state["dimensions"] = sorted(now)
    return now.difference(outbox.state["dimensions"])


def _of_series(table: pa.Table, series: Sequence[tuple[list[str], list[str]]]) -> pa.Table:
    """Keep the points of some breakdowns' metrics."""
    keep = np.zeros(len(table), bool)
    for by, names in series:
        named = pc.is_in(table["metric"], pa.array(names)).to_numpy()
        keep |= named & breakdowns.is_among(table, [frozenset(by)])
    return table.filter(keep)


def _after(outbox: Outbox, end: int) -> int:
    return outbox.stream.policy.grid.after(outbox.snap_ending(end))


def _advance(outbox: Outbox, through: int, written: int) -> None:
    outbox.done(Span(-END, through), written)
    outbox.state["through"] = max(through, outbox.state.get("through", through))
    outbox.save()
