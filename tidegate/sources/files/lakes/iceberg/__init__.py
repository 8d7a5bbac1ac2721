"""Apache Iceberg. pyiceberg decodes the metadata, and only the modules below import it."""

from tidegate.config.drivers import driver
from tidegate.sources.files.lakes.table import Snapshot, Table


class IcebergTable(Table):
    """A table with no catalogue, known by its folder or by one of its metadata files."""

    def __init__(self, location: str) -> None:
        self.name = location.rstrip("/")

    def snapshot(self) -> Snapshot:
        driver("pyiceberg", "iceberg")
        from tidegate.sources.files.lakes.iceberg import folder

        return folder.snapshot_at(self.name)
