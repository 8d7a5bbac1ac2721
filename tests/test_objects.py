import pytest

from tidegate import objects


@pytest.fixture(params=["local", "s3", "gcs"])
def root(request, tmp_path):
    return str(tmp_path) if request.param == "local" else request.getfixturevalue(request.param).url


def test_write_read_replace_and_delete(root):
    location = f"{root}/new folder/é #1+.bin"
    objects.write_bytes(location, b"first")
    before = objects.stat(location)
    objects.write_bytes(location, b"second")
    assert objects.stat(location).version != before.version
    assert list(objects.scan(f"{root}/", deep=True)) == [objects.stat(location)]
    assert objects.read_bytes(location) == b"second"
    objects.delete(location)
    objects.delete(location)
    for look in (objects.read_bytes, objects.stat):
        with pytest.raises(FileNotFoundError):
            look(location)


def test_listing_goes_by_prefix(root):
    for name in ("a1", "a2/x", "a2/y/z", "b"):
        objects.write_bytes(f"{root}/{name}", b"12")

    def names(found):
        return sorted(getattr(each, "location", each).removeprefix(f"{root}/") for each in found)

    assert names(objects.scan(f"{root}/a", deep=True)) == ["a1", "a2/x", "a2/y/z"]
    assert names(objects.scan(f"{root}/")) == ["a1", "a2/", "b"]
    assert names(objects.list_many([f"{root}/a2/y", f"{root}/b"], deep=True)) == ["a2/y/z", "b"]
    assert names(objects.scan(f"{root}/c/", deep=True)) == []


@pytest.mark.parametrize("root", ["s3", "gcs"], indirect=True)
def test_a_download_is_of_the_listed_version_or_fails(root, tmp_path):
    objects.write_bytes(f"{root}/a", b"old")
    entry = objects.stat(f"{root}/a")
    objects.download(entry, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == b"old"
    objects.write_bytes(f"{root}/a", b"newer")
    with pytest.raises(objects.Changed):
        objects.download(entry, tmp_path / "copy")


def test_a_link_back_up_the_tree_is_not_followed(tmp_path):
    objects.write_bytes(f"{tmp_path}/data/a", b"")
    objects.write_bytes(f"{tmp_path}/elsewhere/b", b"")
    (tmp_path / "data/loop").symlink_to(tmp_path / "data")
    (tmp_path / "data/more").symlink_to(tmp_path / "elsewhere")
    found = sorted(entry.location for entry in objects.scan(f"{tmp_path}/data/", deep=True))
    assert found == [f"{tmp_path}/data/a", f"{tmp_path}/data/more/b"]
