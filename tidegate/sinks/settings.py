"""Settings that several sinks share."""

import hashlib
import re
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field

from tidegate.config.fields import Address, Duration, Text, Texts, listed
from tidegate.config.plugins import SinkConfig
from tidegate.errors import ConfigError
from tidegate.rules.incidents import Kind, Severity

PROMETHEUS_LABEL = re.compile(r"(?!__)[A-Za-z_][A-Za-z0-9_]*")
INCIDENT_FILTERS = ("kinds", "min_severity")


def _headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
            raise ConfigError(f"{name[:60]!r} is not the name of a header.")
        if not (value.isascii() and value.isprintable()):
            raise ConfigError(f"The value of {name} must be one line of ASCII text.")
    return headers


def label_names(own: Collection[str]) -> Callable[[dict[str, str]], dict[str, str]]:
    """Return the check of a sink's `labels`, beside which it sets its `own`."""

    def check(labels: dict[str, str]) -> dict[str, str]:
        for name in labels:
            if name in own:
                raise ConfigError(f"Tidegate sets the label {name!r} itself.")
            if not PROMETHEUS_LABEL.fullmatch(name):
                raise ConfigError(
                    f"{name[:60]!r} is not a label name: use ASCII letters, digits and underscores."
                )
        return labels

    return check


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()[:8]


Timeout = Annotated[Duration, Field(gt=0, le=600)]


Kinds = Annotated[
    tuple[Kind, ...], BeforeValidator(listed, json_schema_input_type=Kind | list[Kind])
]


class EstimateSinkConfig(SinkConfig):
    """A sink that can also be asked for estimates."""

    estimates: bool = False

    def open_estimates(self, site: Any, *, totals: bool) -> Any:
        """Return the `Sink` of a place apart from the points. It gets `EstimateOutbox`es.

        A sink that `overwrites` is also asked for one for the estimates of `totals`.
        """
        raise NotImplementedError


class OwnSinkConfig(SinkConfig):
    """Tidegate's own sinks. Another package's may mean something else by these names."""

    unfit = dict.fromkeys(
        INCIDENT_FILTERS,
        "this sink takes points, not incidents. Choose its streams by `streams` or `tags`.",
    )

    tags: Annotated[Texts, Field(min_length=1)] | None = None


class HttpSinkConfig(OwnSinkConfig):
    url: Address = Field(repr=False)
    headers: Annotated[dict[str, Text], AfterValidator(_headers)] = Field({}, repr=False)
    timeout: Timeout = 30

    @classmethod
    def destination(cls, raw: Mapping[str, Any]) -> str:
        url = str(raw["url"])
        # Credentials stand before the host or in the query. With this, it is unclear where.
        if re.search(r"[?#].*@", url):
            return digest(url)
        return re.sub(r"^\w+://|[?#].*", "", url.rpartition("@")[2])


class IncidentSinkConfig(HttpSinkConfig):
    alerts = True
    repeat_after: ClassVar[int | None] = None
    """How often it must hear again of the incidents that stay open."""

    kinds: Annotated[Kinds, Field(min_length=1)] | None = None
    min_severity: Severity | None = None

    @classmethod
    def takes_incidents(cls, raw: Mapping[str, Any]) -> bool:
        """If so, `open` returns an `IncidentSink`."""
        return True
