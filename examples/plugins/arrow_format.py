"""Arrow IPC files, also called Feather, as a format."""

from collections.abc import Iterator
from typing import IO, Literal

import pyarrow as pa

from tidegate.plugins import TableFormat


class Arrow(TableFormat):
    extensions = ("arrow", "feather")
    magic = (b"ARROW1",)

    type: Literal["arrow"]
    threads: bool = False
    """Whether to decompress on several threads."""

    def columns(self, file: IO[bytes]) -> pa.Schema:
        return pa.ipc.open_file(file).schema

    def batches(self, file: IO[bytes], columns: list[str]) -> Iterator[pa.RecordBatch]:
        reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=self.threads))
        return map(reader.get_batch, range(reader.num_record_batches))
