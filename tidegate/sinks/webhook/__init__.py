"""A webhook that gets alerts, or incidents."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from tidegate.config.fields import Duration
from tidegate.config.references import plain
from tidegate.config.site import Site
from tidegate.errors import ConfigError
from tidegate.sinks.settings import INCIDENT_FILTERS, EstimateSinkConfig, IncidentSinkConfig, digest


class WebhookSinkConfig(IncidentSinkConfig, EstimateSinkConfig):
    # Its address is all that it takes to post to it.
    secret_keys = ("url",)

    type: Literal["webhook"]
    overdue_after: Annotated[Duration, Field(gt=0)] | None = None
    send: Literal["alerts", "incidents"] | None = Field(None, validate_default=True)

    @field_validator("send")
    @classmethod
    def _fits_the_rest(cls, send: str | None, info: ValidationInfo) -> str | None:
        if send == "incidents" and info.data.get("overdue_after"):
            raise ConfigError("overdue_after is for alerts, not incidents. Leave it out.")
        for key in INCIDENT_FILTERS:
            if send != "incidents" and info.data.get(key):
                raise ConfigError(f"{key} chooses among incidents, so it needs `send: incidents`.")
        return send

    @classmethod
    def takes_incidents(cls, raw: Mapping[str, Any]) -> bool:
        return plain(raw.get("send")) == "incidents"

    @classmethod
    def destination(cls, raw: Mapping[str, Any]) -> str:
        return digest(str(raw["url"])) + "/incidents" * cls.takes_incidents(raw)

    def open(self, site: Site) -> Any:
        if self.send == "incidents":
            from tidegate.sinks.webhook.incidents import IncidentWebhook

            return IncidentWebhook(self, site)
        from tidegate.sinks.webhook.sink import WebhookSink

        return WebhookSink(self)

    def open_estimates(self, site: Site, *, totals: bool) -> Any:
        from tidegate.sinks.webhook.estimates import EstimateWebhook

        return EstimateWebhook(self)
