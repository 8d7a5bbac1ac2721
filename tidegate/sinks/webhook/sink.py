"""Posts each live anomaly, gap and overdue bucket, and each fault of health, as JSON."""

import json
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tidegate import frames
from tidegate.errors import TidegateError
from tidegate.frames import POINTS
from tidegate.rules import spans
from tidegate.rules.durations import HOUR
from tidegate.rules.lanes import Lane
from tidegate.rules.spans import Span
from tidegate.sinks.base import Outbox, Sink
from tidegate.sinks.http import Endpoint, succeeded
from tidegate.sinks.webhook import WebhookSinkConfig, alerts
from tidegate.sinks.webhook.alerts import Alert

MOST_REQUESTS = 20
"""More alerts than this for one stream at once go out as one digest."""
MOST_LISTED = 1000
# A new webhook first hears of a stream just after the changes that it should report.
_LOOK_BACK = HOUR


class WebhookSink(Sink[WebhookSinkConfig]):
    """Its state has `sent`, the ids that went out since `seq` last moved; `overdue`, the snaps
    of the open buckets that it has reported; and `problems`, those that it has seen."""

    def __init__(self, config: WebhookSinkConfig) -> None:
        super().__init__(config)
        self._endpoint = Endpoint(config, {"Content-Type": "application/json"})

    def close(self) -> None:
        self._endpoint.close()

    def deliver(self, outboxes: Sequence[Outbox]) -> None:
        for outbox in outboxes:
            stream = outbox.stream
            unsettled, late = outbox.unsettled(self.config.overdue_after)
            snaps = {entry.snap for entry in (*unsettled, *late)}
            told = snaps.intersection(outbox.state.get("overdue", ()))
            problems, seen = outbox.news()
            published, scored = _live_spans(outbox)
            gaps = [entry for span in published for entry in outbox.gaps(span)]
            gaps = [] if stream.allow_empty and not stream.snapshot else gaps
            anomalies = pa.concat_tables([POINTS.empty_table(), *map(outbox.anomalies, scored)])
            short = [entry for span in published for entry in outbox.partial(span)]
            unmet = {e.end: e.unmet for span in scored for e in outbox.partial(span)}
            found = [
                *(alerts.health(stream, *problem, outbox.now) for problem in problems),
                *(alerts.overdue(stream, e, outbox.now) for e in late if e.snap not in told),
                *(alerts.gap(stream, entry) for entry in gaps),
                *(alerts.partial_bucket(stream, entry) for entry in short),
                *(
                    alerts.anomaly(stream, point, unmet.get(point["end"].timestamp()))
                    for point in _furthest(anomalies).to_pylist()
                ),
            ]
            self._send(outbox, found, unlisted=max(0, len(anomalies) - MOST_LISTED))
            outbox.seq = outbox.newest_seq
            outbox.state.update(sent=[], overdue=sorted(told.union(e.snap for e in late)))
            outbox.state["problems"] = seen

    def _send(self, outbox: Outbox, found: list[Alert], unlisted: int) -> None:
        sent = outbox.state.setdefault("sent", [])
        found = [alert for alert in found if alert["id"] not in sent]
        if len(found) > MOST_REQUESTS:
            counts = Counter(alert["type"] for alert in found) + Counter(anomaly=unlisted)
            self._post(alerts.digest(outbox.stream, found[:MOST_LISTED], counts))
            outbox.written += counts.total()
            return
        for alert in sorted(found, key=lambda alert: alert["start"]):
            self._post(alert)
            sent.append(alert["id"])
            outbox.written += 1
            outbox.save()

    def _post(self, alert: Alert) -> None:
        # Without `mrkdwn`, Slack would set the middle of `a_b_c` or `*x*` as formatting.
        body = json.dumps({**alert, "mrkdwn": False}, allow_nan=False).encode()
        answer = self._endpoint.post(body)
        if answer.status_code == 413 and alert.get("alerts"):
            self._post({**alert, "alerts": alert["alerts"][: len(alert["alerts"]) // 10]})
        elif not succeeded(answer):
            raise TidegateError(self._endpoint.explain(answer))


def _live_spans(outbox: Outbox) -> tuple[list[Span], list[Span]]:
    """Return the buckets that live collection has published, and those of them newly scored."""
    since = outbox.state["first_seen"] - _LOOK_BACK if not outbox.seq else -np.inf
    live = [change for change in outbox.changes() if change.lane is Lane.LIVE and change.at > since]
    return (
        spans.merge(change.span for change in live if change.kind == "publish"),
        spans.merge(change.span for change in live if change.kind == "score"),
    )


def _furthest(anomalies: pa.Table) -> pa.Table:
    """Keep the points that lie furthest outside their bands, in widths of the band."""
    value, lower, upper = (frames.values(anomalies, name) for name in ("value", "lower", "upper"))
    with np.errstate(all="ignore"):
        distance = np.fmax(lower - value, value - upper) / np.nan_to_num(upper - lower, nan=0.0)
    return anomalies.take(np.argsort(-distance, kind="stable")[:MOST_LISTED])
