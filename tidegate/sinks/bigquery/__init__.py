"""A BigQuery table."""

import re
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from tidegate.config.fields import Text
from tidegate.config.site import Site
from tidegate.errors import ConfigError
from tidegate.sinks.settings import EstimateSinkConfig, OwnSinkConfig, Timeout

_TABLE = re.compile(r"(?:[a-z0-9][a-z0-9.:-]*\.)?\w+\.[\w-]+")


class BigQuerySinkConfig(OwnSinkConfig, EstimateSinkConfig):
    together = overwrites = True

    type: Literal["bigquery"]
    table: Text
    connection: Text | None = None
    project: Text | None = None
    timeout: Timeout = 300

    @classmethod
    def destination(cls, raw: Mapping[str, Any]) -> str:
        through = raw.get("connection") or raw.get("project")
        return f"{through}/{raw['table']}" if through else str(raw["table"])

    @field_validator("table")
    @classmethod
    def _a_table(cls, table: str) -> str:
        if not _TABLE.fullmatch(table):
            raise ConfigError("Write DATASET.TABLE or PROJECT.DATASET.TABLE.")
        return table

    @model_validator(mode="after")
    def _one_way_in(self) -> Self:
        if self.connection and self.project:
            raise ConfigError("Give either connection or project, not both.")
        if not (self.connection or self.project or self.table.count(".") > 1):
            raise ConfigError("Give a connection or a project.")
        return self

    def open(self, site: Site) -> Any:
        from tidegate.sinks.bigquery.sink import BigQuerySink

        return BigQuerySink(self, site)

    def open_totals(self, site: Site) -> Any:
        return self.model_copy(update={"table": f"{self.table}_totals"}).open(site)

    def open_estimates(self, site: Site, *, totals: bool) -> Any:
        from tidegate.sinks.bigquery.sink import BigQueryEstimates

        table = f"{self.table}_estimates{'_totals' * totals}"
        return BigQueryEstimates(self.model_copy(update={"table": table}), site)
