"""A folder of Parquet files."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import field_validator

from tidegate.config.fields import Location, is_url
from tidegate.config.site import Site
from tidegate.errors import ConfigError
from tidegate.sinks.settings import EstimateSinkConfig, OwnSinkConfig


class ParquetSinkConfig(OwnSinkConfig, EstimateSinkConfig):
    overwrites = True

    type: Literal["parquet"]
    path: Location

    @classmethod
    def destination(cls, raw: Mapping[str, Any]) -> str:
        return str(raw["path"]).removeprefix("./").rstrip("/")

    @field_validator("path")
    @classmethod
    def _a_folder(cls, path: str) -> str:
        if is_url(path) and not re.match(r"(s3|gs)://[^/@]+(/|$)", path):
            raise ConfigError("Use a local folder, s3://BUCKET/… or gs://BUCKET/….")
        return path.rstrip("/")

    def open(self, site: Site) -> Any:
        from tidegate.sinks.parquet.sink import ParquetSink

        return ParquetSink(self)

    def open_totals(self, site: Site) -> Any:
        # Arrow, Spark and Hive pass over a folder whose name starts so.
        return self.model_copy(update={"path": f"{self.path}/_totals"}).open(site)

    def open_estimates(self, site: Site, *, totals: bool) -> Any:
        apart = self.model_copy(update={"path": f"{self.path}/_estimates"})
        return apart.open_totals(site) if totals else apart.open(site)
