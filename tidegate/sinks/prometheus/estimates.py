"""Estimates in Prometheus. Each age is a series of its own, which thus goes in time order."""

from collections.abc import Sequence
from typing import cast

from tidegate.clock import iso
from tidegate.errors import TidegateError
from tidegate.rules.durations import HOUR, format_duration
from tidegate.sinks.base import Outbox, seconds
from tidegate.sinks.estimates import EstimateOutbox
from tidegate.sinks.prometheus import remote_write
from tidegate.sinks.prometheus.remote_write import Labels, Sample
from tidegate.sinks.prometheus.sink import PrometheusSink, added_dimensions

_SUFFIXES = {
    "seen": "seen",
    "estimate": "estimate",
    "lower": "estimate_lower",
    "upper": "estimate_upper",
}


class PrometheusEstimates(PrometheusSink):
    """Its state has `probed` once the server is known to take samples out of order."""

    def deliver(self, outboxes: Sequence[Outbox]) -> None:
        for outbox in cast(Sequence[EstimateOutbox], outboxes):
            if self.config.wait_for_history and outbox.history_to_come:
                continue
            self._require_window(outbox)
            name, added = outbox.stream.name, added_dimensions(outbox)
            for age, table in outbox.reads():
                labels = {**self.config.labels, "read_age": format_duration(age)}
                config = self.config.model_copy(update={"labels": labels})
                end, values = int(seconds(table["end"])[0]), dict[Labels, float]()
                for row in table.drop_columns(["start", "end"]).to_pylist():
                    metric = outbox.metrics[row["metric"]]
                    own = remote_write.labels_of(config, name, metric, row["dimensions"], added)
                    for part, suffix in _SUFFIXES.items():
                        if row[part] is not None:
                            values[remote_write.ending_in(own, f":{suffix}")] = row[part]
                refused, why = self._send_bucket([Sample(k, end, v) for k, v in values.items()])
                if refused:
                    detail = f"{refused} sample(s) at {iso(end)} refused: {why}"
                    outbox.note(detail, refused, f"at/{end}/{age}")
                outbox.refused += refused
                outbox.written += len(values) - refused

    def _require_window(self, outbox: Outbox) -> None:
        """Estimates run ahead of the points, and a strict server would then refuse those.

        The probe is as old as the points, so it does no such harm itself.
        """
        stream = outbox.stream
        if stream.due_age < HOUR or outbox.state.get("probed"):
            return
        labels = {"__name__": f"{self.config.prefix}:order_probe", "stream": stream.name}
        series = tuple(sorted({**self.config.labels, **labels}.items()))
        newest = stream.policy.bucket(stream.policy.last_due(outbox.now)).end
        if refusal := self._post([Sample(series, newest, 1)]) or self._post(
            [Sample(series, newest - 1, 1)]
        ):
            raise TidegateError(
                "No estimate was sent, as Prometheus would then refuse the older points. "
                f"Give it an out_of_order_time_window that covers the stream's delay. {refusal}"
            )
        outbox.state["probed"] = True
