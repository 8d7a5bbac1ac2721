"""Writes the fixture for the current store format: `python -m tests.store.fixture`.

Run it when a format is released, and add that to `RELEASED`. An old fixture stands for users'
stores, and is never redone.
"""

import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from tests.support.project import Folder
from tidegate.store.migrations import FORMAT_VERSION

FIXTURES = Path(__file__).parent / "fixtures"
RELEASED = [1, 2]
LISTINGS = ("points", "buckets", "anomalies", "notices", "revisions")
NOW = "2024-02-02T00:00:00Z"
STREAM = {
    "path": "rows.csv",
    "timestamp": "ts",
    "interval": "1d",
    "timezone": "Europe/London",
    "timestamp_timezone": "UTC",
    "backfill_policy": 2,
    "fill": "zero",
    "dimensions": ["shop"],
    "metrics": ["row_count", "mean(v)"],
    "history_start": "2024-01-01",
    "max_rejected": 0.5,
    "detect": {"country": "GB"},
}


def write_rows(project, *more):
    """January has a gap on the 10th, a spike on the 25th, a bad row, and nothing for the 31st."""
    days = [day for day in range(1, 31) if day != 10]
    rows = [
        f"2024-01-{d:02} 12:00,{shop},{900 if d == 25 else 10}" for d in days for shop in ("a", "")
    ]
    project.write("rows.csv", "ts,shop,v", *rows, "oops,a,1", "2024-02-01 12:00,a,10", *more)


def save_listings(listed, path):
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(rows)}" for name, rows in listed.items())
    path.write_text(f"{{\n{lines}\n}}\n")


def save_store(project, path):
    with closing(sqlite3.connect(project.path / ".tidegate/store.db")) as db:
        db.execute("VACUUM INTO ?", [str(path)])


def main():
    target = FIXTURES / f"format-{FORMAT_VERSION}"
    target.mkdir(parents=True)
    with tempfile.TemporaryDirectory(prefix="project") as folder:
        project = Folder(Path(folder))
        project.configure({"s": STREAM})
        write_rows(project)
        project.run("backfill", now="2024-01-29T00:00:00Z")
        project.collect(NOW)
        write_rows(project, "2024-01-20 13:00,a,10")
        project.run("audit", "s", "--repair", now=NOW)
        listed = {name: project.rows(name, "s") for name in LISTINGS}
        save_listings(listed, target / "listings.json")
        save_store(project, target / "store.db")


if __name__ == "__main__":
    main()
