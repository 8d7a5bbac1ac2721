"""A daily stream on a table that can expire its old rows, and a Parquet sink."""

import os
import pty
import subprocess
from datetime import date, timedelta

import pyarrow.parquet as pq

OUT = {"type": "parquet", "path": "out/"}


def day(number):
    """Day 0 is the first of January 2024."""
    return str(date(2024, 1, 1) + timedelta(number))


def fill(project, first, stop):
    """Make the table hold just these days. Each has two rows of shop a, and one of b."""
    project.sql(
        "CREATE OR REPLACE TABLE rows AS "
        "SELECT TIMESTAMP '2024-01-01' + INTERVAL (24 * d + h) HOUR AS ts, shop "
        "FROM range(?, ?) AS t(d), (VALUES (3, 'a'), (9, 'a'), (15, 'b')) AS r(h, shop)",
        *(first, stop),
    )


def configure(project, *sinks, name="s", connections=None, **settings):
    stream = {"connection": "db", "table": "rows", "timestamp": "ts", "interval": "1d"}
    project.configure(
        {name: {**stream, "history_start": day(0), **settings}},
        connections={"db": {"type": "duckdb", "path": "db.duckdb"}, **(connections or {})},
        sinks=list(sinks),
    )


def backfilled(project, days, *sinks, **settings):
    fill(project, 0, days)
    configure(project, *sinks, **settings)
    project.run("backfill", now=day(days))
    return project


def copied(folder):
    """Return a Parquet sink's points as (stream, day, value)."""
    rows = pq.read_table(folder).to_pylist()
    return sorted((row["stream"], str(row["start"].date()), row["value"]) for row in rows)


def whole(stream, first, stop):
    return [(stream, day(number), 3) for number in range(first, stop)]


def on_a_terminal(project, *args, answer, now):
    """Run a command that may ask a question, and return its exit status and standard error."""
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, f"{answer}\n".encode())
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        with project.spawn(*args, now=now, stdin=terminal, **pipes) as process:
            _, said = process.communicate(timeout=300)
        return process.returncode, said
    finally:
        os.close(keyboard)
        os.close(terminal)
