"""What a sink that follows incidents is, and the outbox from which it takes them."""

import hashlib
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from tidegate.config.site import Site
from tidegate.rules import phrases
from tidegate.rules.incidents import Incident
from tidegate.sinks.http import Endpoint
from tidegate.sinks.settings import IncidentSinkConfig

C = TypeVar("C", bound=IncidentSinkConfig)
_NAMED = 3


class News(NamedTuple):
    """An incident's opening, its confirmation if it was provisional, or its resolution."""

    seq: int
    incident: Incident
    resolution: str | None = None
    """Why it resolved. The others have None."""
    confirms: bool = False


@dataclass
class IncidentOutbox(ABC):
    """One sink's place among the incidents of all streams. It holds only those that it takes."""

    unresolved: Sequence[Incident]
    news: Sequence[News]
    """What the sink has yet to hear, in order."""
    intervals: Mapping[int, int]
    """The usual length of each stream's buckets, by its id."""
    state: dict[str, Any]
    written: int = 0
    progressed_at: float = field(default_factory=time.monotonic)

    @property
    @abstractmethod
    def store_id(self) -> str: ...

    @abstractmethod
    def done(self, news: Sequence[News]) -> None:
        """Record that the destination has these, which are the oldest that it lacked."""

    @abstractmethod
    def save(self) -> None: ...

    def key(self, incident: Incident, *more: str) -> str:
        """Name an incident apart from those of any other store, or of a restored one."""
        parts = (self.store_id, str(incident.id), str(int(incident.opened)), *more)
        return hashlib.sha256("/".join(parts).encode()).hexdigest()[:32]


class IncidentSink(ABC, Generic[C]):
    def __init__(self, config: C, site: Site) -> None:
        self.config, self._console = config, site.console_url()
        self.endpoint = Endpoint(config, {"Content-Type": "application/json"})

    @abstractmethod
    def deliver(self, outbox: IncidentOutbox) -> None:
        """Send all of the news, or raise."""

    def close(self) -> None:
        self.endpoint.close()

    def link(self, incident: Incident) -> str | None:
        return self._console and f"{self._console}/incidents/{incident.id}"


def streams_in_words(incident: Incident) -> str:
    return _first_few(incident.streams)


def causes_in_words(incident: Incident) -> str:
    return _first_few([phrases.cause(**cause, quoted=True) for cause in incident.causes])


def _first_few(names: Sequence[str]) -> str:
    rest = f" and {len(names) - _NAMED:,} more" if names[_NAMED:] else ""
    return ", ".join(names[:_NAMED]) + rest
