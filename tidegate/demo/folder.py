"""Sets up the demo's folder. It never replaces a file that it did not write."""

from importlib.resources import files
from pathlib import Path

from tidegate import objects
from tidegate.config.file import DEFAULT_FILE
from tidegate.errors import ConfigError

REPORT = "report.html"

_FIRST_STREAMS = """\
# Written by `tidegate demo`. CREDIT.md says where the flights come from.
streams:
  flights:
    path: flights.parquet
    timestamp: event_time
    interval: 1d
    timezone: America/New_York
    metrics: [row_count, mean(dep_delay), null_count(dep_delay)]
    history_start: 2013-01-01
    history_end: 2014-01-01
    detect: {sensitivity: medium, country: US}

  flights_live:
    path: flights.parquet
    timestamp: event_time
    arrival_column: arrived_at   # a flight's row is invisible until it has landed
    interval: 1h
    timezone: America/New_York
    delay: 15m                   # too short, on purpose
    metrics: [row_count]
"""
"""An earlier version's file has only these, and is brought up to date."""
_SETTINGS = f"""\
{_FIRST_STREAMS}\
    allow_empty: true            # nothing leaves at night

  flights_early:
    path: flights.parquet
    timestamp: event_time
    arrival_column: arrived_at
    interval: 1h
    timezone: America/New_York
    delay: 7h15m                 # as `tidegate advise` suggests
    early: [15m, 1h, 2h, 4h]
    metrics: [row_count]
    history_start: 2013-12-01

  cancellations:
    path: flights.parquet
    timestamp: event_time
    interval: 1d
    timezone: America/New_York
    dimensions: [carrier]
    totals: true
    metrics: [null_count(dep_delay)]
    history_start: 2013-01-01
    detect: {{country: US}}
"""


def prepare(folder: Path) -> Path:
    """Write the configuration and the data, and return the configuration's path."""
    shipped = files("tidegate.demo")
    contents = {
        DEFAULT_FILE: _SETTINGS.encode(),
        **{name: (shipped / name).read_bytes() for name in ("flights.parquet", "CREDIT.md")},
    }
    if folder.exists() and not folder.is_dir():
        raise ConfigError(f"{folder} is not a folder. Give the demo another --folder.")
    foreign = [name for name, data in contents.items() if _differs(folder / name, data)]
    if not _differs(folder / DEFAULT_FILE, _FIRST_STREAMS.encode()):
        foreign = [name for name in foreign if name != DEFAULT_FILE]
    if not (folder / DEFAULT_FILE).exists():
        foreign += [name for name in (REPORT, ".tidegate") if (folder / name).exists()]
    if foreign:
        raise ConfigError(
            f"{folder / foreign[0]} is not as the demo writes it, and was left alone. "
            "Move it, or give the demo another --folder."
        )
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in contents.items():
        if not (folder / name).exists() or _differs(folder / name, data):
            objects.write_bytes(str((folder / name).absolute()), data)
    return folder / DEFAULT_FILE


def _differs(path: Path, data: bytes) -> bool:
    return path.exists() and not (path.is_file() and path.read_bytes() == data)
