"""A webhook that gets alerts."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from tidegate.config.fields import Duration
from tidegate.config.site import Site
from tidegate.sinks.settings import HttpSinkConfig, digest


class WebhookSinkConfig(HttpSinkConfig):
    alerts = True
    # Its address is all that it takes to post to it.
    secret_keys = ("url",)

    type: Literal["webhook"]
    overdue_after: Annotated[Duration, Field(gt=0)] | None = None

    @classmethod
    def destination(cls, raw: Mapping[str, Any]) -> str:
        return digest(str(raw["url"]))

    def open(self, site: Site) -> Any:
        from tidegate.sinks.webhook.sink import WebhookSink

        return WebhookSink(self)
