"""Settings that several sinks share."""

import hashlib
import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from tidegate.config.fields import Duration, Text
from tidegate.config.plugins import SinkConfig
from tidegate.errors import ConfigError


def _http_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"\s", url):
        raise ConfigError("Use an http:// or https:// address.")
    return url


def _headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
            raise ConfigError(f"{name[:60]!r} is not the name of a header.")
        if not (value.isascii() and value.isprintable()):
            raise ConfigError(f"The value of {name} must be one line of ASCII text.")
    return headers


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()[:8]


Timeout = Annotated[Duration, Field(gt=0, le=600)]


class HttpSinkConfig(SinkConfig):
    url: Annotated[Text, AfterValidator(_http_url)] = Field(repr=False)
    headers: Annotated[dict[str, Text], AfterValidator(_headers)] = Field({}, repr=False)
    timeout: Timeout = 30
