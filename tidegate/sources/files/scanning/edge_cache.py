"""The cache that one chunk of a backfill leaves for the next."""

from collections.abc import Iterator

from tidegate.objects import FileVersion
from tidegate.sources.files.formats.pieces import Piece

MAX_CACHED_BYTES = 128 * 2**20


class EdgeCache:
    """Caches rows from files at a chunk's edge, so that the next chunk need not read them again."""

    def __init__(self) -> None:
        self._files: dict[FileVersion, list[Piece]] = {}
        self._bytes = 0

    def take(self) -> dict[FileVersion, list[Piece]]:
        """Hand over what is held, by the version of each file."""
        files, self._files, self._bytes = self._files, {}, 0
        return files

    def passing(self, pieces: Iterator[Piece], held: list[Piece]) -> Iterator[Piece]:
        """Yield a file's pieces, and put them all in `held`, or none if there is no room."""
        for piece in pieces:
            self._bytes += piece.size
            if self._bytes <= MAX_CACHED_BYTES:
                held.append(piece)
            else:
                held.clear()
            yield piece

    def keep(self, entry: FileVersion, held: list[Piece]) -> None:
        """Hold the pieces of a file that proved whole and unchanged."""
        if held:
            self._files[entry] = held
