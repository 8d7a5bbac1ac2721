"""Prometheus remote-write."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, field_validator

from tidegate.config.fields import Text
from tidegate.config.site import Site
from tidegate.errors import ConfigError
from tidegate.sinks.settings import (
    PROMETHEUS_LABEL,
    EstimateSinkConfig,
    HttpSinkConfig,
    label_names,
)

PROMETHEUS_OWN_LABELS = ("stream", "column")


class PrometheusSinkConfig(HttpSinkConfig, EstimateSinkConfig):
    type: Literal["prometheus"]
    prefix: Text = "tidegate"
    labels: Annotated[dict[str, Text], AfterValidator(label_names(PROMETHEUS_OWN_LABELS))] = Field(
        {}
    )
    wait_for_history: bool = True
    bands: bool = False

    @field_validator("prefix")
    @classmethod
    def _a_metric_name(cls, prefix: str) -> str:
        if not PROMETHEUS_LABEL.fullmatch(prefix):
            raise ConfigError("Use ASCII letters, digits and underscores, and start with a letter.")
        return prefix

    def open(self, site: Site) -> Any:
        from tidegate.sinks.prometheus.sink import PrometheusSink

        return PrometheusSink(self)

    def open_bands(self, site: Site) -> Any:
        from tidegate.sinks.prometheus.bands import PrometheusBands

        return PrometheusBands(self)

    def open_estimates(self, site: Site, *, totals: bool) -> Any:
        from tidegate.sinks.prometheus.estimates import PrometheusEstimates

        return PrometheusEstimates(self)
