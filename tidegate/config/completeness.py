"""A stream's `complete_when` section."""

import re
from typing import Annotated, Any, Final, Literal, Self

from pydantic import Field, PlainValidator, model_validator

from tidegate.config.fields import Settings, Text, is_url
from tidegate.errors import ConfigError, brief

EXPECTED: Final = "expected"

_KINDS = ("marker", "rows", "query")


def _rows(value: object) -> int | Literal["expected"]:
    text = str(value).strip().lower()
    if text == EXPECTED:
        return EXPECTED
    if not re.fullmatch(r"[1-9][0-9]{0,17}", text):
        raise ConfigError(f"{brief(value)} is neither expected nor a whole number above 0.")
    return int(text)


Rows = Annotated[
    int | Literal["expected"],
    PlainValidator(_rows, json_schema_input_type=Annotated[int, Field(ge=1)] | Literal["expected"]),
]


class CompleteWhen(Settings):
    marker: Text | None = None
    """A file's name or glob, from the data's folder. It may have date codes."""
    rows: Rows | None = None
    query: Text | None = None
    connection: Text | None = None
    """Where the query runs, unless that is the stream's own connection."""
    close_early: bool = False
    """Whether a marker or a query may close a bucket before its delay is over."""

    @property
    def asks(self) -> bool:
        """Whether the producer is asked, and not the rows that a read finds."""
        return self.rows is None

    @model_validator(mode="before")
    @classmethod
    def _a_section(cls, data: Any) -> Any:
        if not isinstance(data, dict | cls):
            raise ConfigError("Give a marker, rows or a query, such as {marker: _SUCCESS}.")
        return data

    @model_validator(mode="after")
    def _one_condition(self) -> Self:
        given = [key for key in _KINDS if getattr(self, key) is not None]
        if not given:
            raise ConfigError("Give a marker, rows or a query, such as {marker: _SUCCESS}.")
        if given[1:]:
            raise ConfigError(f"Give either {given[0]} or {given[1]}, not both.")
        if self.connection and not self.query:
            raise ConfigError("connection applies only to a query.")
        if self.close_early and not self.asks:
            raise ConfigError("close_early needs a marker or a query: more rows may always come.")
        if (marker := self.marker) is not None:
            if marker.rpartition("/")[2] in ("", ".", ".."):
                raise ConfigError(f"marker names a file, and {brief(marker)} is a folder.")
            if is_url(marker) and not re.match(r"(s3|gs)://[^/@]+/", marker):
                raise ConfigError("marker is a name, a local path, s3://BUCKET/… or gs://BUCKET/….")
        return self
