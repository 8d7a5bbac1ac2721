"""Prometheus remote-write."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field, field_validator

from tidegate.config.fields import Text
from tidegate.config.site import Site
from tidegate.errors import ConfigError
from tidegate.sinks.settings import HttpSinkConfig, digest

PROMETHEUS_LABEL = re.compile(r"(?!__)[A-Za-z_][A-Za-z0-9_]*")
PROMETHEUS_OWN_LABELS = ("stream", "column")


class PrometheusSinkConfig(HttpSinkConfig):
    type: Literal["prometheus"]
    prefix: Text = "tidegate"
    labels: dict[str, Text] = Field({})
    wait_for_history: bool = True

    @classmethod
    def destination(cls, raw: Mapping[str, Any]) -> str:
        url = str(raw["url"])
        # Credentials stand before the host or in the query. With this, it is unclear where.
        if re.search(r"[?#].*@", url):
            return digest(url)
        return re.sub(r"^\w+://|[?#].*", "", url.rpartition("@")[2])

    @field_validator("prefix")
    @classmethod
    def _a_metric_name(cls, prefix: str) -> str:
        if not PROMETHEUS_LABEL.fullmatch(prefix):
            raise ConfigError("Use ASCII letters, digits and underscores, and start with a letter.")
        return prefix

    @field_validator("labels")
    @classmethod
    def _label_names(cls, labels: dict[str, str]) -> dict[str, str]:
        for name in labels:
            if name in PROMETHEUS_OWN_LABELS:
                raise ConfigError(f"Tidegate sets the label {name!r} itself.")
            if not PROMETHEUS_LABEL.fullmatch(name):
                raise ConfigError(
                    f"{name[:60]!r} is not a label name: use ASCII letters, digits and underscores."
                )
        return labels

    def open(self, site: Site) -> Any:
        from tidegate.sinks.prometheus.sink import PrometheusSink

        return PrometheusSink(self)
