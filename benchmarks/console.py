"""How quickly the console opens a large stream and a large project, and how large a report is.

    python -m benchmarks.console [--series 10000] [--days 365] [--folder DIR]
    python -m benchmarks.console --streams 1000 [--folder DIR]

It backfills and scores three streams, serves them, and opens each in headless Chromium until its
chart is drawn. The target is 2 s for 10,000 series. The ratio to a stream of one series, taken in
the same run, carries over to other machines. `--folder` keeps the store for the next run.

With `--streams`, it collects so many small streams instead. One in 50 has lost a segment, and one
in 10 its table. The overview and each sort of incident's page have the same target.
"""

import argparse
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path

import duckdb
import yaml
from playwright.sync_api import Page, sync_playwright

from tidegate import Client, TidegateError
from tidegate.console.report import write_report

NOW = "2025-01-01T00:00:30Z"
TARGET_SECONDS = 2.0
RUNS = 5


def build(folder: Path, series: int, days: int) -> None:
    start = date(2025, 1, 1) - timedelta(days=days)
    first = f"TIMESTAMPTZ '{start} 00:00:00+00'"
    # Noise, with a spike in one bucket of 500, so that every day has anomalies to list.
    amount = "100 + hash(i) % 1000 / 50 + 80 * (hash(i, 1) % 500 = 0)::INT AS amount"
    with duckdb.connect(folder / "data.duckdb") as db:
        db.execute(
            f"SET TimeZone = 'UTC'; CREATE TABLE many AS SELECT {first} + INTERVAL (i // {series}) "
            f"DAY AS ts, 'shop-' || i % {series} AS shop, {amount} "
            f"FROM range({series * days}) t(i);"
            "CREATE TABLE one AS FROM many WHERE shop = 'shop-0';"
            f"CREATE TABLE long AS SELECT {first} + INTERVAL (5 * i) MINUTE AS ts, {amount} "
            f"FROM range({288 * days}) t(i) WHERE hash(i, 2) % 5000 > 0"
        )
    shared = {
        "connection": "db",
        "timestamp": "ts",
        "interval": "1d",
        "metrics": ["sum(amount)"],
        "history_start": start,
        "max_lookback": f"{days}d",
        "detect": True,
    }
    streams = {
        "one": {**shared, "table": "one"},
        "many": {**shared, "table": "many", "dimensions": ["shop"]},
        "long": {**shared, "table": "long", "interval": "5m"},
    }
    connections = {"db": {"type": "duckdb", "path": "data.duckdb"}}
    config = folder / "tidegate.yaml"
    config.write_text(yaml.safe_dump({"connections": connections, "streams": streams}))


def build_fleet(folder: Path, count: int) -> None:
    """Catch up on five weeks, and then collect a day on which some streams go wrong."""
    with duckdb.connect(data := folder / "data.duckdb") as db:
        db.execute(
            "SET TimeZone = 'UTC'; CREATE TABLE sales AS SELECT TIMESTAMPTZ '2024-12-31' - "
            "INTERVAL (day) DAY AS ts, day, 'shop-' || shop AS shop "
            "FROM range(36) d(day), range(5) s(shop), range(50) r(n) WHERE n < 45 + day * 7 % 5;"
            "CREATE VIEW fallen AS FROM sales WHERE day > 0 OR shop != 'shop-3';"
            "CREATE VIEW doomed AS FROM sales"
        )
    shared = {"connection": "db", "timestamp": "ts", "interval": "1d", "dimensions": ["shop"]}
    streams = {
        f"s{n:04}": {
            **shared,
            "table": "fallen" if n % 50 == 0 else "doomed" if n % 10 == 1 else "sales",
            "detect": n % 50 == 0,
            "tags": [f"team-{n % 20}"],
        }
        for n in range(count)
    }
    connections = {"db": {"type": "duckdb", "path": data.name, "retries": 0}}
    config = folder / "tidegate.yaml"
    config.write_text(yaml.safe_dump({"connections": connections, "streams": streams}))
    for day in ("2024-11-27", "2024-12-31"):
        Client(config, now=f"{day}T00:00:30Z").collect()
    with duckdb.connect(data) as db:
        db.execute("DROP VIEW doomed")
    with suppress(TidegateError):
        Client(config, now=NOW).collect()


def seconds_to_open(page: Page, url: str, drawn: str) -> list[float]:
    times = []
    for _ in range(RUNS):
        page.goto("about:blank")
        started = time.perf_counter()
        page.goto(url, timeout=0)
        page.locator(drawn).first.wait_for()
        times.append(time.perf_counter() - started)
    return times


def time_pages(config: Path, pages: dict[str, tuple[str, str]]) -> list[float]:
    """Open each path until what its selector names is there, and return the medians."""
    command = [sys.executable, "-m", "tidegate", "serve", "--port", "0", "--now", NOW]
    server = subprocess.Popen([*command, "--config", config], stderr=subprocess.PIPE, text=True)
    try:
        line = server.stderr.readline()
        if not (address := re.search(r"http://\S+", line)):
            sys.exit(line)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
            )
            page, medians = browser.new_page(), []
            print(f"{'page':32}{'first':>9}{'median':>9}{'ratio':>8}")
            for name, (path, drawn) in pages.items():
                times = seconds_to_open(page, address[0] + path, drawn)
                medians.append(median := statistics.median(times))
                print(f"{name:32}{times[0]:7.2f} s{median:7.2f} s{median / medians[0]:8.1f}")
    finally:
        server.terminate()
        server.wait()
    return medians


def large_streams(folder: Path, series: int, days: int) -> bool:
    if not (config := folder / "tidegate.yaml").exists():
        build(folder, series, days)
    client = Client(config, now=NOW)
    client.backfill()
    pages = {
        "one series": ("streams/one", "canvas"),
        f"{series:,} series": ("streams/many", "canvas"),
        f"{series:,} series, a search": ("streams/many?search=shop-77", "canvas"),
        f"{series:,} series, all days": ("streams/many?period=all", "canvas"),
        "5-minute buckets": ("streams/long", "canvas"),
        "5-minute buckets, all days": ("streams/long?period=all", "canvas"),
        "the overview": ("", ".strip"),
    }
    medians = time_pages(config, pages)
    for stream in ("many", "long"):
        started, report = time.perf_counter(), folder / f"{stream}.html"
        write_report(client, report, [stream])
        took, size = time.perf_counter() - started, report.stat().st_size
        print(f"report on {stream}: {size / 1000:,.0f} kB in {took:.1f} s")
    return medians[1] <= TARGET_SECONDS


def many_streams(folder: Path, count: int) -> bool:
    if not (config := folder / "tidegate.yaml").exists():
        build_fleet(folder, count)
    found = Client(config, now=NOW).incidents(only_open=True).to_pylist()
    ids = {row["kind"]: row["id"] for row in found}
    print(f"{len({row['id'] for row in found})} incidents are open, in {len(found)} streams.")
    pages = {
        f"the overview of {count:,} streams": ("", ".strip"),
        "a search": ("?search=s00&tag=team-0", ".strip"),
        "an incident with a chart": (f"incidents/{ids['anomaly']}", "canvas"),
        "a shared incident": (f"incidents/{ids['health']}", "#streams"),
    }
    return max(time_pages(config, pages)) <= TARGET_SECONDS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--series", type=int, default=10_000)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--streams", type=int)
    parser.add_argument("--folder", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        if options.streams:
            met = many_streams(folder, options.streams)
        else:
            met = large_streams(folder, options.series, options.days)
    print(f"The target of {TARGET_SECONDS:g} s is {'met' if met else 'missed'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
