"""A sink that only has to replace a range of a stream's points: the short way to a new one."""

import json
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
from pydantic import field_validator

from tidegate.clock import utc
from tidegate.errors import ConfigError
from tidegate.sinks.base import Outbox, Sink
from tidegate.sinks.owners import RENAMED_FROM, kept_before
from tidegate.sinks.settings import EstimateSinkConfig, digest

_FIRST, _LAST = datetime(1700, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)


class PointSink(EstimateSinkConfig):
    """The base of a sink that holds each point once, as it now is. See docs/extending.md."""

    overwrites = True

    @abstractmethod
    def replace(self, stream: str, start: datetime, end: datetime, points: pa.Table) -> None:
        """Make `points` all the stream's points that start in `[start, end)`, or raise."""

    def replace_estimates(
        self, stream: str, start: datetime, end: datetime, estimates: pa.Table
    ) -> None:
        """Do the same for estimates, in a place of their own. `estimates: true` needs this."""
        raise NotImplementedError

    @field_validator("estimates")
    @classmethod
    def _has_a_place(cls, wanted: bool) -> bool:
        if wanted and cls.replace_estimates is PointSink.replace_estimates:
            raise ConfigError("this sink cannot take estimates, as it has no replace_estimates.")
        return wanted

    @classmethod
    def destination(cls, raw: Mapping[str, Any]) -> str:
        own = {key: value for key, value in raw.items() if key not in PointSink.model_fields}
        return digest(json.dumps(own, sort_keys=True))

    def open(self, site: Any) -> Any:
        return _Ranges(self, self.replace, "")

    def open_totals(self, site: Any) -> Any:
        return _Ranges(self, self.replace, "@totals")

    def open_estimates(self, site: Any, *, totals: bool) -> Any:
        return _Ranges(self, self.replace_estimates, "@totals" * totals)


class _Ranges(Sink[PointSink]):
    def __init__(self, config: PointSink, replace: Callable[..., None], suffix: str) -> None:
        super().__init__(config)
        self._replace, self._suffix = replace, suffix

    def deliver(self, outboxes: Sequence[Outbox]) -> None:
        copy = self.config.destination(self.config.model_dump(mode="json"))
        for outbox in outboxes:
            name = outbox.stream.name + self._suffix
            since = _FIRST if (kept := kept_before(outbox)) is None else utc(kept)
            if former := outbox.state.get(RENAMED_FROM):
                self._replace(former + self._suffix, since, _LAST, outbox.schema.empty_table())
                outbox.state["copy"] = None
                del outbox.state[RENAMED_FROM]
            if outbox.state.get("copy") != copy:
                # What is there under this name may be a dropped stream's.
                self._replace(name, since, _LAST, outbox.schema.empty_table())
                outbox.start_over(copy)
            outbox.catch_up()
            for span, table in outbox.pieces():
                start, end = map(utc, outbox.starts(span))
                self._replace(name, start, end, table)
                outbox.done(span, len(table))
                outbox.save()
