"""Posts the estimates of each early read as JSON."""

import json
from collections.abc import Sequence
from typing import cast

from tidegate.errors import TidegateError
from tidegate.sinks.base import Outbox, Sink
from tidegate.sinks.estimates import EstimateOutbox
from tidegate.sinks.http import Endpoint, succeeded
from tidegate.sinks.webhook import WebhookSinkConfig, alerts

MOST_LISTED = 1000


class EstimateWebhook(Sink[WebhookSinkConfig]):
    def __init__(self, config: WebhookSinkConfig) -> None:
        super().__init__(config)
        self._endpoint = Endpoint(config, {"Content-Type": "application/json"})

    def close(self) -> None:
        self._endpoint.close()

    def deliver(self, outboxes: Sequence[Outbox]) -> None:
        for outbox in cast(Sequence[EstimateOutbox], outboxes):
            for _, table in outbox.reads():
                for first in range(0, len(table), MOST_LISTED):
                    rows = table.slice(first, MOST_LISTED).to_pylist()
                    message = {**alerts.estimates(outbox.stream, rows), "mrkdwn": False}
                    answer = self._endpoint.post(json.dumps(message, allow_nan=False).encode())
                    if not succeeded(answer):
                        raise TidegateError(self._endpoint.explain(answer))
                    outbox.written += len(rows)
