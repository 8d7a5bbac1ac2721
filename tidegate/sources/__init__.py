"""Where the rows come from."""

from tidegate.config.site import Site
from tidegate.config.stream import StreamConfig
from tidegate.sources.base import Source, SourceState


def open_source(site: Site, stream: StreamConfig, state: SourceState | None = None) -> Source:
    """Return the stream's source. Engines and drivers are imported only when needed."""
    if stream.connection is None:
        from tidegate.sources.files.source import FileSource

        return FileSource(stream, state)
    source: Source = site.connection(stream.connection).open(stream)
    return source
