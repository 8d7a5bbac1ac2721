import pytest

from tidegate.sources.files.formats import unpack
from tidegate.sources.files.scanning import opening, scan


@pytest.fixture
def opened_files(monkeypatch):
    """The name of each file that a scan opens, in order."""
    names = []

    class Spy(unpack.Opened):
        def __init__(self, path, location):
            names.append(location.rpartition("/")[2])
            super().__init__(path, location)

    monkeypatch.setattr(opening, "Opened", Spy)
    return names


@pytest.fixture
def tiny_blocks(monkeypatch):
    """Makes a small file take the way of a large one: many blocks, streamed into DuckDB."""
    monkeypatch.setattr(unpack, "BLOCK_BYTES", 97)
    monkeypatch.setattr(scan, "_BATCH_ROWS", 8)
