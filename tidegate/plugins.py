"""The bases of a source, a file format and a sink from another package (docs/extending.md)."""

from tidegate.config.fields import Location
from tidegate.sinks.ranges import PointSink
from tidegate.sources.files.formats.tables import TableFormat
from tidegate.sources.sql.rows import RowConnection

__all__ = ["Location", "PointSink", "RowConnection", "TableFormat"]
