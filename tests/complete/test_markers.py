"""Which marker files speak for which buckets."""

import os

import pytest

from tidegate import objects
from tidegate.clock import parse_instant
from tidegate.config.file import parse_config
from tidegate.errors import ConfigError, SourceError
from tidegate.sources import open_source
from tidegate.steps import completeness

NOON = parse_instant("2024-03-01T12:00Z")
HOURS = [f"2024-03-01/{hour:02}" for hour in range(24)]


def configured(root, path, marker, **settings):
    own = {"path": f"{root}/{path}", "timestamp": "ts", "interval": "1d", **settings}
    config = parse_config({"streams": {"s": own | {"complete_when": {"marker": marker}}}}, "/")
    return config.site, config.streams["s"]


def write(root, *names, text="ts\n2024-03-01T12:00:00Z\n"):
    for name in names:
        objects.write_bytes(f"{root}/{name}", text.encode())


def answer(root, path, marker="_SUCCESS", at=NOON, **settings):
    site, stream = configured(root, path, marker, **settings)
    bucket = stream.policy.bucket(stream.policy.snap_of(at))
    return completeness.ask(site, stream, [bucket], at)[bucket.snap]


# The path, the marker, other settings, files that are not enough, and the one that then is.
LAYOUTS = {
    "a folder": ("dt=%F", "_SUCCESS", {}, ["dt=2024-02-29/_SUCCESS"], "dt=2024-03-01/_SUCCESS"),
    "not a subfolder's": ("%F", "OK", {}, ["2024-03-01/a/OK"], "2024-03-01/OK"),
    "unpadded": ("%Y/m=%m/d=%d/*.csv", "_SUCCESS", {}, [], "2024/m=3/d=1/_SUCCESS"),
    "finer folders": (
        *("%F/%H/*.csv", "_SUCCESS", {}),
        [f"{hour}/_SUCCESS" for hour in HOURS if hour != HOURS[7]],
        f"{HOURS[7]}/_SUCCESS",
    ),
    "coarser folders": ("%F/*.csv", "_SUCCESS", {"interval": "1h"}, [], "2024-03-01/_SUCCESS"),
    "above": ("%F/%H/*.csv", "../_SUCCESS", {}, [f"{HOURS[0]}/_SUCCESS"], "2024-03-01/_SUCCESS"),
    "a dated name": ("o_%F.csv", "o_%F.done", {}, ["o_2024-02-29.done"], "o_2024-03-01.done"),
    "a finer name": (
        *("%F/*.csv", "_DONE_%H", {"interval": "1h"}),
        *(["2024-03-01/_DONE_11"], "2024-03-01/_DONE_12"),
    ),
    "a glob": ("%F/*.csv", "*.ready", {}, ["2024-03-01/a.csv"], "2024-03-01/run-7.ready"),
    "elsewhere": ("rows.csv", "flags/%Y%m%d", {}, ["rows.csv"], "flags/20240301"),
    "a wide window": (
        *("%F/*.csv", "_SUCCESS", {"window": "2d"}),
        *(["2024-03-01/_SUCCESS"], "2024-02-29/_SUCCESS"),
    ),
    "a business day": (
        *("%F/*.csv", "_SUCCESS", {"day_start": "04:00", "timezone": "Asia/Kolkata"}),
        *(["2024-03-02/_SUCCESS"], "2024-03-01/_SUCCESS"),
    ),
    "each folder": (
        *("%F/c=*/*.csv", "_SUCCESS", {}),
        ["2024-03-01/c=DE/_SUCCESS", "2024-03-01/c=US/a.csv"],
        "2024-03-01/c=US/_SUCCESS",
    ),
    "one for all folders": (
        *("%F/c=*/*.csv", "_SUCCESS", {}),
        *(["2024-03-01/c=DE/a.csv", "2024-03-01/c=US/a.csv"], "2024-03-01/_SUCCESS"),
    ),
    "a folder being written": (
        *("r=*/%F/*.csv", "_SUCCESS", {}),
        ["r=eu/2024-03-01/_SUCCESS", "r=us/2024-03-01/_temporary/0/a.csv"],
        "r=us/2024-03-01/_SUCCESS",
    ),
    "a folder yet to come": (
        *("r=*/%F", "_SUCCESS", {}),
        ["r=eu/2024-03-01/_SUCCESS", "r=us/2024-02-29/_SUCCESS", "r=old/2024-02-20/_SUCCESS"],
        "r=us/2024-03-01/_SUCCESS",
    ),
    "undated folders": ("*/*.csv", "_SUCCESS", {}, ["a/_SUCCESS", "b/x.csv"], "b/_SUCCESS"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_bucket_needs_every_marker_of_its_time(tmp_path, layout):
    path, marker, settings, others, last = LAYOUTS[layout]
    write(tmp_path, *others)
    assert not answer(tmp_path, path, marker, **settings).met
    write(tmp_path, last)
    assert answer(tmp_path, path, marker, **settings).declared


@pytest.mark.parametrize("cloud", ["s3", "gcs"])
@pytest.mark.service
def test_markers_in_a_bucket(request, cloud):
    url = request.getfixturevalue(cloud).url
    for layout in ("a folder", "a glob", "a folder being written", "undated folders"):
        path, marker, _, others, last = LAYOUTS[layout]
        root = f"{url}/{layout.replace(' ', '-')}"
        write(root, *others)
        assert not answer(root, path, marker).met
        write(root, last)
        assert answer(root, path, marker).met
    with pytest.raises(SourceError, match="no bucket"):
        answer(f"{url}-gone", "dt=%F")


def test_a_day_with_a_clock_change_needs_only_the_hours_that_it_has(tmp_path):
    write(tmp_path, *(f"2024-03-10/{hour:02}/_SUCCESS" for hour in range(24) if hour != 2))
    at = parse_instant("2024-03-10T20:00Z")
    assert answer(tmp_path, "%F/%H/*.csv", at=at, timezone="America/Los_Angeles").met


@pytest.mark.parametrize(
    "path,marker", [("*.csv", "_SUCCESS"), ("%Y/%m/%d.csv", "2024/03/_SUCCESS")]
)
def test_an_earlier_runs_marker_does_not_speak_for_a_later_bucket(tmp_path, path, marker):
    write(tmp_path, marker)
    os.utime(tmp_path / marker, (NOON, NOON))
    assert "older than the bucket's end" in answer(tmp_path, path).why
    os.utime(tmp_path / marker, (NOON + 86400, NOON + 86400))
    assert answer(tmp_path, path).met


@pytest.mark.parametrize(
    "path,marker,name",
    [("%F", "READY", "READY"), ("%F/*.csv", "done-*.csv", "done-1.csv"), ("*/*", "OK", "OK")],
)
def test_a_marker_is_never_data(tmp_path, path, marker, name):
    write(tmp_path, "2024-03-01/a.csv", f"2024-03-01/{name}")
    site, stream = configured(tmp_path, path, marker)
    bucket = stream.policy.bucket(stream.policy.snap_of(NOON))
    with open_source(site, stream) as source:
        assert source.read([bucket], NOON).rows == {bucket.snap: 1}


@pytest.mark.parametrize(
    "marker,words",
    [("*", "data files too"), ("*.csv", "data files too"), ("%H.ok", "marker: its date codes")],
)
def test_a_marker_that_cannot_work_is_refused(tmp_path, marker, words):
    with pytest.raises(ConfigError, match=words):
        answer(tmp_path, "*.csv", marker)


def test_when_the_last_marker_came(tmp_path):
    for hour, name in enumerate(HOURS[:3]):
        write(tmp_path, f"{name}/_SUCCESS")
        os.utime(tmp_path / name / "_SUCCESS", (NOON, NOON - hour))
    _, stream = configured(tmp_path, "%F/%H", "_SUCCESS", interval="2h")
    first, second = stream.policy.buckets(int(NOON) - 10 * 3600, int(NOON))[:2]
    assert completeness.marked_at(stream, [first, second]) == {first.snap: NOON}
    assert completeness.marked_at(configured(tmp_path, "*.csv", "_SUCCESS")[1], [first]) is None
