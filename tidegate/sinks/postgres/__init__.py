"""A PostgreSQL table."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from tidegate.config.fields import Duration, Text
from tidegate.config.site import Site
from tidegate.errors import ConfigError
from tidegate.rules.durations import HOUR
from tidegate.sinks.settings import EstimateSinkConfig, OwnSinkConfig

# PostgreSQL silently cuts a name at 63 bytes, which would make one table of two.
_LONGEST = 63 - len("_estimates_totals_owners")
# In lower case, a name means the same with quotes and without.
_TABLE = re.compile(rf"(?:[a-z_][a-z0-9_]{{0,62}}\.)?[a-z_][a-z0-9_]{{0,{_LONGEST - 1}}}")


class PostgresSinkConfig(OwnSinkConfig, EstimateSinkConfig):
    together = overwrites = replaceable = True

    type: Literal["postgres"]
    connection: Text
    table: Text
    timeout: Annotated[Duration, Field(gt=0, le=48 * HOUR)] = 300

    @classmethod
    def destination(cls, raw: Mapping[str, Any]) -> str:
        return f"{raw['connection']}/{raw['table']}"

    @field_validator("table")
    @classmethod
    def _a_table(cls, table: str) -> str:
        if not _TABLE.fullmatch(table):
            raise ConfigError(
                "Write TABLE or SCHEMA.TABLE in lower-case letters, digits and underscores. "
                f"TABLE takes up to {_LONGEST} of them, and no name starts with a digit."
            )
        return table

    def open(self, site: Site) -> Any:
        return self._open(site, "")

    def open_totals(self, site: Site) -> Any:
        return self._open(site, "_totals")

    def open_estimates(self, site: Site, *, totals: bool) -> Any:
        return self._open(site, f"_estimates{'_totals' * totals}")

    def _open(self, site: Site, suffix: str) -> Any:
        from tidegate.sinks.postgres.sink import PostgresSink

        return PostgresSink(self, site, self.table + suffix)
