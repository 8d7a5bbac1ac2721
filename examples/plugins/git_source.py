"""A git repository as a source. A stream's `table` is a branch, and its rows are the commits."""

import subprocess
from datetime import datetime
from typing import Literal

import pyarrow as pa

from tidegate import TidegateError
from tidegate.plugins import Location, RowConnection

COLUMNS = pa.schema([("committed_at", pa.timestamp("s", "UTC")), ("author", pa.string())])


class Git(RowConnection):
    type: Literal["git"]
    path: Location

    def rows(self, table: str, start: datetime, end: datetime) -> pa.Table:
        # No --since: it stops at the first older commit, though newer ones may lie behind that.
        options = ["--format=%ct %an", f"--min-age={end.timestamp():.0f}", "--end-of-options"]
        command = ["git", "-C", self.path, "log", *options, table, "--"]
        log = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=60)
        if log.returncode:
            raise TidegateError(log.stderr)
        commits = [line.split(" ", 1) for line in log.stdout.split("\n") if line]
        return pa.table([[int(at) for at, _ in commits], [who for _, who in commits]], COLUMNS)
