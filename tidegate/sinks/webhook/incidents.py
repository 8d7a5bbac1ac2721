"""Posts each incident as JSON, when it opens, is confirmed after an early warning, and resolves."""

import json
from typing import Any

from tidegate.clock import iso
from tidegate.errors import TidegateError
from tidegate.rules.phrases import short
from tidegate.sinks.http import succeeded
from tidegate.sinks.incidents import (
    IncidentOutbox,
    IncidentSink,
    News,
    causes_in_words,
    streams_in_words,
)
from tidegate.sinks.webhook import WebhookSinkConfig
from tidegate.sinks.webhook.alerts import escape

_LONGEST_LINE = 600


class IncidentWebhook(IncidentSink[WebhookSinkConfig]):
    def deliver(self, outbox: IncidentOutbox) -> None:
        for news in outbox.news:
            body = json.dumps(self._message(outbox, news), allow_nan=False).encode()
            if not succeeded(answer := self.endpoint.post(body)):
                raise TidegateError(self.endpoint.explain(answer))
            outbox.done([news])

    def _message(self, outbox: IncidentOutbox, news: News) -> dict[str, Any]:
        incident, link = news.incident, self.link(news.incident)
        resolved = None if news.resolution is None else incident.resolved
        if resolved is None:
            status = "confirmed" if news.confirms else "opened"
            state = f"{status} ({'provisional' if incident.provisional else incident.severity})"
        else:
            # A receiver that knows nothing of early warnings must still close it.
            status, state = "resolved", "withdrawn" if incident.provisional else "resolved"
        lines = [
            f"Incident {incident.id} {state}: {streams_in_words(incident)}: {incident.summary}",
            news.resolution or (incident.causes and f"Causes: {causes_in_words(incident)}"),
            link,
        ]
        return {
            "id": outbox.key(incident, status, *["provisional"] * incident.provisional),
            "type": "incident",
            "status": status,
            "provisional": incident.provisional,
            "incident": incident.id,
            "stream": incident.streams[0],
            "streams": incident.streams,
            "tags": incident.tags,
            "kind": incident.kind,
            "severity": incident.severity,
            "opened": iso(incident.opened),
            "resolved": None if resolved is None else iso(resolved),
            "resolution": news.resolution,
            "summary": incident.summary,
            "causes": incident.causes,
            "link": link,
            "text": "\n".join(escape(short(str(line), _LONGEST_LINE)) for line in lines if line),
            "mrkdwn": False,
        }
