"""Backfills as whole processes, beside DuckDB, SQLMesh and PostgreSQL doing the same GROUP BY.

    python -m benchmarks.backfill [parquet] [s3] [files] [detection] [postgres] [--sqlmesh PATH]

Every result is checked against the baseline's. SQLMesh is measured only if its program is named.
"""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import boto3
import duckdb

from benchmarks.measure import Run, Scorecard, in_turn, new_project, python, run, tidegate

NOW = "2024-01-01T00:00:00Z"
STREAM = {
    "timestamp": "ts",
    "interval": "1d",
    "dimensions": ["shop", "item"],
    "metrics": ["row_count", "mean(v)"],
    "history_start": "2023-01-01",
}
GROUP_BY = "SELECT date_trunc('day', ts) AS day, shop, item, count(*) AS n, avg(v) AS mean FROM {}"
DOWNLOAD = """
import boto3, concurrent.futures, shutil
s3 = boto3.client("s3")
def get(key):
    with open(f"weeks/{key}", "wb") as file:
        shutil.copyfileobj(s3.get_object(Bucket="lake", Key=key)["Body"], file, 2**20)
keys = [each["Key"] for each in s3.list_objects_v2(Bucket="lake")["Contents"]]
list(concurrent.futures.ThreadPoolExecutor(8).map(get, keys))
"""


def rows(count: int, combinations: int = 1000) -> str:
    """A year of time-ordered rows."""
    return f"""
        SELECT TIMESTAMP '2023-01-01' + to_microseconds(i * {365 * 86_400_000_000 // count}) AS ts,
               'shop ' || hash(i) % {combinations} // 100 AS shop,
               'item ' || hash(i) % 100 AS item,
               (hash(i, 1) % 10000) / 100 AS v
        FROM range({count}) t(i)"""


class Bench:
    def __init__(self, folder: Path, repeats: int, sqlmesh: str | None) -> None:
        self.folder, self.repeats, self.sqlmesh, self.card = folder, repeats, sqlmesh, Scorecard()

    def parquet(self) -> None:
        took = {}
        for count in (10_000_000, 100_000_000, 400_000_000):
            print(f"{count:,} rows of Parquet")
            file = self._write(rows(count), "rows.parquet")
            peer = {"SQLMesh": partial(self._sqlmesh, file)} if self.sqlmesh else {}
            runs = self._against_duckdb(file, {"path": str(file)}, **peer)
            ours = took[count] = runs["Tidegate"]
            if most := {100_000_000: 1.7, 400_000_000: 1}.get(count):
                self.card.at_most("times DuckDB", ours.seconds / runs["DuckDB"].seconds, most)
                self.card.at_most("GB", ours.megabytes / 1000, 1)
            if peer:
                attach = f"ATTACH '{self.folder}/sqlmesh/db.duckdb' (READ_ONLY)"
                self._check("FROM db.m.daily", attach)
                ratio = runs["SQLMesh"].seconds / ours.seconds
                self.card.at_least("times as fast as SQLMesh", ratio, 1.5 if count > 10**7 else 1)
            if count == 100_000_000:
                self._median(file)
        growth = took[100_000_000].seconds / took[10_000_000].seconds
        self.card.at_most("ten times the rows, in times the time", growth, 10)

    def s3(self) -> None:
        from tests.support.servers import S3

        # The stand-in reads a whole object for each range of it, so there are many.
        print("100,000,000 rows in 53 weekly Parquet files on an S3 stand-in")
        by_week = f"SELECT *, dayofyear(ts) // 7 AS week FROM ({rows(100_000_000)})"
        lake = self._write(by_week, "weeks", "(FORMAT parquet, PARTITION_BY week)")
        with S3() as server, mock.patch.dict(os.environ, server.environment):
            client = boto3.client("s3")
            client.create_bucket(Bucket="lake")
            for n, file in enumerate(sorted(lake.rglob("*.parquet"))):
                client.put_object(Bucket="lake", Key=f"{n:02}.parquet", Body=file.read_bytes())
            shutil.rmtree(lake)
            lake.mkdir()
            contenders = {
                "a download, and DuckDB": partial(self._duckdb, lake / "*.parquet", DOWNLOAD),
                "Tidegate": partial(self._backfill, {"path": "s3://lake/*.parquet"}),
            }
            plain, ours = in_turn(self.repeats, contenders).values()
        self._check_points()
        self.card.at_most("times a download and DuckDB", ours.seconds / plain.seconds, 1.5)

    def files(self) -> None:
        print("10,000,000 rows in one CSV")
        file = self._write(rows(10_000_000), "rows.csv")
        self._against_duckdb(file, {"path": str(file)})
        print("10,000,000 rows in 8,760 hourly Parquet files")
        by_hour = f"SELECT *, strftime(ts, '%Y-%m-%dT%H') AS hour FROM ({rows(10_000_000)})"
        lake = self._write(by_hour, "lake", "(FORMAT parquet, PARTITION_BY hour)")
        self._against_duckdb(lake / "*/*.parquet", {"path": f"{lake}/hour=%Y-%m-%dT%H/*.parquet"})

    def detection(self) -> None:
        print("10,000 combinations for 365 days (20,000,000 rows), with detection")
        file = self._write(rows(20_000_000, 10_000), "rows.parquet")
        runs = self._against_duckdb(file, {"path": str(file), "detect": {"country": "US"}})
        self.card.at_most("seconds", runs["Tidegate"].seconds, 60)
        self.card.at_most("GB", runs["Tidegate"].megabytes / 1000, 2)

    def postgres(self) -> None:
        import psycopg

        from tests.support.servers import Postgres

        print("10,000,000 rows in PostgreSQL, with an index on the time")
        file = self._write(rows(10_000_000), "rows.csv")
        self._duckdb(file)
        with Postgres() as server:
            with psycopg.connect(server.url, autocommit=True) as db:
                db.execute("CREATE TABLE t (ts timestamp, shop text, item text, v float8)")
                with db.cursor().copy("COPY t FROM STDIN CSV HEADER") as copy, file.open("rb") as f:
                    shutil.copyfileobj(f, copy)
                db.execute("CREATE INDEX ON t (ts); CREATE TABLE nothing (LIKE t)")
                db.execute("VACUUM ANALYZE t")
                db.execute("CHECKPOINT")
            os.sync()
            connect = f"import psycopg; db = psycopg.connect({server.url!r})"
            tuned = connect + "; db.execute('SET work_mem = 32768')"
            query = f"; db.execute({GROUP_BY.format('t GROUP BY 1, 2, 3')!r}).fetchall()"
            sections = {"connections": {"pg": {"type": "postgres", "url": server.url}}}
            table = {"connection": "pg", "table": "t"}
            one_empty_bucket = {**table, "table": "nothing", "history_start": "2023-12-31"}
            runs = in_turn(
                self.repeats,
                {
                    "connecting": partial(python, self.folder, connect),
                    "the direct query": partial(python, self.folder, connect + query),
                    "with Tidegate's work_mem": partial(python, self.folder, tuned + query),
                    "Tidegate's start-up": partial(self._backfill, one_empty_bucket, **sections),
                    "Tidegate": partial(self._backfill, table, **sections),
                },
            )
        self._check_points()
        idle, stock, roomy, start_up, ours = (run.seconds for run in runs.values())
        for which, direct in (("", stock), (" with the same work_mem", roomy)):
            ratio = (ours - start_up) / (direct - idle)
            self.card.at_most(f"times the direct query{which}, start-up aside", ratio, 1.3)

    def _median(self, file: Path) -> None:
        ours = self._backfill({"path": str(file), "metrics": ["row_count", "median(v)"]})
        duck = self._duckdb(file, middle="median")
        print(f"  an exact median: Tidegate {ours}; DuckDB {duck}")
        self._check_points("median")
        self.card.at_most("GB with a median", ours.megabytes / 1000, 1)

    def _against_duckdb(
        self, source: Path, settings: dict[str, object], **others: Callable[[], Run]
    ) -> dict[str, Run]:
        both = {
            "DuckDB": partial(self._duckdb, source),
            "Tidegate": partial(self._backfill, settings),
        }
        runs = in_turn(self.repeats, both | others)
        self._check_points()
        return runs

    def _write(self, query: str, name: str, options: str = "") -> Path:
        duckdb.connect().execute(f"COPY ({query}) TO '{self.folder / name}' {options}")
        os.sync()
        return self.folder / name

    def _duckdb(self, source: Path, before: str = "", middle: str = "avg") -> Run:
        query = GROUP_BY.format(f"'{source}' GROUP BY ALL").replace("avg", middle)
        code = f"import duckdb; duckdb.execute({f'''COPY ({query}) TO 'expected.parquet' '''!r})"
        return python(self.folder, before + code)

    def _backfill(self, settings: dict[str, object], **sections: object) -> Run:
        new_project(self.folder, {"s": {**STREAM, **settings}}, **sections)
        return tidegate(self.folder, "backfill", "--now", NOW)

    def _check_points(self, middle: str = "mean") -> None:
        tidegate(self.folder, "points", "s", "--output", "points.parquet")
        self._check(f"""
            SELECT start AT TIME ZONE 'UTC' AS day, dimensions ->> 'shop' AS shop,
                   dimensions ->> 'item' AS item, max(value) FILTER (metric = 'row_count') AS n,
                   max(value) FILTER (metric = '{middle}(v)') AS mean
            FROM '{self.folder}/points.parquet' GROUP BY ALL""")

    def _sqlmesh(self, source: Path) -> Run:
        project = self.folder / "sqlmesh"
        shutil.rmtree(project, ignore_errors=True)
        (project / "models").mkdir(parents=True)
        (project / "config.yaml").write_text(
            "gateways: {local: {connection: {type: duckdb, database: db.duckdb}}}\n"
            "model_defaults: {dialect: duckdb}\ndisable_anonymized_analytics: true\n"
        )
        (project / "models/daily.sql").write_text(
            "MODEL (name m.daily, start '2023-01-01', end '2023-12-31', cron '@daily', "
            "kind INCREMENTAL_BY_TIME_RANGE (time_column day, batch_size 28));\n"
            + GROUP_BY.format(f"read_parquet('{source}') ")
            + "WHERE ts BETWEEN @start_ts AND @end_ts GROUP BY 1, 2, 3"
        )
        return run([self.sqlmesh, "plan", "--auto-apply", "--no-prompts"], project)

    def _check(self, query: str, before: str = "") -> None:
        with duckdb.connect() as db:
            db.execute(before)
            counts = db.execute(f"""
                SELECT count(*), count(*) FILTER (a.n = b.n AND abs(a.mean - b.mean) < 1e-9)
                FROM '{self.folder}/expected.parquet' a
                FULL JOIN ({query}) b USING (day, shop, item)""").fetchall()[0]
        if not 0 < counts[0] == counts[1]:
            raise RuntimeError(f"Only {counts[1]:,} of {counts[0]:,} results equal DuckDB's.")


def main() -> int:
    parts = ("parquet", "s3", "files", "detection", "postgres")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts, metavar="|".join(parts))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--sqlmesh", default=shutil.which("sqlmesh"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), options.repeats, options.sqlmesh)
        for part in options.parts:
            getattr(bench, part)()
    return int(bench.card.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
