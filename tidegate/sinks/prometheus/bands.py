"""Bands and anomalies in Prometheus. They are series of their own, which follow the scorer."""

from typing import ClassVar, cast

from tidegate.rules import spans
from tidegate.rules.spans import END, Span
from tidegate.sinks.bands import BandOutbox
from tidegate.sinks.base import Outbox
from tidegate.sinks.ordered import first_awaited
from tidegate.sinks.prometheus.sink import PrometheusSink, sent_through


class PrometheusBands(PrometheusSink):
    _endings: ClassVar = {name: f":{name}" for name in ("expected", "lower", "upper", "anomaly")}

    def _catch_up(self, outbox: Outbox) -> None:
        """A repair moves every later band. The points' notice tells of it, so none is due."""
        outbox.catch_up()
        outbox.pending = spans.subtract(outbox.pending, [Span(-END, sent_through(outbox))])

    def _until(self, outbox: Outbox) -> int:
        if outbox.history_to_come and not self.config.wait_for_history:
            return END
        unscored = cast(BandOutbox, outbox).unscored
        return first_awaited([*outbox.history_to_come, *unscored], sent_through(outbox))
