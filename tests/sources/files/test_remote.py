import gzip
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files

import pytest

from tests.sources.files.kit import NOW, Read, State, buckets, read, source
from tidegate import frames, objects
from tidegate.errors import SourceError
from tidegate.sources.files.formats import download as downloads

FLIGHTS = files("tidegate.demo") / "flights.parquet"
ROW = b"ts\n2024-03-05 10:00\n"


@pytest.fixture(params=["s3", "gcs"])
def url(request):
    return request.getfixturevalue(request.param).url


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Lists the files among the temporary ones."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return lambda: [path for path in tmp_path.rglob("*") if path.is_file()]


def test_flights_from_a_bucket_equal_those_from_disk(url, monkeypatch, scratch):
    metrics = ["row_count", "mean(dep_delay)", "null_count(dep_delay)"]
    settings = {"timestamp": "event_time", "timezone": "America/New_York", "interval": "1d"}
    settings |= {"dimensions": ["origin"], "metrics": metrics}
    local = read(FLIGHTS, "2013-01-01", "2014-01-02", **settings).result.frame
    objects.write_bytes(f"{url}/flights.parquet", FLIGHTS.read_bytes())
    downloads, download = [], objects.download
    monkeypatch.setattr(objects, "download", lambda *args: downloads.append(download(*args)))
    with source(f"{url}/flights.parquet", **settings) as opened:
        year = buckets(opened, "2013-01-01", "2014-01-02")
        opened.check()
        opened.prepare(year, NOW)
        chunks = [opened.read(year[i : i + 28], NOW).frame for i in range(0, len(year), 28)]
    remote = frames.concat(chunks)
    assert sum(remote["rows"].to_pylist()) == 336_776
    assert not frames.changed_snaps(local, remote, metrics)
    assert (downloads, scratch()) == ([], [])


def test_globs_folders_and_date_codes(url):
    for key in ("eu/dt=2024-03-05/a.csv.gz", "us/dt=2024-03-05/b[1].csv.gz"):
        objects.write_bytes(f"{url}/lake/{key}", gzip.compress(ROW))
    objects.write_bytes(f"{url}/lake/eu/dt=2024-03-05/_SUCCESS", b"done")
    objects.write_bytes(f"{url}/lake-old/x.csv", ROW)
    counts = {
        "lake": 2,
        "lake/eu/": 1,
        "lake/*/dt=%Y-%m-%d/*": 2,
        "lake/**/a.csv.gz": 1,
        "lake/us/dt=2024-03-05/b[1].csv.gz": 1,
    }
    for glob, count in counts.items():
        found = read(f"{url}/{glob}", "2024-03-05", "2024-03-06")
        assert found.points == {"03-05 10:00": count}, glob


def test_what_is_missing_is_named(url):
    objects.write_bytes(f"{url}/orders.csv", ROW)
    with pytest.raises(SourceError, match=r"Did you mean 'orders\.csv'"):
        read(f"{url}/order.csv")
    with pytest.raises(SourceError, match=f"There is no bucket {url}-typo"):
        read(f"{url}-typo/%Y/*.csv")
    assert read(f"{url}/later/*.csv").points == {}


@pytest.mark.parametrize(
    ("page", "older"), [(10, 8), pytest.param(1000, 5000, marks=pytest.mark.slow)]
)
def test_a_live_poll_pages_through_open_prefixes_only(s3, request, page, older):
    keys = [f"dt=2024-03-05/{n}.csv" for n in range(page + 1)]
    keys += [f"dt=2024-03-0{n % 4 + 1}/{n}.csv" for n in range(older)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: objects.write_bytes(f"{s3.url}/{key}", ROW), keys))
    listed = []

    def on_listing(params, **_):
        params["MaxKeys"] = page
        listed.append(params["Prefix"])

    with objects._remote(s3.url) as (cloud, _, _):
        events, event = cloud.client.meta.events, "provide-client-params.s3.ListObjectsV2"
    events.register(event, on_listing)
    request.addfinalizer(lambda: events.unregister(event, on_listing))
    with source(f"{s3.url}/dt=%Y-%m-%d/*.csv", State(), interval="1d") as opened:
        opened.check()
        result = opened.read(buckets(opened, "2024-03-05", "2024-03-06"), NOW)
        assert Read(opened, result).points == {"03-05 00:00": page + 1}
    assert sorted(listed) == ["dt=2024-03-05/", "dt=2024-03-05/", "dt=2024-03-06/"]


def test_an_object_that_is_replaced_after_the_listing_is_listed_again(s3, monkeypatch):
    objects.write_bytes(f"{s3.url}/a.csv", ROW)
    download = objects.download

    def replace_first(entry, path):
        monkeypatch.setattr(objects, "download", download)
        objects.write_bytes(entry.location, ROW.replace(b"10:", b"11:"))
        download(entry, path)

    monkeypatch.setattr(objects, "download", replace_first)
    with source(f"{s3.url}/*.csv") as opened:
        result = opened.read(buckets(opened), NOW)
        assert Read(opened, result).points == {"03-05 11:00": 1}
        assert result.versions == opened.versions(buckets(opened))


def test_downloads_keep_to_their_share_of_the_disk(s3, monkeypatch, scratch):
    monkeypatch.setattr(downloads, "MAX_PREFETCH_BYTES", 3 * len(ROW))
    for n in range(12):
        objects.write_bytes(f"{s3.url}/{n:02}.csv", ROW if n != 8 else b'ts\n"cut')
    most, download = [], objects.download
    monkeypatch.setattr(
        objects, "download", lambda *args: (download(*args), most.append(len(scratch())))
    )
    with source(f"{s3.url}/") as opened:
        with pytest.raises(SourceError, match=r"08\.csv is cut off"):
            opened.read(buckets(opened), NOW)
        assert scratch() == []
    assert 1 < max(most) <= 3


def test_an_endpoint_that_is_down_is_a_source_error(s3, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        with pytest.raises(SourceError, match=f"Could not read {s3.url}/.*Could not connect"):
            read(f"{s3.url}/*.csv")
