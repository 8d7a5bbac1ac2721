"""Which streams a `complete_when` suits."""

from tidegate.config.site import Site
from tidegate.config.stream import StreamConfig
from tidegate.errors import ConfigError

NOT_PUSHED = "they may be pushed, and then close with their windows. Use wait for stragglers"


def unfit_condition(stream: StreamConfig) -> str | None:
    """Return why the stream's kind of source cannot take its `complete_when`, if it cannot."""
    if (condition := stream.complete_when) is None:
        return None
    if stream.can.pushed:
        return f"Events from Pub/Sub cannot take it: {NOT_PUSHED}."
    if condition.marker and not stream.path:
        return "A marker is a file, and this stream has no path. Use rows or a query."
    if condition.marker and stream.files == "last_dump":
        return "A marker speaks for a period, and a dump has rows of any. Use rows or a query."
    if condition.query and not condition.connection and not (stream.table or stream.query):
        return "A query needs a database to run in. Name its connection beside the query."
    if condition.close_early and stream.can.messages:
        return "close_early applies only to tables and files."
    return None


def check_condition(site: Site, stream: StreamConfig, where: str) -> None:
    """Raise a `ConfigError` unless the stream and the connections fit its `complete_when`."""
    if (condition := stream.complete_when) is None:
        return
    if why := unfit_condition(stream):
        raise ConfigError(f"{where}: {why}")
    if condition.close_early and stream.wait:
        raise ConfigError(f"{where}: close_early cannot go with wait, which follows the delay.")
    if condition.query:
        name = condition.connection or stream.connection or ""
        try:
            kind = site.connection_kind(name)
        except ConfigError as error:
            raise ConfigError(f"{where}.connection: {error}") from None
        if not hasattr(kind, "engine"):
            raise ConfigError(
                f"{where}: the connection {name!r} runs no SQL. Name another beside the query."
            )
