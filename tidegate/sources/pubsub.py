"""Pub/Sub. Beam's own reader takes its messages, in `pipelines/events.py`."""

from typing import Literal

from tidegate.config.plugins import ConnectionConfig
from tidegate.config.stream import PUSHED


class PubSubConnection(ConnectionConfig):
    can, reads = PUSHED, ("subscription", "topic")

    type: Literal["pubsub"]
    project: str | None = None
