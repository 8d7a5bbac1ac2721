"""The outbox from which a sink that cannot revise a point takes its band, once that is known."""

from tidegate.rules.spans import Span
from tidegate.sinks.base import Outbox


class BandOutbox(Outbox):
    """Its `changes` are the scorer's. Its `points` also have the anomalies that are a lack of rows,
    which are no points. An anomaly that is one comes twice."""

    unscored: list[Span]
    """The buckets whose bands are missing or out of date, as of `newest_seq`."""
