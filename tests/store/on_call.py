"""A store and a sink in the middle of an incident: `python -m tests.store.on_call` writes them.

They have what came with format 2: incidents, mutes, early reads, estimates and totals.
"""

import shutil
import tempfile
from datetime import date, timedelta
from pathlib import Path

from tests.store.fixture import FIXTURES, save_listings, save_store
from tests.support.project import Folder
from tidegate.store.migrations import FORMAT_VERSION

STREAM = {
    "path": "rows.csv",
    "timestamp": "ts",
    "arrival_column": "arrived",
    "interval": "1d",
    "delay": "6h",
    "early": ["1h"],
    "dimensions": ["country"],
    "totals": True,
    "history_start": "2025-07-21",
    "detect": True,
}
SINK = {"type": "parquet", "path": "out", "estimates": True, "streams": ["s"]}
COMMANDS = ("points s", "buckets s", "estimates s", "incidents", "incidents --history 1")


def at(day, hour):
    return f"{date(2025, 9, 1) + timedelta(day)}T{hour:02}:00:00Z"


NOW = at(2, 1)


def set_up(project):
    """A quarter of each day's rows come three hours late. On days 0 and 1, DE loses most."""
    rows = [
        f"{at(day, 12)},{country},{at(day + 1, 0 if n % 4 else 3)}"
        for day in range(-42, 9)
        for country, count in {"US": 300, "DE": 20 if day in (0, 1) else 200}.items()
        for n in range(count + day * 7 % 5)
    ]
    project.write("rows.csv", "ts,country,arrived", *rows)
    muted = {key: STREAM[key] for key in ("path", "timestamp", "interval")}
    project.configure({"s": STREAM, "muted": muted}, sinks=[SINK])


def listings(project):
    return {command: project.rows(*command.split(), now=NOW) for command in COMMANDS}


def main():
    target = FIXTURES / f"format-{FORMAT_VERSION}" / "on-call"
    target.mkdir()
    with tempfile.TemporaryDirectory(prefix="project") as folder:
        set_up(project := Folder(Path(folder)))
        project.run("backfill", now=at(0, 6))
        for now in (at(1, 1), at(1, 6), NOW):
            project.collect(now)
        project.run("confirm", 1, now=NOW)
        project.run("mute", "muted", "--until", at(2, 3), "--reason", "a deploy", now=NOW)
        save_listings(listings(project), target / "listings.json")
        save_store(project, target / "store.db")
        shutil.copytree(project.path / "out", target / "out")


if __name__ == "__main__":
    main()
