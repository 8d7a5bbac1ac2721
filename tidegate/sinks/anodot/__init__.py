"""Anodot's metrics API, in its protocol 3.0."""

import re
from collections.abc import Mapping
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from tidegate.config.fields import Text
from tidegate.config.site import Site
from tidegate.errors import ConfigError
from tidegate.sinks.settings import HttpSinkConfig


class AnodotSinkConfig(HttpSinkConfig):
    together = replaceable = True
    secret_keys = ("access_key", "data_collection_key")

    type: Literal["anodot"]
    access_key: Text = Field(repr=False)
    data_collection_key: Text = Field(repr=False)
    prefix: Text = "tidegate"
    skip_refused: bool = False

    @classmethod
    def destination(cls, raw: Mapping[str, Any]) -> str:
        # Another prefix means other schemas, which start empty.
        prefix = raw.get("prefix", cls.model_fields["prefix"].default)
        return f"{super().destination(raw).rstrip('/')}/{prefix}"

    @field_validator("url")
    @classmethod
    def _of_the_account(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.query or parts.fragment or "/api/v" in parts.path:
            raise ConfigError("Give the address at which you sign in, with no /api/… and no query.")
        return url.rstrip("/")

    @field_validator("prefix")
    @classmethod
    def _a_word(cls, prefix: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9-]{1,20}", prefix):
            raise ConfigError("Use up to 20 ASCII letters, digits and hyphens.")
        return prefix

    def open(self, site: Site) -> Any:
        from tidegate.sinks.anodot.sink import AnodotSink

        return AnodotSink(self)
