"""The recipes that need a service, from an install of the wheel. Flink's is in tests/runners."""

import gzip
import json
from datetime import date, datetime, timedelta

import psycopg
import pytest
import requests

from tests.pipelines import installs
from tests.recipes import shop
from tests.recipes.harness import following
from tests.runners.support import until
from tests.support.project import Folder


@pytest.fixture
def programs(tmp_path_factory):
    return installs.clean_install(tmp_path_factory).python.parent


def test_warehouse(tmp_path, programs, postgres_url):
    with psycopg.connect(postgres_url) as db:
        db.execute("CREATE TABLE orders (created_at timestamptz, email text, amount int)")
        with db.cursor().copy("COPY orders FROM STDIN") as copy:
            for at, email, amount in shop.history():
                lost = at.date() == date(2026, 2, 20) and amount % 2
                copy.write_row((at, None if lost else email, amount))
        db.execute("CREATE TABLE payments AS SELECT created_at AS paid_at, amount FROM orders")
        db.execute("CREATE TABLE countries AS SELECT 'DE' AS code")
    with following("warehouse", tmp_path, programs, DATABASE_URL=postgres_url) as reader:
        reader.now = shop.FIRST_RUN
        reader.follow("console", "console", "console")
    assert postgres_url not in (tmp_path / "tidegate.yaml").read_text()


def test_s3_logs(tmp_path, programs, s3):
    with following("s3-logs", tmp_path, programs, {"s3://acme-logs": s3.url}) as reader:
        sample, bad_hour = reader.take("log"), datetime(2026, 3, 1, 9)
        for hour in (bad_hour + timedelta(hours=n) for n in range(-72, 2)):
            line = sample.replace("01/Mar/2026:09", f"{hour:%d/%b/%Y:%H}")
            errors = 30 if hour == bad_hour else hour.hour % 4
            log = line * errors + line.replace(" 502 ", " 200 ") * (200 - errors)
            key = f"nginx/{hour:%Y/%m/%d/%H}.log.gz"
            s3.client.put_object(Bucket=s3.bucket, Key=key, Body=gzip.compress(log.encode()))
        reader.now = "2026-03-01T11:20Z"
        reader.follow("yaml", "console")


def test_kafka(tmp_path, programs, kafka):
    addresses = {
        "kafka.example.com:9092": kafka.broker["url"],
        "topic: orders": f"topic: {kafka.name}",
    }
    with following("kafka", tmp_path, programs, addresses) as reader:
        order = json.loads(reader.take("json"))
        kafka.send(
            ("2026-03-01T09:51", order),
            ("2026-03-01T09:52", {"order_id": 1042, "country": "DE", "amount": 15}),
            ("2026-03-01T09:53", {"order_id": 1043, "country": "FR", "amount": 60}),
        )
        kafka.send(("2026-03-01T09:54", order), partition=1)
        reader.now = "2026-03-01T09:58Z"
        reader.follow("yaml", "console")

        kafka.send(
            ("2026-03-01T09:58", b"not JSON"),
            ("2026-03-01T09:59", {"order_id": 1044, "country": "FR", "amount": 30}),
        )
        reader.now = "2026-03-01T10:03Z"
        reader.follow("console")


def test_alerts(tmp_path, programs, receiver, own_alertmanager):
    def sent(field):
        return [post[field] for post in receiver.json() if field in post]

    def firing():
        return requests.get(f"{own_alertmanager.url}/api/v2/alerts", timeout=30).json()

    addresses = {
        "http://alertmanager.example.com:9093": own_alertmanager.url,
        "https://events.pagerduty.com": receiver.url,
    }
    with following(
        "alerts", tmp_path, programs, addresses, SLACK_WEBHOOK_URL=receiver.url
    ) as reader:
        reader.follow("yaml", "yaml")
        own_alertmanager.config.write_text((tmp_path / "alertmanager.yml").read_text())
        own_alertmanager.restart()
        command = reader.take("sh")

        def collect(rows, now):
            shop.export(tmp_path, rows)
            reader.now = now
            reader.run(command)

        collect(shop.history(), shop.FIRST_RUN)
        assert receiver.json() == []

        collect(shop.march(1, count=40), shop.after_march(1))
        reader.shows(*sent("text"))
        assert firing() == []

        collect([], shop.after_march(2))
        assert len(firing()) == 1
        (page,) = until(lambda: sent("payload"), "the page")
        reader.shows(page["summary"])

        collect([*shop.march(3), *shop.march(4), *shop.march(5)], shop.after_march(5))
        _, resolved = sent("text")
        reader.shows(resolved)
        assert firing() == []


def test_postgresql(tmp_path, programs, postgres_url, receiver, monkeypatch):
    project = Folder(tmp_path)
    orders = {"path": "orders.csv", "timestamp": "created_at", "interval": "1d", "detect": True}
    slack = {"type": "webhook", "url": receiver.url, "send": "incidents"}
    project.configure({"orders": {**orders, "history_start": "60d"}}, sinks=[slack])
    shop.export(tmp_path, [*shop.history(), *shop.march(1, count=40), *shop.march(2)])
    monkeypatch.setenv("TIDEGATE_STORE", postgres_url)
    with following("postgresql", tmp_path, programs) as reader:
        for now in (shop.FIRST_RUN, shop.after_march(1)):
            reader.now = now
            reader.run("tidegate collect --once")
        points = json.loads(reader.run("tidegate points orders --format json"))
        (opening,) = receiver.json()

        reader.now = shop.after_march(2)
        reader.follow("console", "yaml")
        (tmp_path / ".tidegate").rename(tmp_path / "old")
        reader.follow("console")

    *copied, new = project.rows("points", "orders")
    assert copied == points and new["value"] == len(shop.march(2))
    assert [row["id"] for row in project.rows("incidents", "--open")] == [opening["incident"]]
    assert receiver.json() == [opening]
