"""Keeps one alert firing for each open incident.

Alertmanager knows an alert by its labels, ends it at `endsAt`, and forgets it in a restart.
"""

import json
import re
import time
from typing import Any

from tidegate.clock import iso
from tidegate.errors import TidegateError
from tidegate.rules.durations import DAY, MINUTE
from tidegate.rules.incidents import Incident
from tidegate.rules.phrases import short
from tidegate.sinks.alertmanager import AlertmanagerSinkConfig
from tidegate.sinks.http import succeeded
from tidegate.sinks.incidents import IncidentOutbox, IncidentSink, causes_in_words, streams_in_words

Alert = dict[str, Any]

_RUNS_AHEAD = 4
_BRIEFLY = 5 * MINUTE
"""For how long an incident fires that was over before it could be posted. An alert that is first
posted as resolved tells nobody, and nor does one that ends within its route's `group_wait`."""
_LONGEST_TEXT = 1000


class AlertmanagerSink(IncidentSink[AlertmanagerSinkConfig]):
    """Its state has `firing`, the alerts that Alertmanager may hold."""

    def deliver(self, outbox: IncidentOutbox) -> None:
        # Alertmanager goes by the real clock, whatever `--now` says.
        now = int(time.time())
        firing = [self._alert(outbox, i, now, self._lifetime(outbox, i)) for i in outbox.unresolved]
        missed = [
            self._alert(outbox, incident, now, _BRIEFLY)
            for _, incident, resolution, _ in outbox.news
            if resolution is None and incident.resolved is not None
            if incident.verdict != "dismissed" and not incident.provisional
        ]
        current = {_identity(alert) for alert in (*firing, *missed)}
        ended = [
            {**_with_outcome(alert, outbox), "endsAt": max(iso(now), alert["startsAt"])}
            for alert in outbox.state.get("firing", ())
            if _identity(alert) not in current
        ]
        if alerts := [*firing, *missed, *ended]:
            # Saved first: a post that seems to fail may arrive, and only its labels can end it.
            outbox.state["firing"] = alerts
            outbox.save()
            if not succeeded(answer := self.endpoint.post(json.dumps(alerts).encode())):
                raise TidegateError(self.endpoint.explain(answer))
        outbox.state["firing"] = firing
        outbox.done(outbox.news)

    def _lifetime(self, outbox: IncidentOutbox, incident: Incident) -> int:
        """Long, since an alert that lapses looks like a recovery. A real one is posted at once."""
        intervals = (outbox.intervals.get(member.stream_id, 0) for member in incident.members)
        return self.config.expire_after or _RUNS_AHEAD * max(DAY, *intervals)

    def _alert(self, outbox: IncidentOutbox, incident: Incident, now: int, lifetime: int) -> Alert:
        tags = "".join(f"{tag.replace(',', '_')}," for tag in incident.tags)
        labels = {
            "alertname": "TidegateIncident",
            "incident": str(incident.id),
            "store": outbox.store_id[:8],
            "stream": incident.streams[0],
            "kind": incident.kind,
            "severity": incident.severity,
            "tags": tags and f",{tags}",
            **({"provisional": "true"} if incident.provisional else {}),
        }
        annotations = {
            "summary": f"{streams_in_words(incident)}: {incident.summary}",
            "causes": causes_in_words(incident),
            "streams": ", ".join(incident.streams),
            "resolved": "" if incident.resolved is None else iso(incident.resolved),
        }
        link = self.link(incident)
        return {
            "labels": _safe({**self.config.labels, **labels}),
            "annotations": _safe(annotations),
            "startsAt": iso(min(incident.opened, now)),
            "endsAt": iso(now + lifetime),
            **({"generatorURL": link} if link else {}),
        }


def _with_outcome(alert: Alert, outbox: IncidentOutbox) -> Alert:
    """Say why a provisional alert ends, since its confirmation must not read as a recovery."""
    for _, incident, resolution, confirms in outbox.news:
        is_withdrawn = incident.provisional and resolution is not None
        if alert["labels"]["incident"] == str(incident.id) and (confirms or is_withdrawn):
            outcome = f"Withdrawn. {resolution}" if is_withdrawn else "Confirmed."
            summary = f"{outcome} {streams_in_words(incident)}: {incident.summary}"
            return {**alert, "annotations": {**alert["annotations"], **_safe({"summary": summary})}}
    return alert


def _identity(alert: Alert) -> frozenset[tuple[str, str]]:
    return frozenset(alert["labels"].items())


def _safe(texts: dict[str, str]) -> dict[str, str]:
    """Alertmanager hands text to Slack unescaped, where `<!channel>` would be a command."""
    return {
        name: short(re.sub(r"<(?=[!@#A-Za-z])", "< ", text), _LONGEST_TEXT)
        for name, text in texts.items()
        if text
    }
